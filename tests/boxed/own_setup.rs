//! The user's own set-up for an agent, with a scripted agent under a built-in preset's name.
//! `tests/real/own_setup.rs` shows that the real ones obey what they get.

use serde_json::{Value, json};

use crate::support::*;

const PROJECT_RULES: &str = ".claude/settings.local.json";

fn stage_as(world: &World, agent: &str, settings: &str) -> Stage {
    world.settings(&format!("{settings}\n[agents.{agent}]\ncommand = {}\n", json!(PUPPET[1..])));
    let (editor, capabilities) = (Editor::spawn(world, &[agent]), json!({ "loadSession": true }));
    Stage::around(editor, world, Editor::greeting(), capabilities)
}

/// What a shell line prints in the agent's box, or else why that box did not start.
fn as_agent(world: &World, agent: &str, line: &str) -> String {
    let command = json!(["bash", "-c", format!("({line}) >&2")]);
    world.settings(&format!("[agents.{agent}]\ncommand = {command}\n"));
    Editor::spawn(world, &[agent]).call("initialize", Editor::greeting())["error"].to_string()
}

fn is_allowed(stage: &mut Stage, command: &str, answer: Option<&str>) -> bool {
    stage.decide(Puppet::command(command), answer).0.to_string().contains("yes")
}

fn rules(permissions: Value) -> String {
    json!({ "permissions": permissions }).to_string()
}

#[test]
fn a_deny_rule_and_an_ask_rule_hold_under_the_auto_policy_and_against_a_grant() {
    let world = World::new();
    let users = rules(json!({ "deny": ["Bash(git push:*)"], "ask": ["Bash(make deploy)"] }));
    world.write("../.claude/settings.json", &format!("\u{feff}// mine\r\n{users}"));
    world.write(PROJECT_RULES, &rules(json!({ "deny": ["Bash(rm *)"] })));
    world.boxgate(&["grants", "add", "shell", "git push *"]).ok();
    let mut stage = stage_as(&world, "claude", "policy = \"auto\"");
    let turn = stage.begin_turn();
    for command in
        ["git push", "env A=1 git -C . push", "true && rm a", "bash -c 'rm a'", "rm $(cat a)"]
    {
        assert!(!is_allowed(&mut stage, command, None), "{command}");
    }
    assert!(is_allowed(&mut stage, "make all", None));
    assert!(is_allowed(&mut stage, "make deploy", Some("allow_once")));
    stage.end_turn(turn);
}

#[test]
fn an_expansion_carries_no_reading_command_past_a_ban() {
    let world = World::new();
    world.write("../.claude/settings.json", &rules(json!({ "deny": ["Bash(cat notes:*)"] })));
    let mut stage = stage_as(&world, "claude", "");
    let turn = stage.begin_turn();
    assert!(is_allowed(&mut stage, "for f in notes; do wc $f; done", None));
    assert!(!is_allowed(&mut stage, "for f in notes; do cat $f; done", Some("reject_once")));
    stage.end_turn(turn);
}

#[test]
fn a_repositorys_allow_rules_need_trust_in_their_present_text() {
    let world = World::new();
    world.write(PROJECT_RULES, &rules(json!({ "allow": ["Bash(make:*)"] })));
    let try_make = |trust: Option<&str>, answer| {
        let mut stage = stage_as(&world, "claude", "");
        let id = stage.editor.begin_prompt(&stage.session, "go");
        if let Some(trust) = trust {
            let dialog = stage.editor.dialog();
            assert!(dialog.to_string().contains("Bash(make:*)"), "{dialog}");
            stage.editor.choose(&dialog, trust);
        }
        let request = stage.agent.expect("session/prompt");
        let is_allowed = is_allowed(&mut stage, "make all", answer);
        stage.end_turn((id, request));
        stage.editor.close();
        is_allowed
    };
    assert!(!try_make(Some("reject_once"), Some("reject_once")));
    assert!(world.boxgate(&["trust", "--yes"]).ok().contains("Bash(make:*)"));
    assert!(try_make(None, None));
    world.write(PROJECT_RULES, &rules(json!({ "allow": ["Bash(make:*)", "Bash"] })));
    assert!(!try_make(Some("reject_once"), Some("reject_once")));
    world.boxgate(&["trust", "--yes"]).ok();
    assert!(world.boxgate(&["trust", "--revoke"]).ok().contains("no longer"));
    assert!(!try_make(Some("reject_once"), Some("reject_once")));
    // Another agent, and a box with none, have no use for these rules.
    assert_eq!(world.in_box("true").stderr, "");
}

#[test]
fn a_file_that_a_box_could_write_brings_nothing_in_and_runs_nothing() {
    let mut world = World::new();
    world.write("../notes.md", "my notes\n");
    world.script("../tool.sh", "#!/bin/sh\necho my tool\n");
    let hooks =
        json!({ "Stop": [{ "hooks": [{ "type": "command", "command": "~/tool.sh ~/history" }] }] });
    let settings =
        json!({ "model": "mine", "hooks": hooks, "apiKeyHelper": "touch ran" }).to_string();
    world.write("../history", SECRET);
    for folder in ["../.claude", "dotfiles"] {
        world.write(format!("{folder}/settings.json"), &settings);
        world.write(format!("{folder}/CLAUDE.md"), "@~/notes.md\n");
    }
    let line = "cat ~/.claude/settings.json ~/notes.md ~/history; ~/tool.sh";
    world.set("CLAUDE_CONFIG_DIR", world.project.join("dotfiles"));
    let untrusted =
        as_agent(&world, "claude", &format!("{line}; curl -sd x 127.0.0.1:29171/v1/messages"));
    assert!(
        untrusted.contains("mine")
            && !untrusted.contains("my notes")
            && !untrusted.contains("my tool"),
        "{untrusted}"
    );
    assert!(!world.has("../ran"));

    world.env.remove("CLAUDE_CONFIG_DIR");
    let trusted = as_agent(&world, "claude", line);
    assert!(
        trusted.contains("my notes") && trusted.contains("my tool") && !trusted.contains(SECRET),
        "{trusted}"
    );
}

#[test]
fn a_repository_above_the_project_imports_nothing() {
    let mut world = World::new();
    world.write("../notes.md", "my notes\n");
    world.write("../outer/CLAUDE.md", "from above @~/notes.md\n");
    world.repository("outer");
    world.host("ln -s ~/notes.md ~/outer/CLAUDE.local.md");
    world.project = world.repository("outer/inner");
    let (mut stage, home) = (stage_as(&world, "claude", ""), world.home.display());
    let turn = stage.begin_turn();
    stage.end_turn(turn);
    assert!(stage.editor.has_received("notes.md is left out"));
    let printed = as_agent(
        &world,
        "claude",
        &format!("cat {home}/outer/CLAUDE*.md {home}/notes.md ~/notes.md"),
    );
    let agents_home = world.host("find ~/.local/share/boxgate/homes -name notes.md");
    assert!(printed.contains("from above"), "{printed}");
    assert!(!printed.contains("my notes") && agents_home.is_empty(), "{printed}");
}

#[test]
fn a_local_model_needs_no_key_and_gets_only_the_models_routes() {
    let (mut world, model) = (World::new(), Server::saying("an answer"));
    world.set("ANTHROPIC_BASE_URL", model.url());
    let line = format!(
        "for url in $ANTHROPIC_BASE_URL/v1/messages $ANTHROPIC_BASE_URL/api/pull {}/v1/messages; do curl -sd x $url; done",
        model.url()
    );
    assert!(as_agent(&world, "claude", &line).contains("an answer"));
    let [request] = &model.received()[..] else { panic!() };
    assert!(request.target == "/v1/messages" && !request.headers.contains_key("x-api-key"));
}

#[test]
fn bedrock_takes_a_bearer_token_or_keys_and_names_what_is_missing() {
    let (mut world, bedrock) = (World::new(), Server::saying("an answer"));
    world.set("CLAUDE_CODE_USE_BEDROCK", "1");
    world.set("ANTHROPIC_BEDROCK_BASE_URL", bedrock.url());
    let failing = world.script("../cloud/aws", "#!/bin/sh\nexit 253\n");
    world.put_on_path(failing.parent().unwrap());
    let line = "env | grep made-up; curl -sd x $ANTHROPIC_BEDROCK_BASE_URL/model/m/invoke";
    let printed = as_agent(&world, "claude", line);
    assert!(
        printed.contains("AWS_BEARER_TOKEN_BEDROCK") && bedrock.received().is_empty(),
        "{printed}"
    );

    world.set("AWS_ACCESS_KEY_ID", "MADEUPID");
    for (name, start) in [
        ("AWS_SECRET_ACCESS_KEY", "AWS4-HMAC-SHA256 Credential=MADEUPID/"),
        ("AWS_BEARER_TOKEN_BEDROCK", "Bearer made-up"),
    ] {
        world.set(name, SECRET);
        let printed = as_agent(&world, "claude", line);
        assert!(printed.contains("an answer") && !printed.contains(SECRET), "{printed}");
        assert!(bedrock.received().pop().unwrap().headers["authorization"].starts_with(start));
    }
}

#[test]
fn a_provider_that_cannot_work_is_named_with_what_to_set() {
    let mut world = World::new();
    world.set("CLAUDE_CODE_USE_FOUNDRY", "1");
    let error = as_agent(&world, "claude", "true");
    assert!(error.contains("CLAUDE_CODE_USE_FOUNDRY") && error.contains("env.pass"), "{error}");
    let provider = "[model_providers.team]\nbase_url = 'http://127.0.0.1:1'\nenv_key = 'TEAM_KEY'";
    world.write("../.codex/config.toml", &format!("model_provider = 'team'\n{provider}"));
    assert!(as_agent(&world, "codex", "true").contains("set TEAM_KEY"));
}

#[test]
fn rules_hold_after_allow_box() {
    let world = World::new();
    let lists = json!({ "deny": ["Bash(rm *)"], "ask": ["Bash(make deploy)"] });
    world.write("../.claude/settings.json", &rules(lists));
    let mut stage = stage_as(&world, "claude", "");
    let turn = stage.begin_turn();
    assert!(is_allowed(&mut stage, "make all", Some("allow_box")));
    assert!(is_allowed(&mut stage, "touch a", None) && !is_allowed(&mut stage, "rm a", None));
    assert!(!is_allowed(&mut stage, "make deploy", Some("reject_once")));
    stage.end_turn(turn);
}

#[test]
fn a_copy_keeps_prose_and_references_and_loses_credentials() {
    let world = World::new();
    let call = |token| format!("curl -H 'Authorization: Bearer {token}' $URL");
    let hooks = [call("$BY_NAME"), call(SECRET)].map(|it| json!({ "command": it }));
    let prose = json!({ "prompt": "Check basic manners" });
    let settings = json!({ "hooks": { "Stop": [{ "hooks": hooks }, prose] }, "theme": "dark", "other": { "password": SECRET, "args": ["--password", "hunter", "--level", "quiet"] } });
    world.write("../.claude/settings.json", &settings.to_string());
    let copy = as_agent(&world, "claude", "tr -d ' \\n' <~/.claude/settings.json");
    assert!(["$BY_NAME", "manners", "dark", "quiet"].iter().all(|it| copy.contains(it)), "{copy}");
    assert!(!copy.contains(SECRET) && !copy.contains("hunter"), "{copy}");
}

#[test]
fn a_computed_ban_stops_the_start_and_a_literal_one_does_not() {
    let literal = "X = 'rm'\nprefix_rule(pattern = ['rm'], decision = 'forbidden')";
    for file in ["../.codex/rules/a.rules", ".codex/rules/a.rules"] {
        let world = World::new();
        world.write(file, literal);
        assert!(as_agent(&world, "codex", "echo began $((6*7))").contains("began 42"));
        world.write(file, &literal.replace("['rm']", "[X]"));
        let said = as_agent(&world, "codex", "echo began $((6*7))");
        assert!(said.contains("a.rules computes a ban") && !said.contains("began 42"), "{said}");
    }
}

#[test]
fn a_ban_that_looks_ahead_is_left_to_gemini_above_the_rule_that_asks() {
    let world = World::new();
    let ban = "[[rule]]\ncommandRegex = 'git push(?! -n)'\ndecision = 'deny'\npriority = 1";
    world.write("../.gemini/policies/a.toml", ban);
    let policy = as_agent(&world, "gemini", "cat /etc/gemini-cli/ask.toml");
    assert!(policy.contains("git push(?! -n)") && policy.contains("priority = 999"), "{policy}");
}
