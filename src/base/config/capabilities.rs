//! The set of actions that an agent may request at all. It can be narrowed, and never widened.

use std::collections::BTreeSet;

use serde::Deserialize;

pub const ACTIONS: [&str; 14] = [
    "shell",
    "peer.consult",
    "peer.delegate",
    "fs.read",
    "fs.write",
    "net.connect",
    "net.serve",
    "secret.use",
    "git.fetch",
    "git.push",
    "model.call",
    "tool.use",
    "mcp.call",
    "browser.open",
];

/// The default is the empty set, which denies everything.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Capabilities {
    /// `None` is the explicit `*`.
    only: Option<BTreeSet<String>>,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self { only: Some(BTreeSet::new()) }
    }
}

impl Capabilities {
    pub fn all() -> Self {
        Self { only: None }
    }

    pub fn admits(&self, action: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(action))
    }

    pub fn intersect(&self, other: &Self) -> Self {
        let only = match (&self.only, &other.only) {
            (Some(ours), Some(others)) => Some(ours & others),
            (ours, others) => ours.clone().or_else(|| others.clone()),
        };
        Self { only }
    }
}

impl TryFrom<Vec<String>> for Capabilities {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        let names: BTreeSet<_> = names.iter().map(|name| name.trim().to_owned()).collect();
        let is_plugin_action = |name: &str| {
            name.split_once(':').is_some_and(|(plugin, action)| {
                !plugin.is_empty() && !action.is_empty() && !name.contains('*')
            })
        };
        let is_known =
            |name: &str| name == "*" || ACTIONS.contains(&name) || is_plugin_action(name);
        if let Some(unknown) = names.iter().find(|name| !is_known(name)) {
            let all = ACTIONS.join(", ");
            return Err(format!(
                "there is no action {unknown:?}; the actions are {all}, or * for all"
            ));
        }
        Ok(Self { only: Some(names).filter(|names| !names.contains("*")) })
    }
}
