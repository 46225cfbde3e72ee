//! `workspace.writer`: an agent's writes by way of the editor.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const BY_EDITOR: &str = "[workspace]\nwriter = \"editor\"\n";

fn stage(world: &World) -> Stage {
    let capabilities = json!({ "fs": { "writeTextFile": true } });
    let greeting = json!({ "protocolVersion": 1, "clientCapabilities": capabilities });
    let editor = Editor::spawn(world, &[&["--policy", "auto"], &PUPPET[..]].concat());
    Stage::around(editor, world, greeting, json!({}))
}

fn begin_write(world: &World, stage: &mut Stage, name: &str) -> Value {
    let params = json!({ "sessionId": "s1", "path": world.project.join(name), "content": "new\n" });
    stage.agent.request("fs/write_text_file", params)
}

/// A write that the editor does not answer, and so must not be asked for.
fn write_in_box(world: &World, stage: &mut Stage, name: &str) -> Value {
    let id = begin_write(world, stage, name);
    stage.agent.response(&id)
}

#[test]
#[ignore = "needs /dev/fuse"]
fn the_editor_writes_and_formats_and_undo_takes_that_back() {
    let world = World::with_view("filtered");
    world.settings(BY_EDITOR);
    world.write("renamed", "old\n");
    let mut stage = stage(&world);
    let turn = stage.begin_turn();
    for name in ["README.md", "renamed", "new/folder/file"] {
        let (id, path) = (begin_write(&world, &mut stage, name), world.project.join(name));
        let request = stage.editor.expect("fs/write_text_file");
        assert_eq!(
            request["params"],
            json!({ "sessionId": "s1", "path": path, "content": "new\n" })
        );
        // Some editors save by a rename.
        let saved = if name == "renamed" { path.with_extension("tmp") } else { path.clone() };
        fs::write(&saved, "formatted\n").unwrap();
        fs::rename(saved, &path).unwrap();
        stage.editor.respond(&request, Value::Null);
        assert_eq!(stage.agent.response(&id)["result"], json!({}));
        let read = stage.agent_calls("fs/read_text_file", json!({ "path": path }));
        assert_eq!(read["result"]["content"], "formatted\n");
    }
    let id = begin_write(&world, &mut stage, "refused");
    let request = stage.editor.expect("fs/write_text_file");
    stage.editor.send(json!({ "id": request["id"], "error": { "code": -32603, "message": "no" } }));
    assert_eq!(
        (&stage.agent.response(&id)["result"], &*world.read("refused")),
        (&json!({}), "new\n")
    );
    stage.end_turn(turn);
    stage.editor.close();

    world.boxgate(&["undo", "--yes"]).ok();
    assert_eq!([world.read("README.md"), world.read("renamed")], ["about project\n", "old\n"]);
    assert!(!world.has("new") && !world.has("refused"));
}

#[test]
#[ignore = "needs /dev/fuse"]
fn the_box_cannot_swap_the_path_while_the_editor_has_it_even_by_cancelling() {
    let world = World::with_view("filtered");
    world.settings(BY_EDITOR);
    let (file, outside) = (world.write("folder/file", "old\n"), world.write("../out/file", "mine"));
    let mut stage = stage(&world);
    let turn = stage.begin_turn();
    let id = begin_write(&world, &mut stage, "folder/file");
    let request = stage.editor.expect("fs/write_text_file");
    stage.agent.notify("$/cancel_request", json!({ "requestId": id }));
    stage.agent.response(&id);

    let target = outside.parent().unwrap().display();
    let swap = format!("mv folder moved && ln -s {target} folder");
    let create = json!({ "command": "sh", "args": ["-c", swap], "cwd": world.project });
    let terminal = stage.agent_calls("terminal/create", create)["result"].clone();
    eventually("the box is at the rename", || {
        let is_move = |id: &i32| fs::read(format!("/proc/{id}/comm")).is_ok_and(|it| it == b"mv\n");
        let is_here =
            |id: &i32| fs::read_link(format!("/proc/{id}/cwd")).is_ok_and(|it| it == world.project);
        processes_with("moved").into_iter().find(|id| is_move(id) && is_here(id))
    });
    fs::write(&file, "new\n").unwrap();
    stage.editor.respond(&request, Value::Null);
    assert_eq!(stage.agent_calls("terminal/wait_for_exit", terminal)["result"]["exitCode"], 0);
    assert_eq!([world.read("moved/file"), world.read(outside)], ["new\n", "mine"]);
    stage.end_turn(turn);
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_file_with_rules_of_its_own_never_reaches_the_editor() {
    let world = World::with_view("filtered");
    world.settings(BY_EDITOR);
    for name in ["id_rsa", ".env", ".vscode/tasks.json", "target", "linked"] {
        world.write(name, "A=old\n");
    }
    world.host("ln -s target link && ln linked twin");
    let mut stage = stage(&world);
    let (id, request) = stage.begin_turn();
    for name in [
        "id_rsa",
        ".env",
        ".vscode/tasks.json",
        ".git/hooks/pre-push",
        ".git/description",
        "link",
        "linked",
    ] {
        write_in_box(&world, &mut stage, name);
    }
    stage.agent.respond(&request, json!({ "stopReason": "end_turn" }));
    assert_eq!(stage.editor.finish(&id, "reject_once").dialogs.len(), 1);
    assert_eq!(["id_rsa", ".env", ".vscode/tasks.json"].map(|it| world.read(it)), ["A=old\n"; 3]);
    assert_eq!(["target", "twin"].map(|it| world.read(it)), ["new\n"; 2]);
    assert!(!world.has(".git/hooks/pre-push") && !stage.editor.has_received("fs/write_text_file"));
}

#[test]
fn an_untrusted_project_cannot_turn_it_on() {
    let world = World::new();
    world.write(".boxgate/project.toml", BY_EDITOR);
    let mut stage = stage(&world);
    let id = stage.editor.begin_prompt("s1", "go");
    let dialog = stage.editor.dialog();
    assert!(dialog.to_string().contains("workspace.writer"), "{dialog}");
    stage.editor.choose(&dialog, "reject_once");
    let request = stage.agent.expect("session/prompt");
    assert_eq!(write_in_box(&world, &mut stage, "README.md")["result"], json!({}));
    stage.end_turn((id, request));
    assert_eq!(world.read("README.md"), "new\n");
}

#[test]
fn under_mounts_the_box_writes_and_the_user_is_told() {
    let world = World::with_view("mounts");
    world.settings(BY_EDITOR);
    let mut stage = stage(&world);
    let turn = stage.begin_turn();
    for name in ["one", "two"] {
        write_in_box(&world, &mut stage, name);
    }
    assert_eq!(stage.end_turn(turn).text().matches("needs the filtered view").count(), 1);
    assert_eq!(world.read("two"), "new\n");
}
