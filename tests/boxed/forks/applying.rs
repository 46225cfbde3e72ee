//! Merging a fork's work with what the user has done meanwhile.

use super::*;

const LOG: &str = "git log --format=%s --topo-order; git status --short";

#[test]
fn commits_and_changes_merge_with_the_users_and_an_apply_can_be_undone() {
    let world = world();
    let work = "sed -i 1s/1/one/ a; git commit -qm one a; echo fork >>untracked; echo new >staged; git add staged; echo f >run.log";
    in_fork(&world, work).ok();
    world.host("git mv a moved; sed -i 20s/20/twenty/ moved; git commit -qm twenty a moved; sed -i '1i mine' untracked; echo m >run.log");
    let before = world.host(LOG);
    assert!(world.boxgate(&["fork", "apply"]).fails().contains("--yes"));
    let said = apply(&world).ok();
    assert!(said.contains("you have changed it too: `run.log`"), "{said}");
    let after = "one\ntwenty\nsecond\nfirst\n M b\nA  staged\n?? untracked\n";
    assert_eq!(world.host(&format!("git fsck --no-dangling; {LOG}")), after);
    assert_eq!(
        world.host("sed -n '1p;20p' moved; cat untracked run.log"),
        "one\ntwenty\nmine\nnew\nfork\nm\n"
    );
    assert_eq!(listed(&world)[0]["files"], serde_json::json!(["run.log"]));

    world.boxgate(&["undo", "--yes"]).ok();
    assert_eq!((world.host(LOG), &listed(&world)[0]["commits"]), (before, &1.into()));
    apply(&world).ok();
    // The fork goes on, and only its newer work arrives.
    in_fork(&world, "sed -i 2s/2/two/ a; git commit -qm two a").ok();
    apply(&world).ok();
    assert_eq!(world.host(LOG), format!("two\n{after}"));
    assert_eq!(world.host("head -2 moved"), "one\ntwo\n");
}

#[test]
fn a_conflict_changes_nothing_and_is_resolved_in_the_fork() {
    for commit in ["true", "git commit -qm change a"] {
        let world = world();
        in_fork(&world, &format!("echo theirs >>a; echo also >c; {commit}")).ok();
        world.host(&format!("echo mine >>a; echo newer >README.md; {commit}"));
        let (before, refused) = (everything(&world), apply(&world));
        assert!(refused.code == 1 && refused.stderr.contains("both changed `a`"), "{refused:?}");
        assert_eq!(everything(&world), before);

        let updated = world.boxgate(&["fork", "update"]);
        assert!(updated.code == 1 && updated.stdout.contains("markers in `a`"), "{updated:?}");
        let seen = in_fork(&world, "cat README.md; tail -5 a").ok();
        assert_eq!(seen, "newer\n<<<<<<< fork\ntheirs\n=======\nmine\n>>>>>>> project\n");
        assert!(apply(&world).fails().contains("conflict markers in a"));
        assert_eq!(everything(&world), before);

        in_fork(&world, "sed -i '/^[<=>]/d' a").ok();
        if commit != "true" {
            assert!(apply(&world).fails().contains("middle of a merge"));
            in_fork(&world, "git merge --quit; git reset -q").ok();
            assert!(apply(&world).fails().contains("has not finished its merge"));
            let mine = world.host("git rev-parse HEAD");
            in_fork(
                &world,
                &format!("echo {} >.git/MERGE_HEAD; git add a; git commit -qm merged", mine.trim()),
            )
            .ok();
        }
        apply(&world).ok();
        assert_eq!(world.host("tail -2 a; cat c README.md"), "theirs\nmine\nalso\nnewer\n");
        assert_eq!(
            world.host("git log --format=%s").lines().count(),
            if commit == "true" { 2 } else { 5 }
        );
    }
}

#[test]
fn commits_are_signed_on_the_host_if_the_user_signs() {
    let world = world();
    world.host(
        "ssh-keygen -qt ed25519 -N '' -f ~/key; echo \"test@example.invalid $(cat ~/key.pub)\" >~/signers
         for it in 'commit.gpgSign true' 'gpg.format ssh' 'user.signingKey ~/key' 'gpg.ssh.allowedSignersFile ~/signers'; do
           git config --global $it; done",
    );
    let work = "git commit -qam one --author 'Agent <agent@example.invalid>' --date '@1000 +0100'; git tag -am tagged v1
                git switch -qc topic; git commit -q --allow-empty -m two -m body";
    in_fork(&world, work).ok();
    world.host("mv ~/key ~/away");
    let before = everything(&world);
    assert!(apply(&world).fails().contains("cannot sign"));
    assert_eq!(everything(&world), before);
    world.host("mv ~/away ~/key");
    assert!(apply(&world).ok().contains("2 commits, signed"));
    let log = world
        .host("git log -3 --format='%G? %s %b%d'; git log -1 --format='%an %ad' --date=raw main");
    assert_eq!(
        log,
        "G two body\n (HEAD -> topic)\nG one  (tag: v1, main)\nN second \nAgent 1000 +0100\n"
    );
}

#[test]
fn the_patch_is_what_an_apply_does() {
    let world = world();
    let work = "mv a 'moved \"a\"'; printf '\\0\\1' >binary; printf 'no end' >>b; chmod +x b; ln -s b link; rm untracked; mkdir -p x/y; echo é >x/y/é";
    in_fork(&world, work).ok();
    world.write("../patch", &world.boxgate(&["fork", "diff"]).ok());
    world.host("cp -a . ../twin; cd ../twin; git apply ../patch");
    apply(&world).ok();
    assert_eq!(world.host("diff -r --no-dereference -x .git . ../twin; test -x ../twin/b"), "");
    assert_eq!(world.boxgate(&["fork", "diff"]).ok(), "");
}

#[test]
fn a_project_without_git_is_merged_too_and_gets_the_forks_new_repository() {
    let world = world();
    world.host("rm -rf .git; head -c 5000000 /dev/urandom >large");
    in_fork(
        &world,
        "sed -i 1s/1/one/ a; echo more >>large; git init -q; git add a; git commit -qm begin",
    )
    .ok();
    world.host("echo 21 >>a");
    apply(&world).ok();
    assert_eq!(world.host("git fsck --no-dangling; git log --format=%s; git diff --stat=20 | tail -1; head -1 a; tail -c 5 large"), "begin\n 1 file changed, 1 insertion(+)\none\nmore\n");
    in_fork(&world, "git commit -q --allow-empty -m again; echo again >>large").ok();
    world.host("echo mine >>large");
    assert!(apply(&world).fails().contains("both changed `large`"));
}

#[test]
fn other_formats_of_repository_work() {
    for options in ["--object-format=sha256", "--ref-format=reftable"] {
        let world = World::new();
        // Older versions of git lack the second.
        if world.host(&format!("rm -rf .git; git init -q {options} 2>/dev/null || echo old"))
            == "old\n"
        {
            continue;
        }
        world.host("git add -A; git commit -qm first; git update-index --index-version 4");
        in_fork(
            &world,
            "git diff --quiet; echo a >a; git add a; git commit -qm a; git branch other",
        )
        .ok();
        world.host("git commit -q --allow-empty -m mine");
        apply(&world).ok();
        let state = world.host("git fsck --no-dangling; git status --short; git log -1 --format=%s other; git rev-list --count HEAD; cat a");
        assert_eq!(state, "a\n4\na\n", "{options}");
    }
}

#[test]
fn forks_that_are_applied_at_once_all_arrive() {
    let (world, lines) = (world(), [2, 8, 14, 20]);
    for line in lines {
        let work = format!("sed -i {line}s/$/x/ a; git commit -qm {line} a");
        world.boxgate(&["run", "--fork", &format!("f{line}"), &work]).ok();
    }
    std::thread::scope(|scope| {
        for line in lines {
            let world = &world;
            scope.spawn(move || {
                world.boxgate(&["fork", "apply", &format!("f{line}"), "--yes"]).ok()
            });
        }
    });
    assert_eq!(world.host("git show @:a | grep x; git diff a"), "2x\n8x\n14x\n20x\n");
}

#[test]
fn a_change_that_keeps_a_large_files_size_and_time_is_a_change() {
    let world = world();
    let set = |byte: &str| {
        format!("printf {byte} | dd of=large conv=notrunc status=none; touch -d 2001-02-03 large")
    };
    world.host(&format!("yes | head -c 5000000 >large; {}", set("a")));
    in_fork(&world, &set("a")).ok();
    assert_eq!(listed(&world)[0]["files"], serde_json::json!([]));
    for byte in ["b", "c"] {
        in_fork(&world, &set(byte)).ok();
        apply(&world).ok();
        assert_eq!(world.host("head -c 1 large"), byte);
        assert_eq!(listed(&world)[0]["files"], serde_json::json!([]));
    }
    in_fork(&world, "echo more >>large").ok();
    apply(&world).ok();
    world.boxgate(&["undo", "--yes"]).ok();
    apply(&world).ok();
    world.host(&set("c"));
    world.boxgate(&["fork", "update"]).ok();
    world.host(&set("d"));
    world.boxgate(&["fork", "update"]).ok();
    assert_eq!(in_fork(&world, &format!("head -c 1 large; {}", set("e"))).ok(), "d");
    world.host(&set("f"));
    assert_eq!(apply(&world).code, 1);
    assert_eq!(world.host("head -c 1 large"), "f");
}

#[test]
fn committed_folders_that_look_like_dependencies_arrive_with_their_files() {
    for version in [2, 4] {
        let world = world();
        let work = format!(
            "git update-index --index-version {version}; mkdir -p fx/node_modules/a fx/env
             echo a >fx/node_modules/a/index.js; touch fx/env/pyvenv.cfg; git add -f fx; git commit -qm fixtures"
        );
        in_fork(&world, &work).ok();
        apply(&world).ok();
        assert_eq!(world.host("git status -s fx; cat fx/node_modules/a/* fx/env/*"), "a\n");
    }
}
