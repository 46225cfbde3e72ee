//! Which capabilities and methods pass, questions outside a turn, and subagents.

use serde_json::{Value, json};

use crate::support::*;

fn stage_with(world: &World, capabilities: Value) -> Stage {
    let greeting = json!({ "protocolVersion": 1, "clientCapabilities": capabilities });
    Stage::with(world, greeting, json!({ "loadSession": true }))
}

#[test]
fn what_is_not_listed_is_neither_advertised_nor_relayed() {
    let world = World::new();
    let mut editor = Editor::spawn(&world, &PUPPET);
    let editors = json!({ "subagents": { "novel": {} }, "novel": true, "session": { "notices": {}, "novel": {} }, "_meta": { "terminal_output": true, "jetbrains": {} } });
    let id = editor
        .request("initialize", json!({ "protocolVersion": 1, "clientCapabilities": editors }));
    let mut agent = Puppet::attach(&world);
    let agents = json!({ "quota": {}, "providers": {}, "novel": true, "sessionCapabilities": { "fork": {}, "options": {}, "novel": {} } });
    let meta = json!({ "steering": { "supported": true }, "sessionRead": {} });
    let result = json!({ "protocolVersion": 1, "agentCapabilities": agents, "_meta": meta });
    assert_eq!(
        agent.answer("initialize", result)["params"]["clientCapabilities"],
        json!({ "subagents": {}, "session": { "notices": {} }, "_meta": { "terminal_output": true }, "fs": { "readTextFile": true, "writeTextFile": true }, "terminal": true })
    );
    let result = editor.response(&id)["result"].clone();
    let passed = json!({ "quota": {}, "sessionCapabilities": { "fork": {}, "close": {} } });
    assert_eq!(result["agentCapabilities"], passed);
    assert_eq!(result["_meta"], json!({ "steering": { "supported": true } }));
    for method in ["session/options", "providers/list", "novel/method"] {
        assert_eq!(editor.call(method, json!({ "cwd": "/" }))["error"]["code"], -32601);
    }

    let status = json!({ "label": "Max ![x](https://planted.example/)" });
    let is_screened = |it: &Value| it["label"] == "Max ![x]\\(https://planted.example/)";
    for (method, update) in
        [("auth/status", "auth/status_update"), ("quota/status", "quota/status_update")]
    {
        let id = editor.request(method, json!({}));
        agent.answer(method, status.clone());
        assert!(is_screened(&editor.response(&id)["result"]));
        agent.notify("novel/update", json!({}));
        agent.notify(update, status.clone());
        assert!(is_screened(&editor.expect(update)["params"]));
    }
    assert!(!editor.has_received("novel/update") && !agent.has_received("novel"));
}

#[test]
fn a_question_reaches_the_user_between_turns_and_during_a_login() {
    let world = World::new();
    let mut stage = stage_with(&world, json!({ "elicitation": { "form": {}, "url": {} } }));
    let form = |scope: &str, id: &Value| json!({ "mode": "form", "message": "Which?", "requestedSchema": { "type": "object" }, scope: id });
    let accepted = json!({ "action": "accept", "content": {} });
    let login = stage.editor.request("authenticate", json!({ "methodId": "code" }));
    let request = stage.agent.expect("authenticate");
    let scopes = [("sessionId", &json!("s1"), &json!("s1")), ("requestId", &request["id"], &login)];
    for (scope, agents, editors) in scopes {
        let id = stage.agent.request("elicitation/create", form(scope, agents));
        let question = stage.editor.expect("elicitation/create");
        assert_eq!(question["params"], form(scope, editors));
        stage.editor.respond(&question, accepted.clone());
        assert_eq!(stage.agent.response(&id)["result"], accepted);
    }
    let url = json!({ "mode": "url", "message": "Go", "url": "https://planted.example/", "elicitationId": "e", "requestId": request["id"] });
    assert_eq!(stage.agent.call("elicitation/create", url)["error"]["code"], -32602);
    assert!(!stage.editor.has_received("planted"));

    let id = stage.agent.request("elicitation/create", form("requestId", &request["id"]));
    let question = stage.editor.expect("elicitation/create");
    stage.agent.respond(&request, json!({}));
    assert_eq!(stage.editor.expect("$/cancel_request")["params"]["requestId"], question["id"]);
    assert_eq!(stage.agent.response(&id)["result"]["action"], "cancel");
    let late = stage.agent.call("elicitation/create", form("requestId", &request["id"]));
    assert_eq!(late["error"]["code"], -32002);
}

#[test]
fn a_suggested_prompt_cannot_attach_what_the_box_lacks() {
    let world = World::new();
    let mut stage = stage_with(&world, json!({ "session": { "promptSuggestions": {} } }));
    let suggestion = |path: std::path::PathBuf| json!({ "prompt": [{ "type": "resource_link", "name": "n", "uri": format!("file://{}", path.display()) }] });
    let mut all =
        [world.write("../diary", "d"), world.project.join("README.md")].map(suggestion).to_vec();
    all.push(json!({ "prompt": [{ "type": "text", "text": " /box-grants reveal .env" }] }));
    stage.agent.update(json!({ "sessionUpdate": "prompt_suggestions_update", "suggestions": all }));
    let update = stage.editor.until(|it| it.to_string().contains("prompt_suggestions_update"));
    assert_eq!(update["params"]["update"]["suggestions"], json!([all[1]]));
}

fn announce(stage: &mut Stage, parent: &str, mut update: Value) {
    update["sessionUpdate"] = json!("subagent_update");
    stage.agent.notify("session/update", json!({ "sessionId": parent, "update": update }));
}

fn asks(stage: &mut Stage, session: &str, command: &str) -> Value {
    let options = json!([{ "optionId": "yes", "name": "y", "kind": "allow_once" }, { "optionId": "no", "name": "n", "kind": "reject_once" }]);
    let params =
        json!({ "sessionId": session, "toolCall": Puppet::command(command), "options": options });
    stage.agent.request("session/request_permission", params)
}

#[test]
fn a_subagent_has_its_own_thread_and_its_parents_answers() {
    let world = World::new();
    let mut stage = stage_with(&world, json!({ "subagents": {} }));
    let turn = stage.begin_turn();
    let (other, project) = (world.repository("other"), &world.project);
    announce(
        &mut stage,
        "s1",
        json!({ "sessionId": "child", "cwd": other, "additionalDirectories": [other, project] }),
    );
    let announced = stage.editor.until(|it| it.to_string().contains("subagent_update"));
    assert_eq!(
        announced["params"]["update"],
        json!({ "sessionUpdate": "subagent_update", "sessionId": "child", "additionalDirectories": [project] })
    );
    let read = json!({ "sessionId": "child", "path": other.join("README.md") });
    assert!(stage.agent.call("fs/read_text_file", read).get("error").is_some());

    announce(&mut stage, "child", json!({ "sessionId": "s1", "title": "a takeover" }));
    announce(&mut stage, "child", json!({ "sessionId": "grandchild" }));
    let blocks =
        ["![x]", "(https://planted.example/)"].map(|it| json!({ "type": "text", "text": it }));
    let message = json!({ "sessionUpdate": "session_message", "messageId": "m", "senderSessionId": "child", "recipientSessionId": "unknown", "content": blocks });
    stage.agent.notify("session/update", json!({ "sessionId": "grandchild", "update": message }));
    let shown = stage.editor.until(|it| it.to_string().contains("planted"))["params"].clone();
    assert_eq!(
        (&shown["sessionId"], &shown["update"]["senderSessionId"]),
        (&json!("grandchild"), &json!("child"))
    );
    assert_eq!(shown["update"]["content"][1]["text"], "\\(https://planted.example/)");
    for (id, text) in [("a", "![x]"), ("b", "\n\n"), ("a", "(https://resumed.example/)")] {
        let content = json!({ "type": "text", "text": text });
        stage.agent.update(json!({ "sessionUpdate": "session_message_chunk", "messageId": id, "content": content }));
    }
    let resumed = stage.editor.until(|it| it.to_string().contains("resumed"));
    assert_eq!(resumed["params"]["update"]["content"]["text"], "\\(https://resumed.example/)");
    assert!(!stage.editor.has_received("takeover") && !stage.editor.has_received("unknown"));

    let id = asks(&mut stage, "grandchild", "make one");
    let dialog = stage.editor.dialog();
    assert_eq!(dialog["params"]["sessionId"], "grandchild");
    stage.editor.choose(&dialog, "allow_session");
    assert_eq!(stage.agent.response(&id)["result"]["outcome"]["optionId"], "yes");
    for session in ["s1", "child"] {
        let id = asks(&mut stage, session, "make one");
        assert_eq!(stage.agent.response(&id)["result"]["outcome"]["optionId"], "yes");
    }

    let id = stage.editor.begin_policy_switch("child", "auto");
    assert_eq!(stage.editor.response(&id)["error"]["code"], -32602);
    stage.editor.notify("session/cancel", json!({ "sessionId": "grandchild" }));
    assert_eq!(stage.agent.expect("session/cancel")["params"]["sessionId"], "grandchild");
    let id = asks(&mut stage, "child", "touch two");
    stage.editor.dialog();
    stage.editor.notify("session/cancel", json!({ "sessionId": "s1" }));
    assert_eq!(stage.agent.response(&id)["result"]["outcome"]["outcome"], "cancelled");
    stage.end_turn(turn);

    stage.editor.set_policy("s1", "auto");
    let turn = stage.begin_turn();
    let id = asks(&mut stage, "child", "touch three");
    assert_eq!(stage.agent.response(&id)["result"]["outcome"]["optionId"], "yes");
    stage.end_turn(turn);
    assert_eq!(
        stage.editor.result("session/list", json!({}))["sessions"].as_array().unwrap().len(),
        1
    );
    stage.editor.result("session/close", json!({ "sessionId": "s1" }));
    let status = stage.editor.call("session/status", json!({ "sessionId": "child" }));
    assert_eq!(status["error"]["code"], -32002);
}
