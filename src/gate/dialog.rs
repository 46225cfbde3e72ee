//! A question for the editor to show, and its answer.

use serde_json::Value;

use crate::base::jsonrpc::RpcError;

/// A dialog has a tool call of its own, which no update from the box can change or dismiss.
#[derive(Debug, Clone, Default)]
pub struct Dialog {
    /// Safe as it is.
    pub title: String,
    /// `kind`, `content`, `locations` and `rawInput`. They may come from the box.
    pub details: serde_json::Map<String, Value>,
    pub options: Vec<Value>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    Result(Value),
    Error(RpcError),
    Cancelled,
    Nobody(&'static str),
}

impl Reply {
    /// The option that the user picked in a dialog.
    pub fn option(&self) -> Option<&str> {
        match self {
            Self::Result(result) if result["outcome"]["outcome"] == "selected" => {
                result["outcome"]["optionId"].as_str()
            }
            _ => None,
        }
    }
}
