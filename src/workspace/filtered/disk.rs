//! The host's side of the view. No path passes through a link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags, StatxTimestamp};
use rustix::io::{Errno, Result};

use crate::base::host::walk;

/// Seconds and nanoseconds.
pub type Time = (i64, u32);

/// File systems give a freed inode number to the next file, so the birth time is part of this.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
    pub born: Time,
}

/// A size and a change time, which no later change to the file can leave as they are.
pub type Stamp = (u64, Time);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Stat {
    pub identity: Identity,
    pub mode: u32,
    pub links: u32,
    pub size: u64,
    pub blocks: u64,
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
}

impl Stat {
    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::at(file, "")
    }

    /// Does not follow a link.
    pub fn at(directory: impl AsFd, name: impl AsRef<OsStr>) -> Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        let found = fs::statx(directory, name.as_ref(), flags, wanted)?;
        let time = |time: StatxTimestamp| (time.tv_sec, time.tv_nsec);
        Ok(Self {
            identity: Identity {
                device: fs::makedev(found.stx_dev_major, found.stx_dev_minor),
                inode: found.stx_ino,
                born: time(found.stx_btime),
            },
            mode: found.stx_mode.into(),
            links: found.stx_nlink,
            size: found.stx_size,
            blocks: found.stx_blocks,
            accessed: time(found.stx_atime),
            modified: time(found.stx_mtime),
            changed: time(found.stx_ctime),
        })
    }

    /// `None` if there is no such name.
    pub fn if_any(directory: impl AsFd, name: impl AsRef<OsStr>) -> Result<Option<Self>> {
        match Self::at(directory, name) {
            Err(Errno::NOENT) => Ok(None),
            other => other.map(Some),
        }
    }

    /// For a file that the view makes up.
    pub fn synthetic(kind: FileType, inode: u64) -> Self {
        let identity = Identity { device: u64::MAX, inode, born: (0, 0) };
        let mode = kind.as_raw_mode() | if kind == FileType::Directory { 0o755 } else { 0o644 };
        Self { identity, mode, links: 1, ..Self::default() }
    }

    pub fn is_synthetic(&self) -> bool {
        self.identity.device == u64::MAX
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub fn is_file(&self) -> bool {
        self.kind() == FileType::RegularFile
    }

    pub fn is_link(&self) -> bool {
        self.kind() == FileType::Symlink
    }

    /// `None` within the clock tick of the last change, since another change could get the same
    /// time. On some file systems a tick lasts up to two seconds.
    pub fn stamp(&self) -> Option<Stamp> {
        let tick = Duration::from_secs(if self.changed.1 == 0 { 2 } else { 0 });
        (age(self.changed) > tick).then_some((self.size, self.changed))
    }

    pub fn is_unchanged_since(&self, before: &Self) -> bool {
        (self.identity, self.size, self.changed) == (before.identity, before.size, before.changed)
    }
}

/// `path` is below `directory`, or absolute.
pub fn open(directory: impl AsFd, path: impl AsRef<Path>, flags: OFlags) -> Result<OwnedFd> {
    let path = Some(path.as_ref()).filter(|path| !path.as_os_str().is_empty());
    // The path may lead to a FIFO or a terminal by now.
    let careful = if flags.contains(OFlags::PATH) {
        flags
    } else {
        flags | OFlags::NONBLOCK | OFlags::NOCTTY
    };
    let is_absolute = path.is_some_and(Path::is_absolute);
    let bounds = if is_absolute { ResolveFlags::empty() } else { ResolveFlags::BENEATH };
    fs::openat2(
        directory,
        path.unwrap_or(Path::new(".")),
        careful | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
        bounds | ResolveFlags::NO_SYMLINKS,
    )
}

/// The host's file at an absolute path, whatever the box holds there.
pub fn stat_path(path: &Path) -> Option<Stat> {
    open(fs::CWD, path, OFlags::PATH).and_then(Stat::of).ok()
}

/// All of a file, if it has no more than `most` bytes.
pub fn read(directory: impl AsFd, path: impl AsRef<Path>, most: usize) -> Result<Vec<u8>> {
    let (file, mut contents) = (File::from(open(directory, path, OFlags::RDONLY)?), Vec::new());
    match file.take(most as u64 + 1).read_to_end(&mut contents) {
        Ok(read) if read <= most => Ok(contents),
        Ok(_) => Err(Errno::FBIG),
        Err(error) => Err(errno(error)),
    }
}

pub fn list(directory: impl AsFd) -> Result<Vec<(OsString, FileType)>> {
    let entries =
        walk::list(&open(directory, ".", OFlags::DIRECTORY)?, || Ok(())).map_err(errno)?;
    Ok(entries.into_iter().map(|entry| (entry.name, entry.kind)).collect())
}

/// An empty name stands for `at` itself.
pub fn link_target(at: impl AsFd, name: impl AsRef<OsStr>) -> Result<PathBuf> {
    Ok(OsString::from_vec(fs::readlinkat(at, name.as_ref(), [])?.into_bytes()).into())
}

/// A path that leads to exactly this file, for the calls that take no descriptor.
pub fn proc_path(file: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// Where an open file is now, however it has been moved.
pub fn path_of(file: impl AsFd) -> Option<PathBuf> {
    std::fs::read_link(proc_path(&file)).ok()
}

pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

pub fn age(time: Time) -> Duration {
    let since_1970 =
        |(seconds, nanoseconds): Time| Duration::new(seconds.max(0).cast_unsigned(), nanoseconds);
    since_1970(now()).saturating_sub(since_1970(time))
}

/// The time by the clock that stamps files, which lags the precise clock by up to a tick.
pub fn now() -> Time {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    (now.tv_sec, now.tv_nsec as u32)
}

/// Drops a file's setuid and setgid bits, so that a program that the box made does not run with the
/// user's rights for somebody else.
pub fn permissions(mode: u32, is_directory: bool) -> Mode {
    Mode::from_raw_mode(mode & if is_directory { 0o7777 } else { 0o1777 })
}

/// Creates a file for writing. Fails if the name exists.
pub fn create(directory: impl AsFd, name: &str, mode: Mode) -> Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    fs::openat(directory, name, flags, mode).map(File::from)
}

/// Opens the same file again, with other access.
pub fn reopen(file: impl AsFd, access: OFlags) -> Result<OwnedFd> {
    fs::open(proc_path(&file), access | OFlags::CLOEXEC, Mode::empty())
}
