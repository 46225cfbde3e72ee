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
            if let Attachment::Live(id) = session.attachment {
                assert_eq!(self.boxes[&id].spec, session.spec());
            }
        }
    }
}
