//! A prompt, from the server's preparations to its one answer. A session has one turn at a time.

use std::time::Duration;

use serde_json::{Value, json};

use super::{BoxId, Effect, Purpose, Relay, SessionKey, Surroundings, Timer, TurnId, box_failure};
use crate::base::config::Policy;
use crate::base::error::Error;
use crate::base::jsonrpc::{Id, Message, NOTE_START, RpcError};
use crate::gate::Reply;
use crate::workspace::Place;

/// How long an agent may ignore a cancellation before the editor gets its thread back.
const CANCELLATION_PATIENCE: Duration = Duration::from_secs(10);
const MAX_NOTES: usize = 8;

#[derive(Debug)]
pub(super) struct Turn {
    pub id: TurnId,
    pub editors_id: Id,
    /// The prompt, for as long as the agent has not been sent it.
    unsent: Option<String>,
    /// The agent's answer, while the server goes over what the turn has changed.
    answer: Option<String>,
    pub is_cancelled: bool,
}

/// A slash command that boxgate answers itself.
#[derive(Debug, Clone, PartialEq)]
pub enum OwnCommand {
    Status,
    Grants(String),
    Undo(String),
}

#[derive(Debug, PartialEq)]
pub enum Preparation {
    Proceed,
    /// The box no longer fits the settings.
    ReplaceBox,
    /// It was an own command, and is done.
    Answered,
    Failed(Error),
}

impl OwnCommand {
    pub(super) fn descriptions() -> [Value; 3] {
        [
            json!({ "name": "box", "description": "What the box sees, and what the gate has decided" }),
            json!({ "name": "box-grants", "description": "List or revoke remembered answers", "input": { "hint": "revoke ID" } }),
            json!({ "name": "box-undo", "description": "Take back this thread's last turn", "input": { "hint": "list, redo, or a turn's number" } }),
        ]
    }

    fn of(message: &Message) -> Option<Self> {
        // Most prompts need no second parse.
        let params = message.text.contains("/box").then(|| message.params())?;
        let text = params["prompt"][0]["text"].as_str()?.trim();
        match text.split_once(char::is_whitespace).unwrap_or((text, "")) {
            ("/box", _) => Some(Self::Status),
            ("/box-grants", arguments) => Some(Self::Grants(arguments.trim().to_owned())),
            ("/box-undo", arguments) => Some(Self::Undo(arguments.trim().to_owned())),
            _ => None,
        }
    }
}

impl<S: Surroundings> Relay<S> {
    pub(super) fn begin_turn(&mut self, key: SessionKey, editors_id: &Id, message: &Message) {
        let id = TurnId(self.number());
        let Some(session) = self.sessions.get_mut(&key) else { return };
        session.turn = Some(Turn {
            id,
            editors_id: editors_id.clone(),
            unsent: Some(message.text.to_owned()),
            answer: None,
            is_cancelled: false,
        });
        session.thread.break_text();
        self.tell_held_notices(key);
        self.effects.push_back(Effect::PrepareTurn {
            turn: id,
            session: key,
            command: OwnCommand::of(message),
            first_words: first_words(message),
        });
    }

    pub fn handle_turn_prepared(&mut self, key: SessionKey, id: TurnId, preparation: Preparation) {
        let Some(session) = self.sessions.get_mut(&key) else { return };
        let to = session.in_box();
        let Some((to, line)) = session
            .turn
            .as_mut()
            .filter(|turn| turn.id == id)
            .and_then(|turn| to.zip(turn.unsent.take()))
        else {
            return;
        };
        let is_outdated = self.boxes.get(&to).is_some_and(|agent| agent.is_outdated);
        match preparation {
            Preparation::Proceed if !is_outdated => return self.send_prompt(key, to, &line),
            Preparation::Proceed | Preparation::ReplaceBox => {
                session.turn = None;
                session.held.put_back(line);
                self.effects.push_back(Effect::TurnEnded { turn: id, session: key, in_box: to });
                self.boxes.entry(to).and_modify(|agent| agent.is_outdated = true);
                self.leave_box(key);
            }
            Preparation::Answered => self.end_turn(key, Ok(json!({ "stopReason": "end_turn" }))),
            Preparation::Failed(error) => self.end_turn(key, Err(box_failure(&error))),
        }
        self.send_held(key);
    }

    fn send_prompt(&mut self, key: SessionKey, to: BoxId, line: &str) {
        let (Ok(message), Some(session)) =
            (Message::parse(line.as_bytes()), self.sessions.get_mut(&key))
        else {
            return;
        };
        let agents_name = session.agents_name.clone();
        if !std::mem::replace(&mut session.has_history, true) && session.title.is_none() {
            session.title = message.params()["prompt"][0]["text"].as_str().map(title_from);
        }
        self.effects.push_back(session.remember());
        let mut briefings = session.notes.clone();
        // An agent that gives every session the same name then at least streams to the right one.
        self.bind(key);

        briefings.extend(self.surroundings.briefings(to));
        let mut params = if briefings.is_empty() { Value::Null } else { message.params() };
        if !add_briefings(&mut params, briefings) {
            return self.forward(to, &message, Some(&agents_name), Purpose::Prompt(key));
        }
        self.sessions.entry(key).and_modify(|session| session.notes.clear());
        params["sessionId"] = json!(agents_name);
        self.request(
            to,
            message.request_id().cloned(),
            Purpose::Prompt(key),
            "session/prompt",
            &params,
        );
    }

    pub(super) fn finish_prompt(
        &mut self,
        key: SessionKey,
        editors_id: &Id,
        response: Result<&Message, RpcError>,
    ) {
        let Some(session) = self.sessions.get(&key) else { return };
        self.crashes.remove(&Some(session.place.root.clone()));
        // Another turn may be in the middle of a checkout, so the last one to end brings the review.
        let needs_review =
            |id| self.surroundings.needs_review(id) && !self.is_another_at_work(id, key);
        if let (Ok(message), true) = (&response, session.in_box().is_some_and(needs_review))
            && let Some(turn) = self.sessions.get_mut(&key).and_then(|it| it.turn.as_mut())
        {
            turn.answer = Some(message.text.to_owned());
            self.effects.push_back(Effect::ReviewTurn { turn: turn.id, session: key });
            return self.cancel_questions(key);
        }
        self.answer_prompt(key, editors_id, response);
    }

    fn is_another_at_work(&self, id: BoxId, key: SessionKey) -> bool {
        let is_at_work =
            |turn: &Turn| !turn.is_cancelled && turn.unsent.is_none() && turn.answer.is_none();
        let mut others = self.sessions.iter().filter(|(other, _)| **other != key);
        others.any(|(_, it)| it.in_box() == Some(id) && it.turn.as_ref().is_some_and(is_at_work))
    }

    /// Tells every agent that has worked in this session's project, along with its next prompt.
    pub fn tell_agents(&mut self, key: SessionKey, note: &str) {
        let Some(root) = self.sessions.get(&key).map(|it| it.place.root.clone()) else { return };
        let others = self.sessions.iter().filter(|(_, it)| it.place.root == root);
        for key in others.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.tell_agent(key, note);
        }
    }

    /// The same for one session. An agent that has had no prompt needs no note.
    pub fn tell_agent(&mut self, key: SessionKey, note: &str) {
        let note = format!("{NOTE_START}{note}]");
        let session = self.sessions.get_mut(&key);
        if let Some(session) = session.filter(|it| it.has_history && !it.notes.contains(&note)) {
            // A thread that nobody uses must not collect them without end.
            session.notes.truncate(MAX_NOTES - 1);
            session.notes.push(note);
        }
    }

    pub fn handle_turn_reviewed(&mut self, key: SessionKey, id: TurnId) {
        let Some(session) = self.sessions.get_mut(&key) else { return };
        let Some(turn) = session.turn.as_mut().filter(|turn| turn.id == id) else { return };
        let (editors_id, line) = (turn.editors_id.clone(), turn.answer.take().unwrap_or_default());
        if let Ok(message) = Message::parse(line.as_bytes()) {
            self.answer_prompt(key, &editors_id, Ok(&message));
        }
    }

    pub fn is_cancelled(&self, key: SessionKey) -> bool {
        self.sessions.get(&key).and_then(|it| it.turn.as_ref()).is_some_and(|it| it.is_cancelled)
    }

    fn answer_prompt(
        &mut self,
        key: SessionKey,
        editors_id: &Id,
        response: Result<&Message, RpcError>,
    ) {
        match response {
            _ if self.is_cancelled(key) => {
                let mut result = response
                    .and_then(Message::outcome)
                    .ok()
                    .filter(Value::is_object)
                    .unwrap_or_else(|| json!({}));
                result["stopReason"] = json!("cancelled");
                self.end_turn(key, Ok(result));
            }
            Ok(message) => {
                self.close_turn(key);
                self.to_editor.forward(message, Some(editors_id), None);
            }
            Err(error) => self.end_turn(key, Err(error)),
        }
        self.send_held(key);
    }

    /// Ends the open turn, and those that wait behind it.
    pub(super) fn cancel(&mut self, key: SessionKey, notification: Option<&Message>) {
        let waiting = self
            .sessions
            .get_mut(&key)
            .map(|session| session.held.extract(|message| message.method() == "session/prompt"));
        self.cancel_turn(key, notification);
        waiting
            .iter()
            .flatten()
            .for_each(|id| self.answer(id, Ok(json!({ "stopReason": "cancelled" }))));
    }

    pub(super) fn cancel_turn(&mut self, key: SessionKey, notification: Option<&Message>) {
        let Some((to, session)) =
            self.sessions.get_mut(&key).and_then(|session| Some((session.in_box()?, session)))
        else {
            return;
        };
        let name = session.agents_name.clone();
        match &mut session.turn {
            Some(Turn { unsent: Some(_), .. }) => {
                self.end_turn(key, Ok(json!({ "stopReason": "cancelled" })));
                return self.send_held(key);
            }
            Some(Turn { is_cancelled: true, .. }) => return,
            Some(Turn { answer: Some(_), is_cancelled, .. }) => {
                *is_cancelled = true;
                return self.end_asks(|ask| ask.session == key, &Reply::Cancelled);
            }
            Some(turn) => {
                turn.is_cancelled = true;
                self.effects.push_back(Effect::Wake(
                    Timer::Cancellation(key, turn.id),
                    CANCELLATION_PATIENCE,
                ));
            }
            None if session.attachment != super::sessions::Attachment::Live(to) => return,
            None => {}
        }
        self.write_to(to, |outgoing| match notification {
            Some(message) => outgoing.forward(message, None, Some(&name)),
            None => outgoing.notify("session/cancel", &json!({ "sessionId": name })),
        });
        self.cancel_calls(key);
    }

    pub(super) fn give_up_on_turn(&mut self, key: SessionKey, id: TurnId) {
        if self.open_turn(key) == Some(id) {
            self.tell(
                key,
                "The agent has not confirmed the cancellation, and may still be at work.",
            );
            self.end_turn(key, Ok(json!({ "stopReason": "cancelled" })));
            self.send_held(key);
        }
    }

    /// What a box asks for names no session, so the strictest policy of its open turns holds.
    pub fn at_work_in(&self, id: BoxId) -> Option<(&Place, Policy)> {
        let in_box = self.sessions.values().filter(|session| session.in_box() == Some(id));
        let open = in_box.filter(|it| it.turn.as_ref().is_some_and(|turn| !turn.is_cancelled));
        open.map(|session| (&session.place, session.policy)).min_by_key(|(_, policy)| *policy)
    }

    /// The names of the box's sessions that are in a turn, apart from one.
    pub fn others_in_turn(&self, id: BoxId, except: SessionKey) -> Vec<String> {
        let others = self.sessions.iter().filter(|(key, _)| **key != except).map(|(_, it)| it);
        let in_turn = others.filter(|it| it.in_box() == Some(id) && it.turn.is_some());
        in_turn.map(|session| session.name.clone()).collect()
    }

    pub fn open_turn(&self, key: SessionKey) -> Option<TurnId> {
        Some(self.sessions.get(&key)?.turn.as_ref()?.id)
    }

    pub(super) fn end_turn(&mut self, key: SessionKey, outcome: Result<Value, RpcError>) {
        if let Some(turn) = self.close_turn(key) {
            self.answer(&turn.editors_id, outcome);
        }
    }

    /// No dialog outlives its turn, and no late answer from the agent reaches the editor.
    fn close_turn(&mut self, key: SessionKey) -> Option<Turn> {
        self.open_turn(key)?;
        self.cancel_questions(key);
        self.end_asks(|ask| ask.session == key && ask.call.is_none(), &Reply::Cancelled);
        self.sent.retain(|_, sent| !matches!(sent.purpose, Purpose::Prompt(of) if of == key));
        let session = self.sessions.get_mut(&key)?;
        let turn = session.turn.take()?;
        session.thread.forget_tool_calls();
        self.effects.extend(session.in_box().map(|in_box| Effect::TurnEnded {
            turn: turn.id,
            session: key,
            in_box,
        }));
        Some(turn)
    }
}

/// Returns whether it did. A slash command would take them for its arguments.
fn add_briefings(params: &mut Value, briefings: Vec<String>) -> bool {
    let is_command = params["prompt"][0]["text"].as_str().is_some_and(|text| text.starts_with('/'));
    let blocks = params.get_mut("prompt").and_then(Value::as_array_mut);
    let blocks = blocks.filter(|_| !is_command && !briefings.is_empty());
    let as_block = |text| json!({ "type": "text", "text": text });
    blocks.map(|blocks| blocks.extend(briefings.into_iter().map(as_block))).is_some()
}

fn first_words(message: &Message) -> String {
    let params = message.params();
    let blocks = params["prompt"].as_array().into_iter().flatten();
    let text = blocks.filter_map(|block| block["text"].as_str()).find(|it| !it.trim().is_empty());
    text.unwrap_or_default().trim_start().chars().take(200).collect()
}

fn title_from(prompt: &str) -> String {
    prompt.trim_start().lines().next().unwrap_or_default().chars().take(80).collect()
}
