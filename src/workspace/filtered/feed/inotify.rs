//! The view's only calls to inotify.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

pub use rustix::fs::inotify::ReadFlags as EventFlags;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

const WATCHED: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::EXCL_UNLINK);

pub struct Inotify(OwnedFd);

pub struct Event<'a> {
    pub watch: i32,
    pub flags: EventFlags,
    pub cookie: u32,
    pub name: Option<&'a OsStr>,
}

impl Inotify {
    pub fn new() -> Option<Self> {
        inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().map(Self)
    }

    pub fn add_watch(&self, directory: &str) -> Option<i32> {
        inotify::add_watch(&self.0, directory, WATCHED).ok()
    }

    pub fn remove_watch(&self, watch: i32) {
        _ = inotify::remove_watch(&self.0, watch);
    }

    pub fn is_empty(&self) -> bool {
        rustix::io::ioctl_fionread(&self.0) == Ok(0)
    }

    /// Never waits. Every request calls this, so an empty queue costs one read and no allocation.
    pub fn drain(&self, mut handle: impl FnMut(Event)) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.0, &mut buffer);
        while let Ok(event) = reader.next() {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            handle(Event {
                watch: event.wd(),
                flags: event.events(),
                cookie: event.cookie(),
                name,
            });
        }
    }
}

impl AsFd for Inotify {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
