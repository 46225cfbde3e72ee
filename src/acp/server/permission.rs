//! `session/request_permission`: the gate decides, and the agent gets one of its own options.

use std::cell::RefCell;

use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};

use super::SessionContext;
use super::prompters::{SessionPrompter, dialog_for};
use crate::acp::messages::permission_response;
use crate::acp::relay::{Call, DialogOwner};
use crate::base::jsonrpc::RpcError;
use crate::base::text;
use crate::gate::{
    Answer, Asker, Decision, Dialog, DialogOption, OptionId, OptionKind, Question, Request,
    RequestMode, Scope, Subject,
};

const MAX_OPTIONS: usize = 16;

/// Shows the agent's own options, and keeps the one that was picked.
struct ChoicePrompter<'a> {
    prompter: &'a SessionPrompter<'a>,
    offered: &'a [DialogOption],
    picked: RefCell<Option<OptionId>>,
}

pub async fn decide(session: &SessionContext, call: &Call) -> Result<Value, RpcError> {
    let tool_call = &call.params["toolCall"];
    let offered = offered(&call.params["options"]).filter(|_| tool_call.is_object());
    let offered = offered
        .ok_or_else(|| RpcError::invalid_params("a request has a toolCall and 1 to 16 options"))?;
    let of_kind = |kind| offered.iter().filter(move |it| it.kind == kind).map(|it| it.id.clone());

    let request = Request::tool_call(&session.live.context, tool_call, &session.info.cwd);
    let prompter = SessionPrompter {
        tool_call: Some(tool_call),
        ..session.prompter(DialogOwner::Call(call.id))
    };
    let (gate, actor) = (&session.app.gate, session.actor());
    if let Some(tool) = request.tool_of_boxgate() {
        // The tool's own call passes the gate later, so asking here would be a second dialog.
        if let Some(id) = of_kind(OptionKind::AllowOnce).next()
            && session.app.tools.find(tool, &session.live.context, &prompter).await.is_some()
        {
            return Ok(permission_response(Some(id)));
        }
        let denial = request.subjects[0].denial(
            "built in: unknown tool",
            "boxgate has no such tool",
            "use the tools that are listed",
        );
        gate.audit_denial(&actor, &request, &denial);
        return Err(RpcError::not_found(&denial.reason).with_data(denial.envelope()));
    }
    if session.restart_for_command(DialogOwner::Call(call.id), &request).await {
        return Ok(permission_response(None));
    }
    session.live.context.stops().blame_expansions(&request.source);
    let needs_folder = request.subjects.iter().any(|it| matches!(it, Subject::Companion(_)));
    // Some requests are no yes-or-no question, so the user has to see the agent's own options.
    let is_choice = match (&request.subjects[0], of_kind(OptionKind::AllowOnce).count()) {
        (Subject::Tool { .. }, ways) => ways != 1 || tool_call["kind"] == "switch_mode",
        (_, ways) => ways == 0,
    };
    let choice =
        ChoicePrompter { prompter: &prompter, offered: &offered, picked: RefCell::new(None) };
    let decision = match is_choice {
        true => gate.decide(&actor, &request.with_mode(RequestMode::UserChoice), &choice).await,
        false => gate.decide(&actor, &request, &prompter).await,
    };
    if needs_folder && decision == Decision::Allowed && session.restart_turn() {
        return Ok(permission_response(None));
    }

    // The gate never picks the agent's "always", which the agent would remember inside the box.
    let fallback = match decision {
        Decision::Allowed => of_kind(OptionKind::AllowOnce).next(),
        Decision::Denied(_) => of_kind(OptionKind::RejectOnce).next(),
        Decision::Cancelled => None,
    };
    let picked = choice.picked.take();
    if let Some(option) = picked.clone().filter(|_| decision == Decision::Allowed)
        && tool_call["kind"] == "switch_mode"
    {
        session.relay.with(|relay| relay.pick_mode(session.key, &String::from(option)));
    }
    let mut result = permission_response(picked.or(fallback));
    if let Decision::Denied(denial) = decision {
        result["_meta"] = json!({ "boxgate": denial.envelope() });
        if !is_choice {
            session.relay.with(|relay| relay.note_refusal(session.key, denial));
        }
    }
    Ok(result)
}

/// The agent's options, with names that fit on a button.
fn offered(options: &Value) -> Option<Vec<DialogOption>> {
    let options =
        options.as_array().filter(|options| (1..=MAX_OPTIONS).contains(&options.len()))?;
    let read = |option| {
        let field = |key: &str| Value::get(option, key)?.as_str();
        let kind = serde_json::from_value(field("kind")?.into());
        let name = text::shortened(&text::one_line(field("name").unwrap_or_default()), 200);
        Some(DialogOption { id: field("optionId")?.to_owned().into(), name, kind: kind.ok()? })
    };
    options.iter().map(read).collect()
}

impl Asker for ChoicePrompter<'_> {
    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Answer> {
        Box::pin(async move {
            let SessionPrompter { session, owner, tool_call } = self.prompter;
            let options = self.offered.to_vec();
            let dialog = Dialog { options, ..dialog_for(&question, *tool_call) };
            let reply = session.relay.show_dialog(*owner, dialog).await;
            let picked = reply.selected(self.offered);
            self.picked.replace(picked.map(|picked| picked.id.clone()));
            match (picked, reply.answer()) {
                (Some(picked), _) if picked.allows() => Answer::Allow(Scope::Once),
                (Some(_), _) | (None, Answer::Allow(_)) => Answer::Reject,
                (None, other) => other,
            }
        })
    }

    fn tell(&self, notice: String) {
        self.prompter.tell(notice);
    }
}
