//! Lets a program on the host write one file for the box.
//!
//! That program opens the path by itself, and would follow any link. So the mutation lock is held
//! until it is done: the box can then neither swap the file nor rename a folder above it.

use std::path::Path;

use rustix::fs::{CWD, OFlags};

use crate::base::error::Error;
use crate::base::text;
use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::filtered::outcome::Outcome;
use crate::workspace::filtered::server::Mutation;
use crate::workspace::survey::token_files;
use crate::workspace::{Access, Action};

/// Calls `write` only for a plain file that the box could write straight to the disk itself. If
/// `write` returns false the writer is still at work, and the box ends before it gets the lock back.
pub fn lend(mutation: &mut Mutation, path: &Path, write: &mut dyn FnMut() -> bool) -> Outcome<()> {
    mutation.policy.require_current()?;
    let stat = Stat::of(disk::open(CWD, path, OFlags::PATH)?)?;
    let policy = &mutation.policy;
    let is_plain = policy.hosts_entry(path).is_some_and(|entry| {
        entry.access() == Access::Visible
            && policy.trees()[entry.tree].is_reviewable(path, &entry.lineage)
            && !token_files::may_hold_token(path)
            && !policy.holds(&entry)
            && policy.may_write(&entry).is_ok()
    });
    let is_secret = |path: &Path| {
        disk::stat_path(path).is_some_and(|it| policy.secrets().why(it.identity).is_some())
    };
    if !is_plain || !stat.is_file() || stat.links != 1 || path.ancestors().any(is_secret) {
        return Ok(());
    }
    mutation.recorded(Action::Truncate(path), |this| {
        this.confirm(&[path])?;
        if !this.unlocked(&mut *write) {
            let what = format!("the editor has not finished writing {}", text::path(path));
            this.stop_box(Error::new(what).fix("check the formatter that it runs on saving"));
        }
        Ok(())
    })?;
    mutation.with_undo(|undo| undo.note_closed(stat.identity.device, stat.identity.inode));
    Ok(())
}
