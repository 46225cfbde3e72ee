//! What happens around each turn: trust, changed settings, notices and undo.

use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::asking::{BoxPrompter, SessionPrompter, answer_in, option};
use super::boxes::LiveBox;
use super::{Server, SessionContext};
use crate::acp::relay::{Audience, BoxId, OwnCommand, Preparation, SessionKey, TurnId};
use crate::base::config::Untrusted;
use crate::base::error::Result;
use crate::base::quote::code_span;
use crate::base::text;
use crate::gate::{Answer, Asker, Dialog, Holder, Scope};
use crate::launch::{Change, review_held};
use crate::workspace::mount_watcher::Phase;
use crate::workspace::readable_in_history;

const TRACKED_SECRETS: &str = "tracked secrets";
const MAX_TRUST_TITLE: usize = 2000;
/// A shorter turn has had no time to run into a limit, and the next count misses nothing.
const STRIKE_PACE: Duration = Duration::from_millis(2);

impl LiveBox {
    /// An agent runs most commands by itself, and sees only that they were killed.
    async fn note_limit_hits(&self) {
        self.limit_hits_counted.set(Some(Instant::now()));
        self.runner.count_limit_hits().await;
        let limits = &self.runner.limits;
        let before = self.limit_hits_told.replace(limits.limit_hits());
        let struck = (before != self.limit_hits_told.get()).then(|| limits.blame(before, ""));
        let notice = struck.flatten().map(|limit| format!("In the last turn {limit}."));
        self.notices.borrow_mut().extend(notice);
    }
}

impl Server {
    pub(super) async fn prepare_turn(
        self: &Rc<Self>,
        key: SessionKey,
        turn: TurnId,
        command: Option<OwnCommand>,
        first_words: &str,
    ) -> Preparation {
        // Without a box, the relay has ended the turn already.
        let Some(visit) = self.visit(key) else { return Preparation::ReplaceBox };
        self.try_to_prepare(&visit, turn, command, first_words)
            .await
            .unwrap_or_else(Preparation::Failed)
    }

    /// The rare steps are boxed, or every turn would copy their state.
    async fn try_to_prepare(
        self: &Rc<Self>,
        visit: &SessionContext,
        turn: TurnId,
        command: Option<OwnCommand>,
        first_words: &str,
    ) -> Result<Preparation> {
        let live = &visit.live;
        // A sub-run's prompt is not the user's, and it must not gain trust that its caller lacks.
        let is_users = self.app.delegation.is_none();
        let command = command.filter(|_| is_users);
        let check = || live.freshness.borrow_mut().check(&self.app, &live.context);
        let mut change = check()?;
        let untrusted = live
            .freshness
            .borrow()
            .untrusted
            .clone()
            .filter(|untrusted| !self.declined.borrow().contains(&untrusted.digest));
        if let Some(untrusted) = untrusted.filter(|_| is_users && command.is_none()) {
            Box::pin(self.ask_for_trust(visit, turn, untrusted)).await;
            change = check()?;
        }
        if command.is_none() && self.approve_host_servers(visit, turn).await {
            change = Change::NeedsNewBox;
        }
        let tree = live.monitor.catch_up().await;
        for notice in live.notices.take().into_iter().chain(tree.notices) {
            self.with(|relay| relay.tell(visit.key, &notice));
        }
        // Once for each prompt: a tree that never rests must not keep the prompt waiting for ever.
        let has_outgrown = tree.needs_new_box && self.moved_for_tree.borrow_mut().insert(visit.key);
        if change == Change::NeedsNewBox || has_outgrown {
            let is_alone =
                self.relay.borrow().others_in_turn(visit.session.in_box, visit.key).is_empty();
            if is_alone {
                Box::pin(self.review_turn(visit.key, turn)).await;
            }
            return Ok(Preparation::ReplaceBox);
        }
        self.moved_for_tree.borrow_mut().remove(&visit.key);
        if let Some(command) = command {
            let answered = Box::pin(self.answer_command(visit, turn, command)).await;
            return answered.map(|()| Preparation::Answered);
        }
        if !live.has_had_turn.replace(true) && is_users {
            Box::pin(self.mention_tracked_secrets(visit)).await?;
        }
        self.mention_missing_mcp_servers(visit).await;
        self.begin_recording(visit, turn, first_words).await;
        if self.relay.borrow().open_turn(visit.key) == Some(turn) {
            let tree = live.monitor.enter(Phase::InTurn).await;
            tree.notices.iter().for_each(|it| self.with(|relay| relay.tell(visit.key, it)));
        }
        Ok(Preparation::Proceed)
    }

    /// The relay holds a message with a resource, and screens it once the rules are current.
    pub(super) async fn catch_up(self: &Rc<Self>, id: BoxId) {
        let Some(live) = self.live.borrow().get(&id).cloned() else { return };
        let notices = live.monitor.catch_up().await.notices;
        let prompter = BoxPrompter { server: Rc::downgrade(self), id };
        notices.into_iter().for_each(|notice| prompter.tell(notice));
        // A box that has ended meanwhile has no rules to screen by.
        if self.live.borrow().contains_key(&id) {
            self.with(|relay| relay.handle_caught_up(id));
        }
    }

    pub(super) async fn review_turn(self: &Rc<Self>, key: SessionKey, turn: TurnId) {
        let visit = self.visit(key).filter(|visit| visit.live.context.view.holds_changes());
        let Some(visit) = visit else { return };
        let audience = Audience::Turn(key, turn);
        let prompter =
            SessionPrompter { server: self, session: key, audience, details: Default::default() };
        let is_cancelled = self.relay.borrow().is_cancelled(key);
        let asker = Some(&prompter as &dyn Asker).filter(|_| !is_cancelled);
        if let Some(unapplied) = review_held(&self.app.gate, &visit.actor(), asker).await {
            prompter.tell(unapplied.for_user);
            if let Some(note) = unapplied.for_agent {
                self.with(|relay| relay.tell_agents(key, &note));
            }
        }
    }

    pub(super) fn after_turn(self: &Rc<Self>, turn: TurnId, key: SessionKey, in_box: BoxId) {
        let others = self.relay.borrow().others_in_turn(in_box, key);
        self.app.gate.end_turn(Holder::Session(key.0), &[]);
        self.app.gate.end_turn(Holder::Box(in_box.0), &others);
        let Some(live) = self.live.borrow().get(&in_box).cloned() else { return };
        live.told_this_turn.borrow_mut().clear();
        let was_last = self.relay.borrow().latest_turn_in(in_box).is_none();
        if was_last {
            live.turns_ended.take().cancel();
        }
        let server = self.clone();
        self.chores.spawn_local(async move {
            let report = async {
                let phase = if was_last { Phase::BetweenTurns } else { Phase::InTurn };
                let planted = live.monitor.enter(phase).await.notices;
                if live.limit_hits_counted.get().is_none_or(|last| last.elapsed() > STRIKE_PACE) {
                    Box::pin(live.note_limit_hits()).await;
                }
                planted.iter().for_each(|notice| server.with(|relay| relay.tell_now(key, notice)));
            };
            // Both take their locks at once, so that the next prompt cannot overtake either.
            tokio::join!(report, server.end_recording(&live, key, turn));
        });
    }

    async fn ask_for_trust(
        self: &Rc<Self>,
        visit: &SessionContext,
        turn: TurnId,
        Untrusted { digest, widenings }: Untrusted,
    ) {
        let Some(workspace) = &visit.live.context.workspace else { return };
        let listed =
            widenings.iter().map(|widening| code_span(widening)).collect::<Vec<_>>().join("; ");
        let title = format!(
            "Trust this project's `.boxgate` settings? They would: {listed}. Always holds until they change."
        );
        let options = vec![
            option("allow_once", "Trust until the editor closes", "allow_once"),
            option("allow_always", "Always trust this content", "allow_always"),
            option("reject_once", "Go on without it", "reject_once"),
        ];
        let dialog = Dialog {
            details: [("kind".to_owned(), json!("other"))].into_iter().collect(),
            title,
            options,
        };
        let answer = match dialog.title.len() {
            ..=MAX_TRUST_TITLE => answer_in(
                &self
                    .await_reply(|relay| relay.open_dialog(Audience::Turn(visit.key, turn), dialog))
                    .await,
            ),
            _ => Answer::Nobody("a dialog cannot show it all"),
        };
        let tell = |notice: String| self.with(|relay| relay.tell(visit.key, &notice));
        match answer {
            Answer::Allow(Scope::Once | Scope::Session) => {
                self.app.store.trust_for_now(workspace, &digest)
            }
            Answer::Allow(_) => self.app.store.trust(workspace, &digest).unwrap_or_else(|error| {
                self.app.store.trust_for_now(workspace, &digest);
                tell(format!(
                    "Your answer could not be saved, so it holds until the editor closes: {}.",
                    error.what
                ));
            }),
            Answer::Cancelled => {}
            Answer::Reject | Answer::Nobody(_) => {
                self.declined.borrow_mut().push(digest);
                tell("Only what the project's settings narrow is in force. `boxgate trust` shows the rest, and accepts it.".into());
            }
        }
    }

    pub(super) async fn tracked_secrets(&self, visit: &SessionContext) -> Vec<String> {
        let (view, git, workspace) = (
            visit.live.context.view.clone(),
            visit.live.git.clone(),
            visit.live.context.workspace.clone(),
        );
        tokio::task::spawn_blocking(move || {
            workspace.map(|workspace| readable_in_history(&view, &workspace, &git))
        })
        .await
        .ok()
        .flatten()
        .unwrap_or_default()
    }

    async fn mention_tracked_secrets(self: &Rc<Self>, visit: &SessionContext) -> Result<()> {
        let Some(workspace) = &visit.live.context.workspace else { return Ok(()) };
        let tracked = if self.app.store.was_told(workspace, TRACKED_SECRETS)? {
            Vec::new()
        } else {
            self.tracked_secrets(visit).await
        };
        if !tracked.is_empty() {
            let names: Vec<_> = tracked.iter().map(|pattern| code_span(&pattern[1..])).collect();
            let notice = format!(
                "Hidden, but tracked by git, so the agent can read them in the history anyway: {}. If they are fixtures, send `/box-grants reveal`.",
                text::some_of(&names, 8)
            );
            self.with(|relay| relay.tell(visit.key, &notice));
            self.app
                .store
                .note_told(workspace, TRACKED_SECRETS)
                .unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        Ok(())
    }
}
