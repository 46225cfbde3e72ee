//! Walks a tree that a box may be changing meanwhile. No directory is opened through a link.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, statat};
use rustix::io::Errno;

use super::kernel::{open_no_links, read_directory};

const MAX_THREADS: usize = 8;
/// Listing fewer directories than this takes less time than starting a thread.
const MIN_READ_AHEAD: usize = 16;
/// Bounds the memory for listings that wait to be visited.
const MAX_READ_AHEAD: usize = 256;

pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
    pub inode: u64,
}

pub type Listing = io::Result<Vec<Entry>>;

pub trait Visitor {
    /// What the visitor keeps for each directory.
    type State;
    type Error;

    /// Lists a directory, and returns the entries to visit.
    fn enter(&mut self, at: Directory, state: &mut Self::State) -> Result<Vec<Entry>, Self::Error>;

    /// Returning a state makes the walk enter this entry.
    fn visit(
        &mut self,
        path: &Path,
        entry: &Entry,
        parent: &mut Self::State,
    ) -> Result<Option<Self::State>, Self::Error>;

    /// Runs after a directory's last entry. Only `depth_first` has a `parent` to give.
    fn leave(&mut self, _path: &Path, _state: Self::State, _parent: Option<&mut Self::State>) {}

    /// Whether to list this directory's subdirectories ahead on two threads, for
    /// `Directory::list_if_searchable`. That pays where the walk will enter most of them.
    fn reads_ahead(&self, _state: &Self::State) -> bool {
        false
    }
}

/// A directory that the walk has reached. The visitor lists it, and so can start a watch first.
pub struct Directory<'a> {
    pub path: &'a Path,
    read_ahead: Option<Listing>,
}

impl Directory<'_> {
    pub fn list(self) -> Listing {
        list(&open(self.path)?, || Ok(()))
    }

    /// Like `list`, but also fails if the directory may be read and its entries may not be reached.
    pub fn list_if_searchable(self) -> Listing {
        self.read_ahead.unwrap_or_else(|| list_if_searchable(self.path))
    }
}

fn list_if_searchable(path: &Path) -> Listing {
    list(&open(&path.join("."))?, || Ok(()))
}

pub fn open(directory: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(open_no_links(CWD, directory, flags, Mode::empty())?)
}

/// Lists a newly opened directory, in no order. `count` runs for each entry, and can set a limit.
pub fn list(directory: &OwnedFd, mut count: impl FnMut() -> io::Result<()>) -> Listing {
    let mut entries = Vec::new();
    read_directory(directory, |name: &CStr, mut kind, inode| {
        if name == c"." || name == c".." {
            return Ok(());
        }
        count()?;
        // Some file systems leave the type out of a listing.
        if kind == FileType::Unknown {
            match statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(stat) => kind = FileType::from_raw_mode(stat.st_mode),
                Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        entries.push(Entry { name: OsStr::from_bytes(name.to_bytes()).to_owned(), kind, inode });
        Ok(())
    })?;
    Ok(entries)
}

/// The plain walk, for a caller that keeps no state for each directory. `visit` gets an entry's
/// path and its open directory, and returns whether to enter it. A directory that fails to open
/// with an error that `skips` accepts is left out.
pub fn each_entry(
    root: &Path,
    skips: fn(&io::Error) -> bool,
    mut visit: impl FnMut(&Path, &OwnedFd, &Entry) -> io::Result<bool>,
) -> io::Result<()> {
    let mut waiting = vec![root.to_owned()];
    while let Some(path) = waiting.pop() {
        let directory = match open(&path) {
            Err(error) if skips(&error) => continue,
            opened => opened?,
        };
        for entry in list(&directory, || Ok(()))? {
            let path = path.join(&entry.name);
            if visit(&path, &directory, &entry)? {
                waiting.push(path);
            }
        }
    }
    Ok(())
}

/// Enters each subdirectory before visiting its next sibling. The visitor must bound the depth.
pub fn depth_first<V: Visitor>(
    visitor: &mut V,
    root: &Path,
    state: V::State,
) -> Result<(), V::Error> {
    walk_directory(visitor, Directory { path: root, read_ahead: None }, state, None, None)
}

/// Walks at most `levels` levels, each on several threads. Returns the visitors that did the work.
pub fn breadth_first<V: Visitor<State: Default, Error: Send> + Send>(
    roots: Vec<PathBuf>,
    levels: usize,
    new_visitor: impl Fn() -> V + Sync,
) -> Result<Vec<V>, V::Error> {
    let (mut visitors, mut level, threads) = (Vec::new(), roots, threads());
    for _ in 0..levels {
        let parts = in_parallel(&std::mem::take(&mut level), threads, |paths| {
            let (mut visitor, mut deeper) = (new_visitor(), Vec::new());
            for path in paths {
                let at = Directory { path, read_ahead: None };
                walk_directory(&mut visitor, at, V::State::default(), None, Some(&mut deeper))?;
            }
            Ok((visitor, deeper))
        });
        for part in parts {
            let (visitor, deeper) = part?;
            visitors.push(visitor);
            level.extend(deeper);
        }
    }
    Ok(visitors)
}

/// With `deferred`, the subdirectories to enter are only collected there, and their states dropped.
fn walk_directory<V: Visitor>(
    visitor: &mut V,
    at: Directory,
    mut state: V::State,
    parent: Option<&mut V::State>,
    mut deferred: Option<&mut Vec<PathBuf>>,
) -> Result<(), V::Error> {
    let directory = at.path;
    let entries = visitor.enter(at, &mut state)?;
    let reads_ahead = visitor.reads_ahead(&state);
    let folders: Vec<_> = entries.iter().filter(|it| reads_ahead && it.kind.is_dir()).collect();
    let batches = folders.chunks(MAX_READ_AHEAD).take_while(|it| it.len() >= MIN_READ_AHEAD);
    let mut ahead = batches.flat_map(|batch| list_ahead(directory, batch));
    let mut path = PathBuf::new();
    for entry in &entries {
        path.clear();
        path.extend([directory.as_os_str(), &entry.name]);
        let read_ahead = if entry.kind.is_dir() { ahead.next() } else { None };
        let Some(below) = visitor.visit(&path, entry, &mut state)? else { continue };
        if let Some(deferred) = &mut deferred {
            deferred.push(path.clone());
        } else {
            let at = Directory { path: &path, read_ahead };
            walk_directory(visitor, at, below, Some(&mut state), None)?;
        }
    }
    visitor.leave(directory, state, parent);
    Ok(())
}

/// Lists these subdirectories on two threads, and returns the listings in the same order.
fn list_ahead(directory: &Path, folders: &[&Entry]) -> Vec<Listing> {
    let numbered: Vec<_> = folders.iter().map(|it| directory.join(&it.name)).enumerate().collect();
    let list = |(index, path): &(usize, PathBuf)| (*index, list_if_searchable(path));
    let parts = in_parallel(&numbered, 2, |part| part.map(list).collect::<Vec<_>>());
    parts.into_iter().flatten().collect::<BTreeMap<_, _>>().into_values().collect()
}

/// How many threads to share file system work among.
pub fn threads() -> usize {
    thread::available_parallelism().map_or(1, |count| count.get().min(MAX_THREADS))
}

/// Runs `work` on this thread and on up to `threads - 1` others. Each item goes to one of them.
pub fn in_parallel<'a, T: Sync, R: Send>(
    items: &'a [T],
    threads: usize,
    work: impl Fn(&mut dyn Iterator<Item = &'a T>) -> R + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = || work(&mut std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed))));
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads.min(items.len()))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let joined = others
            .into_iter()
            .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        std::iter::once(work()).chain(joined).collect()
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Enters every entry, even a link, as a visitor would whose directory a box has just replaced.
    #[derive(Default)]
    struct Paths(Vec<PathBuf>);

    impl Visitor for Paths {
        type State = ();
        type Error = ();

        fn enter(&mut self, at: Directory, _: &mut ()) -> Result<Vec<Entry>, ()> {
            Ok(at.list_if_searchable().unwrap_or_default())
        }

        fn visit(&mut self, path: &Path, _: &Entry, _: &mut ()) -> Result<Option<()>, ()> {
            self.0.push(path.to_owned());
            Ok(Some(()))
        }

        fn reads_ahead(&self, _: &()) -> bool {
            true
        }
    }

    #[test]
    fn both_orders_visit_each_entry_once_and_follow_no_link() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let mut expected = vec![root.join("link")];
        std::os::unix::fs::symlink("0", &expected[0]).unwrap();
        for number in 0..MAX_READ_AHEAD + 3 {
            let folder = root.join(number.to_string());
            let file = folder.join(format!("in-{number}"));
            fs::create_dir(&folder).and_then(|()| fs::write(&file, "")).unwrap();
            expected.extend([folder, file]);
        }
        expected.sort();

        let mut single = Paths::default();
        depth_first(&mut single, &root, ()).unwrap();
        for visitors in [vec![single], breadth_first(vec![root], 3, Paths::default).unwrap()] {
            let mut visited: Vec<_> = visitors.into_iter().flat_map(|it| it.0).collect();
            visited.sort();
            assert_eq!(visited, expected);
        }
    }
}
