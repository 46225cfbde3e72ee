//! The store's format. Its version is the number of steps applied; a released step never changes.

use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::{BUSY_TIMEOUT, Store, failure};
use crate::base::error::{Error, Result};

/// Paths are blobs, because not all are UTF-8. Times are milliseconds since 1970.
const STEPS: [&str; 6] = ["
    CREATE TABLE workspaces (path BLOB PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE trust (workspace BLOB PRIMARY KEY, digest TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE withheld (path BLOB PRIMARY KEY, link BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE told (workspace BLOB, topic TEXT, PRIMARY KEY (workspace, topic)) WITHOUT ROWID;
    CREATE TABLE grants (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        action TEXT NOT NULL,
        pattern TEXT NOT NULL,
        workspace BLOB NOT NULL, -- empty: everywhere
        created INTEGER NOT NULL,
        UNIQUE (action, pattern, workspace)
    );
    CREATE TABLE sessions (
        agent TEXT,
        id TEXT,
        agents_id TEXT NOT NULL,
        workspace BLOB NOT NULL,
        cwd TEXT NOT NULL,
        policy TEXT NOT NULL,
        title TEXT,
        updated INTEGER NOT NULL,
        PRIMARY KEY (agent, id)
    ) WITHOUT ROWID;
    CREATE TABLE audit (sequence INTEGER PRIMARY KEY, workspace TEXT, session TEXT, record TEXT NOT NULL);
", "
    CREATE TABLE events (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT,
        watcher TEXT NOT NULL,
        plugin TEXT NOT NULL,
        id TEXT NOT NULL,
        event TEXT, -- null: settled
        attempts INTEGER NOT NULL DEFAULT 0,
        received INTEGER NOT NULL,
        UNIQUE (watcher, plugin, id)
    );
    CREATE TABLE watermarks (
        watcher TEXT, plugin TEXT, kind TEXT, task TEXT, version TEXT NOT NULL,
        PRIMARY KEY (watcher, plugin, kind, task)
    ) WITHOUT ROWID;
    CREATE TABLE tasks (
        watcher TEXT, plugin TEXT, task TEXT, session TEXT NOT NULL, updated INTEGER NOT NULL,
        PRIMARY KEY (watcher, plugin, task)
    ) WITHOUT ROWID;
", "
    CREATE TABLE ports (
        port INTEGER PRIMARY KEY,
        workspace BLOB NOT NULL,
        service TEXT NOT NULL,
        inside INTEGER NOT NULL,
        UNIQUE (workspace, service, inside)
    );
", "
    CREATE TABLE box_written (
        sequence INTEGER PRIMARY KEY,
        workspace BLOB NOT NULL,
        digest BLOB NOT NULL,
        UNIQUE (workspace, digest)
    );
", "
    ALTER TABLE sessions ADD COLUMN additional_directories TEXT NOT NULL DEFAULT '[]';
    CREATE TABLE prompts (
        sequence INTEGER PRIMARY KEY,
        agent TEXT NOT NULL,
        session TEXT NOT NULL,
        blocks TEXT NOT NULL
    );
", "
    ALTER TABLE sessions ADD COLUMN fork TEXT;
"];

impl Store {
    pub(super) fn migrate(&mut self) -> Result<()> {
        let found = upgrade(&mut self.connection).map_err(|error| failure(&self.path, &error))?;
        if found > STEPS.len() {
            let what = format!("{} has format {found}, from a newer boxgate", self.path.display());
            return Err(Error::new(what).fix("upgrade boxgate"));
        }
        Ok(())
    }
}

/// Returns the version that the file had.
fn upgrade(connection: &mut Connection) -> rusqlite::Result<usize> {
    let version = |connection: &Connection| {
        let number = connection.pragma_query_value(None, "user_version", |row| row.get(0));
        number.map(|number: u32| number as usize)
    };
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // With a write-ahead log, NORMAL survives a killed process and syncs only at checkpoints.
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.pragma_update(None, "wal_autocheckpoint", 200)?;
    let found = version(connection)?;
    if found >= STEPS.len() {
        return Ok(found);
    }
    use_write_ahead_log(connection)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another boxgate may have migrated the file before this one got the lock.
    let found = version(&transaction)?;
    for (step, version) in STEPS.iter().zip(1_u32..).skip(found) {
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", version)?;
    }
    transaction.commit().map(|()| found)
}

/// Retries by hand, because SQLite ignores its busy timeout when two processes switch at once.
fn use_write_ahead_log(connection: &Connection) -> rusqlite::Result<()> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            done => return done,
        }
    }
}

#[cfg(test)]
#[test]
fn a_store_of_format_3_keeps_its_rows_and_gains_what_boxes_wrote() {
    let (directory, project) = (tempfile::tempdir().unwrap(), std::path::Path::new("/p"));
    let rows = "PRAGMA user_version = 3;
        INSERT INTO grants VALUES (7, 'fs.reveal', '/.env', CAST('/p' AS BLOB), 0);
        INSERT INTO workspaces VALUES (CAST('/p' AS BLOB));";
    let released = Connection::open(directory.path().join("boxgate.db")).unwrap();
    released.execute_batch(&(STEPS[..3].concat() + rows)).unwrap();
    drop(released);

    let store = Store::open(directory.path()).unwrap();
    assert_eq!(store.grants_for(super::REVEAL_BLOB, project).unwrap()[0].id, 7);
    assert_eq!(store.written_directories().unwrap(), [project]);
    let digests: Vec<_> = (0..2001_u32).map(u32::to_be_bytes).collect();
    store.add_box_written(project, &digests.iter().map(|it| &it[..]).collect::<Vec<_>>()).unwrap();
    let kept = store.box_written(project).unwrap();
    assert!(kept.len() == 2000 && !kept.contains(&digests[0].to_vec()));
}
