//! Renames. A move must leave every rule as strong as it was, for the entry and all below it.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{self, OFlags, RenameFlags};
use rustix::io::Errno;

use super::{git_config, held, names, repositories, shared_inodes};
use crate::secrets::names::is_temporary;
use crate::workspace::filtered::disk::{self, Identity, Stat, Time};
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::outcome::{Halt, Outcome};
use crate::workspace::filtered::policy::git_config::is_config;
use crate::workspace::filtered::policy::{Admitted, Entry, New, Scope, is_repository};
use crate::workspace::filtered::server::Mutation;
use crate::workspace::filtered::state::{Directory, State};
use crate::workspace::rules::Lineage;
use crate::workspace::{Access, Action};

/// Deeper trees are not moved, so that the walk through a tree has a bound.
const MAX_DEPTH: usize = 128;

/// What the checks of one rename have found so far.
#[derive(Default)]
struct Move {
    depth: usize,
    /// What gets a hidden name and so becomes the box's own, with the contents of each file.
    adopted: Vec<(Identity, Option<Vec<u8>>, Lineage)>,
    adopted_bytes: usize,
    /// The box's own files that get an ordinary name.
    released: Vec<Stat>,
    /// The new path of each directory, and when its entries last changed.
    directories: Vec<(PathBuf, Time)>,
    /// Something that moves is held, at either end, and so cannot be renamed on the disk.
    needs_copy: bool,
}

type From<'a> = (&'a Scope, &'a OwnedFd);
type To<'a> = (&'a Scope, &'a OsStr);

pub fn rename(
    mutation: &mut Mutation,
    (parent, name): (NodeId, &OsStr),
    (new_parent, new_name): (NodeId, &OsStr),
    flags: RenameFlags,
) -> Outcome<()> {
    let (to, replaced) = names::find_to_change(mutation, new_parent, new_name)?;
    let (from, found) = names::find_to_change(mutation, parent, name)?;
    let leaving = found.ok_or(Errno::NOENT)?;
    let (entry, other) = (&leaving.0, replaced.as_ref().map(|(other, _)| other));
    let (is_exchange, new_path) = (flags == RenameFlags::EXCHANGE, to.scope.path.join(new_name));
    if !(flags.is_empty() || is_exchange || flags == RenameFlags::NOREPLACE) {
        return Err(Errno::INVAL.into());
    }
    if mutation.inodes.child(parent, name).is_some_and(|id| mutation.may_be_a_draft(id)) {
        return Err(Halt::Soon);
    }

    // Git saves a file by renaming `NAME.lock` to `NAME`.
    let is_git_save = name.as_bytes().strip_suffix(b".lock") == Some(new_name.as_bytes());
    let lineage = mutation.policy.lineage_in(&to.scope, &new_path, false).1;
    if is_git_save
        && is_config(new_name)
        && (entry.is_own && entry.is_in_git_directory && parent == new_parent && flags.is_empty())
        && lineage.access() == Access::ReadOnly
    {
        return git_config::commit(mutation, &to, entry, new_name);
    }
    if is_git_save && new_name == "index" && to.scope.lineage.is_git_directory {
        let State { stand_ins, policy, .. } = &mut **mutation;
        stand_ins.learn_blobs(policy)?;
    }

    let State { stand_ins, policy, .. } = &mut **mutation;
    // Editors and `sed -i` save a stand-in by renaming a new file over it.
    let is_edit = other.map(|other| stand_ins.editable(policy, other)).transpose()?.flatten();
    let is_edit = is_edit.is_some() && entry.stat.is_file();
    let is_to_held = is_edit || policy.holds_path(to.scope.tree, &new_path, &lineage);
    if is_to_held && !entry.stat.is_directory() && !is_exchange {
        let other_unless_edited = other.filter(|_| !is_edit || flags == RenameFlags::NOREPLACE);
        let to_name = (&*to.scope, new_name);
        admit_move_to_held(mutation, (&from, entry), to_name, other_unless_edited, flags)?;
        return held::rename_to_held(mutation, (&from, entry), (&to, new_name), other);
    }
    if entry.is_held && entry.stat.is_directory() {
        return Err(Errno::XDEV.into());
    }

    let held = mutation.policy.held();
    let needs_copy =
        [&entry.path, &new_path].iter().any(|it| held.contains(it) || held.has_any_below(it));
    let mut moving = Move { needs_copy, ..Move::default() };
    admit_move(mutation, (&from.scope, &from.opened), entry, (&to.scope, new_name), &mut moving)?;
    match other {
        Some(other) if is_exchange => {
            admit_move(mutation, (&to.scope, &to.opened), other, (&from.scope, name), &mut moving)?
        }
        Some(other) => mutation.policy.may_remove(&to.scope, other)?,
        None => repositories::admit_marker(mutation, &to, new_name)?,
    }
    // After `XDEV`, `mv` copies.
    if moving.needs_copy {
        return Err(Errno::XDEV.into());
    }
    let there = shared_inodes::prepare_move(mutation, entry, &new_path);
    if let Some(other) = other.filter(|_| is_exchange) {
        shared_inodes::prepare_move(mutation, other, &entry.path)?;
    }
    there?;
    let action = match is_exchange {
        true => Action::Exchange(&entry.path, &new_path),
        false => Action::Rename { from: &entry.path, to: &new_path },
    };
    mutation.change_name(action, |state| {
        fs::renameat_with(&from.opened, name, &to.opened, new_name, flags)?;
        // The user may have saved a secret in one of the directories since it was checked.
        let has_changed = |(path, before): &(PathBuf, Time)| {
            state.policy.stat_path(path).is_none_or(|stat| stat.modified != *before)
        };
        if moving.directories.iter().any(has_changed) {
            fs::renameat_with(&to.opened, new_name, &from.opened, name, flags)?;
            return Err(Errno::BUSY.into());
        }
        for (identity, contents, lineage) in moving.adopted {
            state.policy.own_mut().add(identity, contents);
            state.policy.note_own_written(identity, &lineage);
        }
        for released in &moving.released {
            state.policy.note_created(released, Admitted::Plainly);
        }
        state.stand_ins.remove_hidden(&new_path);
        let (from, to) = ((parent, &leaving), (new_parent, new_name));
        record_rename(state, from, to, replaced.as_ref(), is_exchange)
    })
}

/// Updates the tables after a rename on the disk.
fn record_rename(
    state: &mut State,
    (parent, leaving): (NodeId, &names::Leaving),
    (new_parent, new_name): (NodeId, &OsStr),
    replaced: Option<&names::Leaving>,
    is_exchange: bool,
) -> Outcome<()> {
    let (entry, name) = (&leaving.0, leaving.0.name());
    names::keep_vetted(state, leaving);
    let moved = state.inodes.detach(parent, name);
    if let Some(replaced) = replaced {
        names::keep_vetted(state, replaced);
        if !is_exchange {
            names::release_name(state, new_parent, &replaced.0);
        } else if let Some(other) = state.inodes.detach(new_parent, new_name) {
            state.inodes.attach(parent, name, other);
        }
    }
    let mut own = vec![(parent, name)];
    if let Some(moved) = moved {
        state.pins.remove(moved);
        state.inodes.attach(new_parent, new_name, moved);
        // The kernel moves the file that it knew by that name, which the host may have replaced.
        if state.inodes.get(moved)?.stat().identity == entry.stat.identity {
            own.push((new_parent, new_name));
        }
    }
    state.skip_own_events(&own);
    Ok(())
}

fn admit_move_to_held(
    state: &mut State,
    (from, entry): (&Directory, &Entry),
    (to, name): To,
    replaced: Option<&Entry>,
    flags: RenameFlags,
) -> Outcome<()> {
    let is_to_hidden = state.policy.lineage_in(to, &to.path.join(name), false).1.is_only_named();
    let errno = match replaced {
        Some(_) if flags == RenameFlags::NOREPLACE => Errno::EXIST,
        Some(replaced) if replaced.stat.is_directory() => Errno::ISDIR,
        // What replaces a hidden file this way was most likely made from its empty stand-in.
        Some(replaced) if replaced.is_hidden() => Errno::ROFS,
        _ if entry.is_hidden() => Errno::BUSY,
        // The user may be saving into this file just now. An editor's draft of a stand-in has a
        // hidden name too, and must be able to take the stand-in's place.
        _ if entry.is_own && !is_to_hidden => Errno::XDEV,
        _ => {
            if !state.policy.holds(entry) {
                state.policy.may_remove(&from.scope, entry)?;
            }
            let target = disk::link_target(state.policy.open_path(&entry.path, OFlags::PATH)?, "");
            let new = match &target {
                Ok(target) => New::Link(target),
                Err(_) if entry.stat.is_link() => return Err(Errno::STALE.into()),
                Err(_) => New::File,
            };
            return state.admit(to, name, new).map(drop);
        }
    };
    Err(errno.into())
}

fn admit_move(
    state: &mut State,
    from: From,
    entry: &Entry,
    (to, name): To,
    moving: &mut Move,
) -> Outcome<()> {
    let path = to.path.join(name);
    let lineage = state.policy.lineage_in(to, &path, entry.stat.is_directory()).1;
    // A repository that the box made moves whole. A `.git` pointer would change its meaning.
    let stays_in_repository = entry.is_own
        && moving.depth > 0
        && entry.access() == Access::ReadOnly
        && entry.lineage.verdict() == lineage.verdict()
        && entry.name() != ".git";
    if !stays_in_repository {
        admit_new_name(state, from, entry, (to, name), lineage, moving)?;
    }
    if !entry.stat.is_directory() || state.policy.fork(entry.tree).is_some() {
        return Ok(());
    }

    let opened = disk::open(from.1, entry.name(), OFlags::DIRECTORY)?;
    let inside = state.policy.scope_at(entry.path.clone(), Some(&entry.stat))?;
    let there = Scope { is_closed: false, ..state.policy.scope_at(path.clone(), None)? };
    let children = disk::list(&opened)?;
    let has = |marker: &str| children.iter().any(|(name, _)| name == marker);
    if !there.lineage.is_git_directory && (inside.lineage.is_git_directory || is_repository(has)) {
        return Err(Errno::BUSY.into());
    }
    moving.directories.push((path, entry.stat.modified));
    moving.depth += 1;
    for (name, _) in &children {
        let Some(stat) = Stat::if_any(&opened, name)? else { continue };
        let child = state.judge_contents(&inside, name, stat)?;
        admit_move(state, (&inside, &opened), &child, (&there, name), moving)?;
    }
    moving.depth -= 1;
    Ok(())
}

fn admit_new_name(
    state: &mut State,
    (from, directory): From,
    entry: &Entry,
    (to, name): To,
    lineage: Lineage,
    moving: &mut Move,
) -> Outcome<()> {
    if entry.is_hidden() || entry.tree != from.tree || moving.depth > MAX_DEPTH {
        return Err(Errno::BUSY.into());
    }
    match state.policy.may_remove(from, entry) {
        _ if state.policy.holds(entry) && !entry.stat.is_directory() => moving.needs_copy = true,
        Err(Halt::Refused(Errno::ROFS)) if moving.depth > 0 => return Err(Errno::BUSY.into()),
        other => other?,
    }
    let target = entry.stat.is_link().then(|| disk::link_target(directory, entry.name()));
    let target = target.transpose()?.unwrap_or_default();
    let new = New::of(entry.stat.kind(), &target);
    match (state.admit(to, name, new)?, lineage.access()) {
        (Admitted::Held, _) => {
            moving.needs_copy = true;
            Ok(())
        }
        // `sed -i` in a folder named `credentials` writes a draft with a hidden name. Nobody but
        // the box knows that name.
        (Admitted::Plainly, Access::Visible) if entry.is_own && is_temporary(entry.name()) => {
            moving.released.push(entry.stat);
            Ok(())
        }
        // The user may be saving into this file just now.
        (Admitted::Plainly, _) if entry.is_own => Err(Errno::XDEV.into()),
        (Admitted::Plainly, Access::Visible) => Ok(()),
        // The file's other hard link would stay writable, or readable.
        _ if new != New::Directory && entry.stat.links > 1 => Err(Errno::XDEV.into()),
        (Admitted::Plainly, _) => Ok(()),
        (Admitted::AsOwn, Access::ReadOnly) => Err(Errno::ROFS.into()),
        (Admitted::AsOwn, _) if entry.is_own && entry.access() == Access::Hidden => {
            // A committed file is not committed at its new path, where later boxes would hide it.
            let contents = state.policy.own().contents(entry.stat.identity).map(<[u8]>::to_vec);
            moving.adopted.push((entry.stat.identity, contents, lineage));
            Ok(())
        }
        (Admitted::AsOwn, _) if entry.is_own => Err(Errno::XDEV.into()),
        (Admitted::AsOwn, _) => {
            let room = state.policy.own().room().saturating_sub(moving.adopted_bytes);
            let read = || disk::read(directory, entry.name(), room);
            let contents = entry.stat.is_file().then(read).transpose()?;
            moving.adopted_bytes += contents.as_ref().map_or(0, Vec::len);
            moving.adopted.push((entry.stat.identity, contents, lineage));
            Ok(())
        }
    }
}
