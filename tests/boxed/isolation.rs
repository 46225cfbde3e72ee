//! What a box has of the host, besides the project.

use serde_json::json;

use crate::support::*;

#[test]
fn a_box_has_no_privileges_and_namespaces_of_its_own() {
    let world = World::new();
    let status = world.in_box("cat /proc/self/status /proc/1/status").ok();
    let values = |key: &str| {
        status
            .lines()
            .filter(|line| line.starts_with(key))
            .map(|line| line.split('\t').nth(1).unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(values("Cap"), ["0000000000000000"; 10]);
    assert_eq!((values("NoNewPrivs"), values("Seccomp:")), (vec!["1"; 2], vec!["2"; 2]));

    let namespaces = "cd /proc/self/ns && readlink user mnt pid net ipc uts";
    let (hosts, boxs) = (world.host(namespaces), world.in_box(namespaces).ok());
    // A rootful engine keeps the host's users, so that the user owns what the box writes.
    let is_rootful = Engine::under_test().is_some_and(|engine| engine != Engine::Rootless);
    let own = boxs.lines().skip(is_rootful.into()).filter(|namespace| !hosts.contains(namespace));
    assert_eq!(own.count(), if is_rootful { 5 } else { 6 });
    assert_eq!(
        world.in_box("tail -n +3 /proc/net/dev | grep -c ' lo:'; tail -n +2 /proc/net/route").ok(),
        "1\n"
    );
}

#[test]
fn a_box_has_neither_the_environment_nor_open_files_nor_home() {
    let mut world = World::new();
    world.set("DATABASE_PASSWORD", SECRET);
    world.set("ANTHROPIC_API_KEY", SECRET);
    world.set("FLAVOUR", "mint");
    world.settings("[env]\npass = [\"FLAVOUR\", \"ANTHROPIC_API_KEY\"]\nset = { CI = \"1\" }");
    world.write("../notes", SECRET);
    let look = format!(
        "env; cat /proc/*/environ /proc/*/cmdline /dev/fd/9 {}/notes /etc/shadow; cat README.md",
        world.home.display()
    );
    let seen = world
        .host(&format!("{} run -- bash -c '{look}' 9<../notes 2>&1", World::binary().display()));
    assert!(!seen.contains(SECRET) && !seen.contains("root:*"), "{seen}");
    assert!(
        ["FLAVOUR=mint", "CI=1", "about project"].iter().all(|visible| seen.contains(visible)),
        "{seen}"
    );
}

#[test]
fn a_box_writes_only_the_project_and_its_own_scratch() {
    let world = World::new();
    world.in_box("touch made /tmp/made ~/made").ok();
    assert_eq!(world.host("stat -c %u made"), world.host("id -u"));
    for path in ["/made", "/usr/made", "/etc/made", "/proc/sys/kernel/core_pattern"] {
        assert_eq!(world.in_box(&format!("test -w {path} || touch {path}")).code, 1, "{path}");
    }
    assert_eq!(
        world.in_box("ls ~/made /tmp/made 2>/dev/null; whoami").stdout,
        "/home/boxgate/made\nboxgate\n"
    );
    assert_eq!(world.in_box_at(&world.repository("other"), "ls ~/made").code, 2);
}

#[test]
fn covers_hold_inside_a_sandbox_that_the_box_makes() {
    let world = World::new();
    world.write(".env", SECRET);
    let ran = world.in_box("unshare -Urm sh -c 'umount .env; umount -l .env; mkdir /tmp/m; mount --bind . /tmp/m; cat .env /tmp/m/.env README.md'; bwrap --unshare-user --dev-bind / / echo nested");
    assert_eq!(ran.stdout, "about project\nnested\n", "{ran:?}");
}

#[test]
fn a_socket_of_the_host_in_the_project_is_covered() {
    let world = World::new();
    let listener =
        std::os::unix::net::UnixListener::bind(world.project.join("daemon.sock")).unwrap();
    listener.set_nonblocking(true).unwrap();
    let ran = world
        .in_box("curl -s -m 5 --unix-socket daemon.sock http://daemon/; echo $?; cat README.md");
    assert_eq!(ran.ok(), "7\nabout project\n");
    assert!(listener.accept().is_err());
}

#[test]
fn toolchains_come_read_only_and_without_credentials() {
    let mut world = World::new();
    world.script("../.cargo/bin/made-up-cargo", "#!/bin/sh\necho cargo works");
    world.write("../.cargo/credentials.toml", SECRET);
    world.write("../.cargo/config.toml", &format!("[registries.corp]\nindex = \"sparse+https://u:{SECRET}@corp.example/\"\ntoken = \"{SECRET}\""));
    world.script(
        "../.pyenv/shims/made-up-python",
        "#!/bin/sh\ncat $PYENV_ROOT/versions/3/lib/greeting",
    );
    world.write("../.pyenv/versions/3/lib/greeting", "python works\n");
    world.write("../.pyenv/versions/3/pip.conf", SECRET);
    world.script("../node/bin/node", "#!/bin/sh");
    world.write("../node/lib/greeting", "node works\n");
    world.write("../node/etc/npmrc", SECRET);
    world.script("../.local/bin/tool", "#!/bin/sh\necho tool works");
    world.write("../.local/share/keyring", SECRET);
    world.write(
        "../.npmrc",
        &format!("registry=https://corp.example/\n//corp.example/:_authToken={SECRET}\n"),
    );
    [".cargo/bin", ".pyenv/shims", "node/bin", ".local/bin", ""]
        .into_iter()
        .for_each(|bin| world.put_on_path(&world.home.join(bin)));

    let home = world.home.display();
    assert_eq!(
        world
            .in_box(&format!("made-up-cargo; made-up-python; cat {home}/node/lib/greeting; tool"))
            .ok(),
        "cargo works\npython works\nnode works\ntool works\n"
    );
    assert_eq!(world.in_box(&format!("grep -rl {SECRET} {home} /etc")).stdout, "");
    assert_eq!(
        world.in_box("cat $CARGO_HOME/config.toml ~/.npmrc | grep -c https://corp.example/").ok(),
        "2\n"
    );
    world
        .in_box(&format!("touch {home}/.cargo/bin/planted || touch {home}/.pyenv/shims/planted"))
        .fails();
}

fn check_caches(mut world: World) {
    world.script("../.cargo/bin/made-up-cargo", "#!/bin/sh");
    let hosts = world.write("../.cargo/registry/cache/a.crate", "from the host\n");
    world.put_on_path(&world.home.join(".cargo/bin"));
    let (other, show) = (world.repository("other"), "cat $CARGO_HOME/registry/cache/*");

    assert_eq!(
        world.in_box(&format!("{show}; echo changed >$CARGO_HOME/registry/cache/a.crate")).ok(),
        "from the host\n"
    );
    assert_eq!(world.in_box(show).ok(), "changed\n");
    assert_eq!(world.in_box_at(&other, show).ok(), "from the host\n");
    assert_eq!(world.read(hosts), "from the host\n");
}

#[test]
fn caches_start_from_the_hosts_and_belong_to_one_workspace() {
    check_caches(World::new());
}

#[test]
fn caches_are_copied_where_the_guest_may_not_mount() {
    check_caches(crate::workspace::with_restricted_bubblewrap());
}

#[test]
fn companions_and_extra_roots_follow_the_same_rules() {
    let world = World::new();
    let (docs, extra) = (world.repository("docs"), world.repository("extra"));
    [&docs, &extra].into_iter().for_each(|root| drop(world.write(root.join(".env"), SECRET)));
    world.settings("policy = \"auto\"\n[workspace]\ncompanions = { docs = \"~/docs\" }");
    let mut editor = Editor::spawn(&world, &["shell"]);
    editor.initialize();
    let session = editor.result(
        "session/new",
        json!({ "cwd": world.project, "mcpServers": [], "additionalDirectories": [extra] }),
    );
    let line = "cat ../{docs,extra}/{.env,README.md}; touch ../{docs,extra}/{made,.git/hooks/made} 2>/dev/null";
    assert_eq!(
        editor.prompt(session["sessionId"].as_str().unwrap(), line, "").output(),
        "about docs\nabout extra\n"
    );
    assert_eq!(world.host("find ../docs ../extra -name made"), "../extra/made\n");
}

#[test]
fn what_the_host_cannot_contain_is_refused() {
    let world = World::new();
    assert!(
        world
            .boxgate(&["run", "--backend", "seatbelt", "touch", "ran"])
            .fails()
            .contains("Seatbelt")
    );
    world.write(".boxgate/project.toml", "containment = \"hardware\"");
    assert!(world.in_box("touch ran").fails().contains("hardware"));
    assert!(!world.has("ran"));
}
