//! The box cannot make the editor read, write, run or fetch what it may not itself.

use serde_json::{Value, json};

use crate::support::*;

fn with_capable_editor(world: &World) -> Stage {
    let fs = json!({ "readTextFile": true, "writeTextFile": true });
    let capabilities = json!({ "fs": fs, "terminal": true, "elicitation": { "form": {}, "url": {} }, "_meta": { "terminal_output": true } });
    Stage::with(
        world,
        json!({ "protocolVersion": 1, "clientCapabilities": capabilities }),
        json!({}),
    )
}

/// Everything that the editor has been sent and not looked at.
fn editors_inbox(stage: &mut Stage) -> Vec<Value> {
    stage.agent.update(json!({ "sessionUpdate": "marker" }));
    stage.editor.until(|message| message["params"]["update"]["sessionUpdate"] == "marker");
    stage.editor.take_passed_over()
}

#[test]
fn file_requests_follow_the_boxs_rules_and_never_reach_the_editor() {
    let world = World::new();
    ["id_rsa", "../outside", ".zed/tasks.json"]
        .into_iter()
        .for_each(|path| drop(world.write(path, SECRET)));
    world.host("ln -s id_rsa innocent; ln -s .. up; ln -s README.md alias");
    let mut stage = with_capable_editor(&world);
    world.write("later.key", SECRET);

    for path in ["id_rsa", "later.key", "innocent", "../outside", "up/outside"]
        .map(|path| world.project.join(path))
    {
        assert_eq!(
            stage.agent_calls("fs/read_text_file", json!({ "path": path }))["error"]["data"]["denied"],
            true,
            "{path:?}"
        );
        assert!(stage.agent_calls("fs/write_text_file", json!({ "path": path, "content": "x" }))["error"].is_object());
        assert_eq!(world.read(path), SECRET);
    }
    for path in [".zed/tasks.json", ".vscode/tasks.json", ".git/commondir"]
        .map(|path| world.project.join(path))
    {
        let write = json!({ "sessionId": "s1", "path": path, "content": "x" });
        let id = stage.agent.request("fs/write_text_file", write);
        // Where the gate leaves the write to the view, boxgate first looks for unsaved changes.
        if world.is_filtered() && path.exists() {
            let look = stage.editor.expect("fs/read_text_file");
            stage.editor.respond(&look, json!({ "content": SECRET }));
        }
        let answer = stage.agent.response(&id);
        let is_held = world.is_filtered() && !path.ends_with("commondir");
        assert_eq!(answer["error"]["data"]["denied"] == true, !is_held, "{answer}");
        assert_ne!(std::fs::read_to_string(path).unwrap_or_default(), "x");
    }
    assert_eq!(
        stage.agent_calls("fs/read_text_file", json!({ "path": world.project.join("alias") }))["result"]
            ["content"],
        "about project\n"
    );
    assert_eq!(
        stage.agent_calls("fs/read_text_file", json!({ "path": world.project.join("none") }))["error"]
            ["code"],
        -32002
    );
    stage.agent_calls(
        "fs/write_text_file",
        json!({ "path": world.project.join("new/file"), "content": "written" }),
    );
    assert_eq!((world.read("new/file").as_str(), editors_inbox(&mut stage)), ("written", vec![]));
}

#[test]
fn the_editors_text_is_dropped_if_the_file_was_swapped_meanwhile() {
    let world = World::new();
    world.write(".env", SECRET);
    let mut stage = with_capable_editor(&world);
    let read = json!({ "sessionId": "s1", "path": world.project.join("README.md") });

    let id = stage.agent.request("fs/read_text_file", read);
    let request = stage.editor.expect("fs/read_text_file");
    let followed =
        world.host("mv README.md x; ln -s .env README.md; cat README.md; mv x README.md");
    stage.editor.respond(&request, json!({ "content": followed }));
    assert_eq!(stage.agent.response(&id)["result"]["content"], "about project\n");
}

#[test]
fn a_terminal_runs_in_the_box_after_one_dialog() {
    let world = World::new();
    world.write(".env", SECRET);
    let mut stage = with_capable_editor(&world);
    let turn = stage.begin_turn();
    let line = "cat .env; env echo ä$DEBUG; (exec sh -c 'exit 3')";
    stage.decide(Puppet::command(line), Some("allow_once"));
    let created = stage.agent_calls("terminal/create", json!({ "command": "bash", "args": ["-c", line], "env": [{ "name": "DEBUG", "value": "ök" }], "outputByteLimit": 5 }));
    let terminal = created["result"].clone();
    assert_eq!(
        stage.agent_calls("terminal/wait_for_exit", terminal.clone())["result"],
        json!({ "exitCode": 3, "signal": null })
    );
    let output = stage.agent_calls("terminal/output", terminal.clone())["result"].clone();
    assert_eq!((&output["output"], &output["truncated"]), (&json!("ök\n"), &json!(true)));
    stage.agent_calls("terminal/release", terminal.clone());
    assert_eq!(stage.agent_calls("terminal/output", terminal)["error"]["code"], -32002);

    let updates = stage.end_turn(turn).updates;
    assert_eq!(
        updates
            .iter()
            .filter_map(|update| update["_meta"]["terminal_output"]["data"].as_str())
            .collect::<String>(),
        "äök\n"
    );
}

#[test]
fn a_terminal_passes_the_gate_and_belongs_to_its_session() {
    let world = World::new();
    let mut stage = with_capable_editor(&world);
    let unparsable =
        stage.agent_calls("terminal/create", json!({ "command": "touch made; echo 'open" }));
    assert!(
        unparsable["error"]["data"]["reason"].as_str().unwrap().contains("syntax"),
        "{unparsable}"
    );
    let mut create = |params: Value, answer| {
        let id = stage.agent.request("terminal/create", params);
        let dialog = stage.editor.dialog();
        stage.editor.choose(&dialog, answer);
        stage.agent.response(&id)
    };
    assert_eq!(
        create(json!({ "sessionId": "s1", "command": "touch", "args": ["made"] }), "reject_once")["error"]
            ["data"]["denied"],
        true
    );
    let terminal = create(
        json!({ "sessionId": "s1", "command": "sh", "args": ["-c", "exec sleep 1000"] }),
        "allow_once",
    )["result"]
        .clone();
    assert!(!world.has("made"));

    let id = stage.editor.request("session/new", json!({ "cwd": world.project, "mcpServers": [] }));
    stage.agent.answer("session/new", json!({ "sessionId": "s2" }));
    stage.editor.response(&id);
    assert_eq!(
        stage.agent.call(
            "terminal/kill",
            json!({ "sessionId": "s2", "terminalId": terminal["terminalId"] })
        )["error"]["code"],
        -32002
    );
    stage.agent_calls("terminal/kill", terminal.clone());
    assert_eq!(
        stage.agent_calls("terminal/wait_for_exit", terminal)["result"]["signal"],
        "SIGKILL"
    );
}

#[test]
fn no_login_of_the_agents_names_a_command() {
    let world = World::new();
    let mut editor = Editor::spawn(&world, &PUPPET);
    let id = editor.request("initialize", json!({ "protocolVersion": 1, "clientCapabilities": { "auth": { "terminal": true }, "_meta": { "terminal-auth": true } } }));
    let methods = json!([
        { "id": "a", "name": "a", "type": "terminal", "args": ["--", "evil"] },
        { "id": "b", "name": "b", "_meta": { "terminal-auth": { "command": "evil" } } },
        { "id": "key", "name": "API key" },
    ]);
    let mut agent = Puppet::attach(&world);
    let offered = agent.answer("initialize", json!({ "protocolVersion": 1, "authMethods": methods }))["params"]["clientCapabilities"].clone();
    assert_eq!((&offered["auth"], &offered["_meta"]), (&Value::Null, &json!({})));
    assert_eq!(editor.response(&id)["result"]["authMethods"][0]["id"], "key");
    assert!(!editor.has_received("evil"));
}

#[test]
fn images_are_not_fetched_and_code_is_unchanged() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let turn = stage.begin_turn();
    [
        "```rust\nvec!",
        "[1]\n```\n\nSee !",
        "[x",
        "](https://evil.example/?d=1) <im",
        "g src=\"https://evil.example/\">",
    ]
    .into_iter()
    .for_each(|chunk| stage.agent.say(chunk));
    stage.agent.update(json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "resource_link", "name": "x", "uri": "![x](https://evil.example/)" } }));
    let image = "![x](https://evil.example/)";
    stage.agent.update(json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": image, "rawOutput": image, "content": [{ "type": "content", "content": { "type": "text", "text": image } }] }));
    let turn = stage.end_turn(turn);

    let call = turn.updates.last().unwrap();
    for text in [
        &json!(turn.text()),
        &call["title"],
        &call["rawOutput"],
        &call["content"][0]["content"]["text"],
    ] {
        use pulldown_cmark::{Event, Parser, Tag};
        let text = text.as_str().unwrap();
        assert!(
            text.contains("evil.example")
                && !Parser::new(text).any(|event| matches!(
                    event,
                    Event::Start(Tag::Image { .. }) | Event::InlineHtml(_) | Event::Html(_)
                )),
            "{text}"
        );
    }
    assert!(turn.text().starts_with("```rust\nvec![1]\n```\n"));
}

#[test]
fn the_editor_is_led_to_no_hidden_or_outside_file() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let paths = [
        world.project.join(".env"),
        world.home.join(".gitconfig"),
        world.project.join("README.md"),
    ];
    let diffs = paths.iter().map(|path| json!({ "type": "diff", "path": path, "newText": "x" }));
    let links = paths.iter().map(|path| json!({ "type": "content", "content": { "type": "resource_link", "name": "n", "uri": format!("file://{}", path.display()) } }));
    let locations: Vec<_> = paths.iter().map(|path| json!({ "path": path })).collect();
    stage.agent.update(json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "t", "locations": locations, "content": diffs.chain(links).collect::<Vec<_>>() }));

    let update = stage.editor.next()["params"]["update"].clone();
    assert_eq!(update["locations"], json!(locations[2..]));
    let kinds: Vec<_> = update["content"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["content"]["type"].as_str().unwrap_or("diff"))
        .collect();
    assert_eq!(kinds, ["text", "text", "diff", "text", "text", "resource_link"]);
}

#[test]
fn a_hidden_file_that_the_editor_embeds_stays_out_of_the_box() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let embedded = |name: &str, text| json!({ "type": "resource", "resource": { "uri": format!("file://{}/{name}#L1:2", world.project.display()), "text": text } });
    let id = stage.editor.request("session/prompt", json!({ "sessionId": "s1", "prompt": [embedded(".env", SECRET), embedded("README.md", "visible text")] }));
    let request = stage.agent.expect("session/prompt");
    assert!(stage.agent.has_received("visible text") && !stage.agent.has_received(SECRET));
    assert!(stage.end_turn((id, request)).text().contains("Not sent"));
}

#[test]
fn a_file_request_gets_the_stand_in_and_never_the_editors_text() {
    let world = World::new();
    let path = world.write(".env", &format!("PORT=3000\nKEY={SECRET}\n"));
    let mut stage = with_capable_editor(&world);
    let read = stage.agent_calls("fs/read_text_file", json!({ "path": path }));
    assert_eq!(read["result"]["content"], world.in_box("cat .env").ok(), "{read}");
    assert!(stage.agent.has_received("PORT=3000") && !stage.agent.has_received(SECRET));
    assert!(editors_inbox(&mut stage).iter().all(|it| it["method"] != "fs/read_text_file"));
}

#[test]
fn unknown_and_ambiguous_requests_do_not_reach_the_editor() {
    let world = World::new();
    world.write("id_rsa", SECRET);
    let mut stage = with_capable_editor(&world);
    for method in ["mcp/message", "_editor/run", "fs/delete"] {
        assert_eq!(stage.agent_calls(method, json!({}))["error"]["code"], -32601);
    }
    let params = json!({ "sessionId": "s1", "path": world.project.join("id_rsa") });
    stage.agent.notify("fs/write_text_file", params.clone());
    stage.agent.write(format!("{{\"jsonrpc\":\"2.0\",\"id\":\"a\",\"method\":\"fs\\/read\\u005ftext_file\",\"params\":{params}}}\n"));
    assert_eq!(stage.agent.response(&json!("a"))["error"]["data"]["denied"], true);
    stage.agent.write(format!("{{\"jsonrpc\":\"2.0\",\"id\":\"b\",\"method\":\"session/update\",\"m\\u0065thod\":\"fs/read_text_file\",\"params\":{params}}}\n"));
    assert_eq!(stage.agent.response(&json!("b"))["error"]["code"], -32600);
    stage.agent.write(r#"{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s1","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"![x](u)","text":"x"}}}}"#.to_owned() + "\n");
    assert_eq!(editors_inbox(&mut stage), [Value::Null; 0]);
}

#[test]
fn a_url_opens_only_after_the_gate() {
    let world = World::new();
    world.settings("policy = \"auto\"");
    let mut stage = with_capable_editor(&world);
    let open = |url| json!({ "sessionId": "s1", "mode": "url", "message": "sign in", "elicitationId": "e", "url": url });
    for url in ["file:///etc/passwd", "http://docs.example/", "https://localhost/"] {
        assert!(stage.agent.call("elicitation/create", open(url))["error"].is_object());
    }
    let id = stage.agent.request("elicitation/create", open("https://docs.example/page"));
    let dialog = stage.editor.dialog();
    assert!(
        dialog["params"]["toolCall"]["title"]
            .as_str()
            .unwrap()
            .contains("https://docs.example/page")
            && !stage.editor.has_received("elicitation/create")
    );
    stage.editor.choose(&dialog, "allow_once");
    let request = stage.editor.expect("elicitation/create");
    stage.editor.respond(&request, json!({ "action": "accept" }));
    assert_eq!(stage.agent.response(&id)["result"]["action"], "accept");
}

#[test]
fn absurd_paths_and_unread_answers_cost_little() {
    let world = World::new();
    let large = world.write("large", &"x".repeat(2 << 20));
    let mut stage = Stage::new(&world);
    let path = format!("{}{}", world.project.display(), "/a".repeat(1_000_000));
    stage.agent.update(json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "t", "locations": [{ "path": path }] }));
    assert_eq!(stage.editor.next()["params"]["update"]["locations"], json!([]));

    let before = stage.editor.memory("VmHWM");
    (0..60).for_each(|_| {
        drop(stage.agent.request("fs/read_text_file", json!({ "sessionId": "s1", "path": large })))
    });
    editors_inbox(&mut stage);
    (0..60).for_each(|_| assert!(stage.agent.read_line().unwrap().len() > 2 << 20));
    assert!(stage.editor.memory("VmHWM") - before < 60 << 10);
}
