//! The open sessions, by key and by the name that the editor knows.

use std::collections::BTreeMap;

use super::sessions::Session;
use super::{BoxId, SessionKey};

#[derive(Debug, Default)]
pub(super) struct SessionTable {
    by_key: BTreeMap<SessionKey, Session>,
    /// Lacks a new session until its agent has named it.
    by_name: BTreeMap<String, SessionKey>,
}

impl SessionTable {
    pub fn get(&self, key: SessionKey) -> Option<&Session> {
        self.by_key.get(&key)
    }

    pub fn get_mut(&mut self, key: SessionKey) -> Option<&mut Session> {
        self.by_key.get_mut(&key)
    }

    /// The session's box and the session, unless it has no box.
    pub fn attached(&mut self, key: SessionKey) -> Option<(BoxId, &mut Session)> {
        self.get_mut(key).and_then(|session| Some((session.in_box()?, session)))
    }

    pub fn named(&self, name: &str) -> Option<(SessionKey, &Session)> {
        self.by_name.get(name).and_then(|key| Some((*key, self.get(*key)?)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionKey, &Session)> {
        self.by_key.iter().map(|(key, session)| (*key, session))
    }

    pub fn in_box(&self, id: BoxId) -> impl Iterator<Item = (SessionKey, &Session)> {
        self.iter().filter(move |(_, session)| session.in_box() == Some(id))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Session> {
        self.by_key.values_mut()
    }

    /// Returns the session that had this key before.
    pub fn insert(&mut self, key: SessionKey, session: Session) -> Option<Session> {
        if !session.name.is_empty() {
            self.by_name.insert(session.name.clone(), key);
        }
        self.by_key.insert(key, session)
    }

    pub fn set_name(&mut self, key: SessionKey, name: String) -> Option<&mut Session> {
        let session = self.by_key.get_mut(&key)?;
        self.by_name.insert(name.clone(), key);
        session.name = name;
        Some(session)
    }

    pub fn remove(&mut self, key: SessionKey) -> Option<Session> {
        self.by_key.remove(&key).inspect(|session| _ = self.by_name.remove(&session.name))
    }

    #[cfg(any(test, fuzzing))]
    pub fn every_name_has_a_session(&self) -> bool {
        self.by_name.values().all(|key| self.by_key.contains_key(key))
    }
}
