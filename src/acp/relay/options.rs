//! Offers the policy as a session option beside the agent's own, and remembers which modes and
//! options the user has set, so that they can be set again in a new box.

use serde_json::{Value, json};

use super::from_editor::Progress;
use super::sessions::Session;
use super::{Effect, Host, Relay, SessionKey};
use crate::acp::messages::{SelectConfigOption, SelectOption, to_json};
use crate::base::config::Policy;
use crate::base::jsonrpc::{Id, Message, RpcError};

pub(super) const POLICY_OPTION: &str = "boxgate.policy";
/// The name under which the mode is kept among the settings, since it has no `configId`.
const MODE: &str = "";

/// A request that set a mode or an option.
#[derive(Debug, Clone)]
pub(super) struct Setting {
    pub name: String,
    pub method: &'static str,
    pub params: Value,
}

impl Setting {
    pub fn of(message: &Message) -> Option<Self> {
        let known = ["session/set_mode", "session/set_config_option"];
        let method = known.into_iter().find(|method| *method == message.method())?;
        let params = message.params();
        Some(Self { name: params["configId"].as_str().unwrap_or(MODE).to_owned(), method, params })
    }

    pub fn mode(mode: &Value) -> Self {
        Self { name: MODE.into(), method: "session/set_mode", params: json!({ "modeId": mode }) }
    }
}

impl Session {
    /// In the editor, each `configOptions` list replaces the last, so each must include the policy.
    pub fn add_policy_option(&mut self, owner: &mut Value) {
        if !owner.is_object() {
            *owner = json!({});
        }
        if let Some(options) = owner["configOptions"].as_array() {
            let is_agents = |option: &&Value| {
                !option["id"].as_str().is_some_and(|id| id.starts_with("boxgate."))
            };
            self.thread.agents_options = options.iter().filter(is_agents).cloned().collect();
        }
        let agents = self.thread.agents_options.iter().cloned();
        owner["configOptions"] = agents.chain([policy_option(self.policy)]).collect();
    }

    /// An option that the agent has since changed by itself is restored as it last stood.
    pub fn follow_agents_options(&mut self) {
        for option in &self.thread.agents_options {
            let setting = option["id"].as_str().and_then(|id| self.settings.get_mut(id));
            if let Some(setting) = setting.filter(|setting| setting.name != MODE) {
                setting.params["value"] = option["currentValue"].clone();
            }
        }
    }
}

fn policy_option(current: Policy) -> Value {
    let choice = |policy: Policy| {
        let (name, description) = match policy {
            Policy::Plan => ("Box: Plan", "The project is read-only"),
            Policy::Ask => ("Box: Ask", "Asks before commands and edits that no grant covers"),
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
        session.add_policy_option(&mut result);
        self.effects.push_back(Effect::SaveSession(session.record()));
        self.answer(id, Ok(result));
        Progress::Done
    }
}
