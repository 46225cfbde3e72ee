//! Tells undo where turns begin and end, and answers `/box-undo`. Turns that overlap in one
//! workspace count as one, since nothing says which of them a change belongs to.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::rc::Rc;

use tokio::sync::{Mutex, MutexGuard};

use super::boxes::LiveBox;
use super::{RelayHandle, SessionContext};
use crate::acp::relay::{SessionKey, TurnId};
use crate::base::error::{Context, Error, Result};
use crate::base::fork_name::ForkName;
use crate::gate::{Answer, Dialog, DialogOption, Scope};
use crate::launch::{App, BoxUndo};
use crate::undo::{Choice, Direction, Label, Style};

const MAX_NAMED: usize = 8;
const MAX_LISTED_TURNS: usize = 20;

/// One workspace's open turns. The lock is fair, so beginnings and ends are recorded in order.
type OpenTurns = Rc<Mutex<BTreeSet<TurnId>>>;

pub struct UndoRecorder {
    app: Rc<App>,
    relay: Rc<RelayHandle>,
    by_workspace: RefCell<BTreeMap<(OsString, Option<ForkName>), OpenTurns>>,
}

impl UndoRecorder {
    pub fn new(app: Rc<App>, relay: Rc<RelayHandle>) -> Self {
        Self { app, relay, by_workspace: RefCell::default() }
    }

    /// `None` in a sub-run, whose changes belong to the turn that waits for it.
    fn undo_of<'a>(&self, live: &'a LiveBox) -> Option<(&'a BoxUndo, OpenTurns)> {
        Some((live.undo.as_ref()?, self.open_turns(live, live.context.fork.clone())?))
    }

    fn open_turns(&self, live: &LiveBox, fork: Option<ForkName>) -> Option<OpenTurns> {
        let workspace = live.context.workspace.as_ref().filter(|_| self.app.within().is_none())?;
        Some(self.by_workspace.borrow_mut().entry((workspace.into(), fork)).or_default().clone())
    }

    pub async fn begin_turn(&self, session: &SessionContext, turn: TurnId, prompt: &str) {
        let Some((undo, open)) = self.undo_of(&session.live) else { return };
        let name = session.info.name.clone();
        if undo.tracker.has_notes_for(&name) {
            let name = name.clone();
            let notes = undo.work(move |it, _| {
                it.take_notes(&name).context("cannot tell the agent of an undo")
            });
            let notes = Box::pin(notes).await.inspect_err(|error| tracing::warn!("{error}"));
            for note in notes.unwrap_or_default() {
                session.relay.with(|relay| relay.tell_agent(session.key, &note));
            }
        }
        let mut open = open.lock().await;
        let is_open = session.relay.read().open_turn(session.key) == Some(turn);
        if !is_open || !session.live.writable || !open.insert(turn) {
            return;
        }
        let label = Label::new(self.app.agent.name(), prompt, Some(name));
        if open.len() > 1 {
            return undo.tracker.begin_turn(label);
        }
        undo.begin_turn(label, Style::Markdown, &|notice: String| session.tell(&notice)).await;
    }

    /// Only the first call for a turn does anything.
    pub async fn end_turn(&self, live: &LiveBox, key: SessionKey, turn: TurnId) {
        let Some((undo, open)) = self.undo_of(live) else { return };
        let mut open = open.lock().await;
        if open.remove(&turn)
            && open.is_empty()
            && let Some(notice) = undo.end_turn().await.describe(Style::Markdown, "/box-undo")
        {
            self.relay.with(|relay| relay.tell_now(key, &notice));
        }
    }

    /// Carries out `/box-undo`, and returns its answer.
    pub async fn command(
        &self,
        session: &SessionContext,
        turn: TurnId,
        arguments: &str,
    ) -> Result<String> {
        // A thread in a fork has its turns there, and its applies in the project's history.
        let (live, is_in_fork) = (&session.live, session.live.context.fork.is_some());
        let project = is_in_fork.then(|| BoxUndo::of_project(&self.app, &live.context)).flatten();
        let applies = project.as_ref().zip(self.open_turns(live, None));
        let mut histories: Vec<_> = self.undo_of(live).into_iter().chain(applies).collect();
        let (first, _) =
            histories.first().ok_or_else(|| Error::new("this session has no project"))?;
        let (direction, number) = match arguments.split_whitespace().collect::<Vec<_>>()[..] {
            ["list"] => return list(first).await,
            ["redo", ref number @ ..] => (Direction::Redo, number.join(" ")),
            ref number => (Direction::Undo, number.join(" ")),
        };
        let Ok(number) = (!number.is_empty()).then(|| number.parse()).transpose() else {
            return Ok("`/box-undo` takes back this thread's last turn, and `/box-undo redo` reverses that. Both take the number of any turn, which `/box-undo list` shows.".into());
        };
        let choice = Choice { direction, turn: number, session: Some(session.info.name.clone()) };
        // Each history has its own numbers, and the list shows those of the first.
        histories.truncate(if number.is_some() { 1 } else { 2 });
        let mut proposals = Vec::new();
        for (index, (undo, open)) in histories.iter().enumerate() {
            let _idle = match idle(open).await {
                Err(_) if index > 0 => None,
                idle => Some(idle?),
            };
            let choice = choice.clone();
            let proposal = undo.work(move |tracker, scope| tracker.propose(&choice, scope)).await?;
            proposals.extend(proposal.map(|proposal| (proposal, undo, open)));
        }
        proposals.sort_by_key(|(proposal, ..)| proposal.began());
        let proposal = if direction == Direction::Undo {
            proposals.pop()
        } else {
            proposals.into_iter().next()
        };
        let (verb, button, command) = match direction {
            Direction::Undo => ("taken back", "Take it back", "/box-undo redo"),
            Direction::Redo => ("redone", "Redo it", "/box-undo"),
        };
        let Some((proposal, undo, open)) = proposal else {
            return Ok(format!(
                "This thread has no turn that could be {verb}. `/box-undo list` shows all of the project's."
            ));
        };

        let changes = proposal.describe(Style::Markdown, MAX_NAMED).join(" ");
        let title = format!("{} {changes}", proposal.question(Style::Markdown));
        let options =
            vec![DialogOption::allow(Scope::Once, button), DialogOption::reject("Leave it")];
        if !matches!(session.ask(turn, Dialog::plain(title, options)).await, Answer::Allow(_)) {
            return Ok("Nothing was changed.".into());
        }
        let _idle = idle(open).await?;
        let undone = undo.work(move |tracker, scope| tracker.carry_out(&proposal, scope)).await?;
        Ok(undone.describe(Style::Markdown, MAX_NAMED, command).join(" "))
    }
}

/// Keeps other turns from beginning, or fails if one is open.
async fn idle(open: &OpenTurns) -> Result<MutexGuard<'_, BTreeSet<TurnId>>> {
    let busy =
        Error::new("another thread is at work in this project").fix("wait for it, or cancel it");
    Some(open.lock().await).filter(|open| open.is_empty()).ok_or(busy)
}

async fn list(undo: &BoxUndo) -> Result<String> {
    let mut lines = undo.work(|tracker, scope| tracker.list(scope, Style::Markdown)).await?;
    lines.truncate(MAX_LISTED_TURNS);
    Ok(if lines.is_empty() { "No turn has changed anything.".into() } else { lines.join("\n") })
}
