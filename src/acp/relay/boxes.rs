//! Which boxes exist, what is sent to them, and what follows when one ends.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::from_editor::Deferred;
use super::to_box::BoxInput;
use super::{BoxId, BoxSpec, Effect, Host, Purpose, Relay, SessionKey, Timer, box_failure};
use crate::base::error::Error;
use crate::base::jsonrpc::{Id, Message};

/// How long an unused box lives on: enough for an editor to close one thread and open the next.
const IDLE_GRACE: Duration = Duration::from_secs(3);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(8);

#[derive(Default)]
pub(super) struct AgentBox {
    pub spec: BoxSpec,
    pub has_started: bool,
    pub input: BoxInput,
    /// By the agent's own name for each. An agent can thus name only the sessions of its own box.
    pub sessions: BTreeMap<String, SessionKey>,
    /// Updates for a session whose `session/new` answer is still to come.
    pub early_updates: Deferred,
    /// The settings or the login have changed since the box started, so it gets no new sessions.
    pub is_outdated: bool,
}

fn back_off(crashes: u32) -> Duration {
    let Some(doublings) = crashes.checked_sub(2) else { return Duration::ZERO };
    Duration::from_millis(250 << doublings.min(8)).min(LONGEST_BACK_OFF)
}

impl<H: Host> Relay<H> {
    pub fn handle_box_started(&mut self, id: BoxId) {
        if let Some(agent) = self.boxes.get_mut(&id) {
            agent.has_started = true;
            self.watch_handshake(id);
            self.request_current_rules(id);
        }
    }

    /// Fails the box's open requests. None is sent again, since the agent may have done half of it.
    pub fn handle_box_ended(&mut self, id: BoxId, cause: &Error) {
        let Some(agent) = self.boxes.remove(&id) else { return };
        self.effects.push_back(Effect::StopBox(id));
        *self.crashes.entry(agent.spec.place.map(|place| place.root)).or_default() += 1;
        let error = box_failure(cause);

        self.drop_calls_of(id);
        let unanswered = self.pending.take_agent_requests(|request| request.to == id);
        let sessions: Vec<_> = self.sessions.in_box(id).map(|(key, _)| key).collect();
        for request in unanswered {
            match (request.purpose, request.editors_id) {
                (Purpose::Handshake, _) => self.fail_handshake(&error),
                (Purpose::Prompt(_), _) | (_, None) => {}
                (_, Some(editors_id)) => self.answer(&editors_id, Err(error.clone())),
            }
        }
        self.withdraw_unowned();
        for key in sessions {
            self.lose_box(key, &error);
        }
    }

    /// The bytes that the editor has sent and this box has yet to get.
    pub(super) fn backlog(&self, id: BoxId) -> usize {
        let deferred = self.sessions.in_box(id).map(|(_, session)| session.deferred.bytes());
        deferred.chain(self.boxes.get(&id).map(|agent| agent.input.backlog())).sum()
    }

    pub fn total_backlog(&self) -> usize {
        let deferred = self.sessions.iter().map(|(_, session)| session.deferred.bytes());
        let queued = self.boxes.values().map(|agent| agent.input.backlog());
        deferred.chain(queued).sum::<usize>() + self.handshake.deferred.bytes()
    }

    /// The key of the session that the agent in box `from` names in a message.
    pub(super) fn session_named_by(&self, from: BoxId, message: &Message) -> Option<SessionKey> {
        self.boxes.get(&from)?.sessions.get(message.session.as_deref()?).copied()
    }

    /// Finds a current box with this spec, or starts one.
    pub(super) fn box_for(&mut self, spec: BoxSpec) -> BoxId {
        for (id, agent) in &mut self.boxes {
            agent.is_outdated |= self.host.has_old_login(*id);
        }
        let fits = |agent: &AgentBox| agent.spec == spec && !agent.is_outdated;
        if let Some((id, _)) = self.boxes.iter().find(|(_, agent)| fits(agent)) {
            return *id;
        }
        let id = BoxId(self.pending.next_number());
        let root = spec.place.as_ref().map(|place| place.root.clone());
        let delay = back_off(self.crashes.get(&root).copied().unwrap_or(0));
        self.effects.push_back(Effect::StartBox(id, spec.clone(), delay));
        self.boxes.insert(id, AgentBox { spec, ..AgentBox::default() });
        self.send_initialize(id);
        id
    }

    /// Any current box can answer a request that names no session.
    pub(super) fn any_box(&mut self) -> BoxId {
        let live = self.boxes.iter().find(|(_, agent)| !agent.is_outdated).map(|(id, _)| *id);
        live.unwrap_or_else(|| self.box_for(self.default_spec.clone()))
    }

    pub(super) fn request(
        &mut self,
        to: BoxId,
        editors_id: Option<Id>,
        purpose: Purpose,
        method: &str,
        params: &Value,
    ) {
        let number = self.pending.add_agent_request(to, editors_id, purpose);
        self.write_to(to, |outgoing| outgoing.request(number, method, params));
    }

    /// Passes on the editor's own bytes, under our id and the agent's name for the session.
    pub(super) fn forward(
        &mut self,
        to: BoxId,
        message: &Message,
        session: Option<&str>,
        purpose: Purpose,
    ) {
        let id = message
            .request_id()
            .map(|id| Id::from(self.pending.add_agent_request(to, Some(id.clone()), purpose)));
        self.write_to(to, |outgoing| outgoing.forward(message, id.as_ref(), session));
    }

    pub(super) fn stop_unused_soon(&mut self) {
        let unused: Vec<_> = self.boxes.keys().filter(|id| self.is_unused(**id)).collect();
        self.effects
            .extend(unused.into_iter().map(|id| Effect::Wake(Timer::Idle(*id), IDLE_GRACE)));
    }

    pub(super) fn stop_if_unused(&mut self, id: BoxId) {
        if self.is_unused(id) && self.boxes.remove(&id).is_some() {
            self.drop_calls_of(id);
            self.pending.take_agent_requests(|request| request.to == id);
            self.effects.push_back(Effect::StopBox(id));
        }
    }

    fn is_unused(&self, id: BoxId) -> bool {
        self.has_had_session
            && !self.handshake.is_awaited()
            && self.sessions.in_box(id).next().is_none()
            && self.pending.agent_requests().all(|(_, it)| it.to != id || it.editors_id.is_none())
    }
}
