//! Knows, without a thread or a walk, whether anything that a walk saw has changed since.

#[cfg(not(target_os = "linux"))]
pub use elsewhere::Watch;
#[cfg(target_os = "linux")]
pub use linux::Watch;

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::OsStr;
    use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
    use std::path::PathBuf;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use rustix::io::{Errno, ioctl_fionread};

    const CHANGES: WatchFlags = WatchFlags::ALL_EVENTS
        .difference(WatchFlags::ACCESS)
        .difference(WatchFlags::OPEN)
        .difference(WatchFlags::CLOSE_NOWRITE);

    pub struct Watch {
        events: OwnedFd,
        failed: AtomicBool,
    }

    impl Watch {
        pub fn new() -> Option<Self> {
            let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
            Some(Self { events, failed: false.into() })
        }

        /// Forgets the events so far. Cheaper than a new descriptor: closing one takes milliseconds.
        pub fn reset(self) -> Option<Self> {
            let mut buffer = [0; 16 << 10];
            // Only what is queued now, since the box can add events without end.
            let mut queued = ioctl_fionread(&self.events).ok()?;
            while queued > 0 {
                match rustix::io::read(&self.events, &mut buffer) {
                    Ok(read) => queued = queued.saturating_sub(read as u64),
                    Err(Errno::INTR) => {}
                    Err(_) => return None,
                }
            }
            Some(self)
        }

        pub fn add_directory(&self, directory: BorrowedFd) {
            if rustix::fs::fstatfs(directory)
                .is_ok_and(|it| crate::base::host::kernel::is_local(&it))
            {
                self.add(path_of(directory), CHANGES);
            } else {
                self.failed.store(true, Relaxed);
            }
        }

        pub fn add_file(&self, directory: BorrowedFd, name: &OsStr) {
            self.add(path_of(directory).join(name), CHANGES | WatchFlags::DONT_FOLLOW);
        }

        fn add(&self, path: PathBuf, flags: WatchFlags) {
            // An entry that is gone meanwhile has left an event with its directory.
            let gone = |error| error == Errno::NOENT && flags.contains(WatchFlags::DONT_FOLLOW);
            if !self.has_failed()
                && inotify::add_watch(&self.events, path, flags).is_err_and(|error| !gone(error))
            {
                self.failed.store(true, Relaxed);
            }
        }

        pub fn has_failed(&self) -> bool {
            self.failed.load(Relaxed)
        }

        /// An overflow is an event too.
        pub fn is_quiet(&self) -> bool {
            ioctl_fionread(&self.events) == Ok(0)
        }
    }

    fn path_of(descriptor: BorrowedFd) -> PathBuf {
        format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use std::ffi::OsStr;
    use std::os::fd::BorrowedFd;

    /// There is none, so every turn walks.
    pub enum Watch {}

    impl Watch {
        pub fn new() -> Option<Self> {
            None
        }

        pub fn reset(self) -> Option<Self> {
            match self {}
        }

        pub fn add_directory(&self, _: BorrowedFd) {
            match *self {}
        }

        pub fn add_file(&self, _: BorrowedFd, _: &OsStr) {
            match *self {}
        }

        pub fn has_failed(&self) -> bool {
            match *self {}
        }

        pub fn is_quiet(&self) -> bool {
            match *self {}
        }
    }
}
