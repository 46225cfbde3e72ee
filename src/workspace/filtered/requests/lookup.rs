//! Requests that read a name or its metadata.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, OFlags};
use rustix::io::Errno;

use crate::workspace::Access;
use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::filtered::inodes::{Node, NodeId, TOP, is_worth_a_pin};
use crate::workspace::filtered::outcome::{Outcome, catch_refusal};
use crate::workspace::filtered::policy::Entry;
use crate::workspace::filtered::stand_ins::is_git_notes;
use crate::workspace::filtered::state::{CACHED_AS_MISSING, Directory, State};

/// What the kernel is told of a file.
#[derive(Default)]
pub struct EntryReply {
    /// Zero says that there is no such file.
    pub id: NodeId,
    /// The inode that `stat` shows, if it is not the id.
    pub inode: Option<u64>,
    pub stat: Stat,
    /// The kernel may keep this reply until it is invalidated.
    pub is_cacheable: bool,
    /// The kernel must look the name up for each call.
    pub is_pinned: bool,
}

pub fn look_up(state: &mut State, parent: NodeId, name: &OsStr) -> Outcome<EntryReply> {
    if parent == TOP {
        return attributes(state, state.inodes.child(TOP, name).ok_or(Errno::NOENT)?);
    }
    // A program's start asks for many names that are not there, and needs no survey for that.
    if state.policy.is_first_survey_pending()
        && state.inodes.is_root(parent)
        && Stat::if_any(state.open_directory(parent)?, name)?.is_none()
    {
        return Ok(EntryReply::default());
    }
    let directory = state.enter(parent)?;
    let scope = &directory.scope;
    let may_be_synthetic = || {
        name == "info"
            || name == "locked" && scope.lineage.is_git_directory
            || is_git_notes(&scope.path.join(name))
    };
    match state.find(&directory, name)? {
        Some(mut entry) if state.stand_ins.is_listed(&state.policy, scope, &entry)? => {
            let pin = open_pin(state, &directory, &mut entry);
            let shown = state.stand_ins.shown_stat(&state.policy, &entry)?;
            let reply =
                EntryReply { is_pinned: pin.is_some(), ..introduce(state, parent, &entry, shown) };
            if let Some(file) = pin {
                state.pins.add(reply.id, (parent, name.to_owned()), file);
            }
            Ok(watch_directory(state, reply.id, entry).unwrap_or(reply))
        }
        None if may_be_synthetic() => look_up_synthetic(state, &directory, name),
        _ => {
            state.inodes.disown(parent, name);
            let is_cacheable =
                name == CACHED_AS_MISSING && state.feed.is_watched(parent) && !scope.is_closed;
            Ok(EntryReply { is_cacheable, ..EntryReply::default() })
        }
    }
}

/// The kernel may cache a directory only once it is watched, and would else ask about it three more
/// times on its way in. Returns the directory as it is with the watch in place.
fn watch_directory(state: &mut State, id: NodeId, entry: Entry) -> Option<EntryReply> {
    let is_plain = entry.stat.is_directory() && entry.access() == Access::Visible && !entry.is_held;
    (is_plain && !state.feed.is_watched(id)).then_some(())?;
    let stat = Stat::of(state.open_directory(id).ok()?).ok()?;
    Some(describe(state, id, &Entry { stat, ..entry }, stat))
}

/// Opens a file that is worth a pin. `entry` then describes the file that was opened.
fn open_pin(state: &mut State, directory: &Directory, entry: &mut Entry) -> Option<OwnedFd> {
    if !is_worth_a_pin(&entry.stat) || entry.is_own || entry.is_held || directory.scope.is_closed {
        return None;
    }
    let file = disk::open(&directory.opened, entry.name(), OFlags::PATH).ok()?;
    let stat = Stat::of(&file).ok()?;
    if stat.identity != entry.stat.identity {
        *entry = state.judge(&directory.scope, entry.name(), stat);
    }
    is_worth_a_pin(&stat).then_some(file)
}

/// For a name that the disk lacks, and that the view may make up for git.
fn look_up_synthetic(
    state: &mut State,
    directory: &Directory,
    name: &OsStr,
) -> Outcome<EntryReply> {
    if name == "info" && directory.scope.lineage.is_git_directory {
        state.stand_ins.require_info(&state.policy, &directory.scope)?;
    }
    let Some(contents) = synthesize(state, &directory.scope.path.join(name))? else {
        return Ok(EntryReply::default());
    };
    let inode = directory.id.rotate_left(1) ^ u64::from(name == "exclude");
    let stat =
        Stat { size: contents.len() as u64, ..Stat::synthetic(FileType::RegularFile, inode) };
    let id = state.inodes.add_lookup(directory.id, name, stat);
    Ok(EntryReply { id, stat, ..EntryReply::default() })
}

fn synthesize(state: &mut State, path: &Path) -> Outcome<Option<Vec<u8>>> {
    Ok(state.stand_ins.git_notes(&state.policy, path)?.or_else(|| state.policy.worktree_lock(path)))
}

/// `None` unless `look_up_synthetic` made this file up.
pub(super) fn synthetic_contents(state: &mut State, id: NodeId) -> Outcome<Option<Vec<u8>>> {
    let node = state.inodes.get(id).ok().filter(|node| node.stat().is_synthetic());
    let Some((parent, name)) = node.and_then(Node::last_name) else {
        return Ok(None);
    };
    let Ok(scope) = state.scope(parent) else { return Ok(None) };
    synthesize(state, &scope.path.join(name))
}

/// Enters a file in the inode table. This counts a lookup, so the request must not halt afterwards.
pub(super) fn introduce(
    state: &mut State,
    parent: NodeId,
    entry: &Entry,
    shown: Stat,
) -> EntryReply {
    if let Some(known) = state.inodes.known(&entry.stat)
        && !state.are_other_names_valid(known, (parent, entry.name()))
    {
        state.invalidate_subtree(known);
        state.inodes.retire(entry.stat.identity);
    }
    let id = state.inodes.add_lookup(parent, entry.name(), entry.stat);
    state.pins.remove(id);
    describe(state, id, entry, shown)
}

fn describe(state: &mut State, id: NodeId, entry: &Entry, shown: Stat) -> EntryReply {
    // A file that has a stand-in, or may get one, changes with no event of its own.
    let is_plain = entry.access() != Access::Hidden
        && !state.policy.is_git_config(entry)
        && !is_git_notes(&entry.path);
    state.inodes.set_stat(id, entry.stat);
    let Ok(node) = state.inodes.get(id) else { return EntryReply::default() };
    let is_watched = match node.names().next_back() {
        Some((TOP, _)) => state.feed.is_watched(id),
        name => name.is_some_and(|(parent, _)| state.feed.is_watched(parent)),
    };
    // Only a directory's own watch reports what changes its times.
    let is_cacheable =
        is_plain && is_watched && (!shown.is_directory() || state.feed.is_watched(id));
    EntryReply { id, inode: node.inode(), stat: shown, is_cacheable, is_pinned: false }
}

pub fn attributes(state: &mut State, id: NodeId) -> Outcome<EntryReply> {
    let node = state.inodes.get(id)?;
    let (known, inode, is_removed, handle) =
        (node.stat(), node.inode(), node.is_removed, node.handles().first().copied());
    let uncached = |stat| Ok(EntryReply { id, inode, stat, ..EntryReply::default() });
    if id == TOP {
        return uncached(known);
    }
    if state.policy.is_first_survey_pending() && state.inodes.is_root(id) {
        return uncached(Stat::of(state.open_directory(id)?)?);
    }
    if let Some(contents) = synthetic_contents(state, id)? {
        return uncached(Stat { size: contents.len() as u64, ..known });
    }
    let reached = catch_refusal(state.reach(id, OFlags::PATH))?;
    match (reached, handle.and_then(|handle| state.files.file(handle))) {
        (Ok((entry, _)), _) => {
            let shown = state.stand_ins.shown_stat(&state.policy, &entry)?;
            let reply = describe(state, id, &entry, shown);
            Ok(EntryReply { is_cacheable: reply.is_cacheable && entry.stat.links > 0, ..reply })
        }
        (Err(_), Some(file)) => {
            // Given a smaller size, the kernel would end a read without asking.
            handle.map_or(Ok(()), |it| state.require_unwritten_by_host(it))?;
            uncached(Stat::of(&*file)?)
        }
        (Err(_), None) if is_removed || handle.is_some() => uncached(Stat { links: 0, ..known }),
        (Err(_), None) if state.pins.is_vacated(id) => Err(Errno::NOENT.into()),
        (Err(errno), None) => Err(errno.into()),
    }
}

/// The link's path, and its target.
pub fn read_link(state: &mut State, id: NodeId) -> Outcome<(PathBuf, PathBuf)> {
    let (entry, opened) = state.reach(id, OFlags::PATH)?;
    let target = fs::readlinkat(opened, "", Vec::new())?.into_bytes();
    Ok((entry.path, OsString::from_vec(target).into()))
}

pub fn check_access(state: &mut State, id: NodeId, wanted: fs::Access) -> Outcome<()> {
    let is_for_writing = wanted.contains(fs::Access::WRITE_OK);
    let opened = if state.inodes.is_root(id) && !is_for_writing {
        state.open_directory(id)?
    } else if !is_for_writing && synthetic_contents(state, id)?.is_some() {
        return Ok(());
    } else {
        let (entry, opened) = state.reach(id, OFlags::PATH)?;
        if is_for_writing
            && !state.policy.holds(&entry)
            && state.stand_ins.editable(&state.policy, &entry)?.is_none()
        {
            state.policy.may_change(&entry)?;
        }
        opened
    };
    Ok(fs::accessat(fs::CWD, disk::proc_path(&opened), wanted, AtFlags::EACCESS)?)
}

pub fn forget(state: &mut State, id: NodeId, lookups: u64) {
    for id in state.inodes.forget(id, lookups) {
        state.feed.forget(id);
        state.pins.remove(id);
    }
}
