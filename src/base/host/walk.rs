//! Walks a tree that a box may be changing meanwhile. No directory is opened through a link.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, statat};
use rustix::io::Errno;

use super::kernel::open_no_links;

const MAX_THREADS: usize = 8;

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

    /// Lists a directory, and returns the entries to visit. The visitor can start a watch first.
    fn enter(&mut self, path: &Path, state: &mut Self::State) -> Result<Vec<Entry>, Self::Error>;

    /// Returning a state makes the walk enter this entry.
    fn visit(
        &mut self,
        path: &Path,
        entry: &Entry,
        parent: &mut Self::State,
    ) -> Result<Option<Self::State>, Self::Error>;

    /// Runs after a directory's last entry. The root has no `parent`.
    fn leave(&mut self, _path: &Path, _state: Self::State, _parent: Option<&mut Self::State>) {}
}

pub fn open(directory: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(open_no_links(CWD, directory, flags, Mode::empty())?)
}

pub fn entries(directory: &Path) -> Listing {
    list(&open(directory)?, || Ok(()))
}

/// Lists a newly opened directory, in no order. `count` runs for each entry, and can set a limit.
pub fn list(directory: &OwnedFd, mut count: impl FnMut() -> io::Result<()>) -> Listing {
    let mut entries = Vec::new();
    for entry in Dir::new(directory.try_clone()?)? {
        let entry = entry?;
        let (name, mut kind, inode) = (entry.file_name(), entry.file_type(), entry.ino());
        if name == c"." || name == c".." {
            continue;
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
    }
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
    mut state: V::State,
    parent: Option<&mut V::State>,
) -> Result<(), V::Error> {
    for entry in visitor.enter(root, &mut state)? {
        let path = root.join(&entry.name);
        if let Some(below) = visitor.visit(&path, &entry, &mut state)? {
            depth_first(visitor, &path, below, Some(&mut state))?;
        }
    }
    visitor.leave(root, state, parent);
    Ok(())
}

/// Walks at most `levels` levels, each on several threads. `visit` returns what it found in a
/// directory, and the subdirectories to enter.
pub fn breadth_first<R: Send>(
    roots: Vec<PathBuf>,
    levels: usize,
    visit: impl Fn(&Path) -> io::Result<(R, Vec<PathBuf>)> + Sync,
) -> io::Result<Vec<R>> {
    let (mut all, mut level) = (Vec::new(), roots);
    for _ in 0..levels {
        for visited in in_parallel(&std::mem::take(&mut level), |path| visit(path)) {
            let (found, deeper) = visited?;
            all.push(found);
            level.extend(deeper);
        }
    }
    Ok(all)
}

/// Shares the items among this thread and a few others. The results are in no order.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    static THREADS: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, |it| it.get().min(MAX_THREADS)));
    let next = AtomicUsize::new(0);
    let take = || items.get(next.fetch_add(1, Relaxed));
    let share = || std::iter::from_fn(take).map(&work).collect::<Vec<_>>();
    thread::scope(|scope| {
        let others: Vec<_> = (1..items.len().min(*THREADS))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, share).ok())
            .collect();
        let joined =
            others.into_iter().flat_map(|it| it.join().unwrap_or_else(|it| resume_unwind(it)));
        share().into_iter().chain(joined).collect()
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

        fn enter(&mut self, path: &Path, _: &mut ()) -> Result<Vec<Entry>, ()> {
            Ok(entries(path).unwrap_or_default())
        }

        fn visit(&mut self, path: &Path, _: &Entry, _: &mut ()) -> Result<Option<()>, ()> {
            self.0.push(path.to_owned());
            Ok(Some(()))
        }
    }

    #[test]
    fn both_orders_visit_each_entry_once_and_follow_no_link() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let mut expected = vec![root.join("link")];
        std::os::unix::fs::symlink("0", &expected[0]).unwrap();
        for number in 0..20 {
            let folder = root.join(number.to_string());
            let file = folder.join(format!("in-{number}"));
            fs::create_dir(&folder).and_then(|()| fs::write(&file, "")).unwrap();
            expected.extend([folder, file]);
        }
        expected.sort();

        let mut single = Paths::default();
        depth_first(&mut single, &root, (), None).unwrap();
        let parallel = breadth_first(vec![root], 3, |path| {
            let paths: Vec<_> =
                entries(path).iter().flatten().map(|it| path.join(&it.name)).collect();
            Ok((paths.clone(), paths))
        });
        for mut visited in [single.0, parallel.unwrap().concat()] {
            visited.sort();
            assert_eq!(visited, expected);
        }
    }
}
