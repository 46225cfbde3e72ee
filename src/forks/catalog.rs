//! The table of a snapshot's directories, which several processes read and add to.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use rusqlite::{Connection, TransactionBehavior};

use super::loans::Loan;
use super::version::{Time, path_from, stored};

const SCHEMA: &str = "PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS directories (id INTEGER PRIMARY KEY, source BLOB NOT NULL, contents BLOB)";
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

pub type Id = i64;

#[derive(Debug)]
pub struct Catalog(Connection);

pub struct Row {
    pub id: Id,
    /// The project's directory.
    pub source: PathBuf,
    /// `None` until the directory is captured.
    pub contents: Option<Contents>,
}

#[derive(Default, BorshSerialize, BorshDeserialize)]
pub struct Contents {
    pub modified: Time,
    /// Sets the names of the kept files apart from those of another process that captures this directory too.
    pub attempt: u32,
    /// The names of the files and links.
    pub files: Vec<Vec<u8>>,
    pub directories: Vec<Subdirectory>,
    pub loans: Vec<Loan>,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Subdirectory {
    pub name: Vec<u8>,
    pub mode: u32,
    pub modified: Time,
    /// `None` for an empty one. The catalog chooses the number.
    pub id: Option<Id>,
}

impl Contents {
    /// The name under which the snapshot keeps a file of the directory `id`.
    pub fn kept_name(&self, id: Id, index: usize) -> String {
        format!("{id:x}.{:x}.{index:x}", self.attempt)
    }
}

impl Catalog {
    /// The number of each of `tops` is its place in that list.
    pub fn open(folder: &Path, tops: &[PathBuf]) -> io::Result<Self> {
        // SQLite ignores its busy timeout when two processes switch to a write-ahead log at once.
        let _lock = File::open(folder).and_then(|it| it.lock().map(|()| it))?;
        let open = || {
            let connection = Connection::open(folder.join("catalog"))?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            // No other file of a fork waits for the disk either.
            connection.pragma_update(None, "synchronous", "OFF")?;
            connection.pragma_update(None, "cache_size", 64)?;
            connection.execute_batch(SCHEMA)?;
            for (id, top) in (0..).zip(tops) {
                let add = "INSERT OR IGNORE INTO directories (id, source) VALUES (?, ?)";
                connection.execute(add, (id as Id, stored(top)))?;
            }
            Ok::<_, rusqlite::Error>(Self(connection))
        };
        open().map_err(io::Error::other)
    }

    /// Up to `limit` rows, from `first` on. A directory comes before those in it.
    pub fn rows(&self, first: Id, limit: u32) -> io::Result<Vec<Row>> {
        let read = || {
            let select = "SELECT * FROM directories WHERE id >= ? ORDER BY id LIMIT ?";
            let mut statement = self.0.prepare_cached(select)?;
            let rows = statement.query_map((first, limit), |row| row.try_into())?;
            rows.collect::<rusqlite::Result<Vec<(Id, Vec<u8>, Option<Vec<u8>>)>>>()
        };
        let row = |(id, source, contents): (_, Vec<u8>, Option<Vec<u8>>)| {
            let contents = contents.map(|it| borsh::from_slice(&it)).transpose()?;
            Ok(Row { id, source: path_from(&source), contents })
        };
        read().map_err(io::Error::other)?.into_iter().map(row).collect()
    }

    /// Stores these contents, and gives their directories rows. Returns those that another process has stored first.
    pub fn add(&mut self, captured: Vec<(Row, Contents)>) -> io::Result<Vec<(Row, Contents)>> {
        let add = || {
            let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let mut late = Vec::new();
            for (row, mut contents) in captured {
                let select = "SELECT 1 FROM directories WHERE id = ? AND contents IS NULL";
                if !transaction.prepare_cached(select)?.exists([row.id])? {
                    late.push((row, contents));
                    continue;
                }
                for below in contents.directories.iter_mut().filter(|it| it.id.is_some()) {
                    let source = stored(&row.source.join(path_from(&below.name)));
                    let insert = "INSERT INTO directories (source) VALUES (?)";
                    below.id = Some(transaction.prepare_cached(insert)?.insert([source])?);
                }
                let update = "UPDATE directories SET contents = ? WHERE id = ?";
                transaction.prepare_cached(update)?.execute((borsh::to_vec(&contents)?, row.id))?;
            }
            transaction.commit()?;
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(late)
        };
        add().map_err(io::Error::other)
    }
}
