//! Each stated limit, at it and just past it. The kernel caps boxgate's memory and its CPU time.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::*;

const MIB: usize = 1 << 20;
/// A debug build's, on a slow machine.
const CPU_SECONDS: u32 = 60;

fn capped(world: &World, memory_mib: usize) -> Command {
    let mut command = world.command("prlimit");
    command.args([format!("--data={}", memory_mib * MIB), format!("--cpu={CPU_SECONDS}")]);
    command.arg(World::binary());
    command
}

fn stage(world: &World, memory_mib: usize) -> Stage {
    let editor = Editor::of(capped(world, memory_mib).arg("acp").args(PUPPET));
    Stage::around(editor, world, Editor::greeting(), json!({}))
}

fn goes_on(stage: &mut Stage) {
    let turn = stage.begin_turn();
    assert_eq!(stage.end_turn(turn).stop_reason(), "end_turn");
}

/// The editor sends a request that is made of `data`, and the agent answers with one.
/// Returns the refusals, or nothing where the peer got it.
fn refusals(stage: &mut Stage, line: impl Fn(&str) -> String) -> [Option<String>; 2] {
    let refusal = |line: String| {
        let is_error = line[..40].contains("error");
        is_error.then(|| line.parse::<Value>().unwrap()["error"]["message"].to_string())
    };
    stage.editor.write(line(r#"{"jsonrpc":"2.0","id":"a","method":"_x","params":"#) + "\n");
    stage.editor.request("_next", json!({}));
    let first = stage.agent.read_line().unwrap();
    let (next, of_request) = match first.contains("_next") {
        true => (first.parse().unwrap(), refusal(stage.editor.read_line().unwrap())),
        false => (stage.agent.expect("_next"), None),
    };
    stage.agent.write(line(&format!(r#"{{"jsonrpc":"2.0","id":{},"result":"#, next["id"])) + "\n");
    [of_request, refusal(stage.editor.read_line().unwrap())]
}

#[track_caller]
fn holds_both_ways(
    stage: &mut Stage,
    most: usize,
    why: &str,
    line: impl Fn(&str, usize) -> String,
) {
    assert_eq!(refusals(stage, |start| line(start, most)), [None, None]);
    for refusal in refusals(stage, |start| line(start, most + 1)) {
        assert!(refusal.as_ref().is_some_and(|refusal| refusal.contains(why)), "{refusal:?}");
    }
    goes_on(stage);
}

#[test]
fn a_message_has_64_mib() {
    holds_both_ways(&mut stage(&World::new(), 512), 64 * MIB, "64 MiB", |start, bytes| {
        format!(r#"{start}["{}"]}}"#, "x".repeat(bytes - start.len() - 5))
    });
}

#[test]
fn a_message_has_fewer_than_128_levels() {
    holds_both_ways(&mut stage(&World::new(), 128), 127, "too deep", |start, levels| {
        format!("{start}{}{}}}", "[".repeat(levels - 1), "]".repeat(levels - 1))
    });
}

/// As a tree, each value takes some 50 times its bytes.
#[test]
fn small_values_cannot_multiply_into_all_memory() {
    let world = World::new();
    let mut stage = stage(&world, 768);
    let zeros = |count: usize| format!("[{}0]", "0,".repeat(count - 1));
    let turn = stage.begin_turn();
    for (id, count) in [("most", 999_000), ("past", 1_000_001), ("longest", 30 * MIB)] {
        let update = format!(
            r#"{{"sessionUpdate":"tool_call","toolCallId":"{id}","rawInput":{}}}"#,
            zeros(count)
        );
        stage.agent.write(format!(r#"{{"jsonrpc":"2.0","method":"session/update","params":{{"sessionId":"s1","update":{update}}}}}"#) + "\n");
        if id == "most" {
            assert!(stage.editor.read_line().unwrap().contains(&update));
        }
    }
    assert_eq!(stage.end_turn(turn).updates, [] as [Value; 0]);

    // Nor can requests that stay open.
    let turn = stage.begin_turn();
    let terminal = stage.agent.request(
        "terminal/create",
        json!({ "sessionId": "s1", "command": "sh -c 'exec sleep 1000'" }),
    );
    let dialog = stage.editor.dialog();
    stage.editor.choose(&dialog, "allow_once");
    let terminal = stage.agent.response(&terminal)["result"]["terminalId"].clone();
    for id in 100..103 {
        let params =
            format!(r#"{{"sessionId":"s1","terminalId":{terminal},"x":{}}}"#, zeros(999_000));
        stage.agent.write(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"terminal/wait_for_exit","params":{params}}}"#) + "\n");
    }
    let refused = stage.agent.next();
    assert!(
        refused["id"] == 102 && refused["error"].to_string().contains("open at once"),
        "{refused}"
    );
    stage.end_turn(turn);
}

/// Each file: its path, a command that reads it, and text that this command shows to be in force.
struct File {
    path: &'static str,
    command: &'static [&'static str],
    text: &'static str,
    shown: &'static str,
    padding: &'static str,
    nested: [&'static str; 3],
}

const EXPLAIN: &[&str] = &["explain", "README.md"];
const HIDE: File = File {
    path: "../.config/boxgate/config.toml",
    command: EXPLAIN,
    text: "workspace.hide = [\"README.md\"]\n",
    shown: "hidden",
    padding: "# a comment\n",
    nested: ["workspace.hide = ", "[", "]"],
};
const FILES: [File; 5] = [
    HIDE,
    File { path: ".boxgate/project.toml", ..HIDE },
    File { path: ".boxgateignore", text: "README.md\n", nested: ["", "{", "}"], ..HIDE },
    File {
        path: ".boxgate/compose.yml",
        command: &["trust", "--yes"],
        text: "services: {db: {image: the-image}}\n",
        shown: "the-image",
        nested: ["services: ", "[", "]"],
        ..HIDE
    },
    File {
        path: "../tickets.json",
        command: &["plugin", "list"],
        text: r#"{"name":"tickets","label":"T","description":"D","category":"ticketing","actions":{"get":{"description":"G","scope":"read","method":"GET","path":"/"}}}"#,
        shown: "tickets",
        padding: " \n",
        nested: [r#"{"actions":"#, r#"{"a":"#, "}"],
    },
];

fn with_file(file: &File, text: &str) -> Ran {
    let world = World::new();
    if file.path.ends_with(".json") {
        world.settings(
            "[plugins.tickets]\nmanifest = \"~/tickets.json\"\nurl = \"https://tickets.example\"",
        );
    }
    world.write(file.path, text);
    Ran::of(capped(&world, 256).args(file.command))
}

#[track_caller]
fn is_refused(file: &File, text: &str, why: &str) {
    let ran = with_file(file, text);
    let (name, said) =
        (file.path.rsplit('/').next().unwrap(), format!("{}{}", ran.stdout, ran.stderr));
    let start: String = said.chars().take(600).collect();
    assert!(
        [1, 2].contains(&ran.code) && said.contains(name) && said.contains(why),
        "{name}: {start}"
    );
    assert!(said.len() < 2000, "{name}: {start}");
}

#[test]
fn a_file_has_1_mib() {
    for file in &FILES {
        let padding = file.padding.repeat(MIB / file.padding.len());
        let longest = format!("{}\n{}", &padding[..MIB - file.text.len() - 1], file.text);
        let shown = with_file(file, &longest).ok();
        assert!(shown.contains(file.shown), "{}: {shown}", file.path);
        is_refused(file, &format!("\n{longest}"), "1 MiB");
    }
}

#[test]
fn a_file_that_nests_past_128_levels_is_refused() {
    for (file, levels) in FILES.iter().flat_map(|file| [(file, 129), (file, 150_000)]) {
        let [start, open, close] = file.nested;
        is_refused(file, &format!("{start}{}1{}", open.repeat(levels), close.repeat(levels)), "");
    }
}

#[test]
fn an_ignore_file_may_be_all_patterns() {
    let file = &FILES[2];
    let names: String = (0..50_000).map(|number| format!("/folder/file-{number}\n")).collect();
    assert!(with_file(file, &(names + file.text)).ok().contains("hidden"));
    let globs: String = (0..60_000).map(|number| format!("*a*{number}*/b?\n")).collect();
    is_refused(file, &globs, "64 KiB");
    assert!(
        with_file(file, &format!("{}\n{}", &globs[..64 << 10], file.text)).ok().contains("hidden")
    );

    // A box can write these, and a checkpoint reads them.
    let world = World::new();
    world.write(".gitignore", &globs);
    (0..60)
        .for_each(|depth| _ = world.write("a/".repeat(depth) + "a/.gitignore", &globs[..64 << 10]));
    let turn = ["prompt", "shell", "echo made | tee made", "--policy", "auto"];
    assert_eq!(Ran::of(capped(&world, 384).args(turn)).ok(), "made\n");
}

#[test]
fn a_command_past_64_kib_is_asked_about_whole() {
    let world = World::new();
    world.settings("commands.allow = [\"echo\"]");
    let mut stage = stage(&world, 128);
    let turn = stage.begin_turn();
    let echo = |bytes: usize| Puppet::command(&format!("echo {}", "x".repeat(bytes - 5)));
    assert_eq!(stage.decide(echo(64 << 10), None).0["outcome"]["optionId"], "yes");
    let nested = format!("echo {}x{}", "$(echo ".repeat(8000), ")".repeat(8000));
    for command in [echo((64 << 10) + 1), echo(MIB), Puppet::command(&nested)] {
        let (result, _) = stage.decide(command, Some("reject_once"));
        assert_eq!(result["outcome"]["optionId"], "no");
    }
    stage.end_turn(turn);
}

#[test]
fn a_session_has_32_open_dialogs() {
    let world = World::new();
    let mut stage = stage(&world, 128);
    let turn = stage.begin_turn();
    let open = |number| {
        (stage.agent.ask(Puppet::command(&format!("tool-{number}"))), stage.editor.dialog())
    };
    let open: Vec<_> = (0..32).map(open).collect();
    let (refused, _) = stage.decide(Puppet::command("one-more"), None);
    assert!(refused["outcome"]["optionId"] == "no" && refused.to_string().contains("32 dialogs"));
    for (request, dialog) in open {
        stage.editor.choose(&dialog, "allow_once");
        assert_eq!(stage.agent.response(&request)["result"]["outcome"]["optionId"], "yes");
    }
    stage.decide(Puppet::command("one-more"), Some("allow_once"));
    stage.end_turn(turn);
}

fn captured(line: &str) -> Value {
    Ran::of(capped(&World::new(), 128).args(["run", "--json", "--", "bash", "-c", line])).json()
}

#[test]
fn a_captured_command_has_64_000_bytes() {
    for (bytes, is_cut) in [(64_000, false), (64_001, true), (200 * MIB, true)] {
        let report = captured(&format!("yes | head -c {bytes}"));
        assert_eq!(report["output"].as_str().unwrap().len(), 64_000);
        assert_eq!((&report["truncated"], &report["exit_code"]), (&json!(is_cut), &json!(0)));
    }
}

/// Times keep their distance from the limit, so that a busy machine passes too.
#[test]
fn a_captured_command_has_20_seconds_and_what_holds_its_pipe_2() {
    let start = Instant::now();
    let late = std::thread::spawn(|| captured("echo begun; sleep 30; echo late"));
    let report = captured("(sleep 0.2; echo soon; sleep 10; echo late) &");
    assert_eq!((&report["output"], &report["exit_code"]), (&json!("soon\n"), &json!(0)));
    let report = late.join().unwrap();
    assert_eq!((&report["output"], &report["timed_out"]), (&json!("begun\n"), &json!(true)));
    assert!(start.elapsed() >= Duration::from_secs(20));
}
