//! Takes a snapshot, reading only the files whose status changed since the last one.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Scope;
use super::objects::Objects;
use super::snapshot::{Content, Entry, Node, Snapshot, Stamp, find};
use super::watch::Watch;
use crate::base::host::files::open_regular_without_links;
use crate::base::host::git::Git;
use crate::base::host::walk;
use crate::undo::areas;
use crate::undo::disk::{self, Status, footprint};
use crate::undo::record::{self, Time};
use crate::workspace::Access;

pub const TOO_MANY_ENTRIES: io::ErrorKind = io::ErrorKind::OutOfMemory;
const MAX_DEPTH: usize = 128;
/// Larger files are copied last, so that they cannot take the room of source code.
const LARGE_BYTES: u64 = 16 << 20;
const UNKNOWN: Node = Node::Unsaved { size: 0, modified: 0 };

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
    bytes_left: AtomicU64,
    entries_left: AtomicU64,
}

/// Subtracts `amount` if that much is left, and returns whether it did.
fn take(left: &AtomicU64, amount: u64) -> bool {
    left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(amount)).is_ok()
}

impl Walk<'_> {
    /// Returns the snapshot, and the files left out of it for their size.
    pub fn run(&self, previous: &Snapshot) -> io::Result<(Snapshot, Vec<PathBuf>)> {
        let held = previous.nodes().map(Node::footprint).sum();
        let progress = Progress {
            walk: self,
            previous,
            started: disk::now(),
            bytes_left: self.budget.map_or(u64::MAX, |it| it.saturating_sub(held)).into(),
            entries_left: self.max_entries.into(),
        };
        let listings = walk::breadth_first(self.scope.roots(), MAX_DEPTH, |folder| {
            let Some(listing) = progress.list(folder)? else { return Ok((None, Vec::new())) };
            let folders = listing.iter().filter(|entry| entry.node.is_directory());
            let deeper = folders.map(|entry| folder.join(&entry.name)).collect();
            Ok((Some((folder.to_owned(), listing)), deeper))
        })?;
        let mut snapshot = Snapshot(listings.into_iter().flatten().collect());
        let too_large = progress.copy_large_files(&mut snapshot)?;
        Ok((snapshot, too_large))
    }
}

impl Progress<'_> {
    /// What the snapshot records of a folder's entries. `None` if the folder cannot be opened.
    fn list(&self, folder: &Path) -> io::Result<Option<Vec<Entry>>> {
        let Walk { scope, watch, max_entries, .. } = *self.walk;
        let opened = match walk::open(folder) {
            Err(error) if disk::is_out_of_reach(&error) => return Ok(None),
            opened => opened?,
        };
        // The watch starts before the listing, so that no change falls between the two.
        if let Some(watch) = watch {
            watch.add_directory(opened.as_fd());
        }
        let mut entries = walk::list(&opened, || match take(&self.entries_left, 1) {
            true => Ok(()),
            false => {
                Err(io::Error::new(TOO_MANY_ENTRIES, format!("it has over {max_entries} files")))
            }
        })?;
        entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        entries.dedup_by(|one, other| one.name == other.name);

        let earlier = self.previous.0.get(folder);
        let is_surely_visible = scope.surely_visible_in(folder);
        let examine = |walk::Entry { name, .. }| -> io::Result<Entry> {
            let status = match Status::at(&opened, &name) {
                // The entry was listed a moment ago, so it must not be recorded as absent.
                Err(error) if disk::is_out_of_reach(&error) => {
                    return Ok(Entry { name, node: UNKNOWN, stamp: None });
                }
                status => status?,
            };
            let (path, is_directory) = (folder.join(&name), status.node.is_directory());
            let known = earlier.and_then(|earlier| find(earlier, &name));
            let is_in_scope = !is_directory && is_surely_visible(&path)
                || match scope.access(&path, is_directory) {
                    Access::Visible => true,
                    // A box that makes a repository also makes its config and hooks, which undo
                    // must remove. So protected entries count in a folder that is new.
                    Access::ReadOnly => earlier.is_none() && !self.previous.0.is_empty(),
                    Access::Hidden => false,
                };
            if !is_in_scope || is_directory && self.is_rebuildable(&path, known) {
                return Ok(Entry { name, node: Node::Excluded, stamp: None });
            }
            // A write through another hard link is not reported to this directory's watch.
            if let Some(watch) = watch.filter(|_| status.links > 1 && !is_directory) {
                watch.add_file(opened.as_fd(), &name);
            }
            let (node, stamp) = self.describe(&path, &status, known)?;
            Ok(Entry { name, node, stamp })
        };
        entries.into_iter().map(examine).collect::<io::Result<_>>().map(Some)
    }

    /// Whether to leave this folder out as build output or dependencies. A folder that the previous
    /// snapshot had stays in, whatever a turn has put in it or beside it.
    fn is_rebuildable(&self, folder: &Path, known: Option<&Entry>) -> bool {
        let looks_so =
            || !folder.iter().any(|name| name == ".git") && areas::looks_rebuildable(folder);
        match known.map(|entry| entry.node) {
            Some(Node::Directory { .. }) => false,
            Some(Node::Excluded) => looks_so(),
            _ => looks_so() && !areas::is_tracked(self.walk.git, folder),
        }
    }

    fn describe(
        &self,
        path: &Path,
        status: &Status,
        known: Option<&Entry>,
    ) -> io::Result<(Node, Option<Stamp>)> {
        let (version, mode) = match &status.node {
            record::Node::File { version, mode } => (version, *mode),
            record::Node::Directory { mode } => return Ok((Node::Directory { mode: *mode }, None)),
            record::Node::Link { target } => {
                let target = target.as_os_str().as_encoded_bytes();
                let is_known = |it: &Content| it.hash == crate::base::config::sha256(target);
                let known = known.and_then(|entry| entry.node.content()).filter(is_known);
                let target = known.map_or_else(|| self.walk.objects.save(target), Ok)?;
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

    fn copy(
        &self,
        path: &Path,
        (size, modified, mode): (u64, Time, u32),
        known: Option<&Entry>,
    ) -> io::Result<Node> {
        let growth = footprint(size).saturating_sub(known.map_or(0, |it| it.node.footprint()));
        let content = match self.walk.budget {
            _ if !take(&self.bytes_left, growth) => Err(io::ErrorKind::StorageFull.into()),
            Some(_) => open_regular_without_links(path)
                .and_then(|it| self.walk.objects.save(it.take(size))),
            None => disk::hash(path).map(|hash| Content { hash, size }),
        };
        match content {
            Ok(content) => Ok(Node::File { content, mode }),
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                Ok(Node::TooLarge { size, modified, mode })
            }
            // The file has been replaced by something else meanwhile, or may not be read.
            Err(error) if disk::is_out_of_reach(&error) || error.raw_os_error().is_none() => {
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

    use super::*;
    use crate::undo::tests::Project;

    #[test]
    fn a_folder_that_can_be_listed_but_not_entered_stops_no_snapshot() {
        let project = Project::with(&["a/b"]);
        let (root, tracker) = (project.root(), project.open());
        let (objects, git) = (&Objects::open(&tracker.history).unwrap(), &tracker.git);
        let set_mode = |mode| fs::set_permissions(&root, fs::Permissions::from_mode(mode)).unwrap();
        let snapshot = || {
            // Root ignores modes, so this thread gives up that right.
            let mut own = capabilities(None).unwrap();
            own.effective = CapabilitySet::empty();
            set_capabilities(None, own).unwrap();
            let walk =
                Walk { objects, scope: &project, git, watch: None, budget: None, max_entries: 9 };
            walk.run(&Snapshot::default())
        };
        set_mode(0o400);
        let walked = std::thread::scope(|threads| threads.spawn(snapshot).join().unwrap());
        set_mode(0o700);
        assert_eq!(walked.unwrap().0.0[&root][0].node, UNKNOWN);
    }
}
