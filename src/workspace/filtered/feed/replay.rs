//! Event replay. FUSE cannot tell the box's watchers of a change, so a thread of the guest repeats
//! each of the host's changes, with calls that the view answers and does not carry out.
//!
//! The host makes changes far faster than the guest replays them, so each name is queued once, and
//! names that the kernel has wrong go first.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::sync::{Arc, Condvar};

use crate::guest::messages::FsEvent;
use crate::workspace::filtered::disk::Stamp;
use crate::workspace::filtered::inodes::{Name, NodeId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The kernel would answer a call from what it remembers, without asking the view.
    Stale,
    /// The kernel finds out by itself. Only watchers need the replay.
    ForWatchers,
}

/// Stands for the urgent replays that were queued when the ticket was drawn.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ticket(u64);

type Rank = (Urgency, u64);

#[derive(Default)]
pub struct Replay {
    order: BTreeMap<Rank, Name>,
    waiting: HashMap<Name, (Rank, Vec<&'static [FsEvent]>)>,
    arrivals: u64,
    /// The queued names that the box may learn of only if git tracks them, which is not yet known.
    unverified: HashSet<Name>,
    /// The name that the guest is replaying, and its events from the current one on.
    current: Option<(Rank, Name, VecDeque<FsEvent>)>,
    /// The file that the guest has opened for the current event, and its stamp at that time.
    reopened: Option<(NodeId, Option<Stamp>)>,
    has_ended: bool,
    /// Notified when an event is added or taken. It is used with the state lock.
    changed: Arc<Condvar>,
}

impl Replay {
    /// A replay is answered from the disk as it is by then, so only the last of equal changes is
    /// kept.
    pub fn add(&mut self, name: Name, change: &'static [FsEvent], urgency: Urgency) {
        self.arrivals += 1;
        let latest = (urgency, self.arrivals);
        let (rank, changes) = self.waiting.entry(name.clone()).or_insert((latest, Vec::new()));
        changes.retain(|earlier| *earlier != change);
        changes.push(change);
        self.order.remove(rank);
        *rank = latest.min(*rank);
        self.unverified.remove(&name);
        self.order.insert(*rank, name);
        self.changed.notify_all();
    }

    pub fn mark_unverified(&mut self, name: Name) {
        self.unverified.insert(name);
    }

    pub fn is_unverified(&self, name: &Name) -> bool {
        self.unverified.contains(name)
    }

    /// Call this only when the guest has finished the previous event.
    pub fn take(&mut self) -> Option<(FsEvent, Name)> {
        self.changed.notify_all();
        if let Some((_, _, events)) = &mut self.current {
            events.pop_front();
        }
        loop {
            if let Some((_, name, events)) = &self.current
                && let Some(event) = events.front()
            {
                return Some((*event, name.clone()));
            }
            self.current = None;
            if self.order.is_empty() {
                self.unverified.clear();
            }
            let (name, (rank, changes)) = self.waiting.remove_entry(&self.order.pop_first()?.1)?;
            let mut events = changes.concat();
            events.dedup();
            self.current = Some((rank, name, events.into()));
        }
    }

    /// The event that the guest is replaying for this name.
    pub fn current_event(&self, parent: NodeId, name: &OsStr) -> Option<FsEvent> {
        let (_, replayed, events) = self.current.as_ref()?;
        events.front().copied().filter(|_| (replayed.0, &*replayed.1) == (parent, name))
    }

    pub fn note_reopened(&mut self, id: NodeId, stamp: Option<Stamp>) {
        self.reopened = Some((id, stamp));
    }

    pub fn take_reopened(&mut self) -> Option<(NodeId, Option<Stamp>)> {
        self.reopened.take()
    }

    pub fn ticket(&self) -> Ticket {
        Ticket(self.arrivals)
    }

    pub fn has_served(&self, Ticket(last): Ticket) -> bool {
        let mut next = self.current.iter().map(|it| &it.0).chain(self.order.keys().next());
        next.all(|rank| *rank > (Urgency::Stale, last))
    }

    pub fn when_changed(&self) -> Arc<Condvar> {
        self.changed.clone()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn end(&mut self) {
        self.has_ended = true;
        self.changed.notify_all();
    }
}
