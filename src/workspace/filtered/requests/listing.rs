//! Listing a directory: the disk's entries, and then the names that only the box has.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use fuser::FopenFlags;
use rustix::fs::{self, FileType, OFlags, RawDir, SeekFrom};
use rustix::io::Errno;

use super::lookup::{self, EntryReply};
use super::open::Opened;
use crate::workspace::Access;
use crate::workspace::filtered::disk::{Identity, Stat};
use crate::workspace::filtered::inodes::{NodeId, is_worth_a_pin};
use crate::workspace::filtered::outcome::Outcome;
use crate::workspace::filtered::state::{Directory, State};
use crate::workspace::mount_plan::GIT_NOTES;

/// The names that only the box has get offsets from here on, above those that file systems give
/// out.
const HELD_OFFSETS: u64 = 0x7fff_ffff_0000_0000;

/// No more entries fit in a reply of one page. The kernel asks again for the rest.
const MAX_ENTRIES: usize = 128;

pub struct Listed {
    pub inode: u64,
    pub next_offset: u64,
    pub kind: FileType,
    pub name: OsString,
    /// These save the kernel a lookup.
    pub attributes: Option<EntryReply>,
}

impl Listed {
    fn new(inode: u64, next_offset: u64, kind: FileType, name: &OsStr) -> Self {
        Self { inode, next_offset, kind, name: name.into(), attributes: None }
    }
}

/// The kernel could do without this request, but checks no modes itself. Programs that skip a
/// folder which they cannot open would then fail at its first entry, or take it for empty.
pub fn open(state: &mut State, id: NodeId) -> Outcome<Opened> {
    match state.open_directory_as(id, OFlags::DIRECTORY) {
        Err(Errno::ACCESS) => Err(Errno::ACCESS.into()),
        // A folder that has been removed can still be opened.
        _ => Ok(Opened {
            handle: 0,
            caching: FopenFlags::FOPEN_CACHE_DIR | FopenFlags::FOPEN_KEEP_CACHE,
        }),
    }
}

pub fn list(state: &mut State, id: NodeId, offset: u64) -> Outcome<Vec<Listed>> {
    let directory = state.enter_as(id, OFlags::DIRECTORY)?;
    let Directory { scope, opened, .. } = &directory;
    let own = state.inodes.get(id)?.stat().identity;
    if (HELD_OFFSETS..i64::MAX as u64).contains(&offset) {
        return list_held(state, &directory, offset - HELD_OFFSETS);
    } else if offset != 0 {
        fs::seek(opened, SeekFrom::Start(offset))?;
    }
    let has_held = state.policy.held().has_any_below(&scope.path);
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let (mut entries, mut listed) = (RawDir::new(opened, &mut buffer), Vec::new());
    while let Some(entry) = entries.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let is_dots = name == "." || name == "..";
        let mut identity = Identity { inode: entry.ino(), ..own };
        let mut kind = entry.file_type();
        // Some file systems do not give an entry's kind in their listings.
        if kind == FileType::Unknown {
            kind = Stat::at(opened, name).map_or(kind, |stat| stat.kind());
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
        listed.push(Listed::new(inode, entry.next_entry_cookie(), kind, name));
        if listed.len() == MAX_ENTRIES {
            return Ok(listed);
        }
    }
    listed.extend(list_held(state, &directory, 0)?);
    Ok(listed)
}

/// Looks up each plain file of a listing. The others are left to a request of their own, which may
/// wait or fail. The kernel must get all of `listed`, since each of these counts as a lookup.
pub fn add_attributes(state: &mut State, id: NodeId, listed: &mut [Listed]) {
    let Ok(directory) = state.enter(id) else { return };
    if directory.scope.is_closed || !state.feed.is_watched(id) {
        return;
    }
    for listed in listed.iter_mut().filter(|it| it.kind == FileType::RegularFile) {
        if let Ok(Some(entry)) = state.find(&directory, &listed.name)
            && entry.stat.is_file()
            && entry.access() == Access::Visible
            && !entry.is_held
            && !is_worth_a_pin(&entry.stat)
            && let Ok(shown) = state.stand_ins.shown_stat(&state.policy, &entry)
        {
            listed.attributes = Some(lookup::introduce(state, id, &entry, shown));
        }
    }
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
            listed.push(Listed::new(
                inode,
                HELD_OFFSETS + serial,
                FileType::RegularFile,
                name.as_ref(),
            ));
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
            listed.push(Listed::new(inode, HELD_OFFSETS + serial, stat.kind(), name));
        }
        if listed.len() >= MAX_ENTRIES {
            break;
        }
    }
    Ok(listed)
}
