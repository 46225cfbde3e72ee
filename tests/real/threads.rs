//! What an editor does with a thread, with each real adapter: attach, reopen, fork, and follow subagents.

use serde_json::{Value, json};

use crate::model::{DONE, Step};
use crate::support::{Editor, Turn, World};
use crate::tools;

const MARKUP: &str = "<div class=\"a\">\nwhy is this wide?";
/// One pixel, in Base64.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn start(world: &World, agent: &str, capabilities: Value) -> (Editor, Value) {
    let (mut editor, mut greeting) = (Editor::spawn(world, &[agent]), Editor::greeting());
    greeting["clientCapabilities"] = capabilities;
    let result = editor.result("initialize", greeting);
    // Such a login would leave its tokens in the box.
    assert!(!result["authMethods"].to_string().contains(r#""id":"chat-gpt"#), "{result}");
    (editor, result["agentCapabilities"].clone())
}

#[track_caller]
fn unasked(editor: &mut Editor, session: &str, prompt: &[Value]) -> Turn {
    let id = editor.request("session/prompt", json!({ "sessionId": session, "prompt": prompt }));
    let turn = editor.finish(&id, "reject_once");
    assert_eq!((turn.titles(), turn.stop_reason()), (vec![], "end_turn"), "{turn:#?}");
    turn
}

fn attaches_reopens_and_forks(agent: &str, key: &str) {
    let (world, model) = tools::world_for(agent, key);
    let uri = |path| url::Url::from_file_path(path).unwrap().to_string();
    let notes = uri(world.write("../Downloads/my notes.txt", "the heron stands still\n"));
    world.host(&format!("echo {PNG} | base64 -d > ~/Downloads/dot.png"));
    let dot = uri(world.home.join("Downloads/dot.png"));
    let readme = uri(world.project.join("README.md"));
    let link = |uri: &str, name: &str| json!({ "type": "resource_link", "uri": uri, "name": name });
    let embedded =
        json!({ "type": "resource", "resource": { "uri": readme, "text": "about project\n" } });
    let mut picture = link(&dot, "dot.png");
    picture["mimeType"] = json!("image/png");

    let modern = json!({ "elicitation": { "form": {}, "url": {} }, "plan": {}, "session": { "cursors": {}, "notices": {}, "compaction": {} } });
    let (mut editor, can) = start(&world, agent, modern);
    let session = editor.new_session(&world.project);
    unasked(&mut editor, &session, &[text(MARKUP)]);
    unasked(&mut editor, &session, &[text("see "), embedded, text(" if a<b c=d")]);
    let attaching = [text("compare "), link(&notes, "my notes.txt"), text(" with "), picture];
    unasked(&mut editor, &session, &attaching);
    // Claude and Codex get only the path, which the model then reads.
    let conversation = model.conversation();
    let copy = |name: &str| {
        let end = conversation.find(&format!("/{name} is a copy")).unwrap() + 1 + name.len();
        conversation[conversation[..end].rfind("/tmp/").unwrap()..end].to_owned()
    };
    let look = match agent {
        "codex" => Step::Tool("view_image", json!({ "path": copy("dot.png") })),
        _ => Step::Read(copy("dot.png").into()),
    };
    model.will([Step::Read(copy("my_notes.txt").into()), look]);
    let turn = unasked(&mut editor, &session, &[text("read them")]);
    assert!(!format!("{turn:?}").contains("\"failed\""), "{turn:#?}");
    assert!(model.conversation().contains("heron stands") && model.told().contains(&PNG[..24]));
    for (method, is_offered) in
        [("auth/status", &can["auth"]["status"]), ("quota/status", &can["quota"])]
    {
        assert!(is_offered.is_null() || editor.result(method, json!({})).is_object());
    }
    let opening = json!({ "sessionId": session, "cwd": world.project, "mcpServers": [] });
    assert_eq!(can["sessionCapabilities"]["fork"].is_object(), agent != "gemini");
    if agent != "gemini" {
        let fork = editor.result("session/fork", opening.clone())["sessionId"].clone();
        assert_ne!(fork, session);
        let turn = unasked(&mut editor, fork.as_str().unwrap(), &[text("only in the fork")]);
        assert!(turn.text().contains(DONE) && model.conversation().contains("why is this wide"));
        let offers = |name: &str| can["sessionCapabilities"][name].is_object();
        let listed = |editor: &mut Editor| editor.result("session/list", json!({})).to_string();
        if offers("status") {
            let status = editor.result("session/status", json!({ "sessionId": fork }));
            assert_eq!(status["status"], "open");
        }
        if offers("title") {
            editor.result("session/set_title", json!({ "sessionId": fork, "title": "Renamed" }));
            assert!(listed(&mut editor).contains("Renamed"));
        }
        if offers("delete") {
            editor.result("session/delete", json!({ "sessionId": fork }));
            assert!(!listed(&mut editor).contains(fork.as_str().unwrap()));
        }
    }
    editor.close();
    crate::schema::assert_valid_to_editor(&world, &editor);

    let (mut editor, _) = start(&world, agent, json!({}));
    let id = editor.request("session/load", opening);
    let mut updates = editor.finish(&id, "").updates;
    // Gemini answers before it has replayed everything.
    updates.extend(unasked(&mut editor, &session, &[text("go on")]).updates);
    let users = updates.iter().filter(|update| update["sessionUpdate"] == "user_message_chunk");
    let shown: Vec<_> = users.map(|update| update["content"].clone()).collect();
    let expected = [
        text(MARKUP),
        text("see "),
        link(&readme, "README.md"),
        text(" if a<b c=d"),
        text("compare "),
        link(&notes, "my notes.txt"),
        text(" with "),
        link(&dot, "dot.png"),
        text("read them"),
    ];
    assert!(shown.windows(expected.len()).any(|it| it == expected), "{shown:#?}");
    assert!(!editor.has_received("is a copy") && !editor.has_received("only in the fork"));
}

/// `script` starts a subagent, and then has commands that touch a file.
fn shows_a_subagent(agent: &str, key: &str, script: Vec<Step>) {
    let (world, model) = tools::world_for(agent, key);
    let (mut editor, _) = start(&world, agent, json!({ "subagents": {} }));
    let session = editor.new_session(&world.project);
    model.will(script);
    editor.begin_prompt(&session, "delegate it");
    let announced = editor.until(|it| it["params"]["update"]["sessionUpdate"] == "subagent_update");
    let child = &announced["params"]["update"]["sessionId"];
    assert_eq!(announced["params"]["sessionId"], session);
    // A parent that works on meanwhile takes one of the commands, and gets no answer.
    let is_childs = |it: &Value| it["params"]["sessionId"] == *child;
    let dialog = editor.until(|it| is_childs(it) && it["method"] == "session/request_permission");
    editor.choose(&dialog, "allow_once");
    editor.until(|it| is_childs(it) && it["params"]["update"]["content"]["text"] == DONE);
    assert!(world.has("one") != world.has("two"));
    crate::schema::assert_valid_to_editor(&world, &editor);
}

fn escalated(command: &str) -> Step {
    let input = json!({ "cmd": command, "sandbox_permissions": "require_escalated", "justification": "it writes" });
    Step::Tool("exec_command", input)
}

cases! {
    claude_attaches_reopens_and_forks: attaches_reopens_and_forks("claude", "ANTHROPIC_API_KEY");
    codex_attaches_reopens_and_forks: attaches_reopens_and_forks("codex", "OPENAI_API_KEY");
    gemini_attaches_and_reopens: attaches_reopens_and_forks("gemini", "GEMINI_API_KEY");
    opencode_attaches_reopens_and_forks: attaches_reopens_and_forks("opencode", "ANTHROPIC_API_KEY");

    claude_shows_a_subagent: shows_a_subagent("claude", "ANTHROPIC_API_KEY", vec![
        Step::Tool("Agent", json!({ "description": "a marker", "prompt": "make the marker", "subagent_type": "general-purpose", "run_in_background": false })),
        Step::run("touch one"),
    ]);
    codex_shows_a_subagent: shows_a_subagent("codex", "OPENAI_API_KEY", vec![
        Step::Tool("collaboration.spawn_agent", json!({ "message": "make the marker", "task_name": "marker" })),
        escalated("touch one"),
        escalated("touch two"),
    ]);
}

#[test]
#[ignore = "needs Gemini and /dev/fuse; run make test-full"]
fn geminis_edit_passes_through_the_editor_if_the_settings_say_so() {
    let (world, model) = tools::world_for("gemini", "GEMINI_API_KEY");
    let settings = model.settings_for("gemini");
    world.settings(&format!("policy = \"auto\"\n[workspace]\nwriter = \"editor\"\n{settings}"));
    let readme = world.project.join("README.md");
    model.will([Step::Edit(readme.clone(), "about project", "all about project")]);
    let (mut editor, _) = start(&world, "gemini", json!({ "fs": { "writeTextFile": true } }));
    let session = editor.new_session(&world.project);
    let id = editor.begin_prompt(&session, "do the task");
    let write = editor.expect("fs/write_text_file");
    assert_eq!(write["params"]["path"], json!(readme));
    std::fs::write(readme, write["params"]["content"].as_str().unwrap()).unwrap();
    editor.respond(&write, json!({}));
    assert_eq!(editor.finish(&id, "").stop_reason(), "end_turn");
    assert_eq!(world.read("README.md"), "all about project\n");
    editor.close();
    world.boxgate(&["undo", "--yes"]).ok();
    assert_eq!(world.read("README.md"), "about project\n");
}
