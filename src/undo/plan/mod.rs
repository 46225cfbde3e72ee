//! Works out what an undo does. Each path's changes are taken back from last to first, as long as
//! the path is still as the box left it. Otherwise the other writer's version stays.

mod folders;
mod git_files;
mod git_integrity;
mod git_refs;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::contents::Contents;
use super::disk::{self, Status};
use super::git::GitFile;
use super::record::{Change, ContentId, Node, Record, RefChange};
use crate::base::host::git::Git;

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: BTreeMap<PathBuf, Step>,
    /// The paths that somebody else has changed too, each with what the box had replaced there.
    pub conflicts: BTreeMap<PathBuf, Vec<Node>>,
    /// The paths whose earlier contents have no copy.
    pub not_kept: BTreeSet<PathBuf>,
    /// Where the project itself still holds old contents, after a move or as a hard link.
    pub sources: HashMap<ContentId, PathBuf>,
    /// The refs that change, each from its current value to its new one.
    pub refs: Vec<RefChange>,
    /// The refs that are left alone. `before` is the value from before the turn.
    pub refs_left: Vec<RefChange>,
    /// The repositories that the box made and the user has worked in, which stay whole.
    pub repositories_left: BTreeSet<PathBuf>,
    /// A git directory in which the user is merging or rebasing. The plan must not be carried out.
    pub busy_repository: Option<PathBuf>,
    /// The rebuildable folders that the box changed, which stay as they are.
    pub rebuildable: BTreeSet<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct Step {
    /// What is on the disk now.
    pub from: Node,
    pub to: Node,
    pub method: Method,
}

impl Step {
    fn removal(from: Node) -> Self {
        Self { from, to: Node::Absent, method: Method::Replace }
    }

    /// Whether the step does more than set a mode.
    pub fn changes_contents(&self) -> bool {
        self.method != Method::SetMode
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Method {
    Replace,
    /// The box wrote into the file, so any other names that it has need the old contents too.
    Overwrite,
    SetMode,
    /// New bytes for a git file, with the user's changes and without the box's.
    Merge(Vec<u8>),
}

pub(super) struct Planner<'a> {
    plan: Plan,
    record: &'a Record,
    changes: BTreeMap<&'a Path, Vec<&'a Change>>,
    contents: &'a Contents<'a>,
    git: &'a Git,
    /// Objects are yet to be restored, so it is too early to ask which are missing.
    lacks_objects: bool,
    /// The index files in which the user has changed an entry that the box had changed.
    conflicting_indexes: HashSet<PathBuf>,
}

impl Plan {
    pub fn new(record: &Record, contents: &Contents, git: &Git) -> io::Result<Self> {
        let (plan, changes) = (Self::default(), record.by_path());
        let (lacks_objects, conflicting_indexes) = (false, HashSet::new());
        let mut planner =
            Planner { plan, record, changes, contents, git, lacks_objects, conflicting_indexes };
        planner.take_back_paths()?;
        planner.merge_git_files()?;
        planner.keep_objects_valid()?;
        planner.find_busy_repository();
        planner.remove_rebuildable()?;
        planner.keep_sets_together();
        planner.fit_folders();
        planner.keep_repositories_whole();
        planner.correct_refs()?;
        planner.fit_folders();
        planner.keep_only_copies();
        Ok(planner.plan)
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
            && self.conflicts.is_empty()
            && self.not_kept.is_empty()
            && self.refs_left.is_empty()
            && self.repositories_left.is_empty()
    }
}

impl Planner<'_> {
    fn take_back_paths(&mut self) -> io::Result<()> {
        let mut counts = HashMap::<_, usize>::new();
        for path in self.changes.keys() {
            *counts.entry(lowercase(path)).or_default() += 1;
        }
        let is_other_case = |path| counts[&lowercase(path)] > 1 && !exists_with_exact_case(path);
        let mut unchanged = Vec::new();
        for (path, changes) in self.changes.clone() {
            let now = match Status::of(path) {
                // The box may have made a folder unreadable. The undo fixes that, and plans again.
                Err(error) if disk::is_out_of_reach(&error) => {
                    changes[changes.len() - 1].after.clone()
                }
                Ok(_) if is_other_case(path) => Node::Absent,
                status => status?.node,
            };
            let (wanted, method) = self.take_back(path, &now, &changes);
            if self.contents.are_same(path, &now, &wanted) {
                unchanged.push((path, Step { from: now, to: wanted, method: Method::SetMode }));
            } else {
                self.plan.steps.insert(path.to_owned(), Step { from: now, to: wanted, method });
            }
        }
        for (path, step) in unchanged {
            self.keep_or_relink(path, step);
        }

        let is_lost = |step: &Step| match step.to.version() {
            _ if !step.changes_contents() => false,
            Some(it) => !self.plan.sources.contains_key(&it.id) && self.contents.copy(it).is_none(),
            None => step.to == Node::Unknown,
        };
        let lost = self.plan.steps.iter().filter(|(_, step)| is_lost(step));
        self.plan.not_kept = lost.map(|(path, _)| path.clone()).collect();
        self.plan.steps.retain(|path, _| !self.plan.not_kept.contains(path));
        let mut restored = self.plan.steps.iter().filter(|(_, step)| step.to != Node::Absent);
        self.lacks_objects = restored.any(|(path, _)| self.record.is_git_object(path));
        Ok(())
    }

    /// What `path` should hold, and how it gets that.
    fn take_back(&mut self, path: &Path, now: &Node, changes: &[&Change]) -> (Node, Method) {
        let is_object = match self.record.git_file(path) {
            Some((directory, GitFile::Object)) => !self.was_created(directory),
            _ => false,
        };
        let (mut state, mut is_on_disk, mut method) = (now.clone(), true, Method::Overwrite);
        for change in changes.iter().rev().filter(|it| !is_object || it.before != Node::Absent) {
            let Change { before, after, .. } = change;
            let has_same_contents = before.clone().with_mode(after.mode()).is_same_as(after);
            // A mode that somebody else has set since the change is kept.
            let is_same_kind = std::mem::discriminant(&state) == std::mem::discriminant(before);
            let own_mode = state.mode().filter(|mode| is_same_kind && Some(*mode) != after.mode());
            if self.contents.are_same(path, &state, after) {
                if let Some(id) = after.id().filter(|_| is_on_disk) {
                    self.plan.sources.entry(id).or_insert_with(|| path.to_owned());
                }
                let inode = |node: &Node| node.version().map(|it| it.inode).filter(|it| *it != 0);
                if inode(before).is_none() || inode(before) != inode(after) {
                    method = Method::Replace;
                }
                is_on_disk &= before.id() == after.id();
                state = before.clone().with_mode(own_mode);
            } else if self.contents.are_same(path, &state, before) {
                state = before.clone().with_mode(own_mode);
            } else if is_object && state != Node::Absent {
                // The user's git has only rewritten the object or refreshed its mtime.
            } else if !has_same_contents {
                self.plan.conflicts.entry(path.to_owned()).or_default().insert(0, before.clone());
            } else if is_same_kind && own_mode.is_none() {
                state = state.with_mode(before.mode());
            }
        }
        (state, method)
    }

    /// Plans for a path that has the right contents, but may need its mode or its hard links back.
    fn keep_or_relink(&mut self, path: &Path, mut step: Step) {
        if let Some(id) = step.to.id().filter(|id| *id != super::record::ON_DISK) {
            let source = self.plan.sources.entry(id).or_insert_with(|| path.to_owned());
            let is_unlinked = source != path && disk::key(source) != disk::key(path);
            let is_leaving = self.plan.steps.get(source).is_some_and(Step::changes_contents);
            match (is_unlinked, is_leaving) {
                (true, false) => step.method = Method::Replace,
                // A name that stays in place is the better source for hard links.
                (false, true) => path.clone_into(source),
                _ => {}
            }
        }
        if step.changes_contents() || step.from.mode() != step.to.mode() {
            self.plan.steps.insert(path.to_owned(), step);
        }
    }

    /// Whether the path was absent before the turn.
    fn was_created(&self, path: &Path) -> bool {
        self.changes.get(path).is_some_and(|changes| changes[0].before == Node::Absent)
    }

    fn changed_since_turn_began(&self, path: &Path) -> bool {
        Status::of(path).is_ok_and(|status| status.changed > self.record.header.label.began)
    }

    /// What will be at `path` after the undo.
    fn planned(&self, path: &Path) -> Node {
        match self.plan.steps.get(path) {
            Some(step) => step.to.clone(),
            None => Status::of(path).map_or(Node::Unknown, |status| status.node),
        }
    }

    /// Drops a path's step because of somebody else's change, and notes the conflict.
    fn leave(&mut self, path: &Path) {
        let Some(step) = self.plan.steps.remove(path) else { return };
        if step.changes_contents() && !(step.from.is_directory() && step.to == Node::Absent) {
            self.plan.conflicts.entry(path.to_owned()).or_default().push(step.to);
        }
    }

    /// Leaves a moved file in place if its old name is taken and no copy of it exists.
    fn keep_only_copies(&mut self) {
        let versions = self.plan.conflicts.values().flatten().filter_map(Node::version);
        let uncopied = versions.filter(|version| self.contents.copy(*version).is_none());
        let holders: Vec<_> =
            uncopied.filter_map(|it| self.plan.sources.get(&it.id).cloned()).collect();
        for holder in holders {
            if self.plan.steps.get(&holder).is_some_and(|step| step.to == Node::Absent) {
                self.plan.steps.remove(&holder);
                self.plan.conflicts.entry(holder).or_default();
            }
        }
    }
}

fn lowercase(path: &Path) -> String {
    path.to_string_lossy().to_lowercase()
}

/// Checks the exact spelling: on a case-insensitive disk, `a` is still found after a rename to `A`.
fn exists_with_exact_case(path: &Path) -> bool {
    path.ancestors().filter_map(|it| it.parent().zip(it.file_name())).all(|(parent, name)| {
        disk::list(parent).map_or(true, |names| names.iter().any(|it| it == name))
    })
}
