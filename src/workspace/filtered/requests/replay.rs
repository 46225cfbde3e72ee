//! Answers the guest while it replays a change of the host's. Nothing here changes the disk.

use std::ffi::OsStr;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::lookup::{self, EntryReply};
use crate::guest::messages::FsEvent;
use crate::workspace::filtered::disk::Stat;
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::outcome::{Outcome, catch_refusal};
use crate::workspace::filtered::state::State;

/// The kernel creates only a name that it finds missing, and removes only a name that it finds. So
/// this reports the name as it was before the change.
pub fn look_up(state: &mut State, parent: NodeId, name: &OsStr) -> Outcome<EntryReply> {
    let kind = match state.replay.current_event(parent, name) {
        None | Some(FsEvent::Touch | FsEvent::Reopen) => {
            return lookup::look_up(state, parent, name);
        }
        Some(FsEvent::RemoveFile) => FileType::RegularFile,
        Some(FsEvent::RemoveDirectory) => FileType::Directory,
        Some(_) => {
            state.inodes.disown(parent, name);
            return Ok(EntryReply::default());
        }
    };
    if catch_refusal(remove(state, parent, name))?.is_err() {
        return lookup::look_up(state, parent, name);
    }
    let (id, stat) = (state.inodes.unused_id(), Stat::synthetic(kind, 0));
    Ok(EntryReply { id, stat, ..EntryReply::default() })
}

pub fn make(
    state: &mut State,
    parent: NodeId,
    name: &OsStr,
    kind: FileType,
) -> Outcome<EntryReply> {
    let reply = lookup::look_up(state, parent, name)?;
    if reply.id != 0 && reply.stat.kind() == kind {
        return Ok(reply);
    }
    lookup::forget(state, reply.id, 1);
    Err(Errno::EXIST.into())
}

/// Fails if the name is back by now.
pub fn remove(state: &mut State, parent: NodeId, name: &OsStr) -> Outcome<()> {
    let directory = state.enter(parent)?;
    if state.find(&directory, name)?.is_some() {
        return Err(Errno::BUSY.into());
    }
    state.inodes.disown(parent, name);
    Ok(())
}

/// Succeeds even for a file that is gone, so that the file's watchers get an event.
pub fn touch(state: &mut State, id: NodeId) -> Outcome<EntryReply> {
    let known = state.inodes.get(id)?.stat();
    let reply = catch_refusal(lookup::attributes(state, id))?;
    let reply = reply.unwrap_or(EntryReply { id, stat: known, ..EntryReply::default() });
    // The kernel drops a file's pages when it learns of a new time, but not from this kind of
    // reply. The old time is therefore kept for the next `getattr` to correct.
    let stat = Stat { modified: known.modified, ..reply.stat };
    Ok(EntryReply { stat, is_cacheable: false, ..reply })
}

pub fn open(state: &mut State, id: NodeId) {
    let handle = state.inodes.get(id).ok().and_then(|node| node.handles().first().copied());
    let file = handle.and_then(|handle| state.files.file(handle));
    state.replay.note_reopened(id, file.and_then(|file| Stat::of(&*file).ok()?.stamp()));
}
