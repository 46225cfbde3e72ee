//! A prompt, from the server's preparations to its one answer. A session has one turn at a time.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::attachments::{self, AttachedFile, Delivery};
use super::{BoxId, Effect, Host, Purpose, Relay, SessionKey, Timer, ToolEnd, TurnId, box_failure};
use crate::acp::messages::{
    AvailableCommand, CommandInput, ContentBlock, PromptResponse, SessionRef, to_json,
};
use crate::base::config::Policy;
use crate::base::error::Error;
use crate::base::jsonrpc::{Id, Message, NOTE_START, RpcError};
use crate::gate::Reply;
use crate::workspace::WorkspaceRoots;

/// How long an agent may ignore a cancellation before the editor gets its thread back.
const CANCELLATION_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const MAX_NOTES: usize = 8;

#[derive(Debug)]
pub(super) struct Turn {
    pub id: TurnId,
    pub editors_id: Id,
    /// The prompt, for as long as the agent has not been sent it.
    pub unsent: Option<String>,
    /// What the agent gets for the prompt's files from outside the project.
    pub deliveries: Vec<(AttachedFile, Delivery)>,
    /// The prompt from then on, in case the turn restarts.
    sent: Option<String>,
    /// The agent has been told to stop, and will get the prompt again in a new box.
    restarts: bool,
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
    Fork(ForkCommand),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ForkCommand {
    Diff,
    Apply,
    Update,
    Discard,
}

#[derive(Debug, PartialEq)]
pub enum Preparation {
    Proceed,
    /// The box no longer fits the settings.
    ReplaceBox,
    /// The prompt was an `OwnCommand`, which the server has answered.
    Answered,
}

impl OwnCommand {
    pub(super) const AVAILABLE: &[AvailableCommand] = &[
        AvailableCommand {
            name: "box",
            description: "What the box sees, and what the gate has decided",
            input: None,
        },
        AvailableCommand {
            name: "box-grants",
            description: "List, add or revoke remembered answers",
            input: Some(CommandInput { hint: "inside, reveal NAME, publish PORT, or revoke ID" }),
        },
        AvailableCommand {
            name: "box-undo",
            description: "Take back this thread's last turn",
            input: Some(CommandInput { hint: "list, redo, or a turn's number" }),
        },
        AvailableCommand {
            name: "box-diff",
            description: "Show what is waiting in this thread's fork",
            input: None,
        },
        AvailableCommand {
            name: "box-apply",
            description: "Bring the fork's work into the project",
            input: None,
        },
        AvailableCommand {
            name: "box-update",
            description: "Bring the project's newer changes into the fork",
            input: None,
        },
        AvailableCommand {
            name: "box-discard",
            description: "Remove this thread's fork",
            input: None,
        },
    ];

    fn of(message: &Message) -> Option<Self> {
        // Most prompts need no second parse.
        let params = message.text.contains("/box").then(|| message.params())?;
        let text = params["prompt"][0]["text"].as_str()?.trim();
        match text.split_once(char::is_whitespace).unwrap_or((text, "")) {
            ("/box", _) => Some(Self::Status),
            ("/box-grants", arguments) => Some(Self::Grants(arguments.trim().to_owned())),
            ("/box-undo", arguments) => Some(Self::Undo(arguments.trim().to_owned())),
            ("/box-diff", _) => Some(Self::Fork(ForkCommand::Diff)),
            ("/box-apply", _) => Some(Self::Fork(ForkCommand::Apply)),
            ("/box-update", _) => Some(Self::Fork(ForkCommand::Update)),
            ("/box-discard", _) => Some(Self::Fork(ForkCommand::Discard)),
            _ => None,
        }
    }
}

impl<H: Host> Relay<H> {
    pub(super) fn begin_turn(&mut self, key: SessionKey, editors_id: &Id, message: &Message) {
        let id = TurnId(self.pending.next_number());
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.turn = Some(Turn {
            id,
            editors_id: editors_id.clone(),
            unsent: Some(message.text.to_owned()),
            deliveries: Vec::new(),
            sent: None,
            restarts: false,
            answer: None,
            is_cancelled: false,
        });
        session.thread.break_text();
        self.show_queued_notices(key);
        let command = OwnCommand::of(message);
        self.effects.push_back(Effect::PrepareTurn(key, id, command, first_words(message)));
    }

    pub fn handle_turn_prepared(
        &mut self,
        key: SessionKey,
        id: TurnId,
        prepared: Result<Preparation, Error>,
    ) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        let (to, turn) = (session.in_box(), session.turn.as_mut().filter(|turn| turn.id == id));
        let Some(line) = turn.and_then(|turn| turn.unsent.take()) else { return };
        let is_outdated =
            to.and_then(|to| self.boxes.get(&to)).is_some_and(|agent| agent.is_outdated);
        match (prepared, to) {
            (Ok(Preparation::Proceed), Some(to)) if !is_outdated => {
                self.send_prompt(key, to, &line);
                if let Some(turn) = self.sessions.get_mut(key).and_then(|it| it.turn.as_mut()) {
                    turn.sent = Some(line);
                }
                return;
            }
            (Ok(Preparation::Proceed | Preparation::ReplaceBox), Some(to)) => {
                session.turn = None;
                session.deferred.put_back(line);
                self.effects.push_back(Effect::TurnEnded(key, id, to));
                if let Some(agent) = self.boxes.get_mut(&to) {
                    agent.is_outdated = true;
                }
                self.leave_box(key);
            }
            // Only `/box-discard` leaves its session without a box.
            (Ok(_), _) => self.end_turn(key, Ok(to_json(PromptResponse::EndTurn))),
            (Err(error), _) => self.end_turn(key, Err(box_failure(&error))),
        }
        self.send_deferred(key);
    }

    fn send_prompt(&mut self, key: SessionKey, to: BoxId, line: &str) {
        let Ok(message) = Message::parse(line.as_bytes()) else { return };
        let Some(session) = self.sessions.get_mut(key) else { return };
        let agents_name = session.agents_name.clone();
        if !std::mem::replace(&mut session.has_history, true) && session.title.is_none() {
            session.title = Some(title_from(&first_words(&message))).filter(|it| !it.is_empty());
        }
        let deliveries = session.turn.as_mut().map(|turn| std::mem::take(&mut turn.deliveries));
        let deliveries = deliveries.unwrap_or_default();
        self.effects.push_back(Effect::SaveSession(session.record()));
        self.keep_prompt(key, &message);
        self.explain_stops(key, &ToolEnd::default());
        let mut briefings = self.sessions.get(key).map(|it| it.notes.clone()).unwrap_or_default();
        // If an agent gives every session the same id, its updates go to the one prompted last.
        self.bind(key);
        self.correct_mode(key);

        briefings.extend(self.host.briefings(to));
        if briefings.is_empty() && deliveries.is_empty() {
            return self.forward(to, &message, Some(&agents_name), Purpose::Prompt(key));
        }
        let mut params = message.params();
        briefings.extend(attachments::rewrite(&mut params, &deliveries));
        if add_briefings(&mut params, briefings)
            && let Some(session) = self.sessions.get_mut(key)
        {
            session.notes.clear();
        }
        params["sessionId"] = json!(agents_name);
        let editors_id = message.request_id().cloned();
        self.request(to, editors_id, Purpose::Prompt(key), "session/prompt", &params);
    }

    pub(super) fn finish_prompt(&mut self, key: SessionKey, response: Result<&Message, RpcError>) {
        self.explain_stops(key, &ToolEnd::default());
        self.explain_silent_end(key);
        let Some(session) = self.sessions.get(key) else { return };
        self.crashes.remove(&Some(session.place.root.clone()));
        // Another turn may be in the middle of a checkout, so only the last turn to end is
        // reviewed.
        let needs_review = |id| self.host.needs_review(id) && !self.has_other_working_turn(id, key);
        if let (Ok(message), true) = (&response, session.in_box().is_some_and(needs_review))
            && let Some(turn) = self.sessions.get_mut(key).and_then(|it| it.turn.as_mut())
        {
            turn.answer = Some(message.text.to_owned());
            self.effects.push_back(Effect::ReviewTurn(key, turn.id));
            return self.cancel_asking_calls(key);
        }
        self.answer_prompt(key, response);
    }

    fn has_other_working_turn(&self, id: BoxId, key: SessionKey) -> bool {
        let is_working =
            |turn: &Turn| !turn.is_cancelled && turn.unsent.is_none() && turn.answer.is_none();
        let mut others = self.sessions.in_box(id).filter(|(other, _)| *other != key);
        others.any(|(_, session)| session.turn.as_ref().is_some_and(is_working))
    }

    /// Whether the agent has this session's prompt, and is meant to be working on it.
    pub(super) fn is_working(&self, key: SessionKey) -> bool {
        let turn = self.sessions.get(key).and_then(|session| session.active_turn());
        turn.is_some_and(|turn| turn.sent.is_some() && turn.answer.is_none() && !turn.restarts)
    }

    /// Stops the agent, and sends it the same prompt again with this note, in a box that fits the
    /// settings by then. The editor sees one turn. Returns whether the turn restarts.
    pub fn restart_turn(&mut self, key: SessionKey, note: &str) -> bool {
        let is_working = self.is_working(key);
        let Some((to, session)) = self.sessions.attached(key).filter(|_| is_working) else {
            return false;
        };
        let Some(turn) = &mut session.turn else { return false };
        turn.restarts = true;
        let (timer, name) = (Timer::Cancellation(key, turn.id), session.agents_name.clone());
        self.effects.push_back(Effect::Wake(timer, CANCELLATION_TIMEOUT));
        self.tell_agent(key, note);
        self.write_to(to, |it| it.notify("session/cancel", &SessionRef { session_id: &name }));
        self.cancel_calls(key);
        true
    }

    /// Tells every agent that has worked on this session's files, along with its next prompt.
    pub fn tell_agents(&mut self, key: SessionKey, note: &str) {
        for key in self.sharing_files_with(key) {
            self.tell_agent(key, note);
        }
    }

    /// Tells one session's agent along with its next prompt, unless it has had no prompt yet.
    pub fn tell_agent(&mut self, key: SessionKey, note: &str) {
        let note = format!("{NOTE_START}{note}]");
        let session = self.sessions.get_mut(key);
        if let Some(session) = session.filter(|it| it.has_history && !it.notes.contains(&note)) {
            // A thread that nobody uses must not collect notes without end.
            session.notes.truncate(MAX_NOTES - 1);
            session.notes.push(note);
        }
    }

    pub fn handle_turn_reviewed(&mut self, key: SessionKey, id: TurnId) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        let Some(turn) = session.turn.as_mut().filter(|turn| turn.id == id) else { return };
        let line = turn.answer.take().unwrap_or_default();
        if let Ok(message) = Message::parse(line.as_bytes()) {
            self.answer_prompt(key, Ok(&message));
        }
    }

    pub fn is_cancelled(&self, key: SessionKey) -> bool {
        self.sessions.get(key).and_then(|it| it.turn.as_ref()).is_some_and(|it| it.is_cancelled)
    }

    fn answer_prompt(&mut self, key: SessionKey, response: Result<&Message, RpcError>) {
        let turn = self.sessions.get(key).and_then(|session| session.turn.as_ref());
        let restarts = turn.is_some_and(|turn| turn.restarts);
        match response {
            _ if self.is_cancelled(key) => {
                let result = response.and_then(Message::outcome).ok().filter(Value::is_object);
                let mut result = result.unwrap_or_else(|| json!({}));
                result["stopReason"] = json!("cancelled");
                self.end_turn(key, Ok(result));
            }
            _ if restarts => {
                let prompt = self.close_turn(key).and_then(|turn| turn.sent);
                if let Some((session, prompt)) = self.sessions.get_mut(key).zip(prompt) {
                    session.deferred.put_back(prompt);
                }
            }
            Ok(message) => {
                if let Some(turn) = self.close_turn(key) {
                    self.to_editor.forward(message, Some(&turn.editors_id), None);
                }
            }
            Err(error) => self.end_turn(key, Err(error)),
        }
        self.send_deferred(key);
    }

    /// Ends the open turn, and those that wait behind it.
    pub(super) fn cancel(&mut self, key: SessionKey, notification: Option<&Message>) {
        let waiting = self.sessions.get_mut(key).map(|session| {
            session.deferred.extract(|message| message.method() == "session/prompt")
        });
        self.cancel_turn(key, notification);
        for id in waiting.unwrap_or_default() {
            self.answer(&id, Ok(to_json(PromptResponse::Cancelled)));
        }
    }

    pub(super) fn cancel_turn(&mut self, key: SessionKey, notification: Option<&Message>) {
        let Some((to, session)) = self.sessions.attached(key) else { return };
        let name = session.agents_name.clone();
        match &mut session.turn {
            Some(Turn { unsent: Some(_), .. }) => {
                self.end_turn(key, Ok(to_json(PromptResponse::Cancelled)));
                return self.send_deferred(key);
            }
            Some(Turn { is_cancelled: true, .. }) => return,
            Some(Turn { answer: Some(_), is_cancelled, .. }) => {
                *is_cancelled = true;
                return self.end_editor_requests(|it| it.session == key, &Reply::Cancelled);
            }
            Some(turn) => {
                turn.is_cancelled = true;
                let timer = Timer::Cancellation(key, turn.id);
                self.effects.push_back(Effect::Wake(timer, CANCELLATION_TIMEOUT));
            }
            None if session.attachment != super::sessions::Attachment::Live(to) => return,
            None => {}
        }
        self.write_to(to, |outgoing| match notification {
            Some(message) => outgoing.forward(message, None, Some(&name)),
            None => outgoing.notify("session/cancel", &SessionRef { session_id: &name }),
        });
        self.cancel_calls(key);
    }

    pub(super) fn give_up_on_turn(&mut self, key: SessionKey, id: TurnId) {
        let turn = self.sessions.get(key).and_then(|session| session.turn.as_ref());
        // A turn whose answer is under review may wait for the user, and the agent has done its part.
        if turn.is_some_and(|turn| turn.id == id && !(turn.restarts && turn.answer.is_some())) {
            let notice = "The agent has not confirmed the cancellation, and may still be at work.";
            self.tell(key, notice);
            self.end_turn(key, Ok(to_json(PromptResponse::Cancelled)));
            self.send_deferred(key);
        }
    }

    /// The place and policy for a request that names a box and no session. The strictest policy
    /// among the box's active turns holds.
    pub fn strictest_turn_in(&self, id: BoxId) -> Option<(&WorkspaceRoots, Policy)> {
        let active = self.sessions.in_box(id).filter(|(_, it)| it.active_turn().is_some());
        active.map(|(_, it)| (&it.place, it.policy)).min_by_key(|(_, policy)| *policy)
    }

    /// The names of the box's sessions that are in a turn, apart from one.
    pub fn others_in_turn(&self, id: BoxId, except: SessionKey) -> Vec<String> {
        let others =
            self.sessions.in_box(id).filter(|(key, it)| *key != except && it.turn.is_some());
        others.map(|(_, session)| session.name.clone()).collect()
    }

    pub fn open_turn(&self, key: SessionKey) -> Option<TurnId> {
        Some(self.sessions.get(key)?.turn.as_ref()?.id)
    }

    pub(super) fn end_turn(&mut self, key: SessionKey, outcome: Result<Value, RpcError>) {
        if let Some(turn) = self.close_turn(key) {
            self.answer(&turn.editors_id, outcome);
        }
    }

    /// No dialog outlives its turn, and no late answer from the agent reaches the editor.
    fn close_turn(&mut self, key: SessionKey) -> Option<Turn> {
        self.open_turn(key)?;
        self.cancel_asking_calls(key);
        self.end_editor_requests(|it| it.session == key && it.call.is_none(), &Reply::Cancelled);
        self.pending
            .take_agent_requests(|it| matches!(it.purpose, Purpose::Prompt(of) if of == key));
        let session = self.sessions.get_mut(key)?;
        let turn = session.turn.take()?;
        session.thread.tool_calls.clear();
        session.thread.unexplained = None;
        self.effects.extend(session.in_box().map(|id| Effect::TurnEnded(key, turn.id, id)));
        Some(turn)
    }
}

/// Returns whether the prompt took the briefings. A slash command takes none, since the agent would
/// read them as its arguments.
fn add_briefings(params: &mut Value, briefings: Vec<String>) -> bool {
    let is_command = params["prompt"][0]["text"].as_str().is_some_and(|it| it.starts_with('/'));
    let Some(prompt) = params["prompt"].as_array_mut().filter(|_| !is_command) else {
        return false;
    };
    prompt.extend(briefings.into_iter().map(|text| to_json(ContentBlock::text(text))));
    true
}

/// Every turn calls this, so it reads only the text, and makes no copy of an image or a file.
fn first_words(message: &Message) -> String {
    #[derive(Deserialize)]
    struct Request {
        params: Params,
    }
    #[derive(Deserialize)]
    struct Params {
        prompt: Vec<Block>,
    }
    #[derive(Deserialize)]
    struct Block {
        text: Option<String>,
    }

    let request = serde_json::from_str::<Request>(message.text);
    let blocks = request.into_iter().flat_map(|request| request.params.prompt);
    let text = blocks.filter_map(|block| block.text).find(|it| !it.trim().is_empty());
    text.unwrap_or_default().trim_start().chars().take(200).collect()
}

fn title_from(prompt: &str) -> String {
    prompt.trim_start().lines().next().unwrap_or_default().chars().take(80).collect()
}
