//! Seeded sequences of file operations give the same results in the view as on the bare disk.
//!
//! The test starts a copy of itself in a box, whose home is a plain mount of the same disk.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rustix::fs::{CWD, RenameFlags};
use serde::{Deserialize, Serialize};

use super::twin;

const SEQUENCES: u32 = 100;
pub const LISTING: &str = "find . ! -type d -printf '%p %y %m %s %n %l\\n' | sort; find . -type f -exec cksum {} + | sort";
const SLOTS: usize = 3;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Operation {
    Write(PathBuf, usize, u8),
    Append(PathBuf, usize),
    Read(PathBuf),
    Stat(PathBuf),
    List(PathBuf),
    MakeDirectory(PathBuf),
    Remove(PathBuf),
    RemoveDirectory(PathBuf),
    Rename(PathBuf, PathBuf, u32),
    HardLink(PathBuf, PathBuf),
    Symlink(PathBuf, PathBuf),
    Chmod(PathBuf, u32),
    Open(PathBuf, usize),
    OnOpen(usize, OnOpen),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum OnOpen {
    WriteAt(u64, usize),
    Read,
    Resize(u64),
    WriteMapped(u8),
    SetTime(u64),
    Lock(i32),
    Stat,
}

fn path() -> impl Strategy<Value = PathBuf> {
    let paths = ["a", "b", "c", "a", "b", "c", "d", "e", "d/a", "d/b", "e/a", "d/e", "d/e/a"];
    prop::sample::select(paths.map(PathBuf::from).to_vec())
}

pub fn operation() -> impl Strategy<Value = Operation> {
    use Operation::*;
    let size = || prop_oneof![0..20usize, 4000..9000usize, Just(300_000)];
    let flags = vec![
        RenameFlags::empty(),
        RenameFlags::empty(),
        RenameFlags::NOREPLACE,
        RenameFlags::EXCHANGE,
    ];
    let locks = vec![libc::LOCK_SH, libc::LOCK_EX, libc::LOCK_UN];
    let on_open = prop_oneof![
        (0..10_000u64, size()).prop_map(|(at, size)| self::OnOpen::WriteAt(at, size)),
        Just(self::OnOpen::Read),
        (0..10_000u64).prop_map(self::OnOpen::Resize),
        any::<u8>().prop_map(self::OnOpen::WriteMapped),
        (0..2_000_000_000u64).prop_map(self::OnOpen::SetTime),
        prop::sample::select(locks).prop_map(self::OnOpen::Lock),
        Just(self::OnOpen::Stat),
    ];
    prop_oneof![
        3 => (path(), size(), any::<u8>()).prop_map(|(path, size, byte)| Write(path, size, byte)),
        1 => (path(), size()).prop_map(|(path, size)| Append(path, size)),
        2 => path().prop_map(Read),
        2 => path().prop_map(Stat),
        1 => path().prop_map(List),
        1 => path().prop_map(MakeDirectory),
        2 => path().prop_map(Remove),
        1 => path().prop_map(RemoveDirectory),
        3 => (path(), path(), prop::sample::select(flags)).prop_map(|(from, to, flags)| Rename(from, to, flags.bits())),
        1 => (path(), path()).prop_map(|(from, to)| HardLink(from, to)),
        1 => (path(), path()).prop_map(|(target, link)| Symlink(target, link)),
        1 => (path(), prop::sample::select(vec![0o700, 0o755, 0o751])).prop_map(|(path, mode)| Chmod(path, mode)),
        3 => (path(), 0..SLOTS).prop_map(|(path, slot)| Open(path, slot)),
        7 => (0..SLOTS, on_open).prop_map(|(slot, operation)| OnOpen(slot, operation)),
    ]
}

pub struct Side {
    pub root: PathBuf,
    open: [Option<File>; SLOTS],
}

fn described(metadata: fs::Metadata) -> String {
    let size = if metadata.is_dir() { 0 } else { metadata.len() };
    format!("{:o} {size} {}", metadata.mode(), metadata.nlink())
}

fn digest(bytes: &[u8]) -> String {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    format!("{} {}", bytes.len(), BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes))
}

impl Side {
    pub fn new(root: PathBuf) -> Self {
        ["d", "e"].iter().for_each(|name| fs::create_dir_all(root.join(name)).unwrap());
        Self { root, open: Default::default() }
    }

    pub fn apply(&mut self, operation: &Operation) -> io::Result<String> {
        let at = |path: &PathBuf| self.root.join(path);
        match operation {
            Operation::Write(path, size, byte) => fs::write(at(path), vec![*byte; *size])?,
            Operation::Append(path, size) => {
                File::options().append(true).open(at(path))?.write_all(&vec![b'+'; *size])?
            }
            Operation::Read(path) => return Ok(digest(&fs::read(at(path))?)),
            Operation::Stat(path) => return fs::symlink_metadata(at(path)).map(described),
            Operation::List(path) => {
                let entry = |entry: fs::DirEntry| {
                    format!("{:?} {:?}", entry.file_name(), entry.file_type().unwrap())
                };
                let mut names: Vec<_> = fs::read_dir(at(path))?.flatten().map(entry).collect();
                names.sort();
                return Ok(names.join(" "));
            }
            Operation::MakeDirectory(path) => fs::create_dir(at(path))?,
            Operation::Remove(path) => fs::remove_file(at(path))?,
            Operation::RemoveDirectory(path) => fs::remove_dir(at(path))?,
            Operation::Rename(from, to, flags) => rustix::fs::renameat_with(
                CWD,
                at(from),
                CWD,
                at(to),
                RenameFlags::from_bits_retain(*flags),
            )?,
            Operation::HardLink(from, to) => fs::hard_link(at(from), at(to))?,
            Operation::Symlink(target, link) => symlink(target, at(link))?,
            Operation::Chmod(path, mode) => {
                fs::set_permissions(at(path), Permissions::from_mode(*mode))?
            }
            Operation::Open(path, slot) => {
                let mut options = File::options();
                self.open[*slot] = Some(
                    options.read(true).write(true).create(true).truncate(false).open(at(path))?,
                )
            }
            Operation::OnOpen(slot, operation) => {
                return on_open(
                    self.open[*slot].as_ref().ok_or(io::ErrorKind::NotFound)?,
                    operation,
                );
            }
        }
        Ok(String::new())
    }
}

fn on_open(file: &File, operation: &OnOpen) -> io::Result<String> {
    let length = file.metadata()?.len() as usize;
    match operation {
        OnOpen::WriteAt(offset, size) => file.write_all_at(&vec![b'w'; *size], *offset)?,
        OnOpen::Read => {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, 0)?;
            return Ok(digest(&bytes));
        }
        OnOpen::Resize(size) => file.set_len(*size)?,
        OnOpen::WriteMapped(byte) => {
            let rights = libc::PROT_READ | libc::PROT_WRITE;
            // SAFETY: the mapping is as long as the file, which nothing else changes meanwhile.
            unsafe {
                let start = libc::mmap(
                    std::ptr::null_mut(),
                    length,
                    rights,
                    libc::MAP_SHARED,
                    file.as_raw_fd(),
                    0,
                );
                if start == libc::MAP_FAILED {
                    return Err(io::Error::last_os_error());
                }
                let bytes = std::slice::from_raw_parts_mut(start.cast::<u8>(), length);
                bytes[length / 2..].fill(*byte);
                let seen = digest(bytes);
                libc::munmap(start, length);
                return Ok(seen);
            }
        }
        OnOpen::SetTime(seconds) => {
            file.set_modified(UNIX_EPOCH + Duration::new(*seconds, 123))?;
            return Ok(format!("{:?}", file.metadata()?.modified()?));
        }
        OnOpen::Lock(libc::LOCK_SH) => file.try_lock_shared()?,
        OnOpen::Lock(libc::LOCK_EX) => file.try_lock()?,
        OnOpen::Lock(_) => file.unlock()?,
        OnOpen::Stat => return file.metadata().map(described),
    }
    Ok(String::new())
}

fn compare_in_the_box() {
    let config = Config {
        cases: SEQUENCES,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..Config::default()
    };
    let number = std::cell::Cell::new(0);
    let compare = |operations: Vec<Operation>| {
        let name = format!("trees/{}", number.replace(number.get() + 1));
        let mut sides = [Path::new("."), &std::env::home_dir().unwrap()]
            .map(|base| Side::new(base.join(&name)));
        for operation in &operations {
            let [view, bare] = sides
                .each_mut()
                .map(|side| side.apply(operation).map_err(|error| error.raw_os_error()));
            prop_assert_eq!(view, bare, "{:?}", operation);
        }
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(operation(), 1..120), compare).unwrap();
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_view_does_what_the_bare_file_system_does() {
    if twin::is_this() {
        return compare_in_the_box();
    }
    let mut world = super::world();
    twin::install(&mut world);
    let ran = world.in_box(&twin::command_line());
    assert!(ran.ok().contains("1 passed"));

    let on_disk = world.host(&format!("cd trees; {LISTING}"));
    assert!(on_disk.lines().count() > 2 * SEQUENCES as usize);
    assert_eq!(
        on_disk,
        world.host(&format!("cd ~/.local/share/boxgate/homes/*/*/trees; {LISTING}"))
    );
}
