//! The `mounts` view while the tree changes under a running box.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::json;

use crate::support::*;

fn world() -> World {
    let world = World::new();
    world.settings("policy = \"auto\"\n[workspace]\nview = \"mounts\"");
    world
}

/// The gate refuses a command that names a hidden or protected path. Here the mounts are tested.
fn opaque(line: &str) -> String {
    format!("line={}; eval \"$line\"", shlex::try_quote(line).unwrap())
}

/// Whether or not a turn is open.
fn run(stage: &mut Stage, line: &str) -> String {
    let command = json!({ "command": "bash", "args": ["-c", opaque(line)] });
    let terminal = stage.agent_calls("terminal/create", command)["result"].clone();
    stage.agent_calls("terminal/wait_for_exit", terminal.clone());
    stage.agent_calls("terminal/output", terminal)["result"]["output"].as_str().unwrap().to_owned()
}

#[track_caller]
fn soon_prints(stage: &mut Stage, line: &str, expected: &str) {
    eventually(line, || (run(stage, line) == expected).then_some(()));
}

/// Only the files that were moved aside, with what they hold.
fn set_aside(world: &World) -> String {
    world.host("grep -r --include '*.planted-*' . . | sed 's/planted-[0-9]*//' | LC_ALL=C sort")
}

#[test]
fn what_the_host_replaces_is_covered_again_during_the_turn() {
    let world = world();
    [".env", "deep/er/id_rsa", ".mcp.json"].iter().for_each(|path| _ = world.write(path, "old\n"));
    let mut stage = Stage::new(&world);
    let turn = stage.begin_turn();
    for _ in 0..3 {
        world.host(&format!(
            "echo {SECRET} >new; mv new .env; mv deep/er/id_rsa ..; echo {SECRET} >deep/er/id_rsa
             echo mine >new; mv new .mcp.json"
        ));
        let look = "cat .env deep/er/id_rsa README.md .mcp.json; test -w .mcp.json || echo kept";
        soon_prints(&mut stage, look, "about project\nmine\nkept\n");
    }
    assert_eq!(stage.end_turn(turn).text(), "");
    // The same puppet gets the next prompt, so the box was kept.
    let _turn = stage.begin_turn();
    world.host(&format!("git remote add origin https://me:{SECRET}@forge.example/r"));
    soon_prints(
        &mut stage,
        "grep -c made-up .git/config; test -w .git/config || echo kept",
        "0\nkept\n",
    );
    assert_eq!((world.read(".env").trim(), set_aside(&world).as_str()), (SECRET, ""));
}

#[test]
fn a_secret_made_between_turns_is_covered_in_the_running_box() {
    let world = world();
    world.write(".env", SECRET);
    let mut stage = Stage::new(&world);
    let turn = stage.begin_turn();
    stage.end_turn(turn);
    world.host(&format!(
        "mkdir -p ../made/secrets; echo {SECRET} | tee .env.local ../made/a.pem ../made/secrets/b
         echo plain >../made/c; mv ../made .; ln .env copy; mkdir .zed; echo mine >.zed/tasks.json"
    ));
    let look = "cat .env.local copy made/a.pem made/c; cat made/secrets/b; test -w .zed/tasks.json || cat .zed/*";
    soon_prints(&mut stage, look, "plain\nmine\n");
}

#[test]
fn a_new_secret_brings_a_new_box_before_the_next_prompt() {
    let world = world();
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let mut prompt = |line: &str| editor.prompt(&session, &opaque(line), "reject_once");
    prompt("touch /tmp/first; echo key >test.key; cat test.key; rm test.key");
    prompt("mkdir -p src/credentials; echo code >src/credentials/mod.rs");
    assert_eq!(prompt("cat src/credentials/mod.rs; rm -r src").output(), "code\n");
    assert_eq!(prompt("ls /tmp/first").output(), "/tmp/first\n");

    world.write("new/.env.local", SECRET);
    world.host("git remote add origin https://forge.example/r");
    let turn = prompt(
        "cat new/.env.local README.md; git remote; git add -A; git status -s; ls /tmp/first",
    );
    assert!(turn.output().starts_with("about project\norigin\nls: cannot"), "{turn:#?}");
    assert!(turn.text().contains("hidden from now on: `new/.env.local`"), "{turn:#?}");

    assert_eq!(prompt("echo mine >own.key; sleep 0.2; cat own.key").output(), "mine\n");
    assert_eq!(prompt("cat own.key README.md").output(), "about project\n");
}

#[test]
fn a_planted_file_is_moved_aside_and_the_user_is_told() {
    let world = world();
    world.repository("project/nested");
    world.write(".idea/old.xml", "");
    let mut stage = Stage::new(&world);
    let turn = stage.begin_turn();
    world.host("rm -r .idea");
    std::thread::sleep(Duration::from_secs(2));
    run(
        &mut stage,
        "mkdir -p .zed app/.vscode; echo a >.zed/tasks.json; echo b >nested/.git/commondir
        echo c >lefthook.yml; echo d >app/.vscode/tasks.json; echo e >notes; echo x >.boxgateignore
        git init -q clone; mkdir clone/.vscode; echo f >clone/.vscode/tasks.json",
    );
    let at_once = "./.zed/tasks.json.:a\n./lefthook.yml.:c\n./nested/.git/commondir.:b\n";
    eventually("they are moved", || (set_aside(&world) == at_once).then_some(()));
    assert!(world.has("app/.vscode/tasks.json"));
    run(&mut stage, "mkdir .idea; echo g >.idea/new.xml");

    stage.end_turn(turn);
    stage
        .editor
        .until(|message| message.to_string().contains("A repository appeared: `clone/.git`"));
    for told in ["`.zed/tasks.json.planted-", "`app/.vscode/tasks.json.planted-"] {
        assert!(stage.editor.has_received(told), "{told}");
    }
    assert_eq!(set_aside(&world).lines().count(), 5, "{}", set_aside(&world));
    assert!(["notes", ".boxgateignore", "clone/.vscode/tasks.json"].iter().all(|it| world.has(it)));
}

#[test]
fn a_command_is_watched_too_and_nothing_that_was_there_is_moved() {
    let world = world();
    [".vscode/tasks.json", "a/.mcp.json", "node_modules/x/.vscode/y", "tools/hook"]
        .iter()
        .for_each(|path| _ = world.write(path, "mine"));
    world.host("ln -s tools .husky; ln -s README.md .envrc; git config include.path ../local.cfg");
    let ran = world
        .in_box("echo a >.nvim.lua; echo b >local.cfg; mkdir made; echo c >made/x; mv made .zed");
    assert!(ran.stderr.contains("moved aside"), "{ran:?}");
    assert_eq!(set_aside(&world), "./.nvim.lua.:a\n./.zed/x.:c\n./local.cfg.:b\n");
    assert!(!world.in_box("true").stderr.contains("from now on"));
}

#[test]
fn a_tree_that_never_rests_does_not_keep_a_prompt_waiting() {
    let world = world();
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..20_000).take_while(|_| !is_done.load(Relaxed)) {
                world.write(format!("{number}.key"), SECRET);
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        let turn = editor.prompt(&session, "cat README.md", "reject_once");
        is_done.store(true, Relaxed);
        assert_eq!(turn.output(), "about project\n");
    });
}
