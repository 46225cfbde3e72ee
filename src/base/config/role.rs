//! A lead agent and its peers, from the settings or the command line.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::base::error::{Error, Result};

/// A lead and its peers. Its name stands wherever an agent's would.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Role {
    /// The agent that you talk to, as `NAME` or `NAME@ACCOUNT`.
    pub lead: String,
    /// The agents that it can consult and delegate to.
    #[serde(default)]
    pub peers: Vec<String>,
    /// Tells the lead to consult every peer before it decides.
    #[serde(default)]
    pub council: bool,
    /// By peer: its model, unless the lead names another.
    #[serde(default)]
    pub models: BTreeMap<String, String>,
    /// The most rounds of tool calls that a peer gets for one request.
    pub max_turns: Option<NonZeroU32>,
}

impl Role {
    /// Adds the command line's flags, and drops repeated peers.
    pub fn with(mut self, peers: Vec<String>, council: bool) -> Self {
        for peer in std::mem::take(&mut self.peers).into_iter().chain(peers) {
            if !self.peers.contains(&peer) {
                self.peers.push(peer);
            }
        }
        Self { council: self.council || council, ..self }
    }

    pub fn check(&self) -> Result<()> {
        if self.council && self.peers.is_empty() {
            return Err(Error::usage("a council needs peers").fix("add --peer AGENT"));
        }
        if let Some(name) = self.models.keys().find(|name| !self.peers.contains(name)) {
            let what = format!("the role has a model for {name:?}, which is no peer");
            return Err(Error::usage(what).fix("add it to `peers`, or take it out of `models`"));
        }
        Ok(())
    }
}
