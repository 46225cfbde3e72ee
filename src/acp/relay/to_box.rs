//! The one way into a box. Editors embed the text of files in prompts, in steering messages and in
//! extensions that boxgate has never heard of, so every line is screened here, whatever its method.
//!
//! A line that names a resource waits until the box's rules are current, and later lines wait
//! behind it. Any other line is only scanned, and passes as it is.

use std::path::Path;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::{Map, Value, json};

use super::{BoxId, Effect, Relay, SessionKey, Sight, Surroundings, screen};
use crate::base::jsonrpc::Outgoing;
use crate::base::quote::code_span;
use crate::base::text;

/// These fields say which file an object is about, and hold nothing of its contents.
const LABELS: [&str; 5] = ["uri", "sessionId", "type", "mimeType", "languageId"];

/// Lines that wait for the rules. They count toward the box's backlog, which has a limit.
#[derive(Debug, Default)]
pub(super) struct Unscreened {
    /// These were sent before the running `Effect::CatchUp` began, so it covers them.
    covered: Outgoing,
    later: Outgoing,
}

impl Unscreened {
    pub fn bytes(&self) -> usize {
        self.covered.len() + self.later.len()
    }
}

impl<S: Surroundings> Relay<S> {
    /// Queues lines for a box, also before its handshake is done.
    pub(super) fn write_now(&mut self, id: BoxId, write: impl FnOnce(&mut Outgoing)) {
        let Some(agent) = self.boxes.get_mut(&id) else { return };
        if !agent.unscreened.covered.is_empty() {
            return write(&mut agent.unscreened.later);
        }
        let start = agent.outgoing.len();
        write(&mut agent.outgoing);
        if may_name_resource(&agent.outgoing.bytes()[start..]) {
            agent.unscreened.covered = agent.outgoing.split_off(start);
            self.request_current_rules(id);
        } else if start == 0 {
            self.effects.push_back(Effect::Flush(id));
        }
    }

    /// A box that has not started has no rules yet, so this is called again when it starts.
    pub(super) fn request_current_rules(&mut self, id: BoxId) {
        let agent = self.boxes.get(&id);
        if agent.is_some_and(|agent| agent.has_started && !agent.unscreened.covered.is_empty()) {
            self.effects.push_back(Effect::CatchUp(id));
        }
    }

    pub fn handle_caught_up(&mut self, id: BoxId) {
        let Some(agent) = self.boxes.get_mut(&id) else { return };
        let Unscreened { covered, later } = std::mem::take(&mut agent.unscreened);
        let mut screened = Outgoing::default();
        for line in covered.bytes().split_inclusive(|byte| *byte == b'\n') {
            self.screen_line(id, line, &mut screened);
        }
        self.boxes.entry(id).and_modify(|agent| agent.outgoing.append(screened));
        self.effects.push_back(Effect::Flush(id));
        self.write_now(id, |outgoing| outgoing.append(later));
    }

    fn screen_line(&mut self, to: BoxId, line: &[u8], screened: &mut Outgoing) {
        let Ok(mut message) = serde_json::from_slice::<Map<String, Value>>(line) else {
            return tracing::warn!(
                "a message for the agent could not be screened, and was dropped"
            );
        };
        let is_hidden = |path: &Path| self.surroundings.sight(to, path) == Sight::Hidden;
        let mut withheld = Vec::new();
        message.values_mut().for_each(|part| withhold(part, &is_hidden, &mut withheld));
        if withheld.is_empty() {
            return screened.line(line);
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

    /// A reply, and some extensions, name no session.
    fn session_to_tell(&self, id: BoxId, message: &Value) -> Option<SessionKey> {
        let sessions = &self.boxes.get(&id)?.sessions;
        let named = message["params"]["sessionId"].as_str().and_then(|name| sessions.get(name));
        named.copied().or_else(|| self.latest_turn_in(id)).or(sessions.values().max().copied())
    }
}

/// Whether the JSON text may have the key `uri`, which it can also spell with escapes.
fn may_name_resource(lines: &[u8]) -> bool {
    static KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#""uri""#));
    static ESCAPE: LazyLock<Finder> = LazyLock::new(|| Finder::new(br"\u00"));
    let is_letter_of_key =
        |at: usize| matches!(lines.get(at + 4..at + 6), Some(b"75" | b"72" | b"69"));
    KEY.find(lines).is_some() || ESCAPE.find_iter(lines).any(is_letter_of_key)
}

/// Takes out the contents of each hidden file, at any depth, and adds its path to `withheld`.
fn withhold(value: &mut Value, is_hidden: &dyn Fn(&Path) -> bool, withheld: &mut Vec<String>) {
    // A link has no contents, and the box cannot follow it.
    let own_uri = value["uri"].as_str().filter(|_| value["type"] != "resource_link");
    let is_block = value["type"].is_string() && value.get("sessionId").is_none();
    let blocks_uri = value["resource"]["uri"].as_str().filter(|_| is_block);
    let mut paths = own_uri.into_iter().chain(blocks_uri).filter_map(screen::path_in);
    match (paths.find(|path| is_hidden(path)).map(|path| text::path(&path)), value) {
        (Some(path), block) if is_block => {
            let note = format!("[boxgate withheld {path}: it is hidden from the box]");
            *block = json!({ "type": "text", "text": note });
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
        Value::String(text) => !std::mem::take(text).is_empty(),
        Value::Array(items) => items.iter_mut().fold(false, |had, item| empty_strings(item) | had),
        Value::Object(fields) => fields.iter_mut().fold(false, |had, (key, field)| {
            let is_label = field.is_string() && LABELS.contains(&key.as_str());
            (!is_label && empty_strings(field)) | had
        }),
        _ => false,
    }
}
