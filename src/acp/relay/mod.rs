//! Routes ACP between one editor and any number of boxes.
//!
//! There is no I/O and no clock here. The `handle_*` methods take input, the bytes for each peer
//! collect in its `Outgoing`, and `poll_effect` yields all else that has to be done. No request of
//! an agent is passed on to the editor: each becomes a `Call` that the server carries out behind
//! the gate.

mod attachments;
mod boxes;
mod calls;
mod cards;
mod dialogs;
mod forks;
mod from_agent;
mod from_editor;
mod handshake;
mod history;
#[cfg(any(test, fuzzing))]
mod inspect;
mod menus;
mod migration;
mod modes;
mod options;
mod pending;
mod protocol;
mod screen;
mod session_table;
mod sessions;
mod stops;
mod subagents;
mod to_box;
mod turns;
mod unowned;
mod updates;

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use attachments::{AttachedFile, Delivery, plain_name};
pub use calls::{Call, Service};
pub use dialogs::DialogOwner;
pub use handshake::EditorCapabilities;
pub use modes::KnownModes;
use pending::Purpose;
use serde_json::Value;
pub use stops::{Explanation, ToolEnd};
pub use turns::{ForkCommand, OwnCommand, Preparation};
pub use unowned::RequestQuestion;

use crate::base::config::{ModeAllows, Policy};
use crate::base::error::{Error, Result};
use crate::base::jsonrpc::{ChunkTemplate, Id, Outgoing, RpcError};
use crate::base::store::SessionRecord;
use crate::gate::Reply;
use crate::workspace::WorkspaceRoots;

macro_rules! ids {
    ($($name:ident),*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);
    )*};
}
ids!(BoxId, SessionKey, TurnId, CallId, EditorRequestId);

/// Starts the id of each tool call and terminal of boxgate's own. An agent may not use it.
pub const OWN_ID_PREFIX: &str = "boxgate-";

/// Starts each notice of boxgate's own. An agent's chunk that starts with it is reworded.
pub const NOTICE_START: &str = "\n\n**boxgate:**";

const EDITOR_CLOSED: Reply = Reply::Nobody("the editor has closed boxgate's input");

/// What the relay has to look up before it can pass a message on. These are plain calls and not
/// effects, so that messages stay in order.
pub trait Host {
    /// The workspace for a session's directories, and the policy that it starts with.
    fn locate(&self, cwd: &Path, extra: &[PathBuf]) -> Result<(WorkspaceRoots, Policy)>;
    fn visibility(&self, of: BoxId, path: &Path) -> Visibility;
    /// The editor's MCP servers as this box may have them, and what to tell the user about that.
    fn mcp_servers(&self, of: BoxId, root: &Path, list: Vec<Value>) -> (Vec<Value>, Vec<String>);
    fn modes(&self, _of: BoxId) -> KnownModes {
        KnownModes::default()
    }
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
    /// What is new to say about the things that this box has been refused.
    fn explain(&self, _of: BoxId, _end: &ToolEnd) -> Explanation {
        Explanation::default()
    }
    /// The stored record of a session, which need not be open.
    fn stored_session(&self, session: &str) -> Option<SessionRecord>;
    /// What `Effect::SavePrompt` has kept of a session, oldest first.
    fn kept_prompts(&self, _session: &str) -> Vec<String> {
        Vec::new()
    }
    fn list(&self, cwd: Option<&str>, skip: u32, limit: u32) -> Result<Vec<SessionRecord>>;
}

/// Whether a box can see a path of the host.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Visibility {
    Visible,
    /// The box has a fork's version. A link would lead to the project's, and the editor must not open
    /// the fork's, whose settings and hooks are the box's.
    InFork,
    Hidden,
    Outside,
}

/// Sessions with equal specs share a box.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct BoxSpec {
    pub place: Option<WorkspaceRoots>,
    pub writable: bool,
}

impl BoxSpec {
    fn new(place: WorkspaceRoots, policy: Policy) -> Self {
        Self { place: Some(place), writable: policy != Policy::Plan }
    }
}

/// Work that the relay leaves to the server.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Start this box after a delay, which is the back-off after crashes.
    StartBox(BoxId, BoxSpec, Duration),
    StopBox(BoxId),
    /// End this box for this reason. Answer with `handle_box_ended`, adding what it last printed.
    FailBox(BoxId, Error),
    /// This box's `Outgoing` has something in it.
    Flush(BoxId),
    /// Answer with `handle_caught_up`, once `Host::visibility` reflects the host's latest changes.
    CatchUp(BoxId),
    Wake(Timer, Duration),
    /// The string is the prompt's first words. Answer with `handle_turn_prepared`.
    PrepareTurn(SessionKey, TurnId, Option<OwnCommand>, String),
    /// The agent has answered, but its changes need a review. Answer with `handle_turn_reviewed`.
    ReviewTurn(SessionKey, TurnId),
    TurnEnded(SessionKey, TurnId, BoxId),
    /// Answer with `handle_call_finished`.
    Serve(Call),
    /// Answer with `handle_question_finished`.
    ServeQuestion(RequestQuestion),
    Replied(EditorRequestId, Reply),
    SessionEnded(SessionKey),
    /// The server fills in the record's time.
    SaveSession(SessionRecord),
    DeleteSession(String),
    /// A session's id, and a prompt's blocks as JSON.
    SavePrompt(String, String),
    /// The ids of a session and of its new fork.
    CopyPrompts(String, String),
    /// The editor has sent `logout`. The login is kept on the host, where no agent can delete it.
    SignOut,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Timer {
    Handshake(BoxId),
    Idle(BoxId),
    Cancellation(SessionKey, TurnId),
    /// The number names a pause between tool calls.
    Steering(SessionKey, u64),
}

/// What the server needs to know to act for a session.
#[derive(Debug, Clone)]
pub struct SessionInfo {
    pub name: String,
    pub cwd: PathBuf,
    pub place: WorkspaceRoots,
    pub policy: Policy,
    pub mode: ModeAllows,
    pub in_box: BoxId,
}

pub struct Relay<H> {
    host: H,
    pub to_editor: Outgoing,
    template: ChunkTemplate,
    effects: VecDeque<Effect>,
    handshake: handshake::Handshake,
    /// The box to start for a request that names no session.
    default_spec: BoxSpec,
    boxes: BTreeMap<BoxId, boxes::AgentBox>,
    /// How many boxes of each workspace have ended since a prompt was last answered there.
    crashes: BTreeMap<Option<PathBuf>, u32>,
    sessions: session_table::SessionTable,
    pending: pending::Pending,
    unowned: unowned::Unowned,
    has_had_session: bool,
    editor_has_closed: bool,
}

impl<H: Host> Relay<H> {
    /// Starts the box for `directory` at once, since the first session nearly always wants it.
    pub fn new(host: H, directory: &Path, auth_methods: Vec<Value>) -> Self {
        let default_spec = match host.locate(directory, &[]) {
            Ok((place, policy)) => BoxSpec::new(place, policy),
            Err(_) => BoxSpec { place: None, writable: false },
        };
        let mut relay = Self {
            host,
            to_editor: Outgoing::default(),
            template: ChunkTemplate::default(),
            effects: VecDeque::new(),
            handshake: handshake::Handshake::new(auth_methods),
            default_spec: default_spec.clone(),
            boxes: BTreeMap::new(),
            crashes: BTreeMap::new(),
            sessions: Default::default(),
            pending: Default::default(),
            unowned: Default::default(),
            has_had_session: false,
            editor_has_closed: false,
        };
        relay.box_for(default_spec);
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
            Timer::Steering(session, pause) => self.steer(session, pause),
        }
    }

    /// Requests that were already read still get their answers, but no dialog can be shown any
    /// more.
    pub fn handle_editor_closed(&mut self) {
        self.editor_has_closed = true;
        self.end_editor_requests(|_| true, &EDITOR_CLOSED);
        self.withdraw_unowned();
    }

    pub fn is_done(&self) -> bool {
        self.editor_has_closed
            && !self.handshake.is_awaited()
            && self.pending.agent_requests().all(|(_, request)| request.editors_id.is_none())
            && self.sessions.iter().all(|(_, session)| session.is_idle())
    }

    pub fn editor(&self) -> &EditorCapabilities {
        &self.handshake.editor
    }

    pub fn session(&self, key: SessionKey) -> Option<SessionInfo> {
        let session = self.sessions.get(key)?;
        Some(SessionInfo {
            name: session.name.clone(),
            cwd: session.cwd.clone().into(),
            place: session.place.clone(),
            policy: session.policy,
            mode: session.mode.allows(),
            in_box: session.in_box()?,
        })
    }

    /// Responds to the editor. An error is screened, because editors render it as Markdown and it
    /// often quotes the box.
    fn answer(&mut self, id: &Id, outcome: Result<Value, RpcError>) {
        self.to_editor.respond(id, outcome.map_err(screen::error));
    }
}

fn is_own_id(id: &Value) -> bool {
    id.as_str().is_some_and(|id| id.starts_with(OWN_ID_PREFIX))
}

fn box_failure(error: &Error) -> RpcError {
    RpcError { code: RpcError::INTERNAL, ..error.clone().into() }
}

#[cfg(test)]
mod tests;
