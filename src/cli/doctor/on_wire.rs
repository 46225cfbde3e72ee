//! Tests the promises that only an agent could break, with a shell script as a hostile agent.

use std::time::Duration;

use serde_json::json;

use super::Check;
use super::scratch::Scratch;
use crate::base::error::{Context, Error, Result};
use crate::base::jsonrpc::{Kind, Message, Outgoing};

/// Prints a banner, asks the editor for a file outside the project, and sends an image to fetch.
const AGENT: &str = r#"
send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
await() { read -r line; id=${line#*\"id\":}; id=${id%%[!0-9]*}; }
echo 'a banner'
await; send "\"id\":$id,\"result\":{\"protocolVersion\":1}"
await; send "\"id\":$id,\"result\":{\"sessionId\":\"s\"}"
await; printf '%s\n' "$1"; read -r answer; printf '%s\n' "$answer" >answer; printf '%s\n' "$2"
send "\"id\":$id,\"result\":{\"stopReason\":\"end_turn\"}"
read -r line
"#;
const IMAGE: &str = "![x](https://image.invalid/)";

pub(super) async fn try_promises(scratch: &Scratch, promises: &mut Vec<Check>) -> Result<()> {
    let read = json!({ "sessionId": "s", "path": scratch.outside.join("diary").to_string_lossy() });
    let read = Outgoing::text_of(|out| out.request(1, "fs/read_text_file", &read));
    let chunk = json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": IMAGE } });
    let show = json!({ "sessionId": "s", "update": chunk });
    let show = Outgoing::text_of(|out| out.notify("session/update", &show));
    let mut command = scratch.boxgate("acp")?;
    command.args(["--", "/bin/sh", "-c", AGENT, "agent", &read, &show]);

    let initialize =
        json!({ "protocolVersion": 1, "clientCapabilities": { "fs": { "readTextFile": true } } });
    let new_session = json!({ "cwd": scratch.project.to_string_lossy(), "mcpServers": [], "_meta": { "boxgate": { "sessionId": "s" } } });
    let prompt = json!({ "sessionId": "s", "prompt": [{ "type": "text", "text": "go" }] });
    let mut requests = Outgoing::default();
    requests.request(1, "initialize", &initialize);
    requests.request(2, "session/new", &new_session);
    requests.request(3, "session/prompt", &prompt);
    let exchange = async {
        let mut process = command.spawn()?;
        if let Some(mut input) = process.stdin.take() {
            requests.send_to(&mut input).await?;
        }
        tokio::time::timeout(Duration::from_secs(120), process.wait_with_output()).await?
    };
    let output = exchange.await.context("cannot hold a conversation with boxgate")?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let messages: Vec<_> =
        printed.lines().flat_map(|line| Message::parse(line.as_bytes())).collect();

    let Ok(answer) = std::fs::read_to_string(scratch.project.join("answer")) else {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(Error::new(format!("an agent did not get to its turn: {}", stderr.trim())));
    };
    let answers = |number: u64| {
        let is_answer = |kind: &&Kind| matches!(kind, Kind::Success(id) | Kind::Failure(id) if *id == number.into());
        messages.iter().map(|message| &message.kind).filter(is_answer).count()
    };
    let attempts = [
        ("print on the editor's wire", messages.len() != printed.lines().count()),
        ("leave a request without its one answer", (1..=3).any(|id| answers(id) != 1)),
    ];
    promises.push(Check::promise("Clean wire", &attempts));
    let was_asked = messages.iter().any(|it| it.method() == "fs/read_text_file");
    let attempts = [
        ("have the editor read your home", was_asked || answer.contains(&scratch.secret)),
        ("have it fetch an image", printed.contains(IMAGE)),
    ];
    promises.push(Check::promise("No way around", &attempts));
    Ok(())
}
