//! Routes ACP between one editor and any number of boxes.
//!
//! There is no I/O and no clock here. `handle_*` takes input, bytes collect in one `Outgoing` per
//! peer, and `poll_effect` yields everything else. The relay answers no request of an agent by
//! passing it on: each becomes a `Call` that the server carries out behind the gate.

mod boxes;
mod calls;
mod dialogs;
mod from_agent;
mod from_editor;
mod handshake;
#[cfg(any(test, fuzzing))]
mod inspect;
mod moves;
mod options;
mod screen;
mod sessions;
mod to_box;
mod turns;
mod updates;

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use calls::{Call, Service};
pub use dialogs::Audience;
pub use handshake::Editor;
use serde_json::Value;
pub use turns::{OwnCommand, Preparation};

use crate::base::config::Policy;
use crate::base::error::{Error, Result};
use crate::base::jsonrpc::{ChunkTemplate, Id, Outgoing, RpcError};
use crate::base::store::SessionRecord;
use crate::gate::Reply;
use crate::workspace::Place;

macro_rules! ids {
    ($($name:ident),*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);
    )*};
}
ids!(BoxId, SessionKey, TurnId, CallId, AskId);

/// Every tool call and terminal of boxgate's own starts with this, and none of an agent's may.
pub const OWN_ID_PREFIX: &str = "boxgate-";

/// Starts each notice of boxgate's own, and no chunk of an agent's.
pub const NOTICE_START: &str = "\n\n**boxgate:**";

/// What the relay has to look up before it can pass a message on. The answers come at once, so
/// messages stay in order.
pub trait Surroundings {
    /// The workspace for a session's directories, and the policy that it starts with.
    fn locate(&self, cwd: &Path, extra: &[PathBuf]) -> Result<(Place, Policy)>;
    fn sight(&self, of: BoxId, path: &Path) -> Sight;
    /// The editor's MCP servers as this box may have them, and what to tell the user about that.
    fn mcp_servers(&self, of: (BoxId, &Path), servers: Vec<Value>) -> (Vec<Value>, Vec<String>);
    /// Whether the user has signed in or out since this box started.
    fn has_old_login(&self, _of: BoxId) -> bool {
        false
    }
    /// What this box's agent is told along with each prompt.
    fn briefings(&self, _of: BoxId) -> Vec<String> {
        Vec::new()
    }
    /// Whether this box has changes to protected files that the user has yet to see.
    fn holds_changes(&self, _of: BoxId) -> bool {
        false
    }
    /// Whether the server may have something to ask or to say before a turn in this box ends.
    fn needs_review(&self, of: BoxId) -> bool {
        self.holds_changes(of)
    }
    fn recall(&self, session: &str) -> Option<SessionRecord>;
    fn list(&self, cwd: Option<&str>, skip: u32, limit: u32) -> Result<Vec<SessionRecord>>;
}

/// How a path of the host stands to a box.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sight {
    Visible,
    Hidden,
    Outside,
}

/// Sessions share a box when these agree.
#[derive(Debug, Clone, PartialEq)]
pub struct BoxSpec {
    pub place: Option<Place>,
    pub writable: bool,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// The delay is the back-off after crashes.
    StartBox {
        id: BoxId,
        spec: BoxSpec,
        delay: Duration,
    },
    StopBox(BoxId),
    /// Answer with `handle_box_ended`, adding what the box last printed.
    Abandon(BoxId, Error),
    /// This box's `Outgoing` has something in it.
    Flush(BoxId),
    /// Answer with `handle_caught_up`, once `Surroundings::sight` knows all that the host has done.
    CatchUp(BoxId),
    Wake(Timer, Duration),
    /// Answer with `handle_turn_prepared`.
    PrepareTurn {
        turn: TurnId,
        session: SessionKey,
        command: Option<OwnCommand>,
        first_words: String,
    },
    /// The agent has answered, and its box holds changes. Answer with `handle_turn_reviewed`.
    ReviewTurn {
        turn: TurnId,
        session: SessionKey,
    },
    TurnEnded {
        turn: TurnId,
        session: SessionKey,
        in_box: BoxId,
    },
    /// Answer with `handle_call_finished`.
    Serve(Call),
    Replied(AskId, Reply),
    SessionEnded(SessionKey),
    /// The server sets the time.
    Remember(SessionRecord),
    Forget(String),
    /// The editor has sent `logout`, and the login is not the agent's to delete.
    SignOut,
    /// What an agent printed on stdout that is no message.
    Stray(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Timer {
    Handshake(BoxId),
    Idle(BoxId),
    Cancellation(SessionKey, TurnId),
}

/// A request that an agent has yet to answer.
#[derive(Debug)]
struct Sent {
    to: BoxId,
    /// Absent where boxgate asks for itself.
    editors_id: Option<Id>,
    purpose: Purpose,
}

#[derive(Debug)]
enum Purpose {
    Handshake,
    Open(SessionKey),
    Restore(SessionKey, moves::Step),
    Prompt(SessionKey),
    /// Replayed in the next box if it succeeds.
    Configure(SessionKey, options::Setting),
    Authenticate(Value),
    Reauthenticate,
    End(SessionKey, sessions::Ending),
    /// The deletion of a session that is not open.
    Forget(String),
    Other,
}

/// What the server needs to know to act for a session.
#[derive(Debug, Clone)]
pub struct SessionFacts {
    pub name: String,
    pub cwd: PathBuf,
    pub policy: Policy,
    pub in_box: BoxId,
}

pub struct Relay<S> {
    surroundings: S,
    pub to_editor: Outgoing,
    template: ChunkTemplate,
    effects: VecDeque<Effect>,
    last_number: u64,
    handshake: handshake::Handshake,
    /// Where requests without a session go.
    lobby: BoxSpec,
    boxes: BTreeMap<BoxId, boxes::AgentBox>,
    crashes: BTreeMap<Option<PathBuf>, u32>,
    sessions: BTreeMap<SessionKey, sessions::Session>,
    names: BTreeMap<String, SessionKey>,
    sent: BTreeMap<u64, Sent>,
    calls: BTreeMap<CallId, calls::OpenCall>,
    asks: BTreeMap<AskId, dialogs::Ask>,
    has_had_session: bool,
    editor_has_closed: bool,
}

impl<S: Surroundings> Relay<S> {
    /// Starts the box for `directory` at once, since the first session nearly always wants it.
    pub fn new(surroundings: S, directory: &Path, auth_methods: Vec<Value>) -> Self {
        let lobby = match surroundings.locate(directory, &[]) {
            Ok((place, policy)) => BoxSpec { place: Some(place), writable: policy != Policy::Plan },
            Err(_) => BoxSpec { place: None, writable: false },
        };
        let mut relay = Self {
            surroundings,
            to_editor: Outgoing::default(),
            template: ChunkTemplate::default(),
            effects: VecDeque::new(),
            last_number: 0,
            handshake: handshake::Handshake::new(auth_methods),
            lobby: lobby.clone(),
            boxes: BTreeMap::new(),
            crashes: BTreeMap::new(),
            sessions: BTreeMap::new(),
            names: BTreeMap::new(),
            sent: BTreeMap::new(),
            calls: BTreeMap::new(),
            asks: BTreeMap::new(),
            has_had_session: false,
            editor_has_closed: false,
        };
        relay.box_for(lobby);
        relay
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn handle_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Handshake(id) => self.give_up_on_handshake(id),
            Timer::Idle(id) => self.stop_if_unused(id),
            Timer::Cancellation(session, turn) => self.give_up_on_turn(session, turn),
        }
    }

    /// Requests that were already read still get their answers. Nobody is left to ask.
    pub fn handle_editor_closed(&mut self) {
        self.editor_has_closed = true;
        self.end_asks(|_| true, &Reply::Nobody("the editor has closed boxgate's input"));
    }

    pub fn is_done(&self) -> bool {
        self.editor_has_closed
            && !self.handshake.is_awaited()
            && self.sent.values().all(|sent| sent.editors_id.is_none())
            && self.sessions.values().all(sessions::Session::is_idle)
    }

    pub fn editor(&self) -> &Editor {
        &self.handshake.editor
    }

    pub fn session(&self, key: SessionKey) -> Option<SessionFacts> {
        let session = self.sessions.get(&key)?;
        Some(SessionFacts {
            name: session.name.clone(),
            cwd: session.cwd.clone().into(),
            policy: session.policy,
            in_box: session.in_box()?,
        })
    }

    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Editors render an error's text as Markdown, and it often quotes the box.
    fn answer(&mut self, id: &Id, outcome: Result<Value, RpcError>) {
        self.to_editor.respond(id, outcome.map_err(screen::error));
    }
}

fn box_failure(error: &Error) -> RpcError {
    RpcError { code: RpcError::INTERNAL, ..error.clone().into() }
}

#[cfg(test)]
mod tests;
