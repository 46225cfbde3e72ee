//! The ACP messages that boxgate builds itself, under the names that ACP's schema gives them.
//!
//! They can only be written. What an editor or an agent sent is passed on as its own bytes or JSON
//! values, because these types would drop each field that they do not name.
//!
//! They do not come from `agent-client-protocol-schema`, which leaves out some fields that have
//! their default value (a tool call's `pending` status) and adds others (every capability).

use serde::Serialize;
use serde_json::{Value, json};

pub use crate::base::jsonrpc::mcp::{ContentBlock, Implementation};
use crate::gate::{DialogOption, OptionId};

pub const PROTOCOL_VERSION: u64 = 1;

pub fn to_json(message: impl Serialize) -> Value {
    serde_json::to_value(message).expect("the keys of a message are strings")
}

/// Declares structs with public fields, which are written in camel case.
macro_rules! messages {
    ($($(#[$meta:meta])* struct $name:ident $(<$life:lifetime>)? {
        $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)?
    })*) => {$(
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name $(<$life>)? { $($(#[$field_meta])* pub $field: $type),* }
    )*};
}

messages! {
    /// The parameters of `session/cancel` and `session/close`, and the result of `session/new`.
    struct SessionRef<'a> { session_id: &'a str }
    struct CancelRequest { request_id: u64 }
    struct SessionNotification<'a> { session_id: &'a str, update: Value }
    struct PromptRequest<'a> { session_id: &'a str, prompt: &'a [ContentBlock] }
    struct SetConfigOptionRequest<'a> { session_id: &'a str, config_id: &'a Value, value: &'a str }
    struct SetModelRequest<'a> { session_id: &'a str, model_id: &'a str }
    struct ReadTextFileRequest<'a> { path: Option<&'a str> }
    struct ReadTextFileResponse { content: String }
    struct CreateTerminalResponse { terminal_id: String }
    struct TerminalExitStatus { exit_code: Option<i32>, signal: Option<String> }
    struct AuthMethod<'a> { id: &'a str, name: &'a str, description: Option<&'a str> }
    struct CommandInput { hint: &'static str }
    struct SelectOption { value: &'static str, name: &'static str, description: &'static str }

    struct CreateElicitationRequest<'a> {
        message: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool_call_id: Option<&'a str>,
        #[serde(flatten)]
        mode: ElicitationMode<'a>,
    }

    struct InitializeRequest {
        protocol_version: u64,
        client_capabilities: Value,
        client_info: Implementation,
    }

    struct InitializeResponse {
        protocol_version: u64,
        agent_capabilities: Value,
        agent_info: Implementation,
    }

    /// The parameters of `session/new` or, with an id, of `session/load` and `session/resume`.
    struct OpenSessionRequest<'a> {
        cwd: &'a str,
        mcp_servers: &'a [Value],
        #[serde(skip_serializing_if = "Option::is_none")]
        session_id: Option<&'a str>,
    }

    struct ListSessionsResponse<'a> {
        sessions: Vec<ListedSession<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        next_cursor: Option<String>,
    }

    struct ListedSession<'a> {
        session_id: &'a str,
        cwd: &'a str,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        additional_directories: &'a [String],
        title: Option<&'a str>,
        updated_at: jiff::Timestamp,
    }

    struct RequestPermissionRequest<'a> {
        session_id: &'a str,
        tool_call: Value,
        options: &'a [DialogOption],
    }

    struct TerminalOutputResponse<'a> {
        output: &'a str,
        truncated: bool,
        exit_status: Option<TerminalExitStatus>,
    }

    struct AvailableCommand {
        name: &'static str,
        description: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        input: Option<CommandInput>,
    }

    #[serde(tag = "type", rename = "select")]
    struct SelectConfigOption<'a> {
        id: &'a str,
        name: &'a str,
        description: &'a str,
        current_value: &'a str,
        options: &'a [SelectOption],
    }

    /// A new tool call, or the fields that have changed in one.
    #[derive(Default)]
    struct ToolCall {
        tool_call_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        title: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        kind: Option<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<ToolCallStatus>,
        #[serde(skip_serializing_if = "Option::is_none")]
        raw_input: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        raw_output: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        content: Option<Vec<ToolCallContent>>,
        #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
        terminal: Option<TerminalMeta>,
    }
}

#[derive(Serialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum SessionUpdate {
    AgentMessageChunk { content: ContentBlock },
    ToolCall(ToolCall),
    ToolCallUpdate(ToolCall),
    AvailableCommandsUpdate { available_commands: &'static [AvailableCommand] },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum ToolCallContent {
    Content { content: ContentBlock },
    Diff { path: String, old_text: Option<String>, new_text: String },
    Terminal { terminal_id: String },
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolCallStatus {
    Pending,
    InProgress,
    Completed,
    Failed,
}

/// An extension of ACP, by which an editor shows output in a terminal that runs nothing.
#[derive(Serialize)]
pub enum TerminalMeta {
    #[serde(rename = "terminal_info")]
    Info { terminal_id: String },
    #[serde(rename = "terminal_output")]
    Output { terminal_id: String, data: String },
    #[serde(rename = "terminal_exit")]
    Exit { terminal_id: String, exit_code: Option<i32>, signal: Option<String> },
}

#[derive(Serialize)]
#[serde(tag = "mode", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum ElicitationMode<'a> {
    Form { requested_schema: &'a Value },
    Url { url: String, elicitation_id: Option<&'a str> },
}

#[derive(Serialize)]
#[serde(tag = "stopReason", rename_all = "snake_case")]
pub enum PromptResponse {
    EndTurn,
    Cancelled,
}

/// The result of `session/request_permission`. Without an option, it says "cancelled".
pub fn permission_response(selected: Option<OptionId>) -> Value {
    match selected {
        Some(id) => json!({ "outcome": { "outcome": "selected", "optionId": id } }),
        None => json!({ "outcome": { "outcome": "cancelled" } }),
    }
}

impl ToolCall {
    pub fn new(id: &str, status: ToolCallStatus) -> Self {
        Self { tool_call_id: id.into(), status: Some(status), ..Self::default() }
    }
}

impl ToolCallContent {
    pub fn text(text: String) -> Self {
        Self::Content { content: ContentBlock::text(text) }
    }
}
