//! The files that the box has open, with their locks and shared memory.

mod locks;
mod mappings;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

pub use locks::Lock;
use locks::Locks;
#[cfg(test)]
pub use locks::Records;
pub use mappings::is_mapped_on_host;
use rustix::fs::{self, OFlags};
use rustix::io::{Errno, Result};

use super::disk::{self, Identity, Stamp};
use super::inodes::NodeId;
use crate::base::host::kernel::allow_many_descriptors;

/// The limit for all handles on stand-ins, each of which has a copy of its own.
const MAX_STAND_IN_BYTES: usize = 64 << 20;

/// The limit for one box, where boxgate may open enough files.
const MAX_HANDLES: usize = 16_384;

/// The handles of all boxes in this process, which share its limit on descriptors.
static HANDLES_IN_PROCESS: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct OpenFiles {
    all: HashMap<u64, Handle>,
    by_file: HashMap<Identity, Vec<u64>>,
    last: u64,
    stand_in_bytes: usize,
    /// Keeps the boxes from taking the descriptors that the rest of boxgate needs.
    max_in_process: usize,
    locks: Locks,
    /// The files of shared memory that the box has to itself, each with a lock against the host.
    reserved: HashMap<Identity, OwnedFd>,
    /// Files that no process of the host had mapped, and until when that is assumed to hold.
    unmapped: HashMap<Identity, Instant>,
    /// The open files that the box has created where undo keeps nothing. An install writes
    /// thousands of them, and would take a tenth longer if each write and close waited for undo.
    ignored_by_undo: HashSet<Identity>,
}

pub struct Handle {
    pub node: NodeId,
    pub identity: Identity,
    pub source: Source,
    pub may_write: bool,
    /// The path, if the file is one of git's pointers, whose contents are checked at each write.
    pub pointer: Option<PathBuf>,
    /// The file's stamp when it was opened.
    pub stamp: Option<Stamp>,
    pub recheck: Option<Recheck>,
}

/// Why each read must look whether the host has written the file.
#[derive(Clone, Copy, PartialEq)]
pub enum Recheck {
    /// It is a settings file that becomes hidden when the user puts a token in it.
    Token,
    /// It is a fork's link to one of the project's dependencies or build outputs.
    Borrowed,
}

/// A `_pin` keeps another file from reusing the inode, which would fail every call on this handle.
pub enum Source {
    Disk(Arc<File>),
    StandIn {
        bytes: Vec<u8>,
        _pin: Option<OwnedFd>,
    },
    /// The file has become hidden.
    Revoked {
        _pin: Arc<File>,
    },
}

impl Source {
    fn bytes(&self) -> usize {
        if let Self::StandIn { bytes, .. } = self { bytes.capacity() } else { 0 }
    }
}

impl Drop for OpenFiles {
    fn drop(&mut self) {
        HANDLES_IN_PROCESS.fetch_sub(self.all.len(), Ordering::Relaxed);
    }
}

impl OpenFiles {
    pub fn new() -> Self {
        let mut files = Self::default();
        files.max_in_process = allow_many_descriptors() as usize / 4 * 3;
        files
    }

    pub fn check_room(&self) -> Result<()> {
        let is_full = self.all.len() >= MAX_HANDLES
            || self.lacks_descriptors()
            || self.stand_in_bytes >= MAX_STAND_IN_BYTES;
        if is_full { Err(Errno::NFILE) } else { Ok(()) }
    }

    fn lacks_descriptors(&self) -> bool {
        HANDLES_IN_PROCESS.load(Ordering::Relaxed) + self.locks.descriptors >= self.max_in_process
    }

    pub fn add(&mut self, handle: Handle) -> u64 {
        self.last += 1;
        self.insert(self.last, handle);
        self.last
    }

    fn insert(&mut self, id: u64, handle: Handle) {
        self.stand_in_bytes += handle.source.bytes();
        self.by_file.entry(handle.identity).or_default().push(id);
        self.all.insert(id, handle);
        HANDLES_IN_PROCESS.fetch_add(1, Ordering::Relaxed);
    }

    /// Makes a handle lead to a copy of its file. If the copy cannot be opened, the handle is
    /// revoked.
    pub fn redirect(&mut self, id: u64, identity: Identity, copy: &OwnedFd) {
        let Ok(original) = self.get(id).map(|handle| handle.identity) else { return };
        self.locks.release(original, id);
        let Some(file) = self.file(id) else { return };
        let Some(handle) = self.remove(id) else { return };
        let reopened =
            fs::fcntl_getfl(&*file).and_then(|flags| disk::reopen(copy, flags & OFlags::RWMODE));
        let source = match reopened {
            Ok(copy) => Source::Disk(Arc::new(copy.into())),
            Err(_) => Source::Revoked { _pin: file },
        };
        self.insert(id, Handle { identity, source, stamp: None, ..handle });
    }

    pub fn get(&self, id: u64) -> Result<&Handle> {
        self.all.get(&id).ok_or(Errno::BADF)
    }

    /// The handle and its file, unless the handle may not write, or has lost that right.
    pub fn writable(&self, id: u64) -> Result<(&Handle, Arc<File>)> {
        match self.get(id)? {
            open @ Handle { source: Source::Disk(file), may_write: true, .. } => {
                Ok((open, file.clone()))
            }
            _ => Err(Errno::ROFS),
        }
    }

    pub fn close(&mut self, id: u64) -> Option<Handle> {
        let handle = self.remove(id)?;
        self.locks.release(handle.identity, id);
        if !self.by_file.contains_key(&handle.identity) {
            self.reserved.remove(&handle.identity);
            self.unmapped.remove(&handle.identity);
            self.ignored_by_undo.remove(&handle.identity);
        }
        Some(handle)
    }

    fn remove(&mut self, id: u64) -> Option<Handle> {
        let handle = self.all.remove(&id)?;
        HANDLES_IN_PROCESS.fetch_sub(1, Ordering::Relaxed);
        self.stand_in_bytes -= handle.source.bytes();
        let others = self.by_file.entry(handle.identity).or_default();
        others.retain(|other| *other != id);
        if others.is_empty() {
            self.by_file.remove(&handle.identity);
        }
        Some(handle)
    }

    pub fn file(&self, handle: u64) -> Option<Arc<File>> {
        match &self.all.get(&handle)?.source {
            Source::Disk(file) => Some(file.clone()),
            _ => None,
        }
    }

    /// Each file on the disk that is open.
    pub fn files(&self) -> Vec<(Identity, Arc<File>)> {
        let any = |handles: &Vec<u64>| handles.iter().find_map(|handle| self.file(*handle));
        self.by_file.iter().filter_map(|(file, handles)| Some((*file, any(handles)?))).collect()
    }

    pub fn writers(&self, identity: Identity) -> usize {
        let handles = self.by_file.get(&identity).into_iter().flatten();
        handles.filter(|handle| self.all[*handle].may_write).count()
    }

    pub fn note_ignored_by_undo(&mut self, identity: Identity) {
        self.ignored_by_undo.insert(identity);
    }

    pub fn is_ignored_by_undo(&self, identity: Identity) -> bool {
        self.ignored_by_undo.contains(&identity)
    }

    /// Some file or directory has got a new name, under which undo may keep its contents.
    pub fn note_new_name(&mut self) {
        self.ignored_by_undo.clear();
    }

    fn each_of(&mut self, identity: Identity, mut change: impl FnMut(&mut Handle)) {
        for handle in self.by_file.get(&identity).into_iter().flatten() {
            self.all.entry(*handle).and_modify(&mut change);
        }
    }

    pub fn revoke(&mut self, identity: Identity) {
        self.each_of(identity, |handle| {
            if let Source::Disk(file) = &handle.source {
                handle.source = Source::Revoked { _pin: file.clone() };
            }
        });
    }

    pub fn stop_writing(&mut self, identity: Identity) {
        self.each_of(identity, |handle| handle.may_write = false);
    }
}
