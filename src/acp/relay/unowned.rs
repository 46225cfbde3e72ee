//! Requests to the editor that belong to no session's call, so that no turn's end withdraws them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{BoxId, EDITOR_CLOSED, EditorRequestId, Effect, Host, Purpose, Relay, screen};
use crate::acp::messages::CancelRequest;
use crate::base::jsonrpc::{Id, Message, RpcError};
use crate::gate::Reply;

const MAX_QUESTIONS: usize = 16;

#[derive(Default)]
pub(super) struct Unowned {
    /// Each request, with the number of the editor's own request that it is about, if there is one.
    requests: BTreeMap<EditorRequestId, Option<u64>>,
    open_questions: usize,
}

/// An agent's `elicitation/create` about a request of the editor's, such as `authenticate`.
#[derive(Debug, PartialEq)]
pub struct RequestQuestion {
    pub from: BoxId,
    agents_id: Id,
    about: u64,
    pub is_about_login: bool,
    pub params: Value,
}

impl<H: Host> Relay<H> {
    pub(super) fn handle_question(&mut self, from: BoxId, id: &Id, message: &Message) {
        let params = message.params();
        let about = params["requestId"].as_u64().filter(|it| self.asker_of(from, *it).is_some());
        let error = match about {
            Some(about) if self.unowned.open_questions < MAX_QUESTIONS => {
                self.unowned.open_questions += 1;
                let is_about_login = self.pending.agent_requests().any(|(number, request)| {
                    number == about && matches!(request.purpose, Purpose::Authenticate(_))
                });
                let agents_id = id.clone();
                let question = RequestQuestion { from, agents_id, about, is_about_login, params };
                return self.effects.push_back(Effect::ServeQuestion(question));
            }
            Some(_) => RpcError::internal("too many requests are open at once"),
            None => RpcError::not_found("the editor has no such request open in this box"),
        };
        self.write_now(from, |outgoing| outgoing.respond(id, Err(error)));
    }

    /// The editor's id for the request that a box knows by this number.
    fn asker_of(&self, id: BoxId, number: u64) -> Option<&Id> {
        let (_, request) = self.pending.agent_requests().find(|(it, _)| *it == number)?;
        request.editors_id.as_ref().filter(|_| request.to == id)
    }

    /// `params` is an object that the server has checked.
    pub fn ask_question(
        &mut self,
        question: &RequestQuestion,
        mut params: Value,
    ) -> Result<EditorRequestId, Reply> {
        let id = self.asker_of(question.from, question.about).ok_or(Reply::Cancelled)?;
        params["requestId"] = serde_json::from_str(id.text()).unwrap_or_default();
        screen::all_text(params.get_mut("message").unwrap_or(&mut Value::Null));
        screen::all_text(params.get_mut("requestedSchema").unwrap_or(&mut Value::Null));
        self.send_unowned("elicitation/create", &params, Some(question.about))
    }

    pub fn handle_question_finished(
        &mut self,
        it: RequestQuestion,
        outcome: Result<Value, RpcError>,
    ) {
        self.unowned.open_questions -= 1;
        self.write_now(it.from, |outgoing| outgoing.respond(&it.agents_id, outcome));
    }

    /// The agent cannot cancel this, because the editor might write the file all the same.
    pub fn ask_to_write(
        &mut self,
        session: &str,
        path: &str,
        content: &str,
    ) -> Result<EditorRequestId, Reply> {
        let params = json!({ "sessionId": session, "path": path, "content": content });
        self.send_unowned("fs/write_text_file", &params, None)
    }

    fn send_unowned(
        &mut self,
        method: &str,
        params: &Value,
        about: Option<u64>,
    ) -> Result<EditorRequestId, Reply> {
        if self.editor_has_closed {
            return Err(EDITOR_CLOSED);
        }
        let id = EditorRequestId(self.pending.next_number());
        self.unowned.requests.insert(id, about);
        self.to_editor.request(id.0, method, params);
        Ok(id)
    }

    /// Takes the editor's response to any request of boxgate's own.
    pub(super) fn handle_editors_response(&mut self, id: &Id, outcome: Result<Value, RpcError>) {
        let number = id.number().map(EditorRequestId);
        match number.and_then(|number| self.unowned.requests.remove_entry(&number)) {
            Some((id, _)) => self.effects.push_back(Effect::Replied(id, Reply::Other(outcome))),
            None => self.handle_reply(id, outcome),
        }
    }

    /// Withdraws each question whose request has ended, and everything once the editor has closed.
    pub(super) fn withdraw_unowned(&mut self) {
        let is_open = |about| self.pending.agent_requests().any(|(number, _)| number == about);
        let is_over = |_: &_, about: &mut Option<u64>| {
            self.editor_has_closed || about.is_some_and(|about| !is_open(about))
        };
        for (id, _) in self.unowned.requests.extract_if(.., is_over) {
            self.to_editor.notify("$/cancel_request", &CancelRequest { request_id: id.0 });
            self.effects.push_back(Effect::Replied(id, Reply::Cancelled));
        }
    }
}
