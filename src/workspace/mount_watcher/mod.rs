//! Keeps the mounts true to the rules while the tree changes under a running box.
//!
//! The kernel does not say who made a file. A file that replaces a covered one must be the host's,
//! since a box cannot replace a mount point. Any other new file counts as the box's during a turn,
//! and as the user's between turns.

mod events;
mod exposures;
mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use events::Events;
use exposures::Exposure;
use report::Report;

use super::git::planted::{move_aside, remove_planted};
use super::view::Role;
use super::{Access, View};
use crate::base::host::inotify::Change;
use crate::guest::messages::{Cover, Decoy};
use crate::secrets::names::IGNORE_FILES;

/// With more deferred paths than this, the end of the turn walks the whole tree instead.
const MAX_DEFERRED: usize = 10_000;
/// Some editors save by removing a file and making it anew. A file gone for longer was deleted.
const MAX_SAVE_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    BetweenTurns,
    InTurn,
}

/// Mounts covers in the running box. Returns whether all are in place.
pub type Coverer = Box<dyn Fn(&[(PathBuf, Cover)]) -> bool + Send>;

pub struct MountWatcher {
    view: Arc<View>,
    coverer: Coverer,
    /// `None` without inotify. The start and the end of each turn then walk the tree.
    events: Option<Events>,
    phase: Phase,
    covers: BTreeMap<PathBuf, Cover>,
    /// The inode that each covered path had when it was last seen.
    inodes: HashMap<PathBuf, u64>,
    /// The hidden files by their inodes, to recognise a new hard link to one.
    secrets: HashMap<u64, PathBuf>,
    /// When the host removed each read-only file.
    removed: HashMap<PathBuf, Instant>,
    /// The `.git` of each repository that the rules do not know.
    repositories: BTreeSet<PathBuf>,
    /// What the box has made during this turn. It is checked when the turn ends, if still there.
    deferred: BTreeSet<PathBuf>,
    last_walk: SystemTime,
    must_walk: bool,
    has_too_many_deferred: bool,
    needs_new_box: bool,
    to_cover: Vec<(PathBuf, Cover)>,
    report: Report,
}

/// Who is assumed to have made a new file.
#[derive(Clone, Copy, PartialEq)]
enum Author {
    User,
    /// The box during a turn, which may still be using the file.
    WorkingBox,
    FinishedBox,
}

impl MountWatcher {
    /// Reads nothing from the disk yet. `surveyed` is when the survey for `view` began.
    pub fn new(view: Arc<View>, surveyed: SystemTime, phase: Phase, coverer: Coverer) -> Self {
        Self {
            view,
            coverer,
            events: None,
            phase,
            covers: BTreeMap::new(),
            inodes: HashMap::new(),
            secrets: HashMap::new(),
            removed: HashMap::new(),
            repositories: BTreeSet::new(),
            deferred: BTreeSet::new(),
            last_walk: surveyed,
            must_walk: true,
            has_too_many_deferred: false,
            needs_new_box: false,
            to_cover: Vec::new(),
            report: Report::default(),
        }
    }

    /// Starts watching. Returns a descriptor that is readable whenever `catch_up` has work.
    pub fn start_watching(&mut self) -> Option<OwnedFd> {
        for tree in self.view.mount_plan() {
            let root = PathBuf::from(tree.root);
            self.covers.extend(tree.covers.into_iter().map(|(path, it)| (root.join(path), it)));
        }
        self.events = Events::new();
        self.events.as_ref()?.inotify.as_fd().try_clone_to_owned().ok()
    }

    pub fn is_watching(&self) -> bool {
        self.events.is_some()
    }

    /// Whether `catch_up` and `enter` would return at once.
    pub fn is_quiet(&self) -> bool {
        self.events.as_ref().is_some_and(|events| events.inotify.is_quiet())
            && self.deferred.is_empty()
            && !(self.must_walk || self.has_too_many_deferred)
    }

    /// Whether only a new survey can make the mounts right again.
    pub fn needs_new_box(&self) -> bool {
        self.needs_new_box
    }

    /// What to tell the user, in Markdown.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.report).notices(&self.view)
    }

    pub fn catch_up(&mut self) {
        self.check(self.author());
    }

    pub fn enter(&mut self, phase: Phase) {
        let is_end = self.phase == Phase::InTurn && phase == Phase::BetweenTurns;
        self.must_walk |= is_end && std::mem::take(&mut self.has_too_many_deferred);
        self.check(if is_end { Author::FinishedBox } else { self.author() });
        self.phase = phase;
    }

    fn author(&self) -> Author {
        if self.phase == Phase::InTurn { Author::WorkingBox } else { Author::User }
    }

    fn check(&mut self, author: Author) {
        let mut appeared = BTreeSet::new();
        for (change, path) in self.events.as_mut().map(Events::take).unwrap_or_default() {
            match change {
                Change::Appeared => _ = appeared.insert(path),
                Change::Left if self.covers.get(&path) == Some(&Cover::ReadOnly) => {
                    self.removed.insert(path, Instant::now());
                }
                Change::Overflow => self.must_walk = true,
                _ => {}
            }
        }
        let walks = std::mem::take(&mut self.must_walk) || self.events.is_none();
        let has_new_names = walks || !appeared.is_empty();
        if author == Author::FinishedBox {
            appeared.append(&mut self.deferred);
        }
        let mut exposures = self.exposures_at(appeared);
        if walks {
            exposures.append(&mut self.all_exposures());
        }
        // This follows the walk, which starts the watches. A name made before that raises no event.
        if has_new_names {
            let workspaces =
                self.view.trees.iter().filter(|it| it.role == Role::Workspace && it.writable);
            self.report.warnings.extend(workspaces.filter_map(|it| remove_planted(it.root())));
        }
        // New repositories come first, because `handle` treats the files inside them differently.
        for (path, _) in exposures.iter().filter(|(_, it)| **it == Exposure::Repository) {
            if author != Author::WorkingBox && self.repositories.insert(path.clone()) {
                match author {
                    Author::User => self.needs_new_box = true,
                    _ => self.report.repositories.push(path.clone()),
                }
            }
        }
        for (path, exposure) in exposures {
            self.handle(path, exposure, author);
        }
        let covers = std::mem::take(&mut self.to_cover);
        self.needs_new_box |= !covers.is_empty() && !(self.coverer)(&covers);
    }

    fn handle(&mut self, path: PathBuf, exposure: Exposure, author: Author) {
        let can_write = self.view.tree_of(&path).is_some_and(|tree| tree.writable);
        let author = if can_write { author } else { Author::User };
        match (exposure, author) {
            (Exposure::Replaced, _) => self.cover_again(path),
            (Exposure::AmbiguousSource, Author::User) => {
                self.handle(path, Exposure::Secret(exposures::empty_file()), author)
            }
            // The agent is still working on the file, and may yet add it to git.
            (Exposure::AmbiguousSource, _) => {}
            (Exposure::LinkEscape, Author::User) => self.report.link_escapes.push(path),
            (Exposure::LinkEscape, _) => self.set_aside(path),
            (Exposure::Protected, _) if path.ends_with("commondir") => self.set_aside(path),
            (Exposure::Protected, Author::WorkingBox) if self.is_obeyed_at_once(&path) => {
                self.set_aside(path);
            }
            (_, Author::WorkingBox) if self.deferred.len() < MAX_DEFERRED => {
                self.deferred.insert(path);
            }
            (_, Author::WorkingBox) => self.has_too_many_deferred = true,
            (Exposure::Repository, _) => {}
            (Exposure::Unmountable, _) => self.needs_new_box = true,
            (Exposure::Secret(cover), _) => {
                self.report.hidden.push(path.clone());
                self.cover_new(path, cover);
            }
            (Exposure::Protected, Author::FinishedBox) if !is_ignore_file(&path) => {
                let in_new_repository =
                    |git: &PathBuf| git.parent().is_some_and(|top| path.starts_with(top));
                if self.is_obeyed_at_once(&path) || !self.repositories.iter().any(in_new_repository)
                {
                    self.set_aside(path);
                }
            }
            (Exposure::Protected, _) => {
                self.report.protected.push(path.clone());
                self.cover_new(path, Cover::ReadOnly);
            }
        }
    }

    /// Whether the host may obey this new file before the turn ends. Editors and git read the top
    /// of a project all the time. Deeper down, a build or a test may make such a file and remove it
    /// again.
    fn is_obeyed_at_once(&self, path: &Path) -> bool {
        let Some(tree) = self.view.tree_of(path).filter(|_| !is_ignore_file(path)) else {
            return false;
        };
        let is_protected = |it: &&Path| {
            self.view.decide(it, *it != path).is_some_and(|it| it.access == Access::ReadOnly)
        };
        let holder = path.ancestors().take_while(is_protected).last().and_then(Path::parent);
        holder.is_some_and(|holder| {
            holder == tree.root()
                || tree.survey.repositories.contains_key(holder)
                || tree.survey.rules.git_directories.contains(holder)
        })
    }

    fn set_aside(&mut self, path: PathBuf) {
        match move_aside(&path) {
            Ok(aside) => self.report.moved.push(aside),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(_) => self.report.unmovable.push(path),
        }
    }

    fn cover_again(&mut self, path: PathBuf) {
        let Some(cover) = self.covers.get(&path).cloned() else { return };
        // Only an empty or read-only cover is still right. Any other was made from the old
        // contents.
        self.needs_new_box |= match &cover {
            Cover::File(Decoy::File { contents, .. }) => !contents.is_empty(),
            cover => *cover != Cover::ReadOnly,
        };
        self.to_cover.push((path, cover));
    }

    /// Covers a path at once. A new box is still needed, to pin the path's parents and to tell git.
    fn cover_new(&mut self, path: PathBuf, cover: Cover) {
        self.needs_new_box = true;
        self.covers.insert(path.clone(), cover.clone());
        self.to_cover.push((path, cover));
    }
}

/// A new ignore file is never moved aside. It can only hide more, and moving the user's own would
/// show what they meant to hide.
fn is_ignore_file(path: &Path) -> bool {
    IGNORE_FILES.iter().any(|name| path.ends_with(name))
}
