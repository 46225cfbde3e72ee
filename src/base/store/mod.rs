//! What boxgate remembers, in one SQLite file that no box can see and several editors share.

mod audit;
mod grants;
mod migrations;
mod ports;
mod sessions;
mod watch;
mod workspaces;

use std::cell::{OnceCell, RefCell};
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use audit::{AuditRecord, Outcome, Trace};
pub use grants::{Grant, GrantScope, REVEAL_BLOB, REVEAL_FILE, REVEAL_VALUE};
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
    /// The index of the write-ahead log. It is never closed, because closing any descriptor of a
    /// file drops SQLite's locks on that file.
    log_index: OnceCell<Option<&'static File>>,
    /// Audit records that could not be written yet, because the store was locked or the disk full.
    unwritten: RefCell<Vec<AuditRecord>>,
    /// Workspaces and digests that are trusted until this process ends.
    trusted_for_now: RefCell<Vec<(PathBuf, String)>>,
}

/// Two of these are equal only if no process wrote to the store between them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Revision {
    /// In SQLite's file format, the index of the write-ahead log starts with this header, which
    /// every commit changes as its last step.
    log_header: [u8; 48],
    trusted_for_now: usize,
}

impl Store {
    pub fn open(directory: &Path) -> Result<Self> {
        create_private_directory(directory)?;
        let path = directory.join("boxgate.db");
        let connection = Connection::open(&path).map_err(|error| failure(&path, &error))?;
        let (log_index, unwritten, trusted_for_now) = Default::default();
        let mut store = Self { connection, path, log_index, unwritten, trusted_for_now };
        store.migrate()?;
        Ok(store)
    }

    /// `None` if the store cannot be read. Every prompt asks, and `PRAGMA data_version` would take
    /// a lock where this takes one read.
    pub fn revision(&self) -> Option<Revision> {
        let open =
            || Some(&*Box::leak(File::open(self.path.with_extension("db-shm")).ok()?.into()));
        let mut log_header = [0; 48];
        self.log_index.get_or_init(open).as_ref()?.read_exact_at(&mut log_header, 0).ok()?;
        Some(Revision { log_header, trusted_for_now: self.trusted_for_now.borrow().len() })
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
