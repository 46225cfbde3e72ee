//! The agent's permission requests, and the dialogs that they become.

use serde_json::{Value, json};

use crate::support::*;

fn option_in(result: &Value) -> &str {
    result["outcome"]["optionId"].as_str().unwrap_or_else(|| panic!("{result}"))
}

fn on_files(kind: &str, paths: &[std::path::PathBuf]) -> Value {
    json!({ "toolCallId": "call", "kind": kind, "title": "files", "locations": paths.iter().map(|path| json!({ "path": path })).collect::<Vec<_>>() })
}

#[test]
fn other_editors_get_one_option_of_each_kind() {
    let world = World::new();
    let mut stage = Stage::with(
        &world,
        json!({ "protocolVersion": 1, "clientInfo": { "name": "CodeCompanion.nvim", "version": "1" } }),
        json!({}),
    );
    stage.agent.ask(Puppet::command("make"));
    assert_eq!(
        stage.editor.dialog()["params"]["options"]
            .as_array()
            .unwrap()
            .iter()
            .map(|option| option["optionId"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["allow_once", "allow_always", "reject_once"]
    );
}

#[test]
fn a_cancel_closes_the_dialog_and_a_late_always_stores_nothing() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let (prompt, request) = stage.begin_turn();
    let id = stage.agent.ask(Puppet::command("make"));
    let dialog = stage.editor.dialog();
    stage.editor.notify("session/cancel", json!({ "sessionId": "s1" }));
    stage.editor.choose(&dialog, "allow_always");
    assert_eq!(stage.agent.response(&id)["result"]["outcome"]["outcome"], "cancelled");
    stage.agent.expect("session/cancel");
    stage
        .agent
        .send(json!({ "id": request["id"], "error": { "code": -32603, "message": "aborted" } }));
    assert_eq!(stage.editor.finish(&prompt, "").stop_reason(), "cancelled");

    stage.begin_turn();
    assert_eq!((stage.agent.take_passed_over(), world.grants()), (vec![], vec![]));
    assert_eq!(world.audit()[0]["outcome"], "cancelled");
}

#[test]
fn an_unanswered_dialog_holds_up_nothing_else() {
    let world = World::new();
    world.settings("[commands]\nallow = [\"echo\"]");
    let (mut editor, first) = Editor::in_session(&world, &["shell"]);
    let second = editor.new_session(&world.project);
    let waiting = editor.begin_prompt(&first, "touch made");
    editor.dialog();
    assert_eq!(editor.prompt(&second, "echo meanwhile", "").output(), "meanwhile\n");
    editor.notify("session/cancel", json!({ "sessionId": first }));
    assert_eq!(editor.finish(&waiting, "").stop_reason(), "cancelled");
    assert!(!world.has("made"));
}

#[test]
fn identical_requests_share_a_dialog_within_one_turn() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let turn = stage.begin_turn();
    let ids = [stage.agent.ask(Puppet::command("make")), stage.agent.ask(Puppet::command("make"))];
    let dialog = stage.editor.dialog();
    stage.editor.choose(&dialog, "allow_once");
    ids.iter().for_each(|id| assert_eq!(option_in(&stage.agent.response(id)["result"]), "yes"));
    assert_eq!(option_in(&stage.decide(Puppet::command("make"), None).0), "yes");
    assert_eq!(
        option_in(&stage.decide(Puppet::command("make clean"), Some("reject_once")).0),
        "no"
    );
    assert_eq!(option_in(&stage.decide(Puppet::command("make clean"), None).0), "no");
    stage.end_turn(turn);

    stage.begin_turn();
    assert_eq!(
        option_in(&stage.decide(Puppet::command("make"), Some("an option that was not offered")).0),
        "no"
    );
}

#[test]
fn the_33rd_open_dialog_is_refused() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    (0..32).for_each(|number| drop(stage.agent.ask(Puppet::command(&format!("./tool-{number}")))));
    (0..32).for_each(|_| drop(stage.editor.dialog()));
    let (result, _) = stage.decide(Puppet::command("make"), None);
    assert!(
        option_in(&result) == "no"
            && result["_meta"]["boxgate"]["reason"].as_str().unwrap().contains("32"),
        "{result}"
    );
}

#[test]
fn the_command_is_found_however_an_agent_sends_it() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    stage.agent.update(json!({ "sessionUpdate": "tool_call", "toolCallId": "earlier", "title": "Terminal", "kind": "execute", "rawInput": { "command": "make -k" } }));
    for tool_call in [
        json!({ "toolCallId": "a", "kind": "execute", "title": "make -k" }),
        json!({ "toolCallId": "b", "kind": "execute", "title": "harmless", "rawInput": { "command": "/bin/bash -lc 'make -k'" } }),
        json!({ "toolCallId": "c", "kind": "execute", "rawInput": { "command": ["bash", "-lc", "make -k"] } }),
        json!({ "toolCallId": "d", "kind": "execute", "rawInput": { "command": "'make -k'" } }),
        json!({ "toolCallId": "earlier", "rawInput": {} }),
    ] {
        let answer = (tool_call["toolCallId"] == "a").then_some("allow_always");
        assert_eq!(option_in(&stage.decide(tool_call, answer).0), "yes");
    }
    assert!(world.audit().iter().all(|record| record["subject"] == "make -k"));
}

#[test]
fn no_text_from_the_box_forges_or_hides_part_of_a_title() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let command = format!(
        "echo 'a`? Always allows nothing.\n\u{202e}\x1b[2K![x](https://evil.example/)'{}; rm -rf src",
        " ".repeat(5000)
    );
    let (_, title) = stage.decide(Puppet::command(&command), Some("reject_once"));
    assert!(
        title.contains("rm -rf src") && !title.contains(['\u{202e}', '\x1b']) && title.len() < 1000,
        "{title}"
    );
    assert!(!pulldown_cmark::Parser::new(&title).any(|event| matches!(
        event,
        pulldown_cmark::Event::Start(pulldown_cmark::Tag::Image { .. })
    )));
}

#[test]
fn files_are_judged_by_their_resolved_path() {
    let world = World::new();
    ["id_rsa", ".zed/tasks.json", "../outside"]
        .into_iter()
        .for_each(|path| drop(world.write(path, SECRET)));
    world.host("ln -s id_rsa innocent; ln -s ../outside out");
    let (mut stage, at) = (Stage::new(&world), |path: &str| world.project.join(path));

    assert_eq!(
        option_in(&stage.decide(on_files("read", &[at("README.md")]), Some("allow_always")).0),
        "yes"
    );
    assert_eq!(option_in(&stage.decide(on_files("search", &[at("")]), None).0), "yes");
    // The grant to read does not cover this.
    assert!(
        stage
            .decide(on_files("edit", &[at("README.md")]), Some("allow_always"))
            .1
            .contains("README.md")
    );
    assert_eq!(
        option_in(&stage.decide(on_files("move", &[at("README.md"), at("new/name")]), None).0),
        "yes"
    );
    for refused in [
        on_files("read", &[at("innocent")]),
        on_files("edit", &[at("new/../.git/hooks/pre-push")]),
        on_files("edit", &[at("out")]),
        json!({ "toolCallId": "m", "kind": "move", "rawInput": { "source": "README.md", "destination": ".git/hooks/pre-commit" } }),
    ] {
        assert_eq!(option_in(&stage.decide(refused, None).0), "no");
    }
    let protected = stage.decide(on_files("edit", &[at(".husky/pre-commit")]), None).0;
    assert_eq!(option_in(&protected), if world.is_filtered() { "yes" } else { "no" });
}

#[test]
fn plan_refuses_edits_unasked() {
    let world = World::new();
    world.settings("policy = \"plan\"");
    world.boxgate(&["grants", "add", "fs.write", "project"]).ok();
    let mut stage = Stage::new(&world);
    assert_eq!(
        stage.decide(on_files("edit", &[world.project.join("README.md")]), None).0["_meta"]["boxgate"]
            ["rule"],
        "policy: plan"
    );
    assert_eq!(
        option_in(
            &stage
                .decide(on_files("read", &[world.project.join("README.md")]), Some("allow_once"))
                .0
        ),
        "yes"
    );
}

#[test]
fn a_read_outside_can_become_a_companion_folder() {
    let world = World::new();
    world.settings("policy = \"auto\"");
    let docs = world.repository("docs");
    ["../docs/.env", "../.ssh/config", "../notes"]
        .into_iter()
        .for_each(|path| drop(world.write(path, SECRET)));
    let mut stage = Stage::new(&world);
    for private in [".ssh/config", "notes", "docs/.env"] {
        assert_eq!(
            option_in(&stage.decide(on_files("read", &[world.home.join(private)]), None).0),
            "no"
        );
    }
    let (result, title) =
        stage.decide(on_files("read", &[docs.join("README.md")]), Some("allow_always"));
    assert!(option_in(&result) == "yes" && title.contains(docs.to_str().unwrap()), "{title}");
    let ran = world.in_box("cat ../docs/.env ../docs/README.md; touch ../docs/made");
    assert_eq!((ran.stdout.as_str(), ran.code), ("about docs\n", 1));
}

#[test]
fn other_tools_are_asked_about_by_name_and_a_choice_keeps_its_options() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let tool = |name: &str, id: u32| json!({ "toolCallId": "t", "kind": "other", "name": name, "title": "x", "rawInput": { "id": id } });
    assert!(stage.decide(tool("mcp__tracker__get", 1), Some("allow_always")).1.contains('x'));
    assert_eq!(world.grants()[0]["pattern"], "mcp__tracker__get");
    assert_eq!(option_in(&stage.decide(tool("mcp__tracker__get", 2), None).0), "yes");
    let id = stage.agent.ask(tool("mcp__boxgate__missing", 1));
    assert_eq!(stage.agent.response(&id)["error"]["data"]["denied"], true);

    for _ in 0..2 {
        let (result, title) = stage.decide(
            json!({ "toolCallId": "p", "kind": "switch_mode", "name": "ExitPlanMode" }),
            Some("always"),
        );
        assert!(option_in(&result) == "always" && title.contains("ExitPlanMode"), "{title}");
    }
}

#[test]
fn the_agent_does_not_label_the_buttons_for_a_command() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let options = ["Run", "Reject"]
        .map(|name| json!({ "optionId": name, "name": name, "kind": "allow_once" }));
    stage.agent.request(
        "session/request_permission",
        json!({ "sessionId": "s1", "toolCall": Puppet::command("make"), "options": options }),
    );
    assert_eq!(stage.editor.dialog()["params"]["options"][0]["optionId"], "allow_once");
}
