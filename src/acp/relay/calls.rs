//! An agent's requests. Each is answered exactly once: by the server, or by a cancellation.

use serde_json::{Value, json};

use super::pending::OpenCall;
use super::{BoxId, CallId, Effect, Host, Relay, SessionKey};
use crate::acp::messages::permission_response;
use crate::base::denial::Denial;
use crate::base::jsonrpc::{Id, Message, RpcError};
use crate::base::quote::code_span;
use crate::base::text;
use crate::gate::{Reply, USER};

const MAX_OPEN_CALLS_PER_BOX: usize = 256;
/// A call keeps its parameters in memory for as long as it is open.
const MAX_OPEN_BYTES_PER_BOX: usize = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Service {
    Permission,
    Elicitation,
    ReadFile,
    WriteFile,
    CreateTerminal,
    TerminalOutput,
    WaitForTerminal,
    KillTerminal,
    ReleaseTerminal,
}

#[derive(Debug, PartialEq)]
pub struct Call {
    pub id: CallId,
    pub session: SessionKey,
    pub service: Service,
    /// Always an object.
    pub params: Value,
}

impl Service {
    fn of(method: &str) -> Option<Self> {
        Some(match method {
            "session/request_permission" => Self::Permission,
            "elicitation/create" => Self::Elicitation,
            "fs/read_text_file" => Self::ReadFile,
            "fs/write_text_file" => Self::WriteFile,
            "terminal/create" => Self::CreateTerminal,
            "terminal/output" => Self::TerminalOutput,
            "terminal/wait_for_exit" => Self::WaitForTerminal,
            "terminal/kill" => Self::KillTerminal,
            "terminal/release" => Self::ReleaseTerminal,
            _ => return None,
        })
    }

    /// The response that ACP prescribes for a cancelled request of this kind.
    pub fn cancelled(self) -> Result<Value, RpcError> {
        match self {
            Self::Permission => Ok(permission_response(None)),
            Self::Elicitation => Ok(json!({ "action": "cancel" })),
            _ => Err(RpcError::cancelled()),
        }
    }

    fn may_ask(self) -> bool {
        matches!(self, Self::Permission | Self::Elicitation | Self::CreateTerminal)
    }
}

impl<H: Host> Relay<H> {
    pub(super) fn handle_call(&mut self, from: BoxId, agents_id: &Id, message: &Message) {
        match self.admit_call(from, message) {
            Ok((session, service, params)) => {
                let (agents_id, weight) = (agents_id.clone(), message.weight);
                let id =
                    self.pending.add_call(OpenCall { from, agents_id, session, service, weight });
                // A subagent's dialogs show in its own thread, but its parent's answers decide.
                let session = self.root_of(session);
                self.effects.push_back(Effect::Serve(Call { id, session, service, params }));
            }
            Err(outcome) => self.write_now(from, |outgoing| outgoing.respond(agents_id, outcome)),
        }
    }

    /// The error is the response for a call that is not to be served.
    fn admit_call(
        &self,
        from: BoxId,
        message: &Message,
    ) -> Result<(SessionKey, Service, Value), Result<Value, RpcError>> {
        let method = message.method();
        let service = Service::of(method).ok_or_else(|| Err(not_relayed(method)))?;
        let (key, session) = self
            .session_named_by(from, message)
            .and_then(|key| Some((key, self.sessions.get(key)?)))
            .ok_or_else(|| Err(RpcError::not_found("this box has no such session")))?;
        if service.may_ask() && self.is_cancelled(self.root_of(key)) {
            return Err(service.cancelled());
        }
        let open = self.pending.calls().filter(|(_, it)| it.from == from).map(|(_, it)| it.weight);
        if open.clone().count() >= MAX_OPEN_CALLS_PER_BOX
            || open.sum::<usize>() + message.weight > MAX_OPEN_BYTES_PER_BOX
        {
            return Err(Err(RpcError::internal("too many requests are open at once")));
        }
        let mut params = message.params();
        if let Some(tool_call) =
            params.get_mut("toolCall").filter(|tool_call| tool_call.is_object())
        {
            session.thread.tool_calls.complete(tool_call);
        }
        Ok((key, service, params))
    }

    pub fn handle_call_finished(&mut self, id: CallId, outcome: Result<Value, RpcError>) {
        if let Some(call) = self.pending.take_call(id) {
            self.end_editor_requests(|request| request.call == Some(id), &Reply::Cancelled);
            self.write_now(call.from, |outgoing| outgoing.respond(&call.agents_id, outcome));
        }
    }

    /// The gate has refused one of the agent's tool calls.
    pub fn note_refusal(&mut self, key: SessionKey, denial: Denial) {
        if let Some(session) = self.sessions.get_mut(key).filter(|it| it.turn.is_some()) {
            session.thread.unexplained = Some(denial);
        }
    }

    /// Some agents end their turn at a refusal, without a word to the user or to their model.
    pub(super) fn explain_silent_end(&mut self, key: SessionKey) {
        let denial = self.sessions.get_mut(key).and_then(|it| it.thread.unexplained.take());
        let Some(denial) = denial.filter(|_| self.is_working(key)) else { return };
        let subject = code_span(&text::shortened(&denial.subject, 200));
        let cause = if denial.rule == USER { "you rejected" } else { "boxgate refused" };
        let notice =
            format!("The agent ended its turn because {cause} {subject}. Tell it how to go on.");
        self.tell(key, &notice);
        if denial.rule != USER {
            self.tell_agent(key, &format!("{subject} was refused: {}.", denial.reason));
        }
    }

    pub fn is_open(&self, id: CallId) -> bool {
        self.pending.call(id).is_some()
    }

    pub(super) fn withdraw_call(&mut self, from: BoxId, id: &Value) {
        self.cancel_calls_where(|call| call.from == from && call.agents_id.is(id));
    }

    /// Cancels the session's dialogs, and each of its calls that could open one.
    pub(super) fn cancel_calls(&mut self, key: SessionKey) {
        for key in self.subagents_of(key).into_iter().chain([key]) {
            self.cancel_asking_calls(key);
            self.end_editor_requests(|request| request.session == key, &Reply::Cancelled);
        }
    }

    pub(super) fn cancel_asking_calls(&mut self, key: SessionKey) {
        self.cancel_calls_where(|call| call.session == key && call.service.may_ask());
    }

    pub(super) fn drop_calls_of(&mut self, id: BoxId) {
        self.cancel_calls_where(|call| call.from == id);
    }

    fn cancel_calls_where(&mut self, filter: impl Fn(&OpenCall) -> bool) {
        let calls = self.pending.calls().filter(|(_, call)| filter(call));
        for (id, service) in calls.map(|(id, call)| (id, call.service)).collect::<Vec<_>>() {
            self.handle_call_finished(id, service.cancelled());
        }
    }
}

fn not_relayed(method: &str) -> RpcError {
    let denial = Denial {
        action: "editor.request".into(),
        subject: text::shortened(method, 80),
        rule: "built in: only known requests reach the editor".into(),
        reason: "boxgate cannot know what the editor would do for this method".into(),
        hint: "do it inside the box".into(),
    };
    RpcError::no_such_method(&denial.reason).with_data(denial.envelope())
}
