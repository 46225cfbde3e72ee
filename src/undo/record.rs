//! A record of what one turn changed, and its file format.
//!
//! The file is a list of entries, each after its length. While a box runs, entries are only appended,
//! so a kill can damage none but the last. A later entry replaces an earlier one with the same index.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use borsh::{BorshDeserialize, BorshSerialize};

use super::codec::{encode, read_name, write_name};

/// Nanoseconds since 1970.
pub type Time = u64;
pub type Hash = [u8; 32];

/// Identifies one version of a file's contents. Hard links share an id, and so do both ends of a
/// move. The upper bits are the number of the record that keeps the copy.
pub type ContentId = u64;
pub const CONTENT_ID_BITS: u32 = 36;
/// The id of contents that were just found on the disk, and belong to no record.
pub const ON_DISK: ContentId = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Version {
    pub id: ContentId,
    pub inode: u64,
    pub size: u64,
    pub modified: Time,
    pub hash: Option<Hash>,
}

/// What is at a path.
#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Node {
    Absent,
    File {
        version: Version,
        mode: u32,
    },
    Link {
        #[borsh(serialize_with = "write_name", deserialize_with = "read_name")]
        target: PathBuf,
    },
    Directory {
        mode: u32,
    },
    /// A FIFO or a socket. The mode includes the type.
    Special {
        mode: u32,
    },
    /// The box was changing the path. Its state is the box's work, unless it changed after `until`.
    Pending {
        until: Time,
    },
    /// Matches no state, not even itself, so undo leaves such a path alone.
    Unknown,
}

/// The box turned `before` into `after`, and nobody else touched the path in between. A path has
/// several changes in one record if somebody did.
#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Change {
    #[borsh(serialize_with = "write_name", deserialize_with = "read_name")]
    pub path: PathBuf,
    pub before: Node,
    pub after: Node,
}

/// Like `Change`, for the value of a git ref, whether it is loose or packed.
#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct RefChange {
    #[borsh(serialize_with = "write_name", deserialize_with = "read_name")]
    pub git_directory: PathBuf,
    #[borsh(serialize_with = "write_name", deserialize_with = "read_name")]
    pub name: PathBuf,
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Kind {
    #[default]
    Turn,
    /// What a box did with no turn open, when no turn's record was open to take it.
    BetweenTurns,
    /// A checkpoint did not see the turn's end, so the user's edits may be among the changes.
    UnfinishedTurn,
    Undo {
        of: u64,
    },
    /// An undo of an undo.
    Redo {
        of: u64,
    },
}

/// How a turn is shown to the user. Turns that overlap share a record, and so a label.
#[derive(Debug, Clone, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Label {
    pub began: Time,
    pub agent: String,
    /// The first words of each prompt.
    pub prompts: Vec<String>,
    pub sessions: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Header {
    pub kind: Kind,
    pub label: Label,
    /// Changes in rebuildable folders up to this time are the box's work. Zero if that is unknown.
    pub ended: Time,
    /// What the record takes on the disk.
    pub bytes: u64,
    /// No change is pending, and no more will be added.
    pub is_sealed: bool,
    /// For an undo or a redo: it ran to its end.
    pub is_complete: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Record {
    pub number: u64,
    pub header: Header,
    /// Paths are absolute. The changes to one path are in the order in which they happened.
    pub changes: Vec<Change>,
    pub refs: Vec<RefChange>,
    pub git_directories: BTreeSet<PathBuf>,
    /// The folders in which changes went unrecorded, because a tool can rebuild them.
    pub rebuildable: BTreeSet<PathBuf>,
    /// An undo gives a restored file a new mtime, so that builds notice it. This maps the new mtime
    /// to the old one, by which older records know the file.
    pub retimed: BTreeMap<Time, Time>,
}

#[derive(Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum Entry {
    Header(Header),
    Change { index: u32, change: Change },
    Ref { index: u32, change: RefChange },
    GitDirectory(#[borsh(serialize_with = "write_name", deserialize_with = "read_name")] PathBuf),
    Rebuildable(#[borsh(serialize_with = "write_name", deserialize_with = "read_name")] PathBuf),
    Retimed { new: Time, old: Time },
}

impl Version {
    /// What recognises a version on the disk, without reading it.
    pub fn stamp(self) -> (u64, u64, Time) {
        (self.inode, self.size, self.modified)
    }
}

impl Node {
    pub fn version(&self) -> Option<Version> {
        if let Self::File { version, .. } = self { Some(*version) } else { None }
    }

    pub fn id(&self) -> Option<ContentId> {
        self.version().map(|version| version.id)
    }

    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory { .. })
    }

    pub fn mode(&self) -> Option<u32> {
        if let Self::File { mode, .. } | Self::Directory { mode } = self {
            Some(*mode)
        } else {
            None
        }
    }

    pub fn with_mode(mut self, new: Option<u32>) -> Self {
        if let (Self::File { mode, .. } | Self::Directory { mode }, Some(new)) = (&mut self, new) {
            *mode = new;
        }
        self
    }

    /// Whether the nodes are known to be the same, without reading the disk.
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self.version(), other.version()) {
            (Some(ours), Some(theirs)) => {
                self.mode() == other.mode()
                    && (ours.id == theirs.id || ours.hash.is_some() && ours.hash == theirs.hash)
            }
            _ => self == other && *self != Self::Unknown,
        }
    }
}

impl Change {
    pub fn is_noop(&self) -> bool {
        self.before.is_same_as(&self.after)
    }
}

impl Kind {
    /// The record that this one takes back.
    pub fn reverses(self) -> Option<u64> {
        if let Self::Undo { of } | Self::Redo { of } = self { Some(of) } else { None }
    }
}

impl Entry {
    pub fn append_to(&self, out: &mut Vec<u8>) {
        // Encoding the bytes once more puts their length in front of them.
        out.extend(encode(&encode(self)));
    }

    pub fn next(input: &mut &[u8]) -> Option<Self> {
        let length = u32::deserialize(input).ok()? as usize;
        borsh::from_slice(input.split_off(..length)?).ok()
    }
}

impl Record {
    /// Reads up to the first torn or damaged entry. `None` if that is the header.
    pub fn parse(number: u64, mut bytes: &[u8]) -> Option<Self> {
        fn set<T>(all: &mut Vec<T>, index: u32, item: T) {
            match all.get_mut(index as usize) {
                Some(earlier) => *earlier = item,
                None => all.push(item),
            }
        }
        let Entry::Header(header) = Entry::next(&mut bytes)? else { return None };
        let mut record = Self { number, header, ..Self::default() };
        while let Some(entry) = Entry::next(&mut bytes) {
            match entry {
                Entry::Header(header) => record.header = header,
                Entry::Change { index, change } => set(&mut record.changes, index, change),
                Entry::Ref { index, change } => set(&mut record.refs, index, change),
                Entry::GitDirectory(path) => _ = record.git_directories.insert(path),
                Entry::Rebuildable(path) => _ = record.rebuildable.insert(path),
                Entry::Retimed { new, old } => _ = record.retimed.insert(new, old),
            }
        }
        Some(record)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let changes = (0..).zip(self.changes.iter().cloned());
        let refs = (0..).zip(self.refs.iter().cloned());
        let entries = std::iter::once(Entry::Header(self.header.clone()))
            .chain(changes.map(|(index, change)| Entry::Change { index, change }))
            .chain(refs.map(|(index, change)| Entry::Ref { index, change }))
            .chain(self.git_directories.iter().cloned().map(Entry::GitDirectory))
            .chain(self.rebuildable.iter().cloned().map(Entry::Rebuildable))
            .chain(self.retimed.iter().map(|(&new, &old)| Entry::Retimed { new, old }));
        let mut bytes = Vec::new();
        for entry in entries {
            entry.append_to(&mut bytes);
        }
        bytes
    }

    /// Each path's changes, oldest first.
    pub fn by_path(&self) -> BTreeMap<&Path, Vec<&Change>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for change in &self.changes {
            all.entry(&*change.path).or_default().push(change);
        }
        all
    }

    /// For each path that differs, what it was before the first change and after the last.
    pub fn net_changes(&self) -> Vec<Change> {
        let net = |(path, changes): (&Path, Vec<&Change>)| Change {
            path: path.to_owned(),
            before: changes[0].before.clone(),
            after: changes[changes.len() - 1].after.clone(),
        };
        let real = |(_, changes): &(&Path, Vec<&Change>)| changes.iter().any(|it| !it.is_noop());
        self.by_path().into_iter().filter(real).map(net).filter(|it| !it.is_noop()).collect()
    }

    /// Like `net_changes`, for refs.
    pub fn net_refs(&self) -> Vec<RefChange> {
        let mut all = BTreeMap::new();
        for change in &self.refs {
            let key = (&change.git_directory, &change.name);
            all.entry(key).or_insert_with(|| change.clone()).after.clone_from(&change.after);
        }
        all.into_values().filter(|change| change.before != change.after).collect()
    }

    /// An id above every id in this record.
    pub fn next_id(&self) -> ContentId {
        let ids = self.changes.iter().flat_map(|it| [it.before.id(), it.after.id()]).flatten();
        ids.max().unwrap_or(self.number << CONTENT_ID_BITS) + 1
    }
}
