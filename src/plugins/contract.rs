//! All that the author of a compiled plugin implements.

use std::collections::BTreeMap;
use std::pin::Pin;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::Call;
use crate::base::error::Result;

/// A plugin's future. Everything runs on one thread, so it need not be `Send`, and must not block.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

/// Acts on one outside system for the agent. boxgate checks the parameters, asks the gate, supplies
/// the credential and keeps the audit record.
pub trait Plugin {
    /// The plugin's name, and what it needs.
    fn descriptor(&self) -> &Descriptor;

    /// Each becomes a tool named `PLUGIN_ACTION`, if its scope is granted.
    fn actions(&self) -> &[Action];

    /// What this use of the action applies to, such as a repository, or a public reply as opposed
    /// to an internal note. An "always" grant covers one subject, or with `None` the whole action.
    fn subject(&self, action: &str, params: &Value) -> Option<String>;

    /// Performs the action, and returns what the model reads. `params` fit the action's schema.
    fn execute<'a>(
        &'a self,
        action: &'a str,
        params: &'a Value,
        call: &'a Call,
    ) -> Pending<'a, String>;

    /// What the agent is told about the plugin. It must promise nothing beyond `scopes`.
    fn describe(&self, scopes: &[String]) -> String {
        let Descriptor { label, description, .. } = self.descriptor();
        let granted = self.actions().iter().filter(|action| scopes.contains(&action.scope));
        let names: Vec<_> = granted.map(|action| action.name.as_str()).collect();
        format!(
            "{label}: {}. Its actions: {}.",
            description.trim_end_matches('.'),
            names.join(", ")
        )
    }

    /// A second origin of the same system that takes the same token, given the configured URL.
    fn second_origin(&self, _url: &Url) -> Option<Url> {
        None
    }

    /// For `boxgate plugin probe`, and for recognising events that the plugin itself caused.
    fn probe(&self) -> Option<&dyn Probe> {
        None
    }

    /// For `boxgate watch` to poll.
    fn work_check(&self) -> Option<&dyn WorkCheck> {
        None
    }

    /// For `boxgate watch` to listen to.
    fn webhook(&self) -> Option<&dyn Webhook> {
        None
    }

    /// Runs once, between the end of the plugin's box and boxgate's exit. It has a few seconds.
    fn shut_down(&self) -> Pending<'_, ()> {
        Box::pin(async { Ok(()) })
    }
}

/// What a plugin is, and what it needs.
#[derive(Debug, Clone, Default)]
pub struct Descriptor {
    /// Lower-case letters, digits and `-`.
    pub name: String,
    /// The name that people see.
    pub label: String,
    /// Such as `code` or `ticketing`.
    pub category: String,
    /// For the agent.
    pub description: String,
    /// How to get a token, and what to put in the settings.
    pub setup: String,
    /// Every scope that an action names.
    pub scopes: Vec<String>,
    /// Whether the plugin works without a token.
    pub token: Need,
    /// Whether the plugin works without a `url` in the settings.
    pub url: Need,
    /// Used if the settings have no `url`.
    pub default_url: Option<String>,
    /// How requests carry the token.
    pub auth: Auth,
    /// The environment variables that it reads. Each starts with `BOXGATE_NAME_`.
    pub variables: Vec<String>,
}

/// Whether the settings must give something.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Need {
    #[default]
    Required,
    Optional,
}

/// The header that carries the token.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    /// Its name.
    pub header: String,
    /// `{token}` stands for the token, and `{token_base64}` for it in Base64, as `Basic` needs.
    pub value: String,
}

impl Default for Auth {
    fn default() -> Self {
        Self { header: "Authorization".into(), value: "Bearer {token}".into() }
    }
}

/// One thing that a plugin can do.
#[derive(Debug, Clone)]
pub struct Action {
    /// Letters, digits, `_` and `-`.
    pub name: String,
    /// For the agent. A dialog shows its first sentence.
    pub description: String,
    /// One of the descriptor's scopes.
    pub scope: String,
    /// Whether it changes anything.
    pub effect: Effect,
    /// A JSON Schema for an object.
    pub params: Value,
}

/// The `plan` policy refuses what writes, and what reads can send only `GET` and `HEAD`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Reads,
    Writes,
}

/// A read-only check of the credential.
pub trait Probe {
    /// The account that owns the token, spelled as the system spells an event's sender.
    fn identity<'a>(&'a self, call: &'a Call) -> Pending<'a, String>;
}

/// A read-only poll for open work.
pub trait WorkCheck {
    /// The kinds of work that can be polled, such as `assigned`.
    fn kinds(&self) -> Vec<String>;

    /// All open work of one kind.
    fn check<'a>(&'a self, kind: &'a str, call: &'a Call) -> Pending<'a, Vec<Work>>;
}

/// One piece of open work.
#[derive(Debug, Clone, PartialEq)]
pub struct Work {
    /// The task's name, as events and [`Call::touched`] give it. Letter case is ignored.
    pub task: String,
    /// Changes whenever the agent should look again.
    pub signature: String,
    /// For the agent.
    pub summary: String,
}

/// Turns deliveries into events. boxgate has already verified each delivery's signature.
pub trait Webhook {
    /// Where a delivery's signature is.
    fn signature(&self) -> Signature;

    /// `None` for a delivery that is of no interest.
    fn event(&self, delivery: &Delivery) -> Option<Event>;
}

/// A header that holds the body's HMAC-SHA256, in hexadecimal.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    /// Its name.
    pub header: String,
    /// What comes before the digits, such as `sha256=`.
    #[serde(default)]
    pub prefix: String,
}

/// One request to the webhook.
#[derive(Debug, Clone, Serialize)]
pub struct Delivery {
    /// By lower-case name. The signature does not cover them.
    pub headers: BTreeMap<String, String>,
    /// Parsed JSON.
    pub body: Value,
    /// Those of the descriptor's variables that are set.
    #[serde(flatten)]
    pub variables: BTreeMap<String, String>,
}

/// Something that happened to a task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Equal for duplicates. With `None`, deliveries with the same body are duplicates.
    pub id: Option<String>,
    /// As in [`Work`].
    pub task: String,
    /// Who caused the event. It is skipped if that is the identity that the probe returns.
    pub sender: Option<String>,
    /// For the agent.
    pub summary: String,
    /// Whether the event can start a session.
    pub wakes: Wakes,
}

/// Whom an event wakes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Wakes {
    /// The session that waits for the task, or else a new one.
    #[default]
    Any,
    /// Only a session that waits for the task.
    Waiting,
}
