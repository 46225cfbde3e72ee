//! One process's recording for one project. Its boxes all report here, so a peer's changes join
//! those of the turn that started it.
//!
//! A record begins with a turn's first change, and stays open until the next turn changes something.
//! What a box does between turns therefore goes with the turn that came before.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::sync::mpsc::UnboundedSender;

use super::areas::{self, Areas};
use super::checkpoint::{Checkpoints, Scope};
use super::disk::{self, SECOND, Status};
use super::history::History;
use super::losses::{self, Losses};
use super::record::{Change, Header, Kind, Label, Time};
use super::recorder::{Recorder, Terms, Unkept};
use super::seal;
use crate::error::{Context, Result};
use crate::host::git::Git;
use crate::workspace::{Action, Observer, Refusal};

/// Short, because after a kill a pending change also claims what the user did within this time.
const PATIENCE: Time = SECOND / 10;
const MAX_OVERLAPPING_PROMPTS: usize = 20;

pub struct Tracker {
    pub(super) history: History,
    pub(super) git: Git,
    /// Never held for long, so the relay's thread can take it.
    turn: Mutex<Turn>,
    recording: Mutex<Recording>,
    pub(super) checkpoints: Mutex<Checkpoints>,
    has_changes: AtomicBool,
}

#[derive(Default, Clone)]
struct Turn {
    /// Counts turns. Those that overlap are one.
    serial: u64,
    label: Arc<Label>,
    is_open: bool,
    budget: u64,
    /// Whether to go on without what cannot be kept. It is empty while the user is being asked.
    consent: Option<Arc<OnceLock<bool>>>,
}

struct Recording {
    /// The turn that the rest is for.
    serial: u64,
    recorder: Option<Recorder>,
    areas: Areas,
    last_change: Time,
    has_recovered: bool,
}

/// A call of the box that waits, because undo cannot keep what it would destroy. Dropping this says no.
pub struct NoRoom {
    pub path: PathBuf,
    pub why: String,
    consent: Arc<OnceLock<bool>>,
}

impl NoRoom {
    pub fn allow(self) {
        _ = self.consent.set(true);
    }
}

impl Drop for NoRoom {
    fn drop(&mut self) {
        _ = self.consent.set(false);
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tracker {
    /// It touches no file until something changes. `budget` is in bytes.
    pub fn new(directory: PathBuf, workspace: PathBuf, git: Git, budget: u64) -> Self {
        let history = History { directory, workspace };
        let areas = Areas::new(git.clone());
        let recording =
            Recording { serial: 0, recorder: None, areas, last_change: 0, has_recovered: false };
        Self {
            checkpoints: Checkpoints::new(history.clone(), git.clone()).into(),
            history,
            git,
            turn: Turn { budget, ..Turn::default() }.into(),
            recording: recording.into(),
            has_changes: false.into(),
        }
    }

    pub fn set_budget(&self, budget: u64) {
        lock(&self.turn).budget = budget;
    }

    pub(super) fn budget(&self) -> u64 {
        lock(&self.turn).budget
    }

    /// For one box, which may write below `roots`.
    pub fn observer(
        self: &Arc<Self>,
        roots: Vec<PathBuf>,
        questions: UnboundedSender<NoRoom>,
    ) -> Arc<dyn Observer> {
        Arc::new(BoxObserver { tracker: self.clone(), roots, questions })
    }

    /// If a turn is open already, this one joins it. It never waits.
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

    /// It never waits. Call `settle` next if `has_changes`.
    pub fn end_turn(&self) {
        let mut turn = lock(&self.turn);
        (turn.is_open, turn.consent) = (false, None);
    }

    pub fn has_changes(&self) -> bool {
        self.has_changes.load(Relaxed)
    }

    /// Saves the record of the turn that has just ended, and says what that turn removed.
    pub fn settle(&self) -> Losses {
        self.has_changes.store(false, Relaxed);
        let mut recording = lock(&self.recording);
        let turn = lock(&self.turn).clone();
        let (is_this_turns, ended) = (recording.serial == turn.serial, recording.last_change);
        let Some(recorder) = &mut recording.recorder else { return Losses::default() };
        recorder.record.header.ended = ended;
        if is_this_turns {
            recorder.record.header.label = Label::clone(&turn.label);
        }
        let saved = recorder.save();
        let losses = is_this_turns.then(|| losses::of(&self.history, &self.git, &recorder.record));
        if seal::is_idle(&self.history, &self.git, &recorder.record) {
            self.close_record(&mut recording);
        }
        if let Err(error) = saved.and_then(|()| self.history.prune_if_free(turn.budget)) {
            tracing::warn!("cannot tidy the undo history: {error}");
        }
        losses.unwrap_or_default()
    }

    /// For when a box has ended. During a turn another box may still be at work, and this does nothing.
    pub fn close(&self) {
        let mut recording = lock(&self.recording);
        if !lock(&self.turn).is_open {
            self.close_record(&mut recording);
        }
    }

    fn close_record(&self, recording: &mut Recording) {
        let Some(mut recorder) = recording.recorder.take() else { return };
        recorder.record.header.ended = recording.last_change;
        // The next process seals it from its journal.
        if let Err(error) = seal::seal(&self.history, &self.git, &mut recorder.record) {
            tracing::warn!("cannot finish the record for undo: {error}");
        }
    }

    /// Whether a turn's edge calls for `checkpoint`. It never waits for the disk.
    pub fn needs_checkpoint(&self) -> bool {
        self.checkpoints.try_lock().map_or(true, |checkpoints| !checkpoints.is_quiet())
    }

    /// Stands in for a checkpoint if nothing has changed since the last. Returns whether it did.
    pub fn skip_checkpoint(&self) -> bool {
        let label = self.open_label();
        self.checkpoints.try_lock().is_ok_and(|mut it| it.skip(label.as_deref()))
    }

    /// Returns the files that were left out for their size, each only once.
    pub fn checkpoint_before_turn(&self, scope: &dyn Scope) -> Result<Vec<PathBuf>> {
        let turn = lock(&self.turn).clone();
        lock(&self.checkpoints).before_turn(scope, &turn.label, turn.budget)
    }

    pub fn checkpoint_after_turn(&self, scope: &dyn Scope) -> Result<Losses> {
        let turn = lock(&self.turn).clone();
        let record = lock(&self.checkpoints).after_turn(scope, &turn.label, turn.budget)?;
        Ok(record.map(|record| losses::of(&self.history, &self.git, &record)).unwrap_or_default())
    }

    /// Whether an earlier box without the filtered view has left its copy of the project.
    pub fn has_checkpoint(&self) -> bool {
        self.history.path(super::checkpoint::SNAPSHOT).exists()
    }

    /// Files what such a box left unfinished, before another changes anything, and frees that copy.
    pub fn retire_checkpoint(&self, scope: &dyn Scope) -> Result<()> {
        lock(&self.checkpoints).retire(scope, self.budget())
    }

    fn open_label(&self) -> Option<Arc<Label>> {
        let turn = lock(&self.turn);
        turn.is_open.then(|| turn.label.clone())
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
        seal::fingerprint(&self.history, &mut recorder.record);
        Ok(recorder.record.net_changes())
    }

    /// Closes the record if it is an earlier turn's, or if it is being undone.
    fn move_on(&self, recording: &mut Recording, turn: &Turn) {
        let is_closed = |it: &Recorder| self.history.closed_marker(it.record.number).exists();
        if recording.serial != turn.serial || recording.recorder.as_ref().is_some_and(is_closed) {
            self.close_record(recording);
            (recording.serial, recording.areas) = (turn.serial, Areas::new(self.git.clone()));
        }
    }

    fn open_record(&self, recording: &mut Recording, turn: &Turn) -> Result<Recorder> {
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
        Recorder::new(&self.history, header, turn.budget, PATIENCE).context("cannot begin a record")
    }
}

struct BoxObserver {
    tracker: Arc<Tracker>,
    /// Outermost first.
    roots: Vec<PathBuf>,
    questions: UnboundedSender<NoRoom>,
}

impl BoxObserver {
    fn root_of(&self, path: &Path) -> Option<&PathBuf> {
        self.roots.iter().rfind(|root| path.starts_with(root))
    }

    /// A file that was moved into a rebuildable folder is followed there until the record ends.
    fn is_recorded(&self, recording: &mut Recording, path: &Path) -> bool {
        self.root_of(path).is_some_and(|root| {
            !recording.areas.is_in_rebuildable(root, path)
                || recording.recorder.as_ref().is_some_and(|recorder| recorder.has_recorded(path))
        })
    }

    fn is_rebuildable(&self, recording: &mut Recording, path: &Path) -> bool {
        areas::has_rebuildable_name(path)
            || self.root_of(path).is_some_and(|root| recording.areas.is_in_rebuildable(root, path))
    }

    /// The part of an action that concerns undo.
    fn relevant<'a>(&self, recording: &mut Recording, action: Action<'a>) -> Option<Action<'a>> {
        let mut is_recorded = |path| self.is_recorded(recording, path);
        match action {
            Action::Link { from, to } if !is_recorded(from) => {
                is_recorded(to).then_some(Action::Create(to))
            }
            Action::Link { from, to } if !is_recorded(to) => Some(Action::Attributes(from)),
            Action::Rename { from, to } | Action::Exchange(from, to) => {
                (is_recorded(from) | is_recorded(to)).then_some(action)
            }
            _ if is_recorded(action.path()) => Some(action),
            // Another of its names may be one that counts.
            Action::Write(path) | Action::Truncate(path) if self.root_of(path).is_some() => {
                Status::of(path).is_ok_and(|status| status.links > 1).then_some(action)
            }
            _ => None,
        }
    }

    fn record(
        &self,
        recording: &mut Recording,
        (turn, may_lose): (&Turn, bool),
        action: Action,
        act: &mut dyn FnMut(),
    ) -> Result<(), Unkept> {
        let moves_out_of_sight = match action {
            Action::Rename { from, to } => {
                self.is_rebuildable(recording, to) && !self.is_rebuildable(recording, from)
            }
            Action::Exchange(one, other) => {
                self.is_rebuildable(recording, one) != self.is_rebuildable(recording, other)
            }
            _ => false,
        };
        if recording.recorder.is_none() {
            match self.tracker.open_record(recording, turn) {
                Ok(recorder) => recording.recorder = Some(recorder),
                Err(_) if may_lose => {}
                Err(error) => {
                    let error = std::io::Error::other(error.what);
                    return Err(Unkept { path: action.path().to_owned(), error });
                }
            }
        }
        let Recording { recorder: Some(recorder), areas, .. } = recording else {
            act();
            return Ok(());
        };
        if turn.is_open && recorder.record.header.label.prompts.len() < turn.label.prompts.len() {
            let label = Label::clone(&turn.label);
            recorder.set_header(Header { label, ..recorder.record.header.clone() });
        }
        self.tracker.has_changes.store(true, Relaxed);
        recorder.note_areas(&areas.git_directories, &areas.rebuildable);
        recorder.record(
            &action,
            &Terms { roots: &self.roots, may_lose, moves_out_of_sight },
            act,
        )?;
        areas.note(&action);
        Ok(())
    }
}

impl Observer for BoxObserver {
    fn observe(&self, action: Action, act: &mut dyn FnMut()) -> Result<(), Refusal> {
        let mut recording = lock(&self.tracker.recording);
        let turn = lock(&self.tracker.turn).clone();
        if recording.serial != turn.serial {
            self.tracker.move_on(&mut recording, &turn);
        }
        let Some(action) = self.relevant(&mut recording, action) else {
            act();
            recording.last_change = disk::now();
            return Ok(());
        };
        let consent = turn.consent.as_ref().map(|consent| consent.get().copied());
        if consent == Some(None) {
            return Err(Refusal::Asking);
        }
        self.tracker.move_on(&mut recording, &turn);
        // A new record has forgotten the folders' kinds.
        if recording.recorder.is_none() {
            self.relevant(&mut recording, action);
        }
        let recorded =
            self.record(&mut recording, (&turn, consent == Some(Some(true))), action, act);
        recording.last_change = disk::now();
        match recorded {
            Ok(()) => Ok(()),
            Err(_) if consent.is_some() => Err(Refusal::NoRoom),
            Err(Unkept { path, error }) => {
                let consent = lock(&self.tracker.turn).consent.insert(Arc::default()).clone();
                _ = self.questions.send(NoRoom { path, why: error.to_string(), consent });
                Err(Refusal::Asking)
            }
        }
    }

    fn note_closed(&self, device: u64, inode: u64) {
        let mut recording = lock(&self.tracker.recording);
        let Recording { recorder: Some(recorder), areas, .. } = &mut *recording else { return };
        recorder.note_areas(&areas.git_directories, &areas.rebuildable);
        recorder.note_closed((device, inode));
    }
}
