//! What the view does in a fork's trees, where it enforces no rule but guards the borrowed files.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Entry, Policy, Scope};
use crate::workspace::filtered::disk::{Identity, Stat, Time};
use crate::workspace::filtered::outcome::{Halt, Outcome, SlowWork};
use crate::workspace::fork_tree::{ForkTree, Hidden};

impl Policy {
    pub fn fork(&self, tree: usize) -> Option<&Arc<ForkTree>> {
        self.trees[tree].survey.rules.fork.as_ref()
    }

    fn any_fork(&self) -> Option<&Arc<ForkTree>> {
        (0..self.trees.len()).find_map(|tree| self.fork(tree))
    }

    /// Whether this file of a writable tree is the project's too.
    pub fn is_borrowed(&self, file: Identity) -> bool {
        self.any_fork().is_some_and(|fork| fork.is_borrowed(system_time(file.born)))
    }

    pub fn is_borrowed_derived(&self, entry: &Entry) -> bool {
        self.fork(entry.tree)
            .is_some_and(|it| self.is_borrowed(entry.stat.identity) && it.is_derived(&entry.path))
    }

    /// `stat` is that of a borrowed file.
    pub fn is_rewritten(&self, stat: &Stat) -> bool {
        let (inode, modified) = (stat.identity.inode, system_time(stat.modified));
        self.any_fork().is_some_and(|fork| fork.lender.is_rewritten(inode, modified))
    }

    pub fn is_unfilled(&self, scope: &Scope, opened: &OwnedFd) -> bool {
        self.fork(scope.tree).is_some_and(|fork| Stat::at(opened, &fork.unfilled_mark).is_ok())
    }

    /// Comes before the box learns anything of a directory's entries.
    pub fn require_filled(&self, scope: &Scope, opened: &OwnedFd) -> Outcome<()> {
        let Some(fork) = self.fork(scope.tree).filter(|_| self.is_unfilled(scope, opened)) else {
            return Ok(());
        };
        let (lender, opened) = (fork.lender.clone(), opened.try_clone()?);
        Err(Halt::Needs(SlowWork::Borrowed(Box::new(move || lender.fill(opened.as_fd())))))
    }

    /// A build tool that found the host's newer output would take its own for up to date.
    /// Git's objects are exempt, since git renews only their times.
    pub fn require_as_borrowed(&self, entry: &Entry) -> Outcome<()> {
        let Entry { path, tree, stat, .. } = entry;
        match self.fork(*tree) {
            Some(fork)
                if stat.is_file() && self.is_borrowed_derived(entry) && self.is_rewritten(stat) =>
            {
                let (lender, path) = (fork.lender.clone(), path.clone());
                Err(Halt::Needs(SlowWork::Borrowed(Box::new(move || lender.settle(&path)))))
            }
            _ => Ok(()),
        }
    }

    /// What this file of a fork stands in for, unless the box has replaced it.
    pub fn hidden_in_fork(&self, path: &Path, stat: &Stat) -> Option<Hidden> {
        self.any_fork()?.hidden.get(path).copied().filter(|hidden| match *hidden {
            Hidden::Blank(size) | Hidden::WithPlaceholders(size) => size == stat.size,
            Hidden::GitConfig => true,
            Hidden::Directory => false,
        })
    }

    pub fn is_closed_in_fork(&self, scope: &Scope) -> bool {
        self.fork(scope.tree)
            .is_some_and(|it| it.hidden.get(&scope.path) == Some(&Hidden::Directory))
    }
}

fn system_time((seconds, nanoseconds): Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(seconds.max(0).cast_unsigned(), nanoseconds)
}
