//! Which commands ask, and what an "always" answer then covers.

use serde_json::json;

use crate::support::*;

/// Returns whether the agent may run it. The test fails if a dialog shows and `answer` is `None`,
/// or the other way round.
#[track_caller]
fn may_run(stage: &mut Stage, command: &str, answer: Option<&str>) -> bool {
    stage.decide(Puppet::command(command), answer).0["outcome"]["optionId"] == "yes"
}

fn grants(world: &World) -> Vec<String> {
    let text = |it: &serde_json::Value, key: &str| it[key].as_str().unwrap().to_owned();
    world
        .grants()
        .iter()
        .map(|it| format!("{} {}", text(it, "action"), text(it, "pattern")))
        .collect()
}

#[test]
fn a_command_that_only_reads_runs_unasked_as_it_does_outside() {
    for policy in ["ask", "plan"] {
        let world = World::new();
        world.host("echo one >a; echo two >b");
        let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", policy]);
        for line in [
            "ls -1",
            "grep -n one a | head",
            "find . -name '*.md'",
            "sed -n 1,60p a",
            "git log --format=%s",
            "git blame -s README.md",
            "for f in a b; do wc -l $f; done",
            "git diff; echo \"exit: $?\"",
            "cd /usr && ls -d bin\necho $(cat /dev/null | wc -l)",
        ] {
            let turn = editor.prompt(&session, line, "");
            assert_eq!(turn.output(), world.host(line), "{line}");
        }
        editor.close();
        assert!(world.audit().iter().all(|it| it["rule"] == "built in: the program only reads"));
    }
}

#[test]
fn what_could_write_or_run_something_asks() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    assert!(may_run(&mut stage, "rg -n x | head", None));
    for line in
        ["./ls", "sort $x", "find . -delete", "ls >a", "for PATH in .; do ls; done", "ls\nmake"]
    {
        assert!(!may_run(&mut stage, line, Some("reject_once")), "{line}");
    }
}

#[test]
fn the_settings_come_before_the_rule_for_reading() {
    let decision = |settings: &str, line: &str| {
        let world = World::new();
        world.settings(settings);
        let explained = world.boxgate(&["explain", "--json", "--command", line]).json();
        explained["decision"].as_str().unwrap().to_owned()
    };
    let (deny, in_loop) = ("[commands]\ndeny = ['cat a']", "for f in a; do cat $f; done");
    assert_eq!([decision("", in_loop), decision(deny, "cat b")], ["allow", "allow"]);
    assert_eq!([decision(deny, "cat a"), decision(deny, "echo $(cat a)")], ["deny", "deny"]);
    assert_eq!(decision(deny, in_loop), "ask");
    // The write is inside the project, though it would not be if `cd` failed.
    assert_eq!(decision("", "cd src\necho >../a"), "ask");
    assert_eq!(decision("[commands]\nopaque = 'deny'", in_loop), "deny");
    assert_eq!(decision("[capabilities]\nallow = ['fs.read']", "ls"), "deny");
    let shown = World::new().boxgate(&["explain", "--command", "ls | wc; rm a"]).ok();
    assert!(shown.contains("only reads") && shown.contains("grant: fs.write project"), "{shown}");
}

#[test]
fn always_covers_the_tool_with_any_arguments_and_no_other() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    for (first, again, other) in [
        ("npx mocha a.js", "for f in b c; do npx mocha $f.js; done", "npx jest"),
        ("uv run pytest", "uv run pytest -k x", "uv run python -c 1"),
        ("python -m pytest", "python -m pytest a.py\nls", "python -m pip install x"),
        ("timeout 60 cargo test 2>&1 | tail", "cargo test a", "timeout 60 cargo run"),
        ("node cli.js add", "node cli.js list", "node -e 1"),
        (
            "mkdir -p src/a",
            "sed -i s/a/b/ README.md && mv README.md src/ && git add -A",
            "rm -r ../b",
        ),
    ] {
        assert!(may_run(&mut stage, first, Some("allow_always")));
        assert!(may_run(&mut stage, again, None), "{again}");
        assert!(!may_run(&mut stage, other, Some("reject_once")), "{other}");
    }
    let stored = [
        "shell npx mocha *",
        "shell uv run pytest *",
        "shell python -m pytest *",
        "shell cargo test *",
        "shell node cli.js *",
        "fs.write project",
    ];
    assert_eq!(grants(&world), stored);
}

#[test]
fn a_grant_for_a_command_that_changes_files_covers_only_that_command() {
    let world = World::new();
    for pattern in ["mkdir *", "rm a", "npx mocha a.js"] {
        world.boxgate(&["grants", "add", "shell", pattern]).ok();
    }
    let mut stage = Stage::new(&world);
    assert!(may_run(&mut stage, "mkdir b; rm a; npx mocha a.js", None));
    for line in ["rm b", "npx mocha b.js"] {
        assert!(!may_run(&mut stage, line, Some("reject_once")), "{line}");
    }
}

#[test]
fn allow_once_does_not_cover_a_terminal_with_other_variables() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    stage.begin_turn();
    assert!(may_run(&mut stage, "sh -c 'touch made' name", Some("allow_once")));
    let terminal = |name| {
        let env = [json!({ "name": name, "value": "1" })];
        json!({ "sessionId": "s1", "command": "sh -c 'touch made' name", "env": env })
    };
    let id = stage.agent.request("terminal/create", terminal("BASH_ENV"));
    let dialog = stage.editor.dialog();
    stage.editor.choose(&dialog, "reject_once");
    assert_eq!(stage.agent.response(&id)["error"]["data"]["denied"], true);
    assert!(!world.has("made"));
    let id = stage.agent.request("terminal/create", terminal("NO_COLOR"));
    assert!(stage.agent.response(&id)["result"]["terminalId"].is_string());
}
