//! Moves a session to another box: after a crash, a change of policy, or a change of settings.

use serde_json::{Value, json};

use super::options::Setting;
use super::sessions::{Attachment, Opening};
use super::{Host, Purpose, Relay, SessionKey};
use crate::acp::messages::{SessionRef, to_json};
use crate::base::jsonrpc::RpcError;
use crate::base::text;

impl<H: Host> Relay<H> {
    pub(super) fn lose_box(&mut self, key: SessionKey, error: &RpcError) {
        if self.sessions.get(key).is_some_and(|it| matches!(it.attachment, Attachment::Opening(_)))
        {
            return self.discard_session(key, error);
        }
        self.end_turn(key, Err(error.clone()));
        self.end_subagents(key);
        self.mention_held_changes(key);
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.attachment = Attachment::Detached;
        // The editor is told that the move has failed, and goes on showing the old choice.
        if let Some(fork) = session.fork_before.take() {
            session.place.fork = fork;
            session.notes.pop();
        }
        let deferred = std::mem::take(&mut session.deferred);
        self.refuse_deferred(deferred, error);
    }

    /// The old box stops at once unless others use it, since its processes keep their old rights.
    pub(super) fn leave_box(&mut self, key: SessionKey) {
        self.cancel_calls(key);
        self.mention_held_changes(key);
        let Some((old, session)) = self.sessions.attached(key) else { return };
        let params = to_json(SessionRef { session_id: &session.agents_name });
        session.attachment = Attachment::Detached;
        self.unbind(key, Some(old));
        if self.handshake.agent.close {
            self.request(old, None, Purpose::Other, "session/close", &params);
        }
        self.stop_if_unused(old);
    }

    /// Held changes stay behind in the old box, so the session's next commit could revert them.
    fn mention_held_changes(&mut self, key: SessionKey) {
        let in_box = self.sessions.get(key).and_then(|session| session.in_box());
        if in_box.is_some_and(|id| self.host.holds_changes(id)) {
            let note = "This thread has left a box whose changes to protected files were not applied. Those files may differ from `HEAD`, so check `git status` before the next commit.";
            self.tell(key, note);
            self.tell_agents(key, note);
        }
    }

    /// Opens a detached session again, in a box that fits it.
    pub(super) fn restore(&mut self, key: SessionKey) {
        let Some(session) = self.sessions.get(key) else { return };
        let (spec, has_history) = (session.spec(), session.has_history);
        let to = self.box_for(spec);
        if let Some(session) = self.sessions.get_mut(key) {
            session.attachment = Attachment::Restoring(to);
        }
        let agent = self.handshake.agent;
        // Agents save a session only once it has a prompt.
        match (has_history, agent.resume, agent.load) {
            (true, true, _) => self.send_opening(key, Opening::Resume, None),
            (true, false, true) => self.send_opening(key, Opening::Load, None),
            _ => self.start_over(key, "this agent can neither load nor resume a session"),
        }
    }

    pub(super) fn handle_restored(
        &mut self,
        key: SessionKey,
        opening: Opening,
        outcome: Result<Value, RpcError>,
    ) {
        match outcome.and_then(|result| self.accept_opened(key, result)) {
            Ok(_) => {
                let Some(session) = self.sessions.get(key) else { return };
                self.configure(key, session.settings.values().rev().cloned().collect());
            }
            Err(error) if opening == Opening::New || error.code == RpcError::SIGN_IN => {
                self.leave_box(key);
                self.lose_box(key, &error);
            }
            Err(_) if opening == Opening::Resume && self.handshake.agent.load => {
                self.send_opening(key, Opening::Load, None)
            }
            Err(error) => {
                let why = text::shortened(&error.message, 200);
                self.start_over(key, &format!("the agent could not load it: {why}"));
            }
        }
    }

    fn start_over(&mut self, key: SessionKey, why: &str) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        if std::mem::take(&mut session.has_history) {
            session.thread.queue_notice(format!(
                "This thread has moved to a new box, where the agent does not remember it: {why}."
            ));
        }
        let id = session.in_box();
        self.unbind(key, id);
        self.send_opening(key, Opening::New, None);
    }

    fn configure(&mut self, key: SessionKey, mut settings: Vec<Setting>) {
        let Some((to, session)) = self.sessions.attached(key) else { return };
        let Some(Setting { method, mut params, .. }) = settings.pop() else {
            return self.go_live(key);
        };
        params["sessionId"] = json!(session.agents_name);
        self.request(to, None, Purpose::Reconfigure(key, settings), method, &params);
    }

    pub(super) fn handle_reconfigured(
        &mut self,
        key: SessionKey,
        rest: Vec<Setting>,
        outcome: Result<Value, RpcError>,
    ) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        let notice = "One of the agent's options could not be set again in the new box.";
        match outcome {
            Ok(mut result) => session.add_own_options(&mut result),
            Err(_) => session.thread.queue_notice(notice.into()),
        }
        self.configure(key, rest);
    }
}
