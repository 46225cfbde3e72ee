//! Where each line from a box goes. Every byte of it is untrusted.

use serde_json::{Value, json};

use super::pending::AgentRequest;
use super::protocol::PROTOCOL;
use super::{BoxId, Effect, Host, Purpose, Relay, screen};
use crate::base::jsonrpc::{Id, Kind, Line, Malformed, Message, RpcError};
use crate::base::text;

const MAX_STRAY_BYTES: usize = 2000;

impl<H: Host> Relay<H> {
    /// Whether no effect waits, and the editor's queue has room.
    pub fn is_only_forwarding(&self, queue_bytes: usize) -> bool {
        self.effects.is_empty() && self.to_editor.len() <= queue_bytes
    }

    pub fn handle_agent_line(&mut self, from: BoxId, mut line: Line) {
        let Malformed { error, id, is_response } = match self.template.read(&mut line) {
            Ok(message) => return self.route_from_agent(from, &message),
            Err(malformed) => malformed,
        };
        let stray = match (&id, &line) {
            (None, Line::Complete(bytes))
                if error.code == RpcError::UNPARSABLE || !bytes.starts_with(b"{") =>
            {
                String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_STRAY_BYTES)]).into_owned()
            }
            // Only the reason is logged, because the message itself may hold a prompt.
            _ => format!("(a message was dropped: {})", error.message),
        };
        if !stray.is_empty() {
            tracing::info!("the agent printed: {}", text::one_line(&stray));
        }
        match id {
            Some(id) if is_response => {
                let why = format!("boxgate: the agent's answer was refused: {}", error.message);
                self.handle_response(from, &id, Err(RpcError::internal(why)));
            }
            Some(id) => self.write_now(from, |outgoing| outgoing.respond(&id, Err(error))),
            None => {}
        }
    }

    fn route_from_agent(&mut self, from: BoxId, message: &Message) {
        match &message.kind {
            Kind::Notification(method) if method == "session/update" => {
                self.handle_update(from, message)
            }
            Kind::Notification(method) if method == "$/cancel_request" => {
                self.withdraw_call(from, &message.params()["requestId"])
            }
            // Any other method could be a request in disguise, which some editors would carry out.
            Kind::Notification(method) if PROTOCOL.agent_notifications.passes_method(method) => {
                self.pass_notification(from, message)
            }
            Kind::Notification(method) => tracing::debug!(
                "the notification {} was dropped",
                text::shortened(&text::one_line(method), 80)
            ),
            Kind::Request(id, method)
                if method == "elicitation/create" && message.session.is_none() =>
            {
                self.handle_question(from, id, message)
            }
            Kind::Request(id, _) => self.handle_call(from, id, message),
            Kind::Success(id) => self.handle_response(from, id, Ok(message)),
            Kind::Failure(id) => self.handle_response(from, id, message.outcome().map(|_| message)),
        }
    }

    fn pass_notification(&mut self, from: BoxId, message: &Message) {
        let session = self.session_named_by(from, message).and_then(|key| self.sessions.get(key));
        let names_unknown_session = message.session.is_some() && session.is_none();
        if !self.handshake.is_done() || !self.boxes.contains_key(&from) || names_unknown_session {
            return;
        }
        let name = session.map(|session| session.name.as_str());
        let mut value = message.value();
        if value.get_mut("params").is_some_and(screen::all_text) {
            if let Some(name) = name {
                value["params"]["sessionId"] = json!(name);
            }
            self.to_editor.value(&value);
        } else {
            self.to_editor.forward(message, None, name);
        }
    }

    fn handle_response(&mut self, from: BoxId, id: &Id, response: Result<&Message, RpcError>) {
        let Some(request) = self.pending.take_agent_request(from, id) else { return };
        self.withdraw_unowned();
        let AgentRequest { editors_id, purpose, .. } = request;
        let outcome = || response.clone().and_then(Message::outcome);
        let Some(editors_id) = editors_id else {
            return match purpose {
                Purpose::Handshake => self.finish_handshake(from, outcome()),
                Purpose::Reauthenticate => self.release_after_handshake(from),
                Purpose::Restore(key, opening) => self.handle_restored(key, opening, outcome()),
                Purpose::Reconfigure(key, rest) => self.handle_reconfigured(key, rest, outcome()),
                Purpose::Steer(key, notes) => self.handle_steered(key, notes, outcome()),
                _ => {}
            };
        };
        match purpose {
            Purpose::Open(key) => return self.finish_opening(key, &editors_id, outcome()),
            Purpose::Prompt(key) => return self.finish_prompt(key, response),
            Purpose::Close(key) => self.close_session(key),
            _ if response.is_err() => {}
            Purpose::Configure(key, setting) => {
                let mut result = outcome().unwrap_or(Value::Null);
                screen::all_text(&mut result);
                if let Some(session) = self.sessions.get_mut(key) {
                    session.accept_setting(setting, &mut result);
                }
                return self.answer(&editors_id, Ok(result));
            }
            Purpose::Delete(key) => {
                let name = self.sessions.get(key).map(|session| session.name.clone());
                self.effects.extend(name.map(Effect::DeleteSession));
                self.close_session(key);
            }
            Purpose::Rename(name, title) => self.rename_session(&name, &title),
            Purpose::Report => {
                let mut result = outcome().unwrap_or(Value::Null);
                screen::all_text(&mut result);
                self.answer(&editors_id, Ok(result));
                return self.stop_unused_soon();
            }
            Purpose::DeleteClosed(name) => self.effects.push_back(Effect::DeleteSession(name)),
            Purpose::Authenticate(params) => self.handshake.authentication = Some(params),
            _ => {}
        }
        match response {
            Ok(message) => self.to_editor.forward(message, Some(&editors_id), None),
            Err(error) => self.answer(&editors_id, Err(error)),
        }
        if self.boxes.get(&from).is_some_and(|agent| agent.sessions.is_empty()) {
            self.stop_unused_soon();
        }
    }
}
