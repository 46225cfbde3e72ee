//! The user and the fork each do with git what people do, and the result is what both meant.

use super::*;

#[test]
fn each_pair_of_histories_is_joined_as_both_sides_meant() {
    let add = |name: &str| format!("echo x >{name}; git add {name}; git commit -qm {name} {name}");
    let (own, mine) = (add("own"), add("mine"));
    let amend = "echo 21 >>a; git commit -q --amend -m amended a";
    let merge = format!(
        "git switch -qc side; {}; git switch -q -; {own}; git merge -q --no-edit side",
        add("side")
    );
    // What the fork does, what the user does, and the branch, its log and the changes afterwards.
    let cases = [
        (&*own, amend, "main\nown\namended\nfirst\n"),
        (&own, "git reset -q HEAD~", "main\nown\nfirst\n"),
        (&merge, amend, "main\nApply the fork f\namended\nfirst\n"),
        (&own, &format!("git switch -qc topic; {mine}"), "topic\nown\nmine\nsecond\nfirst\n"),
        (
            &format!("git stash -q; git switch -qc old HEAD~; {own}"),
            &mine,
            "old\nown\nfirst\nA  mine\n",
        ),
        // Both commit the work that was uncommitted, and the fork has built on it.
        (
            "echo more >>b; git commit -qm more b",
            "git commit -qm dirty b",
            "main\nmore\ndirty\nsecond\nfirst\n",
        ),
    ];
    for (theirs, ours, expected) in cases {
        let world = world();
        in_fork(&world, theirs).ok();
        world.host(ours);
        apply(&world).ok();
        let look = "git fsck --no-dangling; git branch --show-current; git log --format=%s; git status --short own mine side";
        assert_eq!(world.host(look), expected, "{theirs} | {ours}");
    }
}

#[test]
fn pushed_commits_keep_their_names_and_remote_branches_stay_in_the_fork() {
    let world = world();
    let work =
        "git commit -qm pushed b; git init -q --bare /tmp/remote; git remote add origin /tmp/remote
                git push -q origin main; git rev-parse HEAD";
    let pushed = in_fork(&world, work).ok();
    world
        .host("echo 21 >>a; git commit -qm mine a; git update-ref refs/remotes/upstream/main HEAD");
    apply(&world).ok();
    assert_eq!(
        world.host("git rev-parse HEAD^2; git branch -r"),
        format!("{pushed}  upstream/main\n")
    );
    world.boxgate(&["fork", "update"]).ok();
    assert!(in_fork(&world, "git log -1 --format=%s upstream/main").ok() == "mine\n");
}

#[test]
fn a_submodules_commits_keep_the_names_that_its_parent_records() {
    let world = world();
    world.repository("library");
    world.host("git -c protocol.file.allow=always submodule -q add ../library; git commit -qm library library .gitmodules");
    in_fork(&world, "cd library; echo x >x; git add x; git commit -qm inner; cd ..; git commit -qm outer library").ok();
    world.host("cd library; git commit -q --allow-empty -m mine");
    apply(&world).ok();
    world.host("git -C library merge-base --is-ancestor $(git rev-parse HEAD:library) HEAD; test -f library/x");
}

#[test]
fn a_sparse_checkout_stays_sparse() {
    let world = world();
    world.host("mkdir far; echo 1 >far/old; git add far; git commit -qm far far; git switch -qc next
                echo 2 | tee far/old >far/new; git add far; git commit -qm next far; git switch -q -; git sparse-checkout set near");
    in_fork(&world, "true").ok();
    world.host("git merge -q next");
    world.boxgate(&["fork", "update"]).ok();
    assert_eq!(in_fork(&world, "git status --short").ok(), world.host("git status --short"));
}

#[test]
fn an_update_brings_a_history_that_the_project_has_fetched_in_part() {
    let world = world();
    world.repository("other");
    in_fork(&world, "git commit -qm work b").ok();
    world.host(
        "for n in 1 2 3; do git -C ../other commit -q --allow-empty -m $n; done
         git fetch -q --depth 2 ../other main:other",
    );
    world.boxgate(&["fork", "update"]).ok();
    let check = "git fsck --no-dangling; git log --format=%s other";
    assert_eq!(world.host(check), "3\n2\n");
    assert_eq!(in_fork(&world, check).ok(), "3\n2\n");
    apply(&world).ok();
    assert_eq!(world.host(&format!("{check}; git log -1 --format=%s")), "3\n2\nwork\n");
}

#[test]
fn no_fork_is_made_during_a_merge_and_no_apply_removes_a_repository() {
    let world = world();
    world.host("git rev-parse HEAD~ >.git/MERGE_HEAD");
    assert!(in_fork(&world, "true").fails().contains("middle of a merge"));
    world
        .host("git merge --quit; git init -q inner; git -C inner commit -q --allow-empty -m inner");
    in_fork(&world, "rm -r inner/.git/HEAD inner/.git/refs; echo x >x").ok();
    assert!(apply(&world).ok().contains("removes no repository"));
    assert_eq!(world.host("git -C inner log --format=%s; cat x"), "inner\nx\n");
}

#[test]
fn an_undone_apply_waits_again_even_after_an_update() {
    let world = world();
    in_fork(&world, "echo x >x").ok();
    apply(&world).ok();
    world.host("echo 21 >>a");
    world.boxgate(&["fork", "update"]).ok();
    world.boxgate(&["undo", "--yes"]).ok();
    assert!(!world.has("x") && listed(&world)[0]["files"] == serde_json::json!(["x"]));
}

#[test]
fn results_and_databases_that_git_ignores_are_neither_lost_nor_mixed() {
    let world = world();
    world.host("printf 'dist\\nout\\ndev.db*\\n' >>.gitignore; mkdir dist; echo old | tee dist/old >dev.db");
    in_fork(
        &world,
        "mkdir out; echo report | tee out/report >dist/report; echo journal >dev.db-wal",
    )
    .ok();
    world.host("echo mine >dev.db");
    apply(&world).ok();
    assert!(world.has("out/report") && !world.has("dev.db-wal"));
    in_fork(&world, "rm dev.db-wal").ok();
    assert!(world.boxgate(&["fork", "discard"]).fails().contains("--yes"));
    in_fork(&world, "rm dist/report").ok();
    world.boxgate(&["fork", "discard"]).ok();
}
