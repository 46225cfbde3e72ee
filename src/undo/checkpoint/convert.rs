//! Turns the differences between two snapshots into a record.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::objects::Objects;
use super::snapshot::{self, Content, Difference, Side, Snapshot};
use crate::base::config::sha256;
use crate::base::host::git::Git;
use crate::undo::history::History;
use crate::undo::record::{CONTENT_ID_BITS, Change, Header, Node, Record, Version};
use crate::undo::{areas, disk, seal};

/// Adds a record to the history, unless it would have nothing to take back.
pub fn add_record(
    history: &History,
    git: &Git,
    header: Header,
    (before, after): (&Snapshot, &Snapshot),
    roots: &[PathBuf],
) -> io::Result<Option<Record>> {
    let mut differences = before.differences(after, roots);
    if differences.is_empty() {
        return Ok(None);
    }
    add_other_names(&mut differences, before, after);
    let (number, _live) = history.new_folder()?;
    let write = || {
        let mut record = record(history, number, header, &differences)?;
        let folders: BTreeSet<_> =
            differences.iter().flat_map(|it| it.path.ancestors().skip(1)).collect();
        let is_git_path = |folder: &&Path| {
            [before, after]
                .iter()
                .any(|it| areas::is_git_directory(folder, |name| it.has(folder, name)))
        };
        record.git_directories = folders.into_iter().filter(is_git_path).map(Into::into).collect();
        let paths: Vec<_> = differences.iter().map(|it| it.path.clone()).collect();
        record.refs = seal::ref_changes(history, &record, &paths);
        Ok(seal::seal(history, git, &mut record)?.then_some(record))
    };
    write().inspect_err(|_| _ = history.remove(number))
}

/// Adds the unchanged hard links of changed files, so that undo can link a restored name to them.
fn add_other_names(differences: &mut Vec<Difference>, before: &Snapshot, after: &Snapshot) {
    let identity = |(node, stamp): Side| Some((node, stamp?.inode));
    let changed: HashSet<_> = differences.iter().filter_map(|it| identity(it.before)).collect();
    for (directory, listing) in &after.0 {
        for entry in listing {
            let side = (entry.node, entry.stamp);
            let earlier = || snapshot::find(before.0.get(directory)?, &entry.name);
            if identity(side).is_some_and(|it| changed.contains(&it))
                && earlier().is_some_and(|earlier| earlier.node == entry.node)
            {
                let path = directory.join(&entry.name);
                differences.push(Difference { path, before: side, after: side });
            }
        }
    }
}

/// Builds a record, and links each earlier version's contents into the record's folder.
pub fn record(
    history: &History,
    number: u64,
    header: Header,
    differences: &[Difference],
) -> io::Result<Record> {
    let objects = Objects::open(history)?;
    let changes = changes(&objects, number, differences);
    for (change, difference) in changes.iter().zip(differences) {
        if let Some((id, content)) = change.before.id().zip(difference.before.0.content()) {
            let (object, copy) = (objects.path(content), history.copy_of(id));
            if !copy.exists() {
                disk::unless_missing(
                    fs::hard_link(&object, &copy).or_else(|_| disk::copy_out(&object, &copy)),
                )?;
            }
        }
    }
    Ok(Record { number, header, changes, ..Record::default() })
}

pub fn changes(objects: &Objects, number: u64, differences: &[Difference]) -> Vec<Change> {
    let (mut ids, mut next_id) = (HashMap::new(), number << CONTENT_ID_BITS);
    let mut node = |path: &Path, (node, stamp): Side| {
        let (size, modified, hash, mode) = match node {
            snapshot::Node::File { content, mode } => {
                let modified = stamp.map_or_else(disk::now, |it| it.modified);
                (content.size, modified, Some(content.hash), mode)
            }
            snapshot::Node::TooLarge { size, modified, mode } => (size, modified, None, mode),
            snapshot::Node::Unsaved { size: size @ 1.., modified } => (size, modified, None, 0o600),
            snapshot::Node::Link { target } => return link(objects, path, target),
            snapshot::Node::Directory { mode } => return Node::Directory { mode },
            snapshot::Node::Absent => return Node::Absent,
            snapshot::Node::Unsaved { .. } | snapshot::Node::Excluded => return Node::Unknown,
        };
        next_id += 1;
        let inode = stamp.map_or(0, |it| it.inode);
        let id =
            stamp.map_or(next_id, |_| *ids.entry((inode, size, modified, hash)).or_insert(next_id));
        Node::File { version: Version { id, inode, size, modified, hash }, mode }
    };
    let change = |Difference { path, before, after }: &Difference| Change {
        path: path.clone(),
        before: node(path, *before),
        after: node(path, *after),
    };
    differences.iter().map(change).collect()
}

fn link(objects: &Objects, path: &Path, target: Content) -> Node {
    let on_disk = fs::read_link(path).map(|target| target.into_os_string().into_vec());
    let candidates = [fs::read(objects.path(target)), on_disk];
    let found = candidates.into_iter().flatten().find(|it| sha256(it) == target.hash);
    found.map_or(Node::Unknown, |bytes| Node::Link { target: OsString::from_vec(bytes).into() })
}
