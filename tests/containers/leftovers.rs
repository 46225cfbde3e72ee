//! Containers that no boxgate is looking after.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;
use crate::{containers_of, engine, only_container};

#[test]
#[ignore = "needs the engines; run make test-full"]
fn only_what_is_provably_dead_and_of_this_workspace_is_removed() {
    let mut world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    editor.prompt(&session, "true", "");
    let live = only_container(&world);
    let label =
        engine().docker(&["inspect", "-f", "{{index .Config.Labels \"boxgate.box\"}}", &live]);
    let record: Value = label.json();

    // As after a kill between creating a container and starting it.
    let leave = |name: &str, pointer: &str, value: Value| {
        let mut record = record.clone();
        (record["id"], record["supervisor"]["start"]) = (json!(name), json!("1"));
        *record.pointer_mut(pointer).unwrap() = value;
        let labels = [
            format!("boxgate.box={record}"),
            format!("boxgate.workspace={}", world.project.display()),
        ];
        let create =
            ["create", "--network", "none", "-l", &labels[0], "-l", &labels[1], BUSYBOX, "true"];
        engine().docker(&create).ok()[..12].to_owned()
    };
    let mut kept = vec![
        live,
        leave("of another workspace", "/key", json!("other")),
        leave("of another namespace", "/supervisor/scope/2", json!("pid:[1]")),
    ];
    kept.sort();
    let remaining = |world: &World| {
        let mut remaining = containers_of(world);
        remaining.sort();
        remaining
    };
    leave("its pid was used again", "/agent", json!("shell"));
    assert_eq!(world.boxgate(&["prune", "--json"]).json()[0]["id"], "its pid was used again");
    assert_eq!(remaining(&world), kept);

    leave("from before a reboot", "/supervisor/scope/1", json!("another boot"));
    world.in_box("true").ok();
    eventually("a launch has cleared it", || (remaining(&world) == kept).then_some(()));
    assert_eq!(editor.prompt(&session, "echo alive", "").output(), "alive\n");

    editor.kill();
    for variable in ["DOCKER_HOST", "CONTAINER_HOST"] {
        world.set(variable, format!("unix://{}/none", world.root.display()));
    }
    assert!(world.boxgate(&["prune"]).fails().contains("socket"));
    assert_eq!(world.host("ls ~/.cache/boxgate/boxes | wc -l"), "1\n");
}

/// An engine that is killed during a start can forget the container, and hold its stdin open for ever.
#[test]
#[ignore = "needs the engines; run make test-full"]
fn a_guest_that_is_never_greeted_ends_itself() {
    let world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    editor.prompt(&session, "true", "");
    let live = &engine().docker(&["inspect", &only_container(&world)]).json()[0];
    let guest = live["Path"].as_str().unwrap();
    let mut mounts = live["Mounts"].as_array().unwrap().iter();
    let source = mounts.find(|mount| mount["Destination"] == guest).unwrap()["Source"].as_str();

    let mut forgotten = engine().command();
    forgotten.args(["run", "--rm", "--interactive", "--network", "none", "--volume"]);
    forgotten.args([&format!("{}:{guest}:ro", source.unwrap()), BUSYBOX, guest]);
    forgotten.arg(live["Config"]["Cmd"][0].as_str().unwrap());
    forgotten.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut forgotten = forgotten.spawn().unwrap();
    eventually("the guest has given up", || forgotten.try_wait().unwrap());
    let said = String::from_utf8(forgotten.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("TimedOut"), "{said}");

    // This guest is the older one, and was greeted.
    assert_eq!(
        engine().docker(&["inspect", "-f", "{{.Id}}", &only_container(&world)]).ok().trim(),
        live["Id"]
    );
    assert_eq!(editor.prompt(&session, "echo alive", "").output(), "alive\n");
}
