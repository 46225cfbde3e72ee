//! What reaches the editor's thread: the agent's updates, screened, and boxgate's own notices.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::cards::OpenToolCalls;
use super::sessions::{Attachment, Session};
use super::{
    BoxId, Effect, Host, NOTICE_START, OwnCommand, Purpose, Relay, SessionKey, Visibility,
    is_own_id, screen,
};
use crate::acp::markdown::ImageScreen;
use crate::acp::messages::{ContentBlock, SessionNotification, SessionUpdate, to_json};
use crate::base::config::sha256;
use crate::base::denial::Denial;
use crate::base::jsonrpc::{Message, Outgoing};

/// The editor joins the chunks of each kind into one Markdown document.
const CHUNK_KINDS: [&str; 5] = [
    "agent_message_chunk",
    "agent_thought_chunk",
    "user_message_chunk",
    "compaction_summary_chunk",
    "session_message_chunk",
];
/// The kinds from this one on name their document, and can return to an earlier one.
const FIRST_NAMED_KIND: usize = 3;
const MAX_NAMED_DOCUMENTS: usize = 10_000;
const MAX_NAMED_DOCUMENTS_OF_SUBAGENT: usize = 1000;
const MAX_REMEMBERED_ID_BYTES: usize = 256;
const MAX_EARLY_BYTES: usize = 4 << 20;
const MAX_NOTICES: usize = 20;

/// What the relay knows of how the editor shows one session.
#[derive(Default)]
pub(super) struct Thread {
    screens: [ImageScreen; FIRST_NAMED_KIND],
    /// By the kind of chunk and the hash of the document's id.
    named_screens: BTreeMap<(usize, [u8; 32]), ImageScreen>,
    /// The kind and message id of the last thing sent, if that was a chunk.
    streaming: Option<(usize, Option<String>)>,
    pub tool_calls: OpenToolCalls,
    /// What the gate has refused since the agent last said something.
    pub unexplained: Option<Denial>,
    /// Names the time since a tool call last ended with notes waiting for the agent.
    pub latest_pause: u64,
    notices: Vec<String>,
    pub agents_options: Vec<Value>,
    /// Whether boxgate made those options from the agent's older menus.
    pub has_made_options: bool,
    has_commands: bool,
    /// A box can start many subagents, so less is kept for each.
    is_subagents: bool,
}

impl std::fmt::Debug for Thread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Thread").finish_non_exhaustive()
    }
}

impl Thread {
    pub fn for_subagent(&self) -> Self {
        Self { tool_calls: self.tool_calls.on_same_budget(), is_subagents: true, ..Self::default() }
    }

    fn screen<'a>(&mut self, kind: usize, message: Option<&str>, text: &'a str) -> Cow<'a, str> {
        let screen = match self.screens.get_mut(kind) {
            Some(screen) => screen,
            None => {
                let key = (kind, sha256(message.unwrap_or_default().as_bytes()));
                let screens = &mut self.named_screens;
                let most = match self.is_subagents {
                    true => MAX_NAMED_DOCUMENTS_OF_SUBAGENT,
                    false => MAX_NAMED_DOCUMENTS,
                };
                if screens.len() >= most && !screens.contains_key(&key) {
                    return "(Not shown, because this thread has too many messages.) ".into();
                }
                screens.entry(key).or_default()
            }
        };
        let streaming = self.streaming.as_ref().map(|(kind, id)| (*kind, id.as_deref()));
        if streaming != Some((kind, message)) {
            screen.maybe_new_document();
            let is_short = message.is_none_or(|id| id.len() <= MAX_REMEMBERED_ID_BYTES);
            self.streaming = is_short.then(|| (kind, message.map(str::to_owned)));
        }
        screen.screen(text)
    }

    /// Screens an agent's chunk, which must not pass for a notice of boxgate's.
    fn screen_agents<'a>(
        &mut self,
        kind: usize,
        message: Option<&str>,
        text: &'a str,
    ) -> Cow<'a, str> {
        if kind == 0 {
            self.unexplained = None;
        }
        match text.strip_prefix(NOTICE_START) {
            Some(rest) => {
                let reworded = format!("\n\n**The agent, in boxgate's name:**{rest}");
                self.screen(kind, message, &reworded).into_owned().into()
            }
            None => self.screen(kind, message, text),
        }
    }

    /// Screens a list of blocks that the editor joins, and to which it appends the chunks of this kind.
    fn screen_blocks(&mut self, kind: usize, update: &mut Value, field: &str) {
        let message = document_of(kind, update);
        for block in update.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(text) = block.is_object().then(|| screen::chunk_as_text(block)).flatten() {
                *block = to_json(ContentBlock::text(self.screen(kind, message.as_deref(), &text)));
            }
        }
    }

    /// Notes that the editor may start a new Markdown document with the next chunk.
    pub fn break_text(&mut self) {
        self.streaming = None;
    }

    pub fn queue_notice(&mut self, notice: String) {
        if self.notices.len() < MAX_NOTICES && !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }

    pub fn is_in_pause(&self, pause: u64) -> bool {
        self.latest_pause == pause && self.tool_calls.is_empty()
    }
}

fn document_of(kind: usize, update: &Value) -> Option<String> {
    let is_summary = CHUNK_KINDS[kind] == "compaction_summary_chunk";
    update[if is_summary { "compactionId" } else { "messageId" }].as_str().map(str::to_owned)
}

impl Session {
    pub fn send(&mut self, to_editor: &mut Outgoing, update: Value) {
        self.thread.break_text();
        self.pass_on(to_editor, update);
    }

    /// Sends an update that `screen_update` has been over.
    pub fn pass_on(&self, to_editor: &mut Outgoing, update: Value) {
        let params = SessionNotification { session_id: &self.name, update };
        to_editor.notify("session/update", &params);
    }

    /// Returns whether the update was changed.
    pub fn screen_update(
        &mut self,
        update: &mut Value,
        size: usize,
        visibility: &dyn Fn(&std::path::Path) -> Visibility,
    ) -> bool {
        let kind = update["sessionUpdate"].as_str().unwrap_or_default().to_owned();
        if let Some(kind) = CHUNK_KINDS.iter().position(|known| *known == kind) {
            let message = document_of(kind, update);
            match screen::chunk_as_text(&mut update["content"]) {
                Some(text) => {
                    let text = self.thread.screen_agents(kind, message.as_deref(), &text);
                    update["content"] = to_json(ContentBlock::text(text));
                }
                // The editor puts a word of its own in the document, which the screen must follow.
                None => {
                    self.thread.screen(kind, message.as_deref(), "`Image`");
                    self.thread.break_text();
                }
            }
            return true;
        }
        self.thread.break_text();
        if kind.starts_with("tool_call") {
            self.thread.tool_calls.note(update, size);
        }
        let is_changed = screen::paths(update, visibility) | screen::all_text(update);
        match kind.as_str() {
            // The editor can set nothing for a subagent, so there is nothing to follow.
            "config_option_update" if self.thread.is_subagents => {
                update["configOptions"] = json!([])
            }
            "current_mode_update" if self.thread.is_subagents => return is_changed,
            "config_option_update" => {
                self.add_own_options(update);
                self.follow_agents_options();
            }
            "available_commands_update" => {
                let own = OwnCommand::AVAILABLE;
                // An editor types the name as it is, so one with a blank could bring arguments.
                let is_agents = |command: &&Value| {
                    let name = command["name"].as_str().and_then(|it| it.split_whitespace().next());
                    own.iter().all(|own| name != Some(own.name))
                };
                let listed = update["availableCommands"].as_array().into_iter().flatten();
                let agents = listed.filter(is_agents).cloned();
                update["availableCommands"] = agents.chain(own.iter().map(to_json)).collect();
                self.thread.has_commands = true;
            }
            "compaction_update" => self.thread.screen_blocks(3, update, "summary"),
            "session_message" => self.thread.screen_blocks(4, update, "content"),
            "prompt_suggestions_update" => screen::suggestions(update, visibility),
            "current_mode_update" => self.follow_agents_mode(update),
            _ => return is_changed,
        }
        true
    }
}

impl<H: Host> Relay<H> {
    pub(super) fn handle_update(&mut self, from: BoxId, message: &Message) {
        let key = self.session_named_by(from, message);
        let chunk = &message.chunk;
        let is_users = chunk.kind.as_deref() == Some("user_message_chunk");
        let update = || message.params()["update"].take();
        let mut related = None;
        if let Some(key) = key.filter(|_| !is_users) {
            self.release_users_message(key);
            if matches!(chunk.kind.as_deref(), Some("subagent_update" | "session_message")) {
                let Some(update) = self.relate_sessions(from, key, update()) else { return };
                related = Some(update);
            }
        }
        let Some(session) = key.and_then(|key| self.sessions.get_mut(key)) else {
            return self.keep_if_early(from, message);
        };
        let is_replay = !matches!(chunk.kind.as_deref(), Some("available_commands_update"));
        if is_replay && matches!(session.attachment, Attachment::Restoring(_)) {
            return;
        }
        if let Some(key) = key.filter(|_| is_users) {
            return self.handle_users_chunk(key, update(), message.weight);
        }
        if let Some(mut update) = related {
            session.screen_update(&mut update, 0, &|path| self.host.visibility(from, path));
            return session.pass_on(&mut self.to_editor, update);
        }

        let kind = CHUNK_KINDS[..FIRST_NAMED_KIND]
            .iter()
            .position(|known| chunk.kind.as_deref() == Some(known));
        let mut ended = None;
        let mut value = if let (Some(kind), Some("text"), Some(text)) =
            (kind, chunk.content_type.as_deref(), &chunk.text)
        {
            let Cow::Owned(screened) =
                session.thread.screen_agents(kind, chunk.message.as_deref(), text)
            else {
                return self.to_editor.forward(message, None, Some(&session.name));
            };
            let mut value = message.value();
            value["params"]["update"]["content"]["text"] = json!(screened);
            value
        } else {
            let mut value = message.value();
            let update = &mut value["params"]["update"];
            let terminals = ["terminal_info", "terminal_output", "terminal_exit"]
                .map(|key| &update["_meta"][key]["terminal_id"]);
            if chunk.kind.is_none()
                || is_own_id(&update["toolCallId"])
                || terminals.into_iter().any(is_own_id)
            {
                return;
            }
            if key.is_some_and(|key| self.hold_for_card(key, &update["toolCallId"], message)) {
                return;
            }
            let Some(session) = key.and_then(|key| self.sessions.get_mut(key)) else { return };
            if matches!(session.attachment, Attachment::Live(_)) {
                ended = key.zip(session.thread.tool_calls.end_in(update, message.text));
            }
            let is_changed = session
                .screen_update(update, message.weight, &|path| self.host.visibility(from, path));
            if update["sessionUpdate"] == "session_info_update"
                && let Some(title) = update["title"].as_str()
            {
                session.title = Some(title.chars().take(200).collect());
                self.effects.push_back(Effect::SaveSession(session.record()));
            }
            if !is_changed {
                self.to_editor.forward(message, None, Some(&session.name));
                return self.after_tool_call(ended);
            }
            value
        };
        let Some(session) = key.and_then(|key| self.sessions.get_mut(key)) else { return };
        value["params"]["sessionId"] = json!(session.name);
        self.to_editor.value(&value);
        if chunk.kind.as_deref() == Some("current_mode_update") {
            session.show_made_options(&mut self.to_editor);
        }
        self.after_tool_call(ended);
    }

    /// Keeps an update for a session that is still opening, since an editor drops updates for a
    /// session that it has not been told of.
    fn keep_if_early(&mut self, from: BoxId, message: &Message) {
        let mut to_box = self.pending.agent_requests().filter(|(_, request)| request.to == from);
        let is_opening = to_box.any(|(_, it)| {
            matches!(it.purpose, Purpose::Open(_) | Purpose::Restore(..) | Purpose::Reconfigure(..))
        });
        let Some(agent) = self.boxes.get_mut(&from) else { return };
        if is_opening && agent.early_updates.bytes() + message.text.len() <= MAX_EARLY_BYTES {
            agent.early_updates.push(message.text);
        }
    }

    pub(super) fn release_early_updates(&mut self, id: BoxId) {
        let Some(agent) = self.boxes.get_mut(&id) else { return };
        std::mem::take(&mut agent.early_updates).for_each(|update| self.handle_update(id, update));
    }

    pub(super) fn announce_commands(&mut self, key: SessionKey) {
        if self.sessions.get(key).is_some_and(|session| !session.thread.has_commands) {
            let available_commands = OwnCommand::AVAILABLE;
            self.send_update(key, SessionUpdate::AvailableCommandsUpdate { available_commands });
        }
    }

    /// Sends an update of boxgate's own, unscreened: the caller has to make its text safe.
    pub fn send_update(&mut self, key: SessionKey, update: SessionUpdate) {
        if let Some(session) = self.sessions.get_mut(key) {
            session.send(&mut self.to_editor, to_json(update));
        }
    }

    /// The editor joins boxgate's text and the agent's in one document, so both pass one screen.
    pub fn say(&mut self, key: SessionKey, markdown: &str) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.thread.break_text();
        let content = ContentBlock::text(session.thread.screen(0, None, markdown));
        self.send_update(key, SessionUpdate::AgentMessageChunk { content });
    }

    /// Shows a notice to the user: now if a turn is open, or else when the next one begins.
    pub fn tell(&mut self, key: SessionKey, notice: &str) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.thread.queue_notice(notice.to_owned());
        if session.turn.is_some() {
            self.show_queued_notices(key);
        }
    }

    pub(super) fn show_queued_notices(&mut self, key: SessionKey) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        for notice in std::mem::take(&mut session.thread.notices) {
            self.tell_now(key, &notice);
        }
    }

    pub fn tell_now(&mut self, key: SessionKey, notice: &str) {
        self.say(key, &format!("{NOTICE_START} {notice}\n\n"));
    }
}
