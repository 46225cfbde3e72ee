//! Chooses the turn to undo or redo, and runs that from start to end.
//!
//! A record is taken back at most once. After a turn, its undo and a redo, it is the redo's record
//! that the next undo takes back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::MutexGuard;

use super::apply::{Applier, Outcome};
use super::checkpoint::{Checkpoints, Scope, Trigger};
use super::contents::Contents;
use super::disk::{self, SECOND};
use super::history::{History, Lock};
use super::plan::Plan;
use super::record::{Header, Kind, Record, Time};
use super::recorder::Recorder;
use super::tracker::{Tracker, lock};
use super::{conflicts, notes, seal};
use crate::base::error::{Context, Error, Result};
use crate::base::text;

/// How long a change stays pending: long enough to copy one chunk of a file on a slow disk.
const PENDING_WINDOW: Time = 5 * SECOND;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Direction {
    #[default]
    Undo,
    Redo,
}

#[derive(Debug, Clone, Default)]
pub struct Choice {
    pub direction: Direction,
    /// The turn's number in the list. The default is the latest turn with anything to take back.
    pub turn: Option<u64>,
    /// If set, only this session's turns count.
    pub session: Option<String>,
}

/// A turn, with the undos and redos that have followed it.
#[derive(Debug, Clone)]
pub struct Turn {
    pub number: u64,
    pub header: Header,
    /// The record that the next undo or redo takes back.
    pub latest: u64,
    pub is_undone: bool,
}

pub struct Proposal {
    pub(super) turn: Turn,
    pub(super) record: Record,
    pub(super) plan: Plan,
    pub(super) workspace: PathBuf,
}

pub struct UndoResult {
    pub(super) done: Proposal,
    pub(super) outcome: Outcome,
    /// The folder with the versions that could not be restored.
    pub(super) earlier: Option<PathBuf>,
}

impl Proposal {
    pub fn began(&self) -> Time {
        self.turn.header.label.began
    }
}

impl UndoResult {
    pub fn is_complete(&self) -> bool {
        self.outcome.failed.is_empty() && self.outcome.left_alone.is_empty()
    }
}

impl Tracker {
    /// Locks the history, and finishes the records that killed processes have left.
    pub(super) fn open(
        &self,
        scope: Option<&dyn Scope>,
    ) -> Result<(MutexGuard<'_, Checkpoints>, Lock)> {
        let mut checkpoints = lock(&self.checkpoints);
        let held = self.history.lock()?;
        seal::recover(&self.history, &self.git).context("cannot read the undo history")?;
        checkpoints.update_if_in_turn(Trigger::BeforeUndo, scope, self.budget())?;
        Ok((checkpoints, held))
    }

    /// `None` if no turn has anything to take back.
    pub fn propose(&self, choice: &Choice, scope: Option<&dyn Scope>) -> Result<Option<Proposal>> {
        let _lock = self.open(scope)?;
        let doing = "cannot work out what to undo";
        let contents = Contents::new(&self.history).context(doing)?;
        let headers = self.history.headers().context(doing)?;
        for turn in self.candidates(choice)? {
            let was_begun = headers.iter().any(|(_, it)| it.kind.reverses() == Some(turn.latest));
            let proposal = self.plan(turn, &contents).context(doing)?;
            if let Some(directory) = &proposal.plan.busy_repository {
                let what = format!(
                    "you are in the middle of a merge or rebase in {}, which the undo would break",
                    text::path(directory)
                );
                return Err(Error::new(what).fix("finish or abort it, and ask again"));
            } else if was_begun || !proposal.plan.is_empty() {
                return Ok(Some(proposal));
            }
        }
        Ok(None)
    }

    /// Whether the turn that began at this time is undone. `None` if it is not in the history.
    pub fn is_undone(&self, began: Time) -> Option<bool> {
        let turns = turns(&self.history).ok()?;
        turns.iter().find(|turn| turn.header.label.began == began).map(|turn| turn.is_undone)
    }

    fn candidates(&self, choice: &Choice) -> Result<Vec<Turn>> {
        let mut turns = turns(&self.history).context("cannot read the undo history")?;
        let is_eligible = |turn: &Turn| turn.is_undone == (choice.direction == Direction::Redo);
        if let Some(number) = choice.turn {
            let turn = numbered(turns, number)?;
            let state = if turn.is_undone { "undone already" } else { "not undone" };
            return match is_eligible(&turn) {
                true => Ok(vec![turn]),
                false => Err(Error::new(format!("turn {number} is {state}"))),
            };
        }
        let is_own = |turn: &Turn| {
            choice.session.as_ref().is_none_or(|it| turn.header.label.sessions.contains(it))
        };
        turns.retain(|turn| is_eligible(turn) && is_own(turn));
        turns.sort_by_key(|turn| std::cmp::Reverse(turn.latest));
        Ok(turns)
    }

    fn plan(&self, turn: Turn, contents: &Contents) -> io::Result<Proposal> {
        let record = load_to_reverse(&self.history, turn.latest)?;
        let (mut plan, hidden) = (Plan::new(&record, contents, &self.git)?, (self.hidden_since)());
        let is_hidden =
            |path: &Path| hidden.get(path).is_some_and(|it| *it > turn.header.label.began);
        plan.steps.retain(|path, _| hidden.is_empty() || !path.ancestors().any(is_hidden));
        Ok(Proposal { turn, record, plan, workspace: self.history.workspace.clone() })
    }

    /// Plans again before acting, since the project may have changed while the user was asked.
    pub fn carry_out(&self, proposal: &Proposal, scope: Option<&dyn Scope>) -> Result<UndoResult> {
        let (mut checkpoints, _lock) = self.open(scope)?;
        let turn = &proposal.turn;
        let is_same = |it: &Turn| {
            it.latest == turn.latest && it.header.label.began == turn.header.label.began
        };
        if !turns(&self.history).context("cannot read the undo history")?.iter().any(is_same) {
            return Err(Error::new("that has been done already, or the turn is no longer kept")
                .fix("ask for the undo again"));
        }
        let undone = self.reverse(turn).context("cannot finish the undo");
        let undone =
            undone.map_err(|error| error.fix("remove the cause, and ask for the undo again"))?;
        checkpoints.update_if_in_turn(Trigger::AfterUndo, scope, self.budget())?;
        Ok(undone)
    }

    fn reverse(&self, turn: &Turn) -> io::Result<UndoResult> {
        let (history, of) = (&self.history, turn.latest);
        File::create(history.closed_marker(of))?;
        let kind = if turn.is_undone { Kind::Redo { of } } else { Kind::Undo { of } };
        let label = super::Label { began: disk::now(), ..turn.header.label.clone() };
        let header = Header { kind, label, ..Header::default() };
        let (record, contents) = (load_to_reverse(history, of)?, Contents::new(history)?);
        let mut recorder = Recorder::new(history, header, u64::MAX, PENDING_WINDOW)?;
        recorder.note_areas(&record.git_directories, &BTreeSet::new());
        let mut applier = Applier::new(recorder, &contents);
        applier.unlock_folders(&record)?;

        // Git's objects are restored first. Only then can git say whether the refs' targets exist.
        let mut done = self.plan(turn.clone(), &contents)?;
        let restored = done.plan.steps.iter().filter(|(_, step)| step.to.version().is_some());
        let objects = restored.filter(|(path, _)| record.is_git_object(path));
        let needed: BTreeSet<_> = objects.flat_map(|(path, _)| path.ancestors()).collect();
        let step_of = |path: &Path| Some((path.to_owned(), done.plan.steps.get(path)?.clone()));
        let first: BTreeMap<_, _> = needed.into_iter().filter_map(step_of).collect();
        let mut ids = first.values().filter_map(|it| it.to.id());
        let is_moved = ids.any(|id| done.plan.sources.contains_key(&id));
        if !first.is_empty() && !is_moved {
            applier.run(first, Default::default());
            if let Some((_, why)) = applier.outcome.failed.first_key_value() {
                return Err(io::Error::other(format!("cannot restore git's objects: {why}")));
            }
            applier.unlock_folders(&record)?;
            done = self.plan(turn.clone(), &contents)?;
        }
        if done.plan.busy_repository.is_some() {
            return Err(io::Error::other("you have begun a merge or rebase meanwhile"));
        }
        let earlier = conflicts::save(&done.plan, &contents, applier.recorder.record.number)?;
        applier.run(done.plan.steps.clone(), done.plan.sources.clone());

        let Applier { mut recorder, outcome, .. } = applier;
        recorder.record.header.is_complete = outcome.failed.is_empty();
        seal::seal(history, &self.git, &mut recorder.record)?;
        notes::announce(history, recorder.record.number)?;
        Ok(UndoResult { done, outcome, earlier })
    }
}

/// Newest first.
pub fn turns(history: &History) -> io::Result<Vec<Turn>> {
    let mut turns = BTreeMap::<u64, Turn>::new();
    for (number, mut header) in history.headers()?.into_iter().rev() {
        if !header.is_sealed {
            header = history.load(number)?.map_or(header, |record| record.header);
        }
        let turn = match header.kind.reverses() {
            None => Turn { number, header, latest: number, is_undone: false },
            Some(of) => {
                let Some(turn) = header.is_complete.then(|| turns.remove(&of)).flatten() else {
                    continue;
                };
                Turn { latest: number, is_undone: !turn.is_undone, ..turn }
            }
        };
        turns.insert(number, turn);
    }
    let mut turns: Vec<_> = turns.into_values().collect();
    turns.sort_by_key(|turn| std::cmp::Reverse(turn.number));
    Ok(turns)
}

pub fn numbered(turns: Vec<Turn>, number: u64) -> Result<Turn> {
    turns.into_iter().find(|turn| turn.number == number).ok_or_else(|| {
        Error::new(format!("there is no turn {number}"))
            .fix("`boxgate undo --list` shows those that are kept")
    })
}

pub fn load(history: &History, number: u64) -> io::Result<Record> {
    let mut record = history.load(number)?.ok_or_else(|| io::Error::other("its record is gone"))?;
    seal::resolve_pending(history, &mut record);
    Ok(record)
}

/// Loads a record joined with related undos that were cut short: earlier attempts at the undo that
/// it records, and attempts to undo it. Taking back all of them completes the interrupted work.
fn load_to_reverse(history: &History, number: u64) -> io::Result<Record> {
    let own = load(history, number)?;
    let mut joined = Record { number, header: own.header.clone(), ..Record::default() };
    for (other, header) in history.headers()?.into_iter().rev() {
        let of = header.kind.reverses().filter(|_| !header.is_complete);
        let part = match of {
            _ if other == number => own.clone(),
            Some(_) if of == Some(number) || of == own.header.kind.reverses() => {
                load(history, other)?
            }
            _ => continue,
        };
        joined.changes.extend(part.changes);
        joined.refs.extend(part.refs);
        joined.git_directories.extend(part.git_directories);
        joined.rebuildable.extend(part.rebuildable);
    }
    Ok(joined)
}
