//! One state of one path: a file, a directory or a link.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::base::config::sha256;
use crate::base::host::files::open_regular_without_links;
use crate::base::host::sparse;

pub type Bytes = Arc<[u8]>;

/// Versions are equal if their nodes are.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum Node {
    Directory { mode: u32 },
    File { mode: u32, content: Content },
    Link(Vec<u8>),
}

#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum Content {
    /// The SHA-256 of a file that is small enough to be shown and merged.
    Small([u8; 32]),
    /// A copy keeps the size and the time, which therefore name a large file without reading it.
    /// `digest` is set only for a change that has kept the size.
    Large { size: u64, modified: (i64, i64), digest: Option<[u8; 32]> },
}

/// What no change to a file can leave as it is.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Stamp {
    inode: u64,
    pub size: u64,
    changed: (i64, i64),
}

#[derive(Debug, Clone)]
pub struct Version {
    pub node: Node,
    pub data: Data,
    /// The time that a written copy gets. Without one it is new, so that builds notice it.
    pub modified: Option<SystemTime>,
}

#[derive(Debug, Clone)]
pub enum Data {
    None,
    Bytes(Bytes),
    /// A large file, which must still have this stamp once it has been copied. With `may_grow` it can
    /// be a log that a program appends to, and the copy has its start.
    Disk {
        path: PathBuf,
        stamp: Stamp,
        may_grow: bool,
    },
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Self { inode: metadata.ino(), size: metadata.len(), changed }
    }

    pub fn has_grown_from(&self, earlier: &Self) -> bool {
        self.inode == earlier.inode && self.size > earlier.size
    }
}

impl Node {
    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory { .. })
    }

    pub fn content(&self) -> Option<Content> {
        if let Self::File { content, .. } = self { Some(*content) } else { None }
    }

    pub fn target(&self) -> Option<&Path> {
        if let Self::Link(target) = self {
            Some(Path::new(OsStr::from_bytes(target)))
        } else {
            None
        }
    }

    /// The mode as git writes it. `None` for what git cannot hold, or is not to be given.
    pub fn git_mode(&self) -> Option<&'static str> {
        match self {
            Self::File { mode, content: Content::Small(_) } if mode & 0o100 != 0 => Some("100755"),
            Self::File { content: Content::Small(_), .. } => Some("100644"),
            Self::Link(_) => Some("120000"),
            _ => None,
        }
    }
}

impl Version {
    pub fn file(bytes: impl Into<Bytes>, mode: u32) -> Self {
        let bytes = bytes.into();
        let node = Node::File { mode: mode & 0o777, content: Content::Small(sha256(&bytes)) };
        Self { node, data: Data::Bytes(bytes), modified: None }
    }

    /// boxgate must be able to fill a directory, so the owner's rights to one are not kept.
    pub fn directory(mode: u32) -> Self {
        let node = Node::Directory { mode: mode & 0o777 | 0o700 };
        Self { node, data: Data::None, modified: None }
    }

    pub fn link(target: &Path) -> Self {
        let target = target.as_os_str().as_bytes();
        Self { node: Node::Link(target.into()), data: Data::Bytes(target.into()), modified: None }
    }

    /// Reads a file of up to `limit` bytes, and only names a larger one. The metadata is from before.
    pub fn read(path: &Path, file: &File, limit: u64) -> io::Result<(Self, Metadata)> {
        let metadata = file.metadata()?;
        let (size, mode) = (metadata.len(), metadata.mode() & 0o777);
        let version = if size > limit {
            let content = Content::Large {
                size,
                modified: (metadata.mtime(), metadata.mtime_nsec()),
                digest: None,
            };
            let data =
                Data::Disk { path: path.to_owned(), stamp: Stamp::of(&metadata), may_grow: false };
            Self { node: Node::File { mode, content }, data, modified: None }
        } else {
            let mut bytes = Vec::with_capacity(size as usize);
            file.take(size).read_to_end(&mut bytes)?;
            Self::file(bytes, mode)
        };
        Ok((Self { modified: metadata.modified().ok(), ..version }, metadata))
    }

    /// Reads all of a large file.
    pub fn digest(&self) -> Option<[u8; 32]> {
        let Data::Disk { path, stamp, .. } = &self.data else { return None };
        sparse::digest(&open_regular_without_links(path).ok()?, stamp.size).ok()?.try_into().ok()
    }

    /// Makes this version differ from any other large file of its size and time.
    pub fn with_digest(mut self, new: Option<[u8; 32]>) -> Self {
        if let Node::File { content: Content::Large { digest, .. }, .. } = &mut self.node {
            *digest = new;
        }
        self
    }

    pub fn bytes(&self) -> Option<&Bytes> {
        if let Data::Bytes(bytes) = &self.data { Some(bytes) } else { None }
    }

    pub fn mode(&self) -> Option<u32> {
        match self.node {
            Node::Directory { mode } | Node::File { mode, .. } => Some(mode),
            Node::Link(_) => None,
        }
    }

    pub fn with_mode(mut self, new: u32) -> Self {
        if let Node::Directory { mode } | Node::File { mode, .. } = &mut self.node {
            *mode = new;
        }
        self
    }
}

pub fn node_of(version: &Option<Version>) -> Option<&Node> {
    version.as_ref().map(|version| &version.node)
}

/// A path as the fork's files store it. Borsh has no encoding for paths.
pub fn stored(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().to_vec()
}

pub fn path_from(bytes: impl AsRef<[u8]>) -> PathBuf {
    OsStr::from_bytes(bytes.as_ref()).into()
}

/// Seconds and nanoseconds since 1970, as a fork stores them.
#[derive(Debug, Clone, Copy, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Time(pub u64, pub u32);

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(since.as_secs(), since.subsec_nanos())
    }
}

impl From<Time> for SystemTime {
    fn from(Time(seconds, nanoseconds): Time) -> Self {
        Self::UNIX_EPOCH + std::time::Duration::new(seconds, nanoseconds)
    }
}
