//! The parts of a plan that concern several paths at once: folders, and files that only work together.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};

use super::{How, Planner, Step};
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
    /// A rebuildable folder that the box made goes, unless something in it is newer than the turn.
    pub(super) fn remove_rebuildable(&mut self) -> io::Result<()> {
        for folder in &self.record.rebuildable {
            let (mut steps, mut is_boxs) = (Vec::new(), self.was_made(folder));
            if is_boxs {
                // What the box made in there unrecorded, and then moved out, was not there before.
                for path in below(&self.plan.steps, folder) {
                    if self.plan.steps[&path].from == Node::Absent {
                        self.plan.steps.remove(&path);
                    }
                }
                disk::walk(folder, |path, status| {
                    is_boxs &= status.changed <= self.record.header.ended;
                    steps.push((path.to_owned(), Step::removal(status.node.clone())));
                    is_boxs
                })?;
            }
            if is_boxs {
                steps.retain(|(path, _)| !self.changes.contains_key(path.as_path()));
                self.plan.steps.extend(steps);
                continue;
            }
            let is_empty_shell =
                self.plan.steps.get(folder).is_some_and(|it| it.from == Node::Absent)
                    && below(&self.plan.steps, folder).is_empty();
            if is_empty_shell {
                // Tools would take it for a finished install.
                self.plan.steps.remove(folder);
            }
            if disk::exists(folder) || !self.was_made(folder) {
                self.plan.rebuildable.insert(folder.clone());
            }
        }
        Ok(())
    }

    /// If one file of a set stays, all do. Half of each version would be a corrupt whole.
    pub(super) fn keep_sets_together(&mut self) {
        let left = self.plan.conflicts.keys().chain(&self.plan.not_kept);
        let mut broken: HashSet<_> = left.map(|path| self.set_of(path)).collect();
        let set_if_shared = |path: &&Path| Some(self.set_of(path)).filter(|set| set != path);
        broken = &broken & &self.changes.keys().filter_map(set_if_shared).collect();
        // Such a log is newer than the turn, and was written for the database as it is now.
        let has_new_log = |path: &&PathBuf| {
            let log = path.with_file_name(log_name(path));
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

    /// A folder goes only if all in it does, and what comes back needs the folders above it.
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
        let mut sound = HashSet::new();
        for path in &paths {
            let arrives = self.plan.steps.get(path).is_some_and(|step| step.to != Node::Absent);
            if arrives
                && (!self.provide_folders(path, &mut sound) || self.would_arm_repository(path))
            {
                self.leave(path);
            }
        }
    }

    /// Returns `false` if something else is in a folder's place.
    fn provide_folders(&mut self, path: &Path, sound: &mut HashSet<PathBuf>) -> bool {
        let Some(parent) = path.parent().filter(|parent| !sound.contains(*parent)) else {
            return true;
        };
        if !self.provide_folders(parent, sound) {
            return false;
        }
        match self.planned(parent) {
            Node::Directory { .. } | Node::Unknown => {}
            Node::Absent => {
                let from = self.plan.steps.remove(parent).map_or(Node::Absent, |step| step.from);
                let to = Node::Directory { mode: MODE_OF_NEW_FOLDER };
                if !from.is_directory() {
                    self.plan.steps.insert(parent.to_owned(), Step { from, to, how: How::Replace });
                }
            }
            _ => return false,
        }
        sound.insert(parent.to_owned());
        true
    }

    /// Git obeys the config and hooks of any folder that looks like a repository. A box may not make
    /// one, and must not get one by leaving its parts to an undo.
    fn would_arm_repository(&self, path: &Path) -> bool {
        let Some(folder) = path.parent().filter(|it| !it.iter().any(|part| part == ".git")) else {
            return false;
        };
        let has = |name: &str| self.planned(&folder.join(name)) != Node::Absent;
        let is_newer = |name: &str| {
            let path = folder.join(name);
            !self.plan.steps.contains_key(&path) && self.changed_since_turn_began(&path)
        };
        REPOSITORY_MARKERS.iter().any(|name| path.ends_with(name))
            && self.plan.steps[path].from == Node::Absent
            && crate::undo::areas::is_git_directory(folder, has)
            && ["config", "hooks", "commondir"].into_iter().any(is_newer)
    }

    /// A repository that the box made goes whole or not at all. So does a work tree made with it.
    pub(super) fn keep_repositories_whole(&mut self) {
        for directory in &self.record.git_directories {
            let pointer = disk::read(&directory.join("gitdir")).unwrap_or_default();
            let pointer = directory.join(String::from_utf8_lossy(&pointer).trim());
            let work_tree =
                pointer.parent().filter(|it| pointer.ends_with(".git") && self.was_made(it));
            let mut parts = work_tree.into_iter().chain([directory.as_path()]);
            if !self.was_made(directory)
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

fn log_name(database: &Path) -> std::ffi::OsString {
    let mut name = database.file_name().unwrap_or_default().to_owned();
    name.push(DATABASE_ENDINGS[0]);
    name
}

fn below(steps: &BTreeMap<PathBuf, Step>, top: &Path) -> BTreeSet<PathBuf> {
    let after = steps.range::<Path, _>((Excluded(top), Unbounded));
    after.map(|(path, _)| path).take_while(|path| path.starts_with(top)).cloned().collect()
}
