//! What the relay's oracle may know of its private state.

use super::sessions::Attachment;
use super::{AskId, BoxId, CallId, Relay};

impl<S> Relay<S> {
    pub fn box_ids(&self) -> Vec<BoxId> {
        self.boxes.keys().copied().collect()
    }

    pub fn call_ids(&self) -> Vec<CallId> {
        self.calls.keys().copied().collect()
    }

    pub fn ask_ids(&self) -> Vec<AskId> {
        self.asks.keys().copied().collect()
    }

    pub fn describe_sessions(&self) -> String {
        format!("{:#?}", self.sessions)
    }

    pub fn every_name_has_a_session(&self) -> bool {
        self.names.values().all(|key| self.sessions.contains_key(key))
    }

    pub fn assert_each_idle_session_has_the_box_of_its_policy(&self) {
        for session in self.sessions.values().filter(|session| session.is_idle()) {
            if let Attachment::Live(id) = session.attachment {
                assert_eq!(self.boxes[&id].spec, session.spec());
            }
        }
    }
}
