//! The files that the box has open.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{self, Mode, OFlags};

use super::disk::{self, Identity, Stamp};
use super::nodes::Number;

/// Each handle on a stand-in has a copy of its own.
const MAX_STAND_IN_BYTES: usize = 64 << 20;

pub struct Handles {
    all: HashMap<u64, Handle>,
    by_file: HashMap<Identity, Vec<u64>>,
    last: u64,
    stand_in_bytes: usize,
    /// So that no box takes the descriptors that the rest of boxgate needs.
    pub most: usize,
}

pub struct Handle {
    pub node: Number,
    pub identity: Identity,
    pub source: Source,
    pub may_write: bool,
    /// The path of a protected file of the box's own, whose contents are checked at each write.
    pub guarded: Option<PathBuf>,
    /// What the file was when it was opened.
    pub stamp: Option<Stamp>,
    /// It is a settings file that becomes hidden when the user puts a token in it.
    pub may_hold_token: bool,
}

/// A pin keeps the inode from going to another file, which would fail every call on this one.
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

impl Handles {
    pub fn new() -> Self {
        let most = crate::base::host::kernel::allow_many_descriptors() as usize / 4;
        Self { all: HashMap::new(), by_file: HashMap::new(), last: 0, stand_in_bytes: 0, most }
    }

    pub fn is_full(&self) -> bool {
        self.all.len() >= self.most || self.stand_in_bytes >= MAX_STAND_IN_BYTES
    }

    pub fn add(&mut self, handle: Handle) -> u64 {
        self.last += 1;
        self.insert(self.last, handle);
        self.last
    }

    fn insert(&mut self, number: u64, handle: Handle) {
        self.stand_in_bytes += handle.source.bytes();
        self.by_file.entry(handle.identity).or_default().push(number);
        self.all.insert(number, handle);
    }

    /// Makes a handle lead to a copy of its file. If that cannot be opened, it stops working.
    pub fn redirect(&mut self, number: u64, identity: Identity, copy: &OwnedFd) {
        let Some(file) = self.file(number) else { return };
        let Some(handle) = self.remove(number) else { return };
        let reopened = fs::fcntl_getfl(&*file).and_then(|flags| {
            fs::open(disk::pinned(copy), flags & OFlags::RWMODE | OFlags::CLOEXEC, Mode::empty())
        });
        let source = match reopened {
            Ok(copy) => Source::Disk(Arc::new(copy.into())),
            Err(_) => Source::Revoked { _pin: file },
        };
        self.insert(number, Handle { identity, source, stamp: None, ..handle });
    }

    pub fn get(&self, number: u64) -> rustix::io::Result<&Handle> {
        self.all.get(&number).ok_or(rustix::io::Errno::BADF)
    }

    pub fn remove(&mut self, number: u64) -> Option<Handle> {
        let handle = self.all.remove(&number)?;
        self.stand_in_bytes -= handle.source.bytes();
        let others = self.by_file.entry(handle.identity).or_default();
        others.retain(|other| *other != number);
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

    pub fn watch_for_tokens(&mut self, number: u64) {
        self.all.entry(number).and_modify(|handle| handle.may_hold_token = true);
    }

    pub fn is_open(&self, identity: Identity) -> bool {
        self.by_file.contains_key(&identity)
    }

    pub fn writers(&self, identity: Identity) -> usize {
        let handles = self.by_file.get(&identity).into_iter().flatten();
        handles.filter(|handle| self.all[*handle].may_write).count()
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
