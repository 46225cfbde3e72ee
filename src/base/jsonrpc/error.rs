//! The `error` member of a JSON-RPC response.

use serde::Serialize;
use serde_json::{Value, json};

use crate::base::error::{Blame, Error};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<Value>>,
}

impl RpcError {
    pub const UNPARSABLE: i64 = -32700;
    pub const INTERNAL: i64 = -32603;
    /// Editors respond to this code by asking the user to sign in.
    pub const SIGN_IN: i64 = -32000;

    pub(super) fn new(code: i64, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), data: None }
    }

    /// Reads an error that a peer sent, whatever members it lacks.
    pub(super) fn received(error: &Value, default_message: &str) -> Self {
        Self {
            code: error["code"].as_i64().unwrap_or(Self::INTERNAL),
            message: error["message"].as_str().unwrap_or(default_message).to_owned(),
            data: error.get("data").cloned().map(Box::new),
        }
    }

    pub(super) fn unparsable(why: impl std::fmt::Display) -> Self {
        Self::new(Self::UNPARSABLE, format!("the line is not JSON: {why}"))
    }

    pub fn invalid_request(message: impl ToString) -> Self {
        Self::new(-32600, message)
    }

    pub fn no_such_method(message: impl ToString) -> Self {
        Self::new(-32601, message)
    }

    pub fn invalid_params(message: impl ToString) -> Self {
        Self::new(-32602, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(Self::INTERNAL, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(-32002, message)
    }

    pub fn cancelled() -> Self {
        Self::new(-32800, "the request was cancelled")
    }

    pub fn with_data(self, data: Value) -> Self {
        Self { data: Some(data.into()), ..self }
    }
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        let message = format!("boxgate: {error}");
        let data = json!({ "_meta": { "boxgate": { "cause": error.what, "remedy": error.fix } } });
        match error.blame {
            Blame::Usage => Self::invalid_params(message),
            Blame::Failure => Self::internal(message),
        }
        .with_data(data)
    }
}
