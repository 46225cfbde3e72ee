//! Tells with one system call whether any process has written to the store. Every prompt asks.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::Store;

/// In SQLite's file format, the index of the write-ahead log starts with a header of this size,
/// which every commit changes as its last step.
const HEADER_BYTES: usize = 48;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Revision {
    header: [u8; HEADER_BYTES],
    trusted_for_now: usize,
}

impl Store {
    /// `None` if it cannot tell.
    pub fn revision(&self) -> Option<Revision> {
        let open =
            || Some(&*Box::leak(File::open(self.path.with_extension("db-shm")).ok()?.into()));
        let mut header = [0; HEADER_BYTES];
        let index: &File = (*self.log_index.get_or_init(open))?;
        index.read_exact_at(&mut header, 0).ok()?;
        Some(Revision { header, trusted_for_now: self.trusted_for_now.borrow().len() })
    }
}
