//! What the rest of boxgate asks of a running view.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::backlog::Ticket;
use super::disk::{Identity, Stat};
use super::state::State;
use super::threads::Shared;
use crate::workspace::held::{HeldChange, SetAside};
use crate::workspace::rules::Why;
use crate::workspace::view::Server;

/// A comparison takes one `stat` for each file that the box has seen. A script's prompts can come
/// far more often than that is worth.
const BETWEEN_COMPARISONS: Duration = Duration::from_secs(1);

/// What was once hidden stays so under any name. The gate and the relay ask this too, and must not
/// wait for the view's lock, so it has its own.
#[derive(Debug, Clone, Default)]
pub struct Secrets(Arc<Mutex<HashMap<Identity, Why>>>);

impl Secrets {
    pub fn all(&self) -> MutexGuard<'_, HashMap<Identity, Why>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn why(&self, identity: Identity) -> Option<Why> {
        self.all().get(&identity).cloned()
    }
}

pub struct Live {
    pub shared: Arc<Shared>,
    pub secrets: Secrets,
}

impl std::fmt::Debug for Live {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Live")
    }
}

impl State {
    /// Makes the kernel ask again about all that the host has changed until now. What it cannot be
    /// made to ask about is put right by the echoes up to the ticket.
    pub fn begin_barrier(&mut self) -> Ticket {
        self.hear();
        // The kernel ignores a notice about a file whose first lookup is still on its way to it.
        for number in std::mem::take(&mut self.changes.touched) {
            self.changes.forget_attributes(number);
        }
        self.changes.backlog.ticket()
    }

    fn is_comparison_due(&self) -> bool {
        self.changes.compared.elapsed() >= BETWEEN_COMPARISONS
    }

    /// Finds the changes that raise no event: those through a new hard link in a folder that has no
    /// watch, or through a shared mapping.
    fn compare_with_disk(&mut self) {
        self.changes.compared = Instant::now();
        for directory in self.nodes.numbers() {
            let opened = self.is_watched(directory).then(|| self.open_directory(directory));
            let (Some(Ok(opened)), Ok(node)) = (opened, self.nodes.get(directory)) else {
                continue;
            };
            for (name, &child) in &node.children {
                let Ok(known) = self.nodes.get(child) else { continue };
                if !Stat::at(&opened, name).is_ok_and(|now| now.is_unchanged_since(&known.stat)) {
                    self.changes.touched.insert(child);
                }
            }
        }
    }
}

impl Live {
    fn change<T: Default>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        self.shared.state().map(|mut state| work(&mut state)).unwrap_or_default()
    }
}

impl Server for Live {
    fn is_caught_up(&self) -> bool {
        let is_idle = |state: &State| {
            let changes = &state.changes;
            state.surveys.is_current()
                && !state.is_comparison_due()
                && changes.touched.is_empty()
                && changes.backlog.has_served(changes.backlog.ticket())
                && changes.inotify.iter().all(|queue| rustix::io::ioctl_fionread(queue) == Ok(0))
        };
        self.shared.peek(is_idle) == Some(true)
    }

    fn catch_up(&self) -> bool {
        let ticket = self.shared.state().and_then(|mut state| {
            if state.is_comparison_due() {
                state.compare_with_disk();
            }
            let ticket = state.begin_barrier();
            // The first survey may have begun before a change that calls for another.
            state.be_surveyed().and_then(|()| state.be_surveyed()).ok().map(|()| ticket)
        });
        ticket.is_some_and(|ticket| self.shared.await_echoes(ticket))
    }

    fn review(&self) -> Vec<HeldChange> {
        self.change(State::review)
    }

    fn settle(&self, changes: Vec<HeldChange>, is_accepted: bool) -> SetAside {
        self.change(|state| state.settle(changes, is_accepted))
    }

    fn known_secret(&self, path: &Path) -> Option<Why> {
        self.secrets.why(Stat::at(rustix::fs::CWD, path).ok()?.identity)
    }
}
