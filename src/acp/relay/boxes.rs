//! Which boxes exist, what is sent to them, and what follows when one ends.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::to_box::Unscreened;
use super::{
    BoxId, BoxSpec, Effect, Purpose, Relay, Sent, SessionKey, Surroundings, Timer, box_failure,
};
use crate::base::error::Error;
use crate::base::jsonrpc::{Id, Message, Outgoing};

/// Long enough for an editor to close one thread and open the next.
const IDLE_GRACE: Duration = Duration::from_secs(3);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(8);

#[derive(Debug)]
pub(super) struct AgentBox {
    pub spec: BoxSpec,
    pub has_started: bool,
    /// Only `write_now` adds to these two.
    pub outgoing: Outgoing,
    pub unscreened: Unscreened,
    /// Holds everything but the handshake, until that is done.
    pub waiting: Option<Outgoing>,
    /// By the agent's own name for each. No box can speak for another's.
    pub sessions: BTreeMap<String, SessionKey>,
    /// Updates for a session whose `session/new` answer is still to come.
    pub early_updates: Vec<String>,
    pub early_bytes: usize,
    /// Made under settings that have since changed, so it gets no more sessions.
    pub is_outdated: bool,
}

impl AgentBox {
    fn queued(&self) -> usize {
        self.outgoing.len() + self.unscreened.bytes()
    }

    fn backlog(&self) -> usize {
        self.queued() + self.waiting.as_ref().map_or(0, Outgoing::len)
    }
}

impl<S: Surroundings> Relay<S> {
    pub fn handle_box_started(&mut self, id: BoxId) {
        if let Some(agent) = self.boxes.get_mut(&id) {
            agent.has_started = true;
            self.watch_handshake(id);
            self.request_current_rules(id);
        }
    }

    /// Nothing is ever sent again: the agent may have done half of it.
    pub fn handle_box_ended(&mut self, id: BoxId, cause: &Error) {
        let Some(agent) = self.boxes.remove(&id) else { return };
        self.effects.push_back(Effect::StopBox(id));
        *self.crashes.entry(agent.spec.place.map(|place| place.root)).or_default() += 1;
        let error = box_failure(cause);

        self.drop_calls_of(id);
        let unanswered: Vec<_> =
            self.sent.extract_if(.., |_, sent| sent.to == id).map(|(_, sent)| sent).collect();
        let sessions: Vec<_> = self
            .sessions
            .iter()
            .filter(|(_, session)| session.in_box() == Some(id))
            .map(|(key, _)| *key)
            .collect();
        for sent in unanswered {
            match (sent.purpose, sent.editors_id) {
                (Purpose::Handshake, _) => self.fail_handshake(&error),
                (Purpose::Prompt(_), _) | (_, None) => {}
                (_, Some(editors_id)) => self.answer(&editors_id, Err(error.clone())),
            }
        }
        for key in sessions {
            self.lose_box(key, &error);
        }
    }

    pub fn outgoing(&mut self, id: BoxId) -> Option<&mut Outgoing> {
        self.boxes.get_mut(&id).map(|agent| &mut agent.outgoing)
    }

    /// The bytes that are on their way to this box, answers to its own requests among them.
    pub fn queued_for(&self, id: BoxId) -> usize {
        self.boxes.get(&id).map_or(0, AgentBox::queued)
    }

    /// The bytes that the editor has sent and this box has yet to get.
    pub(super) fn backlog(&self, id: BoxId) -> usize {
        let held = self
            .sessions
            .values()
            .filter(|session| session.in_box() == Some(id))
            .map(|session| session.held.bytes());
        let queued = self.boxes.get(&id).map(AgentBox::backlog);
        held.chain(queued).sum()
    }

    pub fn total_backlog(&self) -> usize {
        let held = self.sessions.values().map(|session| session.held.bytes());
        let queued = self.boxes.values().map(AgentBox::backlog);
        held.chain(queued).sum::<usize>() + self.handshake.held.bytes()
    }

    pub(super) fn box_for(&mut self, spec: BoxSpec) -> BoxId {
        for (id, agent) in &mut self.boxes {
            agent.is_outdated |= self.surroundings.has_old_login(*id);
        }
        if let Some((id, _)) =
            self.boxes.iter().find(|(_, agent)| agent.spec == spec && !agent.is_outdated)
        {
            return *id;
        }
        let id = BoxId(self.number());
        let crashes = self
            .crashes
            .get(&spec.place.as_ref().map(|place| place.root.clone()))
            .copied()
            .unwrap_or(0);
        let delay = crashes
            .checked_sub(2)
            .map_or(Duration::ZERO, |doublings| Duration::from_millis(250 << doublings.min(8)));
        self.effects.push_back(Effect::StartBox {
            id,
            spec: spec.clone(),
            delay: delay.min(LONGEST_BACK_OFF),
        });
        let agent = AgentBox {
            spec,
            has_started: false,
            outgoing: Outgoing::default(),
            unscreened: Unscreened::default(),
            waiting: Some(Outgoing::default()),
            sessions: BTreeMap::new(),
            early_updates: Vec::new(),
            early_bytes: 0,
            is_outdated: false,
        };
        self.boxes.insert(id, agent);
        self.greet(id);
        id
    }

    /// Any live box can answer what names no session.
    pub(super) fn lobby_box(&mut self) -> BoxId {
        let live = self.boxes.iter().find(|(_, agent)| !agent.is_outdated).map(|(id, _)| *id);
        live.unwrap_or_else(|| self.box_for(self.lobby.clone()))
    }

    pub(super) fn write_to(&mut self, id: BoxId, write: impl FnOnce(&mut Outgoing)) {
        let Some(agent) = self.boxes.get_mut(&id) else { return };
        match &mut agent.waiting {
            Some(waiting) => write(waiting),
            None => self.write_now(id, write),
        }
    }

    pub(super) fn expect(&mut self, to: BoxId, editors_id: Option<Id>, purpose: Purpose) -> u64 {
        let number = self.number();
        self.sent.insert(number, Sent { to, editors_id, purpose });
        number
    }

    pub(super) fn request(
        &mut self,
        to: BoxId,
        editors_id: Option<Id>,
        purpose: Purpose,
        method: &str,
        params: &Value,
    ) {
        let number = self.expect(to, editors_id, purpose);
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
            .map(|editors_id| Id::from(self.expect(to, Some(editors_id.clone()), purpose)));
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
            self.sent.retain(|_, sent| sent.to != id);
            self.effects.push_back(Effect::StopBox(id));
        }
    }

    fn is_unused(&self, id: BoxId) -> bool {
        self.has_had_session
            && !self.handshake.is_awaited()
            && self.sessions.values().all(|session| session.in_box() != Some(id))
            && self.sent.values().all(|sent| sent.to != id || sent.editors_id.is_none())
    }
}
