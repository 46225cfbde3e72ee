//! The request that changes a file's mode, owner, size or times.

use std::fs::File;
use std::sync::Arc;

use rustix::fs::{self, AtFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::lookup::{self, EntryReply};
use super::{held, io, shared_inodes};
use crate::workspace::Action;
use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::outcome::{Outcome, catch_refusal};
use crate::workspace::filtered::policy::Entry;
use crate::workspace::filtered::server::Mutation;
use crate::workspace::filtered::state::State;

/// The owner's rights to list a directory and to reach its entries.
const READ_AND_SEARCH: u32 = 0o500;

pub struct NewAttributes {
    pub mode: Option<u32>,
    /// The call names a user or a group other than those that every file has in the box.
    pub changes_owner: bool,
    pub size: Option<u64>,
    pub accessed: Option<Timespec>,
    pub modified: Option<Timespec>,
}

pub fn set(
    mutation: &mut Mutation,
    id: NodeId,
    handle: Option<u64>,
    new: &NewAttributes,
) -> Outcome<EntryReply> {
    if new.changes_owner {
        return Err(Errno::PERM.into());
    }
    match handle.zip(new.size) {
        Some((handle, size)) => io::truncate_open_file(mutation, handle, size)?,
        None => set_by_id(mutation, id, new)?,
    }
    mutation.complete(|state| lookup::attributes(state, id))
}

fn set_by_id(mutation: &mut Mutation, id: NodeId, new: &NewAttributes) -> Outcome<()> {
    let (entry, file) = match catch_refusal(mutation.reach_vetted(id))? {
        Ok(reached) => {
            let mode = reached.0.stat.mode;
            let is_borrowed = mutation.policy.is_borrowed(reached.0.stat.identity);
            let is_change =
                new.size.is_some() || new.mode.is_some_and(|new| (new ^ mode) & 0o777 != 0);
            // Git renews the time of a pack in which it finds an object, which is worth no copy.
            if is_borrowed
                && !is_change
                && reached.0.path.iter().any(|it| it == "objects")
                && mode & 0o222 == 0
            {
                return Ok(());
            } else if is_change || is_borrowed {
                shared_inodes::unshare(mutation, id, &reached)?;
            }
            let (entry, file) = held::copy_up(mutation, id, reached)?;
            // `cp -a` and `tar` set a folder's times, and the mode that it already has.
            let is_same = |mode: u32| (mode ^ entry.stat.mode) & 0o7777 == 0;
            if !(entry.stat.is_directory()
                && (mutation.policy.holds(&entry)
                    || entry.lineage.is_only_named()
                        && mutation.policy.trees()[entry.tree].writable)
                && new.mode.is_none_or(is_same))
            {
                mutation.policy.may_change(&entry)?;
            }
            if let Some(size) = new.size {
                mutation.policy.may_write(&entry)?;
                io::truncate(mutation, id, (&entry, &file), size)?;
            }
            if new.mode.is_some() {
                mutation.policy.held_mut().note_mode_set(&entry.path);
            }
            (Some(entry), Arc::new(file.into()))
        }
        Err(errno) if new.size.is_none() => reach_through_handle(mutation, id, errno)?,
        Err(errno) => return Err(errno.into()),
    };
    let (stat, path) = (Stat::of(&*file)?, entry.as_ref().map(|entry| &*entry.path));
    let prepare = |mutation: &mut Mutation| mutation.confirm(path.as_slice());
    let write = || write_attributes(&file, &stat, new);
    let target = (id, stat.identity, &*file);
    mutation.change_file(target, |path| Action::Attributes(path), prepare, write)?;
    // The kernel checks no modes here, and would go on answering from its caches.
    if stat.is_directory() && new.mode.is_some_and(|mode| stat.mode & !mode & READ_AND_SEARCH != 0)
    {
        mutation.invalidate_subtree(id);
    }
    Ok(())
}

/// For a file that has lost a name, so that reaching it failed with `errno`. If no outdated path
/// can have led to the file, the call means this very file, as `fchmod` and `futimens` do.
fn reach_through_handle(
    state: &mut State,
    id: NodeId,
    errno: Errno,
) -> Outcome<(Option<Entry>, Arc<File>)> {
    if errno != Errno::STALE && state.inodes.is_named(id) || state.has_stale_path(id) {
        return Err(errno.into());
    }
    let handles = state.inodes.get(id)?.handles();
    let file = handles.iter().find_map(|it| state.files.file(*it)).ok_or(errno)?;
    let (stat, entry) = (Stat::of(&*file)?, state.judge_open_file(&file));
    match &entry {
        Some(entry) => state.policy.may_change(entry)?,
        None if stat.links == 0 || state.files.writers(stat.identity) > 0 => {}
        None => return Err(errno.into()),
    }
    Ok((entry, file))
}

fn write_attributes(file: &File, stat: &Stat, new: &NewAttributes) -> Outcome<()> {
    if let Some(mode) = new.mode {
        if stat.is_link() {
            return Err(Errno::OPNOTSUPP.into());
        }
        fs::chmod(disk::proc_path(file), disk::permissions(mode, stat.is_directory()))?;
    }
    if new.accessed.or(new.modified).is_some() {
        let or_kept =
            |time: Option<_>| time.unwrap_or(Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT });
        let times = Timestamps {
            last_access: or_kept(new.accessed),
            last_modification: or_kept(new.modified),
        };
        fs::utimensat(file, "", &times, AtFlags::EMPTY_PATH)?;
    }
    Ok(())
}
