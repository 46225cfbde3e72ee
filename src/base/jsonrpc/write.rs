//! Lines on their way to one peer.

use serde_json::{Value, json};

use super::{Id, Message, RpcError};

#[derive(Debug, Default)]
pub struct Outgoing(Vec<u8>);

impl Outgoing {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Hands over everything written so far, and keeps `spare`'s memory for what comes next.
    pub fn take(&mut self, mut spare: Vec<u8>) -> Vec<u8> {
        spare.clear();
        std::mem::replace(&mut self.0, spare)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Takes back what was written since the length was `start`.
    pub fn split_off(&mut self, start: usize) -> Self {
        Self(self.0.split_off(start))
    }

    /// `line` has its line break.
    pub fn line(&mut self, line: &[u8]) {
        self.0.extend_from_slice(line);
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// The original bytes, with the id and the session's id replaced where given.
    pub fn forward(&mut self, message: &Message, id: Option<&Id>, session: Option<&str>) {
        let session = session
            .filter(|name| message.session.as_deref() != Some(name))
            .map(|name| json!(name).to_string());
        let mut changes =
            [message.id_text.zip(id.map(Id::text)), message.session_text.zip(session.as_deref())];
        changes.sort_by_key(|change| change.map(|(old, _)| old.as_ptr()));

        let mut copied = 0;
        for (old, new) in changes.into_iter().flatten() {
            let start = old.as_ptr().addr() - message.text.as_ptr().addr();
            self.0.extend_from_slice(&message.text.as_bytes()[copied..start]);
            self.0.extend_from_slice(new.as_bytes());
            copied = start + old.len();
        }
        self.0.extend_from_slice(&message.text.as_bytes()[copied..]);
        self.0.push(b'\n');
    }

    pub fn value(&mut self, message: &Value) {
        self.json(message);
        self.0.push(b'\n');
    }

    pub fn request(&mut self, id: u64, method: &str, params: &Value) {
        self.0.extend_from_slice(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"#).as_bytes());
        self.call(method, params);
    }

    pub fn notify(&mut self, method: &str, params: &Value) {
        self.0.extend_from_slice(br#"{"jsonrpc":"2.0","method":"#);
        self.call(method, params);
    }

    pub fn respond(&mut self, id: &Id, outcome: Result<Value, RpcError>) {
        let (key, value) = match outcome {
            Ok(result) => ("result", result),
            Err(RpcError { code, message, data: None }) => {
                ("error", json!({ "code": code, "message": message }))
            }
            Err(RpcError { code, message, data }) => {
                ("error", json!({ "code": code, "message": message, "data": data }))
            }
        };
        self.0.extend_from_slice(
            format!(r#"{{"jsonrpc":"2.0","id":{},"{key}":"#, id.text()).as_bytes(),
        );
        self.json(&value);
        self.0.extend_from_slice(b"}\n");
    }

    fn call(&mut self, method: &str, params: &Value) {
        self.json(&json!(method));
        self.0.extend_from_slice(br#","params":"#);
        self.json(params);
        self.0.extend_from_slice(b"}\n");
    }

    fn json(&mut self, value: &Value) {
        serde_json::to_writer(&mut self.0, value).expect("a JSON value can be written to memory");
    }
}
