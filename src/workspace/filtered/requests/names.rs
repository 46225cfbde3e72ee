//! Requests that create or remove a name.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, OFlags};
use rustix::io::{Errno, Result};

use super::lookup::{self, EntryReply};
use super::{held, repositories};
use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::outcome::Outcome;
use crate::workspace::filtered::policy::{Admitted, Entry, New, is_worktree_git_directory};
use crate::workspace::filtered::server::Mutation;
use crate::workspace::filtered::state::{Directory, State};
use crate::workspace::{Access, Action};

/// An entry whose name is about to go. If its file has other names, it comes with a descriptor.
pub(super) type Leaving = (Entry, Option<OwnedFd>);

/// `create` gets the directory and the name to use, and must fail if that name exists. `then` gets
/// what it returned, before any other request can see the new file.
pub(super) fn make<F, T>(
    mutation: &mut Mutation,
    (parent, name): (NodeId, &OsStr),
    new: New,
    create: impl FnOnce(&OwnedFd, &OsStr) -> Result<(F, Stat)>,
    then: impl FnOnce(&mut State, EntryReply, Entry, F) -> Outcome<T>,
) -> Outcome<T> {
    let directory = mutation.enter(parent)?;
    let admitted = mutation.admit(&directory.scope, name, new)?;
    let path = directory.scope.path.join(name);
    let register = |state: &mut State, (made, stat): (F, Stat)| {
        // Within one tick of the clock, a new file can have the identity of a file that is gone.
        state.inodes.retire(stat.identity);
        state.policy.note_created(&stat, admitted);
        let is_for_worktree =
            directory.scope.lineage.in_git_storage && is_worktree_git_directory(&path);
        if new == New::Directory && (name == ".git" || is_for_worktree) {
            let opened = disk::open(&directory.opened, name, OFlags::PATH)?;
            state.policy.add_git_directory(directory.scope.tree, path.clone());
            state.feed.watch_git_directory(opened);
        }
        let entry = state.judge(&directory.scope, name, stat);
        if new == New::Directory && !entry.is_held && state.policy.holds(&entry) {
            state.policy.held_mut().add_new_directory(entry.path.clone());
        }
        let reply = introduce_new(state, parent, &entry);
        let outcome = then(state, reply, entry, made);
        // A held name raises no event.
        let own = (admitted != Admitted::Held).then_some((parent, name));
        state.skip_own_events(own.as_slice());
        outcome
    };
    if admitted == Admitted::Held {
        if mutation.policy.stat_path(&path).is_some() {
            return Err(Errno::EXIST.into());
        }
        let (file, made) = held::new_version(mutation, &[&path], |folder, file| {
            Ok(create(folder, file.as_ref())?)
        })?;
        mutation.policy.hold(&path, Some(file), None);
        return register(mutation, made);
    }
    repositories::admit_marker(mutation, &directory, name)?;
    mutation.change_name(Action::Create(&path), |state| {
        let made = create(&directory.opened, name)?;
        state.stand_ins.remove_hidden(&path);
        register(state, made)
    })
}

/// The request has acted, and so cannot halt for git. The kernel never caches the metadata of a
/// file that has a stand-in, so its next `stat` gets the right size.
fn introduce_new(state: &mut State, parent: NodeId, entry: &Entry) -> EntryReply {
    let shown = state.stand_ins.shown_stat(&state.policy, entry).unwrap_or(entry.stat);
    lookup::introduce(state, parent, entry, shown)
}

/// For `mknod`, `mkdir` and `symlink`. `target` is that of a link.
pub fn make_node(
    mutation: &mut Mutation,
    parent: NodeId,
    name: &OsStr,
    mode: u32,
    target: &Path,
) -> Outcome<EntryReply> {
    let kind = FileType::from_raw_mode(mode);
    let (new, permissions) = (New::of(kind, target), disk::permissions(mode, kind.is_dir()));
    let path = mutation.enter(parent)?.scope.path.join(name);
    if kind.is_dir() && mutation.policy.held_mut().restore_directory(&path)? {
        return mutation.complete(|state| lookup::look_up(state, parent, name));
    }
    let create = |directory: &OwnedFd, name: &OsStr| {
        match kind {
            FileType::Directory => fs::mkdirat(directory, name, permissions),
            FileType::Symlink => fs::symlinkat(target, directory, name),
            FileType::RegularFile | FileType::Fifo | FileType::Socket => {
                fs::mknodat(directory, name, kind, permissions, 0)
            }
            _ => Err(Errno::PERM),
        }?;
        Ok(((), Stat::at(directory, name)?))
    };
    make(mutation, (parent, name), new, create, |_, reply, _, ()| Ok(reply))
}

pub fn link(
    mutation: &mut Mutation,
    id: NodeId,
    parent: NodeId,
    name: &OsStr,
) -> Outcome<EntryReply> {
    let (source, opened) = mutation.reach_vetted(id)?;
    let directory = mutation.enter(parent)?;
    let (policy, to) = (&mutation.policy, directory.scope.path.join(name));
    if source.is_held || policy.holds(&source) {
        return Err(Errno::PERM.into());
    }
    policy.may_change(&source)?;
    // If either name has a rule, the other name would escape it. Programs then copy or rename.
    let is_plain = source.access() == Access::Visible && !policy.own().contains(&source.stat);
    if !is_plain || policy.lineage_in(&directory.scope, &to, false).1.access() != Access::Visible {
        return Err(Errno::PERM.into());
    }
    let target = source.stat.is_link().then(|| disk::link_target(&opened, "")).transpose()?;
    let new = target.as_deref().map_or(New::File, New::Link);
    if mutation.admit(&directory.scope, name, new)? == Admitted::Held {
        return Err(Errno::PERM.into());
    }
    repositories::admit_marker(mutation, &directory, name)?;
    super::shared_inodes::prepare_move(mutation, &source, &to)?;
    mutation.change_name(Action::Link { from: &source.path, to: &to }, |state| {
        let from = disk::proc_path(&opened);
        fs::linkat(fs::CWD, from, &directory.opened, name, AtFlags::SYMLINK_FOLLOW)?;
        let stat = state.policy.keep_vetted(&source.stat, &opened)?;
        let entry = state.judge(&directory.scope, name, stat);
        let reply = introduce_new(state, parent, &entry);
        state.skip_own_events(&[(parent, name)]);
        Ok(reply)
    })
}

pub(super) fn find_to_change(
    state: &mut State,
    parent: NodeId,
    name: &OsStr,
) -> Outcome<(Directory, Option<Leaving>)> {
    let directory = state.enter(parent)?;
    let Some(entry) = state.find(&directory, name)? else { return Ok((directory, None)) };
    state.policy.require_vetted(&entry)?;
    let has_others = entry.stat.links > 1 && !entry.stat.is_directory();
    let opened =
        has_others.then(|| disk::open(&directory.opened, name, OFlags::PATH)).transpose()?;
    Ok((directory, Some((entry, opened))))
}

/// Follows the removal of one name of a file, which has changed the file's change time.
pub(super) fn keep_vetted(state: &mut State, (entry, opened): &Leaving) {
    if let Some(opened) = opened {
        _ = state.policy.keep_vetted(&entry.stat, opened);
    }
}

pub fn remove(
    mutation: &mut Mutation,
    parent: NodeId,
    name: &OsStr,
    flags: AtFlags,
) -> Outcome<()> {
    let (directory, found) = find_to_change(mutation, parent, name)?;
    let leaving = found.ok_or(Errno::NOENT)?;
    let entry = &leaving.0;
    if flags.contains(AtFlags::REMOVEDIR) != entry.stat.is_directory() {
        return Err(if entry.stat.is_directory() { Errno::ISDIR } else { Errno::NOTDIR }.into());
    }
    if let Some(removal) = held::plan_removal(mutation, entry)? {
        mutation.policy.hold(&entry.path, None, removal.secret);
        release_name(mutation, parent, entry);
        // The directory is still on the disk and may come back, but the kernel has marked its id as
        // dead.
        if entry.stat.is_directory() {
            mutation.inodes.retire(entry.stat.identity);
        }
        return Ok(());
    }
    if !mutation.policy.is_removable_pointer(&directory.scope, entry) {
        mutation.policy.may_remove(&directory.scope, entry)?;
    }
    unlink(mutation, &directory, entry, |state| {
        keep_vetted(state, &leaving);
        release_name(state, parent, entry);
        Ok(())
    })
}

/// Removes an entry from the disk. `update` brings the tables up to date.
pub(super) fn unlink(
    mutation: &mut Mutation,
    directory: &Directory,
    entry: &Entry,
    update: impl FnOnce(&mut State) -> Outcome<()>,
) -> Outcome<()> {
    let flags = if entry.stat.is_directory() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    mutation.change_name(Action::Replace(&entry.path), |state| {
        fs::unlinkat(&directory.opened, entry.name(), flags)?;
        update(state)?;
        state.skip_own_events(&[(directory.id, entry.name())]);
        Ok(())
    })
}

/// Updates the tables once the box has removed or replaced this entry.
pub(super) fn release_name(state: &mut State, parent: NodeId, entry: &Entry) {
    let id = state.inodes.detach(parent, entry.name());
    if let Some(id) = id {
        // A pin would keep the file's space on the disk, and the name is now the next file's.
        state.pins.remove(id);
        state.inodes.set_removed(id, entry.stat.is_directory() || entry.stat.links < 2);
    }
    if !id.is_some_and(|id| state.inodes.is_open(id)) {
        state.policy.own_mut().remove(entry.stat.identity);
    }
    state.policy.note_removed(entry);
}
