//! The steps by which a change to a protected file is held, and does not reach the host.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self, FileType, OFlags};
use rustix::io::Errno;

use super::names;
use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::outcome::{Halt, Outcome};
use crate::workspace::filtered::policy::{Entry, HeldFolder, HeldSecret};
use crate::workspace::filtered::server::Mutation;
use crate::workspace::filtered::state::{Directory, State};

/// A removal that is to be held.
pub struct Removal {
    pub secret: Option<HeldSecret>,
}

/// Checks that one more path may be held. Returns the folder, and a name in it for the path's
/// version.
fn reserve(mutation: &mut Mutation, path: &Path) -> Outcome<(Arc<HeldFolder>, String)> {
    let root = mutation.policy.trees()[mutation.policy.tree_at(path)?].root().to_owned();
    let name = mutation.policy.held_mut().new_name(&root, path)?;
    if let Some(folder) = mutation.policy.held().folder() {
        return Ok((folder, name));
    }
    let location = mutation.policy.held().location().to_owned();
    let folder = Arc::new(mutation.unlocked(|| HeldFolder::create(&location))?);
    mutation.policy.held_mut().set_folder(Some(folder.clone()));
    // The next review removes the folder, even if this request ends up holding nothing.
    mutation.policy.set_holds_changes();
    Ok((folder, name))
}

/// Has `write` make a version of `paths[0]`, without the state lock, and then confirms the checks
/// of all `paths`. Returns the version's name, and what `write` returned.
pub fn new_version<T>(
    mutation: &mut Mutation,
    paths: &[&Path],
    write: impl FnOnce(&OwnedFd, &str) -> Outcome<T>,
) -> Outcome<(String, T)> {
    let (folder, name) = reserve(mutation, paths[0])?;
    let written = mutation.unlocked(|| write(&folder.opened, &name));
    let confirmed = written.and_then(|it| mutation.confirm(paths).map(|()| (name.clone(), it)));
    confirmed.inspect_err(|_| mutation.policy.held_mut().discard(name))
}

/// Makes a new version of `path` with these contents and the entry's mode.
fn write_version(
    mutation: &mut Mutation,
    entry: &Entry,
    contents: &[u8],
    path: &Path,
) -> Outcome<String> {
    let write = |folder: &OwnedFd, name: &str| {
        let mut file = disk::create(folder, name, disk::permissions(entry.stat.mode, false))?;
        Ok(file.write_all(contents)?)
    };
    Ok(new_version(mutation, &[path, &entry.path], write)?.0)
}

/// Copies an entry to a new version of `path`.
fn copy_to_version(
    mutation: &mut Mutation,
    entry: &Entry,
    source: &OwnedFd,
    path: &Path,
) -> Outcome<String> {
    if let Some(own) = mutation.policy.own().contents(entry.stat.identity).map(<[u8]>::to_vec) {
        return write_version(mutation, entry, &own, path);
    }
    let copy = |folder: &OwnedFd, name: &str| match entry.stat.kind() {
        FileType::Symlink => Ok(fs::symlinkat(fs::readlinkat(source, "", [])?, folder, name)?),
        FileType::RegularFile => {
            let mut original = File::open(disk::proc_path(source))?;
            let mut copy = disk::create(folder, name, disk::permissions(entry.stat.mode, false))?;
            std::io::copy(&mut original, &mut copy)?;
            Ok(copy.set_modified(original.metadata()?.modified()?)?)
        }
        _ => Err(Errno::ROFS.into()),
    };
    Ok(new_version(mutation, &[path, &entry.path], copy)?.0)
}

/// Gives the box a copy of a protected file, or of a stand-in, before the box changes that file.
pub fn copy_up(
    mutation: &mut Mutation,
    id: NodeId,
    reached: (Entry, OwnedFd),
) -> Outcome<(Entry, OwnedFd)> {
    let (entry, source) = &reached;
    let State { stand_ins, policy, .. } = &mut **mutation;
    if let Some(stand_in) = stand_ins.editable(policy, entry)? {
        let secret = secret_of(mutation, entry)?;
        let file = write_version(mutation, entry, &stand_in.bytes(), &entry.path)?;
        mutation.policy.hold(&entry.path, Some(file), secret);
    } else if entry.is_held || entry.stat.is_directory() || !policy.holds(entry) {
        return Ok(reached);
    } else if mutation.may_be_a_draft(id) {
        return Err(Halt::Soon);
    } else {
        let file = copy_to_version(mutation, entry, source, &entry.path)?;
        mutation.policy.hold(&entry.path, Some(file), None);
    }
    // If the host has edited the file during the copy, the review must see that as a conflict.
    mutation.policy.held_mut().set_base(&entry.path, Some(entry.stat));
    follow_copy(mutation, id, &entry.stat, &entry.path)?;
    mutation.reach(id, OFlags::PATH)
}

/// Passes the kernel's id for a file, and the box's handles on it, to its held copy.
fn follow_copy(state: &mut State, id: NodeId, original: &Stat, path: &Path) -> Outcome<()> {
    let copy = state.policy.open_path(path, OFlags::PATH)?;
    let stat = Stat::of(&copy)?;
    if let Some(node) =
        state.inodes.get(id).ok().filter(|it| it.stat().identity == original.identity)
    {
        for handle in node.handles() {
            state.files.redirect(*handle, stat.identity, &copy);
        }
        state.inodes.rebind(id, stat);
        state.pins.remove(id);
    }
    state.feed.invalidate_attributes(id);
    Ok(())
}

/// `None` if this entry is to be removed from the disk. A directory's removal is held if all that
/// is left in it on the disk is what the box has removed.
pub fn plan_removal(mutation: &mut Mutation, entry: &Entry) -> Outcome<Option<Removal>> {
    let State { policy, stand_ins, .. } = &mut **mutation;
    let (held, git, path) = (policy.held(), stand_ins.git(), &entry.path);
    if entry.stat.is_directory() {
        if !entry.is_held && !held.has_any_below(path) {
            return Ok(None);
        }
        let listed = disk::list(policy.open_path(path, OFlags::PATH)?)?;
        if !listed.iter().all(|(name, _)| held.contains(&path.join(name)))
            || held.below(path).any(|(_, change)| change.file.is_some())
        {
            return Err(Errno::NOTEMPTY.into());
        }
    } else if !policy.holds(entry) {
        // Git replaces a file by removing it first. It may do that to a hidden file that it tracks.
        let is_open_to_git = entry.is_hidden()
            && policy.trees()[entry.tree].writable
            && !entry.lineage.is_secret()
            && !entry.lineage.in_git_storage
            && !entry.stat.is_link();
        if !(is_open_to_git
            && (git.tracks_any(policy, path)? || git.known_blob(policy, path)?.is_some()))
        {
            return Ok(None);
        }
    }
    let secret = secret_of(mutation, entry)?;
    reserve(mutation, path)?;
    mutation.confirm(&[path])?;
    Ok(Some(Removal { secret }))
}

/// `None` unless the entry is a hidden file.
fn secret_of(state: &mut State, entry: &Entry) -> Outcome<Option<HeldSecret>> {
    let (State { policy, stand_ins, .. }, path) = (state, &entry.path);
    if !(entry.is_hidden() && entry.stat.is_file()) {
        return Ok(None);
    }
    let (stand_in, git) = (stand_ins.editable(policy, entry)?, stand_ins.git());
    let tracked = git.tracked(policy, path)?;
    let was_conflicted = tracked.as_ref().is_some_and(|it| it.is_conflicted);
    let indexed = tracked.and_then(|it| it.stat.map(|_| it.object));
    let blob = git.known_blob(policy, path)?.or(indexed).unwrap_or_default();
    Ok(Some(HeldSecret { blob, was_conflicted, stand_in }))
}

/// Renames a file to a path that is held. The caller has checked both ends.
pub fn rename_to_held(
    mutation: &mut Mutation,
    (from, entry): (&Directory, &Entry),
    (to, name): (&Directory, &OsStr),
    replaced: Option<&Entry>,
) -> Outcome<()> {
    let (path, source) =
        (to.scope.path.join(name), mutation.policy.open_path(&entry.path, OFlags::PATH)?);
    let removal = plan_removal(mutation, entry)?;
    let mut secret = replaced.map(|replaced| secret_of(mutation, replaced)).transpose()?.flatten();
    let mut file = Some(copy_to_version(mutation, entry, &source, &path)?);
    let mut update = |state: &mut State| {
        if let Some(replaced) = replaced {
            names::release_name(state, to.id, replaced);
        }
        state.policy.hold(&path, file.take(), secret.take());
        state.policy.own_mut().remove(entry.stat.identity);
        let Some(id) = state.inodes.detach(from.id, entry.name()) else { return Ok(()) };
        state.inodes.detach(to.id, name);
        state.inodes.attach(to.id, name, id);
        state.feed.invalidate_attributes(id);
        // A file with other names stays what it is under those names.
        if entry.stat.links < 2 { follow_copy(state, id, &entry.stat, &path) } else { Ok(()) }
    };
    let outcome = match removal {
        Some(removal) => {
            mutation.policy.hold(&entry.path, None, removal.secret);
            update(mutation)
        }
        None => names::unlink(mutation, from, entry, update),
    };
    if let Some(unused) = file {
        mutation.policy.held_mut().discard(unused);
    }
    outcome
}
