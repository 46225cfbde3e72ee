//! pnpm, bun and uv install a package by hard-linking its files from a store, which all of the
//! user's projects share, and a fork borrows the project's files in the same way. The box must change
//! only its own file, so that gets a copy first.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

use crate::base::host::sparse;
use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::filtered::feed::OwnWrite;
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::outcome::Outcome;
use crate::workspace::filtered::policy::Entry;
use crate::workspace::filtered::server::Mutation;
use crate::workspace::{Access, Action};

/// Comes before a change to the file. If it has put a copy in the file's place, it fails with
/// `STALE`, and the kernel repeats the call on that copy.
pub fn unshare(
    mutation: &mut Mutation,
    id: NodeId,
    (entry, file): &(Entry, OwnedFd),
) -> Outcome<()> {
    let names = mutation.inodes.get(id)?.names();
    let names: Vec<_> = names.map(|(parent, name)| (parent, name.to_owned())).collect();
    let is_shared = match mutation.policy.fork(entry.tree) {
        Some(_) => mutation.policy.is_borrowed(entry.stat.identity),
        // With several known names, the view cannot tell which the box means. pnpm links the files
        // of a workspace's own packages in order to share their changes.
        None => names.len() == 1 && entry.lineage.in_dependencies && entry.stat.links > 1,
    };
    if !(is_shared && entry.stat.is_file())
        || entry.access() != Access::Visible
        || !mutation.policy.trees()[entry.tree].writable
    {
        return Ok(());
    }
    for (parent, name) in names {
        replace_with_copy(mutation, (parent, &name), &entry.stat, file)?;
    }
    Err(Errno::STALE.into())
}

/// Comes before an entry of a fork gets the name `to`. If the entry is a file that has to be copied,
/// this fails as `unshare` does.
pub fn prepare_move(mutation: &mut Mutation, entry: &Entry, to: &Path) -> Outcome<()> {
    let Some(fork) = mutation.policy.fork(entry.tree).cloned() else { return Ok(()) };
    let is_directory = entry.stat.is_directory();
    let is_borrowed = entry.stat.is_file() && mutation.policy.is_borrowed(entry.stat.identity);
    if (is_directory || is_borrowed) && fork.leaves_derived(&entry.path, to) {
        mutation.unlocked(|| fork.lender.copy_borrowed(&entry.path))?;
        mutation.apply_host_changes();
        return if is_directory { Ok(()) } else { Err(Errno::STALE.into()) };
    }
    // Unfilled directories stay where they were made, so that neither undo nor an apply meets a mark.
    if is_directory && fork.touches_derived(&entry.path) {
        mutation.unlocked(|| fork.lender.fill_below(&entry.path))?;
    }
    Ok(())
}

fn replace_with_copy(
    mutation: &mut Mutation,
    (parent, name): (NodeId, &OsStr),
    stat: &Stat,
    file: &OwnedFd,
) -> Outcome<()> {
    let (path, folder) =
        (mutation.scope(parent)?.path.join(name), mutation.open_directory(parent)?);
    let draft = format!(".boxgate-{}", uuid::Uuid::now_v7());
    let copy = || {
        let original = File::open(disk::proc_path(file))?;
        let copy = disk::create(&folder, &draft, disk::permissions(stat.mode, false))?;
        sparse::copy(&original, &copy, original.metadata()?.len())?;
        copy.set_permissions(original.metadata()?.permissions())?;
        Ok(copy.set_modified(original.metadata()?.modified()?)?)
    };
    let copied = mutation.write_unlocked(OwnWrite::Draft((parent, draft.clone().into())), copy);
    // The view takes the rename for the host's, and so forgets the old file under this name.
    let replaced = copied.and_then(|()| {
        mutation.change_name(Action::Replace(&path), |state| {
            fs::renameat(&folder, &draft, &folder, name)?;
            state.apply_host_changes();
            Ok(())
        })
    });
    replaced.inspect_err(|_| _ = fs::unlinkat(&folder, &draft, AtFlags::empty()))
}
