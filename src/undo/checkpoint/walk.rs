//! Takes a snapshot, reading only the files whose status changed since the last one.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{io, thread};

use super::Scope;
use super::objects::Objects;
use super::snapshot::{Content, Entry, Node, Snapshot, Stamp, find};
use super::watch::Watch;
use crate::base::host::git::Git;
use crate::undo::areas;
use crate::undo::disk::{self, Status, footprint};
use crate::undo::record::{self, Time};
use crate::workspace::Access;

pub const TOO_MANY_ENTRIES: io::ErrorKind = io::ErrorKind::OutOfMemory;
const DEPTH: usize = 128;
const THREADS: usize = 8;
/// Larger files are copied last, so that they cannot take the room of source code.
const LARGE_BYTES: u64 = 16 << 20;

/// An amount that the walk's threads draw on.
struct Allowance(AtomicU64);

impl Allowance {
    fn take(&self, amount: u64) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(amount)).is_ok()
    }
}

pub struct Walk<'a> {
    pub objects: &'a Objects,
    pub scope: &'a dyn Scope,
    pub git: &'a Git,
    pub watch: Option<&'a Watch>,
    /// The room for copies. Without any, files are only hashed.
    pub budget: Option<u64>,
    pub max_entries: u64,
}

/// What the threads of one walk share.
struct Progress<'a> {
    previous: &'a Snapshot,
    started: Time,
    bytes: Allowance,
    entries: Allowance,
}

#[derive(Default)]
struct Found {
    listings: Vec<(PathBuf, Vec<Entry>)>,
    deeper: Vec<PathBuf>,
}

impl Walk<'_> {
    /// Returns the snapshot, and the files left out of it for their size.
    pub fn run(&self, previous: &Snapshot) -> io::Result<(Snapshot, Vec<PathBuf>)> {
        let held = previous.nodes().map(Node::footprint).sum();
        let progress = Progress {
            previous,
            started: disk::now(),
            bytes: Allowance(self.budget.map_or(u64::MAX, |it| it.saturating_sub(held)).into()),
            entries: Allowance(self.max_entries.into()),
        };
        let threads = thread::available_parallelism().map_or(1, |count| count.get().min(THREADS));
        let (mut snapshot, mut level) = (Snapshot::default(), self.scope.roots());
        for _ in 0..DEPTH {
            for found in self.visit_all(&std::mem::take(&mut level), threads, &progress)? {
                snapshot.0.extend(found.listings);
                level.extend(found.deeper);
            }
        }
        let too_large = self.copy_large_files(&mut snapshot, &progress)?;
        Ok((snapshot, too_large))
    }

    fn visit_all(
        &self,
        level: &[PathBuf],
        threads: usize,
        progress: &Progress,
    ) -> io::Result<Vec<Found>> {
        let next = AtomicUsize::new(0);
        let work = || {
            let mut found = Found::default();
            while let Some(path) = level.get(next.fetch_add(1, Relaxed)) {
                self.visit(path, progress, &mut found)?;
            }
            Ok(found)
        };
        thread::scope(|threads_scope| {
            let helpers: Vec<_> = (1..threads.min(level.len()))
                .filter_map(|_| thread::Builder::new().spawn_scoped(threads_scope, work).ok())
                .collect();
            let joined = helpers.into_iter().map(|helper| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            std::iter::once(work()).chain(joined).collect()
        })
    }

    fn visit(&self, folder: &Path, progress: &Progress, found: &mut Found) -> io::Result<()> {
        let directory = match disk::open_directory(folder) {
            Err(error) if disk::is_out_of_reach(&error) => return Ok(()),
            opened => opened?,
        };
        // Armed before the listing, so that no change falls between the two.
        if let Some(watch) = self.watch {
            watch.add_directory(directory.as_fd());
        }
        let known = progress.previous.0.get(folder);
        // A box that makes a repository also makes its config and hooks, which undo must remove.
        let is_new = known.is_none() && !progress.previous.0.is_empty();
        let is_surely_visible = self.scope.surely_visible_in(folder);
        let mut listing = self.names(&directory, progress)?;
        for entry in &mut listing {
            let status = match Status::at(&directory, &entry.name) {
                // It was there a moment ago, so it must not pass for absent.
                Err(error) if disk::is_out_of_reach(&error) => continue,
                status => status?,
            };
            let (path, is_directory) = (folder.join(&entry.name), status.node.is_directory());
            let known = known.and_then(|known| find(known, &entry.name));
            let is_covered = !is_directory && is_surely_visible(&path)
                || match self.scope.access(&path, is_directory) {
                    Access::Visible => true,
                    Access::ReadOnly => is_new,
                    Access::Hidden => false,
                };
            if !is_covered || is_directory && self.is_rebuildable(&path, known) {
                entry.node = Node::Excluded;
                continue;
            }
            // A write through another of its names is not reported to this directory.
            if let Some(watch) = self.watch.filter(|_| status.links > 1 && !is_directory) {
                watch.add_file(directory.as_fd(), &entry.name);
            }
            (entry.node, entry.stamp) = self.describe(&path, &status, known, progress)?;
            found.deeper.extend(is_directory.then_some(path));
        }
        found.listings.push((folder.to_owned(), listing));
        Ok(())
    }

    /// Sorted, and not yet looked at.
    fn names(&self, directory: &OwnedFd, progress: &Progress) -> io::Result<Vec<Entry>> {
        let mut listing = Vec::new();
        for name in disk::names(directory)? {
            if !progress.entries.take(1) {
                let what = format!("it has over {} files", self.max_entries);
                return Err(io::Error::new(TOO_MANY_ENTRIES, what));
            }
            listing.push(Entry {
                name: name?,
                node: Node::Unsaved { size: 0, modified: 0 },
                stamp: None,
            });
        }
        listing.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        listing.dedup();
        Ok(listing)
    }

    /// A folder that was covered stays so, whatever a turn has put in it or beside it.
    fn is_rebuildable(&self, folder: &Path, known: Option<&Entry>) -> bool {
        let looks_so =
            || !folder.iter().any(|name| name == ".git") && areas::looks_rebuildable(folder);
        match known.map(|entry| entry.node) {
            Some(Node::Directory { .. }) => false,
            Some(Node::Excluded) => looks_so(),
            _ => looks_so() && !areas::is_tracked(self.git, folder),
        }
    }

    fn describe(
        &self,
        path: &Path,
        status: &Status,
        known: Option<&Entry>,
        progress: &Progress,
    ) -> io::Result<(Node, Option<Stamp>)> {
        let (version, mode) = match &status.node {
            record::Node::File { version, mode } => (version, *mode),
            record::Node::Directory { mode } => return Ok((Node::Directory { mode: *mode }, None)),
            record::Node::Link { target } => {
                let target = target.as_os_str().as_encoded_bytes();
                let is_known = |it: &Content| it.hash == crate::base::config::sha256(target);
                let known = known.and_then(|entry| entry.node.content()).filter(is_known);
                let target = known.map_or_else(|| self.objects.save_bytes(target), Ok)?;
                return Ok((Node::Link { target }, None));
            }
            _ => return Ok((Node::Unsaved { size: 0, modified: 0 }, None)),
        };
        let record::Version { inode, size, modified, .. } = *version;
        let stamp = Stamp { inode, size, modified, changed: status.changed };
        let node = match known {
            Some(known) if known.stamp == Some(stamp) => known.node,
            _ if size > LARGE_BYTES => Node::TooLarge { size, modified, mode },
            _ => self.copy(path, (size, modified, mode), known, progress)?,
        };
        Ok((node, Some(stamp.settled(progress.started))))
    }

    fn copy(
        &self,
        path: &Path,
        (size, modified, mode): (u64, Time, u32),
        known: Option<&Entry>,
        progress: &Progress,
    ) -> io::Result<Node> {
        let growth = footprint(size).saturating_sub(known.map_or(0, |it| it.node.footprint()));
        let content = match self.budget {
            _ if !progress.bytes.take(growth) => {
                return Ok(Node::TooLarge { size, modified, mode });
            }
            Some(_) => self.objects.save_file(path, size),
            None => disk::hash(path).map(|hash| Content { hash, size }),
        };
        match content {
            Ok(content) => Ok(Node::File { content, mode }),
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                Ok(Node::TooLarge { size, modified, mode })
            }
            // It has become something else meanwhile, or may not be read.
            Err(error) if disk::is_out_of_reach(&error) || error.raw_os_error().is_none() => {
                Ok(Node::Unsaved { size, modified })
            }
            Err(error) => Err(error),
        }
    }

    /// Smallest first. Returns those that do not fit.
    fn copy_large_files(
        &self,
        snapshot: &mut Snapshot,
        progress: &Progress,
    ) -> io::Result<Vec<PathBuf>> {
        let mut waiting = Vec::new();
        for (folder, listing) in snapshot.0.iter_mut().filter(|_| self.budget.is_some()) {
            for entry in listing {
                if let Node::TooLarge { size, modified, mode } = entry.node {
                    waiting.push(((size, modified, mode), folder, entry));
                }
            }
        }
        waiting.sort_by_key(|(file, ..)| *file);
        let mut left_out = Vec::new();
        for (file, folder, entry) in waiting {
            let known = progress.previous.0.get(folder).and_then(|known| find(known, &entry.name));
            let path = folder.join(&entry.name);
            entry.node = self.copy(&path, file, known, progress)?;
            left_out.extend(matches!(entry.node, Node::TooLarge { .. }).then_some(path));
        }
        left_out.sort();
        Ok(left_out)
    }
}
