//! Shows a running command as an ACP tool call whose output grows.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::base::quote::code_block;
use crate::sandbox::{Command, Event, Outcome, Runner};

/// Without a terminal, each update repeats all the output, so they must be few.
const PACE: Duration = Duration::from_millis(100);

pub struct LiveOutput {
    id: String,
    /// The editor has a terminal that only displays.
    in_terminal: bool,
    /// The end of the output.
    kept: Vec<u8>,
    unsent: usize,
    is_cut: bool,
}

impl LiveOutput {
    pub fn new(id: String, in_terminal: bool) -> Self {
        Self { id, in_terminal, kept: Vec::new(), unsent: 0, is_cut: false }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn announcement(&self, command: &str) -> Value {
        let title = crate::acp::markdown::without_images(&crate::base::text::shortened(
            &crate::base::text::one_line(command),
            200,
        ))
        .into_owned();
        let mut update = json!({ "sessionUpdate": "tool_call", "toolCallId": self.id, "title": title, "kind": "execute", "status": "pending", "rawInput": { "command": command } });
        if self.in_terminal {
            update["content"] = json!([{ "type": "terminal", "terminalId": self.id }]);
            update["_meta"] = json!({ "terminal_info": { "terminal_id": self.id } });
        }
        update
    }

    /// Runs the command to its end. `observe` gets all its output, and `send` the session updates.
    pub async fn follow(
        &mut self,
        runner: &Runner,
        command: Command,
        mut observe: impl FnMut(&[u8]),
        send: &dyn Fn(Value),
    ) -> Outcome {
        send(self.update("in_progress"));
        let (mut events, mut next_update) = (pin!(runner.run(command)), Instant::now());
        loop {
            let event = tokio::select! {
                biased;
                () = sleep_until(next_update), if self.unsent > 0 => {
                    send(self.progress(false));
                    next_update = Instant::now() + PACE;
                    continue;
                }
                event = events.next() => event,
            };
            match event {
                Some(Event::Stdout(bytes) | Event::Stderr(bytes)) => {
                    observe(&bytes);
                    self.keep(&bytes);
                }
                Some(Event::Done(outcome)) => {
                    self.finish(&outcome, send);
                    return outcome;
                }
                None => return Outcome::default(),
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.kept.extend_from_slice(bytes);
        self.is_cut |= keep_end(&mut self.kept, Command::CAPTURE_BYTES);
        self.unsent = (self.unsent + bytes.len()).min(self.kept.len());
    }

    fn update(&self, status: &str) -> Value {
        json!({ "sessionUpdate": "tool_call_update", "toolCallId": self.id, "status": status })
    }

    fn progress(&mut self, is_last: bool) -> Value {
        let mut update = self.update("in_progress");
        let end = if is_last { self.kept.len() } else { whole_characters(&self.kept).len() };
        let start = (self.kept.len() - std::mem::take(&mut self.unsent)).min(end);
        if self.in_terminal {
            // A character that was cut in two comes with the next piece.
            let start = whole_characters(&self.kept[..start]).len();
            update["_meta"] = json!({ "terminal_output": { "terminal_id": self.id, "data": String::from_utf8_lossy(&self.kept[start..end]) } });
        } else {
            let note = if self.is_cut { "(earlier output left out)\n\n" } else { "" };
            let text = format!("{note}{}", code_block(&String::from_utf8_lossy(&self.kept[..end])));
            update["content"] =
                json!([{ "type": "content", "content": { "type": "text", "text": text } }]);
        }
        update
    }

    fn finish(&mut self, outcome: &Outcome, send: &dyn Fn(Value)) {
        if self.unsent > 0 {
            send(self.progress(true));
        }
        let mut update =
            self.update(if outcome.exit_code == Some(0) { "completed" } else { "failed" });
        update["rawOutput"] = json!(Outcome { truncated: self.is_cut, ..outcome.clone() });
        update["rawOutput"]["output"] = json!(String::from_utf8_lossy(&self.kept));
        if self.in_terminal {
            update["_meta"] = json!({ "terminal_exit": { "terminal_id": self.id, "exit_code": outcome.exit_code, "signal": null } });
        }
        send(update);
    }
}

/// Cuts from the front, on a character boundary. Returns whether anything went.
pub fn keep_end(bytes: &mut Vec<u8>, limit: usize) -> bool {
    let excess = bytes.len().saturating_sub(limit);
    let is_inside = |byte: &&u8| excess > 0 && **byte & 0xc0 == 0x80;
    bytes.drain(..excess + bytes[excess..].iter().take(3).take_while(is_inside).count());
    excess > 0
}

/// Without a last character that is not complete yet.
pub fn whole_characters(bytes: &[u8]) -> &[u8] {
    let is_unfinished = |cut: &usize| {
        str::from_utf8(&bytes[*cut..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    &bytes
        [..(bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished).unwrap_or(bytes.len())]
}
