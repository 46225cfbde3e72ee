//! One record for each decision of the gate.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Store;
use crate::base::error::{Context, Result};

pub(super) const KEPT_RECORDS: i64 = 50_000;
const MAX_UNWRITTEN: usize = 1000;

/// One decision of the gate, as `boxgate log --json` prints it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "boxgate audit record")]
pub struct AuditRecord {
    /// The action's version 7 UUID.
    #[schemars(with = "String", extend("format" = "uuid"))]
    pub id: Uuid,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// Who acted: `agent:NAME`, `CALLER:NAME` in a sub-run, such as `peer:codex`, or `user` for
    /// `boxgate run` and `boxgate shell`.
    pub principal: String,
    pub workspace: Option<String>,
    pub session: Option<String>,
    /// A capability's name, such as `shell` or `net.connect`.
    pub action: String,
    /// The command, path, host or tool, with anything that looks like a secret taken out.
    pub subject: String,
    /// What decided.
    pub rule: String,
    pub outcome: Outcome,
    /// What a plugin then did, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trace: Vec<Trace>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Trace {
    /// Its URL has no query. Without a status, no answer came.
    Request {
        method: String,
        url: String,
        status: Option<u16>,
    },
    /// A file that the model was not given.
    Artifact {
        media_type: String,
        file: String,
    },
    Failure {
        error: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Allowed,
    Denied,
    /// The dialog ended without an answer.
    Cancelled,
}

impl Store {
    /// If the write fails, the record stays in memory and is written with the next one.
    pub fn record(&self, record: AuditRecord) -> Result<()> {
        let mut unwritten = self.unwritten.borrow_mut();
        if unwritten.len() < MAX_UNWRITTEN {
            unwritten.push(record);
        }
        self.with_short_timeout(|| self.write_records(&mut unwritten))
    }

    pub fn add_trace(&self, id: Uuid, trace: Trace) -> Result<()> {
        if let Some(record) = self.unwritten.borrow_mut().iter_mut().find(|record| record.id == id)
        {
            record.trace.push(trace);
            return Ok(());
        }
        let sql = "UPDATE audit
                   SET record = json_insert(record, '$.trace', json('[]'), '$.trace[#]', json(?2))
                   WHERE sequence = (SELECT sequence FROM audit WHERE record ->> 'id' = ?1
                                     ORDER BY sequence DESC LIMIT 1)";
        self.execute(sql, (id.to_string(), serde_json::json!(trace).to_string()))
    }

    fn write_records(&self, unwritten: &mut Vec<AuditRecord>) -> Result<()> {
        while let Some(record) = unwritten.first() {
            let json = serde_json::to_string(record).context("cannot write an audit record")?;
            let sql = "INSERT INTO audit (workspace, session, record) VALUES (?, ?, ?)";
            self.execute(sql, (&record.workspace, &record.session, json))?;
            unwritten.remove(0);
            let sequence = self.connection.last_insert_rowid();
            if sequence % 100 == 0 {
                self.execute("DELETE FROM audit WHERE sequence <= ?", [sequence - KEPT_RECORDS])?;
            }
        }
        Ok(())
    }

    /// The latest `limit` records, oldest first.
    pub fn records(
        &self,
        workspace: Option<&str>,
        session: Option<&str>,
        limit: u32,
    ) -> Result<Vec<AuditRecord>> {
        let sql = "SELECT record FROM audit WHERE (?1 IS NULL OR workspace = ?1) AND (?2 IS NULL OR session = ?2)
                   ORDER BY sequence DESC LIMIT ?3";
        let rows: Vec<String> = self.rows(sql, (workspace, session, limit), |row| row.get(0))?;
        let parse =
            |json: &String| serde_json::from_str(json).context("an audit record is damaged");
        rows.iter().rev().map(parse).collect()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Err(error) = self.write_records(&mut self.unwritten.take()) {
            tracing::warn!("some decisions are missing from the log: {error}");
        }
    }
}
