//! Finishes records: at a turn's end, and after a kill.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use super::disk::{self, Status};
use super::git::refs::{self, RefFiles};
use super::git::{GitFile, Scratch, index};
use super::history::History;
use super::record::{Change, ContentId, Hash, Node, Record, RefChange};
use crate::base::host::git::Git;

/// A hash lets undo recognise a file that was saved again with the same contents, as `git stash pop`
/// does. Larger files, and those past the total, are known by their size and time alone.
const MAX_HASHED_FILE_BYTES: u64 = 1 << 20;
const MAX_HASHED_BYTES: u64 = 32 << 20;

/// Hashes the files that the box wrote, if they are still unchanged on the disk.
pub fn hash_new_files(history: &History, record: &mut Record) {
    let old: BTreeSet<_> = record.changes.iter().filter_map(|change| change.before.id()).collect();
    let (mut room, mut hashes) = (MAX_HASHED_BYTES, HashMap::<ContentId, Hash>::new());
    for Change { path, before, after } in &record.changes {
        let Some(version) = after.version().filter(|it| !old.contains(&it.id)) else { continue };
        let is_there = || Status::of(path).is_ok_and(|status| status.is_still(after));
        let copy = history.copy_of(version.id);
        if record.is_mergeable(path) && !copy.exists() && is_there() {
            _ = disk::copy_out(path, &copy);
        }
        let cost = disk::footprint(version.size);
        if version.hash.is_some()
            || cost > MAX_HASHED_FILE_BYTES.min(room)
            || record.is_git_object(path)
        {
            continue;
        }
        room -= cost;
        let Some(hash) = disk::hash(path).ok().filter(|_| is_there()) else { continue };
        hashes.insert(version.id, hash);
        // The box may have written the same contents again.
        if let Some(earlier) = before.version().filter(|it| it.size == version.size)
            && disk::hash(&history.copy_of(earlier.id)).is_ok_and(|it| it == hash)
        {
            hashes.insert(earlier.id, hash);
        }
    }
    for node in record.changes.iter_mut().flat_map(|it| [&mut it.before, &mut it.after]) {
        if let Node::File { version, .. } = node {
            version.hash = hashes.get(&version.id).copied().or(version.hash);
        }
    }
}

/// Whether undo would have nothing to take back. `git status`, for one, rewrites the index.
pub fn has_no_effect(history: &History, git: &Git, record: &Record) -> bool {
    let mut indexes = Vec::new();
    for change in &record.changes {
        let is_new = change.before == Node::Absent;
        match record.git_file(&change.path) {
            // Replacing a hard link with an identical file is a change, since it breaks the link.
            _ if change.is_noop() && !breaks_hard_link(record, change) => {}
            Some((_, GitFile::Object)) if is_new => {}
            Some((_, GitFile::Other(inner)))
                if is_new && change.after.is_directory() && inner.starts_with("objects") => {}
            Some((directory, GitFile::Index)) => indexes.push((directory, change)),
            _ => return false,
        }
    }
    indexes.into_iter().all(|(directory, change)| {
        let entries = |scratch: &Scratch, node: &Node| {
            index::entries(scratch, Some(&history.read_copy(node)?)).ok()
        };
        Scratch::new(git, directory, &history.folder(record.number)).is_ok_and(|scratch| {
            let before = entries(&scratch, &change.before);
            before.is_some() && before == entries(&scratch, &change.after)
        })
    })
}

fn breaks_hard_link(record: &Record, change: &Change) -> bool {
    let inode = |node: &Node| node.version().map(|it| it.inode);
    // A larger record is not worth searching, and is simply kept.
    const MAX_SEARCHED: usize = 1000;
    inode(&change.before) != inode(&change.after)
        && (record.changes.len() > MAX_SEARCHED
            || record.changes.iter().any(|other| other.after.id() == change.before.id()))
}

/// Reads the outcome of each pending change from the disk.
pub fn resolve_pending(history: &History, record: &mut Record) {
    let versions = record.changes.iter().flat_map(|it| [it.before.version(), it.after.version()]);
    let mut ids: HashMap<_, _> = versions.flatten().map(|it| (it.stamp(), it.id)).collect();
    let (mut next_id, mut resolved) = (record.next_id(), Vec::new());
    for change in &mut record.changes {
        let Node::Pending { until } = change.after else { continue };
        let is_box_work = |now: &Status| now.changed <= until || now.node.is_directory();
        let now = Status::of(&change.path).ok().filter(is_box_work);
        change.after = now.map_or(Node::Unknown, |now| now.node);
        if let Node::File { version, .. } = &mut change.after {
            version.id = *ids.entry(version.stamp()).or_insert(next_id);
            next_id += 1;
        }
        if change.after != Node::Unknown {
            resolved.push(change.path.clone());
        }
    }
    for change in ref_changes(history, record, &resolved) {
        let is_same = |it: &&mut RefChange| {
            (&it.git_directory, &it.name) == (&change.git_directory, &change.name)
        };
        match record.refs.iter_mut().rfind(is_same) {
            Some(known) => known.after = change.after,
            None => record.refs.push(change),
        }
    }
}

/// How the refs that `paths` affect have changed between the record's start and now.
pub fn ref_changes(history: &History, record: &Record, paths: &[PathBuf]) -> Vec<RefChange> {
    let mut all = Vec::new();
    let by_path = record.by_path();
    let recorded = refs::affected_by(record, by_path.keys().copied());
    let at_start = |path: &Path| match by_path.get(path).map(|changes| changes[0]) {
        Some(change) if change.before.id() != change.after.id() => {
            history.read_copy(&change.before)
        }
        _ => disk::read(path),
    };
    for directory in refs::affected_by(record, paths.iter().map(PathBuf::as_path)).keys() {
        let names = &recorded[directory];
        let before = RefFiles::read(directory, names, at_start);
        let changes = before.changes_to(&RefFiles::read(directory, names, disk::read));
        let has_packed = paths.contains(&directory.join(refs::PACKED_REFS));
        let given: BTreeSet<_> = paths.iter().collect();
        let is_wanted = |it: &RefChange| has_packed || given.contains(&directory.join(&it.name));
        all.extend(changes.into_iter().filter(is_wanted));
    }
    all
}

/// Seals the records whose process has died, before the project changes any further.
pub fn recover(history: &History, git: &Git) -> io::Result<()> {
    for (number, _) in history.headers()?.into_iter().filter(|(_, it)| !it.is_sealed) {
        let Some(_lock) = history.lock_if_abandoned(number) else { continue };
        let Some(mut record) = history.load(number)? else { continue };
        resolve_pending(history, &mut record);
        drop_links_to_live_files(history, &record);
        seal(history, git, &mut record)?;
    }
    Ok(())
}

/// Drops backups that are hard links to live files, as a kill just before a removal leaves them.
fn drop_links_to_live_files(history: &History, record: &Record) {
    for change in record.changes.iter().filter(|it| it.before.id() == it.after.id()) {
        let Some(copy) = change.before.id().map(|id| history.copy_of(id)) else { continue };
        if disk::key(&copy) == disk::key(&change.path) {
            _ = std::fs::remove_file(&copy);
        }
    }
}

/// Writes a record for good, or removes it if it has nothing to take back. Returns whether it stays.
pub fn seal(history: &History, git: &Git, record: &mut Record) -> io::Result<bool> {
    hash_new_files(history, record);
    if record.header.kind.reverses().is_none() && has_no_effect(history, git, record) {
        return history.remove(record.number).map(|()| false);
    }
    record.header.is_sealed = true;
    history.save(record).map(|_| true)
}
