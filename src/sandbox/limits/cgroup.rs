//! Cgroups for one box: below those that boxgate is in, or a scope of systemd's. No other cgroup is
//! ever changed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::base::host::walk;

const PREFIX: &str = "boxgate-";
/// The box's processes go in a child of the cgroup that has the limits. The box could make a cgroup
/// namespace, mount its own cgroup there and write its files, so the limits must sit above it.
const INNER: &str = "box";
/// How deep the box may nest cgroups and still have them removed.
const MAX_DEPTH: usize = 16;
/// How long a cgroup's last processes get to die while boxgate runs, and as it exits.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(120);
const REMOVAL_TIMEOUT_AT_EXIT: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// One thread for each dropped cgroup that still has processes.
static REMOVALS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Version {
    One,
    Two,
}

/// Dropping this removes the cgroup once it is empty. Failing that, the next launch does.
pub struct Cgroup {
    directory: PathBuf,
    pub version: Version,
    /// Tells other launches that the cgroup is in use. `None` for a scope, which systemd removes.
    lock: Option<File>,
    /// The event counters, by level and name. They stay open, since they are read after every turn.
    counters: RefCell<BTreeMap<(&'static str, &'static str), Option<File>>>,
}

/// The directory of boxgate's own cgroup for a controller, from the text of `/proc/self/cgroup`.
pub fn own(memberships: &str, controller: &str) -> Option<(PathBuf, Version)> {
    let path_where = |is_meant: &dyn Fn(&str) -> bool| {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            // `..` is a cgroup outside this namespace, which the mount does not show.
            (is_meant(controllers) && !path.starts_with("..")).then_some(path)
        })
    };
    let root = Path::new("/sys/fs/cgroup");
    match path_where(&|controllers| controllers.split(',').any(|name| name == controller)) {
        Some(path) => Some((root.join(controller).join(path), Version::One)),
        None => Some((root.join(path_where(&str::is_empty)?), Version::Two)),
    }
}

/// Whether children of `parent` get this controller. Version 2 lets only the root cgroup both hold
/// processes and delegate controllers.
pub fn delegates(parent: &Path, version: Version, controller: &str) -> bool {
    version == Version::One
        || fs::read_to_string(parent.join("cgroup.subtree_control"))
            .is_ok_and(|names| names.split_whitespace().any(|name| name == controller))
}

impl Cgroup {
    pub fn create(parent: &Path, version: Version) -> io::Result<Self> {
        // Try twice: until we lock a new cgroup, another launch can remove it as a leftover.
        let cgroup = Self::attempt(parent, version).or_else(|_| Self::attempt(parent, version))?;
        remove_leftovers(parent);
        Ok(cgroup)
    }

    fn attempt(parent: &Path, version: Version) -> io::Result<Self> {
        let directory = parent.join(format!("{PREFIX}{}", uuid::Uuid::now_v7().simple()));
        fs::create_dir(&directory)?;
        let lock = Some(locked(&directory)?);
        let cgroup = Self { lock, directory, version, counters: RefCell::default() };
        fs::create_dir(cgroup.directory.join(INNER))?;
        Ok(cgroup)
    }

    /// Takes over a scope, and moves its process below the limits.
    pub fn of_scope(directory: PathBuf, process_id: u32) -> io::Result<Self> {
        let (version, counters) = (Version::Two, RefCell::default());
        let cgroup = Self { lock: None, directory, version, counters };
        fs::create_dir(cgroup.directory.join(INNER))?;
        io::Write::write_all(&mut cgroup.membership_file()?, process_id.to_string().as_bytes())?;
        Ok(cgroup)
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Whether the file has a limit of at most `value`. The kernel rounds memory down to a page.
    pub fn is_limited_to(&self, file: &str, value: u64) -> bool {
        let text = fs::read_to_string(self.directory.join(file)).unwrap_or_default();
        text.trim().parse::<u64>().is_ok_and(|limit| limit <= value)
    }

    pub fn set(&self, file: &str, value: u64) -> io::Result<()> {
        let mut file = File::options().write(true).open(self.directory.join(file))?;
        io::Write::write_all(&mut file, value.to_string().as_bytes())
    }

    /// A process joins the cgroup by writing `0` to this file.
    pub fn membership_file(&self) -> io::Result<File> {
        // Moving one thread spares the kernel a global lock that takes many milliseconds.
        let name = if self.version == Version::One { "tasks" } else { "cgroup.procs" };
        File::options().write(true).open(self.directory.join(INNER).join(name))
    }

    /// Reads an event counter. Version 1 counts in the cgroup where the event happens. In version 2
    /// the level depends on the kernel, so both are read.
    pub fn count(&self, file: &'static str, event: &str) -> u64 {
        let at = |level: &'static str| {
            let (mut counters, mut text) = (self.counters.borrow_mut(), [0; 512]);
            let open = || File::open(self.directory.join(level).join(file)).ok();
            let counter = counters.entry((level, file)).or_insert_with(open).as_ref()?;
            let length = counter.read_at(&mut text, 0).ok()?;
            let text = str::from_utf8(&text[..length]).ok()?;
            text.lines().find_map(|line| line.strip_prefix(event)?.strip_prefix(' ')?.parse().ok())
        };
        at(INNER).max((self.version == Version::Two).then(|| at("")).flatten()).unwrap_or(0)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if self.lock.is_none() {
            return;
        }
        remove(&self.directory);
        if !self.directory.exists() {
            return;
        }
        // A box that was killed, or abandoned as it started, takes a moment to die. We are on the
        // relay's thread, which must not wait for that.
        let directory = std::mem::take(&mut self.directory);
        let removal = std::thread::Builder::new().spawn(move || {
            retry_for(REMOVAL_TIMEOUT, || {
                remove(&directory);
                !directory.exists()
            })
        });
        let mut removals = REMOVALS.lock().unwrap_or_else(PoisonError::into_inner);
        removals.retain(|earlier| !earlier.is_finished());
        removals.extend(removal);
    }
}

/// Waits a moment for the cgroups that are still being removed. Call it before boxgate exits.
pub fn finish_cgroup_removals() {
    let removals = REMOVALS.lock().unwrap_or_else(PoisonError::into_inner);
    retry_for(REMOVAL_TIMEOUT_AT_EXIT, || removals.iter().all(JoinHandle::is_finished));
}

fn retry_for(timeout: Duration, is_done: impl Fn() -> bool) {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(1));
    while !is_done() && start.elapsed() < timeout {
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn locked(directory: &Path) -> io::Result<File> {
    let lock = File::open(directory)?;
    lock.try_lock()?;
    Ok(lock)
}

fn remove_leftovers(parent: &Path) {
    let is_ours =
        |name: &str| name.strip_prefix(PREFIX).is_some_and(|id| uuid::Uuid::try_parse(id).is_ok());
    let children = fs::read_dir(parent).into_iter().flatten().flatten();
    for child in children.filter(|child| child.file_name().to_str().is_some_and(is_ours)) {
        if let Ok(_lock) = locked(&child.path()) {
            remove(&child.path());
        }
    }
}

/// The kernel refuses to remove a cgroup that still has a process, or a cgroup inside it.
fn remove(directory: &Path) {
    // A controller that shares its mount with another is reached through a link.
    let Ok(directory) = &directory.canonicalize() else { return };
    let (mut groups, deepest) = (vec![directory.to_owned()], directory.iter().count() + MAX_DEPTH);
    _ = walk::each_entry(
        directory,
        |_| true,
        |path, _, entry| {
            let is_group = entry.kind.is_dir() && path.iter().count() < deepest;
            groups.extend(is_group.then(|| path.to_owned()));
            Ok(is_group)
        },
    );
    for group in groups.iter().rev() {
        _ = fs::remove_dir(group);
    }
}
