//! The `shell` agent: each prompt is a command. It needs no model.
//!
//! It runs on the host, so that it works in any box, and speaks ACP to the relay like every other
//! agent. Only its commands are in the box.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use crate::acp::live_output::LiveOutput;
use crate::acp::messages::{
    ContentBlock, Implementation, InitializeResponse, PROTOCOL_VERSION, PromptResponse,
    RequestPermissionRequest, SessionNotification, SessionRef, SessionUpdate, ToolCall,
    ToolCallStatus, to_json,
};
use crate::base::jsonrpc::{Id, Kind, Lines, Message, NOTE_START, Outgoing, RpcError};
use crate::base::quote::code_block;
use crate::base::stops::Audience;
use crate::gate::{DialogOption, OptionId, OptionKind, Reply};
use crate::sandbox::{Command, Outcome, Runner};

/// Zed folds a terminal away, output and all, if its command ends before the terminal is set up.
const ZED_TERMINAL_DELAY: Duration = Duration::from_millis(250);

struct Shell {
    runner: Runner,
    outgoing: RefCell<Outgoing>,
    has_output: Notify,
    sessions: RefCell<HashMap<String, Session>>,
    pending: RefCell<HashMap<u64, oneshot::Sender<Value>>>,
    next_id: Cell<u64>,
    shows_terminals: Cell<bool>,
    is_for_zed: Cell<bool>,
}

#[derive(Clone)]
struct Session {
    cwd: PathBuf,
    cancel: CancellationToken,
}

pub async fn serve(pipe: DuplexStream, runner: Runner) {
    let (input, mut output) = tokio::io::split(pipe);
    let shell = Rc::new(Shell {
        runner,
        outgoing: RefCell::default(),
        has_output: Notify::new(),
        sessions: RefCell::default(),
        pending: RefCell::default(),
        next_id: 0.into(),
        shows_terminals: false.into(),
        is_for_zed: false.into(),
    });
    let read = async {
        let mut lines = Lines::of(input);
        while let Some(Ok(mut line)) = lines.next().await {
            if let Ok(message) = Message::from_line(&mut line) {
                shell.handle(&message);
            }
        }
    };
    let write = async {
        loop {
            shell.has_output.notified().await;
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
            (Kind::Notification(_), "session/cancel") => {
                if let Some(session) = self.sessions.borrow().get(session) {
                    session.cancel.cancel();
                }
            }
            (Kind::Notification(_), _) => {}
            (Kind::Success(id) | Kind::Failure(id), _) => {
                if let Some(waiting) =
                    id.number().and_then(|number| self.pending.borrow_mut().remove(&number))
                {
                    _ = waiting.send(message.outcome().unwrap_or_default());
                }
            }
        }
    }

    fn answer(&self, method: &str, session: &str, params: &Value) -> Result<Value, RpcError> {
        let open = |name: String| {
            let cwd = params["cwd"].as_str().unwrap_or_default().into();
            let session = Session { cwd, cancel: CancellationToken::new() };
            self.sessions.borrow_mut().insert(name, session);
        };
        match method {
            "initialize" => {
                self.shows_terminals
                    .set(params["clientCapabilities"]["_meta"]["terminal_output"] == true);
                self.is_for_zed.set(params["clientInfo"]["name"] == "zed");
                let sessions =
                    json!({ "resume": {}, "close": {}, "delete": {}, "additionalDirectories": {} });
                let agent_info = Implementation::new("boxgate-shell", Some("boxgate shell"));
                let capabilities = json!({ "loadSession": true, "sessionCapabilities": sessions });
                Ok(to_json(InitializeResponse {
                    protocol_version: PROTOCOL_VERSION,
                    agent_capabilities: capabilities,
                    agent_info,
                }))
            }
            "session/new" => {
                let name = uuid::Uuid::now_v7().to_string();
                open(name.clone());
                Ok(to_json(SessionRef { session_id: &name }))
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
        let blocks = params["prompt"].as_array().into_iter().flatten();
        let texts = blocks.filter_map(|block| block["text"].as_str());
        let text: String = texts.filter(|text| !text.starts_with(NOTE_START)).collect();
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
                Some(session) => Ok(to_json(shell.prompt(&name, &session, text.trim()).await)),
                None => Err(RpcError::not_found("there is no such session")),
            };
            shell.write(|outgoing| outgoing.respond(&id, outcome));
        });
    }

    async fn prompt(&self, name: &str, session: &Session, text: &str) -> PromptResponse {
        let update = |update: SessionUpdate| {
            let params = SessionNotification { session_id: name, update: to_json(update) };
            self.write(|outgoing| outgoing.notify("session/update", &params))
        };
        let say =
            |text| update(SessionUpdate::AgentMessageChunk { content: ContentBlock::text(text) });
        // The command is shown after the answer, so that no idle terminal stands above the dialog.
        let id = format!("command-{}", uuid::Uuid::now_v7());
        let asked = ToolCall {
            tool_call_id: id.clone(),
            kind: Some("execute"),
            raw_input: Some(json!({ "command": text })),
            ..ToolCall::default()
        };
        let (may_run, denial) = self.ask(name, asked).await;
        let mut live = LiveOutput::new(id.clone(), may_run && self.shows_terminals.get());
        update(live.announcement(text));
        if !may_run {
            let failed = ToolCall::new(&id, ToolCallStatus::Failed);
            let raw_output = Some(denial.clone());
            update(SessionUpdate::ToolCallUpdate(ToolCall { raw_output, ..failed }));
            if let Some(reason) = denial["reason"].as_str() {
                say(format!("Not run: {reason}.\n"));
            }
            return match session.cancel.is_cancelled() {
                true => PromptResponse::Cancelled,
                false => PromptResponse::EndTurn,
            };
        }

        if self.is_for_zed.get() && self.shows_terminals.get() {
            tokio::time::sleep(ZED_TERMINAL_DELAY).await;
        }
        let mut command =
            Command::shell_line(text).in_directory(&session.cwd).stopped_by(session.cancel.clone());
        command.audience = Audience::User;
        let outcome = live.follow(&self.runner, command, |_| {}, &update).await;
        if session.cancel.is_cancelled() {
            return PromptResponse::Cancelled;
        }
        say(summary(&outcome));
        PromptResponse::EndTurn
    }

    /// Returns whether the command may run, and the gate's denial or else null.
    async fn ask(&self, session_id: &str, tool_call: ToolCall) -> (bool, Value) {
        let (sender, result) = oneshot::channel();
        let id = self.next_id.replace(self.next_id.get() + 1);
        self.pending.borrow_mut().insert(id, sender);
        let option = |id: &str, name: &str, kind| DialogOption {
            id: OptionId::Other(id.into()),
            name: name.into(),
            kind,
        };
        let options = &[
            option("run", "Run", OptionKind::AllowOnce),
            option("skip", "Skip", OptionKind::RejectOnce),
        ];
        let params =
            RequestPermissionRequest { session_id, tool_call: to_json(tool_call), options };
        self.write(|it| it.request(id, "session/request_permission", &params));
        let result = result.await.unwrap_or_default();
        let denial = result["_meta"]["boxgate"].clone();
        (Reply::to_dialog(Ok(result)).selected(options).is_some_and(DialogOption::allows), denial)
    }

    fn write(&self, write: impl FnOnce(&mut Outgoing)) {
        write(&mut self.outgoing.borrow_mut());
        self.has_output.notify_one();
    }
}

fn summary(outcome: &Outcome) -> String {
    let error = outcome.error.as_deref().map(code_block).unwrap_or_default();
    let hint = outcome.hint.as_ref().map(|hint| format!("\nHint: {hint}.\n")).unwrap_or_default();
    format!("Exit status {}.\n{error}{hint}", outcome.exit_code.unwrap_or(1))
}
