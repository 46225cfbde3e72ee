//! Gives a fork its dependency and build folders, in no time and on nearly no disk.
//!
//! Each file is *borrowed*: it is a hard link to the project's, so it outlasts the host's next install
//! or clean. A new fork has only the empty folders, each with a mark that names its source. The view
//! fills a directory when the box first enters it, and a process of its own fills the rest meanwhile.
//!
//! Only what the project had when the fork was made is taken. A later file may be a secret that no
//! survey has seen, or the output of a build of other sources.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::Fork;
use super::fork::UNFILLED;
use super::layout::packages_of;
use super::version::{path_from, stored};
use super::writer::{copy_file, set_modified};
use crate::base::host::files::CLOCK_LAG;
use crate::base::host::kernel::{FileTimes, open_no_links, times_at};
use crate::base::host::walk::{self, Entry};
use crate::base::quote::code_span;
use crate::base::text;
use crate::secrets::formats::has_placeholder;
use crate::secrets::names::is_secret_name;
use crate::workspace::fork_tree::{ForkTree, Hidden, Lender};
use crate::workspace::projection::{Projection, Replacement};
use crate::workspace::{Kind, may_hold_token};

const READ: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

impl Fork {
    /// What the filtered view needs to serve this fork.
    pub fn tree(&self, project: &Projection) -> ForkTree {
        let hidden = |(path, replacement): (&PathBuf, &Replacement)| {
            let hidden = match replacement {
                Replacement::Directory => Hidden::Directory,
                Replacement::File { kind: None, .. } if path.ends_with("config") => {
                    Hidden::GitConfig
                }
                Replacement::File { contents, kind: Some(Kind::Empty) }
                    if path.metadata().ok()?.len() > 0 =>
                {
                    Hidden::Blank(contents.len() as u64)
                }
                Replacement::File { contents, kind: Some(Kind::StandIn) }
                    if has_placeholder(contents) =>
                {
                    Hidden::WithPlaceholders(contents.len() as u64)
                }
                _ => return None,
            };
            Some((self.on_disk(path), hidden))
        };
        ForkTree {
            folder: self.files(),
            borrowed_until: self.borrowed_until(),
            derived: self.layout.derived.clone(),
            unfilled_mark: self.record.unfilled_mark.clone().into(),
            hidden: project.replaced.iter().filter_map(hidden).collect::<HashMap<_, _>>(),
            lender: Arc::new(self.clone()),
        }
    }

    pub fn is_unfilled(&self) -> bool {
        self.folder.join(UNFILLED).exists()
    }

    /// Makes `name` in `to` an unfilled copy of the project's directory `source`.
    pub(super) fn add_unfilled(&self, source: &Path, to: &OwnedFd, name: &OsStr) -> io::Result<()> {
        let from = match walk::open(source) {
            Err(error) if is_out_of_reach(&error) => return Ok(()),
            from => File::from(from?),
        };
        let metadata = from.metadata()?;
        let mode = Mode::from_raw_mode((metadata.mode() & 0o777 | 0o700) as _);
        match rustix::fs::mkdirat(to, name, mode) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        // Without a mark, `rmdir` removes an empty directory here as it does in the project.
        let is_empty =
            walk::list(&from.into(), || Err(ErrorKind::DirectoryNotEmpty.into())).is_ok();
        if !is_empty {
            match rustix::fs::symlinkat(
                source,
                to,
                Path::new(name).join(&self.record.unfilled_mark),
            ) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        set_modified(to, name, metadata.modified()?)
    }

    /// Does nothing to a directory that has no mark. No box has seen one that has, so this can start
    /// again after a kill.
    pub(super) fn fill(&self, directory: impl AsFd) -> io::Result<()> {
        let mark = &*self.record.unfilled_mark;
        if rustix::fs::readlinkat(&directory, mark, []).is_err() {
            return Ok(());
        }
        let lock = File::from(rustix::fs::openat(&directory, ".", READ, Mode::empty())?);
        lock.lock()?;
        let Ok(source) = rustix::fs::readlinkat(&lock, mark, []) else { return Ok(()) };
        let (source, to) = (path_from(source.as_bytes()), lock.try_clone()?.into());
        let modified = match walk::open(&source) {
            _ if !self.may_lend(&source) => None,
            Err(error) if is_out_of_reach(&error) => None,
            from => Some(self.fill_from((&source, &from?), &to)?),
        };
        if modified.is_none_or(|modified| modified > self.made()) {
            self.note_changed_packages(&source);
        }
        rustix::fs::unlinkat(&to, mark, AtFlags::empty())?;
        // Some build tools go by a directory's time.
        modified.map_or(Ok(()), |modified| lock.set_modified(modified.min(self.made())))
    }

    /// A mark lies among the box's files, so its secret name is not all that protects the host.
    fn may_lend(&self, source: &Path) -> bool {
        source.components().all(|it| matches!(it, Component::RootDir | Component::Normal(_)))
            && self.layout.derived.iter().any(|it| source.starts_with(it))
            && !source.ancestors().any(|it| self.record.withheld.contains(&stored(it)))
    }

    /// Returns when the source last gained or lost an entry.
    fn fill_from(&self, (source, from): (&Path, &OwnedFd), to: &OwnedFd) -> io::Result<SystemTime> {
        let entries = walk::list(from, || Ok(()))?;
        let modified = File::from(from.try_clone()?).metadata()?.modified()?;
        for Entry { name, kind, .. } in entries {
            let path = source.join(&name);
            let Ok(times) = times_at(from, &name) else { continue };
            let (made, created) = (self.made(), times.created.unwrap_or(times.modified));
            let is_sensitive =
                packages_of(&path).is_none() && (is_secret_name(&name) || may_hold_token(&path));
            // The survey has not seen a secret that was saved as it began, or moved here since.
            let may_be_secret = is_sensitive && created.max(modified) + CLOCK_LAG > made;
            if created > made || may_be_secret || self.record.withheld.contains(&stored(&path)) {
                continue;
            }
            let is_rewritten =
                (made..SystemTime::now()).contains(&times.modified) && times.modified != made;
            match kind {
                FileType::Directory => self.add_unfilled(&path, to, &name)?,
                FileType::Symlink => {
                    let Ok(target) = rustix::fs::readlinkat(from, &name, []) else { continue };
                    _ = rustix::fs::unlinkat(to, &name, AtFlags::empty());
                    rustix::fs::symlinkat(target, to, &name)?;
                    set_modified(to, &name, times.modified)?;
                }
                FileType::RegularFile if is_rewritten => self.withdraw(&path, (to, &name))?,
                FileType::RegularFile => {
                    // The host may yet write a secret into a sensitive file.
                    _ = self.borrow((from, to), &name, &times, !is_sensitive)?;
                }
                _ => {}
            }
        }
        Ok(modified)
    }

    /// Links a file, or copies it where a link is not possible or not safe. Returns false if it has gone.
    pub(super) fn borrow(
        &self,
        (from, to): (&OwnedFd, &OwnedFd),
        name: &OsString,
        times: &FileTimes,
        may_link: bool,
    ) -> io::Result<bool> {
        if self.record.secrets.contains(&times.identity) {
            return Ok(true);
        }
        let link = || rustix::fs::linkat(from, name, to, name, AtFlags::empty());
        let remove = || rustix::fs::unlinkat(to, name, AtFlags::empty());
        // The view takes a file for the box's own, and lets the box write it, unless it is this old.
        let is_old = times.created.is_some_and(|it| it <= self.made());
        if may_link && self.record.borrows && is_old {
            let linked = link().or_else(|errno| {
                if errno == Errno::EXIST { remove().and_then(|()| link()) } else { Err(errno) }
            });
            let is_same =
                |it: FileTimes| (it.identity, it.created) == (times.identity, times.created);
            if linked.is_ok() && times_at(to, name).is_ok_and(is_same) {
                return Ok(true);
            }
        }
        _ = remove();
        let source = match open_no_links(from, name.as_ref(), READ, Mode::empty())
            .map_err(io::Error::from)
        {
            Err(error) if is_out_of_reach(&error) => {
                return Ok(error.kind() == ErrorKind::PermissionDenied);
            }
            source => File::from(source?),
        };
        let metadata = source.metadata()?;
        let is_same = metadata.is_file() && (metadata.dev(), metadata.ino()) == times.identity;
        if is_same {
            copy_file(&source, to, name)?;
        }
        Ok(is_same)
    }

    /// Tells the user that a folder of packages may have lost entries before the fork had linked them.
    fn note_changed_packages(&self, path: &Path) {
        let Some(packages) = packages_of(path) else { return };
        self.leave_notice(&format!(
            "The project's {} changed before the fork had all of it. If a package is missing there, run the install in the fork.",
            code_span(&text::path(self.layout.relative(packages)))
        ));
    }

    /// Fills every directory below these paths of the fork's. `see` gets each file, and each directory
    /// that cannot be opened.
    pub(super) fn walk_filled(
        &self,
        tops: Vec<PathBuf>,
        mut see: impl FnMut(io::Result<&Path>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut waiting = tops;
        while let Some(folder) = waiting.pop().filter(|_| self.still_exists()) {
            let opened = match walk::open(&folder) {
                Ok(opened) => opened,
                Err(error) => {
                    see(Err(error))?;
                    continue;
                }
            };
            match self.fill(&opened).and_then(|()| walk::list(&opened, || Ok(()))) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                entries => {
                    for Entry { name, kind, .. } in entries? {
                        match kind {
                            FileType::Directory => waiting.push(folder.join(name)),
                            FileType::RegularFile => see(Ok(&folder.join(name)))?,
                            _ => {}
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Replaces every borrowed file with a copy. Without the view, nothing else would keep the box
    /// from writing the project's files.
    pub(super) fn stop_borrowing(&mut self) -> io::Result<()> {
        if self.record.borrows || self.is_unfilled() {
            let (lender, _filler) =
                (self.clone(), File::open(self.files()).and_then(|it| it.lock().map(|()| it))?);
            self.record.borrows = false;
            self.walk_filled(vec![self.files()], |file| {
                let file = file?;
                match lender.record.borrows && lender.is_borrowed(&file.symlink_metadata()?) {
                    true if lender.is_rewritten(file) => lender.settle(file),
                    true => own(file),
                    false => Ok(()),
                }
            })?;
            self.save()?;
            _ = fs::remove_file(self.folder.join(UNFILLED));
        }
        Ok(())
    }

    pub(super) fn is_rewritten(&self, file: &Path) -> bool {
        self.layout.derived.iter().any(|folder| file.starts_with(self.on_disk(folder)))
            && file.symlink_metadata().and_then(|it| it.modified()).is_ok_and(|it| it > self.made())
    }

    /// Takes out of the derived folders what the rules have come to hide.
    pub(super) fn withhold(&mut self, project: &Projection) -> io::Result<()> {
        let is_derived =
            |path: &&PathBuf| self.layout.derived.iter().any(|it| path.starts_with(it));
        for path in project.replaced.keys().filter(is_derived) {
            let is_ordinary = matches!(
                project.replaced[path],
                Replacement::File { kind: Some(Kind::Ordinary), .. }
            );
            if is_ordinary || self.record.withheld.contains(&stored(path)) {
                continue;
            }
            self.record.withheld.push(stored(path));
            let copy = self.on_disk(path);
            let is_projects = copy
                .symlink_metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|it| it <= self.made());
            // A running box could put a link in the way of a path, but not of a descriptor.
            if is_projects && let Ok((folder, name)) = in_folder(&copy) {
                let pinned =
                    Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
                fs::remove_file(&pinned).or_else(|_| fs::remove_dir_all(&pinned))?;
            }
        }
        Ok(())
    }

    /// Whether the box has changed anything in this derived folder.
    pub(super) fn has_own_files(&self, folder: &Path) -> bool {
        let is_new = |path: &Path| {
            path.symlink_metadata().and_then(|it| it.modified()).is_ok_and(|it| it > self.made())
        };
        let (top, mut found) =
            (self.on_disk(folder), !self.layout.derived.iter().any(|it| it == folder));
        _ = walk::each_entry(
            &top,
            |_| true,
            |path, _, entry| {
                found = found || entry.kind.is_file() && is_new(path);
                Ok(!found && entry.kind.is_dir())
            },
        );
        found
    }
}

impl Lender for Fork {
    fn fill(&self, directory: BorrowedFd) -> io::Result<()> {
        Fork::fill(self, directory)
    }

    fn settle(&self, file: &Path) -> io::Result<()> {
        let settled = in_folder(file)
            .and_then(|(folder, name)| self.withdraw(&self.in_project(file), (&folder, name)));
        settled
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }
}

/// Puts a copy in a file's place.
fn own(file: &Path) -> io::Result<()> {
    let (folder, name) = in_folder(file)?;
    let source = open_no_links(&folder, name.as_ref(), READ, Mode::empty())?.into();
    replace((&folder, name), |draft| copy_file(&source, &folder, draft))
}

/// `write` creates the new file under another name, so that no box sees a part of it.
pub(super) fn replace(
    (folder, name): (&OwnedFd, &OsStr),
    write: impl FnOnce(&OsStr) -> io::Result<()>,
) -> io::Result<()> {
    let draft = format!(".boxgate-{}", uuid::Uuid::now_v7());
    let placed = write(draft.as_ref())
        .and_then(|()| Ok(rustix::fs::renameat(folder, &draft, folder, name)?));
    placed.inspect_err(|_| _ = rustix::fs::unlinkat(folder, &draft, AtFlags::empty()))
}

pub(super) fn in_folder(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok((walk::open(folder)?, name))
}

/// The host has removed or replaced it, or the user may not read it.
pub(super) fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS)
    )
}

/// Fills all of a fork's derived folders, unless another process is doing so.
pub fn fill_all(mut fork: Fork) -> io::Result<()> {
    let files = File::open(fork.files())?;
    if files.try_lock().is_ok() && fork.is_unfilled() {
        // Another process may have stopped the borrowing before this one got the lock.
        let forks = fork.folder.parent().unwrap_or(&fork.folder).to_owned();
        fork = Fork::find(&forks, &fork.name).ok().flatten().ok_or(ErrorKind::NotFound)?;
        // The box may have moved or removed a directory. The view fills a moved one when that is needed.
        fork.walk_filled(fork.layout.derived.iter().map(|it| fork.on_disk(it)).collect(), |_| {
            Ok(())
        })?;
        fs::remove_file(fork.folder.join(UNFILLED))?;
    }
    Ok(())
}
