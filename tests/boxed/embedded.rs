//! No route from the editor to the agent carries the text of a hidden file.

use serde_json::{Value, json};

use crate::support::*;

fn resource(world: &World, name: &str, text: &str) -> Value {
    json!({ "uri": format!("file://{}/{name}", world.project.display()), "text": text })
}

/// Content blocks for a hidden file and its visible neighbour.
fn blocks(world: &World, hidden: &str) -> Value {
    let block = |name, text| json!({ "type": "resource", "resource": resource(world, name, text) });
    json!([block(hidden, SECRET), block("README.md", "visible text")])
}

#[track_caller]
fn assert_screened(message: Value) {
    let text = message.to_string();
    assert!(text.contains("visible text") && !text.contains(SECRET), "{text}");
}

#[test]
fn requests_notifications_and_replies_are_all_screened_and_stay_in_order() {
    let world = World::new();
    world.write(".env", SECRET);
    let blocks = blocks(&world, ".env");
    let capabilities = json!({ "elicitation": { "form": {} } });
    let greeting = json!({ "protocolVersion": 1, "clientCapabilities": capabilities, "_meta": { "open": blocks } });
    let mut stage = Stage::with(&world, greeting, json!({}));
    assert_screened(stage.agent.greeting.clone());
    let turn = stage.begin_turn();

    let params = json!({ "sessionId": "s1", "prompt": blocks });
    stage.editor.request("_session/steering", params.clone());
    stage.editor.notify("_plain", json!({}));
    stage.editor.notify("_note", params.clone());
    stage.editor.request("_no_session", json!({ "deep": [{ "down": blocks }] }));
    let escaped = json!({ "jsonrpc": "2.0", "method": "_escaped", "params": params }).to_string();
    stage.editor.write(escaped.replace("\"uri\"", "\"ur\\u0069\"") + "\n");
    for method in ["_session/steering", "_plain", "_note", "_no_session", "_escaped"] {
        let message = stage.agent.next();
        assert_eq!(message["method"], method);
        if method != "_plain" {
            assert_screened(message);
        }
    }

    for (name, sent, passed) in [(".env", SECRET, ""), ("README.md", "visible", "visible")] {
        stage.editor.notify("_document/didOpen", resource(&world, name, sent));
        assert_eq!(stage.agent.next()["params"], resource(&world, name, passed));
    }

    let form =
        json!({ "sessionId": "s1", "mode": "form", "message": "Which?", "requestedSchema": {} });
    let id = stage.agent.request("elicitation/create", form);
    let asked = stage.editor.expect("elicitation/create");
    stage.editor.respond(&asked, json!({ "action": "accept", "content": { "files": blocks } }));
    assert_screened(stage.agent.response(&id));

    stage.editor.notify("session/cancel", json!({ "sessionId": "s1", "_meta": { "why": blocks } }));
    assert_screened(stage.agent.expect("session/cancel"));
    assert!(stage.end_turn(turn).text().contains("Not sent"));
}

#[test]
fn under_mounts_a_prompt_is_screened_by_an_ignore_file_that_is_new() {
    let world = World::with_view("mounts");
    world.write("notes", SECRET);
    let mut stage = Stage::new(&world);
    world.write(".boxgateignore", "/notes\n");
    let params = json!({ "sessionId": "s1", "prompt": blocks(&world, "notes") });
    stage.editor.request("session/prompt", params);
    stage.agent = Puppet::start(&world, json!({}));
    stage.agent.answer("session/new", json!({ "sessionId": "s1" }));
    assert_screened(stage.agent.expect("session/prompt"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_message_is_screened_by_what_the_host_did_just_before_it() {
    let world = World::with_view("filtered");
    for path in [".env", "unvisited/notes"] {
        world.write(path, SECRET);
    }
    let mut stage = Stage::new(&world);
    stage.begin_turn();
    for (change, hidden) in
        [("echo notes >unvisited/.boxgateignore", "unvisited/notes"), ("mv .env plain", "plain")]
    {
        world.host(change);
        let params = json!({ "sessionId": "s1", "prompt": blocks(&world, hidden) });
        stage.editor.request("_session/steering", params);
        assert_screened(stage.agent.expect("_session/steering"));
    }
}
