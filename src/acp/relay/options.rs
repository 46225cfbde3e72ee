//! Offers the policy as a session option beside the agent's own, and remembers which modes and
//! options the user has set, so that they can be set again in a new box.

use serde_json::{Value, json};

use super::from_editor::Progress;
use super::menus::{MENUS, MODE};
use super::modes::is_mode_option;
use super::sessions::{Attachment, Session};
use super::{Effect, Host, Purpose, Relay, SessionKey};
use crate::acp::messages::{SelectConfigOption, SelectOption, to_json};
use crate::base::config::Policy;
use crate::base::jsonrpc::{Id, Message, Outgoing, RpcError};

pub(super) const POLICY_OPTION: &str = "boxgate.policy";
const SET_OPTION: &str = "session/set_config_option";

/// A request that set a mode, a model or an option.
#[derive(Debug, Clone)]
pub(super) struct Setting {
    /// An option's id. The older menus have none, and are kept under their method with a space in
    /// front, which restores them before any option.
    pub name: String,
    pub method: &'static str,
    pub params: Value,
    /// Whether the editor expects the list of options in the answer.
    is_option: bool,
}

impl Setting {
    pub fn of(message: &Message) -> Option<Self> {
        let mut known = MENUS.iter().map(|menu| menu.method).chain([SET_OPTION]);
        let method = known.find(|method| *method == message.method())?;
        Some(Self::new(method, message.params()))
    }

    pub fn mode(mode: &Value) -> Self {
        Self::new(MODE.method, json!({ MODE.parameter: mode }))
    }

    fn new(method: &'static str, params: Value) -> Self {
        let is_option = method == SET_OPTION;
        let id = params["configId"].as_str().filter(|_| is_option);
        let name = id.map_or_else(|| format!(" {method}"), str::to_owned);
        Self { name, method, params, is_option }
    }
}

impl Session {
    /// Gives an agent that has only the older menus an option for each.
    pub fn make_options(&mut self, opened: &mut Value) {
        if !opened["configOptions"].is_array() {
            let made: Vec<_> = MENUS.iter().filter_map(|menu| menu.as_option(opened)).collect();
            self.thread.has_made_options = !made.is_empty();
            opened["configOptions"] = made.into();
        }
    }

    pub fn show_made_options(&mut self, to_editor: &mut Outgoing) {
        if self.thread.has_made_options {
            let mut update = json!({ "sessionUpdate": "config_option_update" });
            self.add_own_options(&mut update);
            self.send(to_editor, update);
        }
    }

    /// The mode that a setting picks, if it picks one.
    fn mode_in<'a>(&self, setting: &'a Setting) -> Option<&'a str> {
        let option = self.thread.agents_options.iter().find(|option| is_mode_option(option));
        match setting.method {
            SET_OPTION if option?["id"] == setting.name => setting.params["value"].as_str(),
            method if method == MODE.method => setting.params[MODE.parameter].as_str(),
            _ => None,
        }
    }

    /// The agent has accepted the editor's setting. `result` is its answer.
    pub fn accept_setting(&mut self, setting: Setting, result: &mut Value) {
        if let Some(mode) = self.mode_in(&setting) {
            self.mode.confirm(mode);
        }
        let is_option = setting.is_option;
        self.remember(setting);
        if is_option {
            self.add_own_options(result);
        }
    }

    pub fn follow_agents_mode(&mut self, update: &mut Value) {
        self.mode.review(update);
        self.remember(Setting::mode(&update["currentModeId"]));
    }

    fn remember(&mut self, setting: Setting) {
        if let Some(menu) = MENUS.iter().find(|menu| menu.method == setting.method)
            && let Some(option) =
                self.thread.agents_options.iter_mut().find(|it| it["id"] == menu.id)
            && self.thread.has_made_options
        {
            option["currentValue"] = setting.params[menu.parameter].clone();
        }
        self.settings.insert(setting.name.clone(), setting);
    }

    /// In the editor, each `configOptions` list replaces the last, so each must include boxgate's.
    pub fn add_own_options(&mut self, owner: &mut Value) {
        if !owner.is_object() {
            *owner = json!({});
        }
        // While a session moves, the new agent reports its defaults, and the user's picks follow.
        if !matches!(self.attachment, Attachment::Restoring(_)) {
            self.mode.review(owner);
        }
        if let Some(options) = owner["configOptions"].as_array() {
            let is_agents = |option: &&Value| {
                !option["id"].as_str().is_some_and(|id| id.starts_with("boxgate."))
            };
            self.thread.agents_options = options.iter().filter(is_agents).cloned().collect();
        }
        let agents = self.thread.agents_options.iter().cloned();
        owner["configOptions"] =
            agents.chain([policy_option(self.policy)]).chain(self.fork_option()).collect();
    }

    /// An option that the agent has since changed by itself is restored as it last stood.
    pub fn follow_agents_options(&mut self) {
        for option in &self.thread.agents_options {
            let setting = option["id"].as_str().and_then(|id| self.settings.get_mut(id));
            if let Some(setting) = setting.filter(|setting| setting.method == SET_OPTION) {
                setting.params["value"] = option["currentValue"].clone();
            }
        }
    }
}

fn policy_option(current: Policy) -> Value {
    let choice = |policy: Policy| {
        let (name, description) = match policy {
            Policy::Plan => ("Box: Plan", "The project is read-only"),
            Policy::Ask => ("Box: Ask", "Asks before changes that no grant or mode covers"),
            Policy::Auto => {
                ("Box: Auto", "Works in the box unasked; still asks before anything leaves it")
            }
        };
        SelectOption { value: policy.name(), name, description }
    };
    to_json(SelectConfigOption {
        id: POLICY_OPTION,
        name: "Box policy",
        description: "What boxgate lets the agent do",
        current_value: current.name(),
        options: &Policy::ALL.map(choice),
    })
}

impl<H: Host> Relay<H> {
    /// Sends the editor's choice of a mode, a model or an option to the agent.
    pub(super) fn pass_setting(&mut self, key: SessionKey, message: &Message, setting: Setting) {
        let Some((to, session)) = self.sessions.attached(key) else { return };
        if let Some(mode) = session.mode_in(&setting) {
            session.mode.pick(mode);
        }
        let name = session.agents_name.clone();
        let made = MENUS.iter().find(|it| session.thread.has_made_options && it.id == setting.name);
        let Some(menu) = made else {
            return self.forward(to, message, Some(&name), Purpose::Configure(key, setting));
        };
        let params = json!({ "sessionId": name, menu.parameter: setting.params["value"] });
        let setting = Setting { is_option: true, ..Setting::new(menu.method, params.clone()) };
        let editors_id = message.request_id().cloned();
        self.request(to, editors_id, Purpose::Configure(key, setting), menu.method, &params);
    }

    /// The answer comes only once the session is in a box that enforces the policy.
    pub(super) fn switch_policy(&mut self, key: SessionKey, id: &Id, value: &Value) -> Progress {
        let Some(policy) = value.as_str().and_then(Policy::named) else {
            let error = RpcError::invalid_params("the policy is one of plan, ask and auto");
            self.answer(id, Err(error));
            return Progress::Done;
        };
        let Some(session) = self.sessions.get_mut(key) else { return Progress::Done };
        let agent = session.in_box().and_then(|id| self.boxes.get(&id));
        let must_move = agent.is_some_and(|agent| agent.spec.writable == (policy == Policy::Plan));
        if must_move && session.turn.is_some() {
            // The gate applies a stricter policy at once. Only the move waits for the turn's end.
            session.policy = session.policy.min(policy);
            let name = policy.name();
            let notice =
                format!("The session moves to a box for the `{name}` policy when this turn ends.");
            self.tell(key, &notice);
            return Progress::Blocked;
        }
        session.policy = policy;
        if must_move {
            self.leave_box(key);
            self.restore(key);
            return Progress::Blocked;
        }
        let mut result = json!({});
        session.add_own_options(&mut result);
        self.effects.push_back(Effect::SaveSession(session.record()));
        self.answer(id, Ok(result));
        Progress::Done
    }
}
