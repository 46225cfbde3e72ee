//! Finds the contents of recorded file versions, and tells whether two versions are the same.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::disk::{self, Status};
use super::history::History;
use super::record::{Hash, Node, ON_DISK, Time, Version};

pub struct Contents<'a> {
    pub history: &'a History,
    /// The `Record::retimed` maps of all undos, merged.
    retimed: BTreeMap<Time, Time>,
}

impl<'a> Contents<'a> {
    pub fn new(history: &'a History) -> io::Result<Self> {
        let mut retimed = BTreeMap::new();
        for (number, header) in history.headers()? {
            if header.kind.reverses().is_some() {
                retimed.extend(history.load(number)?.into_iter().flat_map(|undo| undo.retimed));
            }
        }
        Ok(Self { history, retimed })
    }

    /// The mtime that a file had before any undo gave it a new one.
    pub fn original_time(&self, time: Time) -> Time {
        self.retimed.get(&time).copied().unwrap_or(time)
    }

    /// The version's copy, if it is intact. Copies are not synced, so a power cut can damage them.
    pub fn copy(&self, version: Version) -> Option<PathBuf> {
        let copy = self.history.copy_of(version.id);
        let kept = Status::of(&copy).ok()?.node.version()?;
        // A file kept by a hard link may change size, if a host process still has it open.
        let is_whole = kept.size == version.size || kept.inode == version.inode;
        (is_whole && version.hash.is_none_or(|hash| disk::hash(&copy).ok() == Some(hash)))
            .then_some(copy)
    }

    /// The bytes of a node at `path`: `Some(None)` if it is absent, `None` if they are unavailable.
    pub fn read(&self, path: &Path, node: &Node) -> Option<Option<Vec<u8>>> {
        match node {
            Node::Absent => Some(None),
            Node::File { version, .. } => {
                let is_there =
                    || Status::of(path).is_ok_and(|now| self.are_same(path, &now.node, node));
                let source = self.copy(*version).or_else(|| is_there().then(|| path.to_owned()))?;
                disk::read(&source).map(Some)
            }
            _ => None,
        }
    }

    /// Compares two nodes, ignoring modes. A version with the id `ON_DISK` is read from `path`.
    pub fn are_same(&self, path: &Path, one: &Node, other: &Node) -> bool {
        let (Some(one), Some(other)) = (one.version(), other.version()) else {
            return one.clone().with_mode(other.mode()).is_same_as(other);
        };
        let source = |it: Version| match it.id {
            ON_DISK => path.to_owned(),
            id => self.history.copy_of(id),
        };
        let can_hash = |it: Version| it.hash.is_some() || source(it).exists();
        let hash =
            |it: Version| -> Option<Hash> { it.hash.or_else(|| disk::hash(&source(it)).ok()) };
        if one.size != other.size || one.id == other.id {
            return one.size == other.size;
        }
        match (can_hash(one) && can_hash(other)).then(|| hash(one).zip(hash(other))).flatten() {
            Some((one, other)) => one == other,
            None => self.original_time(one.modified) == self.original_time(other.modified),
        }
    }
}
