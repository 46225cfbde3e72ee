//! How the filtered view reports what it is about to change on the host's disk.

use std::path::{Path, PathBuf};

/// Paths are absolute, and free of links.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "only the filtered view makes them all")
)]
pub enum Action<'a> {
    /// It fails if the name exists.
    Create(&'a Path),
    /// Removes what is there, and may put something else in its place.
    Replace(&'a Path),
    Write(&'a Path),
    Truncate(&'a Path),
    /// The mode or the times.
    Attributes(&'a Path),
    Link {
        from: &'a Path,
        to: &'a Path,
    },
    Rename {
        from: &'a Path,
        to: &'a Path,
    },
    Exchange(&'a Path, &'a Path),
}

impl<'a> Action<'a> {
    /// The path at which most is at stake.
    pub fn path(&self) -> &'a Path {
        match *self {
            Self::Create(path)
            | Self::Write(path)
            | Self::Truncate(path)
            | Self::Attributes(path) => path,
            Self::Replace(path) | Self::Exchange(_, path) => path,
            Self::Link { to, .. } | Self::Rename { to, .. } => to,
        }
    }
}

/// Why an action was not carried out.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Refusal {
    /// The user is being asked. Try again in a moment.
    Asking,
    NoRoom,
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the filtered view calls it"))]
pub trait Observer: Send + Sync {
    /// Calls `act` once, unless it refuses.
    fn observe(&self, action: Action, act: &mut dyn FnMut()) -> Result<(), Refusal>;
    /// Whether changes to a file that has only this name are of no interest.
    fn ignores(&self, path: &Path) -> bool;
    /// A name that leads to this file, for when the one by which it was opened is gone.
    fn name_of(&self, device: u64, inode: u64) -> Option<PathBuf>;
    /// A program outside the box has made or written this file.
    fn note_host_change(&self, path: &Path);
    /// The box has closed a descriptor through which it could write this file.
    fn note_closed(&self, device: u64, inode: u64);
}
