//! The box's own versions of protected files. They lie in a folder of boxgate's, and take the place
//! of the host's for the box alone, until `review.rs` settles them.
//!
//! A new directory is made on the disk at once, since nothing obeys an empty one. It is held only
//! where the host has a file in its way. Its version is then an empty directory, and each entry in
//! it is held by itself.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use rustix::fs::{self, AtFlags, FileType, OFlags};
use rustix::io::{Errno, Result};

use super::disk::{self, Stat};
use super::judging::{Directory, Entry};
use super::names::rights;
use super::nodes::Number;
use super::state::{Halt, Outcome, State};
use crate::workspace::held::UNREVIEWED;
use crate::workspace::rules::Lineage;
use crate::workspace::unfinished::is_rebase_state;

const MAX_HELD_PATHS: usize = 20_000;
const IN_FILE_NAME: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

pub struct Held {
    pub folder: PathBuf,
    /// The folder, and its locked marker.
    opened: Option<(OwnedFd, File)>,
    pub changes: BTreeMap<PathBuf, Change>,
    /// The protected directories that the box has made since the last review.
    pub made_directories: Vec<PathBuf>,
    serial: u64,
}

pub struct Change {
    /// The box's version, by its name in the folder. `None` if the box has removed the path.
    pub file: Option<String>,
    /// Its place in a listing.
    pub serial: u64,
    /// The host's file when the box first changed the path.
    pub base: Option<Stat>,
    /// If the host's file is hidden: the blob that git then took it for.
    pub secrets_blob: Option<String>,
    /// The index then had a conflict there, so the host's file may have had markers in it.
    pub was_conflicted: bool,
    /// By `chmod`. Otherwise the mode is only what the box's umask left.
    pub is_mode_set: bool,
}

impl Held {
    pub fn new(folder: PathBuf) -> Self {
        let (changes, made_directories) = Default::default();
        Self { folder, opened: None, changes, made_directories, serial: 0 }
    }

    pub fn directory(&self) -> Result<&OwnedFd> {
        self.opened.as_ref().map(|opened| &opened.0).ok_or(Errno::NOENT)
    }

    /// A name for a new version of `path`, by which the user can tell what it is.
    pub fn new_name(&mut self, below_root: &Path) -> Result<String> {
        if self.opened.is_none() {
            let mut builder = std::fs::DirBuilder::new();
            builder.recursive(true).mode(0o700).create(&self.folder).map_err(disk::errno)?;
            let marker = File::create(self.folder.join(UNREVIEWED)).map_err(disk::errno)?;
            marker.lock().map_err(disk::errno)?;
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            self.opened = Some((fs::open(&self.folder, flags, fs::Mode::empty())?, marker));
        }
        self.serial += 1;
        let path = percent_encode(below_root.as_os_str().as_bytes(), IN_FILE_NAME).to_string();
        Ok(format!("{}-{}", self.serial, &path[path.len().saturating_sub(200)..]))
    }

    /// Once nothing is held, leaves only the versions that were set aside.
    pub fn tidy(&mut self) {
        if self.changes.is_empty() && self.opened.is_some() {
            _ = std::fs::remove_file(self.folder.join(UNREVIEWED));
            _ = std::fs::remove_dir(&self.folder);
            self.opened = None;
        }
    }

    /// Whether the box has something of its own at this path, and has not merely removed it.
    pub fn has_version(&self, path: &Path) -> bool {
        self.changes.get(path).is_some_and(|change| change.file.is_some())
    }

    /// `None` if the path is not held.
    pub fn open(&self, path: &Path, flags: OFlags) -> Option<Result<OwnedFd>> {
        let file = self.changes.get(path)?.file.as_ref().ok_or(Errno::NOENT);
        Some(file.and_then(|file| disk::open(self.directory()?, file, flags)))
    }

    pub fn delete(&self, file: Option<String>) {
        if let (Ok(directory), Some(file)) = (self.directory(), file) {
            _ = fs::unlinkat(directory, &file, AtFlags::empty())
                .or_else(|_| fs::unlinkat(directory, &file, AtFlags::REMOVEDIR));
        }
    }

    pub fn below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Change)> {
        let from = self
            .changes
            .range::<Path, _>((std::ops::Bound::Excluded(path), std::ops::Bound::Unbounded));
        from.take_while(move |(held, _)| held.starts_with(path))
    }
}

impl State {
    /// Whether a file that the box writes at this path is held.
    pub fn holds_path(&self, tree: usize, path: &Path, lineage: &Lineage) -> bool {
        let is_in_held = || path.parent().is_some_and(|parent| self.held.has_version(parent));
        self.trees[tree].writable
            && !lineage.is_secret()
            && (self.held.changes.contains_key(path)
                || is_rebase_state(path)
                || (lineage.is_protected() || is_in_held())
                    && self.trees[tree].is_reviewable(path, lineage))
    }

    /// Whether a change to this file would be held. The box must be free to read all of it.
    pub fn holds(&self, entry: &Entry) -> bool {
        !entry.is_hidden()
            && !entry.is_own
            && !self.is_git_config(entry)
            && self.holds_path(entry.tree, &entry.path, &entry.lineage)
    }

    /// Git replaces a file by removing it first. It may do that to a hidden file that it tracks.
    pub fn holds_removal(&mut self, entry: &Entry) -> bool {
        let is_open_to_git = entry.is_hidden()
            && self.trees[entry.tree].writable
            && !entry.lineage.is_secret()
            && !entry.lineage.in_git_storage
            && !entry.stat.is_link();
        self.holds(entry)
            || is_open_to_git
                && (self.holds_tracked(&entry.path) || self.known_blob(&entry.path).is_some())
    }

    pub fn new_held_name(&mut self, path: &Path) -> Result<String> {
        if self.held.changes.len() >= MAX_HELD_PATHS && !self.held.changes.contains_key(path) {
            return Err(Errno::NOSPC);
        }
        let root = self.trees[self.tree_at(path)?].root();
        self.held.new_name(path.strip_prefix(root).unwrap_or(path))
    }

    /// Makes `file` the box's version of the path. `None` removes the path, for the box.
    pub fn hold(&mut self, path: &Path, file: Option<String>, is_secret: bool) {
        let serial = self.held.serial;
        match self.held.changes.get_mut(path) {
            Some(change) => {
                let former = std::mem::replace(&mut change.file, file);
                let is_void = change.file.is_none() && change.base.is_none();
                self.held.delete(former);
                if is_void {
                    self.held.changes.remove(path);
                }
            }
            None => {
                let base = self.stat_path(path);
                let tracked = is_secret.then(|| self.tracked(path)).flatten();
                let was_conflicted = tracked.as_ref().is_some_and(|it| it.is_conflicted);
                let indexed = tracked.and_then(|it| it.stat.map(|_| it.object));
                let secrets_blob =
                    is_secret.then(|| self.known_blob(path).or(indexed).unwrap_or_default());
                let change =
                    Change { file, serial, base, secrets_blob, was_conflicted, is_mode_set: false };
                self.held.changes.insert(path.into(), change);
            }
        }
        self.surveys.first().note_held(true);
    }

    /// Gives the box a copy of a protected file before it changes that.
    pub fn copy_up(
        &mut self,
        number: Number,
        reached: (Entry, OwnedFd),
    ) -> Outcome<(Entry, OwnedFd)> {
        let (entry, source) = &reached;
        if entry.is_held || entry.stat.is_directory() || !self.holds(entry) {
            return Ok(reached);
        }
        if self.may_be_a_draft(number) {
            return Err(Halt::Soon);
        }
        let file = self.copy_to_held(entry, source, &entry.path)?;
        self.hold(&entry.path, Some(file), false);
        self.follow_copy(number, &entry.stat, &entry.path)?;
        Ok(self.reach(number, OFlags::PATH)?)
    }

    fn copy_to_held(&mut self, entry: &Entry, source: &OwnedFd, path: &Path) -> Outcome<String> {
        let name = self.new_held_name(path)?;
        let directory = self.held.directory()?;
        match entry.stat.kind() {
            FileType::Symlink => {
                fs::symlinkat(fs::readlinkat(source, "", Vec::new())?, directory, &name)?
            }
            FileType::RegularFile => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut original = File::open(disk::pinned(source))?;
                let mode = rights(entry.stat.mode, false);
                let mut copy = File::from(fs::openat(directory, &name, flags, mode)?);
                std::io::copy(&mut original, &mut copy)?;
                copy.set_modified(original.metadata()?.modified()?)?;
            }
            _ => return Err(Errno::ROFS.into()),
        }
        Ok(name)
    }

    /// The kernel's number for a file, and what the box has open of it, pass to its held copy.
    fn follow_copy(&mut self, number: Number, original: &Stat, path: &Path) -> Outcome<()> {
        let copy = self.open_path(path, OFlags::PATH)?;
        let stat = Stat::of(&copy)?;
        if self.nodes.get(number).is_ok_and(|node| node.stat.identity == original.identity) {
            for handle in self.nodes.get(number)?.handles.clone() {
                self.locks.release(original.identity, handle);
                self.handles.redirect(handle, stat.identity, &copy);
            }
            self.nodes.rebind(number, stat);
            self.pins.remove(number);
        }
        self.changes.forget_attributes(number);
        Ok(())
    }

    /// Whether the removal of this entry is held. A directory is, if all that is left in it on the
    /// disk is what the box has removed.
    pub fn remove_held(&mut self, entry: &Entry, flags: AtFlags) -> Outcome<bool> {
        if flags.contains(AtFlags::REMOVEDIR) != entry.stat.is_directory() {
            return Err(if entry.stat.is_directory() { Errno::ISDIR } else { Errno::NOTDIR }.into());
        }
        if !entry.stat.is_directory() {
            if !self.holds_removal(entry) {
                return Ok(false);
            }
        } else if !entry.is_held && self.held.below(&entry.path).next().is_none() {
            return Ok(false);
        } else {
            let listed = disk::list(self.open_path(&entry.path, OFlags::PATH)?)?;
            let is_held = |name| self.held.changes.contains_key(&entry.path.join(name));
            if !listed.iter().all(|(name, _)| is_held(name))
                || self.held.below(&entry.path).any(|(_, change)| change.file.is_some())
            {
                return Err(Errno::NOTEMPTY.into());
            }
        }
        self.new_held_name(&entry.path)?;
        self.hold(&entry.path, None, entry.is_hidden() && entry.stat.is_file());
        Ok(true)
    }

    /// The box makes a directory where its removal of one is held. Returns whether that was so.
    pub fn restore_directory(&mut self, path: &Path) -> Outcome<bool> {
        match self.held.changes.get(path) {
            None => Ok(false),
            Some(Change { file: Some(_), .. }) => Err(Errno::EXIST.into()),
            Some(Change { base, .. }) if base.is_some_and(|base| base.is_directory()) => {
                Ok(self.held.changes.remove(path).is_some())
            }
            // The host's file is in the way.
            Some(_) => Ok(false),
        }
    }

    /// Renames a file to a path that is held. The caller has checked both ends.
    pub fn rename_to_held(
        &mut self,
        (from, entry): (&Directory, &Entry),
        (to, name): (&Directory, &OsStr),
    ) -> Outcome<()> {
        let (path, source) = (to.place.path.join(name), self.open_path(&entry.path, OFlags::PATH)?);
        let file = self.copy_to_held(entry, &source, &path)?;
        if !self.remove_held(entry, AtFlags::empty())?
            && let Err(halt) = self.unlink(from, entry, AtFlags::empty())
        {
            self.held.delete(Some(file));
            return Err(halt);
        }
        self.hold(&path, Some(file), false);
        if let Some(number) = self.nodes.detach(from.number, entry.name()) {
            self.nodes.detach(to.number, name);
            self.nodes.attach(to.number, name, number);
            // A file with other names stays what it is under those.
            if entry.stat.links < 2 {
                self.follow_copy(number, &entry.stat, &path)?;
            }
            self.changes.forget_attributes(number);
        }
        self.hear_own(&[(from.number, entry.name())], None);
        Ok(())
    }
}
