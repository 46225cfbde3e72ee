//! Finds the entries of which the box gets more than the rules allow.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::FileType;

use super::{MountWatcher, SAVE_TAKES};
use crate::base::host::files::{changed_at, has_changed, open_without_links};
use crate::base::host::walk::{self, Directory, Entry, Visitor};
use crate::guest::messages::{Cover, Decoy};
use crate::secrets::names::is_source_code;
use crate::workspace::Access;
use crate::workspace::git::planted::is_set_aside;
use crate::workspace::link_escapes::leads_astray;
use crate::workspace::rules::Lineage;
use crate::workspace::survey::Found;
use crate::workspace::survey::walk::is_worth_entering;
use crate::workspace::view::Tree;

#[derive(Debug, PartialEq)]
pub enum Sighting {
    /// The kernel drops a mount when the host replaces what it sits on.
    Replaced,
    Secret(Cover),
    /// Source code in a directory that is merely named `secrets` or `credentials`.
    Module,
    /// A file or link. An empty folder is obeyed by nobody.
    Protected,
    Repository,
    /// A link by which the host's writes would escape the rules.
    Astray,
    /// A link with a hidden name, or a folder that cannot be listed.
    Unmountable,
}

type Sightings = BTreeMap<PathBuf, Sighting>;

/// Why an entry is looked at.
#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Arrival,
    InNewDirectory,
    Walk,
}

struct Folder {
    path: PathBuf,
    /// Entered.
    lineage: Lineage,
    /// What the mounts give the box of an entry that has no cover of its own.
    mounted: Access,
    occasion: Occasion,
}

struct Look<'a> {
    mount_watcher: &'a mut MountWatcher,
    tree: &'a Tree,
    sightings: &'a mut Sightings,
}

impl MountWatcher {
    pub(super) fn look_at(&mut self, arrived: BTreeSet<PathBuf>) -> Sightings {
        let (view, mut sightings) = (self.view.clone(), Sightings::new());
        for path in arrived {
            let Some((parent, tree)) = path.parent().zip(view.tree_of(&path)) else { continue };
            // The box may have put a link in a parent's place by now.
            let (Ok(_), Ok(metadata)) = (open_without_links(parent), path.symlink_metadata())
            else {
                continue;
            };
            if let Some(parent) = self.folder(tree, parent, Occasion::Arrival) {
                let mut look = Look { mount_watcher: self, tree, sightings: &mut sightings };
                let kind = FileType::from_raw_mode(metadata.mode() as _);
                if let Some(folder) = look.judge(&parent, &path, kind) {
                    let Ok(()) = walk::depth_first(&mut look, &path, folder);
                }
            }
        }
        sightings
    }

    pub(super) fn look_everywhere(&mut self) -> Sightings {
        let (view, mut sightings, began) = (self.view.clone(), Sightings::new(), SystemTime::now());
        for tree in &view.trees {
            if let Some(root) = self.folder(tree, tree.root(), Occasion::Walk) {
                let mut look = Look { mount_watcher: self, tree, sightings: &mut sightings };
                let Ok(()) = walk::depth_first(&mut look, tree.root(), root);
            }
        }
        self.last_walk = began;
        sightings
    }

    /// `None` if the box sees nothing of it.
    fn folder(&self, tree: &Tree, path: &Path, occasion: Occasion) -> Option<Folder> {
        let mut above = path.ancestors().take_while(|it| it.starts_with(tree.root()));
        let mounted = match above.find_map(|it| self.covers.get(it)) {
            _ if !path.starts_with(tree.root()) => return None,
            None | Some(Cover::Writable) if tree.writable => Access::Visible,
            None | Some(Cover::Writable | Cover::ReadOnly) => Access::ReadOnly,
            Some(_) => return None,
        };
        let lineage = tree.survey.rules.entered(path);
        Some(Folder { path: path.to_owned(), lineage, mounted, occasion })
    }
}

impl Visitor for Look<'_> {
    type State = Folder;
    type Error = Infallible;

    fn enter(&mut self, at: Directory, folder: &mut Folder) -> Result<Vec<Entry>, Infallible> {
        // The watch starts before the listing, so that no change falls between the two.
        self.mount_watcher.events.take_if(|events| !events.watch(at.path));
        let listing = at.list();
        if listing.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
            self.sightings.insert(folder.path.clone(), Sighting::Unmountable);
        }
        Ok(listing.unwrap_or_default())
    }

    fn visit(
        &mut self,
        path: &Path,
        entry: &Entry,
        parent: &mut Folder,
    ) -> Result<Option<Folder>, Infallible> {
        let is_ordinary = parent.occasion == Occasion::Walk
            && entry.kind.is_file()
            && self.tree.survey.rules.is_ordinary(&parent.lineage, path);
        Ok(if is_ordinary { None } else { self.judge(parent, path, entry.kind) })
    }
}

impl Look<'_> {
    /// Notes what is wrong with an entry. For a directory that must be entered, returns its state.
    fn judge(&mut self, parent: &Folder, path: &Path, kind: FileType) -> Option<Folder> {
        let survey = &self.tree.survey;
        let lineage = survey.rules.step(&parent.lineage, path, kind.is_dir());
        self.forget_cover_if_long_gone(path);
        let is_covered = self.mount_watcher.covers.contains_key(path);
        let is_known_repository = || {
            lineage.in_dependencies
                || survey.repositories.contains_key(&parent.path)
                || survey.rules.git_directories.contains(path)
                || survey.found.contains_key(path)
        };
        let sighting = match (lineage.access(), survey.found.get(path)) {
            _ if is_covered => self.is_replaced(parent, path).then_some(Sighting::Replaced),
            _ if path.ends_with(".git") && !is_known_repository() => {
                self.sightings.insert(path.to_owned(), Sighting::Repository);
                return None;
            }
            // It is renamed or removed in a moment.
            _ if parent.lineage.is_git_directory
                && path.extension().is_some_and(|it| it == "lock") =>
            {
                None
            }
            (_, Some(Found::OpenDirectory)) if kind.is_dir() => None,
            (_, Some(Found::Link)) if kind.is_symlink() && parent.occasion == Occasion::Walk => {
                None
            }
            (Access::Hidden, _) if kind.is_symlink() => Some(Sighting::Unmountable),
            (Access::Hidden, _) if lineage.is_only_suspect() && kind.is_dir() => None,
            (Access::Hidden, _) if lineage.is_only_suspect() && is_source_code(path) => {
                Some(Sighting::Module)
            }
            (Access::Hidden, _) if kind.is_dir() => {
                Some(Sighting::Secret(Cover::Directory(Vec::new())))
            }
            (Access::Hidden, _) => Some(Sighting::Secret(empty_file())),
            // The user's own link, which is pinned.
            (_, Some(Found::Link)) if kind.is_symlink() => None,
            (access, _)
                if kind.is_symlink()
                    && access <= parent.mounted
                    && self.is_astray(parent, path) =>
            {
                Some(Sighting::Astray)
            }
            _ if kind.is_file()
                && parent.occasion != Occasion::Walk
                && self.is_link_to_secret(path) =>
            {
                Some(Sighting::Secret(empty_file()))
            }
            (access, _) if access > parent.mounted && !kind.is_dir() && !is_set_aside(path) => {
                Some(Sighting::Protected)
            }
            _ => None,
        };
        let is_open = kind.is_dir()
            && !matches!(sighting, Some(Sighting::Secret(_)))
            && (is_worth_entering(&survey.rules, path, &parent.lineage, &lineage, false)
                || may_hold_links(&parent.lineage, &lineage, path))
            && self.mount_watcher.view.tree_of(path).is_some_and(|tree| tree.root() != path);
        self.sightings.extend(sighting.map(|sighting| (path.to_owned(), sighting)));
        let is_new = parent.occasion != Occasion::Walk;
        let occasion = if is_new { Occasion::InNewDirectory } else { Occasion::Walk };
        is_open.then(|| self.mount_watcher.folder(self.tree, path, occasion)).flatten()
    }

    fn is_astray(&self, parent: &Folder, link: &Path) -> bool {
        let trees = &self.mount_watcher.view.trees;
        // The clock alone cannot tell a link made just before the launch from one made just after.
        let is_as_surveyed = || {
            let both = self.tree.survey.link_times.get(link).zip(link.symlink_metadata().ok());
            both.is_some_and(|(surveyed, now)| *surveyed == changed_at(&now))
        };
        let is_new = parent.occasion != Occasion::Walk
            || (has_changed(link, self.mount_watcher.last_walk) == Some(true) && !is_as_surveyed());
        let tree = trees.iter().position(|tree| tree.root() == self.tree.root());
        let found = tree.filter(|_| is_new && !is_set_aside(link)).zip(fs::read_link(link).ok());
        found.is_some_and(|(tree, to)| leads_astray((trees, tree), &parent.lineage, link, &to))
    }

    /// Once the user has removed a protected file, the box can create one in its place.
    fn forget_cover_if_long_gone(&mut self, path: &Path) {
        if self.mount_watcher.removed.remove(path).is_some_and(|when| when.elapsed() > SAVE_TAKES) {
            self.mount_watcher.covers.remove(path);
        }
    }

    fn is_replaced(&mut self, parent: &Folder, path: &Path) -> bool {
        let (mount_watcher, Ok(metadata)) = (&mut *self.mount_watcher, path.symlink_metadata())
        else {
            return false;
        };
        let before = mount_watcher.inodes.insert(path.to_owned(), metadata.ino());
        if matches!(mount_watcher.covers.get(path), Some(Cover::File(_))) {
            mount_watcher.secrets.insert(metadata.ino(), path.to_owned());
        }
        // The pins on its parents are gone too.
        mount_watcher.needs_new_box |= parent.occasion == Occasion::InNewDirectory;
        // A file system can hand out the same inode again.
        let is_recent =
            metadata.is_file() && has_changed(path, mount_watcher.last_walk) == Some(true);
        parent.occasion != Occasion::Walk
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
            self.mount_watcher.secrets.get(&file.1).filter(|it| identity(it) == Some(file))
        };
        !self.mount_watcher.secrets.is_empty() && identity(path).and_then(secret).is_some()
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
