//! Opening, listing and ending sessions. A session belongs to one workspace for life.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::from_editor::Deferred;
use super::history::Replay;
use super::modes::Mode;
use super::options::Setting;
use super::screen::{self, remove};
use super::turns::Turn;
use super::updates::Thread;
use super::{BoxId, BoxSpec, Effect, Host, Purpose, Relay, SessionKey};
use crate::acp::messages::{ListSessionsResponse, ListedSession, to_json};
use crate::base::config::Policy;
use crate::base::fork_name::ForkName;
use crate::base::jsonrpc::{Id, Message, RpcError};
use crate::base::store::SessionRecord;
use crate::base::text;
use crate::workspace::WorkspaceRoots;

const MAX_NAME_BYTES: usize = 256;
const PAGE_SIZE: u32 = 100;

#[derive(Debug)]
pub(super) struct Session {
    /// The editor's id for the session. Empty until the agent has named a new session.
    pub name: String,
    pub agents_name: String,
    pub cwd: String,
    pub title: Option<String>,
    pub place: WorkspaceRoots,
    /// While the session moves into or out of a fork: where it was, in case the move fails.
    pub fork_before: Option<Option<ForkName>>,
    pub policy: Policy,
    pub mode: Mode,
    pub attachment: Attachment,
    /// The editor's parameters, to open it again in another box.
    pub opened_with: Value,
    pub settings: BTreeMap<String, Setting>,
    /// Whether the agent has had a prompt in this session, and so may have saved it.
    pub has_history: bool,
    pub deferred: Deferred,
    pub turn: Option<Turn>,
    /// What the agent is told along with the next prompt.
    pub notes: Vec<String>,
    pub thread: Thread,
    pub replay: Replay,
    /// For a subagent, the session that the user has opened.
    pub root: Option<SessionKey>,
    /// The editor's id for the session that this one is to be a fork of, until the agent has made it.
    pub source: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Attachment {
    Opening(BoxId),
    Live(BoxId),
    /// The session is moving to this box. The history that the agent replays meanwhile is dropped,
    /// since the editor shows it already.
    Restoring(BoxId),
    /// Its box has ended. The next request finds another.
    Detached,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Opening {
    New,
    Load,
    Resume,
    Fork,
}

impl Opening {
    pub fn of(method: &str) -> Option<Self> {
        [Self::New, Self::Load, Self::Resume, Self::Fork]
            .into_iter()
            .find(|it| it.method() == method)
    }

    pub fn method(self) -> &'static str {
        match self {
            Self::New => "session/new",
            Self::Load => "session/load",
            Self::Resume => "session/resume",
            Self::Fork => "session/fork",
        }
    }
}

impl Session {
    pub fn new(cwd: String, place: WorkspaceRoots, policy: Policy) -> Self {
        Self {
            name: String::new(),
            agents_name: String::new(),
            cwd,
            title: None,
            place,
            fork_before: None,
            policy,
            mode: Mode::default(),
            attachment: Attachment::Detached,
            opened_with: Value::Null,
            settings: BTreeMap::new(),
            has_history: false,
            deferred: Deferred::default(),
            turn: None,
            notes: Vec::new(),
            thread: Thread::default(),
            replay: Replay::default(),
            root: None,
            source: None,
        }
    }

    pub fn in_box(&self) -> Option<BoxId> {
        match self.attachment {
            Attachment::Opening(id) | Attachment::Live(id) | Attachment::Restoring(id) => Some(id),
            Attachment::Detached => None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.turn.is_none() && self.deferred.bytes() == 0
    }

    /// The open turn, unless it is being cancelled.
    pub fn active_turn(&self) -> Option<&Turn> {
        self.turn.as_ref().filter(|turn| !turn.is_cancelled)
    }

    pub fn spec(&self) -> BoxSpec {
        BoxSpec::new(self.place.clone(), self.policy)
    }

    pub fn record(&self) -> SessionRecord {
        SessionRecord {
            id: self.name.clone(),
            agents_id: self.agents_name.clone(),
            workspace: self.place.root.clone(),
            cwd: self.cwd.clone(),
            additional_directories: Vec::deserialize(&self.opened_with["additionalDirectories"])
                .unwrap_or_default(),
            fork: self.place.fork.clone(),
            is_used: self.has_history && !self.name.is_empty(),
            policy: self.policy,
            title: self.title.clone(),
            updated: jiff::Timestamp::UNIX_EPOCH,
        }
    }
}

impl<H: Host> Relay<H> {
    pub(super) fn open(&mut self, id: &Id, opening: Opening, params: Value) {
        let mut session = match self.session_from(opening, params) {
            Ok(session) => session,
            Err(error) => return self.answer(id, Err(error)),
        };
        let to = self.box_for(session.spec());
        session.attachment = Attachment::Opening(to);
        // A session that is loaded while open keeps its key, and with that its grants at the gate.
        let earlier = self.sessions.named(&session.name);
        session.settings = earlier.map(|(_, earlier)| earlier.settings.clone()).unwrap_or_default();
        let key =
            earlier.map(|(key, _)| key).unwrap_or_else(|| SessionKey(self.pending.next_number()));
        if let Some(earlier) = self.sessions.insert(key, session) {
            self.unbind(key, earlier.in_box());
        }
        self.has_had_session = true;
        self.send_opening(key, opening, Some(id.clone()));
    }

    fn session_from(&self, opening: Opening, mut params: Value) -> Result<Session, RpcError> {
        let invalid = RpcError::invalid_params;
        let cwd = params["cwd"].as_str().ok_or_else(|| invalid("cwd is missing"))?.to_owned();
        let extra: Option<Vec<PathBuf>> =
            Deserialize::deserialize(&params["additionalDirectories"])
                .map_err(|_| invalid("additionalDirectories is a list of paths"))?;
        let (mut place, policy) = self.host.locate(Path::new(&cwd), &extra.unwrap_or_default())?;

        let name = match opening {
            Opening::New => remove(&mut params, "/_meta/boxgate", "sessionId"),
            Opening::Load | Opening::Resume | Opening::Fork => {
                Some(remove(&mut params, "", "sessionId").unwrap_or_default())
            }
        };
        let bad_name = || invalid("sessionId is a string of 1 to 256 bytes");
        let name = name.map(|name| checked_name(&name).ok_or_else(bad_name)).transpose()?;
        let open = name.as_ref().and_then(|name| Some(self.sessions.named(name)?.1));
        if open.is_some_and(|open| {
            opening == Opening::New
                || open.root.is_some()
                || !open.is_idle() && opening != Opening::Fork
                || matches!(open.attachment, Attachment::Opening(_) | Attachment::Restoring(_))
        }) {
            return Err(invalid("a session with this id is open and in use"));
        }
        let stored =
            || self.host.stored_session(name.as_ref().filter(|_| opening != Opening::New)?);
        let known = open.map(Session::record).or_else(stored);
        if let Some(known) = known.as_ref().filter(|known| known.workspace != place.root) {
            let workspace = text::path(&known.workspace);
            return Err(RpcError::invalid_params(format!("this session belongs to {workspace}")));
        }
        place.fork = known.as_ref().and_then(|known| known.fork.clone()).or(place.fork);
        // A stored session gets its last policy back only if the settings are not stricter.
        let policy = open
            .map(|open| open.policy)
            .or(known.as_ref().map(|known| known.policy.min(policy)))
            .unwrap_or(policy);
        let (name, is_fork) = (name.unwrap_or_default(), opening == Opening::Fork);
        let is_replayed = is_fork || opening == Opening::Load;
        Ok(Session {
            // A fork goes by its source's name until the agent has given it one.
            agents_name: known.as_ref().map_or(&name, |known| &known.agents_id).clone(),
            replay: Replay::of(if is_replayed {
                self.host.kept_prompts(&name)
            } else {
                Vec::new()
            }),
            source: is_fork.then(|| name.clone()),
            name: if is_fork { String::new() } else { name },
            title: known.and_then(|known| known.title),
            opened_with: params,
            has_history: opening != Opening::New,
            ..Session::new(cwd, place, policy)
        })
    }

    /// Without an `editors_id`, the session is being moved to another box.
    pub(super) fn send_opening(
        &mut self,
        key: SessionKey,
        opening: Opening,
        editors_id: Option<Id>,
    ) {
        let Some((to, session)) = self.sessions.attached(key) else { return };
        let mut params = session.opened_with.clone();
        // Only the fork itself takes a cursor, and no later move to another box.
        remove(&mut session.opened_with, "", "cursorId");
        let editors = params["mcpServers"].as_array().cloned().unwrap_or_default();
        let (servers, notices) = self.host.mcp_servers(to, &session.place.root, editors);
        params["mcpServers"] = json!(servers);
        if editors_id.is_some() {
            for notice in notices {
                session.thread.queue_notice(notice);
            }
        }
        if opening != Opening::New {
            params["sessionId"] = json!(session.agents_name);
        }
        if matches!(opening, Opening::Load | Opening::Resume) {
            self.bind(key);
        }
        let purpose = match editors_id {
            Some(_) => Purpose::Open(key),
            None => Purpose::Restore(key, opening),
        };
        self.request(to, editors_id, purpose, opening.method(), &params);
    }

    pub(super) fn finish_opening(
        &mut self,
        key: SessionKey,
        editors_id: &Id,
        outcome: Result<Value, RpcError>,
    ) {
        self.release_users_message(key);
        let result = outcome.and_then(|result| self.accept_opened(key, result));
        let error = result.as_ref().err().cloned();
        self.answer(editors_id, result);
        match error {
            Some(error) => self.discard_session(key, &error),
            None => self.go_live(key),
        }
    }

    /// Records the agent's id for a new session, and returns the result as the editor gets it.
    pub(super) fn accept_opened(
        &mut self,
        key: SessionKey,
        mut result: Value,
    ) -> Result<Value, RpcError> {
        if !result.is_object() {
            result = json!({});
        }
        let session = self.sessions.get(key).ok_or_else(RpcError::cancelled)?;
        let is_new = !self.is_bound(key);
        let (mut name, mut agents_name) = (session.name.clone(), session.agents_name.clone());
        if is_new {
            agents_name = checked_name(&result["sessionId"]).ok_or_else(|| {
                RpcError::internal("boxgate: the agent gave the session no usable id")
            })?;
            if name.is_empty() {
                name = self.free_name(&agents_name, &session.place.root);
            }
        }
        screen::all_text(&mut result);
        if is_new || result.get("sessionId").is_some() {
            result["sessionId"] = json!(name);
        }
        if let Some(session) = self.sessions.get_mut(key) {
            let source = session.source.take();
            self.effects.extend(source.map(|source| Effect::CopyPrompts(source, name.clone())));
            (session.name, session.agents_name) = (name, agents_name);
            if let Attachment::Opening(id) = session.attachment {
                session.mode = Mode::start(self.host.modes(id), &result);
                session.make_options(&mut result);
            }
            session.add_own_options(&mut result);
        }
        self.bind(key);
        Ok(result)
    }

    /// Two agents can pick the same id, by chance or to take over a thread. The second gets a
    /// suffix.
    pub(super) fn free_name(&self, wanted: &str, workspace: &Path) -> String {
        let is_free = |name: &String| {
            self.sessions.named(name).is_none()
                && self.host.stored_session(name).is_none_or(|known| known.workspace == workspace)
        };
        let suffixed = (2..).map(|number| format!("{wanted}~{number}"));
        std::iter::once(wanted.to_owned()).chain(suffixed).find(is_free).unwrap_or_default()
    }

    pub(super) fn go_live(&mut self, key: SessionKey) {
        let Some((id, session)) = self.sessions.attached(key) else { return };
        let was_opening = matches!(session.attachment, Attachment::Opening(_));
        (session.attachment, session.fork_before) = (Attachment::Live(id), None);
        self.effects.push_back(Effect::SaveSession(session.record()));
        self.attach_subagents(key, id);
        if was_opening {
            self.announce_commands(key);
        }
        self.release_early_updates(id);
        self.show_queued_notices(key);
        self.stop_unused_soon();
        self.send_deferred(key);
    }

    /// Lets the agent in the session's box name this session in its messages.
    pub(super) fn bind(&mut self, key: SessionKey) {
        if let Some(session) = self.sessions.get(key)
            && let Some(agent) = session.in_box().and_then(|id| self.boxes.get_mut(&id))
        {
            agent.sessions.insert(session.agents_name.clone(), key);
        }
    }

    fn is_bound(&self, key: SessionKey) -> bool {
        let agent = self.sessions.get(key).and_then(|session| self.boxes.get(&session.in_box()?));
        agent.is_some_and(|agent| agent.sessions.values().any(|bound| *bound == key))
    }

    pub(super) fn unbind(&mut self, key: SessionKey, from: Option<BoxId>) {
        self.end_subagents(key);
        if let Some(agent) = from.and_then(|id| self.boxes.get_mut(&id)) {
            agent.sessions.retain(|_, bound| *bound != key);
        }
    }

    pub(super) fn close_session(&mut self, key: SessionKey) {
        self.discard_session(key, &RpcError::not_found("the session was closed"));
    }

    pub(super) fn discard_session(&mut self, key: SessionKey, error: &RpcError) {
        self.end_turn(key, Err(error.clone()));
        self.cancel_calls(key);
        let Some(session) = self.sessions.remove(key) else { return };
        self.unbind(key, session.in_box());
        self.refuse_deferred(session.deferred, error);
        self.effects.push_back(Effect::SessionEnded(key));
        self.stop_unused_soon();
    }

    /// A thread from the list can be deleted or renamed without being open.
    pub(super) fn route_to_closed_session(&mut self, name: &str, message: &Message) {
        let needs_open =
            ["session/prompt", "session/set_mode", "session/set_config_option", "session/close"]
                .contains(&message.method());
        let may_be_closed = !needs_open && message.request_id().is_some();
        let known = self.host.stored_session(name).filter(|_| may_be_closed);
        let is_deletion = message.method() == "session/delete";
        let purpose =
            if is_deletion { Purpose::DeleteClosed(name.to_owned()) } else { Purpose::of(message) };
        let located =
            known.as_ref().and_then(|known| self.host.locate(Path::new(&known.cwd), &[]).ok());
        let to = match located {
            Some((place, policy)) => self.box_for(BoxSpec::new(place, policy)),
            None if is_deletion => self.any_box(),
            None => {
                return self
                    .refuse(message, RpcError::not_found("there is no open session with this id"));
            }
        };
        self.forward(to, message, known.as_ref().map(|known| known.agents_id.as_str()), purpose);
    }

    /// An agent need not announce a title that the editor has set.
    pub(super) fn rename_session(&mut self, name: &str, title: &str) {
        let title = Some(title.trim().chars().take(200).collect());
        let open = self.sessions.named(name).map(|(key, _)| key);
        let record = match open.and_then(|key| self.sessions.get_mut(key)) {
            Some(session) => {
                session.title = title;
                Some(session.record())
            }
            None => self.host.stored_session(name).map(|known| SessionRecord { title, ..known }),
        };
        self.effects.extend(record.map(Effect::SaveSession));
    }

    pub(super) fn list_sessions(&self, params: &Value) -> Result<Value, RpcError> {
        let skip = params["cursor"].as_str().map_or(Ok(0), str::parse::<u32>);
        let skip = skip.map_err(|_| RpcError::invalid_params("this cursor is not from boxgate"))?;
        let records = self.host.list(params["cwd"].as_str(), skip, PAGE_SIZE + 1)?;
        let sessions = records.iter().take(PAGE_SIZE as usize).map(|record| ListedSession {
            session_id: &record.id,
            cwd: &record.cwd,
            additional_directories: &record.additional_directories,
            title: record.title.as_deref(),
            updated_at: record.updated,
        });
        let has_more = records.len() > PAGE_SIZE as usize;
        let next_cursor = has_more.then(|| skip.saturating_add(PAGE_SIZE).to_string());
        Ok(to_json(ListSessionsResponse { sessions: sessions.collect(), next_cursor }))
    }
}

pub(super) fn checked_name(name: &Value) -> Option<String> {
    name.as_str().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())).map(str::to_owned)
}
