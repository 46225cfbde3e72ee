//! Shows a running command as an ACP tool call whose output grows.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::acp::markdown::without_images;
use crate::acp::messages::{
    SessionUpdate, TerminalMeta, ToolCall, ToolCallContent, ToolCallStatus, to_json,
};
use crate::base::quote::code_block;
use crate::base::text;
use crate::sandbox::{Command, Event, Outcome, Runner};

/// Without a terminal, each update repeats all the output, so they must be few.
const UPDATE_INTERVAL: Duration = Duration::from_millis(100);

pub struct LiveOutput {
    id: String,
    /// Whether the editor can show the output in a terminal widget.
    in_terminal: bool,
    /// The end of the output.
    kept: Vec<u8>,
    /// How many bytes at the end of `kept` the editor has yet to get.
    unsent: usize,
    is_cut: bool,
}

impl LiveOutput {
    pub fn new(id: String, in_terminal: bool) -> Self {
        Self { id, in_terminal, kept: Vec::new(), unsent: 0, is_cut: false }
    }

    pub fn announcement(&self, command: &str) -> SessionUpdate {
        let mut call = ToolCall {
            title: Some(without_images(&text::shortened(&text::one_line(command), 200)).into()),
            kind: Some("execute"),
            raw_input: Some(json!({ "command": command })),
            ..ToolCall::new(&self.id, ToolCallStatus::Pending)
        };
        if self.in_terminal {
            call.content = Some(vec![ToolCallContent::Terminal { terminal_id: self.id.clone() }]);
            call.terminal = Some(TerminalMeta::Info { terminal_id: self.id.clone() });
        }
        SessionUpdate::ToolCall(call)
    }

    /// Runs the command to its end. `observe` gets all its output, and `send` the session updates.
    pub async fn follow(
        &mut self,
        runner: &Runner,
        command: Command,
        mut observe: impl FnMut(&[u8]),
        send: &dyn Fn(SessionUpdate),
    ) -> Outcome {
        send(SessionUpdate::ToolCallUpdate(ToolCall::new(&self.id, ToolCallStatus::InProgress)));
        let (mut events, mut next_update) = (pin!(runner.run(command)), Instant::now());
        loop {
            let event = tokio::select! {
                biased;
                () = sleep_until(next_update), if self.unsent > 0 => {
                    send(self.progress(false));
                    next_update = Instant::now() + UPDATE_INTERVAL;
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

    fn progress(&mut self, is_last: bool) -> SessionUpdate {
        let mut update = ToolCall::new(&self.id, ToolCallStatus::InProgress);
        let end = if is_last { self.kept.len() } else { whole_characters(&self.kept).len() };
        let start = (self.kept.len() - std::mem::take(&mut self.unsent)).min(end);
        if self.in_terminal {
            // A character that was cut in two comes with the next piece.
            let start = whole_characters(&self.kept[..start]).len();
            let data = String::from_utf8_lossy(&self.kept[start..end]).into();
            update.terminal = Some(TerminalMeta::Output { terminal_id: self.id.clone(), data });
        } else {
            let note = if self.is_cut { "(earlier output left out)\n\n" } else { "" };
            let text = format!("{note}{}", code_block(&String::from_utf8_lossy(&self.kept[..end])));
            update.content = Some(vec![ToolCallContent::text(text)]);
        }
        SessionUpdate::ToolCallUpdate(update)
    }

    fn finish(&mut self, outcome: &Outcome, send: &dyn Fn(SessionUpdate)) {
        if self.unsent > 0 {
            send(self.progress(true));
        }
        let exit_code = outcome.exit_code;
        let status =
            if exit_code == Some(0) { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
        let mut report = to_json(Outcome { truncated: self.is_cut, ..outcome.clone() });
        report["output"] = String::from_utf8_lossy(&self.kept).into();
        let exit = TerminalMeta::Exit { terminal_id: self.id.clone(), exit_code, signal: None };
        send(SessionUpdate::ToolCallUpdate(ToolCall {
            raw_output: Some(report),
            terminal: self.in_terminal.then_some(exit),
            ..ToolCall::new(&self.id, status)
        }));
    }
}

/// Cuts from the front to `limit` bytes, on a character boundary. Returns whether it cut anything.
pub fn keep_end(bytes: &mut Vec<u8>, limit: usize) -> bool {
    let excess = bytes.len().saturating_sub(limit);
    let is_inside = |byte: &&u8| excess > 0 && **byte & 0xc0 == 0x80;
    bytes.drain(..excess + bytes[excess..].iter().take(3).take_while(is_inside).count());
    excess > 0
}

/// The bytes without a last UTF-8 character that is not complete yet.
pub fn whole_characters(bytes: &[u8]) -> &[u8] {
    let is_unfinished = |cut: &usize| {
        str::from_utf8(&bytes[*cut..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    let cut = (bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished);
    &bytes[..cut.unwrap_or(bytes.len())]
}
