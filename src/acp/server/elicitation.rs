//! `elicitation/create`: a form is only shown, but a URL opens the user's browser.

use std::rc::Rc;

use serde_json::Value;

use super::{Boxes, RelayHandle, SessionContext};
use crate::acp::messages::{CreateElicitationRequest, ElicitationMode, to_json};
use crate::acp::relay::{Call, OWN_ID_PREFIX, RequestQuestion, Service};
use crate::base::jsonrpc::RpcError;
use crate::base::net::Destination;
use crate::gate::{Actor, AnswerOwner, Decision, Reply, Request, RuleOutcome, Subject};
use crate::launch::App;

pub async fn create(session: &SessionContext, call: &Call) -> Result<Value, RpcError> {
    let (checked, opening) = checked(&session.relay, &call.params)?;
    if let Some(request) = opening {
        session.pass_gate(call, request).await?;
    }
    outcome(session.relay.ask_editor(call.id, "elicitation/create", checked).await)
}

/// A question that comes before any session, as during a login. With no turn to show a dialog in, only
/// the agent's own hosts and those that the user has allowed can be opened.
pub async fn for_request(
    app: &App,
    relay: &Rc<RelayHandle>,
    boxes: &Boxes,
    question: &RequestQuestion,
) -> Result<Value, RpcError> {
    let (checked, opening) = checked(relay, &question.params)?;
    if let Some(request) = opening {
        let context =
            &boxes.live.get(question.from).ok_or_else(RpcError::cancelled)?.context.clone();
        let (policy, owner) = (context.settings.policy, AnswerOwner::Box(question.from.0));
        let actor = Actor { context, policy, mode: Default::default(), owner, session: None };
        // To sign in, the user may open what the box may connect to anyway.
        let is_denied =
            matches!(context.evaluate(&request.subjects[0], policy), RuleOutcome::Deny(_));
        let is_spared = question.is_about_login && !is_denied;
        let request = match &request.subjects[0] {
            Subject::Open { at, .. }
                if is_spared && context.agents_hosts.iter().any(|it| it.matches(at)) =>
            {
                Request::of(Subject::Connect(at.clone()))
            }
            _ => request,
        };
        match app.gate.decide(&actor, &request, &boxes.prompter(question.from)).await {
            Decision::Allowed => {}
            Decision::Cancelled => return Service::Elicitation.cancelled(),
            Decision::Denied(denial) => {
                let message = format!("boxgate: {}; {}", denial.reason, denial.hint);
                return Err(RpcError::invalid_params(message).with_data(denial.envelope()));
            }
        }
    }
    outcome(relay.await_reply(|relay| relay.ask_question(question, checked)).await)
}

/// Builds the request anew, so that no unchecked field reaches the editor. For a URL, it also returns
/// what the gate has to allow.
fn checked(relay: &RelayHandle, params: &Value) -> Result<(Value, Option<Request>), RpcError> {
    let editor = relay.read().editor().clone();
    let (mode, opening) = match params["mode"].as_str() {
        Some("form") if editor.takes_forms => {
            (ElicitationMode::Form { requested_schema: &params["requestedSchema"] }, None)
        }
        Some("url") if editor.opens_urls => {
            let refusal = || RpcError::invalid_params("only a plain https URL can be opened");
            let url = params["url"].as_str().and_then(|url| url::Url::parse(url).ok());
            let url = url.filter(|url| url.scheme() == "https" && url.username().is_empty());
            let url = url.ok_or_else(refusal)?;
            let at = Destination::from_url(&url).map_err(|_| refusal())?;
            let request = Request::of(Subject::Open { url: url.to_string(), at });
            let elicitation_id = params["elicitationId"].as_str();
            (ElicitationMode::Url { url: url.into(), elicitation_id }, Some(request))
        }
        _ => return Err(RpcError::invalid_params("the editor does not take this mode")),
    };
    let message = params["message"].as_str().unwrap_or_default();
    let tool_call_id = params["toolCallId"].as_str().filter(|id| !id.starts_with(OWN_ID_PREFIX));
    Ok((to_json(CreateElicitationRequest { message, tool_call_id, mode }), opening))
}

fn outcome(reply: Reply) -> Result<Value, RpcError> {
    match reply {
        Reply::Other(response) => response,
        _ => Service::Elicitation.cancelled(),
    }
}
