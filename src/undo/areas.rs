//! Finds the two kinds of folder that undo treats specially: git directories, and those that a tool
//! can rebuild. The box can create any name, so names alone must not put data beyond undo.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::disk;
use crate::base::host::files::changed_at;
use crate::base::host::git::Git;
use crate::secrets::names::DEPENDENCY_TREES;
use crate::workspace::Action;

pub const CACHE_TAG: &str = "CACHEDIR.TAG";
/// Tools write these into a cache before its tag.
const BESIDE_CACHE_TAG: [&str; 3] = [CACHE_TAG, ".gitignore", "README.md"];
const MAX_NOTE_BYTES: u64 = 1024;
/// A folder named `target` is build output only beside one of these.
const BUILD_FILES: [&str; 2] = ["Cargo.toml", "pom.xml"];
/// The first entries that Cargo and Maven create in `target`.
const FIRST_OUTPUT: [&str; 7] = [
    CACHE_TAG,
    ".rustc_info.json",
    "debug",
    "release",
    "classes",
    "generated-sources",
    "maven-status",
];
/// Creating one of these names can change the kind of the folder that holds it.
const MARKERS: [&str; 5] = [CACHE_TAG, "HEAD", "objects", "refs", "commondir"];

#[derive(Clone, Copy, PartialEq)]
enum Area {
    Plain,
    Git,
    Rebuildable,
}

/// Remembers each folder's kind from before the box changed it, since `rm -r` removes the signs.
#[derive(Default)]
pub struct Areas {
    known: HashMap<PathBuf, Area>,
    pub git_directories: BTreeSet<PathBuf>,
    pub rebuildable: BTreeSet<PathBuf>,
}

impl Areas {
    /// Whether a tool can rebuild one of the folders between `root` and `path`.
    pub fn is_in_rebuildable(&mut self, git: &Git, root: &Path, path: &Path) -> bool {
        let depth = path.components().count().saturating_sub(root.components().count());
        let above: Vec<_> = path.ancestors().skip(1).take(depth).collect();
        let mut is_in_git = false;
        for folder in above.into_iter().rev() {
            let area = match self.known.get(folder) {
                Some(area) => *area,
                None => self.classify(git, folder, !is_in_git && folder != root),
            };
            match area {
                Area::Plain => {}
                Area::Git => is_in_git = true,
                Area::Rebuildable => return true,
            }
        }
        false
    }

    pub fn take_for_rebuildable(&mut self, folder: &Path) {
        self.known.insert(folder.to_owned(), Area::Rebuildable);
        self.rebuildable.insert(folder.to_owned());
    }

    fn classify(&mut self, git: &Git, folder: &Path, may_be_rebuildable: bool) -> Area {
        let area = if is_git_directory(folder, |name| disk::exists(&folder.join(name))) {
            self.git_directories.insert(folder.to_owned());
            Area::Git
        } else if may_be_rebuildable && looks_rebuildable(folder) && !is_tracked(git, folder) {
            self.rebuildable.insert(folder.to_owned());
            Area::Rebuildable
        } else {
            Area::Plain
        };
        self.known.insert(folder.to_owned(), area);
        area
    }

    /// Forgets the kinds that an action may have changed.
    pub fn note(&mut self, action: &Action) {
        let new = match *action {
            Action::Create(new) | Action::Link { to: new, .. } => new,
            Action::Rename { from, to } | Action::Exchange(from, to) => {
                if [from, to].iter().any(|path| self.known.contains_key(*path)) {
                    self.known.retain(|it, _| !it.starts_with(from) && !it.starts_with(to));
                }
                to
            }
            Action::Replace(path) => {
                self.known.remove(path);
                return;
            }
            Action::Write(_) | Action::Truncate(_) | Action::Attributes(_) => return,
        };
        let is_marker = MARKERS.iter().any(|name| new.ends_with(name));
        if let Some(folder) = new.parent().filter(|_| is_marker)
            && self.known.get(folder) == Some(&Area::Plain)
        {
            self.known.remove(folder);
        }
    }
}

pub fn is_git_directory(folder: &Path, has: impl Fn(&str) -> bool) -> bool {
    folder.ends_with(".git") || has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

/// Whether `path` is a `.git`, or lies below one.
pub fn is_in_dot_git(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}

pub fn looks_rebuildable(folder: &Path) -> bool {
    let is_by_name = has_rebuildable_name(folder)
        && (!folder.ends_with("target") || was_created_as_output(folder));
    is_by_name || was_created_as_cache(folder)
}

/// Whether the folder's oldest entry is build output. The box can put a build file beside any
/// folder, but cannot backdate an entry, and needs consent to give an old entry such a name.
fn was_created_as_output(folder: &Path) -> bool {
    let created =
        |name: &OsString| folder.join(name).symlink_metadata().and_then(|it| it.created()).ok();
    let is_output =
        |name: &OsString| FIRST_OUTPUT.iter().any(|it| name == *it) && created(name).is_some();
    disk::list(folder).is_ok_and(|names| {
        names.iter().min_by_key(|name| (created(name), !is_output(name))).is_none_or(is_output)
    })
}

/// Whether the box could make `path`, or a folder between it and `root`, pass for rebuildable later.
pub fn may_become_rebuildable(root: &Path, path: &Path) -> bool {
    let has_sign = |it: &Path| {
        DEPENDENCY_TREES.iter().chain(&["target"]).any(|name| it.ends_with(name))
            || disk::exists(&it.join(CACHE_TAG))
    };
    !is_in_dot_git(path) && path.ancestors().take_while(|it| *it != root).any(has_sign)
}

/// Whether renaming an old entry to `path` could make its folder pass for build output.
pub fn is_sign_of_output(path: &Path) -> bool {
    path.parent().is_some_and(|folder| folder.ends_with("target"))
        && FIRST_OUTPUT.iter().any(|name| path.ends_with(name))
}

fn has_rebuildable_name(folder: &Path) -> bool {
    let is_beside = |name: &&str| disk::exists(&folder.with_file_name(name));
    DEPENDENCY_TREES.iter().any(|name| folder.ends_with(name))
        || folder.ends_with("target") && BUILD_FILES.iter().any(is_beside)
}

/// Whether the cache tag is older than the folder's contents. A later tag proves nothing.
fn was_created_as_cache(folder: &Path) -> bool {
    let Ok(tag) = folder.join(CACHE_TAG).symlink_metadata() else { return false };
    let is_younger = |name: &OsStr| {
        folder.join(name).symlink_metadata().is_ok_and(|entry| {
            let is_a_note = entry.is_file() && entry.len() <= MAX_NOTE_BYTES;
            is_a_note && BESIDE_CACHE_TAG.iter().any(|it| name == *it)
                || entry.created().is_ok_and(|created| created >= changed_at(&tag))
        })
    };
    disk::list(folder).is_ok_and(|names| names.iter().all(|name| is_younger(name)))
}

/// Whether git tracks a file in the folder. If git cannot say, the folder counts as tracked.
pub fn is_tracked(git: &Git, folder: &Path) -> bool {
    let has_entries = || disk::list(folder).map_or(true, |names| !names.is_empty());
    work_tree_of(folder).is_some_and(|work_tree| {
        has_entries() && git.tracks_below(work_tree, folder).unwrap_or(true)
    })
}

pub fn work_tree_of(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|above| disk::exists(&above.join(".git")))
}
