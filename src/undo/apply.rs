//! Carries out a plan. Every change is recorded, so the undo can itself be undone, or resumed after
//! a kill. A path that has changed since the plan was made is left alone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};

use super::areas::CACHE_TAG;
use super::contents::Contents;
use super::disk::{self, FileKey, Status};
use super::git::GitFile;
use super::plan::{Method, Step};
use super::record::{ContentId, Node, Record, Time, Version};
use super::recorder::{RecordOptions, Recorder};
use crate::base::host::files::open_regular_without_links;
use crate::base::host::kernel::open_no_links;
use crate::workspace::Action;

/// A long copy is recorded in chunks, so that it still counts as pending if a kill interrupts it.
const CHUNK_BYTES: u64 = 8 << 20;
const OWNER_RWX: u32 = 0o700;

type Phase<'a> = fn(&mut Applier<'a>, &Path, &Step) -> io::Result<()>;

#[derive(Debug, Default)]
pub struct Outcome {
    /// The paths that changed after the plan was made.
    pub left_alone: BTreeSet<PathBuf>,
    /// The paths that could not be restored, each with its error.
    pub failed: BTreeMap<PathBuf, String>,
}

impl Outcome {
    /// Whether this path's step has neither failed nor been left out.
    pub fn is_done(&self, path: &Path) -> bool {
        !self.failed.contains_key(path) && !self.left_alone.contains(path)
    }
}

pub struct Applier<'a> {
    pub recorder: Recorder,
    pub outcome: Outcome,
    contents: &'a Contents<'a>,
    steps: BTreeMap<PathBuf, Step>,
    sources: HashMap<ContentId, PathBuf>,
    /// The hard-linked files whose old contents are already back, through one of their names.
    overwritten: HashSet<FileKey>,
    last_time: Time,
}

impl<'a> Applier<'a> {
    pub fn new(recorder: Recorder, contents: &'a Contents<'a>) -> Self {
        let (outcome, steps, sources, overwritten) = Default::default();
        Self { recorder, outcome, contents, steps, sources, overwritten, last_time: 0 }
    }

    fn record<T>(&mut self, action: Action, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if let Action::Truncate(path) | Action::Attributes(path) = action
            && self.is_borrowed(path)
        {
            return Err(io::Error::other("the fork shares this file with the project"));
        }
        let roots = std::slice::from_ref(&self.contents.history.workspace);
        let options = RecordOptions { roots, ..RecordOptions::default() };
        self.recorder.record(&action, &options, act).map_err(|failure| failure.error)?
    }

    fn is_borrowed(&self, path: &Path) -> bool {
        self.contents.history.borrowed_until.is_some_and(|until| {
            let created =
                path.symlink_metadata().ok().filter(|it| it.is_file()).map(|it| it.created());
            created.is_some_and(|it| it.is_ok_and(|it| it <= until))
        })
    }

    /// Gives the owner access to the recorded paths' folders. The next plan restores the modes.
    pub fn unlock_folders(&mut self, record: &Record) -> io::Result<()> {
        let folders = record.changes.iter().flat_map(|change| change.path.parent());
        for folder in folders.collect::<BTreeSet<_>>() {
            if let Ok(Status { node: Node::Directory { mode }, .. }) = Status::of(folder)
                && mode & OWNER_RWX != OWNER_RWX
            {
                self.set_mode(folder, mode | OWNER_RWX)?;
            }
        }
        Ok(())
    }

    pub fn run(&mut self, steps: BTreeMap<PathBuf, Step>, sources: HashMap<ContentId, PathBuf>) {
        let planned = steps.clone();
        (self.steps, self.sources) = (steps, sources);
        self.run_phase(planned.keys(), Self::make_free_folder);
        self.run_phase(planned.keys(), Self::move_back);
        self.run_phase(planned.keys(), Self::save_source);
        self.run_phase(planned.keys().rev(), Self::clear);
        self.run_phase(planned.keys(), Self::overwrite);
        self.run_phase(planned.keys(), Self::restore);
        for (path, step) in planned.iter().rev() {
            if self.outcome.is_done(path) {
                self.finish(path, step).unwrap_or_else(|error| self.fail(path, &error));
            }
        }
    }

    /// Runs `phase` on each of `paths` whose step has neither finished nor failed.
    fn run_phase<'p>(&mut self, paths: impl Iterator<Item = &'p PathBuf>, phase: Phase<'a>) {
        for path in paths {
            if let Some(step) = self.steps.get(path).cloned() {
                phase(self, path, &step).unwrap_or_else(|error| self.fail(path, &error));
            }
        }
    }

    fn fail(&mut self, path: &Path, error: &io::Error) {
        self.steps.remove(path);
        if disk::is_gone(error) || error.kind() == ErrorKind::DirectoryNotEmpty {
            self.outcome.left_alone.insert(path.to_owned());
        } else {
            self.outcome.failed.insert(path.to_owned(), error.to_string());
        }
    }

    /// Fails as "gone" unless the path is still as the plan found it.
    fn check(&self, path: &Path, step: &Step) -> io::Result<Status> {
        let now = Status::of(path)?;
        match now.is_still(&step.from) || self.overwritten.contains(&now.key) {
            true => Ok(now),
            false => Err(rustix::io::Errno::NOENT.into()),
        }
    }

    /// The step for `path`, if it replaces or removes the contents there.
    fn replacing_step(&self, path: &Path) -> Option<&Step> {
        self.steps.get(path).filter(|step| step.changes_contents())
    }

    fn is_free(path: &Path) -> bool {
        let is_folder = |path| Status::of(path).is_ok_and(|status| status.node.is_directory());
        !disk::exists(path) && path.parent().is_some_and(is_folder)
    }

    /// Creates a folder whose name is free. This comes first, so that moved files can be renamed
    /// back before the folders that now hold them are removed.
    fn make_free_folder(&mut self, path: &Path, step: &Step) -> io::Result<()> {
        if step.to.is_directory() && Self::is_free(path) {
            self.restore(path, step)?;
        }
        Ok(())
    }

    /// Renames a moved file back if its old name is free, then repeats that for the freed name.
    fn move_back(&mut self, path: &Path, _: &Step) -> io::Result<()> {
        let mut path = path.to_owned();
        while let Some(id) = self.steps.get(&path).and_then(|step| step.to.id())
            && let Some(source) = self.sources.get(&id).cloned()
            && let Some(leaving) = self.replacing_step(&source)
            && Self::is_free(&path)
            && self.check(&source, leaving).is_ok()
            && self.rename(&source, &path).is_ok()
        {
            self.steps.remove(&path);
            self.sources.insert(id, path);
            self.steps.entry(source.clone()).and_modify(|step| step.from = Node::Absent);
            path = source;
        }
        Ok(())
    }

    /// Backs up needed contents whose only file is about to be replaced, as after a swap.
    fn save_source(&mut self, _: &Path, step: &Step) -> io::Result<()> {
        let Some(version) = step.to.version().filter(|_| step.changes_contents()) else {
            return Ok(());
        };
        let Some(source) = self.sources.get(&version.id).cloned() else { return Ok(()) };
        let Some(leaving) = self.replacing_step(&source) else { return Ok(()) };
        let copy = self.contents.history.copy_of(version.id);
        let found = self.check(&source, leaving);
        let save = |found: Status| {
            // Unlike a copy, a hard link is still joined to the file's other names.
            let temp = copy.with_extension("link");
            let link =
                || disk::link_out(&source, &temp).and_then(|()| std::fs::rename(&temp, &copy));
            let is_saved =
                found.links > 1 && link().is_ok() || self.contents.copy(version).is_some();
            if is_saved { Ok(()) } else { disk::copy_out(&source, &copy) }
        };
        // If the backup fails, the source must be left in place too.
        found.and_then(save).inspect_err(|error| self.fail(&source, error))?;
        self.sources.remove(&version.id);
        Ok(())
    }

    /// Removes what is in the way. A file or link that another replaces is left for `restore`.
    fn clear(&mut self, path: &Path, step: &Step) -> io::Result<()> {
        let is_in_the_way =
            step.to == Node::Absent || step.from.is_directory() != step.to.is_directory();
        if step.from != Node::Absent && is_in_the_way {
            self.check(path, step)?;
            self.remove(path, step.from.is_directory())?;
            self.steps.entry(path.to_owned()).and_modify(|step| step.from = Node::Absent);
        }
        Ok(())
    }

    /// Writes the old contents into a hard-linked file in place, so that all its names get them.
    fn overwrite(&mut self, path: &Path, step: &Step) -> io::Result<()> {
        let Some(version) = step.to.version().filter(|_| step.method == Method::Overwrite) else {
            return Ok(());
        };
        let now = self.check(path, step)?;
        if now.links < 2 || self.is_borrowed(path) {
            return Ok(());
        }
        if !self.overwritten.contains(&now.key) {
            let source = self.open_copy(version)?;
            self.set_mode(path, now.node.mode().unwrap_or_default() | 0o200)?;
            let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(open_no_links(CWD, path, flags, Mode::empty())?);
            if !Status::of_open(&file)?.is_still(&now.node) {
                return Err(rustix::io::Errno::NOENT.into());
            }
            self.record(Action::Truncate(path), || file.set_len(0))?;
            self.overwritten.insert(now.key);
            self.fill(path, &file, source)?;
            self.record(Action::Attributes(path), || disk::set_modified(path, version.modified))?;
        }
        self.sources.insert(version.id, path.to_owned());
        self.steps.remove(path);
        Ok(())
    }

    fn restore(&mut self, path: &Path, step: &Step) -> io::Result<()> {
        if step.to != Node::Absent {
            self.check(path, step)?;
        }
        match (&step.to, &step.method) {
            (Node::Absent, _) | (_, Method::SetMode) => {}
            (Node::Directory { mode }, _) => {
                let ((parent, name), mode) = (disk::parent(path)?, mode | OWNER_RWX);
                let mode = Mode::from_raw_mode(mode as fs::RawMode);
                self.record(Action::Create(path), || Ok(fs::mkdirat(parent, name, mode)?))?;
            }
            _ if self.restore_linked(path, step) => {}
            _ => self.replace_via_temp(path, step)?,
        }
        if let (Some(id), Method::Replace | Method::Overwrite) = (step.to.id(), &step.method) {
            self.sources.insert(id, path.to_owned());
        }
        self.steps.remove(path);
        Ok(())
    }

    /// Renames back a file kept by a hard link, which needs no space. Returns whether it did.
    fn restore_linked(&mut self, path: &Path, step: &Step) -> bool {
        let Some(version) = step.to.version() else { return false };
        let kept = self.contents.history.copy_of(version.id);
        let is_original = Status::of(&kept).is_ok_and(|it| it.key.1 == version.inode);
        let rename = || {
            disk::parent(path)
                .and_then(|(parent, name)| Ok(fs::renameat(CWD, &kept, parent, name)?))
        };
        // A later attempt to merge this file would need the copy again.
        is_original
            && !self.recorder.record.is_mergeable(path)
            && self.record(Action::Replace(path), rename).is_ok()
    }

    /// Writes a temporary file and renames it, which never writes through a hard or symbolic link.
    fn replace_via_temp(&mut self, path: &Path, step: &Step) -> io::Result<()> {
        let temp = match self.recorder.record.git_file(path) {
            // This is git's own lock file, so undo and git cannot overwrite each other's work.
            Some((_, GitFile::Ref(_) | GitFile::PackedRefs | GitFile::Index)) => {
                path.with_added_extension("lock")
            }
            // The filtered view keeps the box out of a new file whose name ends like this.
            _ => path.with_file_name(format!(".boxgate-{}.tmp", uuid::Uuid::now_v7().simple())),
        };
        if disk::exists(&temp) {
            return Err(io::Error::other("git has locked it"));
        }
        let placed = self.write_temp(&temp, step).and_then(|()| {
            self.check(path, step)?;
            self.rename(&temp, path)
        });
        placed.inspect_err(|error| {
            if error.kind() != ErrorKind::AlreadyExists && self.remove(&temp, false).is_err() {
                // The disk is too full even to record the removal.
                _ = disk::parent(&temp)
                    .map(|(parent, name)| fs::unlinkat(parent, name, AtFlags::empty()));
            }
        })
    }

    fn write_temp(&mut self, temp: &Path, step: &Step) -> io::Result<()> {
        let (parent, name) = disk::parent(temp)?;
        let (version, mode) = match &step.to {
            Node::File { version, mode } => (*version, *mode),
            Node::Link { target } => {
                return self
                    .record(Action::Create(temp), || Ok(fs::symlinkat(target, parent, name)?));
            }
            #[cfg(target_os = "linux")]
            Node::Special { mode } => {
                let (kind, mode) = (fs::FileType::from_raw_mode(*mode), Mode::from_raw_mode(*mode));
                return self.record(Action::Create(temp), || {
                    Ok(fs::mknodat(parent, name, kind, mode, 0)?)
                });
            }
            _ => return Err(ErrorKind::Unsupported.into()),
        };
        let is_merge = matches!(step.method, Method::Merge(_));
        let source = self.sources.get(&version.id).filter(|_| !is_merge).cloned();
        if let Some(from) = &source {
            let (folder, linked) = disk::parent(from)?;
            let link = || Ok(fs::linkat(folder, linked, &parent, name, AtFlags::empty())?);
            if self.record(Action::Link { from, to: temp }, link).is_ok() {
                return Ok(());
            }
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = || Ok(File::from(fs::openat(&parent, name, flags, Mode::RUSR | Mode::WUSR)?));
        let file = self.record(Action::Create(temp), create)?;
        if let Method::Merge(bytes) = &step.method {
            self.fill(temp, &file, bytes.as_slice())?;
        } else {
            let source = source
                .map_or_else(|| self.open_copy(version), |it| open_regular_without_links(&it))?;
            self.fill(temp, &file, &source)?;
            self.record(Action::Attributes(temp), || {
                disk::copy_extended_attributes(&source, &file);
                Ok(())
            })?;
        }
        self.record(Action::Attributes(temp), || {
            if !is_merge {
                disk::set_modified(temp, version.modified)?;
            }
            disk::set_mode(temp, mode)
        })
    }

    fn open_copy(&self, version: Version) -> io::Result<File> {
        File::open(self.contents.copy(version).ok_or_else(|| io::Error::other("its copy is gone"))?)
    }

    fn fill(&mut self, path: &Path, mut file: &File, mut source: impl Read) -> io::Result<()> {
        let mut chunk = || io::copy(&mut source.by_ref().take(CHUNK_BYTES), &mut file);
        while self.record(Action::Write(path), &mut chunk)? == CHUNK_BYTES {}
        Ok(())
    }

    /// Sets the mode. A file that replaces other contents also gets a new mtime, or build tools
    /// would think that their output is up to date.
    fn finish(&mut self, path: &Path, step: &Step) -> io::Result<()> {
        let now = Status::of(path)?.node;
        let is_git_path = self.recorder.record.git_file(path).is_some();
        if let Some(version) = now.version().filter(|_| step.from.version().is_some())
            && step.to.version().is_some()
            && step.changes_contents()
            && !is_git_path
            && !self.is_borrowed(path)
        {
            self.last_time = disk::now().max(self.last_time + 1);
            let (time, retimed) = (self.last_time, &self.recorder.record.retimed);
            let first = retimed.get(&version.modified).copied();
            let original = first.unwrap_or(self.contents.original_time(version.modified));
            self.recorder.note_new_time(time, original);
            self.record(Action::Attributes(path), || disk::set_modified(path, time))?;
        }
        // A cache tag that is older than the rest of its folder marks the folder as rebuildable,
        // and so beyond undo. Setting the mode again makes a restored tag the newest entry.
        if let Some(mode) = now.mode().filter(|_| path.ends_with(CACHE_TAG)) {
            std::thread::sleep(Duration::from_nanos(2 * disk::CLOCK_LAG));
            self.set_mode(path, mode)?;
        }
        match step.to.mode().filter(|mode| now.mode().is_some_and(|now| now != *mode)) {
            Some(mode) => self.set_mode(path, mode),
            None => Ok(()),
        }
    }

    fn set_mode(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        self.record(Action::Attributes(path), || disk::set_mode(path, mode))
    }

    fn remove(&mut self, path: &Path, is_directory: bool) -> io::Result<()> {
        let (parent, name) = disk::parent(path)?;
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.record(Action::Replace(path), || Ok(fs::unlinkat(parent, name, flags)?))
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let ((folder, name), (new_folder, new_name)) = (disk::parent(from)?, disk::parent(to)?);
        let rename = || Ok(fs::renameat(folder, name, new_folder, new_name)?);
        self.record(Action::Rename { from, to }, rename)
    }
}
