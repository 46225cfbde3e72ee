//! Listing a directory: the disk's entries, and then the names that only the box has.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use fuser::FopenFlags;
use rustix::fs::{self, FileType, OFlags, RawDir, SeekFrom};
use rustix::io::Errno;

use super::open::Opened;
use crate::workspace::filtered::disk::{self, Identity, Stat};
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::outcome::Outcome;
use crate::workspace::filtered::state::{Directory, State};
use crate::workspace::mount_plan::GIT_NOTES;

/// The names that only the box has get offsets from here on, above those that file systems give
/// out.
const HELD_OFFSETS: u64 = 0x7fff_ffff_0000_0000;

/// No more entries fit in a reply of one page. The kernel asks again for the rest.
const MAX_ENTRIES: usize = 128;

/// An inode, the offset of the next entry, a kind and a name.
pub type Listed = (u64, u64, FileType, OsString);

/// The kernel could do without this request, but checks no modes itself. Programs that skip a
/// folder which they cannot open would then fail at its first entry, or take it for empty.
pub fn open(state: &mut State, id: NodeId) -> Outcome<Opened> {
    match state.open_directory(id).and_then(|it| disk::reopen(&it, OFlags::DIRECTORY)) {
        Err(Errno::ACCESS) => Err(Errno::ACCESS.into()),
        // A folder that has been removed can still be opened.
        _ => Ok(Opened {
            handle: 0,
            caching: FopenFlags::FOPEN_CACHE_DIR | FopenFlags::FOPEN_KEEP_CACHE,
        }),
    }
}

pub fn list(state: &mut State, id: NodeId, offset: u64) -> Outcome<Vec<Listed>> {
    let directory = state.enter(id)?;
    // Opening `.` in it would also take the right to search it, which a listing does not need.
    let (scope, opened) = (&directory.scope, disk::reopen(&directory.opened, OFlags::DIRECTORY)?);
    let own = state.inodes.get(id)?.stat.identity;
    if (HELD_OFFSETS..i64::MAX as u64).contains(&offset) {
        return list_held(state, &directory, offset - HELD_OFFSETS);
    } else if offset != 0 {
        fs::seek(&opened, SeekFrom::Start(offset))?;
    }
    let has_held = state.policy.held().has_any_below(&scope.path);
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let (mut entries, mut listed) = (RawDir::new(&opened, &mut buffer), Vec::new());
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
        let inode = state.inodes.inode_for(identity);
        listed.push((inode, entry.next_entry_cookie(), kind, name.into()));
        if listed.len() == MAX_ENTRIES {
            return Ok(listed);
        }
    }
    listed.extend(list_held(state, &directory, 0)?);
    Ok(listed)
}

/// Lists the names that only the box has, and whose serial number is above `after`.
fn list_held(state: &mut State, directory: &Directory, after: u64) -> Outcome<Vec<Listed>> {
    let (Directory { scope, opened, .. }, mut listed) = (directory, Vec::new());
    let State { policy, stand_ins, inodes, .. } = state;
    // A copy of the repository needs git's notes as much as the original does.
    for (serial, name) in (1..).zip(GIT_NOTES).filter(|(serial, _)| *serial > after) {
        if scope.lineage.in_git_storage
            && scope.path.ends_with("info")
            && Stat::at(opened, name).is_err()
            && stand_ins.git_notes(policy, &scope.path.join(name))?.is_some()
        {
            let inode = u64::MAX - serial;
            listed.push((inode, HELD_OFFSETS + serial, FileType::RegularFile, name.into()));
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
        if Stat::at(opened, name).is_err() {
            listed.push((inode, HELD_OFFSETS + serial, stat.kind(), name.into()));
        }
        if listed.len() >= MAX_ENTRIES {
            break;
        }
    }
    Ok(listed)
}
