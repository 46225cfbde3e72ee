//! The list of threads, forks of a thread, and the user's own text when a thread is opened again.

use serde_json::{Value, json};

use crate::support::*;

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn send(stage: &mut Stage, prompt: &[Value]) {
    let id = stage.editor.request("session/prompt", json!({ "sessionId": "s1", "prompt": prompt }));
    let request = stage.agent.expect("session/prompt");
    stage.end_turn((id, request));
}

/// The user's blocks that the editor gets when the agent replays these, each with its message's id.
fn replayed(world: &World, stage: &mut Stage, name: &str, chunks: &[(&str, Value)]) -> Vec<Value> {
    let opening = json!({ "sessionId": name, "cwd": world.project, "mcpServers": [] });
    let id = stage.editor.request("session/load", opening);
    let load = stage.agent.expect("session/load");
    for (message, content) in chunks {
        let update = json!({ "sessionUpdate": "user_message_chunk", "messageId": message, "content": content });
        stage.agent.notify("session/update", json!({ "sessionId": name, "update": update }));
    }
    stage.agent.respond(&load, json!({}));
    let updates = stage.editor.finish(&id, "").updates.into_iter();
    let users = updates.filter(|update| update["sessionUpdate"] == "user_message_chunk");
    users.map(|update| update["content"].clone()).collect()
}

#[test]
fn only_a_used_thread_is_listed_with_its_directories_and_its_title() {
    let world = World::new();
    let other = world.repository("other");
    let (mut editor, _unused) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let opening =
        json!({ "cwd": world.project, "additionalDirectories": [other], "mcpServers": [] });
    let used = editor.result("session/new", opening)["sessionId"].as_str().unwrap().to_owned();
    editor.set_policy(&used, "auto");
    assert_eq!(editor.result("session/list", json!({}))["sessions"], json!([]));
    editor.prompt(&used, "echo hello", "");
    editor.kill();

    let mut editor = Editor::spawn(&world, &["shell"]);
    editor.initialize();
    let mut listed = editor.result("session/list", json!({}))["sessions"].clone();
    listed[0]["updatedAt"].take();
    let expected = json!({ "sessionId": used, "cwd": world.project, "additionalDirectories": [other], "title": "echo hello", "updatedAt": null });
    assert_eq!(listed, json!([expected]));
}

#[test]
fn a_thread_is_renamed_whether_it_is_open_or_not() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    send(&mut stage, &[text("go")]);
    // A second thread keeps the box running.
    let id = stage.editor.request("session/new", json!({ "cwd": world.project, "mcpServers": [] }));
    stage.agent.answer("session/new", json!({ "sessionId": "s2" }));
    stage.editor.response(&id);
    for title in ["while open", "while closed"] {
        let id =
            stage.editor.request("session/set_title", json!({ "sessionId": "s1", "title": title }));
        stage.agent.answer("session/set_title", json!({}));
        stage.editor.response(&id);
        assert_eq!(stage.editor.result("session/list", json!({}))["sessions"][0]["title"], title);
        stage.editor.call("session/close", json!({ "sessionId": "s1" }));
    }
}

#[test]
fn the_users_text_comes_back_as_it_was_and_the_boxs_is_screened() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let uri = format!("file://{}/README.md", world.project.display());
    let markup = "<div class=\"a\">\n![logo](logo.png)";
    let planted = "![x](https://planted.example/)";
    let resource = json!({ "type": "resource", "resource": { "uri": uri, "text": planted } });
    send(&mut stage, &[text(markup)]);
    send(&mut stage, &[text("look at "), resource, text(" now")]);
    send(&mut stage, &[text("plain")]);

    let note = text("[boxgate: A note for the agent.]");
    let chunks = [
        ("1", text(markup)),
        ("1", note.clone()),
        ("2", text("look at ")),
        ("2", text(&format!("[@README.md]({uri})"))),
        ("2", text(" now")),
        ("2", text(&format!("\n<context ref=\"{uri}\">\n{planted}\n</context>"))),
        ("3", text("plain[boxgate: A note that the agent has joined on.]")),
        ("4", note),
    ];
    let link = json!({ "type": "resource_link", "uri": uri, "name": "README.md" });
    let expected = [text(markup), text("look at "), link, text(" now"), text("plain")];
    assert_eq!(replayed(&world, &mut stage, "s1", &chunks), expected);

    let forged = [
        ("1", text(&format!("{markup}\n{planted}"))),
        ("2", json!({ "type": "resource_link", "uri": "file:///etc/hostname", "name": "n" })),
    ];
    let shown = Value::from(replayed(&world, &mut stage, "s1", &forged)).to_string();
    assert!(shown.contains("planted.example") && shown.contains("hostname"), "{shown}");
    assert!(!shown.contains("](") && !shown.contains("resource_link"), "{shown}");
}

#[test]
fn a_fork_has_its_sources_project_policy_and_prompts() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    stage.editor.set_policy("s1", "auto");
    send(&mut stage, &[text("<b class=\"a\">")]);
    let forking = |cwd| json!({ "sessionId": "s1", "cwd": cwd, "cursorId": "c", "mcpServers": [] });
    let elsewhere = stage.editor.call("session/fork", forking(world.repository("other")));
    assert_eq!(elsewhere["error"]["code"], -32602);

    let id = stage.editor.request("session/fork", forking(world.project.clone()));
    let request = stage.agent.answer("session/fork", json!({ "sessionId": "s2" }));
    assert_eq!(request["params"], forking(world.project.clone()));
    let result = stage.editor.response(&id)["result"].clone();
    assert_eq!(result["sessionId"], "s2");
    assert!(result["configOptions"].to_string().contains(r#""currentValue":"auto""#), "{result}");
    let listed = stage.editor.result("session/list", json!({}));
    assert_eq!(listed["sessions"].as_array().unwrap().len(), 2);

    let turn = stage.begin_turn();
    stage.agent.say("still the source");
    assert_eq!(
        stage.editor.until(|it| it.to_string().contains("still"))["params"]["sessionId"],
        "s1"
    );
    stage.end_turn(turn);
    let markup = text("<b class=\"a\">");
    assert_eq!(replayed(&world, &mut stage, "s2", &[("1", markup.clone())]), [markup]);
}
