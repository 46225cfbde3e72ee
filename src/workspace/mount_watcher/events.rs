//! Which names have come and gone in the watched directories.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::base::host::inotify::{Change, Inotify, Interest, WatchId};

/// The user's editor needs watches too, and the kernel's limit is for both together.
const MAX_DIRECTORIES: usize = 50_000;
/// Ends a read, because the box can add events without end.
const MAX_AT_ONCE: usize = 20_000;

pub struct Events {
    pub inotify: Inotify,
    directories: HashMap<WatchId, PathBuf>,
}

impl Events {
    pub fn new() -> Option<Self> {
        Some(Self { inotify: Inotify::new()?, directories: HashMap::new() })
    }

    /// False if there is no room for another watch. A directory that has moved keeps its watch.
    pub fn watch(&mut self, directory: &Path) -> bool {
        match self.inotify.watch_directory(directory, Interest::Names) {
            Ok(watch) => _ = self.directories.insert(watch, directory.to_owned()),
            Err(Errno::NOSPC | Errno::NOMEM) => return false,
            Err(_) => {}
        }
        self.directories.len() <= MAX_DIRECTORIES
    }

    /// An overflow comes with an empty path.
    pub fn take(&mut self) -> Vec<(Change, PathBuf)> {
        let (mut events, mut has_more) = (Vec::new(), true);
        while has_more && events.len() < MAX_AT_ONCE {
            has_more = self.inotify.read(|event| {
                let directory = self.directories.get(&event.watch);
                let path = directory.zip(event.name).map(|(directory, name)| directory.join(name));
                match event.change {
                    Change::Overflow => events.push((Change::Overflow, PathBuf::new())),
                    Change::WatchEnded => _ = self.directories.remove(&event.watch),
                    change => events.extend(path.map(|path| (change, path))),
                }
            });
        }
        events
    }
}
