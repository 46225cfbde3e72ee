//! A project's folder of records. It is private, and out of every box's reach.
//!
//! ```text
//! format, lock          the lock is for undos, checkpoints and pruning; recording needs none
//! turns/N/record        what turn N changed
//! turns/N/ID            the kept contents of a file
//! turns/N/lock          held while a process adds to the record
//! turns/N/closed        tells that process to begin a new record, since this one is being undone
//! turns/N/earlier/      for an undo: the versions that it could not put back, as plain files
//! last-undo, told/      the number of the latest undo, and of the latest that each agent knows of
//! snapshot, objects/, markers/      the checkpoints of a box that has no filtered view
//! ```

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::disk::{self, unless_missing};
use super::record::{CONTENT_ID_BITS, ContentId, Entry, Header, Kind, Node, Record};
use crate::base::error::{Context, Error, Result};

const FORMAT: &str = "2";
const MAX_RECORDS: usize = 100;
/// A label's prompts and sessions are few and short.
const MAX_HEADER_BYTES: u64 = 64 << 10;

#[derive(Debug, Clone)]
pub struct History {
    pub directory: PathBuf,
    pub workspace: PathBuf,
    /// In a fork, the files that are this old are the project's too, and must never be written.
    pub borrowed_until: Option<std::time::SystemTime>,
}

/// A file lock, held until it is dropped.
pub struct Lock(File);

impl Lock {
    fn open(path: &Path) -> io::Result<Self> {
        File::options().create(true).append(true).open(path).map(Self)
    }

    fn wait_for(path: &Path) -> io::Result<Self> {
        Self::open(path).and_then(|lock| lock.0.lock().map(|()| lock))
    }

    fn if_free(path: &Path) -> Option<Self> {
        Self::open(path).ok().filter(|lock| lock.0.try_lock().is_ok())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A child between fork and exec shares the lock, so closing alone may not release it.
        _ = self.0.unlock();
    }
}

impl History {
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.join(name)
    }

    /// `path` relative to the workspace, or unchanged if it lies outside.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.workspace).unwrap_or(path)
    }

    /// Locks the history. Creates its folder first, and migrates an older format.
    pub fn lock(&self) -> Result<Lock> {
        let doing = || format!("cannot open the undo history in {}", self.directory.display());
        let open = || -> io::Result<_> {
            create_private(&self.path("turns"))?;
            fs::set_permissions(&self.directory, Permissions::from_mode(0o700))?;
            Ok((Lock::wait_for(&self.path("lock"))?, self.format()?))
        };
        let (lock, format) = open().with_context(doing)?;
        match format.as_str() {
            FORMAT => return Ok(lock),
            "" => {}
            "1" => super::checkpoint::migrate(self).with_context(doing)?,
            _ => {
                return Err(Error::new("a newer boxgate wrote it")
                    .fix("update boxgate, or delete that directory to give up its undo history")
                    .within(doing()));
            }
        }
        write_whole(&self.path("format"), FORMAT.as_bytes()).with_context(doing)?;
        Ok(lock)
    }

    /// Readies the folder for a new record. Waits for the lock only to create or migrate it.
    pub fn prepare(&self) -> Result<()> {
        match self.format() {
            Ok(format) if format == FORMAT => Ok(()),
            _ => self.lock().map(drop),
        }
    }

    fn format(&self) -> io::Result<String> {
        let format = unless_missing(fs::read_to_string(self.path("format")))?;
        Ok(format.unwrap_or_default().trim().to_owned())
    }

    pub fn folder(&self, number: u64) -> PathBuf {
        self.path(format!("turns/{number}"))
    }

    /// Where a version's contents are, if they were kept.
    pub fn copy_of(&self, id: ContentId) -> PathBuf {
        self.folder(id >> CONTENT_ID_BITS).join((id & ((1 << CONTENT_ID_BITS) - 1)).to_string())
    }

    /// The kept contents of a file, without a check that they are intact.
    pub fn read_copy(&self, node: &Node) -> Option<Vec<u8>> {
        disk::read(&self.copy_of(node.id()?))
    }

    /// Newest first.
    pub fn numbers(&self) -> io::Result<Vec<u64>> {
        numbers_in(&self.path("turns"))
    }

    /// Creates a new record's folder. The record counts as live while the returned lock is held.
    pub fn new_folder(&self) -> io::Result<(u64, Lock)> {
        let mut number = self.numbers()?.first().map_or(1, |newest| newest + 1);
        loop {
            match DirBuilder::new().mode(0o700).create(self.folder(number)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                made => {
                    let locked =
                        made.and_then(|()| Lock::wait_for(&self.folder(number).join("lock")));
                    return Ok((number, locked.inspect_err(|_| _ = self.remove(number))?));
                }
            }
        }
    }

    /// Locks a record. `None` while a process is still adding to it.
    pub fn lock_if_abandoned(&self, number: u64) -> Option<Lock> {
        Lock::if_free(&self.folder(number).join("lock"))
    }

    pub fn file(&self, number: u64) -> PathBuf {
        self.folder(number).join("record")
    }

    pub fn closed_marker(&self, number: u64) -> PathBuf {
        self.folder(number).join("closed")
    }

    /// `None` if the record is missing or its header is damaged.
    pub fn load(&self, number: u64) -> io::Result<Option<Record>> {
        let bytes = unless_missing(fs::read(self.file(number)))?;
        Ok(bytes.and_then(|bytes| Record::parse(number, &bytes)))
    }

    /// Each record's first header, newest record first. An unsealed record may hold a later header.
    pub fn headers(&self) -> io::Result<Vec<(u64, Header)>> {
        let mut headers = Vec::new();
        for number in self.numbers()? {
            let Some(file) = unless_missing(File::open(self.file(number)))? else { continue };
            let mut bytes = Vec::new();
            file.take(MAX_HEADER_BYTES).read_to_end(&mut bytes)?;
            if let Some(Entry::Header(header)) = Entry::next(&mut &*bytes) {
                headers.push((number, header));
            }
        }
        Ok(headers)
    }

    /// Writes a record atomically, and updates its `header.bytes`. Returns the file's length.
    pub fn save(&self, record: &mut Record) -> io::Result<u64> {
        let entries = fs::read_dir(self.folder(record.number))?.flatten();
        let copies = entries.filter(|it| it.file_name() != "record").flat_map(|it| it.metadata());
        let sizes = copies.map(|it| it.len()).chain([record.to_bytes().len() as u64]);
        record.header.bytes = sizes.map(disk::footprint).sum();
        let bytes = record.to_bytes();
        write_whole(&self.file(record.number), &bytes).map(|()| bytes.len() as u64)
    }

    /// Removes the record's file before its copies, so that a kill leaves no record without them.
    pub fn remove(&self, number: u64) -> io::Result<()> {
        unless_missing(fs::remove_file(self.file(number)))?;
        unless_missing(fs::remove_dir_all(self.folder(number))).map(drop)
    }

    /// Drops the oldest records past the limits. The latest turn, and all after it, stay.
    pub fn prune(&self, budget: u64) -> io::Result<()> {
        let headers = self.headers()?;
        let is_turn =
            |(_, it): &(u64, Header)| matches!(it.kind, Kind::Turn | Kind::UnfinishedTurn);
        let latest_turn = headers.iter().position(is_turn).unwrap_or(0);
        let mut used = 0;
        let fits = |(age, (_, header)): &(usize, &(u64, Header))| {
            used += header.bytes;
            *age <= latest_turn || *age < MAX_RECORDS && used <= budget
        };
        let Some((_, (oldest, _))) = headers.iter().enumerate().take_while(fits).last() else {
            return Ok(());
        };
        for number in self.numbers()?.into_iter().filter(|number| number < oldest) {
            if self.lock_if_abandoned(number).is_some() {
                self.remove(number)?;
            }
        }
        Ok(())
    }

    /// Prunes, unless another process holds the lock. That process will prune instead.
    pub fn prune_if_free(&self, budget: u64) -> io::Result<()> {
        Lock::if_free(&self.path("lock")).map_or(Ok(()), |_lock| self.prune(budget))
    }
}

/// The names in a folder that are numbers, highest first.
pub fn numbers_in(folder: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
        numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u64>().ok()));
    }
    numbers.sort_unstable_by(|a, b| b.cmp(a));
    Ok(numbers)
}

/// Replaces a file atomically. The next write reuses a temporary file that a kill has left.
pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let temp = path.with_extension("draft");
    let written = fs::write(&temp, bytes);
    written.and_then(|()| fs::rename(&temp, path)).inspect_err(|_| _ = fs::remove_file(&temp))
}

pub fn create_private(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}
