//! `boxgate doctor`, on sound boxes and on boxes that a wrapper around bubblewrap has weakened.

use serde_json::Value;

use crate::support::*;

/// An engine that the test has not started is a socket that does not exist, so that none of this
/// machine's is asked.
fn without_engines(mut world: World) -> World {
    let nowhere = format!("unix://{}/no-engine.sock", world.root.display());
    for name in ["DOCKER_HOST", "CONTAINER_HOST"] {
        world.env.entry(name.into()).or_insert(nowhere.as_str().into());
    }
    world
}

/// `extra` is shell text, and goes before the `--remount-ro /` that ends bubblewrap's options.
fn weakened(extra: &str) -> World {
    let mut world = without_engines(World::with_view("mounts"));
    let script = format!(
        r#"#!/bin/bash
all=("$@"); end=$#; project=/nonexistent
for i in "${{!all[@]}}"; do
  [[ ${{all[i]}} == */doctor-*/project ]] && project=${{all[i]}}
  [[ ${{all[i]}} == --remount-ro ]] && (( end == $# )) && end=$i
done
(( end == $# )) && exec {bwrap} "$@"
{extra}
exec {bwrap} "${{all[@]:0:end}}" "${{more[@]}}" "${{all[@]:end}}"
"#,
        bwrap = which::which("bwrap").unwrap().display()
    );
    let wrapper = world.script("../wrapper/bwrap", &script);
    world.put_on_path(wrapper.parent().unwrap());
    world
}

/// `name: detail` of each line of the table that has this verdict.
fn with_verdict(report: &Value, table: &str, verdict: &str) -> Vec<String> {
    let rows = report[table].as_array().unwrap().iter().filter(|row| row["verdict"] == verdict);
    rows.map(|row| {
        format!("{}: {}", row["name"].as_str().unwrap(), row["detail"].as_str().unwrap())
    })
    .collect()
}

#[test]
fn a_sound_box_keeps_every_promise_of_its_view_and_leaves_nothing() {
    let world = without_engines(World::new());
    let backend = Engine::under_test().map_or("bubblewrap", Engine::backend);
    let ran = world.boxgate(&["doctor", "--json"]);
    let report = ran.json();
    assert_eq!((ran.code, &report["backend"]), (0, &backend.into()), "{report:#}");
    let (view, kept) = if world.is_filtered() { ("filtered", 12) } else { ("mounts", 10) };
    assert_eq!(
        (&report["view"], with_verdict(&report, "promises", "ok").len()),
        (&view.into(), kept),
        "{report:#}"
    );
    let is_explained = |row: &Value| row["verdict"] == "ok" || row["fix"].is_string();
    assert!(
        ["host", "promises"].iter().all(|it| report[it]
            .as_array()
            .unwrap()
            .iter()
            .all(is_explained)),
        "{report:#}"
    );
    assert_eq!(world.host("find ~/.cache ~/.local -path '*doctor*' -o -name homes"), "");
    assert_eq!(world.audit(), [Value::Null; 0]);
    assert!(!ran.stderr.contains("cannot remove"), "{ran:?}");
}

#[test]
fn a_box_that_has_the_users_folders_and_network_fails() {
    let world =
        weakened(r#"more=(--share-net --bind "$project/../outside" "${project%/*}/outside")"#);
    let ran = world.boxgate(&["doctor", "--json"]);
    let failed = [
        "Only the project: the box could read your home, write there",
        "One gate: the box could reach the host directly",
    ];
    assert_eq!(
        (ran.code, with_verdict(&ran.json(), "promises", "failed")),
        (1, failed.map(String::from).into()),
        "{ran:?}"
    );
}

#[test]
fn a_box_whose_covers_miss_fails() {
    // The guest covers the project at its own path, so links there lead around the covers.
    let world = weakened(
        r#"more=(--bind "$project" /bare)
[[ -L $project/soft-link ]] && ln -sfn /bare/.env "$project/soft-link""#,
    );
    let ran = world.boxgate(&["doctor"]);
    let failed: Vec<_> = ran.stdout.lines().filter(|line| line.starts_with("  FAILED")).collect();
    assert!(
        ran.code == 1 && failed[0].contains("No secrets           the box could read it by a link"),
        "{ran:?}"
    );
    assert!(
        ran.stdout.contains("tried on bubblewrap with the mounts view")
            && ran.stdout.contains("  ok      Nothing planted"),
        "{ran:?}"
    );
}

#[test]
fn what_the_settings_open_and_what_the_host_lacks_are_notes() {
    let mut world = without_engines(World::with_view("mounts"));
    world.settings("[workspace]\nreveal = [\"*.pem\"]");
    let node = world.script("../old/node", "#!/bin/sh\necho v12.1.0");
    world.put_on_path(node.parent().unwrap());
    Editor::in_session(&world, &["shell"]).0.kill();
    let ran = world.boxgate(&["doctor", "--json"]);
    let notes = ["host", "promises"]
        .map(|table| with_verdict(&ran.json(), table, "note"))
        .concat()
        .join("\n");
    for note in [
        "Node 12.1, which is too old",
        "no agent has a key",
        "Leftovers: 1,",
        "No secrets: your settings let the box read a key",
    ] {
        assert!(ran.code == 0 && notes.contains(note), "{note}: {ran:?}");
    }
}

#[test]
fn a_host_that_can_make_no_box_fails_with_the_remedy() {
    let mut world = without_engines(World::with_view("mounts"));
    let blocked = world.script(
        "../blocked/bwrap",
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1",
    );
    world.put_on_path(blocked.parent().unwrap());
    let ran = world.boxgate(&["doctor"]);
    let said = [
        "note    User namespaces",
        "FAILED  A working box",
        "fix: run `boxgate doctor --apparmor-profile",
    ];
    assert!(ran.code == 1 && said.iter().all(|it| ran.stdout.contains(it)), "{ran:?}");
}

#[test]
fn the_apparmor_profile_names_this_program_exactly_or_is_refused() {
    let world = World::new();
    let profile_in = |folder: &str| {
        let program = world.home.join(folder).join("boxgate");
        world.host(&format!("mkdir ../'{folder}'; cp {:?} ../'{folder}'/boxgate", World::binary()));
        let mut command = world.command(&program);
        (command.args(["doctor", "--apparmor-profile"]).output().unwrap(), program)
    };
    let (output, program) = profile_in("my bin");
    let head = format!("\nprofile boxgate-local {program:?} flags=(unconfined) {{\n  userns,");
    assert!(String::from_utf8_lossy(&output.stdout).contains(&head), "{output:?}");
    let (output, _) = profile_in("**");
    assert!(output.stdout.is_empty() && !output.status.success(), "{output:?}");
}
