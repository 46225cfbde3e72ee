//! What boxgate remembers, in one SQLite file that no box can see and several editors share.

mod audit;
mod grants;
mod migrations;
mod ports;
mod sessions;
mod watch;
mod workspaces;

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use audit::{AuditRecord, Outcome, Trace};
pub use grants::{Grant, GrantScope, REVEAL};
use rusqlite::{Connection, Params, Row};
pub use sessions::SessionRecord;
pub use watch::{Waiting, WatcherState};
pub use workspaces::Withheld;

use crate::base::error::{Error, Result};
use crate::base::host::files::create_private_directory;

/// How long to wait for another boxgate's write. The wait blocks the relay's thread.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Store {
    connection: Connection,
    path: PathBuf,
    /// Audit records that could not be written yet, because the store was locked or the disk full.
    unwritten: RefCell<Vec<AuditRecord>>,
    /// Workspaces and digests that are trusted until this process ends.
    trusted_for_now: RefCell<Vec<(PathBuf, String)>>,
}

/// Two of these are equal only if no process wrote to the store between them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Revision {
    /// SQLite's `data_version`, which only other connections' commits change.
    others_writes: i64,
    own_writes: u64,
    trusted_for_now: usize,
}

impl Store {
    pub fn open(directory: &Path) -> Result<Self> {
        create_private_directory(directory)?;
        let path = directory.join("boxgate.db");
        let connection = Connection::open(&path).map_err(|error| failure(&path, &error))?;
        let (unwritten, trusted_for_now) = Default::default();
        let mut store = Self { connection, path, unwritten, trusted_for_now };
        store.migrate()?;
        Ok(store)
    }

    /// `None` if the store cannot be read.
    pub fn revision(&self) -> Option<Revision> {
        Some(Revision {
            others_writes: self.rows("PRAGMA data_version", (), |row| row.get(0)).ok()?.pop()?,
            own_writes: self.connection.total_changes(),
            trusted_for_now: self.trusted_for_now.borrow().len(),
        })
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.changes_rows(sql, params).map(drop)
    }

    /// Runs the statement, and returns whether it changed any row.
    fn changes_rows(&self, sql: &str, params: impl Params) -> Result<bool> {
        let changed = self.connection.prepare_cached(sql).and_then(|mut it| it.execute(params));
        changed.map(|count| count > 0).map_err(|error| failure(&self.path, &error))
    }

    /// For writes that no decision depends on. They give up quickly if the store is locked.
    fn with_short_timeout<T>(&self, write: impl FnOnce() -> Result<T>) -> Result<T> {
        _ = self.connection.busy_timeout(Duration::from_millis(100));
        let written = write();
        _ = self.connection.busy_timeout(BUSY_TIMEOUT);
        written
    }

    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let statement = self.connection.prepare_cached(sql);
        let rows = statement.and_then(|mut it| it.query_map(params, read)?.collect());
        rows.map_err(|error| failure(&self.path, &error))
    }
}

fn failure(path: &Path, error: &rusqlite::Error) -> Error {
    use rusqlite::ErrorCode::{DatabaseBusy, DatabaseCorrupt, NotADatabase};
    let fix = match error.sqlite_error_code() {
        Some(DatabaseBusy) => "another program holds it locked; try again when that is done",
        Some(DatabaseCorrupt | NotADatabase) => {
            "move the file away; boxgate then starts with no grants"
        }
        _ => "check that its disk has room and that you may write there",
    };
    Error::new(format!("cannot use {}: {error}", path.display())).fix(fix)
}

fn blob(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

fn path_at(row: &Row, column: usize) -> rusqlite::Result<PathBuf> {
    row.get(column).map(|bytes| OsString::from_vec(bytes).into())
}

fn time_at(row: &Row, column: usize) -> rusqlite::Result<jiff::Timestamp> {
    Ok(jiff::Timestamp::from_millisecond(row.get(column)?).unwrap_or_default())
}

#[cfg(test)]
mod tests;
