//! What the box made under a hidden or protected name, and the files with a hidden name that hold
//! no secret. The box reads such a file from memory and never from the disk, where the user may have
//! put a real secret a moment ago.

use std::collections::{HashMap, HashSet};

use rustix::io::{Errno, Result};

use crate::workspace::box_written::Digest;
use crate::workspace::filtered::disk::{Identity, Stat};

/// The limit for all such files of one box.
const MAX_OWN_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct OwnFiles {
    all: HashMap<Identity, Option<Vec<u8>>>,
    bytes: usize,
    /// The files whose present contents later boxes would take for the user's.
    unrecorded: HashSet<Identity>,
}

impl OwnFiles {
    pub fn contains(&self, stat: &Stat) -> bool {
        self.all.contains_key(&stat.identity)
    }

    pub fn contents(&self, identity: Identity) -> Option<&[u8]> {
        self.all.get(&identity)?.as_deref()
    }

    /// `contents` is `None` for a directory, and for what the box reads through a stand-in.
    pub fn add(&mut self, identity: Identity, contents: Option<Vec<u8>>) {
        self.remove(identity);
        self.bytes += contents.as_ref().map_or(0, Vec::len);
        self.all.insert(identity, contents);
    }

    pub fn remove(&mut self, identity: Identity) {
        self.unrecorded.remove(&identity);
        self.bytes -= self.all.remove(&identity).flatten().map_or(0, |contents| contents.len());
    }

    pub fn mark_unrecorded(&mut self, identity: Identity) {
        self.unrecorded.insert(identity);
    }

    pub fn has_unrecorded(&self) -> bool {
        !self.unrecorded.is_empty()
    }

    /// A file that is still open for writing stays marked.
    pub fn take_unrecorded(&mut self, has_writer: impl Fn(Identity) -> bool) -> Vec<Digest> {
        let digest = |file: &Identity| Some(Digest::of_file(file.inode, self.contents(*file)?));
        let digests = self.unrecorded.iter().filter_map(digest).collect();
        self.unrecorded.retain(|file| has_writer(*file));
        digests
    }

    pub fn room(&self) -> usize {
        MAX_OWN_BYTES.saturating_sub(self.bytes)
    }

    /// Writes `data` at `offset`, and leaves the file with `length` bytes.
    pub fn edit(
        &mut self,
        identity: Identity,
        length: usize,
        offset: usize,
        data: &[u8],
    ) -> Result<()> {
        let room = self.room();
        let Some(Some(contents)) = self.all.get_mut(&identity) else { return Ok(()) };
        if length.saturating_sub(contents.len()) > room {
            return Err(Errno::FBIG);
        }
        self.bytes = self.bytes - contents.len() + length;
        contents.resize(length, 0);
        contents.shrink_to(2 * length);
        contents.get_mut(offset..offset + data.len()).ok_or(Errno::INVAL)?.copy_from_slice(data);
        Ok(())
    }
}
