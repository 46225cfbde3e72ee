//! The Model Context Protocol messages that boxgate builds, as a server and as a client.

use serde::Serialize;
use serde_json::Value;

pub const INITIALIZE: &str = "initialize";
pub const PING: &str = "ping";
pub const LIST_TOOLS: &str = "tools/list";
pub const CALL_TOOL: &str = "tools/call";
pub const INITIALIZED: &str = "notifications/initialized";
pub const CANCELLED: &str = "notifications/cancelled";
pub const PROGRESS: &str = "notifications/progress";

pub const BOXGATE: Implementation = Implementation::new("boxgate", None);

/// Says which program a client or a server is. ACP has the same type.
#[derive(Serialize)]
pub struct Implementation {
    pub name: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<&'static str>,
    version: &'static str,
}

impl Implementation {
    pub const fn new(name: &'static str, title: Option<&'static str>) -> Self {
        Self { name, title, version: env!("CARGO_PKG_VERSION") }
    }
}

#[derive(Serialize)]
pub struct Empty {}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InitializeParams {
    pub protocol_version: &'static str,
    pub capabilities: Empty,
    pub client_info: Implementation,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InitializeResult {
    pub protocol_version: &'static str,
    pub capabilities: ServerCapabilities,
    pub instructions: String,
    pub server_info: Implementation,
}

#[derive(Serialize)]
pub struct ServerCapabilities {
    pub tools: Empty,
}

#[derive(Serialize)]
pub struct ListToolsParams {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

#[derive(Serialize)]
pub struct ListToolsResult {
    pub tools: Vec<Tool>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// The JSON Schema of the tool's arguments.
    #[serde(rename = "inputSchema")]
    pub schema: Value,
}

#[derive(Serialize)]
pub struct CallToolParams<'a> {
    pub name: &'a str,
    pub arguments: &'a Value,
}

/// Also reports a failed call, since many agents show their model no JSON-RPC error.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CallToolResult {
    pub content: [ContentBlock; 1],
    pub is_error: bool,
}

/// ACP has the same type.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ContentBlock {
    Text { text: String },
}

impl ContentBlock {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProgressParams<'a> {
    pub progress_token: &'a Value,
    pub progress: u64,
}
