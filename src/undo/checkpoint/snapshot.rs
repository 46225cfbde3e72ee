//! What the project held at one moment, and how two such moments differ.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use borsh::{BorshDeserialize, BorshSerialize};

use crate::undo::codec::{encode, read_name, write_name};
use crate::undo::disk::{SECOND, footprint};
use crate::undo::record::{Hash, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub struct Content {
    pub hash: Hash,
    pub size: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub enum Node {
    Absent,
    File {
        content: Content,
        mode: u32,
    },
    Link {
        target: Content,
    },
    Directory {
        mode: u32,
    },
    /// An unreadable or special file. The fields serve only to detect a change.
    Unsaved {
        size: u64,
        modified: Time,
    },
    /// Rebuildable or out of scope. Listed so that it does not look new once a rule stops matching.
    Excluded,
    /// A file whose copy did not fit the budget or the disk.
    TooLarge {
        size: u64,
        modified: Time,
        mode: u32,
    },
}

impl Node {
    pub fn content(self) -> Option<Content> {
        match self {
            Self::File { content, .. } | Self::Link { target: content } => Some(content),
            _ => None,
        }
    }

    pub fn footprint(self) -> u64 {
        self.content().map_or(0, |content| footprint(content.size))
    }

    pub fn is_directory(self) -> bool {
        matches!(self, Self::Directory { .. })
    }
}

/// The fields of a file's status that a write changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub modified: Time,
    /// The ctime, which the box cannot set back.
    pub changed: Time,
}

impl Stamp {
    /// A second write in the same tick of the file system's clock would not change the stamp. So a
    /// recent stamp is replaced by one that matches no file, and the next walk rereads the file.
    pub fn settled(self, now: Time) -> Self {
        let tick = if self.changed.is_multiple_of(SECOND) { 2 * SECOND } else { SECOND / 20 };
        if self.changed.saturating_add(tick) < now { self } else { Self { changed: 0, ..self } }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Entry {
    #[borsh(serialize_with = "write_name", deserialize_with = "read_name")]
    pub name: OsString,
    pub node: Node,
    /// While the file has this stamp, `node` still describes it.
    pub stamp: Option<Stamp>,
}

/// Looks a name up in a sorted listing.
pub fn find<'a>(listing: &'a [Entry], name: &OsStr) -> Option<&'a Entry> {
    listing.binary_search_by(|entry| entry.name.as_os_str().cmp(name)).ok().map(|at| &listing[at])
}

/// Sorted listings by directory. Nothing is known about a directory that has none.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Snapshot(pub HashMap<PathBuf, Vec<Entry>>);

/// A path's state before or after a change.
pub type Side = (Node, Option<Stamp>);

pub struct Difference {
    pub path: PathBuf,
    pub before: Side,
    pub after: Side,
}

impl Snapshot {
    pub fn encode(&self) -> Vec<u8> {
        let listings = self.0.iter().map(|(path, listing)| (path.as_os_str().as_bytes(), listing));
        encode(&listings.collect::<Vec<_>>())
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let listings: Vec<(Vec<u8>, Vec<Entry>)> = borsh::from_slice(bytes).ok()?;
        let with_path = |(path, listing)| (OsString::from_vec(path).into(), listing);
        Some(Self(listings.into_iter().map(with_path).collect()))
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.0.values().flatten().map(|entry| entry.node)
    }

    pub fn has(&self, directory: &Path, name: &str) -> bool {
        self.0.get(directory).is_some_and(|listing| find(listing, name.as_ref()).is_some())
    }

    /// Whether the snapshots are equal apart from their stamps.
    pub fn same_contents(&self, other: &Self) -> bool {
        let same = |ours: &[Entry], theirs: &[Entry]| {
            ours.iter().map(|entry| entry.node).eq(theirs.iter().map(|entry| entry.node))
        };
        self.0.len() == other.0.len()
            && self.0.iter().all(|(path, ours)| other.0.get(path).is_some_and(|it| same(ours, it)))
    }

    pub fn differences(&self, later: &Self, roots: &[PathBuf]) -> Vec<Difference> {
        let (mut all, directory) = (Vec::new(), Node::Directory { mode: 0 });
        for root in roots {
            self.compare(later, root, [directory; 2], &mut all);
        }
        all
    }

    /// Takes a listed path's entry, and all below it, from an earlier snapshot that has them.
    pub fn carry_over(&mut self, earlier: &Self, path: &Path) {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return };
        let known = earlier.0.get(parent).and_then(|listing| find(listing, name));
        let Some((known, listing)) = known.zip(self.0.get_mut(parent)) else { return };
        let Ok(at) = listing.binary_search_by(|entry| entry.name.cmp(&known.name)) else { return };
        listing[at] = known.clone();
        let mut folders = vec![path.to_owned()];
        while let Some(folder) = folders.pop() {
            let Some(listing) = earlier.0.get(&folder) else { continue };
            let inner = listing.iter().filter(|entry| entry.node.is_directory());
            folders.extend(inner.map(|entry| folder.join(&entry.name)));
            self.0.insert(folder, listing.clone());
        }
    }

    /// `nodes` is what each snapshot has at `directory` itself.
    fn compare(&self, later: &Self, directory: &Path, nodes: [Node; 2], out: &mut Vec<Difference>) {
        let listings = self.below(directory, nodes[0]).zip(later.below(directory, nodes[1]));
        let Some((old, new)) = listings else { return };
        let mut names: Vec<_> = old.iter().chain(new).map(|entry| &entry.name).collect();
        names.sort();
        names.dedup();
        for name in names {
            let side = |listing| {
                find(listing, name).map_or((Node::Absent, None), |it| (it.node, it.stamp))
            };
            let (before, after) = (side(old), side(new));
            if before.0 == Node::Excluded || after.0 == Node::Excluded {
                continue;
            }
            let stamp = |side: Side| side.1.map(|it| Stamp { changed: 0, ..it });
            // A file can be left out of one snapshot for want of room, and fit into the other.
            let is_same_file = matches!(before.0, Node::TooLarge { .. })
                != matches!(after.0, Node::TooLarge { .. })
                && stamp(before) == stamp(after);
            if before.0 != after.0 && !is_same_file {
                out.push(Difference { path: directory.join(name), before, after });
            }
            if before.0.is_directory() || after.0.is_directory() {
                self.compare(later, &directory.join(name), [before.0, after.0], out);
            }
        }
    }

    /// What lies below `path`, if that is known.
    fn below(&self, path: &Path, node: Node) -> Option<&[Entry]> {
        match node {
            Node::Directory { .. } => self.0.get(path).map(Vec::as_slice),
            Node::Unsaved { .. } | Node::Excluded => None,
            _ => Some(&[]),
        }
    }
}

#[cfg(test)]
#[test]
fn a_recent_stamp_is_not_trusted() {
    let is_trusted = |changed_ms: u64, now_ms: u64| {
        let stamp = Stamp { inode: 1, size: 1, modified: 0, changed: changed_ms * 1_000_000 };
        stamp.settled(now_ms * 1_000_000) == stamp
    };
    assert!(!is_trusted(5_001, 5_010) && is_trusted(5_001, 5_100));
    assert!(!is_trusted(5_000, 6_900) && is_trusted(5_000, 7_100), "a clock of whole seconds");
    assert!(!is_trusted(9_001, 5_000), "a clock that runs ahead");
}
