//! Format 2, byte for byte. The files in `format-2/` stand for histories that users have on disk, so
//! they must never be written anew.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::undo::checkpoint::snapshot::{self, Content, Snapshot, Stamp};
use crate::undo::record::{Change, Entry, Header, Kind, Label, Node, Record, RefChange, Version};

const RECORD: &[u8] = include_bytes!("format-2/record");
const SNAPSHOT: &[u8] = include_bytes!("format-2/snapshot");

fn not_utf8() -> PathBuf {
    OsStr::from_bytes(b"/work/caf\xe9").into()
}

/// Every variant of every type in a record. No two fields of a type hold the same value.
fn entries() -> Vec<Entry> {
    let (prompts, sessions) = (vec!["één".into(), "two".into()], vec!["session".into()]);
    let label = Label { began: 1, agent: "agent".into(), prompts, sessions };
    let [undo, redo] = [Kind::Undo { of: 2 }, Kind::Redo { of: 3 }];
    let kinds = [Kind::Turn, Kind::BetweenTurns, Kind::UnfinishedTurn, undo, redo];
    let header = Header { label, ended: 4, bytes: 5, is_sealed: true, ..Header::default() };
    let headers = kinds.map(|kind| Header { kind, ..header.clone() });
    let version = Version { id: 6, inode: 7, size: 8, modified: 9, hash: Some([10; 32]) };
    let changes = [
        (Node::Absent, Node::File { version, mode: 0o644 }),
        (Node::File { version: Version { hash: None, ..version }, mode: 0o600 }, Node::Unknown),
        (Node::Link { target: not_utf8() }, Node::Directory { mode: 0o755 }),
        (Node::Special { mode: 0o10644 }, Node::Pending { until: 11 }),
    ]
    .map(|(before, after)| Change { path: not_utf8(), before, after });
    let (git_directory, name) = ("/work/.git".into(), "HEAD".into());
    let change = RefChange { git_directory, name, before: None, after: Some("abc".into()) };
    let mut entries = Vec::from(headers.map(Entry::Header));
    entries.extend((0..).zip(changes).map(|(index, change)| Entry::Change { index, change }));
    entries.extend([
        Entry::Ref { index: 0, change },
        Entry::GitDirectory("/work/.git".into()),
        Entry::Rebuildable("/work/target".into()),
        Entry::Retimed { new: 12, old: 13 },
    ]);
    entries
}

/// It has one directory, because directories are stored in no particular order.
fn snapshot() -> Snapshot {
    use snapshot::Node::*;
    let content = Content { hash: [1; 32], size: 2 };
    let stamp = Stamp { inode: 3, size: 4, modified: 5, changed: 6 };
    let listing = [
        Absent,
        File { content, mode: 0o644 },
        Link { target: content },
        Directory { mode: 0o755 },
        Unsaved { size: 7, modified: 8 },
        Excluded,
        TooLarge { size: 9, modified: 10, mode: 0o600 },
    ]
    .map(|node| snapshot::Entry {
        name: not_utf8().into(),
        node,
        stamp: node.content().map(|_| stamp),
    });
    Snapshot([(not_utf8(), listing.into())].into())
}

#[test]
fn format_2_is_written_and_read_byte_for_byte() {
    let (mut written, mut unread) = (Vec::new(), RECORD);
    for entry in entries() {
        entry.append_to(&mut written);
        assert_eq!(Entry::next(&mut unread), Some(entry));
    }
    assert_eq!(written, RECORD);
    assert_eq!(snapshot().encode(), SNAPSHOT);
    assert_eq!(Snapshot::decode(SNAPSHOT), Some(snapshot()));
}

#[test]
fn a_cut_or_damaged_file_fails_cleanly() {
    assert!((0..SNAPSHOT.len()).all(|end| Snapshot::decode(&SNAPSHOT[..end]).is_none()));
    assert_eq!(Snapshot::decode(&[SNAPSHOT, b"\0"].concat()), None);
    // Each length in turn claims four billion items. Allocating that many would abort the test.
    let damaged = |bytes: &[u8], at: usize| [&bytes[..at], &[0xff; 4], &bytes[at + 4..]].concat();
    assert_eq!(Snapshot::decode(&damaged(SNAPSHOT, 0)), None);
    for at in 0..SNAPSHOT.len() - 3 {
        Snapshot::decode(&damaged(SNAPSHOT, at));
    }
    for at in 0..RECORD.len() - 3 {
        assert!(Record::parse(1, &damaged(RECORD, at)).is_none_or(|it| it.changes.len() <= 4));
    }
}
