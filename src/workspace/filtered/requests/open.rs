//! Requests that open and close files.

use std::ffi::OsStr;
use std::io::IoSliceMut;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use fuser::FopenFlags;
use rustix::fs::{self, OFlags};
use rustix::io::{Errno, ReadWriteFlags};

use super::lookup::{self, EntryReply};
use super::{held, io, names, shared_inodes};
use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::open_files::{Handle, Recheck, Source};
use crate::workspace::filtered::outcome::{Halt, Outcome, catch_refusal};
use crate::workspace::filtered::policy::{Entry, New};
use crate::workspace::filtered::server::{Attempt, Mutation};
use crate::workspace::filtered::stand_ins::is_git_notes;
use crate::workspace::filtered::state::State;
use crate::workspace::survey::token_files;
use crate::workspace::{Access, Coverage};

pub struct Opened {
    pub handle: u64,
    /// What the kernel does with its cached pages of the file. With no flag, it drops them.
    pub caching: FopenFlags,
}

/// Reads and writes bypass the kernel's pages, and a shared mapping fails.
const UNCACHED: FopenFlags = FopenFlags::FOPEN_DIRECT_IO;

/// Nearly all source files are smaller, and a program that reads only the start wastes little.
const MAX_FILLED_BYTES: u64 = 64 << 10;

/// The flags with which the view opens the host's file. It appends and truncates by separate calls.
fn host_flags(flags: OFlags) -> OFlags {
    flags & (OFlags::RWMODE | OFlags::SYNC | OFlags::DSYNC)
}

pub fn writes(flags: OFlags) -> bool {
    flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC)
}

pub fn open_to_read(state: &mut State, id: NodeId, flags: OFlags, thread: u32) -> Outcome<Opened> {
    if let Some(bytes) = lookup::synthetic_contents(state, id)? {
        if state.inodes.path(id).is_some_and(|path| is_git_notes(&path)) {
            state.stand_ins.note_reader(thread);
        }
        return open_stand_in(state, id, bytes, None);
    }
    // Opening the file at once saves two calls. The other way finds out why that may have failed.
    let direct = catch_refusal(reach_file(state, id, host_flags(flags)))?;
    let is_readable = direct.is_ok();
    let reached =
        if is_readable { direct } else { catch_refusal(reach_file(state, id, OFlags::PATH))? };
    let (entry, reached) = match reached {
        // There was no such file at some moment of this call. A writer gets `STALE` instead, since
        // it may want to create the file.
        Err(Errno::STALE) if state.pins.is_vacated(id) => Err(Errno::NOENT),
        other => other,
    }?;
    let Some(bytes) = state.stand_ins.contents(&state.policy, &entry)? else {
        let file = if is_readable { reached } else { disk::reopen(reached, host_flags(flags))? };
        // The kernel would keep the pages beyond the end of a file that has shrunk.
        let is_as_known = entry.stat.is_unchanged_since(&state.inodes.get(id)?.stat());
        let mut opened = open_on_disk(state, id, (&entry, file), flags, true)?;
        if is_as_known {
            fill_pages(state, &entry, &mut opened);
        }
        return Ok(opened);
    };
    if is_git_notes(&entry.path) {
        state.stand_ins.note_reader(thread);
    } else if state.stand_ins.is_unreadable(&state.policy, &entry, thread)? {
        return Err(Errno::ACCESS.into());
    }
    open_stand_in(state, id, bytes, Some(reached))
}

/// Gives the kernel a small file's contents with the open, which saves the request for them.
fn fill_pages(state: &mut State, entry: &Entry, opened: &mut Opened) -> Option<()> {
    let handle = state.files.get(opened.handle).ok()?;
    let (id, stamp) = (handle.node, handle.stamp?);
    // The kernel locks the pages for this. With no other handle, no request can be holding them.
    let is_plain = opened.caching.is_empty()
        && handle.recheck.is_none()
        && state.inodes.get(id).ok()?.handles().len() == 1
        && entry.access() == Access::Visible
        && !state.policy.own().contains(&entry.stat)
        && (1..=MAX_FILLED_BYTES).contains(&entry.stat.size);
    let file = state.files.file(opened.handle).filter(|_| is_plain)?;
    // The state is locked, so this must not wait for the disk.
    let mut bytes = vec![0; entry.stat.size as usize];
    let (mut parts, flags) = ([IoSliceMut::new(&mut bytes)], ReadWriteFlags::NOWAIT);
    let read = rustix::io::preadv2(&*file, &mut parts, 0, flags).ok()?;
    let is_whole = read == bytes.len() && Stat::of(&*file).ok()?.is_unchanged_since(&entry.stat);
    // As after any read, the host may have hidden the file meanwhile.
    state.apply_host_changes();
    let is_visible = state.policy.is_current() && state.files.file(opened.handle).is_some();
    if is_whole && is_visible && state.feed.store_pages(id, &bytes) {
        state.inodes.note_dropped_pages(id, Some(stamp));
        opened.caching = FopenFlags::FOPEN_KEEP_CACHE;
    }
    Some(())
}

fn open_stand_in(
    state: &mut State,
    id: NodeId,
    bytes: Vec<u8>,
    pin: Option<OwnedFd>,
) -> Outcome<Opened> {
    state.files.check_room()?;
    add_handle(state, id, Source::StandIn { bytes, _pin: pin }, UNCACHED, None, None)
}

pub fn open_to_write(mutation: &mut Mutation, id: NodeId, flags: OFlags) -> Outcome<Opened> {
    if lookup::synthetic_contents(mutation, id)?.is_some() {
        return Err(Errno::ROFS.into());
    }
    let reach_writable = |mutation: &mut Mutation| {
        let reached = reach_file(mutation, id, OFlags::PATH)?;
        shared_inodes::unshare(mutation, id, &reached)?;
        let reached = held::copy_up(mutation, id, reached)?;
        mutation.policy.may_write(&reached.0).map(|()| reached)
    };
    let (mut entry, mut reached) = reach_writable(mutation)?;
    let mut may_map = true;
    if mutation.files.needs_mapping_search(&entry, &reached, flags) {
        may_map = !io::is_mapped_on_host(mutation, entry.stat.identity, &reached);
        // The search released the state lock, and the file has no handle yet that could be revoked.
        (entry, reached) = reach_writable(mutation)?;
    }
    // The handle comes first, so that it is revoked if the file becomes hidden during the
    // truncation.
    let file = disk::reopen(&reached, host_flags(flags))?;
    let opened = open_on_disk(mutation, id, (&entry, file), flags, may_map)?;
    if flags.contains(OFlags::TRUNC) {
        io::truncate(mutation, id, (&entry, &reached), 0)
            .inspect_err(|_| release(mutation, opened.handle))?;
    }
    Ok(opened)
}

fn reach_file(state: &mut State, id: NodeId, flags: OFlags) -> Outcome<(Entry, OwnedFd)> {
    let (entry, reached) = state.reach(id, flags)?;
    state.policy.require_vetted(&entry)?;
    if !entry.stat.is_file() {
        Err(Errno::STALE.into())
    } else if !entry.is_hidden() && state.may_be_a_draft(id) {
        Err(Halt::Soon)
    } else {
        Ok((entry, reached))
    }
}

fn open_on_disk(
    state: &mut State,
    id: NodeId,
    (entry, file): (&Entry, OwnedFd),
    flags: OFlags,
    may_map: bool,
) -> Outcome<Opened> {
    state.files.check_room()?;
    // The witness hears only of an uncached open, and so tells of a fork's stand-in.
    let is_stand_in =
        !writes(flags) && state.policy.hidden_in_fork(&entry.path, &entry.stat).is_some();
    let may_map = may_map && !is_stand_in && admit_mapping(state, entry, &file, flags);
    let source = Source::Disk(Arc::new(file.into()));
    let known = state.inodes.get(id)?.stat();
    state.inodes.set_stat(id, entry.stat);
    if known.stamp().is_none() || !entry.stat.is_unchanged_since(&known) {
        state.feed.invalidate_attributes(id);
    }
    let is_cached = state.inodes.has_current_pages(id, &entry.stat) && !is_git_notes(&entry.path);
    let mut caching = if may_map { FopenFlags::empty() } else { UNCACHED };
    caching.set(FopenFlags::FOPEN_KEEP_CACHE, may_map && is_cached);
    let may_hold_token = !entry.is_held
        && entry.lineage.needs_token_search()
        && token_files::may_hold_token(&entry.path);
    let recheck = match state.policy.is_borrowed_derived(entry) {
        true => Some(Recheck::Borrowed),
        false => may_hold_token.then_some(Recheck::Token),
    };
    add_handle(state, id, source, caching, writes(flags).then_some(entry), recheck)
}

/// Whether the box may map the file. If it could have written through a mapping, the user is told.
fn admit_mapping(state: &mut State, entry: &Entry, file: &OwnedFd, flags: OFlags) -> bool {
    let is_free = state.files.may_map(entry, file, flags);
    if !is_free && flags.contains(OFlags::RDWR) {
        io::report_mapping(state, &entry.path);
    }
    is_free
}

pub fn create(
    mutation: &mut Mutation,
    name: (NodeId, &OsStr),
    mode: u32,
    flags: OFlags,
) -> Outcome<(EntryReply, Opened)> {
    mutation.files.check_room()?;
    let access = host_flags(flags) | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let create = |directory: &OwnedFd, name: &OsStr| {
        let file = fs::openat(directory, name, access, disk::permissions(mode, false))?;
        Stat::of(&file).map(|stat| (file, stat))
    };
    let open = |state: &mut State, reply: EntryReply, entry: Entry, file: OwnedFd| {
        let may_map = admit_mapping(state, &entry, &file, flags);
        let caching = if may_map { FopenFlags::empty() } else { UNCACHED };
        let source = Source::Disk(Arc::new(file.into()));
        let opened = add_handle(state, reply.id, source, caching, Some(&entry), None)?;
        state.files.note_created(entry.stat.identity);
        Ok((reply, opened))
    };
    match names::make(mutation, name, New::File, create, open) {
        // The host was quicker. The kernel will look the name up again, and open the host's file.
        Err(Halt::Refused(Errno::EXIST)) if !flags.contains(OFlags::EXCL) => {
            Err(Errno::STALE.into())
        }
        Ok(created) if mutation.coverage() == Some(Coverage::Ignored) => {
            mutation.files.note_ignored_by_undo(created.0.stat.identity);
            Ok(created)
        }
        other => other,
    }
}

/// `written` is the file's entry, if the handle may write.
fn add_handle(
    state: &mut State,
    node: NodeId,
    source: Source,
    caching: FopenFlags,
    written: Option<&Entry>,
    recheck: Option<Recheck>,
) -> Outcome<Opened> {
    let known = state.inodes.get(node)?.stat();
    if let Some(entry) = written.filter(|entry| entry.is_own) {
        state.policy.note_own_written(entry.stat.identity, &entry.lineage);
    }
    let handle = state.files.add(Handle {
        node,
        identity: known.identity,
        source,
        may_write: written.is_some(),
        pointer: written.and_then(Entry::pointer_path),
        stamp: known.stamp().filter(|_| caching != UNCACHED),
        recheck,
    });
    state.inodes.add_handle(node, handle);
    Ok(Opened { handle, caching })
}

/// A process closes one descriptor. Unlike `release`, this comes before the process's call returns.
pub fn flush(attempt: &Attempt, handle: u64, owner: u64) -> Outcome<()> {
    let close = |state: &mut State| {
        if let Ok(&Handle { node, identity, stamp, .. }) = state.files.get(handle) {
            state.files.release_locks(identity, owner);
            state.inodes.note_dropped_pages(node, stamp);
        }
    };
    let close_if_read_only = |state: &mut State| {
        state.files.get(handle).is_ok_and(|it| !it.may_write).then(|| close(state))
    };
    if attempt.without_host_changes(close_if_read_only)?.is_some() {
        return Ok(());
    }
    // Only a descriptor that could write a recorded file has to wait for undo.
    let written = attempt.query(|state| {
        let mut written =
            state.files.get(handle).ok().filter(|it| it.may_write).map(|it| it.identity);
        if written.take_if(|file| state.files.is_ignored_by_undo(*file)).is_some() {
            attempt.note_ignored_file_closed();
        }
        if written.is_none() {
            close(state);
        }
        Ok(written)
    })?;
    let Some(file) = written else { return Ok(()) };
    attempt.mutate(|mutation| {
        mutation.with_undo(|undo| undo.note_closed(file.device, file.inode));
        close(mutation);
        Ok(())
    })
}

pub fn release(state: &mut State, handle: u64) {
    let Some(Handle { node, identity, .. }) = state.files.close(handle) else { return };
    state.inodes.remove_handle(node, handle);
    let Ok(node) = state.inodes.get(node) else { return };
    if node.is_removed && node.handles().is_empty() && node.stat().identity == identity {
        state.policy.own_mut().remove(identity);
    }
}
