//! Dependency and build folders: a fork has the project's very files, until one side changes them.

use super::*;

fn is_filled(world: &World) -> Option<()> {
    world
        .host("ls ~/.local/share/boxgate/forks/*/f")
        .lines()
        .all(|it| it != "unfilled")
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
    eventually("the folders are filled", || is_filled(&world));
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
    eventually("the folders are filled", || is_filled(&world));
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
    assert_eq!(shell.ok(look), "dep\nnew\n1\n");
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
