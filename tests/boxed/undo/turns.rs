//! Which turn an undo is for, what the user and the agent are told, and what is kept.

use serde_json::json;

use super::{state, undo};
use crate::support::*;

const SHELL: [&str; 3] = ["shell", "--policy", "auto"];

#[test]
fn the_dialog_names_the_turn_and_its_changes_and_no_secret_is_copied() {
    let world = World::new();
    [("gone", "before"), (".env", SECRET)]
        .into_iter()
        .for_each(|(path, text)| _ = world.write(path, text));
    let before = state(&world);
    let (mut editor, session) = Editor::in_session(&world, &SHELL);
    editor.prompt(
        &session,
        "echo agent | tee README.md made; rm gone; git add -A; git commit -qm agent",
        "",
    );
    editor.prompt(&session, "true", "");
    assert!(
        editor.prompt(&session, "/box-undo", "reject_once").text().contains("Nothing was changed")
    );
    assert!(world.has("made"));

    let turn = editor.prompt(&session, "/box-undo", "allow_once");
    let [title] = turn.titles()[..] else { panic!("{turn:?}") };
    let expected = [
        "Take back turn 1 (20",
        "`shell`: `echo agent | tee README.md made; rm gone;",
        "Restores: `README.md`. Brings back: `gone`. Deletes: `made`.",
        "the branch `main`",
    ];
    assert!(expected.iter().all(|part| title.contains(part)), "{title}");
    assert_eq!(state(&world), before);
    assert_eq!(world.host(&format!("grep -rl {SECRET} ~/.local/state | wc -l")), "0\n");
    assert_eq!(editor.prompt(&session, "/box-undo redo", "allow_once").dialogs.len(), 1);
    assert_eq!(world.host("git log -1 --format=%s; cat made"), "agent\nagent\n");
}

#[test]
fn a_thread_undoes_its_own_turn_and_another_only_by_number() {
    let world = World::new();
    let (mut editor, first) = Editor::in_session(&world, &SHELL);
    let second = editor.new_session(&world.project);
    let (mut other_editor, third) = Editor::in_session(&world, &SHELL);
    editor.prompt(&first, "touch first", "");
    editor.prompt(&second, "touch second", "");
    other_editor.prompt(&third, "touch third", "");
    let left = || ["first", "second", "third"].map(|name| world.has(name));

    editor.prompt(&first, "/box-undo", "allow_once");
    assert_eq!(left(), [false, true, true]);
    let turn = editor.prompt(&first, "/box-undo", "allow_once");
    assert!(turn.dialogs.is_empty() && turn.text().contains("no turn"), "{turn:?}");
    assert!(editor.prompt(&first, "/box-undo list", "").text().contains("**3**"));
    editor.prompt(&first, "/box-undo 3", "allow_once");
    assert_eq!(left(), [false, true, false]);
}

#[test]
fn the_command_line_lists_shows_undoes_and_redoes_turn_by_turn() {
    let world = World::new();
    for line in ["echo one > file", "echo two > file", "true"] {
        world.boxgate(&["prompt", "shell", line, "--policy", "auto"]).ok();
    }
    world.in_box("printf '\\033[2J' >\"$(printf 'odd\\nname')\"; git branch new").ok();
    let list = world.boxgate(&["undo", "--list"]).ok();
    let heads: Vec<_> =
        list.lines().step_by(2).map(|line| (line[..4].trim(), &line[27..])).collect();
    assert_eq!(
        heads[1..],
        [("2", "shell  \"echo two > file\""), ("1", "shell  \"echo one > file\"")]
    );
    assert!(
        heads[0].1.starts_with("run  \"bash -c printf") && list.contains("the branch new"),
        "{list}"
    );
    let diff = world.boxgate(&["undo", "--diff"]).ok();
    assert!(
        diff.contains("+++ b/odd\\nname")
            && diff.contains("refs/heads/new")
            && !diff.contains('\x1b'),
        "{diff}"
    );
    assert!(world.boxgate(&["undo", "--diff", "1"]).ok().contains("\n+one\n"));
    assert!(world.boxgate(&["undo", "9"]).fails().contains("no turn 9"));

    undo(&world);
    let asked = world.boxgate(&["undo"]);
    assert!(asked.stdout.contains("Take back turn 2") && asked.fails().contains("--yes"));
    assert_eq!(world.read("file"), "two\n");
    undo(&world);
    assert_eq!(world.read("file"), "one\n");
    assert!(world.boxgate(&["undo", "--diff", "2"]).ok().contains("\n-one\n+two\n"));
    undo(&world);
    assert!(!world.has("file") && world.boxgate(&["undo", "--yes"]).code == 1);
    assert_eq!(world.boxgate(&["undo", "--list"]).ok().matches("(undone)").count(), 3);
    for expected in ["one\n", "two\n"] {
        world.boxgate(&["undo", "--redo", "--yes"]).ok();
        assert_eq!(world.read("file"), expected);
    }
}

#[test]
fn the_agent_is_told_once_of_an_undo_wherever_it_was_made() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let next_prompt = |stage: &mut Stage, file: Option<&str>| {
        let turn = stage.begin_turn();
        let prompt = turn.1["params"]["prompt"].to_string();
        if let Some(file) = file {
            let write = json!({ "path": world.project.join(file), "content": "x" });
            stage.agent_calls("fs/write_text_file", write);
        }
        stage.end_turn(turn);
        prompt
    };
    assert!(!next_prompt(&mut stage, Some("first")).contains("undone"));
    stage.editor.prompt(&stage.session, "/box-undo", "allow_once");
    let prompt = next_prompt(&mut stage, Some("second"));
    assert!(prompt.contains("undone your turn") && prompt.contains("`first`"), "{prompt}");
    undo(&world);
    let prompt = next_prompt(&mut stage, None);
    assert!(prompt.contains("`second`") && !prompt.contains("`first`"), "{prompt}");
    assert!(!next_prompt(&mut stage, None).contains("undone"));
}

#[test]
fn old_turns_make_room_but_never_the_latest() {
    let world = World::new();
    world.settings("undo.budget_mib = 3");
    world.host("head -c 1M /dev/urandom >file");
    let turns = || world.boxgate(&["undo", "--list"]).ok().lines().count() / 2;
    (0..4).for_each(|_| _ = world.in_box("head -c 1M /dev/urandom >file").ok());
    assert_eq!(turns(), 2);
    let before = state(&world);
    world.settings("undo.budget_mib = 0");
    world.in_box("mkdir new").ok();
    undo(&world);
    assert_eq!((state(&world), turns()), (before, 1));
}

#[test]
fn prune_lists_projects_that_are_gone_and_removes_their_data_on_request() {
    let world = World::new();
    let fill = "mkdir -p ~/cache/locked; head -c 1M /dev/urandom >~/cache/locked/file; chmod 500 ~/cache/locked; rm README.md";
    let gone: Vec<_> = ["gone-1", "gone-2"].map(|name| world.repository(name)).into();
    gone.iter().chain([&world.project]).for_each(|project| _ = world.in_box_at(project, fill).ok());
    gone.iter().for_each(|project| std::fs::remove_dir_all(project).unwrap());
    let kept = |name: &str| {
        world.host(&format!("find ~/.local ~/.cache -maxdepth 4 -name '{name}*' | wc -l"))
    };
    let projects = kept("project");

    let offer = world.boxgate_in(&world.home, &["prune"]).ok();
    let is_listed =
        |name| offer.lines().any(|line| line.trim().starts_with("1.") && line.ends_with(name));
    assert!(is_listed("/gone-1") && is_listed("/gone-2") && !is_listed("/project"), "{offer}");
    assert!(offer.contains("--yes") && kept("gone") != "0\n");
    assert_eq!(world.boxgate(&["prune", "--json"]).json(), json!([]));
    world.boxgate(&["prune", "--yes"]).ok();
    assert_eq!((kept("gone"), kept("project")), ("0\n".into(), projects));
    undo(&world);
    world.in_box("chmod 700 ~/cache/locked").ok();
}
