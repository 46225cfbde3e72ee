//! What a fork has, and what it is safe from.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::*;

#[test]
fn a_fork_is_the_project_as_it_stands_and_neither_side_disturbs_the_other() {
    let world = world();
    world.host("git stash -q -- b; git stash apply -q; echo staged >c; git add c; ln -s a link; mkdir empty");
    let look = "pwd; git status --short; git stash list; git log --oneline; cat link node_modules/dep/lib/*
                find . -name .git -prune -o -name .env -o -printf '%p %y %m %T@\\n' | sort; git diff-files --name-only";
    let (outside, before) = (world.host(look), everything(&world));
    assert_eq!(in_fork(&world, look).ok(), outside);

    let work =
        "echo more | tee -a a node_modules/dep/lib/index.js; chmod 700 node_modules/dep/lib/*
                git commit -qam work; git gc -q; rm b; mv empty moved";
    let said = in_fork(&world, work).stderr;
    assert!(said.contains("Waiting in the fork `f`: 4 changed files and 1 commit."), "{said}");
    assert_eq!(everything(&world), before);

    let look = "git fsck --no-dangling; git log --oneline; git stash show -p; cat a untracked node_modules/dep/lib/*";
    let seen = in_fork(&world, look).ok();
    world.host("echo mine >a; rm -r untracked node_modules; git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now");
    assert_eq!(in_fork(&world, look).ok(), seen);
    assert!(seen.ends_with("more\nnew\ndep\nmore\n"), "{seen}");
}

#[test]
fn a_fork_holds_the_same_stand_ins_and_no_secret() {
    let world = world();
    for path in ["secrets/x.txt", "deploy.key", "target/test.key", "private/notes", "config/real"] {
        world.write(path, SECRET);
    }
    world.write(".env.production", &format!("TOKEN={SECRET}\n"));
    world.write(".boxgateignore", "private\n");
    world.write("target/out", "built\n");
    world.host(&format!(
        "git add -f .env.production; git commit -qm tracked; echo MORE={SECRET}-uncommitted >>.env.production
         ln .env harmless; ln .env node_modules/dep/copy; ln -s config/real .env.local
         git remote add origin https://me:{SECRET}@example.invalid/a; printf {SECRET} >.tmpAb12"
    ));
    let look = "cat .env deploy.key config/real target/out; git remote -v; ls node_modules/dep/lib";
    let seen = in_fork(&world, look).ok();
    assert_eq!(seen, world.in_box(look).ok());
    assert!(seen.starts_with("PORT=1\nAPI_KEY=") && seen.contains("built"), "{seen}");
    in_fork(&world, "find . >/dev/null; echo a >>a; git add -A; git commit -qm all").ok();
    let changed = in_fork(&world, "git show --format= --name-only").ok();
    assert_eq!(changed, ".boxgateignore\n.env.local\na\nb\nuntracked\n");
    let forks = "~/.local/share/boxgate/forks";
    assert_eq!(world.host(&format!("grep -rls {SECRET} {forks}; true")), "");
    assert_ne!(world.host(&format!("grep -rls built {forks}")), "");

    // The rules are the project's, as they are at each start.
    world.write(".boxgateignore", "private\nuntracked\ntarget/out\n");
    world.settings("[workspace]\nreveal = ['deploy.key']");
    assert_eq!(in_fork(&world, "cat untracked deploy.key target/out").ok(), SECRET);
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn reading_a_hidden_file_in_a_fork_is_reported_and_its_turns_can_be_undone() {
    let world = world();
    world.write("deploy.key", SECRET);
    let said = in_fork(&world, "cat README.md deploy.key; false").stderr;
    assert!(said.contains("deploy.key") && !said.contains("README"), "{said}");

    in_fork(&world, "echo kept >kept").ok();
    in_fork(&world, "rm kept a; git commit -qam gone").ok();
    world.boxgate(&["undo", "--fork", "f", "--yes"]).ok();
    assert_eq!(in_fork(&world, "cat kept; git log --format=%s").ok(), "kept\nsecond\nfirst\n");
    assert!(world.boxgate(&["undo", "--yes"]).fails().contains("no turn has changed"));
}

#[test]
fn forks_are_listed_and_discarding_asks_only_if_work_would_be_lost() {
    let world = world();
    assert!(world.boxgate(&["fork", "diff"]).fails().contains("has no fork"));
    assert_eq!(world.boxgate(&["run", "--fork", "../x", "true"]).code, 2);
    let names: Vec<_> = (0..10).map(|number| format!("f{number}")).collect();
    std::thread::scope(|scope| {
        for name in &names {
            let (world, line) =
                (&world, format!("test {name} = f0 || echo {name} >a; chmod 500 node_modules/dep"));
            scope.spawn(move || world.boxgate(&["run", "--fork", name, "--", &line]).ok());
        }
    });
    let all = listed(&world);
    assert_eq!(
        (all.len(), &all[0]["files"], &all[9]["files"]),
        (10, &serde_json::json!([]), &serde_json::json!(["a"]))
    );
    assert!(world.boxgate(&["fork", "diff", "f7"]).ok().ends_with("\n+f7\n"));
    assert!(world.boxgate(&["fork", "discard"]).fails().contains("name one of f0, f1"));

    world.boxgate(&["fork", "discard", "f0"]).ok();
    assert!(world.boxgate(&["fork", "discard", "f1"]).fails().contains("--yes"));
    let mut shell = Shell::of(world.command(World::binary()).args(["run", "--fork", "f1", "bash"]));
    assert_eq!(shell.ok("cat a"), "f1\n");
    assert!(
        world.boxgate(&["fork", "discard", "f1", "--yes"]).fails().contains("a box is running")
    );
    shell.finish();
    names[1..].iter().for_each(|name| _ = world.boxgate(&["fork", "discard", name, "--yes"]).ok());
    assert_eq!(world.host("ls -A ~/.local/share/boxgate/forks; find . -type f -links +1"), "");
}

#[test]
fn a_linked_worktree_and_a_submodule_are_forked_and_applied_with_their_repositories() {
    let mut world = world();
    world.repository("library");
    world.host("git -c protocol.file.allow=always submodule add -q ../library; git commit -qm library; git worktree add -q ../linked");
    let work = "cd library; echo more >>README.md; git commit -qam inner; cd ..; git commit -qm outer library";
    in_fork(&world, work).ok();
    apply(&world).ok();
    assert_eq!(
        world.host("git log -1 --format=%s; git -C library log -1 --format=%s; git status -s"),
        "outer\ninner\n M b\n?? untracked\n"
    );

    let main = std::mem::replace(&mut world.project, world.home.join("linked"));
    in_fork(&world, "echo linked >>a; git commit -qam linked; git update-ref refs/heads/main HEAD")
        .ok();
    assert_eq!(world.host("git log -1 --format=%s"), "library\n");
    assert!(apply(&world).ok().contains("`main` is named `main-f`"));
    assert_eq!(world.host("git log -1 --format=%s; git status -s"), "linked\n");
    assert_eq!(world.host_in(&main, "git log -1 --format=%s"), "outer\n");
}

#[test]
fn a_checkout_on_the_host_never_gives_a_mix_of_two_commits() {
    let world = world();
    world.host(
        "git commit -qam clean; mkdir many
         for it in one two; do git checkout -qb $it; for n in $(seq 300); do echo $it >many/$n; done; git add many; git commit -qm $it; done",
    );
    let look = "git status --short --untracked-files=no";
    for round in 0..3 {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                world.host("for n in 1 2 3; do git checkout -q one; git checkout -q two; done")
            });
            let ran = world.boxgate(&["run", "--fork", &format!("f{round}"), "--", look]);
            let says_why =
                ["git is at work", "changed while"].iter().any(|it| ran.stderr.contains(it));
            assert!(ran.stdout.is_empty() && (ran.code == 0 || says_why), "{ran:?}");
        });
    }
    world.host("touch .git/index.lock");
    assert!(in_fork(&world, look).fails().contains("git is at work"));
    world.host("rm .git/index.lock");
    assert_eq!(in_fork(&world, look).ok(), "");

    // A commit holds that lock while its hooks run.
    let hook = format!("env -u GIT_INDEX_FILE {} run --fork hook true", World::binary().display());
    world.host(&format!(
        "echo '{hook}' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; echo more >>a; git commit -qam more"
    ));
}

#[test]
fn a_large_file_that_is_rewritten_as_it_grows_is_never_copied_torn() {
    let world = world();
    world.host("head -c 50000000 /dev/zero >data.log");
    let is_made = AtomicBool::new(false);
    let ran = std::thread::scope(|scope| {
        scope.spawn(|| {
            let file = File::options().write(true).open(world.project.join("data.log")).unwrap();
            for count in (1_u64..).take_while(|_| !is_made.load(Ordering::Relaxed)) {
                for at in [0, 49_000_000, 50_000_000 + 8 * count] {
                    file.write_all_at(&count.to_ne_bytes(), at).unwrap();
                }
                std::thread::sleep(Duration::from_micros(200));
            }
        });
        let ran = in_fork(&world, "for at in 0 49000000; do od -An -tu8 -N8 -j$at data.log; done");
        is_made.store(true, Ordering::Relaxed);
        ran
    });
    let counts: Vec<i64> = ran.stdout.split_whitespace().map(|it| it.parse().unwrap()).collect();
    match counts[..] {
        [first, last] => assert!((first - last).abs() <= 1, "{ran:?}"),
        _ => assert!(ran.fails().contains("data.log changed while")),
    }
}

#[test]
fn a_growing_log_and_a_sparse_file_are_forked() {
    let world = world();
    world.host("yes | head -c 20000000 >dev.log; truncate -s 20G disk.log; echo end >>disk.log");
    let is_made = AtomicBool::new(false);
    let ran = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut log = File::options().append(true).open(world.project.join("dev.log")).unwrap();
            while !is_made.load(Ordering::Relaxed) {
                log.write_all(b"y\n").unwrap();
                std::thread::sleep(Duration::from_micros(200));
            }
        });
        let ran = in_fork(&world, "head -c 20000000 dev.log | uniq -c; tail -c 4 disk.log");
        is_made.store(true, Ordering::Relaxed);
        ran
    });
    assert_eq!(ran.ok(), "10000000 y\nend\n");
    let fork = &listed(&world)[0];
    assert!(fork["bytes"].as_u64().unwrap() < 40_000_000 && fork["files"] == serde_json::json!([]));
}
