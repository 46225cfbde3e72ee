//! Adds changes to one record as they happen.
//!
//! Each change has three steps: back up what it will destroy, journal it as pending, and make it.
//! Its result is journalled afterwards. So after a kill at any moment, the record lists every path
//! that may have changed, and has that path's old contents.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::copies::Copies;
use super::disk::{self, FileKey, Status};
use super::files::FileTable;
use super::git::GitFile;
use super::git::refs::{self, PACKED_REFS, Packed, RefFiles};
use super::history::History;
use super::journal::Journal;
use super::record::{Change, Entry, Header, Node, Record, RefChange, Time};
use super::seal;
use crate::workspace::Action;

/// Bounds a record's memory.
const MAX_CHANGES: usize = 1_000_000;
/// How many times a file is backed up again, whatever its size, after the host wrote it in between.
const COPIED_ALTERNATIONS: usize = 3;

/// Why a change would be beyond undo.
#[derive(Debug)]
pub struct BackupError {
    pub path: PathBuf,
    pub error: io::Error,
}

/// What an action does to the contents at one path, ordered from least to most destructive.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Effect {
    None,
    /// The contents get another name, or lose one of several.
    Move,
    Remove {
        may_link: bool,
    },
    /// The contents are partly overwritten, or appended to.
    Write,
    Truncate,
}

/// One path of the action that is under way.
struct Target {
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
    files: FileTable,
    copies: Copies,
    /// The index of each path's latest change, and of each ref's.
    latest: HashMap<PathBuf, usize>,
    latest_ref: HashMap<(PathBuf, PathBuf), usize>,
    alternations: HashMap<PathBuf, usize>,
    /// How long a change counts as pending. Writes within that time need no entry of their own.
    window: Time,
    /// The changes that the journal has as pending, and until when.
    pending: HashMap<usize, Time>,
    packed: HashMap<PathBuf, (Status, Arc<Packed>)>,
}

impl Recorder {
    pub fn new(history: &History, header: Header, budget: u64, window: Time) -> io::Result<Self> {
        let mut record = Record { header, ..Record::default() };
        let journal = Journal::create(history, &mut record)?;
        let (latest, latest_ref, alternations, pending, packed) = Default::default();
        Ok(Self {
            files: FileTable::new(record.next_id()),
            copies: Copies::new(history.clone(), budget),
            history: history.clone(),
            record,
            journal,
            latest,
            latest_ref,
            alternations,
            window,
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

    /// The entry reaches the disk with the next change.
    pub fn note_new_time(&mut self, new: Time, old: Time) {
        self.record.retimed.insert(new, old);
        self.journal.add(Entry::Retimed { new, old });
    }

    /// Runs `act` and records it. Refuses if undo could not take it back, unless loss is allowed.
    pub fn record<T>(
        &mut self,
        action: &Action,
        options: &RecordOptions,
        act: impl FnOnce() -> T,
    ) -> Result<T, BackupError> {
        let failure = |error| BackupError { path: action.path().to_owned(), error };
        let mut targets = match self.targets(action, options) {
            Err(_) if options.allow_loss => return Ok(act()),
            targets => targets.map_err(failure)?,
        };
        let mut prepared = self.keep(&mut targets, options.allow_loss);
        if prepared.is_ok()
            && let Err(error) = self.write_pending(&targets)
            && !options.allow_loss
        {
            prepared = Err(failure(error));
        }
        let result = prepared.map(|()| {
            let paths = targets.iter().map(|target| target.path.as_path());
            let affected = refs::affected_by(&self.record, paths);
            let before: Vec<_> = affected.iter().map(|it| self.read_refs(it)).collect();
            let result = act();
            for (before, affected) in before.iter().zip(&affected) {
                for change in before.changes_to(&self.read_refs(affected)) {
                    self.add_ref_change(change);
                }
            }
            result
        });
        self.write_results(&targets, result.is_ok());
        result
    }

    fn targets(&mut self, action: &Action, options: &RecordOptions) -> io::Result<Vec<Target>> {
        let mut found = BTreeMap::<PathBuf, (Effect, Status)>::new();
        let mut waiting = effects(action, options)?;
        let given = waiting.len();
        let mut next = 0;
        while let Some((path, mut effect)) = waiting.get(next).cloned() {
            let status = self.files.identify(&path, &HashMap::new())?;
            let is_shared = status.links > 1 && status.node.version().is_some();
            let is_object = self.record.is_git_object(&path);
            // A change through one hard link affects all of them. Undo also needs the other names
            // to link a removed name to them again.
            if is_shared && !is_object && next < given {
                let others = match effect {
                    Effect::Remove { .. } => {
                        self.files.surviving_names(&path, &status, options.roots)?
                    }
                    Effect::None | Effect::Move if !matches!(action, Action::Attributes(_)) => {
                        BTreeSet::new()
                    }
                    _ => self.files.other_names(&path, &status, options.roots)?,
                };
                let on_others = if effect >= Effect::Write { effect } else { Effect::None };
                if let Effect::Remove { may_link } = &mut effect {
                    *may_link = false;
                    if !others.is_empty() && !options.may_go_unrecorded {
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
        let target = |(path, (effect, before)): (PathBuf, (Effect, Status))| {
            let index = self.change_to_extend(&path, effect, &before.node);
            Target { path, effect, before, index, is_kept_by_link: false }
        };
        Ok(found.into_iter().map(target).collect())
    }

    /// The index of the path's latest change, or of a new one if the path has changed since.
    fn change_to_extend(&mut self, path: &Path, effect: Effect, now: &Node) -> usize {
        let latest = self.latest.get(path).map(|index| (*index, &self.record.changes[*index]));
        let mut before = now.clone();
        match latest {
            // The user's refs may point at an object that the box made earlier in this turn.
            Some((_, change))
                if matches!(effect, Effect::Move | Effect::Remove { .. })
                    && change.before == Node::Absent
                    && self.is_object_of_old_repository(path) => {}
            Some((index, change)) if change.after.is_same_as(now) => return index,
            Some((index, change)) if effect == Effect::Write && change.before == Node::Unknown => {
                return index;
            }
            // The host and the box take turns writing this file, as with a shared database. A copy
            // each time would cost too much, and could not separate their changes anyway.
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

    /// Whether `path` is an object in a repository that existed before this record.
    fn is_object_of_old_repository(&self, path: &Path) -> bool {
        let Some((directory, GitFile::Object)) = self.record.git_file(path) else {
            return false;
        };
        self.latest.get(directory).is_none_or(|it| self.record.changes[*it].before != Node::Absent)
    }

    fn keep(&mut self, targets: &mut [Target], allow_loss: bool) -> Result<(), BackupError> {
        for target in targets {
            let version = target.before.node.version().filter(|it| self.copies.lacks(it.id));
            let Some(version) = version else { continue };
            let may_link = match target.effect {
                Effect::None => continue,
                Effect::Move => {
                    if self.copies.can_spare(version.size) {
                        _ = self.copies.keep(&target.path, version, false);
                    }
                    continue;
                }
                Effect::Remove { may_link } => may_link,
                Effect::Write | Effect::Truncate => false,
            };
            match self.copies.keep(&target.path, version, may_link) {
                Ok(is_linked) => target.is_kept_by_link = is_linked,
                Err(_) if allow_loss => {}
                Err(error) => return Err(BackupError { path: target.path.clone(), error }),
            }
        }
        Ok(())
    }

    fn write_pending(&mut self, targets: &[Target]) -> io::Result<()> {
        let now = disk::now();
        for &Target { index, .. } in targets {
            if self.pending.get(&index).is_none_or(|until| *until < now + self.window / 2) {
                let until = now + self.window;
                let change =
                    Change { after: Node::Pending { until }, ..self.record.changes[index].clone() };
                self.journal.add(Entry::Change { index: index as u32, change });
                self.pending.insert(index, until);
            }
        }
        self.journal.flush()
    }

    fn write_results(&mut self, targets: &[Target], has_acted: bool) {
        let mut known_ids = HashMap::new();
        for target in targets {
            let Some(id) = target.before.node.id() else { continue };
            if target.effect >= Effect::Write && has_acted {
                known_ids.insert(target.before.key, self.files.new_id());
            } else {
                known_ids.entry(target.before.key).or_insert(id);
            }
        }
        for target in targets {
            let after = self.files.identify(&target.path, &known_ids);
            let after = after.unwrap_or(Status { node: Node::Unknown, ..Status::ABSENT });
            if let Some(id) = target.before.node.id() {
                if after.key != target.before.key {
                    self.files.forget_name(target.before.key, &target.path);
                } else if target.is_kept_by_link {
                    // The removal failed, and a hard link to a live file is no backup.
                    self.copies.discard(id);
                }
                if after.node.id() != Some(id) {
                    self.copies.discard_unless_needed(id);
                }
            }
            let change = &mut self.record.changes[target.index];
            if change.before != Node::Unknown {
                change.after = after.node;
            }
            // After a write, more are likely, so the change stays pending until the file is closed.
            if target.effect < Effect::Write || !has_acted {
                self.write_result(target.index);
            }
        }
        for target in targets.iter().filter(|it| self.record.is_mergeable(&it.path)) {
            if let Some(version) = self.record.changes[target.index].after.version() {
                // Merging needs the box's version. Without it, undo leaves a contested file.
                _ = self.copies.keep(&target.path, version, false);
            }
        }
        // If the disk is full, the results go out with the next entry, and stay pending until then.
        _ = self.journal.flush();
        if self.journal.needs_compacting() {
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

    /// Rewrites the record, without the files that were created and removed again.
    fn compact(&mut self) -> io::Result<()> {
        let all = std::mem::take(&mut self.record.changes);
        let is_kept = |it: &&Change| {
            it.before != Node::Absent
                || it.after != Node::Absent
                || self.record.rebuildable.contains(&it.path)
        };
        self.record.changes = all.iter().filter(is_kept).cloned().collect();
        let rewritten = self.journal.rewrite(&self.history, &mut self.record);
        rewritten.inspect_err(|_| self.record.changes = all)?;
        let paths = self.record.changes.iter().map(|change| change.path.clone());
        self.latest = paths.zip(0..).collect();
        self.pending.clear();
        Ok(())
    }

    /// Brings the record's file up to date, as at a turn's end. More changes can still be added.
    pub fn save(&mut self) -> io::Result<()> {
        seal::hash_new_files(&self.history, &mut self.record);
        self.compact()
    }
}

/// How one action is recorded.
#[derive(Default)]
pub struct RecordOptions<'a> {
    /// The folders in which a file may have other names.
    pub roots: &'a [PathBuf],
    /// The user has agreed to go on even if a backup fails.
    pub allow_loss: bool,
    /// A file gets a name where later changes may go unrecorded, so it has to be copied now.
    pub may_go_unrecorded: bool,
}

fn effects(action: &Action, options: &RecordOptions) -> io::Result<Vec<(PathBuf, Effect)>> {
    let removal = Effect::Remove { may_link: true };
    let one = |path: &Path, effect| (path.to_owned(), effect);
    let effect =
        if options.may_go_unrecorded { Effect::Remove { may_link: false } } else { Effect::Move };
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
        Action::Link { from, to } if options.may_go_unrecorded => moving(from, to)?,
        Action::Link { from, to } => vec![one(from, Effect::None), one(to, Effect::None)],
        Action::Rename { from, to } => [moving(from, to)?, vec![one(to, removal)]].concat(),
        Action::Exchange(one, other) => [moving(one, other)?, moving(other, one)?].concat(),
    })
}
