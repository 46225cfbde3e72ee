//! What `boxgate watch` must not forget: accepted events, watermarks, and each task's session.

use std::collections::HashMap;

use jiff::Timestamp;

use super::Store;
use crate::base::error::Result;

/// How long an event's id is kept to recognise duplicates, and a task's session is kept.
const KEPT_MILLISECONDS: i64 = 90 * 24 * 3600 * 1000;

/// What is stored for one watcher, which is one agent in one workspace.
#[derive(Clone, Copy)]
pub struct WatcherState<'a> {
    pub store: &'a Store,
    pub watcher: &'a str,
}

pub struct Waiting {
    pub sequence: i64,
    pub plugin: String,
    pub event: String,
    pub attempts: u32,
}

impl WatcherState<'_> {
    /// Queues an event. Returns false if its id has been seen before.
    pub fn accept(&self, plugin: &str, id: &str, event: &str) -> Result<bool> {
        let sql = "INSERT OR IGNORE INTO events (watcher, plugin, id, event, received)
                   VALUES (?, ?, ?, ?, ?)";
        self.store.changes_rows(sql, (self.watcher, plugin, id, event, now()))
    }

    /// The queued events, oldest first.
    pub fn waiting(&self) -> Result<Vec<Waiting>> {
        let sql = "SELECT sequence, plugin, event, attempts FROM events
                   WHERE watcher = ? AND event IS NOT NULL ORDER BY sequence";
        self.store.rows(sql, [self.watcher], |row| {
            let (sequence, plugin, event, attempts) = row.try_into()?;
            Ok(Waiting { sequence, plugin, event, attempts })
        })
    }

    pub fn count_attempt(&self, sequence: i64) -> Result<()> {
        let sql = "UPDATE events SET attempts = attempts + 1 WHERE sequence = ?";
        self.store.execute(sql, [sequence])
    }

    /// Marks an event as handled. Its id is kept, so that a duplicate is still recognised.
    pub fn finish(&self, sequence: i64) -> Result<()> {
        self.store.execute("UPDATE events SET event = NULL WHERE sequence = ?", [sequence])?;
        let old = [now() - KEPT_MILLISECONDS];
        self.store.execute("DELETE FROM events WHERE event IS NULL AND received < ?", old)
    }

    /// The version of each task that the agent has been woken for.
    pub fn watermarks(&self, plugin: &str, kind: &str) -> Result<HashMap<String, String>> {
        let sql =
            "SELECT task, version FROM watermarks WHERE watcher = ? AND plugin = ? AND kind = ?";
        let rows = self.store.rows(sql, (self.watcher, plugin, kind), |row| row.try_into())?;
        Ok(rows.into_iter().collect())
    }

    pub fn mark(&self, plugin: &str, kind: &str, task: &str, version: Option<&str>) -> Result<()> {
        match version {
            Some(version) => self.store.execute(
                "INSERT OR REPLACE INTO watermarks VALUES (?, ?, ?, ?, ?)",
                (self.watcher, plugin, kind, task, version),
            ),
            None => self.store.execute(
                "DELETE FROM watermarks WHERE watcher = ? AND plugin = ? AND kind = ? AND task = ?",
                (self.watcher, plugin, kind, task),
            ),
        }
    }

    pub fn session_of(&self, plugin: &str, task: &str) -> Result<Option<String>> {
        let sql = "SELECT session FROM tasks WHERE watcher = ? AND plugin = ? AND task = ?";
        Ok(self.store.rows(sql, (self.watcher, plugin, task), |row| row.get(0))?.pop())
    }

    /// Records the session that later events of this task should wake.
    pub fn await_task(&self, plugin: &str, task: &str, session: &str) -> Result<()> {
        let row = (self.watcher, plugin, task, session, now());
        self.store.execute("INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?, ?)", row)?;
        let old = [now() - KEPT_MILLISECONDS];
        self.store.execute("DELETE FROM tasks WHERE updated < ?", old)
    }
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
