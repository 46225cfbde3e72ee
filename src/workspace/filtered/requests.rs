//! What several of the kernel's requests have in common.

use std::ffi::OsStr;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use fuser::{INodeNo, ReplyEmpty, ReplyEntry, Request};
use rustix::fs::{self, AtFlags};

use super::admission::New;
use super::disk;
use super::files::Readable;
use super::locks::Lock;
use super::pages::Locking;
use super::replies::{self, empty};
use super::state::{Halt, State};
use super::threads::Shared;
use super::waiting::Runner;

pub struct Kernel {
    pub runner: Runner,
    /// The guest's thread that acts out the host's changes.
    pub echoer: u32,
    pub owner: replies::Owner,
    pub can_skip_opendir: bool,
}

impl Kernel {
    pub fn new(shared: Arc<Shared>, echoer: u32, owner: replies::Owner) -> Self {
        Self { runner: Runner::new(shared), echoer, owner, can_skip_opendir: false }
    }

    pub fn make(
        &self,
        request: &Request,
        (parent, name): (INodeNo, &OsStr),
        mode: u32,
        target: &Path,
        reply: ReplyEntry,
    ) {
        let (name, target, is_echo) =
            (name.to_owned(), target.to_owned(), request.pid() == self.echoer);
        let kind = fs::FileType::from_raw_mode(mode);
        let work = move |state: &mut State| {
            let new = match kind {
                _ if is_echo => return state.make_for_echo(parent.0, &name, kind),
                fs::FileType::RegularFile => New::File,
                fs::FileType::Directory => New::Directory,
                fs::FileType::Symlink => New::Link(&target),
                _ => New::Special,
            };
            state.make_node(parent.0, &name, new, mode)
        };
        self.runner.patiently(request.request_id(), work, replies::entry(reply, self.owner));
    }

    pub fn remove(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        flags: AtFlags,
        reply: ReplyEmpty,
    ) {
        let (name, is_echo) = (name.to_owned(), request.pid() == self.echoer);
        let work = move |state: &mut State| match is_echo {
            true => state.remove_for_echo(parent.0, &name),
            false => state.remove(parent.0, &name, flags),
        };
        self.runner.patiently(request.request_id(), work, empty(reply));
    }

    pub fn lock(&self, request: &Request, lock: Lock, waits: bool, reply: ReplyEmpty) {
        let (id, runner, mut step) = (request.request_id(), self.runner.clone(), Locking::Begun);
        // A close returns before its release arrives here, so a refusal gets a second try.
        let mut halts = [Halt::Soon, rustix::io::Errno::AGAIN.into()].into_iter();
        let work = move |state: &mut State| match state.lock(lock, waits.then_some(id.0), &mut step)
        {
            Err(Halt::Blocked) if !waits => Err(halts.next().unwrap_or(Halt::Blocked)),
            other => other,
        };
        self.runner.patiently(id, work, move |outcome| {
            if outcome.is_err() {
                _ = runner.now(|state| {
                    state.locks.stop_waiting(id.0);
                    Ok(())
                });
            }
            empty(reply)(outcome)
        });
    }

    /// The disk is read outside the lock. The file may have become hidden meanwhile, so ask again.
    pub fn read_part(&self, handle: u64, offset: u64, size: usize) -> rustix::io::Result<Vec<u8>> {
        let readable = || self.runner.now(|state| state.readable(handle, offset, size));
        let file = match readable()? {
            Readable::Bytes(bytes) => return Ok(bytes),
            Readable::Disk(file) => file,
        };
        let (mut bytes, mut filled) = (vec![0; size], 0);
        while filled < size {
            match file.read_at(&mut bytes[filled..], offset.saturating_add(filled as u64)) {
                Ok(0) => break,
                read => filled += read.map_err(disk::errno)?,
            }
        }
        bytes.truncate(filled);
        Ok(match readable()? {
            Readable::Bytes(bytes) => bytes,
            Readable::Disk(_) => bytes,
        })
    }
}
