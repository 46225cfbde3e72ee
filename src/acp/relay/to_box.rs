//! The one way into a box. Editors embed the text of files in prompts, in steering messages and in
//! extensions that boxgate has never heard of, so every line is screened here, whatever its method.
//!
//! A line that names a resource waits until the box's rules are current, and later lines wait
//! behind it. Any other line is only scanned, and passes as it is.

use std::mem::take;
use std::path::Path;

use memchr::memmem;
use serde_json::{Map, Value};

use super::{BoxId, Effect, Host, Relay, SessionKey, Visibility, screen};
use crate::acp::messages::{ContentBlock, to_json};
use crate::base::jsonrpc::Outgoing;
use crate::base::quote::code_span;
use crate::base::text;
use crate::secrets::detect::{self, Language};
use crate::secrets::names::is_source_code;
use crate::workspace::PRIVATE_FOLDERS;

/// These fields say which file an object is about, and hold nothing of its contents.
const LABELS: [&str; 5] = ["uri", "sessionId", "type", "mimeType", "languageId"];

/// The lines on their way to one box. The fields are private, so that no line can skip the screen.
#[derive(Default)]
pub(super) struct BoxInput {
    /// Screened, and ready for the server to write.
    ready: Outgoing,
    /// Lines that wait for the running `Effect::CatchUp`, which began after they were sent.
    unscreened: Outgoing,
    /// Lines that were sent since that began. A resource among them needs another.
    later: Outgoing,
    /// Lines that wait for the agent to finish its handshake.
    after_handshake: Outgoing,
    is_handshake_done: bool,
}

impl BoxInput {
    fn queued(&self) -> usize {
        self.ready.len() + self.unscreened.len() + self.later.len()
    }

    pub fn backlog(&self) -> usize {
        self.queued() + self.after_handshake.len()
    }
}

impl<H: Host> Relay<H> {
    pub fn outgoing(&mut self, id: BoxId) -> Option<&mut Outgoing> {
        self.input(id).map(|input| &mut input.ready)
    }

    /// The bytes that are on their way to this box, answers to its own requests among them.
    pub fn queued_for(&self, id: BoxId) -> usize {
        self.boxes.get(&id).map_or(0, |agent| agent.input.queued())
    }

    pub fn awaits_handshake(&self, id: BoxId) -> bool {
        self.boxes.get(&id).is_some_and(|agent| !agent.input.is_handshake_done)
    }

    fn input(&mut self, id: BoxId) -> Option<&mut BoxInput> {
        self.boxes.get_mut(&id).map(|agent| &mut agent.input)
    }

    /// Queues lines for a box, behind its handshake.
    pub(super) fn write_to(&mut self, id: BoxId, write: impl FnOnce(&mut Outgoing)) {
        match self.input(id) {
            Some(input) if !input.is_handshake_done => write(&mut input.after_handshake),
            _ => self.write_now(id, write),
        }
    }

    pub(super) fn release_after_handshake(&mut self, id: BoxId) {
        if let Some(input) = self.input(id).filter(|input| !input.is_handshake_done) {
            input.is_handshake_done = true;
            let waiting = take(&mut input.after_handshake);
            self.write_now(id, |outgoing| outgoing.append(waiting.bytes()));
        }
    }

    /// Queues lines for a box, even before its handshake is done.
    pub(super) fn write_now(&mut self, id: BoxId, write: impl FnOnce(&mut Outgoing)) {
        let Some(input) = self.input(id) else { return };
        if !input.unscreened.is_empty() {
            return write(&mut input.later);
        }
        let start = input.ready.len();
        write(&mut input.ready);
        if may_name_resource(&input.ready.bytes()[start..]) {
            input.unscreened = input.ready.split_off(start);
            self.request_current_rules(id);
        } else if start == 0 {
            self.effects.push_back(Effect::Flush(id));
        }
    }

    /// A box that has not started has no rules yet, so this is called again when it starts.
    pub(super) fn request_current_rules(&mut self, id: BoxId) {
        let agent = self.boxes.get(&id);
        if agent.is_some_and(|agent| agent.has_started && !agent.input.unscreened.is_empty()) {
            self.effects.push_back(Effect::CatchUp(id));
        }
    }

    pub fn handle_caught_up(&mut self, id: BoxId) {
        let Some(input) = self.input(id) else { return };
        let (unscreened, later) = (take(&mut input.unscreened), take(&mut input.later));
        let mut screened = Outgoing::default();
        for line in unscreened.bytes().split_inclusive(|byte| *byte == b'\n') {
            self.screen_line(id, line, &mut screened);
        }
        if let Some(input) = self.input(id) {
            input.ready.append(screened.bytes());
        }
        self.effects.push_back(Effect::Flush(id));
        self.write_now(id, |outgoing| outgoing.append(later.bytes()));
    }

    fn screen_line(&mut self, to: BoxId, line: &[u8], screened: &mut Outgoing) {
        let Ok(mut message) = serde_json::from_slice::<Map<String, Value>>(line) else {
            return tracing::warn!(
                "a message for the agent could not be screened, and was dropped"
            );
        };
        let is_hidden = |path: &Path, text: &str| match self.host.visibility(to, path) {
            Visibility::Outside => is_private(path, text),
            other => other == Visibility::Hidden,
        };
        let mut withheld = Vec::new();
        message.values_mut().for_each(|part| withhold(part, &is_hidden, &mut withheld));
        if withheld.is_empty() {
            return screened.append(line);
        }
        let message = Value::Object(message);
        screened.value(&message);
        withheld.sort();
        withheld.dedup();
        if let Some(key) = self.session_to_tell(to, &message) {
            let names: Vec<_> = withheld.iter().map(|name| code_span(name)).collect();
            let names = text::some_of(&names, 5);
            self.tell(key, &format!("Not sent, because it is hidden from the box: {names}."));
        }
    }

    /// The session that gets the notice. Responses and some extensions name none, so this guesses.
    fn session_to_tell(&self, id: BoxId, message: &Value) -> Option<SessionKey> {
        let sessions = &self.boxes.get(&id)?.sessions;
        let named = message["params"]["sessionId"].as_str().and_then(|name| sessions.get(name));
        let guess = || self.latest_turn_in(id).or(sessions.values().max().copied());
        named.copied().or_else(guess).map(|key| self.root_of(key))
    }
}

/// Whether the JSON text may have the key `uri`, which it can also spell with escapes.
fn may_name_resource(lines: &[u8]) -> bool {
    let is_letter_of_key =
        |at: usize| matches!(lines.get(at + 4..at + 6), Some(b"75" | b"72" | b"69"));
    memmem::find(lines, br#""uri""#).is_some()
        || memmem::find_iter(lines, br"\u00").any(is_letter_of_key)
}

/// No rule of the box covers a file outside it. This is for the text that an editor embeds of one,
/// which may be a selection or not yet saved.
fn is_private(path: &Path, text: &str) -> bool {
    let language = if is_source_code(path) { Language::Code } else { Language::Other };
    path.iter().any(|name| PRIVATE_FOLDERS.iter().any(|folder| name == *folder))
        || !detect::secrets(text.as_bytes(), language).is_empty()
}

/// Takes out the contents of each hidden file, at any depth, and adds its path to `withheld`.
fn withhold(
    value: &mut Value,
    is_hidden: &dyn Fn(&Path, &str) -> bool,
    withheld: &mut Vec<String>,
) {
    // A link has no contents, and the box cannot follow it.
    let own_uri = value["uri"].as_str().filter(|_| value["type"] != "resource_link");
    let is_block = value["type"].is_string() && value.get("sessionId").is_none();
    let blocks_uri = value["resource"]["uri"].as_str().filter(|_| is_block);
    let mut paths = own_uri.into_iter().chain(blocks_uri).filter_map(screen::path_in);
    let text = value["resource"]["text"].as_str().or(value["text"].as_str()).unwrap_or_default();
    match (paths.find(|path| is_hidden(path, text)).map(|path| text::path(&path)), value) {
        (Some(path), block) if is_block => {
            let note = format!("[boxgate withheld {path}: it is hidden from the box]");
            *block = to_json(ContentBlock::text(note));
            withheld.push(path);
        }
        // Only a content block can stand in for a content block. Anything else keeps its shape.
        (Some(path), other) => withheld.extend(empty_strings(other).then_some(path)),
        (None, Value::Array(items)) => {
            items.iter_mut().for_each(|item| withhold(item, is_hidden, withheld))
        }
        (None, Value::Object(fields)) => {
            fields.values_mut().for_each(|field| withhold(field, is_hidden, withheld))
        }
        (None, _) => {}
    }
}

/// Empties every string but the labels. Returns whether any had text.
fn empty_strings(value: &mut Value) -> bool {
    match value {
        Value::String(text) => !take(text).is_empty(),
        Value::Array(items) => items.iter_mut().fold(false, |had, item| empty_strings(item) | had),
        Value::Object(fields) => fields.iter_mut().fold(false, |had, (key, field)| {
            let is_label = field.is_string() && LABELS.contains(&key.as_str());
            (!is_label && empty_strings(field)) | had
        }),
        _ => false,
    }
}
