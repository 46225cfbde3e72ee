//! Reads what the box sends to a server outside it. The server gets the value that was read here.

use serde_json::{Map, Value, json};

use crate::base::denial::Denial;
use crate::base::jsonrpc::RpcError;

const TOOL_CALL: &str = "tools/call";
/// An agent sends these as a session opens, when there is no turn to ask in. They act on nothing.
const HOUSEKEEPING: [&str; 9] = [
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "subscriptions/listen",
];
/// Some parsers ignore letter case, and would take `Method` or `Name` over what the gate saw.
const MESSAGE_KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
const CALL_KEYS: [&str; 6] =
    ["name", "arguments", "_meta", "task", "inputResponses", "requestState"];

pub struct Message(Value);

impl Message {
    /// The error is the answer for the box.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut fields: Map<String, Value> = serde_json::from_slice(bytes).map_err(|_| {
            let error = json!({ "code": RpcError::UNPARSABLE, "message": "not one JSON object" });
            json!({ "jsonrpc": "2.0", "id": null, "error": error }).to_string()
        })?;
        fields.retain(|key, _| MESSAGE_KEYS.contains(&key.as_str()));
        let mut message = Value::Object(fields);
        let is_call = message["method"] == TOOL_CALL;
        if let Some(Value::Object(params)) = message.get_mut("params") {
            params.retain(|key, _| !is_call || CALL_KEYS.contains(&key.as_str()));
        }
        // The gate shows the arguments of a tool or a prompt, and one may well be called `roots`.
        let arguments = message.pointer_mut("/params/arguments").map(Value::take);
        remove_roots(&mut message, "");
        if let Some(arguments) = arguments {
            message["params"]["arguments"] = arguments;
        }
        Ok(Self(message))
    }

    /// The tool or the method, and its arguments, unless the message needs no decision.
    pub fn call(&self) -> Option<(String, String)> {
        let (method, params) = (self.0.get("method")?, &self.0["params"]);
        match (method.as_str(), params["name"].as_str()) {
            (Some(method), _) if HOUSEKEEPING.contains(&method) => None,
            (Some(method), _) if method.starts_with("notifications/") => None,
            (Some(TOOL_CALL), Some(tool)) => {
                Some((tool.to_owned(), params.get("arguments").unwrap_or(&json!({})).to_string()))
            }
            // No tool's name has parentheses, so no grant covers both.
            (text, _) => Some((format!("({})", text.unwrap_or_default()), params.to_string())),
        }
    }

    /// A model reads a tool's result, and often not an error.
    pub fn refusal(&self, denial: &Denial) -> String {
        let mut answer = json!({ "jsonrpc": "2.0", "id": self.0["id"] });
        if self.0["method"] == TOOL_CALL {
            let content = json!([{ "type": "text", "text": denial.envelope().to_string() }]);
            answer["result"] = json!({ "content": content, "isError": true });
        } else {
            answer["error"] = json!({ "code": RpcError::INTERNAL, "message": denial.reason, "data": denial.envelope() });
        }
        answer.to_string()
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }
}

/// With roots, the box would choose the folders of the host that a server works on. Each version of
/// MCP has other places for them: the capabilities, a result, `_meta` and `inputResponses`. So they
/// are removed at any depth. `key` is where `value` stands in its parent.
fn remove_roots(value: &mut Value, key: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| remove_roots(item, key)),
        Value::Object(fields) => {
            // Here the keys are the server's own names for its questions.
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

/// Also with a prefix such as `io.modelcontextprotocol/`, and as a parser that folds case reads it.
fn is_spelling_of(key: &str, upper_case: &str) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key).chars().filter(|c| !matches!(c, '-' | '_'));
    name.flat_map(char::to_uppercase).eq(upper_case.chars())
}
