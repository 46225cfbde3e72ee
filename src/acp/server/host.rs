//! Answers the relay's questions about the host.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::Value;

use super::boxes::{LiveBox, LiveBoxes};
use crate::acp::relay::{BoxId, Explanation, Host, KnownModes, ToolEnd, Visibility};
use crate::base::config::Policy;
use crate::base::error::Result;
use crate::base::store::SessionRecord;
use crate::launch::{App, tools};
use crate::secrets::names::is_secret_name;
use crate::workspace::{Access, WorkspaceRoots};

#[derive(Clone)]
pub struct HostLookups {
    pub app: Rc<App>,
    pub live: Rc<LiveBoxes>,
    pub mcp: Rc<super::mcp::McpServers>,
}

impl Host for HostLookups {
    fn locate(&self, cwd: &Path, extra: &[PathBuf]) -> Result<(WorkspaceRoots, Policy)> {
        let place = self.app.locate(cwd, extra)?;
        let policy = self.app.settings(Some(&place.root))?.policy;
        Ok((place, policy))
    }

    fn visibility(&self, of: BoxId, path: &Path) -> Visibility {
        let Some(live) = self.live.get(of).filter(|_| path.is_absolute()) else {
            return Visibility::Outside;
        };
        let view = &live.context.view;
        let path = view.resolve(path);
        match view.decide(&path, path.is_dir()) {
            // The editor would show the real file, not the box's copy.
            Some(verdict) if verdict.access == Access::Hidden || view.has_copy(&path) => {
                Visibility::Hidden
            }
            Some(_)
                if view.fork_kind.is_some()
                    && view.tree_of(&path).is_some_and(|it| it.is_forked()) =>
            {
                Visibility::InFork
            }
            Some(_) => Visibility::Visible,
            None if path.iter().rev().take(2).any(is_secret_name) => Visibility::Hidden,
            None => Visibility::Outside,
        }
    }

    fn mcp_servers(&self, of: BoxId, root: &Path, list: Vec<Value>) -> (Vec<Value>, Vec<String>) {
        let (mut servers, notices) = self.mcp.for_box(&self.app, of, root, list);
        let has_tools = |settings: &_| self.app.tools.has_tools(settings);
        let is_offered = match self.live.get(of) {
            Some(live) => has_tools(&live.context.settings),
            None => self.app.settings(Some(root)).is_ok_and(|settings| has_tools(&settings)),
        };
        servers.extend(is_offered.then(|| super::mcp::bridge(tools::SERVER, tools::SERVER)));
        (servers, notices)
    }

    fn modes(&self, of: BoxId) -> KnownModes {
        self.live.get(of).map(|live| live.modes.clone()).unwrap_or_default()
    }

    fn has_old_login(&self, of: BoxId) -> bool {
        self.live.get(of).is_some_and(|live| live.freshness.borrow().has_old_login())
    }

    fn holds_changes(&self, of: BoxId) -> bool {
        self.live.get(of).is_some_and(|live| live.context.view.holds_changes())
    }

    fn needs_review(&self, of: BoxId) -> bool {
        let has_changes =
            |live: Rc<LiveBox>| live.writable && live.undo.iter().any(|it| it.has_changes());
        let offers = self.live.get(of).and_then(|live| live.server_offers.upgrade());
        self.holds_changes(of)
            || self.app.within().is_none()
                && self.live.get(of).is_some_and(|it| it.context.fork.is_some())
            || offers.is_some_and(|it| it.may_have_offers())
            || self.app.within().is_none() && self.live.get(of).is_some_and(has_changes)
    }

    fn briefings(&self, of: BoxId) -> Vec<String> {
        self.live.get(of).map_or(Vec::new(), |it| self.app.tools.briefings(&it.context.settings))
    }

    fn explain(&self, of: BoxId, end: &ToolEnd) -> Explanation {
        self.live.get(of).map(|live| live.explain(&self.app, end)).unwrap_or_default()
    }

    fn stored_session(&self, session: &str) -> Option<SessionRecord> {
        self.app.store.session(&self.app.storage_name(), session).ok()?
    }

    fn kept_prompts(&self, session: &str) -> Vec<String> {
        self.app.store.prompts(&self.app.storage_name(), session).unwrap_or_default()
    }

    fn list(&self, cwd: Option<&str>, skip: u32, limit: u32) -> Result<Vec<SessionRecord>> {
        self.app.store.sessions(&self.app.storage_name(), cwd, skip, limit)
    }
}
