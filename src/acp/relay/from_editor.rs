//! Where each message from the editor goes, and what waits until its session can take it.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::forks::FORK_OPTION;
use super::options::{POLICY_OPTION, Setting};
use super::protocol::PROTOCOL;
use super::sessions::{Attachment, Opening, Session};
use super::stops::STEERING;
use super::subagents::refusal_for_subagent;
use super::{BoxId, Host, Purpose, Relay, SessionKey, is_own_id};
use crate::acp::messages::{CancelRequest, to_json};
use crate::base::jsonrpc::{Id, Kind, Line, MAX_MESSAGE_BYTES, Malformed, Message, RpcError};

/// Valid messages that wait until the handshake or their session can take them.
#[derive(Debug, Default)]
pub(super) struct Deferred {
    lines: VecDeque<String>,
    bytes: usize,
}

impl Deferred {
    pub fn push(&mut self, line: &str) {
        self.bytes += line.len();
        self.lines.push_back(line.to_owned());
    }

    pub fn put_back(&mut self, line: String) {
        self.bytes += line.len();
        self.lines.push_front(line);
    }

    pub fn pop(&mut self) -> Option<String> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.len())
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn for_each(self, mut handle: impl FnMut(&Message)) {
        for message in self.lines.iter().filter_map(|line| Message::parse(line.as_bytes()).ok()) {
            handle(&message);
        }
    }

    /// Takes out the requests that `filter` accepts, and returns their ids.
    pub fn extract(&mut self, filter: impl Fn(&Message) -> bool) -> Vec<Id> {
        let mut ids = Vec::new();
        self.lines.retain(|line| {
            let message = Message::parse(line.as_bytes()).ok().filter(&filter);
            let id = message.as_ref().and_then(Message::request_id);
            ids.extend(id.cloned());
            id.is_none()
        });
        self.bytes = self.lines.iter().map(String::len).sum();
        ids
    }
}

#[derive(PartialEq)]
pub(super) enum Progress {
    Done,
    Blocked,
}

impl<H: Host> Relay<H> {
    pub fn handle_editor_line(&mut self, mut line: Line) {
        if matches!(&line, Line::Complete(bytes) if bytes.is_empty()) {
            return;
        }
        match Message::from_line(&mut line) {
            Ok(message) => self.route(&message),
            Err(Malformed { error, id: Some(id), is_response: true }) => {
                self.handle_editors_response(&id, Err(error))
            }
            Err(Malformed { error, id, .. }) => {
                self.answer(&id.unwrap_or_else(Id::null), Err(error))
            }
        }
    }

    pub(super) fn route(&mut self, message: &Message) {
        match (&message.kind, message.method()) {
            (Kind::Success(id) | Kind::Failure(id), _) => {
                self.handle_editors_response(id, message.outcome())
            }
            _ if self.handshake.is_awaited()
                && self.handshake.deferred.bytes() > MAX_MESSAGE_BYTES =>
            {
                self.refuse(message, backlog_full())
            }
            _ if self.handshake.is_awaited() => self.handshake.deferred.push(message.text),
            (Kind::Request(id, _), "initialize") => self.initialize(id, message.params()),
            _ if !self.handshake.is_done() => {
                self.refuse(message, RpcError::invalid_request("`initialize` comes first"))
            }
            (Kind::Notification(_), "$/cancel_request") => {
                self.cancel_request(&message.params()["requestId"])
            }
            (Kind::Request(id, _), method) if let Some(opening) = Opening::of(method) => {
                self.open(id, opening, message.params())
            }
            (Kind::Request(id, _), "session/list") => {
                self.answer(id, self.list_sessions(&message.params()))
            }
            (kind, method) if is_withheld(kind, method) => {
                let why = format!("boxgate does not relay `{method}`");
                self.refuse(message, RpcError::no_such_method(why))
            }
            _ => match &message.session {
                Some(name) => self.route_to_session(name, message),
                None => self.route_without_session(message),
            },
        }
    }

    fn route_without_session(&mut self, message: &Message) {
        let purpose = match message.method() {
            method if method.starts_with("session/") => {
                return self.refuse(message, RpcError::invalid_params("sessionId is missing"));
            }
            "authenticate" if is_own_id(&message.params()["methodId"]) => {
                return self.signed_in_by_terminal(message);
            }
            "authenticate" => Purpose::Authenticate(message.params()),
            "logout" => {
                self.handshake.authentication = None;
                self.effects.push_back(super::Effect::SignOut);
                Purpose::Other
            }
            _ => Purpose::of(message),
        };
        let id = self.any_box();
        if self.is_full(id) {
            self.refuse(message, backlog_full())
        } else {
            self.forward(id, message, None, purpose)
        }
    }

    /// The editor has run `boxgate login`. Only boxes that start from now on get the new login.
    fn signed_in_by_terminal(&mut self, message: &Message) {
        for agent in self.boxes.values_mut() {
            agent.is_outdated = true;
        }
        if let Some(id) = message.request_id() {
            self.answer(id, Ok(json!({})));
        }
    }

    fn route_to_session(&mut self, name: &str, message: &Message) {
        let Some((key, session)) = self.sessions.named(name) else {
            return self.route_to_closed_session(name, message);
        };
        if let Some(error) = session.root.and_then(|_| refusal_for_subagent(message)) {
            return self.refuse(message, error);
        }
        if message.method() == "session/cancel" {
            return self.cancel(key, Some(message));
        }
        if session.in_box().is_some_and(|id| self.is_full(id)) {
            return self.refuse(message, backlog_full());
        }
        if session.deferred.bytes() > 0 || self.try_send(key, message) == Progress::Blocked {
            let Some(session) = self.sessions.get_mut(key) else { return };
            session.deferred.push(message.text);
            // A close must not wait behind the turn that it is meant to end.
            let is_close = matches!(message.method(), "session/close" | "session/delete");
            if is_close && session.turn.is_some() {
                self.cancel(key, None);
            }
        }
    }

    pub(super) fn send_deferred(&mut self, key: SessionKey) {
        while let Some(line) = self.sessions.get_mut(key).and_then(|session| session.deferred.pop())
        {
            let Ok(message) = Message::parse(line.as_bytes()) else { continue };
            if self.try_send(key, &message) == Progress::Blocked {
                if let Some(session) = self.sessions.get_mut(key) {
                    session.deferred.put_back(line);
                }
                break;
            }
        }
    }

    fn try_send(&mut self, key: SessionKey, message: &Message) -> Progress {
        let Some(session) = self.sessions.get(key) else { return Progress::Done };
        let (in_turn, agents_name) = (session.turn.is_some(), session.agents_name.clone());
        let to = match (session.attachment, &message.kind) {
            (Attachment::Opening(_) | Attachment::Restoring(_), _) => return Progress::Blocked,
            (Attachment::Detached, Kind::Notification(_)) => return Progress::Done,
            (Attachment::Detached, _) => None,
            (Attachment::Live(id), _) => Some(id),
        };
        let params = || message.params();
        match (message.request_id(), message.method(), to) {
            (Some(id), "session/set_config_option", _) if params()["configId"] == POLICY_OPTION => {
                return self.switch_policy(key, id, &params()["value"]);
            }
            (Some(id), "session/set_config_option", _) if params()["configId"] == FORK_OPTION => {
                return self.switch_fork(key, id, &params()["value"]);
            }
            (Some(_), "session/prompt" | "session/close" | "session/delete", _) if in_turn => {
                return Progress::Blocked;
            }
            (Some(id), "session/close", to) if to.is_none() || !self.handshake.agent.close => {
                self.answer(id, Ok(json!({})));
                self.close_session(key);
            }
            (_, _, None) => {
                self.restore(key);
                return Progress::Blocked;
            }
            (Some(id), "session/prompt", Some(_)) => self.begin_turn(key, id, message),
            (Some(_), _, Some(_)) if let Some(setting) = Setting::of(message) => {
                self.pass_setting(key, message, setting)
            }
            (_, method, Some(to)) => {
                if method == STEERING {
                    self.keep_prompt(key, message);
                }
                let purpose = match method {
                    "session/close" => Purpose::Close(key),
                    "session/delete" => Purpose::Delete(key),
                    _ => Purpose::of(message),
                };
                self.forward(to, message, Some(&agents_name), purpose);
            }
        }
        Progress::Done
    }

    fn cancel_request(&mut self, target: &Value) {
        let has_turn = |session: &Session| session.turn.iter().any(|it| it.editors_id.is(target));
        let in_turn =
            self.sessions.iter().find(|(_, session)| has_turn(session)).map(|(key, _)| key);
        let forwarded = self
            .pending
            .agent_requests()
            .find(|(_, request)| request.editors_id.as_ref().is_some_and(|id| id.is(target)));
        if let Some((request_id, to)) = forwarded.map(|(number, request)| (number, request.to)) {
            let params = to_json(CancelRequest { request_id });
            self.write_to(to, |outgoing| outgoing.notify("$/cancel_request", &params));
            if let Some(key) = in_turn {
                self.cancel_calls(key);
            }
        } else if let Some(key) = in_turn {
            self.cancel_turn(key, None);
        }
        // A deferred switch of policy cannot be cancelled: the gate has the new policy already, so
        // the session still has to move to a box for it.
        let filter = |message: &Message| {
            message.request_id().is_some_and(|id| id.is(target))
                && message.params()["configId"] != POLICY_OPTION
        };
        let deferred = self.sessions.values_mut().flat_map(|it| it.deferred.extract(filter));
        for id in deferred.collect::<Vec<_>>() {
            self.answer(&id, Err(RpcError::cancelled()));
        }
    }

    /// The server keeps reading the editor while a box takes no input, for the sake of
    /// cancellations and other boxes. Requests for that box are then refused, or they would fill
    /// the memory.
    fn is_full(&self, id: BoxId) -> bool {
        self.backlog(id) > MAX_MESSAGE_BYTES
    }

    pub(super) fn refuse(&mut self, message: &Message, error: RpcError) {
        match message.request_id() {
            Some(id) => self.answer(id, Err(error)),
            None => tracing::debug!("a notification was dropped: {}", error.message),
        }
    }

    pub(super) fn refuse_deferred(&mut self, mut deferred: Deferred, error: &RpcError) {
        for id in deferred.extract(|_| true) {
            self.answer(&id, Err(error.clone()));
        }
    }
}

/// Whether a message must not reach an agent. That includes a request that is sent as a
/// notification, since it would bypass the checks for its method.
fn is_withheld(kind: &Kind, method: &str) -> bool {
    let is_wrong_kind = match kind {
        Kind::Request(..) => method == "session/cancel",
        _ => Opening::of(method).is_some() || ["initialize", "session/prompt"].contains(&method),
    };
    is_wrong_kind || !PROTOCOL.editor_methods.passes_method(method)
}

fn backlog_full() -> RpcError {
    RpcError::internal(
        "boxgate: the agent is not taking its input, and too much is waiting for it\n  fix: cancel the turn, or wait",
    )
}
