//! Gives a fork its dependency and build folders, in no time and on nearly no disk.
//!
//! Each file is *borrowed*: it is a hard link to the project's, so it outlasts the host's next install
//! or clean. A new fork has only the empty folders, each with a mark that has its number in the snapshot.
//! The view fills a directory from there when the box first enters it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::Fork;
use super::catalog::Subdirectory;
use super::fork::UNCAPTURED;
use super::rewritten::is_withdrawn;
use super::version::path_from;
use super::writer::{copy_file, set_modified};
use crate::base::host::files::remove_tree;
use crate::base::host::kernel::{FileTimes, open_no_links, times_at};
use crate::base::host::walk::{self, Entry};
use crate::secrets::formats::has_placeholder;
use crate::workspace::Kind;
use crate::workspace::fork_tree::{ForkTree, Hidden, Lender};
use crate::workspace::projection::{Projection, Replacement};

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

    /// Gives a new fork its derived folders, all unfilled.
    pub(super) fn add_derived(&self) -> io::Result<()> {
        for (id, folder) in (0..).zip(&self.layout.derived) {
            let (from, name) = in_folder(folder)?;
            if let Some(top) = self.subdirectory(&from, name)? {
                let top = Subdirectory { id: top.id.and(Some(id)), ..top };
                self.add_unfilled(&in_folder(&self.on_disk(folder))?.0, &top)?;
            }
        }
        if !self.layout.derived.is_empty() {
            fs::create_dir(self.snapshot())?;
            File::create(self.folder.join(UNCAPTURED))?;
        }
        Ok(())
    }

    fn add_unfilled(&self, to: &OwnedFd, directory: &Subdirectory) -> io::Result<()> {
        let name = path_from(&directory.name);
        let once = |made| if made == Err(Errno::EXIST) { Ok(()) } else { made };
        once(rustix::fs::mkdirat(to, &name, Mode::from_raw_mode(directory.mode as _)))?;
        // Without a mark, `rmdir` removes an empty directory here as it does in the project.
        if let Some(id) = directory.id {
            once(rustix::fs::symlinkat(id.to_string(), to, name.join(&self.record.unfilled_mark)))?;
        }
        set_modified(to, name.as_os_str(), directory.modified.into())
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
        let Ok(id) = rustix::fs::readlinkat(&lock, mark, []) else { return Ok(()) };
        let id = id.to_string_lossy().parse().map_err(io::Error::other)?;
        let (source, contents) = self.captured(id)?;
        let Some(contents) = contents else {
            self.set_aside(&source)?;
            return Err(Errno::NOENT.into());
        };
        let (kept, to) = (walk::open(&self.snapshot())?, lock.try_clone()?.into());
        self.loans.add(&contents.loans)?;
        let is_shown = |name: &Vec<u8>| !self.withholds(&source.join(path_from(name)));
        for (index, name) in contents.files.iter().enumerate().filter(|(_, name)| is_shown(name)) {
            match rustix::fs::renameat(&kept, contents.kept_name(id, index), &to, &name[..]) {
                Err(Errno::NOENT) if times_at(&to, path_from(name).as_os_str()).is_ok() => {}
                moved => moved?,
            }
        }
        for below in contents.directories.iter().filter(|it| is_shown(&it.name)) {
            self.add_unfilled(&to, below)?;
        }
        rustix::fs::unlinkat(&to, mark, AtFlags::empty())?;
        // Some build tools go by a directory's time.
        lock.set_modified(contents.modified.into())
    }

    /// Links a file, or copies it where a link is not possible or not safe. Returns false if it has
    /// gone, or the user may not read it.
    pub(super) fn borrow(
        &self,
        (from, name): (&OwnedFd, &OsStr),
        (to, new_name): (&OwnedFd, &OsStr),
        times: &FileTimes,
        may_link: bool,
    ) -> io::Result<bool> {
        // The view takes a file for the box's own, and lets the box write it, unless it is this old.
        let is_old = times.created.is_some_and(|it| it <= self.made());
        if may_link && self.record.borrows && is_old {
            let linked = rustix::fs::linkat(from, name, to, new_name, AtFlags::empty());
            let is_same =
                |it: FileTimes| (it.identity, it.created) == (times.identity, times.created);
            if linked.is_ok() && times_at(to, new_name).is_ok_and(is_same) {
                return Ok(true);
            }
            _ = rustix::fs::unlinkat(to, new_name, AtFlags::empty());
        }
        let source = match open_no_links(from, name.as_ref(), READ, Mode::empty())
            .map_err(io::Error::from)
        {
            Err(error) if is_out_of_reach(&error) => return Ok(false),
            source => File::from(source?),
        };
        let metadata = source.metadata()?;
        let is_same = metadata.is_file() && (metadata.dev(), metadata.ino()) == times.identity;
        if is_same {
            copy_file(&source, to, new_name)?;
        }
        Ok(is_same)
    }

    /// Fills `top` and every directory below it, and shows `see` each file.
    fn walk_filled(
        &self,
        top: &Path,
        mut see: impl FnMut(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut waiting = vec![top.to_owned()];
        while let Some(folder) = waiting.pop() {
            let list = |opened| self.fill(&opened).and_then(|()| walk::list(&opened, || Ok(())));
            let entries = match walk::open(&folder).and_then(list) {
                // It was part of a tree that has been set aside.
                Err(error) if error.kind() == ErrorKind::NotFound && !folder.exists() => continue,
                entries => entries?,
            };
            for Entry { name, kind, .. } in entries {
                match kind {
                    FileType::Directory => waiting.push(folder.join(name)),
                    FileType::RegularFile => see(&folder.join(name))?,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Fills all directories, and replaces every borrowed file with a copy. Without the view, nothing
    /// else would keep the box from writing the project's files.
    pub(super) fn stop_borrowing(&mut self) -> io::Result<()> {
        if self.record.borrows || self.snapshot().exists() {
            let (lender, _background) =
                (self.clone(), File::open(self.files()).and_then(|it| it.lock().map(|()| it))?);
            self.record.borrows = false;
            lender.copy_borrowed(&self.files())?;
            self.save()?;
            _ = fs::remove_file(self.folder.join(UNCAPTURED));
            _ = remove_tree(&self.snapshot());
        }
        Ok(())
    }

    /// Fills each directory from the root down to this one of the project's.
    pub(super) fn fill_way_to(&self, directory: &Path) -> io::Result<()> {
        let way = Vec::from_iter(directory.ancestors());
        way.iter().rev().try_for_each(|it| self.fill(walk::open(&self.on_disk(it))?))
    }

    /// Whether the box has made or changed a file at or below this path of a derived folder, among
    /// those that `counts`.
    pub(super) fn has_own_files(&self, path: &Path, counts: impl Fn(&Path) -> bool) -> bool {
        let is_new = |it: fs::Metadata| {
            !self.is_borrowed(&it)
                && !is_withdrawn(&it)
                && it.modified().is_ok_and(|it| it > self.made())
        };
        let is_own = |file: &Path| {
            (!self.layout.is_derived(path) || file.symlink_metadata().is_ok_and(is_new))
                && counts(&self.in_project(file))
        };
        let top = self.on_disk(path);
        let mut found = top.symlink_metadata().is_ok_and(|it| it.is_file()) && is_own(&top);
        _ = walk::each_entry(
            &top,
            |_| true,
            |file, _, entry| {
                found = found || entry.kind.is_file() && is_own(file);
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

    fn fill_below(&self, directory: &Path) -> io::Result<()> {
        self.walk_filled(directory, |_| Ok(()))
    }

    fn copy_borrowed(&self, path: &Path) -> io::Result<()> {
        let copy = |file: &Path| match file.symlink_metadata()? {
            it if !self.is_borrowed(&it) => Ok(()),
            it if self.has_host_written(&it) && self.layout.is_derived(&self.in_project(file)) => {
                self.settle(file)
            }
            _ => own(file),
        };
        if path.symlink_metadata()?.is_dir() { self.walk_filled(path, copy) } else { copy(path) }
    }

    fn is_rewritten(&self, inode: u64, modified: SystemTime) -> bool {
        modified > self.made() || self.loans.has_other_time(inode, modified)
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
