//! Compares the held files with the host's, and carries out the user's answer. A review holds
//! the mutation lock throughout, so the box cannot change a held file while it is read or applied.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::base::host::git::blob_name;
use crate::secrets::formats::has_placeholder;
use crate::workspace::Action;
use crate::workspace::box_written::Digest;
use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::filtered::feed::EventFlags;
use crate::workspace::filtered::outcome::Halt;
use crate::workspace::filtered::policy::{HeldFolder, HeldSecret, Policy};
use crate::workspace::filtered::server::Mutation;
use crate::workspace::filtered::state::State;
use crate::workspace::git::unfinished::{is_rebase_state, names_program};
use crate::workspace::held::{CHANGED_OUTSIDE, HeldChange, SetAside, Version};
use crate::workspace::stand_in::Masked;

/// The limit for both versions of all the files of one review, which are kept in memory.
const MAX_REVIEWED_BYTES: usize = 64 << 20;

/// Settles what needs no answer, and returns the rest.
pub fn review(mutation: &mut Mutation) -> Vec<HeldChange> {
    let State { policy, files, .. } = &mut **mutation;
    let own = policy.own_mut().take_unrecorded(|file| files.writers(file) > 0);
    remember_written(mutation, own);
    let (mut room, mut open) = (MAX_REVIEWED_BYTES, Vec::new());
    // Children come first, so that a directory is empty by its turn.
    for path in mutation.policy.held().paths().into_iter().rev() {
        let Some(held) = mutation.policy.held().get(&path) else { continue };
        let (secret, is_mode_set) = (held.secret.clone(), held.is_mode_set);
        let is_protected = mutation.policy.is_protected(&path);
        // What the host would obey has to be readable, and git's history has both versions anyway.
        let mut change = compare(mutation, path, !is_protected && secret.is_some(), &mut room);
        let is_rebase_file = is_rebase_state(&change.path) && !is_protected;
        let is_harmless = match &change.after {
            Version::File { contents, .. } => {
                is_rebase_file && !names_program(&change.path, contents)
            }
            Version::Absent if change.before == Version::Directory => {
                !mutation.policy.held().has_any_below(&change.path)
            }
            Version::Absent => is_rebase_file,
            _ => false,
        };
        let is_same = match is_mode_set {
            true => change.after == change.before,
            false => change.after.is_same_as(&change.before),
        };
        let mut is_void = secret.as_ref().is_some_and(|it| is_secret_left_alone(&change, it));
        match secret.as_ref().and_then(|secret| secret.stand_in.as_ref()) {
            _ if is_void || change.obstacle.is_some() => {}
            Some(stand_in) if is_edit(mutation, &change, stand_in) => {
                is_void = merge_edit(&mut change, stand_in, is_mode_set);
            }
            _ if is_same => is_void = true,
            _ => change.obstacle = obstacle(mutation, &change, secret).map(Into::into),
        }
        if is_void || is_harmless && change.obstacle.is_none() && apply(mutation, &change).is_ok() {
            stop_holding(mutation, &change.path, false);
        } else {
            open.push(change);
        }
    }
    finish(mutation);
    open.reverse();
    open
}

fn compare(
    mutation: &mut Mutation,
    path: PathBuf,
    masks_values: bool,
    room: &mut usize,
) -> HeldChange {
    let after = held_version(mutation, &path, room);
    // The contents of a removed file are not shown, so its size is no obstacle.
    let is_removal = matches!(after, Ok(Version::Absent));
    let before = match mutation.unlocked(|| version(disk::open(fs::CWD, &path, OFlags::PATH), room))
    {
        Err(Errno::FBIG) if is_removal => Ok(Version::File { contents: Vec::new(), mode: 0 }),
        other => other,
    };
    let obstacle = match before.as_ref().and(after.as_ref()) {
        Ok(_) => None,
        Err(&Errno::FBIG) => Some("it is too large to show".into()),
        Err(_) => Some("it cannot be read".into()),
    };
    let [before, after] = [before, after].map(|it| it.unwrap_or(Version::Absent));
    HeldChange { path, before, after, masks_values, obstacle, edit: None }
}

/// Whether git wrote again what it already had, as `git stash` does. The user's edits then stay.
fn is_secret_left_alone(change: &HeldChange, secret: &HeldSecret) -> bool {
    !secret.was_conflicted && is_blob(&change.after, &secret.blob)
}

/// Whether the box's version of a hidden file derives from its stand-in, and not from a checkout.
fn is_edit(mutation: &mut Mutation, change: &HeldChange, stand_in: &Masked) -> bool {
    let Version::File { contents, .. } = &change.after else { return false };
    *contents == stand_in.bytes() || has_placeholder(contents) || !is_from_git(mutation, change)
}

/// Works out what the host's file is to become. Returns whether that is what it is already.
fn merge_edit(change: &mut HeldChange, stand_in: &Masked, is_mode_set: bool) -> bool {
    let Version::File { contents: edited, mode: new_mode } = &change.after else { return false };
    if *edited == stand_in.bytes() && !is_mode_set {
        return true;
    }
    let (real, mode) = match &change.before {
        Version::File { contents, mode } => (contents.as_slice(), *mode),
        _ => {
            change.obstacle = Some(CHANGED_OUTSIDE.into());
            return false;
        }
    };
    match stand_in.merge(real, edited) {
        Ok(edit) => {
            // A save by rename must not widen the mode of a file with secrets.
            let mode = if is_mode_set { *new_mode } else { mode };
            let merged = Version::File { contents: edit.contents.clone(), mode };
            let is_same = merged == change.before;
            change.edit = Some((edit, merged));
            is_same
        }
        Err(why) => {
            change.obstacle = Some(why);
            false
        }
    }
}

fn remember_written(mutation: &mut Mutation, digests: Vec<Digest>) {
    if let Some(tree) = mutation.policy.trees().first().filter(|_| !digests.is_empty()) {
        let box_written = tree.survey.box_written.clone();
        mutation.unlocked(|| box_written.remember(digests));
    }
}

fn obstacle(
    mutation: &mut Mutation,
    change: &HeldChange,
    secret: Option<HeldSecret>,
) -> Option<&'static str> {
    if has_host_changed(&mutation.policy, &change.path) {
        return Some(CHANGED_OUTSIDE);
    }
    let blob = secret?.blob;
    // The box could not read the file, so only git can have given it a true successor.
    if !is_blob(&change.before, &blob) {
        Some("it is hidden, and git has no copy of your version")
    } else if change.after != Version::Absent && !is_from_git(mutation, change) {
        Some("it is hidden, and the new version is not one that git checked out")
    } else {
        None
    }
}

/// A stored blob counts too, since `git stash pop` writes a blob that the index does not have. The
/// empty blob does not: most repositories have it, and it is also what a failed copy leaves.
fn is_from_git(mutation: &mut Mutation, change: &HeldChange) -> bool {
    let Version::File { contents, .. } = &change.after else { return false };
    let tracked =
        mutation.complete(|state| state.stand_ins.git().tracked(&state.policy, &change.path));
    let tracked = tracked.ok().flatten().map(|it| it.object).unwrap_or_default();
    let name = blob_name(&tracked, contents);
    if tracked == name {
        return true;
    }
    let Some((work_tree, common)) = mutation.policy.repository_of(&change.path) else {
        return false;
    };
    let (work_tree, common, git) = (work_tree.clone(), common.clone(), mutation.git());
    let stored = mutation.unlocked(|| git.blob(&work_tree, &common, &name, MAX_REVIEWED_BYTES));
    stored.is_ok_and(|blob| !blob.is_empty())
}

fn has_host_changed(policy: &Policy, path: &Path) -> bool {
    match (disk::stat_path(path), policy.held().get(path).and_then(|change| change.base)) {
        (Some(now), Some(base)) => {
            !(now.is_unchanged_since(&base) || now.is_directory() && base.is_directory())
        }
        (now, base) => now != base,
    }
}

fn is_blob(version: &Version, object: &str) -> bool {
    matches!(version, Version::File { contents, .. } if blob_name(object, contents) == object)
}

/// `changes` is what `review` returned. What the box has changed again since then stays held.
pub fn settle(mutation: &mut Mutation, changes: Vec<HeldChange>, is_accepted: bool) -> SetAside {
    let (mut aside, mut room) = (SetAside::default(), MAX_REVIEWED_BYTES);
    // A directory is made before its entries, and removed after them.
    let (directories, others): (Vec<_>, Vec<_>) =
        changes.into_iter().partition(|change| change.after == Version::Directory);
    for change in directories.into_iter().chain(others.into_iter().rev()) {
        if !mutation.policy.held().contains(&change.path) {
            continue;
        }
        let now = held_version(mutation, &change.path, &mut room);
        let is_as_shown = now.as_ref() == Ok(&change.after);
        let outcome = match &change.obstacle {
            Some(why) => Err(Some(why.clone())),
            None if !is_accepted && !is_as_shown => continue,
            None if !is_accepted => Err(None),
            None if has_host_changed(&mutation.policy, &change.path) => {
                Err(Some("it changed outside the box while you were asked".into()))
            }
            None => apply(mutation, &change)
                .map_err(|error| Some(format!("writing it failed: {error}"))),
        };
        if let Some((edit, _)) = change.edit.filter(|_| outcome.is_ok()) {
            remember_written(mutation, edit.written);
        }
        match outcome {
            Ok(()) if is_as_shown => stop_holding(mutation, &change.path, false),
            Ok(()) => {
                mutation.policy.held_mut().set_base(&change.path, disk::stat_path(&change.path))
            }
            Err(why) => {
                if now != Ok(Version::Absent) {
                    aside.folder = Some(mutation.policy.held().location().to_owned());
                }
                // The next `git commit -a` must not revert what the box has checked out.
                mutation.stand_ins.git().forget_blob(&change.path);
                stop_holding(mutation, &change.path, true);
                aside.paths.push((change.path, why));
            }
        }
    }
    // The kernel removes only the directories that are empty.
    for new in mutation.policy.held_mut().take_new_directories().iter().rev() {
        if aside.paths.iter().any(|(path, _)| path.starts_with(new)) {
            _ = replace(mutation, new, |parent, name| {
                fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
            });
        }
    }
    finish(mutation);
    aside.paths.sort();
    aside
}

/// Once nothing is held, only the versions that were set aside stay in the folder.
fn finish(mutation: &mut Mutation) {
    mutation.delete_discarded();
    let held = mutation.policy.held();
    if held.is_empty() && held.folder().is_some() {
        let location = held.location().to_owned();
        mutation.unlocked(|| HeldFolder::remove(&location));
        mutation.policy.held_mut().set_folder(None);
    }
    mutation.policy.note_reviewed();
}

/// `act` gets the folder of `path` on the host, and its name. The view takes the events of `act`
/// for the host's, so `act` needs no state lock.
fn replace(
    mutation: &mut Mutation,
    path: &Path,
    act: impl FnOnce(&OwnedFd, &OsStr) -> rustix::io::Result<()>,
) -> rustix::io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let parent = disk::open(fs::CWD, parent, OFlags::PATH)?;
    let outcome =
        mutation.recorded(Action::Replace(path), |it| Ok(it.unlocked(|| act(&parent, name))?));
    outcome.map_err(|halt| match halt {
        Halt::Refused(errno) => errno,
        // A review cannot wait for another dialog.
        _ => Errno::NOSPC,
    })
}

/// The new file is written from memory, so the box holds no descriptor that can change it.
fn apply(mutation: &mut Mutation, change: &HeldChange) -> io::Result<()> {
    let draft = format!(".boxgate-{}", uuid::Uuid::now_v7());
    replace(mutation, &change.path, |parent, name| {
        if change.before == Version::Directory {
            fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?;
        }
        let drafted = match change.applied() {
            Version::Absent if change.before == Version::Directory => return Ok(()),
            Version::Absent => return fs::unlinkat(parent, name, AtFlags::empty()),
            Version::Directory => {
                if change.before != Version::Absent {
                    fs::unlinkat(parent, name, AtFlags::empty())?;
                }
                return fs::mkdirat(parent, name, Mode::from_raw_mode(0o755));
            }
            Version::Link(target) => fs::symlinkat(target, parent, &draft),
            Version::File { contents, mode } => {
                let mut file = disk::create(parent, &draft, Mode::RUSR)?;
                let written = file.write_all(contents).map_err(disk::errno);
                written.and_then(|()| fs::fchmod(&file, Mode::from_raw_mode(*mode)))
            }
        };
        let placed = drafted.and_then(|()| fs::renameat(parent, &draft, parent, name));
        placed.inspect_err(|_| _ = fs::unlinkat(parent, &draft, AtFlags::empty()))
    })?;
    // The box may have opened the draft meanwhile. That handle would escape the rules for the real
    // name for as long as the path stays held.
    if let Some(placed) = disk::stat_path(&change.path) {
        mutation.files.revoke(placed.identity);
    }
    Ok(())
}

/// The box sees the host's version again.
fn stop_holding(state: &mut State, path: &Path, keeps_version: bool) {
    if let Some(version) = state.policy.stat_path(path) {
        state.files.stop_writing(version.identity);
    }
    state.policy.held_mut().remove(path, keeps_version);
    let now = state.policy.stat_path(path);
    let mut event = if now.is_some() { EventFlags::MOVED_TO } else { EventFlags::DELETE };
    event.set(EventFlags::ISDIR, now.is_some_and(|now| now.is_directory()));
    let parent = path.parent().and_then(|parent| state.inodes.at(parent));
    if let Some((parent, name)) = parent.zip(path.file_name()) {
        state.apply_change((parent, name.to_owned()), event, 0);
    }
}

fn held_version(
    mutation: &mut Mutation,
    path: &Path,
    room: &mut usize,
) -> rustix::io::Result<Version> {
    let opened = mutation.policy.open_path(path, OFlags::PATH);
    mutation.unlocked(|| version(opened, room))
}

/// `room` is how many bytes may still be read.
fn version(opened: rustix::io::Result<OwnedFd>, room: &mut usize) -> rustix::io::Result<Version> {
    let opened = match opened {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(Version::Absent),
        other => other?,
    };
    let stat = Stat::of(&opened)?;
    match stat.kind() {
        FileType::Directory => Ok(Version::Directory),
        FileType::Symlink => disk::link_target(&opened, "").map(Version::Link),
        FileType::RegularFile => {
            let size = usize::try_from(stat.size).unwrap_or(usize::MAX);
            *room = room.checked_sub(size).ok_or(Errno::FBIG)?;
            let (file, mut contents) = (File::open(disk::proc_path(&opened)), Vec::new());
            file.and_then(|file| file.take(stat.size).read_to_end(&mut contents))
                .map_err(disk::errno)?;
            Ok(Version::File { contents, mode: stat.mode & 0o777 })
        }
        _ => Err(Errno::INVAL),
    }
}
