//! What the host changes is never stale in the box, however late inotify is.

use std::cell::RefCell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::operations::{LISTING, OnOpen, Operation, Side, operation};
use super::twin::{self, Twin};
use super::world;
use crate::support::*;

pub fn while_stopped(boxgate: &Child, work: impl FnOnce()) {
    kill_process(Pid::from_child(boxgate), Signal::STOP).unwrap();
    work();
    kill_process(Pid::from_child(boxgate), Signal::CONT).unwrap();
}

/// Makes more events than inotify's queue holds. It merges only equal ones that follow each other.
pub fn overflow(directory: &Path) {
    let queue = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let files = ["a", "b"].map(|name| File::create(directory.join(name)).unwrap());
    for event in 0..=queue.trim().parse().unwrap() {
        files[event % 2].set_len(0).unwrap();
    }
}

/// Runs `churn` again and again on another thread, for as long as `work` lasts.
fn while_repeating<T>(mut churn: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                churn();
            }
        });
        let _stop = Stop(&is_over);
        work()
    })
}

fn save_by_rename(path: &Path, contents: &str) {
    fs::write(path.with_extension("tmp"), contents).unwrap();
    fs::rename(path.with_extension("tmp"), path).unwrap();
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_write_lands_in_the_file_that_its_path_names() {
    let world = world();
    let mut shell = Shell::in_box(&world);
    let mut round = 0;
    for loses_events in [false, true] {
        round += 1;
        world.host(&format!(
            "mkdir -p {round}/d {round}/v1 {round}/v2; cd {round}; ln -s v1 link
             echo OLD | tee c d/c v1/c open"
        ));
        shell.ok(&format!("cd {round}; cat c d/c link/c; exec 3<open; ! cat late; cd .."));
        while_stopped(&shell.process, || {
            if loses_events {
                overflow(&world.project);
            }
            world.host(&format!(
                "cd {round}; mv c c.bak; mv d d.bak; mv open open.bak; mkdir d; ln -sfn v2 link
                 echo NEW | tee c d/c v2/c open late"
            ));
        });
        let paths = "c d/c link/c open late";
        let line =
            format!("cd {round}; cat *.bak d.bak/c; cat {paths}; echo box | tee -a {paths}; cd ..");
        let seen = shell.ok(&line.replace("*.bak", "c.bak open.bak"));
        assert_eq!(seen, format!("{}{}box\n", "OLD\n".repeat(3), "NEW\n".repeat(5)));
        assert_eq!(
            world.host(&format!("cd {round}; cat c.bak open.bak d.bak/c v1/c {paths}")),
            "OLD\n".repeat(4) + &"NEW\nbox\n".repeat(5)
        );
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_prompt_sees_all_that_came_before_it() {
    let world = world();
    let (mut editor, session) = Editor::in_session(&world, &["--policy", "auto", "shell"]);
    let look = "cat notes; stat -c %s notes; ls folder; test -e .gitignore; echo $?";
    for save in 0..100 {
        world.host(&format!("rm -rf folder; mkdir folder; touch folder/{save}"));
        match save % 2 {
            0 => save_by_rename(&world.project.join(".gitignore"), ""),
            _ => fs::remove_file(world.project.join(".gitignore")).unwrap(),
        }
        let text = format!("{}\n", "x".repeat(save));
        save_by_rename(&world.project.join("notes"), &text);
        let seen = editor.prompt(&session, look, "reject_once").output();
        assert_eq!(seen, format!("{text}{}\n{save}\n{}\n", save + 1, save % 2));
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_file_that_the_host_keeps_replacing_reads_as_one_of_its_versions() {
    let world = world();
    let (path, mut versions) = (world.write("file", "one\n"), ["two\n", "one\n"].iter().cycle());
    let mut shell = Shell::in_box(&world);
    shell.ok("cat file");
    let reads = "for n in $(seq 1000); do read -r line <file && test -s file && echo $line; done";
    let seen =
        while_repeating(|| save_by_rename(&path, versions.next().unwrap()), || shell.run(reads).1);
    let odd: Vec<_> = seen.lines().filter(|line| !["one", "two"].contains(line)).collect();
    assert_eq!((odd, seen.lines().count()), (Vec::new(), 1000));
    assert!(seen.contains("one") && seen.contains("two"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_change_through_a_hard_link_in_another_folder_shows_at_once() {
    let world = world();
    world.host("mkdir unvisited; echo one >file; ln file unvisited/link");
    let mut shell = Shell::in_box(&world);
    assert_eq!(shell.ok("stat -c '%s %h' file"), "4 2\n");
    world.host("echo two >>unvisited/link; rm unvisited/link");
    assert_eq!(shell.ok("stat -c '%s %h' file"), "8 1\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_prompt_sees_a_change_that_raised_no_event() {
    let world = world();
    // A file is cached only once it is a second old.
    world.host("echo one >file; sleep 1");
    let (mut editor, session) = Editor::in_session(&world, &["--policy", "auto", "shell"]);
    let mut look = || editor.prompt(&session, "stat -c '%s %h' file", "reject_once").output();
    assert_eq!(look(), "4 1\n");
    // The view compares its files with the disk at most once in a second.
    world.host("ln file ~/link; echo two >>~/link; sleep 1");
    assert_eq!(look(), "8 2\n");
}

#[test]
fn a_project_folder_that_is_replaced_gets_a_new_box() {
    let world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["--policy", "auto", "shell"]);
    editor.prompt(&session, "touch before", "reject_once");
    world.host_in(&world.home, "mv project old; git clone -q old project");
    assert_eq!(
        editor.prompt(&session, "touch after; ls", "reject_once").output(),
        "README.md\nafter\n"
    );
    assert!(world.has("after") && !world.home.join("old/after").exists());
}

#[derive(Debug, Clone)]
enum Step {
    InBox(Operation),
    OnHost(Operation),
    /// The host works while boxgate is stopped, and may first fill inotify's queue.
    Pause(Vec<Operation>, bool),
}

#[derive(Serialize, Deserialize)]
enum Order {
    Enter(PathBuf),
    Apply(Operation),
    TakeALock,
}

/// What an operation showed, or its errno.
type Outcome = Result<String, Option<i32>>;

fn outcome(side: &mut Side, operation: &Operation) -> Outcome {
    side.apply(operation).map_err(|error| error.raw_os_error())
}

fn obey_in_the_box() {
    let mut side = None;
    twin::serve(|order| -> Outcome {
        match order {
            Order::Enter(root) => side = Some(Side::new(root)),
            Order::Apply(operation) => return outcome(side.as_mut().unwrap(), &operation),
            Order::TakeALock => File::open("README.md").unwrap().lock_shared().unwrap(),
        }
        Ok(String::new())
    });
}

/// Opening a path is right at once. Metadata, listings and files that are open already are right
/// after a lock. So are two kinds of call that the kernel refuses from its cache: one on a name that
/// has changed between file and folder, and one that makes a name in a folder that has been replaced.
fn apply_in_box(twin: &mut Twin, operation: &Operation, expected: &Outcome) -> Outcome {
    let apply = |twin: &mut Twin| twin.ask::<Outcome>(Order::Apply(operation.clone()));
    let needs_a_lock =
        matches!(operation, Operation::Stat(_) | Operation::List(_) | Operation::OnOpen(..));
    let makes_a_name = matches!(
        operation,
        Operation::MakeDirectory(_) | Operation::Symlink(..) | Operation::HardLink(..)
    );
    let is_final = |seen: &Outcome| match seen {
        Err(Some(libc::EISDIR | libc::ENOTDIR)) => seen == expected,
        Err(Some(libc::ESTALE)) => !makes_a_name,
        _ => true,
    };
    let seen = (!needs_a_lock)
        .then(|| apply(twin))
        .filter(is_final)
        .unwrap_or_else(|| twin.ask::<Outcome>(Order::TakeALock).and_then(|_| apply(twin)));
    // A call that fails on the disk must fail at once. But while the kernel has an old name, it may
    // find another fault first. A failed call changes nothing, so it can be repeated.
    let is_settled = |seen: &Outcome| seen == expected || seen.is_ok() || expected.is_ok();
    if is_settled(&seen) {
        return seen;
    }
    eventually(&format!("{operation:?} gives {expected:?}"), || {
        Some(apply(twin)).filter(is_settled)
    })
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn an_open_file_takes_new_times_after_the_host_removes_one_of_its_names() {
    if twin::is_this() {
        return obey_in_the_box();
    }
    let mut world = world();
    twin::install(&mut world);
    let mut twin = Twin::in_box(&world);
    let mut order = |order| twin.ask::<Outcome>(order).unwrap();
    order(Order::Enter(world.project.clone()));
    order(Order::Apply(Operation::Write("kept".into(), 3, b'x')));
    order(Order::Apply(Operation::HardLink("kept".into(), "removed".into())));
    order(Order::Apply(Operation::Open("removed".into(), 0)));
    world.host("rm removed");
    order(Order::TakeALock);
    order(Order::Apply(Operation::OnOpen(0, OnOpen::SetTime(1000))));
    assert_eq!(world.host("stat -c %Y kept"), "1000\n");
}

/// Each side's operations are also applied, in the same order, to a tree outside the project.
/// `BOXGATE_TEST_SEED` and `BOXGATE_TEST_ROUNDS` ask for other and more sequences.
#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_host_and_the_box_change_one_tree_as_they_would_on_the_bare_disk() {
    if twin::is_this() {
        return obey_in_the_box();
    }
    let mut world = world();
    twin::install(&mut world);
    let (twin, rounds) = (RefCell::new(Twin::in_box(&world)), RefCell::new(0..));
    // A lock ends a moment after the close of its file, and so has tests of its own.
    let is_no_lock = |it: &Operation| !matches!(it, Operation::OnOpen(_, OnOpen::Lock(_)));
    let operation = || operation().prop_filter("locks", is_no_lock);
    // A file's second link raises no event if the box has not been in that folder. So the box makes
    // the links, and the host uses them.
    let host_operation =
        || operation().prop_filter("links", |it| !matches!(it, Operation::HardLink(..)));
    let step = prop_oneof![
        30 => operation().prop_map(Step::InBox),
        15 => host_operation().prop_map(Step::OnHost),
        2 => (prop::collection::vec(host_operation(), 1..12), prop::bool::weighted(0.2))
            .prop_map(|(operations, overflows)| Step::Pause(operations, overflows)),
    ];
    let compare = |steps: Vec<Step>| {
        let (name, mut twin) = (rounds.borrow_mut().next().unwrap().to_string(), twin.borrow_mut());
        let roots = [world.project.join(&name), world.home.join("bare").join(&name)];
        let [mut host, mut bare_host] = roots.clone().map(Side::new);
        let mut bare_box = Side::new(roots[1].clone());
        twin.ask::<Outcome>(Order::Enter(roots[0].clone())).unwrap();
        let mut on_host = |operation: &Operation| {
            assert_eq!(outcome(&mut host, operation), outcome(&mut bare_host, operation));
        };
        for (index, step) in steps.iter().enumerate() {
            match step {
                Step::OnHost(operation) => on_host(operation),
                Step::Pause(operations, overflows) => while_stopped(&twin.process, || {
                    if *overflows {
                        overflow(&world.project);
                    }
                    operations.iter().for_each(&mut on_host);
                }),
                Step::InBox(operation) => {
                    let expected = outcome(&mut bare_box, operation);
                    let seen = apply_in_box(&mut twin, operation, &expected);
                    prop_assert_eq!(seen, expected, "step {}: {:?}", index, operation);
                }
            }
        }
        let [shared, bare] = roots.map(|root| world.host_in(&root, LISTING));
        prop_assert_eq!(shared, bare);
        Ok(())
    };
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let mut runner = TestRunner::new(Config {
        cases: number("BOXGATE_TEST_ROUNDS", 12),
        rng_seed: RngSeed::Fixed(number("BOXGATE_TEST_SEED", 11).into()),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::default()
    });
    // Meanwhile the host keeps the view busy with other changes.
    let churn = || {
        save_by_rename(&world.project.join("busy"), "busy");
        std::thread::sleep(std::time::Duration::from_millis(2));
    };
    while_repeating(churn, || runner.run(&prop::collection::vec(step, 40..100), compare)).unwrap();
}
