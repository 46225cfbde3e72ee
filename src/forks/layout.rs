//! Which parts of a project are git's, and which a tool derives from the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::base::host::git::Git;
use crate::base::host::walk::Entry;
use crate::secrets::names::DEPENDENCY_TREES;
use crate::workspace::projection::Repository;

/// A folder that holds one of these is a cache, or a Python environment.
const MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// These names stand for dependencies or build output only if git ignores the folder.
const DERIVED_IF_IGNORED: &str = "target build dist out _build obj
    .next .nuxt .output .svelte-kit .angular .turbo .parcel-cache .cache .gradle .build .dart_tool
    .terraform .tox .zig-cache zig-out .stack-work dist-newstyle";
/// So do these, which hold packages. Unlike in `DEPENDENCY_TREES`, the rules for secrets apply in them.
const VENDORED: [&str; 4] = ["deps", "vendor", "Pods", "bower_components"];
/// Other systems' repositories, whose files make sense only together.
const OTHER_HISTORIES: [&str; 3] = [".jj", ".hg", ".svn"];
/// Where an apply prepares its files. A box cannot write below `.boxgate`.
pub const DRAFTS: &str = ".boxgate/applying";

#[derive(Debug, Clone, Default)]
pub struct Layout {
    pub workspace: PathBuf,
    /// The workspace, and the repository of a linked worktree or a submodule.
    pub roots: Vec<PathBuf>,
    /// Parents first.
    pub repositories: Vec<Repository>,
    /// The dependency and build folders that the fork started with.
    pub derived: Vec<PathBuf>,
}

/// How surely a folder's name or entries say that it is derived.
#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    UnlessTracked,
    IfIgnored,
}

impl Layout {
    pub fn is_in_git(&self, path: &Path) -> bool {
        let path_bytes = path.as_os_str().as_encoded_bytes();
        path_bytes.split(|byte| *byte == b'/').any(|name| name == b".git")
            || self.repositories.iter().any(|it| path.starts_with(&it.common))
    }

    pub fn is_derived(&self, path: &Path) -> bool {
        self.derived.iter().any(|folder| path.starts_with(folder))
    }

    /// The tree of installed packages that holds `path`.
    pub fn packages_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_tree = |it: &&Path| is_vendored(it) && self.derived.iter().any(|top| top == it);
        unless_cache(path.ancestors().find(is_tree).or_else(|| dependency_tree_of(path))?, path)
    }

    pub fn is_in_other_history(&self, path: &Path) -> bool {
        self.relative(path).iter().any(|name| OTHER_HISTORIES.iter().any(|it| name == *it))
    }

    /// The path as the user knows it.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.workspace).unwrap_or(path)
    }

    /// Those of `paths` that the project's git ignores.
    pub fn ignored<'a>(
        &self,
        git: &Git,
        paths: impl Iterator<Item = &'a PathBuf>,
    ) -> BTreeSet<PathBuf> {
        let by_work_tree = self.by_work_tree(paths).into_iter();
        by_work_tree.flat_map(|(work_tree, paths)| git.ignored(work_tree, &paths)).collect()
    }

    /// Those of `paths` that the project's git tracks.
    pub fn tracked(&self, git: &Git, paths: &[PathBuf]) -> BTreeSet<PathBuf> {
        let groups = self.by_work_tree(paths.iter()).into_iter();
        groups
            .flat_map(|(tree, paths)| git.tracked_among(tree, &paths).unwrap_or_default())
            .collect()
    }

    /// The project's git decides for both sides, because git never runs in a fork.
    pub fn derived_among(&self, git: &Git, folders: &BTreeMap<PathBuf, Sign>) -> BTreeSet<PathBuf> {
        // The folder may exist only in the fork, and git would then take its name for a file's.
        let probe = |folder: &Path| folder.join("boxgate-probe");
        let unsure = folders.iter().filter(|(_, sign)| **sign == Sign::IfIgnored);
        let probes: Vec<_> = unsure.map(|(folder, _)| probe(folder)).collect();
        let ignored = self.ignored(git, probes.iter());
        let mut derived: BTreeSet<_> = (folders.iter())
            .filter(|(folder, sign)| {
                **sign == Sign::UnlessTracked || ignored.contains(&probe(folder))
            })
            .map(|(folder, _)| folder.clone())
            .collect();
        for (work_tree, folders) in self.by_work_tree(derived.iter()) {
            let tracked = git.tracked_among(work_tree, &folders).unwrap_or(folders);
            tracked.iter().flat_map(|file| file.ancestors()).for_each(|it| _ = derived.remove(it));
        }
        derived
    }

    fn by_work_tree<'a>(
        &self,
        paths: impl Iterator<Item = &'a PathBuf>,
    ) -> BTreeMap<&Path, Vec<PathBuf>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for path in paths {
            let holds = |it: &&Repository| path.starts_with(&it.work_tree) && *path != it.work_tree;
            if let Some(repository) = self.repositories.iter().rfind(holds) {
                groups.entry(&*repository.work_tree).or_default().push(path.clone());
            }
        }
        groups
    }
}

/// People also keep reports and exports in a folder of such a name, and no build brings those back.
pub fn may_hold_results(folder: &Path) -> bool {
    ["build", "dist", "out"].iter().any(|name| folder.ends_with(name))
}

pub fn sign_of(folder: &Path, entries: &[Entry]) -> Option<Sign> {
    let name = folder.file_name()?.to_str()?;
    if DEPENDENCY_TREES.contains(&name)
        || name == "__pycache__"
        || entries.iter().any(|entry| MARKERS.iter().any(|marker| entry.name == *marker))
    {
        Some(Sign::UnlessTracked)
    } else {
        DERIVED_IF_IGNORED
            .split_whitespace()
            .chain(VENDORED)
            .any(|it| it == name)
            .then_some(Sign::IfIgnored)
    }
}

pub fn is_vendored(folder: &Path) -> bool {
    VENDORED.iter().any(|name| folder.ends_with(name))
}

/// The outermost folder of `DEPENDENCY_TREES` that holds `path`.
pub fn dependency_tree_of(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|it| DEPENDENCY_TREES.iter().any(|name| it.ends_with(name))).last()
}

/// A name with a dot, such as `node_modules/.cache`, is some tool's own.
fn unless_cache<'a>(tree: &'a Path, path: &Path) -> Option<&'a Path> {
    let below = path.strip_prefix(tree).ok()?;
    let first = below.iter().next().map_or(&[][..], |name| name.as_encoded_bytes());
    let is_cache =
        first.starts_with(b".") && first != b".pnpm" || below.iter().any(|it| it == "__pycache__");
    (!is_cache).then_some(tree)
}
