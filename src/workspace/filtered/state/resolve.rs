//! From an id or a name to a file on the disk, and to what the rules say about that file.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::State;
use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::filtered::feed::OwnWrite;
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::open_files::{Handle, Recheck, Source};
use crate::workspace::filtered::outcome::Outcome;
use crate::workspace::filtered::policy::{Admitted, Entry, New, Scope};
use crate::workspace::rules::{Access, Lineage};

pub struct Directory {
    pub id: NodeId,
    pub scope: Arc<Scope>,
    pub opened: OwnedFd,
}

impl State {
    /// Opens a directory, and makes sure that the rules for its entries are up to date.
    pub fn enter(&mut self, id: NodeId) -> Outcome<Directory> {
        self.enter_as(id, OFlags::PATH)
    }

    pub fn enter_as(&mut self, id: NodeId, flags: OFlags) -> Outcome<Directory> {
        let opened = self.open_directory_as(id, flags)?;
        self.policy.require_current()?;
        let directory = Directory { id, scope: self.scope(id)?, opened };
        if !self.feed.is_watched(id) {
            self.policy.require_filled(&directory.scope, &directory.opened)?;
        }
        Ok(directory)
    }

    pub fn open_directory(&mut self, id: NodeId) -> Result<OwnedFd> {
        self.open_directory_as(id, OFlags::PATH)
    }

    pub fn open_directory_as(&mut self, id: NodeId, flags: OFlags) -> Result<OwnedFd> {
        let (identity, scope) = (self.inodes.get(id)?.stat().identity, self.scope(id)?);
        let (opened, _) = self.policy.open_exactly(&scope.path, identity, flags)?;
        // The entries that fill a fork's directory are no news for the box's watchers.
        if !self.feed.is_watched(id) && !self.policy.is_unfilled(&scope, &opened) {
            self.start_watching(id, &scope, &opened);
        }
        Ok(opened)
    }

    pub fn scope(&mut self, id: NodeId) -> Result<Arc<Scope>> {
        if let Some(scope) = self.inodes.cached_scope(id, self.policy.version()) {
            return Ok(scope);
        }
        let node = self.inodes.get(id)?;
        let gone = if node.is_removed { Errno::NOENT } else { Errno::STALE };
        let scope =
            Arc::new(self.policy.scope_at(self.inodes.path(id).ok_or(gone)?, Some(&node.stat()))?);
        self.inodes.cache_scope(id, self.policy.version(), scope.clone());
        Ok(scope)
    }

    pub fn find(&mut self, directory: &Directory, name: &OsStr) -> Outcome<Option<Entry>> {
        let path = directory.scope.path.join(name);
        let stat = match self.policy.held().contains(&path) {
            true => self.policy.stat_path(&path),
            false => Stat::if_any(&directory.opened, name)?,
        };
        stat.map(|stat| self.judge_contents(&directory.scope, name, stat)).transpose()
    }

    /// As `judge`. But if a hidden file turns out to hold no secret, it becomes the box's own.
    pub fn judge_contents(&mut self, scope: &Scope, name: &OsStr, stat: Stat) -> Outcome<Entry> {
        let entry = self.judge(scope, name, stat);
        self.policy.require_as_borrowed(&entry)?;
        match self.stand_ins.ordinary(&self.policy, &entry)? {
            Some(contents) if contents.len() <= self.policy.own().room() => {
                self.policy.own_mut().add(stat.identity, Some(contents));
                self.stand_ins.remove_hidden(&entry.path);
                // This compares those contents with the disk once more.
                Ok(self.judge(scope, name, stat))
            }
            _ => Ok(entry),
        }
    }

    /// Applies the rules to a file. If they hide it, the box loses its handles on the file, and git
    /// is told of the path.
    pub fn judge(&mut self, scope: &Scope, name: &OsStr, stat: Stat) -> Entry {
        let path = scope.path.join(name);
        // During a write, the disk lags behind the copy in memory, from which alone the box reads.
        let is_being_written = matches!(self.feed.own_write(), Some(OwnWrite::File(_, file)) if *file == stat.identity);
        if !is_being_written && self.policy.has_host_changed_own(&path, &stat) {
            self.policy.own_mut().remove(stat.identity);
            self.files.revoke(stat.identity);
        }
        let entry = self.policy.judge(scope, path, stat);
        if entry.is_hidden() {
            self.files.revoke(stat.identity);
            let is_open = self.policy.is_open_directory(&entry.path);
            if !scope.is_closed && !is_open && !stat.is_link() && !entry.lineage.in_git_storage {
                self.stand_ins.add_hidden(entry.path.clone(), stat.is_directory());
            }
        }
        entry
    }

    /// Whether the box may create this name.
    pub fn admit(&mut self, scope: &Scope, name: &OsStr, new: New) -> Outcome<Admitted> {
        let git = self.stand_ins.git();
        self.policy.admit(scope, name, new, || git.tracks_any(&self.policy, &scope.path))
    }

    /// Opens the very file that the kernel means, if each name by which the kernel knows the file
    /// still leads there.
    pub fn reach(&mut self, id: NodeId, flags: OFlags) -> Outcome<(Entry, OwnedFd)> {
        self.policy.require_current()?;
        let node = self.inodes.get(id)?;
        let (identity, name) = (node.stat().identity, node.last_name());
        if self.inodes.is_root(id) {
            let scope = self.scope(id)?;
            let (opened, stat) = self.policy.open_exactly(&scope.path, identity, flags)?;
            let path = scope.path.parent().unwrap_or(&scope.path).to_owned();
            let above = Scope { lineage: Lineage::default(), path, ..*scope };
            let entry = self.judge(&above, scope.path.file_name().unwrap_or_default(), stat);
            return Ok((entry, opened));
        }
        let (parent, name) = name.ok_or(Errno::STALE)?;
        if !self.are_other_names_valid(id, (parent, &name)) {
            return Err(Errno::STALE.into());
        }
        let scope = self.scope(parent)?;
        match self.policy.open_exactly(&scope.path.join(&name), identity, flags) {
            Ok((opened, stat)) => Ok((self.judge_contents(&scope, &name, stat)?, opened)),
            Err(Errno::STALE) if flags == OFlags::PATH => Ok(self.reach_pinned(id)?),
            Err(errno) => Err(errno.into()),
        }
    }

    /// As `reach`, for reading or changing a file, whose other hard links may be hidden.
    pub fn reach_vetted(&mut self, id: NodeId) -> Outcome<(Entry, OwnedFd)> {
        let reached = self.reach(id, OFlags::PATH)?;
        self.policy.require_vetted(&reached.0)?;
        Ok(reached)
    }

    /// The pinned file, if the host has put another in its place since the lookup.
    fn reach_pinned(&mut self, id: NodeId) -> Result<(Entry, OwnedFd)> {
        let file = rustix::io::fcntl_dupfd_cloexec(self.pins.file(id).ok_or(Errno::STALE)?.0, 0)?;
        let stat = Stat::of(&file)?;
        // The event that took the file's last name is in the queue by now.
        self.apply_host_changes();
        let pin = self.pins.file(id).filter(|_| stat.links == 0);
        let (parent, name) = pin.ok_or(Errno::STALE)?.1.clone();
        let scope = self.scope(parent)?;
        Ok((self.judge(&scope, &name, stat), file))
    }

    /// Whether each name of this file, but for the given one, still leads to it on the disk.
    pub fn are_other_names_valid(&self, id: NodeId, given: (NodeId, &OsStr)) -> bool {
        let Ok(node) = self.inodes.get(id) else { return false };
        let mut others = node.names().filter(|name| *name != given);
        others.all(|name| self.leads_to(name, &node.stat()))
    }

    /// Whether the kernel has cached a path to this file that no longer leads to it on the disk.
    pub fn has_stale_path(&self, id: NodeId) -> bool {
        let Ok(node) = self.inodes.get(id) else { return true };
        node.names().any(|name| {
            self.inodes.child(name.0, name.1) == Some(id)
                && self.inodes.is_named(name.0)
                && !self.leads_to(name, &node.stat())
        })
    }

    fn leads_to(&self, (parent, name): (NodeId, &OsStr), file: &Stat) -> bool {
        let stat =
            self.inodes.path(parent).and_then(|path| self.policy.stat_path(&path.join(name)));
        // A directory has only one name, so a second name means that it has moved.
        !file.is_directory() && stat.is_some_and(|it| it.identity == file.identity)
    }

    /// Fails once the host has written into a borrowed file that the box has open.
    pub fn require_unwritten_by_host(&self, handle: u64) -> Result<()> {
        match self.files.get(handle)? {
            Handle { source: Source::Disk(file), recheck: Some(Recheck::Borrowed), .. }
                if self.policy.is_rewritten(&Stat::of(&**file)?) =>
            {
                Err(Errno::STALE)
            }
            _ => Ok(()),
        }
    }

    pub fn may_be_a_draft(&self, id: NodeId) -> bool {
        let is_draft = |(parent, name): (_, &OsStr)| self.drafts.contains(&(parent, name.into()));
        self.inodes.get(id).is_ok_and(|node| node.names().any(is_draft))
    }

    /// Judges a file by where it is now, which the kernel may not know. `None` if it is in no tree.
    pub fn judge_open_file(&mut self, file: &File) -> Option<Entry> {
        let (path, identity) = (disk::path_of(file)?, Stat::of(file).ok()?.identity);
        let stat = self.policy.stat_path(&path).filter(|stat| stat.identity == identity)?;
        let scope = self.policy.scope_at(path.parent()?.to_owned(), None).ok()?;
        Some(self.judge(&scope, path.file_name()?, stat))
    }

    pub(super) fn judge_open_files_again(&mut self) {
        for (identity, file) in self.files.files() {
            let Some(entry) = self.judge_open_file(&file) else { continue };
            if entry.access() == Access::ReadOnly && !entry.is_own {
                self.files.stop_writing(identity);
            }
        }
    }
}
