//! Reads a message from an MCP peer, which may bend JSON-RPC's rules.
//!
//! Any JSON object is accepted, even with no `jsonrpc` member or with a repeated key. That is safe
//! only because the original bytes are dropped: whoever gets the message next gets this tree.

use serde_json::{Map, Value};

use super::{Id, RpcError};

/// Other members are dropped, since a parser that ignores case would take `Method` for `method`.
const MEMBERS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

pub struct LenientMessage {
    /// The whole message, which is an object.
    pub tree: Value,
}

impl LenientMessage {
    pub fn parse(bytes: &[u8]) -> Result<Self, RpcError> {
        let mut members: Map<String, Value> = serde_json::from_slice(bytes)
            .map_err(|_| RpcError::new(RpcError::UNPARSABLE, "not one JSON object"))?;
        members.retain(|key, _| MEMBERS.contains(&key.as_str()));
        Ok(Self { tree: Value::Object(members) })
    }

    /// `None` if the id is missing or null.
    pub fn id(&self) -> Option<Id> {
        self.tree.get("id").filter(|id| !id.is_null()).map(Id::of)
    }

    /// `None` if the method is missing or not a string.
    pub fn method(&self) -> Option<&str> {
        self.tree["method"].as_str()
    }

    pub fn params(&self) -> &Value {
        &self.tree["params"]
    }

    pub fn into_outcome(mut self) -> Result<Value, RpcError> {
        match self.tree.get("error").filter(|error| !error.is_null()) {
            Some(error) => Err(RpcError::received(error, "")),
            None => Ok(self.tree["result"].take()),
        }
    }
}
