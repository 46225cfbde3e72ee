//! Plugins of each kind against mock systems, as an agent and as the user reach them.

mod conformance;
mod files;
mod github;
mod listing;
mod setup;
mod watch;

use std::io::Write;

use serde_json::{Value, json};

use crate::support::*;

const TOKEN: &str = "made-up-forge-token-93b1";

/// A world whose settings hold these tables, with the token in `FORGE_TOKEN`.
fn world_with(tables: &str) -> World {
    let mut world = World::new();
    world.set("FORGE_TOKEN", TOKEN);
    world.settings(&format!("policy = \"auto\"\n{tables}"));
    world
}

fn table(name: &str, url: &str, more: &str) -> String {
    format!("[plugins.{name}]\nurl = \"{url}\"\ntoken_env = \"FORGE_TOKEN\"\n{more}\n")
}

/// The plugin `forge`, from this manifest.
fn world_for(manifest: Value, url: &str, more: &str) -> World {
    let world = world_with(&table("forge", url, &format!("manifest = \"forge.json\"\n{more}")));
    world.write("../.config/boxgate/forge.json", &manifest.to_string());
    world
}

/// A server whose answers have a status, extra header lines and a body.
fn system(answer: impl Fn(&Received) -> (u16, String, String) + Send + Sync + 'static) -> Server {
    Server::raw(move |request, stream| {
        let (status, headers, body) = answer(request);
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 {status} X\r\n{headers}content-length: {length}\r\nconnection: close\r\n\r\n{body}"
        )
    })
}

fn ok(body: Value) -> (u16, String, String) {
    (200, String::new(), body.to_string())
}

/// The shell line by which a box sends one request to the `boxgate` server.
fn mcp_line(method: &str, params: Value) -> String {
    let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    format!(
        "printf '%s\\n' {} | /run/boxgate/guest bridge 127.0.0.1:29181 boxgate",
        shlex::try_quote(&message.to_string()).unwrap()
    )
}

/// The shell agent, which calls tools as a model would.
struct Agent {
    editor: Editor,
    session: String,
}

#[derive(Debug)]
struct Called {
    text: String,
    failed: bool,
    turn: Turn,
}

impl Agent {
    fn start(world: &World) -> Self {
        let (editor, session) = Editor::in_session(world, &["shell"]);
        Self { editor, session }
    }

    fn run(&mut self, line: &str) -> String {
        self.editor.prompt(&self.session, line, "reject_once").output()
    }

    #[track_caller]
    fn ask(&mut self, method: &str, params: Value, answer: &str) -> (Value, Turn) {
        let turn = self.editor.prompt(&self.session, &mcp_line(method, params), answer);
        let response: Value =
            serde_json::from_str(&turn.output()).unwrap_or_else(|_| panic!("{turn:#?}"));
        (response["result"].clone(), turn)
    }

    fn tools(&mut self) -> (Vec<String>, Turn) {
        let (result, turn) = self.ask("tools/list", json!({}), "reject_once");
        let tools = result["tools"].as_array().unwrap().iter();
        (tools.map(|tool| tool["name"].as_str().unwrap().to_owned()).collect(), turn)
    }

    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value, answer: &str) -> Called {
        let (result, turn) =
            self.ask("tools/call", json!({ "name": tool, "arguments": arguments }), answer);
        let text = result["content"][0]["text"].as_str().unwrap().to_owned();
        Called { text, failed: result["isError"] == true, turn }
    }
}
