//! What the relay's oracle may know of its private state.

use super::sessions::Attachment;
use super::{BoxId, CallId, EditorRequestId, Relay};

impl<H> Relay<H> {
    pub fn box_ids(&self) -> Vec<BoxId> {
        self.boxes.keys().copied().collect()
    }

    pub fn call_ids(&self) -> Vec<CallId> {
        self.pending.calls().map(|(id, _)| id).collect()
    }

    pub fn editor_request_ids(&self) -> Vec<EditorRequestId> {
        self.pending.editor_requests().map(|(id, _)| id).collect()
    }

    pub fn describe_sessions(&self) -> String {
        format!("{:#?}", self.sessions)
    }

    pub fn assert_each_idle_session_has_the_box_of_its_policy(&self) {
        for (_, session) in self.sessions.iter().filter(|(_, session)| session.is_idle()) {
            match (session.root, session.attachment) {
                // The gate never asks for a subagent's own policy, but for its parent's.
                (Some(root), _) => {
                    assert_eq!(session.in_box(), self.sessions.get(root).unwrap().in_box())
                }
                (None, Attachment::Live(id)) => assert_eq!(self.boxes[&id].spec, session.spec()),
                _ => {}
            }
        }
    }
}
