//! How the filtered view reports what it is about to change on the host's disk.

use std::path::{Path, PathBuf};

/// Paths are absolute, and free of links.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "only the filtered view makes them all")
)]
pub enum Action<'a> {
    /// The creation fails if the name exists.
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
    /// The old path of a file that gets another name.
    #[cfg(target_os = "linux")]
    pub fn source(&self) -> Option<&'a Path> {
        match *self {
            Self::Link { from, .. } | Self::Rename { from, .. } | Self::Exchange(from, _) => {
                Some(from)
            }
            _ => None,
        }
    }

    /// The path whose file the action creates, changes or replaces.
    pub fn path(&self) -> &'a Path {
        match *self {
            Self::Create(path) | Self::Replace(path) | Self::Exchange(_, path) => path,
            Self::Write(path) | Self::Truncate(path) | Self::Attributes(path) => path,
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

/// Whether undo recorded an action that was carried out.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Coverage {
    Recorded,
    /// Undo keeps nothing at that path, as in `node_modules`.
    Ignored,
}

/// Undo's side of the view. Unless a method says otherwise, the view calls it without the state
/// lock, so it may block.
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the filtered view calls it"))]
pub trait Observer: Send + Sync {
    /// Keeps what the action will destroy and calls `act` once, or else refuses. `act` may fail, or
    /// change nothing.
    fn observe(&self, action: Action, act: &mut dyn FnMut()) -> Result<Coverage, Refusal>;
    /// A name that leads to this file, for when the name by which it was opened is gone.
    fn name_of(&self, device: u64, inode: u64) -> Option<PathBuf>;
    /// A program outside the box has made or written this file.
    fn note_host_change(&self, path: &Path);
    /// The box has closed a descriptor through which it could write this file.
    fn note_closed(&self, device: u64, inode: u64);
    /// The box has closed a file whose creation was `Coverage::Ignored`. The view reports neither
    /// the writes to such a file nor `note_closed`. It holds the state lock, so this must not block.
    fn note_ignored_file_closed(&self);
}
