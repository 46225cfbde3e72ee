//! The host's index of sessions. A box knows only its own workspace's, so lists come from here.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::Row;

use super::{Store, blob, path_at, time_at};
use crate::base::config::Policy;
use crate::base::error::Result;
use crate::base::fork_name::ForkName;

#[derive(Debug, Clone, PartialEq)]
pub struct SessionRecord {
    /// The session's id on the editor's side.
    pub id: String,
    /// The session's id on the agent's side.
    pub agents_id: String,
    pub workspace: PathBuf,
    /// As the editor wrote it.
    pub cwd: String,
    /// As the editor wrote them.
    pub additional_directories: Vec<String>,
    pub fork: Option<ForkName>,
    /// An agent saves a session only once it has a prompt, so an unused one cannot be opened again.
    pub is_used: bool,
    pub policy: Policy,
    pub title: Option<String>,
    pub updated: Timestamp,
}

/// How many prompts are kept, of all sessions together.
const MAX_PROMPTS: u32 = 2000;

const SELECT: &str =
    "SELECT id, agents_id, workspace, cwd, policy, title, updated, additional_directories, fork
    FROM sessions WHERE agent = ?1";

impl Store {
    pub fn save_session(&self, agent: &str, session: &SessionRecord) -> Result<()> {
        let SessionRecord { id, agents_id, workspace, cwd, policy, title, updated, .. } = session;
        let (policy, updated) = (policy.name(), updated.as_millisecond());
        let more = serde_json::json!(session.additional_directories).to_string();
        let fork = session.fork.as_ref().map(ForkName::as_str);
        let row = (agent, id, agents_id, blob(workspace), cwd, policy, title, updated, more, fork);
        let sql = "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.with_short_timeout(|| self.execute(sql, row))
    }

    /// Keeps a prompt that the user has sent, and lets the oldest go. `blocks` is JSON.
    pub fn save_prompt(&self, agent: &str, session: &str, blocks: &str) -> Result<()> {
        self.add_prompts("INSERT INTO prompts VALUES (NULL, ?, ?, ?)", (agent, session, blocks))
    }

    pub fn copy_prompts(&self, agent: &str, from: &str, to: &str) -> Result<()> {
        let sql = "INSERT INTO prompts SELECT NULL, agent, ?3, blocks FROM prompts
            WHERE agent = ?1 AND session = ?2 ORDER BY sequence";
        self.add_prompts(sql, (agent, from, to))
    }

    fn add_prompts(&self, sql: &str, params: (&str, &str, &str)) -> Result<()> {
        let trim = "DELETE FROM prompts WHERE sequence <= (SELECT max(sequence) FROM prompts) - ?";
        self.with_short_timeout(|| {
            self.execute(sql, params)?;
            self.execute(trim, [MAX_PROMPTS])
        })
    }

    /// Oldest first.
    pub fn prompts(&self, agent: &str, session: &str) -> Result<Vec<String>> {
        let sql = "SELECT blocks FROM prompts WHERE agent = ? AND session = ? ORDER BY sequence";
        self.rows(sql, (agent, session), |row| row.get(0))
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

    /// The title, or else the id, of each session of any agent that works in this fork. Newest first.
    pub fn threads_in_fork(&self, workspace: &Path, fork: &ForkName) -> Result<Vec<String>> {
        let sql = "SELECT coalesce(title, id) FROM sessions WHERE workspace = ? AND fork = ? ORDER BY updated DESC";
        self.rows(sql, (blob(workspace), fork.as_str()), |row| row.get(0))
    }

    pub fn fork_of_session(&self, workspace: &Path, id: &str) -> Result<Option<ForkName>> {
        let sql = "SELECT fork FROM sessions WHERE workspace = ? AND id = ? AND fork IS NOT NULL";
        let names = self.rows(sql, (blob(workspace), id), |row| row.get::<_, String>(0))?;
        Ok(names.first().and_then(|name| name.parse().ok()))
    }

    pub fn forget_sessions_in(&self, workspace: &Path) -> Result<()> {
        let prompts = "DELETE FROM prompts
            WHERE (agent, session) IN (SELECT agent, id FROM sessions WHERE workspace = ?)";
        self.execute(prompts, [blob(workspace)])?;
        self.execute("DELETE FROM sessions WHERE workspace = ?", [blob(workspace)])
    }

    pub fn forget_session(&self, agent: &str, id: &str) -> Result<()> {
        self.execute("DELETE FROM prompts WHERE agent = ? AND session = ?", (agent, id))?;
        self.execute("DELETE FROM sessions WHERE agent = ? AND id = ?", (agent, id))
    }
}

fn session(row: &Row) -> rusqlite::Result<SessionRecord> {
    Ok(SessionRecord {
        id: row.get(0)?,
        agents_id: row.get(1)?,
        workspace: path_at(row, 2)?,
        cwd: row.get(3)?,
        additional_directories: serde_json::from_str(&row.get::<_, String>(7)?).unwrap_or_default(),
        fork: row.get::<_, Option<String>>(8)?.and_then(|name| name.parse().ok()),
        is_used: true,
        policy: Policy::named(&row.get::<_, String>(4)?).unwrap_or(Policy::Plan),
        title: row.get(5)?,
        updated: time_at(row, 6)?,
    })
}
