//! The view's answers in the shapes that FUSE wants.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{
    FileAttr, FileHandle, Generation, INodeNo, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory,
    ReplyEmpty, ReplyEntry, ReplyOpen, TimeOrNow,
};
use rustix::fs::{FileType, Timespec};
use rustix::io::{Errno, Result};

use crate::workspace::filtered::disk::Time;
use crate::workspace::filtered::requests::listing::Listed;
use crate::workspace::filtered::requests::lookup::EntryReply;
use crate::workspace::filtered::requests::open::Opened;

/// How long the kernel caches a reply. It bounds the harm of a change that inotify does not report.
pub const CACHE_TTL: Duration = Duration::from_secs(3600);

/// The user and the group that every file has in the box. The host checks the real rights.
pub type UserAndGroup = (u32, u32);

pub fn error(errno: Errno) -> fuser::Errno {
    fuser::Errno::from_i32(errno.raw_os_error())
}

pub fn empty(reply: ReplyEmpty) -> impl FnOnce(Result<()>) {
    |outcome| match outcome {
        Ok(()) => reply.ok(),
        Err(errno) => reply.error(error(errno)),
    }
}

pub fn data(reply: ReplyData) -> impl FnOnce(Result<Vec<u8>>) {
    |outcome| match outcome {
        Ok(bytes) => reply.data(&bytes),
        Err(errno) => reply.error(error(errno)),
    }
}

pub fn opened(reply: ReplyOpen) -> impl FnOnce(Result<Opened>) {
    |outcome| match outcome {
        Ok(opened) => reply.opened(FileHandle(opened.handle), opened.caching),
        Err(errno) => reply.error(error(errno)),
    }
}

pub fn listing(mut reply: ReplyDirectory) -> impl FnOnce(Result<Vec<Listed>>) {
    |outcome| match outcome {
        Ok(listed) => {
            for it in listed {
                let is_full = reply.add(INodeNo(it.inode), it.next_offset, kind(it.kind), it.name);
                if is_full {
                    break;
                }
            }
            reply.ok()
        }
        Err(errno) => reply.error(error(errno)),
    }
}

pub fn entry(reply: ReplyEntry, owner: UserAndGroup) -> impl FnOnce(Result<EntryReply>) {
    move |outcome| match outcome {
        Ok(entry) => {
            let (ttl, attributes) = entry.attributes_in_entry(owner);
            let name_ttl = if entry.is_pinned { Duration::ZERO } else { entry.ttl() };
            reply.entry_with_ttls(&ttl, &name_ttl, &attributes, Generation(0));
        }
        Err(errno) => reply.error(error(errno)),
    }
}

pub fn created(
    reply: ReplyCreate,
    owner: UserAndGroup,
) -> impl FnOnce(Result<(EntryReply, Opened)>) {
    move |outcome| match outcome {
        Ok((entry, opened)) => {
            let (ttl, attributes) = entry.attributes_in_entry(owner);
            let (handle, flags) = (FileHandle(opened.handle), opened.caching);
            reply.created_with_ttls(&ttl, &entry.ttl(), &attributes, Generation(0), handle, flags);
        }
        Err(errno) => reply.error(error(errno)),
    }
}

pub fn attributes(reply: ReplyAttr, owner: UserAndGroup) -> impl FnOnce(Result<EntryReply>) {
    move |outcome| match outcome {
        Ok(entry) => reply.attr(&entry.attribute_ttl(), &entry.attributes(owner)),
        Err(errno) => reply.error(error(errno)),
    }
}

impl EntryReply {
    fn ttl(&self) -> Duration {
        if self.is_cacheable { CACHE_TTL } else { Duration::ZERO }
    }

    /// A change through another hard link raises its event in a folder that may have no watch.
    pub(super) fn attribute_ttl(&self) -> Duration {
        if self.stat.is_file() && self.stat.links > 1 { Duration::ZERO } else { self.ttl() }
    }

    /// In an entry, fuser sends the inode as the id. Where the two differ, the entry gets the id,
    /// and the kernel must ask again for the real inode.
    fn attributes_in_entry(&self, owner: UserAndGroup) -> (Duration, FileAttr) {
        let ttl = if self.inode.is_some() { Duration::ZERO } else { self.attribute_ttl() };
        (ttl, FileAttr { ino: INodeNo(self.id), ..self.attributes(owner) })
    }

    fn attributes(&self, (uid, gid): UserAndGroup) -> FileAttr {
        let stat = &self.stat;
        FileAttr {
            ino: INodeNo(self.inode.unwrap_or(self.id)),
            size: stat.size,
            blocks: stat.blocks,
            atime: system_time(stat.accessed),
            mtime: system_time(stat.modified),
            ctime: system_time(stat.changed),
            crtime: UNIX_EPOCH,
            kind: kind(stat.kind()),
            perm: (stat.mode & 0o7777) as u16,
            nlink: stat.links,
            uid,
            gid,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        }
    }
}

fn kind(kind: FileType) -> fuser::FileType {
    match kind {
        FileType::Directory => fuser::FileType::Directory,
        FileType::Symlink => fuser::FileType::Symlink,
        FileType::Fifo => fuser::FileType::NamedPipe,
        FileType::Socket => fuser::FileType::Socket,
        FileType::CharacterDevice => fuser::FileType::CharDevice,
        FileType::BlockDevice => fuser::FileType::BlockDevice,
        FileType::RegularFile | FileType::Unknown => fuser::FileType::RegularFile,
    }
}

fn system_time((seconds, nanoseconds): Time) -> SystemTime {
    let whole = Duration::from_secs(seconds.unsigned_abs());
    let time =
        if seconds < 0 { UNIX_EPOCH.checked_sub(whole) } else { UNIX_EPOCH.checked_add(whole) };
    time.and_then(|time| time.checked_add(Duration::from_nanos(nanoseconds.into())))
        .unwrap_or(UNIX_EPOCH)
}

pub fn timespec(time: TimeOrNow) -> Timespec {
    let TimeOrNow::SpecificTime(time) = time else {
        return Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
    };
    let nanoseconds = match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos().cast_signed(),
        Err(before) => -before.duration().as_nanos().cast_signed(),
    };
    let (seconds, rest) =
        (nanoseconds.div_euclid(1_000_000_000), nanoseconds.rem_euclid(1_000_000_000));
    Timespec { tv_sec: seconds as i64, tv_nsec: rest as _ }
}
