//! Opening, listing and ending sessions. A session belongs to one workspace for life.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::from_editor::Held;
use super::options::Setting;
use super::screen::{self, remove};
use super::turns::Turn;
use super::updates::Thread;
use super::{BoxId, BoxSpec, Effect, Purpose, Relay, SessionKey, Surroundings};
use crate::base::config::Policy;
use crate::base::jsonrpc::{Id, Message, RpcError};
use crate::base::store::SessionRecord;
use crate::workspace::Place;

const MAX_NAME_BYTES: usize = 256;
const PAGE: u32 = 100;

#[derive(Debug)]
pub(super) struct Session {
    /// What the editor calls it. Empty until a new session's agent has named it.
    pub name: String,
    pub agents_name: String,
    pub cwd: String,
    pub title: Option<String>,
    pub place: Place,
    pub policy: Policy,
    pub attachment: Attachment,
    /// The editor's parameters, to open it again in another box.
    pub opened_with: Value,
    pub settings: BTreeMap<String, Setting>,
    pub has_history: bool,
    pub held: Held,
    pub turn: Option<Turn>,
    /// What the agent is told along with the next prompt.
    pub notes: Vec<String>,
    pub thread: Thread,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Attachment {
    Opening(BoxId),
    Live(BoxId),
    /// What the agent replays meanwhile, the editor has already shown.
    Restoring(BoxId),
    /// Its box has ended. The next request finds another.
    Detached,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Opening {
    New,
    Load,
    Resume,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Close,
    Delete,
}

impl Opening {
    pub fn method(self) -> &'static str {
        match self {
            Self::New => "session/new",
            Self::Load => "session/load",
            Self::Resume => "session/resume",
        }
    }
}

impl Ending {
    pub fn of(method: &str) -> Option<Self> {
        match method {
            "session/close" => Some(Self::Close),
            "session/delete" => Some(Self::Delete),
            _ => None,
        }
    }
}

impl Session {
    pub fn in_box(&self) -> Option<BoxId> {
        match self.attachment {
            Attachment::Opening(id) | Attachment::Live(id) | Attachment::Restoring(id) => Some(id),
            Attachment::Detached => None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.turn.is_none() && self.held.bytes() == 0
    }

    pub fn spec(&self) -> BoxSpec {
        BoxSpec { place: Some(self.place.clone()), writable: self.policy != Policy::Plan }
    }

    pub fn remember(&self) -> Effect {
        Effect::Remember(SessionRecord {
            id: self.name.clone(),
            agents_id: self.agents_name.clone(),
            workspace: self.place.root.clone(),
            cwd: self.cwd.clone(),
            policy: self.policy,
            title: self.title.clone(),
            updated: jiff::Timestamp::UNIX_EPOCH,
        })
    }
}

impl<S: Surroundings> Relay<S> {
    pub(super) fn open(&mut self, id: &Id, opening: Opening, params: Value) {
        let mut session = match self.session_from(opening, params) {
            Ok(session) => session,
            Err(error) => return self.answer(id, Err(error)),
        };
        let to = self.box_for(session.spec());
        session.attachment = Attachment::Opening(to);
        // Loading an open session again keeps its place in the gate's memory.
        let key =
            self.names.get(&session.name).copied().unwrap_or_else(|| SessionKey(self.number()));
        if !session.name.is_empty() {
            self.names.insert(session.name.clone(), key);
        }
        if let Some(earlier) = self.sessions.insert(key, session) {
            self.unbind(key, earlier.in_box());
            self.sessions.entry(key).and_modify(|session| session.settings = earlier.settings);
        }
        self.has_had_session = true;
        self.send_opening(key, opening, Some(id.clone()), Purpose::Open(key));
    }

    fn session_from(&self, opening: Opening, mut params: Value) -> Result<Session, RpcError> {
        let cwd = params["cwd"]
            .as_str()
            .ok_or_else(|| RpcError::invalid_params("cwd is missing"))?
            .to_owned();
        let extra: Option<Vec<PathBuf>> =
            serde_json::from_value(params["additionalDirectories"].clone()).map_err(|_| {
                RpcError::invalid_params("additionalDirectories is a list of paths")
            })?;
        let (place, policy) =
            self.surroundings.locate(Path::new(&cwd), &extra.unwrap_or_default())?;

        let name = match opening {
            Opening::New => remove(&mut params, "/_meta/boxgate", "sessionId"),
            Opening::Load | Opening::Resume => {
                Some(remove(&mut params, "", "sessionId").unwrap_or_default())
            }
        };
        let name = name
            .map(|name| {
                checked_name(&name).ok_or_else(|| {
                    RpcError::invalid_params("sessionId is a string of 1 to 256 bytes")
                })
            })
            .transpose()?;
        let open = name.as_ref().and_then(|name| self.sessions.get(self.names.get(name)?));
        if open.is_some_and(|open| {
            opening == Opening::New
                || !open.is_idle()
                || matches!(open.attachment, Attachment::Opening(_) | Attachment::Restoring(_))
        }) {
            return Err(RpcError::invalid_params("a session with this id is open and in use"));
        }
        let known = match open.map(Session::remember) {
            Some(Effect::Remember(record)) => Some(record),
            _ => name
                .as_ref()
                .filter(|_| opening != Opening::New)
                .and_then(|name| self.surroundings.recall(name)),
        };
        if let Some(known) = known.as_ref().filter(|known| known.workspace != place.root) {
            return Err(RpcError::invalid_params(format!(
                "this session belongs to {}",
                crate::base::text::path(&known.workspace)
            )));
        }
        let name = name.unwrap_or_default();
        Ok(Session {
            agents_name: known
                .as_ref()
                .map_or_else(|| name.clone(), |known| known.agents_id.clone()),
            name,
            cwd,
            // A thread that was left in `auto` does not bring that back against stricter settings.
            policy: open
                .map(|open| open.policy)
                .or(known.as_ref().map(|known| known.policy.min(policy)))
                .unwrap_or(policy),
            title: known.and_then(|known| known.title),
            place,
            attachment: Attachment::Detached,
            opened_with: params,
            settings: BTreeMap::new(),
            has_history: opening != Opening::New,
            held: Held::default(),
            turn: None,
            notes: Vec::new(),
            thread: Thread::default(),
        })
    }

    pub(super) fn send_opening(
        &mut self,
        key: SessionKey,
        opening: Opening,
        editors_id: Option<Id>,
        purpose: Purpose,
    ) {
        let Some((to, session)) =
            self.sessions.get_mut(&key).and_then(|session| Some((session.in_box()?, session)))
        else {
            return;
        };
        let mut params = session.opened_with.clone();
        let editors = params["mcpServers"].as_array().cloned().unwrap_or_default();
        let (servers, notices) = self.surroundings.mcp_servers((to, &session.place.root), editors);
        params["mcpServers"] = json!(servers);
        if editors_id.is_some() {
            notices.into_iter().for_each(|notice| session.thread.hold_notice(notice));
        }
        if opening != Opening::New {
            params["sessionId"] = json!(session.agents_name);
            self.bind(key);
        }
        self.request(to, editors_id, purpose, opening.method(), &params);
    }

    pub(super) fn finish_opening(
        &mut self,
        key: SessionKey,
        editors_id: &Id,
        outcome: Result<Value, RpcError>,
    ) {
        let result = outcome.and_then(|result| self.adopt(key, result));
        let error = result.as_ref().err().cloned();
        self.answer(editors_id, result);
        match error {
            Some(error) => self.discard_session(key, &error),
            None => self.go_live(key),
        }
    }

    /// Takes the agent's name for a new session, and gives the result as the editor gets it.
    pub(super) fn adopt(&mut self, key: SessionKey, mut result: Value) -> Result<Value, RpcError> {
        if !result.is_object() {
            result = json!({});
        }
        let Some(session) = self.sessions.get(&key) else { return Err(RpcError::cancelled()) };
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
        self.names.insert(name.clone(), key);
        if let Some(session) = self.sessions.get_mut(&key) {
            (session.name, session.agents_name) = (name, agents_name);
            session.add_policy_option(&mut result);
        }
        self.bind(key);
        Ok(result)
    }

    /// Two boxes can pick the same name, by chance or to take over a thread.
    fn free_name(&self, wanted: &str, workspace: &Path) -> String {
        let is_free = |name: &String| {
            !self.names.contains_key(name)
                && self.surroundings.recall(name).is_none_or(|known| known.workspace == workspace)
        };
        std::iter::once(wanted.to_owned())
            .chain((2..).map(|n| format!("{wanted}~{n}")))
            .find(is_free)
            .unwrap_or_default()
    }

    pub(super) fn go_live(&mut self, key: SessionKey) {
        let Some((id, session)) =
            self.sessions.get_mut(&key).and_then(|session| Some((session.in_box()?, session)))
        else {
            return;
        };
        let was_opening = matches!(session.attachment, Attachment::Opening(_));
        session.attachment = Attachment::Live(id);
        self.effects.push_back(session.remember());
        if was_opening {
            self.announce_commands(key);
        }
        self.release_early_updates(id);
        self.tell_held_notices(key);
        self.stop_unused_soon();
        self.send_held(key);
    }

    pub(super) fn bind(&mut self, key: SessionKey) {
        if let Some(session) = self.sessions.get(&key)
            && let Some(agent) = session.in_box().and_then(|id| self.boxes.get_mut(&id))
        {
            agent.sessions.insert(session.agents_name.clone(), key);
        }
    }

    fn is_bound(&self, key: SessionKey) -> bool {
        let agent = self.sessions.get(&key).and_then(|session| self.boxes.get(&session.in_box()?));
        agent.is_some_and(|agent| agent.sessions.values().any(|bound| *bound == key))
    }

    pub(super) fn unbind(&mut self, key: SessionKey, from: Option<BoxId>) {
        if let Some(agent) = from.and_then(|id| self.boxes.get_mut(&id)) {
            agent.sessions.retain(|_, bound| *bound != key);
        }
    }

    pub(super) fn end_session(&mut self, key: SessionKey, ending: Ending) {
        if let Some(session) = self.sessions.get(&key).filter(|_| ending == Ending::Delete) {
            self.effects.push_back(Effect::Forget(session.name.clone()));
        }
        self.discard_session(key, &RpcError::not_found("the session was closed"));
    }

    pub(super) fn discard_session(&mut self, key: SessionKey, error: &RpcError) {
        self.end_turn(key, Err(error.clone()));
        self.cancel_calls(key);
        let Some(session) = self.sessions.remove(&key) else { return };
        self.names.remove(&session.name);
        self.unbind(key, session.in_box());
        self.refuse_held(session.held, error);
        self.effects.push_back(Effect::SessionEnded(key));
        self.stop_unused_soon();
    }

    /// A thread from the list can be deleted or renamed without being open.
    pub(super) fn route_to_closed_session(&mut self, name: &str, message: &Message) {
        let needs_open =
            ["session/prompt", "session/set_mode", "session/set_config_option", "session/close"]
                .contains(&message.method());
        let known = self
            .surroundings
            .recall(name)
            .filter(|_| !needs_open && message.request_id().is_some());
        let is_deletion = message.method() == "session/delete";
        let purpose = if is_deletion { Purpose::Forget(name.to_owned()) } else { Purpose::Other };
        let located = known
            .as_ref()
            .and_then(|known| self.surroundings.locate(Path::new(&known.cwd), &[]).ok());
        let to = match located {
            Some((place, policy)) => {
                self.box_for(BoxSpec { place: Some(place), writable: policy != Policy::Plan })
            }
            None if is_deletion => self.lobby_box(),
            None => {
                return self
                    .refuse(message, RpcError::not_found("there is no open session with this id"));
            }
        };
        self.forward(to, message, known.as_ref().map(|known| known.agents_id.as_str()), purpose);
    }

    pub(super) fn list_sessions(&mut self, id: &Id, params: &Value) {
        let Ok(skip) = params["cursor"].as_str().map_or(Ok(0), str::parse::<u32>) else {
            return self
                .answer(id, Err(RpcError::invalid_params("this cursor is not from boxgate")));
        };
        let listed = self.surroundings.list(params["cwd"].as_str(), skip, PAGE + 1).map(|records| {
            let info = |record: &SessionRecord| json!({ "sessionId": record.id, "cwd": record.cwd, "title": record.title, "updatedAt": record.updated });
            let mut result = json!({ "sessions": records.iter().take(PAGE as usize).map(info).collect::<Vec<_>>() });
            if records.len() > PAGE as usize {
                result["nextCursor"] = json!(skip.saturating_add(PAGE).to_string());
            }
            result
        });
        self.answer(id, listed.map_err(RpcError::from));
    }
}

fn checked_name(name: &Value) -> Option<String> {
    name.as_str().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())).map(str::to_owned)
}
