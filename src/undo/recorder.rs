//! Adds changes to one record as they happen.
//!
//! Each change has three steps: keep what it will destroy, write down that it is pending, and make it.
//! Its result is written down afterwards. So after a kill at any moment, the record knows every path
//! that may have changed, and has what that path held.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::copies::Copies;
use super::disk::{self, FileKey, Status};
use super::files::Files;
use super::git::GitFile;
use super::git::refs::{self, PACKED_REFS, Packed, RefFiles};
use super::history::History;
use super::journal::Journal;
use super::record::{Change, Entry, Header, Node, Record, RefChange, Time};
use super::seal;
use crate::workspace::Action;

/// Bounds a record's memory.
const MAX_CHANGES: usize = 1_000_000;
/// How often a file of any size is copied again because the host wrote it in between.
const COPIED_ALTERNATIONS: usize = 3;

/// Why a change would be beyond undo.
#[derive(Debug)]
pub struct Unkept {
    pub path: PathBuf,
    pub error: io::Error,
}

/// What an action does to the contents at one path, from the most harmless on.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Effect {
    None,
    /// They get another name, or lose one of several.
    Move,
    Remove {
        may_link: bool,
    },
    /// Part of them is overwritten, or added to.
    Write,
    Truncate,
}

/// One path of the action that is under way.
struct Item {
    path: PathBuf,
    effect: Effect,
    before: Status,
    index: usize,
    is_kept_by_link: bool,
}

pub struct Recorder {
    pub record: Record,
    history: History,
    journal: Journal,
    files: Files,
    copies: Copies,
    /// The index of each path's latest change, and of each ref's.
    latest: HashMap<PathBuf, usize>,
    latest_ref: HashMap<(PathBuf, PathBuf), usize>,
    alternations: HashMap<PathBuf, usize>,
    /// How long a change counts as pending. Writes within that time need no entry of their own.
    patience: Time,
    /// The changes that the journal has as pending, and until when.
    pending: HashMap<usize, Time>,
    packed: HashMap<PathBuf, (Status, Arc<Packed>)>,
}

impl Recorder {
    pub fn new(history: &History, header: Header, budget: u64, patience: Time) -> io::Result<Self> {
        let mut record = Record { header, ..Record::default() };
        let journal = Journal::create(history, &mut record)?;
        let (latest, latest_ref, alternations, pending, packed) = Default::default();
        Ok(Self {
            files: Files::new(record.next_id()),
            copies: Copies::new(history.clone(), budget),
            history: history.clone(),
            record,
            journal,
            latest,
            latest_ref,
            alternations,
            patience,
            pending,
            packed,
        })
    }

    pub fn has_recorded(&self, path: &Path) -> bool {
        self.latest.contains_key(path)
    }

    pub fn set_header(&mut self, header: Header) {
        self.record.header = header.clone();
        self.journal.add(Entry::Header(header));
    }

    pub fn note_areas(&mut self, git: &BTreeSet<PathBuf>, rebuildable: &BTreeSet<PathBuf>) {
        if git.len() != self.record.git_directories.len() {
            for path in git - &self.record.git_directories {
                self.record.git_directories.insert(path.clone());
                self.journal.add(Entry::GitDirectory(path));
            }
        }
        if rebuildable.len() != self.record.rebuildable.len() {
            for path in rebuildable - &self.record.rebuildable {
                self.record.rebuildable.insert(path.clone());
                self.journal.add(Entry::Rebuildable(path));
            }
        }
    }

    /// It reaches the disk with the next change.
    pub fn note_new_time(&mut self, new: Time, old: Time) {
        self.record.retimed.insert(new, old);
        self.journal.add(Entry::Retimed { new, old });
    }

    /// Runs `act`, unless that would be beyond undo and `terms` do not allow it.
    pub fn record<T>(
        &mut self,
        action: &Action,
        terms: &Terms,
        act: impl FnOnce() -> T,
    ) -> Result<T, Unkept> {
        let unkept = |error| Unkept { path: action.path().to_owned(), error };
        let mut items = match self.items(action, terms) {
            Err(_) if terms.may_lose => return Ok(act()),
            items => items.map_err(unkept)?,
        };
        let prepared =
            self.keep(&mut items, terms.may_lose).and_then(|()| match self.write_pending(&items) {
                Err(error) if !terms.may_lose => Err(unkept(error)),
                _ => Ok(()),
            });
        let result = prepared.map(|()| {
            let paths = items.iter().map(|item| item.path.as_path());
            let affected = refs::affected_by(&self.record.git_directories, paths);
            let before: Vec<_> = affected.iter().map(|it| self.read_refs(it)).collect();
            let result = act();
            for (before, affected) in before.iter().zip(&affected) {
                for change in before.changes_to(&self.read_refs(affected), affected.0) {
                    self.add_ref_change(change);
                }
            }
            result
        });
        self.write_results(&items, result.is_ok());
        result
    }

    fn items(&mut self, action: &Action, terms: &Terms) -> io::Result<Vec<Item>> {
        let mut found = BTreeMap::<PathBuf, (Effect, Status)>::new();
        let mut waiting = effects(action, terms)?;
        let given = waiting.len();
        let mut next = 0;
        while let Some((path, mut effect)) = waiting.get(next).cloned() {
            let status = self.files.look(&path, &HashMap::new())?;
            let is_shared = status.links > 1 && status.node.version().is_some();
            let is_object = self.record.is_git_object(&path);
            // What happens under one name of a file happens under all. Undo also needs those to
            // join a removed name to them again.
            if is_shared && !is_object && next < given {
                let others = match effect {
                    Effect::Remove { .. } => {
                        self.files.surviving_names(&path, &status, terms.roots)?
                    }
                    Effect::None | Effect::Move if !matches!(action, Action::Attributes(_)) => {
                        BTreeSet::new()
                    }
                    _ => self.files.other_names(&path, &status, terms.roots)?,
                };
                let on_others = if effect >= Effect::Write { effect } else { Effect::None };
                if let Effect::Remove { may_link } = &mut effect {
                    *may_link = false;
                    if !others.is_empty() && !terms.moves_out_of_sight {
                        effect = Effect::Move;
                    }
                }
                waiting.extend(others.into_iter().map(|other| (other, on_others)));
            }
            if found.get(&path).is_none_or(|(known, _)| *known < effect) {
                found.insert(path, (effect, status));
            }
            next += 1;
        }
        if self.record.changes.len() + found.len() > MAX_CHANGES {
            return Err(io::Error::other("the turn has changed a million paths"));
        }
        let item = |(path, (effect, before)): (PathBuf, (Effect, Status))| {
            let index = self.change_to_extend(&path, effect, &before.node);
            Item { path, effect, before, index, is_kept_by_link: false }
        };
        Ok(found.into_iter().map(item).collect())
    }

    /// The path's latest change, if it is still as that left it, and else a new one.
    fn change_to_extend(&mut self, path: &Path, effect: Effect, now: &Node) -> usize {
        let latest = self.latest.get(path).map(|index| (*index, &self.record.changes[*index]));
        let mut before = now.clone();
        match latest {
            // The user's refs may point at an object that the box made earlier in this turn.
            Some((_, change))
                if matches!(effect, Effect::Move | Effect::Remove { .. })
                    && change.before == Node::Absent
                    && self.is_lasting_object(path) => {}
            Some((index, change)) if change.after.is_surely(now) => return index,
            Some((index, change)) if effect == Effect::Write && change.before == Node::Unknown => {
                return index;
            }
            // The host and the box alternate in writing this file, as with a shared database. A copy
            // each time would cost too much, and could not part their changes anyway.
            Some(_) if effect == Effect::Write => {
                let times = self.alternations.entry(path.to_owned()).or_default();
                *times += 1;
                if *times > COPIED_ALTERNATIONS
                    && !self.copies.can_spare(now.version().map_or(0, |it| it.size))
                {
                    before = Node::Unknown;
                }
            }
            _ => {}
        }
        if let Some(id) = before.id() {
            self.copies.need(id);
        }
        let index = self.record.changes.len();
        self.record.changes.push(Change { path: path.to_owned(), after: before.clone(), before });
        self.latest.insert(path.to_owned(), index);
        index
    }

    /// Whether it is an object of a repository that was there before this record.
    fn is_lasting_object(&self, path: &Path) -> bool {
        let Some((directory, GitFile::Object)) = self.record.git_file(path) else {
            return false;
        };
        self.latest.get(directory).is_none_or(|it| self.record.changes[*it].before != Node::Absent)
    }

    fn keep(&mut self, items: &mut [Item], may_lose: bool) -> Result<(), Unkept> {
        for item in items {
            let version = item.before.node.version().filter(|it| self.copies.lacks(it.id));
            let Some(version) = version else { continue };
            let may_link = match item.effect {
                Effect::None => continue,
                Effect::Move => {
                    if self.copies.can_spare(version.size) {
                        _ = self.copies.keep(&item.path, version, false);
                    }
                    continue;
                }
                Effect::Remove { may_link } => may_link,
                Effect::Write | Effect::Truncate => false,
            };
            match self.copies.keep(&item.path, version, may_link) {
                Ok(is_linked) => item.is_kept_by_link = is_linked,
                Err(_) if may_lose => {}
                Err(error) => return Err(Unkept { path: item.path.clone(), error }),
            }
        }
        Ok(())
    }

    fn write_pending(&mut self, items: &[Item]) -> io::Result<()> {
        let now = disk::now();
        for &Item { index, .. } in items {
            if self.pending.get(&index).is_none_or(|until| *until < now + self.patience / 2) {
                let until = now + self.patience;
                let change =
                    Change { after: Node::Pending { until }, ..self.record.changes[index].clone() };
                self.journal.add(Entry::Change { index: index as u32, change });
                self.pending.insert(index, until);
            }
        }
        self.journal.flush()
    }

    fn write_results(&mut self, items: &[Item], has_acted: bool) {
        let mut vouched = HashMap::new();
        for item in items {
            let Some(id) = item.before.node.id() else { continue };
            if item.effect >= Effect::Write && has_acted {
                vouched.insert(item.before.key, self.files.new_id());
            } else {
                vouched.entry(item.before.key).or_insert(id);
            }
        }
        for item in items {
            let after = self.files.look(&item.path, &vouched);
            let after = after.unwrap_or(Status { node: Node::Unknown, ..Status::ABSENT });
            if let Some(id) = item.before.node.id() {
                if after.key != item.before.key {
                    self.files.forget_name(item.before.key, &item.path);
                } else if item.is_kept_by_link {
                    // The removal failed, and a link to a file that is still in use is no copy.
                    self.copies.discard(id);
                }
                if after.node.id() != Some(id) {
                    self.copies.discard_unless_needed(id);
                }
            }
            let change = &mut self.record.changes[item.index];
            if change.before != Node::Unknown {
                change.after = after.node;
            }
            // More writes are likely to follow. Closing the file ends them.
            if item.effect < Effect::Write || !has_acted {
                self.write_result(item.index);
            }
        }
        for item in items.iter().filter(|it| self.record.is_mergeable(&it.path)) {
            if let Some(version) = self.record.changes[item.index].after.version() {
                // Without the box's version, undo leaves the file alone if the user changes it too.
                _ = self.copies.keep(&item.path, version, false);
            }
        }
        // What does not fit now goes out with the next entry, and until then counts as pending.
        _ = self.journal.flush();
        if self.journal.is_bloated() {
            _ = self.compact();
        }
    }

    fn write_result(&mut self, index: usize) {
        self.pending.remove(&index);
        let change = self.record.changes[index].clone();
        self.journal.add(Entry::Change { index: index as u32, change });
    }

    pub fn note_closed(&mut self, file: FileKey) {
        let indexes = self.files.names(file).filter_map(|name| self.latest.get(name).copied());
        for index in indexes.filter(|it| self.pending.contains_key(it)).collect::<Vec<_>>() {
            self.write_result(index);
        }
        _ = self.journal.flush();
    }

    fn read_refs(&mut self, (directory, names): (&PathBuf, &BTreeSet<PathBuf>)) -> RefFiles {
        let path = directory.join(PACKED_REFS);
        let status = Status::of(&path).unwrap_or(Status::ABSENT);
        if self.packed.get(directory).is_none_or(|(known, _)| *known != status) {
            let packed = refs::parse_packed(&disk::read(&path).unwrap_or_default());
            self.packed.insert(directory.clone(), (status, Arc::new(packed)));
        }
        RefFiles::new(directory, names, self.packed[directory].1.clone(), disk::read)
    }

    fn add_ref_change(&mut self, change: RefChange) {
        let key = (change.git_directory.clone(), change.name.clone());
        let refs = &mut self.record.refs;
        let index = match self.latest_ref.get(&key) {
            Some(&index) if refs[index].after == change.before => {
                refs[index].after = change.after;
                index
            }
            _ => {
                refs.push(change);
                refs.len() - 1
            }
        };
        self.latest_ref.insert(key, index);
        self.journal.add(Entry::Ref { index: index as u32, change: refs[index].clone() });
    }

    /// Writes the record anew, without the files that came and went.
    fn compact(&mut self) -> io::Result<()> {
        let all = std::mem::take(&mut self.record.changes);
        let is_lasting = |it: &&Change| {
            it.before != Node::Absent
                || it.after != Node::Absent
                || self.record.rebuildable.contains(&it.path)
        };
        self.record.changes = all.iter().filter(is_lasting).cloned().collect();
        let rewritten = self.journal.rewrite(&self.history, &mut self.record);
        rewritten.inspect_err(|_| self.record.changes = all)?;
        let paths = self.record.changes.iter().map(|change| change.path.clone());
        self.latest = paths.zip(0..).collect();
        self.pending.clear();
        Ok(())
    }

    /// Brings the record's file up to date, as at a turn's end. More can be added unless it is sealed.
    pub fn save(&mut self) -> io::Result<()> {
        seal::fingerprint(&self.history, &mut self.record);
        self.compact()
    }
}

/// How one action is recorded.
#[derive(Default)]
pub struct Terms<'a> {
    /// The folders in which a file may have other names.
    pub roots: &'a [PathBuf],
    /// The user has agreed to go on without what cannot be kept.
    pub may_lose: bool,
    /// A file gets a name where later changes may go unrecorded, so it has to be copied now.
    pub moves_out_of_sight: bool,
}

fn effects(action: &Action, terms: &Terms) -> io::Result<Vec<(PathBuf, Effect)>> {
    let removal = Effect::Remove { may_link: true };
    let one = |path: &Path, effect| (path.to_owned(), effect);
    let effect =
        if terms.moves_out_of_sight { Effect::Remove { may_link: false } } else { Effect::Move };
    let moving = |from: &Path, to: &Path| {
        let mut all = vec![one(from, effect), one(to, Effect::None)];
        disk::walk(from, |path, _| {
            let moved = to.join(path.strip_prefix(from).unwrap_or(path));
            all.extend([one(path, effect), (moved, Effect::None)]);
            true
        })?;
        io::Result::Ok(all)
    };
    Ok(match *action {
        Action::Create(path) | Action::Attributes(path) => vec![one(path, Effect::None)],
        Action::Replace(path) => vec![one(path, removal)],
        Action::Write(path) => vec![one(path, Effect::Write)],
        Action::Truncate(path) => vec![one(path, Effect::Truncate)],
        Action::Link { from, to } if terms.moves_out_of_sight => moving(from, to)?,
        Action::Link { from, to } => vec![one(from, Effect::None), one(to, Effect::None)],
        Action::Rename { from, to } => [moving(from, to)?, vec![one(to, removal)]].concat(),
        Action::Exchange(one, other) => [moving(one, other)?, moving(other, one)?].concat(),
    })
}
