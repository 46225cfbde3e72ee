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

use crate::base::text;
use crate::workspace::Action;
use crate::workspace::filtered::disk::{self, Identity, Stat};
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::open_files::{self, Handle, Source};
use crate::workspace::filtered::outcome::Outcome;
use crate::workspace::filtered::policy::Entry;
use crate::workspace::filtered::server::{Attempt, Mutation};
use crate::workspace::filtered::state::State;

/// A read that may take several attempts.
pub struct Read {
    handle: u64,
    offset: u64,
    size: usize,
    /// What was read from the disk, and has yet to be checked.
    unchecked: Option<Vec<u8>>,
}

enum Readable {
    Disk(Arc<File>),
    Bytes(Vec<u8>),
}

impl Read {
    pub fn new(handle: u64, offset: u64, size: usize) -> Self {
        Self { handle, offset, size, unchecked: None }
    }

    /// The file may become hidden while it is read, so the handle is checked before and after.
    pub fn run(&mut self, attempt: &mut Attempt) -> Outcome<Vec<u8>> {
        if self.unchecked.is_none() {
            match attempt.query(|state| self.check(state))? {
                Readable::Bytes(bytes) => return Ok(bytes),
                Readable::Disk(file) => self.unchecked = Some(self.read_disk(&file)?),
            }
            attempt.restart_clock();
        }
        Ok(match attempt.query(|state| self.check(state))? {
            Readable::Bytes(bytes) => bytes,
            Readable::Disk(_) => self.unchecked.take().unwrap_or_default(),
        })
    }

    fn check(&self, state: &mut State) -> Outcome<Readable> {
        let Handle { identity, source, may_hold_token, .. } = state.files.get(self.handle)?;
        // A token can be read a moment before inotify reports the write, but not before the file's
        // change time has moved.
        if let (Source::Disk(file), true) = (source, may_hold_token) {
            state.policy.request_survey_if(state.policy.is_newer_than_survey(&Stat::of(&**file)?));
        }
        state.policy.require_current()?;
        let part = |all: &[u8]| {
            let rest =
                all.get(usize::try_from(self.offset).unwrap_or(usize::MAX)..).unwrap_or_default();
            rest[..self.size.min(rest.len())].to_vec()
        };
        Ok(match (source, state.policy.own().contents(*identity)) {
            (Source::Revoked { .. }, _) => return Err(Errno::ACCESS.into()),
            (Source::StandIn { bytes, .. }, _) => Readable::Bytes(part(bytes)),
            (Source::Disk(_), Some(contents)) => Readable::Bytes(part(contents)),
            (Source::Disk(file), None) => Readable::Disk(file.clone()),
        })
    }

    fn read_disk(&self, file: &File) -> std::io::Result<Vec<u8>> {
        let (mut bytes, mut filled) = (vec![0; self.size], 0);
        while filled < self.size {
            match file.read_at(&mut bytes[filled..], self.offset.saturating_add(filled as u64))? {
                0 => break,
                read => filled += read,
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }
}

#[derive(Clone, Copy)]
pub struct Write {
    pub handle: u64,
    pub offset: u64,
    pub appends: bool,
    /// The kernel is writing back a page of a shared mapping.
    pub is_from_mapping: bool,
}

fn writable(state: &State, handle: u64) -> Outcome<(NodeId, Identity, Arc<File>)> {
    state.policy.require_current()?;
    let (open, file) = state.files.writable(handle)?;
    Ok((open.node, open.identity, file))
}

pub fn write(mutation: &mut Mutation, write: Write, data: &[u8]) -> Outcome<usize> {
    let Write { handle, offset, appends, is_from_mapping } = write;
    let (id, identity, file) = writable(mutation, handle)?;
    // A page of the box's mapping would overwrite whatever the host has written to that page.
    if is_from_mapping
        && !mutation.files.is_reserved(identity)
        && !mutation.files.is_known_unmapped(identity)
        && is_mapped_on_host(mutation, identity, &*file)
    {
        return Err(Errno::IO.into());
    }
    if offset == 0 && mutation.stand_ins.starts_like_served_notice(data) {
        refuse_copy_of_notice(mutation, id)?;
    }
    // The disk must get the same bytes as the copy in memory of a file of the box's own.
    let appends = appends && mutation.policy.own().contents(identity).is_none();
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

/// Under another name, nothing would keep a stand-in's notice out of the next commit.
fn refuse_copy_of_notice(mutation: &mut Mutation, id: NodeId) -> Outcome<()> {
    let Some(path) = mutation.inodes.path(id) else { return Ok(()) };
    let Some((work_tree, _)) = mutation.policy.repository_of(&path) else { return Ok(()) };
    let (work_tree, git) = (work_tree.clone(), mutation.git());
    if mutation.unlocked(|| git.ignores(&work_tree, &path)) {
        return Ok(());
    }
    mutation.notify_user(format!(
        "{} would be a copy of a hidden file's stand-in, which git could commit, so the write was refused; copy the real file on the host, or use workspace.reveal",
        text::path(&path)
    ));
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
        Some(path) => mutation.files.report_mapping(path),
        None => mutation.files.note_unmapped(identity, began),
    }
    mapped.is_some()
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
