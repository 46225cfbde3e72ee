//! The policy: the rules for each path, and all that the view has learnt that bears on them. It
//! goes by paths and files on the disk, and knows nothing of the kernel's ids or of inotify.

mod admission;
mod forks;
pub mod git_config;
mod held;
mod own_files;
mod surveys;
mod worktrees;

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

pub use admission::{Admitted, New, descend, is_repository, is_worktree_git_directory};
pub use held::{HeldFiles, HeldFolder, HeldSecret};
use own_files::OwnFiles;
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use surveys::Stage;
pub use surveys::SurveyStart;

use super::Notices;
use super::disk::{self, Identity, Stat, Time};
use crate::base::text;
use crate::workspace::View;
use crate::workspace::rules::{Access, Fact, Lineage, Why};
use crate::workspace::survey::{Found, Survey};
use crate::workspace::view::{PublishedRules, Role, Tree, may_hide_by_evidence};

pub struct Policy {
    /// Parents come first. Shared with the git queries that run outside the state lock.
    trees: Arc<Vec<Tree>>,
    /// Grows with each change to the rules.
    version: u64,
    /// Where the gate and the relay read the rules, without the state lock.
    published: Arc<PublishedRules>,
    stage: Stage,
    is_survey_due: bool,
    surveyed_at: SurveyStart,
    waiting_since: Option<Instant>,
    /// Files with several names, and the change time up to which all of those are accounted for.
    vetted: HashMap<Identity, Time>,
    secrets: Secrets,
    own: OwnFiles,
    held: HeldFiles,
    /// The config files and keys of the remotes that this box added.
    own_remotes: HashSet<(PathBuf, String)>,
    notices: Notices,
}

/// A directory's path, with the rules that its entries inherit.
pub struct Scope {
    pub path: PathBuf,
    pub tree: usize,
    pub lineage: Lineage,
    /// The directory is hidden. It lists only what git or a rule needs, and takes a new name only
    /// if git tracks something in it.
    pub is_closed: bool,
}

/// One name of a file that exists, with what the rules say about it.
pub struct Entry {
    pub path: PathBuf,
    pub tree: usize,
    pub stat: Stat,
    pub lineage: Lineage,
    pub is_in_git_directory: bool,
    /// The rules hide or protect the file, but the box made it or it holds no secret, and the host
    /// has left it alone since.
    pub is_own: bool,
    /// The file is the box's version of a protected path, which the host does not have.
    pub is_held: bool,
}

impl Entry {
    pub fn access(&self) -> Access {
        self.lineage.access()
    }

    pub fn is_hidden(&self) -> bool {
        self.access() == Access::Hidden && !self.is_own && !self.is_held
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// The path, if this is one of the files that tell git where its config is.
    pub fn pointer_path(&self) -> Option<PathBuf> {
        let is_pointer = self.name() == ".git" || self.name() == "commondir";
        (is_pointer && self.access() == Access::ReadOnly && !self.is_held)
            .then(|| self.path.clone())
    }
}

/// The files that were once hidden, and so stay hidden under any name. The gate and the relay read
/// this too, and must not wait for the state lock, so it has a lock of its own.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<HashMap<Identity, Why>>>);

impl Secrets {
    fn all(&self) -> MutexGuard<'_, HashMap<Identity, Why>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn why(&self, identity: Identity) -> Option<Why> {
        self.all().get(&identity).cloned()
    }
}

impl Policy {
    /// Call this before the first survey can begin.
    pub fn new(
        view: &View,
        published: Arc<PublishedRules>,
        held: PathBuf,
        notices: Notices,
    ) -> Self {
        Self {
            trees: Arc::new(view.trees.clone()),
            version: 0,
            published,
            stage: Stage::First,
            is_survey_due: false,
            surveyed_at: SurveyStart::now(),
            waiting_since: None,
            vetted: HashMap::new(),
            secrets: Secrets::default(),
            own: OwnFiles::default(),
            held: HeldFiles::new(held),
            own_remotes: HashSet::new(),
            notices,
        }
    }

    pub fn trees(&self) -> &Arc<Vec<Tree>> {
        &self.trees
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    pub fn own(&self) -> &OwnFiles {
        &self.own
    }

    pub fn own_mut(&mut self) -> &mut OwnFiles {
        &mut self.own
    }

    pub fn held(&self) -> &HeldFiles {
        &self.held
    }

    pub fn held_mut(&mut self) -> &mut HeldFiles {
        &mut self.held
    }

    fn survey_mut(&mut self, tree: usize) -> &mut Survey {
        &mut Arc::make_mut(&mut self.trees)[tree].survey
    }

    /// Follows each change to the rules, so that the gate and the relay decide as the view does.
    fn publish(&mut self) {
        self.version += 1;
        self.published.publish(self.trees.to_vec());
    }

    pub fn tree_at(&self, path: &Path) -> Result<usize> {
        self.trees.iter().rposition(|tree| path.starts_with(tree.root())).ok_or(Errno::STALE)
    }

    /// The path as messages give it: relative to the project, if it lies below that.
    pub fn in_project(&self, path: &Path) -> PathBuf {
        let project = self.trees.iter().find(|tree| tree.role == Role::Workspace);
        let relative = project.and_then(|project| path.strip_prefix(project.root()).ok());
        relative.filter(|it| !it.as_os_str().is_empty()).unwrap_or(path).to_owned()
    }

    /// The work tree that contains `path`, and the git directory that holds its config.
    pub fn repository_of(&self, path: &Path) -> Option<(&PathBuf, &PathBuf)> {
        self.trees[self.tree_at(path).ok()?].survey.repository_of(path)
    }

    /// Opens what the box sees at `path`. This goes by the whole path, so that nothing is reached
    /// in a project folder that has been moved away.
    pub fn open_path(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        self.tree_at(path)?;
        if path.components().any(|part| part == Component::ParentDir) {
            return Err(Errno::XDEV);
        }
        self.held.open(path, flags).unwrap_or_else(|| disk::open(rustix::fs::CWD, path, flags))
    }

    /// Fails with `STALE` if the path leads to another file, or to none. The kernel then looks the
    /// path up again, and repeats the call.
    pub fn open_exactly(
        &self,
        path: &Path,
        identity: Identity,
        flags: OFlags,
    ) -> Result<(OwnedFd, Stat)> {
        let file = self.open_path(path, flags).map_err(|errno| match errno {
            Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ISDIR => Errno::STALE,
            other => other,
        })?;
        let stat = Stat::of(&file)?;
        if stat.identity == identity { Ok((file, stat)) } else { Err(Errno::STALE) }
    }

    pub fn stat_path(&self, path: &Path) -> Option<Stat> {
        self.open_path(path, OFlags::PATH).and_then(Stat::of).ok()
    }

    pub fn scope_at(&self, path: PathBuf, stat: Option<&Stat>) -> Result<Scope> {
        let tree = self.tree_at(&path)?;
        let rules = &self.trees[tree].survey.rules;
        let mut lineage = rules.lineage(&path, true);
        let is_closed = lineage.access() == Access::Hidden
            && !self.is_open_directory(&path)
            && !self.held.has_version(&path)
            && !stat.is_some_and(|stat| self.own.contains(stat));
        rules.enter(&mut lineage, &path);
        Ok(Scope { path, tree, lineage, is_closed })
    }

    /// The tree of a name in `scope` and what the rules say about it, whether or not a file has it.
    pub fn lineage_in(&self, scope: &Scope, path: &Path, is_directory: bool) -> (usize, Lineage) {
        match self.trees.iter().position(|tree| tree.root().as_os_str() == path.as_os_str()) {
            Some(tree) => (tree, self.trees[tree].survey.rules.root_lineage()),
            None => {
                let rules = &self.trees[scope.tree].survey.rules;
                (scope.tree, rules.step(&scope.lineage, path, is_directory))
            }
        }
    }

    pub fn is_protected(&self, path: &Path) -> bool {
        let lineage = |tree: usize| self.trees[tree].survey.rules.lineage(path, false);
        self.tree_at(path).ok().is_none_or(|tree| lineage(tree).is_protected())
    }

    /// Applies the rules to a file, and remembers the file as a secret if they hide it.
    pub fn judge(&mut self, scope: &Scope, path: PathBuf, stat: Stat) -> Entry {
        let (tree, mut lineage) = self.lineage_in(scope, &path, stat.is_directory());
        let is_held = self.held.contains(&path)
            && self.stat_path(&path).is_some_and(|held| held.identity == stat.identity);
        if let Some(why) = self.secrets.why(stat.identity)
            && may_hide_by_evidence(&self.trees[tree].survey.rules, &lineage, &path)
        {
            // A directory keeps this fact, for its entries to inherit. A file does not, since its
            // name is free for the next file.
            let before = self.survey_mut(tree).rules.facts.insert(path.clone(), Fact::Hidden(why));
            lineage = self.lineage_in(scope, &path, stat.is_directory()).1;
            let facts = &mut self.survey_mut(tree).rules.facts;
            match before {
                _ if stat.is_directory() => self.publish(),
                Some(before) => _ = facts.insert(path.clone(), before),
                None => _ = facts.remove(&path),
            }
        }
        let is_own = self.own.contains(&stat) && lineage.access() != Access::Visible;
        let is_in_git_directory = scope.lineage.is_git_directory;
        let entry = Entry { path, tree, stat, lineage, is_in_git_directory, is_own, is_held };
        if entry.is_hidden() {
            self.remember_secret(&entry.path, &stat, &entry.lineage);
        }
        entry
    }

    /// The host's file at this path, by the rules alone. `None` if the box has a version of its own.
    pub fn hosts_entry(&self, path: &Path) -> Option<Entry> {
        let stat = self.stat_path(path).filter(|_| !self.held.contains(path))?;
        let (tree, path) = (self.tree_at(path).ok()?, path.to_owned());
        let lineage = self.trees[tree].survey.rules.lineage(&path, stat.is_directory());
        let (is_in_git_directory, is_own, is_held) = (false, false, false);
        Some(Entry { path, tree, stat, lineage, is_in_git_directory, is_own, is_held })
    }

    /// The box may change this file of its own, so the next review records what it holds.
    pub fn note_own_written(&mut self, file: Identity, lineage: &Lineage) {
        if lineage.is_only_named() {
            self.own.mark_unrecorded(file);
            self.set_holds_changes();
        }
    }

    /// Whether the box made this file, and the disk no longer has what the box wrote.
    pub fn has_host_changed_own(&self, path: &Path, stat: &Stat) -> bool {
        let Some(contents) = self.own.contents(stat.identity) else { return false };
        let on_disk = || {
            let parent = self.open_path(path.parent()?, OFlags::PATH).ok()?;
            Some(disk::read(parent, path.file_name()?, contents.len()))
        };
        stat.size != contents.len() as u64
            || match on_disk() {
                Some(Ok(on_disk)) => on_disk != contents,
                // The box may have taken away its own right to read the file.
                Some(Err(errno)) => errno != Errno::ACCESS,
                None => true,
            }
    }

    /// Whether the directory is hidden by its name, but has something visible inside.
    pub fn is_open_directory(&self, path: &Path) -> bool {
        let found = |tree: usize| self.trees[tree].survey.found.get(path);
        self.tree_at(path).is_ok_and(|tree| found(tree) == Some(&Found::OpenDirectory))
    }

    fn remember_secret(&self, path: &Path, stat: &Stat, lineage: &Lineage) {
        // The host's git renames its draft to `config`, which has a stand-in of its own.
        let is_in_bare_repository = || {
            let rules = self.tree_at(path).map(|tree| &self.trees[tree].survey.rules);
            rules.is_ok_and(|rules| {
                path.parent().is_some_and(|it| rules.git_directories.contains(it))
            })
        };
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let is_git_draft = name.ends_with(b".lock")
            && (lineage.in_git_storage || name.starts_with(b"config") && is_in_bare_repository());
        if !is_git_draft && !self.is_open_directory(path) {
            let why = || format!("it was {}", text::path(path)).into();
            self.secrets.all().entry(stat.identity).or_insert_with(why);
        }
    }

    /// The box has created this file. Within one tick of the clock, a new file can have the
    /// identity of a file that is gone, so whatever is known of that identity is dropped.
    pub fn note_created(&mut self, stat: &Stat, admitted: Admitted) {
        self.secrets.all().remove(&stat.identity);
        match admitted {
            Admitted::AsOwn => self.own.add(stat.identity, stat.is_file().then(Vec::new)),
            Admitted::Plainly | Admitted::Held => self.own.remove(stat.identity),
        }
    }

    /// The box has removed this entry, which may have been what made a repository.
    pub fn note_removed(&mut self, entry: &Entry) {
        let survey = &self.trees[entry.tree].survey;
        if entry.stat.is_directory() && survey.rules.git_directories.contains(&entry.path) {
            let survey = self.survey_mut(entry.tree);
            survey.rules.git_directories.remove(&entry.path);
            survey.repositories.retain(|_, common| *common != entry.path);
            self.publish();
        } else if let Some(work_tree) = entry.path.parent().filter(|_| entry.name() == ".git")
            && self.survey_mut(entry.tree).repositories.remove(work_tree).is_some()
        {
            self.publish();
        }
    }

    pub fn add_git_directory(&mut self, tree: usize, path: PathBuf) {
        if self.fork(tree).is_some() {
            return;
        }
        let survey = self.survey_mut(tree);
        if let Some(work_tree) = path.parent().filter(|_| path.ends_with(".git")) {
            survey.repositories.insert(work_tree.to_owned(), path.clone());
        }
        survey.rules.git_directories.insert(path);
        self.publish();
    }

    /// Makes `file` the box's version of the path. `None` removes the path, for the box.
    pub fn hold(&mut self, path: &Path, file: Option<String>, secret: Option<HeldSecret>) {
        self.held.set(path, file, secret);
        self.set_holds_changes();
    }

    /// Has the turn end with a review.
    pub fn set_holds_changes(&self) {
        self.published.set_holds_changes(true);
    }

    pub fn note_reviewed(&self) {
        self.published.set_holds_changes(!self.held.is_empty() || self.own.has_unrecorded());
    }
}
