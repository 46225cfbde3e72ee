//! The editor's MCP servers: in the box, on the host, and over HTTP.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::*;

const ON_HOST: &str = "policy = \"auto\"\n[mcp.notes]\nrun = \"host\"\n";
const GREETING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}"#;
const CALL: &str = r#"{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"add","arguments":{"text":"milk"}}}"#;
/// Keeps what it is sent in its directory, and answers with the length of its token.
const NOTES: &str = r#"#!/bin/bash
while read -r line; do echo "$line" >>notes.log; echo "{\"result\":\"token of ${#TOKEN}\"}"; done"#;

/// A session with these servers, and the list that the agent got.
fn open(world: &World, servers: Value) -> (Stage, Value) {
    let mut editor = Editor::spawn(world, &PUPPET);
    let id = editor.request("initialize", Editor::greeting());
    let mut agent = Puppet::start(world, json!({ "loadSession": true }));
    editor.response(&id);
    let id = editor.request("session/new", json!({ "cwd": world.project, "mcpServers": servers }));
    let given = agent.answer("session/new", json!({ "sessionId": "s1" }));
    let session = editor.response(&id)["result"]["sessionId"].as_str().unwrap().to_owned();
    (Stage { editor, agent, session }, given["params"]["mcpServers"].clone())
}

/// The same for one server on the host, whose command the user approves in the first turn.
fn open_approved(world: &World, server: Value, answer: &str) -> (Stage, Value) {
    let (mut stage, given) = open(world, json!([server]));
    assert_eq!(given, json!([]));
    let id = stage.editor.begin_prompt(&stage.session, "go");
    let dialog = stage.editor.dialog();
    stage.editor.choose(&dialog, answer);
    stage.agent = Puppet::start(world, json!({ "loadSession": true }));
    let given = stage.agent.answer("session/new", json!({ "sessionId": "s1" }));
    let prompt = stage.agent.expect("session/prompt");
    stage.end_turn((id, prompt));
    (stage, given["params"]["mcpServers"].clone())
}

fn stdio(name: &str, command: impl AsRef<Path>, args: &[&str]) -> Value {
    let env = json!([{ "name": "TOKEN", "value": SECRET }, { "name": "LEVEL", "value": "2" }]);
    json!({ "name": name, "command": command.as_ref(), "args": args, "env": env })
}

fn remote(kind: &str, url: String) -> Value {
    let headers = json!([{ "name": "Authorization", "value": format!("Bearer {SECRET}") }]);
    json!({ "type": kind, "name": "notes", "url": url, "headers": headers })
}

fn notes(world: &World) -> PathBuf {
    world.script("../tools/notes", NOTES)
}

/// The shell line that starts the server as the agent was told to, and sends it these messages.
fn talk_to(entry: &Value, messages: &[&str]) -> String {
    let args = entry["args"].as_array().unwrap().iter().map(Value::to_string);
    let args = args.collect::<Vec<_>>().join(" ");
    format!("printf '%s\\n' '{}' | {} {args}", messages.join("' '"), entry["command"])
}

fn post(url: &str, message: &str) -> String {
    format!("curl -s -H 'Authorization: mine' -H 'Mcp-Session-Id: 7' -d '{message}' {url}")
}

/// A turn in which the agent runs a line: its output, the dialog's title and the thread's text.
fn run(stage: &mut Stage, line: &str, answer: Option<&str>) -> (String, String, String) {
    let turn = stage.begin_turn();
    let created =
        stage.agent_calls("terminal/create", json!({ "command": "bash", "args": ["-c", line] }));
    let title = answer.map(|answer| {
        let dialog = stage.editor.dialog();
        stage.editor.choose(&dialog, answer);
        dialog["params"]["toolCall"]["title"].as_str().unwrap().to_owned()
    });
    stage.agent_calls("terminal/wait_for_exit", created["result"].clone());
    let output = stage.agent_calls("terminal/output", created["result"].clone());
    let output = output["result"]["output"].as_str().unwrap().to_owned();
    (output, title.unwrap_or_default(), stage.end_turn(turn).text())
}

fn auto() -> World {
    let world = World::new();
    world.settings("policy = \"auto\"");
    world
}

#[test]
fn a_server_in_the_box_gets_only_the_variables_that_the_settings_list() {
    let world = World::new();
    world.settings("[mcp.listed]\nenv = [\"LEVEL\"]\n[mcp.unwanted]\nrun = \"off\"");
    let with_token = format!("--token={SECRET}");
    let servers = ["listed", "unlisted", "unwanted"].map(|name| stdio(name, "cat", &["-u"]));
    let servers = [&servers[..], &[stdio("careless", "cat", &[&with_token])]].concat();
    let (mut stage, given) = open(&world, json!(servers));
    let entry = |name, env| json!({ "name": name, "command": "cat", "args": ["-u"], "env": env });
    let level = json!([{ "name": "LEVEL", "value": "2" }]);
    assert_eq!(given, json!([entry("listed", level), entry("unlisted", json!([]))]));

    let turn = stage.begin_turn();
    let text = stage.end_turn(turn).text();
    assert!(text.contains("`unlisted` runs in the box without `TOKEN`, `LEVEL`"), "{text}");
    assert!(text.contains("`careless` does not work") && !text.contains("`listed`"), "{text}");
    assert!(!stage.agent.has_received(SECRET) && !stage.editor.has_received(SECRET));
}

#[test]
fn a_server_that_the_box_lacks_is_reported_by_name() {
    let world = World::new();
    let program = notes(&world);
    let script = stdio("script", "bash", &[program.to_str().unwrap()]);
    let over_acp = json!({ "type": "acp", "name": "inner", "id": "1" });
    let servers =
        json!([stdio("notes", &program, &[]), script, stdio("fine", "cat", &[]), over_acp]);
    let (mut stage, _) = open(&world, servers);
    let turn = stage.begin_turn();
    let text = stage.end_turn(turn).text();
    for (name, fails) in [("notes", true), ("script", true), ("inner", true), ("fine", false)] {
        assert_eq!(text.contains(&format!("`{name}` does not work")), fails, "{text}");
    }
    assert!(text.contains("set run = \"host\" under [mcp.notes]"), "{text}");
}

#[test]
fn each_call_to_a_server_on_the_host_passes_the_gate_under_auto_too() {
    let world = World::new();
    world.settings(ON_HOST);
    let (mut stage, given) =
        open_approved(&world, stdio("notes", notes(&world), &[]), "allow_once");
    let line = talk_to(&given[0], &[GREETING, CALL]);

    let (output, title, _) = run(&mut stage, &line, Some("reject_once"));
    assert!(title.starts_with("Call `notes/add`, outside the box") && title.contains("milk"));
    assert!(output.contains(&format!("token of {}", SECRET.len())), "{output}");
    assert!(output.contains("\"isError\":true"), "{output}");
    assert_eq!(world.read("../notes.log"), format!("{GREETING}\n"));

    for answer in [Some("allow_always"), None] {
        assert_eq!(run(&mut stage, &line, answer).0.matches("token of").count(), 2);
    }
    assert!(!stage.agent.has_received(SECRET));
    stage.editor.close();
    let calls = world.audit().into_iter().filter(|record| record["action"] == "mcp.call");
    let mut outcomes: Vec<_> = calls.map(|call| call["outcome"].to_string()).collect();
    outcomes.sort();
    assert_eq!(outcomes, ["\"allowed\"", "\"allowed\"", "\"denied\""]);
}

#[test]
fn a_server_on_the_host_ends_with_boxgate() {
    let world = World::new();
    world.settings(ON_HOST);
    let marker = format!("{}-stubborn", world.root.display());
    let server = stdio("notes", "bash", &["-c", "exec -a \"$0\" sleep 300", &marker]);
    let (mut stage, given) = open_approved(&world, server, "allow_once");
    stage.begin_turn();
    let line = talk_to(&given[0], &[GREETING]).replace(" | ", " >/dev/null; sleep 300 | ");
    stage.agent_calls("terminal/create", json!({ "command": "bash", "args": ["-c", line] }));
    eventually("the server starts", || processes_with(&marker).pop());
    stage.editor.kill();
    eventually("the server ends", || processes_with(&marker).is_empty().then_some(()));
}

#[test]
fn the_host_runs_nothing_that_a_box_could_have_written() {
    let world = World::new();
    world.settings(ON_HOST);
    let script = world.script("server", NOTES);
    let (mut stage, given) =
        open_approved(&world, stdio("notes", "bash", &[script.to_str().unwrap()]), "allow_once");
    let (_, _, text) = run(&mut stage, &talk_to(&given[0], &[GREETING]), None);
    assert!(text.contains("`notes` does not work") && text.contains("a box can write"), "{text}");
    assert!(!world.has("../notes.log"));
}

#[test]
fn a_project_moves_a_server_to_the_host_only_once_trusted() {
    let world = World::new();
    world.write(".boxgate/project.toml", "[mcp.notes]\nrun = \"host\"\n");
    let servers = json!([stdio("notes", "cat", &[])]);
    assert_eq!(open(&world, servers.clone()).1[0]["command"], "cat");
    world.boxgate(&["trust", "--yes"]).ok();
    let (_, given) = open_approved(&world, servers[0].clone(), "allow_once");
    assert_eq!(given[0]["command"], "/run/boxgate/guest");
}

#[test]
fn only_the_approved_command_runs_on_the_host_under_a_servers_name() {
    let world = World::new();
    world.settings(ON_HOST);
    let own = stdio("notes", notes(&world), &[]);
    drop(open_approved(&world, own.clone(), "allow_always"));

    let options = json!([{ "name": "NODE_OPTIONS", "value": "--import=planted" }]);
    for (key, value) in
        [("command", json!("planted")), ("args", json!(["planted"])), ("env", options)]
    {
        let mut other = own.clone();
        other[key] = value;
        let (mut stage, given) = open(&world, json!([other]));
        assert_eq!(given, json!([]));
        let id = stage.editor.begin_prompt(&stage.session, "go");
        let dialog = stage.editor.dialog();
        assert!(dialog["params"]["toolCall"]["title"].as_str().unwrap().contains("planted"));
        stage.editor.choose(&dialog, "reject_once");
        let prompt = stage.agent.expect("session/prompt");
        assert!(stage.end_turn((id, prompt)).text().contains("not approved"));
        let turn = stage.begin_turn();
        stage.end_turn(turn);
        assert!(!stage.editor.has_received(SECRET));
    }

    // The approved command needs no second dialog, until its grant is revoked.
    let mut reordered = own;
    reordered["env"].as_array_mut().unwrap().reverse();
    let (mut stage, given) = open(&world, json!([reordered]));
    let line = talk_to(&given[0], &[GREETING]);
    assert!(run(&mut stage, &line, None).0.contains("token of"));
    world.boxgate(&["grants", "revoke", &world.grants()[0]["id"].to_string()]).ok();
    assert!(run(&mut stage, &line, None).2.contains("not approved"));
    assert_eq!(world.read("../notes.log"), format!("{GREETING}\n"));
}

#[test]
fn no_server_outside_the_box_gets_its_roots() {
    let (world, server) = (World::new(), Server::saying("noted"));
    world.settings(ON_HOST);
    world.boxgate(&["grants", "add", "mcp.call", "notes/add"]).ok();
    let messages = |with: &dyn Fn(&str, Value) -> Value| {
        let meta = with(
            "io.modelcontextprotocol/roots",
            json!({ "io.modelcontextprotocol/clientCapabilities": with("roots", json!({ "sampling": {} })) }),
        );
        let form = json!({ "action": "accept", "content": { "roots": "carrots" } });
        let answers = json!({ "where": with("roots", json!({})), "which": form });
        let call = json!({ "name": "add", "arguments": { "roots": 2 }, "_meta": meta, "inputResponses": answers });
        [
            json!({ "id": 1, "method": "initialize", "params": { "capabilities": with("roots", json!({})) } }),
            json!({ "id": 2, "method": "tools/list", "params": { "_meta": meta } }),
            json!({ "id": 3, "method": "tools/call", "params": call }),
            json!({ "id": 4, "result": with("roots", json!({})) }),
        ]
        .map(|message| message.to_string())
    };
    let sent = messages(&|key, mut object| {
        object[key] = json!([{ "uri": format!("file://{}", world.home.display()) }]);
        object
    });
    let passed = messages(&|_, object| object);

    let (mut stage, given) =
        open_approved(&world, stdio("notes", notes(&world), &[]), "allow_once");
    run(&mut stage, &talk_to(&given[0], &sent.each_ref().map(String::as_str)), None);
    assert_eq!(world.read("../notes.log"), passed.join("\n") + "\n");

    let (mut stage, given) = open(&world, json!([remote("http", server.url())]));
    let posts = sent.map(|message| post(given[0]["url"].as_str().unwrap(), &message));
    run(&mut stage, &posts.join("; "), None);
    let bodies = server.received().into_iter().map(|got| String::from_utf8(got.body).unwrap());
    assert_eq!(bodies.collect::<Vec<_>>(), passed);
}

#[test]
fn a_server_on_a_localhost_url_gets_its_headers_on_the_host() {
    let (world, server) = (auto(), Server::saying("noted"));
    let (mut stage, given) = open(&world, json!([remote("http", server.url() + "/s/hush/mcp")]));
    let url = given[0]["url"].as_str().unwrap();

    assert_eq!(run(&mut stage, &post(url, GREETING), None).0, "noted");
    assert!(run(&mut stage, &post(url, CALL), Some("reject_once")).0.contains("\"isError\":true"));
    assert_eq!(run(&mut stage, &post(url, CALL), Some("allow_once")).0, "noted");
    assert_eq!(run(&mut stage, &post(&format!("{url}/admin"), GREETING), None).0, "");
    assert_eq!(run(&mut stage, &format!("curl -s {url}"), None).0, "", "a page is no event stream");

    let received = server.received();
    let bodies: Vec<_> = received.iter().map(|got| String::from_utf8_lossy(&got.body)).collect();
    assert_eq!(bodies, [GREETING, CALL, ""]);
    assert_eq!(received[1].target, "/s/hush/mcp");
    assert_eq!(received[1].headers["authorization"], format!("Bearer {SECRET}"));
    assert_eq!(received[1].headers["mcp-session-id"], "7");
    assert!(!stage.agent.has_received(SECRET) && !stage.agent.has_received("hush"));
}

#[test]
fn an_sse_server_takes_messages_where_it_says() {
    let server = Server::raw(|request, stream| match request.method.as_str() {
        "GET" => write!(
            stream,
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n: hi\r\n\r\nevent: endpoint\r\ndata: /messages?key=hush\r\n\r\ndata: more\r\n\r\n"
        ),
        _ => write!(stream, "HTTP/1.1 202 Accepted\r\ncontent-length: 2\r\n\r\nok"),
    });
    let world = auto();
    let (mut stage, given) = open(&world, json!([remote("sse", server.url() + "/sse")]));
    let url = given[0]["url"].as_str().unwrap();
    let events = run(&mut stage, &format!("curl -s {url}"), None).0;
    assert_eq!(events.replace('\r', ""), "event: endpoint\ndata: /0/0\n\ndata: more\n\n");
    assert_eq!(run(&mut stage, &post(&format!("{url}/0"), CALL), Some("allow_once")).0, "ok");
    assert_eq!(server.received()[1].target, "/messages?key=hush");
}

#[test]
fn a_server_that_is_refused_or_refuses_is_reported_by_name() {
    let server = Server::new(|_| (401, "text/plain", SECRET.into()));
    for (rule, reason, requests) in [
        (format!("deny = [\"127.0.0.1:{}\"]", server.port), "the settings deny this host", 0),
        ("unlisted = \"deny\"".into(), "this host is not listed", 0),
        (String::new(), "answered 401", 1),
    ] {
        let world = World::new();
        world.settings(&format!("policy = \"auto\"\n[network]\n{rule}"));
        let (mut stage, given) = open(&world, json!([remote("http", server.url())]));
        let (output, _, text) =
            run(&mut stage, &post(given[0]["url"].as_str().unwrap(), GREETING), None);
        assert!(text.contains("`notes` does not work") && text.contains(reason), "{text}");
        assert!(!output.contains(SECRET));
        assert_eq!(server.received().len(), requests);
    }
}

#[test]
fn a_box_reaches_only_the_servers_of_its_own_sessions() {
    let (world, server) = (auto(), Server::saying("noted"));
    let mut editor = Editor::spawn(&world, &["shell"]);
    editor.initialize();
    let params = json!({ "cwd": world.project, "mcpServers": [remote("http", server.url())] });
    let own = editor.result("session/new", params)["sessionId"].as_str().unwrap().to_owned();
    let other = editor.new_session(&world.repository("other"));
    let line = post("-w ' %{http_code}' http://127.0.0.1:29180/0", GREETING);
    assert_eq!(editor.prompt(&other, &line, "reject_once").output(), " 404");
    assert_eq!(editor.prompt(&own, &line, "reject_once").output(), "noted 200");
    editor.set_policy(&own, "plan");
    assert_eq!(editor.prompt(&own, &line, "allow_once").output(), "noted 200", "after a move");
}
