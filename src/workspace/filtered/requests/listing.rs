//! Listing a directory: the disk's entries, and then the names that only the box has.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, FileType, OFlags, RawDir, SeekFrom};

use crate::workspace::filtered::disk::{self, Identity, Stat};
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::outcome::{Halt, Outcome};
use crate::workspace::filtered::state::{Directory, State};
use crate::workspace::mount_plan::GIT_NOTES;

/// The names that only the box has get offsets from here on, above those that file systems give
/// out.
const HELD_OFFSETS: u64 = 0x7fff_ffff_0000_0000;

/// Takes an inode, the offset of the next entry, a kind and a name. Returns whether the reply is
/// full.
type Add<'a> = &'a mut dyn FnMut(u64, u64, FileType, &OsStr) -> bool;

pub fn list(state: &mut State, id: NodeId, offset: u64, add: Add) -> Outcome<()> {
    let mut has_added = false;
    let outcome = list_all(state, id, offset, &mut |inode, next, kind, name| {
        has_added = true;
        add(inode, next, kind, name)
    });
    match outcome {
        // Running again would add the same entries twice. The kernel asks for the rest by itself.
        Err(Halt::Needs(_)) if has_added => Ok(()),
        outcome => outcome,
    }
}

fn list_all(state: &mut State, id: NodeId, offset: u64, add: Add) -> Outcome<()> {
    let directory = state.enter(id)?;
    let (scope, opened) =
        (&directory.scope, disk::open(&directory.opened, ".", OFlags::DIRECTORY)?);
    let own = state.inodes.get(id)?.stat.identity;
    if (HELD_OFFSETS..i64::MAX as u64).contains(&offset) {
        return list_held(state, &directory, offset - HELD_OFFSETS, add);
    } else if offset != 0 {
        fs::seek(&opened, SeekFrom::Start(offset))?;
    }
    let has_held = state.policy.held().has_any_below(&scope.path);
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let mut entries = RawDir::new(&opened, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let is_dots = name == "." || name == "..";
        let mut identity = Identity { inode: entry.ino(), ..own };
        let mut kind = entry.file_type();
        // Some file systems do not give an entry's kind in their listings.
        if kind == FileType::Unknown {
            kind = Stat::at(&opened, name).map_or(kind, |stat| stat.kind());
        }
        // A held file keeps its position, or a loop that edits each entry would meet the file
        // again.
        let path = (has_held && !is_dots).then(|| scope.path.join(name));
        if let Some(path) = path.filter(|path| state.policy.held().contains(path)) {
            let Some(held) = state.policy.stat_path(&path) else { continue };
            (identity, kind) = (held.identity, held.kind());
        }
        if scope.is_closed && !is_dots {
            match state.find(&directory, name)? {
                Some(found) if state.stand_ins.is_listed(&state.policy, scope, &found)? => {}
                _ => continue,
            }
        }
        if add(state.inodes.inode_for(identity), entry.next_entry_cookie(), kind, name) {
            return Ok(());
        }
    }
    list_held(state, &directory, 0, add)
}

/// Lists the names that only the box has, and whose serial number is above `after`.
fn list_held(
    state: &mut State,
    Directory { scope, opened, .. }: &Directory,
    after: u64,
    add: Add,
) -> Outcome<()> {
    let State { policy, stand_ins, inodes, .. } = state;
    // A copy of the repository needs git's notes as much as the original does.
    for (serial, name) in (1..).zip(GIT_NOTES).filter(|(serial, _)| *serial > after) {
        if scope.lineage.in_git_storage
            && scope.path.ends_with("info")
            && Stat::at(opened, name).is_err()
            && stand_ins.git_notes(policy, &scope.path.join(name))?.is_some()
            && add(u64::MAX - serial, HELD_OFFSETS + serial, FileType::RegularFile, name.as_ref())
        {
            return Ok(());
        }
    }
    let held = policy.held().below(&scope.path).filter(|(path, change)| {
        path.parent() == Some(&scope.path) && change.file.is_some() && change.serial > after
    });
    let mut held: Vec<_> = held.map(|(path, change)| (change.serial, path)).collect();
    held.sort();
    for (serial, path) in held {
        let Some((stat, name)) = policy.stat_path(path).zip(path.file_name()) else { continue };
        let inode = inodes.inode_for(stat.identity);
        if Stat::at(opened, name).is_err() && add(inode, HELD_OFFSETS + serial, stat.kind(), name) {
            break;
        }
    }
    Ok(())
}
