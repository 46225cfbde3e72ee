//! Dependency and build folders: a fork has the project's very files, until one side changes them.

use super::*;

fn is_captured(world: &World) -> Option<()> {
    world
        .host("ls ~/.local/share/boxgate/forks/*/f")
        .lines()
        .all(|it| it != "uncaptured")
        .then_some(())
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn no_way_of_changing_a_borrowed_file_reaches_the_project() {
    let world = world();
    world.host("cd node_modules; mkdir empty; for it in 1 2 3 4 5 6 7 8; do echo $it >$it; done; ln 8 9; head -c 9000000 /dev/zero >large");
    let before = everything(&world);
    let work = "cd node_modules; echo x >>1; truncate -s 0 2; chmod 600 3; touch -h 4; ln 5 ../five; echo x >../five
        exec 3<6; rm 6; (echo x >/proc/self/fd/3 || chmod 0 /proc/self/fd/3 || true) 2>/dev/null; mv 7 ../seven; echo x >>../seven
        cat 8 9 >/dev/null; echo x >>8; rmdir empty; mv dep ../moved
        for it in ../.git/objects/??/*; do touch -c $it; chmod u+w $it; echo >>$it; done; cat 1 ../seven";
    assert_eq!(in_fork(&world, work).ok(), "1\nx\n7\nx\n");
    assert_eq!(everything(&world), before);
    assert_eq!(in_fork(&world, "ls -A moved/lib; cat moved/lib/*").ok(), "index.js\ndep\n");
    eventually("the snapshot is whole", || is_captured(&world));
    assert!(listed(&world)[0]["bytes"].as_u64().unwrap() < 4_000_000);
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_hosts_later_builds_and_installs_never_pass_for_the_forks() {
    let world = world();
    world.host(
        "mkdir target; echo old | tee target/rewritten target/replaced >node_modules/dep/patched",
    );
    let mut shell = Shell::of(world.command(World::binary()).args(["run", "--fork", "f", "bash"]));
    assert_eq!(shell.ok("cat target/*"), "old\nold\n");
    eventually("the snapshot is whole", || is_captured(&world));
    world.host(&format!(
        "rm -r target/replaced node_modules/dep/lib; echo {SECRET} >target/.env
         echo new | tee target/rewritten target/replaced target/added >node_modules/dep/patched"
    ));
    // Output that the host has written over is gone, so a build makes it again.
    assert_eq!(
        shell.ok("cat target/rewritten 2>/dev/null; ls -A target; cat target/*"),
        "replaced\nold\n"
    );
    let look =
        "cat node_modules/dep/lib/* node_modules/dep/{patched,private,linked} 2>/dev/null; echo $?";
    assert_eq!(shell.ok(look), "dep\n1\n");
    assert!(shell.ok("cat node_modules/dep/patched 2>&1; true").contains("Permission denied"));

    // An update brings the new version, and nothing that is hidden.
    world.host(&format!("echo {SECRET} >node_modules/dep/private; echo private >.boxgateignore; ln .env node_modules/dep/linked"));
    shell.ok("cd node_modules/dep; touch private linked; chmod 0 private linked; cd -");
    world.boxgate(&["fork", "update"]).ok();
    assert_eq!(shell.ok(look), "dep\nnew\n0\n");
    shell.finish();
    assert!(shell.last_words().contains("has rewritten files in `node_modules`"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_fork_that_loses_the_view_stops_sharing_files() {
    let mut world = world();
    in_fork(&world, "echo work >a").ok();
    world.use_view("mounts");
    let before = everything(&world);
    let work = "echo x >>node_modules/dep/lib/index.js; chmod -R u+w .git/objects; cat a node_modules/dep/lib/*";
    assert_eq!(in_fork(&world, work).ok(), "work\ndep\nx\n");
    assert_eq!(everything(&world), before);
}

const FORK: &str = "~/.local/share/boxgate/forks/*/f";

/// A new fork, as it would be if its background process had been killed at once.
fn fork_without_snapshot(world: &World) {
    in_fork(world, "true").ok();
    eventually("the snapshot is whole", || is_captured(world));
    world.host(&format!("cd {FORK}; rm snapshot/*; touch uncaptured"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn packages_take_directories_only_where_the_box_looks_and_outlast_the_hosts() {
    let world = world();
    world.host(
        "cd node_modules; for it in $(seq 200); do mkdir -p p/$it/lib p/$it/empty; echo $it >p/$it/lib/a; done
         ln -s lib/a p/1/link; chmod 750 p/2 p/2/lib/a; touch -d 2001-02-03 p/3; touch -d '9 years' p/4/lib/a",
    );
    let look = "find node_modules -printf '%p %y %m %l %Ts\\n' | sort; cat node_modules/p/*/lib/a";
    let outside = world.host(look);
    in_fork(&world, "cat node_modules/p/7/lib/a").ok();
    eventually("the snapshot is whole", || is_captured(&world));
    let count = world.host(&format!("find {FORK} -type d -name lib | wc -l"));
    assert_eq!(count, "1\n");
    world.host("rm -r node_modules");
    assert_eq!(in_fork(&world, look).ok(), outside);
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn packages_that_change_before_the_snapshot_has_them_go_as_a_whole() {
    for change in [
        "rm -r node_modules/dep/lib",
        "rm node_modules/dep/lib/index.js",
        "cd node_modules; mv dep ../../old; cp -a ../../old dep",
        "rm -r node_modules",
        "rm -r node_modules/dep; mkdir node_modules/.cache",
    ] {
        let world = world();
        world.write("node_modules/other/index.js", "other\n");
        world.write("web/node_modules/third/index.js", "third\n");
        fork_without_snapshot(&world);
        world.host(change);
        let ran = in_fork(&world, "cat node_modules/dep/lib/index.js");
        assert!(ran.code != 0 && ran.stderr.contains("has no `node_modules`"), "{ran:?}");
        eventually("the snapshot is whole", || is_captured(&world));
        let install = "test ! -e node_modules; mkdir node_modules; echo own >node_modules/own";
        in_fork(&world, install).ok();
        assert_eq!(in_fork(&world, "cat node_modules/* web/node_modules/*/*").ok(), "own\nthird\n");
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_user_is_told_of_results_that_the_hosts_build_has_cost_the_fork() {
    for (change, is_early) in [("echo new >dist/one", false), ("rm dist/one", true)] {
        let world = World::with_view("filtered");
        world.host("echo dist >.gitignore; mkdir dist; echo old | tee dist/one >dist/two");
        if is_early {
            fork_without_snapshot(&world);
        } else {
            assert!(!in_fork(&world, "cat dist/*").stderr.contains("may lack"));
        }
        world.host(change);
        let ran = in_fork(&world, "cat dist/*");
        assert!(ran.stderr.contains("changed `dist`, so the fork may lack"), "{}", ran.stderr);
        assert_eq!(ran.stdout, "old\n");
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn running_a_program_on_the_host_costs_a_fork_no_package() {
    let world = world();
    world.write(".venv/pyvenv.cfg", "");
    world.write(".venv/lib/site-packages/dep/__init__.py", "print('dep')\n");
    in_fork(&world, "true").ok();
    eventually("the snapshot is whole", || is_captured(&world));
    let line = "PYTHONPATH=.venv/lib/site-packages python3 -c 'import dep'";
    let outside = world.host(&format!("mkdir node_modules/.cache; {line}"));
    assert!(world.host("ls .venv/lib/site-packages/dep").contains("__pycache__"));
    let inside = in_fork(&world, &format!("{line}; cat node_modules/dep/lib/*"));
    assert_eq!(inside.ok(), outside + "dep\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn an_open_file_never_gives_what_the_host_has_written_since() {
    let world = world();
    world.host(
        "cd node_modules; echo old | tee grown emptied replaced; mkdir deep; echo old >deep/unseen",
    );
    let mut shell = Shell::of(world.command(World::binary()).args(["run", "--fork", "f", "bash"]));
    shell.ok("exec 3<node_modules/grown 4<node_modules/emptied 5<node_modules/replaced");
    eventually("the snapshot is whole", || is_captured(&world));
    world.host(
        "cd node_modules; rm replaced; echo newer | tee grown replaced deep/unseen; : >emptied",
    );
    let read = "for it in 3 4 5; do python3 -c \"import os; os.write(1, os.read($it, 9))\" 2>/dev/null || echo failed; done";
    assert_eq!(shell.ok(read), "failed\nfailed\nold\n");
    world.boxgate(&["fork", "update"]).ok();
    assert_eq!(shell.ok("cat node_modules/{grown,deep/unseen}"), "newer\nnewer\n");
}

#[test]
fn discarding_asks_about_a_changed_package_and_not_about_a_cache() {
    let world = world();
    world.write("target/CACHEDIR.TAG", "");
    in_fork(&world, "mkdir node_modules/.cache; touch node_modules/.cache/a target/b; cat node_modules/dep/lib/*").ok();
    world.boxgate(&["fork", "discard"]).ok();

    in_fork(&world, "echo patched >>node_modules/dep/lib/index.js").ok();
    let refused = world.boxgate(&["fork", "discard"]);
    assert!(refused.code != 0 && refused.stderr.contains("--yes"), "{refused:?}");
    assert_eq!(in_fork(&world, "cat node_modules/dep/lib/*").ok(), "dep\npatched\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn undo_in_a_fork_treats_borrowed_folders_as_it_does_in_the_project() {
    for work in [
        "mv node_modules/dep vendored; mv build/a kept",
        "mv build other; git gc -q --prune=now",
        "echo new >>build/a/b/c; chmod 600 build/a/d; touch build/e",
        "rm -r build node_modules",
    ] {
        let world = world();
        world.host(
            "echo build >>.gitignore; mkdir -p build/a/b; echo old | tee build/a/b/c >build/a/d",
        );
        let look = "find . -name .git -prune -o ! -name .env -printf '%p %y %m\\n' | sort; grep -r . build | sort";
        let before = everything(&world);
        in_fork(&world, work).ok();
        world.boxgate(&["undo", "--fork", "f", "--yes"]).ok();
        let forked = in_fork(&world, &format!("git fsck 2>/dev/null >&2; {look}")).ok();
        assert_eq!(everything(&world), before, "{work}");
        world.in_box(work).ok();
        world.boxgate(&["undo", "--yes"]).ok();
        assert_eq!(forked, world.host(look), "{work}");
    }
}

#[test]
fn a_file_that_leaves_a_build_folder_is_the_forks_own() {
    for work in [
        "mv dist kept; mkdir dist",
        "mkdir kept; mv dist/a kept/a",
        "mkdir kept; ln dist/a kept/a",
        "mv dist/deep kept",
    ] {
        let world = world();
        world
            .host("echo dist >>.gitignore; mkdir -p dist/deep; echo old | tee dist/a >dist/deep/a");
        // `mv` would hide a failed call by copying.
        in_fork(
            &world,
            &format!(
                "mv() {{ python3 -c 'import os, sys; os.rename(*sys.argv[1:])' $@; }}; {work}"
            ),
        )
        .ok();
        world.host("echo new | tee dist/a >dist/deep/a");
        assert_eq!(in_fork(&world, "cat kept/a").ok(), "old\n", "{work}");
        apply(&world).ok();
        assert_eq!(world.host("cat kept/a dist/a"), "old\nnew\n", "{work}");
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_package_that_the_host_has_rewritten_with_an_old_time_is_noticed() {
    let world = world();
    world.host(
        "echo vendor >>.gitignore; echo new >../new; touch -d 2001-02-03 ../new; mkdir -p vendor/unseen
         echo old | tee node_modules/a vendor/a vendor/b >vendor/unseen/a",
    );
    let read = "cat node_modules/a vendor/a vendor/b";
    assert_eq!(in_fork(&world, read).ok(), "old\nold\nold\n");
    eventually("the snapshot is whole", || is_captured(&world));
    world.host("for it in node_modules vendor vendor/unseen; do cp -p ../new $it/a; done");
    let ran = in_fork(&world, read);
    assert!(ran.stderr.contains("has rewritten files in `vendor`"), "{}", ran.stderr);
    assert_eq!((ran.code, &*ran.stdout), (1, "old\n"));
    world.boxgate(&["fork", "update"]).ok();
    assert_eq!(in_fork(&world, &format!("{read} vendor/unseen/a")).ok(), "new\nnew\nold\nnew\n");
}

#[test]
fn discarding_asks_about_vendored_packages_and_checkouts() {
    let world = world();
    world.host(
        "printf 'deps\nvendor\n' >>.gitignore; mkdir -p deps/lib target/lib; echo old | tee deps/lib/a >target/lib/a
         cd target/lib; git init -q; git add a; git commit -qm first",
    );
    in_fork(&world, "cat deps/lib/a; git -C target/lib status; touch target/out").ok();
    world.boxgate(&["fork", "discard"]).ok();
    for work in [
        "echo new >deps/lib/a",
        "mkdir vendor; echo new >vendor/a",
        "echo new >target/lib/a",
        "git -C target/lib commit -q --allow-empty -m second",
    ] {
        in_fork(&world, work).ok();
        assert!(world.boxgate(&["fork", "discard"]).fails().contains("files of its own"), "{work}");
        world.boxgate(&["fork", "discard", "--yes"]).ok();
    }
}
