//! Takes the box's entries out of the index and the reflogs, and leaves the user's.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use super::{Method, Planner, Step};
use crate::undo::disk;
use crate::undo::git::{self, Scratch, index, reflog};
use crate::undo::record::{Change, Node, ON_DISK, Version};

const MODE_OF_NEW_FILE: u32 = 0o644;

impl<'a> Planner<'a> {
    /// A file that git cannot read, as when the box has overwritten it, keeps its earlier plan.
    pub(super) fn merge_git_files(&mut self) -> io::Result<()> {
        for directory in &self.record.git_directories {
            let is_unmerged = |path: &&Path| {
                let is_open = self.plan.steps.get(*path).is_some_and(Step::changes_contents)
                    || self.plan.conflicts.contains_key(*path);
                is_open
                    && self.record.is_mergeable(path)
                    && self.record.git_file(path).is_some_and(|(of, _)| of == directory)
            };
            let mut files: BTreeSet<_> = self.changes.keys().copied().filter(is_unmerged).collect();
            if files.is_empty() {
                continue;
            }
            let scratch = self.scratch(directory)?;
            if let Some(index) = files.take(directory.join("index").as_path())
                && let Err(error) = self.merge_index(&scratch, index)
                && error.kind() == io::ErrorKind::StorageFull
            {
                return Err(error);
            }
            self.merge_reflogs(&scratch, files);
        }
        Ok(())
    }

    pub(super) fn scratch(&self, git_directory: &Path) -> io::Result<Scratch<'a>> {
        Scratch::new(self.git, git_directory, &self.contents.history.folder(self.record.number))
    }

    /// The user's `git gc` may have removed objects that only the record uses.
    pub(super) fn missing<'o>(
        &self,
        scratch: &Scratch,
        objects: impl Iterator<Item = &'o str>,
    ) -> BTreeSet<String> {
        if self.lacks_objects {
            BTreeSet::new()
        } else {
            scratch.missing(objects).unwrap_or_default()
        }
    }

    fn merge_index(&mut self, scratch: &Scratch, path: &Path) -> io::Result<()> {
        let entries = |node: &Node| {
            let bytes = self.contents.read(path, node).ok_or(io::ErrorKind::NotFound)?;
            index::entries(scratch, bytes.as_deref())
        };
        let bytes = disk::read(path);
        let now = index::entries(scratch, bytes.as_deref())?;
        let (mut wanted, changes) = (now.clone(), &self.changes[path]);
        for Change { before, after, .. } in changes.iter().rev().filter(|it| !it.is_noop()) {
            let (before, after) = (entries(before)?, entries(after)?);
            for name in index::differing(&before, &after) {
                if wanted.get(name) == after.get(name) {
                    index::copy_entry(&mut wanted, &before, name);
                } else {
                    self.conflicting_indexes.insert(path.to_owned());
                }
            }
        }
        let arriving: Vec<_> = index::differing(&now, &wanted).into_iter().cloned().collect();
        let blobs = |name| index::blobs(wanted.get(name).map_or(&[][..], Vec::as_slice));
        let missing = self.missing(scratch, arriving.iter().flat_map(blobs));
        let lost: Vec<_> =
            arriving.iter().filter(|it| blobs(it).any(|it| missing.contains(it))).collect();
        for name in &lost {
            index::copy_entry(&mut wanted, &now, name);
        }

        let is_exact = lost.is_empty() && !self.plan.conflicts.contains_key(path);
        if wanted.is_empty() && self.was_created(path) {
            self.write_merged(path, None);
        } else if wanted == now && (bytes.is_some() || !is_exact) {
            self.write_merged(path, bytes);
        } else if !is_exact {
            let merged = index::rewrite(scratch, bytes.as_deref(), &now, &wanted)?;
            self.write_merged(path, Some(merged));
        }
        if !lost.is_empty() {
            self.plan.not_kept.insert(path.to_owned());
        }
        Ok(())
    }

    fn merge_reflogs<'p>(&mut self, scratch: &Scratch, paths: BTreeSet<&'p Path>) {
        let merge = |path: &'p Path| {
            let read = |node| self.contents.read(path, node).map(Option::unwrap_or_default);
            let now = disk::read(path).unwrap_or_default();
            let mut wanted = now.clone();
            for Change { before, after, .. } in
                self.changes[path].iter().rev().filter(|it| !it.is_noop())
            {
                wanted = reflog::take_back(&read(before)?, &read(after)?, &wanted);
            }
            Some((path, now, wanted))
        };
        let logs: Vec<_> = paths.into_iter().filter_map(merge).collect();
        let arriving = logs.iter().flat_map(|(_, now, wanted)| reflog::lacking(wanted, now));
        let missing = self.missing(scratch, arriving.flat_map(reflog::objects));
        for (path, _, wanted) in &logs {
            let has_missing =
                reflog::lines(wanted).flat_map(reflog::objects).any(|it| missing.contains(it));
            if has_missing || self.plan.conflicts.contains_key(*path) {
                let repaired = reflog::repair(wanted, &missing);
                if path.ends_with(git::refs::STASH)
                    && !reflog::lacking(wanted, &repaired).is_empty()
                {
                    self.plan.not_kept.insert(path.to_path_buf());
                }
                let is_gone =
                    repaired.is_empty() && (self.was_created(path) || !disk::exists(path));
                self.write_merged(path, (!is_gone).then_some(repaired));
            }
        }
    }

    /// Replaces the plan for a git file: it gets these bytes, or with `None` is removed.
    pub(super) fn write_merged(&mut self, path: &Path, bytes: Option<Vec<u8>>) {
        self.plan.conflicts.remove(path);
        self.plan.steps.remove(path);
        let from = self.planned(path);
        if disk::read(path) == bytes {
            return;
        }
        let step = match bytes {
            None => Step::removal(from),
            Some(bytes) => {
                let size = bytes.len() as u64;
                let version = Version { id: ON_DISK, inode: 0, size, modified: 0, hash: None };
                let mode = from.version().and(from.mode()).unwrap_or(MODE_OF_NEW_FILE);
                Step { from, to: Node::File { version, mode }, method: Method::Merge(bytes) }
            }
        };
        self.plan.steps.insert(path.to_owned(), step);
    }

    /// The bytes that a file will have after the undo.
    pub(super) fn planned_bytes(&self, path: &Path) -> Option<Vec<u8>> {
        match self.plan.steps.get(path) {
            Some(Step { method: Method::Merge(bytes), .. }) => Some(bytes.clone()),
            Some(Step { to, method: Method::Replace | Method::Overwrite, .. }) => {
                let version = to.version()?;
                let source = self.plan.sources.get(&version.id).cloned();
                disk::read(&self.contents.copy(version).or(source)?)
            }
            Some(Step { method: Method::SetMode, .. }) | None => disk::read(path),
        }
    }
}
