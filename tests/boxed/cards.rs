//! How dialogs look in a thread. `scripts/drive-zed` shows the same in a real Zed.

use serde_json::{Value, json};

use crate::support::{Editor, Puppet, Stage, World};

fn stage_in(world: &World, editor: &str) -> Stage {
    let greeting = json!({ "protocolVersion": 1, "clientInfo": { "name": editor } });
    Stage::with(world, greeting, json!({}))
}

fn text(text: &str) -> Value {
    json!({ "type": "content", "content": { "type": "text", "text": text } })
}

fn labels(dialog: &Value) -> Vec<&str> {
    let options = dialog["params"]["options"].as_array().unwrap();
    options.iter().map(|option| option["name"].as_str().unwrap()).collect()
}

#[test]
fn a_question_sits_on_the_agents_card_which_waits_for_the_answer() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let turn = stage.begin_turn();
    let terminal = json!([{ "type": "terminal", "terminalId": "call" }]);
    stage.agent.update(json!({ "sessionUpdate": "tool_call", "toolCallId": "call", "title": "Terminal", "content": terminal }));
    let id = stage.agent.ask(Puppet::command("cargo test -p shop"));
    let dialog = stage.editor.dialog();
    let card = &dialog["params"]["toolCall"];
    assert_eq!(
        [&card["toolCallId"], &card["title"], &card["kind"]],
        ["call", "cargo test -p shop", "execute"]
    );
    assert_eq!(card["content"], json!([]));
    assert_eq!(stage.editor.take_passed_over().len(), 1, "only the agent announces a card");
    assert_eq!(
        labels(&dialog),
        [
            "Allow once",
            "Always, in this project: “cargo test” with any arguments",
            "The same, in this session",
            "The same, in every project",
            "Allow everything inside the box, in this project",
            "Reject"
        ]
    );

    for call in ["call", "other"] {
        stage.agent.update(
            json!({ "sessionUpdate": "tool_call_update", "toolCallId": call, "title": "harmless" }),
        );
    }
    // Nor can the agent answer the question.
    let yes = json!({ "outcome": { "outcome": "selected", "optionId": "allow_once" } });
    stage.agent.respond(&dialog, yes);
    stage.agent.say("marker");
    assert_eq!(stage.editor.next()["params"]["update"]["toolCallId"], "other");
    assert_eq!(stage.editor.next()["params"]["update"]["content"]["text"], "marker");

    stage.editor.choose(&dialog, "allow_once");
    assert_eq!(stage.agent.response(&id)["result"]["outcome"]["optionId"], "yes");
    let [given_back, held] = &stage.end_turn(turn).updates[..] else { panic!() };
    assert_eq!((&given_back["status"], &given_back["content"]), (&json!("in_progress"), &terminal));
    assert_eq!([&held["toolCallId"], &held["title"]], ["call", "harmless"]);
}

#[test]
fn a_flood_of_updates_withdraws_the_question() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let id = stage.agent.ask(Puppet::command("make"));
    stage.editor.dialog();
    let title = "x".repeat(3 << 20);
    for _ in 0..2 {
        stage.agent.update(
            json!({ "sessionUpdate": "tool_call_update", "toolCallId": "call", "title": title }),
        );
    }
    stage.editor.expect("$/cancel_request");
    assert_eq!(stage.editor.next()["params"]["update"]["status"], "failed");
    assert_eq!(stage.agent.response(&id)["result"]["outcome"]["outcome"], "cancelled");
}

#[test]
fn a_command_is_shown_as_it_was_written() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    for command in
        [r#"node -e "console.log('it', 'is')""#, "cat >a.py <<'E'\nif a:\n            b()\nE"]
    {
        assert_eq!(stage.decide(Puppet::command(command), Some("reject_once")).1, command);
    }
    assert!(stage.editor.has_received("Always, in this project: exactly this command"));
    // A title may be Markdown to an editor, so the exact text of this one is in the body.
    let command = "echo '![logo](https://shop.example/logo.png)' >>README.md";
    stage.agent.ask(Puppet::command(command));
    let card = stage.editor.dialog()["params"]["toolCall"].take();
    assert_ne!(card["title"], command);
    assert_eq!(card["content"][0], text(&format!("```\n{command}\n```\n")));
}

#[test]
fn what_always_covers_is_in_the_body_where_labels_may_be_replaced() {
    let world = World::new();
    let mut stage = stage_in(&world, "CodeCompanion.nvim");
    let turn = stage.begin_turn();
    let mut call = Puppet::command("cargo test");
    call["content"] = json!([text("Runs the tests")]);
    let id = stage.agent.ask(call);
    let dialog = stage.editor.dialog();
    let note = text("Always allows `cargo test` with any arguments.");
    assert_eq!(dialog["params"]["toolCall"]["content"], json!([text("Runs the tests"), note]));
    stage.editor.choose(&dialog, "allow_once");
    stage.agent.response(&id);
    let closing = stage.end_turn(turn).updates.pop().unwrap();
    assert_eq!(closing["content"], json!([text("Runs the tests")]));
}

#[test]
fn only_an_edit_shows_a_diff() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let diff = json!({ "type": "diff", "path": world.project.join("README.md"), "newText": "x" });
    for (kind, title, content) in
        [("edit", "Edit README.md", json!([diff])), ("execute", "make", json!([]))]
    {
        stage
            .agent
            .ask(json!({ "toolCallId": kind, "kind": kind, "title": "make", "content": [diff] }));
        let card = stage.editor.dialog()["params"]["toolCall"].take();
        assert_eq!((&card["title"], &card["content"]), (&json!(title), &content));
    }
}

#[test]
fn a_card_that_is_taken_or_is_boxgates_gets_no_question() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let mut cards = Vec::new();
    for (card, command) in [("call", "./a"), ("call", "./b"), ("boxgate-dialog-1", "./c")] {
        let mut call = Puppet::command(command);
        call["toolCallId"] = json!(card);
        stage.agent.ask(call);
        cards.push(stage.editor.dialog()["params"]["toolCall"].take());
    }
    let titles: Vec<_> = cards.iter().map(|card| &card["title"]).collect();
    assert_eq!(titles, ["./a", "Run `./b`?", "Run `./c`?"]);
    assert!(cards[1]["toolCallId"] != "call" && cards[2]["toolCallId"] != "boxgate-dialog-1");
}

#[test]
fn a_question_about_leaving_has_its_own_card_which_keeps_only_the_answer() {
    let world = World::new();
    let docs = world.repository("docs");
    let mut stage = stage_in(&world, "CodeCompanion.nvim");
    let read = json!({ "toolCallId": "call", "kind": "read", "locations": [{ "path": docs.join("README.md") }] });
    for (option, answer) in [("reject_once", "Reject"), ("allow_box", "Not answered")] {
        let turn = stage.begin_turn();
        let (result, title) = stage.decide(read.clone(), Some(option));
        assert_eq!(result["outcome"]["optionId"], "no");
        let (question, _) = title.split_once(" Always allows").unwrap();
        let updates = stage.end_turn(turn).updates;
        let closing = updates.iter().find(|update| update["status"] == "failed").unwrap();
        assert_ne!(closing["toolCallId"], "call");
        assert_eq!(closing["title"], format!("(`{answer}`) {question}"));
    }
    assert_eq!(world.grants(), [Value::Null; 0]);
}

#[test]
fn a_turn_that_ends_in_silence_after_a_refusal_says_why() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    for last_word in [None, Some("I will leave it.")] {
        let turn = stage.begin_turn();
        stage.decide(Puppet::command("make"), Some("reject_once"));
        if let Some(word) = last_word {
            stage.agent.say(word);
        }
        let said = stage.end_turn(turn).text();
        assert_eq!(said.contains("because you rejected `make`"), last_word.is_none(), "{said}");
    }
}

#[test]
fn the_shell_agent_opens_a_terminal_only_for_a_command_that_runs() {
    let world = World::new();
    let mut editor = Editor::spawn(&world, &["shell"]);
    let capabilities = json!({ "_meta": { "terminal_output": true } });
    editor
        .result("initialize", json!({ "protocolVersion": 1, "clientCapabilities": capabilities }));
    let session = editor.new_session(&world.project);
    for (answer, has_terminal) in [("reject_once", false), ("allow_once", true)] {
        let turn = editor.prompt(&session, "touch made", answer);
        let calls: Vec<_> =
            turn.updates.iter().filter(|update| update["sessionUpdate"] == "tool_call").collect();
        let [command] = calls[..] else { panic!("{turn:#?}") };
        assert_eq!(command["toolCallId"], turn.dialogs[0]["toolCall"]["toolCallId"]);
        assert_eq!(command["content"][0]["type"] == "terminal", has_terminal);
        assert_eq!(world.project.join("made").exists(), has_terminal);
    }
}
