//! The `shell` agent: each prompt is a command. It needs no model.
//!
//! It runs on the host, so that it works in any box, and speaks ACP to the relay like every other
//! agent. Only its commands are in the box.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::{Notify, oneshot};
use tokio_util::codec::FramedRead;
use tokio_util::sync::CancellationToken;

use crate::acp::live_output::LiveOutput;
use crate::base::jsonrpc::{
    Id, Kind, Lines, MAX_MESSAGE_BYTES, Message, NOTE_START, Outgoing, RpcError,
};
use crate::base::quote::code_block;
use crate::sandbox::{Command, Outcome, Runner};

/// Zed folds a terminal away, output and all, if its command ends before the terminal is set up.
const ZEDS_HEAD_START: Duration = Duration::from_millis(250);

struct Shell {
    runner: Runner,
    outgoing: RefCell<Outgoing>,
    written: Notify,
    sessions: RefCell<HashMap<String, Session>>,
    questions: RefCell<HashMap<u64, oneshot::Sender<Value>>>,
    counter: std::cell::Cell<u64>,
    shows_terminals: std::cell::Cell<bool>,
    is_for_zed: std::cell::Cell<bool>,
}

#[derive(Clone)]
struct Session {
    cwd: PathBuf,
    cancel: CancellationToken,
}

pub async fn serve(wire: DuplexStream, runner: Runner) {
    let (input, mut output) = tokio::io::split(wire);
    let shell = Rc::new(Shell {
        runner,
        outgoing: RefCell::default(),
        written: Notify::new(),
        sessions: RefCell::default(),
        questions: RefCell::default(),
        counter: 0.into(),
        shows_terminals: false.into(),
        is_for_zed: false.into(),
    });
    let read = async {
        let mut lines = FramedRead::new(input, Lines::new(MAX_MESSAGE_BYTES));
        while let Some(Ok(mut line)) = lines.next().await {
            Message::from_line(&mut line).iter().for_each(|message| shell.handle(message));
        }
    };
    let write = async {
        loop {
            shell.written.notified().await;
            let bytes = shell.outgoing.borrow_mut().take(Vec::new());
            if output.write_all(&bytes).await.is_err() {
                break;
            }
        }
    };
    tokio::select! { () = read => {}, () = write => {} }
}

impl Shell {
    fn handle(self: &Rc<Self>, message: &Message) {
        let session = message.session.as_deref().unwrap_or_default();
        match (&message.kind, message.method()) {
            (Kind::Request(id, _), "session/prompt") => {
                self.begin_prompt(id.clone(), session.to_owned(), &message.params())
            }
            (Kind::Request(id, _), method) => {
                let outcome = self.answer(method, session, &message.params());
                self.write(|outgoing| outgoing.respond(id, outcome));
            }
            (Kind::Notification(_), "session/cancel") => self
                .sessions
                .borrow()
                .get(session)
                .into_iter()
                .for_each(|session| session.cancel.cancel()),
            (Kind::Notification(_), _) => {}
            (Kind::Success(id) | Kind::Failure(id), _) => {
                if let Some(waiting) =
                    id.number().and_then(|number| self.questions.borrow_mut().remove(&number))
                {
                    _ = waiting.send(message.outcome().unwrap_or_default());
                }
            }
        }
    }

    fn answer(&self, method: &str, session: &str, params: &Value) -> Result<Value, RpcError> {
        let open = |name: String| {
            let cwd = params["cwd"].as_str().unwrap_or_default().into();
            self.sessions
                .borrow_mut()
                .insert(name, Session { cwd, cancel: CancellationToken::new() });
        };
        match method {
            "initialize" => {
                self.shows_terminals
                    .set(params["clientCapabilities"]["_meta"]["terminal_output"] == true);
                self.is_for_zed.set(params["clientInfo"]["name"] == "zed");
                let sessions =
                    json!({ "resume": {}, "close": {}, "delete": {}, "additionalDirectories": {} });
                let info = json!({ "name": "boxgate-shell", "title": "boxgate shell", "version": env!("CARGO_PKG_VERSION") });
                Ok(
                    json!({ "protocolVersion": 1, "agentCapabilities": { "loadSession": true, "sessionCapabilities": sessions }, "agentInfo": info }),
                )
            }
            "session/new" => {
                let name = uuid::Uuid::now_v7().to_string();
                open(name.clone());
                Ok(json!({ "sessionId": name }))
            }
            // A session is only its directory, so there is nothing to load.
            "session/load" | "session/resume" => {
                open(session.to_owned());
                Ok(json!({}))
            }
            "session/close" | "session/delete" => {
                self.sessions.borrow_mut().remove(session);
                Ok(json!({}))
            }
            _ => Err(RpcError::no_such_method("the shell agent has no such method")),
        }
    }

    fn begin_prompt(self: &Rc<Self>, id: Id, name: String, params: &Value) {
        let text: String = params["prompt"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|block| block["text"].as_str())
            .filter(|text| !text.starts_with(NOTE_START))
            .collect();
        let session = self.sessions.borrow_mut().get_mut(&name).map(|session| {
            session.cancel = CancellationToken::new();
            session.clone()
        });
        let shell = self.clone();
        tokio::task::spawn_local(async move {
            let outcome = match session {
                _ if text.trim().is_empty() => Err(RpcError::invalid_params(
                    "the prompt is the command to run, and it is empty",
                )),
                Some(session) => {
                    Ok(json!({ "stopReason": shell.prompt(&name, &session, text.trim()).await }))
                }
                None => Err(RpcError::not_found("there is no such session")),
            };
            shell.write(|outgoing| outgoing.respond(&id, outcome));
        });
    }

    async fn prompt(&self, name: &str, session: &Session, text: &str) -> &'static str {
        let update = |update: Value| {
            self.write(|outgoing| {
                outgoing.notify("session/update", &json!({ "sessionId": name, "update": update }))
            })
        };
        let say = |text: String| {
            update(
                json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": text } }),
            )
        };
        // The command is shown after the answer, so that no idle terminal stands above the dialog.
        let id = format!("command-{}", uuid::Uuid::now_v7());
        let asked = json!({ "toolCallId": id, "kind": "execute", "rawInput": { "command": text } });
        let answer = self.ask(name, asked).await;
        let may_run = answer["outcome"]["optionId"] == "run";
        let mut live = LiveOutput::new(id, may_run && self.shows_terminals.get());
        update(live.announcement(text));
        if !may_run {
            let denial = &answer["_meta"]["boxgate"];
            update(
                json!({ "sessionUpdate": "tool_call_update", "toolCallId": live.id(), "status": "failed", "rawOutput": denial }),
            );
            denial["reason"]
                .as_str()
                .into_iter()
                .for_each(|reason| say(format!("Not run: {reason}.\n")));
            return if session.cancel.is_cancelled() { "cancelled" } else { "end_turn" };
        }

        if self.is_for_zed.get() && self.shows_terminals.get() {
            tokio::time::sleep(ZEDS_HEAD_START).await;
        }
        let command =
            Command::shell_line(text).in_directory(&session.cwd).stopped_by(session.cancel.clone());
        let outcome = live.follow(&self.runner, command, |_| {}, &update).await;
        if session.cancel.is_cancelled() {
            return "cancelled";
        }
        say(summary(&outcome));
        "end_turn"
    }

    async fn ask(&self, session: &str, tool_call: Value) -> Value {
        let (tell, answer) = oneshot::channel();
        let number = self.counter.replace(self.counter.get() + 1);
        self.questions.borrow_mut().insert(number, tell);
        let options = json!([{ "optionId": "run", "name": "Run", "kind": "allow_once" }, { "optionId": "skip", "name": "Skip", "kind": "reject_once" }]);
        self.write(|outgoing| {
            outgoing.request(
                number,
                "session/request_permission",
                &json!({ "sessionId": session, "toolCall": tool_call, "options": options }),
            )
        });
        answer.await.unwrap_or_default()
    }

    fn write(&self, write: impl FnOnce(&mut Outgoing)) {
        write(&mut self.outgoing.borrow_mut());
        self.written.notify_one();
    }
}

fn summary(outcome: &Outcome) -> String {
    let status = format!("Exit status {}.\n", outcome.exit_code.unwrap_or(1));
    [
        Some(status),
        outcome.error.as_deref().map(code_block),
        outcome.hint.as_ref().map(|hint| format!("\nHint: {hint}.\n")),
    ]
    .into_iter()
    .flatten()
    .collect()
}
