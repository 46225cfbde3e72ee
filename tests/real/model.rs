//! A mock of the Anthropic, OpenAI and Gemini model APIs that follows a script.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Received, Server};

/// What the model says once its script has run out.
pub const DONE: &str = "The task is done.";

#[derive(Debug, Clone)]
pub enum Step {
    Run(String),
    Read(PathBuf),
    /// The file, the old text and the new.
    Edit(PathBuf, &'static str, &'static str),
    /// Any tool, by the agent's own name for it.
    Tool(&'static str, Value),
}

/// A step, and the words that a request must have to get it.
type Cued = (&'static str, Step);

/// The status, the content type and the body.
pub type Reply = (u16, &'static str, Vec<u8>);

pub struct Model {
    server: Server,
    answer: Arc<dyn Fn(&Received) -> Reply + Send + Sync>,
    script: Arc<Mutex<VecDeque<Cued>>>,
    thinking: Arc<Mutex<Duration>>,
}

impl Step {
    pub fn run(command: &str) -> Self {
        Self::Run(command.into())
    }
}

impl Model {
    pub fn start() -> Self {
        let script = Arc::<Mutex<VecDeque<Cued>>>::default();
        let steps = script.clone();
        let thinking = Arc::<Mutex<Duration>>::default();
        let pause = thinking.clone();
        let answer = Arc::new(move |request: &Received| -> Reply {
            let mut body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            // Google's API for logins wraps each request and each response.
            let is_wrapped = request.target.starts_with("/v1internal");
            let wrapped = |it: Value| if is_wrapped { json!({ "response": it }) } else { it };
            if is_wrapped {
                body = body["request"].take();
            }
            if is_main_thread(&body) && steps.lock().unwrap().is_empty() {
                let pause = std::mem::take(&mut *pause.lock().unwrap());
                std::thread::sleep(pause);
            }
            let next = || {
                let (mut steps, told) = (steps.lock().unwrap(), body.to_string());
                let is_due = is_main_thread(&body) && told.contains(steps.front()?.0);
                is_due.then(|| steps.pop_front().unwrap().1)
            };
            let path = request.target.split('?').next().unwrap();
            let whole = |answer: Value| (200, "application/json", answer.to_string().into_bytes());
            let events = match path.rsplit(['/', ':']).next().unwrap() {
                "messages" | "streamRawPredict" => anthropic(&body, next()),
                "invoke-with-response-stream" => {
                    let frames = anthropic(&body, next()).iter().flat_map(bedrock_frame).collect();
                    return (200, "application/vnd.amazon.eventstream", frames);
                }
                "completions" => {
                    let choice = json!({ "index": 0, "delta": { "content": DONE }, "finish_reason": "stop" });
                    vec![json!({ "id": fresh_id("chat"), "choices": [choice] })]
                }
                "responses" => openai(&body, next()),
                "streamGenerateContent" => vec![wrapped(gemini(next()))],
                "generateContent" => return whole(wrapped(gemini_routing())),
                "count_tokens" => return whole(json!({ "input_tokens": 1 })),
                _ => return (404, "application/json", b"{}".into()),
            };
            let frame = |event: &Value| match event["type"].as_str() {
                Some(name) => format!("event: {name}\ndata: {event}\n\n"),
                None => format!("data: {event}\n\n"),
            };
            (200, "text/event-stream", events.iter().map(frame).collect::<String>().into_bytes())
        });
        let answering = answer.clone();
        Self { server: Server::new(move |request| answering(request)), answer, script, thinking }
    }

    /// For a server that is the model among other things. `requests` does not list these.
    pub fn answer(&self, request: &Received) -> Reply {
        (self.answer)(request)
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// An open `[agents.NAME]` table, to which more keys can be added.
    pub fn settings_for(&self, agent: &str) -> String {
        format!("[agents.{agent}]\nupstream = \"{}\"\n", self.url())
    }

    /// One tool call for each of the next requests.
    pub fn will(&self, steps: impl IntoIterator<Item = Step>) {
        *self.script.lock().unwrap() = steps.into_iter().map(|step| ("", step)).collect();
    }

    /// Adds a tool call that waits for a request with these words.
    pub fn will_once_told(&self, words: &'static str, step: Step) {
        self.script.lock().unwrap().push_back((words, step));
    }

    /// Delays the next last word, as a real model does.
    pub fn will_think_before_it_ends(&self) {
        *self.thinking.lock().unwrap() = Duration::from_secs(3);
    }

    pub fn requests(&self) -> Vec<Received> {
        self.server.received()
    }

    /// The bodies of all requests, and so every prompt and tool result.
    pub fn told(&self) -> String {
        self.requests().iter().map(|request| String::from_utf8_lossy(&request.body)).collect()
    }

    /// The body of the last request that offered tools: the conversation as the agent knows it.
    pub fn conversation(&self) -> String {
        let bodies = self.requests().into_iter().rev();
        let mut bodies =
            bodies.filter_map(|request| serde_json::from_slice::<Value>(&request.body).ok());
        bodies.find(is_main_thread).expect("the model was called").to_string()
    }
}

/// A request for a title or a summary offers no tools, or demands a format. After a turn, Claude
/// asks with all its tools what the user might type next.
fn is_main_thread(body: &Value) -> bool {
    let has_tools =
        [&body["tools"], &body["input"][0]["tools"]].iter().any(|tools| tools.get(0).is_some());
    let last =
        body["messages"].as_array().and_then(|messages| messages.last()?["content"].as_str());
    let is_suggestion = last.is_some_and(|text| text.starts_with("[SUGGESTION MODE"));
    has_tools && body["text"]["format"].is_null() && !is_suggestion
}

fn fresh_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}

fn anthropic(request: &Value, step: Option<Step>) -> Vec<Value> {
    let mut tools = request["tools"].as_array().into_iter().flatten();
    let is_opencode = tools.any(|tool| tool["name"] == "bash");
    let call = step.map(|step| match (step, is_opencode) {
        (Step::Tool(name, input), _) => (name, input),
        (Step::Run(command), false) => ("Bash", json!({ "command": command })),
        (Step::Read(path), false) => ("Read", json!({ "file_path": path })),
        (Step::Edit(path, old, new), false) => {
            ("Edit", json!({ "file_path": path, "old_string": old, "new_string": new }))
        }
        (Step::Run(command), true) => {
            ("bash", json!({ "command": command, "description": "a command" }))
        }
        (Step::Read(path), true) => ("read", json!({ "filePath": path })),
        (Step::Edit(path, old, new), true) => {
            ("edit", json!({ "filePath": path, "oldString": old, "newString": new }))
        }
    });
    let (block, delta, stop_reason) = match call {
        Some((name, input)) => (
            json!({ "type": "tool_use", "id": fresh_id("toolu"), "name": name, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
            "tool_use",
        ),
        None => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": DONE }),
            "end_turn",
        ),
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let message = json!({ "id": fresh_id("msg"), "type": "message", "role": "assistant", "model": request["model"], "content": [], "usage": usage });
    vec![
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]
}

/// One message of AWS's binary event stream.
fn bedrock_frame(event: &Value) -> Vec<u8> {
    use base64::prelude::*;
    let with_checksum = |bytes: Vec<u8>| {
        let step = |sum: u32, _| (sum >> 1) ^ (0xedb8_8320 * (sum & 1));
        let sum = bytes.iter().fold(!0, |sum, byte| (0..8).fold(sum ^ u32::from(*byte), step));
        [bytes, (!sum).to_be_bytes().into()].concat()
    };
    let headers = b"\x0b:event-type\x07\x00\x05chunk\x0d:message-type\x07\x00\x05event";
    let payload = json!({ "bytes": BASE64_STANDARD.encode(event.to_string()) }).to_string();
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let start = with_checksum(lengths.map(|it| (it as u32).to_be_bytes()).concat());
    with_checksum([&start[..], headers, payload.as_bytes()].concat())
}

/// Codex reads by commands, and edits whole lines.
fn openai(request: &Value, step: Option<Step>) -> Vec<Value> {
    let exec = |command: String| ("exec_command", json!({ "cmd": command }));
    let call = step.map(|step| match step {
        Step::Tool(name, input) => (name, input),
        Step::Run(command) => exec(command),
        Step::Read(path) => exec(format!("cat {}", path.display())),
        Step::Edit(path, old, new) => {
            let change = format!("*** Update File: {}\n@@\n-{old}\n+{new}", path.display());
            ("apply_patch", json!(format!("*** Begin Patch\n{change}\n*** End Patch")))
        }
    });
    let (id, item_id) = (fresh_id("resp"), fresh_id("item"));
    let usage = json!({ "input_tokens": 1, "output_tokens": 1, "total_tokens": 2 });
    let response = json!({ "id": id, "created_at": 0, "model": request["model"], "usage": usage });
    let mut events = vec![json!({ "type": "response.created", "response": response })];
    let item = match call {
        Some((name, input)) if let Some((namespace, name)) = name.split_once('.') => {
            json!({ "type": "function_call", "id": item_id, "call_id": fresh_id("call"), "namespace": namespace, "name": name, "arguments": input.to_string() })
        }
        // Newer models call their tools from a script.
        Some((name, input)) if request["tools"].is_null() => {
            let script = format!(
                "// @exec: {{\"yield_time_ms\": 90000}}\ntext(await tools.{name}({input}))"
            );
            json!({ "type": "custom_tool_call", "id": item_id, "call_id": fresh_id("call"), "namespace": "functions", "name": "exec", "input": script })
        }
        Some((name, input)) => {
            let item = json!({ "type": "function_call", "id": item_id, "call_id": fresh_id("call"), "name": name, "arguments": input.to_string(), "status": "completed" });
            events.push(
                json!({ "type": "response.output_item.added", "output_index": 0, "item": item }),
            );
            item
        }
        None => {
            let message = |text| json!({ "type": "message", "id": item_id, "role": "assistant", "content": [{ "type": "output_text", "text": text }] });
            events.push(json!({ "type": "response.output_item.added", "output_index": 0, "item": message("") }));
            events.push(
                json!({ "type": "response.output_text.delta", "item_id": item_id, "output_index": 0, "content_index": 0, "delta": DONE }),
            );
            message(DONE)
        }
    };
    events.push(json!({ "type": "response.output_item.done", "output_index": 0, "item": item }));
    events.push(json!({ "type": "response.completed", "response": response }));
    events
}

fn gemini(step: Option<Step>) -> Value {
    let call = step.map(|step| match step {
        Step::Tool(name, input) => (name, input),
        Step::Run(command) => ("run_shell_command", json!({ "command": command })),
        Step::Read(path) => ("read_file", json!({ "file_path": path })),
        Step::Edit(path, old, new) => (
            "replace",
            json!({ "file_path": path, "old_string": old, "new_string": new, "instruction": "change it" }),
        ),
    });
    let part = |(name, input)| json!({ "functionCall": { "name": name, "args": input } });
    gemini_answer(call.map_or(json!({ "text": DONE }), part))
}

fn gemini_routing() -> Value {
    let choice = json!({ "complexity_reasoning": "it is simple", "complexity_score": 1 });
    gemini_answer(json!({ "text": choice.to_string() }))
}

fn gemini_answer(part: Value) -> Value {
    json!({ "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" }] })
}
