//! A fork's folder: what is in it, who may use it when, and how it goes.
//!
//! | Name | Holds |
//! |---|---|
//! | `record` | `Record`. It is written last and removed first, so a folder without it is no fork |
//! | `files/` | What the box gets. The project's `/a/b` is `files/a/b` |
//! | `baseline`, `contents` | See `baseline.rs` |
//! | `in-use` | Each running box has a shared lock on it |
//! | `snapshot/` | The derived folders' entries that `files/` does not have yet. See `snapshot.rs` |
//! | `uncaptured` | Exists while the snapshot still lacks some directory |
//! | `incomplete/` | Trees of packages that the host changed before the snapshot had them |
//! | `loans` | See `loans.rs` |
//! | `hidden/` | What the box had changed at paths that have been hidden since |
//! | `notices` | Lines for the user, from whichever process had something to say |
//! | `undo/`, `scratch/` | The history of the fork's turns, and git's temporary repositories |
//!
//! Whoever reads or changes the baseline locks the folder itself.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use borsh::{BorshDeserialize, BorshSerialize};

use super::at;
use super::layout::{Layout, may_hold_results};
use super::loans::Loans;
use super::snapshot::SharedCatalog;
use super::version::{path_from, stored};
use crate::base::error::{Context, Error, Result};
use crate::base::fork_name::ForkName;
use crate::base::host::files::{create_private_directory, remove_tree, visit_tree};
use crate::base::quote::code_span;
use crate::base::text;
use crate::workspace::fork_tree;
use crate::workspace::projection::Repository;

const FORMAT: u8 = 1;
const RECORD: &str = "record";
const IN_USE: &str = "in-use";
const NOTICES: &str = "notices";
pub(super) const FILES: &str = "files";
pub(super) const UNCAPTURED: &str = "uncaptured";

#[derive(Debug, Clone)]
pub struct Fork {
    pub name: ForkName,
    pub(super) folder: PathBuf,
    pub(super) layout: Layout,
    pub(super) record: Record,
    pub(super) catalog: SharedCatalog,
    pub(super) loans: Arc<Loans>,
}

#[derive(Debug, Clone, Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Record {
    /// The moment of the project that the fork has, in nanoseconds since 1970.
    pub made: u64,
    /// Whether any file is a hard link to the project's.
    pub borrows: bool,
    /// A random name, so that no box can make a directory pass for unfilled.
    pub unfilled_mark: String,
    /// The hidden paths in derived folders and the newly hidden ones elsewhere, each with its time.
    pub withheld: BTreeMap<Vec<u8>, u64>,
    /// The device and inode of every hidden file.
    pub secrets: Vec<(u64, u64)>,
    /// Hashes of the stand-ins that the fork last got, and of the rules at that time.
    pub stand_ins: u64,
    pub rules: u64,
    /// The host's git, for the processes that have no other way to find a trusted one.
    pub git: Option<Vec<u8>>,
    /// The fields of `Layout`.
    workspace: Vec<u8>,
    roots: Vec<Vec<u8>>,
    repositories: Vec<[Vec<u8>; 3]>,
    derived: Vec<Vec<u8>>,
}

impl Fork {
    /// `forks` is the folder of a project's forks.
    pub fn find(forks: &Path, name: &ForkName) -> Result<Option<Self>> {
        let folder = forks.join(name.as_str());
        let bytes = match fs::read(folder.join(RECORD)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(at("read the fork in", &folder))?,
        };
        let Some((&FORMAT, record)) = bytes.split_first() else {
            return Err(Error::new(format!("the fork {name} is from a newer boxgate"))
                .fix("upgrade boxgate"));
        };
        let record: Record =
            borsh::from_slice(record).with_context(at("read the fork in", &folder))?;
        let repository = |paths: &[Vec<u8>; 3]| {
            let [work_tree, own, common] = paths.each_ref().map(path_from);
            Repository { work_tree, own, common }
        };
        let layout = Layout {
            workspace: path_from(&record.workspace),
            roots: record.roots.iter().map(path_from).collect(),
            repositories: record.repositories.iter().map(repository).collect(),
            derived: record.derived.iter().map(path_from).collect(),
        };
        Ok(Some(Self::new(name, &folder, layout, record)))
    }

    pub(super) fn new(name: &ForkName, folder: &Path, layout: Layout, record: Record) -> Self {
        let (catalog, loans) = (SharedCatalog::default(), Loans::in_fork(folder).into());
        Self { name: name.clone(), folder: folder.to_owned(), layout, record, catalog, loans }
    }

    /// In order. Some may be the remains of a fork that a kill has left half made.
    pub fn names(forks: &Path) -> Vec<ForkName> {
        let entries = fs::read_dir(forks).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
        names.sort();
        names
    }

    pub(super) fn save(&mut self) -> io::Result<()> {
        let (Layout { workspace, roots, repositories, derived }, record) =
            (&self.layout, &mut self.record);
        let all = |paths: &[PathBuf]| paths.iter().map(|path| stored(path)).collect();
        (record.workspace, record.roots, record.derived) =
            (stored(workspace), all(roots), all(derived));
        record.repositories = (repositories.iter())
            .map(|it| [&it.work_tree, &it.own, &it.common].map(|path| stored(path)))
            .collect();
        write_whole(&self.folder.join(RECORD), &borsh::to_vec(&(FORMAT, &self.record))?)
    }

    /// Waits for the folder's lock, and reads the record again.
    pub(super) fn lock(&mut self) -> Result<File> {
        let gone = || Error::new(format!("the fork {} has been discarded", self.name));
        let lock =
            lock_folder(&self.folder).with_context(at("lock", &self.folder))?.ok_or_else(gone)?;
        let now = Self::find(self.folder.parent().unwrap_or(&self.folder), &self.name)?;
        *self = now.filter(|now| now.record.made == self.record.made).ok_or_else(gone)?;
        Ok(lock)
    }

    /// Creates the folder if it is missing, and locks it.
    pub(super) fn claim(folder: &Path) -> Result<File> {
        loop {
            create_private_directory(folder)?;
            if let Some(lock) = lock_folder(folder).with_context(at("lock", folder))? {
                return Ok(lock);
            }
        }
    }

    /// A lock that keeps the fork from being discarded.
    pub(super) fn hold(&self) -> io::Result<File> {
        let file = File::create(self.folder.join(IN_USE))?;
        file.lock_shared().map(|()| file)
    }

    pub fn is_in_use(&self) -> bool {
        File::open(self.folder.join(IN_USE)).is_ok_and(|file| file.try_lock().is_err())
    }

    pub fn made(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.record.made)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn files(&self) -> PathBuf {
        self.folder.join(FILES)
    }

    pub fn undo_history(&self) -> PathBuf {
        self.folder.join("undo")
    }

    /// Where the fork keeps this path of the project.
    pub fn on_disk(&self, path: &Path) -> PathBuf {
        fork_tree::on_disk(&self.files(), path)
    }

    pub(super) fn in_project(&self, on_disk: &Path) -> PathBuf {
        Path::new("/").join(on_disk.strip_prefix(self.files()).unwrap_or(on_disk))
    }

    /// The project's trees of which the fork has a copy.
    pub fn roots(&self) -> &[PathBuf] {
        &self.layout.roots
    }

    /// The derived folders that hold only what a tool brings back, by their paths on the disk.
    pub fn rebuildable(&self) -> impl Iterator<Item = PathBuf> {
        self.layout.derived.iter().filter(|it| !may_hold_results(it)).map(|it| self.on_disk(it))
    }

    /// The disk space that discarding the fork would free.
    pub fn bytes(&self) -> u64 {
        let mut bytes = 0;
        visit_tree(&self.folder, &mut |_, it| {
            bytes += if it.is_file() && it.nlink() > 1 && self.is_borrowed(it) {
                0
            } else {
                it.blocks() * 512
            };
        });
        bytes
    }

    /// The files that are this old are the project's too.
    pub fn borrowed_until(&self) -> Option<SystemTime> {
        self.record.borrows.then(|| self.made())
    }

    pub(super) fn is_borrowed(&self, file: &fs::Metadata) -> bool {
        self.borrowed_until().is_some_and(|until| file.created().is_ok_and(|it| it <= until))
    }

    /// A path of the project, for a notice.
    pub(super) fn shown(&self, path: &Path) -> String {
        code_span(&text::path(self.layout.relative(path)))
    }

    /// `notice` is one line of Markdown. It is shown once, however often it is left.
    pub(super) fn leave_notice(&self, notice: &str) {
        let (path, line) = (self.folder.join(NOTICES), format!("{notice}\n"));
        if !fs::read_to_string(&path).is_ok_and(|all| all.contains(&line)) {
            _ = File::options()
                .append(true)
                .create(true)
                .open(path)
                .and_then(|mut it| it.write_all(line.as_bytes()));
        }
    }

    pub fn take_notices(&self) -> Vec<String> {
        let all = fs::read_to_string(self.folder.join(NOTICES)).unwrap_or_default();
        _ = fs::remove_file(self.folder.join(NOTICES));
        all.lines().map(Into::into).collect()
    }

    /// Removes all of the fork, or of its remains. Refuses while a box is running in it.
    pub fn discard(forks: &Path, name: &ForkName) -> Result<()> {
        let folder = forks.join(name.as_str());
        let Some(_lock) = lock_folder(&folder).with_context(at("lock", &folder))? else {
            return Ok(());
        };
        if File::open(folder.join(IN_USE)).is_ok_and(|file| file.try_lock().is_err()) {
            return Err(Error::new(format!("a box is running in the fork {name}"))
                .fix("end that command, or type /box-discard in that thread"));
        }
        clear(&folder)
            .and_then(|()| fs::remove_dir(&folder))
            .with_context(at("remove", &folder))?;
        _ = fs::remove_dir(forks);
        Ok(())
    }

    pub(super) fn still_exists(&self) -> bool {
        self.folder.join(RECORD).exists()
    }
}

/// Empties a fork's folder, whose lock the caller has.
pub(super) fn clear(folder: &Path) -> io::Result<()> {
    _ = fs::remove_file(folder.join(RECORD));
    // The process that finishes the snapshot has this lock, and ends once the record is gone.
    let _filler = File::open(folder.join(FILES)).and_then(|files| files.lock().map(|()| files));
    fs::read_dir(folder)?.try_for_each(|entry| remove_tree(&entry?.path()))
}

/// `None` if there is no such folder, or it went while this waited.
fn lock_folder(folder: &Path) -> io::Result<Option<File>> {
    let opened = match File::open(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    opened.lock()?;
    let locked = opened.metadata()?.ino();
    Ok(folder.metadata().is_ok_and(|now| now.ino() == locked).then_some(opened))
}

/// A kill or a full disk leaves the old file.
pub(super) fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, bytes).and_then(|()| fs::rename(draft, path))
}
