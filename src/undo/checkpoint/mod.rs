//! For boxes without the filtered view: compares the project before and after each turn.
//!
//! The history holds one snapshot: the project as it was at the last walk, by any process. The next
//! walk's differences become a record if a turn was open in between, and otherwise are the user's.

mod convert;
mod marker;
mod migration;
mod objects;
mod scope;
pub(super) mod snapshot;
mod walk;
mod watch;

use std::collections::HashSet;
use std::path::PathBuf;
use std::{fs, io};

use marker::Marker;
pub use migration::migrate;
use objects::Objects;
pub use scope::Scope;
use snapshot::Snapshot;
use walk::Walk;
use watch::Watch;

use super::disk::unless_missing;
use super::history::{History, write_whole};
use super::record::{Change, Header, Kind, Label, Record};
use crate::base::error::{Context, Result};
use crate::base::host::git::Git;

pub const SNAPSHOT: &str = "snapshot";
/// The most names in one snapshot. This bounds memory.
const MAX_ENTRIES: u64 = 1_000_000;

/// Why the project is walked, which decides whose work the changes are.
#[derive(Clone, Copy, PartialEq)]
pub enum Trigger<'a> {
    BeforeTurn(&'a Label),
    AfterTurn(&'a Label),
    /// The changes so far become a record, so that they can be undone.
    BeforeUndo,
    /// The undo's own changes must not count as the open turn's.
    AfterUndo,
    /// No more checkpoints will follow, so nothing is copied.
    Last,
}

pub struct Checkpoints {
    history: History,
    git: Git,
    pub(super) max_entries: u64,
    watch: Option<Watch>,
    /// Watching has failed. Retrying at each turn would use up the editor's inotify watches.
    unwatchable: bool,
    /// `None` until a checkpoint succeeds, and after one fails: the snapshot may then be stale.
    marker: Option<Marker>,
    /// The project has too many entries, so no more checkpoints are taken.
    is_disabled: bool,
    /// The oversized files that the user has been told about.
    pub(super) reported: HashSet<PathBuf>,
}

impl Checkpoints {
    pub fn new(history: History, git: Git) -> Self {
        Self {
            history,
            git,
            max_entries: MAX_ENTRIES,
            watch: None,
            unwatchable: false,
            marker: None,
            is_disabled: false,
            reported: HashSet::new(),
        }
    }

    /// True if nothing has changed since the last checkpoint, or if there are to be no more.
    pub fn is_quiet(&self) -> bool {
        self.is_disabled
            || self.marker.is_some() && self.watch.as_ref().is_some_and(Watch::is_quiet)
    }

    /// If nothing has changed, only writes the open turn to the marker. Returns whether it did.
    pub fn skip(&mut self, open_turn: Option<&Label>) -> bool {
        self.is_quiet() && self.marker.as_mut().is_none_or(|marker| marker.set(open_turn).is_ok())
    }

    /// Takes the checkpoint at a turn's start or end. Returns the record, if one was added, and the
    /// files that were left out for their size.
    pub fn take(
        &mut self,
        trigger: Trigger,
        scope: &dyn Scope,
        budget: u64,
    ) -> Result<(Option<Record>, Vec<PathBuf>)> {
        let open_turn = if let Trigger::BeforeTurn(label) = trigger { Some(label) } else { None };
        let result = self.history.lock().and_then(|_lock| {
            let mut take = || -> io::Result<_> {
                let found = self.update(trigger, scope, budget)?;
                if let Some(earlier) = &mut self.marker {
                    earlier.set(None)?;
                }
                self.marker = Some(Marker::create(&self.history, open_turn)?);
                Ok(found)
            };
            take().context("cannot take a checkpoint of the project")
        });
        // An open turn's marker stays on disk, as it would after a kill.
        result.inspect_err(|_| self.marker = None)
    }

    /// Updates the snapshot if a marker shows an open turn. The caller holds the history's lock.
    pub fn update_if_in_turn(
        &mut self,
        trigger: Trigger,
        scope: Option<&dyn Scope>,
        budget: u64,
    ) -> Result<()> {
        let mut work = || match (scope, marker::open_turn(&self.history)?) {
            (Some(scope), Some(_)) => self.update(trigger, scope, budget).map(drop),
            _ => Ok(()),
        };
        work().context("cannot compare the project with its checkpoint")
    }

    /// Removes the snapshot and its copies, unless another process still uses them.
    pub fn retire(&mut self, scope: &dyn Scope, budget: u64) -> Result<()> {
        let _lock = self.history.lock()?;
        (self.marker, self.watch) = (None, None);
        if marker::is_any_live(&self.history).unwrap_or(true) {
            return Ok(());
        }
        self.update_if_in_turn(Trigger::Last, Some(scope), budget)?;
        let remove = || {
            unless_missing(fs::remove_file(self.history.path(SNAPSHOT)))?;
            Objects::open(&self.history)?.retain(&Snapshot::default())
        };
        remove().context("cannot remove the old checkpoint")
    }

    /// How the project differs from the stored snapshot, which is not updated.
    pub fn changes_so_far(&self, scope: &dyn Scope) -> Result<Vec<Change>> {
        let _lock = self.history.lock()?;
        let compare = || -> io::Result<_> {
            let (objects, previous) = (Objects::open(&self.history)?, self.snapshot()?);
            let (git, max_entries) = (&self.git, self.max_entries);
            let walk =
                Walk { objects: &objects, scope, git, watch: None, budget: None, max_entries };
            let differences = previous.differences(&walk.run(&previous)?.0, &scope.roots());
            Ok(convert::changes(&objects, 0, &differences))
        };
        compare().context("cannot list the project's files")
    }

    /// A damaged snapshot counts as none: the next walk then starts afresh and records nothing.
    fn snapshot(&self) -> io::Result<Snapshot> {
        let bytes = unless_missing(fs::read(self.history.path(SNAPSHOT)))?;
        Ok(bytes.and_then(|bytes| Snapshot::decode(&bytes)).unwrap_or_default())
    }

    /// Walks the project and records a turn's changes. Also returns the oversized files.
    fn update(
        &mut self,
        trigger: Trigger,
        scope: &dyn Scope,
        budget: u64,
    ) -> io::Result<(Option<Record>, Vec<PathBuf>)> {
        let watch = match trigger {
            Trigger::BeforeTurn(_) | Trigger::AfterTurn(_) if !self.unwatchable => {
                self.watch = self.watch.take().or_else(Watch::new).and_then(Watch::reset);
                self.watch.as_ref()
            }
            _ => None,
        };
        let (history, git, max_entries) = (&self.history, &self.git, self.max_entries);
        let (objects, previous) = (Objects::open(history)?, self.snapshot()?);
        let copied = (trigger != Trigger::Last).then_some(budget);
        let walked = Walk { objects: &objects, scope, git, watch, budget: copied, max_entries }
            .run(&previous);
        self.unwatchable |= self.watch.take_if(|watch| watch.has_failed()).is_some();
        let (snapshot, too_large) = walked
            .inspect_err(|error| self.is_disabled = error.kind() == walk::TOO_MANY_ENTRIES)?;

        // Markers are read after the walk, since another process can open a turn without the lock.
        let turn = match trigger {
            Trigger::AfterUndo => None,
            Trigger::AfterTurn(label) if self.marker.is_some() => Some((Kind::Turn, label.clone())),
            Trigger::AfterTurn(label) => Some((Kind::UnfinishedTurn, label.clone())),
            _ => marker::open_turn(history)?.map(|label| (Kind::UnfinishedTurn, label)),
        };
        let mut record = None;
        if snapshot != previous {
            if let Some((kind, label)) = turn {
                let header = Header { kind, label, ..Header::default() };
                let snapshots = (&previous, &snapshot);
                record = convert::add_record(history, git, header, snapshots, &scope.roots())?;
            }
            write_whole(&history.path(SNAPSHOT), &snapshot.encode())?;
        }
        marker::remove_abandoned(history)?;
        if !snapshot.same_contents(&previous) {
            objects.retain(&snapshot)?;
            history.prune(budget)?;
        }
        Ok((record, too_large))
    }
}
