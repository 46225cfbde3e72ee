//! Moves a session to another box: after a crash, a change of policy, or a change of settings.

use serde_json::{Value, json};

use super::options::Setting;
use super::sessions::{Attachment, Opening};
use super::{Purpose, Relay, SessionKey, Surroundings};
use crate::base::jsonrpc::RpcError;

#[derive(Debug)]
pub(super) enum Step {
    Open(Opening),
    /// The settings that are still to be sent.
    Configure(Vec<Setting>),
}

impl<S: Surroundings> Relay<S> {
    pub(super) fn lose_box(&mut self, key: SessionKey, error: &RpcError) {
        if self
            .sessions
            .get(&key)
            .is_some_and(|session| matches!(session.attachment, Attachment::Opening(_)))
        {
            return self.discard_session(key, error);
        }
        self.end_turn(key, Err(error.clone()));
        self.mention_held_changes(key);
        let Some(session) = self.sessions.get_mut(&key) else { return };
        session.attachment = Attachment::Detached;
        let held = std::mem::take(&mut session.held);
        self.refuse_held(held, error);
    }

    /// The old box stops at once if it can, since what runs there still has its old rights.
    pub(super) fn leave_box(&mut self, key: SessionKey) {
        self.cancel_calls(key);
        self.mention_held_changes(key);
        let Some(session) = self.sessions.get_mut(&key) else { return };
        let (Some(old), params) = (session.in_box(), json!({ "sessionId": session.agents_name }))
        else {
            return;
        };
        session.attachment = Attachment::Detached;
        self.unbind(key, Some(old));
        if self.handshake.abilities.close {
            self.request(old, None, Purpose::Other, "session/close", &params);
        }
        self.stop_if_unused(old);
    }

    /// What a box holds does not move with the session, whose next commit could then revert it.
    fn mention_held_changes(&mut self, key: SessionKey) {
        let in_box = self.sessions.get(&key).and_then(|session| session.in_box());
        if in_box.is_some_and(|id| self.surroundings.holds_changes(id)) {
            let note = "This thread has left a box whose changes to protected files were not applied. Those files may differ from `HEAD`, so check `git status` before the next commit.";
            self.tell(key, note);
            self.tell_agents(key, note);
        }
    }

    pub(super) fn restore(&mut self, key: SessionKey) {
        let Some((spec, has_history)) =
            self.sessions.get(&key).map(|session| (session.spec(), session.has_history))
        else {
            return;
        };
        let to = self.box_for(spec);
        self.sessions
            .entry(key)
            .and_modify(|session| session.attachment = Attachment::Restoring(to));
        let abilities = self.handshake.abilities;
        // Agents save a session only once it has a prompt.
        match (has_history, abilities.resume, abilities.load) {
            (true, true, _) => self.reopen(key, Opening::Resume),
            (true, false, true) => self.reopen(key, Opening::Load),
            _ => self.start_over(key, "this agent can neither load nor resume a session"),
        }
    }

    pub(super) fn continue_restoring(
        &mut self,
        key: SessionKey,
        step: Step,
        outcome: Result<Value, RpcError>,
    ) {
        match (step, outcome) {
            (Step::Open(opening), outcome) => {
                match outcome.and_then(|result| self.adopt(key, result)) {
                    Ok(_) => {
                        let settings =
                            self.sessions.get(&key).map(|session| session.settings_to_restore());
                        self.configure(key, settings.unwrap_or_default());
                    }
                    Err(error) if opening == Opening::New || error.code == RpcError::SIGN_IN => {
                        self.leave_box(key);
                        self.lose_box(key, &error);
                    }
                    Err(_) if opening == Opening::Resume && self.handshake.abilities.load => {
                        self.reopen(key, Opening::Load)
                    }
                    Err(error) => self.start_over(
                        key,
                        &format!(
                            "the agent could not load it: {}",
                            crate::base::text::shortened(&error.message, 200)
                        ),
                    ),
                }
            }
            (Step::Configure(rest), outcome) => {
                if let Some(session) = self.sessions.get_mut(&key) {
                    match outcome {
                        Ok(mut result) => session.add_policy_option(&mut result),
                        Err(_) => session.thread.hold_notice(
                            "One of the agent's options could not be set again in the new box."
                                .into(),
                        ),
                    }
                }
                self.configure(key, rest);
            }
        }
    }

    fn reopen(&mut self, key: SessionKey, opening: Opening) {
        self.send_opening(key, opening, None, Purpose::Restore(key, Step::Open(opening)));
    }

    fn start_over(&mut self, key: SessionKey, why: &str) {
        let Some(session) = self.sessions.get_mut(&key) else { return };
        if std::mem::take(&mut session.has_history) {
            session.thread.hold_notice(format!(
                "This thread has moved to a new box, where the agent does not remember it: {why}."
            ));
        }
        let id = session.in_box();
        self.unbind(key, id);
        self.reopen(key, Opening::New);
    }

    fn configure(&mut self, key: SessionKey, mut settings: Vec<Setting>) {
        let Some((to, session)) =
            self.sessions.get(&key).and_then(|session| Some((session.in_box()?, session)))
        else {
            return;
        };
        let Some(Setting { method, mut params, .. }) = settings.pop() else {
            return self.go_live(key);
        };
        params["sessionId"] = json!(session.agents_name);
        self.request(to, None, Purpose::Restore(key, Step::Configure(settings)), method, &params);
    }
}
