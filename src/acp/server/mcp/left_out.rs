//! Names what a box lacks of the user's own set-up, once in each project.

use crate::acp::server::SessionContext;
use crate::base::config::digest;
use crate::base::error::Result;

impl SessionContext {
    pub(super) fn tell_what_is_left_out(&self, of_servers: Vec<String>) -> Result<()> {
        let Some(workspace) = &self.live.context.workspace else { return Ok(()) };
        // Nobody reads a sub-run's notices, so they must not count as told.
        if self.app.delegation.is_some() {
            return Ok(());
        }
        for notice in self.live.left_out.take().into_iter().chain(of_servers) {
            let topic = format!("left out {}", digest(notice.as_bytes()));
            if !self.app.store.was_notice_shown(workspace, &topic)? {
                self.tell(&notice);
                // If the store is locked, the next box says it again.
                _ = self.app.store.mark_notice_shown(workspace, &topic);
            }
        }
        Ok(())
    }
}
