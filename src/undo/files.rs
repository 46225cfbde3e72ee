//! Tracks the files that one record has touched: the id of each one's contents, and its hard links.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use super::disk::{self, FileKey, Status};
use super::record::{ContentId, Node, Time};
use crate::secrets::names::DEPENDENCY_TREES;

pub struct FileTable {
    known: HashMap<FileKey, KnownFile>,
    /// The names of each file that had several at `last_walk`.
    linked: HashMap<FileKey, Vec<PathBuf>>,
    last_walk: Time,
    next_id: ContentId,
}

#[derive(Default)]
struct KnownFile {
    id: ContentId,
    /// The size, mtime and ctime when last seen. They differ once someone else changes the file.
    stamp: (u64, Time, Time),
    /// Every name that the file was seen under. Some may belong to other files by now.
    names: BTreeSet<PathBuf>,
    has_listed_names: bool,
    /// Reset when someone else changes the file, since that may have given it another name.
    was_searched: bool,
}

impl FileTable {
    pub fn new(next_id: ContentId) -> Self {
        Self { known: HashMap::new(), linked: HashMap::new(), last_walk: 0, next_id }
    }

    pub fn new_id(&mut self) -> ContentId {
        self.next_id += 1;
        self.next_id - 1
    }

    /// Reads a path's status, and gives a file there the id of its contents. `known_ids` has the
    /// ids of the files that the box has just changed, whose stamps are expected to differ.
    pub fn identify(
        &mut self,
        path: &Path,
        known_ids: &HashMap<FileKey, ContentId>,
    ) -> io::Result<Status> {
        let mut status = Status::of(path)?;
        let Node::File { version, .. } = &mut status.node else { return Ok(status) };
        let stamp = (version.size, version.modified, status.changed);
        let unchanged = self.known.get(&status.key).filter(|known| known.stamp == stamp);
        let id = known_ids.get(&status.key).copied().or(unchanged.map(|known| known.id));
        version.id = id.unwrap_or_else(|| self.new_id());
        let known = self.known.entry(status.key).or_default();
        (known.id, known.stamp) = (version.id, stamp);
        if id.is_none() {
            (known.has_listed_names, known.was_searched) = (false, false);
        }
        known.names.insert(path.to_owned());
        Ok(status)
    }

    pub fn names(&self, key: FileKey) -> impl Iterator<Item = &PathBuf> {
        self.known.get(&key).into_iter().flat_map(|known| &known.names)
    }

    /// Forgets the file along with its last name, because its inode number can then be reused.
    pub fn forget_name(&mut self, key: FileKey, path: &Path) {
        let is_last = |known: &mut KnownFile| known.names.remove(path) && known.names.is_empty();
        if self.known.get_mut(&key).is_some_and(is_last) {
            self.known.remove(&key);
        }
    }

    /// Like `other_names` on the first call for a file. Later calls return only one name, which is
    /// enough to follow the file, so that removing many hard links takes linear time.
    pub fn surviving_names(
        &mut self,
        path: &Path,
        file: &Status,
        roots: &[PathBuf],
    ) -> io::Result<BTreeSet<PathBuf>> {
        let known = self.known.get_mut(&file.key);
        if !known.is_some_and(|known| std::mem::replace(&mut known.has_listed_names, true)) {
            return self.other_names(path, file, roots);
        }
        let other =
            self.names(file.key).find(|name| *name != path && disk::key(name) == Some(file.key));
        Ok(other.into_iter().cloned().collect())
    }

    /// The file's other hard links below `roots`. No system call lists them, so this may walk the
    /// project. One walk serves for all files that have not changed since.
    pub fn other_names(
        &mut self,
        path: &Path,
        file: &Status,
        roots: &[PathBuf],
    ) -> io::Result<BTreeSet<PathBuf>> {
        let is_other = |name: &&PathBuf| *name != path && disk::key(name) == Some(file.key);
        let mut names: BTreeSet<_> = self.names(file.key).filter(is_other).cloned().collect();
        if names.len() as u64 + 1 < file.links {
            let known = self.known.get_mut(&file.key);
            let is_first = known.is_none_or(|it| !std::mem::replace(&mut it.was_searched, true));
            if is_first && file.changed + disk::CLOCK_LAG >= self.last_walk {
                let began = disk::now();
                (self.linked, self.last_walk) = (find_linked(roots)?, began);
            }
            let found = self.linked.get(&file.key).into_iter().flatten();
            names.extend(found.filter(is_other).cloned());
        }
        Ok(names)
    }
}

fn find_linked(roots: &[PathBuf]) -> io::Result<HashMap<FileKey, Vec<PathBuf>>> {
    let mut linked = HashMap::<_, Vec<_>>::new();
    for root in roots {
        disk::walk(root, |path, status| {
            if status.links > 1 && status.node.version().is_some() {
                linked.entry(status.key).or_default().push(path.to_owned());
            }
            !DEPENDENCY_TREES.iter().any(|name| path.ends_with(name))
        })?;
    }
    Ok(linked)
}
