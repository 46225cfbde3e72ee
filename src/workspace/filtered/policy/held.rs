//! The box's own versions of protected files. They lie in a folder of boxgate's, and take the place
//! of the host's files for the box alone, until a review settles them.
//!
//! A new directory is made on the disk at once, since nothing obeys an empty directory. It is held
//! only where the host has a file in its way. Its version is then an empty directory, and each
//! entry in it is held by itself.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use rustix::fs::{self, AtFlags, OFlags};
use rustix::io::{Errno, Result};

use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::held::UNREVIEWED;
use crate::workspace::stand_in::Masked;

const MAX_HELD_PATHS: usize = 20_000;
const IN_FILE_NAME: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

/// The table of held changes. It never writes to the disk: `HeldFolder` does, outside the state
/// lock.
#[derive(Default)]
pub struct HeldFiles {
    location: PathBuf,
    folder: Option<Arc<HeldFolder>>,
    changes: BTreeMap<PathBuf, Change>,
    /// The protected directories that the box has made since the last review.
    new_directories: Vec<PathBuf>,
    /// The versions that are no longer needed, and have yet to be deleted.
    discarded: Vec<String>,
    serial: u64,
}

pub struct Change {
    /// The box's version, by its name in the folder. `None` if the box has removed the path.
    pub file: Option<String>,
    /// The version's position in a listing.
    pub serial: u64,
    /// The host's file when the box first changed the path.
    pub base: Option<Stat>,
    /// Set if the host's file is hidden.
    pub secret: Option<HeldSecret>,
    /// The box has called `chmod`. Otherwise the mode is only what the box's umask left.
    pub is_mode_set: bool,
}

/// What was known of a hidden file when the box first changed it.
#[derive(Clone)]
pub struct HeldSecret {
    /// The blob that git took the host's file for.
    pub blob: String,
    /// The index had a conflict there, so the host's file may have had markers in it.
    pub was_conflicted: bool,
    /// What the box read there, if an edit of that can be merged into the host's file.
    pub stand_in: Option<Arc<Masked>>,
}

pub struct HeldFolder {
    pub opened: OwnedFd,
    /// Locked, so that another box can tell that this folder is not abandoned.
    _marker: File,
}

impl HeldFolder {
    pub fn create(location: &Path) -> std::io::Result<Self> {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(location)?;
        let marker = File::create(location.join(UNREVIEWED))?;
        marker.lock()?;
        let opened = fs::open(location, OFlags::PATH | OFlags::CLOEXEC, fs::Mode::empty())?;
        Ok(Self { opened, _marker: marker })
    }

    pub fn delete(&self, file: &str) {
        _ = fs::unlinkat(&self.opened, file, AtFlags::empty())
            .or_else(|_| fs::unlinkat(&self.opened, file, AtFlags::REMOVEDIR));
    }

    /// The folder stays if it has versions that were set aside.
    pub fn remove(location: &Path) {
        _ = std::fs::remove_file(location.join(UNREVIEWED));
        _ = std::fs::remove_dir(location);
    }
}

impl HeldFiles {
    pub fn new(location: PathBuf) -> Self {
        Self { location, ..Self::default() }
    }

    pub fn location(&self) -> &Path {
        &self.location
    }

    pub fn folder(&self) -> Option<Arc<HeldFolder>> {
        self.folder.clone()
    }

    pub fn set_folder(&mut self, folder: Option<Arc<HeldFolder>>) {
        self.folder = folder;
    }

    /// A name for a new version of `path`, by which the user can tell what it is.
    pub fn new_name(&mut self, root: &Path, path: &Path) -> Result<String> {
        if self.changes.len() >= MAX_HELD_PATHS && !self.contains(path) {
            return Err(Errno::NOSPC);
        }
        self.serial += 1;
        let below_root = path.strip_prefix(root).unwrap_or(path);
        let path = percent_encode(below_root.as_os_str().as_bytes(), IN_FILE_NAME).to_string();
        Ok(format!("{}-{}", self.serial, &path[path.len().saturating_sub(200)..]))
    }

    pub fn get(&self, path: &Path) -> Option<&Change> {
        self.changes.get(path)
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.changes.contains_key(path)
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Parents come first.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.changes.keys().cloned().collect()
    }

    /// Whether the box has something of its own at this path, and has not merely removed it.
    pub fn has_version(&self, path: &Path) -> bool {
        self.get(path).is_some_and(|change| change.file.is_some())
    }

    pub fn below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Change)> {
        let from = self.changes.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        from.take_while(move |(held, _)| held.starts_with(path))
    }

    pub fn has_any_below(&self, path: &Path) -> bool {
        self.below(path).next().is_some()
    }

    /// `None` if the path is not held.
    pub fn open(&self, path: &Path, flags: OFlags) -> Option<Result<OwnedFd>> {
        let version = self.get(path)?.file.as_ref().zip(self.folder.as_ref()).ok_or(Errno::NOENT);
        Some(version.and_then(|(file, folder)| disk::open(&folder.opened, file, flags)))
    }

    /// Makes `file` the box's version of the path. `None` removes the path, for the box. `secret`
    /// counts only if the path was not yet held.
    pub(super) fn set(&mut self, path: &Path, file: Option<String>, secret: Option<HeldSecret>) {
        let Some(change) = self.changes.get_mut(path) else {
            let (base, serial) = (disk::stat_path(path), self.serial);
            self.changes
                .insert(path.into(), Change { file, serial, base, secret, is_mode_set: false });
            return;
        };
        self.discarded.extend(std::mem::replace(&mut change.file, file));
        if change.file.is_none() && change.base.is_none() {
            self.changes.remove(path);
        }
    }

    pub fn remove(&mut self, path: &Path, keeps_version: bool) {
        let version = self.changes.remove(path).and_then(|change| change.file);
        self.discarded.extend(version.filter(|_| !keeps_version));
    }

    pub fn discard(&mut self, file: String) {
        self.discarded.push(file);
    }

    pub fn take_discarded(&mut self) -> Vec<String> {
        std::mem::take(&mut self.discarded)
    }

    pub fn note_mode_set(&mut self, path: &Path) {
        if let Some(change) = self.changes.get_mut(path) {
            change.is_mode_set = true;
        }
    }

    /// Records which state of the host's file the box's version replaces.
    pub fn set_base(&mut self, path: &Path, base: Option<Stat>) {
        if let Some(change) = self.changes.get_mut(path) {
            change.base = base;
        }
    }

    /// For a `mkdir`. Returns whether it only takes back the held removal of a directory.
    pub fn restore_directory(&mut self, path: &Path) -> Result<bool> {
        match self.get(path) {
            Some(Change { file: Some(_), .. }) => Err(Errno::EXIST),
            Some(Change { base: Some(base), .. }) if base.is_directory() => {
                Ok(self.changes.remove(path).is_some())
            }
            _ => Ok(false),
        }
    }

    pub fn add_new_directory(&mut self, path: PathBuf) {
        self.new_directories.push(path);
    }

    pub fn is_new_directory(&self, path: &Path) -> bool {
        self.new_directories.iter().any(|new| new == path)
    }

    pub fn take_new_directories(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.new_directories)
    }
}
