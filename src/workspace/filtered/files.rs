//! Requests about contents and metadata: opening, reading, writing.

use std::ffi::OsStr;
use std::fs::File;
use std::io::IoSlice;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, FallocateFlags, OFlags, Timespec, Timestamps};
use rustix::io::{Errno, ReadWriteFlags};

use super::admission::New;
use super::disk::{self, Identity, Stat};
use super::handles::{Handle, Source};
use super::judging::Entry;
use super::names::{Told, rights};
use super::nodes::Number;
use super::state::{Halt, Outcome, State};
use crate::workspace::{Access, Action, tokens};

/// What `admit_contents` looks at is one short line.
const MAX_POINTER_BYTES: usize = 8192;

/// No program of the host is taken to map a file this soon after the box has made it.
const UNDISCOVERED: Duration = Duration::from_secs(1);

pub struct Opened {
    pub handle: u64,
    pub caching: Caching,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Caching {
    Keep,
    Drop,
    /// Reads and writes bypass the kernel's pages, and a shared mapping fails.
    Never,
}

pub enum Readable {
    Disk(Arc<File>),
    Bytes(Vec<u8>),
}

#[derive(Default, Clone)]
pub struct Wanted {
    pub mode: Option<u32>,
    pub owner: (Option<u32>, Option<u32>),
    pub size: Option<u64>,
    pub accessed: Option<Timespec>,
    pub modified: Option<Timespec>,
}

/// The flags that are the host's business. Appending and truncating are done apart.
fn passed(flags: OFlags) -> OFlags {
    flags & (OFlags::RWMODE | OFlags::SYNC | OFlags::DSYNC)
}

fn writes(flags: OFlags) -> bool {
    flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC)
}

impl State {
    pub fn open(&mut self, number: Number, flags: OFlags) -> Outcome<Opened> {
        if let Some(notes) = self.imagined_notes(number) {
            if self.nodes.path(number).is_some_and(|path| State::is_git_notes(&path)) {
                self.stand_ins.unannounced.clear();
            }
            let source = Source::StandIn { bytes: notes, _pin: None };
            return match writes(flags) {
                true => Err(Errno::ROFS.into()),
                false => self.add_handle(number, source, Caching::Never, None),
            };
        }
        let (entry, pinned) = match self.reach_vetted(number, OFlags::PATH) {
            // There was no such file at some moment of this call. A writer may want to create it.
            Err(Errno::STALE) if !writes(flags) && self.pins.is_vacated(number) => {
                Err(Errno::NOENT)
            }
            other => other,
        }?;
        if !entry.stat.is_file() {
            return Err(Errno::STALE.into());
        }
        if !entry.is_hidden() && self.may_be_a_draft(number) {
            return Err(Halt::Soon);
        }
        let (entry, pinned) =
            if writes(flags) { self.copy_up(number, (entry, pinned))? } else { (entry, pinned) };
        if writes(flags) {
            self.may_write(&entry)?;
        } else if let Some(stand_in) = self.stand_in(&entry) {
            if State::is_git_notes(&entry.path) {
                self.stand_ins.unannounced.clear();
            } else if self.is_unreadable(&entry) {
                return Err(Errno::ACCESS.into());
            }
            self.stand_ins.note_served(&stand_in);
            let source = Source::StandIn { bytes: stand_in, _pin: Some(pinned) };
            return self.add_handle(number, source, Caching::Never, None);
        }
        if self.handles.is_full() {
            return Err(Errno::NFILE.into());
        }
        let may_map = self.may_map(&entry, &pinned, flags);
        let access = passed(flags) | OFlags::CLOEXEC;
        let file = fs::open(disk::pinned(&pinned), access, fs::Mode::empty())?;
        let known = std::mem::replace(&mut self.nodes.get_mut(number)?.stat, entry.stat);
        let is_cached =
            self.has_current_pages(number, &entry.stat) && !State::is_git_notes(&entry.path);
        if known.stamp().is_none() || !entry.stat.is_unchanged_since(&known) {
            self.changes.forget_attributes(number);
        }
        if flags.contains(OFlags::TRUNC) {
            self.truncate(&entry, &file, 0)?;
            self.hear_own(&[], Some(number));
        }
        let caching = match (may_map, is_cached) {
            (false, _) => Caching::Never,
            (true, true) => Caching::Keep,
            (true, false) => Caching::Drop,
        };
        let written = Some(&entry).filter(|_| writes(flags));
        let opened =
            self.add_handle(number, Source::Disk(Arc::new(file.into())), caching, written)?;
        if !entry.is_held && entry.lineage.is_open_to_tokens() && tokens::may_hold_one(&entry.path)
        {
            self.handles.watch_for_tokens(opened.handle);
        }
        Ok(opened)
    }

    pub fn create(
        &mut self,
        parent: Number,
        name: &OsStr,
        mode: u32,
        flags: OFlags,
    ) -> Outcome<(Told, Opened)> {
        if self.handles.is_full() {
            return Err(Errno::NFILE.into());
        }
        let access = passed(flags) | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let make = |directory: &OwnedFd, name: &OsStr| {
            fs::openat(directory, name, access, rights(mode, false))
        };
        let (told, entry, file) =
            match self.make((parent, name), New::File, make, |_, _, file| Stat::of(file)) {
                // The host was quicker. The kernel will look again, and open that one.
                Err(Halt::Refused(Errno::EXIST)) if !flags.contains(OFlags::EXCL) => {
                    Err(Errno::STALE.into())
                }
                other => other,
            }?;
        let caching =
            if self.may_map(&entry, &file, flags) { Caching::Drop } else { Caching::Never };
        let source = Source::Disk(Arc::new(file.into()));
        let opened = self.add_handle(told.number, source, caching, Some(&entry))?;
        self.note_created(&entry);
        self.unmapped.insert(entry.stat.identity, Instant::now() + UNDISCOVERED);
        Ok((told, opened))
    }

    fn add_handle(
        &mut self,
        node: Number,
        source: Source,
        caching: Caching,
        written: Option<&Entry>,
    ) -> Outcome<Opened> {
        if self.handles.is_full() {
            return Err(Errno::NFILE.into());
        }
        let (may_write, guarded) = (written.is_some(), written.and_then(guarded_path));
        let known = self.nodes.get_mut(node)?;
        let identity = known.stat.identity;
        let stamp = known.stat.stamp().filter(|_| caching != Caching::Never);
        let handle = self.handles.add(Handle {
            node,
            identity,
            source,
            may_write,
            guarded,
            stamp,
            may_hold_token: false,
        });
        known.handles.push(handle);
        Ok(Opened { handle, caching })
    }

    /// A process closes one descriptor. Unlike `release`, this comes before its call returns.
    pub fn flush(&mut self, handle: u64, owner: u64) {
        if let Ok(&Handle { node, identity, stamp, may_write, .. }) = self.handles.get(handle) {
            if let Some(observer) = self.observer.as_ref().filter(|_| may_write) {
                observer.note_closed(identity.device, identity.inode);
            }
            self.locks.flush(identity, owner);
            self.note_dropped_pages(node, stamp);
        }
    }

    pub fn release(&mut self, handle: u64) {
        let Some(Handle { node, identity, .. }) = self.handles.remove(handle) else { return };
        self.locks.release(identity, handle);
        if !self.handles.is_open(identity) {
            self.reserved.remove(&identity);
            self.unmapped.remove(&identity);
            self.unrecorded.remove(&identity);
        }
        let Ok(node) = self.nodes.get_mut(node) else { return };
        node.handles.retain(|other| *other != handle);
        if node.is_removed && node.handles.is_empty() && node.stat.identity == identity {
            self.made.remove(identity);
        }
    }

    pub fn readable(&mut self, handle: u64, offset: u64, size: usize) -> Outcome<Readable> {
        // A token can be read a moment before inotify reports the write, but not before the file's
        // change time has moved.
        if let Handle { source: Source::Disk(file), may_hold_token: true, .. } =
            self.handles.get(handle)?
        {
            self.surveys.is_due |= Stat::of(&**file)?.changed >= self.surveys.taken;
        }
        self.be_surveyed()?;
        let Handle { identity, source, .. } = self.handles.get(handle)?;
        let part = |all: &[u8]| {
            let rest = all.get(usize::try_from(offset).unwrap_or(usize::MAX)..).unwrap_or_default();
            rest[..size.min(rest.len())].to_vec()
        };
        Ok(match (source, self.made.contents(*identity)) {
            (Source::Revoked { .. }, _) => return Err(Errno::ACCESS.into()),
            (Source::StandIn { bytes, .. }, _) => Readable::Bytes(part(bytes)),
            (Source::Disk(_), Some(contents)) => Readable::Bytes(part(contents)),
            (Source::Disk(file), None) => Readable::Disk(file.clone()),
        })
    }

    fn writable(&mut self, handle: u64) -> Outcome<(&Handle, Arc<File>)> {
        self.be_surveyed()?;
        match self.handles.get(handle)? {
            open @ Handle { source: Source::Disk(file), may_write: true, .. } => {
                Ok((open, file.clone()))
            }
            _ => Err(Errno::ROFS.into()),
        }
    }

    pub fn write(
        &mut self,
        handle: u64,
        offset: u64,
        data: &[u8],
        mut flags: ReadWriteFlags,
        is_from_mapping: bool,
    ) -> Outcome<usize> {
        let (open, file) = self.writable(handle)?;
        let (node, identity, guarded) = (open.node, open.identity, open.guarded.clone());
        if is_from_mapping {
            self.may_write_back(identity, &file)?;
        }
        if offset == 0 {
            self.refuse_copy_of_notice(node, data)?;
        }
        let written = self.recorded_on(
            (&*file, identity),
            |path| Action::Write(path),
            |state| {
                if let Some(contents) = state.made.contents(identity) {
                    let start = usize::try_from(offset).map_err(|_| Errno::FBIG)?;
                    let length = contents.len().max(start.saturating_add(data.len()));
                    state.edit_own(identity, guarded, length, start, data)?;
                    flags = ReadWriteFlags::empty();
                }
                let before = state.nodes.get(node)?.stat;
                let before = (before.links > 1).then(|| Stat::of(&*file)).transpose()?;
                let written = rustix::io::pwritev2(&*file, &[IoSlice::new(data)], offset, flags)?;
                before.iter().for_each(|before| _ = state.keep_vetted(before, &*file));
                Ok(written)
            },
        )?;
        self.hear_own(&[], Some(node));
        Ok(written)
    }

    fn edit_own(
        &mut self,
        identity: Identity,
        guarded: Option<PathBuf>,
        length: usize,
        offset: usize,
        data: &[u8],
    ) -> Outcome<()> {
        if let Some((path, contents)) = guarded.zip(self.made.contents(identity)) {
            let mut edited = contents.to_vec();
            edited.resize(length.min(MAX_POINTER_BYTES), 0);
            edited
                .get_mut(offset..offset.saturating_add(data.len()))
                .ok_or(Errno::FBIG)?
                .copy_from_slice(data);
            self.admit_contents(&path, &edited)?;
        }
        Ok(self.made.edit(identity, length, offset, data)?)
    }

    fn truncate(&mut self, entry: &Entry, file: impl AsFd, size: u64) -> Outcome<()> {
        let length = usize::try_from(size).map_err(|_| Errno::FBIG)?;
        let flags = OFlags::WRONLY | OFlags::CLOEXEC;
        self.recorded_on(
            (&file, entry.stat.identity),
            |path| Action::Truncate(path),
            |state| {
                state.edit_own(entry.stat.identity, guarded_path(entry), length, 0, &[])?;
                Ok(fs::ftruncate(fs::open(disk::pinned(&file), flags, fs::Mode::empty())?, size)?)
            },
        )?;
        self.keep_vetted(&entry.stat, file)?;
        Ok(())
    }

    pub fn allocate(
        &mut self,
        handle: u64,
        flags: FallocateFlags,
        offset: u64,
        length: u64,
    ) -> Outcome<()> {
        let (&Handle { node, identity, .. }, file) = self.writable(handle)?;
        if self.made.contents(identity).is_some() {
            return Err(Errno::OPNOTSUPP.into());
        }
        let allocate = |_: &mut Self| Ok(fs::fallocate(&*file, flags, offset, length)?);
        self.recorded_on((&*file, identity), |path| Action::Write(path), allocate)?;
        self.hear_own(&[], Some(node));
        Ok(())
    }

    pub fn change(
        &mut self,
        number: Number,
        handle: Option<u64>,
        mut wanted: Wanted,
    ) -> Outcome<Told> {
        let (user, group) = wanted.owner;
        if user.is_some_and(|user| user != self.user.0)
            || group.is_some_and(|group| group != self.user.1)
        {
            return Err(Errno::PERM.into());
        }
        // The descriptor's rights decide here, whatever has become of the file's name and mode.
        if let Some((handle, size)) = handle.zip(wanted.size.take_if(|_| handle.is_some())) {
            let (open, file) = self.writable(handle)?;
            let (identity, guarded) = (open.identity, open.guarded.clone());
            let length = usize::try_from(size).map_err(|_| Errno::FBIG)?;
            self.recorded_on(
                (&*file, identity),
                |path| Action::Truncate(path),
                |state| {
                    state.edit_own(identity, guarded, length, 0, &[])?;
                    Ok(fs::ftruncate(&*file, size)?)
                },
            )?;
            self.hear_own(&[], Some(number));
            return self.attributes(number);
        }
        let (before, file) = match self.reach_vetted(number, OFlags::PATH) {
            Ok(reached) => {
                let (entry, file) = self.copy_up(number, reached)?;
                // `cp -a` and `tar` set a folder's times, and the mode that it has.
                let is_same = |mode: u32| (mode ^ entry.stat.mode) & 0o7777 == 0;
                if !(entry.stat.is_directory()
                    && self.holds(&entry)
                    && wanted.mode.is_none_or(is_same))
                {
                    self.may_change(&entry)?;
                }
                if let Some(size) = wanted.size {
                    self.may_write(&entry)?;
                    self.truncate(&entry, &file, size)?;
                }
                if let Some(held) = self.held.changes.get_mut(&entry.path) {
                    held.is_mode_set |= wanted.mode.is_some();
                }
                (Stat::of(&file)?, Arc::new(file.into()))
            }
            // The file has lost a name, but no outdated path can have led here. So the call means
            // this very file, as `fchmod` and `futimens` do, and an open handle still reaches it.
            Err(errno)
                if wanted.size.is_none()
                    && (errno == Errno::STALE || !self.nodes.is_named(number))
                    && !self.has_stale_path(number) =>
            {
                let handles = &self.nodes.get(number)?.handles;
                let file = handles.iter().find_map(|it| self.handles.file(*it)).ok_or(errno)?;
                let stat = Stat::of(&*file)?;
                match self.judge_open_file(&file) {
                    Some(entry) => self.may_change(&entry)?,
                    None if stat.links == 0 || self.handles.writers(stat.identity) > 0 => {}
                    None => return Err(errno.into()),
                }
                (stat, file)
            }
            Err(errno) => return Err(errno.into()),
        };
        self.recorded_on(
            (&*file, before.identity),
            |path| Action::Attributes(path),
            |_| set_attributes(&file, &before, &wanted),
        )?;
        self.keep_vetted(&before, &*file)?;
        self.hear_own(&[], Some(number));
        self.attributes(number)
    }

    pub fn check_access(&mut self, number: Number, wanted: fs::Access) -> Outcome<()> {
        let is_for_writing = wanted.contains(fs::Access::WRITE_OK);
        let opened = if self.nodes.is_root(number) && !is_for_writing {
            self.open_directory(number)?
        } else if !is_for_writing && self.imagined_notes(number).is_some() {
            return Ok(());
        } else {
            let (entry, opened) = self.reach(number, OFlags::PATH)?;
            if is_for_writing && !self.holds(&entry) {
                self.may_change(&entry)?;
            }
            opened
        };
        Ok(fs::accessat(fs::CWD, disk::pinned(&opened), wanted, AtFlags::EACCESS)?)
    }
}

fn set_attributes(file: &File, before: &Stat, wanted: &Wanted) -> Outcome<()> {
    if let Some(mode) = wanted.mode {
        if before.is_link() {
            return Err(Errno::OPNOTSUPP.into());
        }
        fs::chmod(disk::pinned(file), rights(mode, before.is_directory()))?;
    }
    if wanted.accessed.or(wanted.modified).is_some() {
        let or_kept =
            |time: Option<_>| time.unwrap_or(Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT });
        let times = Timestamps {
            last_access: or_kept(wanted.accessed),
            last_modification: or_kept(wanted.modified),
        };
        fs::utimensat(file, "", &times, AtFlags::EMPTY_PATH)?;
    }
    Ok(())
}

fn guarded_path(entry: &Entry) -> Option<PathBuf> {
    let is_pointer = entry.name() == ".git" || entry.name() == "commondir";
    (is_pointer && entry.access() == Access::ReadOnly && !entry.is_held).then(|| entry.path.clone())
}
