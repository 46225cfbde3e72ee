//! The open sessions, and the ways to find one.

use std::collections::BTreeMap;

use super::sessions::Session;
use super::{BoxId, SessionKey};

#[derive(Debug, Default)]
pub(super) struct SessionTable(BTreeMap<SessionKey, Session>);

impl SessionTable {
    pub fn get(&self, key: SessionKey) -> Option<&Session> {
        self.0.get(&key)
    }

    pub fn get_mut(&mut self, key: SessionKey) -> Option<&mut Session> {
        self.0.get_mut(&key)
    }

    /// The session's box and the session, unless it has no box.
    pub fn attached(&mut self, key: SessionKey) -> Option<(BoxId, &mut Session)> {
        self.get_mut(key).and_then(|session| Some((session.in_box()?, session)))
    }

    /// Finds a session by the editor's id for it. One that its agent has yet to name has none.
    pub fn named(&self, name: &str) -> Option<(SessionKey, &Session)> {
        self.iter().find(|(_, session)| !name.is_empty() && session.name == name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionKey, &Session)> {
        self.0.iter().map(|(key, session)| (*key, session))
    }

    pub fn in_box(&self, id: BoxId) -> impl Iterator<Item = (SessionKey, &Session)> {
        self.iter().filter(move |(_, session)| session.in_box() == Some(id))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Session> {
        self.0.values_mut()
    }

    /// Returns the session that had this key before.
    pub fn insert(&mut self, key: SessionKey, session: Session) -> Option<Session> {
        self.0.insert(key, session)
    }

    pub fn remove(&mut self, key: SessionKey) -> Option<Session> {
        self.0.remove(&key)
    }
}
