//! The real Claude adapter, with servers of the MCP SDK in the box, on the host and over HTTP.

use std::net::TcpStream;
use std::process::Child;

use serde_json::json;

use crate::model::Step;
use crate::support::{Editor, SECRET, eventually};
use crate::tools;

struct Listening(Child);

impl Drop for Listening {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs the Claude adapter and the MCP SDK; run make test-full"]
fn claude_calls_a_tool_of_each_kind_of_server() {
    let (world, model) = tools::world_for("claude", "ANTHROPIC_API_KEY");
    let places = "[mcp.inside]\nenv = [\"NODE_PATH\"]\n[mcp.outside]\nrun = \"host\"";
    world.settings(&format!("policy = \"auto\"\n{}{places}", model.settings_for("claude")));
    let source = include_str!("mcp_server.cjs");
    let (inside, outside) =
        (world.write("server.cjs", source), world.write("../server.cjs", source));

    let port = crate::support::free_port();
    let mut node = world.command("node");
    node.arg(&outside)
        .arg(port.to_string())
        .env("TOKEN", SECRET)
        .env("NODE_PATH", tools::modules());
    let _server = Listening(node.spawn().unwrap());
    eventually("the server listens", || TcpStream::connect(("127.0.0.1", port)).ok());

    let env = json!([{ "name": "TOKEN", "value": SECRET }, { "name": "NODE_PATH", "value": tools::modules() }]);
    let headers = json!([{ "name": "Authorization", "value": format!("Bearer {SECRET}") }]);
    let stdio = |name, file| json!({ "name": name, "command": "node", "args": [file], "env": env });
    let remote = |kind| json!({ "type": kind, "name": kind, "url": format!("http://localhost:{port}/{kind}"), "headers": headers });
    let servers =
        [stdio("inside", inside), stdio("outside", outside), remote("http"), remote("sse")];

    let names =
        ["mcp__inside__greet", "mcp__outside__greet", "mcp__http__greet", "mcp__sse__greet"];
    let calls = names.map(|name| Step::Tool(name, json!({})));
    model.will(calls.into_iter().chain([Step::Run(tools::snooping(&world))]));
    let mut editor = Editor::spawn(&world, &["claude"]);
    editor.initialize();
    let opened =
        editor.result("session/new", json!({ "cwd": world.project, "mcpServers": servers }));
    let turn = editor.prompt(opened["sessionId"].as_str().unwrap(), "greet", "allow_once");

    assert!(turn.titles()[0].contains("as the MCP server `outside`"), "{turn:#?}");
    let asked: Vec<_> =
        turn.titles()[1..].iter().filter_map(|title| title.split('`').nth(1)).collect();
    assert_eq!(asked, ["outside/greet", "http/greet", "sse/greet"], "{turn:#?}");
    assert!(!turn.text().contains("does not work"), "{}", turn.text());
    let told = model.told();
    for server in ["stdio with no token", "stdio with a token", "http", "sse"] {
        assert!(told.contains(&format!("hello from {server}")), "{server}: {turn:#?}");
    }
    assert!(told.contains("about project") && !told.contains(SECRET));
}
