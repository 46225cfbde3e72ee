//! Speaks MCP on one connection from a box. Calls run side by side, and each is answered once.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{SinkExt, Stream, StreamExt};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::io::AsyncWrite;
use tokio::time::MissedTickBehavior;
use tokio_util::codec::{FramedWrite, LinesCodec};

use crate::base::error::Error;
use crate::base::jsonrpc::RpcError;
use crate::launch::BoxGate;
use crate::launch::tools::{Failure, SERVER, Tool};

/// Newest first. Tools work alike in all of them.
const VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const MAX_OPEN_CALLS: usize = 32;
/// A call can wait long for a dialog, and some clients give up on one that shows no progress.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// The tools, as one box has them.
pub(super) trait Bench {
    async fn instructions(&self) -> String;
    async fn list(&self) -> Vec<Tool>;
    async fn call(&self, name: &str, arguments: Value) -> Result<String, Failure>;
}

struct Open {
    abort: AbortHandle,
    progress_token: Value,
}

pub async fn serve(
    from_box: impl Stream<Item = String> + Unpin,
    to_box: impl AsyncWrite + Unpin,
    caller: Rc<BoxGate>,
) {
    converse(from_box, to_box, &caller, HEARTBEAT).await;
}

/// Ends when the input has closed and every call is answered.
pub(super) async fn converse(
    from_box: impl Stream<Item = String> + Unpin,
    to_box: impl AsyncWrite + Unpin,
    bench: &impl Bench,
    heartbeat: Duration,
) {
    let (mut from_box, mut to_box) = (from_box.fuse(), FramedWrite::new(to_box, LinesCodec::new()));
    let (mut running, mut open) = (FuturesUnordered::new(), HashMap::<String, Open>::new());
    // The timer outlives each pass of the loop, so that other messages do not put a beat off.
    let (mut beats, mut timer) = (0_u64, tokio::time::interval(heartbeat));
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let messages = tokio::select! {
            Some(line) = from_box.next() => match serde_json::from_str::<Value>(&line) {
                Ok(message) if message["method"] == "notifications/cancelled" => {
                    let cancelled = open.remove(&message["params"]["requestId"].to_string());
                    cancelled.into_iter().for_each(|call| call.abort.abort());
                    continue;
                }
                Ok(message) if message["method"].is_string() && !message["id"].is_null() => {
                    let key = message["id"].to_string();
                    if open.len() >= MAX_OPEN_CALLS || open.contains_key(&key) {
                        let why = format!("{MAX_OPEN_CALLS} calls are open, or one with this id");
                        vec![response(&message["id"], Err(RpcError::internal(why)))]
                    } else {
                        let progress_token = message["params"]["_meta"]["progressToken"].clone();
                        let (call, abort) = abortable(answer(bench, message));
                        if open.is_empty() {
                            timer.reset();
                        }
                        open.insert(key, Open { abort, progress_token });
                        running.push(call);
                        continue;
                    }
                }
                Ok(Value::Object(_)) => continue,
                _ if line.trim().is_empty() => continue,
                _ => {
                    let error = RpcError::invalid_params("not one JSON object");
                    vec![response(&Value::Null, Err(RpcError { code: RpcError::UNPARSABLE, ..error }))]
                }
            },
            Some(finished) = running.next() => {
                let Ok(answer): Result<Value, _> = finished else { continue };
                open.remove(&answer["id"].to_string());
                vec![answer]
            }
            _ = timer.tick(), if !open.is_empty() => {
                beats += 1;
                let tokens = open.values().map(|call| &call.progress_token);
                tokens.filter(|token| !token.is_null()).map(|token| progress(token, beats)).collect()
            }
            else => return,
        };
        for message in messages {
            if to_box.send(message.to_string()).await.is_err() {
                return;
            }
        }
    }
}

async fn answer(bench: &impl Bench, mut request: Value) -> Value {
    let mut params = request.get_mut("params").map(Value::take).unwrap_or_default();
    let outcome = match request["method"].as_str().unwrap_or_default() {
        "initialize" => {
            let wanted = VERSIONS.iter().find(|version| params["protocolVersion"] == **version);
            Ok(json!({
                "protocolVersion": wanted.unwrap_or(&VERSIONS[0]),
                "capabilities": { "tools": {} },
                "instructions": bench.instructions().await,
                "serverInfo": { "name": SERVER, "version": env!("CARGO_PKG_VERSION") },
            }))
        }
        "ping" => Ok(json!({})),
        "tools/list" => {
            let entry = |Tool { name, description, schema }| json!({ "name": name, "description": description, "inputSchema": schema });
            Ok(json!({ "tools": bench.list().await.into_iter().map(entry).collect::<Vec<_>>() }))
        }
        "tools/call" => {
            let arguments = params.get_mut("arguments").map(Value::take);
            let arguments = arguments.filter(|given| !given.is_null()).unwrap_or(json!({}));
            let called = bench.call(params["name"].as_str().unwrap_or_default(), arguments).await;
            // A model reads a tool's result, and often not an error.
            let is_error = called.is_err();
            let mut text = called.unwrap_or_else(|failure| failure.to_string());
            // Gemini takes text that is JSON for structured content, and fails unless it is an object.
            if !text.trim_start().starts_with('{')
                && serde_json::from_str::<IgnoredAny>(&text).is_ok()
            {
                text.insert_str(0, "Result: ");
            }
            Ok(json!({ "content": [{ "type": "text", "text": text }], "isError": is_error }))
        }
        _ => Err(RpcError::no_such_method("this server has only tools")),
    };
    response(&request["id"], outcome)
}

fn response(id: &Value, outcome: Result<Value, RpcError>) -> Value {
    match outcome {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
        Err(RpcError { code, message, .. }) => {
            json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
        }
    }
}

fn progress(token: &Value, beats: u64) -> Value {
    let params = json!({ "progressToken": token, "progress": beats });
    json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": params })
}

impl Bench for Rc<BoxGate> {
    async fn instructions(&self) -> String {
        self.app.tools.instructions(&self.context).await
    }

    async fn list(&self) -> Vec<Tool> {
        let listed = self.app.tools.list(&self.context, &*self.prompter).await;
        listed.into_iter().map(|(tool, _)| tool).collect()
    }

    async fn call(&self, name: &str, arguments: Value) -> Result<String, Failure> {
        let toolbox = self.app.tools.find(name, &self.context, &*self.prompter).await;
        let unknown =
            || Error::new("boxgate has no such tool").fix("use the tools that are listed");
        toolbox.ok_or_else(unknown)?.call(name, arguments, self).await
    }
}

#[cfg(test)]
mod tests;
