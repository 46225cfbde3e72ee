//! What the rest of boxgate asks of a running view.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Attempt, Mutation, Shared};
use crate::workspace::filtered::disk::Stat;
use crate::workspace::filtered::policy::Secrets;
use crate::workspace::filtered::requests::{lending, review};
use crate::workspace::held::{HeldChange, SetAside};
use crate::workspace::rules::Why;
use crate::workspace::view::Server;

/// A comparison takes one `stat` for each file that the box has seen. A script's prompts can come
/// far more often than that is worth.
const BETWEEN_COMPARISONS: Duration = Duration::from_secs(1);

pub struct Live {
    shared: Arc<Shared>,
    secrets: Secrets,
    /// When the files that the kernel knows were last compared with the disk.
    compared: Mutex<Instant>,
}

impl std::fmt::Debug for Live {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Live")
    }
}

impl Live {
    pub fn new(shared: Arc<Shared>) -> Self {
        let secrets =
            shared.state.lock().unwrap_or_else(PoisonError::into_inner).policy.secrets().clone();
        Self { shared, secrets, compared: Mutex::new(Instant::now()) }
    }

    /// Takes the state lock for one directory at a time, so that requests go on.
    fn compare_with_disk_if_due(&self) -> Option<()> {
        let mut compared = self.compared.lock().ok()?;
        if compared.elapsed() >= BETWEEN_COMPARISONS {
            *compared = Instant::now();
            let directories = self.shared.lock(None)?.feed.watched_directories();
            for directory in directories {
                self.shared.lock(None)?.compare_with_disk(directory);
            }
        }
        Some(())
    }

    fn mutate<T: Default>(&self, work: impl FnOnce(&mut Mutation) -> T) -> T {
        Attempt::blocking(&self.shared).mutate(|it| Ok(work(it))).unwrap_or_default()
    }
}

impl Server for Live {
    fn is_caught_up(&self) -> bool {
        self.compared.try_lock().is_ok_and(|at| at.elapsed() < BETWEEN_COMPARISONS)
            && self.shared.mutation.try_lock().is_ok()
            && self.shared.state.try_lock().is_ok_and(|state| {
                state.policy.is_current()
                    && state.feed.is_idle()
                    && state.replay.has_served(state.replay.ticket())
            })
    }

    fn catch_up(&self) -> bool {
        let locked = self.compare_with_disk_if_due().and_then(|()| self.shared.lock(None));
        let Some(ticket) = locked.map(|mut state| state.begin_barrier()) else { return false };
        let update = |mutation: &mut Mutation| {
            mutation.report_host_changes();
            mutation.policy.require_current()
        };
        Attempt::blocking(&self.shared).complete(|it| it.mutate(update)).is_ok()
            && self.shared.await_replay(ticket)
    }

    fn review(&self) -> Vec<HeldChange> {
        self.mutate(review::review)
    }

    fn settle(&self, changes: Vec<HeldChange>, is_accepted: bool) -> SetAside {
        self.mutate(|mutation| review::settle(mutation, changes, is_accepted))
    }

    fn lend(&self, path: &Path, write: &mut dyn FnMut() -> bool) {
        let mut lend = |mutation: &mut Mutation| lending::lend(mutation, path, write);
        // After a refusal the box writes the file itself, and meets the same refusal there.
        _ = Attempt::blocking(&self.shared).complete(|it| it.mutate(&mut lend));
    }

    fn hidden_paths(&self) -> Vec<PathBuf> {
        let paths = self.shared.lock(None).map(|state| state.stand_ins.hidden().cloned().collect());
        paths.unwrap_or_default()
    }

    fn known_secret(&self, path: &Path) -> Option<Why> {
        self.secrets.why(Stat::at(rustix::fs::CWD, path).ok()?.identity)
    }
}
