//! Compares the held files with the host's, and carries out the user's answer.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::ReadFlags;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::disk::{self, Stat};
use super::held::Change;
use super::state::{Halt, State};
use crate::workspace::Action;
use crate::workspace::held::{HeldChange, SetAside, Version};
use crate::workspace::unfinished::{is_rebase_state, names_program};

/// For both versions of all the files of one review, which are kept in memory.
const MAX_REVIEWED_BYTES: usize = 64 << 20;

impl State {
    /// Settles what needs no answer, and returns the rest.
    pub fn review(&mut self) -> Vec<HeldChange> {
        let (mut room, mut open) = (MAX_REVIEWED_BYTES, Vec::new());
        let paths: Vec<_> = self.held.changes.keys().rev().cloned().collect();
        // Children come first, so that a directory is empty by its turn.
        for path in paths {
            let mut change = self.compare(path, &mut room);
            let is_gits = is_rebase_state(&change.path) && !self.is_protected(&change.path);
            let is_harmless = match &change.after {
                Version::File { contents, .. } => is_gits && !names_program(&change.path, contents),
                Version::Absent if change.before == Version::Directory => {
                    self.held.below(&change.path).next().is_none()
                }
                Version::Absent => is_gits,
                _ => false,
            };
            let is_same = match self.held.changes[&change.path].is_mode_set {
                true => change.after == change.before,
                false => change.after.is_same_as(&change.before),
            };
            let is_void =
                change.obstacle.is_none() && is_same || self.is_secret_left_alone(&change);
            change.obstacle = change.obstacle.or_else(|| self.obstacle(&change));
            if is_void || is_harmless && change.obstacle.is_none() && self.apply(&change).is_ok() {
                self.let_go(&change.path, false);
            } else {
                open.push(change);
            }
        }
        self.finish_review();
        open.reverse();
        open
    }

    fn compare(&mut self, path: PathBuf, room: &mut usize) -> HeldChange {
        let after = version(self.open_path(&path, OFlags::PATH), room);
        // What a removed file held is not shown.
        let is_removal = matches!(after, Ok(Version::Absent));
        let before = match version(disk::open(fs::CWD, &path, OFlags::PATH), room) {
            Err(Errno::FBIG) if is_removal => Ok(Version::File { contents: Vec::new(), mode: 0 }),
            other => other,
        };
        let obstacle = match before.as_ref().and(after.as_ref()) {
            Ok(_) => None,
            Err(&Errno::FBIG) => Some("it is too large to show"),
            Err(_) => Some("it cannot be read"),
        };
        // What the host would obey has to be readable, and git's history has both versions anyway.
        let masks_values =
            !self.is_protected(&path) && self.held.changes[&path].secrets_blob.is_some();
        let [before, after] = [before, after].map(|it| it.unwrap_or(Version::Absent));
        HeldChange { path, before, after, masks_values, obstacle }
    }

    fn is_protected(&self, path: &Path) -> bool {
        let lineage = |tree: usize| self.trees[tree].survey.rules.lineage(path, false);
        self.tree_at(path).ok().is_none_or(|tree| lineage(tree).is_protected())
    }

    /// Git wrote again what it already had, as `git stash` does. The user's edits stay.
    fn is_secret_left_alone(&self, change: &HeldChange) -> bool {
        let Change { secrets_blob: blob, was_conflicted, .. } = &self.held.changes[&change.path];
        blob.is_some() && !was_conflicted && *blob == self.blob_name(&change.path, &change.after)
    }

    fn obstacle(&mut self, change: &HeldChange) -> Option<&'static str> {
        if self.has_host_changed(&change.path) {
            return Some("it has also changed outside the box");
        }
        let blob = self.held.changes[&change.path].secrets_blob.clone()?;
        // The box could not read the file, so only git can have given it a true successor.
        if self.blob_name(&change.path, &change.before) != Some(blob) {
            Some("it is hidden, and git has no copy of your version")
        } else if change.after != Version::Absent && !self.is_from_git(change) {
            Some("it is hidden, and the new version is not one that git checked out")
        } else {
            None
        }
    }

    /// `git stash pop` writes a blob that the index does not have. Most repositories have the empty
    /// one, which is also what a failed copy leaves.
    fn is_from_git(&mut self, change: &HeldChange) -> bool {
        let Some(name) = self.blob_name(&change.path, &change.after) else { return false };
        let is_indexed = self.tracked(&change.path).is_some_and(|it| it.object == name);
        let stored = || {
            let survey = &self.trees[self.tree_at(&change.path).ok()?].survey;
            let (work_tree, common) = survey.repository_of(&change.path)?;
            self.git.blob(work_tree, common, &name, MAX_REVIEWED_BYTES).ok()
        };
        is_indexed || stored().is_some_and(|blob| !blob.is_empty())
    }

    fn has_host_changed(&self, path: &Path) -> bool {
        let now = disk::open(fs::CWD, path, OFlags::PATH).and_then(Stat::of).ok();
        match (now, self.held.changes.get(path).and_then(|change| change.base)) {
            (Some(now), Some(base)) => {
                !(now.is_unchanged_since(&base) || now.is_directory() && base.is_directory())
            }
            (now, base) => now != base,
        }
    }

    fn blob_name(&self, path: &Path, version: &Version) -> Option<String> {
        let Version::File { contents, .. } = version else { return None };
        let work_tree = self.trees[self.tree_at(path).ok()?].survey.repository_of(path)?.0;
        self.git.object_name(work_tree, contents).ok()
    }

    /// `changes` is what `review` returned. What the box has changed again since then stays held.
    pub fn settle(&mut self, changes: Vec<HeldChange>, is_accepted: bool) -> SetAside {
        let (mut aside, mut room) = (SetAside::default(), MAX_REVIEWED_BYTES);
        // A directory is made before its entries, and removed after them.
        let (directories, others): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| change.after == Version::Directory);
        for change in directories.into_iter().chain(others.into_iter().rev()) {
            if !self.held.changes.contains_key(&change.path) {
                continue;
            }
            let now = version(self.open_path(&change.path, OFlags::PATH), &mut room);
            let is_as_shown = now.as_ref() == Ok(&change.after);
            let outcome = match change.obstacle {
                Some(why) => Err(Some(why.into())),
                None if !is_accepted && !is_as_shown => continue,
                None if !is_accepted => Err(None),
                None if self.has_host_changed(&change.path) => {
                    Err(Some("it changed outside the box while you were asked".into()))
                }
                None => {
                    self.apply(&change).map_err(|error| Some(format!("writing it failed: {error}")))
                }
            };
            match outcome {
                Ok(()) if is_as_shown => self.let_go(&change.path, false),
                Ok(()) => {
                    let base = disk::open(fs::CWD, &change.path, OFlags::PATH).and_then(Stat::of);
                    self.held.changes.entry(change.path).and_modify(|held| held.base = base.ok());
                }
                Err(why) => {
                    if now != Ok(Version::Absent) {
                        aside.folder = Some(self.held.folder.clone());
                    }
                    // The next `git commit -a` must not revert what the box has checked out.
                    self.stand_ins.forget_blob(&change.path);
                    self.let_go(&change.path, true);
                    aside.paths.push((change.path, why));
                }
            }
        }
        // The kernel removes only the empty ones.
        for made in std::mem::take(&mut self.held.made_directories).iter().rev() {
            if aside.paths.iter().any(|(path, _)| path.starts_with(made)) {
                _ = self
                    .replace(made, |parent, name| fs::unlinkat(parent, name, AtFlags::REMOVEDIR));
            }
        }
        self.finish_review();
        aside.paths.sort();
        aside
    }

    fn finish_review(&mut self) {
        self.held.tidy();
        self.surveys.first().note_held(!self.held.changes.is_empty());
        self.hear();
    }

    /// `act` gets the folder of `path` on the host, and its name.
    fn replace(
        &mut self,
        path: &Path,
        act: impl FnOnce(&OwnedFd, &OsStr) -> rustix::io::Result<()>,
    ) -> rustix::io::Result<()> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let parent = disk::open(fs::CWD, parent, OFlags::PATH)?;
        let action = Action::Replace(path);
        // A review cannot wait for another dialog.
        self.recorded(action, |_| Ok(act(&parent, name)?)).map_err(|halt| match halt {
            Halt::Refused(errno) => errno,
            _ => Errno::NOSPC,
        })
    }

    /// The new file is written from memory, so the box holds no descriptor of it.
    fn apply(&mut self, change: &HeldChange) -> io::Result<()> {
        let draft = format!(".boxgate-{}", uuid::Uuid::now_v7());
        Ok(self.replace(&change.path, |parent, name| {
            if change.before == Version::Directory {
                fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?;
            }
            let drafted = match &change.after {
                Version::Absent if change.before == Version::Directory => return Ok(()),
                Version::Absent => return fs::unlinkat(parent, name, AtFlags::empty()),
                Version::Directory => {
                    if change.before != Version::Absent {
                        fs::unlinkat(parent, name, AtFlags::empty())?;
                    }
                    return fs::mkdirat(parent, name, Mode::from_raw_mode(0o755));
                }
                Version::Link(target) => fs::symlinkat(target, parent, &draft),
                Version::File { contents, mode } => {
                    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                    let mut file = File::from(fs::openat(parent, &draft, flags, Mode::RUSR)?);
                    let written = file.write_all(contents).map_err(disk::errno);
                    written.and_then(|()| fs::fchmod(&file, Mode::from_raw_mode(*mode)))
                }
            };
            let placed = drafted.and_then(|()| fs::renameat(parent, &draft, parent, name));
            placed.inspect_err(|_| _ = fs::unlinkat(parent, &draft, AtFlags::empty()))
        })?)
    }

    /// The host's version returns in the box.
    fn let_go(&mut self, path: &Path, keeps_version: bool) {
        if let Some(version) = self.stat_path(path) {
            self.handles.stop_writing(version.identity);
        }
        let Some(change) = self.held.changes.remove(path) else { return };
        self.held.delete(change.file.filter(|_| !keeps_version));
        let now = self.stat_path(path);
        let mut event = if now.is_some() { ReadFlags::MOVED_TO } else { ReadFlags::DELETE };
        event.set(ReadFlags::ISDIR, now.is_some_and(|now| now.is_directory()));
        let parent = path.parent().and_then(|parent| self.nodes.at(parent));
        if let Some((parent, name)) = parent.zip(path.file_name()) {
            self.take_in((parent, name.to_owned()), event, 0);
        }
    }
}

/// `room` is how many bytes may still be read.
fn version(opened: rustix::io::Result<OwnedFd>, room: &mut usize) -> rustix::io::Result<Version> {
    let opened = match opened {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(Version::Absent),
        other => other?,
    };
    let stat = Stat::of(&opened)?;
    match stat.kind() {
        FileType::Directory => Ok(Version::Directory),
        FileType::Symlink => {
            let target = fs::readlinkat(&opened, "", Vec::new())?;
            Ok(Version::Link(OsStr::from_bytes(target.as_bytes()).into()))
        }
        FileType::RegularFile => {
            *room = room
                .checked_sub(usize::try_from(stat.size).unwrap_or(usize::MAX))
                .ok_or(Errno::FBIG)?;
            let (file, mut contents) = (File::open(disk::pinned(&opened)), Vec::new());
            file.and_then(|file| file.take(stat.size).read_to_end(&mut contents))
                .map_err(disk::errno)?;
            Ok(Version::File { contents, mode: stat.mode & 0o777 })
        }
        _ => Err(Errno::INVAL),
    }
}
