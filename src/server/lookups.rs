//! Answers the relay's questions about the host.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::Value;

use super::LiveBoxes;
use crate::config::Policy;
use crate::error::Result;
use crate::launch::Machine;
use crate::relay::{BoxId, Sight, Surroundings};
use crate::store::SessionRecord;
use crate::tools;
use crate::workspace::{Access, Place, is_secret_name};

pub struct Lookups {
    pub machine: Rc<Machine>,
    pub live: LiveBoxes,
    pub mcp: Rc<super::mcp::McpServers>,
}

impl Surroundings for Lookups {
    fn locate(&self, cwd: &Path, extra: &[PathBuf]) -> Result<(Place, Policy)> {
        let place = self.machine.locate(cwd, extra)?;
        let policy = self.machine.settings(Some(&place.root))?.policy;
        Ok((place, policy))
    }

    fn sight(&self, of: BoxId, path: &Path) -> Sight {
        let live = self.live.borrow();
        let Some(view) = live.get(&of).map(|live| &live.scene.view).filter(|_| path.is_absolute())
        else {
            return Sight::Outside;
        };
        let path = view.resolve(path);
        match view.decide(&path, path.is_dir()) {
            // The editor would show the real file, not the box's copy.
            Some(verdict) if verdict.access == Access::Hidden || view.has_copy(&path) => {
                Sight::Hidden
            }
            Some(_) => Sight::Visible,
            None if path.iter().rev().take(2).any(is_secret_name) => Sight::Hidden,
            None => Sight::Outside,
        }
    }

    fn mcp_servers(&self, of: (BoxId, &Path), servers: Vec<Value>) -> (Vec<Value>, Vec<String>) {
        let (mut servers, notices) = self.mcp.for_box(&self.machine, of, servers);
        let has_tools = |settings: &_| self.machine.tools.has_tools(settings);
        let is_offered = match self.live.borrow().get(&of.0) {
            Some(live) => has_tools(&live.scene.settings),
            None => self.machine.settings(Some(of.1)).is_ok_and(|settings| has_tools(&settings)),
        };
        servers.extend(is_offered.then(|| super::mcp::bridge(tools::SERVER, tools::SERVER)));
        (servers, notices)
    }

    fn has_old_login(&self, of: BoxId) -> bool {
        self.live.borrow().get(&of).is_some_and(|live| live.freshness.borrow().has_old_login())
    }

    fn holds_changes(&self, of: BoxId) -> bool {
        self.live.borrow().get(&of).is_some_and(|live| live.scene.view.holds_changes())
    }

    fn needs_review(&self, of: BoxId) -> bool {
        let has_changes = |live: &Rc<super::LiveBox>| {
            live.writable && live.undo.iter().any(|it| it.has_changes())
        };
        self.holds_changes(of)
            || self.machine.within().is_none()
                && self.live.borrow().get(&of).is_some_and(has_changes)
    }

    fn briefings(&self, of: BoxId) -> Vec<String> {
        let briefings =
            |live: &Rc<super::LiveBox>| self.machine.tools.briefings(&live.scene.settings);
        self.live.borrow().get(&of).map(briefings).unwrap_or_default()
    }

    fn recall(&self, session: &str) -> Option<SessionRecord> {
        self.machine.store.session(&self.machine.tenant(), session).ok()?
    }

    fn list(&self, cwd: Option<&str>, skip: u32, limit: u32) -> Result<Vec<SessionRecord>> {
        self.machine.store.sessions(&self.machine.tenant(), cwd, skip, limit)
    }
}
