//! The steps before and after each turn: trust, changed settings, notices, held changes and undo.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use super::trust::ProjectTrust;
use super::undo::UndoRecorder;
use super::{Boxes, RelayHandle, attachments, dev_servers, forks, own_commands, reveal};
use crate::acp::relay::{BoxId, DialogOwner, OwnCommand, Preparation, SessionKey, TurnId};
use crate::base::error::Result;
use crate::base::stops::as_sentence;
use crate::gate::{AnswerOwner, Asker};
use crate::launch::{App, review_held};
use crate::workspace::mount_watcher::Phase;

pub struct Turns {
    app: Rc<App>,
    relay: Rc<RelayHandle>,
    boxes: Rc<Boxes>,
    trust: ProjectTrust,
    undo: UndoRecorder,
    /// Sessions whose waiting prompt has got a new box already, because the tree had changed.
    moved_for_tree: RefCell<BTreeSet<SessionKey>>,
}

impl Turns {
    pub fn new(app: Rc<App>, relay: Rc<RelayHandle>, boxes: Rc<Boxes>) -> Self {
        let (undo, trust) =
            (UndoRecorder::new(app.clone(), relay.clone()), ProjectTrust::default());
        Self { app, relay, boxes, trust, undo, moved_for_tree: RefCell::default() }
    }

    /// The futures of rare steps are boxed, or every turn would pay for copying their state.
    pub async fn prepare(
        &self,
        key: SessionKey,
        turn: TurnId,
        command: Option<OwnCommand>,
        first_words: &str,
    ) -> Result<Preparation> {
        // If the box is gone, the relay has ended the turn already, and ignores this result.
        let Some(session) = &self.boxes.session(key) else { return Ok(Preparation::ReplaceBox) };
        let (app, live) = (&self.app, &session.live);
        // A sub-run's prompt is not the user's, and it must not gain trust that its caller lacks.
        let is_users = app.delegation.is_none();
        let command = command.filter(|_| is_users);
        let check = || live.freshness.borrow_mut().needs_new_box(app, &live.context);
        let mut is_stale = check()?;
        let untrusted = live.freshness.borrow().untrusted.clone();
        if is_users
            && command.is_none()
            && let Some(untrusted) = untrusted.filter(|it| !self.trust.was_declined(it))
        {
            Box::pin(self.trust.ask(session, turn, untrusted)).await;
            is_stale = check()?;
        }
        if command.is_none() && self.boxes.mcp.approve_host_servers(session, turn).await {
            is_stale = true;
        }
        if command.is_none() && !is_stale {
            let needed = session.missing_folders(&session.info.cwd, "");
            is_stale = !needed.is_empty()
                && Box::pin(session.offer_folders(DialogOwner::Turn(key, turn), &needed)).await;
        }
        let tree = live.monitor.catch_up().await;
        for notice in live.notices.take().into_iter().chain(tree.notices) {
            session.tell(&notice);
        }
        // A prompt moves only once for this reason, or a tree that never rests would block it.
        let has_outgrown = tree.needs_new_box && self.moved_for_tree.borrow_mut().insert(key);
        if is_stale || has_outgrown {
            let is_alone = self.relay.read().others_in_turn(session.info.in_box, key).is_empty();
            if is_alone {
                Box::pin(self.review_held_changes(key, turn)).await;
            }
            return Ok(Preparation::ReplaceBox);
        }
        self.moved_for_tree.borrow_mut().remove(&key);
        if let Some(command) = command {
            Box::pin(own_commands::answer((&self.undo, &self.boxes), session, turn, command))
                .await?;
            return Ok(Preparation::Answered);
        }
        if !live.has_had_turn.replace(true) && is_users {
            Box::pin(reveal::mention_committed(session)).await?;
            if let Some(clause) = self.app.news_of_missing_variables(&live.context)? {
                session.tell(&as_sentence(&clause));
            }
        }
        let attached = self.relay.read().attached_files(key);
        if is_users && !attached.is_empty() {
            Box::pin(attachments::deliver(session, turn, attached)).await;
        }
        live.admit_to_stops(key);
        self.boxes.mcp.mention_missing_programs(session).await;
        self.undo.begin_turn(session, turn, first_words).await;
        if self.relay.read().open_turn(key) == Some(turn) {
            for notice in live.monitor.enter(Phase::InTurn).await.notices {
                session.tell(&notice);
            }
        }
        Ok(Preparation::Proceed)
    }

    /// Runs between the agent's answer to a prompt and the editor's getting it.
    pub fn review(self: &Rc<Self>, key: SessionKey, turn: TurnId) {
        let turns = self.clone();
        self.app.background_tasks.spawn_local(async move {
            turns.review_held_changes(key, turn).await;
            if let Some(session) = turns.boxes.session(key) {
                turns.undo.end_turn(&session.live, key, turn).await;
                dev_servers::offer(&session).await;
                if turns.app.within().is_none() {
                    Box::pin(forks::tell_what_waits(&session)).await;
                }
            }
            turns.relay.with(|relay| relay.handle_turn_reviewed(key, turn));
        });
    }

    async fn review_held_changes(&self, key: SessionKey, turn: TurnId) {
        let session = self.boxes.session(key).filter(|it| it.live.context.view.holds_changes());
        let Some(session) = session else { return };
        let prompter = session.prompter(DialogOwner::Turn(key, turn));
        let is_cancelled = self.relay.read().is_cancelled(key);
        let asker = (!is_cancelled).then_some(&prompter as &dyn Asker);
        if let Some(unapplied) = review_held(&self.app.gate, &session.actor(), asker).await {
            session.tell(&unapplied.for_user);
            if let Some(note) = unapplied.for_agent {
                self.relay.with(|relay| relay.tell_agents(key, &note));
            }
        }
    }

    pub fn ended(self: &Rc<Self>, key: SessionKey, turn: TurnId, in_box: BoxId) {
        let others = self.relay.read().others_in_turn(in_box, key);
        self.app.gate.end_turn(AnswerOwner::Session(key.0), &[]);
        self.app.gate.end_turn(AnswerOwner::Box(in_box.0), &others);
        let Some(live) = self.boxes.live.get(in_box) else { return };
        live.told_this_turn.borrow_mut().clear();
        let was_last = self.relay.read().latest_turn_in(in_box).is_none();
        if was_last {
            live.turns_ended.take().cancel();
        }
        let turns = self.clone();
        self.app.background_tasks.spawn_local(async move {
            let report = async {
                let phase = if was_last { Phase::BetweenTurns } else { Phase::InTurn };
                let notices = live.monitor.enter(phase).await.notices;
                live.note_limit_hits().await;
                for notice in notices {
                    turns.relay.with(|relay| relay.tell_now(key, &notice));
                }
            };
            // Both take their locks at once, so that the next prompt cannot overtake either.
            tokio::join!(report, turns.undo.end_turn(&live, key, turn));
        });
    }
}
