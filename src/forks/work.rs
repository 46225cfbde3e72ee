//! A fork's work at one moment. It is read once, so what is applied later is what was shown.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::Fork;
use super::baseline::{Baseline, Changes};
use super::git::index::each_name;
use super::git::{RepositoryWork, is_state};
use super::layout::{is_vendored, may_hold_results};
use super::listing::{Listing, MAX_GIT_BYTES, Side};
use super::version::{Version, path_from};
use crate::base::error::{Error, Result};
use crate::base::host::files::open_regular_without_links;
use crate::base::host::git::Git;
use crate::workspace::projection::Repository;

/// Whether the apply that began at this time is undone. `None` if undo's history no longer has it.
pub type IsUndone<'a> = &'a dyn Fn(u64) -> Option<bool>;

pub struct Work {
    pub fork: Fork,
    pub(super) git: Git,
    pub(super) baseline: Baseline,
    pub(super) listing: Listing,
    /// The changes to the work trees, and to git's directories.
    pub(super) files: Changes,
    pub(super) git_files: Changes,
    /// Each repository in which the fork has changed git's state.
    pub(super) repositories: Vec<RepositoryWork>,
    /// Why others cannot be read. The changes to files can still be shown and saved.
    pub(super) unread: Vec<Error>,
}

impl Fork {
    pub fn work(mut self, git: &Git, is_undone: IsUndone) -> Result<Work> {
        let _lock = self.lock()?;
        let mut work = self.scan(git, is_undone)?;
        work.read_repositories(&Changes::new());
        Ok(work)
    }

    /// The caller has the fork's lock. The repositories are left to `read_repositories`.
    pub(super) fn scan(self, git: &Git, is_undone: IsUndone) -> Result<Work> {
        let (baseline, side) = (Baseline::load(&self.folder, is_undone)?, Side::Fork(&self));
        let indexed = LazyLock::new(|| self.indexed_folders());
        let is_plain = |folder: &Path| {
            baseline.entries.contains_key(folder)
                || may_hold_results(folder)
                || indexed.contains(folder)
        };
        let listing = side.list(&self.layout, git, &is_plain)?;
        drop(indexed);
        let changes = baseline.changes(side, &self.layout, &listing)?;
        let (git_files, files) =
            changes.into_iter().partition(|(path, _)| self.layout.is_in_git(path));
        Ok(Work {
            fork: self,
            git: git.clone(),
            baseline,
            listing,
            files,
            git_files,
            repositories: Vec::new(),
            unread: Vec::new(),
        })
    }

    /// The folders in which the fork's git tracks a file, whatever they look like.
    fn indexed_folders(&self) -> HashSet<PathBuf> {
        let mut folders = HashSet::new();
        for Repository { work_tree, own, .. } in &self.layout.repositories {
            let (file, mut index) = (self.on_disk(&own.join("index")), Vec::new());
            _ = open_regular_without_links(&file)
                .and_then(|it| it.take(MAX_GIT_BYTES).read_to_end(&mut index));
            each_name(&index, |name| {
                let path = work_tree.join(path_from(name));
                for folder in path.ancestors().skip(1) {
                    // A forged index can name any number of folders that do not exist.
                    if folders.contains(folder) || !self.on_disk(folder).is_dir() {
                        break;
                    }
                    folders.insert(folder.to_owned());
                }
            });
        }
        folders
    }
}

impl Work {
    /// Reads each repository whose state the fork has changed, or `others` do.
    pub(super) fn read_repositories(&mut self, others: &Changes) {
        let known = self.fork.layout.repositories.iter().cloned();
        for repository in known.chain(self.new_repositories()).collect::<Vec<_>>() {
            if self.git_files.keys().chain(others.keys()).any(|path| is_state(&repository, path)) {
                match RepositoryWork::read(self, repository) {
                    Ok(work) => self.repositories.push(work),
                    Err(error) => self.unread.push(error),
                }
            }
        }
    }

    pub(super) fn refuse_unread(&self) -> Result<()> {
        let fix = format!(
            "repair it in the fork, or save the files' changes with `boxgate fork diff {}`",
            self.fork.name
        );
        self.unread.first().map_or(Ok(()), |error| Err(error.clone().fix(fix)))
    }

    /// Those that the box has made with `git init` or `git clone`.
    fn new_repositories(&self) -> Vec<Repository> {
        let layout = &self.fork.layout;
        let repository = |head: &PathBuf| {
            let common = head.parent().filter(|_| head.ends_with(".git/HEAD"))?;
            let work_tree = common.parent().filter(|it| !layout.is_in_git(it))?.to_owned();
            let is_new = !self.baseline.entries.contains_key(head)
                && layout.repositories.iter().all(|it| it.common != common);
            is_new.then(|| Repository {
                work_tree,
                own: common.to_owned(),
                common: common.to_owned(),
            })
        };
        self.git_files.keys().filter_map(repository).collect()
    }

    /// The project's side, as of now: its listing, its changes to work trees, and those to git's directories.
    pub(super) fn scan_project(&self, side: Side) -> Result<(Listing, Changes, Changes)> {
        let layout = &self.fork.layout;
        let is_plain = |folder: &Path| {
            self.baseline.entries.contains_key(folder) || self.files.contains_key(folder)
        };
        let listing = side.list(layout, &self.git, &is_plain)?;
        let changes = self.baseline.changes(side, layout, &listing)?;
        let (git_files, files) = changes.into_iter().partition(|(path, _)| layout.is_in_git(path));
        Ok((listing, files, git_files))
    }

    /// The changed paths, without the folders that only hold other changes.
    pub(super) fn changed(&self) -> impl Iterator<Item = (&PathBuf, &Option<Version>)> {
        self.files.iter().filter(|(path, version)| {
            let was_folder =
                self.baseline.entries.get(*path).is_none_or(|it| it.node.is_directory());
            let is_folder = version.as_ref().is_none_or(|it| it.node.is_directory());
            !(was_folder && is_folder && super::listing::below(&self.files, path).next().is_some())
        })
    }

    /// The git directories of submodules that the box has added. No apply brings those along.
    pub(super) fn new_submodules(&self) -> impl Iterator<Item = &Path> {
        let heads = self
            .git_files
            .keys()
            .filter(|it| it.ends_with("HEAD") && !self.baseline.entries.contains_key(*it));
        let is_submodules = |it: &&Path| {
            it.iter().any(|name| name == "modules")
                && self.listing.stores.contains(&it.join("objects"))
        };
        heads.filter_map(|head| head.parent()).filter(is_submodules)
    }

    /// The derived folders in which the box has written what no build may bring back: results, and
    /// changes to packages and repositories. No apply brings those files along.
    pub(super) fn own_results(&self) -> impl Iterator<Item = &PathBuf> {
        let layout = &self.fork.layout;
        // Git logs each commit, while a mere `git status` rewrites the index.
        let is_work = move |file: &Path| match layout.is_in_git(file) {
            true => file.iter().any(|name| name == "logs"),
            false => layout.packages_of(file).is_some() || self.is_in_checkout(file),
        };
        self.listing.derived.iter().filter(move |folder| {
            let is_all_work =
                may_hold_results(folder) || is_vendored(folder) && !layout.is_derived(folder);
            self.fork.has_own_files(folder, |file| is_all_work || is_work(file))
        })
    }

    /// Whether a repository inside a derived folder holds this file.
    fn is_in_checkout(&self, file: &Path) -> bool {
        let mut folders = file.ancestors().skip(1).take_while(|it| self.fork.layout.is_derived(it));
        folders.any(|it| self.fork.on_disk(&it.join(".git")).symlink_metadata().is_ok())
    }

    /// Whether an apply would have nothing to do.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
            && self.unread.is_empty()
            && self.new_submodules().next().is_none()
            && self.repositories.iter().all(RepositoryWork::is_empty)
    }
}
