//! The MCP server for boxgate's own tools. Calls run concurrently, and each is answered once.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::io::AsyncWrite;
use tokio::time::MissedTickBehavior;

use crate::base::error::Error;
use crate::base::jsonrpc::mcp::{self, CallToolResult, ContentBlock, Empty, ProgressParams};
use crate::base::jsonrpc::{Id, LenientMessage, Outgoing, RpcError};
use crate::launch::BoxGate;
use crate::launch::tools::{Failure, Tool};

/// The supported versions of MCP, newest first. Tools work alike in all of them.
const VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const MAX_OPEN_CALLS: usize = 32;
/// A call can wait long for a dialog, and some clients give up on one that shows no progress.
pub const HEARTBEAT: Duration = Duration::from_secs(15);

/// The tools that one box may use. Tests supply their own.
pub(super) trait ToolProvider {
    async fn instructions(&self) -> String;
    async fn list(&self) -> Vec<Tool>;
    async fn call(&self, name: &str, arguments: Value) -> Result<String, Failure>;
}

struct OpenCall {
    abort: AbortHandle,
    progress_token: Value,
}

/// Ends when the input has closed and every call is answered.
pub(super) async fn serve(
    from_box: impl Stream<Item = String> + Unpin,
    mut to_box: impl AsyncWrite + Unpin,
    provider: &impl ToolProvider,
    heartbeat: Duration,
) {
    let mut from_box = from_box.fuse();
    let (mut running, mut open) = (FuturesUnordered::new(), BTreeMap::<Id, OpenCall>::new());
    // The timer outlives each pass of the loop, so that other messages do not delay a heartbeat.
    let (mut beats, mut timer) = (0_u64, tokio::time::interval(heartbeat));
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let mut outgoing = Outgoing::default();
        tokio::select! {
            Some(line) = from_box.next() => match LenientMessage::parse(line.as_bytes()) {
                Ok(message) => match (message.method(), message.id()) {
                    (Some(mcp::CANCELLED), _) => {
                        if let Some(call) = open.remove(&Id::of(&message.params()["requestId"])) {
                            call.abort.abort();
                        }
                    }
                    (Some(_), Some(id)) if open.len() >= MAX_OPEN_CALLS || open.contains_key(&id) => {
                        let why = format!("{MAX_OPEN_CALLS} calls are open, or one with this id");
                        outgoing.respond(&id, Err(RpcError::internal(why)));
                    }
                    (Some(_), Some(id)) => {
                        let progress_token = message.params()["_meta"]["progressToken"].clone();
                        let (call, abort) = abortable(answer(provider, message));
                        if open.is_empty() {
                            timer.reset();
                        }
                        open.insert(id.clone(), OpenCall { abort, progress_token });
                        running.push(async move { (id, call.await) });
                    }
                    _ => {}
                },
                Err(_) if line.trim().is_empty() => {}
                Err(error) => outgoing.respond(&Id::null(), Err(error)),
            },
            Some(finished) = running.next() => if let (id, Ok(outcome)) = finished {
                open.remove(&id);
                outgoing.respond(&id, outcome);
            },
            _ = timer.tick(), if !open.is_empty() => {
                beats += 1;
                let tokens = open.values().map(|call| &call.progress_token);
                for progress_token in tokens.filter(|token| !token.is_null()) {
                    outgoing.notify(mcp::PROGRESS, &ProgressParams { progress_token, progress: beats });
                }
            }
            else => return,
        }
        if outgoing.send_to(&mut to_box).await.is_err() {
            return;
        }
    }
}

async fn answer(
    provider: &impl ToolProvider,
    mut request: LenientMessage,
) -> Result<Value, RpcError> {
    let mut params = request.tree["params"].take();
    Ok(match request.method().unwrap_or_default() {
        mcp::INITIALIZE => {
            let wanted = VERSIONS.into_iter().find(|version| params["protocolVersion"] == *version);
            json!(mcp::InitializeResult {
                protocol_version: wanted.unwrap_or(VERSIONS[0]),
                capabilities: mcp::ServerCapabilities { tools: Empty {} },
                instructions: provider.instructions().await,
                server_info: mcp::BOXGATE,
            })
        }
        mcp::PING => json!(Empty {}),
        mcp::LIST_TOOLS => json!(mcp::ListToolsResult { tools: provider.list().await }),
        mcp::CALL_TOOL => {
            let arguments = params.get_mut("arguments").map(Value::take);
            let arguments = arguments.filter(|given| !given.is_null()).unwrap_or(json!({}));
            let called =
                provider.call(params["name"].as_str().unwrap_or_default(), arguments).await;
            let is_error = called.is_err();
            let mut text = called.unwrap_or_else(|failure| failure.to_string());
            // Gemini takes text that is JSON for structured content, and fails unless it is an object.
            if !text.trim_start().starts_with('{')
                && serde_json::from_str::<IgnoredAny>(&text).is_ok()
            {
                text.insert_str(0, "Result: ");
            }
            json!(CallToolResult { content: [ContentBlock::text(text)], is_error })
        }
        _ => return Err(RpcError::no_such_method("this server has only tools")),
    })
}

impl ToolProvider for Rc<BoxGate> {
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
