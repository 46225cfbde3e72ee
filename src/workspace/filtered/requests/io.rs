//! Requests that read or change a file's contents. The disk is read and written without the state
//! lock.

use std::fs::File;
use std::io::IoSlice;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use rustix::fs::{self, FallocateFlags, OFlags};
use rustix::io::{Errno, ReadWriteFlags};

use crate::base::stops::{Cause, Operation, Stop};
use crate::base::text;
use crate::secrets::names::is_temporary;
use crate::workspace::Action;
use crate::workspace::filtered::disk::{self, Identity, Stat};
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::open_files::{self, Handle, Recheck, Source};
use crate::workspace::filtered::outcome::Outcome;
use crate::workspace::filtered::policy::Entry;
use crate::workspace::filtered::server::{Attempt, Mutation};
use crate::workspace::filtered::state::State;

enum Readable {
    Disk(Arc<File>),
    Bytes(Vec<u8>),
}

/// Returns the work of a read, which may take several attempts. The file may become hidden while it
/// is read, so the handle is checked before and after.
pub fn read(handle: u64, offset: u64, size: usize) -> impl FnMut(&mut Attempt) -> Outcome<Vec<u8>> {
    let mut unchecked = None;
    move |attempt| loop {
        match attempt.query(|state| readable(state, handle, offset, size))? {
            Readable::Bytes(bytes) => return Ok(bytes),
            Readable::Disk(file) => match unchecked.take() {
                Some(bytes) => return Ok(bytes),
                None => unchecked = Some(read_disk(&file, offset, size)?),
            },
        }
        attempt.restart_clock();
    }
}

fn readable(state: &mut State, handle: u64, offset: u64, size: usize) -> Outcome<Readable> {
    let Handle { identity, source, recheck, .. } = state.files.get(handle)?;
    // A token can be read a moment before inotify reports the write, but not before the file's
    // change time has moved.
    if let (Source::Disk(file), Some(Recheck::Token)) = (source, recheck) {
        state.policy.request_survey_if(state.policy.is_newer_than_survey(&Stat::of(&**file)?));
    }
    state.require_unwritten_by_host(handle)?;
    state.policy.require_current()?;
    let part = |all: &[u8]| {
        let rest = all.get(usize::try_from(offset).unwrap_or(usize::MAX)..).unwrap_or_default();
        rest[..size.min(rest.len())].to_vec()
    };
    Ok(match (source, state.policy.own().contents(*identity)) {
        (Source::Revoked { .. }, _) => return Err(Errno::ACCESS.into()),
        (Source::StandIn { bytes, .. }, _) => Readable::Bytes(part(bytes)),
        (Source::Disk(_), Some(contents)) => Readable::Bytes(part(contents)),
        (Source::Disk(file), None) => Readable::Disk(file.clone()),
    })
}

fn read_disk(file: &File, offset: u64, size: usize) -> std::io::Result<Vec<u8>> {
    let (mut bytes, mut filled) = (vec![0; size], 0);
    while filled < size {
        match file.read_at(&mut bytes[filled..], offset.saturating_add(filled as u64))? {
            0 => break,
            read => filled += read,
        }
    }
    bytes.truncate(filled);
    Ok(bytes)
}

fn writable(state: &State, handle: u64) -> Outcome<(NodeId, Identity, Arc<File>)> {
    state.policy.require_current()?;
    let (open, file) = state.files.writable(handle)?;
    Ok((open.node, open.identity, file))
}

/// `is_from_mapping` says that the kernel is writing back a page of a shared mapping.
pub fn write(
    mutation: &mut Mutation,
    (handle, offset, data): (u64, u64, &[u8]),
    flags: OFlags,
    is_from_mapping: bool,
) -> Outcome<usize> {
    let (id, identity, file) = writable(mutation, handle)?;
    // A page of the box's mapping would overwrite whatever the host has written to that page.
    if is_from_mapping
        && !mutation.files.is_reserved(identity)
        && !mutation.files.is_known_unmapped(identity)
        && is_mapped_on_host(mutation, identity, &*file)
    {
        return Err(Errno::IO.into());
    }
    if mutation.stand_ins.is_from_stand_in(offset, data) {
        admit_copy_of_stand_in(mutation, id)?;
    }
    // An append ignores the offset, since the host may have appended since the kernel got the size.
    // But the disk must get the same bytes as the copy in memory of a file of the box's own.
    let is_own = mutation.policy.own().contents(identity).is_some();
    let appends = flags.contains(OFlags::APPEND) && !is_from_mapping && !is_own;
    let flags = if appends { ReadWriteFlags::APPEND } else { ReadWriteFlags::empty() };
    let prepare = |mutation: &mut Mutation| {
        let State { files, policy, .. } = &mut **mutation;
        let pointer = files.writable(handle)?.0.pointer.as_deref();
        let Some(contents) = policy.own().contents(identity) else { return Ok(()) };
        let start = usize::try_from(offset).map_err(|_| Errno::FBIG)?;
        let length = contents.len().max(start.saturating_add(data.len()));
        policy.edit_own(identity, pointer, length, start, data)
    };
    let write = || Ok(rustix::io::pwritev2(&*file, &[IoSlice::new(data)], offset, flags)?);
    mutation.change_file((id, identity, &*file), |path| Action::Write(path), prepare, write)
}

/// Under another name, nothing would keep a notice or a placeholder out of the next commit.
fn admit_copy_of_stand_in(mutation: &mut Mutation, id: NodeId) -> Outcome<()> {
    let Some(path) = mutation.inodes.path(id) else { return Ok(()) };
    let Some(entry) = mutation.policy.hosts_entry(&path) else { return Ok(()) };
    // An editor saves the stand-in itself by way of a temporary name.
    if entry.lineage.in_git_storage || is_temporary(entry.name()) {
        return Ok(());
    }
    let work_tree = mutation.policy.repository_of(&path).map(|(work_tree, _)| work_tree.clone());
    let git = mutation.git();
    if work_tree.is_none_or(|work_tree| mutation.unlocked(|| git.ignores(&work_tree, &path))) {
        if entry.lineage.is_only_named() {
            mutation.notify_user(format!(
                "{} is a copy of a hidden file's stand-in, and has none of the real secrets; copy the real file on the host if programs there need it",
                text::path(&path)
            ));
        }
        return Ok(());
    }
    let (operation, path) = (Operation::Change, mutation.policy.in_project(&path));
    mutation.record_stop(Stop::Path { operation, path, cause: Cause::CopyOfStandIn });
    Err(Errno::ACCESS.into())
}

/// Searches without the state lock, and tells the user of a mapping that it finds.
pub(super) fn is_mapped_on_host(
    mutation: &mut Mutation,
    identity: Identity,
    file: impl AsFd,
) -> bool {
    let (began, path) = (Instant::now(), disk::path_of(file));
    let is_mapped =
        |path: &&Path| mutation.unlocked(|| open_files::is_mapped_on_host(identity, path));
    let mapped = path.as_deref().filter(is_mapped);
    match mapped {
        Some(path) => report_mapping(mutation, path),
        None => mutation.files.note_unmapped(identity, began),
    }
    mapped.is_some()
}

pub(super) fn report_mapping(state: &State, path: &Path) {
    state.notify_user(format!(
        "{} is shared memory of a program outside the box, so the box cannot map it too; stop that program, or take an SQLite database out of WAL mode",
        text::path(path)
    ));
}

/// For a file that was reached by its path, and that the box may write.
pub(super) fn truncate(
    mutation: &mut Mutation,
    id: NodeId,
    (entry, file): (&Entry, &OwnedFd),
    size: u64,
) -> Outcome<()> {
    let (identity, length) = (entry.stat.identity, usize::try_from(size).map_err(|_| Errno::FBIG)?);
    let prepare = |mutation: &mut Mutation| {
        mutation.confirm(&[&entry.path])?;
        mutation.policy.edit_own(identity, entry.pointer_path().as_deref(), length, 0, &[])
    };
    let write = || Ok(fs::ftruncate(disk::reopen(file, OFlags::WRONLY)?, size)?);
    mutation.change_file((id, identity, file), |path| Action::Truncate(path), prepare, write)
}

/// The handle's rights decide here, whatever has become of the file's name and mode.
pub(super) fn truncate_open_file(mutation: &mut Mutation, handle: u64, size: u64) -> Outcome<()> {
    let (id, identity, file) = writable(mutation, handle)?;
    let length = usize::try_from(size).map_err(|_| Errno::FBIG)?;
    let prepare = |mutation: &mut Mutation| {
        let State { files, policy, .. } = &mut **mutation;
        policy.edit_own(identity, files.writable(handle)?.0.pointer.as_deref(), length, 0, &[])
    };
    let write = || Ok(fs::ftruncate(&*file, size)?);
    mutation.change_file((id, identity, &*file), |path| Action::Truncate(path), prepare, write)
}

pub fn allocate(
    mutation: &mut Mutation,
    handle: u64,
    flags: FallocateFlags,
    offset: u64,
    length: u64,
) -> Outcome<()> {
    let (id, identity, file) = writable(mutation, handle)?;
    if mutation.policy.own().contents(identity).is_some() {
        return Err(Errno::OPNOTSUPP.into());
    }
    let prepare = |mutation: &mut Mutation| writable(mutation, handle).map(drop);
    let write = || Ok(fs::fallocate(&*file, flags, offset, length)?);
    mutation.change_file((id, identity, &*file), |path| Action::Write(path), prepare, write)
}
