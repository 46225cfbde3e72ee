use std::path::Path;

use super::audit::KEPT_RECORDS;
use super::*;

/// A store in the first format. Every later release must open it without losing anything.
const FORMAT_1: &str = include_str!("format-1.sql");

#[test]
fn a_store_of_format_1_opens_whole() {
    let directory = tempfile::tempdir().unwrap();
    Connection::open(directory.path().join("boxgate.db")).unwrap().execute_batch(FORMAT_1).unwrap();
    let (store, project) = (Store::open(directory.path()).unwrap(), Path::new("/p"));
    assert_eq!(
        store.grants(Some(project)).unwrap().iter().map(|grant| &grant.pattern).collect::<Vec<_>>(),
        ["cargo test *", "a.example"]
    );
    assert_eq!(store.session("claude", "s").unwrap().unwrap().title.as_deref(), Some("A title"));
    assert_eq!(store.records(Some("/p"), None, 9).unwrap()[0].subject, "ls");
    assert!(
        store.is_trusted(project, "digest").unwrap()
            && store.was_notice_shown(project, "topic").unwrap()
    );
    assert_eq!(
        (store.written_directories().unwrap(), store.withheld().unwrap().len()),
        (vec![project.to_owned()], 1)
    );
}

#[test]
fn a_newer_or_damaged_store_is_refused_and_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("boxgate.db");
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 999).unwrap();
    assert!(Store::open(directory.path()).is_err_and(|error| error.what.contains("newer boxgate")));
    std::fs::write(&path, "not a database, and long enough for SQLite to notice").unwrap();
    assert!(
        Store::open(directory.path())
            .is_err_and(|error| error.fix.unwrap().contains("move the file"))
    );
    assert!(std::fs::read_to_string(&path).unwrap().starts_with("not a database"));
}

#[test]
fn the_audit_log_drops_its_oldest_records() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let json = FORMAT_1.split('\'').find(|text| text.starts_with('{')).unwrap();
    for sequence in [1, 150, KEPT_RECORDS + 99] {
        store
            .execute("INSERT INTO audit (sequence, record) VALUES (?, ?)", (sequence, json))
            .unwrap();
    }
    store.record(serde_json::from_str(json).unwrap()).unwrap();
    assert_eq!(
        store.rows("SELECT sequence FROM audit", (), |row| row.get::<_, i64>(0)).unwrap(),
        [150, KEPT_RECORDS + 99, KEPT_RECORDS + 100]
    );
}

#[test]
fn the_revision_changes_with_each_write_of_any_connection_and_with_no_read() {
    let scratch = tempfile::tempdir().unwrap();
    let stores = [(); 2].map(|()| Store::open(scratch.path()).unwrap());
    // This many writes make the write-ahead log start over several times.
    for number in 0..400 {
        let before = stores[0].revision().unwrap();
        assert_eq!(stores[number % 2].grants(None).unwrap().len(), number);
        assert_eq!(stores[0].revision(), Some(before));
        stores[number % 2].add_grant("shell", &number.to_string(), GrantScope::Everywhere).unwrap();
        assert_ne!(stores[0].revision(), Some(before));
    }
}

#[test]
fn two_projects_never_get_one_port_and_each_keeps_its_own() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let program = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = program.local_addr().unwrap().port();
    // These lie below the ephemeral ports that other tests get from the kernel.
    let candidates = || [busy].into_iter().chain(19000..19064).collect();
    let port = |project: &str| store.port_for(project.as_ref(), "db", 5432, candidates()).unwrap();
    let (first, second) = (port("/a").unwrap(), port("/b").unwrap());
    assert!(first != second && first != busy && second != busy);
    drop(program);
    assert_eq!([port("/b"), port("/a")], [Some(second), Some(first)]);
    assert_eq!(store.port_for("/c".as_ref(), "db", 5432, vec![first, second]), Ok(None));
    assert_eq!(store.service_ports().unwrap().len(), 2);
}

#[test]
fn prompts_go_with_their_session_and_the_oldest_make_room() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    for number in 0..1001 {
        store.save_prompt("claude", "source", &number.to_string()).unwrap();
    }
    store.copy_prompts("claude", "source", "fork").unwrap();
    let kept = |session| store.prompts("claude", session).unwrap();
    assert_eq!((&*kept("source")[0], &*kept("fork")[0], kept("fork").len()), ("2", "0", 1001));
    assert!(store.prompts("codex", "fork").unwrap().is_empty());
    store.forget_session("claude", "fork").unwrap();
    assert_eq!((kept("source").len(), kept("fork").len()), (999, 0));
}
