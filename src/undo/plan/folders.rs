//! The parts of a plan that concern several paths at once: folders, and files that only work together.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};

use super::{Method, Planner, Step};
use crate::undo::areas::{is_git_directory, is_in_dot_git};
use crate::undo::disk::{self, Status};
use crate::undo::git::GitFile;
use crate::undo::record::Node;

/// SQLite keeps a database in its file and in these beside it.
const DATABASE_ENDINGS: [&str; 3] = ["-wal", "-shm", "-journal"];
/// Each of these folders in a git directory is one piece of state.
const GIT_SETS: [&str; 5] =
    ["reftable", "rebase-merge", "rebase-apply", "sequencer", "objects/info/commit-graphs"];
const REPOSITORY_MARKERS: [&str; 4] = ["HEAD", "objects", "refs", "commondir"];
const MODE_OF_NEW_FOLDER: u32 = 0o755;

impl Planner<'_> {
    /// Removes each rebuildable folder that the box created, unless it has changed since the turn.
    pub(super) fn remove_rebuildable(&mut self) -> io::Result<()> {
        for folder in &self.record.rebuildable {
            let (mut steps, mut is_box_work) = (Vec::new(), self.was_created(folder));
            if is_box_work {
                // A file that the box created here and then moved out must not be restored.
                for path in below(&self.plan.steps, folder) {
                    if self.plan.steps[&path].from == Node::Absent {
                        self.plan.steps.remove(&path);
                    }
                }
                disk::walk(folder, |path, status| {
                    is_box_work &= status.changed <= self.record.header.ended;
                    steps.push((path.to_owned(), Step::removal(status.node.clone())));
                    is_box_work
                })?;
            }
            if is_box_work {
                steps.retain(|(path, _)| !self.changes.contains_key(path.as_path()));
                self.plan.steps.extend(steps);
                continue;
            }
            let would_be_empty =
                self.plan.steps.get(folder).is_some_and(|it| it.from == Node::Absent)
                    && below(&self.plan.steps, folder).is_empty();
            if would_be_empty {
                // Tools would mistake the empty folder for a finished install.
                self.plan.steps.remove(folder);
            }
            if disk::exists(folder) || !self.was_created(folder) {
                self.plan.rebuildable.insert(folder.clone());
            }
        }
        Ok(())
    }

    /// If one file of a set stays, all do, because a mix of two versions would be corrupt.
    pub(super) fn keep_sets_together(&mut self) {
        let left = self.plan.conflicts.keys().chain(&self.plan.not_kept);
        let mut broken: HashSet<_> = left.map(|path| self.set_of(path)).collect();
        let set_if_shared = |path: &&Path| Some(self.set_of(path)).filter(|set| set != path);
        broken = &broken & &self.changes.keys().filter_map(set_if_shared).collect();
        // A write-ahead log from after the turn began belongs to the database as it is now.
        let has_new_log = |path: &&PathBuf| {
            let mut log = path.to_path_buf();
            log.as_mut_os_string().push("-wal");
            let is_new = |it: Status| {
                it.changed > self.record.header.label.began
                    && it.node.version().is_some_and(|it| it.size > 0)
            };
            !self.changes.contains_key(log.as_path()) && Status::of(&log).is_ok_and(is_new)
        };
        broken.extend(self.plan.steps.keys().filter(has_new_log).cloned());
        let is_broken = |path: &&PathBuf| broken.contains(&self.set_of(path));
        for path in self.plan.steps.keys().filter(is_broken).cloned().collect::<Vec<_>>() {
            self.leave(&path);
        }
    }

    /// The path that stands for the set of files to which this one belongs.
    fn set_of(&self, path: &Path) -> PathBuf {
        if let Some((directory, GitFile::Other(inner))) = self.record.git_file(path)
            && let Some(set) = GIT_SETS.iter().find(|set| inner.starts_with(set))
        {
            return directory.join(set);
        }
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let database = DATABASE_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending));
        database.map_or_else(|| path.to_owned(), |database| path.with_file_name(database))
    }

    /// Keeps each folder that will not be empty, and adds the parents that restored paths need.
    pub(super) fn fit_folders(&mut self) {
        let paths: Vec<_> = self.plan.steps.keys().cloned().collect();
        let mut occupied = HashSet::new();
        for path in paths.iter().rev() {
            let Step { from, to, .. } = &self.plan.steps[path];
            if from.is_directory() && !to.is_directory() {
                let is_leaving = |name| self.planned(&path.join(name)) == Node::Absent;
                let empties =
                    disk::list(path).map_or(true, |names| names.into_iter().all(is_leaving));
                if !empties || occupied.contains(path) {
                    self.leave(path);
                }
            }
            if self.planned(path) != Node::Absent {
                occupied.extend(path.parent().map(Path::to_owned));
            }
        }
        let mut checked = HashSet::new();
        for path in &paths {
            let arrives = self.plan.steps.get(path).is_some_and(|step| step.to != Node::Absent);
            if arrives
                && (!self.plan_parents(path, &mut checked) || self.would_complete_repository(path))
            {
                self.leave(path);
            }
        }
    }

    /// Plans the missing parents of `path`. Returns `false` if something else is in the way.
    fn plan_parents(&mut self, path: &Path, checked: &mut HashSet<PathBuf>) -> bool {
        let Some(parent) = path.parent().filter(|parent| !checked.contains(*parent)) else {
            return true;
        };
        if !self.plan_parents(parent, checked) {
            return false;
        }
        match self.planned(parent) {
            Node::Directory { .. } | Node::Unknown => {}
            Node::Absent => {
                let from = self.plan.steps.remove(parent).map_or(Node::Absent, |step| step.from);
                let to = Node::Directory { mode: MODE_OF_NEW_FOLDER };
                if !from.is_directory() {
                    let step = Step { from, to, method: Method::Replace };
                    self.plan.steps.insert(parent.to_owned(), step);
                }
            }
            _ => return false,
        }
        checked.insert(parent.to_owned());
        true
    }

    /// Whether restoring `path` would turn its folder into a repository with a newer config or
    /// hooks, which git would obey. A box may not create a repository, even through an undo.
    fn would_complete_repository(&self, path: &Path) -> bool {
        let Some(folder) = path.parent().filter(|it| !is_in_dot_git(it)) else {
            return false;
        };
        let has = |name: &str| self.planned(&folder.join(name)) != Node::Absent;
        let is_newer = |name: &str| {
            let path = folder.join(name);
            !self.plan.steps.contains_key(&path) && self.changed_since_turn_began(&path)
        };
        REPOSITORY_MARKERS.iter().any(|name| path.ends_with(name))
            && self.plan.steps[path].from == Node::Absent
            && is_git_directory(folder, has)
            && ["config", "hooks", "commondir"].into_iter().any(is_newer)
    }

    /// A repository that the box created is removed whole or not at all, with its new work tree.
    pub(super) fn keep_repositories_whole(&mut self) {
        for directory in &self.record.git_directories {
            let pointer = disk::read(&directory.join("gitdir")).unwrap_or_default();
            let pointer = directory.join(String::from_utf8_lossy(&pointer).trim());
            let work_tree =
                pointer.parent().filter(|it| pointer.ends_with(".git") && self.was_created(it));
            let mut parts = work_tree.into_iter().chain([directory.as_path()]);
            if !self.was_created(directory)
                || !disk::exists(directory)
                || !parts.any(|it| self.planned(it).is_directory())
            {
                continue;
            }
            for top in work_tree.into_iter().chain([directory.as_path()]) {
                for path in below(&self.plan.steps, top) {
                    self.plan.steps.remove(&path);
                }
                self.plan.steps.remove(top);
                self.plan.conflicts.retain(|path, _| !path.starts_with(top));
            }
            self.plan.repositories_left.insert(work_tree.unwrap_or(directory).to_owned());
        }
    }
}

fn below(steps: &BTreeMap<PathBuf, Step>, top: &Path) -> BTreeSet<PathBuf> {
    let after = steps.range::<Path, _>((Excluded(top), Unbounded));
    after.map(|(path, _)| path).take_while(|path| path.starts_with(top)).cloned().collect()
}
