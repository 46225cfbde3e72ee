//! The agent's own modes, such as "Accept edits", and how much each lets the gate allow.
//!
//! Only the user picks a mode that allows more. An agent can report any mode, because a file in the
//! box or an old transcript may name one. It is then sent back to the last mode that was accepted.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::options::Setting;
use super::{Host, Purpose, Relay, SessionKey};
use crate::base::config::ModeAllows;

/// What boxgate knows of an agent's modes before the agent lists them.
#[derive(Debug, Clone, Default)]
pub struct KnownModes {
    /// By the id of a mode, or of an option with which a question switches to it.
    pub allows: BTreeMap<String, ModeAllows>,
    /// The mode that the user's settings start a session in.
    pub first: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Mode {
    known: KnownModes,
    /// What the user's latest pick allows.
    picked: ModeAllows,
    /// The mode that the editor shows.
    current: Option<String>,
    /// Whether the agent is in another mode than `current`.
    needs_correction: bool,
}

impl Mode {
    /// `result` answers the request that opened the session.
    pub fn start(known: KnownModes, result: &Value) -> Self {
        let listed = result["modes"]["availableModes"].as_array().into_iter().flatten();
        let listed: Vec<_> = listed.filter_map(|mode| mode["id"].as_str()).collect();
        let first = known.first.clone().filter(|first| listed.contains(&first.as_str()));
        let mut mode = Self { known, ..Self::default() };
        let asking = listed.into_iter().find(|id| mode.allowed_in(id) == ModeAllows::Nothing);
        if let Some(first) = &first {
            mode.pick(first);
            mode.needs_correction = result["modes"]["currentModeId"] != *first;
        }
        mode.current = first.or(asking.map(str::to_owned));
        mode
    }

    pub fn allows(&self) -> ModeAllows {
        self.picked.min(self.allowed_in(self.current.as_deref().unwrap_or_default()))
    }

    pub fn pick(&mut self, id: &str) {
        self.picked = self.allowed_in(id);
        self.needs_correction = false;
    }

    /// The agent has accepted the user's pick.
    pub fn confirm(&mut self, id: &str) {
        self.current = Some(id.to_owned());
    }

    /// Follows each mode that `report` names, or replaces it with the one that the editor must show.
    pub fn review(&mut self, report: &mut Value) {
        let options = report["configOptions"].as_array().into_iter().flatten();
        let in_options = options.into_iter().position(is_mode_option);
        let in_options = in_options.map(|at| format!("/configOptions/{at}/currentValue"));
        for place in
            in_options.as_deref().into_iter().chain(["/modes/currentModeId", "/currentModeId"])
        {
            let Some(field) = report.pointer_mut(place) else { continue };
            let Some(reported) = field.as_str() else { continue };
            self.needs_correction |= self.allowed_in(reported) > self.picked;
            match &self.current {
                Some(current) if self.needs_correction => *field = json!(current),
                _ => self.current = Some(reported.to_owned()),
            }
        }
    }

    fn allowed_in(&self, id: &str) -> ModeAllows {
        self.known.allows.get(id).copied().unwrap_or_default()
    }
}

pub(super) fn is_mode_option(option: &Value) -> bool {
    option["category"] == "mode" || option["id"] == "mode"
}

impl<H: Host> Relay<H> {
    /// The user has picked this option in a question with which the agent switches its mode.
    pub fn pick_mode(&mut self, key: SessionKey, option: &str) {
        if let Some(session) = self.sessions.get_mut(key) {
            session.mode.pick(option);
        }
    }

    /// Puts the agent in the mode that the editor shows. Doing so only before a prompt means that an
    /// agent which insists on another mode causes no endless exchange.
    pub(super) fn correct_mode(&mut self, key: SessionKey) {
        let Some((to, session)) = self.sessions.attached(key) else { return };
        if !std::mem::take(&mut session.mode.needs_correction) {
            return;
        }
        let Some(current) = &session.mode.current else { return };
        let setting = Setting::mode(&json!(current));
        let (method, mut params) = (setting.method, setting.params.clone());
        params["sessionId"] = json!(session.agents_name);
        session.settings.insert(setting.name.clone(), setting);
        self.request(to, None, Purpose::Other, method, &params);
    }
}
