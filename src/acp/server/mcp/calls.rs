//! Screens what a box sends to an MCP server outside it. The server gets the parsed message written
//! anew, never the box's bytes, so it cannot read anything that the gate did not see.

use serde_json::{Value, json};

use crate::base::denial::Denial;
use crate::base::jsonrpc::mcp::{self, CALL_TOOL, CallToolResult, ContentBlock};
use crate::base::jsonrpc::{Id, LenientMessage, Outgoing, RpcError};

/// Methods that need no decision. They change nothing, and an agent sends them as a session opens,
/// when there is no turn in which to ask the user.
const HOUSEKEEPING: [&str; 9] = [
    mcp::INITIALIZE,
    "server/discover",
    mcp::PING,
    "logging/setLevel",
    mcp::LIST_TOOLS,
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "subscriptions/listen",
];
/// Other parameters of a call are dropped, since a parser that ignores case could take `Name` in
/// place of the `name` that the gate saw.
const CALL_KEYS: [&str; 6] =
    ["name", "arguments", "_meta", "task", "inputResponses", "requestState"];

pub struct Message(LenientMessage);

impl Message {
    /// On failure, returns the response to send to the box.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut message = LenientMessage::parse(bytes)
            .map_err(|error| Outgoing::text_of(|out| out.respond(&Id::null(), Err(error))))?;
        let is_call = message.method() == Some(CALL_TOOL);
        let tree = &mut message.tree;
        if let Some(Value::Object(params)) = tree.get_mut("params") {
            params.retain(|key, _| !is_call || CALL_KEYS.contains(&key.as_str()));
        }
        // Arguments stay whole: the gate shows them, and a tool may well have one named `roots`.
        let arguments = tree.pointer_mut("/params/arguments").map(Value::take);
        remove_roots(tree, "");
        if let Some(arguments) = arguments {
            tree["params"]["arguments"] = arguments;
        }
        Ok(Self(message))
    }

    /// The tool or the method, and its arguments, unless the message needs no decision.
    pub fn call(&self) -> Option<(String, String)> {
        // A method that is not a string still needs a decision, so `method()` would not do.
        let (method, params) = (self.0.tree.get("method")?, self.0.params());
        match (method.as_str(), params["name"].as_str()) {
            (Some(method), _) if HOUSEKEEPING.contains(&method) => None,
            (Some(method), _) if method.starts_with("notifications/") => None,
            (Some(CALL_TOOL), Some(tool)) => {
                Some((tool.to_owned(), params.get("arguments").unwrap_or(&json!({})).to_string()))
            }
            // No tool's name has parentheses, so a grant for a tool never covers a method.
            (text, _) => Some((format!("({})", text.unwrap_or_default()), params.to_string())),
        }
    }

    /// The response to send to the box when the gate denies the call.
    pub fn refusal(&self, denial: &Denial) -> String {
        let outcome = if self.0.method() == Some(CALL_TOOL) {
            let text = denial.envelope().to_string();
            Ok(json!(CallToolResult { content: [ContentBlock::text(text)], is_error: true }))
        } else {
            Err(RpcError::internal(&denial.reason).with_data(denial.envelope()))
        };
        Outgoing::text_of(|out| out.respond(&self.0.id().unwrap_or_else(Id::null), outcome))
    }

    pub fn text(&self) -> String {
        self.0.tree.to_string()
    }
}

/// Removes MCP's roots, with which the box could choose the host folders that a server works on.
/// Each version of MCP puts them elsewhere (the capabilities, a result, `_meta`, `inputResponses`),
/// so they are removed at any depth. `key` is the name of `value` in its parent.
fn remove_roots(value: &mut Value, key: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| remove_roots(item, key)),
        Value::Object(fields) => {
            // The keys of `inputResponses` are names that the server chose for its questions, so
            // `action` there does not mark a form, whose `content` is left alone.
            let are_answers = is_spelling_of(key, "INPUTRESPONSES");
            let is_form = !are_answers && fields.get("action").is_some_and(Value::is_string);
            fields.retain(|key, _| !is_spelling_of(key, "ROOTS"));
            for (key, field) in fields.iter_mut().filter(|(key, _)| !is_form || *key != "content") {
                remove_roots(field, key);
            }
        }
        _ => {}
    }
}

/// Ignores case, `-`, `_` and a prefix such as `io.modelcontextprotocol/`, as some parsers do.
fn is_spelling_of(key: &str, upper_case: &str) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key).chars().filter(|c| !matches!(c, '-' | '_'));
    name.flat_map(char::to_uppercase).eq(upper_case.chars())
}
