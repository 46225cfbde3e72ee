//! The host's changes that the guest has yet to replay. The host makes changes far faster than the
//! guest replays them, so each name is queued once, and names that the kernel has wrong go first.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::guest::messages::FsEvent;
use crate::workspace::filtered::inodes::Name;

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
pub struct ReplayQueue {
    order: BTreeMap<Rank, Name>,
    waiting: HashMap<Name, (Rank, Vec<&'static [FsEvent]>)>,
    begun: VecDeque<(FsEvent, Name)>,
    /// The rank of the name that is being replayed.
    current: Option<Rank>,
    arrivals: u64,
}

impl ReplayQueue {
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
        self.order.insert(*rank, name);
    }

    /// Call this only when the guest has finished the previous event.
    pub fn take(&mut self) -> Option<(FsEvent, Name)> {
        while self.begun.is_empty() {
            self.current = None;
            let (name, (rank, changes)) = self.waiting.remove_entry(&self.order.pop_first()?.1)?;
            let mut events = changes.concat();
            events.dedup();
            self.begun.extend(events.into_iter().map(|event| (event, name.clone())));
            self.current = Some(rank);
        }
        self.begun.pop_front()
    }

    pub fn ticket(&self) -> Ticket {
        Ticket(self.arrivals)
    }

    pub fn has_served(&self, Ticket(last): Ticket) -> bool {
        let mut next = self.current.iter().chain(self.order.keys().next());
        next.all(|rank| *rank > (Urgency::Stale, last))
    }
}
