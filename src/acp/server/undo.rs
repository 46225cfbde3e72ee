//! Tells undo where turns begin and end, and answers `/box-undo`. Turns that overlap in one workspace
//! count as one, since nothing says which of them a change belongs to.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::rc::Rc;

use serde_json::json;
use tokio::sync::Mutex;

use super::asking::{answer_in, option};
use super::boxes::LiveBox;
use super::{Server, SessionContext};
use crate::acp::relay::{Audience, SessionKey, TurnId};
use crate::base::error::{Context, Error, Result};
use crate::gate::{Answer, Dialog};
use crate::launch::BoxUndo;
use crate::undo::{Choice, Direction, Label, Style};

const MAX_NAMED: usize = 8;
const MAX_LISTED_TURNS: usize = 20;

/// By workspace. Whoever locks first is served first, so the edges of turns keep their order.
#[derive(Default)]
pub struct OpenTurns(RefCell<BTreeMap<OsString, Rc<Mutex<BTreeSet<TurnId>>>>>);

impl Server {
    /// `None` in a sub-run, whose changes belong to the turn that waits for it.
    fn undo_of<'a>(&self, live: &'a LiveBox) -> Option<(&'a BoxUndo, Rc<Mutex<BTreeSet<TurnId>>>)> {
        let workspace = live.context.workspace.as_ref().filter(|_| self.app.within().is_none())?;
        let open = self.open_turns.0.borrow_mut().entry(workspace.into()).or_default().clone();
        Some((live.undo.as_ref()?, open))
    }

    pub(super) async fn begin_recording(
        self: &Rc<Self>,
        visit: &SessionContext,
        turn: TurnId,
        prompt: &str,
    ) {
        let Some((undo, open)) = self.undo_of(&visit.live) else { return };
        let session = visit.session.name.clone();
        if undo.tracker.has_notes_for(&session) {
            let session = session.clone();
            let notes = undo.work(move |it, _| {
                it.take_notes(&session).context("cannot tell the agent of an undo")
            });
            for note in Box::pin(notes)
                .await
                .inspect_err(|error| tracing::warn!("{error}"))
                .unwrap_or_default()
            {
                self.with(|relay| relay.tell_agent(visit.key, &note));
            }
        }
        let mut open = open.lock().await;
        let is_open = self.relay.borrow().open_turn(visit.key) == Some(turn);
        if !is_open || !visit.live.writable || !open.insert(turn) {
            return;
        }
        let label = Label::new(self.app.agent.name(), prompt, Some(session));
        if open.len() > 1 {
            return undo.tracker.begin_turn(label);
        }
        let tell = |notice: String| self.with(|relay| relay.tell(visit.key, &notice));
        undo.begin_turn(label, Style::Markdown, &tell).await;
    }

    /// It does its work once, however often it is called for a turn.
    pub(super) async fn end_recording(
        self: &Rc<Self>,
        live: &LiveBox,
        key: SessionKey,
        turn: TurnId,
    ) {
        let Some((undo, open)) = self.undo_of(live) else { return };
        let mut open = open.lock().await;
        if open.remove(&turn)
            && open.is_empty()
            && let Some(notice) = undo.end_turn().await.describe(Style::Markdown, "/box-undo")
        {
            self.with(|relay| relay.tell_now(key, &notice));
        }
    }

    pub(super) async fn undo(
        self: &Rc<Self>,
        visit: &SessionContext,
        turn: TurnId,
        arguments: &str,
    ) -> Result<String> {
        let (undo, open) =
            self.undo_of(&visit.live).ok_or_else(|| Error::new("this session has no project"))?;
        let (direction, number) = match arguments.split_whitespace().collect::<Vec<_>>()[..] {
            ["list"] => return list(undo).await,
            ["redo", ref number @ ..] => (Direction::Redo, number.join(" ")),
            ref number => (Direction::Undo, number.join(" ")),
        };
        let Ok(number) = (!number.is_empty()).then(|| number.parse()).transpose() else {
            return Ok("`/box-undo` takes back this thread's last turn, and `/box-undo redo` reverses that. Both take the number of any turn, which `/box-undo list` shows.".into());
        };
        let choice = Choice { direction, turn: number, session: Some(visit.session.name.clone()) };
        let idle = async || {
            let busy = Error::new("another thread is at work in this project")
                .fix("wait for it, or cancel it");
            Some(open.lock().await).filter(|open| open.is_empty()).ok_or(busy)
        };
        let proposal = {
            let _idle = idle().await?;
            undo.work(move |tracker, scope| tracker.propose(&choice, scope)).await?
        };
        let (verb, button, command) = match direction {
            Direction::Undo => ("taken back", "Take it back", "/box-undo redo"),
            Direction::Redo => ("redone", "Redo it", "/box-undo"),
        };
        let Some(proposal) = proposal else {
            return Ok(format!(
                "This thread has no turn that could be {verb}. `/box-undo list` shows all of the project's."
            ));
        };

        let changes = proposal.describe(Style::Markdown, MAX_NAMED).join(" ");
        let dialog = Dialog {
            title: format!("{} {changes}", proposal.question(Style::Markdown)),
            details: [("kind".to_owned(), json!("other"))].into_iter().collect(),
            options: vec![
                option("allow_once", button, "allow_once"),
                option("reject_once", "Leave it", "reject_once"),
            ],
        };
        let audience = Audience::Turn(visit.key, turn);
        let reply = self.await_reply(|relay| relay.open_dialog(audience, dialog)).await;
        if !matches!(answer_in(&reply), Answer::Allow(_)) {
            return Ok("Nothing was changed.".into());
        }
        let _idle = idle().await?;
        let undone = undo.work(move |tracker, scope| tracker.carry_out(&proposal, scope)).await?;
        Ok(undone.describe(Style::Markdown, MAX_NAMED, command).join(" "))
    }
}

async fn list(undo: &BoxUndo) -> Result<String> {
    let mut lines = undo.work(|tracker, scope| tracker.list(scope, Style::Markdown)).await?;
    lines.truncate(MAX_LISTED_TURNS);
    Ok(if lines.is_empty() { "No turn has changed anything.".into() } else { lines.join("\n") })
}
