//! From a number or a name to a file on the disk, and what the rules say about it.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::backlog::Name;
use super::disk::{self, Stat};
use super::nodes::Number;
use super::state::State;
use crate::base::text;
use crate::workspace::rules::{Access, Fact, Lineage};
use crate::workspace::survey::Found;
use crate::workspace::view::may_hide_by_evidence;

/// A directory, as its entries inherit from it.
pub struct Place {
    pub path: PathBuf,
    pub tree: usize,
    pub lineage: Lineage,
    /// Hidden, so that it lists only what git or a rule needs, and takes a new name only
    /// if git tracks it.
    pub is_closed: bool,
}

pub struct Directory {
    pub number: Number,
    pub place: Arc<Place>,
    pub opened: OwnedFd,
}

/// One name of a file that exists.
pub struct Entry {
    pub path: PathBuf,
    pub tree: usize,
    pub stat: Stat,
    pub lineage: Lineage,
    pub is_in_git_directory: bool,
    /// The rules hide or protect it, but the box made it and the host has left it alone.
    pub is_own: bool,
    /// It is the box's version of a protected path, which the host does not have.
    pub is_held: bool,
}

impl Entry {
    pub fn access(&self) -> Access {
        self.lineage.access()
    }

    pub fn is_hidden(&self) -> bool {
        self.access() == Access::Hidden && !self.is_own && !self.is_held
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }
}

impl State {
    /// Opens a directory, and makes sure that the rules for its entries are up to date.
    pub fn enter(&mut self, number: Number) -> Result<Directory> {
        let opened = self.open_directory(number)?;
        self.be_surveyed()?;
        Ok(Directory { number, place: self.place(number)?, opened })
    }

    pub fn open_directory(&mut self, number: Number) -> Result<OwnedFd> {
        let node = self.nodes.get(number)?;
        let (identity, is_watched) = (node.stat.identity, node.watch.is_some());
        let place = self.place(number)?;
        let (opened, stat) = self.open_exactly(&place.path, identity, OFlags::PATH)?;
        if !is_watched {
            self.watch(number, &place, &opened, &stat);
        }
        Ok(opened)
    }

    pub fn place(&mut self, number: Number) -> Result<Arc<Place>> {
        let (node, epoch) = (self.nodes.get(number)?, self.nodes.epoch);
        if let Some((_, place)) = node.place.as_ref().filter(|(at, _)| *at == epoch) {
            return Ok(place.clone());
        }
        let gone = if node.is_removed { Errno::NOENT } else { Errno::STALE };
        let place =
            Arc::new(self.place_at(self.nodes.path(number).ok_or(gone)?, Some(&node.stat))?);
        self.nodes.get_mut(number)?.place = Some((epoch, place.clone()));
        Ok(place)
    }

    pub fn place_at(&self, path: PathBuf, stat: Option<&Stat>) -> Result<Place> {
        let tree = self.tree_at(&path)?;
        let survey = &self.trees[tree].survey;
        let mut lineage = survey.rules.lineage(&path, true);
        let is_closed = lineage.access() == Access::Hidden
            && !self.is_open_directory(&path)
            && !self.held.has_version(&path)
            && !stat.is_some_and(|stat| self.made.holds(stat));
        survey.rules.enter(&mut lineage, &path);
        Ok(Place { path, tree, lineage, is_closed })
    }

    /// What the rules say about a name, whether or not a file has it.
    pub fn lineage_in(&self, place: &Place, path: &Path, is_directory: bool) -> (usize, Lineage) {
        match self.trees.iter().position(|tree| tree.root().as_os_str() == path.as_os_str()) {
            Some(tree) => (tree, self.trees[tree].survey.rules.root_lineage()),
            None => {
                let rules = &self.trees[place.tree].survey.rules;
                (place.tree, rules.step(&place.lineage, path, is_directory))
            }
        }
    }

    pub fn find(&mut self, directory: &Directory, name: &OsStr) -> Result<Option<Entry>> {
        let path = directory.place.path.join(name);
        let stat = match self.held.changes.contains_key(&path) {
            true => self.stat_path(&path),
            false => Stat::if_any(&directory.opened, name)?,
        };
        Ok(stat.map(|stat| self.judge(&directory.place, name, stat)))
    }

    pub fn judge(&mut self, place: &Place, name: &OsStr, stat: Stat) -> Entry {
        let path = place.path.join(name);
        let (tree, mut lineage) = self.lineage_in(place, &path, stat.is_directory());
        let is_held = self.held.changes.contains_key(&path)
            && self.stat_path(&path).is_some_and(|held| held.identity == stat.identity);
        let is_made = self.is_as_the_box_made_it(&path, &stat);
        let rules = &mut self.trees[tree].survey.rules;
        if let Some(why) = self.secrets.why(stat.identity)
            && may_hide_by_evidence(rules, &lineage, &path)
        {
            // What is below a directory must inherit this. A file's name is free for the next file.
            let before = rules.facts.insert(path.clone(), Fact::Hidden(why));
            lineage = self.lineage_in(place, &path, stat.is_directory()).1;
            let facts = &mut self.trees[tree].survey.rules.facts;
            match before {
                _ if stat.is_directory() => self.publish_rules(),
                Some(before) => _ = facts.insert(path.clone(), before),
                None => _ = facts.remove(&path),
            }
        }
        let is_own = is_made && lineage.access() != Access::Visible;
        let is_in_git_directory = place.lineage.is_git_directory;
        let entry = Entry { path, tree, stat, lineage, is_in_git_directory, is_own, is_held };
        if entry.is_hidden() {
            self.keep_secret(&entry.path, &stat, &entry.lineage);
            self.handles.revoke(stat.identity);
            let is_open = self.is_open_directory(&entry.path);
            if !place.is_closed && !is_open && !stat.is_link() && !entry.lineage.in_git_storage {
                self.stand_ins.note(entry.path.clone(), stat.is_directory());
            }
        }
        entry
    }

    /// Hidden by its name, but with something visible inside.
    pub fn is_open_directory(&self, path: &Path) -> bool {
        let found = |tree: usize| self.trees[tree].survey.found.get(path);
        self.tree_at(path).is_ok_and(|tree| found(tree) == Some(&Found::OpenDirectory))
    }

    pub fn keep_secret(&mut self, path: &Path, stat: &Stat, lineage: &Lineage) {
        // The host's git renames its draft to `config`, which has a stand-in of its own.
        let is_gits_draft =
            lineage.in_git_storage && path.extension().is_some_and(|end| end == "lock");
        if !is_gits_draft && !self.is_open_directory(path) {
            let why = || format!("it was {}", text::path(path)).into();
            self.secrets.all().entry(stat.identity).or_insert_with(why);
        }
    }

    /// Opens the very file that the kernel means, if each name by which it knows it still leads there.
    pub fn reach(&mut self, number: Number, flags: OFlags) -> Result<(Entry, OwnedFd)> {
        self.be_surveyed()?;
        let node = self.nodes.get(number)?;
        let (identity, name) = (node.stat.identity, node.names.last().cloned());
        if self.nodes.is_root(number) {
            let place = self.place(number)?;
            let (opened, stat) = self.open_exactly(&place.path, identity, flags)?;
            let above = Place {
                lineage: Lineage::default(),
                path: place.path.parent().unwrap_or(&place.path).to_owned(),
                ..*place
            };
            return Ok((
                self.judge(&above, place.path.file_name().unwrap_or_default(), stat),
                opened,
            ));
        }
        let (parent, name) = name.ok_or(Errno::STALE)?;
        if !self.has_other_names_still(number, (parent, &name)) {
            return Err(Errno::STALE);
        }
        let place = self.place(parent)?;
        match self.open_exactly(&place.path.join(&name), identity, flags) {
            Ok((opened, stat)) => Ok((self.judge(&place, &name, stat), opened)),
            Err(Errno::STALE) if flags == OFlags::PATH => self.reach_pinned(number),
            Err(errno) => Err(errno),
        }
    }

    /// Whether each name of this file, but for the given one, still leads to it on the disk.
    pub fn has_other_names_still(&self, number: Number, given: (Number, &OsStr)) -> bool {
        let Ok(node) = self.nodes.get(number) else { return false };
        let mut others = node.names.iter().filter(|name| (name.0, &*name.1) != given);
        others.all(|name| self.leads_to(name, &node.stat))
    }

    /// Whether the kernel has cached a path to this file that no longer leads to it on the disk.
    pub fn has_stale_path(&self, number: Number) -> bool {
        let Ok(node) = self.nodes.get(number) else { return true };
        node.names.iter().any(|name| {
            self.nodes.child(name.0, &name.1) == Some(number)
                && self.nodes.is_named(name.0)
                && !self.leads_to(name, &node.stat)
        })
    }

    fn leads_to(&self, (parent, name): &Name, file: &Stat) -> bool {
        let stat = self.nodes.path(*parent).and_then(|path| self.stat_path(&path.join(name)));
        // A directory has one name, so its parent is not the one that the kernel knows.
        !file.is_directory() && stat.is_some_and(|it| it.identity == file.identity)
    }

    /// As `reach`, for reading or changing a file: another of its names may be a hidden one.
    pub fn reach_vetted(&mut self, number: Number, flags: OFlags) -> Result<(Entry, OwnedFd)> {
        let reached = self.reach(number, flags)?;
        if reached.0.is_hidden() || self.is_vetted(&reached.0.stat) {
            return Ok(reached);
        }
        self.vet_names(&reached.0.stat)?;
        self.reach(number, flags)
    }

    /// A new name changes a file's change time, so the survey saw all names of an older file.
    pub fn is_vetted(&self, stat: &Stat) -> bool {
        stat.links < 2
            || stat.is_directory()
            || stat.changed < self.surveys.taken
            || self.vetted.get(&stat.identity) == Some(&stat.changed)
    }

    pub fn vet_names(&mut self, stat: &Stat) -> Result<()> {
        self.surveys.is_due = true;
        self.be_surveyed()?;
        self.vetted.insert(stat.identity, stat.changed);
        Ok(())
    }

    /// The box's own change to a vetted file calls for no survey.
    pub fn keep_vetted(&mut self, before: &Stat, file: impl std::os::fd::AsFd) -> Result<Stat> {
        let after = Stat::of(file)?;
        if after.links > 1 && !after.is_directory() && self.is_vetted(before) {
            self.vetted.insert(after.identity, after.changed);
        } else {
            self.vetted.remove(&after.identity);
        }
        Ok(after)
    }

    /// By where it is now, which the kernel may not know. `None` if it is in no tree.
    pub fn judge_open_file(&mut self, file: &std::fs::File) -> Option<Entry> {
        let (path, identity) = (disk::path_of(file)?, Stat::of(file).ok()?.identity);
        let stat = self.stat_path(&path).filter(|stat| stat.identity == identity)?;
        let place = self.place_at(path.parent()?.to_owned(), None).ok()?;
        Some(self.judge(&place, path.file_name()?, stat))
    }

    pub fn judge_open_files_again(&mut self) {
        for (identity, file) in self.handles.files() {
            let Some(entry) = self.judge_open_file(&file) else { continue };
            if entry.access() == Access::ReadOnly && !entry.is_own {
                self.handles.stop_writing(identity);
            }
        }
    }
}
