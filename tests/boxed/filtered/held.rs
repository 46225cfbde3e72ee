//! The box sees its own version of a protected file, and the host gets it only as it was shown.

use serde_json::json;

use super::world;
use crate::support::*;

const HISTORY: &str = "git log --all --format='%H %D %s' | sort; git status -s";
const TREE: &str = "find . -name .git -prune -o -printf '%p %y %l\\n' -type f -printf '%m ' -exec cat {} \\; | sort";

fn in_session(world: &World) -> (Editor, String) {
    Editor::in_session(world, &["--policy", "auto", "shell"])
}

fn body(dialog: &serde_json::Value) -> String {
    let items = dialog["toolCall"]["content"].as_array().unwrap().iter();
    items.filter_map(|item| item["content"]["text"].as_str()).collect()
}

/// `main` and `other` differ in hooks, settings and hidden files, in every way that files can.
fn with_branches() -> World {
    let mut world = world();
    for name in ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"] {
        world.set(name, "2020-01-01T00:00:00Z");
    }
    world.host(&format!(
        "git commit -q --amend --no-edit --reset-author
         mkdir -p .husky .vscode pkg/.zed secrets; echo lint >.husky/pre-commit; echo old >.vscode/tasks.json
         mkdir .cursor; echo rule >.cursor/rules; ln -s .cursor .gemini; mkdir -p lib/.idea; echo x >lib/.idea/x
         echo one >pkg/.zed/tasks.json; echo code >pkg/code; echo KEY=first-{SECRET} | tee .env.test secrets/a >old.pem
         git add -A; git commit -qm base; git switch -qc other
         echo test >>.husky/pre-commit; chmod +x .husky/pre-commit; git rm -qr .vscode pkg old.pem .cursor .gemini lib
         mkdir -p .cursor/rules/deep .gemini; echo rule | tee .cursor/rules/deep/a >.gemini/b; ln -s secrets lib
         mkdir .claude; ln -s ../README.md .claude/link; echo KEY=second-{SECRET} | tee .env.test secrets/a >secrets/b
         git add -A; git commit -qm other; git switch -q main; echo main >main; git add -A; git commit -qm main"
    ));
    world
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn git_ends_as_it_does_outside_once_the_one_diff_is_accepted() {
    for (line, dialogs) in [
        ("git switch -q other && echo fix >>README.md && git commit -qam fix", 1),
        ("git switch -q other && echo edit | tee -a secrets/b && git commit -qam edit", 1),
        ("git restore -s other .env.test && git commit -qam taken", 1),
        ("cd pkg && cd .. && exec 3<pkg && rm -r pkg && mkdir pkg && touch pkg/new", 1),
        ("git merge -q --no-edit other", 1),
        ("chmod 600 .husky/pre-commit", 1),
        ("git rebase -q other", 1),
        ("git switch -q other && git rebase -q main && git switch -q main", 0),
        ("echo x >>.husky/pre-commit && git stash -q && git status -s && git stash pop -q", 1),
        ("git worktree add -q .worktrees/x other && git -C .worktrees/x status -s", 1),
        (
            "mv pkg moved && sed -i s/old/new/ .vscode/tasks.json && git add -A && git commit -qm moved",
            1,
        ),
    ] {
        let (inside, outside) = (with_branches(), with_branches());
        let printed = outside.host(line);
        let (mut editor, session) = in_session(&inside);
        let turn = editor.prompt(&session, &format!("{line} && echo done"), "allow_once");
        assert_eq!(
            (turn.output(), turn.dialogs.len()),
            (printed + "done\n", dialogs),
            "{line}: {turn:#?}"
        );
        assert!(!turn.text().contains("not applied"), "{line}: {}", turn.text());
        assert!(turn.dialogs.iter().all(|dialog| !dialog.to_string().contains(SECRET)));
        for state in [HISTORY, TREE] {
            assert_eq!(inside.host(state), outside.host(state), "{line}");
        }
        let status = editor.prompt(&session, "git status -s", "reject_once");
        assert_eq!(
            (status.output(), status.dialogs.len()),
            (outside.host("git status -s"), 0),
            "{line}"
        );
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_box_finishes_what_the_host_began_as_the_host_would() {
    let edit = "echo KEY=third >.env.test";
    let submodule = "git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib
                     git -c protocol.file.allow=always submodule -q add ../lib sub; git commit -qm sub";
    for (begun, line) in [
        ("git switch -q other", "git reset -q HEAD~ && git add -A && git commit -qm again"),
        (
            &format!("{edit}; git commit -qam x"),
            "git reset -q --no-refresh HEAD~; git commit -qam y",
        ),
        (&format!("{edit}; git commit -qam x"), "git reset -q HEAD~; git restore .env.test"),
        (&format!("{edit}; git stash -q"), "git stash pop -q"),
        ("git worktree add -q trees/x HEAD~2 -b x", "git worktree remove trees/x"),
        ("git worktree add -q ../x -b x; rm -r ../x", "git worktree prune; git branch -qD x"),
        (submodule, "git submodule -q deinit sub"),
    ] {
        let (inside, outside) = (with_branches(), with_branches());
        for world in [&inside, &outside] {
            world.host(begun);
        }
        let printed = outside.host(line);
        let (mut editor, session) = in_session(&inside);
        let turn = editor.prompt(&session, &format!("{line} && echo done"), "allow_once");
        assert_eq!(turn.output(), printed + "done\n", "{line}");
        assert!(!turn.text().contains("not applied"), "{line}: {}", turn.text());
        for state in [HISTORY, TREE] {
            assert_eq!(inside.host(state), outside.host(state), "{line}");
        }
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_conflict_in_a_hidden_file_is_resolved_or_the_user_is_told() {
    let begun = "echo KEY=third >.env.test; git commit -qam third; ! git merge -q other";
    let resolve = |side| format!("git checkout -q --{side} .env.test && git commit -qam merged");
    let world = with_branches();
    world.host(&format!("{begun}; git show :2:.env.test >.env.test"));
    let (mut editor, session) = in_session(&world);
    editor.prompt(&session, &resolve("theirs"), "allow_once");
    assert_eq!(world.host("git status -s; cat .env.test"), format!("KEY=second-{SECRET}\n"));

    let world = with_branches();
    world.host(begun);
    assert!(world.in_box(&resolve("ours")).stderr.contains("no copy of your version"));
    assert!(world.read(".env.test").contains("<<<<"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn pruning_spares_a_worktree_that_the_box_cannot_see() {
    let world = world();
    world.host("git worktree add -q ../linked; cd ../linked; touch staged; git add staged");
    assert_eq!(world.in_box("git worktree prune -v && git gc -q").stderr, "");
    assert!(world.in_box("git worktree remove ../linked").fails().contains("outside the box"));
    world.in_box("rm .git/worktrees/linked/commondir").fails();
    assert_eq!(world.host("git -C ../linked status -s"), "A  staged\n");
    assert!(!world.host("git worktree list").contains("locked"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn with_nobody_to_ask_the_commit_is_right_and_the_host_keeps_its_files() {
    let world = with_branches();
    let ran = world.in_box("git switch -q other && echo fix >>README.md && git commit -qam fix");
    assert!(
        ran.stderr.contains("`.husky/pre-commit`") && ran.stderr.contains("not applied"),
        "{ran:?}"
    );
    ran.ok();
    assert_eq!(world.host("git show --name-only --format=%s"), "fix\n\nREADME.md\n");
    assert_eq!(
        world.host("cat .husky/pre-commit .env.test"),
        format!("lint\nKEY=first-{SECRET}\n")
    );
    assert!(!world.has(".claude"));
    let report = world.boxgate(&["run", "--json", "touch mise.toml"]).json();
    assert!(report["hint"].as_str().unwrap().contains("`mise.toml` were not applied"));
    assert_eq!(world.host("cat ~/.local/state/boxgate/held/*/*/*pre-commit"), "lint\ntest\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_host_gets_exactly_what_the_dialog_showed() {
    let world = world();
    world.write("mise.toml", "kept\n");
    let (mut editor, session) = in_session(&world);
    let later = "(until [ -e go ]; do sleep 0.02; done; echo later >>mise.toml; touch gone) >/dev/null 2>&1 &";
    let turn =
        editor.begin_prompt(&session, &format!("echo shown >>mise.toml; setsid bash -c '{later}'"));
    let dialog = editor.dialog();
    assert!(body(&dialog["params"]).contains(" kept\n+shown\n"), "{dialog}");
    world.write("go", "");
    eventually("the box has written again", || world.has("gone").then_some(()));
    assert_eq!(world.read("mise.toml"), "kept\n");
    editor.choose(&dialog, "allow_once");
    editor.finish(&turn, "reject_once");
    assert_eq!(world.read("mise.toml"), "kept\nshown\n");

    let next = editor.prompt(&session, "cat mise.toml", "reject_once");
    assert!(
        next.output() == "kept\nshown\nlater\n"
            && body(&next.dialogs[0]).contains(" shown\n+later\n")
    );
    assert_eq!(editor.prompt(&session, "cat mise.toml", "reject_once").output(), "kept\nshown\n");
    let outcomes = world.audit().into_iter().filter(|record| record["action"] == "fs.write");
    let mut outcomes: Vec<_> = outcomes.map(|record| record["outcome"].to_string()).collect();
    outcomes.sort();
    assert_eq!(outcomes, ["\"allowed\"", "\"denied\""]);
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_rejection_takes_back_only_what_the_dialog_showed() {
    let world = world();
    let (mut editor, session) = in_session(&world);
    let later = "(until [ -e go ]; do sleep 0.02; done; echo later >>mise.toml; touch gone) >/dev/null 2>&1 &";
    let line = format!("echo shown | tee .mcp.json >mise.toml; setsid bash -c '{later}'");
    let turn = editor.begin_prompt(&session, &line);
    let dialog = editor.dialog();
    world.write("go", "");
    eventually("the box has written again", || world.has("gone").then_some(()));
    editor.choose(&dialog, "reject_once");
    editor.finish(&turn, "reject_once");
    let next = editor.prompt(&session, "cat mise.toml; test ! -e .mcp.json", "allow_once");
    assert_eq!((next.output().as_str(), next.dialogs.len()), ("shown\nlater\n", 1));
    assert!(world.has("mise.toml") && !world.has(".mcp.json"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_loop_that_edits_each_entry_of_a_protected_folder_meets_each_once() {
    let world = world();
    world.host("mkdir .claude; touch .claude/{a,b,c}");
    let line = "touch .claude/d; python3 -c \"
import os
for e in os.scandir('.claude'):
    open('draft', 'w').write(open(e).read() + 'x'); os.replace('draft', e)
\"; grep -r x .claude | sort";
    assert_eq!(world.in_box(line).ok(), world.host(line));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn git_stores_no_copy_of_a_stand_in_and_checks_out_nothing_unfiltered() {
    let world = with_branches();
    for (edit, file) in [("tr a-z A-Z", "old.pem"), ("rev", ".env.test")] {
        let copy_back =
            format!("{edit} <{file} >/tmp/x; rm {file}; cp /tmp/x {file}; git commit -qam x");
        assert!(world.in_box(&copy_back).fails().contains("git cannot store what the box wrote"));
        assert_eq!(world.host("git log -1 --format=%s; git status -s"), "main\n");
    }

    world.host("echo /built >>.git/info/exclude");
    for copy in ["cp .env.test .env.ci", "cp -a secrets keys", "cp old.pem /tmp; mv /tmp/old.pem a"]
    {
        assert!(world.in_box(copy).fails().contains("copy of a hidden file's stand-in"), "{copy}");
    }
    world.in_box("cp README.md copy && mkdir built && cp old.pem built/x").ok();
    assert_eq!(world.host("grep -rl 'hidden by' .; git clean -qfd"), "./built/x\n");
    let in_copy = "cp -a . /tmp/copy && cd /tmp/copy && echo x >>main && git commit -qam x
                   git show --name-only --format=";
    assert_eq!(world.in_box(in_copy).ok(), "main\n");

    world.host(
        "echo 'secrets/b filter=rot' >.git/info/attributes
         for job in clean smudge; do git config filter.rot.$job 'tr a-z n-za-m'; done",
    );
    assert!(world.in_box("git restore -s other secrets/b").fails().contains("filter 'rot'"));
    assert!(!world.has("secrets/b"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_box_that_is_replaced_first_asks_about_what_it_holds() {
    let world = world();
    let (mut editor, session) = in_session(&world);
    let turn = editor.begin_prompt(&session, "echo one >.mcp.json");
    editor.dialog();
    editor.notify("session/cancel", json!({ "sessionId": session }));
    editor.finish(&turn, "allow_once");
    world.write(".boxgateignore", "more\n");
    assert_eq!(editor.prompt(&session, "cat .mcp.json", "allow_once").output(), "one\n");
    assert_eq!(world.read(".mcp.json"), "one\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_users_own_edits_and_secrets_are_never_replaced() {
    let world = with_branches();
    let (mut editor, session) = in_session(&world);
    let line = "echo box | tee .vscode/tasks.json >.husky/pre-commit; touch began; until [ -e go ]; do sleep 0.02; done
                rm secrets/a old.pem; echo KEY= >old.pem";
    world.write("secrets/a", "edited\n");
    let turn = editor.begin_prompt(&session, line);
    eventually("the box has written", || world.has("began").then_some(()));
    world.host("echo mine >.vscode/tasks.json; touch go");
    let turn = editor.finish(&turn, "allow_once");
    for why in ["also changed outside", "no copy of your version", "not one that git checked out"] {
        assert!(turn.text().contains(why), "{}", turn.text());
    }
    assert_eq!(
        world.host("cat .husky/pre-commit .vscode/tasks.json secrets/a old.pem"),
        format!("box\nmine\nedited\nKEY=first-{SECRET}\n")
    );
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_change_outlasts_a_cancellation_and_is_reported_after_a_kill() {
    let world = world();
    let (mut editor, session) = in_session(&world);
    let turn = editor.begin_prompt(&session, "echo one >.mcp.json");
    editor.dialog();
    editor.notify("session/cancel", json!({ "sessionId": session }));
    let cancelled = editor.finish(&turn, "allow_once");
    assert!(cancelled.stop_reason() == "cancelled" && cancelled.text().contains("next turn"));

    editor.begin_prompt(&session, "true");
    assert!(body(&editor.dialog()["params"]).contains("+one"));
    editor.kill();
    assert!(!world.has(".mcp.json"));
    eventually("a later box reports it", || {
        world.in_box("true").stderr.contains("before you saw its changes").then_some(())
    });
    assert_eq!(world.in_box("true").stderr, "");
    assert_eq!(world.host("cat ~/.local/state/boxgate/held/*/*/*"), "one\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_host_never_has_a_rebases_exec_line_that_the_user_has_not_seen() {
    let world = world();
    world.host("git commit -q --allow-empty -m second");
    let mut shell = Shell::in_box(&world);
    shell.ok("git rebase -q --exec 'touch in-box' HEAD~ && test -e in-box");
    shell.ok("GIT_SEQUENCE_EDITOR=\"printf 'break\\nexec touch ran\\n' >\" git rebase -qi HEAD~");
    shell.ok("grep -q 'touch ran' .git/rebase-merge/git-rebase-todo");
    world.host("! git rebase --continue");
    assert!(!world.has("ran"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_command_with_a_terminal_asks_when_it_ends() {
    let world = world();
    let line = format!("{} run 'echo one >.mcp.json; echo ended'", World::binary().display());
    let answer = "until grep -qs 'y/N' ~/typed; do sleep 0.05; done; echo y";
    world.host(&format!("({answer}) | timeout 80 script -qfec \"{line}\" ~/typed"));
    assert!(world.host("cat ~/typed").contains("  | +one"));
    assert_eq!(world.read(".mcp.json"), "one\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_agent_is_told_once_of_a_change_that_was_not_applied() {
    let world = world();
    let mut stage = Stage::new(&world);
    let (id, request) = stage.begin_turn();
    let write = json!({ "path": world.project.join(".mcp.json"), "content": "{}" });
    assert!(stage.agent_calls("fs/write_text_file", write).get("result").is_some());
    stage.agent.respond(&request, json!({ "stopReason": "end_turn" }));
    assert!(
        stage.editor.finish(&id, "reject_once").text().contains("`.mcp.json` were not applied")
    );
    for is_told in [true, false] {
        let turn = stage.begin_turn();
        assert_eq!(turn.1.to_string().contains("`.mcp.json` were not applied"), is_told);
        stage.end_turn(turn);
    }
}
