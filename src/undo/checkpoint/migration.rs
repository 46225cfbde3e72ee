//! Converts a history from format 1. A kill leaves it at format 1, and the next attempt resumes.
//!
//! Format 1 has a file `history/N` for each turn, with contents in `objects/` and paths relative to
//! the workspace. The copies that its undos left in `undone/` stay where they are.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;
use std::{fs, io};

use borsh::BorshDeserialize;

use super::snapshot::{Difference, Node, Snapshot};
use super::{SNAPSHOT, convert};
use crate::undo::codec::read_name;
use crate::undo::disk::unless_missing;
use crate::undo::history::{History, create_private, numbers_in, write_whole};
use crate::undo::record::{Header, Kind, Label, Time};

#[derive(BorshDeserialize)]
struct OldChange {
    #[borsh(deserialize_with = "read_name")]
    path: PathBuf,
    before: Node,
    after: Node,
}

#[derive(BorshDeserialize)]
struct OldRecord {
    kind: u8,
    changes: Vec<OldChange>,
}

pub fn migrate(history: &History) -> io::Result<()> {
    let old = history.path("history");
    for number in numbers_in(&old)? {
        let file = old.join(number.to_string());
        let (kind, changes) = match borsh::from_slice(&fs::read(&file)?) {
            Ok(OldRecord { kind: 0, changes }) => (Kind::Turn, changes),
            Ok(OldRecord { kind: 1, changes }) => (Kind::UnfinishedTurn, changes),
            // The record is damaged, or only lists the copies that an undo made.
            _ => continue,
        };
        let began = file.metadata()?.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        let label = Label { began: began.as_nanos() as Time, ..Label::default() };
        let header = Header { kind, label, is_sealed: true, ..Header::default() };
        let difference = |OldChange { path, before, after }| Difference {
            path: history.workspace.join(path),
            before: (before, None),
            after: (after, None),
        };
        let differences: Vec<_> = changes.into_iter().map(difference).collect();
        create_private(&history.folder(number))?;
        history.save(&mut convert::record(history, number, header, &differences)?)?;
    }
    let snapshot = unless_missing(fs::read(history.path(SNAPSHOT)))?;
    if let Some(Snapshot(listings)) = snapshot.and_then(|bytes| Snapshot::decode(&bytes)) {
        let listings = listings.into_iter().map(|(path, it)| (history.workspace.join(path), it));
        write_whole(&history.path(SNAPSHOT), &Snapshot(listings.collect()).encode())?;
    }
    unless_missing(fs::remove_file(history.path("tracked")))?;
    unless_missing(fs::remove_dir_all(old)).map(drop)
}
