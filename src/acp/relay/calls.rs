//! An agent's requests. Each is answered exactly once: by the server, or by a cancellation.

use serde_json::{Value, json};

use super::{BoxId, CallId, Effect, Relay, SessionKey, Surroundings};
use crate::base::denial::Denial;
use crate::base::jsonrpc::{Id, Message, RpcError};
use crate::base::text;
use crate::gate::Reply;

const MAX_OPEN_CALLS_PER_BOX: usize = 256;
/// Each keeps its parameters for as long as it is open.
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

#[derive(Debug)]
pub(super) struct OpenCall {
    from: BoxId,
    agents_id: Id,
    pub session: SessionKey,
    service: Service,
    weight: usize,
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

    pub fn cancelled(self) -> Result<Value, RpcError> {
        match self {
            Self::Permission => Ok(json!({ "outcome": { "outcome": "cancelled" } })),
            Self::Elicitation => Ok(json!({ "action": "cancel" })),
            _ => Err(RpcError::cancelled()),
        }
    }

    fn may_ask(self) -> bool {
        matches!(self, Self::Permission | Self::Elicitation | Self::CreateTerminal)
    }
}

impl<S: Surroundings> Relay<S> {
    pub(super) fn handle_call(
        &mut self,
        from: BoxId,
        agents_id: &Id,
        method: &str,
        message: &Message,
    ) {
        match self.admit_call(from, method, message) {
            Ok((session, service, params)) => {
                let id = CallId(self.number());
                let (agents_id, weight) = (agents_id.clone(), message.weight);
                self.calls.insert(id, OpenCall { from, agents_id, session, service, weight });
                self.effects.push_back(Effect::Serve(Call { id, session, service, params }));
            }
            Err(outcome) => self.write_now(from, |outgoing| outgoing.respond(agents_id, outcome)),
        }
    }

    fn admit_call(
        &self,
        from: BoxId,
        method: &str,
        message: &Message,
    ) -> Result<(SessionKey, Service, Value), Result<Value, RpcError>> {
        let service = Service::of(method).ok_or_else(|| Err(not_relayed(method)))?;
        let key = self
            .boxes
            .get(&from)
            .zip(message.session.as_deref())
            .and_then(|(agent, name)| agent.sessions.get(name));
        let (key, session) = key
            .and_then(|key| self.sessions.get_key_value(key))
            .ok_or_else(|| Err(RpcError::not_found("this box has no such session")))?;
        if service.may_ask() && session.turn.as_ref().is_some_and(|turn| turn.is_cancelled) {
            return Err(service.cancelled());
        }
        let open = self.calls.values().filter(|call| call.from == from).map(|call| call.weight);
        if open.clone().count() >= MAX_OPEN_CALLS_PER_BOX
            || open.sum::<usize>() + message.weight > MAX_OPEN_BYTES_PER_BOX
        {
            return Err(Err(RpcError::internal("too many requests are open at once")));
        }
        let mut params = message.params();
        if let Some(tool_call) =
            params.get_mut("toolCall").filter(|tool_call| tool_call.is_object())
        {
            session.thread.complete(tool_call);
        }
        Ok((*key, service, params))
    }

    pub fn handle_call_finished(&mut self, id: CallId, outcome: Result<Value, RpcError>) {
        if let Some(call) = self.calls.remove(&id) {
            self.end_asks(|ask| ask.call == Some(id), &Reply::Cancelled);
            self.write_now(call.from, |outgoing| outgoing.respond(&call.agents_id, outcome));
        }
    }

    pub fn is_open(&self, id: CallId) -> bool {
        self.calls.contains_key(&id)
    }

    pub(super) fn withdraw_call(&mut self, from: BoxId, meant: &Value) {
        self.cancel_calls_where(|call| call.from == from && call.agents_id.is(meant));
    }

    /// Ends everything of the session that waits for the editor.
    pub(super) fn cancel_calls(&mut self, key: SessionKey) {
        self.cancel_questions(key);
        self.end_asks(|ask| ask.session == key, &Reply::Cancelled);
    }

    pub(super) fn cancel_questions(&mut self, key: SessionKey) {
        self.cancel_calls_where(|call| call.session == key && call.service.may_ask());
    }

    pub(super) fn drop_calls_of(&mut self, id: BoxId) {
        self.cancel_calls_where(|call| call.from == id);
    }

    fn cancel_calls_where(&mut self, is_meant: impl Fn(&OpenCall) -> bool) {
        let meant: Vec<_> = self
            .calls
            .iter()
            .filter(|(_, call)| is_meant(call))
            .map(|(id, call)| (*id, call.service))
            .collect();
        meant
            .into_iter()
            .for_each(|(id, service)| self.handle_call_finished(id, service.cancelled()));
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
