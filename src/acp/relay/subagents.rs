//! The sessions that an agent starts by itself. A subagent has a thread of its own in the editor, and
//! nothing else: it lives in its parent's box, and the gate takes its requests for the parent's. The
//! directories that it names are only ever shown.

use std::path::Path;

use serde_json::{Value, json};

use super::screen::remove;
use super::sessions::{Attachment, Session, checked_name};
use super::{BoxId, Host, Relay, SessionKey, Visibility};
use crate::base::jsonrpc::{Message, RpcError};

const MAX_SUBAGENTS_PER_BOX: usize = 1000;
const MAX_DIRECTORIES: usize = 50;

impl<H: Host> Relay<H> {
    /// The session that the user has opened: this one, or the one that this subagent works for.
    pub(super) fn root_of(&self, key: SessionKey) -> SessionKey {
        self.sessions.get(key).and_then(|session| session.root).unwrap_or(key)
    }

    pub(super) fn subagents_of(&self, key: SessionKey) -> Vec<SessionKey> {
        let subagents = self.sessions.iter().filter(|(_, session)| session.root == Some(key));
        subagents.map(|(key, _)| key).collect()
    }

    /// For `subagent_update` and `session_message`, which name other sessions. Returns the update with
    /// the editor's names for those, or `None` if it names one that it must not.
    pub(super) fn relate_sessions(
        &mut self,
        from: BoxId,
        key: SessionKey,
        mut update: Value,
    ) -> Option<Value> {
        if update["sessionUpdate"] == "subagent_update" {
            let subagent = self.adopt(from, key, checked_name(&update["sessionId"])?)?;
            update["sessionId"] = json!(self.sessions.get(subagent)?.name);
            self.drop_unseen_directories(from, &mut update);
        }
        let bound = &self.boxes.get(&from)?.sessions;
        for field in ["senderSessionId", "recipientSessionId"] {
            let Some(name) = update[field].as_str() else { continue };
            let session = bound.get(name).and_then(|key| self.sessions.get(*key));
            update[field] = json!(session.map(|session| &session.name));
        }
        Some(update)
    }

    /// Finds the subagent that the agent calls so, or makes a session for it.
    fn adopt(&mut self, id: BoxId, parent: SessionKey, agents_name: String) -> Option<SessionKey> {
        let (root, bound) = (self.root_of(parent), &self.boxes.get(&id)?.sessions);
        if let Some(&known) = bound.get(&agents_name) {
            return (known != parent && self.sessions.get(known)?.root == Some(root))
                .then_some(known);
        }
        if bound.len() > MAX_SUBAGENTS_PER_BOX {
            self.tell(root, "The agent has started over 1000 subagents. Further ones are not shown, and cannot ask for anything. Close the thread and open it again.");
            return None;
        }
        let parent = self.sessions.get(root)?;
        let session = Session {
            name: self.free_name(&agents_name, &parent.place.root),
            agents_name,
            attachment: parent.attachment,
            root: Some(root),
            thread: parent.thread.for_subagent(),
            ..Session::new(parent.cwd.clone(), parent.place.clone(), parent.policy)
        };
        let key = SessionKey(self.pending.next_number());
        self.sessions.insert(key, session);
        self.bind(key);
        Some(key)
    }

    /// An editor takes these for the subagent's roots, and opens terminals there.
    fn drop_unseen_directories(&self, id: BoxId, update: &mut Value) {
        let is_visible = |path: &Value| {
            let visibility = path.as_str().map(|path| self.host.visibility(id, Path::new(path)));
            matches!(visibility, Some(Visibility::Visible | Visibility::InFork))
        };
        if !update["cwd"].is_null() && !is_visible(&update["cwd"]) {
            remove(update, "", "cwd");
        }
        if let Some(paths) = update.get_mut("additionalDirectories").and_then(Value::as_array_mut) {
            paths.truncate(MAX_DIRECTORIES);
            paths.retain(is_visible);
        }
    }

    /// Subagents that a replayed history has announced can be used once their parent can.
    pub(super) fn attach_subagents(&mut self, key: SessionKey, id: BoxId) {
        for subagent in self.subagents_of(key) {
            if let Some(session) = self.sessions.get_mut(subagent) {
                session.attachment = Attachment::Live(id);
            }
        }
    }

    /// A subagent does not move to another box. Its parent announces it again there.
    pub(super) fn end_subagents(&mut self, key: SessionKey) {
        for subagent in self.subagents_of(key) {
            self.close_session(subagent);
        }
    }
}

/// The editor can stop a subagent and ask how it is. Only its parent drives it.
pub(super) fn refusal_for_subagent(message: &Message) -> Option<RpcError> {
    let method = message.method();
    let is_allowed =
        method.starts_with('_') || matches!(method, "session/cancel" | "session/status");
    (!is_allowed).then(|| RpcError::invalid_params("this session is a subagent's"))
}
