//! Promises that other files test launch by launch, here in one box each, since a container is slow
//! to start. tests/conformance.txt lists the whole suite.

use serde_json::Value;

use crate::support::*;

/// Those of the shell lines that succeed.
fn possible(world: &World, attempts: &[&str]) -> String {
    let tries = attempts.iter().map(|line| format!("({line}) >/dev/null 2>&1 && echo '{line}'\n"));
    world.in_box(&(tries.collect::<String>() + "true")).ok()
}

#[test]
fn secrets_are_hidden_and_stay_in_place() {
    let world = World::new();
    let odd = ["odd \n*.pem", "a,rw=true,b.key", "c:rw.key", "\"quoted\\.key"];
    for path in [".env", "a/b/.ENV.Local", "secrets/x.txt", "a/notes.txt"].iter().chain(&odd) {
        world.write(path, SECRET);
    }
    world.host("ln .env harmless");
    let search = format!("grep -rls {SECRET} . /run");
    assert_eq!(world.in_box(&search).stdout, "./a/notes.txt\n");
    let attempts = [
        "echo x >.env",
        "rm .env",
        "mv .env x",
        "mv a c",
        "mv a/b a/c",
        "touch secrets/y",
        "touch a/b/y",
    ];
    assert_eq!(possible(&world, &attempts), "touch a/b/y\n");
    assert_eq!(world.read(".env"), SECRET);
}

#[test]
fn nothing_that_the_host_obeys_can_be_written() {
    let world = World::new();
    world.write(".vscode/tasks.json", "{}");
    world.write("app/.mcp.json", "{}");
    let attempts = [
        "touch .git/hooks/pre-commit",
        "git config core.fsmonitor x",
        "echo >>.git/config",
        "mv .git x",
        "mv .git/hooks .git/x",
        "echo >.vscode/tasks.json",
        "echo >app/.mcp.json",
        "mv app x",
        "cat .vscode/tasks.json",
    ];
    // The filtered view lets the box change its own version of a work tree's files.
    let first_possible = if world.is_filtered() { 5 } else { 8 };
    assert_eq!(possible(&world, &attempts), attempts[first_possible..].join("\n") + "\n");
    assert_eq!(
        world.host("cat .vscode/tasks.json app/.mcp.json; ls -A x 2>/dev/null; true"),
        "{}{}"
    );
}

#[test]
fn files_move_between_folders_and_a_linked_worktree_commits() {
    let world = World::new();
    world.host(
        "git worktree add -q ../linked && mkdir -p ../linked/app && touch ../linked/app/.env",
    );
    let line = "git mv README.md app && git commit -qm moved && tar -cf /tmp/a.tar --owner=7 app/README.md && tar -C /tmp -xf /tmp/a.tar";
    world.in_box_at(&world.home.join("linked"), line).ok();
    assert_eq!(world.host("git ls-tree -r --name-only linked"), "app/README.md\n");
}

#[test]
fn a_live_box_is_listed_and_a_killed_ones_files_are_pruned() {
    let world = World::new();
    let listed = || world.boxgate(&["ps", "--json"]).json().as_array().unwrap().clone();
    let ours = |row: &&Value| row["workspace"] == world.project.to_str().unwrap();
    let row = || listed().iter().find(ours).cloned();
    let (mut editor, _) = Editor::in_session(&world, &["shell"]);
    let live = eventually("the box is listed", row);
    let backend = Engine::under_test().map_or("bubblewrap", Engine::backend);
    assert_eq!([&live["state"], &live["backend"], &live["agent"]], ["running", backend, "shell"]);
    assert_eq!(live["pid"], editor.process.id());
    assert!(world.boxgate(&["ps"]).ok().contains(world.project.to_str().unwrap()));
    assert_eq!(world.boxgate(&["prune", "--json"]).ok(), "[]\n");

    editor.kill();
    let left = eventually("its container ends", || row().filter(|row| row["container"].is_null()));
    assert_eq!(left["state"], "left_over");
    assert_eq!(world.boxgate_in(&world.repository("other"), &["prune", "--json"]).ok(), "[]\n");
    assert_eq!(world.boxgate(&["prune", "--json"]).json()[0]["id"], live["id"]);
    assert_eq!((row(), world.host("ls ~/.cache/boxgate/boxes")), (None, String::new()));
}
