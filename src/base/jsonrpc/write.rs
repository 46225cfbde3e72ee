//! Builds outgoing messages, in a buffer of lines for one peer.

use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{Id, Message, RpcError};

#[derive(Debug, Default)]
pub struct Outgoing(Vec<u8>);

impl Outgoing {
    /// The one message that `write` builds, without its line break.
    pub fn text_of(write: impl FnOnce(&mut Self)) -> String {
        let mut outgoing = Self::default();
        write(&mut outgoing);
        String::from_utf8_lossy(outgoing.0.trim_ascii_end()).into_owned()
    }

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

    /// Each of `lines` must end with a line break.
    pub fn append(&mut self, lines: &[u8]) {
        self.0.extend_from_slice(lines);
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

    pub fn request(&mut self, id: u64, method: &str, params: &impl Serialize) {
        self.begin(Some(&id.into())).member("method", &method).member("params", params).end();
    }

    /// Like `request`, but with `id` first, where an MCP plugin that is a shell script may expect it.
    pub fn request_id_first(&mut self, id: u64, method: &str, params: &impl Serialize) {
        self.0.extend_from_slice(format!(r#"{{"id":{id}"#).as_bytes());
        self.member("method", &method).member("params", params).member("jsonrpc", &"2.0").end();
    }

    pub fn notify(&mut self, method: &str, params: &impl Serialize) {
        self.begin(None).member("method", &method).member("params", params).end();
    }

    pub fn notify_without_params(&mut self, method: &str) {
        self.begin(None).member("method", &method).end();
    }

    pub fn respond(&mut self, id: &Id, outcome: Result<Value, RpcError>) {
        match outcome {
            Ok(result) => self.begin(Some(id)).member("result", &result).end(),
            Err(error) => self.begin(Some(id)).member("error", &error).end(),
        }
    }

    /// Writes and flushes the lines. With no lines, it does not touch `peer`.
    pub async fn send_to(&self, peer: &mut (impl AsyncWrite + Unpin)) -> std::io::Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        peer.write_all(&self.0).await?;
        peer.flush().await
    }

    fn begin(&mut self, id: Option<&Id>) -> &mut Self {
        self.0.extend_from_slice(br#"{"jsonrpc":"2.0""#);
        if let Some(id) = id {
            self.0.extend_from_slice(br#","id":"#);
            self.0.extend_from_slice(id.text().as_bytes());
        }
        self
    }

    fn member(&mut self, key: &str, value: &impl Serialize) -> &mut Self {
        for part in [",\"", key, "\":"] {
            self.0.extend_from_slice(part.as_bytes());
        }
        self.json(value);
        self
    }

    fn end(&mut self) {
        self.0.extend_from_slice(b"}\n");
    }

    fn json(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.0, value).expect("a JSON value can be written to memory");
    }
}
