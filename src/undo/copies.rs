//! Keeps the contents that a change is about to destroy, within the budget.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use super::disk::{self, footprint};
use super::history::History;
use super::record::{ContentId, Version};
use crate::base::host::kernel;

/// What one record may spend on copies that undo needs only if the user changes the same file too.
const SPARE_BYTES: u64 = 16 << 20;
/// A file up to this size is copied rather than hard-linked, if possible. Editors and dev servers
/// watch single source files, and get no removal event for a file that still has another name.
const SMALL_BYTES: u64 = 64 << 10;

pub struct Copies {
    history: History,
    /// The contents that some path had before the box changed it.
    needed: HashSet<ContentId>,
    /// The contents that have a copy, each with the disk space that it takes.
    kept: HashMap<ContentId, u64>,
    room: u64,
    spare: u64,
}

impl Copies {
    pub fn new(history: History, budget: u64) -> Self {
        let (needed, kept) = Default::default();
        Self { history, needed, kept, room: budget, spare: SPARE_BYTES }
    }

    pub fn need(&mut self, id: ContentId) {
        self.needed.insert(id);
    }

    pub fn lacks(&self, id: ContentId) -> bool {
        self.needed.contains(&id) && !self.kept.contains_key(&id)
    }

    /// Backs up a version. `may_link` says that the file is about to lose its last name. Returns
    /// whether the backup is a hard link, which costs neither time nor disk space.
    pub fn keep(&mut self, path: &Path, version: Version, may_link: bool) -> io::Result<bool> {
        if self.kept.contains_key(&version.id) {
            return Ok(false);
        }
        let (size, copy) = (footprint(version.size), self.history.copy_of(version.id));
        let left = self.room.checked_sub(size);
        let left = left.ok_or_else(|| io::Error::other("the turn has used up undo.budget_mib"))?;
        // An open file can still be written, which would change a linked backup.
        let link = || may_link && !kernel::may_be_open(path) && disk::link_out(path, &copy).is_ok();
        let mut is_linked = version.size > SMALL_BYTES && link();
        if !is_linked && let Err(error) = disk::copy_out(path, &copy) {
            if !link() {
                return Err(error);
            }
            is_linked = true;
        }
        self.room = left;
        self.kept.insert(version.id, size);
        Ok(is_linked)
    }

    /// Reserves space for an optional copy. Returns whether there was enough.
    pub fn can_spare(&mut self, size: u64) -> bool {
        let left = self.spare.checked_sub(footprint(size).max(footprint(1)));
        // An optional copy must never take the space that an essential one needs.
        left.filter(|_| self.room >= 2 * SPARE_BYTES).map(|left| self.spare = left).is_some()
    }

    pub fn discard(&mut self, id: ContentId) {
        if let Some(size) = self.kept.remove(&id) {
            self.room += size;
            _ = std::fs::remove_file(self.history.copy_of(id));
        }
    }

    pub fn discard_unless_needed(&mut self, id: ContentId) {
        if !self.needed.contains(&id) {
            self.discard(id);
        }
    }
}
