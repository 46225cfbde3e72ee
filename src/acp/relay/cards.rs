//! The agent's tool calls, which an editor shows as cards.
//!
//! A question about such a call sits on its card. The user has to decide on what the gate judged,
//! so the agent's updates to that card wait until the question is closed.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Map, Value};

use super::from_editor::Deferred;
use super::{Host, Relay, SessionKey, ToolEnd, is_own_id};
use crate::base::jsonrpc::Message;
use crate::gate::Reply;

const MAX_REMEMBERED_CALLS: usize = 64;
const MAX_REMEMBERED_BYTES: usize = 1 << 20;
/// For all the open calls of a thread and its subagents.
const MAX_TOTAL_BYTES: usize = 64 << 20;
/// A question is withdrawn once this many bytes of updates wait behind it.
const MAX_HELD_BYTES: usize = 4 << 20;

/// The open tool calls, kept because a permission request may omit what earlier updates said.
#[derive(Default)]
pub(super) struct OpenToolCalls {
    calls: BTreeMap<String, OpenCall>,
    total_bytes: Rc<Cell<usize>>,
}

struct OpenCall {
    fields: Map<String, Value>,
    /// The size of its largest update, which counts towards `total_bytes` while the call is open.
    bytes: usize,
    total_bytes: Rc<Cell<usize>>,
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.total_bytes.update(|total| total - self.bytes);
    }
}

/// An agent's card while it shows a question.
pub(super) struct FrozenCard {
    pub id: String,
    /// The agent's own content, which the card gets back afterwards.
    pub content: Value,
    pub held: Deferred,
}

impl OpenToolCalls {
    pub fn on_same_budget(&self) -> Self {
        Self { calls: BTreeMap::new(), total_bytes: self.total_bytes.clone() }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn clear(&mut self) {
        self.calls.clear();
    }

    /// Fills in what a request's tool call leaves out.
    pub fn complete(&self, tool_call: &mut Value) {
        let known =
            tool_call["toolCallId"].as_str().and_then(|id| Some(&self.calls.get(id)?.fields));
        for (key, value) in known.into_iter().flatten() {
            if is_blank(&tool_call[key]) {
                tool_call[key] = value.clone();
            }
        }
    }

    /// `None` unless the update ends a tool call. `line` is the whole message.
    pub fn end_in<'a>(&self, update: &Value, line: &'a str) -> Option<ToolEnd<'a>> {
        let id = update["toolCallId"].as_str()?;
        let known = self.calls.get(id).and_then(|call| call.fields.get("kind"));
        let is_command = update.get("kind").or(known).is_some_and(|kind| kind == "execute");
        let has_company = self.calls.keys().any(|other| other != id);
        Some(ToolEnd { has_company, ..ToolEnd::of(update, is_command, line)? })
    }

    pub fn note(&mut self, update: &Value, size: usize) {
        let Some(id) = update["toolCallId"].as_str() else { return };
        let is_over = update["status"] == "completed" || update["status"] == "failed";
        let is_full = self.total_bytes.get() + size > MAX_TOTAL_BYTES;
        if is_over || size > MAX_REMEMBERED_BYTES || is_full {
            self.calls.remove(id);
        } else if self.calls.len() < MAX_REMEMBERED_CALLS || self.calls.contains_key(id) {
            let total_bytes = self.total_bytes.clone();
            let new = OpenCall { fields: Map::new(), bytes: 0, total_bytes };
            let known = self.calls.entry(id.to_owned()).or_insert(new);
            self.total_bytes.update(|total| total + size.saturating_sub(known.bytes));
            known.bytes = known.bytes.max(size);
            let keys = ["title", "name", "kind", "rawInput", "content", "locations"].into_iter();
            let given = keys.filter(|key| !is_blank(&update[key]));
            known.fields.extend(given.map(|key| (key.to_owned(), update[key].clone())));
        }
    }
}

fn is_blank(value: &Value) -> bool {
    value.is_null()
        || value.as_object().is_some_and(Map::is_empty)
        || value.as_array().is_some_and(Vec::is_empty)
}

impl<H: Host> Relay<H> {
    /// Whether a question can sit on the card with this id. A card has room for one.
    pub(super) fn is_free_card(&mut self, key: SessionKey, id: &Value) -> bool {
        id.as_str().is_some_and(|id| !id.is_empty())
            && !is_own_id(id)
            && self.pending.frozen_card(key, id).is_none()
    }

    /// Keeps the update if its card shows a question, and returns whether it did.
    pub(super) fn hold_for_card(&mut self, key: SessionKey, id: &Value, update: &Message) -> bool {
        let Some(card) = self.pending.frozen_card(key, id) else { return false };
        card.held.push(update.text);
        if card.held.bytes() > MAX_HELD_BYTES {
            self.end_editor_requests(
                |it| it.session == key && it.card.as_ref().is_some_and(|card| *id == card.id),
                &Reply::Cancelled,
            );
        }
        true
    }
}
