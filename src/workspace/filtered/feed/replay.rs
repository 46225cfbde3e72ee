//! Event replay. FUSE cannot tell the box's watchers of a change, so a thread of the guest repeats
//! each of the host's changes, with calls that the view answers and does not carry out.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::sync::{Arc, Condvar};

use super::replay_queue::{ReplayQueue, Ticket, Urgency};
use crate::guest::messages::FsEvent;
use crate::workspace::filtered::disk::Stamp;
use crate::workspace::filtered::inodes::{Name, NodeId};

#[derive(Default)]
pub struct Replay {
    queue: ReplayQueue,
    /// The queued names that the box may learn of only if git tracks them, which is not yet known.
    unverified: HashSet<Name>,
    /// What the guest is replaying just now.
    current: Option<(FsEvent, Name)>,
    /// The file that the guest has opened for the current event, and its stamp at that time.
    reopened: Option<(NodeId, Option<Stamp>)>,
    has_ended: bool,
    /// Both are used with the state lock.
    queued: Arc<Condvar>,
    progressed: Arc<Condvar>,
}

impl Replay {
    pub fn add(&mut self, name: Name, events: &'static [FsEvent], urgency: Urgency) {
        self.unverified.remove(&name);
        self.queue.add(name, events, urgency);
        self.queued.notify_one();
    }

    pub fn mark_unverified(&mut self, name: Name) {
        self.unverified.insert(name);
    }

    pub fn is_unverified(&self, name: &Name) -> bool {
        self.unverified.contains(name)
    }

    /// Call this only when the guest has finished the previous event.
    pub fn take(&mut self) -> Option<(FsEvent, Name)> {
        self.current = self.queue.take();
        if self.current.is_none() {
            self.unverified.clear();
        }
        self.progressed.notify_all();
        self.current.clone()
    }

    /// The event that the guest is replaying for this name.
    pub fn current_event(&self, parent: NodeId, name: &OsStr) -> Option<FsEvent> {
        let (event, replayed) = self.current.as_ref()?;
        ((replayed.0, &*replayed.1) == (parent, name)).then_some(*event)
    }

    pub fn note_reopened(&mut self, id: NodeId, stamp: Option<Stamp>) {
        self.reopened = Some((id, stamp));
    }

    pub fn take_reopened(&mut self) -> Option<(NodeId, Option<Stamp>)> {
        self.reopened.take()
    }

    pub fn ticket(&self) -> Ticket {
        self.queue.ticket()
    }

    pub fn has_served(&self, ticket: Ticket) -> bool {
        self.queue.has_served(ticket)
    }

    pub fn when_queued(&self) -> Arc<Condvar> {
        self.queued.clone()
    }

    pub fn when_progressed(&self) -> Arc<Condvar> {
        self.progressed.clone()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn end(&mut self) {
        self.has_ended = true;
        self.queued.notify_all();
        self.progressed.notify_all();
    }
}
