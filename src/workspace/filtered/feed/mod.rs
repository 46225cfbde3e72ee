//! The change feed: how the view learns of the host's changes, and passes them on to the box's
//! kernel. It knows nothing of the rules. `state/host_changes.rs` decides what each change means.

pub mod drafts;
mod replay;

use std::collections::{HashMap, HashSet};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fuser::{INodeNo, Notifier};
pub use replay::{Replay, Ticket, Urgency};
pub use rustix::fs::inotify::ReadFlags as EventFlags;

use super::disk::{self, Identity};
use super::inodes::{Name, NodeId};
use crate::base::host::inotify::{Inotify, Interest};
use crate::base::host::kernel::is_local;

#[derive(Default)]
pub struct ChangeFeed {
    /// `None` if the user has no inotify instances left. Nothing is cached then.
    inotify: Option<Arc<Inotify>>,
    directories: HashMap<i32, NodeId>,
    watches: HashMap<NodeId, i32>,
    /// The watches on git directories, which last whether or not the box goes there.
    git_watches: HashSet<i32>,
    has_reported_limit: bool,
    /// The cookie of a plain directory that the previous event moved away.
    plain_move: Option<u32>,
    notifier: Option<Notifier>,
    /// The files that the host has changed since the last barrier.
    touched: HashSet<NodeId>,
    own_write: Option<OwnWrite>,
    /// The name of the latest event that was put down to `own_write`.
    skipped: Option<Name>,
    log: Option<HostLog>,
    /// The files that the host has written, and that undo has yet to be told of.
    unreported: Vec<PathBuf>,
    /// Has another thread call `take_unreported`. `None` if there is no undo.
    wake_reporter: Option<Box<dyn Fn() + Send>>,
}

/// What the box is writing outside the state lock. Any thread may read the inotify events of that
/// write, and must not take them for the host's.
pub enum OwnWrite {
    File(NodeId, Identity),
    Draft(Name),
}

/// What the host has changed during the present mutation or survey. Other requests apply those
/// changes meanwhile, so the thread with the mutation lock does not see their events.
#[derive(Default)]
pub struct HostLog {
    /// The paths that were created, removed or renamed.
    pub renamed: Vec<PathBuf>,
    /// The directories that had an event, or got their watch.
    pub directories: HashSet<NodeId>,
}

impl ChangeFeed {
    pub fn new(wake_reporter: Option<Box<dyn Fn() + Send>>) -> Self {
        Self { inotify: Inotify::new().map(Arc::new), wake_reporter, ..Self::default() }
    }

    pub fn inotify(&self) -> Option<Arc<Inotify>> {
        self.inotify.clone()
    }

    /// Whether a barrier would find nothing to pass on.
    pub fn is_idle(&self) -> bool {
        self.touched.is_empty()
            && self.unreported.is_empty()
            && self.inotify.as_deref().is_none_or(Inotify::is_quiet)
    }

    pub fn is_watched(&self, directory: NodeId) -> bool {
        self.watches.contains_key(&directory)
    }

    pub fn watched_directories(&self) -> Vec<NodeId> {
        self.watches.keys().copied().collect()
    }

    pub fn directory_of(&self, watch: i32) -> Option<NodeId> {
        self.directories.get(&watch).copied()
    }

    pub fn is_git_watch(&self, watch: i32) -> bool {
        self.git_watches.contains(&watch)
    }

    fn add_watch(&self, directory: impl AsFd) -> Option<i32> {
        self.inotify.as_ref()?.watch(directory.as_fd(), Interest::Contents).ok()
    }

    /// Returns whether the directory could be watched.
    pub fn watch(&mut self, directory: NodeId, opened: impl AsFd) -> bool {
        self.log_change(directory, None);
        let Some(watch) = self.add_watch(opened) else { return false };
        // A directory that the host has moved has a new id, and the same watch.
        if let Some(former) = self.directories.insert(watch, directory) {
            self.watches.remove(&former);
        }
        self.watches.insert(directory, watch);
        true
    }

    /// For a directory that could not be watched. True only for the first that a limit explains.
    pub fn should_report_limit(&mut self, opened: impl AsFd) -> bool {
        rustix::fs::statfs(disk::proc_path(&opened)).is_ok_and(|found| is_local(&found))
            && disk::open(&opened, ".", rustix::fs::OFlags::DIRECTORY).is_ok()
            && !std::mem::replace(&mut self.has_reported_limit, true)
    }

    /// Returns whether the watch is new.
    pub fn watch_git_directory(&mut self, opened: impl AsFd) -> bool {
        self.add_watch(opened).is_some_and(|watch| self.git_watches.insert(watch))
    }

    /// The host's kernel has removed this watch.
    pub fn note_watch_ended(&mut self, watch: i32) {
        self.git_watches.remove(&watch);
        if let Some(directory) = self.directories.remove(&watch) {
            self.watches.remove(&directory);
        }
    }

    /// The box's kernel has forgotten this file.
    pub fn forget(&mut self, id: NodeId) {
        self.touched.remove(&id);
        let Some(watch) = self.watches.remove(&id) else { return };
        self.directories.remove(&watch);
        if let Some(inotify) = self.inotify.as_ref().filter(|_| !self.is_git_watch(watch)) {
            inotify.unwatch(watch);
        }
    }

    /// Takes the cookie of a plain directory that this event moves away, and returns the previous
    /// event's.
    pub fn swap_plain_move(&mut self, cookie: Option<u32>) -> Option<u32> {
        std::mem::replace(&mut self.plain_move, cookie)
    }

    pub fn set_notifier(&mut self, notifier: Option<Notifier>) {
        self.notifier = notifier;
    }

    /// The view sends only invalidations that wait for no kernel lock. A thread that waited for one
    /// when boxgate is killed would never end, so names and pages are left to the guest's replay.
    pub fn invalidate_attributes(&self, id: NodeId) {
        if let Some(notifier) = &self.notifier {
            _ = notifier.inval_inode(INodeNo(id), -1, 0);
        }
    }

    /// Makes the kernel ask again about a file's metadata and, for a directory, its entries.
    pub fn invalidate(&mut self, id: NodeId, is_directory: bool) {
        match &self.notifier {
            // This waits for no lock either, since no request holds a directory's pages.
            Some(notifier) if is_directory => _ = notifier.inval_inode(INodeNo(id), 0, 0),
            _ => self.invalidate_attributes(id),
        }
        self.mark_touched(id);
    }

    /// Puts all of a file into the kernel's pages. No request may be holding any of those.
    pub fn store_pages(&self, id: NodeId, contents: &[u8]) -> bool {
        self.notifier.as_ref().is_some_and(|it| it.store(INodeNo(id), 0, contents).is_ok())
    }

    pub fn mark_touched(&mut self, id: NodeId) {
        self.touched.insert(id);
    }

    /// The kernel ignores an invalidation for a file whose first lookup is still on its way to it,
    /// so a barrier repeats them.
    pub fn invalidate_touched(&mut self) {
        for id in std::mem::take(&mut self.touched) {
            self.invalidate_attributes(id);
        }
    }

    pub fn begin_own_write(&mut self, write: OwnWrite) {
        self.own_write = Some(write);
    }

    pub fn own_write(&self) -> Option<&OwnWrite> {
        self.own_write.as_ref()
    }

    pub fn note_skipped(&mut self, name: Name) {
        self.skipped = Some(name);
    }

    /// Returns the name of an event that was put down to the write, if there was any.
    pub fn end_own_write(&mut self) -> Option<Name> {
        self.own_write = None;
        self.skipped.take()
    }

    /// Starts a new log, or stops logging. Returns the log until now.
    pub fn reset_log(&mut self, is_logging: bool) -> HostLog {
        std::mem::replace(&mut self.log, is_logging.then(HostLog::default)).unwrap_or_default()
    }

    pub fn log_change(&mut self, directory: NodeId, renamed: Option<&Path>) {
        if let Some(log) = &mut self.log {
            log.directories.insert(directory);
            log.renamed.extend(renamed.map(Path::to_owned));
        }
    }

    /// Whether, by the log, the host has created, removed or renamed this path or a parent of it.
    pub fn has_host_renamed(&self, path: &Path) -> bool {
        self.log.iter().flat_map(|log| &log.renamed).any(|renamed| path.starts_with(renamed))
    }

    /// Undo is not told at once, because its own lock is taken for as long as it copies a file.
    pub fn report_to_undo(&mut self, path: &Path) {
        let Some(wake_reporter) = &self.wake_reporter else { return };
        if self.unreported.is_empty() {
            wake_reporter();
        }
        self.unreported.push(path.to_owned());
    }

    pub fn take_unreported(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.unreported)
    }
}
