//! What the filtered view has to know of a fork's files.
//!
//! A fork holds no secret, and no program on the host obeys its files, so no path rule applies in it.
//! But it *borrows* files: they are hard links to the project's, which the box must never change.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

#[derive(Debug)]
pub struct ForkTree {
    /// The fork's copy of `/a/b` is `a/b` below this folder.
    pub folder: PathBuf,
    /// A file that was created by then is borrowed. `None` if the fork has only copies.
    pub borrowed_until: Option<SystemTime>,
    /// The dependency and build folders, by their paths in the project.
    pub derived: Vec<PathBuf>,
    /// A directory that holds this name has yet to get its entries from the project.
    pub unfilled_mark: OsString,
    /// What stands in for the hidden paths, by their paths on the disk. A read of one is reported.
    pub hidden: HashMap<PathBuf, Hidden>,
    pub lender: Arc<dyn Lender>,
}

/// A file has its size, which tells whether the box has replaced it since.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Hidden {
    Blank(u64),
    WithPlaceholders(u64),
    GitConfig,
    Directory,
}

/// Looks after the borrowed files.
pub trait Lender: std::fmt::Debug + Send + Sync {
    /// Gives an unfilled directory its entries.
    fn fill(&self, directory: BorrowedFd) -> io::Result<()>;
    /// Does so for a directory and all that are below it.
    fn fill_below(&self, directory: &Path) -> io::Result<()>;
    /// Does so too, and puts copies in the place of the borrowed files. `path` may be one file.
    fn copy_borrowed(&self, path: &Path) -> io::Result<()>;
    /// Whether a borrowed file's time shows that the host has written it. The box writes only copies.
    fn is_rewritten(&self, inode: u64, modified: SystemTime) -> bool;
    /// Takes from the box a borrowed file that the host has written in place.
    fn settle(&self, file: &Path) -> io::Result<()>;
}

impl ForkTree {
    pub fn on_disk(&self, in_project: &Path) -> PathBuf {
        on_disk(&self.folder, in_project)
    }

    pub fn in_project(&self, on_disk: &Path) -> PathBuf {
        Path::new("/").join(on_disk.strip_prefix(&self.folder).unwrap_or(on_disk))
    }

    pub fn is_borrowed(&self, created: SystemTime) -> bool {
        self.borrowed_until.is_some_and(|until| created <= until)
    }

    /// Whether a move would take borrowed files out of the derived folders. There the host's writes
    /// to them would pass for the box's work.
    pub fn leaves_derived(&self, from: &Path, to: &Path) -> bool {
        self.borrowed_until.is_some() && self.touches_derived(from) && !self.is_derived(to)
    }

    /// Whether this path is in a derived folder, or holds one.
    pub fn touches_derived(&self, on_disk: &Path) -> bool {
        let path = self.in_project(on_disk);
        self.derived.iter().any(|it| path.starts_with(it) || it.starts_with(&path))
    }

    pub fn is_derived(&self, on_disk: &Path) -> bool {
        let path = self.in_project(on_disk);
        self.derived.iter().any(|folder| path.starts_with(folder))
    }
}

/// Where the fork whose files are in `folder` keeps this path of the project.
pub fn on_disk(folder: &Path, in_project: &Path) -> PathBuf {
    folder.join(in_project.strip_prefix("/").unwrap_or(in_project))
}
