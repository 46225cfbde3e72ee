//! Requests about names: looking up, listing, making and removing.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawDir, SeekFrom};
use rustix::io::Errno;

use super::admission::{Admitted, New, is_worktrees_own};
use super::disk::{self, Identity, Stat};
use super::judging::{Directory, Entry};
use super::nodes::{Number, TOP};
use super::state::{Outcome, State};
use crate::workspace::mount_plan::GIT_NOTES;
use crate::workspace::{Access, Action};

/// What the kernel is told of a file.
#[derive(Default)]
pub struct Told {
    /// Zero says that there is none.
    pub number: Number,
    /// If it is not the number.
    pub inode: Option<u64>,
    pub stat: Stat,
    /// The kernel may keep this until it is told otherwise.
    pub is_lasting: bool,
    /// The kernel must look its name up for each call.
    pub is_pinned: bool,
}

/// The kernel never asks about a name that it remembers as missing, so it may remember only this
/// one. `git status` looks for it in every directory, and would take half as long again.
pub const REMEMBERED_AS_MISSING: &str = ".gitignore";

/// In a listing, the names that only the box has follow the disk's, at offsets above those that
/// file systems give out.
const HELD_OFFSETS: u64 = 0x7fff_ffff_0000_0000;

/// An entry whose name is about to go. If it has others, it comes with a descriptor.
type Leaving = (Entry, Option<OwnedFd>);

impl State {
    pub fn look_up(&mut self, parent: Number, name: &OsStr) -> Outcome<Told> {
        if parent == TOP {
            return self.attributes(self.nodes.child(TOP, name).ok_or(Errno::NOENT)?);
        }
        // A program's start asks for many names that are not there, and needs no survey for that.
        if self.surveys.is_first_under_way()
            && self.nodes.is_root(parent)
            && Stat::if_any(self.open_directory(parent)?, name)?.is_none()
        {
            return Ok(Told::default());
        }
        let directory = self.enter(parent)?;
        let mut found = self.find(&directory, name)?;
        if found.is_none() && name == "info" && directory.place.lineage.is_git_directory {
            self.provide_info(&directory.place);
            found = self.find(&directory, name)?;
        }
        let is_gits = || {
            name == "info"
                || name == "locked" && directory.place.lineage.is_git_directory
                || State::is_git_notes(&directory.place.path.join(name))
        };
        match found {
            Some(mut entry) if self.is_listed(&directory.place, &entry) => {
                let pin = self.pin(&directory, &mut entry);
                let told = Told { is_pinned: pin.is_some(), ..self.introduce(parent, &entry) };
                if let Some(file) = pin {
                    self.pins.add(told.number, (parent, name.to_owned()), file);
                }
                Ok(told)
            }
            None if is_gits() => Ok(self.imagine_notes(&directory, name).unwrap_or_default()),
            _ => {
                self.nodes.disown(parent, name);
                let is_lasting = name == REMEMBERED_AS_MISSING
                    && self.is_watched(parent)
                    && !directory.place.is_closed;
                Ok(Told { is_lasting, ..Told::default() })
            }
        }
    }

    fn imagine_notes(&mut self, directory: &Directory, name: &OsStr) -> Option<Told> {
        let path = directory.place.path.join(name);
        let notes = self.git_notes(&path).or_else(|| self.worktree_lock(&path))?;
        let inode = directory.number.rotate_left(1) ^ u64::from(name == "exclude");
        let stat =
            Stat { size: notes.len() as u64, ..Stat::imagined(FileType::RegularFile, inode) };
        let number = self.nodes.learn(directory.number, name, stat);
        Some(Told { number, stat, ..Told::default() })
    }

    /// The contents of a file that `imagine_notes` made up.
    pub fn imagined_notes(&mut self, number: Number) -> Option<Vec<u8>> {
        let node =
            self.nodes.get(number).ok().filter(|node| node.stat.identity.device == u64::MAX)?;
        let (parent, name) = node.names.first()?.clone();
        let path = self.place(parent).ok()?.path.join(name);
        self.git_notes(&path).or_else(|| self.worktree_lock(&path))
    }

    fn introduce(&mut self, parent: Number, entry: &Entry) -> Told {
        if let Some(known) = self.nodes.known(&entry.stat)
            && !self.has_other_names_still(known, (parent, entry.name()))
        {
            self.forget_all_below(known);
            self.nodes.retire(entry.stat.identity);
        }
        let number = self.nodes.learn(parent, entry.name(), entry.stat);
        self.pins.remove(number);
        self.describe(number, entry)
    }

    pub fn describe(&mut self, number: Number, entry: &Entry) -> Told {
        let stat = self.shown(entry);
        // What has a stand-in, or may get one, changes with no event of its own.
        let is_plain = entry.access() != Access::Hidden
            && !self.is_git_config(entry)
            && !State::is_git_notes(&entry.path);
        let Ok(node) = self.nodes.get_mut(number) else { return Told::default() };
        node.stat = entry.stat;
        let (inode, parent) = (node.inode, node.names.last().map(|name| name.0));
        let is_watched = match parent {
            Some(TOP) => self.is_watched(number),
            parent => parent.is_some_and(|parent| self.is_watched(parent)),
        };
        // A directory's own watch reports what changes its times.
        let is_complete = !stat.is_directory() || self.is_watched(number);
        Told {
            number,
            inode,
            stat,
            is_lasting: is_plain && is_watched && is_complete,
            is_pinned: false,
        }
    }

    pub fn attributes(&mut self, number: Number) -> Outcome<Told> {
        let node = self.nodes.get(number)?;
        let (known, inode, is_removed, handle) =
            (node.stat, node.inode, node.is_removed, node.handles.first().copied());
        let passing = |stat| Ok(Told { number, inode, stat, ..Told::default() });
        if number == TOP {
            return passing(known);
        }
        if self.nodes.is_root(number) && self.surveys.is_first_under_way() {
            return passing(Stat::of(self.open_directory(number)?)?);
        }
        if let Some(notes) = self.imagined_notes(number) {
            return passing(Stat { size: notes.len() as u64, ..known });
        }
        match (
            self.reach(number, OFlags::PATH),
            handle.and_then(|handle| self.handles.file(handle)),
        ) {
            (Ok((entry, _)), _) => {
                let told = self.describe(number, &entry);
                Ok(Told { is_lasting: told.is_lasting && entry.stat.links > 0, ..told })
            }
            (Err(_), Some(file)) => passing(Stat::of(&*file)?),
            (Err(_), None) if is_removed || handle.is_some() => passing(Stat { links: 0, ..known }),
            (Err(_), None) if self.pins.is_vacated(number) => Err(Errno::NOENT.into()),
            (Err(errno), None) => Err(errno.into()),
        }
    }

    /// `add` takes an inode, the offset of the next entry, a kind and a name, until it is full.
    pub fn list(
        &mut self,
        number: Number,
        offset: u64,
        mut add: impl FnMut(u64, u64, FileType, &OsStr) -> bool,
    ) -> Outcome<()> {
        let directory = self.enter(number)?;
        let opened = disk::open(&directory.opened, ".", OFlags::DIRECTORY)?;
        let own = self.nodes.get(number)?.stat.identity;
        if (HELD_OFFSETS..i64::MAX as u64).contains(&offset) {
            return self.list_held(&directory, offset - HELD_OFFSETS, add);
        } else if offset != 0 {
            fs::seek(&opened, SeekFrom::Start(offset))?;
        }
        let has_held = self.held.below(&directory.place.path).next().is_some();
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut entries = RawDir::new(&opened, &mut buffer);
        while let Some(entry) = entries.next().transpose()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let is_dots = name == "." || name == "..";
            let mut identity = Identity { inode: entry.ino(), ..own };
            let mut kind = disk::kind_of(&opened, name, entry.file_type());
            // A held file keeps its place, or a loop that edits each entry would meet it again.
            let path = (has_held && !is_dots).then(|| directory.place.path.join(name));
            if let Some(path) = path.filter(|path| self.held.changes.contains_key(path)) {
                let Some(held) = self.stat_path(&path) else { continue };
                (identity, kind) = (held.identity, held.kind());
            }
            if directory.place.is_closed && !is_dots {
                let found = self.find(&directory, name)?;
                if !found.is_some_and(|found| self.is_listed(&directory.place, &found)) {
                    continue;
                }
            }
            if add(self.nodes.inode_for(identity), entry.next_entry_cookie(), kind, name) {
                return Ok(());
            }
        }
        self.list_held(&directory, 0, add)
    }

    /// Goes on with the names that only the box has, and made after the serial number `after`.
    fn list_held(
        &mut self,
        Directory { place, opened, .. }: &Directory,
        after: u64,
        mut add: impl FnMut(u64, u64, FileType, &OsStr) -> bool,
    ) -> Outcome<()> {
        let held = self.held.below(&place.path).filter(|(path, change)| {
            path.parent() == Some(&place.path) && change.file.is_some() && change.serial > after
        });
        let mut held: Vec<_> = held.map(|(path, change)| (change.serial, path.clone())).collect();
        held.sort();
        // A copy of the repository needs the notes as much as the original does.
        for (serial, name) in (1..).zip(GIT_NOTES).filter(|(serial, _)| *serial > after) {
            if place.lineage.in_git_storage
                && place.path.ends_with("info")
                && Stat::at(opened, name).is_err()
                && self.git_notes(&place.path.join(name)).is_some()
                && add(
                    u64::MAX - serial,
                    HELD_OFFSETS + serial,
                    FileType::RegularFile,
                    name.as_ref(),
                )
            {
                return Ok(());
            }
        }
        for (serial, path) in held {
            let Some((stat, name)) = self.stat_path(&path).zip(path.file_name()) else { continue };
            let inode = self.nodes.inode_for(stat.identity);
            if Stat::at(opened, name).is_err()
                && add(inode, HELD_OFFSETS + serial, stat.kind(), name)
            {
                break;
            }
        }
        Ok(())
    }

    pub fn read_link(&mut self, number: Number) -> Outcome<Vec<u8>> {
        let (_, opened) = self.reach(number, OFlags::PATH)?;
        Ok(fs::readlinkat(opened, "", Vec::new())?.into_bytes())
    }

    /// `make` must fail if the name exists. Both closures get the directory and the name to use.
    pub fn make<T>(
        &mut self,
        (parent, name): (Number, &OsStr),
        new: New,
        make: impl FnOnce(&OwnedFd, &OsStr) -> rustix::io::Result<T>,
        stat: impl FnOnce(&OwnedFd, &OsStr, &T) -> rustix::io::Result<Stat>,
    ) -> Outcome<(Told, Entry, T)> {
        let directory = self.enter(parent)?;
        let admitted = self.admit(&directory.place, name, new)?;
        let path = directory.place.path.join(name);
        let (made, stat) = if admitted == Admitted::Held {
            if self.stat_path(&path).is_some() {
                return Err(Errno::EXIST.into());
            }
            let file = self.new_held_name(&path)?;
            let made = make(self.held.directory()?, file.as_ref())?;
            let stat = stat(self.held.directory()?, file.as_ref(), &made)?;
            self.hold(&path, Some(file), false);
            (made, stat)
        } else {
            self.admit_marker(&directory.place, &directory.opened, name)?;
            let made =
                self.recorded(Action::Create(&path), |_| Ok(make(&directory.opened, name)?))?;
            let stat = stat(&directory.opened, name, &made)?;
            self.stand_ins.unnote(&path);
            (made, stat)
        };

        // Within one tick of the clock, it can have the identity of a file that is gone.
        self.nodes.retire(stat.identity);
        self.secrets.all().remove(&stat.identity);
        match admitted {
            Admitted::AsOwn => self.made.add(stat.identity, stat.is_file().then(Vec::new)),
            Admitted::Plainly | Admitted::Held => self.made.remove(stat.identity),
        }
        let is_for_worktree = directory.place.lineage.in_git_storage && is_worktrees_own(&path);
        if new == New::Directory && (name == ".git" || is_for_worktree) {
            let opened = disk::open(&directory.opened, name, OFlags::PATH)?;
            self.note_git_directory(directory.place.tree, path, opened);
        }
        let entry = self.judge(&directory.place, name, stat);
        if new == New::Directory && !entry.is_held && self.holds(&entry) {
            self.held.made_directories.push(entry.path.clone());
        }
        let told = self.introduce(parent, &entry);
        self.hear_own(&[(parent, name)], None);
        Ok((told, entry, made))
    }

    pub fn make_node(
        &mut self,
        parent: Number,
        name: &OsStr,
        new: New,
        mode: u32,
    ) -> Outcome<Told> {
        let (kind, rights) = (FileType::from_raw_mode(mode), rights(mode, new == New::Directory));
        let path = self.enter(parent)?.place.path.join(name);
        if new == New::Directory && self.restore_directory(&path)? {
            return self.look_up(parent, name);
        }
        let make = |directory: &OwnedFd, name: &OsStr| match (new, kind) {
            (New::Directory, _) => fs::mkdirat(directory, name, rights),
            (New::Link(target), _) => fs::symlinkat(target, directory, name),
            (_, FileType::RegularFile | FileType::Fifo | FileType::Socket) => {
                fs::mknodat(directory, name, kind, rights, 0)
            }
            _ => Err(Errno::PERM),
        };
        Ok(self.make((parent, name), new, make, |directory, name, ()| Stat::at(directory, name))?.0)
    }

    pub fn link(&mut self, number: Number, parent: Number, name: &OsStr) -> Outcome<Told> {
        let (source, opened) = self.reach_vetted(number, OFlags::PATH)?;
        let directory = self.enter(parent)?;
        if source.is_held || self.holds(&source) {
            return Err(Errno::PERM.into());
        }
        self.may_change(&source)?;
        // The other name would escape the rule, either way. Programs then copy or rename.
        let is_plain = source.access() == Access::Visible && !self.made.holds(&source.stat);
        let lineage = self.lineage_in(&directory.place, &directory.place.path.join(name), false).1;
        if !is_plain || lineage.access() != Access::Visible {
            return Err(Errno::PERM.into());
        }
        let target = source.stat.is_link().then(|| self.read_link(number)).transpose()?;
        let new = target
            .as_ref()
            .map_or(New::File, |target| New::Link(Path::new(OsStr::from_bytes(target))));
        if self.admit(&directory.place, name, new)? == Admitted::Held {
            return Err(Errno::PERM.into());
        }
        self.admit_marker(&directory.place, &directory.opened, name)?;
        let to = directory.place.path.join(name);
        self.recorded(Action::Link { from: &source.path, to: &to }, |_| {
            let flags = AtFlags::SYMLINK_FOLLOW;
            Ok(fs::linkat(fs::CWD, disk::pinned(&opened), &directory.opened, name, flags)?)
        })?;
        let stat = self.keep_vetted(&source.stat, &opened)?;
        let entry = self.judge(&directory.place, name, stat);
        let told = self.introduce(parent, &entry);
        self.hear_own(&[(parent, name)], None);
        Ok(told)
    }

    pub fn find_to_change(
        &mut self,
        parent: Number,
        name: &OsStr,
    ) -> Outcome<(Directory, Option<Leaving>)> {
        let mut directory = self.enter(parent)?;
        let Some(mut entry) = self.find(&directory, name)? else { return Ok((directory, None)) };
        if !entry.is_hidden() && !self.is_vetted(&entry.stat) {
            self.vet_names(&entry.stat)?;
            directory = self.enter(parent)?;
            entry = self.judge(&directory.place, name, entry.stat);
        }
        let has_others = entry.stat.links > 1 && !entry.stat.is_directory();
        let opened =
            has_others.then(|| disk::open(&directory.opened, name, OFlags::PATH)).transpose()?;
        Ok((directory, Some((entry, opened))))
    }

    pub fn remove(&mut self, parent: Number, name: &OsStr, flags: AtFlags) -> Outcome<()> {
        let (directory, found) = self.find_to_change(parent, name)?;
        let (entry, opened) = found.ok_or(Errno::NOENT)?;
        let is_held = self.remove_held(&entry, flags)?;
        if !is_held {
            if !self.is_removable_pointer(&directory.place, &entry) {
                self.may_remove(&directory.place, &entry)?;
            }
            self.unlink(&directory, &entry, flags)?;
        }
        opened.iter().for_each(|opened| _ = self.keep_vetted(&entry.stat, opened));
        self.release_name(parent, &entry);
        // The directory is still on the disk and may come back, but the kernel has marked its number as dead.
        if is_held && entry.stat.is_directory() {
            self.nodes.retire(entry.stat.identity);
        }
        self.hear_own(&[(parent, name)], None);
        Ok(())
    }

    pub fn unlink(&mut self, directory: &Directory, entry: &Entry, flags: AtFlags) -> Outcome<()> {
        self.recorded(Action::Replace(&entry.path), |_| {
            Ok(fs::unlinkat(&directory.opened, entry.name(), flags)?)
        })
    }

    pub fn release_name(&mut self, parent: Number, entry: &Entry) {
        let number = self.nodes.detach(parent, entry.name());
        // Its pin would keep its space on the disk, and its name is the next file's.
        if let Some(number) = number {
            self.pins.remove(number);
        }
        let mut is_open = false;
        if let Some(node) = number.and_then(|number| self.nodes.get_mut(number).ok()) {
            node.is_removed = entry.stat.is_directory() || entry.stat.links < 2;
            is_open = !node.handles.is_empty();
        }
        if !is_open {
            self.made.remove(entry.stat.identity);
        }
        let survey = &mut self.trees[entry.tree].survey;
        if entry.stat.is_directory() && survey.rules.git_directories.remove(&entry.path) {
            survey.repositories.retain(|_, common| *common != entry.path);
            self.publish_rules();
        } else if entry.name() == ".git"
            && entry.path.parent().and_then(|it| survey.repositories.remove(it)).is_some()
        {
            self.publish_rules();
        }
    }
}

/// A program that the box made must not run with the user's rights for somebody else.
pub fn rights(mode: u32, is_directory: bool) -> Mode {
    Mode::from_raw_mode(mode & if is_directory { 0o7777 } else { 0o1777 })
}
