//! A machine for an agent that works on someone else's behalf, with no more than their rights.

use std::path::PathBuf;
use std::rc::Rc;

use super::{App, current_directory};
use crate::base::config::{Capabilities, Overrides, Policy};
use crate::base::error::Result;
use crate::gate::Gate;
use crate::launch::agents::Choice;
use crate::workspace::Place;

/// The fields are those of `SubRun`.
pub struct Delegation {
    pub caller: String,
    pub directory: PathBuf,
    pub within: Option<Place>,
    pub capabilities: Capabilities,
}

impl App {
    /// Its gate is its own, so no answer that was given for one session holds for it.
    pub fn deputy(
        &self,
        agent: Choice,
        policy: Option<Policy>,
        mut delegation: Delegation,
    ) -> Rc<Self> {
        let mut policy = policy.or(self.flags.policy);
        if let Some(own) = &self.delegation {
            delegation.capabilities = delegation.capabilities.intersect(&own.capabilities);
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
            trackers: delegation.within.as_ref().map(|_| self.trackers.clone()).unwrap_or_default(),
            delegation: Some(delegation),
        })
    }

    /// Who acts, in the audit record.
    pub fn principal(&self) -> String {
        match &self.delegation {
            Some(delegation) => format!("{}:{}", delegation.caller, self.agent.name()),
            None if self.agent == Choice::Nobody => "user".into(),
            None => format!("agent:{}", self.agent.name()),
        }
    }

    /// Names the box's home and its sessions. In a shared home, a deputy could plant settings that
    /// the same agent then obeys with wider rights. No agent's name has a dot.
    pub fn tenant(&self) -> String {
        match &self.delegation {
            Some(_) => self.principal().replace([':', '/'], "."),
            None => self.agent.name(),
        }
    }

    /// Where the work starts.
    pub fn directory(&self) -> Result<PathBuf> {
        self.delegation.as_ref().map_or_else(current_directory, |it| Ok(it.directory.clone()))
    }

    /// The workspace of the turn that waits for this machine's.
    pub fn within(&self) -> Option<&Place> {
        self.delegation.as_ref()?.within.as_ref()
    }
}
