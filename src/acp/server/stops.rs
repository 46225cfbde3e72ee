//! Decides which of a box's stops are worth telling in a thread, and offers the folders that the
//! project needs outside itself.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::Path;

use super::SessionContext;
use super::boxes::LiveBox;
use crate::acp::relay::{DialogOwner, Explanation, SessionKey, ToolEnd};
use crate::base::stops::{Audience, Mark, as_sentence};
use crate::gate::{Decision, Request};
use crate::launch::{App, Needed};

const RESTARTED: &str = "The user has let the box read another folder, so boxgate stopped your last step before it ran, and started a new box. Background processes and /tmp are gone. The prompt above is the same one again: go on from where you were, and repeat that step.";

/// What the threads of one box have heard of its stops.
#[derive(Default)]
pub struct ThreadStops {
    /// When no tool call was running last. What came before cannot explain the next failure.
    settled: Cell<Mark>,
    sessions: RefCell<BTreeSet<SessionKey>>,
}

impl LiveBox {
    /// A new thread has not heard what the earlier ones in its box have.
    pub fn admit_to_stops(&self, key: SessionKey) {
        let mut sessions = self.stops.sessions.borrow_mut();
        if sessions.insert(key) && sessions.len() > 1 {
            self.context.stops().forget_told();
        }
    }

    pub fn explain(&self, app: &App, end: &ToolEnd) -> Explanation {
        let (stops, since) = (self.context.stops(), self.stops.settled.get());
        match (end.failure, &self.context.workspace) {
            (Some(code), Some(root)) if end.is_command => {
                let missing = app.folders.missing(&self.context, root, "");
                stops.record_as_cause(missing.into_iter().map(Into::into));
                self.runner.blame(since, code, end.output);
            }
            (Some(_), _) => _ = stops.blame(since, end.output),
            (None, _) if end.is_command => _ = stops.blame_printed(since, end.output),
            (None, _) => {}
        }
        let take = |audience| stops.take(audience).iter().map(|it| as_sentence(it)).collect();
        let for_user = take(Audience::User);
        // A tool call that still runs may yet fail, so the stops until now stay open.
        if end.has_company {
            return Explanation { for_user, for_agent: Vec::new() };
        }
        self.stops.settled.set(stops.mark());
        Explanation { for_user, for_agent: take(Audience::Agent) }
    }
}

impl SessionContext {
    /// A sub-run is offered nothing, since it must not get more than its caller has.
    pub fn missing_folders(&self, directory: &Path, command: &str) -> Vec<Needed> {
        match self.app.within() {
            Some(_) => Vec::new(),
            None => self.app.folders.missing(&self.live.context, directory, command),
        }
    }

    /// Returns whether the box may now have more folders than it has.
    pub async fn offer_folders(&self, owner: DialogOwner, needed: &[Needed]) -> bool {
        let (actor, prompter) = (self.actor(), self.prompter(owner));
        let decision = self.app.folders.offer(&self.app.gate, &actor, needed, &prompter).await;
        decision == Some(Decision::Allowed) && self.has_outgrown_box()
    }

    /// Comes before a command is decided on. Returns whether the turn restarts, so that the command
    /// must not run in this box.
    pub async fn restart_for_command(&self, owner: DialogOwner, request: &Request) -> bool {
        let Some(directory) = &request.directory else { return false };
        let needed = self.missing_folders(directory, &request.source);
        self.offer_folders(owner, &needed).await && self.restart_turn()
    }

    /// A running box gets no new mounts, so the turn goes on in a new one. Returns whether it does.
    pub fn restart_turn(&self) -> bool {
        self.has_outgrown_box() && self.relay.with(|it| it.restart_turn(self.key, RESTARTED))
    }

    fn has_outgrown_box(&self) -> bool {
        let mut freshness = self.live.freshness.borrow_mut();
        // A grant for the session alone is not in the store.
        freshness.invalidate();
        freshness.needs_new_box(&self.app, &self.live.context).unwrap_or(false)
    }
}
