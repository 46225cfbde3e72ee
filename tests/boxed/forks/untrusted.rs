//! All in a fork is the box's to write, and none of it may make the host do anything.

use super::*;

#[test]
fn no_hook_config_repository_or_escaping_link_comes_across() {
    let world = world();
    world.write(".vscode/tasks.json", "{}");
    world.write("deploy.key", SECRET);
    world.host("git config core.hooksPath tools/hooks");
    let ran = world.home.join("ran");
    let work = format!(
        r#"echo fine >fine; git add fine; git commit -qm fine; ln -s fine inside
           printf '#!/bin/sh\ntouch {ran}\n' >/tmp/evil; chmod +x /tmp/evil; cp /tmp/evil .git/evil
           for it in pre-commit reference-transaction post-index-change; do cp /tmp/evil .git/hooks/$it; done
           mkdir -p tools/hooks bare/objects bare/refs sub; cp /tmp/evil tools/hooks/pre-commit
           git replace HEAD HEAD~; git config core.fsmonitor .git/evil; git config diff.external .git/evil
           echo 'ref: refs/heads/x' >bare/HEAD; cp .git/config bare; echo 'gitdir: ../bare' >sub/.git
           ln -s /etc/passwd absolute; ln -s ../.gitconfig up; ln -s .git/hooks into-git
           echo evil >.vscode/tasks.json; echo evil >deploy.key; cp .env copied; rm .env"#,
        ran = ran.display()
    );
    in_fork(&world, &work).ok();
    let before = world.host("cat .git/config .env deploy.key .vscode/*; ls .git/hooks");
    world.boxgate(&["fork", "diff"]).ok();
    world.boxgate(&["fork", "update"]).ok();
    let said = apply(&world).ok();
    assert_eq!(world.host("cat .git/config .env deploy.key .vscode/*; ls .git/hooks"), before);
    let new = world.host(
        "git status --short -uall; git for-each-ref --format='%(refname)'; git log -1 --format=%s",
    );
    assert_eq!(
        new,
        " M b\n?? .vscode/tasks.json\n?? deploy.key\n?? inside\n?? untracked\nrefs/heads/main\nfine\n"
    );
    assert!(!ran.exists() && !world.has("sub/.git") && !world.has(".git/evil"));
    for name in [
        "absolute",
        "up",
        "into-git",
        "bare",
        "tools/hooks/pre-commit",
        ".vscode/tasks.json",
        "deploy.key",
        "copied",
        ".env",
    ] {
        assert!(said.contains(&format!("`{name}`")), "{name}: {said}");
    }
    assert!(world.boxgate(&["fork", "discard"]).fails().contains("--yes"));
}

#[test]
fn a_forged_or_foreign_object_stops_the_apply() {
    let other =
        "cd ../other; echo private >file; git add file; git commit -qm private; git rev-parse HEAD";
    let forge = "echo x >x; git add x; git commit -qm x; file() { git rev-parse $1 | sed 's,^..,.git/objects/&/,'; }
                 cp -f $(file HEAD:a) $(file HEAD:x)";
    let climb = "tree=$(printf '100644 .git\\0' | cat - <(printf $(git rev-parse HEAD:a | sed 's/../\\\\x&/g')) | git hash-object -t tree --literally -w --stdin)
                 git update-ref refs/heads/evil $(git commit-tree -m evil $tree)";
    for case in 0..4 {
        let world = world();
        let objects = world.repository("other").join(".git/objects");
        let commit = world.host(other);
        let borrow = format!(
            "echo {} >.git/objects/info/alternates; echo {} >.git/refs/heads/main",
            objects.display(),
            commit.trim()
        );
        let link = format!("ln -sf {} .git/packed-refs", world.project.join(".env").display());
        in_fork(&world, [forge, climb, &borrow, &link][case]).ok();
        let (before, refused) = (everything(&world), apply(&world));
        assert!(
            refused.code == 1 && refused.stderr.contains("cannot read the fork's"),
            "{case}: {refused:?}"
        );
        assert!(everything(&world) == before && !refused.stderr.contains(SECRET), "{case}");
        world.boxgate(&["fork", "discard", "--yes"]).ok();
    }
}

#[test]
fn the_hosts_git_never_runs_in_a_fork() {
    let mut world = world();
    let (git, log) = (world.host("command -v git"), world.home.join("git.log"));
    world.script(
        "../spy/git",
        &format!(
            "#!/bin/sh\necho \"$(pwd) $* $(env | grep ^GIT_)\" 2>/dev/null >>{}\nexec {} \"$@\"",
            log.display(),
            git.trim()
        ),
    );
    world.put_on_path(&world.home.join("spy"));
    in_fork(
        &world,
        "mkdir -p x/node_modules; touch x/node_modules/a a.log; git commit -qam work; git branch b",
    )
    .ok();
    in_fork(&world, "git branch -qD b; rm -r a.log x").ok();
    world.host("git commit -q --allow-empty -m mine");
    for command in [&["fork", "diff"][..], &["fork", "update"], &["fork", "apply", "--yes"]] {
        world.boxgate(command).ok();
    }
    let log = world.read(log);
    assert!(log.contains("/f/scratch/") && !log.contains("/f/files"), "{log}");
}

#[test]
fn contents_that_only_a_commit_or_the_index_has_are_shown() {
    let world = world();
    let work =
        "echo committed >>a; git commit -qm harmless a; echo staged >>a; git add a; seq 20 >a
                echo plain >c; git add c; git commit -qm plain c; printf 'latin \\351\\n' >d";
    in_fork(&world, work).ok();
    let patch = world.boxgate(&["fork", "diff"]).ok();
    assert!(patch.contains("#   +committed") && patch.contains("#   +staged"), "{patch}");
    assert!(patch.contains("\n+plain") && !patch.contains("#   +plain"), "{patch}");

    let work = "git commit -qam all; echo between >>c; git commit -qam one; echo plain >c; git commit -qam two
        for it in $(seq 60); do echo on$it >e; git add e; git branch b$it $(git commit-tree -p @ -m e $(git write-tree)); done
        git rm -qf e; echo stashed >e; git stash -qu";
    in_fork(&world, work).ok();
    let patch = world.boxgate(&["fork", "diff"]).ok();
    for line in (1..=60).map(|it| format!("on{it}")).chain(["between".into(), "stashed".into()]) {
        assert!(patch.contains(&format!("#   +{line}\n")), "{line}: {patch}");
    }
    world.write("../patch", &patch);
    world.host("git apply --check ../patch");
}

#[test]
fn a_fork_cannot_cut_history_short_name_tables_or_chain_links() {
    let world = world();
    world.host("ln -s .. mine");
    let work = "git commit -qm own b; git rev-parse HEAD >.git/shallow
                mkdir x; ln -s .. x/up; ln -s x/up/.. chained; ln -s mine/other through";
    in_fork(&world, work).ok();
    apply(&world).ok();
    assert_eq!(
        world.host("git log --format=%s; find . -type l | sort"),
        "own\nsecond\nfirst\n./mine\n./x/up\n"
    );

    in_fork(
        &world,
        "mkdir .git/reftable; echo ../../../other >.git/reftable/tables.list; echo kept >kept",
    )
    .ok();
    assert!(apply(&world).fails().contains("names a table"));
    assert!(world.boxgate(&["fork", "diff"]).ok().contains("+kept"));
}
