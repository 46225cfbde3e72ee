//! Keeps a repository valid where restoring each file on its own would break it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::{Planner, Step};
use crate::undo::disk::{self, Status};
use crate::undo::git::GitFile;

/// While one of these is in a git directory, a command waits there to be continued.
const OPERATIONS: [&str; 6] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "sequencer"];

impl Planner<'_> {
    /// The objects that the box added stay, so they must not fail `git fsck`.
    pub(super) fn keep_objects_valid(&mut self) -> io::Result<()> {
        for directory in &self.record.git_directories {
            if !self.was_created(directory) {
                self.remove_invalid_objects(directory)?;
                self.keep_shallow_commits(directory)?;
            }
        }
        Ok(())
    }

    /// Removes new files that are named like objects but that git cannot read.
    fn remove_invalid_objects(&mut self, directory: &Path) -> io::Result<()> {
        let is_new_object = |path: &&Path| {
            self.record.git_file(path) == Some((directory, GitFile::Object))
                && self.was_created(path)
        };
        let loose = |path: &Path| {
            let name =
                path.strip_prefix(directory.join("objects")).ok()?.to_str()?.replace('/', "");
            let node = Status::of(path).ok()?.node;
            node.version().map(|_| (name, path.to_owned(), node))
        };
        let new: Vec<_> =
            self.changes.keys().copied().filter(is_new_object).filter_map(loose).collect();
        if new.is_empty() {
            return Ok(());
        }
        let unreadable =
            self.missing(&self.scratch(directory)?, new.iter().map(|it| it.0.as_str()));
        for (_, path, from) in new.into_iter().filter(|it| unreadable.contains(&it.0)) {
            self.plan.steps.insert(path, Step::removal(from));
        }
        Ok(())
    }

    /// Keeps the commits whose parents are still missing listed in the file `shallow`.
    fn keep_shallow_commits(&mut self, directory: &Path) -> io::Result<()> {
        let path = directory.join("shallow");
        if !self.plan.steps.contains_key(&path) {
            return Ok(());
        }
        let lines = |bytes: Option<Vec<u8>>| -> BTreeSet<String> {
            String::from_utf8_lossy(&bytes.unwrap_or_default()).lines().map(Into::into).collect()
        };
        let (planned, scratch) = (lines(self.planned_bytes(&path)), self.scratch(directory)?);
        let mut needed = &lines(disk::read(&path)) - &planned;
        needed.retain(|commit| scratch.lacks_parent(commit));
        if !needed.is_empty() {
            let text: String = planned.union(&needed).flat_map(|commit| [commit, "\n"]).collect();
            self.write_merged(&path, Some(text.into()));
        }
        Ok(())
    }

    /// Finds a merge or rebase of the user's, which the undo would silently corrupt. An operation
    /// that the box began counts as the user's once the user has continued it.
    pub(super) fn find_busy_repository(&mut self) {
        let is_busy = |directory: &&PathBuf| {
            let [head, index] = ["HEAD", "index"].map(|name| directory.join(name));
            let is_user_work = |state: PathBuf| match self.changes.contains_key(state.as_path()) {
                false => {
                    self.changed_since_turn_began(&state)
                        && [&head, &index].iter().any(|it| self.plan.steps.contains_key(*it))
                }
                true => {
                    let mut conflicts = self.plan.conflicts.keys();
                    self.conflicting_indexes.contains(&index)
                        || conflicts.any(|it| *it == head || it.starts_with(&state))
                }
            };
            let states = OPERATIONS.iter().map(|name| directory.join(name));
            states.filter(|it| disk::exists(it)).any(is_user_work)
        };
        self.plan.busy_repository = self.record.git_directories.iter().find(is_busy).cloned();
    }
}
