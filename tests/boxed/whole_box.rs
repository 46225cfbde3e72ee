//! One answer for everything inside the box: `allow_box`, and the agent's own modes.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn allow_box_settles_all_inside_and_nothing_that_leaves() {
    let world = World::new();
    world.settings("[commands]\ndeny = [\"git push\"]");
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    assert_eq!(editor.prompt(&session, "touch first", "allow_box").dialogs.len(), 1);
    assert_eq!(editor.prompt(&session, "$(echo touch) second", "reject_once").titles(), [""; 0]);
    assert!(world.has("first") && world.has("second"));

    let denied = editor.prompt(&session, "git push; touch third", "allow_once");
    assert!(denied.text().contains("the settings deny this command") && !world.has("third"));
    let leaving = editor.prompt(&session, "curl -s http://shop.example/", "reject_once");
    assert_eq!(leaving.titles(), ["Let the box connect to `shop.example:80`?"]);
    assert!(!leaving.dialogs[0]["options"].to_string().contains("allow_box"));
    if world.is_filtered() {
        let held =
            editor.prompt(&session, "mkdir .husky; echo x >.husky/pre-commit", "reject_once");
        assert!(held.titles().concat().starts_with("Apply") && !world.has(".husky/pre-commit"));
    }

    // It holds for every agent, in this project alone, until it is revoked.
    let mut stage = Stage::new(&world);
    assert_eq!(stage.decide(Puppet::command("./any"), None).0["outcome"]["optionId"], "yes");
    let elsewhere = editor.new_session(&world.repository("other"));
    assert_eq!(editor.prompt(&elsewhere, "touch made", "reject_once").dialogs.len(), 1);
    let [grant] = &world.grants()[..] else { panic!() };
    assert_eq!([&grant["action"], &grant["pattern"]], ["box", "inside"]);
    editor.prompt(&session, &format!("/box-grants revoke {}", grant["id"]), "");
    assert_eq!(editor.prompt(&session, "touch fourth", "reject_once").dialogs.len(), 1);
}

#[test]
fn an_editor_with_three_buttons_is_told_once_of_the_command() {
    let world = World::new();
    let told = |command: &str, dialogs: usize| {
        let mut editor = Editor::spawn(&world, &["shell"]);
        editor.result(
            "initialize",
            json!({ "protocolVersion": 1, "clientInfo": { "name": "avante" } }),
        );
        let session = editor.new_session(&world.project);
        let turn = editor.prompt(&session, command, "allow_once");
        assert_eq!(turn.dialogs.len(), dialogs, "{turn:#?}");
        turn.text().contains("Send `/box-grants inside`")
    };
    assert_eq!([told("touch a", 1), told("touch b", 1)], [true, false]);
    told("/box-grants inside", 0);
    told("touch c", 0);
    assert!(world.has("c"));
}

/// An agent with the older menus only, which starts in `mode`. Returns what the editor was told.
fn with_menus(world: &World, mode: &str) -> (Stage, Value) {
    let modes =
        "modes = { edits = \"edits\", all = \"everything\", leave-for-all = \"everything\" }";
    world.settings(&format!("[agents.puppet]\ncommand = {}\n{modes}", json!(PUPPET[1..])));
    let mut editor = Editor::spawn(world, &["puppet"]);
    let id = editor.request("initialize", Editor::greeting());
    let mut agent = Puppet::start(world, json!({}));
    editor.response(&id);
    let id = editor.request("session/new", json!({ "cwd": world.project, "mcpServers": [] }));
    let modes = ["asking", "edits", "all", "plan"].map(|id| json!({ "id": id, "name": id }));
    let models = ["small", "large"].map(|id| json!({ "modelId": id, "name": id }));
    agent.answer(
        "session/new",
        json!({
            "sessionId": "s1",
            "modes": { "currentModeId": mode, "availableModes": modes },
            "models": { "currentModelId": "small", "availableModels": models },
        }),
    );
    let opened = editor.response(&id)["result"].take();
    (Stage { editor, agent, session: "s1".into() }, opened)
}

fn values(owner: &Value) -> Vec<&Value> {
    let options = owner["configOptions"].as_array().unwrap().iter();
    options.filter(|it| it["id"] != "boxgate.fork").map(|it| &it["currentValue"]).collect()
}

/// Returns the agent's request and the editor's result.
fn pick(stage: &mut Stage, option: &str, value: &str) -> (Value, Value) {
    let params = json!({ "sessionId": "s1", "configId": option, "value": value });
    let id = stage.editor.request("session/set_config_option", params);
    let request = stage.agent.answer(&format!("session/set_{option}"), json!({}));
    (request, stage.editor.response(&id)["result"].take())
}

/// `unasked` says whether an edit, and a command, are allowed with no dialog.
#[track_caller]
fn assert_allows(world: &World, stage: &mut Stage, unasked: [bool; 2]) {
    let turn = stage.begin_turn();
    let edit = json!({ "toolCallId": "edit", "kind": "edit", "locations": [{ "path": world.project.join("a") }] });
    for (call, is_unasked) in [edit, Puppet::command("./build")].into_iter().zip(unasked) {
        let (result, _) = stage.decide(call, (!is_unasked).then_some("reject_once"));
        assert_eq!(result["outcome"]["optionId"], if is_unasked { "yes" } else { "no" });
    }
    stage.end_turn(turn);
}

#[test]
fn the_older_menus_become_options_and_a_picked_mode_does_what_it_says() {
    let world = World::new();
    let (mut stage, opened) = with_menus(&world, "asking");
    assert_eq!(values(&opened), ["asking", "small", "ask"]);
    let (request, result) = pick(&mut stage, "model", "large");
    assert_eq!(request["params"]["modelId"], "large");
    assert_eq!(values(&result), ["asking", "large", "ask"]);

    for (mode, allowed) in [("edits", [true, false]), ("all", [true; 2]), ("asking", [false; 2])] {
        let (request, result) = pick(&mut stage, "mode", mode);
        assert_eq!([&request["params"]["modeId"], values(&result)[0]], [mode; 2]);
        assert_allows(&world, &mut stage, allowed);
    }
}

#[test]
fn the_agent_can_narrow_its_mode_and_only_the_user_can_widen_it() {
    let world = World::new();
    let (mut stage, opened) = with_menus(&world, "all");
    assert_eq!([values(&opened)[0], &opened["modes"]["currentModeId"]], ["asking"; 2]);
    assert_allows(&world, &mut stage, [false; 2]);
    assert_eq!(stage.agent.answer("session/set_mode", json!({}))["params"]["modeId"], "asking");

    let report = |stage: &mut Stage, mode: &str| {
        stage
            .agent
            .update(json!({ "sessionUpdate": "current_mode_update", "currentModeId": mode }));
        let shown = stage.editor.until(|it| it["params"]["update"]["configOptions"].is_array());
        values(&shown["params"]["update"])[0].clone()
    };
    assert_eq!(report(&mut stage, "all"), "asking");
    assert_allows(&world, &mut stage, [false; 2]);
    assert_eq!(stage.agent.answer("session/set_mode", json!({}))["params"]["modeId"], "asking");

    pick(&mut stage, "mode", "edits");
    assert_eq!(report(&mut stage, "plan"), "plan");
    assert_allows(&world, &mut stage, [false; 2]);

    // The question that ends a plan is the user's pick too.
    let options = json!([{ "optionId": "leave-for-all", "name": "Yes", "kind": "allow_always" }]);
    let call = json!({ "toolCallId": "plan", "kind": "switch_mode", "title": "Ready to code?" });
    let params = json!({ "sessionId": "s1", "toolCall": call, "options": options });
    let id = stage.agent.request("session/request_permission", params);
    let dialog = stage.editor.dialog();
    stage.editor.choose(&dialog, "leave-for-all");
    stage.agent.response(&id);
    assert_eq!(report(&mut stage, "all"), "all");
    assert_allows(&world, &mut stage, [true; 2]);
}
