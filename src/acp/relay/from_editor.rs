//! Where each message from the editor goes, and what waits until its session can take it.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::options::{POLICY_OPTION, Setting};
use super::sessions::{Attachment, Ending, Opening};
use super::{BoxId, Purpose, Relay, SessionKey, Surroundings};
use crate::base::jsonrpc::{Id, Kind, Line, MAX_MESSAGE_BYTES, Malformed, Message, RpcError};

/// Lines that were checked once and have to wait.
#[derive(Debug, Default)]
pub(super) struct Held {
    lines: VecDeque<String>,
    bytes: usize,
}

impl Held {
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

    /// Takes out the requests that `is_meant` picks.
    pub fn extract(&mut self, is_meant: impl Fn(&Message) -> bool) -> Vec<Id> {
        let mut ids = Vec::new();
        self.lines.retain(|line| {
            let id = Message::parse(line.as_bytes())
                .ok()
                .filter(&is_meant)
                .and_then(|message| message.request_id().cloned());
            id.map(|id| ids.push(id)).is_none()
        });
        self.bytes = self.lines.iter().map(String::len).sum();
        ids
    }
}

pub(super) enum Progress {
    Done,
    Blocked,
}

impl<S: Surroundings> Relay<S> {
    pub fn handle_editor_line(&mut self, mut line: Line) {
        if matches!(&line, Line::Complete(bytes) if bytes.is_empty()) {
            return;
        }
        match Message::from_line(&mut line) {
            Ok(message) => self.route(&message),
            Err(Malformed { error, id: Some(id), is_response: true }) => {
                self.handle_reply(&id, Err(error))
            }
            Err(Malformed { error, id, .. }) => {
                self.answer(&id.unwrap_or_else(Id::null), Err(error))
            }
        }
    }

    pub(super) fn replay(&mut self, line: &str) {
        if let Ok(message) = Message::parse(line.as_bytes()) {
            self.route(&message);
        }
    }

    fn route(&mut self, message: &Message) {
        match (&message.kind, message.method()) {
            (Kind::Success(id) | Kind::Failure(id), _) => self.handle_reply(id, message.outcome()),
            _ if self.handshake.is_awaited() && self.handshake.held.bytes() > MAX_MESSAGE_BYTES => {
                self.refuse(message, too_much())
            }
            _ if self.handshake.is_awaited() => self.handshake.held.push(message.text),
            (Kind::Request(id, _), "initialize") => self.initialize(id, message.params()),
            _ if !self.handshake.is_done() => {
                self.refuse(message, RpcError::invalid_request("`initialize` comes first"))
            }
            (Kind::Notification(_), "$/cancel_request") => {
                self.cancel_request(&message.params()["requestId"])
            }
            (Kind::Request(id, _), "session/new") => self.open(id, Opening::New, message.params()),
            (Kind::Request(id, _), "session/load") => {
                self.open(id, Opening::Load, message.params())
            }
            (Kind::Request(id, _), "session/resume") => {
                self.open(id, Opening::Resume, message.params())
            }
            (Kind::Request(id, _), "session/list") => self.list_sessions(id, &message.params()),
            (kind, method) if is_withheld(kind, method) => self.refuse(
                message,
                RpcError::no_such_method(format!("boxgate does not relay `{method}`")),
            ),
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
            "authenticate"
                if message.params()["methodId"]
                    .as_str()
                    .is_some_and(|id| id.starts_with(super::OWN_ID_PREFIX)) =>
            {
                return self.signed_in_by_terminal(message);
            }
            "authenticate" => Purpose::Authenticate(message.params()),
            "logout" => {
                self.handshake.authentication = None;
                self.effects.push_back(super::Effect::SignOut);
                Purpose::Other
            }
            _ => Purpose::Other,
        };
        let id = self.lobby_box();
        if self.is_full(id) {
            self.refuse(message, too_much())
        } else {
            self.forward(id, message, None, purpose)
        }
    }

    /// The editor has run `boxgate login`. Only a new box can have the result.
    fn signed_in_by_terminal(&mut self, message: &Message) {
        self.boxes.values_mut().for_each(|agent| agent.is_outdated = true);
        if let Some(id) = message.request_id() {
            self.answer(id, Ok(json!({})));
        }
    }

    fn route_to_session(&mut self, name: &str, message: &Message) {
        let Some((&key, session)) =
            self.names.get(name).and_then(|key| self.sessions.get_key_value(key))
        else {
            return self.route_to_closed_session(name, message);
        };
        if message.method() == "session/cancel" {
            return self.cancel(key, Some(message));
        }
        if session.in_box().is_some_and(|id| self.is_full(id)) {
            return self.refuse(message, too_much());
        }
        if session.held.bytes() > 0 || matches!(self.try_send(key, message), Progress::Blocked) {
            self.sessions.entry(key).and_modify(|session| session.held.push(message.text));
            // A close must not wait behind the turn that it is meant to end.
            if Ending::of(message.method()).is_some()
                && self.sessions.get(&key).is_some_and(|session| session.turn.is_some())
            {
                self.cancel(key, None);
            }
        }
    }

    pub(super) fn send_held(&mut self, key: SessionKey) {
        while let Some(line) = self.sessions.get_mut(&key).and_then(|session| session.held.pop()) {
            if Message::parse(line.as_bytes())
                .is_ok_and(|message| matches!(self.try_send(key, &message), Progress::Blocked))
            {
                self.sessions.entry(key).and_modify(|session| session.held.put_back(line));
                break;
            }
        }
    }

    fn try_send(&mut self, key: SessionKey, message: &Message) -> Progress {
        let Some(session) = self.sessions.get(&key) else { return Progress::Done };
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
            (Some(_), "session/prompt" | "session/close" | "session/delete", _) if in_turn => {
                return Progress::Blocked;
            }
            (Some(id), "session/close", to) if to.is_none() || !self.handshake.abilities.close => {
                self.answer(id, Ok(json!({})));
                self.end_session(key, Ending::Close);
            }
            (_, _, None) => {
                self.restore(key);
                return Progress::Blocked;
            }
            (Some(id), "session/prompt", Some(_)) => self.begin_turn(key, id, message),
            (_, method, Some(to)) => {
                let setting =
                    Setting::of(method, params).map(|setting| Purpose::Configure(key, setting));
                let purpose =
                    setting.or(Ending::of(method).map(|ending| Purpose::End(key, ending)));
                self.forward(to, message, Some(&agents_name), purpose.unwrap_or(Purpose::Other));
            }
        }
        Progress::Done
    }

    fn cancel_request(&mut self, meant: &Value) {
        let turn = self.sessions.iter().find(|(_, session)| {
            session.turn.as_ref().is_some_and(|turn| turn.editors_id.is(meant))
        });
        let in_turn = turn.map(|(key, _)| *key);
        let sent = self
            .sent
            .iter()
            .find(|(_, sent)| sent.editors_id.as_ref().is_some_and(|id| id.is(meant)));
        if let Some((number, to)) = sent.map(|(number, sent)| (*number, sent.to)) {
            self.write_to(to, |outgoing| {
                outgoing.notify("$/cancel_request", &json!({ "requestId": number }))
            });
            in_turn.into_iter().for_each(|key| self.cancel_calls(key));
        } else if let Some(key) = in_turn {
            self.cancel_turn(key, None);
        }
        // A waiting switch has changed the policy already, so the box has to follow.
        let is_meant = |message: &Message| {
            message.request_id().is_some_and(|id| id.is(meant))
                && message.params()["configId"] != POLICY_OPTION
        };
        let held: Vec<_> =
            self.sessions.values_mut().flat_map(|session| session.held.extract(is_meant)).collect();
        held.iter().for_each(|id| self.answer(id, Err(RpcError::cancelled())));
    }

    /// The editor is read on for the sake of cancellations and other boxes, so a box that has
    /// stopped reading is kept from taking all memory by refusal.
    fn is_full(&self, id: BoxId) -> bool {
        self.backlog(id) > MAX_MESSAGE_BYTES
    }

    pub(super) fn refuse(&mut self, message: &Message, error: RpcError) {
        match message.request_id() {
            Some(id) => self.answer(id, Err(error)),
            None => tracing::debug!("a notification was dropped: {}", error.message),
        }
    }

    pub(super) fn refuse_held(&mut self, mut held: Held, error: &RpcError) {
        held.extract(|_| true).iter().for_each(|id| self.answer(id, Err(error.clone())));
    }
}

/// Also a request's method sent as a notification, which would pass by its checks.
fn is_withheld(kind: &Kind, method: &str) -> bool {
    let is_checked =
        ["initialize", "session/new", "session/load", "session/resume", "session/prompt"]
            .contains(&method);
    let is_wrong_kind = matches!(kind, Kind::Request(..)) == (method == "session/cancel")
        && (is_checked || method == "session/cancel");
    is_wrong_kind
        || method == "session/fork"
        || method.starts_with("providers/")
        || method.starts_with("mcp/")
}

fn too_much() -> RpcError {
    RpcError::internal(
        "boxgate: the agent is not taking its input, and too much is waiting for it\n  fix: cancel the turn, or wait",
    )
}
