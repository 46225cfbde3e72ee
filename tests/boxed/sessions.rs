//! Sessions across boxes: listing, loading, switching the policy, and recovery.

use serde_json::{Value, json};

use crate::support::*;

fn count_boxes(world: &World) -> usize {
    let bubblewraps =
        processes_with(&format!("{}/.local/share/boxgate/homes", world.home.display()));
    bubblewraps.len()
}

#[test]
fn the_handshake_and_the_first_session_share_one_agent() {
    let world = World::new();
    let stage = Stage::new(&world);
    assert_eq!((count_boxes(&world), stage.session.as_str()), (1, "s1"));
}

#[test]
fn no_box_can_speak_for_anothers_session() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let id = stage
        .editor
        .request("session/new", json!({ "cwd": world.repository("other"), "mcpServers": [] }));
    let mut second = Puppet::start(&world, json!({}));
    second.say("sent before the answer");
    second.answer("session/new", json!({ "sessionId": "s1" }));
    let name = stage.editor.next()["result"]["sessionId"].clone();
    assert!(name.is_string() && name != "s1", "{id}: {name}");

    let turn = stage.begin_turn();
    second.respond(&turn.1, json!({ "stopReason": "refusal" }));
    second.say("from the second");
    for text in ["sent before the answer", "from the second"] {
        assert_eq!(
            stage.editor.until(|message| message["params"]["update"]["content"]["text"] == text)["params"]
                ["sessionId"],
            name
        );
    }
    assert_eq!(stage.end_turn(turn).stop_reason(), "end_turn");
}

#[test]
fn sessions_are_listed_across_projects_and_restarts() {
    let world = World::new();
    let other = world.repository("other");
    let (mut editor, first) = Editor::in_session(&world, &["shell"]);
    let second = editor.new_session(&other);
    editor.prompt(&second, "echo another", "allow_once");
    editor.prompt(&first, "echo a title", "allow_once");
    editor.kill();

    let mut editor = Editor::spawn(&world, &["shell"]);
    editor.initialize();
    let listed = editor.result("session/list", json!({}))["sessions"].clone();
    assert_eq!(
        (&listed[0]["sessionId"], &listed[0]["title"], &listed[1]["sessionId"]),
        (&json!(first), &json!("echo a title"), &json!(second))
    );
    assert_eq!(
        editor.result("session/list", json!({ "cwd": other }))["sessions"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(
        editor.call("session/load", json!({ "sessionId": first, "cwd": other, "mcpServers": [] }))
            ["error"]["code"],
        -32602
    );
    editor.result("session/delete", json!({ "sessionId": second }));
    assert_eq!(editor.result("session/list", json!({ "cwd": other }))["sessions"], json!([]));
}

#[test]
fn loading_again_and_again_adds_no_box_and_closing_stops_it() {
    let world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    for _ in 0..20 {
        editor.result(
            "session/load",
            json!({ "sessionId": session, "cwd": world.project, "mcpServers": [] }),
        );
        assert_eq!(count_boxes(&world), 1);
    }
    editor.result("session/close", json!({ "sessionId": session }));
    eventually("the box stops", || (count_boxes(&world) == 0).then_some(()));
    let session = editor.new_session(&world.project);
    assert_eq!(editor.prompt(&session, "echo again", "allow_once").output(), "again\n");
}

#[test]
fn the_box_enforces_plan_and_the_toolbar_switches_it() {
    let world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let options = editor.set_policy(&session, "plan").response["result"]["configOptions"].clone();
    assert_eq!(
        (&options[0]["id"], &options[0]["currentValue"]),
        (&json!("boxgate.policy"), &json!("plan"))
    );
    assert!(editor.prompt(&session, "touch made", "allow_once").output().contains("Read-only"));
    assert_eq!(editor.prompt(&session, "echo x > made", "allow_once").titles(), [""; 0]);
    assert!(!world.has("made"));

    editor.set_policy(&session, "auto");
    assert_eq!(editor.prompt(&session, "touch made", "").titles(), [""; 0]);
    assert!(world.has("made"));
    let is_ours = |row: &&serde_json::Value| row["workspace"] == world.project.to_str().unwrap();
    eventually("one box is left", || {
        let listed = world.boxgate(&["ps", "--json"]).json();
        (listed.as_array()?.iter().filter(is_ours).count() == 1).then_some(())
    });
}

#[test]
fn a_dead_box_ends_its_turn_and_the_next_prompt_recovers() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let id =
        stage.editor.request("session/set_mode", json!({ "sessionId": "s1", "modeId": "careful" }));
    stage.agent.answer("session/set_mode", json!({}));
    stage.editor.response(&id);
    let (id, _) = stage.begin_turn();
    stage.agent.ask(Puppet::command("make"));
    let dialog = stage.editor.dialog();
    drop(stage.agent.take_output());

    let died = stage.editor.finish(&id, "");
    let message = died.response["error"]["message"].as_str().unwrap();
    assert!(
        message.contains("status 3")
            && message.contains("last words")
            && message.contains("next prompt"),
        "{message}"
    );
    assert_eq!(
        died.updates.last().map(|update| (&update["toolCallId"], &update["status"])),
        Some((&dialog["params"]["toolCall"]["toolCallId"], &json!("failed")))
    );

    let id = stage.editor.begin_prompt("s1", "second");
    stage.agent = Puppet::start(&world, json!({ "loadSession": true }));
    let load = stage.agent.expect("session/load");
    stage.agent.say("old history");
    stage.agent.respond(&load, Value::Null);
    assert_eq!(stage.agent.answer("session/set_mode", json!({}))["params"]["modeId"], "careful");
    let prompt = stage.agent.next();
    assert_eq!(prompt["params"]["prompt"][0]["text"], "second");
    stage.agent.say("new");
    assert_eq!(stage.end_turn((id, prompt)).text(), "new");
}

#[test]
fn an_agent_that_cannot_load_starts_over_and_the_user_is_told() {
    let world = World::new();
    let mut stage = Stage::with(&world, Editor::greeting(), json!({}));
    let turn = stage.begin_turn();
    stage.end_turn(turn);
    let id = stage.editor.begin_policy_switch("s1", "plan");
    stage.agent = Puppet::start(&world, json!({}));
    stage.agent.answer("session/new", json!({ "sessionId": "fresh" }));
    assert!(stage.editor.finish(&id, "").text().contains("neither load nor resume"));
    assert_eq!(stage.begin_turn().1["params"]["sessionId"], "fresh");
}

#[test]
fn changed_settings_and_ignore_files_apply_at_the_next_turn() {
    let world = World::new();
    ["a", "b", "c"].into_iter().for_each(|name| drop(world.write(name, name)));
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    assert_eq!(editor.prompt(&session, "cat a b c", "").output(), "abc");
    world.settings("[workspace]\nhide = [\"a\"]");
    assert_eq!(editor.prompt(&session, "cat a b c", "").output(), "bc");
    world.write(".boxgateignore", "b");
    assert_eq!(editor.prompt(&session, "cat a b c", "").output(), "c");
    world.settings("[workspace]\nhdie = []");
    assert!(
        editor.prompt(&session, "cat a b c", "").response["error"]["message"]
            .as_str()
            .unwrap()
            .contains("hdie")
    );
}
