//! A box's memory and processes. Where the host gives no cgroups, the tests check that boxgate says
//! so, and that the box works and ends all the same.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::json;

use crate::support::*;

const SMALL: &str = "policy = \"auto\"\n[limits]\nmemory_mib = 32\nprocesses = 20\n";
/// `tail` holds a line whole.
const TAKES_64_MIB: &str = "head -c 64M /dev/zero | tail -n 1 >/dev/null";
const STARTS_40: &str = "sh -c 'for i in $(seq 40); do sleep 1 >/dev/null 2>&1 & done; wait'";
const IMPOSSIBLE: &str = "not bounded, as this host gives boxgate no cgroup";
const WARNING: &str = "cannot be enforced";

fn small_box() -> (World, Editor, String, String) {
    let world = World::new();
    world.settings(SMALL);
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let status = editor.prompt(&session, "/box", "reject_once").text();
    // The tests go by the status, so it must not deny a cgroup that could be had.
    for (controller, bound) in [("memory", "Memory: at most 32"), ("pids", "threads: at most 20")] {
        assert!(status.contains(bound) || !host_gives_cgroup(controller), "{status}");
    }
    assert_eq!(status.contains(WARNING), status.contains(IMPOSSIBLE), "{status}");
    (world, editor, session, status)
}

/// Whether this user may make a cgroup with the controller below the test's own.
fn host_gives_cgroup(controller: &str) -> bool {
    let memberships = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let root = Path::new("/sys/fs/cgroup");
    let gives = |line: &str| {
        let (names, path) = line.split_once(':')?.1.split_once(":/")?;
        let own = root.join(names).join(path);
        let handed_down = std::fs::read_to_string(own.join("cgroup.subtree_control"));
        let names = handed_down.unwrap_or_else(|_| names.to_owned());
        names.split([',', ' ', '\n']).find(|name| *name == controller)?;
        rustix::fs::access(&own, rustix::fs::Access::WRITE_OK).ok()
    };
    Engine::under_test().is_none() && memberships.lines().any(|line| gives(line).is_some())
}

fn hint(world: &World, line: &str) -> (i64, String) {
    let ran = world.boxgate(&["run", "--json", "--", "bash", "-c", line]).json();
    (ran["exit_code"].as_i64().unwrap(), ran["hint"].as_str().unwrap_or_default().to_owned())
}

/// The cgroups that boxgate made for the box of the process with this marker.
fn cgroups_of(marker: &str) -> Vec<PathBuf> {
    let process = eventually("the command starts", || processes_with(marker).pop());
    let memberships = std::fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap();
    let directory = |line: &str| {
        let (controller, path) = line.split_once(':')?.1.split_once(":/")?;
        let path = path.strip_suffix("/box").filter(|path| path.contains("boxgate-"))?;
        Some(Path::new("/sys/fs/cgroup").join(controller).join(path))
    };
    memberships.lines().filter_map(directory).collect()
}

#[test]
fn a_command_past_the_memory_limit_is_ended_and_told_why() {
    let (world, mut editor, session, status) = small_box();
    assert_eq!(hint(&world, &TAKES_64_MIB.replace("64M", "4M")), (0, String::new()));
    let (code, hint) = hint(&world, TAKES_64_MIB);
    if status.contains("Memory: at most 32 MiB") {
        assert!(
            code == 137 && hint.contains("32 MiB") && hint.contains("limits.memory_mib"),
            "{hint}"
        );
        editor.prompt(&session, TAKES_64_MIB, "reject_once");
        assert_eq!(editor.prompt(&session, "echo alive", "reject_once").output(), "alive\n");
    } else {
        assert!(code == 0 && status.contains(&format!("Memory: {IMPOSSIBLE}")), "{status}");
    }
}

#[test]
fn a_command_past_the_process_limit_fails_and_is_told_why() {
    let (world, _editor, _, status) = small_box();
    assert_eq!(hint(&world, &STARTS_40.replace("40", "5")), (0, String::new()));
    let (code, hint) = hint(&world, STARTS_40);
    if status.contains("threads: at most 20") {
        assert!(
            code != 0 && hint.contains("20 processes") && hint.contains("limits.processes"),
            "{hint}"
        );
    } else {
        assert!(code == 0 && status.contains(&format!("threads: {IMPOSSIBLE}")), "{status}");
    }
}

#[test]
fn a_box_that_ends_at_its_limit_says_so() {
    let (world, _editor, _, status) = small_box();
    let mut editor = Editor::spawn(&world, &["--", "bash", "-c", TAKES_64_MIB]);
    let error = editor.call("initialize", Editor::greeting())["error"]["message"].to_string();
    assert!(error.contains("its box has ended"), "{error}");
    let is_bounded = status.contains("Memory: at most");
    assert_eq!(error.contains("32 MiB"), is_bounded, "{error}");
    let is_warned = || editor.stderr().contains(WARNING).then_some(());
    if !is_bounded {
        eventually("the log says that there is no limit", is_warned);
    }
}

#[test]
fn a_limit_that_the_agents_own_command_met_is_named_in_the_thread() {
    let (world, _editor, _, status) = small_box();
    let mut stage = Stage::new(&world);
    let turn = stage.begin_turn();
    let command = json!({ "command": "bash", "args": ["-c", TAKES_64_MIB] });
    let terminal = stage.agent_calls("terminal/create", command)["result"].clone();
    let exit = stage.agent_calls("terminal/wait_for_exit", terminal);
    let mut text = stage.end_turn(turn).text();
    for _ in 0..2 {
        let turn = stage.begin_turn();
        text += &stage.end_turn(turn).text();
    }
    let is_bounded = status.contains("Memory: at most");
    assert_eq!(exit["result"]["exitCode"] == 0, !is_bounded, "{exit}");
    assert_eq!(text.contains("limits.memory_mib sets it"), is_bounded, "{text}");
    // It is named once either way: as the cause, or as a limit that cannot be enforced.
    assert_eq!(text.matches("limits.memory_mib").count(), 1, "{text}");
}

#[test]
fn a_project_lifts_a_limit_only_once_trusted() {
    let world = World::new();
    world.write(".boxgate/project.toml", "limits.processes = 0");
    let is_lifted = || {
        let (mut editor, session) = Editor::in_session(&world, &["shell"]);
        editor.prompt(&session, "/box", "reject_once").text().contains("by the settings")
    };
    assert!(!is_lifted());
    world.boxgate(&["trust", "--yes"]).ok();
    assert!(is_lifted());
}

#[test]
fn no_cgroup_outlasts_an_exit_or_the_launch_after_a_kill() {
    for is_killed in [false, true] {
        let (world, mut editor, session, status) = small_box();
        let marker = format!("{}-sleeper", world.root.display());
        let line =
            format!("setsid bash -c 'exec -a {marker} sleep 300' >/dev/null 2>&1 & sleep 0.2");
        editor.prompt(&session, &line, "allow_once");
        let cgroups = cgroups_of(&marker);
        assert!(!cgroups.is_empty() || status.contains(IMPOSSIBLE), "{status}");
        assert!(cgroups.iter().all(|cgroup| cgroup.exists()));
        let are_gone = || cgroups.iter().all(|cgroup| !cgroup.exists());
        if is_killed {
            editor.kill();
            eventually("a launch clears them", || {
                world.in_box("true").ok();
                are_gone().then_some(())
            });
        } else {
            editor.close();
            assert!(are_gone(), "{cgroups:?}");
        }
        eventually("the box ends", || processes_with(&marker).is_empty().then_some(()));
    }
}

/// bubblewrap ties the guest's life to its own only some way into its start.
#[test]
fn no_cgroup_outlasts_an_exit_after_bubblewrap_was_killed_early() {
    let mut world = World::new();
    let untied =
        r#"for word; do shift; [ "$word" = --die-with-parent ] || set -- "$@" "$word"; done"#;
    world.script("../fake/bwrap", &format!("#!/bin/sh\n{untied}\nexec /usr/bin/bwrap \"$@\""));
    world.put_on_path(&world.home.join("fake"));
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let marker = format!("{}-sleeper", world.root.display());
    let line = format!("setsid bash -c 'exec -a {marker} sleep 300' >/dev/null 2>&1 & sleep 0.2");
    editor.prompt(&session, &line, "allow_once");
    let cgroups = cgroups_of(&marker);
    let family = Family::of(editor.process.id()).0;
    let is_bubblewrap = |pid: &&u32| processes_with("bwrap").contains(&pid.cast_signed());
    world.host(&format!("kill -KILL {}", family.iter().find(is_bubblewrap).unwrap()));
    assert_eq!(editor.prompt(&session, "echo alive", "").output(), "alive\n");
    editor.close();
    assert!(cgroups.iter().all(|cgroup| !cgroup.exists()), "{cgroups:?}");
    eventually("the box ends", || processes_with(&marker).is_empty().then_some(()));
}

/// A process of the test's own stands for one of the box's that is slow to die.
#[test]
fn the_session_goes_on_while_its_old_box_is_slow_to_die() {
    let (world, mut editor, session, status) = small_box();
    let marker = format!("{}-sleeper", world.root.display());
    let line = format!("setsid bash -c 'exec -a {marker} sleep 300' >/dev/null 2>&1 & sleep 0.2");
    editor.prompt(&session, &line, "allow_once");
    let cgroups = cgroups_of(&marker);
    assert!(!cgroups.is_empty() || status.contains(IMPOSSIBLE), "{status}");
    let mut slow = world.command("cat").stdin(Stdio::piped()).spawn().unwrap();
    for cgroup in &cgroups {
        std::fs::write(cgroup.join("box/cgroup.procs"), slow.id().to_string()).unwrap();
    }

    editor.set_policy(&session, "plan");
    assert_eq!(editor.prompt(&session, "echo alive", "allow_once").output(), "alive\n");
    eventually("the old box ends", || processes_with(&marker).is_empty().then_some(()));
    assert!(cgroups.iter().all(|cgroup| cgroup.exists()));
    drop(slow.stdin.take());
    slow.wait().unwrap();
    eventually("its cgroups go", || cgroups.iter().all(|cgroup| !cgroup.exists()).then_some(()));
}
