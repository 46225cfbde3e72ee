//! All the host's trees that one box gets, with their rules and the mounts that enforce them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use super::defaults::{self, IGNORE_FILES, Named};
use super::git_directories::Outside;
use super::mount_plan::{self, Surveyed};
use super::patterns::{Matched, Patterns};
use super::rules::{Access, Fact, Lineage, Rules, Verdict, Why};
use super::survey::{Found, Survey};
use super::view_kind::ViewKind;
use crate::error::Error;
use crate::guest::messages::Covers;
use crate::host::Trail;
use crate::host::files::{has_changed, read_beneath};
use crate::text;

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

#[derive(Debug, Clone)]
pub struct Tree {
    pub role: Role,
    pub writable: bool,
    pub(super) survey: Survey,
    /// When its ignore files began to be read.
    pub(super) read_at: SystemTime,
}

#[derive(Debug, Clone, Default)]
pub struct View {
    /// Parents first.
    pub trees: Vec<Tree>,
    pub warnings: Vec<String>,
    pub(super) roots: Roots,
    /// The filtered view starts before its trees are surveyed.
    pub(super) later: Option<Arc<Later>>,
}

pub(super) type Roots = BTreeMap<PathBuf, (Role, Option<Outside>)>;

/// Why the filtered view could not go on. It is set before the box can notice, and so explains
/// whatever then fails in there.
pub type Breakdown = Arc<OnceLock<Error>>;

#[derive(Debug, Default)]
pub(super) struct Later {
    /// The survey waits for this, so that it takes no time from the box's start.
    pub is_wanted: OnceLock<()>,
    pub surveyed: OnceLock<View>,
    /// The rules by which the view decides just now.
    current: Mutex<Option<Arc<View>>>,
    pub server: OnceLock<Box<dyn Server>>,
    pub has_new_ignore_file: AtomicBool,
    /// Whether the box has changed anything since somebody last asked.
    pub has_written: AtomicBool,
    pub breakdown: Breakdown,
}

/// The threads that serve the filtered view.
pub(super) trait Server: std::fmt::Debug + Send + Sync {
    /// Whether `catch_up` has nothing to do. It never waits.
    fn is_caught_up(&self) -> bool;
    /// Returns whether it did.
    fn catch_up(&self) -> bool;
    /// Why the file that now has this path was hidden under an earlier one.
    fn known_secret(&self, path: &Path) -> Option<Why>;
}

/// Whether a path that its name leaves visible is hidden if it proves to hold a known secret.
pub(super) fn may_hide_by_evidence(rules: &Rules, lineage: &Lineage, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    lineage.access() != Access::Hidden
        && !lineage.is_revealed()
        && !matches!(rules.facts.get(path), Some(Fact::TrackedSource))
        // An editor saves `.env.example` by way of `.env.example.tmp`.
        && !matches!(defaults::judge(&name), Some(Named::Public(_)))
}

impl Later {
    #[cfg(target_os = "linux")]
    pub fn publish(&self, trees: Vec<Tree>) {
        let view = Arc::new(View { trees, ..View::default() });
        *self.current.lock().unwrap_or_else(PoisonError::into_inner) = Some(view);
    }

    pub fn begin_survey(&self) {
        _ = self.is_wanted.set(());
    }
}

impl Tree {
    pub fn root(&self) -> &Path {
        &self.survey.rules.root
    }

    /// The view reads a new ignore file when the box first enters its folder. The editor can name a
    /// path in there before that.
    fn newly_ignored(&self, path: &Path, is_directory: bool) -> Option<Why> {
        let within = || path.ancestors().take_while(|above| above.starts_with(self.root()));
        let hides = |directory: &Path, name: &str| {
            let file = directory.join(name);
            let is_known = self.survey.rules.ignore_files.contains_key(directory);
            if !has_changed(&file, self.read_at)? && is_known || file.is_dir() {
                return None;
            }
            let text = read_beneath(self.root(), file.strip_prefix(self.root()).ok()?);
            let patterns =
                text.and_then(|text| Patterns::from_ignore_file(&file, &text.unwrap_or_default()));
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
        if self.later.is_some() { ViewKind::Filtered } else { ViewKind::Mounts }
    }

    pub fn breakdown(&self) -> Breakdown {
        self.later.as_ref().map(|later| later.breakdown.clone()).unwrap_or_default()
    }

    /// Waits for the filtered view's first survey.
    fn surveyed(&self) -> &Self {
        self.later.as_ref().map_or(self, |later| {
            later.begin_survey();
            later.surveyed.wait()
        })
    }

    /// Asks the latest rules, and never waits. Until the first survey is over, those go by names
    /// alone. Whatever must not reach the box waits for `catch_up` first.
    fn current<T>(&self, ask: impl FnOnce(&Self) -> T) -> T {
        let latest = self
            .later
            .as_ref()
            .and_then(|later| later.current.lock().unwrap_or_else(PoisonError::into_inner).clone());
        ask(latest.as_deref().unwrap_or(self))
    }

    fn server(&self) -> Option<&dyn Server> {
        Some(&**self.later.as_ref()?.server.get()?)
    }

    pub fn is_caught_up(&self) -> bool {
        self.server().is_none_or(Server::is_caught_up)
    }

    /// A barrier: it returns once all that the host has done is visible in the box, and is in the
    /// rules. `false` says that only a new box can be trusted.
    pub fn catch_up(&self) -> bool {
        self.server().is_none_or(Server::catch_up)
    }

    /// Those that the box may have changed since the last call.
    pub(super) fn touched_git_directories(&self) -> Vec<PathBuf> {
        let is_untouched = |later: &Arc<Later>| !later.has_written.swap(false, Ordering::Relaxed);
        if self.later.as_ref().is_some_and(is_untouched) {
            return Vec::new();
        }
        self.current(|view| {
            let trees = view.trees.iter().filter(|tree| tree.writable);
            trees.flat_map(|tree| &tree.survey.rules.git_directories).cloned().collect()
        })
    }

    /// The filtered view hides more at once, but only a new box can show more.
    pub fn is_outdated(&self) -> bool {
        self.later.as_ref().is_some_and(|later| later.has_new_ignore_file.load(Ordering::Relaxed))
    }

    /// Whether a write to this read-only path would be put to the user.
    pub fn asks_before_writing(&self, path: &Path) -> bool {
        self.kind() == ViewKind::Filtered
            && self.current(|view| {
                view.tree_of(path).is_some_and(|tree| {
                    let lineage = tree.survey.rules.lineage(path, path.is_dir());
                    tree.writable && lineage.settings_name().is_some()
                })
            })
    }

    /// The trees that lie in no other.
    pub fn outermost(&self) -> impl Iterator<Item = &Path> {
        let roots = || self.trees.iter().map(Tree::root);
        roots().filter(move |root| !roots().any(|other| other != *root && root.starts_with(other)))
    }

    pub fn mount_plan(&self) -> Vec<Covers> {
        let trees: Vec<_> = self
            .trees
            .iter()
            .map(|tree| Surveyed { survey: &tree.survey, writable: tree.writable })
            .collect();
        mount_plan::plan(&trees)
    }

    pub fn by_name(&self) -> Vec<super::ByName> {
        self.surveyed().trees.iter().map(|tree| tree.survey.rules.by_name()).collect()
    }

    pub fn tree_of(&self, path: &Path) -> Option<&Tree> {
        self.trees.iter().rfind(|tree| path.starts_with(tree.root()))
    }

    /// Where a path leads in the box. It stops at a link whose own name is hidden, since that name
    /// decides.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        // What the kernel would refuse counts as outside everything.
        let Some(trail) = Trail::of(path) else { return "/".into() };
        let is_hidden = |link: &&PathBuf| {
            self.decide(link, false).is_some_and(|verdict| verdict.access == Access::Hidden)
        };
        trail.links.iter().map(|(link, _)| link).find(is_hidden).unwrap_or(&trail.end).clone()
    }

    pub fn ignore_files(&self) -> Vec<PathBuf> {
        let directories = self.trees.iter().flat_map(|tree| {
            tree.survey.rules.ignore_files.keys().map(PathBuf::as_path).chain([tree.root()])
        });
        let files: std::collections::BTreeSet<_> = directories
            .flat_map(|directory| IGNORE_FILES.map(|name| directory.join(name)))
            .collect();
        files.into_iter().collect()
    }

    /// For a path that is free of links. `None` outside every tree.
    pub fn decide(&self, path: &Path, is_directory: bool) -> Option<Verdict> {
        self.current(|view| Some(self.decide_in(view.tree_of(path)?, path, is_directory)))
    }

    fn decide_in(&self, tree: &Tree, path: &Path, is_directory: bool) -> Verdict {
        let lineage = tree.survey.rules.lineage(path, is_directory);
        if may_hide_by_evidence(&tree.survey.rules, &lineage, path) {
            let mut within = path.ancestors().take_while(|above| *above != tree.root());
            let known =
                self.server().and_then(|server| within.find_map(|it| server.known_secret(it)));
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

    /// The rules for a directory's entries, and what those inherit. `None` in a companion too.
    pub(super) fn enter(&self, directory: &Path) -> Option<(&Rules, Lineage)> {
        let tree =
            self.surveyed().tree_of(directory).filter(|tree| tree.role != Role::Companion)?;
        Some((&tree.survey.rules, tree.survey.rules.entered(directory)))
    }

    /// Whether the box sees the host's own file or directory there.
    pub fn shows_real(&self, path: &Path, is_directory: bool) -> bool {
        self.decide(path, is_directory).is_some_and(|verdict| verdict.access != Access::Hidden)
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

    /// The workspace's files and directories that have a decoy, and no copy, in their place.
    pub fn hidden_in_workspace(&self) -> Vec<PathBuf> {
        let Some(Tree { survey, .. }) =
            self.surveyed().trees.iter().find(|tree| tree.role == Role::Workspace)
        else {
            return Vec::new();
        };
        let is_decoy = |path: &PathBuf, found: &Found| match found {
            Found::File { copy: None, .. } => {
                survey.rules.decide(path, false).access == Access::Hidden
            }
            Found::Directory { .. } => survey.rules.decide(path, true).access == Access::Hidden,
            _ => false,
        };
        survey
            .found
            .iter()
            .filter(|(path, found)| is_decoy(path, found))
            .map(|(path, _)| path.clone())
            .collect()
    }

    pub fn describe(&self) -> Vec<String> {
        let describe = |tree: &Tree| {
            format!(
                "{} ({})",
                text::path(tree.root()),
                if tree.writable { "writable" } else { "read-only" }
            )
        };
        self.trees.iter().map(describe).collect()
    }
}
