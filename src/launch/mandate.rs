//! A machine for an agent that works on someone else's behalf, with no more than their rights.

use std::path::PathBuf;
use std::rc::Rc;

use super::{Machine, current_directory};
use crate::agents::Choice;
use crate::config::{Overrides, Policy};
use crate::error::Result;
use crate::gate::{Capabilities, Gate};
use crate::workspace::Place;

/// The fields are those of `SubRun`.
pub struct Mandate {
    pub caller: String,
    pub directory: PathBuf,
    pub within: Option<Place>,
    pub capabilities: Capabilities,
}

impl Machine {
    /// Its gate is its own, so no answer that was given for one session holds for it.
    pub fn deputy(&self, agent: Choice, policy: Option<Policy>, mut mandate: Mandate) -> Rc<Self> {
        let mut policy = policy.or(self.flags.policy);
        if let Some(own) = &self.mandate {
            mandate.capabilities = mandate.capabilities.intersect(&own.capabilities);
            policy = policy.min(self.flags.policy.or(policy));
        }
        Rc::new(Self {
            directories: self.directories.clone(),
            store: self.store.clone(),
            gate: Gate::new(self.store.clone()),
            flags: Overrides { policy, ..self.flags },
            agent,
            tools: Default::default(),
            chores: Default::default(),
            dev_servers: Default::default(),
            host_mounts_view: self.host_mounts_view.clone(),
            // What it changes then belongs to the turn that waits for it.
            trackers: mandate.within.as_ref().map(|_| self.trackers.clone()).unwrap_or_default(),
            mandate: Some(mandate),
        })
    }

    /// Who acts, in the audit record.
    pub fn principal(&self) -> String {
        match &self.mandate {
            Some(mandate) => format!("{}:{}", mandate.caller, self.agent.name()),
            None if self.agent == Choice::Nobody => "user".into(),
            None => format!("agent:{}", self.agent.name()),
        }
    }

    /// Names the box's home and its sessions. In a shared home, a deputy could plant settings that
    /// the same agent then obeys with wider rights. No agent's name has a dot.
    pub fn tenant(&self) -> String {
        match &self.mandate {
            Some(_) => self.principal().replace([':', '/'], "."),
            None => self.agent.name(),
        }
    }

    /// Where the work starts.
    pub fn directory(&self) -> Result<PathBuf> {
        self.mandate.as_ref().map_or_else(current_directory, |it| Ok(it.directory.clone()))
    }

    /// The workspace of the turn that waits for this machine's.
    pub fn within(&self) -> Option<&Place> {
        self.mandate.as_ref()?.within.as_ref()
    }
}
