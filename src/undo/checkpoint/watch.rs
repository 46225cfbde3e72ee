//! Tells, without a thread or a walk, whether anything that the last walk saw has changed since.

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;

use crate::base::host::inotify::{Inotify, Interest};

pub struct Watch {
    inotify: Inotify,
    failed: AtomicBool,
}

impl Watch {
    /// `None` without inotify. Every turn then walks.
    pub fn new() -> Option<Self> {
        Some(Self { inotify: Inotify::new()?, failed: false.into() })
    }

    /// Forgets the events so far. A new instance would cost more: closing one takes milliseconds.
    pub fn reset(self) -> Option<Self> {
        self.inotify.discard_queued().is_ok().then_some(self)
    }

    pub fn add_directory(&self, directory: BorrowedFd) {
        if !self.has_failed() && self.inotify.watch(directory, Interest::AllChanges).is_err() {
            self.failed.store(true, Relaxed);
        }
    }

    pub fn add_file(&self, directory: BorrowedFd, name: &OsStr) {
        let add = || self.inotify.watch_entry(directory, name, Interest::AllChanges);
        // If the file is gone already, the watch on its directory has reported that.
        if !self.has_failed() && add().is_err_and(|error| error != Errno::NOENT) {
            self.failed.store(true, Relaxed);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    pub fn is_quiet(&self) -> bool {
        self.inotify.is_quiet()
    }
}
