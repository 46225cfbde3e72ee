//! Shared memory. The box and the host each map their own copy of a file's pages, so two programs
//! that both mapped it would overwrite each other. FUSE does not report `mmap`, but the kernel
//! refuses a shared mapping of a file that was opened without a cache.

use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::thread::{CapabilitySets, capabilities, set_capabilities};

use super::OpenFiles;
use super::locks::{self, WHOLE_FILE};
use crate::workspace::filtered::disk::{self, Identity};
use crate::workspace::filtered::policy::Entry;

/// The files through which the users of one SQLite or LMDB database share memory. Each of those
/// programs locks the file before it maps it, so a lock keeps the host's programs out.
const DATABASE_MEMORY: [&str; 3] = ["-shm", "lock.mdb", ".mdb-lock"];
/// After a search of the host's processes, the same file is not searched for until this many times
/// as long has passed.
const SEARCH_REST: u32 = 20;
/// No program of the host is assumed to map a file this soon after the box has created it.
const NEW_FILE_REST: Duration = Duration::from_secs(1);

fn is_database_memory(entry: &Entry) -> bool {
    DATABASE_MEMORY.iter().any(|end| entry.name().as_bytes().ends_with(end.as_bytes()))
}

impl OpenFiles {
    /// Whether an open with these flags calls for `is_mapped_on_host`.
    pub fn needs_mapping_search(&self, entry: &Entry, file: impl AsFd, flags: OFlags) -> bool {
        let identity = entry.stat.identity;
        flags.contains(OFlags::RDWR)
            && !is_database_memory(entry)
            && entry.stat.size > 0
            && (self.writers(identity) > 0 || has_writer(file))
            && !self.is_known_unmapped(identity)
    }

    /// Whether the box may map a file that it is opening. Locks a database's memory against the
    /// host.
    pub fn may_map(&mut self, entry: &Entry, file: impl AsFd, flags: OFlags) -> bool {
        !is_database_memory(entry)
            || self.is_reserved(entry.stat.identity)
            || flags.contains(OFlags::RDWR) && self.reserve(entry.stat.identity, file)
    }

    pub fn is_reserved(&self, identity: Identity) -> bool {
        self.reserved.contains_key(&identity)
    }

    fn reserve(&mut self, identity: Identity, file: impl AsFd) -> bool {
        let Ok(own) = locks::open_for_locks(file) else { return false };
        let is_free = locks::fcntl(&own, libc::F_OFD_SETLK, libc::F_WRLCK, WHOLE_FILE).is_ok();
        if is_free {
            self.reserved.insert(identity, own);
        }
        is_free
    }

    pub fn is_known_unmapped(&self, identity: Identity) -> bool {
        self.unmapped.get(&identity).is_some_and(|until| *until > Instant::now())
    }

    /// A search that began at `began` has found no mapping of the file on the host.
    pub fn note_unmapped(&mut self, identity: Identity, began: Instant) {
        self.unmapped.retain(|_, until| *until > began);
        self.unmapped.insert(identity, began + began.elapsed() * SEARCH_REST);
    }

    pub fn note_created(&mut self, identity: Identity) {
        self.unmapped.insert(identity, Instant::now() + NEW_FILE_REST);
    }
}

/// The kernel grants a read lease only on a file that nobody has open, or mapped, for writing.
fn has_writer(file: impl AsFd) -> bool {
    let Ok(file) = disk::reopen(file, OFlags::RDONLY) else { return false };
    !crate::base::host::kernel::grants_lease(file, libc::F_RDLCK)
}

/// Searches every process of the host, which is slow.
///
/// The box's own mappings have the same path and inode, but the device of a FUSE mount. Btrfs and
/// overlayfs list another device than `stat` gives, so this goes by each process's mounts instead.
pub fn is_mapped_on_host(file: Identity, path: &Path) -> bool {
    let (inode, name) = (file.inode.to_string(), path.file_name().unwrap_or_default());
    let name = format!("/{}", name.to_string_lossy());
    let read =
        |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
    let maps_it = |process: std::fs::DirEntry| {
        read(process.path().join("maps")).lines().filter(|line| line.ends_with(&name)).any(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let [_, "rw-s" | "rwxs", _, device, listed, ..] = fields[..] else { return false };
            listed == inode && !is_a_view(device, &read(process.path().join("mountinfo")))
        })
    };
    // Root may read the maps of its own processes only with the capabilities that this thread gave
    // up.
    let Ok(usual) = capabilities(None) else { return false };
    _ = set_capabilities(None, CapabilitySets { effective: usual.permitted, ..usual });
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let is_process = |entry: &std::fs::DirEntry| entry.file_name().as_bytes()[0].is_ascii_digit();
    let is_mapped = processes.filter(is_process).any(maps_it);
    set_capabilities(None, usual).expect("a thread can always give capabilities up");
    is_mapped
}

/// `device` is hexadecimal, as in `maps`. `mountinfo` spells it in decimal.
fn is_a_view(device: &str, mounts: &str) -> bool {
    let decimal = |part| u32::from_str_radix(part, 16).unwrap_or_default().to_string();
    let device = device.split(':').map(decimal).collect::<Vec<_>>().join(":");
    mounts
        .lines()
        .any(|line| line.split(' ').nth(2) == Some(&device) && line.contains(" - fuse.boxgate "))
}
