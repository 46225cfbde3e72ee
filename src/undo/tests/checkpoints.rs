use super::*;
use crate::undo::tracker::lock;

#[test]
fn what_is_hidden_is_neither_copied_nor_touched() {
    let p = Project::with(&["open", "during"]);
    p.write("vault/a", "private");
    p.hide("vault");
    p.turn(|| {
        p.write_each(&["open", "during", "vault/a"], "new");
        p.hide("during");
    });
    assert_eq!(p.summary(), "~open");
    assert!(!p.copies_of("old").is_empty() && p.copies_of("private").is_empty());
}

#[test]
fn a_file_that_stops_being_hidden_is_not_taken_for_new() {
    let p = Project::with(&["revealed"]);
    p.hide("revealed");
    p.turn(|| {
        p.hidden.lock().unwrap().clear();
        p.write("new", "new");
    });
    assert_eq!(p.summary(), "-new");
}

#[test]
fn sees_an_edit_that_keeps_size_and_modification_time() {
    let p = Project::with(&["a"]);
    let modified = p.path("a").metadata().unwrap().modified().unwrap();
    // Lets the file's times grow old enough to be trusted.
    std::thread::sleep(std::time::Duration::from_millis(80));
    p.turn(|| {
        p.write("a", "new");
        fs::File::open(p.path("a")).unwrap().set_modified(modified).unwrap();
    });
    assert_eq!(p.summary(), "~a");
}

#[test]
fn a_file_past_the_budget_is_reported_once_and_can_only_be_moved_back() {
    let p = Project::with(&["grows", "small"]);
    p.write_each(&["large", "moved"], &"x".repeat(20_000));
    let tracker = p.open();
    tracker.set_budget(3 * 4096);
    assert_eq!(p.start(&tracker), [p.path("large"), p.path("moved")]);
    p.write("grows", &"y".repeat(20_000));
    p.write_each(&["large", "small"], "new");
    fs::rename(p.path("moved"), p.path("there")).unwrap();
    p.end(&tracker);
    assert_eq!(p.summary(), "~grows +moved ~small -there ?large");
    p.undo();
    assert_eq!((p.read("grows"), p.read("moved").len()), ("old".into(), 20_000));
    assert_eq!(p.start(&tracker), [] as [PathBuf; 0]);
}

#[test]
#[cfg(target_os = "linux")]
fn no_walk_is_needed_until_something_changes() {
    let changes: [&dyn Fn(&Project); 7] = [
        &|p| p.write("dir/a", "new"),
        &|p| p.write("dir/b", "new"),
        &|p| p.write(".git/HEAD", "new"),
        &|p| p.remove("dir/a"),
        &|p| fs::rename(p.path("dir"), p.path("../moved")).unwrap(),
        &|p| p.set_mode("dir/a", 0o600),
        &|p| p.write("../second-name", "new"),
    ];
    for (case, change) in changes.iter().enumerate() {
        let p = Project::with(&["dir/a", "linked", ".git/HEAD"]);
        fs::hard_link(p.path("linked"), p.path("../second-name")).unwrap();
        let tracker = p.open();
        assert!(tracker.needs_checkpoint());
        p.start(&tracker);
        p.read("dir/a");
        assert!(!tracker.needs_checkpoint(), "{case}");
        change(&p);
        assert!(tracker.needs_checkpoint(), "{case}");
        p.end(&tracker);
        assert!(!tracker.needs_checkpoint(), "{case}");
    }
}

#[test]
fn edits_after_a_turn_whose_end_was_skipped_are_the_users() {
    let p = Project::with(&["a", "b"]);
    let tracker = p.open();
    p.turn_of(&tracker, || {});
    p.turn_of(&tracker, || p.write("a", "new"));
    p.turn_of(&tracker, || {});
    p.write("b", "user");
    assert_eq!(p.summary(), "~a");
    p.turn_of(&tracker, || {});
    drop(tracker);
    p.write("c", "user");
    assert_eq!(p.summary(), "~a");
}

#[test]
fn a_turn_that_never_ended_can_be_undone_with_a_warning() {
    for quiet_turns_first in 0..3 {
        let p = Project::with(&["a", "b"]);
        let killed = p.open();
        for _ in 0..quiet_turns_first {
            p.turn_of(&killed, || {});
        }
        p.start(&killed);
        p.write("a", "new");
        drop(killed);
        p.turn(|| p.write("b", "new"));
        p.write("c", "user");
        assert_eq!(p.summary(), "~b");
        p.undo();
        assert_eq!(p.summary(), "~a unfinished");
        assert_eq!(p.propose().unwrap().turn.header.label.prompts, ["prompt"]);
    }
}

#[test]
fn a_turn_whose_checkpoint_failed_is_not_vouched_for() {
    let p = Project::with(&["a"]);
    let tracker = p.open();
    p.turn_of(&tracker, || {});
    p.write("b", "user");
    lock(&tracker.checkpoints).max_entries = 1;
    assert!(tracker.checkpoint_before_turn(&p).unwrap_err().what.contains("over 1 files"));
    lock(&tracker.checkpoints).max_entries = 2;
    tracker.checkpoint_after_turn(&p).unwrap();
    assert_eq!(p.summary(), "-b unfinished");
}

#[test]
fn an_undo_from_outside_is_not_part_of_an_open_turn() {
    let p = Project::with(&["a"]);
    p.turn(|| p.write("a", "new"));
    p.turn(|| drop(p.undo()));
    assert_eq!((p.read("a"), p.summary()), ("old".into(), "nothing".into()));
}

#[test]
fn turns_of_several_processes_all_come_undone() {
    let p = &Project::with(&["a", "b", "c", "d", "e"]);
    let before = p.contents();
    p.turn(|| {
        p.write("d", "first");
        std::thread::scope(|threads| {
            for file in ["a", "b", "c"] {
                threads.spawn(move || p.turn(|| p.remove(file)));
            }
        });
        p.write("e", "first");
    });
    while let Some(proposal) = p.propose() {
        p.carry_out(&proposal);
    }
    assert_eq!(p.contents(), before);
}

#[test]
fn what_a_turn_removes_during_another_sessions_checkpoint_comes_back() {
    /// Removes everything when the walk has just looked at this name.
    struct Racing<'a>(&'a Project, &'a str);

    impl Scope for Racing<'_> {
        fn roots(&self) -> Vec<PathBuf> {
            self.0.roots()
        }

        fn access(&self, path: &Path, is_directory: bool) -> Access {
            if path == self.0.path(self.1) {
                ["a", "c"].iter().for_each(|file| self.0.remove(file));
                fs::remove_dir_all(self.0.path("b")).unwrap();
            }
            self.0.access(path, is_directory)
        }
    }

    for name in ["a", "b", "c"] {
        let p = Project::with(&["a", "b/d/e", "c"]);
        let before = p.contents();
        p.turn(|| {
            p.write_each(&["a", "c"], "new");
            let other = p.open();
            other.begin_turn(Label::new("agent".into(), "prompt", None));
            other.checkpoint_before_turn(&Racing(&p, name)).unwrap();
            p.end(&other);
        });
        while let Some(proposal) = p.propose() {
            p.carry_out(&proposal);
        }
        assert_eq!(p.contents(), before, "{name}");
    }
}

#[test]
fn an_undo_and_another_sessions_checkpoints_do_not_wait_for_each_other() {
    let p = Arc::new(Project::with(&["a"]));
    let (tracker, (done, finished)) = (p.open(), std::sync::mpsc::channel());
    let steps: [fn(&Project, &Tracker); 2] = [
        |p, tracker| drop(tracker.propose(&Choice::default(), Some(p)).unwrap()),
        |p, tracker| drop(tracker.checkpoint_before_turn(p).unwrap()),
    ];
    for step in steps {
        let (p, tracker, done) = (p.clone(), tracker.clone(), done.clone());
        std::thread::spawn(move || done.send((0..100).map(|_| step(&p, &tracker)).count()));
    }
    for _ in steps {
        assert_eq!(finished.recv_timeout(std::time::Duration::from_secs(120)), Ok(100));
    }
}
