//! The editor's dialog as the gate's face.

use std::rc::{Rc, Weak};

use futures_util::future::LocalBoxFuture;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use super::{Lookups, Server, SessionContext};
use crate::acp::relay::{AskId, Audience, BoxId, Call, Relay, SessionKey};
use crate::base::jsonrpc::RpcError;
use crate::gate::{Answer, Asker, Decision, Dialog, Question, Reply, Request, Scope};
use crate::launch::{BoxGate, OpenTurn, Prompter};
use crate::network::Dialer;
use crate::sandbox::Arrival;

const MAX_WAITING_NOTICES: usize = 20;

/// Asks in one session, about one of its requests.
pub struct SessionPrompter<'a> {
    pub server: &'a Rc<Server>,
    pub session: SessionKey,
    pub audience: Audience,
    pub details: Map<String, Value>,
}

pub struct BoxPrompter {
    pub server: Weak<Server>,
    pub id: BoxId,
}

pub fn option(id: &str, name: &str, kind: &str) -> Value {
    json!({ "optionId": id, "name": name, "kind": kind })
}

impl Server {
    pub(super) async fn await_reply(
        self: &Rc<Self>,
        open: impl FnOnce(&mut Relay<Lookups>) -> Result<AskId, Reply>,
    ) -> Reply {
        let (tell, reply) = oneshot::channel();
        match self.with(open) {
            Ok(id) => self.replies.borrow_mut().insert(id, tell),
            Err(reply) => return reply,
        };
        reply.await.unwrap_or(Reply::Cancelled)
    }

    async fn put(
        self: &Rc<Self>,
        audience: Audience,
        question: Question,
        mut details: Map<String, Value>,
    ) -> Answer {
        let mut options = vec![option("allow_once", "Allow once", "allow_once")];
        if !question.grants.is_empty() {
            options.push(option("allow_always", "Always, in this project", "allow_always"));
            if self.relay.borrow().editor().shows_every_option {
                options.push(option("allow_session", "Always, in this session", "allow_always"));
                options.push(option(
                    "allow_everywhere",
                    "Always, in every project",
                    "allow_always",
                ));
            }
        }
        options.push(option("reject_once", "Reject", "reject_once"));
        details.insert("kind".into(), json!(question.kind));
        if let Some(text) = question.in_full {
            let content = json!({ "type": "content", "content": { "type": "text", "text": text } });
            details.insert("content".into(), json!([content]));
        }
        answer_in(
            &self
                .await_reply(|relay| {
                    relay.open_dialog(audience, Dialog { title: question.title, details, options })
                })
                .await,
        )
    }
}

/// Whatever is not a clear yes is a no.
pub fn answer_in(reply: &Reply) -> Answer {
    match (reply.option(), reply) {
        (Some("allow_once"), _) => Answer::Allow(Scope::Once),
        (Some("allow_session"), _) => Answer::Allow(Scope::Session),
        (Some("allow_always"), _) => Answer::Allow(Scope::Workspace),
        (Some("allow_everywhere"), _) => Answer::Allow(Scope::Everywhere),
        (_, Reply::Nobody(why)) => Answer::Nobody(why),
        (_, Reply::Error(_)) => Answer::Nobody("no dialog could be shown"),
        (_, Reply::Cancelled) => Answer::Cancelled,
        (None, Reply::Result(result)) if result["outcome"]["outcome"] == "cancelled" => {
            Answer::Cancelled
        }
        (_, Reply::Result(_)) => Answer::Reject,
    }
}

impl Asker for SessionPrompter<'_> {
    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Answer> {
        Box::pin(self.server.put(self.audience, question, self.details.clone()))
    }

    fn tell(&self, notice: String) {
        self.server.with(|relay| relay.tell(self.session, &notice));
    }
}

impl Asker for BoxPrompter {
    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Answer> {
        Box::pin(async {
            let Some(server) = self.server.upgrade() else { return Answer::Cancelled };
            server.put(Audience::Box(self.id), question, Map::new()).await
        })
    }

    /// A program that retries would say the same thing many times, so each is said once in a turn.
    fn tell(&self, notice: String) {
        let Some((live, server)) = self
            .server
            .upgrade()
            .and_then(|server| Some(({ server.live.borrow().get(&self.id)?.clone() }, server)))
        else {
            return;
        };
        let turn = server.relay.borrow().latest_turn_in(self.id);
        let mut notices = if turn.is_some() {
            live.told_this_turn.borrow_mut()
        } else {
            live.notices.borrow_mut()
        };
        if notices.len() < MAX_WAITING_NOTICES && !notices.contains(&notice) {
            turn.into_iter().for_each(|key| server.with(|relay| relay.tell(key, &notice)));
            notices.push(notice);
        }
    }
}

impl Prompter for BoxPrompter {
    fn session(&self) -> Option<String> {
        let server = self.server.upgrade()?;
        let relay = server.relay.borrow();
        Some(relay.session(relay.latest_turn_in(self.id)?)?.name)
    }

    fn turn(&self) -> Option<OpenTurn> {
        let server = self.server.upgrade()?;
        let ended = server.live.borrow().get(&self.id)?.turns_ended.borrow().clone();
        let relay = server.relay.borrow();
        let (place, policy) = relay.at_work_in(self.id)?;
        Some(OpenTurn { place: place.clone(), policy, ended })
    }

    fn pass_on(&self, dialog: Dialog) -> LocalBoxFuture<'_, Reply> {
        Box::pin(async {
            let Some(server) = self.server.upgrade() else { return Reply::Cancelled };
            server.await_reply(|relay| relay.open_dialog(Audience::Box(self.id), dialog)).await
        })
    }

    fn serve_mcp(
        &self,
        port: u16,
        stream: Arrival,
        box_gate: Rc<BoxGate>,
        dialer: Rc<Dialer>,
    ) -> LocalBoxFuture<'static, ()> {
        let (servers, id) = (self.server.upgrade().map(|server| server.mcp.clone()), self.id);
        Box::pin(async move {
            servers.unwrap_or_default().serve((id, port), stream, box_gate, &dialer).await
        })
    }
}

impl Server {
    /// For the calls whose refusal is an error.
    pub(super) async fn pass_gate(
        self: &Rc<Self>,
        visit: &SessionContext,
        call: &Call,
        request: &Request,
    ) -> Result<(), RpcError> {
        let prompter = SessionPrompter {
            server: self,
            session: visit.key,
            audience: Audience::Call(call.id),
            details: Map::new(),
        };
        match self.app.gate.decide(&visit.actor(), request, &prompter).await {
            Decision::Allowed => Ok(()),
            Decision::Denied(denial) => Err(RpcError::invalid_params(format!(
                "boxgate: {}; {}",
                denial.reason, denial.hint
            ))
            .with_data(denial.envelope())),
            Decision::Cancelled => Err(RpcError::cancelled()),
        }
    }
}
