//! Renames. A move must leave every rule as strong as it was, for the entry and all below it.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{self, FileType, OFlags, RenameFlags};
use rustix::io::Errno;

use super::admission::{Admitted, New, is_repository};
use super::disk::{self, Identity, Stat, Time};
use super::git_config::is_config;
use super::judging::{Directory, Entry, Place};
use super::nodes::Number;
use super::state::{Halt, Outcome, State};
use crate::workspace::{Access, Action};

/// Deeper trees are not moved, so that the walk through one has a bound.
const MAX_DEPTH: usize = 128;

#[derive(Default)]
struct Move {
    depth: usize,
    /// What gets a hidden name and so becomes the box's own, with the contents of each file.
    adopted: Vec<(Identity, Option<Vec<u8>>)>,
    adopted_bytes: usize,
    /// The new path of each directory, and when its entries last changed.
    directories: Vec<(PathBuf, Time)>,
    /// Something in it is held, at either end, and so does not move on the disk.
    needs_copy: bool,
}

type From<'a> = (&'a Place, &'a OwnedFd);
type To<'a> = (&'a Place, &'a OsStr);

impl State {
    pub fn rename(
        &mut self,
        (parent, name): (Number, &OsStr),
        (new_parent, new_name): (Number, &OsStr),
        flags: RenameFlags,
    ) -> Outcome<()> {
        let (to, replaced) = self.find_to_change(new_parent, new_name)?;
        let (from, found) = self.find_to_change(parent, name)?;
        let (entry, opened) = found.ok_or(Errno::NOENT)?;
        let (is_exchange, new_path) =
            (flags == RenameFlags::EXCHANGE, to.place.path.join(new_name));
        if !(flags.is_empty() || is_exchange || flags == RenameFlags::NOREPLACE) {
            return Err(Errno::INVAL.into());
        }
        if self.nodes.child(parent, name).is_some_and(|number| self.may_be_a_draft(number)) {
            return Err(Halt::Soon);
        }
        let is_lock = name.as_bytes().strip_suffix(b".lock") == Some(new_name.as_bytes());
        if is_lock
            && is_config(new_name)
            && (entry.is_own
                && entry.is_in_git_directory
                && parent == new_parent
                && flags.is_empty())
            && self.lineage_in(&to.place, &new_path, false).1.access() == Access::ReadOnly
        {
            return self.commit_config(&to, &entry, new_name);
        }

        if is_lock && new_name == "index" && to.place.lineage.is_git_directory {
            self.learn_blobs();
        }

        let lineage = self.lineage_in(&to.place, &new_path, false).1;
        let is_to_held = self.holds_path(to.place.tree, &new_path, &lineage);
        if is_to_held && !entry.stat.is_directory() && !is_exchange {
            let replaced = replaced.as_ref().map(|(replaced, _)| replaced);
            self.admit_move_to_held((&from, &entry), (&to.place, new_name), replaced, flags)?;
            if let Some(replaced) = replaced {
                self.release_name(new_parent, replaced);
            }
            return self.rename_to_held((&from, &entry), (&to, new_name));
        }

        if entry.is_held && entry.stat.is_directory() {
            return Err(Errno::XDEV.into());
        }
        let needs_copy = [&entry.path, &new_path].into_iter().any(|path| {
            self.held.changes.contains_key(path) || self.held.below(path).next().is_some()
        });
        let mut moving = Move { needs_copy, ..Move::default() };
        self.admit_move((&from.place, &from.opened), &entry, (&to.place, new_name), &mut moving)?;
        match &replaced {
            Some((other, _)) if is_exchange => {
                self.admit_move((&to.place, &to.opened), other, (&from.place, name), &mut moving)?
            }
            Some((other, _)) => self.may_remove(&to.place, other)?,
            None => self.admit_marker(&to.place, &to.opened, new_name)?,
        }
        // After `XDEV`, `mv` copies.
        if moving.needs_copy {
            return Err(Errno::XDEV.into());
        }
        let action = match is_exchange {
            true => Action::Exchange(&entry.path, &new_path),
            false => Action::Rename { from: &entry.path, to: &new_path },
        };
        self.recorded(action, |state| {
            fs::renameat_with(&from.opened, name, &to.opened, new_name, flags)?;
            // The user may have saved a secret in there during the walk.
            let has_changed = |(path, before): &(PathBuf, Time)| {
                state.stat_path(path).is_none_or(|stat| stat.modified != *before)
            };
            if moving.directories.iter().any(has_changed) {
                fs::renameat_with(&to.opened, new_name, &from.opened, name, flags)?;
                return Err(Errno::BUSY.into());
            }
            Ok(())
        })?;

        moving
            .adopted
            .into_iter()
            .for_each(|(identity, contents)| self.made.add(identity, contents));
        self.stand_ins.unnote(&new_path);
        opened.iter().for_each(|opened| _ = self.keep_vetted(&entry.stat, opened));
        let (moved, other) = (
            self.nodes.detach(parent, name),
            is_exchange.then(|| self.nodes.detach(new_parent, new_name)).flatten(),
        );
        if let Some((replaced, opened)) = &replaced {
            opened.iter().for_each(|opened| _ = self.keep_vetted(&replaced.stat, opened));
            match other {
                _ if !is_exchange => self.release_name(new_parent, replaced),
                Some(other) => self.nodes.attach(parent, name, other),
                None => {}
            }
        }
        let mut own = vec![(parent, name)];
        if let Some(moved) = moved {
            self.pins.remove(moved);
            self.nodes.attach(new_parent, new_name, moved);
            // The kernel moves the file that it knew by that name, which the host may have replaced.
            if self.nodes.get(moved)?.stat.identity == entry.stat.identity {
                own.push((new_parent, new_name));
            }
        }
        self.hear_own(&own, None);
        Ok(())
    }

    fn admit_move_to_held(
        &mut self,
        (from, entry): (&Directory, &Entry),
        (to, name): To,
        replaced: Option<&Entry>,
        flags: RenameFlags,
    ) -> Outcome<()> {
        let errno = match replaced {
            Some(_) if flags == RenameFlags::NOREPLACE => Errno::EXIST,
            Some(replaced) if replaced.stat.is_directory() => Errno::ISDIR,
            // What replaces a hidden file this way was most likely made from its stand-in.
            Some(replaced) if replaced.is_hidden() => Errno::ROFS,
            _ if entry.is_hidden() => Errno::BUSY,
            // The user may be saving into it just now.
            _ if entry.is_own => Errno::XDEV,
            _ => {
                if !self.holds(entry) {
                    self.may_remove(&from.place, entry)?;
                }
                let target = fs::readlinkat(self.open_path(&entry.path, OFlags::PATH)?, "", []);
                let new = match &target {
                    Ok(target) => New::Link(OsStr::from_bytes(target.as_bytes()).as_ref()),
                    Err(_) if entry.stat.is_link() => return Err(Errno::STALE.into()),
                    Err(_) => New::File,
                };
                return self.admit(to, name, new).map(drop);
            }
        };
        Err(errno.into())
    }

    fn admit_move(
        &mut self,
        from: From,
        entry: &Entry,
        (to, name): To,
        moving: &mut Move,
    ) -> Outcome<()> {
        let path = to.path.join(name);
        let lineage = self.lineage_in(to, &path, entry.stat.is_directory()).1;
        // A repository that the box made moves whole. A pointer would change its meaning.
        let stays_gits = entry.is_own
            && moving.depth > 0
            && entry.access() == Access::ReadOnly
            && entry.lineage.verdict() == lineage.verdict()
            && entry.name() != ".git";
        if !stays_gits {
            self.admit_new_name(from, entry, (to, name), lineage.access(), moving)?;
        }
        if !entry.stat.is_directory() {
            return Ok(());
        }

        let opened = disk::open(from.1, entry.name(), OFlags::DIRECTORY)?;
        let inside = self.place_at(entry.path.clone(), Some(&entry.stat))?;
        let there = Place { is_closed: false, ..self.place_at(path.clone(), None)? };
        let children = disk::list(&opened)?;
        let has = |marker: &str| children.iter().any(|(name, _)| name == marker);
        if !there.lineage.is_git_directory
            && (inside.lineage.is_git_directory || is_repository(has))
        {
            return Err(Errno::BUSY.into());
        }
        moving.directories.push((path, entry.stat.modified));
        moving.depth += 1;
        for (name, _) in &children {
            let Some(stat) = Stat::if_any(&opened, name)? else { continue };
            let child = self.judge(&inside, name, stat);
            self.admit_move((&inside, &opened), &child, (&there, name), moving)?;
        }
        moving.depth -= 1;
        Ok(())
    }

    fn admit_new_name(
        &mut self,
        (from, directory): From,
        entry: &Entry,
        (to, name): To,
        new_access: Access,
        moving: &mut Move,
    ) -> Outcome<()> {
        if entry.is_hidden() || entry.tree != from.tree || moving.depth > MAX_DEPTH {
            return Err(Errno::BUSY.into());
        }
        match self.may_remove(from, entry) {
            _ if self.holds(entry) && !entry.stat.is_directory() => moving.needs_copy = true,
            Err(Halt::Refused(Errno::ROFS)) if moving.depth > 0 => return Err(Errno::BUSY.into()),
            other => other?,
        }
        let target;
        let new = match entry.stat.kind() {
            FileType::RegularFile => New::File,
            FileType::Directory => New::Directory,
            FileType::Symlink => {
                target = fs::readlinkat(directory, entry.name(), Vec::new())?;
                New::Link(OsStr::from_bytes(target.as_bytes()).as_ref())
            }
            _ => New::Special,
        };
        match (self.admit(to, name, new)?, new_access) {
            (Admitted::Held, _) => {
                moving.needs_copy = true;
                Ok(())
            }
            // The user may be saving into it just now.
            (Admitted::Plainly, _) if entry.is_own => Err(Errno::XDEV.into()),
            (Admitted::Plainly, Access::Visible) => Ok(()),
            // Its other name would stay writable, or readable.
            _ if new != New::Directory && entry.stat.links > 1 => Err(Errno::XDEV.into()),
            (Admitted::Plainly, _) => Ok(()),
            (Admitted::AsOwn, Access::ReadOnly) => Err(Errno::ROFS.into()),
            (Admitted::AsOwn, _) if entry.is_own && entry.access() == Access::Hidden => Ok(()),
            (Admitted::AsOwn, _) if entry.is_own => Err(Errno::XDEV.into()),
            (Admitted::AsOwn, _) => {
                let room = self.made.room().saturating_sub(moving.adopted_bytes);
                let contents = entry
                    .stat
                    .is_file()
                    .then(|| disk::read(directory, entry.name(), room))
                    .transpose()?;
                moving.adopted_bytes += contents.as_ref().map_or(0, Vec::len);
                moving.adopted.push((entry.stat.identity, contents));
                Ok(())
            }
        }
    }
}
