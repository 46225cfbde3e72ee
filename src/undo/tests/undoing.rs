use proptest::prelude::*;

use super::*;
use crate::testing::seeded;
use crate::undo::Direction;

#[test]
fn leaves_what_the_user_edited_after_the_turn_or_while_being_asked() {
    let p = Project::with(&["a", "b", "c", "d"]);
    p.turn(|| {
        p.write_each(&["a", "b", "c", "new/e"], "agent");
        p.remove("d");
    });
    p.write("a", "user");
    assert_eq!(p.summary(), "~b ~c +d -new -new/e !a");
    let proposal = p.propose().unwrap();
    p.write_each(&["b", "d", "new/f"], "user");
    p.carry_out(&proposal);
    let contents = ["a", "b", "d", "new/f", "c"].map(|it| p.read(it));
    assert_eq!(contents, ["user", "user", "user", "user", "old"]);
}

#[test]
fn a_mode_and_contents_are_changes_of_their_own() {
    let p = Project::with(&["a", "b"]);
    for path in ["a", "b"] {
        p.set_mode(path, 0o644);
    }
    p.turn(|| {
        p.write("a", "agent");
        p.set_mode("b", 0o777);
    });
    p.set_mode("a", 0o600);
    p.write("b", "user");
    p.undo();
    let state = |path| (p.read(path), p.path(path).metadata().unwrap().mode() & 0o777);
    assert_eq!(["a", "b"].map(state), [("old".into(), 0o600), ("user".into(), 0o644)]);
}

#[test]
fn passes_over_a_turn_that_was_reverted_by_hand() {
    let p = Project::with(&["a", "b"]);
    p.turn(|| p.write("a", "new"));
    p.turn(|| p.write("b", "new"));
    p.write("b", "old");
    assert_eq!(p.summary(), "~a");
}

#[test]
fn takes_back_a_rename_that_changes_only_letter_case() {
    let p = Project::with(&["dir/file", "file"]);
    let before = p.contents();
    p.turn(|| {
        for name in ["dir", "file"] {
            fs::rename(p.path(name), p.path(name.to_uppercase())).unwrap();
        }
    });
    p.undo();
    assert_eq!(p.contents(), before);
}

#[test]
fn a_proposal_serves_once() {
    let p = Project::with(&["a"]);
    p.turn(|| p.write("a", "new"));
    let proposal = p.propose().unwrap();
    p.carry_out(&proposal);
    p.write("a", "new");
    assert!(p.open().carry_out(&proposal, None).err().unwrap().what.contains("done already"));
    assert_eq!(p.read("a"), "new");
}

#[test]
fn a_damaged_copy_is_never_restored() {
    let p = Project::with(&["a"]);
    p.write("b", "intact");
    p.turn(|| p.write_each(&["a", "b"], "new"));
    for copy in p.copies_of("old") {
        fs::write(copy, "bad").unwrap();
    }
    assert_eq!(p.summary(), "~b ?a");
}

#[test]
fn neither_reads_nor_writes_through_links() {
    let p = Project::with(&["dir/file", "hard", "soft"]);
    p.write("../outside/file", "private");
    p.write("../outside/other", "shared");
    let before = p.contents();
    p.turn(|| {
        p.link("dir", "../outside");
        p.link("soft", "../outside/file");
        p.remove("hard");
        fs::hard_link(p.path("../outside/other"), p.path("hard")).unwrap();
    });
    p.undo();
    assert_eq!([p.read("../outside/file"), p.read("../outside/other")], ["private", "shared"]);
    assert!(p.copies_of("private").is_empty());
    assert_eq!(p.contents(), before);
}

#[test]
#[cfg(target_os = "linux")]
fn never_waits_on_a_fifo() {
    let p = Project::with(&["a", ".git/HEAD"]);
    for name in [".git/config", ".git/packed-refs", ".git/index"] {
        rustix::fs::mkfifoat(rustix::fs::CWD, p.path(name), 0o600.into()).unwrap();
    }
    p.turn(|| p.write_each(&["a", ".git/HEAD"], "new"));
    assert_eq!(p.summary(), "~.git/HEAD ~a");
}

#[test]
#[cfg(target_os = "linux")]
fn restores_names_that_are_not_utf8() {
    let name: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(b"\xff\n/caf\xe9");
    let p = Project::with(&[]);
    p.write(name, "old");
    p.turn(|| p.write(name, "new"));
    p.undo();
    assert_eq!(p.read(name), "old");
}

fn edit(p: &Project, &(action, ref names): &(u8, Vec<&str>)) {
    let path = names.join("/");
    for depth in 1..names.len() {
        let above = names[..depth].join("/");
        if !p.path(&above).symlink_metadata().is_ok_and(|it| it.is_dir()) {
            p.remove(&above);
            fs::create_dir(p.path(&above)).unwrap();
        }
    }
    p.remove(&path);
    match action {
        0 => {}
        1 => fs::create_dir(p.path(&path)).unwrap(),
        2 => p.link(&path, "b"),
        3 => {
            p.write(&path, "4");
            p.set_mode(&path, 0o750);
        }
        4 => _ = fs::rename(p.path("b"), p.path(&path)),
        _ => p.write(&path, &action.to_string()),
    }
}

fn turns() -> impl Strategy<Value = Vec<Vec<(u8, Vec<&'static str>)>>> {
    use proptest::collection::vec;
    vec(vec((0..7u8, vec(proptest::sample::select(&["a", "b", "a.b"][..]), 1..4)), 0..6), 1..5)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn undo_passes_back_through_every_state_and_redo_forward(turns in turns()) {
        let p = Project::with(&["a/a", "b"]);
        let (tracker, mut states) = (p.open(), vec![p.contents()]);
        for edits in &turns {
            p.turn_of(&tracker, || edits.iter().for_each(|it| edit(&p, it)));
            states.push(p.contents());
        }
        states.dedup();
        for state in states.iter().rev().skip(1) {
            p.undo();
            prop_assert_eq!(&p.contents(), state);
        }
        prop_assert!(p.propose().is_none());
        for state in &states[1..] {
            let redo = Choice { direction: Direction::Redo, ..Choice::default() };
            p.carry_out(&tracker.propose(&redo, None).unwrap().unwrap());
            prop_assert_eq!(&p.contents(), state);
        }
    }
}

#[test]
fn a_removed_file_comes_back_with_its_extended_attributes() {
    let p = Project::with(&["a"]);
    let (path, tracker, mut value) = (p.path("a"), p.open(), [0u8; 4]);
    rustix::fs::setxattr(&path, "user.tag", b"mine", rustix::fs::XattrFlags::empty()).unwrap();
    let observer =
        tracker.observer(p.roots(), Vec::new(), tokio::sync::mpsc::unbounded_channel().0);
    observer.observe(crate::workspace::Action::Replace(&path), &mut || p.remove("a")).unwrap();
    tracker.close();
    p.undo();
    rustix::fs::getxattr(&path, "user.tag", &mut value[..]).unwrap();
    assert_eq!(&value, b"mine");
}
