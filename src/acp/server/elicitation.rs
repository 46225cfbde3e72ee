//! `elicitation/create`: a form is only shown, but a URL opens the user's browser.

use serde_json::Value;

use super::SessionContext;
use crate::acp::messages::{CreateElicitationRequest, ElicitationMode, to_json};
use crate::acp::relay::Call;
use crate::base::jsonrpc::RpcError;
use crate::base::net::Destination;
use crate::gate::{Reply, Request, Subject};

pub async fn create(session: &SessionContext, call: &Call) -> Result<Value, RpcError> {
    let (editor, params) = (session.relay.read().editor().clone(), &call.params);
    // The request is built anew, so that no unchecked field reaches the editor.
    let mode = match params["mode"].as_str() {
        Some("form") if editor.takes_forms => {
            ElicitationMode::Form { requested_schema: &params["requestedSchema"] }
        }
        Some("url") if editor.opens_urls => {
            let refusal = || RpcError::invalid_params("only a plain https URL can be opened");
            let url = params["url"].as_str().and_then(|url| url::Url::parse(url).ok());
            let url = url.filter(|url| url.scheme() == "https" && url.username().is_empty());
            let url = url.ok_or_else(refusal)?;
            let at = Destination::from_url(&url).map_err(|_| refusal())?;
            let request = Request::of(Subject::Open { url: url.to_string(), at });
            session.pass_gate(call, request).await?;
            ElicitationMode::Url {
                url: url.into(),
                elicitation_id: params["elicitationId"].as_str(),
            }
        }
        _ => return Err(RpcError::invalid_params("the editor does not take this mode")),
    };
    let message = params["message"].as_str().unwrap_or_default();
    let checked = to_json(CreateElicitationRequest { message, mode });
    match session.relay.ask_editor(call.id, "elicitation/create", checked).await {
        Reply::Other(response) => response,
        _ => call.service.cancelled(),
    }
}
