//! File calls for a project that a box may be changing. None follows a link or waits on a FIFO.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{self, AtFlags, CWD, FileType, Stat, Timespec, Timestamps};
use rustix::io::Errno;

use super::record::{Hash, Node, ON_DISK, Time, Version};
use crate::base::host::files::{open_regular_without_links, open_without_links};
use crate::base::host::walk;

pub const SECOND: Time = 1_000_000_000;
/// How far a file's timestamps can lag behind the system clock.
pub const CLOCK_LAG: Time = SECOND / 100;
/// Limits the files that `read` loads into memory.
const MAX_READ_BYTES: u64 = 256 << 20;

/// A device and an inode.
pub type FileKey = (u64, u64);

/// What is at a path just now.
#[derive(Debug, Clone, PartialEq)]
pub struct Status {
    pub node: Node,
    pub key: FileKey,
    pub links: u64,
    /// The ctime, which no program can set back.
    pub changed: Time,
}

impl Status {
    pub const ABSENT: Self = Self { node: Node::Absent, key: (0, 0), links: 0, changed: 0 };

    /// The node is also `Absent` if one of the path's parents is not a real directory.
    pub fn of(path: &Path) -> io::Result<Self> {
        match parent(path).and_then(|(parent, name)| Self::at(parent, name)) {
            Err(error) if is_gone(&error) => Ok(Self::ABSENT),
            other => other,
        }
    }

    pub fn at(parent: impl AsFd, name: &OsStr) -> io::Result<Self> {
        let stat = fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let mut status = Self::from(&stat);
        if let Node::Link { target } = &mut status.node {
            *target = OsString::from_vec(fs::readlinkat(parent, name, [])?.into_bytes()).into();
        }
        Ok(status)
    }

    pub fn of_open(file: &File) -> io::Result<Self> {
        Ok(Self::from(&fs::fstat(file)?))
    }

    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
    fn from(stat: &Stat) -> Self {
        let time = |seconds: u64, nanos: u64| seconds.wrapping_mul(SECOND).wrapping_add(nanos);
        let (inode, mode) = (stat.st_ino as u64, stat.st_mode as u32 & 0o7777);
        let node = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => {
                let modified = time(stat.st_mtime as u64, stat.st_mtime_nsec as u64);
                let size = stat.st_size as u64;
                Node::File {
                    version: Version { id: ON_DISK, inode, size, modified, hash: None },
                    mode,
                }
            }
            FileType::Directory => Node::Directory { mode },
            FileType::Symlink => Node::Link { target: PathBuf::new() },
            _ => Node::Special { mode: stat.st_mode as u32 },
        };
        Self {
            node,
            key: (stat.st_dev as u64, inode),
            links: stat.st_nlink as u64,
            changed: time(stat.st_ctime as u64, stat.st_ctime_nsec as u64),
        }
    }

    /// Whether the path still holds `earlier`, ignoring its mode.
    pub fn is_still(&self, earlier: &Node) -> bool {
        match (self.node.version(), earlier.version()) {
            (Some(now), Some(then)) => now.stamp() == then.stamp(),
            _ => self.node.clone().with_mode(earlier.mode()) == *earlier,
        }
    }
}

pub fn now() -> Time {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as Time)
}

/// What a file of this size takes on a disk.
pub fn footprint(size: u64) -> u64 {
    size.div_ceil(4096).saturating_mul(4096)
}

/// Opens the folder that holds `path`. Also returns the last component.
pub fn parent(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok((open_without_links(parent)?, name))
}

pub fn exists(path: &Path) -> bool {
    Status::of(path).is_ok_and(|status| status.node != Node::Absent)
}

pub fn key(path: &Path) -> Option<FileKey> {
    Status::of(path).ok().map(|status| status.key)
}

/// Nothing is there, or a file or link stands where a directory was expected.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// Whether the error concerns only this path, unlike a full disk or a lack of descriptors.
pub fn is_out_of_reach(error: &io::Error) -> bool {
    use Errno as E;
    let ours = [E::ACCESS, E::PERM, E::NAMETOOLONG, E::NXIO, E::INVAL, E::AGAIN, E::OPNOTSUPP];
    is_gone(error) || Errno::from_io_error(error).is_some_and(|errno| ours.contains(&errno))
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn list(directory: &Path) -> io::Result<Vec<OsString>> {
    Ok(walk::list(&walk::open(directory)?, || Ok(()))?.into_iter().map(|it| it.name).collect())
}

/// Calls `visit` for everything below `top`. `visit` returns whether to enter a directory.
pub fn walk(top: &Path, mut visit: impl FnMut(&Path, &Status) -> bool) -> io::Result<()> {
    walk::each_entry(top, is_out_of_reach, |path, directory, entry| {
        match Status::at(directory, &entry.name) {
            Err(error) if is_out_of_reach(&error) => Ok(false),
            status => status.map(|it| visit(path, &it) && it.node.is_directory()),
        }
    })
}

/// All of a regular file. `None` if it is missing, unreadable or far too large.
pub fn read(path: &Path) -> Option<Vec<u8>> {
    let (file, mut bytes) = (open_regular_without_links(path).ok()?, Vec::new());
    file.take(MAX_READ_BYTES + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 <= MAX_READ_BYTES).then_some(bytes)
}

pub fn hash(path: &Path) -> io::Result<Hash> {
    let (mut file, mut buffer) = (open_regular_without_links(path)?, [0; 32 << 10]);
    let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(digest.finish().as_ref().try_into().expect("it has 256 bits")),
            read => digest.update(&buffer[..read]),
        }
    }
}

/// Copies a file of the project into undo's own folder, by reflink where the disk can. The copy
/// gets its name only once it is whole.
pub fn copy_out(source: &Path, copy: &Path) -> io::Result<()> {
    let source = open_regular_without_links(source)?;
    let mut temp =
        tempfile::NamedTempFile::with_prefix_in("draft-", copy.parent().unwrap_or(copy))?;
    // The file may grow for as long as it is read.
    let size = source.metadata()?.len();
    io::copy(&mut (&source).take(size), temp.as_file_mut())?;
    copy_extended_attributes(&source, temp.as_file());
    Ok(temp.persist(copy).map(drop)?)
}

/// Skips the attributes that the target's file system lacks, or that the user may not set.
pub fn copy_extended_attributes(from: &File, to: &File) {
    let mut names = [0u8; 4096];
    let listed = fs::flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..listed].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        // Linux allows no larger value.
        let mut value = vec![0u8; 64 << 10];
        if let Ok(length) = fs::fgetxattr(from, name, &mut value[..]) {
            _ = fs::fsetxattr(to, name, &value[..length], fs::XattrFlags::empty());
        }
    }
}

/// Gives a file of the project a second name in undo's own folder.
pub fn link_out(source: &Path, link: &Path) -> io::Result<()> {
    let (parent, name) = parent(source)?;
    Ok(fs::linkat(parent, name, CWD, link, AtFlags::empty())?)
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    let (parent, name) = parent(path)?;
    let (name, mode) = (CString::new(name.as_bytes())?, mode as libc::mode_t);
    // SAFETY: the string outlives the call, which only reads it.
    match unsafe {
        libc::fchmodat(parent.as_raw_fd(), name.as_ptr(), mode, libc::AT_SYMLINK_NOFOLLOW)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn set_modified(path: &Path, time: Time) -> io::Result<()> {
    let (parent, name) = parent(path)?;
    // A time before 1970 has wrapped around.
    let (time, second) = (time.cast_signed(), SECOND.cast_signed());
    let time = Timespec { tv_sec: time.div_euclid(second), tv_nsec: time.rem_euclid(second) as _ };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(fs::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
