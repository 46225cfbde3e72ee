//! The host's changes that the guest has yet to act out. The host makes them far faster than that,
//! so each name waits once, and those that the kernel would get wrong meanwhile go first.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::OsString;

use super::nodes::Number;
use crate::guest::messages::FsEvent;

pub type Name = (Number, OsString);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The kernel would answer a call from what it remembers, without asking the view.
    Stale,
    /// The kernel finds out by itself. Only watchers need the echo.
    ForWatchers,
}

/// Stands for the urgent echoes that were waiting when it was drawn.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ticket(u64);

type Rank = (Urgency, u64);

#[derive(Default)]
pub struct Backlog {
    order: BTreeMap<Rank, Name>,
    waiting: HashMap<Name, (Rank, Vec<&'static [FsEvent]>)>,
    begun: VecDeque<(FsEvent, Name)>,
    /// Of the name that is being acted out.
    current: Option<Rank>,
    arrivals: u64,
}

impl Backlog {
    /// A motion is answered from the disk as it is by then, so of equal changes the last will do.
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

    /// Call it only when the last motion is over.
    pub fn take(&mut self) -> Option<(FsEvent, Name)> {
        while self.begun.is_empty() {
            self.current = None;
            let (name, (rank, changes)) = self.waiting.remove_entry(&self.order.pop_first()?.1)?;
            let mut motions = changes.concat();
            motions.dedup();
            self.begun.extend(motions.into_iter().map(|motion| (motion, name.clone())));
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
