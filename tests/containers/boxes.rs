//! What the engine is asked for, and how the back end is chosen.

use std::path::PathBuf;

use serde_json::json;

use crate::model::{DONE, Model, Step};
use crate::support::*;
use crate::{containers_of, engine, only_container};

#[test]
#[ignore = "needs the engines and the Claude adapter; run make test-full"]
fn the_real_claude_adapter_completes_a_turn() {
    let (mut world, model) = (World::new(), Model::start());
    let tools = PathBuf::from(std::env::var_os("BOXGATE_TEST_TOOLS").unwrap());
    world.put_on_path(&tools.join("node_modules/.bin"));
    world.set("ANTHROPIC_API_KEY", "made-up-key");
    world.settings(&model.settings_for("claude"));
    world.write(".env", SECRET);
    model.will([
        Step::run("cat README.md .env; env; ls /run/boxgate"),
        Step::Read(world.project.join("README.md")),
        Step::Edit(world.project.join("README.md"), "about", "all about"),
    ]);
    let (mut editor, session) = Editor::in_session(&world, &["claude"]);
    only_container(&world);
    let turn = editor.prompt(&session, "do the task", "allow_once");
    assert!(turn.stop_reason() == "end_turn" && turn.text().contains(DONE), "{turn:?}");
    assert_eq!(world.read("README.md"), "all about project\n");

    let told = model.told();
    assert!(told.contains("about project") && told.contains("=boxgate-placeholder"), "{told}");
    assert!(!told.contains(SECRET) && !told.contains("made-up-key"));
    assert!(model.requests().iter().all(|request| request.headers["x-api-key"] == "made-up-key"));
}

#[test]
#[ignore = "needs the engines; run make test-full"]
fn the_engine_gives_a_box_nothing_and_keeps_nothing_of_it() {
    let world = World::new();
    world.settings(&format!(
        "policy = \"auto\"\nenv.set.TOKEN = \"{SECRET}\"\nlimits.memory_mib = 64"
    ));
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let turn = editor.prompt(&session, "echo $TOKEN", "");
    assert_eq!(turn.output().trim(), SECRET);
    // The rootless engine here has no cgroups, and would not say so itself.
    let is_unbounded = turn.text().contains("limits.memory_mib cannot be enforced");
    assert_eq!(is_unbounded, engine() == Engine::Rootless, "{turn:?}");

    let inspected = engine().docker(&["inspect", &only_container(&world)]);
    assert!(!inspected.stdout.contains(SECRET));
    let config = &inspected.json()[0]["HostConfig"];
    assert_eq!([&config["NetworkMode"], &config["LogConfig"]["Type"]], ["none"; 2]);
    assert!(config["CapAdd"].as_array().is_none_or(Vec::is_empty) && config["Privileged"] == false);
    assert_eq!(editor.close().1, 0);
    eventually("the container is removed", || containers_of(&world).is_empty().then_some(()));
    assert_eq!(world.host("ls ~/.cache/boxgate/boxes"), "");
}

#[test]
#[ignore = "needs the engines; run make test-full"]
fn an_image_needs_no_c_library_and_the_cache_stays_with_its_workspace() {
    let world = World::on(engine(), Some(BUSYBOX));
    let line = "whoami; echo $SHELL; touch made; mkdir -p $npm_config_cache; ls $npm_config_cache; touch $npm_config_cache/kept";
    let run = |directory| world.boxgate_in(directory, &["run", "--", line]).ok();
    assert_eq!(run(&world.project), "boxgate\n/bin/sh\n");
    assert_eq!(world.host("stat -c %u:%g made"), world.host("echo $(id -u):$(id -g)"));
    assert_eq!(run(&world.project), "boxgate\n/bin/sh\nkept\n");
    assert_eq!(run(&world.repository("other")), "boxgate\n/bin/sh\n");

    let refusal = Editor::spawn(&world, &["--", "node"]).call("initialize", Editor::greeting());
    assert!(refusal["error"]["message"].to_string().contains("to the image"), "{refusal}");
}

#[test]
#[ignore = "needs the engines; run make test-full"]
fn auto_takes_the_engine_where_bubblewrap_is_blocked_and_says_why() {
    let mut world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--backend", "auto"]);
    let status = editor.prompt(&session, "/box", "").text();
    let backend = format!("Back end: {}", engine().backend());
    assert!(status.contains(&backend) && status.contains("AppArmor"), "{status}");
    assert!(editor.stderr().contains("because nothing better works. bubblewrap:"));

    world.set("DOCKER_HOST", "ssh://elsewhere.invalid");
    world.set("CONTAINER_HOST", format!("unix://{}/none", world.root.display()));
    let refusal = world.boxgate(&["run", "--backend", "auto", "touch", "ran"]).fails();
    for reason in ["AppArmor", "cannot see the workspace", "no podman socket"] {
        assert!(refusal.contains(reason), "{refusal}");
    }
    assert!(!world.has("ran"));
}

#[test]
#[ignore = "needs the engines; run make test-full"]
fn what_a_container_cannot_keep_is_refused() {
    let world = World::new();
    for (settings, says) in [
        ("containment = \"hardware\"", "hardware"),
        ("containment = \"hardware\"\ncontainer.runtime = \"kata\"", "runtime"),
    ] {
        world.settings(settings);
        assert!(world.in_box("touch ran").fails().contains(says), "{settings}");
    }
    world.settings("workspace.view = \"mounts\"");
    world.host("mkdir hooks && rm -r .git/hooks && ln -s ../hooks .git/hooks");
    assert!(world.in_box("touch ran").fails().contains("protected link"));
    assert!(!world.has("ran") && containers_of(&world).is_empty());
}

/// Podman's API chooses no runtime, so there this shows the refusal.
#[test]
#[ignore = "needs the engines and gVisor; run make test-full"]
fn a_runtime_is_used_and_must_give_what_its_name_promises() {
    let world = World::new();
    world.write("app/.env", SECRET);
    world.settings("container.runtime = \"runsc\"\nworkspace.view = \"mounts\"");
    let ran = world.in_box("uname -r; cat app/.env README.md; mv app x; touch made");
    if engine() != Engine::Docker {
        return assert!(ran.fails().contains("silently use its usual one"));
    }
    let seen = ran.ok();
    assert!(!seen.contains(&world.host("uname -r")) && seen.ends_with("about project\n"), "{seen}");
    assert!(!seen.contains(SECRET) && world.has("app/.env") && world.has("made"));

    // With another kernel, the agent's stdio crosses the link, and that passes through the engine.
    let agent = world.write("agent.cjs", include_str!("../../benches/agent.cjs"));
    let (mut editor, session) =
        Editor::in_session(&world, &["--", "node", agent.to_str().unwrap()]);
    let turn = editor.prompt(&session, &format!("stream 5000 {}", "x".repeat(1 << 20)), "");
    assert_eq!(turn.text().matches("some words").count(), 5000);
    world.settings("container.runtime = \"runsc\"");
    let refusal = world.in_box("true").fails();
    assert!(refusal.contains("another kernel") && refusal.contains("\"mounts\""), "{refusal}");

    // scripts/with-engines has given runc this name.
    world.settings(
        "containment = \"hardware\"\ncontainer.runtime = \"not-kata\"\nworkspace.view = \"mounts\"",
    );
    let refusal = world.boxgate(&["run", "--json", "true"]).json();
    assert_eq!(refusal["exit_code"], json!(null));
    assert!(refusal["error"].to_string().contains("has the engine's kernel"), "{refusal}");
}

#[test]
#[ignore = "needs the engines; run make test-full"]
fn the_images_clients_trust_the_boxs_authority() {
    let (mut world, server) = (World::new(), Server::saying("served\n"));
    let company = Company::new(&world);
    let port = company.front("127.0.0.1", server.port);
    world.set("NODE_EXTRA_CA_CERTS", &company.file);
    world.settings(&format!("network.allow = ['GET localhost:{port}/**']"));
    // The second box has the image's bundle from boxgate's cache.
    for _ in 0..2 {
        let before = server.received().len();
        world
            .in_box(&format!(
                "url=https://localhost:{port}; git ls-remote $url/git
             curl -sS $url/curl && node -e \"fetch('$url/node')\" && grep -c BEGIN $SSL_CERT_FILE"
            ))
            .ok();
        let targets: Vec<_> = server.received().drain(before..).map(|it| it.target).collect();
        for client in ["/git/", "/curl", "/node"] {
            assert!(targets.iter().any(|target| target.starts_with(client)), "{targets:?}");
        }
    }
}

#[test]
#[ignore = "needs the engines; run make test-full"]
fn an_images_own_bundles_and_java_store_gain_one_authority() {
    let world = World::new();
    let image = format!("boxgate-test/trust-{}", std::process::id());
    world.write(
        "../image/own.crt",
        "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n",
    );
    world.host(
        "cd ~/image; mkdir -p root/{usr/share/trust,etc/ssl/certs,opt/jdk/lib/security}
         cp own.crt root/opt; sed s/AAAA/BBBB/ own.crt >root/usr/share/trust/all.crt
         ln -s ../../../usr/share/trust/all.crt root/etc/ssl/certs/ca-certificates.crt
         printf '\\xfe\\xed\\xfe\\xed\\0\\0\\0\\2\\0\\0\\0\\0%20s' >root/opt/jdk/lib/security/cacerts",
    );
    let recipe = format!(
        "FROM {BUSYBOX}\nCOPY root /\nENV JAVA_HOME=/opt/jdk NODE_EXTRA_CA_CERTS=/opt/own.crt\n"
    );
    world.write("../image/Dockerfile", &recipe);
    engine().docker(&["build", "-t", &image, world.home.join("image").to_str().unwrap()]).ok();
    let look = "for file in /etc/ssl/certs/ca-certificates.crt $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS
        do sed -n 2p $file; grep -c BEGIN $file; done; grep -c boxgate $JAVA_HOME/lib/security/cacerts";
    let seen = World::on(engine(), Some(&image)).boxgate(&["run", "--", "sh", "-c", look]).ok();
    assert!(seen.starts_with("BBBB\n2\nBBBB\n2\nAAAA\n2\n"), "{seen}");
}
