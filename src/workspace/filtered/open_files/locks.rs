//! Locks are taken on the host's files, so that cargo or SQLite in the box and outside take turns.
//!
//! A record lock belongs to a process, and the host knows only boxgate's. Each owner in the box
//! therefore gets an open file of its own, with open file description locks on it. The host's
//! kernel cannot tell who holds or awaits such a lock, so the view keeps a table of that as well.

use std::collections::{HashMap, HashSet, hash_map};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{self, FlockOperation, OFlags};
use rustix::io::Errno;

use super::{MAX_HANDLES, OpenFiles};
use crate::workspace::filtered::disk::{self, Identity};
use crate::workspace::filtered::outcome::{Halt, Outcome};

/// The limit for one file. Each request about a lock reads all of the file's records.
const MAX_RECORDS: usize = 4096;
pub const WHOLE_FILE: (u64, u64) = (0, i64::MAX as u64);

#[derive(Default)]
pub struct Locks {
    files: HashMap<Identity, FileLocks>,
    pub(super) descriptors: usize,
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
    pub fn conflicts(&self, wanted: Lock) -> impl Iterator<Item = &Lock> {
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

    fn conflicts(&self, file: Identity, wanted: Lock) -> impl Iterator<Item = &Lock> {
        self.files.get(&file).into_iter().flat_map(move |locks| locks.records.conflicts(wanted))
    }

    /// Whether the owner of a conflicting lock waits, through any number of others, for `lock`'s
    /// owner.
    fn would_deadlock(&self, file: Identity, lock: Lock) -> bool {
        let (mut wanted_locks, mut seen) = (vec![(file, lock)], HashSet::new());
        while let Some((file, wanted)) = wanted_locks.pop() {
            for held in self.conflicts(file, wanted).filter(|held| seen.insert(held.owner)) {
                wanted_locks
                    .extend(self.waiting.values().filter(|waiter| waiter.1.owner == held.owner));
            }
        }
        seen.contains(&lock.owner)
    }
}

impl OpenFiles {
    /// An owner has closed one of its descriptors of the file.
    pub fn release_locks(&mut self, file: Identity, owner: u64) {
        self.locks.drop_owners(file, |other, _| other == owner);
    }

    pub fn stop_waiting(&mut self, request: u64) {
        self.locks.waiting.remove(&request);
    }

    /// `waiter` is the request's id, if the request waits for the lock.
    pub fn set_lock(&mut self, lock: Lock, waiter: Option<u64>) -> Outcome<()> {
        // Nobody can change a stand-in.
        let Some(opened) = self.file(lock.handle) else { return Ok(()) };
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
        let file = self.get(lock.handle)?.identity;
        if self.locks.conflicts(file, lock).next().is_some() {
            if let Some(request) = waiter {
                if self.locks.would_deadlock(file, lock) {
                    return Err(Errno::DEADLK.into());
                }
                self.locks.waiting.insert(request, (file, lock));
            }
            return Err(Halt::Blocked);
        }
        self.lock_on_host(lock, &*opened, libc::F_OFD_SETLK).map_err(blocked)?;
        self.locks.files.entry(file).or_default().records.set(lock);
        if let Some(request) = waiter {
            self.stop_waiting(request);
        }
        Ok(())
    }

    /// The conflicting lock, or else a lock of the kind `F_UNLCK`.
    pub fn test_lock(&mut self, lock: Lock) -> rustix::io::Result<Lock> {
        let file = self.get(lock.handle)?.identity;
        let held = self.locks.conflicts(file, lock).next().copied();
        Ok(match (held, self.file(lock.handle)) {
            (Some(held), _) => held,
            (None, Some(opened)) => self.lock_on_host(lock, &*opened, libc::F_OFD_GETLK)?,
            (None, None) => Lock { kind: libc::F_UNLCK, ..lock },
        })
    }

    /// Whether this request gives up a write lock, so that others may read what its owner wrote.
    pub fn ends_exclusion(&self, lock: Lock) -> bool {
        let is_exclusive = |held: &Lock| {
            held.owner == lock.owner && held.kind == libc::F_WRLCK && held.overlaps(&lock)
        };
        let holds_exclusive = || {
            let locks = self.locks.files.get(&self.get(lock.handle).ok()?.identity)?;
            locks.records.0.iter().find(|held| is_exclusive(held))
        };
        match lock.range {
            None => lock.kind == libc::F_UNLCK,
            Some(_) => lock.kind != libc::F_WRLCK && holds_exclusive().is_some(),
        }
    }

    fn lock_on_host(
        &mut self,
        lock: Lock,
        opened: impl AsFd,
        command: i32,
    ) -> rustix::io::Result<Lock> {
        let file = self.get(lock.handle)?.identity;
        let is_full = self.locks.descriptors >= MAX_HANDLES || self.lacks_descriptors();
        let locks = self.locks.files.entry(file).or_default();
        let is_unlock_of_all = lock.kind == libc::F_UNLCK && lock.bytes() == WHOLE_FILE;
        if locks.records.0.len() >= MAX_RECORDS && !is_unlock_of_all {
            return Err(Errno::NOLCK);
        }
        if let hash_map::Entry::Vacant(vacant) = locks.owners.entry(lock.owner) {
            if is_full {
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

/// Prefers `RDWR`, which allows both kinds of lock. That grants the box nothing: no data passes
/// through this descriptor, and the kernel has checked the box's descriptor.
pub fn open_for_locks(file: impl AsFd) -> rustix::io::Result<OwnedFd> {
    let open = |access| disk::reopen(&file, access);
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
