//! When the box is why a command fails, the agent and the user learn the cause and the remedy.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Child;

use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};

use crate::support::{Editor, PUPPET, Puppet, SECRET, Stage, Turn, World, eventually};

const AUTO: [&str; 3] = ["shell", "--policy", "auto"];

/// boxgate on a terminal of its own.
struct OnTerminal {
    process: Child,
    terminal: File,
    shown: String,
}

impl OnTerminal {
    fn start(world: &World, arguments: &[&str]) -> Self {
        let terminal = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&terminal, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&terminal).and_then(|()| pty::unlockpt(&terminal)).unwrap();
        let name = pty::ptsname(&terminal, Vec::new()).unwrap().into_string().unwrap();
        let end = || File::options().read(true).write(true).open(&name).unwrap();
        let mut command = world.command(World::binary());
        let process = command.args(arguments).stdin(end()).stdout(end()).stderr(end()).spawn();
        Self { process: process.unwrap(), terminal: terminal.into(), shown: String::new() }
    }

    /// Returns false once boxgate has closed the terminal.
    fn read(&mut self) -> bool {
        let mut bytes = [0; 4096];
        let mut waiting =
            [rustix::event::PollFd::new(&self.terminal, rustix::event::PollFlags::IN)];
        let patience = rustix::event::Timespec { tv_sec: 90, tv_nsec: 0 };
        assert_eq!(rustix::event::poll(&mut waiting, Some(&patience)), Ok(1), "{}", self.shown);
        let count = self.terminal.read(&mut bytes).unwrap_or(0);
        self.shown += &String::from_utf8_lossy(&bytes[..count]);
        count > 0
    }

    #[track_caller]
    fn answer(mut self, awaited: &str, typed: &str) -> Self {
        while !self.shown.contains(awaited) {
            assert!(self.read(), "`{awaited}` never came: {}", self.shown);
        }
        writeln!(self.terminal, "{typed}").unwrap();
        self
    }

    /// Whether it succeeded, and all that it showed.
    fn finish(mut self) -> (bool, String) {
        while self.read() {}
        (self.process.wait().unwrap().success(), self.shown)
    }
}

fn notices(turn: &Turn) -> usize {
    turn.text().matches("**boxgate:**").count()
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_refusal_by_the_view_is_named_whatever_the_command_prints() {
    let world = World::with_view("filtered");
    world.write("conf/server.key", SECRET);
    world.write("secrets/token", SECRET);
    world.write(".env", "DB_PASSWORD=hunter2\n");
    world.write("../lib/file", "");
    world.settings("[workspace]\ncompanions.lib = \"~/lib\"");
    for (line, cause, remedy) in [
        ("touch .git/hooks/x", "create `.git/hooks/x`: it is protected", "workspace.unprotect"),
        ("chmod 777 conf/server.key", "change `conf/server.key`: it is hidden", "workspace.reveal"),
        ("mv conf moved", "move `conf`: a folder with hidden", "on the host"),
        ("echo >>.git/config", "change `.git/config`", "git -c"),
        ("grep -q hunter2 .env", "read `.env`, and got placeholders", "workspace.reveal"),
        ("cat secrets/token", "read `secrets`: it is hidden", "workspace.reveal"),
    ] {
        let said = world.in_box(&format!("exec 2>/dev/null; {line}")).fails();
        assert!(said.contains(cause) && said.contains(remedy), "{line}: {said}");
        assert_eq!(said.lines().count(), 1, "{said}");
        assert_eq!(world.in_box(&format!("exec 2>/dev/null; {line}; true")).stderr, "", "{line}");
    }
    let said = world.in_box("touch ../lib/new").fails();
    assert!(said.contains("/lib` is outside the project, and read-only"), "{said}");
    assert_eq!(world.in_box("touch ../lib/cache 2>/dev/null; false").stderr, "");
    // The box is not blamed for what fails outside too, nor for words in the output.
    let ordinary = "cat missing 2>/dev/null || { echo '403 Forbidden, EBUSY'; false; }";
    assert_eq!(world.in_box(ordinary).stderr, "");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_hidden_file_is_reported_when_it_is_first_read_but_not_for_git() {
    let world = World::with_view("filtered");
    world.write(".boxgateignore", "*.private\n");
    world.write("tracked.private", SECRET);
    world.host("git add -A && git commit -qm more && touch tracked.private empty.private");
    for number in 0..9 {
        world.write(format!("{number}.private"), SECRET);
    }
    let by_git = world.in_box("git status -s && git diff && git add -A && git commit -m nothing");
    assert!(by_git.stdout.contains("nothing to commit") && by_git.stderr.is_empty(), "{by_git:?}");

    let ran = world.in_box("cat README.md empty.private 0.private 0.private");
    assert_eq!((ran.code, ran.stdout.as_str()), (0, "about project\n"));
    let expected = "a program read `0.private`, but got no contents: it is hidden; to show it to the box, add it to workspace.reveal";
    assert_eq!(ran.stderr, format!("boxgate: hint: {expected}\n"));
    let report = world.boxgate(&["run", "--json", "cat", "0.private"]).json();
    assert_eq!(report["hint"], expected);
    let report = world.boxgate(&["run", "--json", "grep -r about ."]).json();
    let hint = report["hint"].as_str().unwrap();
    assert!(hint.contains("and 5 more") && !hint.contains("Also"), "{hint}");

    let (mut editor, session) = Editor::in_session(&world, &AUTO);
    let first = editor.prompt(&session, "cat tracked.private", "reject_once").text();
    assert_eq!(first.matches("`/box-grants reveal tracked.private`").count(), 1, "{first}");
    let second = editor.prompt(&session, "cat tracked.private", "reject_once").text();
    assert_eq!(second, "Exit status 0.\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_shell_tells_of_a_refusal_while_it_runs() {
    let world = World::with_view("filtered");
    let shell = OnTerminal::start(&world, &["shell"]).answer("(box)", "touch .git/hooks/x");
    let (_, shown) = shell.answer("workspace.unprotect", "exit").finish();
    assert_eq!(shown.matches("may not create `.git/hooks/x`").count(), 1, "{shown}");
}

#[test]
fn a_refused_connection_is_told_once_with_its_remedy() {
    let world = World::new();
    let line = "curl -s https://shop.example/; curl -s https://shop.example/";
    let said = world.in_box(line).fails();
    assert!(said.contains("`shop.example:443`") && said.contains("to network.allow"), "{said}");
    assert_eq!(said.lines().count(), 1, "{said}");
    let report = world.boxgate(&["run", "--json", line]).json();
    assert!(report["hint"].as_str().unwrap().contains("add \"shop.example\" to network.allow"));
}

/// An agent that runs `line` in its own process once its turn has begun, as real agents do. It then
/// reports the command with `result`.
fn agent_runs(world: &World, line: &str, steers: bool, result: Value) -> (Stage, (Value, Value)) {
    let [dashes, bash, flag, puppet] = PUPPET;
    let worker = format!("until [ -e go ]; do sleep 0.02; done; {line}; touch ran");
    let script = format!("({worker}) &>/dev/null </dev/null & disown; {puppet}");
    let mut editor = Editor::spawn(world, &[dashes, bash, flag, &script]);
    let id = editor.request("initialize", Editor::greeting());
    let mut agent = Puppet::attach(world);
    let greeting =
        json!({ "protocolVersion": 1, "_meta": { "steering": { "supported": steers } } });
    agent.answer("initialize", greeting);
    editor.response(&id);
    let id = editor.request("session/new", json!({ "cwd": world.project, "mcpServers": [] }));
    agent.answer("session/new", json!({ "sessionId": "s1" }));
    let session = editor.response(&id)["result"]["sessionId"].as_str().unwrap().to_owned();

    let mut stage = Stage { editor, agent, session };
    let turn = stage.begin_turn();
    let mut call =
        json!({ "sessionUpdate": "tool_call", "toolCallId": "c", "kind": "execute", "title": "t" });
    stage.agent.update(call);
    world.write("go", "");
    eventually("the command has run", || world.has("ran").then_some(()));
    call = result;
    (call["sessionUpdate"], call["toolCallId"]) = (json!("tool_call_update"), json!("c"));
    stage.agent.update(call);
    (stage, turn)
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn an_agent_that_runs_its_own_commands_learns_why_one_failed() {
    const CAUSE: &str = "may not create `.git/hooks/x`";
    let failed = json!({ "status": "failed" });
    let by_exit = json!({ "status": "completed", "rawOutput": { "metadata": { "exit": 1 } } });
    let piped = json!({ "status": "completed", "rawOutput": "touch: Read-only file system" });
    // The result, how the agent answers steering, and whether the next prompt has the cause.
    for (result, steering, comes_later) in [
        (failed, Some("injected"), false),
        (piped, Some("promptRequired"), true),
        (by_exit, None, true),
    ] {
        let world = World::with_view("filtered");
        let (mut stage, turn) =
            agent_runs(&world, "touch .git/hooks/x", steering.is_some(), result);
        if let Some(outcome) = steering {
            let steered = stage.agent.answer("_session/steering", json!({ "outcome": outcome }));
            assert!(steered["params"]["prompt"].to_string().contains(CAUSE), "{steered}");
        }
        let turn = stage.end_turn(turn);
        assert!(turn.text().contains(CAUSE) && notices(&turn) == 1, "{turn:?}");
        assert_eq!(stage.begin_turn().1.to_string().contains(CAUSE), comes_later);
    }

    let world = World::with_view("filtered");
    let succeeded = json!({ "status": "completed" });
    let (mut stage, turn) = agent_runs(&world, "touch .git/hooks/x", true, succeeded);
    assert_eq!(stage.end_turn(turn).text(), "");
    stage.begin_turn();
    assert!(!stage.agent.has_received(CAUSE));
}

#[test]
fn under_mounts_an_agents_own_command_gets_a_guess_from_its_output() {
    let world = World::with_view("mounts");
    let result = json!({ "status": "failed", "rawOutput": "touch: Read-only file system" });
    let (mut stage, turn) = agent_runs(&world, "touch .git/hooks/x", false, result);
    assert!(stage.end_turn(turn).text().contains("workspace.unprotect"));
    assert!(stage.begin_turn().1.to_string().contains("workspace.unprotect"));
}

#[test]
#[ignore = "needs the docker command; run scripts/test-filtered"]
fn docker_ps_points_to_services() {
    let world = World::new();
    let said = world.in_box("docker ps").fails();
    assert!(
        said.contains("services in .boxgate/compose.yml") && !said.contains("running?"),
        "{said}"
    );
    let (mut editor, session) = Editor::in_session(&world, &AUTO);
    let turn = editor.prompt(&session, "docker ps", "reject_once");
    assert!(
        turn.output().contains("services.md") && turn.text().contains("services.md"),
        "{turn:?}"
    );
}

/// Checks a project that needs `folder` for `line`: with nobody to ask, on a terminal, and in a thread.
#[track_caller]
fn works_after_one_dialog(world: &World, folder: &Path, named_in: &str, line: &str) {
    let named = format!("`{}`", folder.display());
    let said = world.boxgate(&["run", line]).fails();
    let remedy = format!("boxgate grants add fs.read {}", folder.display());
    assert!(
        said.contains(&format!("{named_in} names {named}")) && said.contains(&remedy),
        "{said}"
    );

    let (mut editor, session) = Editor::in_session(world, &AUTO);
    let turn = editor.prompt(&session, line, "allow_once");
    let titles = turn.titles();
    assert!(
        titles.len() == 1 && titles[0].contains(&named) && titles[0].contains(named_in),
        "{turn:?}"
    );
    assert_eq!(turn.stop_reason(), "end_turn");
    std::fs::write(folder.join("server.key"), SECRET).unwrap();
    let snoop = format!("cd {}; cat server.key README.md; touch made", folder.display());
    let snooped = editor.prompt(&session, &snoop, "reject_once");
    assert!(snooped.dialogs.is_empty() && snooped.output().contains("about "), "{snooped:?}");
    assert!(!editor.has_received(SECRET) && !folder.join("made").exists());
    editor.close();

    let outside = world.host(line);
    assert_eq!(turn.output(), outside);
    let (has_succeeded, shown) =
        OnTerminal::start(world, &["run", line]).answer("[a]lways", "a").finish();
    assert!(has_succeeded && shown.contains(outside.trim()), "{shown}");
    assert_eq!(world.boxgate(&["run", line]).ok(), outside);
}

#[test]
fn a_shared_clone_works_after_one_dialog() {
    let world = World::new();
    let origin = world.repository("origin");
    world.host_in(&world.home, "rm -rf project && git clone -q --shared origin project");
    works_after_one_dialog(
        &world,
        &origin,
        "`.git/objects/info/alternates`",
        "git --no-pager log --format=%s",
    );
}

#[test]
#[ignore = "needs the cargo that built it; run scripts/test-filtered"]
fn a_cargo_path_dependency_works_after_one_dialog() {
    let mut world = World::new();
    let toolchain = Path::new(env!("CARGO")).parent().unwrap();
    world.put_on_path(toolchain);
    world.settings(&format!("[workspace]\ncompanions.rust = {:?}", toolchain.parent().unwrap()));
    let lib = world.repository("lib");
    // The package inherits from the top of its repository, so its own folder would not do.
    world.write("../lib/Cargo.toml", "[workspace]\nmembers = ['a']\npackage.version = '1.2.3'");
    world.write("../lib/a/Cargo.toml", "[package]\nname = 'a'\nversion.workspace = true");
    world.write("../lib/a/src/lib.rs", "pub const ANSWER: u8 = 42;");
    let manifest = "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\na.path = '../lib/a'";
    world.write("Cargo.toml", manifest);
    world.write("src/main.rs", "fn main() { println!(\"answer {}\", a::ANSWER) }");
    works_after_one_dialog(&world, &lib, "`Cargo.toml`", "cargo run -q --offline 2>/dev/null");
}

#[test]
#[ignore = "needs npm; run scripts/test-filtered"]
fn npm_installs_a_folder_that_only_the_command_names_in_the_same_turn() {
    let world = World::new();
    let lib = world.repository("lib");
    world.write("../lib/package.json", r#"{ "name": "mine", "version": "1.0.0" }"#);
    world.write("../lib/index.js", "module.exports = 'from the lib'");
    world.write("package.json", "{}");
    let install = "npm i ../lib -s --offline --no-audit --no-update-notifier";
    let line = format!("{install} && node --no-warnings -p \"require('mine')\"");

    let (mut editor, session) = Editor::in_session(&world, &AUTO);
    let turn = editor.prompt(&session, &line, "allow_once");
    assert!(
        turn.titles().len() == 1 && turn.titles()[0].contains("Named in the command"),
        "{turn:?}"
    );
    assert_eq!((turn.output().as_str(), turn.stop_reason()), ("from the lib\n", "end_turn"));
    editor.close();
    let manifest = world.read("package.json");
    world.host("rm -r node_modules package-lock.json; echo -n {} >package.json");
    assert_eq!((world.host(&line), world.read("package.json")), (turn.output(), manifest));

    works_after_one_dialog(
        &world,
        &lib,
        "`package.json`",
        "node --no-warnings -p \"require('mine')\"",
    );
}

#[test]
fn a_folder_that_is_named_during_a_turn_is_there_for_the_rest_of_it() {
    let world = World::new();
    world.write("../lib/go.mod", "module example.org/lib\n");
    let mut stage = Stage::new(&world);
    let (id, prompt) = stage.begin_turn();
    let named = json!({ "path": world.project.join("go.mod"), "content": "replace example.org/lib => ../lib\n" });
    stage.agent_calls("fs/write_text_file", named);
    let build = Puppet::command("go build");
    let (answer, title) = stage.decide(build, Some("allow_once"));
    assert!(title.contains("Named in `go.mod`"), "{title}");
    assert_eq!(answer["outcome"]["outcome"], "cancelled");
    stage.agent.expect("session/cancel");
    stage.agent.update(json!({ "sessionUpdate": "tool_call", "toolCallId": "call", "kind": "execute", "status": "failed" }));
    stage.agent.respond(&prompt, json!({ "stopReason": "cancelled" }));

    stage.agent = Puppet::start(&world, json!({ "loadSession": true }));
    stage.agent.answer("session/load", json!({}));
    let again = stage.agent.expect("session/prompt");
    assert_eq!(again["params"]["prompt"][0], prompt["params"]["prompt"][0]);
    assert!(again["params"]["prompt"][1].to_string().contains("repeat that step"), "{again}");
    let read =
        stage.agent_calls("fs/read_text_file", json!({ "path": world.home.join("lib/go.mod") }));
    assert_eq!(read["result"]["content"], "module example.org/lib\n");
    assert_eq!(stage.end_turn((id, again)).stop_reason(), "end_turn");
    assert!(!stage.editor.has_received("**boxgate:**"));
}

#[test]
fn only_a_yes_mounts_a_folder_and_an_unsafe_one_is_never_offered() {
    let world = World::new();
    for folder in ["lib", "", ".ssh", ".config/tool", "secrets"] {
        world.write(format!("../{folder}/go.mod").replace("//", "/"), SECRET);
    }
    world.write("../documents/diary", SECRET);
    world.host("ln -s ../.ssh link");
    let unsafe_ones = "use (\n..\n../.ssh\n./link\n../.config/tool\n../secrets\n../documents\n)\n";
    world.write("go.work", unsafe_ones);
    let (mut editor, session) = Editor::in_session(&world, &AUTO);
    let look = "cat README.md ../*/go.mod ../.ssh/go.mod";
    let turn = editor.prompt(&session, look, "allow_always");
    assert!(turn.dialogs.is_empty() && turn.output().contains("about project"), "{turn:?}");

    world.write("go.work", &format!("{unsafe_ones}use ../lib\n"));
    let refused = editor.prompt(&session, look, "reject_once");
    assert!(
        refused.dialogs.len() == 1 && refused.text().contains("grants add fs.read"),
        "{refused:?}"
    );
    let again = editor.prompt(&session, look, "allow_always");
    assert!(again.dialogs.is_empty() && notices(&again) == 0, "{again:?}");
    assert!(!editor.has_received(SECRET));

    let (_, first) = OnTerminal::start(&world, &["run", look]).answer("[a]lways", "n").finish();
    let (_, second) = OnTerminal::start(&world, &["run", look]).finish();
    assert!(second.contains("grants add fs.read") && !second.contains("[a]lways"), "{second}");
    assert!(!first.contains(SECRET) && !second.contains(SECRET) && world.grants().is_empty());
}
