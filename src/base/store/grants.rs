//! Remembered answers. They are read at each decision, so a revocation reaches running servers.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::Row;
use serde::{Serialize, Serializer};

use super::{Store, blob, path_at, time_at};
use crate::base::error::Result;

/// The action of a grant that shows the box the version that git has of a hidden file, and never
/// what the user adds to it later. Its pattern is in gitignore syntax.
pub const REVEAL_BLOB: &str = "fs.reveal";
/// The action of a grant that shows the box a file itself. Its pattern is in gitignore syntax.
pub const REVEAL_FILE: &str = "secret.file";
/// The action of a grant that shows the box one real value in a stand-in. Its pattern is the file's
/// path in the workspace, a colon, and the value's name.
pub const REVEAL_VALUE: &str = "secret.value";

/// It is serialised as `boxgate grants --json` prints it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Grant {
    pub id: i64,
    pub action: String,
    pub pattern: String,
    /// Absent for a grant that holds everywhere.
    #[serde(serialize_with = "lossy")]
    pub workspace: Option<PathBuf>,
    pub created: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum GrantScope<'a> {
    Workspace(&'a Path),
    Everywhere,
}

impl<'a> GrantScope<'a> {
    fn key(self) -> &'a [u8] {
        match self {
            Self::Workspace(path) => blob(path),
            Self::Everywhere => &[],
        }
    }
}

const SELECT: &str = "SELECT id, action, pattern, workspace, created FROM grants";

impl Store {
    pub fn add_grant(&self, action: &str, pattern: &str, reach: GrantScope) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO grants (action, pattern, workspace, created) VALUES (?, ?, ?, ?)";
        self.execute(sql, (action, pattern, reach.key(), Timestamp::now().as_millisecond()))
    }

    /// A look-up by key, so that its cost does not grow with the number of grants.
    pub fn find_grant(
        &self,
        action: &str,
        pattern: &str,
        reach: GrantScope,
    ) -> Result<Option<Grant>> {
        let sql = format!(
            "{SELECT} WHERE action = ? AND pattern = ? AND workspace IN (?, x'') ORDER BY workspace DESC LIMIT 1"
        );
        Ok(self.rows(&sql, (action, pattern, reach.key()), grant)?.pop())
    }

    pub fn grants_for(&self, action: &str, workspace: &Path) -> Result<Vec<Grant>> {
        let sql = format!("{SELECT} WHERE action = ? AND workspace IN (?, x'') ORDER BY id");
        self.rows(&sql, (action, blob(workspace)), grant)
    }

    /// The grants that apply in `workspace`, or all grants if it is `None`.
    pub fn grants(&self, workspace: Option<&Path>) -> Result<Vec<Grant>> {
        let sql = format!("{SELECT} WHERE ?1 IS NULL OR workspace IN (?1, x'') ORDER BY id");
        self.rows(&sql, [workspace.map(blob)], grant)
    }

    pub fn revoke_grant(&self, id: i64) -> Result<bool> {
        self.changes_rows("DELETE FROM grants WHERE id = ?", [id])
    }
}

fn lossy<S: Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(to)
}

fn grant(row: &Row) -> rusqlite::Result<Grant> {
    Ok(Grant {
        id: row.get(0)?,
        action: row.get(1)?,
        pattern: row.get(2)?,
        workspace: Some(path_at(row, 3)?).filter(|path| !path.as_os_str().is_empty()),
        created: time_at(row, 4)?,
    })
}
