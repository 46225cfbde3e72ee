//! The kernel's queue of changes to watched files. macOS has none, so its callers walk instead.

use std::ffi::OsStr;

#[cfg(target_os = "linux")]
pub use linux::Inotify;
#[cfg(not(target_os = "linux"))]
pub use unsupported::Inotify;

/// One for each watched inode: a directory that moves keeps its id.
pub type WatchId = i32;

/// Which changes a watch reports.
#[derive(Clone, Copy)]
pub enum Interest {
    /// Entries that appear in a directory or leave it.
    Names,
    /// Also changes to the contents and attributes of entries that still have their name.
    Contents,
    /// Everything but reads.
    AllChanges,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Appeared,
    Left,
    Modified,
    /// The watch is gone, and its id may be used again.
    WatchEnded,
    /// The queue was full, so events were lost.
    Overflow,
}

pub struct Event<'a> {
    pub watch: WatchId,
    /// `None` if the event is about the watched file itself.
    pub name: Option<&'a OsStr>,
    pub change: Change,
    /// The kernel's own flags, which say more than `change`.
    #[cfg(target_os = "linux")]
    pub flags: rustix::fs::inotify::ReadFlags,
    /// The same for both halves of a rename.
    pub cookie: u32,
}

#[cfg(target_os = "linux")]
mod linux {
    use std::mem::MaybeUninit;
    use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags as R, WatchFlags as W};
    use rustix::io::{Errno, Result, ioctl_fionread};

    use super::{Change, Event, Interest, OsStr, WatchId};
    use crate::base::host::kernel::is_local;

    const BUFFER_BYTES: usize = 16 << 10;
    /// A header of 16 bytes, and a name of up to 255 with its terminator.
    const MAX_EVENT_BYTES: usize = 16 + 256;

    pub struct Inotify(OwnedFd);

    impl Inotify {
        /// `None` if the user has no inotify instances left.
        pub fn new() -> Option<Self> {
            inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok().map(Self)
        }

        /// Watches exactly this open file. Fails on a file system that other machines can write,
        /// because their changes would go unreported.
        pub fn watch(&self, file: BorrowedFd, interest: Interest) -> Result<WatchId> {
            if !is_local(&rustix::fs::fstatfs(file)?) {
                return Err(Errno::REMOTE);
            }
            inotify::add_watch(self, path_of(file), flags(interest))
        }

        /// Watches an entry of an open directory, and not what it links to.
        pub fn watch_entry(&self, at: BorrowedFd, name: &OsStr, it: Interest) -> Result<WatchId> {
            inotify::add_watch(self, Path::new(&path_of(at)).join(name), flags(it) | W::DONT_FOLLOW)
        }

        /// Watches a directory on any file system. Fails if the path's last name is a link.
        pub fn watch_directory(&self, path: &Path, interest: Interest) -> Result<WatchId> {
            inotify::add_watch(self, path, flags(interest) | W::ONLYDIR | W::DONT_FOLLOW)
        }

        pub fn unwatch(&self, watch: WatchId) {
            _ = inotify::remove_watch(self, watch);
        }

        /// Whether the queue is empty. An overflow is an event too.
        pub fn is_quiet(&self) -> bool {
            ioctl_fionread(self) == Ok(0)
        }

        /// Passes on one buffer of events, without waiting. Returns whether more may be queued.
        pub fn read(&self, mut each: impl FnMut(Event)) -> bool {
            let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
            let (mut reader, mut count) = (inotify::Reader::new(self, &mut buffer), 0);
            while let Ok(event) = reader.next() {
                let flags = event.events();
                let change = match flags {
                    _ if flags.contains(R::QUEUE_OVERFLOW) => Change::Overflow,
                    _ if flags.contains(R::IGNORED) => Change::WatchEnded,
                    _ if flags.intersects(R::CREATE | R::MOVED_TO) => Change::Appeared,
                    _ if flags.intersects(R::DELETE | R::MOVED_FROM) => Change::Left,
                    _ => Change::Modified,
                };
                let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                each(Event { watch: event.wd(), name, change, flags, cookie: event.cookie() });
                count += 1;
                if reader.is_buffer_empty() {
                    // The kernel stops early only at an event that does not fit.
                    return (count + 1) * MAX_EVENT_BYTES > BUFFER_BYTES;
                }
            }
            false
        }

        /// Drops only the events that are queued now, since a box can add more without end.
        pub fn discard_queued(&self) -> Result<()> {
            let (mut buffer, mut queued) = ([0; BUFFER_BYTES], ioctl_fionread(self)?);
            while queued > 0 {
                let read = rustix::io::retry_on_intr(|| rustix::io::read(self, &mut buffer))?;
                queued = queued.saturating_sub(read as u64);
            }
            Ok(())
        }
    }

    /// The descriptor is readable while events are queued.
    impl AsFd for Inotify {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.0.as_fd()
        }
    }

    fn flags(interest: Interest) -> W {
        let names = W::CREATE | W::DELETE | W::MOVE;
        match interest {
            Interest::Names => names,
            Interest::Contents => names | W::MODIFY | W::ATTRIB | W::EXCL_UNLINK,
            Interest::AllChanges => W::ALL_EVENTS - W::ACCESS - W::OPEN - W::CLOSE_NOWRITE,
        }
    }

    fn path_of(file: BorrowedFd) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod unsupported {
    use std::os::fd::{AsFd, BorrowedFd};
    use std::path::Path;

    use rustix::io::Result;

    use super::{Event, Interest, OsStr, WatchId};

    pub enum Inotify {}

    #[rustfmt::skip]
    impl Inotify {
        pub fn new() -> Option<Self> { None }
        pub fn watch(&self, _: BorrowedFd, _: Interest) -> Result<WatchId> { match *self {} }
        pub fn watch_entry(&self, _: BorrowedFd, _: &OsStr, _: Interest) -> Result<WatchId> { match *self {} }
        pub fn watch_directory(&self, _: &Path, _: Interest) -> Result<WatchId> { match *self {} }
        pub fn is_quiet(&self) -> bool { match *self {} }
        pub fn read(&self, _: impl FnMut(Event)) -> bool { match *self {} }
        pub fn discard_queued(&self) -> Result<()> { match *self {} }
    }

    impl AsFd for Inotify {
        fn as_fd(&self) -> BorrowedFd<'_> {
            match *self {}
        }
    }
}
