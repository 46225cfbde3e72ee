//! Finds exposures: entries to which the mounts give the box more access than the rules allow.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::FileType;

use super::{MAX_SAVE_TIME, MountWatcher};
use crate::base::host::files::{changed_at, has_changed, open_without_links};
use crate::base::host::walk::{self, Directory, Entry, Visitor};
use crate::guest::messages::{Cover, Decoy};
use crate::secrets::roles::is_source;
use crate::workspace::Access;
use crate::workspace::git::planted::is_set_aside;
use crate::workspace::link_escapes::is_link_escape;
use crate::workspace::rules::Lineage;
use crate::workspace::survey::Found;
use crate::workspace::survey::walk::is_worth_entering;
use crate::workspace::view::Tree;

#[derive(Debug, PartialEq)]
pub enum Exposure {
    /// The host replaced a covered file, which makes the kernel drop the mount.
    Replaced,
    Secret(Cover),
    /// Source code in a directory that is merely named `secrets` or `credentials`.
    AmbiguousSource,
    /// A protected file or link. A new folder does not count, as no program obeys an empty one.
    Protected,
    Repository,
    /// A link by which the host's writes would escape the rules.
    LinkEscape,
    /// A link with a hidden name, or a folder that cannot be listed.
    Unmountable,
}

type Exposures = BTreeMap<PathBuf, Exposure>;

/// Why an entry is examined.
#[derive(Clone, Copy, PartialEq)]
enum Trigger {
    Event,
    InNewDirectory,
    FullWalk,
}

struct Folder {
    /// The lineage that the directory's entries inherit.
    lineage: Lineage,
    /// The access that the mounts give to an entry that has no cover of its own.
    mounted: Access,
    trigger: Trigger,
}

struct Search<'a> {
    watcher: &'a mut MountWatcher,
    tree: &'a Tree,
    exposures: &'a mut Exposures,
}

impl MountWatcher {
    pub(super) fn exposures_at(&mut self, appeared: BTreeSet<PathBuf>) -> Exposures {
        let (view, mut exposures) = (self.view.clone(), Exposures::new());
        for path in appeared {
            let Some((parent, tree)) = path.parent().zip(view.tree_of(&path)) else { continue };
            // The box may have put a link in a parent's place by now.
            let (Ok(_), Ok(metadata)) = (open_without_links(parent), path.symlink_metadata())
            else {
                continue;
            };
            if let Some(parent) = self.folder(tree, parent, Trigger::Event) {
                let mut search = Search { watcher: self, tree, exposures: &mut exposures };
                let kind = FileType::from_raw_mode(metadata.mode() as _);
                if let Some(folder) = search.judge(&parent, &path, kind) {
                    let Ok(()) = walk::depth_first(&mut search, &path, folder);
                }
            }
        }
        exposures
    }

    pub(super) fn all_exposures(&mut self) -> Exposures {
        let (view, mut exposures, began) = (self.view.clone(), Exposures::new(), SystemTime::now());
        for tree in &view.trees {
            if let Some(root) = self.folder(tree, tree.root(), Trigger::FullWalk) {
                let mut search = Search { watcher: self, tree, exposures: &mut exposures };
                let Ok(()) = walk::depth_first(&mut search, tree.root(), root);
            }
        }
        self.last_walk = began;
        exposures
    }

    /// `None` if a cover hides the directory, or it is outside the tree.
    fn folder(&self, tree: &Tree, path: &Path, trigger: Trigger) -> Option<Folder> {
        let mut above = path.ancestors().take_while(|it| it.starts_with(tree.root()));
        let mounted = match above.find_map(|it| self.covers.get(it)) {
            _ if !path.starts_with(tree.root()) => return None,
            None | Some(Cover::Writable) if tree.writable => Access::Visible,
            None | Some(Cover::Writable | Cover::ReadOnly) => Access::ReadOnly,
            Some(_) => return None,
        };
        let lineage = tree.survey.rules.entered(path);
        Some(Folder { lineage, mounted, trigger })
    }
}

impl Visitor for Search<'_> {
    type State = Folder;
    type Error = Infallible;

    fn enter(&mut self, at: Directory, _: &mut Folder) -> Result<Vec<Entry>, Infallible> {
        // The watch starts before the listing, so that no change falls between the two.
        self.watcher.events.take_if(|events| !events.watch(at.path));
        let (path, listing) = (at.path, at.list());
        if listing.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
            self.exposures.insert(path.to_owned(), Exposure::Unmountable);
        }
        Ok(listing.unwrap_or_default())
    }

    fn visit(
        &mut self,
        path: &Path,
        entry: &Entry,
        parent: &mut Folder,
    ) -> Result<Option<Folder>, Infallible> {
        let is_ordinary = parent.trigger == Trigger::FullWalk
            && entry.kind.is_file()
            && self.tree.survey.rules.is_ordinary(&parent.lineage, path);
        Ok(if is_ordinary { None } else { self.judge(parent, path, entry.kind) })
    }
}

impl Search<'_> {
    /// Notes what is wrong with an entry. For a directory that must be entered, returns its state.
    fn judge(&mut self, parent: &Folder, path: &Path, kind: FileType) -> Option<Folder> {
        let survey = &self.tree.survey;
        let lineage = survey.rules.step(&parent.lineage, path, kind.is_dir());
        // Once the user has removed a protected file, the box can create one in its place.
        if self.watcher.removed.remove(path).is_some_and(|when| when.elapsed() > MAX_SAVE_TIME) {
            self.watcher.covers.remove(path);
        }
        let is_covered = self.watcher.covers.contains_key(path);
        let is_known_repository = || {
            lineage.in_dependencies
                || path.parent().is_some_and(|it| survey.repositories.contains_key(it))
                || survey.rules.git_directories.contains(path)
                || survey.found.contains_key(path)
        };
        let is_full_walk = parent.trigger == Trigger::FullWalk;
        let is_gits_lock =
            parent.lineage.is_git_directory && path.extension().is_some_and(|it| it == "lock");
        let exposure = match (lineage.access(), survey.found.get(path)) {
            _ if is_covered => self.is_replaced(parent, path).then_some(Exposure::Replaced),
            _ if path.ends_with(".git") && !is_known_repository() => {
                self.exposures.insert(path.to_owned(), Exposure::Repository);
                return None;
            }
            // Git renames or removes its lock files in a moment.
            _ if is_gits_lock => None,
            (_, Some(Found::OpenDirectory)) if kind.is_dir() => None,
            (_, Some(Found::Link)) if kind.is_symlink() && is_full_walk => None,
            (Access::Hidden, _) if kind.is_symlink() => Some(Exposure::Unmountable),
            (Access::Hidden, _) if lineage.is_only_ambiguous() && kind.is_dir() => None,
            (Access::Hidden, _) if lineage.is_only_ambiguous() && is_source(path) => {
                Some(Exposure::AmbiguousSource)
            }
            (Access::Hidden, _) if kind.is_dir() => {
                Some(Exposure::Secret(Cover::Directory(Vec::new())))
            }
            (Access::Hidden, _) => Some(Exposure::Secret(empty_file())),
            // The user's own link, which is pinned.
            (_, Some(Found::Link)) if kind.is_symlink() => None,
            (access, _)
                if kind.is_symlink()
                    && access <= parent.mounted
                    && self.is_new_link_escape(parent, path) =>
            {
                Some(Exposure::LinkEscape)
            }
            _ if kind.is_file() && !is_full_walk && self.is_link_to_secret(path) => {
                Some(Exposure::Secret(empty_file()))
            }
            (access, _) if access > parent.mounted && !kind.is_dir() && !is_set_aside(path) => {
                Some(Exposure::Protected)
            }
            _ => None,
        };
        let should_enter = kind.is_dir()
            && !matches!(exposure, Some(Exposure::Secret(_)))
            && (is_worth_entering(&survey.rules, path, &parent.lineage, &lineage, false)
                || may_hold_links(&parent.lineage, &lineage, path))
            && self.watcher.view.tree_of(path).is_some_and(|tree| tree.root() != path);
        self.exposures.extend(exposure.map(|exposure| (path.to_owned(), exposure)));
        let trigger = if is_full_walk { Trigger::FullWalk } else { Trigger::InNewDirectory };
        should_enter.then(|| self.watcher.folder(self.tree, path, trigger)).flatten()
    }

    fn is_new_link_escape(&self, parent: &Folder, link: &Path) -> bool {
        let trees = &self.watcher.view.trees;
        // The clock alone cannot tell a link made just before the launch from one made just after.
        let is_as_surveyed = || {
            let both = self.tree.survey.link_times.get(link).zip(link.symlink_metadata().ok());
            both.is_some_and(|(surveyed, now)| *surveyed == changed_at(&now))
        };
        let is_new = parent.trigger != Trigger::FullWalk
            || (has_changed(link, self.watcher.last_walk) == Some(true) && !is_as_surveyed());
        let tree = trees.iter().position(|tree| tree.root() == self.tree.root());
        let found = tree.filter(|_| is_new && !is_set_aside(link)).zip(fs::read_link(link).ok());
        found.is_some_and(|(tree, to)| is_link_escape((trees, tree), &parent.lineage, link, &to))
    }

    fn is_replaced(&mut self, parent: &Folder, path: &Path) -> bool {
        let Ok(metadata) = path.symlink_metadata() else { return false };
        let watcher = &mut *self.watcher;
        let before = watcher.inodes.insert(path.to_owned(), metadata.ino());
        if matches!(watcher.covers.get(path), Some(Cover::File(_))) {
            watcher.secrets.insert(metadata.ino(), path.to_owned());
        }
        // A replaced parent directory has lost its pin too, which only a new box restores.
        watcher.needs_new_box |= parent.trigger == Trigger::InNewDirectory;
        // A file system can reuse an inode number, so the ctime counts too.
        let is_recent = metadata.is_file() && has_changed(path, watcher.last_walk) == Some(true);
        parent.trigger != Trigger::FullWalk
            || is_recent
            || before.is_some_and(|it| it != metadata.ino())
    }

    fn is_link_to_secret(&self, path: &Path) -> bool {
        let identity = |path: &Path| {
            let metadata = path.symlink_metadata().ok().filter(|it| it.nlink() > 1)?;
            Some((metadata.dev(), metadata.ino()))
        };
        // The secret may have been replaced since, and its inode handed to another file.
        let secret = |file: (u64, u64)| {
            self.watcher.secrets.get(&file.1).filter(|it| identity(it) == Some(file))
        };
        !self.watcher.secrets.is_empty() && identity(path).and_then(secret).is_some()
    }
}

/// No rule applies in git's logs and refs, but git writes through a link there.
fn may_hold_links(parent: &Lineage, own: &Lineage, directory: &Path) -> bool {
    let is_bulk = directory.ends_with("objects") || directory.ends_with("lfs");
    parent.in_git_storage && !is_bulk && !own.is_secret()
}

pub fn empty_file() -> Cover {
    Cover::File(Decoy::File { contents: Vec::new(), executable: false })
}
