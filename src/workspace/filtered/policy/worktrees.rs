//! Linked worktrees. The box may remove one that lies in the project, and must leave the others
//! whole.

use std::path::{Path, PathBuf};

use super::{Entry, Policy, Scope, is_worktree_git_directory};
use crate::base::host::ResolvedPath;
use crate::base::host::files::read_beneath;
use crate::workspace::git::directories::git_directory_of;

const LOCK_REASON: &[u8] = b"it is outside the box\n";

impl Policy {
    /// The box cannot see a worktree outside the project, so `git worktree prune` would delete its
    /// index and its `HEAD`. Git spares a worktree that has a file named `locked`, so the view
    /// makes that file up.
    pub fn worktree_lock(&self, path: &Path) -> Option<Vec<u8>> {
        let git_directory = path.parent().filter(|_| path.ends_with("locked"))?;
        let work_tree = work_tree_of(git_directory)?;
        self.tree_at(&work_tree).is_err().then(|| LOCK_REASON.into())
    }

    /// Whether the entry is one of the protected files that `git worktree remove`, `git worktree
    /// prune` and `git submodule deinit` delete. Without them, git obeys nothing that the box could
    /// not already write.
    pub fn is_removable_pointer(&self, scope: &Scope, entry: &Entry) -> bool {
        let tree = &self.trees[entry.tree];
        let is_pointer = || match entry.name().to_str() {
            Some(".git") => scope.path != tree.root() && !scope.is_closed,
            Some("gitdir" | "commondir" | "config.worktree") => {
                scope.lineage.is_git_directory
                    && is_worktree_git_directory(&scope.path)
                    && work_tree_of(&scope.path).is_none()
            }
            _ => false,
        };
        tree.writable && entry.stat.is_file() && !entry.is_hidden() && is_pointer()
    }
}

/// The linked worktree that this git directory belongs to, if it still exists and points back at
/// it.
fn work_tree_of(git_directory: &Path) -> Option<PathBuf> {
    if !is_worktree_git_directory(git_directory) {
        return None;
    }
    let pointer = read_beneath(git_directory, "gitdir".as_ref()).ok()??;
    let work_tree = ResolvedPath::of(git_directory.join(pointer.trim()).parent()?)?.end;
    (git_directory_of(&work_tree)?.end == git_directory).then_some(work_tree)
}
