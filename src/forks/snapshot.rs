//! Keeps the project's dependency and build folders as they were when a fork was made.
//!
//! To *capture* a directory is to note its entries in the catalog, and to link its files into one flat
//! folder. A directory takes a block of the disk, so the fork gets real ones only where the box looks.
//! A process of its own captures all of them in the background, and the view those that it needs sooner.
//!
//! Only what the project had when the fork was made is taken. A later file may be a secret that no
//! survey has seen, or the output of a build of other sources.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use rustix::fs::{AtFlags, FileType, Mode, OFlags};

use super::Fork;
use super::borrowed::{in_folder, is_out_of_reach};
use super::catalog::{Catalog, Contents, Id, Row, Subdirectory};
use super::fork::UNCAPTURED;
use super::layout::dependency_tree_of;
use super::version::{Time, Version, path_from};
use super::writer::{create, set_modified};
use crate::base::host::files::{CLOCK_LAG, changed_at, open_regular_without_links};
use crate::base::host::git::Git;
use crate::base::host::kernel::{open_no_links, times_at};
use crate::base::host::walk::{self, Entry};
use crate::secrets::names::{is_hidden_in_git, is_secret_name};
use crate::workspace::{copies, fork_tree, may_hold_token};

/// How many directories the background process stores at once.
const BATCH: u32 = 64;

/// Opened at its first use, since most commands need none.
pub(super) type SharedCatalog = Arc<Mutex<Option<Catalog>>>;

impl Fork {
    pub fn is_uncaptured(&self) -> bool {
        self.folder.join(UNCAPTURED).exists()
    }

    pub(super) fn snapshot(&self) -> PathBuf {
        self.folder.join("snapshot")
    }

    fn with_catalog<T>(&self, work: impl FnOnce(&mut Catalog) -> io::Result<T>) -> io::Result<T> {
        let mut catalog = self.catalog.lock().unwrap_or_else(PoisonError::into_inner);
        match &mut *catalog {
            Some(catalog) => work(catalog),
            None => work(catalog.insert(Catalog::open(&self.snapshot(), &self.layout.derived)?)),
        }
    }

    /// The directory's source and its entries. `None` if the host has changed its packages too soon.
    pub(super) fn captured(&self, id: Id) -> io::Result<(PathBuf, Option<Contents>)> {
        let read = || {
            let row = self.with_catalog(|it| it.rows(id, 1))?.pop().filter(|it| it.id == id);
            row.ok_or_else(|| io::Error::other("the fork's catalog lacks a directory"))
        };
        let mut row = read()?;
        if row.contents.is_none() {
            self.capture(vec![row])?;
            row = read()?;
        }
        Ok((row.source, row.contents))
    }

    /// Captures what is left, and shows `see` each directory as the catalog had it before.
    pub(super) fn capture_all(&self, mut see: impl FnMut(&Row)) -> io::Result<()> {
        let mut next = 0;
        while self.still_exists() {
            let mut rows = self.with_catalog(|it| it.rows(next, BATCH))?;
            let Some(last) = rows.last() else { break };
            next = last.id + 1;
            rows.iter().for_each(&mut see);
            rows.retain(|it| it.contents.is_none());
            for source in self.capture(rows)? {
                self.set_aside(&source)?;
            }
        }
        Ok(())
    }

    /// Returns the sources that the host has changed too soon.
    fn capture(&self, rows: Vec<Row>) -> io::Result<Vec<PathBuf>> {
        let (kept, mut captured, mut lost) =
            (walk::open(&self.snapshot())?, Vec::new(), Vec::new());
        let forget = |id, contents: &Contents| {
            for index in 0..contents.files.len() {
                _ = rustix::fs::unlinkat(&kept, contents.kept_name(id, index), AtFlags::empty());
            }
        };
        for row in rows {
            let mut contents = Contents { attempt: fastrand::u32(..), ..Contents::default() };
            let is_whole = match walk::open(&row.source) {
                _ if self.withholds(&row.source) => Ok(true),
                Err(error) if is_out_of_reach(&error) => Ok(false),
                from => self.keep_entries(&row, (&from?, &kept), &mut contents),
            };
            if is_whole.inspect_err(|_| forget(row.id, &contents))? {
                captured.push((row, contents));
            } else if self.layout.packages_of(&row.source).is_none() {
                // A build makes missing output again.
                self.tell_of_missing_output(&row.source);
                captured.push((row, contents));
            } else {
                forget(row.id, &contents);
                lost.push(row);
            }
        }
        for (row, contents) in self.with_catalog(|it| it.add(captured))? {
            forget(row.id, &contents);
        }
        let mut sources = Vec::new();
        for Row { id, source, .. } in lost {
            // Another process may have been in time.
            let now = self.with_catalog(|it| it.rows(id, 1))?;
            sources.extend(now.iter().all(|it| it.contents.is_none()).then_some(source));
        }
        Ok(sources)
    }

    /// Returns whether the directory surely still had all the entries that it had when the fork was made.
    fn keep_entries(
        &self,
        Row { id, source, .. }: &Row,
        (from, kept): (&OwnedFd, &OwnedFd),
        contents: &mut Contents,
    ) -> io::Result<bool> {
        let (entries, made) = (walk::list(from, || Ok(()))?, self.made());
        let directory = File::from(from.try_clone()?);
        let modified = directory.metadata()?.modified()?;
        // The survey does not look at dependencies, and so has no copy of a repository's config there.
        let (is_unsurveyed, is_in_git) =
            (dependency_tree_of(source).is_some(), self.layout.is_in_git(source));
        let is_git_directory =
            is_unsurveyed && is_in_git && entries.iter().any(|it| it.name == "HEAD");
        // Git appends to its logs, and writes some other files in place.
        let may_link = !is_in_git || source.iter().any(|name| name == "objects");
        for Entry { name, kind, .. } in entries {
            let path = source.join(&name);
            let Ok(times) = times_at(from, &name) else { continue };
            let (created, is_package) =
                (times.created.unwrap_or(times.modified), self.layout.packages_of(&path).is_some());
            if created > made {
                continue;
            }
            let is_sensitive =
                !(is_package && is_unsurveyed) && (is_secret_name(&name) || may_hold_token(&path));
            // The survey has not seen a secret that was saved as it began, or moved here since.
            let may_be_secret = is_sensitive && created.max(modified) + CLOCK_LAG > made;
            if may_be_secret
                || self.withholds(&path)
                || is_git_directory && is_hidden_in_git(&name.to_string_lossy().to_lowercase())
                || self.record.secrets.contains(&times.identity)
            {
                continue;
            }
            let kept_name = contents.kept_name(*id, contents.files.len());
            let to = (kept, OsStr::new(&kept_name));
            let is_kept = match kind {
                FileType::Directory => {
                    contents.directories.extend(self.subdirectory(from, &name)?);
                    false
                }
                FileType::Symlink => {
                    let Ok(target) = rustix::fs::readlinkat(from, &name, []) else { continue };
                    rustix::fs::symlinkat(target, kept, to.1)?;
                    set_modified(kept, to.1, times.modified).map(|()| true)?
                }
                FileType::RegularFile
                    if is_git_directory && (name == "config" || name == "config.worktree") =>
                {
                    self.keep_config(&path, to)?
                }
                FileType::RegularFile
                    if times.modified > made && times.modified < SystemTime::now() =>
                {
                    self.withdraw(&path, to).map(|()| is_package)?
                }
                // The host may yet write a secret into a sensitive file, and a link with a date
                // in the future would seem rewritten.
                FileType::RegularFile => {
                    let may_link = may_link && !is_sensitive && times.modified <= made;
                    contents
                        .loans
                        .extend(may_link.then(|| (times.identity.1, times.modified.into())));
                    self.borrow((from, &name), to, &times, may_link)?
                }
                _ => false,
            };
            contents.files.extend(is_kept.then(|| name.into_encoded_bytes()));
        }
        contents.modified = modified.min(made).into();
        // Even a new cache folder counts as a change, since its time can conceal an earlier removal.
        Ok(changed_at(&directory.metadata()?) <= made)
    }

    /// Keeps a git config without its credentials. One that git cannot parse becomes empty.
    fn keep_config(&self, path: &Path, (folder, name): (&OwnedFd, &OsStr)) -> io::Result<bool> {
        let Ok(file) = open_regular_without_links(path) else { return Ok(false) };
        let (real, git) = (file.metadata()?, self.record.git.as_ref().map(path_from));
        let config = Git::with_program(git).config_from(file).unwrap_or_default();
        let copy = Version::file(copies::of_git_config(&config).into_bytes(), real.mode());
        let modified = Some(real.modified()?.min(self.made()));
        create(folder, name, &Version { modified, ..copy }).map(|_| true)
    }

    /// `None` if it has gone, or the user may not read it.
    pub(super) fn subdirectory(
        &self,
        folder: &OwnedFd,
        name: &OsStr,
    ) -> io::Result<Option<Subdirectory>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let opened =
            match open_no_links(folder, name.as_ref(), flags, Mode::empty()).map_err(Into::into) {
                Err(error) if is_out_of_reach(&error) => return Ok(None),
                opened => opened?,
            };
        let is_empty = walk::list(&opened, || Err(ErrorKind::DirectoryNotEmpty.into())).is_ok();
        let metadata = File::from(opened).metadata()?;
        Ok(Some(Subdirectory {
            name: name.as_encoded_bytes().into(),
            mode: metadata.mode() & 0o777 | 0o700,
            modified: Time::from(metadata.modified()?.min(self.made())),
            id: (!is_empty || changed_at(&metadata) > self.made()).then_some(0),
        }))
    }

    /// Takes from the box the whole tree of packages that holds the project's `directory`. With only a part of it
    /// missing, a program might quietly load another version, and an installer would see nothing to do.
    pub(super) fn set_aside(&self, directory: &Path) -> io::Result<()> {
        let tree = self.layout.packages_of(directory).unwrap_or(directory);
        let (on_disk, aside) = (self.on_disk(tree), self.folder.join("incomplete"));
        let target = fork_tree::on_disk(&aside, tree);
        // Each tree goes once, since what stands there afterwards is the box's own install.
        if target.exists() {
            return Ok(());
        }
        fs::create_dir_all(target.parent().unwrap_or(&aside))?;
        self.leave_notice(&format!(
            "The project's packages changed before the fork had all of them, so the fork has no {}. Run the install there.",
            self.shown(tree)
        ));
        let moved = in_folder(&on_disk).and_then(|(folder, name)| {
            Ok(rustix::fs::renameat(folder, name, rustix::fs::CWD, &target)?)
        });
        moved.or_else(|error| {
            if is_out_of_reach(&error) { fs::create_dir_all(&target) } else { Err(error) }
        })
    }
}

/// The work of the background process, unless another one is at it.
pub fn finish_snapshot(fork: &Fork) -> io::Result<()> {
    let files = File::open(fork.files())?;
    if files.try_lock().is_ok() && fork.is_uncaptured() {
        fork.capture_all(|_| {})?;
        fs::remove_file(fork.folder.join(UNCAPTURED))?;
    }
    Ok(())
}
