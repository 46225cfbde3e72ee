//! Takes a snapshot, reading only the files whose status changed since the last one.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Scope;
use super::objects::Objects;
use super::snapshot::{Content, Entry, Node, Side, Snapshot, Stamp, find};
use super::watch::Watch;
use crate::base::host::git::Git;
use crate::base::host::walk::{self, Directory, Visitor};
use crate::undo::areas;
use crate::undo::disk::{self, Status, footprint};
use crate::undo::record::{self, Time};
use crate::undo::tracker::lock;
use crate::workspace::Access;

pub const TOO_MANY_ENTRIES: io::ErrorKind = io::ErrorKind::OutOfMemory;
const MAX_DEPTH: usize = 128;
/// Larger files are copied last, so that they cannot take the room of source code.
const LARGE_BYTES: u64 = 16 << 20;
const UNKNOWN: Node = Node::Unsaved { size: 0, modified: 0 };

/// An amount that the walk's threads draw on.
struct SharedBudget(AtomicU64);

impl SharedBudget {
    fn take(&self, amount: u64) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(amount)).is_ok()
    }
}

pub struct Walk<'a> {
    pub objects: &'a Objects,
    pub scope: &'a dyn Scope,
    pub git: &'a Git,
    pub watch: Option<&'a Watch>,
    /// How many bytes the copies may take. With `None`, files are only hashed.
    pub budget: Option<u64>,
    pub max_entries: u64,
}

/// What the threads of one walk share.
struct Progress<'a> {
    walk: &'a Walk<'a>,
    previous: &'a Snapshot,
    started: Time,
    bytes: SharedBudget,
    entries: SharedBudget,
    /// The paths that were listed, and then removed before the walk could read them.
    vanished: Mutex<Vec<PathBuf>>,
}

/// One thread's share of a walk.
struct Worker<'a> {
    progress: &'a Progress<'a>,
    listings: Vec<(PathBuf, Vec<Entry>)>,
}

/// What the walk keeps for a directory that it could open.
struct Folder<'a> {
    opened: OwnedFd,
    /// Its entries in the previous snapshot.
    known: Option<&'a Vec<Entry>>,
    is_surely_visible: Box<dyn Fn(&Path) -> bool + 'a>,
    listing: Vec<Entry>,
}

impl<'a> Visitor for Worker<'a> {
    type State = Option<Folder<'a>>;
    type Error = io::Error;

    fn enter(&mut self, at: Directory, folder: &mut Self::State) -> walk::Listing {
        let Progress { walk: Walk { watch, scope, max_entries, .. }, previous, .. } = self.progress;
        let opened = match walk::open(at.path) {
            Err(error) if self.progress.skips(at.path, &error) => return Ok(Vec::new()),
            opened => opened?,
        };
        // The watch starts before the listing, so that no change falls between the two.
        if let Some(watch) = watch {
            watch.add_directory(opened.as_fd());
        }
        let mut entries = walk::list(&opened, || {
            if self.progress.entries.take(1) {
                return Ok(());
            }
            Err(io::Error::new(TOO_MANY_ENTRIES, format!("it has over {max_entries} files")))
        })?;
        entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        entries.dedup_by(|one, other| one.name == other.name);
        *folder = Some(Folder {
            opened,
            known: previous.0.get(at.path),
            is_surely_visible: scope.surely_visible_in(at.path),
            listing: Vec::with_capacity(entries.len()),
        });
        Ok(entries)
    }

    fn visit(
        &mut self,
        path: &Path,
        entry: &walk::Entry,
        folder: &mut Self::State,
    ) -> io::Result<Option<Self::State>> {
        let Some(folder) = folder else { return Ok(None) };
        let (node, stamp) = self.progress.examine(folder, path, &entry.name)?;
        folder.listing.push(Entry { name: entry.name.clone(), node, stamp });
        Ok(node.is_directory().then(Self::State::default))
    }

    fn leave(&mut self, path: &Path, folder: Self::State, _: Option<&mut Self::State>) {
        self.listings.extend(folder.map(|folder| (path.to_owned(), folder.listing)));
    }
}

impl Walk<'_> {
    /// Returns the snapshot, and the files left out of it for their size.
    pub fn run(&self, previous: &Snapshot) -> io::Result<(Snapshot, Vec<PathBuf>)> {
        let held = previous.nodes().map(Node::footprint).sum();
        let progress = Progress {
            walk: self,
            previous,
            started: disk::now(),
            bytes: SharedBudget(self.budget.map_or(u64::MAX, |it| it.saturating_sub(held)).into()),
            entries: SharedBudget(self.max_entries.into()),
            vanished: Mutex::default(),
        };
        let new_worker = || Worker { progress: &progress, listings: Vec::new() };
        let mut snapshot = Snapshot::default();
        for worker in walk::breadth_first(self.scope.roots(), MAX_DEPTH, new_worker)? {
            snapshot.0.extend(worker.listings);
        }
        let too_large = progress.copy_large_files(&mut snapshot)?;
        // Recorded as unknown, such a path would lose its copy, and no undo could bring it back. This
        // way the next walk finds it removed.
        lock(&progress.vanished).iter().for_each(|path| snapshot.carry_over(previous, path));
        Ok((snapshot, too_large))
    }
}

impl Progress<'_> {
    /// Whether the walk goes on without this path. Notes the path if it has vanished.
    fn skips(&self, path: &Path, error: &io::Error) -> bool {
        if disk::is_gone(error) {
            lock(&self.vanished).push(path.to_owned());
        }
        disk::is_out_of_reach(error)
    }

    /// What the snapshot records of one entry.
    fn examine(&self, folder: &Folder, path: &Path, name: &OsStr) -> io::Result<Side> {
        let status = match Status::at(&folder.opened, name) {
            // The entry was listed a moment ago, so it must not be recorded as absent.
            Err(error) if self.skips(path, &error) => return Ok((UNKNOWN, None)),
            status => status?,
        };
        let is_directory = status.node.is_directory();
        let known = folder.known.and_then(|known| find(known, name));
        let is_in_scope = !is_directory && (folder.is_surely_visible)(path)
            || match self.walk.scope.access(path, is_directory) {
                Access::Visible => true,
                // A box that makes a repository also makes its config and hooks, which undo must
                // remove. So protected entries count in a folder that is new.
                Access::ReadOnly => folder.known.is_none() && !self.previous.0.is_empty(),
                Access::Hidden if is_gits_lock(path) => return self.describe_lock(&status),
                Access::Hidden => false,
            };
        if !is_in_scope || is_directory && self.is_rebuildable(path, known) {
            return Ok((Node::Excluded, None));
        }
        // A write through another hard link is not reported to this directory's watch.
        if let Some(watch) = self.walk.watch.filter(|_| status.links > 1 && !is_directory) {
            watch.add_file(folder.opened.as_fd(), name);
        }
        self.describe(path, &status, known)
    }

    /// Whether to leave this folder out as build output or dependencies. A folder that the previous
    /// snapshot had stays in, whatever a turn has put in it or beside it.
    fn is_rebuildable(&self, folder: &Path, known: Option<&Entry>) -> bool {
        let looks_so = || !areas::is_in_dot_git(folder) && areas::looks_rebuildable(folder);
        match known.map(|entry| entry.node) {
            Some(Node::Directory { .. }) => false,
            Some(Node::Excluded) => looks_so(),
            _ => looks_so() && !areas::is_tracked(self.walk.git, folder),
        }
    }

    fn describe(&self, path: &Path, status: &Status, known: Option<&Entry>) -> io::Result<Side> {
        let (version, mode) = match &status.node {
            record::Node::File { version, mode } => (version, *mode),
            record::Node::Directory { mode } => return Ok((Node::Directory { mode: *mode }, None)),
            record::Node::Link { target } => {
                let target = target.as_os_str().as_encoded_bytes();
                let is_known = |it: &Content| it.hash == crate::base::config::sha256(target);
                let known = known.and_then(|entry| entry.node.content()).filter(is_known);
                let target = known.map_or_else(|| self.walk.objects.save_bytes(target), Ok)?;
                return Ok((Node::Link { target }, None));
            }
            _ => return Ok((UNKNOWN, None)),
        };
        let record::Version { inode, size, modified, .. } = *version;
        let stamp = Stamp { inode, size, modified, changed: status.changed };
        let node = match known {
            Some(known) if known.stamp == Some(stamp) => known.node,
            _ if size > LARGE_BYTES => Node::TooLarge { size, modified, mode },
            _ => self.copy(path, (size, modified, mode), known)?,
        };
        Ok((node, Some(stamp.settled(self.started))))
    }

    /// A git that is killed leaves `config.lock`, which would stop the user's git until undo removes
    /// it. The file is hidden, since it may hold a token, so it is listed and never read.
    fn describe_lock(&self, status: &Status) -> io::Result<(Node, Option<Stamp>)> {
        let record::Node::File { version, mode } = &status.node else {
            return Ok((Node::Excluded, None));
        };
        let record::Version { inode, size, modified, .. } = *version;
        let node = match size {
            0 => Node::File { content: self.walk.objects.save_bytes(&[])?, mode: *mode },
            _ => Node::Unsaved { size, modified },
        };
        let stamp = Stamp { inode, size, modified, changed: status.changed };
        Ok((node, Some(stamp.settled(self.started))))
    }

    fn copy(
        &self,
        path: &Path,
        (size, modified, mode): (u64, Time, u32),
        known: Option<&Entry>,
    ) -> io::Result<Node> {
        let growth = footprint(size).saturating_sub(known.map_or(0, |it| it.node.footprint()));
        let too_large = Node::TooLarge { size, modified, mode };
        let content = match self.walk.budget {
            _ if !self.bytes.take(growth) => return Ok(too_large),
            Some(_) => self.walk.objects.save_file(path, size),
            None => disk::hash(path).map(|hash| Content { hash, size }),
        };
        match content {
            Ok(content) => Ok(Node::File { content, mode }),
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(too_large),
            // The file has been replaced by something else meanwhile, or may not be read.
            Err(error) if self.skips(path, &error) || error.raw_os_error().is_none() => {
                Ok(Node::Unsaved { size, modified })
            }
            Err(error) => Err(error),
        }
    }

    /// Copies the files that the walk put off, smallest first. Returns those that do not fit.
    fn copy_large_files(&self, snapshot: &mut Snapshot) -> io::Result<Vec<PathBuf>> {
        let mut waiting = Vec::new();
        for (folder, listing) in snapshot.0.iter_mut().filter(|_| self.walk.budget.is_some()) {
            for entry in listing {
                if let Node::TooLarge { size, modified, mode } = entry.node {
                    waiting.push(((size, modified, mode), folder, entry));
                }
            }
        }
        waiting.sort_by_key(|(file, ..)| *file);
        let mut left_out = Vec::new();
        for (file, folder, entry) in waiting {
            let known = self.previous.0.get(folder).and_then(|known| find(known, &entry.name));
            let path = folder.join(&entry.name);
            entry.node = self.copy(&path, file, known)?;
            left_out.extend(matches!(entry.node, Node::TooLarge { .. }).then_some(path));
        }
        left_out.sort();
        Ok(left_out)
    }
}

fn is_gits_lock(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "lock") && areas::is_in_dot_git(path)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

    use super::*;
    use crate::undo::tests::Project;

    #[test]
    fn a_folder_that_can_be_listed_but_not_entered_stops_no_snapshot() {
        let project = Project::with(&["a/b"]);
        let (root, tracker) = (project.root(), project.open());
        let (objects, git) = (&Objects::open(&tracker.history).unwrap(), &tracker.git);
        let snapshot = || {
            // Root ignores modes, so this thread gives up that right.
            let mut own = capabilities(None).unwrap();
            own.effective = CapabilitySet::empty();
            set_capabilities(None, own).unwrap();
            let walk =
                Walk { objects, scope: &project, git, watch: None, budget: None, max_entries: 9 };
            walk.run(&Snapshot::default())
        };
        project.set_mode(&root, 0o400);
        let walked = std::thread::scope(|threads| threads.spawn(snapshot).join().unwrap());
        project.set_mode(&root, 0o700);
        assert_eq!(walked.unwrap().0.0[&root][0].node, UNKNOWN);
    }
}
