//! Which names have come and gone in the watched directories.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub enum Event {
    Arrived(PathBuf),
    Left(PathBuf),
    Overflow,
}

#[cfg(target_os = "linux")]
pub struct Events {
    queue: OwnedFd,
    directories: std::collections::HashMap<i32, PathBuf>,
}

#[cfg(target_os = "linux")]
impl Events {
    /// The user's editor draws on the same supply of watches.
    const MAX_DIRECTORIES: usize = 50_000;
    /// The box can add events without end.
    const MAX_AT_ONCE: usize = 20_000;

    pub fn new() -> Option<Self> {
        use rustix::fs::inotify::{CreateFlags, init};
        let queue = init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
        Some(Self { queue, directories: Default::default() })
    }

    pub fn doorbell(&self) -> Option<OwnedFd> {
        self.queue.try_clone().ok()
    }

    /// False if there is no room for it. A directory that has moved keeps its watch.
    pub fn watch(&mut self, directory: &Path) -> bool {
        use rustix::fs::inotify::{WatchFlags as W, add_watch};
        let flags = W::CREATE | W::DELETE | W::MOVE | W::ONLYDIR | W::DONT_FOLLOW;
        match add_watch(&self.queue, directory, flags) {
            Ok(watch) => _ = self.directories.insert(watch, directory.to_owned()),
            Err(rustix::io::Errno::NOSPC | rustix::io::Errno::NOMEM) => return false,
            Err(_) => {}
        }
        self.directories.len() <= Self::MAX_DIRECTORIES
    }

    pub fn is_quiet(&self) -> bool {
        rustix::io::ioctl_fionread(&self.queue) == Ok(0)
    }

    pub fn take(&mut self) -> Vec<Event> {
        use std::os::unix::ffi::OsStrExt;

        use rustix::fs::inotify::{ReadFlags as R, Reader};

        let mut buffer = [std::mem::MaybeUninit::uninit(); 16 << 10];
        let (mut reader, mut events) = (Reader::new(&self.queue, &mut buffer), Vec::new());
        while (events.len() < Self::MAX_AT_ONCE || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            let name = event.file_name().map(|name| std::ffi::OsStr::from_bytes(name.to_bytes()));
            let path = self.directories.get(&event.wd()).zip(name).map(|(at, name)| at.join(name));
            match event.events() {
                kind if kind.contains(R::QUEUE_OVERFLOW) => events.push(Event::Overflow),
                kind if kind.contains(R::IGNORED) => _ = self.directories.remove(&event.wd()),
                kind if kind.intersects(R::CREATE | R::MOVED_TO) => {
                    events.extend(path.map(Event::Arrived))
                }
                _ => events.extend(path.map(Event::Left)),
            }
        }
        events
    }
}

/// There is none, so every turn walks.
#[cfg(not(target_os = "linux"))]
pub enum Events {}

#[cfg(not(target_os = "linux"))]
impl Events {
    pub fn new() -> Option<Self> {
        None
    }

    pub fn doorbell(&self) -> Option<OwnedFd> {
        match *self {}
    }

    pub fn watch(&mut self, _: &Path) -> bool {
        match *self {}
    }

    pub fn is_quiet(&self) -> bool {
        match *self {}
    }

    pub fn take(&mut self) -> Vec<Event> {
        match *self {}
    }
}
