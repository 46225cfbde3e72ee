//! Writes changes to one side. All files are prepared before the first is put in place, so a full
//! disk changes nothing, and a kill leaves each file either old or new.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::baseline::Changes;
use super::borrowed::in_folder;
use super::layout::Layout;
use super::listing::{Listing, Side};
use super::version::{Data, Node, Stamp, Version};
use super::{at, changed_meanwhile, git_at_work};
use crate::base::error::{Context, Error, Result};
use crate::base::host::files::{open_regular_without_links, remove_tree};
use crate::base::host::{sparse, walk};
use crate::base::text;
use crate::secrets::names::is_secret_name;
use crate::workspace::{Action, Observer};

const CREATE: OFlags =
    OFlags::RDWR.union(OFlags::CREATE).union(OFlags::EXCL).union(OFlags::CLOEXEC);

/// The kind of the error with which `create` says that a large file has changed.
pub const CHANGED: ErrorKind = ErrorKind::ResourceBusy;

pub struct Writer<'a> {
    pub side: Side<'a>,
    pub layout: &'a Layout,
    /// The side as it was when the changes were worked out.
    pub listing: &'a Listing,
    pub observer: Option<&'a dyn Observer>,
}

/// The order in which changes are made. A ref never points at an object that has yet to arrive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Objects,
    WorkTree,
    GitState,
    /// A reftable is needed until the list of tables no longer names it.
    OldTables,
}

impl Writer<'_> {
    /// `unchanged` are further paths that must still be as they were listed. `drafts` is a folder on
    /// the side's own file system, which this makes and removes.
    pub fn write(&self, edits: &Changes, unchanged: &[PathBuf], drafts: &Path) -> Result<()> {
        let written = self.write_by(edits, unchanged, drafts);
        _ = remove_tree(drafts);
        written
    }

    fn write_by(&self, edits: &Changes, unchanged: &[PathBuf], drafts: &Path) -> Result<()> {
        let check_all = || edits.keys().chain(unchanged).try_for_each(|path| self.check(path));
        check_all()?;
        let open_drafts = || {
            _ = remove_tree(drafts);
            let (folder, name) = in_folder(drafts)?;
            rustix::fs::mkdirat(folder, name, Mode::RWXU)?;
            let drafts = walk::open(drafts)?;
            create(&drafts, ".gitignore".as_ref(), &Version::file(&b"*\n"[..], 0o644))
                .map(|_| drafts)
        };
        let drafts = open_drafts().with_context(at("create", drafts))?;
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for (number, (path, version)) in edits.iter().enumerate() {
            // A box in the project must not read a hidden file's new version under a harmless name.
            let is_secret = self.side.replacement(path).is_some()
                || path.file_name().is_some_and(is_secret_name);
            let draft = format!("{number}{}", if is_secret { ".secret" } else { "" });
            if let Some(version) = version.as_ref().filter(|it| !it.node.is_directory()) {
                create(&drafts, draft.as_ref(), version)
                    .and_then(|_| check_digest(path, &drafts, &draft))
                    .with_context(at("write", path))
                    .map_err(|error| error.within("nothing was changed"))?;
            }
            steps.entry(self.step_of(path, version)).or_default().push((path, version, draft));
        }
        check_all()?;
        let place_all = || {
            for edits in steps.values() {
                for (path, version, _) in edits.iter().rev() {
                    let is_directory = version.as_ref().map(|it| it.node.is_directory());
                    if let Some(was) =
                        self.listing.is_directory(path).filter(|was| Some(*was) != is_directory)
                    {
                        self.change(path, |it| self.remove(it, was, version.is_none()))?;
                    }
                }
                for (path, version, draft) in edits {
                    if let Some(version) = version {
                        self.make_parents(path).with_context(at("create the folder of", path))?;
                        self.change(path, |it| self.place(it, version, (&drafts, draft)))?;
                    }
                }
            }
            Ok(())
        };
        // With no cause, the caller does not start again by itself.
        place_all().map_err(|error: Error| Error::new(error.what).within("only a part was written"))
    }

    fn step_of(&self, path: &Path, version: &Option<Version>) -> Step {
        match () {
            () if !self.layout.is_in_git(path) => Step::WorkTree,
            () if self.is_object(path) => Step::Objects,
            () if version.is_none() && path.parent().is_some_and(|it| it.ends_with("reftable")) => {
                Step::OldTables
            }
            () => Step::GitState,
        }
    }

    fn is_object(&self, path: &Path) -> bool {
        let is_its =
            |common: &Path| ["objects", "lfs"].iter().any(|it| path.starts_with(common.join(it)));
        self.layout.repositories.iter().any(|it| is_its(&it.common))
    }

    /// Fails if the path is no longer as it was listed, or git is about to change it.
    fn check(&self, path: &Path) -> Result<()> {
        let on_disk = self.side.on_disk(path);
        let state = |it: &Metadata| (!it.is_dir()).then(|| Stamp::of(it));
        let listed = self.listing.entries.get(path).and_then(Option::as_ref);
        if self.layout.is_in_git(path) && lock_of(&on_disk).exists() {
            return Err(git_at_work(&lock_of(path)));
        }
        if self.listing.drafts.contains(path) {
            let what = format!("an editor may be saving {}", text::path(path));
            return Err(Error::new(what).fix("try again in 10 seconds"));
        }
        let is_same = on_disk.symlink_metadata().ok().as_ref().map(state) == listed.map(state);
        if is_same || self.is_object(path) { Ok(()) } else { Err(changed_meanwhile(path)) }
    }

    /// Git's files are changed under git's own lock.
    fn change(&self, path: &Path, act: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        let on_disk = self.side.on_disk(path);
        // What had another type has been removed by now.
        if on_disk.symlink_metadata().is_ok() {
            self.check(path)?;
        }
        let locked = || {
            if !self.layout.is_in_git(path) || self.is_object(path) {
                return act(&on_disk);
            }
            let lock = lock_of(&on_disk);
            let (folder, name) = in_folder(&lock)?;
            rustix::fs::openat(&folder, name, CREATE, Mode::RUSR)?;
            let done = act(&on_disk);
            rustix::fs::unlinkat(&folder, name, AtFlags::empty())?;
            done
        };
        locked().with_context(at("write", path))
    }

    /// A directory that is only being removed stays if it holds what the other side never saw.
    fn remove(&self, path: &Path, is_directory: bool, may_stay: bool) -> io::Result<()> {
        let ((folder, name), flags) =
            (in_folder(path)?, if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() });
        match self.observed(Action::Replace(path), || rustix::fs::unlinkat(&folder, name, flags)) {
            Err(error) if may_stay && error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
            removed => removed,
        }
    }

    fn place(
        &self,
        path: &Path,
        version: &Version,
        (drafts, draft): (&OwnedFd, &str),
    ) -> io::Result<()> {
        let ((folder, name), exists) = (in_folder(path)?, path.symlink_metadata().is_ok());
        match version.node {
            Node::Directory { mode } => {
                if !exists {
                    self.observed(Action::Create(path), || {
                        rustix::fs::mkdirat(&folder, name, Mode::RWXU)
                    })?;
                }
                let (opened, mode) = (walk::open(path)?, Mode::from_raw_mode(mode as _));
                self.observed(Action::Attributes(path), || rustix::fs::fchmod(&opened, mode))
            }
            _ => {
                let action = if exists { Action::Replace(path) } else { Action::Create(path) };
                self.observed(action, || rustix::fs::renameat(drafts, draft, &folder, name))
            }
        }
    }

    fn make_parents(&self, path: &Path) -> io::Result<()> {
        let on_disk = self.side.on_disk(path);
        let missing: Vec<_> =
            on_disk.ancestors().skip(1).take_while(|it| it.symlink_metadata().is_err()).collect();
        missing.into_iter().rev().try_for_each(|path| {
            let (folder, name) = in_folder(path)?;
            self.observed(Action::Create(path), || {
                rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777))
            })
        })
    }

    /// Has undo keep what the call destroys.
    fn observed(
        &self,
        action: Action,
        mut call: impl FnMut() -> Result<(), Errno>,
    ) -> io::Result<()> {
        let Some(observer) = self.observer else { return Ok(call()?) };
        let mut outcome = Ok(());
        match observer.observe(action, &mut || outcome = call()) {
            Ok(_) => Ok(outcome?),
            Err(_) => Err(io::Error::other(
                "undo has no room for the old version; free some disk space, or raise undo.budget_mib",
            )),
        }
    }
}

fn lock_of(path: &Path) -> PathBuf {
    path.with_added_extension("lock")
}

/// Git LFS names a file by its SHA-256, and trusts that name.
fn check_digest(path: &Path, drafts: &OwnedFd, draft: &str) -> io::Result<()> {
    if !path.ancestors().nth(3).is_some_and(|it| it.ends_with("lfs/objects")) {
        return Ok(());
    }
    let mut file = File::from(rustix::fs::openat(drafts, draft, OFlags::CLOEXEC, Mode::empty())?);
    let (mut hash, mut buffer) =
        (ring::digest::Context::new(&ring::digest::SHA256), vec![0; 1 << 16]);
    while let read @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..read]);
    }
    path.ends_with(text::hex(hash.finish().as_ref()))
        .then_some(())
        .ok_or_else(|| io::Error::other("it is not what its name says"))
}

/// Creates a version under a name that is free. Returns the metadata of a file.
pub fn create(folder: impl AsFd, name: &OsStr, version: &Version) -> io::Result<Option<Metadata>> {
    match (&version.node, &version.data) {
        (Node::Directory { mode }, _) => {
            let mode = Mode::from_raw_mode(*mode as _);
            rustix::fs::mkdirat(&folder, name, mode)?;
            rustix::fs::chmodat(&folder, name, mode, AtFlags::empty())?;
            Ok(None)
        }
        (Node::Link(target), _) => {
            rustix::fs::symlinkat(&target[..], &folder, name)?;
            version.modified.map_or(Ok(()), |time| set_modified(&folder, name, time)).map(|()| None)
        }
        (Node::File { mode, .. }, data) => {
            let mut file = File::from(rustix::fs::openat(&folder, name, CREATE, Mode::RUSR)?);
            match data {
                Data::Bytes(bytes) => file.write_all(bytes)?,
                Data::Disk { path, stamp, may_grow } => {
                    let source = open_regular_without_links(path)?;
                    let copied = sparse::copy(&source, &file, stamp.size);
                    let now = Stamp::of(&source.metadata()?);
                    // A database grows too, but its start changes.
                    let is_log = || {
                        let digest = |file| sparse::digest(file, stamp.size).ok();
                        now.has_grown_from(stamp)
                            && digest(&source).is_some_and(|it| Some(it) == digest(&file))
                    };
                    if now != *stamp && !(*may_grow && is_log()) {
                        return Err(io::Error::new(
                            CHANGED,
                            "it changed while it was being copied",
                        ));
                    }
                    copied?;
                }
                Data::None => return Err(io::Error::other("its contents were not kept")),
            }
            file.set_permissions(Permissions::from_mode(*mode))?;
            version.modified.map_or(Ok(()), |time| file.set_modified(time))?;
            file.metadata().map(Some)
        }
    }
}

/// Keeps the mode and the time.
pub fn copy_file(source: &File, folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
    let metadata = source.metadata()?;
    let copy = File::from(rustix::fs::openat(folder, name, CREATE, Mode::RUSR)?);
    sparse::copy(source, &copy, metadata.len())?;
    copy.set_permissions(fs::Permissions::from_mode(metadata.mode() & 0o777))?;
    copy.set_modified(metadata.modified()?)
}

/// Follows no link.
pub fn set_modified(folder: impl AsFd, name: &OsStr, time: SystemTime) -> io::Result<()> {
    let time = Timespec::try_from(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
    let time = time.map_err(io::Error::other)?;
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
