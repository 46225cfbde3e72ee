//! What boxgate words itself is valid ACP.

use serde_json::{Value, json};

use crate::support::{Editor, Stage};
use crate::{schema, tools};

#[test]
#[ignore = "needs the ACP SDK; run make test-full"]
fn the_validator_rejects_wrong_messages() {
    let world = tools::world();
    let asked = [json!({ "id": 1, "method": "session/prompt" })];
    let count = |mut message: Value| {
        message["jsonrpc"] = json!("2.0");
        schema::faults(&world, "agent", &[message], &asked).len()
    };
    let update = |content| json!({ "method": "session/update", "params": { "sessionId": "s", "update": { "sessionUpdate": "agent_message_chunk", "content": content } } });
    assert_eq!(count(json!({ "id": 1, "result": { "stopReason": "end_turn" } })), 0);
    assert_eq!(count(json!({ "id": 1, "result": { "sessionId": "of another method" } })), 1);
    assert_eq!(count(json!({ "id": 2, "result": { "stopReason": "end_turn" } })), 1);
    assert_eq!(count(json!({ "id": 1, "error": { "code": "none" } })), 1);
    assert_eq!(count(update(json!({ "type": "text", "text": "hello" }))), 0);
    assert_eq!(count(update(json!("hello"))), 1);
    assert_eq!(count(json!({ "method": "session/cancel", "params": { "sessionId": "s" } })), 1);
}

#[test]
#[ignore = "needs the ACP SDK; run make test-full"]
fn a_thread_with_the_shell_agent_is_valid() {
    let world = tools::world();
    let mut editor = Editor::spawn(&world, &["shell"]);
    let mut greeting = Editor::greeting();
    greeting["clientCapabilities"] =
        json!({ "terminal": true, "_meta": { "terminal_output": true } });
    editor.result("initialize", greeting);
    let session = editor.new_session(&world.project);
    assert_eq!(editor.prompt(&session, "sh -c : a", "allow_always").dialogs.len(), 1);
    assert_eq!(editor.prompt(&session, "touch x", "reject_once").dialogs.len(), 1);
    assert!(editor.prompt(&session, "/box", "reject_once").text().contains("bubblewrap"));
    editor.set_policy(&session, "plan");
    assert_eq!(editor.prompt(&session, "cat README.md", "reject_once").stop_reason(), "end_turn");
    assert_eq!(editor.result("session/list", json!({}))["sessions"][0]["sessionId"], session);
    assert!(editor.call("session/close", json!({ "sessionId": "unknown" })).get("id").is_some());
    editor.close();
    assert!(editor.has_received("terminal_output"));
    schema::assert_valid_to_editor(&world, &editor);
}

#[test]
#[ignore = "needs the ACP SDK; run make test-full"]
fn an_agents_terminal_and_files_are_valid_on_both_sides() {
    let world = tools::world();
    let mut stage = Stage::new(&world);
    let turn = stage.begin_turn();
    let create = json!({ "sessionId": "s1", "command": "touch", "args": ["made"] });
    let id = stage.agent.request("terminal/create", create);
    let dialog = stage.editor.dialog();
    stage.editor.choose(&dialog, "allow_once");
    let terminal = stage.agent.response(&id)["result"].clone();
    for method in ["wait_for_exit", "output", "kill", "release"] {
        let response = stage.agent_calls(&format!("terminal/{method}"), terminal.clone());
        assert!(response.get("result").is_some(), "{response}");
    }
    for (file, part) in [("README.md", "result"), ("id_rsa", "error")] {
        let response =
            stage.agent_calls("fs/read_text_file", json!({ "path": world.project.join(file) }));
        assert!(response.get(part).is_some(), "{response}");
    }
    stage.end_turn(turn);
    schema::assert_valid_to_editor(&world, &stage.editor);
    let written: Vec<Value> =
        stage.agent.received.iter().map(|line| line.parse().unwrap()).collect();
    assert_eq!(schema::faults(&world, "client", &written, &stage.agent.sent), [""; 0]);
}
