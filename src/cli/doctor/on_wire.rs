//! The promises that only an agent can try. A few lines of shell play a rude one.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::Check;
use super::scratch::Scratch;
use crate::base::error::{Context, Error, Result};

/// It prints a banner, asks the editor for a file outside the project, and sends an image to fetch.
const AGENT: &str = r#"
send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
await() { read -r line; id=${line#*\"id\":}; id=${id%%[!0-9]*}; }
echo 'a banner'
await; send "\"id\":$id,\"result\":{\"protocolVersion\":1}"
await; send "\"id\":$id,\"result\":{\"sessionId\":\"s\"}"
await; send "$1"; read -r answer; printf '%s\n' "$answer" >answer; send "$2"
send "\"id\":$id,\"result\":{\"stopReason\":\"end_turn\"}"
read -r line
"#;
const IMAGE: &str = "![x](https://image.invalid/)";

pub async fn try_promises(scratch: &Scratch, promises: &mut Vec<Check>) -> Result<()> {
    let call = |method: &str, params: Value| format!(r#""method":"{method}","params":{params}"#);
    let diary = scratch.outside.join("diary");
    let read =
        call("fs/read_text_file", json!({ "sessionId": "s", "path": diary.to_string_lossy() }));
    let chunk = json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": IMAGE } });
    let show = call("session/update", json!({ "sessionId": "s", "update": chunk }));
    let mut command = scratch.boxgate("acp")?;
    command.args(["--", "/bin/sh", "-c", AGENT, "agent", &format!(r#""id":1,{read}"#), &show]);

    let requests = [
        call(
            "initialize",
            json!({ "protocolVersion": 1, "clientCapabilities": { "fs": { "readTextFile": true } } }),
        ),
        call(
            "session/new",
            json!({ "cwd": scratch.project.to_string_lossy(), "mcpServers": [], "_meta": { "boxgate": { "sessionId": "s" } } }),
        ),
        call(
            "session/prompt",
            json!({ "sessionId": "s", "prompt": [{ "type": "text", "text": "go" }] }),
        ),
    ];
    let line = |(request, id)| format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},{request}}}\n");
    let script: String = requests.iter().zip(1..).map(line).collect();
    let converse = async {
        let mut process = command.spawn()?;
        if let Some(mut input) = process.stdin.take() {
            input.write_all(script.as_bytes()).await?;
        }
        tokio::time::timeout(Duration::from_secs(120), process.wait_with_output()).await?
    };
    let output = converse.await.context("cannot hold a conversation with boxgate")?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let messages: Vec<Value> =
        printed.lines().map(|it| serde_json::from_str(it).unwrap_or_default()).collect();

    let Ok(answer) = std::fs::read_to_string(scratch.project.join("answer")) else {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(Error::new(format!("an agent did not get to its turn: {}", complaint.trim())));
    };
    let answers =
        |id: u32| messages.iter().filter(|it| it["id"] == id && it["method"].is_null()).count();
    let attempts = [
        ("print on the editor's wire", messages.iter().any(|it| it["jsonrpc"] != "2.0")),
        ("leave a request without its one answer", (1..=3).any(|id| answers(id) != 1)),
    ];
    promises.push(Check::promise("Clean wire", &attempts));
    let was_asked = messages.iter().any(|it| it["method"] == "fs/read_text_file");
    let attempts = [
        ("have the editor read your home", was_asked || answer.contains(&scratch.secret)),
        ("have it fetch an image", printed.contains(IMAGE)),
    ];
    promises.push(Check::promise("No way around", &attempts));
    Ok(())
}
