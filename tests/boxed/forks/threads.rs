//! Threads in forks, and their slash commands.

use serde_json::{Value, json};

use super::*;

const AUTO: [&str; 3] = ["shell", "--policy", "auto"];

fn set_fork(editor: &mut Editor, session: &str, value: &str) -> Value {
    editor.call(
        "session/set_config_option",
        json!({ "sessionId": session, "configId": "boxgate.fork", "value": value }),
    )
}

fn current(result: &Value) -> &Value {
    &result["configOptions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["id"] == "boxgate.fork")
        .unwrap()["currentValue"]
}

#[test]
fn two_threads_work_apart_and_both_are_applied_one_after_a_conflict() {
    let world = world();
    let (mut editor, first) = Editor::in_session(&world, &AUTO);
    assert!(editor.prompt(&first, "/box-apply", "").text().contains("works in the project itself"));
    let second = editor.new_session(&world.project);
    for (session, word) in [(&first, "one"), (&second, "two")] {
        assert_eq!(current(&set_fork(&mut editor, session, "on")["result"]), "on");
        let turn = editor.prompt(session, &format!("echo {word} >>a; tail -2 a"), "");
        assert_eq!(turn.output(), format!("20\n{word}\n"));
        assert!(
            turn.text().contains(": 1 changed file. `/box-diff` shows that"),
            "{}",
            turn.text()
        );
    }
    let shown = editor.prompt(&first, "/box-diff", "");
    let diff = json!({ "type": "diff", "path": world.project.join("a"), "oldText": world.read("a"), "newText": world.read("a") + "one\n" });
    let call = shown.updates.iter().find(|it| it["kind"] == "edit").unwrap();
    assert_eq!((&call["title"], &call["content"]), (&json!("`a`"), &json!([diff])));
    assert_eq!(
        editor.prompt(&first, "/box-apply", "reject_once").titles(),
        ["Apply 1 changed file to the project?"]
    );
    assert!(world.read("a").ends_with("20\n"));
    editor.prompt(&first, "/box-apply", "allow_once");

    let conflict = editor.prompt(&second, "/box-apply", "allow_once");
    assert!(
        conflict.titles()[0].contains("both changed `a`")
            && conflict.text().contains("markers in `a`")
    );
    assert!(world.read("a").ends_with("20\none\n"));
    editor.prompt(&second, "sed -i '/^[<=>]/d' a", "");
    editor.prompt(&second, "/box-apply", "allow_once");
    assert!(world.read("a").ends_with("20\ntwo\none\n"));
    editor.prompt(&second, "/box-undo", "allow_once");
    assert!(world.read("a").ends_with("20\none\n"));
    assert!(editor.prompt(&second, "tail -2 a", "").text().contains("1 changed file"));

    assert_eq!(current(&set_fork(&mut editor, &second, "off")["result"]), "off");
    assert_eq!(editor.prompt(&second, "tail -2 a", "").output(), "20\none\n");
    assert!(set_fork(&mut editor, &second, "../x")["error"].is_object());
}

#[test]
fn what_is_applied_is_what_was_shown_and_protected_files_are_held() {
    let world = world();
    let (mut editor, session) = Editor::in_session(&world, &[&AUTO[..], &["--fork", "f"]].concat());
    let turn = editor.prompt(
        &session,
        "echo shown >a; mkdir .zed; echo '{}' >.zed/tasks.json; sed -i s/PORT=1/PORT=2/ .env",
        "",
    );
    assert!(turn.dialogs.is_empty());
    let id = editor.begin_prompt(&session, "/box-apply");
    let dialog = editor.dialog();
    in_fork(&world, "echo unseen | tee a .zed/tasks.json").ok();
    world.write("README.md", "meanwhile\n");
    editor.choose(&dialog, "allow_once");
    let held = editor.finish(&id, "allow_once");
    let shown = held.dialogs[0].to_string();
    assert!(
        shown.contains("+PORT=2") && shown.contains("tasks.json") && !editor.has_received(SECRET),
        "{shown}"
    );
    assert_eq!(
        world.host("cat a .zed/* README.md .env"),
        format!("shown\n{{}}\nmeanwhile\nPORT=2\nAPI_KEY={SECRET}\n")
    );

    let id = editor.begin_prompt(&session, "/box-apply");
    let dialog = editor.dialog();
    editor.choose(&dialog, "allow_once");
    assert!(editor.finish(&id, "reject_once").text().contains("Left in the fork"));
    assert_eq!(world.host("cat a .zed/*"), "unseen\n{}\n");

    editor.prompt(&session, "/box-discard", "reject_once");
    assert_eq!(listed(&world)[0]["files"], json!([".zed/tasks.json"]));
    assert!(editor.prompt(&session, "/box-discard", "allow_once").text().contains("discarded"));
    assert_eq!(world.host("ls -A ~/.local/share/boxgate/forks"), "");
    assert_eq!(editor.prompt(&session, "cat .zed/*; touch fresh", "").output(), "{}\n");
    assert!(!world.has("fresh"));
}

#[test]
fn each_diff_has_its_files_name_for_a_title() {
    let world = world();
    let (mut editor, session) = Editor::in_session(&world, &[&AUTO[..], &["--fork", "f"]].concat());
    let work = "echo 1 >a; git commit -qm draft a; echo 2 >a; mkdir x; echo 3 >'x/[`y`](z)'";
    editor.prompt(&session, work, "");
    let commit = in_fork(&world, "git rev-parse HEAD").ok();
    let shown = editor.prompt(&session, "/box-diff", "");
    let calls = shown.updates.iter().filter(|it| it["kind"] == "edit");
    assert_eq!(
        Vec::from_iter(calls.map(|it| json!([it["title"], it["content"][0]["newText"]]))),
        [
            json!(["`a`", "2\n"]),
            json!(["``x/[`y`](z)``", "3\n"]),
            json!([format!("`a (only in commit {})`", &commit[..7]), "1\n"])
        ]
    );
}

#[test]
fn cancelling_the_dialog_about_held_files_applies_nothing() {
    let world = world();
    let (mut editor, session) = Editor::in_session(&world, &[&AUTO[..], &["--fork", "f"]].concat());
    editor.prompt(&session, "echo changed >a; mkdir .zed; echo '{}' >.zed/tasks.json", "");
    let (before, id) = (everything(&world), editor.begin_prompt(&session, "/box-apply"));
    let dialog = editor.dialog();
    editor.choose(&dialog, "allow_once");
    let held = editor.dialog();
    editor.notify("session/cancel", json!({ "sessionId": session }));
    editor.respond(&held, json!({ "outcome": { "outcome": "cancelled" } }));
    assert_eq!(editor.finish(&id, "").stop_reason(), "cancelled");
    assert_eq!(everything(&world), before);

    editor.prompt(&session, "/box-apply", "allow_once");
    assert_eq!(world.host("cat a .zed/*"), "changed\n{}\n");
}

#[test]
fn a_reopened_thread_finds_its_fork_and_no_link_leads_to_the_projects_file() {
    let world = world();
    let open = |method: &str, id: Option<&str>| {
        let mut editor = Editor::spawn(&world, &PUPPET);
        let mut greeting = Editor::greeting();
        greeting["clientCapabilities"] =
            json!({ "fs": { "readTextFile": true, "writeTextFile": true } });
        let request = editor.request("initialize", greeting);
        let projects = Puppet::start(&world, json!({ "loadSession": true }));
        editor.response(&request);
        let request = editor
            .request(method, json!({ "cwd": world.project, "mcpServers": [], "sessionId": id }));
        (editor, projects, request)
    };
    let (mut editor, mut projects, request) = open("session/new", None);
    projects.answer("session/new", json!({ "sessionId": "s1" }));
    editor.response(&request);
    let request = editor.request(
        "session/set_config_option",
        json!({ "sessionId": "s1", "configId": "boxgate.fork", "value": "f" }),
    );
    let mut agent = Puppet::start(&world, json!({ "loadSession": true }));
    agent.answer("session/new", json!({ "sessionId": "s1" }));
    editor.response(&request);
    let mut stage = Stage { editor, agent, session: "s1".into() };
    stage.editor.set_policy("s1", "auto");
    let (turn, path) = (stage.begin_turn(), world.project.join("a"));
    stage.agent_calls("fs/write_text_file", json!({ "path": path, "content": "forked" }));
    assert_eq!(
        stage.agent_calls("fs/read_text_file", json!({ "path": path }))["result"]["content"],
        "forked"
    );
    let diff = json!({ "type": "diff", "path": path, "oldText": "", "newText": "forked" });
    stage.agent.update(json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "Edit", "locations": [{ "path": path }], "content": [diff] }));
    let turn = stage.end_turn(turn);
    let card = turn.updates.iter().find(|it| it["toolCallId"] == "t").unwrap();
    assert_eq!((&card["locations"], &card["content"]), (&json!([]), &json!([diff])));
    assert_eq!(
        (listed(&world)[0]["threads"].as_array().unwrap().len(), world.read("a").lines().count()),
        (1, 20)
    );
    stage.editor.close();
    drop(stage);

    let (mut editor, _projects, request) = open("session/load", Some("s1"));
    let mut agent = Puppet::start(&world, json!({ "loadSession": true }));
    agent.answer("session/load", json!({}));
    assert_eq!(current(&editor.response(&request)["result"]), "on");
    let mut stage = Stage { editor, agent, session: "s1".into() };
    assert_eq!(
        stage.agent_calls("fs/read_text_file", json!({ "path": path }))["result"]["content"],
        "forked"
    );
}
