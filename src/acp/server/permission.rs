//! `session/request_permission`: the gate decides, and the agent gets one of its own options.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use serde_json::{Map, Value, json};

use super::asking::{SessionPrompter, answer_in, option};
use super::{Server, SessionContext};
use crate::acp::relay::{Audience, Call};
use crate::base::jsonrpc::RpcError;
use crate::base::text;
use crate::gate::{Answer, Asker, Decision, Dialog, Manner, Question, Request, Scope, Subject};

const KINDS: [&str; 4] = ["allow_once", "allow_always", "reject_once", "reject_always"];
const MAX_OPTIONS: usize = 16;

struct Offered<'a> {
    id: &'a str,
    name: &'a str,
    kind: &'a str,
}

/// Shows the agent's own options, and keeps the one that was picked.
struct ChoicePrompter<'a> {
    prompter: &'a SessionPrompter<'a>,
    offered: &'a [Offered<'a>],
    picked: RefCell<Option<&'a str>>,
}

impl Server {
    pub(super) async fn decide_permission(
        self: &Rc<Self>,
        visit: &SessionContext,
        call: &Call,
    ) -> Result<Value, RpcError> {
        let tool_call = &call.params["toolCall"];
        let offered = offered(&call.params["options"]).filter(|_| tool_call.is_object());
        let offered = offered.ok_or_else(|| {
            RpcError::invalid_params("a request has a toolCall and 1 to 16 options")
        })?;
        let of_kind =
            |kind| offered.iter().filter(move |option| option.kind == kind).map(|option| option.id);

        let request = Request::tool_call(&visit.live.context, tool_call, &visit.session.cwd);
        let prompter = SessionPrompter {
            server: self,
            session: visit.key,
            audience: Audience::Call(call.id),
            details: details(tool_call),
        };
        if let Some(tool) = request.tool_of_boxgate() {
            // The call itself comes to the gate, so asking here too would be a second dialog.
            if let Some(id) = of_kind("allow_once").next()
                && self.app.tools.find(tool, &visit.live.context, &prompter).await.is_some()
            {
                return Ok(json!({ "outcome": { "outcome": "selected", "optionId": id } }));
            }
            let denial = visit.live.context.denial(
                &request.subjects[0],
                (
                    "built in: unknown tool".into(),
                    "boxgate has no such tool".into(),
                    "use the tools that are listed".into(),
                ),
            );
            self.app.gate.audit(
                &visit.actor(),
                &request,
                &Decision::Denied(denial.clone()),
                &denial.rule,
            );
            return Err(RpcError::not_found(&denial.reason).with_data(denial.envelope()));
        }
        let is_choice = match (&request.subjects[0], of_kind("allow_once").count()) {
            (Subject::Tool { .. }, ways) => ways != 1 || tool_call["kind"] == "switch_mode",
            (_, ways) => ways == 0,
        };
        let choice =
            ChoicePrompter { prompter: &prompter, offered: &offered, picked: RefCell::new(None) };
        let decision = match is_choice {
            true => {
                self.app
                    .gate
                    .decide(&visit.actor(), &request.in_manner(Manner::Chooses), &choice)
                    .await
            }
            false => self.app.gate.decide(&visit.actor(), &request, &prompter).await,
        };

        // Never the agent's "always": it would remember that itself, inside the box.
        let (fallback, denial) = match decision {
            Decision::Allowed => (of_kind("allow_once").next(), None),
            Decision::Denied(denial) => (of_kind("reject_once").next(), Some(denial)),
            Decision::Cancelled => (None, None),
        };
        let mut result = match choice.picked.take().or(fallback) {
            Some(id) => json!({ "outcome": { "outcome": "selected", "optionId": id } }),
            None => json!({ "outcome": { "outcome": "cancelled" } }),
        };
        denial
            .into_iter()
            .for_each(|denial| result["_meta"] = json!({ "boxgate": denial.envelope() }));
        Ok(result)
    }
}

fn offered(options: &Value) -> Option<Vec<Offered<'_>>> {
    let options =
        options.as_array().filter(|options| (1..=MAX_OPTIONS).contains(&options.len()))?;
    let read = |option| {
        let field = |key: &str| Value::get(option, key)?.as_str();
        Some(Offered {
            id: field("optionId")?,
            name: field("name").unwrap_or_default(),
            kind: field("kind").filter(|kind| KINDS.contains(kind))?,
        })
    };
    options.iter().map(read).collect()
}

/// What helps the user decide. A terminal belongs to the agent's own tool call.
fn details(tool_call: &Value) -> Map<String, Value> {
    let is_shown = |item: &&Value| {
        item["type"] == "diff" && item["newText"].is_string()
            || item["type"] == "content" && item["content"]["text"].is_string()
    };
    let content: Vec<_> =
        tool_call["content"].as_array().into_iter().flatten().filter(is_shown).cloned().collect();
    let locations = tool_call["locations"].as_array().cloned().unwrap_or_default();
    let fields = [
        ("content", json!(content)),
        ("locations", json!(locations)),
        ("rawInput", tool_call["rawInput"].clone()),
    ];
    fields
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

impl Asker for ChoicePrompter<'_> {
    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Answer> {
        Box::pin(async move {
            let options = self
                .offered
                .iter()
                .map(|offered| {
                    option(
                        offered.id,
                        &text::shortened(&text::one_line(offered.name), 200),
                        offered.kind,
                    )
                })
                .collect();
            let mut details = self.prompter.details.clone();
            details.insert("kind".into(), json!(question.kind));
            let dialog = Dialog { title: question.title, details, options };
            let reply = self
                .prompter
                .server
                .await_reply(|relay| relay.open_dialog(self.prompter.audience, dialog))
                .await;
            let picked = self.offered.iter().find(|offered| Some(offered.id) == reply.option());
            self.picked.replace(picked.map(|picked| picked.id));
            match (picked, answer_in(&reply)) {
                (Some(picked), _) if picked.kind.starts_with("allow") => Answer::Allow(Scope::Once),
                (Some(_), _) | (None, Answer::Allow(_)) => Answer::Reject,
                (None, other) => other,
            }
        })
    }

    fn tell(&self, notice: String) {
        self.prompter.tell(notice);
    }
}
