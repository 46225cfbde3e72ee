//! Which view a box gets, and how it gets the filtered one where only bubblewrap may mount.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use crate::support::*;
use crate::workspace::with_restricted_bubblewrap;

const CHOOSE_MOUNTS: &str = "workspace.view = \"mounts\"";
const DEFAULT_VIEW: &str = "workspace.view = \"auto\"";
const DENIED_FUSERMOUNT: &str =
    "#!/bin/sh\n[ $1 = -u ] || echo 'mount failed: Permission denied' >&2; exit 1";

/// boxgate, for a user who cannot open /dev/fuse.
fn without_fuse(world: &World) -> Command {
    if !can_open_fuse() {
        return world.command(World::binary());
    }
    let mut command = world.command("bwrap");
    command.args(["--bind", "/", "/", "--dev", "/dev"]).arg(World::binary());
    command
}

#[test]
fn without_fuse_the_default_is_refused_and_only_the_user_can_choose_mounts() {
    let world = World::with_view("auto");
    world.write(".env", SECRET);
    let is_refusal = |said: &str| {
        ["cannot open /dev/fuse", "mode 0666", CHOOSE_MOUNTS].iter().all(|it| said.contains(it))
    };
    for (users, projects) in [("auto", ""), ("filtered", ""), ("auto", CHOOSE_MOUNTS)] {
        world.settings(&format!("backend = \"bubblewrap\"\nworkspace.view = \"{users}\""));
        world.write(".boxgate/project.toml", projects);
        let said = Ran::of(without_fuse(&world).args(["run", "touch", "ran"])).fails();
        assert!(is_refusal(&said) && !world.has("ran"), "{said}");
    }

    let doctor = Ran::of(without_fuse(&world).arg("doctor"));
    let after = |row| doctor.stdout.split_once(row).map_or("", |(_, rest)| rest);
    assert!(doctor.code == 1 && is_refusal(after("FAILED  A working box")), "{doctor:?}");
    // Some systems let no bubblewrap run inside the one that hides the device.
    assert!(is_refusal(after("FAILED  View")) || doctor.stdout.contains("FAILED  Back end"));

    world.settings(CHOOSE_MOUNTS);
    assert_eq!(world.in_box("cat .env README.md").ok(), "about project\n");
}

#[test]
fn without_the_view_the_refusal_offers_a_fork_which_needs_none() {
    let (plain, denied) = (World::with_view("auto"), restricted());
    denied.script("../restricted/fusermount3", DENIED_FUSERMOUNT);
    plain.settings(&format!("backend = \"bubblewrap\"\n{DEFAULT_VIEW}"));
    let commands: [&dyn Fn() -> Command; 2] =
        [&|| without_fuse(&plain), &|| denied.command(World::binary())];
    for (world, command) in [&plain, &denied].into_iter().zip(commands) {
        world.write("deploy.key", SECRET);
        world.write("node_modules/dep", "dep\n");
        assert!(Ran::of(command().args(["run", "true"])).fails().contains("add `--fork NAME`"));
        let line = "cat deploy.key README.md node_modules/dep; echo work | tee -a README.md >>node_modules/dep";
        let ran = Ran::of(command().args(["run", "--fork", "f", line]));
        // Some systems let no bubblewrap run inside the one that hides the device.
        if !(std::ptr::eq(world, &plain) && can_open_fuse() && ran.stderr.contains("bwrap:")) {
            assert_eq!(ran.ok(), "about project\ndep\n");
            Ran::of(command().args(["fork", "apply", "--yes"])).ok();
            assert_eq!(world.host("cat README.md node_modules/dep"), "about project\nwork\ndep\n");
        }
    }
}

/// To answer `initialize`, a boxgate that is started outside any project starts a box without one.
#[test]
fn a_box_with_no_project_needs_no_view() {
    let world = restricted();
    world.script("../restricted/fusermount3", DENIED_FUSERMOUNT);
    let mut editor =
        Editor::of(world.command(World::binary()).args(["acp", "shell"]).current_dir(&world.home));
    assert!(editor.initialize()["agentInfo"].is_object());
    let refusal = editor.call("session/new", json!({ "cwd": world.project, "mcpServers": [] }));
    assert!(refusal["error"]["message"].as_str().unwrap().contains(CHOOSE_MOUNTS), "{refusal}");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_default_is_the_filtered_view_also_with_one_file_under_two_spellings() {
    let world = World::with_view("auto");
    world.host("ln README.md readme.MD && mkdir .GIT");
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let status = editor.prompt(&session, "/box", "reject_once").text();
    assert!(status.contains("`filtered` view"), "{status}");
}

/// The default view on a restricted bubblewrap. The host's mounts go to a folder of the world's.
fn restricted() -> World {
    let mut world = with_restricted_bubblewrap();
    world.settings(DEFAULT_VIEW);
    std::fs::create_dir(world.root.join("run")).unwrap();
    world.set("XDG_RUNTIME_DIR", world.root.join("run"));
    world
}

/// Runs this line of bash in place of the bubblewrap that would bind the view.
fn instead_of_binding(world: &mut World, line: &str) {
    let restricted = world.home.join("restricted/bwrap");
    let script = format!(
        "#!/bin/bash\n[[ $* == *view-is-bound ]] || exec {} \"$@\"\n{line}",
        restricted.display()
    );
    world.script("../instead/bwrap", &script);
    world.put_on_path(&world.home.join("instead"));
}

/// How many mounts and how many mount points the host has for this world.
fn left_on_host(world: &World) -> (usize, usize) {
    let (mounts, run) = (world.read("/proc/self/mountinfo"), world.root.join("run"));
    (mounts.matches(run.to_str().unwrap()).count(), std::fs::read_dir(run).unwrap().count())
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_restricted_bubblewrap_gets_the_filtered_view_and_the_host_keeps_no_mount() {
    let mut world = restricted();
    world.write(".env", SECRET);
    world.script("../.cargo/bin/made-up-cargo", "#!/bin/sh\necho tool");
    world.write("../.cargo/bin/credentials.toml", SECRET);
    world.write("../.cargo/registry/cache/a.crate", "cached\n");
    world.put_on_path(&world.home.join(".cargo/bin"));
    world.write("../sibling/notes", "companion\n");
    world.write("../sibling/.env", SECRET);
    world.settings(&format!("{DEFAULT_VIEW}\nworkspace.companions.sibling = \"~/sibling\""));

    let mut shell = Shell::in_box(&world);
    assert_eq!(left_on_host(&world), (0, 0));
    assert_eq!(shell.ok("grep -c fuse.boxgate /proc/self/mountinfo"), "2\n");
    assert_eq!(shell.ok("cat ../sibling/notes ../sibling/.env"), "companion\n");
    shell.fails("touch ../sibling/new");
    assert_eq!(shell.ok("made-up-cargo; cat $CARGO_HOME/registry/cache/*"), "tool\ncached\n");
    assert_eq!(shell.ok("cat $CARGO_HOME/bin/credentials.toml"), "");

    world.host(&format!("echo {SECRET} >../new; cp ../new .env.local; mv ../new .env"));
    assert_eq!(shell.run("cat .env .env.local README.md 2>/dev/null").1, "about project\n");

    // git refuses a repository that another user seems to own.
    shell.ok("echo more >>README.md && chown $(id -u) README.md && git commit -qam boxed");
    assert_eq!(world.host("git show HEAD:README.md"), "about project\nmore\n");
}

/// If the view took the guest's echo for any other caller, the echo would really touch the file.
#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_hosts_changes_reach_a_restricted_box_and_its_echo_changes_nothing() {
    let world = restricted();
    world.write("old", "old\n");
    let mut shell = Shell::in_box(&world);
    shell.ok("cat README.md old; ! cat new last");
    world.host("echo changed >README.md; touch -d @1000000000 README.md; rm old; echo new >new");
    shell.eventually_prints("cat README.md old new 2>/dev/null", "changed\nnew\n");
    world.write("last", "last\n");
    shell.eventually_prints("cat last", "last\n");
    assert_eq!(world.host("stat -c %Y README.md"), "1000000000\n");
    assert_eq!(shell.ok("LC_ALL=C ls"), world.host("LC_ALL=C ls"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_kill_while_the_host_has_the_mount_leaves_none() {
    let mut world = restricted();
    // It reads the link until boxgate is dead.
    instead_of_binding(&mut world, r#"exec cat <&"${@: -2:1}" >/dev/null"#);
    let mut command = world.command(World::binary());
    command.args(["run", "true"]).process_group(0).stderr(Stdio::null());
    let mut boxgate = command.spawn().unwrap();
    eventually("the host has the mount", || (left_on_host(&world) == (1, 1)).then_some(()));
    kill_process_group(Pid::from_child(&boxgate), Signal::KILL).unwrap();
    boxgate.wait().unwrap();
    eventually("the mount is gone", || (left_on_host(&world) == (0, 0)).then_some(()));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_restricted_box_that_cannot_have_the_view_is_refused_and_leaves_nothing() {
    let mut world = restricted();
    let fusermount = world.script("../restricted/fusermount3", DENIED_FUSERMOUNT);
    let said = world.in_box("touch ran").fails();
    let parts = ["mount failed: Permission denied", "AppArmor", CHOOSE_MOUNTS];
    assert!(parts.iter().all(|it| said.contains(it)), "{said}");
    assert_eq!((left_on_host(&world), world.has("ran")), ((0, 0), false));

    // The host mounts the view, and then bubblewrap fails.
    std::fs::remove_file(fusermount).unwrap();
    instead_of_binding(&mut world, "echo 'bwrap: cannot bind' >&2; exit 1");
    assert!(world.in_box("touch ran").fails().contains("cannot bind"));
    assert_eq!((left_on_host(&world), world.has("ran")), ((0, 0), false));
}
