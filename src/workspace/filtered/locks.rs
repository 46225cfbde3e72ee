//! Locks are taken on the host's files, so that cargo or SQLite in the box and outside take turns.
//!
//! A record lock belongs to a process, and the host knows only boxgate. So each owner gets an open
//! file of its own, with the kind of lock that belongs to that. The host's kernel cannot tell who
//! holds or awaits such a lock, so the view keeps a table of that as well.

use std::collections::{HashMap, HashSet, hash_map};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{self, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use super::disk::{self, Identity};
use super::state::{Halt, Outcome, State};

/// For one file. Each request about a lock reads all of them.
const MAX_RECORDS: usize = 4096;
pub const WHOLE_FILE: (u64, u64) = (0, i64::MAX as u64);

#[derive(Default)]
pub struct Locks {
    files: HashMap<Identity, FileLocks>,
    descriptors: usize,
    /// What each blocked request wants.
    waiting: HashMap<u64, (Identity, Lock)>,
}

#[derive(Default)]
struct FileLocks {
    records: Records,
    /// By owner, with the handle through which its first request came.
    owners: HashMap<u64, (u64, OwnedFd)>,
}

/// The record locks that the box's processes hold on one file.
#[derive(Default)]
pub struct Records(Vec<Lock>);

#[derive(Debug, Clone, Copy)]
pub struct Lock {
    pub handle: u64,
    pub owner: u64,
    /// The process's id in the box.
    pub process: u32,
    /// `F_RDLCK`, `F_WRLCK` or `F_UNLCK`.
    pub kind: i32,
    /// The first and the last byte. `None` for `flock`, whose locks are apart from record locks.
    pub range: Option<(u64, u64)>,
}

impl Lock {
    pub fn bytes(&self) -> (u64, u64) {
        self.range.unwrap_or(WHOLE_FILE)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.bytes().0 <= other.bytes().1 && other.bytes().0 <= self.bytes().1
    }
}

impl Records {
    pub fn in_the_way(&self, wanted: Lock) -> impl Iterator<Item = &Lock> {
        self.0.iter().filter(move |held| {
            wanted.kind != libc::F_UNLCK
                && held.owner != wanted.owner
                && held.overlaps(&wanted)
                && [held.kind, wanted.kind].contains(&libc::F_WRLCK)
        })
    }

    /// Replaces whatever the owner holds in that range, and joins neighbours of the same kind.
    pub fn set(&mut self, lock: Lock) {
        let (first, last) = lock.bytes();
        let around =
            Lock { range: Some((first.saturating_sub(1), last.saturating_add(1))), ..lock };
        let is_touched = |held: &mut Lock| held.owner == lock.owner && held.overlaps(&around);
        let mut joined = (first, last);
        for held in self.0.extract_if(.., is_touched).collect::<Vec<_>>() {
            let (start, end) = held.bytes();
            if held.kind == lock.kind {
                joined = (joined.0.min(start), joined.1.max(end));
                continue;
            }
            let before = (start < first).then(|| (start, first - 1));
            let after = (end > last).then(|| (last + 1, end));
            let rest = before.into_iter().chain(after);
            self.0.extend(rest.map(|range| Lock { range: Some(range), ..held }));
        }
        if lock.kind != libc::F_UNLCK {
            self.0.push(Lock { range: Some(joined), ..lock });
        }
    }
}

impl Locks {
    /// An owner has closed one of its descriptors of the file.
    pub fn flush(&mut self, file: Identity, owner: u64) {
        self.drop_owners(file, |other, _| other == owner);
    }

    /// A lock that belongs to an open file, and not to a process, ends here.
    pub fn release(&mut self, file: Identity, handle: u64) {
        self.drop_owners(file, |_, first| first == handle);
    }

    fn drop_owners(&mut self, file: Identity, is_gone: impl Fn(u64, u64) -> bool) {
        let Some(FileLocks { records, owners }) = self.files.get_mut(&file) else { return };
        self.descriptors -= owners.extract_if(|owner, (first, _)| is_gone(*owner, *first)).count();
        records.0.retain(|held| owners.contains_key(&held.owner));
        if owners.is_empty() {
            self.files.remove(&file);
        }
    }

    pub fn stop_waiting(&mut self, request: u64) {
        self.waiting.remove(&request);
    }

    fn in_the_way(&self, file: Identity, wanted: Lock) -> impl Iterator<Item = &Lock> {
        self.files.get(&file).into_iter().flat_map(move |locks| locks.records.in_the_way(wanted))
    }

    /// Whether an owner that is in the way waits, through any number of others, for this one.
    fn would_deadlock(&self, file: Identity, lock: Lock) -> bool {
        let (mut wishes, mut seen) = (vec![(file, lock)], HashSet::new());
        while let Some((file, wanted)) = wishes.pop() {
            for held in self.in_the_way(file, wanted).filter(|held| seen.insert(held.owner)) {
                wishes.extend(self.waiting.values().filter(|wish| wish.1.owner == held.owner));
            }
        }
        seen.contains(&lock.owner)
    }
}

impl State {
    /// `waiter` is the request's id, if it is one that waits.
    pub fn set_lock(&mut self, lock: Lock, waiter: Option<u64>) -> Outcome<()> {
        // Nobody can change a stand-in.
        let Some(opened) = self.handles.file(lock.handle) else { return Ok(()) };
        let blocked =
            |errno: Errno| if errno == Errno::AGAIN { Halt::Blocked } else { errno.into() };
        if lock.range.is_none() {
            let operation = match lock.kind {
                libc::F_RDLCK => FlockOperation::NonBlockingLockShared,
                libc::F_WRLCK => FlockOperation::NonBlockingLockExclusive,
                _ => FlockOperation::NonBlockingUnlock,
            };
            return fs::flock(&*opened, operation).map_err(blocked);
        }
        let file = self.handles.get(lock.handle)?.identity;
        if self.locks.in_the_way(file, lock).next().is_some() {
            if let Some(request) = waiter {
                if self.locks.would_deadlock(file, lock) {
                    return Err(Errno::DEADLK.into());
                }
                self.locks.waiting.insert(request, (file, lock));
            }
            return Err(Halt::Blocked);
        }
        self.control(lock, &*opened, libc::F_OFD_SETLK).map_err(blocked)?;
        self.locks.files.entry(file).or_default().records.set(lock);
        if let Some(request) = waiter {
            self.locks.stop_waiting(request);
        }
        Ok(())
    }

    /// The lock that is in the way, or one of the kind `F_UNLCK`.
    pub fn test_lock(&mut self, lock: Lock) -> Outcome<Lock> {
        let file = self.handles.get(lock.handle)?.identity;
        let held = self.locks.in_the_way(file, lock).next().copied();
        Ok(match (held, self.handles.file(lock.handle)) {
            (Some(held), _) => held,
            (None, Some(opened)) => self.control(lock, &*opened, libc::F_OFD_GETLK)?,
            (None, None) => Lock { kind: libc::F_UNLCK, ..lock },
        })
    }

    /// Whether this request lets others at what its owner may have written.
    pub fn ends_exclusion(&self, lock: Lock) -> bool {
        let is_exclusive = |held: &Lock| {
            held.owner == lock.owner && held.kind == libc::F_WRLCK && held.overlaps(&lock)
        };
        let holds_exclusive = || {
            let locks = self.locks.files.get(&self.handles.get(lock.handle).ok()?.identity)?;
            locks.records.0.iter().find(|held| is_exclusive(held))
        };
        match lock.range {
            None => lock.kind == libc::F_UNLCK,
            Some(_) => lock.kind != libc::F_WRLCK && holds_exclusive().is_some(),
        }
    }

    fn control(&mut self, lock: Lock, opened: impl AsFd, command: i32) -> rustix::io::Result<Lock> {
        let file = self.handles.get(lock.handle)?.identity;
        let locks = self.locks.files.entry(file).or_default();
        let is_unlock_of_all = lock.kind == libc::F_UNLCK && lock.bytes() == WHOLE_FILE;
        if locks.records.0.len() >= MAX_RECORDS && !is_unlock_of_all {
            return Err(Errno::NOLCK);
        }
        if let hash_map::Entry::Vacant(vacant) = locks.owners.entry(lock.owner) {
            if self.locks.descriptors >= self.handles.most {
                return Err(Errno::NOLCK);
            }
            vacant.insert((lock.handle, open_for_locks(opened)?));
            self.locks.descriptors += 1;
        }
        // The view has locked all of such a file against the host, so the table alone decides.
        if self.reserved.contains_key(&file) {
            return Ok(Lock { kind: libc::F_UNLCK, ..lock });
        }
        let (kind, range) = fcntl(&locks.owners[&lock.owner].1, command, lock.kind, lock.bytes())?;
        Ok(Lock { kind, range: Some(range), process: 0, ..lock })
    }
}

/// Nothing is read or written through it, and the kernel has checked the box's descriptor.
pub fn open_for_locks(file: impl AsFd) -> rustix::io::Result<OwnedFd> {
    let open = |access| fs::open(disk::pinned(&file), access | OFlags::CLOEXEC, Mode::empty());
    open(OFlags::RDWR).or_else(|_| open(fs::fcntl_getfl(&file)? & OFlags::RWMODE))
}

/// Returns the kind and the range that the call left in its argument.
pub fn fcntl(
    file: &OwnedFd,
    command: i32,
    kind: i32,
    (first, last): (u64, u64),
) -> rustix::io::Result<(i32, (u64, u64))> {
    let (start, end) = (first.cast_signed(), last.cast_signed());
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: start,
        l_len: if end == i64::MAX { 0 } else { end.saturating_sub(start).saturating_add(1) },
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and the commands for locks take a pointer to one `flock`.
    if unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } != 0 {
        return Err(disk::errno(std::io::Error::last_os_error()));
    }
    let last = if lock.l_len == 0 { i64::MAX } else { lock.l_start + (lock.l_len - 1) };
    Ok((lock.l_type.into(), (lock.l_start.cast_unsigned(), last.cast_unsigned())))
}
