//! Keeps a file that the host has just changed within reach, from a lookup to the open behind it.
//!
//! On the disk those two are one step. Here the host can replace the file between them, and the
//! kernel repeats a call only once. The name of such a file is therefore not cached, which makes
//! each call start with a lookup, and the call may then go on with the file that this lookup found.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::Duration;

use super::{Name, NodeId};
use crate::workspace::filtered::disk::{self, Stat};

/// A file that has not changed for this long is unlikely to be replaced in the next microseconds.
const RECENT: Duration = Duration::from_secs(1);
/// A pin is needed only for a moment, so the oldest pin makes room for a new one.
const MAX_PINS: usize = 64;

pub fn is_worth_a_pin(stat: &Stat) -> bool {
    !stat.is_directory() && stat.links < 2 && disk::age(stat.changed) < RECENT
}

#[derive(Default)]
pub struct Pins(VecDeque<Pin>);

struct Pin {
    id: NodeId,
    name: Name,
    /// `None` once the name has been vacant.
    file: Option<OwnedFd>,
}

impl Pins {
    pub fn add(&mut self, id: NodeId, name: Name, file: OwnedFd) {
        self.0.truncate(MAX_PINS - 1);
        self.0.push_front(Pin { id, name, file: Some(file) });
    }

    pub fn remove(&mut self, id: NodeId) {
        self.0.retain(|pin| pin.id != id);
    }

    /// The file that had this name may have become a secret, so its pin must not be read any more.
    pub fn vacate(&mut self, name: &Name) {
        for pin in self.0.iter_mut().filter(|pin| pin.name == *name) {
            pin.file = None;
        }
    }

    /// The pinned file and its name, unless that name has been vacant.
    pub fn file(&self, id: NodeId) -> Option<(&OwnedFd, &Name)> {
        self.get(id).and_then(|pin| Some((pin.file.as_ref()?, &pin.name)))
    }

    pub fn is_vacated(&self, id: NodeId) -> bool {
        self.get(id).is_some_and(|pin| pin.file.is_none())
    }

    fn get(&self, id: NodeId) -> Option<&Pin> {
        self.0.iter().find(|pin| pin.id == id)
    }
}
