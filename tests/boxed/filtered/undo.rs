//! Undo tells the box's changes from the user's, and stops a call whose victim it cannot keep.

use super::world;
use crate::support::*;
use crate::undo::{earlier_version, files, round_trip, state, undo};

const SHELL: [&str; 3] = ["shell", "--policy", "auto"];

/// A shell line that waits until the host has made the file `name` in the project.
fn wait_for(name: &str) -> String {
    format!("until [ -e {name} ]; do sleep 0.02; done")
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn what_the_user_does_during_a_turn_stays() {
    let world = world();
    world.host("echo old | tee boxs users both; git branch kept");
    let mut shell = Shell::in_box(&world);
    shell.ok("echo box | tee boxs both; git add boxs; git branch made");
    world.host("echo user | tee users both new; git add users; git branch mine; git branch -qD kept; git pack-refs --all");
    shell.ok("echo again | tee -a boxs both; git add both; git branch later; git branch -D mine");
    drop(shell);

    let report = undo(&world);
    assert_eq!(
        ["boxs", "users", "both", "new"].map(|it| world.read(it)),
        ["old\n", "user\n", "user\n", "user\n"]
    );
    assert_eq!(earlier_version(&report, "both"), "old\n");
    assert_eq!(
        world.host("git ls-files; git branch --format='%(refname:short)'"),
        "README.md\nusers\nmain\nmine\n"
    );
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn work_after_an_editor_that_quit_in_a_turn_stays() {
    let world = world();
    world.host("echo old | tee boxs open both users");
    let (mut editor, session) = Editor::in_session(&world, &SHELL);
    editor.begin_prompt(
        &session,
        "echo box | tee boxs both; exec 3>open; echo box >&3; touch ready; sleep 600",
    );
    eventually("the box has written", || world.has("ready").then_some(()));
    editor.kill();
    world.host("echo user | tee both users new; git add users; git commit -qm user");

    let report = undo(&world);
    let contents = ["boxs", "open", "both", "users", "new"].map(|it| world.read(it));
    assert_eq!(contents, ["old\n", "old\n", "user\n", "user\n", "user\n"]);
    assert!(
        !report.contains("not recorded") && world.host("git log -1 --format=%s") == "user\n",
        "{report}"
    );
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn changes_between_turns_go_with_the_turn_before_them() {
    let world = world();
    let (mut editor, session) = Editor::in_session(&world, &SHELL);
    let background = format!(
        "{}; rm README.md; touch first; {}; touch second",
        wait_for("go"),
        wait_for("again")
    );
    editor.prompt(
        &session,
        &format!("touch early; setsid bash -c '{background}' >/dev/null 2>&1 </dev/null &"),
        "",
    );
    world.write("go", "");
    eventually("the box has gone on", || world.has("first").then_some(()));
    undo(&world);
    assert!(
        world.has("README.md") && world.has("go") && !world.has("first") && !world.has("early")
    );

    world.write("again", "");
    eventually("the box has gone on", || world.has("second").then_some(()));
    let turn = editor.prompt(&session, "/box-undo", "allow_once");
    assert!(turn.titles()[0].contains("between turns") && !world.has("second"), "{turn:?}");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_call_that_undo_has_no_room_for_waits_for_a_dialog() {
    let world = world();
    world.settings("undo.budget_mib = 1");
    world.host("for it in one two; do head -c 2M /dev/urandom >$it; done");
    let before = files(&world);
    for line in
        ["rm one", ": >one", "echo more >>one", "mv README.md one", "fallocate -p -l 4096 one"]
    {
        let said = world.in_box(line).fails();
        assert!(said.contains("No space left") && said.contains("undo.budget_mib"), "{said}");
    }
    let (mut editor, session) = Editor::in_session(&world, &SHELL);
    let turn = editor.prompt(&session, "rm one two", "reject_once");
    assert!(
        turn.dialogs.len() == 1 && turn.titles()[0].contains("`one` with no way back"),
        "{turn:?}"
    );
    assert_eq!(files(&world), before);

    let turn = editor.prompt(&session, "echo more >>one && rm two README.md", "allow_once");
    assert!(turn.dialogs.len() == 1 && !world.has("two"), "{turn:?}");
    let report = undo(&world);
    assert!(report.contains("no copy: one, two.") && world.has("README.md"), "{report}");
    // A move destroys nothing.
    round_trip(&world, "mv one moved");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_history_holds_only_what_the_box_destroyed_and_a_removed_file_by_link() {
    let world = world();
    world.host("for it in removed untouched; do head -c 4M /dev/urandom >$it; done");
    let inode = world.host("stat -c %i removed");
    world.in_box("rm removed; head -c 4M /dev/urandom >new").ok();
    assert_eq!(
        world.host("find ~/.local/state/boxgate/checkpoints -size +100k -printf '%i\\n'"),
        inode
    );
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_file_that_is_written_after_its_removal_comes_back_as_it_was() {
    let world = world();
    world.host("seq 99999 | tee written read; mkfifo pipe");
    let line = "exec 3>>written 4<read; rm written read pipe; echo more >&3; stat -Lc %h /dev/fd/4 >&2; mkfifo other";
    assert_eq!(round_trip(&world, line), "0\n");
    round_trip(&world, "ln written second; exec 3>>second; rm second; echo more >&3");
    round_trip(
        &world,
        "mkdir node_modules; exec 3>node_modules/new; mv node_modules/new read; echo more >&3; rmdir node_modules",
    );
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn an_open_file_that_has_left_a_rebuildable_folder_is_kept_before_its_next_write() {
    for (in_box, on_host) in [
        ("mv node_modules/log log", "true"),
        ("ln node_modules/log log", "true"),
        ("true", "mv node_modules/log log"),
        ("true", "ln node_modules/log log"),
    ] {
        let world = world();
        let (mut editor, session) = Editor::in_session(&world, &SHELL);
        let writer = format!(
            "exec >node_modules/log; echo first; {}; echo second; sleep 600",
            wait_for("go")
        );
        let start = format!(
            "mkdir node_modules; setsid bash -c '{writer}' >/dev/null 2>&1 </dev/null & \
             until [ -s node_modules/log ]; do sleep 0.02; done; {in_box}"
        );
        editor.prompt(&session, &start, "");
        world.host(on_host);
        editor.prompt(&session, "touch go; until grep -q second log; do sleep 0.02; done", "");
        assert_eq!(world.read("log"), "first\nsecond\n");
        undo(&world);
        assert_eq!(world.read("log"), "first\n", "{in_box}; {on_host}");
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn accepted_changes_to_protected_files_are_taken_back() {
    let world = world();
    world.write(".vscode/settings.json", "{}");
    let before = state(&world);
    let (mut editor, session) = Editor::in_session(&world, &SHELL);
    editor.prompt(
        &session,
        "echo '{\"a\":1}' | tee .vscode/settings.json .mcp.json; mkdir .zed; touch .zed/new",
        "allow_once",
    );
    assert!(world.has(".mcp.json"));
    editor.prompt(&session, "/box-undo", "allow_once");
    assert_eq!(state(&world), before);
    assert_eq!(editor.prompt(&session, "cat .vscode/settings.json", "").output(), "{}");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_rebuildable_folder_that_the_box_made_goes_unless_the_user_has_added_to_it() {
    let world = world();
    let install = "mkdir -p app/node_modules/a; touch app/index.js app/node_modules/a/index.js";
    round_trip(&world, install);
    let mut shell = Shell::in_box(&world);
    shell.ok(install);
    world.host("touch app/node_modules/users");
    shell.ok("sleep 0.05; touch app/node_modules/a/later");
    assert!(shell.finish().success());
    assert!(undo(&world).contains("a tool rebuilds them: app/node_modules."));
    assert!(world.has("app/node_modules/a/index.js") && !world.has("app/index.js"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn an_undo_does_not_complete_a_repository_that_the_box_has_prepared() {
    let world = world();
    world.host("mkdir trap; echo 'ref: refs/heads/main' >trap/HEAD");
    world.in_box("rm trap/HEAD README.md").ok();
    world.in_box("cd trap; mkdir objects refs; printf '[core]\\npager = made-up\\n' >config").ok();
    world.boxgate(&["undo", "1", "--yes"]).ok();
    assert!(world.has("README.md") && !world.has("trap/HEAD"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn data_cannot_be_disguised_as_what_a_tool_rebuilds() {
    let world = world();
    // The file is larger than the copies that a turn makes of whatever it moves.
    world.host("mkdir data target; head -c 17M /dev/urandom >data/file; echo precious >target/old; sleep 0.05");
    let before = files(&world);
    for disguise in [
        "touch data/CACHEDIR.TAG; mkdir data/new; mv data/file data/new",
        "touch data/CACHEDIR.TAG; mkdir data/new; ln data/file data/new; rm data/file",
        "mkdir data/README.md; mv data/file data/README.md; touch data/CACHEDIR.TAG",
    ] {
        world.in_box(disguise).ok();
        world.in_box("rm -r data; touch other").ok();
        undo(&world);
        undo(&world);
        assert_eq!(files(&world), before, "{disguise}");
    }
    assert!(world.in_box("mv target/old target/classes").fails().contains("pass for build output"));
    round_trip(&world, "mv target/old target/other");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_large_file_that_both_sides_keep_writing_stays_and_its_first_version_is_kept() {
    let world = world();
    world.host("yes old | head -c 17M >shared");
    let (first, mut shell) = (world.read("shared"), Shell::in_box(&world));
    for _ in 0..6 {
        shell.ok("echo box >>shared");
        world.host("echo user >>shared");
    }
    shell.finish();
    let (last, report) = (world.read("shared"), undo(&world));
    assert!(world.read("shared") == last && earlier_version(&report, "shared") == first);
}
