//! `boxgate run`, `shell` and `prompt`.

use serde_json::{Value, json};

use crate::support::*;

fn captured(world: &World, flags: &[&str], line: &str) -> (Value, i32) {
    let ran = world.boxgate(&[&["run", "--json"], flags, &["--", line]].concat());
    (ran.json(), ran.code)
}

#[test]
fn a_command_keeps_its_streams_arguments_and_status() {
    let world = World::new();
    let ran = world.boxgate(&[
        "run",
        "--",
        "sh",
        "-c",
        r#"printf '%s|' "$@"; echo bad >&2; exit 5"#,
        "sh",
        "a b",
        "$HOME;",
    ]);
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str(), ran.code), ("a b|$HOME;|", "bad\n", 5));
    let piped = format!(
        "head -c 5000000 /dev/urandom >../sent; cat ../sent | {} run cat | cmp - ../sent && echo same",
        World::binary().display()
    );
    assert_eq!(world.host(&piped), "same\n");
}

#[test]
fn a_captured_command_reports_everything() {
    let world = World::new();
    let expected = json!({ "output": "1\n2\n3\n", "truncated": false, "exit_code": 4, "timed_out": false, "sandbox": Engine::under_test().map_or("bubblewrap", Engine::backend), "hint": null, "error": null });
    assert_eq!(captured(&world, &[], "echo 1; echo 2 >&2; echo 3; exit 4"), (expected, 4));

    let (report, _) =
        captured(&world, &[], "head -c 1000000 /dev/zero | tr '\\0' x; touch finished");
    assert_eq!(
        (report["output"].as_str().unwrap().len(), &report["truncated"], world.has("finished")),
        (64_000, &json!(true), true)
    );
    assert_eq!(captured(&world, &["--max-output", "3"], "echo aéé").0["output"], "aé");

    let (report, code) = captured(&world, &[], "no-such-program");
    assert!(
        code == 127
            && report["error"].as_str().unwrap().contains("no-such-program")
            && report["hint"].is_string(),
        "{report}"
    );
    let (report, _) = captured(&world, &["--read-only"], "touch made");
    assert!(
        report["hint"].as_str().unwrap().contains("--read-only") && !world.has("made"),
        "{report}"
    );
}

#[test]
fn a_timeout_keeps_the_output_so_far() {
    let (report, code) = captured(
        &World::new(),
        &["--timeout", "3"],
        "echo begun; trap '' TERM; sleep 1000 & sleep 1000",
    );
    assert_eq!(
        (&report["output"], &report["timed_out"], &report["exit_code"], code),
        (&json!("begun\n"), &json!(true), &Value::Null, 124)
    );
}

#[test]
fn a_background_process_does_not_hold_up_its_command_and_lives_on() {
    let world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let turn = editor.prompt(
        &session,
        "sleep 1001 & echo $! >holder; sleep 1002 >/dev/null 2>&1 & echo $! >quiet; echo started",
        "",
    );
    assert_eq!(turn.output(), "started\n");
    assert_eq!(
        editor.prompt(&session, "kill -0 $(cat quiet) && echo alive", "").output(),
        "alive\n"
    );
}

#[test]
fn output_is_live_and_a_cancel_kills_the_whole_group() {
    let world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let id = editor.begin_prompt(&session, "sleep 1000 & echo $! >child; echo so far; wait");
    editor.until(|message| {
        message["params"]["update"]["content"][0]["content"]["text"]
            .as_str()
            .is_some_and(|text| text.contains("so far"))
    });
    editor.notify("session/cancel", json!({ "sessionId": session }));
    assert_eq!(editor.finish(&id, "").stop_reason(), "cancelled");
    assert_eq!(
        editor
            .prompt(
                &session,
                "while kill -0 $(cat child) 2>/dev/null; do sleep 0.05; done; echo gone",
                ""
            )
            .output(),
        "gone\n"
    );
}

/// Runs a line under a terminal, and types `keys` once `cue` has appeared.
fn in_terminal(world: &World, arguments: &str, cue: &str, keys: &str) -> String {
    let line =
        format!("stty rows 31 cols 97; {} {arguments}; echo status $?", World::binary().display());
    let wait = |text| {
        format!("for n in $(seq 1500); do grep -qs '{text}' ../screen && break; sleep 0.05; done")
    };
    let typist = format!("{}; printf '{keys}'; {}", wait(cue), wait("status [0-9]"));
    world.host(&format!("rm -f ../screen; ({typist}) | timeout 80 script -qfec '{line}' /dev/null >../screen; cat ../screen"))
}

#[test]
fn a_shell_gets_a_terminal_of_its_own() {
    let screen = in_terminal(&World::new(), "shell", "(box)", r"stty size; tty; exit 6\n");
    assert!(
        screen.contains("31 97") && screen.contains("/dev/pts/0") && screen.contains("status 6"),
        "{screen}"
    );
}

#[test]
fn prompt_asks_on_the_terminal_and_denies_without_one() {
    let world = World::new();
    assert!(world.boxgate(&["prompt", "shell", "touch made"]).fails().contains("approval"));
    assert!(!world.has("made"));
    let screen = in_terminal(&world, r#"prompt shell "touch made""#, "Your choice", r"1\n");
    assert!(
        screen.contains("touch made") && screen.contains("status 0") && world.has("made"),
        "{screen}"
    );
    assert_eq!(
        world.boxgate(&["prompt", "shell", "cat README.md", "--policy", "auto"]).ok(),
        "about project\n"
    );
    assert_eq!(world.boxgate(&["prompt", "shell", "false", "--policy", "auto"]).code, 1);
}
