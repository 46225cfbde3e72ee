//! What is stored about each workspace: whether a box could write it, its trust, the paths that
//! must stay hidden, what its boxes wrote under secret names, and the notices that the user has seen.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Store, blob, path_at};
use crate::base::error::Result;

/// The limit for one workspace. The oldest digests go first.
const KEPT_DIGESTS: u32 = 2000;

/// Why a path stays hidden even if a box later removes or forges the evidence.
#[derive(Debug, Clone, PartialEq)]
pub enum Withheld {
    /// The path was the target of this link, whose name is hidden.
    TargetOf(PathBuf),
    /// The path was untracked source code in a directory named `secrets` or `credentials`.
    Untracked,
}

impl Store {
    /// Every directory that a box was ever allowed to write.
    pub fn written_directories(&self) -> Result<Vec<PathBuf>> {
        self.rows("SELECT path FROM workspaces", (), |row| path_at(row, 0))
    }

    /// Every directory that has had a session, or that a box was allowed to write.
    pub fn known_directories(&self) -> Result<Vec<PathBuf>> {
        let sql = "SELECT path FROM workspaces UNION SELECT workspace FROM sessions ORDER BY 1";
        self.rows(sql, (), |row| path_at(row, 0))
    }

    pub fn note_written(&self, directory: &Path) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO workspaces VALUES (?)", [blob(directory)])
    }

    pub fn is_trusted(&self, workspace: &Path, digest: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM trust WHERE workspace = ? AND digest = ?";
        let for_now = self.trusted_for_now.borrow().contains(&(workspace.into(), digest.into()));
        Ok(for_now || !self.rows(sql, (blob(workspace), digest), |_| Ok(()))?.is_empty())
    }

    pub fn trust_for_now(&self, workspace: &Path, digest: &str) {
        self.trusted_for_now.borrow_mut().push((workspace.to_owned(), digest.to_owned()));
    }

    pub fn trust(&self, workspace: &Path, digest: &str) -> Result<()> {
        self.execute("INSERT OR REPLACE INTO trust VALUES (?, ?)", (blob(workspace), digest))
    }

    pub fn distrust(&self, workspace: &Path) -> Result<bool> {
        self.changes_rows("DELETE FROM trust WHERE workspace = ?", [blob(workspace)])
    }

    pub fn withheld(&self) -> Result<BTreeMap<PathBuf, Withheld>> {
        let rows = self.rows("SELECT path, link FROM withheld", (), |row| {
            let link = path_at(row, 1)?;
            let is_link = !link.as_os_str().is_empty();
            let why = if is_link { Withheld::TargetOf(link) } else { Withheld::Untracked };
            Ok((path_at(row, 0)?, why))
        });
        Ok(rows?.into_iter().collect())
    }

    pub fn update_withheld(
        &self,
        before: &BTreeMap<PathBuf, Withheld>,
        after: &BTreeMap<PathBuf, Withheld>,
    ) -> Result<()> {
        let paths = after.keys().chain(before.keys());
        let mut changed = paths.filter(|path| after.get(*path) != before.get(*path));
        changed.try_for_each(|path| self.withhold(path, after.get(path)))
    }

    pub fn withhold(&self, path: &Path, why: Option<&Withheld>) -> Result<()> {
        let insert = "INSERT OR REPLACE INTO withheld VALUES (?, ?)";
        match why {
            Some(Withheld::Untracked) => self.execute(insert, [blob(path), &[]]),
            Some(Withheld::TargetOf(link)) => self.execute(insert, [blob(path), blob(link)]),
            None => self.execute("DELETE FROM withheld WHERE path = ?", [blob(path)]),
        }
    }

    pub fn box_written(&self, workspace: &Path) -> Result<Vec<Vec<u8>>> {
        let sql = "SELECT digest FROM box_written WHERE workspace = ?";
        self.rows(sql, [blob(workspace)], |row| row.get(0))
    }

    pub fn add_box_written(&self, workspace: &Path, digests: &[&[u8]]) -> Result<()> {
        let insert = "INSERT OR REPLACE INTO box_written (workspace, digest) VALUES (?, ?)";
        digests.iter().try_for_each(|digest| self.execute(insert, [blob(workspace), digest]))?;
        let trim = "DELETE FROM box_written WHERE sequence IN
            (SELECT sequence FROM box_written WHERE workspace = ? ORDER BY 1 DESC LIMIT -1 OFFSET ?)";
        self.execute(trim, (blob(workspace), KEPT_DIGESTS))
    }

    pub fn was_notice_shown(&self, workspace: &Path, topic: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM told WHERE workspace = ? AND topic = ?";
        Ok(!self.rows(sql, (blob(workspace), topic), |_| Ok(()))?.is_empty())
    }

    pub fn mark_notice_shown(&self, workspace: &Path, topic: &str) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO told VALUES (?, ?)";
        self.with_short_timeout(|| self.execute(sql, (blob(workspace), topic)))
    }
}
