//! Git's state, and the user's own work with git after a turn.

use super::{git_state, round_trip, state, undo};
use crate::support::*;

const OBJECTS: &str = "git cat-file --batch-all-objects --batch-check";

/// With an unpushed branch, a packed tag, two stashes, staged text and an ignored file.
fn lived_in() -> World {
    let world = World::new();
    world.host(
        "set -e; echo '*.db' >.gitignore; git add -A; git commit -qm ignore; git tag -am one v1
         git branch packed; git gc -q
         git switch -qc unpushed; echo work >work; git add work; git commit -qm work; git switch -q main
         for it in one two; do echo $it >README.md; git stash -q; done
         echo staged >staged; git add staged; echo edited >staged; echo rows >dev.db",
    );
    world
}

fn branches(world: &World) -> String {
    world.host(
        "git fsck --full --no-dangling >&2 && git branch --format='%(refname:short) %(subject)'",
    )
}

#[test]
fn a_removed_repository_is_reported_at_the_turns_end_and_comes_back() {
    let world = lived_in();
    let before = state(&world);
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let turn = editor.prompt(&session, "rm -rf .git", "");
    assert!(turn.text().contains("removed the git history in `.git`"), "{turn:?}");
    assert!(!world.has(".git/HEAD"));
    editor.prompt(&session, "/box-undo", "allow_once");
    assert_eq!(state(&world), before);
    round_trip(&world, "rm -rf .git; git init -q; git add -A; git commit -qm anew");
}

#[test]
fn branches_stashes_staged_text_and_pruned_objects_come_back() {
    let world = lived_in();
    let said = round_trip(
        &world,
        "git branch -D unpushed packed; git tag -d v1; git stash clear; git reset -q --hard HEAD~
         git reflog expire --expire=now --all; git gc -q --prune=now; git clean -qfdx",
    );
    for loss in
        ["branches packed, unpushed", "tag v1", "2 stashes", "commits from the history of main"]
    {
        assert!(said.contains(loss), "{loss}: {said}");
    }
    for line in [
        "git stash drop -q 'stash@{1}'",
        "git branch -m unpushed renamed; git config user.name Box",
        "git stash -qu; git switch -q unpushed; git rebase -q packed; git commit -q --amend -m other",
        "echo junk >.git/index; echo junk >.git/refs/heads/main; rm -rf .git/objects/pack",
    ] {
        round_trip(&world, line);
    }
}

#[test]
fn ordinary_work_raises_no_notice_and_undo_removes_no_object() {
    let world = lived_in();
    let before = state(&world);
    assert_eq!(
        world
            .in_box("git switch -qc new; git commit -qam box; git rm -q README.md; git gc -q")
            .stderr,
        ""
    );
    let objects = world.host(OBJECTS);
    undo(&world);
    assert_eq!((state(&world), world.host(OBJECTS)), (before, objects));
}

#[test]
fn a_turn_that_only_looks_is_no_turn_to_undo() {
    let world = lived_in();
    world.in_box("echo box >file").ok();
    world.host("touch README.md");
    world.in_box("git status; git diff; cp file copy; rm copy").ok();
    assert_eq!(world.boxgate(&["undo", "--list"]).ok().lines().count(), 2);
}

#[test]
fn the_users_commits_branches_stashes_and_staged_files_stay() {
    let world = lived_in();
    world.in_box("git commit -qm box; git branch -D unpushed; git stash clear; git branch boxs; touch a; git add a").ok();
    world.host(
        "set -e; touch b; git add b; git commit -qm user b; git branch users; git branch -qD packed
         echo three >README.md; git stash -q -- README.md; touch c; git add c",
    );
    let report = undo(&world);
    assert_eq!(branches(&world), "main user\nunpushed work\nusers user\n");
    assert!(report.contains("the branch main (it was "), "{report}");
    assert_eq!(
        world.host("for it in 0 1 2; do git show stash@{$it}:README.md; done"),
        "three\ntwo\none\n"
    );
    assert_eq!(world.host("git ls-files"), ".gitignore\nREADME.md\nb\nc\nstaged\n");
}

#[test]
fn it_does_not_matter_who_has_packed_the_refs() {
    let world = lived_in();
    world.in_box("git commit -qm box; git branch boxs; git branch -qD packed").ok();
    world.host("git branch users unpushed; git gc -q; git status");
    undo(&world);
    assert_eq!(branches(&world), "main ignore\npacked ignore\nunpushed work\nusers work\n");

    world.host("git branch loose");
    world.in_box("git branch -qD packed; git gc -q").ok();
    world.host("git branch -qD loose");
    undo(&world);
    assert_eq!(branches(&world), "main ignore\npacked ignore\nunpushed work\nusers work\n");
}

#[test]
fn nothing_is_restored_that_points_at_an_object_which_the_user_has_pruned() {
    let world = lived_in();
    world.in_box("git branch -qD unpushed packed; git stash clear; git reset -q --hard").ok();
    world.host("git reflog expire --expire=now --all; git gc -q --prune=now");
    let report = undo(&world);
    assert_eq!(branches(&world), "main ignore\npacked ignore\n");
    assert!(report.contains("the branch unpushed") && report.contains(".git/index"), "{report}");
    assert_eq!(world.read("staged"), "edited\n");
}

#[test]
fn the_branch_that_the_user_has_switched_to_stays() {
    let world = World::new();
    world.in_box("git branch boxs; git branch other").ok();
    world.host("git switch -q boxs");
    undo(&world);
    assert_eq!(branches(&world), "boxs first\nmain first\n");
}

#[test]
fn a_submodules_state_comes_back() {
    let world = World::new();
    world.repository("library");
    world.host(
        "set -e; git -c protocol.file.allow=always submodule add -q ../library vendor/logs; git commit -qm sub
         cd vendor/logs; git switch -qc unpushed; git commit -q --allow-empty -m work; git switch -q main",
    );
    let inner = || {
        world.host("cd vendor/logs; git fsck --no-dangling >&2 && git for-each-ref && git reflog && git ls-files -s")
    };
    let before = inner();
    let said = round_trip(
        &world,
        "cd vendor/logs; git branch -qD unpushed; git rm -q README.md; git commit -qm box; git gc -q",
    );
    assert!(said.contains("the branch unpushed"), "{said}");
    assert_eq!(inner(), before);
}

#[test]
fn a_linked_worktrees_shared_directory_comes_back() {
    let mut world = lived_in();
    world.host("git worktree add -q ../linked");
    let main = std::mem::replace(&mut world.project, world.home.join("linked"));
    round_trip(
        &world,
        "git branch -qD unpushed; git stash clear; git commit -q --allow-empty -m box; git gc -q --prune=now",
    );
    world.project = main;
    assert!(git_state(&world).contains("stash@{1}"));
}

#[test]
fn a_repository_that_the_box_made_goes_whole_or_stays_whole() {
    let world = World::new();
    let make = "git init -q made; cd made; touch file; git add file; git commit -qm box";
    round_trip(&world, make);
    world.in_box(make).ok();
    world.write("made/file", "the user's");
    undo(&world);
    assert_eq!(world.host("cd made; git status -s; cd ..; rm -rf made"), " M file\n");
    world.in_box(make).ok();
    world.host("cd made; git commit -q --allow-empty -m user");
    undo(&world);
    assert_eq!(
        world.host("cd made; git fsck >&2 && git log --format=%s && git status -s"),
        "user\nbox\n"
    );
}

#[test]
fn the_objects_that_stay_are_sound() {
    let world = World::new();
    world.host(
        "git clone -q --no-hardlinks . other; cd other; for it in 1 2 3; do git commit -q --allow-empty -m $it; done
         git checkout -q --orphan apart; for it in 4 5; do git commit -q --allow-empty -m $it; done",
    );
    let junk = format!(".git/objects/ab/{}", "c".repeat(38));
    world.in_box(&format!("git fetch -q --depth 1 file://$PWD/other apart:fetched; mkdir -p .git/objects/ab; echo junk >{junk}")).ok();
    world.host("git branch users fetched");
    undo(&world);
    assert_eq!(branches(&world), "main first\nusers 5\n");
    world.in_box("cp -rn other/.git/objects/. .git/objects/; touch file").ok();
    world.host("git branch copied $(git -C other rev-parse main)");
    undo(&world);
    assert_eq!(branches(&world), "copied 3\nmain first\nusers 5\n");
}

#[test]
fn no_branch_comes_back_whose_name_clashes_with_one_of_the_users() {
    let world = World::new();
    world.host("git branch a; git branch b/c; git branch free; git pack-refs --all");
    world.in_box("git branch -qD a b/c free").ok();
    world.host("git branch a/mine; git branch b");
    assert!(undo(&world).contains("the branch a (it was "));
    assert_eq!(branches(&world), "a/mine first\nb first\nfree first\nmain first\n");
}

#[test]
fn the_user_stays_on_a_branch_that_they_have_committed_on() {
    let world = World::new();
    world.in_box("git switch -qc feature; touch boxs").ok();
    world.host("touch mine; git add mine; git commit -qm user");
    undo(&world);
    assert_eq!(world.host("git status -sb"), "## feature\n");
}

#[test]
fn a_merge_or_rebase_that_the_user_has_gone_on_with_stops_the_undo() {
    for operation in ["merge", "rebase"] {
        let world = World::new();
        world.host("git switch -qc other; echo a >README.md; git commit -qam a; git switch -q main; echo b >README.md; git commit -qam b");
        let (before, begin) = (state(&world), format!("git {operation} other"));
        world.in_box(&begin).fails();
        undo(&world);
        assert_eq!(state(&world), before);

        world.in_box(&begin).fails();
        world.host("echo resolved >README.md; git add README.md");
        let resolved = state(&world);
        assert!(world.boxgate(&["undo", "--yes"]).fails().contains("finish or abort"));
        assert_eq!(state(&world), resolved);
    }
}

#[test]
fn undo_removes_the_lock_of_a_killed_git_config_and_keeps_no_copy_of_the_users() {
    for world in [World::new(), World::with_view("mounts")] {
        for line in [": >.git/config.lock", "echo '[core]' >.git/config.lock"] {
            world.in_box(&format!("echo changed >README.md; {line}")).ok();
            world.host("! git config user.name Other");
            let report = undo(&world);
            assert!(!world.has(".git/config.lock"), "{line}: {report}");
            world.host("git config user.name Other");
        }

        world.write(".git/config.lock", SECRET);
        world.in_box("echo changed >README.md").ok();
        undo(&world);
        assert_eq!(world.read(".git/config.lock"), SECRET);
        world.host(&format!("! grep -r {SECRET} ~/.local/state/boxgate"));
    }
}
