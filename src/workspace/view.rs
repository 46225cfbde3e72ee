//! All the host's trees that one box gets, with their rules and the mounts that enforce them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use super::fork_tree::ForkTree;
use super::git::directories::Outside;
use super::held::{HeldChange, SetAside};
use super::mount_plan;
use super::rules::patterns::{Matched, Patterns};
use super::rules::{Access, Fact, Lineage, Rules, Verdict, Why};
use super::stand_in::{Kind, may_be_ordinary};
use super::survey::walk::read_ignore_file;
use super::survey::{Found, Survey};
use super::view_kind::ViewKind;
use crate::base::error::Error;
use crate::base::host::ResolvedPath;
use crate::base::host::files::has_changed;
use crate::base::stops::{Stop, Stops};
use crate::base::text;
use crate::guest::messages::Covers;
use crate::secrets::names::{self, IGNORE_FILES, Named};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Workspace,
    /// Another root that the editor named.
    Extra,
    /// The repository of a linked worktree or a submodule.
    GitDirectory,
    /// Always read-only.
    Companion,
}

impl Role {
    pub(super) fn is_forked(self) -> bool {
        matches!(self, Self::Workspace | Self::GitDirectory)
    }
}

#[derive(Debug, Clone)]
pub struct Tree {
    pub role: Role,
    pub writable: bool,
    pub(super) survey: Survey,
    /// A moment before the tree's ignore files were read.
    pub(super) read_at: SystemTime,
}

#[derive(Debug, Clone, Default)]
pub struct View {
    /// Parents first.
    pub trees: Vec<Tree>,
    pub warnings: Vec<String>,
    /// What the box has been refused, by this view or by the gate.
    pub stops: Arc<Stops>,
    /// Only the filtered view can ask this.
    pub link_check: Option<Arc<dyn LinkCheck>>,
    /// Set if the box has a fork of these trees, so that this view only says what the rules are. It
    /// is the kind of the view by which the box gets the fork.
    pub fork_kind: Option<ViewKind>,
    /// Set if the workspace and its repository are a fork's copies.
    pub(super) fork: Option<Arc<ForkTree>>,
    pub(super) roots: Roots,
    /// Set for the filtered view, whose box starts before the trees are surveyed.
    pub(super) published: Option<Arc<PublishedRules>>,
    pub(super) server: Arc<OnceLock<Box<dyn Server>>>,
}

/// Knows the links that must fail in the box, because they would dangle there and not on the host.
pub trait LinkCheck: std::fmt::Debug + Send + Sync {
    fn stop_at(&self, link: &Path, target: &Path) -> Option<Stop>;
}

pub(super) type Roots = BTreeMap<PathBuf, (Role, Option<Outside>)>;

/// The error that has stopped the filtered view. It is set before the box can notice, and so explains
/// whatever fails in the box afterwards.
pub type ViewFailure = Arc<OnceLock<Error>>;

/// What the filtered view's threads publish, and the gate and the relay read without waiting.
#[derive(Debug, Default)]
pub(super) struct PublishedRules {
    /// The first survey begins only once this is set, so that it does not slow the box's start.
    pub is_wanted: OnceLock<()>,
    pub surveyed: OnceLock<View>,
    /// The rules by which the view decides just now.
    current: Mutex<Option<Arc<View>>>,
    pub has_new_ignore_file: AtomicBool,
    holds_changes: AtomicBool,
    pub failure: ViewFailure,
}

/// The threads that serve the filtered view.
pub(super) trait Server: std::fmt::Debug + Send + Sync {
    /// Whether `catch_up` has nothing to do. It never waits.
    fn is_caught_up(&self) -> bool;
    /// Applies all of the host's changes so far, and returns whether that succeeded.
    fn catch_up(&self) -> bool;
    fn review(&self) -> Vec<HeldChange>;
    fn settle(&self, changes: Vec<HeldChange>, is_accepted: bool) -> SetAside;
    fn lend(&self, path: &Path, write: &mut dyn FnMut() -> bool);
    /// Why the file that now has this path was hidden under an earlier one.
    fn known_secret(&self, path: &Path) -> Option<Why>;
    /// Those that a survey has found, and those that have turned up since.
    fn hidden_paths(&self) -> Vec<PathBuf>;
}

/// Whether this path, which its name leaves visible, may still be hidden for holding a known secret.
pub(super) fn may_hide_by_evidence(rules: &Rules, lineage: &Lineage, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    lineage.access() != Access::Hidden
        && !lineage.is_revealed()
        && !matches!(rules.facts.get(path), Some(Fact::TrackedSource))
        // An editor saves `.env.example` by way of `.env.example.tmp`.
        && !matches!(names::judge(&name), Some(Named::Public(_)))
}

impl PublishedRules {
    #[cfg(target_os = "linux")]
    pub fn publish(&self, trees: Vec<Tree>) {
        let view = Arc::new(View { trees, ..View::default() });
        *self.current.lock().unwrap_or_else(PoisonError::into_inner) = Some(view);
    }

    #[cfg(target_os = "linux")]
    pub fn set_holds_changes(&self, holds_changes: bool) {
        self.holds_changes.store(holds_changes, Ordering::Relaxed);
    }

    pub fn begin_survey(&self) {
        _ = self.is_wanted.set(());
    }
}

impl Tree {
    pub fn root(&self) -> &Path {
        &self.survey.rules.root
    }

    /// Whether a fork has a copy of this tree.
    pub fn is_forked(&self) -> bool {
        self.role.is_forked()
    }

    /// Where the box has this path of the tree.
    pub fn in_box(&self, path: &Path) -> PathBuf {
        self.survey.rules.fork.as_ref().map_or_else(|| path.to_owned(), |it| it.in_project(path))
    }

    /// Whether a change here can be held for review. Git's directories have rules of their own.
    pub(super) fn is_reviewable(&self, path: &Path, lineage: &Lineage) -> bool {
        !lineage.in_git_storage
            && !path.ends_with(".git")
            && !path.ancestors().any(|above| self.survey.rules.git_directories.contains(above))
    }

    /// The ignore file that hides this path, if the rules do not have that file yet. The view reads a
    /// new one when the box first enters its folder, but the editor can name a path in there earlier.
    fn newly_ignored(&self, path: &Path, is_directory: bool) -> Option<Why> {
        let within = || path.ancestors().take_while(|above| above.starts_with(self.root()));
        let hides = |directory: &Path, name: &str| {
            let file = directory.join(name);
            let is_known = self.survey.rules.ignore_files.contains_key(directory);
            if !has_changed(&file, self.read_at)? && is_known || file.is_dir() {
                return None;
            }
            let patterns = read_ignore_file(self.root(), &file);
            let is_matched = |patterns: Patterns| {
                within().take_while(|below| *below != directory).any(|below| {
                    let matched = patterns.matched_or_backup(below, is_directory || below != path);
                    matches!(matched, Matched::Yes { .. })
                })
            };
            patterns.map_or(true, is_matched).then(|| text::path(&file).into())
        };
        within()
            .skip(1)
            .find_map(|directory| IGNORE_FILES.iter().find_map(|it| hides(directory, it)))
    }
}

impl View {
    pub fn kind(&self) -> ViewKind {
        if self.published.is_some() { ViewKind::Filtered } else { ViewKind::Mounts }
    }

    pub fn failure(&self) -> ViewFailure {
        self.published.as_ref().map(|published| published.failure.clone()).unwrap_or_default()
    }

    /// Has the filtered view's first survey begin now, and not once the box has started.
    pub fn begin_survey(&self) {
        self.published.iter().for_each(|published| published.begin_survey());
    }

    /// Waits for the filtered view's first survey.
    fn surveyed(&self) -> &Self {
        self.published.as_ref().map_or(self, |published| {
            published.begin_survey();
            published.surveyed.wait()
        })
    }

    /// Asks the latest rules, and never waits. Until the first survey is over, they judge by names
    /// alone, so a caller that is about to send the box a file's text calls `catch_up` first.
    fn current<T>(&self, ask: impl FnOnce(&Self) -> T) -> T {
        let latest = self.published.as_ref().and_then(|published| {
            published.current.lock().unwrap_or_else(PoisonError::into_inner).clone()
        });
        ask(latest.as_deref().unwrap_or(self))
    }

    pub fn is_caught_up(&self) -> bool {
        self.server.get().is_none_or(|server| server.is_caught_up())
    }

    /// A barrier: it returns once all that the host has done is visible in the box, and is in the
    /// rules. `false` says that only a new box can be trusted.
    pub fn catch_up(&self) -> bool {
        self.server.get().is_none_or(|server| server.catch_up())
    }

    /// Whether the box has its own version of any protected file.
    pub fn holds_changes(&self) -> bool {
        self.published.as_ref().is_some_and(|it| it.holds_changes.load(Ordering::Relaxed))
    }

    /// Settles the held changes that need no answer, and returns the rest. It blocks.
    pub fn review(&self) -> Vec<HeldChange> {
        self.server.get().map(|server| server.review()).unwrap_or_default()
    }

    /// Carries out the answer to what `review` returned. It blocks.
    pub fn settle(&self, changes: Vec<HeldChange>, is_accepted: bool) -> SetAside {
        self.server.get().map(|server| server.settle(changes, is_accepted)).unwrap_or_default()
    }

    /// Calls `write`, in which a program on the host writes this file, while the box can change
    /// nothing and undo records the change. It does not under mounts, or for a file that has rules of
    /// its own. `write` returns false if it has given up waiting, which ends the box. It blocks.
    pub fn lend(&self, path: &Path, write: &mut dyn FnMut() -> bool) {
        if let Some(server) = self.server.get().filter(|_| self.shows_real(path, false)) {
            server.lend(path, write);
        }
    }

    pub fn workspace(&self) -> Option<&Path> {
        self.trees.iter().find(|tree| tree.role == Role::Workspace).map(Tree::root)
    }

    /// The git directories in which the box can write a rebase's state straight to the host's disk.
    pub(super) fn unguarded_git_directories(&self) -> impl Iterator<Item = &PathBuf> {
        let trees = self.trees.iter().filter(|tree| tree.writable && self.published.is_none());
        trees.flat_map(|tree| &tree.survey.rules.git_directories)
    }

    /// Whether an ignore file has changed. A running view only ever hides more, so showing what the
    /// file no longer hides takes a new box.
    pub fn is_outdated(&self) -> bool {
        self.published.as_ref().is_some_and(|it| it.has_new_ignore_file.load(Ordering::Relaxed))
    }

    /// False where mounts enforce the rules, and outside every tree.
    fn ask_filtered(&self, path: &Path, ask: impl FnOnce(&Tree, &Lineage) -> bool) -> bool {
        (self.kind() == ViewKind::Filtered || self.fork_kind.is_some())
            && self.current(|view| {
                let lineage = |tree: &Tree| tree.survey.rules.lineage(path, path.is_dir());
                view.tree_of(path).is_some_and(|tree| ask(tree, &lineage(tree)))
            })
    }

    /// Whether a write to this path would be held for the user to review.
    pub fn holds_writes_to(&self, path: &Path) -> bool {
        self.ask_filtered(path, |tree, lineage| {
            tree.writable
                && lineage.access() == Access::ReadOnly
                && tree.is_reviewable(path, lineage)
        })
    }

    /// Whether the view decides on a write to this hidden path by what the file holds. It lets the
    /// box edit an ordinary file, holds an edit of a stand-in, and refuses the rest.
    pub fn judges_writes_to(&self, path: &Path) -> bool {
        self.ask_filtered(path, |tree, lineage| {
            tree.writable && may_be_ordinary(&tree.survey, path, lineage)
        })
    }

    /// Whether this file is visible and writable because of `workspace.reveal` or `workspace.unprotect`.
    pub fn is_opened_by_settings(&self, file: &Path) -> bool {
        let lineage = self.tree_of(file).map(|tree| tree.survey.rules.lineage(file, false));
        lineage.is_some_and(|it| {
            it.access() == Access::Visible && (it.is_revealed() || it.is_unprotected())
        })
    }

    /// The trees that lie in no other.
    pub fn outermost(&self) -> impl Iterator<Item = &Path> {
        let roots = || self.trees.iter().map(Tree::root);
        roots().filter(move |root| !roots().any(|other| other != *root && root.starts_with(other)))
    }

    /// Where the box has each of `outermost`.
    pub fn mount_points(&self) -> impl Iterator<Item = PathBuf> {
        self.outermost().filter_map(|root| Some(self.tree_of(root)?.in_box(root)))
    }

    /// The trees of which a fork has no copy.
    pub fn beside_fork(&self) -> Self {
        let mut others = Self { fork_kind: None, ..self.clone() };
        others.trees.retain(|tree| !tree.is_forked());
        others.roots.retain(|_, (role, _)| !role.is_forked());
        others
    }

    pub fn mount_plan(&self) -> Vec<Covers> {
        mount_plan::plan(&self.trees)
    }

    pub fn by_name(&self) -> Vec<super::PathFilters> {
        self.surveyed().trees.iter().map(|tree| tree.survey.rules.by_name()).collect()
    }

    pub fn tree_of(&self, path: &Path) -> Option<&Tree> {
        self.trees.iter().rfind(|tree| path.starts_with(tree.root()))
    }

    /// Where a path leads in the box. It stops at a link whose own name is hidden, since that name
    /// decides.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        // What the kernel would refuse counts as outside everything.
        let Some(resolved) = ResolvedPath::of(path) else { return "/".into() };
        let is_hidden = |link: &&PathBuf| {
            self.decide(link, false).is_some_and(|verdict| verdict.access == Access::Hidden)
        };
        resolved.links.iter().map(|(link, _)| link).find(is_hidden).unwrap_or(&resolved.end).clone()
    }

    /// The files that call for a new box when they change: the ignore files and, under mounts, those
    /// from which a cover was made.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let directories = self.trees.iter().flat_map(|tree| {
            tree.survey.rules.ignore_files.keys().map(PathBuf::as_path).chain([tree.root()])
        });
        let files = directories.flat_map(|directory| IGNORE_FILES.map(|name| directory.join(name)));
        let copied = self.trees.iter().flat_map(|tree| tree.survey.rules.with_copies.clone());
        files.chain(copied).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The verdict on a path that passes through no link. `None` outside every tree.
    pub fn decide(&self, path: &Path, is_directory: bool) -> Option<Verdict> {
        self.current(|view| Some(self.decide_in(view.tree_of(path)?, path, is_directory)))
    }

    fn decide_in(&self, tree: &Tree, path: &Path, is_directory: bool) -> Verdict {
        let lineage = tree.survey.rules.lineage(path, is_directory);
        if may_hide_by_evidence(&tree.survey.rules, &lineage, path) {
            let mut within = path.ancestors().take_while(|above| *above != tree.root());
            let known =
                self.server.get().and_then(|server| within.find_map(|it| server.known_secret(it)));
            let is_ignorable = !lineage.in_dependencies && !lineage.in_git_storage;
            let ignored = || is_ignorable.then(|| tree.newly_ignored(path, is_directory))?;
            if let Some(rule) = known.or_else(ignored) {
                return Verdict { access: Access::Hidden, rule };
            }
        }
        let verdict = lineage.verdict();
        match (verdict.access, tree.survey.found.get(path)) {
            (Access::Hidden, Some(Found::OpenDirectory)) => {
                Verdict { access: Access::Visible, rule: "it holds files that are visible".into() }
            }
            (Access::Visible, _) if tree.role == Role::Companion => {
                Verdict { access: Access::ReadOnly, rule: "a companion folder".into() }
            }
            _ => verdict,
        }
    }

    /// The trees that a box may write, unless its policy is `plan`. Parents come first.
    pub fn project_roots(&self) -> Vec<PathBuf> {
        let own = self.trees.iter().filter(|tree| tree.role != Role::Companion);
        own.map(|tree| tree.root().to_owned()).collect()
    }

    /// A quick test for the files in `directory`. It passes most visible files, and never another.
    pub fn ordinary_files_in(&self, directory: &Path) -> impl Fn(&Path) -> bool + use<'_> {
        let tree = self.surveyed().tree_of(directory).filter(|tree| tree.role != Role::Companion);
        let entered = tree.map(|tree| (&tree.survey.rules, tree.survey.rules.entered(directory)));
        move |file| {
            entered.as_ref().is_some_and(|(rules, lineage)| rules.is_ordinary(lineage, file))
        }
    }

    /// Whether the box sees the host's own file or directory there. Callers copy what passes, so it
    /// waits for the first survey: a name alone does not give away a hard link to a secret.
    pub fn shows_real(&self, path: &Path, is_directory: bool) -> bool {
        self.surveyed().tree_of(path).is_some()
            && self.decide(path, is_directory).is_some_and(|it| it.access != Access::Hidden)
            && !self.has_copy(path)
    }

    /// Whether the box has a harmless copy in this file's place.
    pub fn has_copy(&self, path: &Path) -> bool {
        self.copy_of(path).is_some()
    }

    pub fn copy_of(&self, path: &Path) -> Option<Vec<u8>> {
        self.current(|view| match view.tree_of(path)?.survey.found.get(path)? {
            Found::File { copy, .. } => copy.clone(),
            _ => None,
        })
    }

    /// Whether the box may get more than an empty file at this hidden path. The filtered view tells
    /// only when the box opens the file, so this goes by the path there.
    pub fn may_have_stand_in(&self, path: &Path) -> bool {
        self.has_copy(path)
            || self.ask_filtered(path, |tree, lineage| {
                lineage.is_only_for_token()
                    || tree.survey.rules.reveals_blob(path)
                    || may_be_ordinary(&tree.survey, path, lineage)
            })
    }

    /// The kind of a hidden file and the reason for it. Only a survey for mounts finds these.
    pub fn kind_of(&self, path: &Path) -> Option<&(Kind, String)> {
        self.tree_of(path)?.survey.kinds.get(path)
    }

    /// The hidden files and folders of all trees. It waits for the first survey.
    pub(super) fn hidden_paths(&self) -> Vec<PathBuf> {
        let hidden = self.surveyed().trees.iter().flat_map(|tree| tree.survey.hidden());
        let closed = hidden.filter(|(_, it)| !matches!(it, Found::OpenDirectory | Found::Link));
        match self.server.get() {
            Some(server) => server.hidden_paths(),
            None => closed.map(|(path, _)| path.clone()).collect(),
        }
    }

    /// Asks the latest rules, once there has been a survey.
    pub(super) fn with_rules<T>(&self, ask: impl FnOnce(&Self) -> T) -> T {
        self.surveyed();
        self.current(ask)
    }

    /// It waits for the first survey.
    pub(super) fn workspace_survey(&self) -> Option<Survey> {
        self.with_rules(|view| {
            let tree = view.trees.iter().find(|tree| tree.role == Role::Workspace);
            tree.map(|tree| tree.survey.clone())
        })
    }

    pub fn describe(&self) -> Vec<String> {
        let access = |tree: &Tree| if tree.writable { "writable" } else { "read-only" };
        self.trees.iter().map(|it| format!("{} ({})", text::path(it.root()), access(it))).collect()
    }
}
