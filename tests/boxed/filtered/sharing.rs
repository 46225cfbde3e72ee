//! Programs in the box and on the host share one file, by locks or by mapped memory.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use rustix::fs::{FlockOperation, fcntl_lock};

use super::twin::{self, Twin};
use crate::support::*;

fn world() -> World {
    let mut world = super::world();
    twin::install(&mut world);
    world
}

fn open(path: impl AsRef<Path>) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

fn database(folder: &Path) -> Connection {
    let database = Connection::open(folder.join("data.db")).unwrap();
    database.busy_timeout(Duration::from_secs(80)).unwrap();
    // Waiting for the disk would only make the test slow.
    _ = database.execute_batch("PRAGMA synchronous = OFF");
    database
}

const SCHEMA: &str = "CREATE TABLE t (text TEXT); CREATE INDEX i ON t (text)";

fn contents(database: &Connection) -> (i64, String) {
    let both = "SELECT (SELECT count(*) FROM t), integrity_check FROM pragma_integrity_check";
    database.query_row(both, [], |row| Ok((row.get(0)?, row.get(1)?))).unwrap()
}

fn insert(folder: &Path, rows: i64) {
    let database = database(folder);
    for _ in 0..rows {
        database.execute("INSERT INTO t VALUES (hex(randomblob(40)))", []).unwrap();
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn both_sides_insert_into_one_sqlite_database() {
    if twin::is_this() {
        return twin::serve(|rows| insert(Path::new("."), rows));
    }
    let world = world();
    database(&world.project).execute_batch(SCHEMA).unwrap();
    let mut twin = Twin::in_box(&world);
    twin.ask::<()>(0);
    twin.order(1000);
    insert(&world.project, 1000);
    twin.answer::<()>();
    assert_eq!(contents(&database(&world.project)), (2000, "ok".into()));
}

/// One shared mapping of a file's first eight bytes.
struct Mapping(*mut libc::c_void);

impl Mapping {
    fn of(file: &File) -> io::Result<Self> {
        let (rights, descriptor) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the kernel picks the address, so nothing is mapped over.
        match unsafe {
            libc::mmap(std::ptr::null_mut(), 8, rights, libc::MAP_SHARED, descriptor, 0)
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self(start)),
        }
    }

    fn add_one(&self) {
        // SAFETY: the mapping is aligned, and the file has eight bytes.
        unsafe { self.0.cast::<u64>().write_volatile(self.0.cast::<u64>().read_volatile() + 1) }
    }

    fn sync(&self) -> io::Result<()> {
        // SAFETY: this is the mapping's own range.
        let has_synced = unsafe { libc::msync(self.0, 8, libc::MS_SYNC) } == 0;
        has_synced.then_some(()).ok_or_else(io::Error::last_os_error)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing points into it any more.
        unsafe { libc::munmap(self.0, 8) };
    }
}

fn counted(file: &File) -> u64 {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, 0).unwrap();
    u64::from_ne_bytes(bytes)
}

fn count(path: &Path, manner: &str, times: u64) {
    let file = open(path);
    let mapping = (manner == "mapped").then(|| Mapping::of(&file).unwrap());
    let add_one = |file: &File| file.write_all_at(&(counted(file) + 1).to_ne_bytes(), 0).unwrap();
    for _ in 0..times {
        if manner == "reopened" {
            let file = open(path);
            file.lock().unwrap();
            add_one(&file);
        } else {
            fcntl_lock(&file, FlockOperation::LockExclusive).unwrap();
            mapping.as_ref().map_or_else(|| add_one(&file), Mapping::add_one);
            fcntl_lock(&file, FlockOperation::Unlock).unwrap();
        }
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn both_sides_add_to_one_counter_under_a_lock() {
    if twin::is_this() {
        return twin::serve(|(it, times): (String, u64)| count(it.as_ref(), &it, times));
    }
    let world = world();
    let manners = [("open", "open", 1500), ("reopened", "reopened", 1500), ("mapped", "open", 300)];
    let paths = manners.map(|(name, ..)| world.write(name, &"\0".repeat(8)));
    let mut twin = Twin::in_box(&world);
    for ((in_box, on_host, times), path) in manners.into_iter().zip(paths) {
        twin.ask::<()>((in_box, 0));
        twin.order((in_box, times));
        count(&path, on_host, times);
        twin.answer::<()>();
        assert_eq!(counted(&open(path)), 2 * times, "{in_box}");
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_database_in_wal_mode_belongs_to_one_side_at_a_time() {
    const INSERT: &str = "INSERT INTO t VALUES ('row')";
    if twin::is_this() {
        let mut connections = Vec::new();
        return twin::serve(|is_to_write: bool| {
            connections.retain(|_| is_to_write);
            connections.extend(is_to_write.then(|| database(Path::new("."))));
            connections.iter().all(|connection| connection.execute(INSERT, []).is_ok())
        });
    }
    let world = world();
    let host = database(&world.project);
    host.execute_batch(&format!("PRAGMA journal_mode = WAL; {SCHEMA}; {INSERT}")).unwrap();
    let mut twin = Twin::in_box(&world);
    assert!(!twin.ask::<bool>(true) && twin.ask::<bool>(false));
    eventually("the user is told", || {
        twin.stderr().contains("data.db-shm is shared").then_some(())
    });
    host.execute(INSERT, []).unwrap();
    drop(host);

    assert!(twin.ask::<bool>(true) && twin.ask::<bool>(true));
    // SQLite takes this lock before it maps the file, and gives up if it cannot.
    let memory = open(world.project.join("data.db-shm"));
    assert!(fcntl_lock(&memory, FlockOperation::NonBlockingLockShared).is_err());
    drop(memory);
    twin.ask::<bool>(false);
    assert_eq!(contents(&database(&world.project)), (5, "ok".into()));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn memory_that_both_sides_map_fails_in_the_box_and_says_why() {
    if twin::is_this() {
        let mut mappings = std::collections::HashMap::new();
        return twin::serve(|name: String| match mappings.get(&name) {
            None => Mapping::of(&open(&name)).map(|it| mappings.insert(name, it)).is_ok(),
            Some(mapping) => {
                mapping.add_one();
                mapping.sync().is_ok()
            }
        });
    }
    let world = world();
    let files = ["first", "later", "alone"].map(|name| open(world.write(name, &"\0".repeat(8))));
    let (mut twin, _first) = (Twin::in_box(&world), Mapping::of(&files[0]).unwrap());
    assert!(!twin.ask::<bool>("first"));
    assert!(twin.ask::<bool>("alone") && twin.ask::<bool>("alone"));
    assert_eq!(counted(&files[2]), 1);

    assert!(twin.ask::<bool>("later"));
    let _later = Mapping::of(&files[1]).unwrap();
    eventually("the box's write fails", || (!twin.ask::<bool>("later")).then_some(()));
    let has_told = |name| twin.stderr().contains(&format!("{name} is shared memory"));
    eventually("the user is told", || (has_told("first") && has_told("later")).then_some(()));
    assert!(!has_told("alone"));
}

/// Perl's `fcntl` takes a packed `struct flock`. A child reports, since a process is not in its own way.
const RECORD_LOCKS: &str = r#"
    use Fcntl; $| = 1;
    sub at { fcntl F, $_[0], $lock = pack "s s x4 q q i x4", $_[1], 0, $_[2], 1, 0 }
    sub report {
        $parent = $$;
        if (!fork) { at F_GETLK, F_WRLCK, 0; ($kind, $who) = unpack "s x22 i", $lock;
                     print $kind == F_UNLCK ? "free" : $who == $parent ? "parent" : "other", "\n"; exit }
        wait
    }
    open EARLY, "<", "lock"; open F, "+<", "lock";
    at F_SETLK, F_WRLCK, 0; report; close EARLY; report;

    pipe READY, SAY; at F_SETLK, F_WRLCK, 0; $child = fork;
    if (!$child) { at F_SETLK, F_WRLCK, 1; close SAY } else { close SAY; <READY> }
    print "deadlock\n" if !at(F_SETLKW, F_WRLCK, $child ? 1 : 0) && $!{EDEADLK};
    close F; wait
"#;

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn record_locks_end_and_deadlock_as_on_the_disk() {
    let world = super::world();
    world.write("lock", "");
    world.write("locks.pl", RECORD_LOCKS);
    let outside = world.host("perl locks.pl");
    assert_eq!(outside, "parent\nfree\ndeadlock\n");
    assert_eq!(world.in_box("timeout 80 perl locks.pl").ok(), outside);
}
