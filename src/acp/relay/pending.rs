//! The requests that have no response yet, in all three directions.
//!
//! Whoever takes a request out of these tables owes its response. An entry can be taken only once,
//! so no request is answered twice, and a late response finds nothing.

use std::collections::BTreeMap;

use serde_json::Value;

use super::cards::FrozenCard;
use super::options::Setting;
use super::sessions::Opening;
use super::{BoxId, CallId, EditorRequestId, Service, SessionKey};
use crate::base::jsonrpc::{Id, Message};
use crate::gate::Dialog;

#[derive(Default)]
pub(super) struct Pending {
    last_number: u64,
    to_agents: BTreeMap<u64, AgentRequest>,
    calls: BTreeMap<CallId, OpenCall>,
    to_editor: BTreeMap<EditorRequestId, EditorRequest>,
}

/// A request that was sent to an agent.
pub(super) struct AgentRequest {
    pub to: BoxId,
    /// The id under which the editor awaits the response. `None` if the request is boxgate's own.
    pub editors_id: Option<Id>,
    pub purpose: Purpose,
}

/// What the relay has to do with an agent's response.
pub(super) enum Purpose {
    Handshake,
    Open(SessionKey),
    /// Opens a session again in the box that it moves to.
    Restore(SessionKey, Opening),
    /// Repeats a setting in that box. The list has those still to be sent, in reverse order.
    Reconfigure(SessionKey, Vec<Setting>),
    Prompt(SessionKey),
    /// If the agent accepts the setting, it is sent again in each later box of the session.
    Configure(SessionKey, Setting),
    /// Adds these notes to the running turn.
    Steer(SessionKey, Vec<String>),
    Authenticate(Value),
    Reauthenticate,
    Close(SessionKey),
    Delete(SessionKey),
    /// The deletion of a session that is not open.
    DeleteClosed(String),
    /// The editor's id for a session that need not be open, and its new title.
    Rename(String, String),
    /// The answer is for the user to read, so its text is screened.
    Report,
    Other,
}

impl Purpose {
    /// For the editor's requests that change nothing about an open session.
    pub fn of(message: &Message) -> Self {
        let params = || message.params();
        match (message.method(), message.session.as_deref()) {
            ("session/set_title", Some(name)) if let Some(title) = params()["title"].as_str() => {
                Self::Rename(name.to_owned(), title.to_owned())
            }
            ("auth/status" | "quota/status" | "session/status", _) => Self::Report,
            _ => Self::Other,
        }
    }
}

/// An agent's request that the server is carrying out.
pub(super) struct OpenCall {
    pub from: BoxId,
    pub agents_id: Id,
    pub session: SessionKey,
    pub service: Service,
    /// About how many bytes its parameters take in memory.
    pub weight: usize,
}

/// A request of boxgate's own to the editor.
pub(super) struct EditorRequest {
    pub session: SessionKey,
    /// The agent's request that caused this one, if any.
    pub call: Option<CallId>,
    /// If the request shows a dialog, its title and options.
    pub dialog: Option<Dialog>,
    /// The agent's card, if the dialog sits on one.
    pub card: Option<FrozenCard>,
}

impl Pending {
    /// Requests, boxes, sessions and turns all take their ids from this one sequence.
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Returns the id under which to send the request.
    pub fn add_agent_request(
        &mut self,
        to: BoxId,
        editors_id: Option<Id>,
        purpose: Purpose,
    ) -> u64 {
        let number = self.next_number();
        self.to_agents.insert(number, AgentRequest { to, editors_id, purpose });
        number
    }

    pub fn agent_requests(&self) -> impl Iterator<Item = (u64, &AgentRequest)> {
        self.to_agents.iter().map(|(number, request)| (*number, request))
    }

    /// A box can answer only the requests that were sent to it.
    pub fn take_agent_request(&mut self, from: BoxId, id: &Id) -> Option<AgentRequest> {
        let number = id.number()?;
        (self.to_agents.get(&number)?.to == from).then(|| self.to_agents.remove(&number))?
    }

    pub fn take_agent_requests(
        &mut self,
        filter: impl Fn(&AgentRequest) -> bool,
    ) -> Vec<AgentRequest> {
        let taken = self.to_agents.extract_if(.., |_, request| filter(request));
        taken.map(|(_, request)| request).collect()
    }

    pub fn add_call(&mut self, call: OpenCall) -> CallId {
        let id = CallId(self.next_number());
        self.calls.insert(id, call);
        id
    }

    pub fn call(&self, id: CallId) -> Option<&OpenCall> {
        self.calls.get(&id)
    }

    pub fn calls(&self) -> impl Iterator<Item = (CallId, &OpenCall)> + Clone {
        self.calls.iter().map(|(id, call)| (*id, call))
    }

    pub fn take_call(&mut self, id: CallId) -> Option<OpenCall> {
        self.calls.remove(&id)
    }

    pub fn add_editor_request(&mut self, request: EditorRequest) -> EditorRequestId {
        let id = EditorRequestId(self.next_number());
        self.to_editor.insert(id, request);
        id
    }

    pub fn editor_requests(&self) -> impl Iterator<Item = (EditorRequestId, &EditorRequest)> {
        self.to_editor.iter().map(|(id, request)| (*id, request))
    }

    pub fn frozen_card(&mut self, session: SessionKey, id: &Value) -> Option<&mut FrozenCard> {
        let of_session = self.to_editor.values_mut().filter(|it| it.session == session);
        of_session.filter_map(|it| it.card.as_mut()).find(|card| *id == card.id)
    }

    pub fn take_editor_request(&mut self, id: &Id) -> Option<(EditorRequestId, EditorRequest)> {
        self.to_editor.remove_entry(&EditorRequestId(id.number()?))
    }

    pub fn take_editor_requests(
        &mut self,
        filter: impl Fn(&EditorRequest) -> bool,
    ) -> Vec<(EditorRequestId, EditorRequest)> {
        self.to_editor.extract_if(.., |_, request| filter(request)).collect()
    }
}
