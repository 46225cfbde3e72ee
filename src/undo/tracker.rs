//! One process's recording for one project. All the process's boxes report here, so a peer's
//! changes join those of the turn that started the peer.
//!
//! A record begins with a turn's first change, and stays open until the next turn changes something.
//! What a box does between turns therefore goes with the turn that came before.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::areas::Areas;
use super::checkpoint::{Checkpoints, Scope, Trigger};
use super::disk::{self, SECOND};
use super::history::History;
use super::losses::{self, Losses};
use super::record::{Change, Header, Kind, Label, Time};
use super::recorder::Recorder;
use super::seal;
use crate::base::error::{Context, Result};
use crate::base::host::git::Git;

/// How long a change stays pending. It is short because, after a kill, the user's edits within this
/// time are taken for the box's.
const PENDING_WINDOW: Time = SECOND / 10;
const MAX_OVERLAPPING_PROMPTS: usize = 20;

/// Lists the paths that have been hidden in a fork, each with the time from which it was.
pub type HiddenSince = Box<dyn Fn() -> BTreeMap<PathBuf, Time> + Send + Sync>;

pub struct Tracker {
    pub(super) history: History,
    pub(super) git: Git,
    /// No rule guards a fork's files, so the undo of an earlier turn must not bring these back.
    pub(super) hidden_since: HiddenSince,
    /// This lock is never held for long, so the relay's thread can take it.
    pub(super) turn: Mutex<Turn>,
    pub(super) recording: Mutex<Recording>,
    /// Take this before the history's lock, or two sessions could each wait for the other.
    pub(super) checkpoints: Mutex<Checkpoints>,
    pub(super) has_changes: AtomicBool,
    /// The `Time` of a box's latest change, recorded or not.
    last_change: AtomicU64,
}

#[derive(Default, Clone)]
pub(super) struct Turn {
    /// Counts turns. Overlapping turns count as one.
    pub serial: u64,
    pub label: Arc<Label>,
    pub is_open: bool,
    budget: u64,
    /// The user's answer to going on without a backup. `None` until asked, and empty while asking.
    pub consent: Option<Arc<OnceLock<bool>>>,
}

#[derive(Default)]
pub(super) struct Recording {
    /// The `Turn::serial` that the other fields belong to.
    pub serial: u64,
    pub recorder: Option<Recorder>,
    pub areas: Areas,
    /// The host has also written into a rebuildable folder, whose files then have no known author.
    pub shares_rebuildable: bool,
    has_recovered: bool,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tracker {
    /// Touches no file until something changes. `budget` is in bytes.
    pub fn new(directory: PathBuf, workspace: PathBuf, git: Git, budget: u64) -> Self {
        Self::of(History { directory, workspace, borrowed_until: None }, git, budget)
    }

    pub fn of(history: History, git: Git, budget: u64) -> Self {
        Self {
            checkpoints: Checkpoints::new(history.clone(), git.clone()).into(),
            history,
            git,
            hidden_since: Box::new(BTreeMap::new),
            turn: Turn { budget, ..Turn::default() }.into(),
            recording: Mutex::default(),
            has_changes: false.into(),
            last_change: 0.into(),
        }
    }

    pub fn sparing(self, hidden_since: HiddenSince) -> Self {
        Self { hidden_since, ..self }
    }

    pub fn set_budget(&self, budget: u64) {
        lock(&self.turn).budget = budget;
    }

    pub(super) fn budget(&self) -> u64 {
        lock(&self.turn).budget
    }

    /// Opens a turn, or joins the turn that is already open. Never blocks.
    pub fn begin_turn(&self, label: Label) {
        let mut turn = lock(&self.turn);
        if !turn.is_open {
            (turn.serial, turn.is_open, turn.consent) = (turn.serial + 1, true, None);
            turn.label = Arc::new(label);
        } else if turn.label.prompts.len() < MAX_OVERLAPPING_PROMPTS {
            let joined = Arc::make_mut(&mut turn.label);
            joined.prompts.extend(label.prompts);
            joined.sessions.extend(label.sessions);
        }
    }

    /// Never blocks. Call `finish_turn` next if `has_changes` is true.
    pub fn end_turn(&self) {
        let mut turn = lock(&self.turn);
        (turn.is_open, turn.consent) = (false, None);
    }

    pub fn has_changes(&self) -> bool {
        self.has_changes.load(Relaxed)
    }

    pub(super) fn note_change(&self) {
        self.last_change.store(disk::now(), Relaxed);
    }

    fn ended(&self, recording: &Recording) -> Time {
        if recording.shares_rebuildable { 0 } else { self.last_change.load(Relaxed) }
    }

    /// Saves the record of the turn that has just ended, and says what that turn removed.
    pub fn finish_turn(&self) -> Losses {
        self.has_changes.store(false, Relaxed);
        let mut recording = lock(&self.recording);
        let turn = lock(&self.turn).clone();
        let (is_this_turns, ended) = (recording.serial == turn.serial, self.ended(&recording));
        let Recording { recorder: Some(recorder), areas, .. } = &mut *recording else {
            return Losses::default();
        };
        recorder.record.header.ended = ended;
        recorder.note_areas(&areas.git_directories, &areas.rebuildable);
        if is_this_turns {
            recorder.record.header.label = Label::clone(&turn.label);
        }
        let saved = recorder.save();
        let losses = is_this_turns.then(|| losses::of(&self.history, &self.git, &recorder.record));
        if seal::has_no_effect(&self.history, &self.git, &recorder.record) {
            self.close_record(&mut recording);
        }
        if let Err(error) = saved.and_then(|()| self.history.prune_if_free(turn.budget)) {
            tracing::warn!("cannot tidy the undo history: {error}");
        }
        losses.unwrap_or_default()
    }

    /// Seals the record when a box ends. Does nothing during a turn, as another box may be at work.
    pub fn close(&self) {
        let mut recording = lock(&self.recording);
        if !lock(&self.turn).is_open {
            self.close_record(&mut recording);
        }
    }

    fn close_record(&self, recording: &mut Recording) {
        let Some(mut recorder) = recording.recorder.take() else { return };
        recorder.record.header.ended = self.ended(recording);
        // If this fails, the next process seals the record from its journal.
        if let Err(error) = seal::seal(&self.history, &self.git, &mut recorder.record) {
            tracing::warn!("cannot finish the record for undo: {error}");
        }
    }

    /// Whether a turn's start or end needs a checkpoint. Never waits for the disk.
    pub fn needs_checkpoint(&self) -> bool {
        self.checkpoints.try_lock().map_or(true, |checkpoints| !checkpoints.is_quiet())
    }

    /// Skips the checkpoint if nothing has changed since the last one. Returns whether it did.
    pub fn skip_checkpoint(&self) -> bool {
        let turn = lock(&self.turn).clone();
        let open_turn = turn.is_open.then_some(&*turn.label);
        self.checkpoints.try_lock().is_ok_and(|mut it| it.skip(open_turn))
    }

    /// Returns the files that were left out for their size, each only once.
    pub fn checkpoint_before_turn(&self, scope: &dyn Scope) -> Result<Vec<PathBuf>> {
        let turn = lock(&self.turn).clone();
        let mut checkpoints = lock(&self.checkpoints);
        let trigger = Trigger::BeforeTurn(&turn.label);
        let (_, mut too_large) = checkpoints.take(trigger, scope, turn.budget)?;
        too_large.retain(|path| checkpoints.reported.insert(path.clone()));
        Ok(too_large)
    }

    pub fn checkpoint_after_turn(&self, scope: &dyn Scope) -> Result<Losses> {
        let turn = lock(&self.turn).clone();
        let trigger = Trigger::AfterTurn(&turn.label);
        let (record, _) = lock(&self.checkpoints).take(trigger, scope, turn.budget)?;
        Ok(record.map(|record| losses::of(&self.history, &self.git, &record)).unwrap_or_default())
    }

    /// Whether an earlier box without the filtered view has left its copy of the project.
    pub fn has_checkpoint(&self) -> bool {
        self.history.path(super::checkpoint::SNAPSHOT).exists()
    }

    /// Records that box's unfinished turn before a new box changes anything, and deletes the copy.
    pub fn retire_checkpoint(&self, scope: &dyn Scope) -> Result<()> {
        lock(&self.checkpoints).retire(scope, self.budget())
    }

    /// What the open turn has changed until now. `scope` is for a box that has no filtered view.
    pub(super) fn changes_so_far(&self, scope: Option<&dyn Scope>) -> Result<Vec<Change>> {
        if let Some(scope) = scope {
            return lock(&self.checkpoints).changes_so_far(scope);
        }
        let mut recording = lock(&self.recording);
        let is_this_turns = recording.serial == lock(&self.turn).serial;
        let Some(recorder) = recording.recorder.as_mut().filter(|_| is_this_turns) else {
            return Ok(Vec::new());
        };
        seal::hash_new_files(&self.history, &mut recorder.record);
        Ok(recorder.record.net_changes())
    }

    /// Closes the record if it is an earlier turn's, or if it is being undone.
    pub(super) fn rotate_record(&self, recording: &mut Recording, turn: &Turn) {
        let is_closed = |it: &Recorder| self.history.closed_marker(it.record.number).exists();
        if recording.serial != turn.serial || recording.recorder.as_ref().is_some_and(is_closed) {
            self.close_record(recording);
            (recording.serial, recording.areas) = (turn.serial, Areas::default());
            recording.shares_rebuildable = false;
        }
    }

    pub(super) fn open_record(&self, recording: &mut Recording, turn: &Turn) -> Result<Recorder> {
        self.history.prepare()?;
        let mut header = Header { label: Label::clone(&turn.label), ..Header::default() };
        if !turn.is_open {
            header.kind = Kind::BetweenTurns;
            header.label = Label { began: disk::now(), prompts: Vec::new(), ..header.label };
        }
        if !std::mem::replace(&mut recording.has_recovered, true) {
            seal::recover(&self.history, &self.git)
                .unwrap_or_else(|error| tracing::warn!("cannot seal an earlier record: {error}"));
        }
        Recorder::new(&self.history, header, turn.budget, PENDING_WINDOW)
            .context("cannot begin a record")
    }
}
