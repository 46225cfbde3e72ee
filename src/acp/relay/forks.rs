//! The option that gives a thread a fork of the project, and the moves into and out of one.

use serde_json::{Value, json};

use super::from_editor::Progress;
use super::sessions::Session;
use super::{BoxId, Effect, Host, Relay, SessionKey};
use crate::acp::messages::{SelectConfigOption, SelectOption, to_json};
use crate::base::fork_name::{ForkName, NO_FORK, OWN_FORK};
use crate::base::jsonrpc::{Id, RpcError};

pub(super) const FORK_OPTION: &str = "boxgate.fork";

impl Session {
    /// `None` on a Mac, where no fork can be made.
    pub(super) fn fork_option(&self) -> Option<Value> {
        let options = &[
            SelectOption {
                value: NO_FORK,
                name: "Fork: Off",
                description: "The agent works in your project",
            },
            SelectOption {
                value: OWN_FORK,
                name: "Fork: On",
                description: "The agent works in a copy, until you type /box-apply",
            },
        ];
        let current_value = if self.place.fork.is_some() { OWN_FORK } else { NO_FORK };
        let (name, description) = ("Box fork", "Whether this thread has a copy of the project");
        let option =
            SelectConfigOption { id: FORK_OPTION, name, description, current_value, options };
        cfg!(target_os = "linux").then(|| to_json(option))
    }
}

impl<H: Host> Relay<H> {
    /// The answer comes only once the session is in a box that has what was asked for.
    pub(super) fn switch_fork(&mut self, key: SessionKey, id: &Id, value: &Value) -> Progress {
        let by_flag = self.default_spec.place.as_ref().and_then(|place| place.fork.clone());
        let Some(session) = self.sessions.get_mut(key) else { return Progress::Done };
        let own = || {
            session
                .place
                .fork
                .clone()
                .or(by_flag)
                .unwrap_or_else(|| ForkName::derived("thread", &session.name))
        };
        let wanted = match (value.as_str(), value.as_bool()) {
            (Some(NO_FORK), _) | (_, Some(false)) => None,
            (Some(OWN_FORK), _) | (_, Some(true)) => Some(own()),
            (name, _) if let Some(Ok(name)) = name.map(str::parse) => Some(name),
            _ => {
                self.answer(
                    id,
                    Err(RpcError::invalid_params("the value is on, off or a fork's name")),
                );
                return Progress::Done;
            }
        };
        if wanted == session.place.fork {
            let mut result = json!({});
            session.add_own_options(&mut result);
            self.effects.push_back(Effect::SaveSession(session.record()));
            self.answer(id, Ok(result));
            return Progress::Done;
        } else if session.turn.is_some() {
            self.tell(
                key,
                "The thread moves when this turn ends. Until then it works where it has been.",
            );
            return Progress::Blocked;
        }
        let note = match wanted {
            Some(_) => {
                "You now work in a private copy of the project, at the same path. The user applies your changes from there."
            }
            None => {
                "You now work in the project itself. It lacks whatever the user has not applied from your copy."
            }
        };
        session.fork_before = Some(std::mem::replace(&mut session.place.fork, wanted));
        self.tell_agent(key, note);
        self.leave_box(key);
        self.restore(key);
        Progress::Blocked
    }

    fn in_same_fork(&self, key: SessionKey) -> impl Iterator<Item = (SessionKey, &Session)> {
        let own = self.sessions.get(key).map(|it| (&it.place.root, &it.place.fork));
        self.sessions.iter().filter(move |(_, it)| own == Some((&it.place.root, &it.place.fork)))
    }

    /// The sessions that have the same files as this one, which is among them.
    pub(super) fn sharing_files_with(&self, key: SessionKey) -> Vec<SessionKey> {
        self.in_same_fork(key).map(|(key, _)| key).collect()
    }

    pub fn others_in_fork(&self, key: SessionKey) -> bool {
        self.in_same_fork(key).any(|(other, session)| other != key && session.turn.is_some())
    }

    /// Ends every box in this session's fork, and returns them. Each session's next request finds another.
    pub fn vacate_fork(&mut self, key: SessionKey) -> Vec<BoxId> {
        let Some(own) = self.sessions.get(key).map(|it| it.place.clone()) else {
            return Vec::new();
        };
        let is_in_fork = |spec: &super::BoxSpec| {
            spec.place.as_ref().is_some_and(|it| (&it.root, &it.fork) == (&own.root, &own.fork))
        };
        let boxes: Vec<_> =
            self.boxes.iter().filter(|(_, it)| is_in_fork(&it.spec)).map(|(id, _)| *id).collect();
        self.sharing_files_with(key).into_iter().for_each(|key| self.leave_box(key));
        boxes.iter().for_each(|id| self.stop_if_unused(*id));
        boxes.into_iter().filter(|id| !self.boxes.contains_key(id)).collect()
    }
}
