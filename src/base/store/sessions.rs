//! The host's index of sessions. A box knows only its own workspace's, so lists come from here.

use std::path::PathBuf;

use jiff::Timestamp;
use rusqlite::Row;

use super::{Store, blob, path_at, time_at};
use crate::base::config::Policy;
use crate::base::error::Result;

#[derive(Debug, Clone, PartialEq)]
pub struct SessionRecord {
    /// The session's id on the editor's side.
    pub id: String,
    /// The session's id on the agent's side.
    pub agents_id: String,
    pub workspace: PathBuf,
    /// As the editor wrote it.
    pub cwd: String,
    pub policy: Policy,
    pub title: Option<String>,
    pub updated: Timestamp,
}

const SELECT: &str =
    "SELECT id, agents_id, workspace, cwd, policy, title, updated FROM sessions WHERE agent = ?1";

impl Store {
    pub fn save_session(&self, agent: &str, session: &SessionRecord) -> Result<()> {
        let SessionRecord { id, agents_id, workspace, cwd, policy, title, updated } = session;
        let updated = updated.as_millisecond();
        let row = (agent, id, agents_id, blob(workspace), cwd, policy.name(), title, updated);
        let sql = "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        self.with_short_timeout(|| self.execute(sql, row))
    }

    pub fn session(&self, agent: &str, id: &str) -> Result<Option<SessionRecord>> {
        Ok(self.rows(&format!("{SELECT} AND id = ?2"), (agent, id), session)?.pop())
    }

    /// Newest first.
    pub fn sessions(
        &self,
        agent: &str,
        cwd: Option<&str>,
        skip: u32,
        limit: u32,
    ) -> Result<Vec<SessionRecord>> {
        let same_cwd = "(?2 IS NULL OR rtrim(cwd, '/') = rtrim(?2, '/'))";
        let sql = format!("{SELECT} AND {same_cwd} ORDER BY updated DESC, id LIMIT ?3 OFFSET ?4");
        self.rows(&sql, (agent, cwd, limit, skip), session)
    }

    pub fn forget_sessions_in(&self, workspace: &std::path::Path) -> Result<()> {
        self.execute("DELETE FROM sessions WHERE workspace = ?", [blob(workspace)])
    }

    pub fn forget_session(&self, agent: &str, id: &str) -> Result<()> {
        self.execute("DELETE FROM sessions WHERE agent = ? AND id = ?", (agent, id))
    }
}

fn session(row: &Row) -> rusqlite::Result<SessionRecord> {
    Ok(SessionRecord {
        id: row.get(0)?,
        agents_id: row.get(1)?,
        workspace: path_at(row, 2)?,
        cwd: row.get(3)?,
        policy: Policy::named(&row.get::<_, String>(4)?).unwrap_or(Policy::Plan),
        title: row.get(5)?,
        updated: time_at(row, 6)?,
    })
}
