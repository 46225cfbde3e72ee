//! Grants for commands, and how long each answer lasts.

use serde_json::json;

use crate::support::*;

/// The commands among these that bring up a dialog.
fn asked<'a>(editor: &mut Editor, session: &str, commands: &[&'a str]) -> Vec<&'a str> {
    commands
        .iter()
        .copied()
        .filter(|command| !editor.prompt(session, command, "reject_once").dialogs.is_empty())
        .collect()
}

#[test]
fn always_survives_a_restart_and_stays_in_its_project() {
    let world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let turn = editor.prompt(&session, "git fetch -q", "allow_always");
    assert!(turn.titles()[0].contains("git fetch -q"), "{turn:?}");
    editor.kill();

    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    assert_eq!(
        asked(&mut editor, &session, &["git fetch", "git  'fetch' --all", "git pull"]),
        ["git pull"]
    );
    let elsewhere = editor.new_session(&world.repository("other"));
    assert_eq!(asked(&mut editor, &elsewhere, &["git fetch"]), ["git fetch"]);

    // Another agent has the same grants.
    let mut stage = Stage::new(&world);
    assert_eq!(stage.decide(Puppet::command("git fetch"), None).0["outcome"]["optionId"], "yes");
}

#[test]
fn each_scope_reaches_as_far_as_it_says() {
    let world = World::new();
    let (mut editor, first) = Editor::in_session(&world, &["shell"]);
    let (second, elsewhere) =
        (editor.new_session(&world.project), editor.new_session(&world.repository("other")));
    let commands = ["./a", "./b", "./c", "./d"];
    for (command, scope) in commands.into_iter().zip([
        "allow_once",
        "allow_session",
        "allow_always",
        "allow_everywhere",
    ]) {
        editor.prompt(&first, command, scope);
    }
    assert_eq!(asked(&mut editor, &first, &commands), commands[..1]);
    assert_eq!(asked(&mut editor, &second, &commands), commands[..2]);
    assert_eq!(asked(&mut editor, &elsewhere, &commands), commands[..3]);
}

#[test]
fn each_stage_needs_its_own_grant() {
    let world = World::new();
    for pattern in ["git status *", "head *", "cargo test *", "git commit *"] {
        world.boxgate(&["grants", "add", "shell", pattern]).ok();
    }
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let open = [
        "git status && touch x",
        "git status; touch x",
        "git status\ntouch x",
        "git status $(touch x)",
        "git status > x",
        "cd /tmp && cargo test",
    ];
    assert_eq!(asked(&mut editor, &session, &open), open);
    assert!(!world.has("x"));
    let covered = [
        "git status | head",
        "cargo test 2>&1 >/dev/null",
        "cd . && git status",
        "git commit -m \"$(cat <<'EOF'\nA $(message)\nEOF\n)\"",
    ];
    assert_eq!(asked(&mut editor, &session, &covered), [""; 0]);

    let turn = editor.prompt(&session, "git status | ./count -l && ./list", "allow_always");
    assert_eq!(turn.dialogs.len(), 1);
    assert_eq!(
        world
            .grants()
            .iter()
            .skip(4)
            .map(|grant| grant["pattern"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["./count *", "./list *"]
    );
}

#[test]
fn what_cannot_be_known_is_approved_only_once() {
    let world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    for _ in 0..2 {
        let turn = editor.prompt(&session, "$(echo whoami)", "allow_always");
        assert_eq!(
            (turn.dialogs[0]["options"].as_array().unwrap().len(), turn.output().as_str()),
            (3, "boxgate\n")
        );
    }
    assert_eq!(world.grants(), [json!(null); 0]);
    world.settings("[commands]\nopaque = \"deny\"");
    let turn = editor.prompt(&session, "$(echo whoami)", "allow_once");
    assert!(turn.dialogs.is_empty() && turn.text().contains("commands.opaque"), "{turn:?}");
}

#[test]
fn a_deny_rule_beats_grants_and_the_auto_policy() {
    let world = World::new();
    world.settings("policy = \"auto\"\n[commands]\nallow = [\"git\"]\ndeny = [\"git push\"]");
    world.boxgate(&["grants", "add", "shell", "git push"]).ok();
    let mut stage = Stage::new(&world);
    for command in ["git push", "touch x && git push origin", "echo $(git push)"] {
        let (result, _) = stage.decide(Puppet::command(command), None);
        let denial = &result["_meta"]["boxgate"];
        assert_eq!(
            (&result["outcome"]["optionId"], &denial["denied"], &denial["action"]),
            (&json!("no"), &json!(true), &json!("shell"))
        );
        assert!(
            denial["rule"].as_str().unwrap().contains("commands.deny")
                && ["subject", "reason", "hint"].iter().all(|key| denial[key].is_string())
        );
    }
    assert_eq!(stage.decide(Puppet::command("git pull"), None).0["outcome"]["optionId"], "yes");
}

#[test]
fn a_revocation_reaches_a_running_server() {
    let world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    [("./a", "allow_always"), ("./b", "allow_always"), ("./c", "allow_session")]
        .into_iter()
        .for_each(|(command, scope)| drop(editor.prompt(&session, command, scope)));
    let listed = editor.prompt(&session, "/box-grants", "").text();
    assert!(["./a", "./b", "./c"].iter().all(|command| listed.contains(command)), "{listed}");

    world.boxgate(&["grants", "revoke", "1"]).ok();
    assert_eq!(asked(&mut editor, &session, &["./a", "./b", "./c"]), ["./a"]);
    editor.prompt(&session, "/box-grants revoke 2", "");
    editor.prompt(&session, "/box-grants revoke session", "");
    assert_eq!(asked(&mut editor, &session, &["./b", "./c"]), ["./b", "./c"]);
    assert!(world.boxgate(&["grants", "revoke", "2"]).fails().contains("no grant 2"));
}

#[test]
fn an_answer_that_cannot_be_saved_holds_for_the_session() {
    let world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let lock =
        rusqlite::Connection::open(world.home.join(".local/state/boxgate/boxgate.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(editor.prompt(&session, "./a", "allow_always").text().contains("could not be saved"));
    drop(lock);
    assert_eq!(asked(&mut editor, &session, &["./a"]), [""; 0]);
    assert_eq!((world.grants().len(), world.audit().len()), (0, 2));
}

#[test]
fn several_editors_share_a_new_store() {
    let world = World::new();
    std::thread::scope(|scope| {
        for number in 0..6 {
            let world = &world;
            scope.spawn(move || {
                let (mut editor, session) = Editor::in_session(world, &["shell"]);
                editor.prompt(&session, &format!("./tool-{number}"), "allow_always");
            });
        }
    });
    assert_eq!(world.grants().len(), 6);
}

#[test]
fn capabilities_admit_nothing_implicitly_and_only_narrow() {
    let world = World::new();
    world.settings("policy = \"auto\"\n[capabilities]\nallow = [\"shell\", \"fs.read\"]");
    world.write(".boxgate/project.toml", "[capabilities]\nallow = [\"*\"]");
    let run = |command| world.boxgate(&["prompt", "shell", command]);
    assert_eq!(run("echo fine").ok(), "fine\n");
    assert!(run("echo x > made").fails().contains("fs.write"));
    world.write(".boxgate/project.toml", "[capabilities]\nallow = []");
    assert!(run("echo fine").fails().contains("capabilities"));
}

#[test]
fn each_decision_leaves_one_record_without_secrets() {
    let mut world = World::new();
    world.set("ANTHROPIC_API_KEY", "made-up-key-123");
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    editor.prompt(
        &session,
        &format!("API_TOKEN={SECRET} echo made-up-key-123 | cat"),
        "allow_once",
    );
    editor.prompt(&session, "rm README.md", "reject_once");

    let records = world.audit();
    let fields =
        |key: &str| records.iter().map(|record| record[key].as_str().unwrap()).collect::<Vec<_>>();
    assert_eq!(
        (fields("outcome"), fields("principal"), fields("action")),
        (vec!["allowed", "denied"], vec!["agent:shell"; 2], vec!["shell"; 2])
    );
    assert_eq!(fields("subject"), ["API_TOKEN=[redacted] echo [redacted] | cat", "rm README.md"]);
    assert!(
        fields("id").iter().all(|id| uuid::Uuid::parse_str(id).unwrap().get_version_num() == 7)
    );
    let status = editor.prompt(&session, "/box", "").text();
    assert!(status.contains("1 allowed, 1 denied") && status.contains("rm README.md"), "{status}");
}

#[test]
fn explain_shows_the_stages_and_their_rules() {
    let world = World::new();
    world.settings("[commands]\nallow = [\"make\"]");
    let explained =
        world.boxgate(&["explain", "--json", "--command", "make | ./count > .env"]).json();
    let stages: Vec<_> = explained["stages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stage| (stage["action"].as_str().unwrap(), stage["decision"].as_str().unwrap()))
        .collect();
    assert_eq!(
        (stages, &explained["decision"]),
        (vec![("shell", "allow"), ("shell", "ask"), ("fs.write", "deny")], &json!("deny"))
    );
}
