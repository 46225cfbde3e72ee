//! An ACP client whose server runs in this process.

use std::rc::Rc;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;
use tokio_util::codec::FramedRead;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::acp::relay::NOTICE_START;
use crate::base::error::{Blame, Context, Error, Result};
use crate::base::jsonrpc::{Kind, Lines, MAX_MESSAGE_BYTES, Message, Outgoing, RpcError};
use crate::launch::App;
use crate::launch::agents::Choice;

/// Whoever follows the turn, and answers its dialogs.
pub trait Attendant {
    fn follow(&mut self, heard: Heard) -> Next;
    /// The id of the chosen option, or `None` to cancel. An error says why nobody was asked.
    async fn decide(&mut self, dialog: Value) -> Result<Option<Value>, &'static str>;
}

pub enum Heard<'a> {
    Message(&'a str),
    /// boxgate's own, in Markdown.
    Notice(&'a str),
    /// Any other update, but for those that draw a dialog.
    Update(&'a Value),
}

#[derive(PartialEq)]
pub enum Next {
    Continue,
    CancelTurn,
}

/// Dropping it ends the server's boxes.
pub struct Client<A> {
    pub attendant: A,
    wire: FramedRead<DuplexStream, Lines>,
    /// What to do when the agent wants a login.
    sign_in: Option<String>,
    server: JoinHandle<()>,
    stop: DropGuard,
}

impl<A: Attendant> Client<A> {
    /// `chores` waits for the server, which outlives a dropped client by a moment.
    pub fn start(app: Rc<App>, attendant: A, chores: &TaskTracker) -> Self {
        let (ours, servers) = tokio::io::duplex(64 << 10);
        let (input, output) = tokio::io::split(servers);
        let stop = CancellationToken::new();
        let stopped = stop.clone().cancelled_owned();
        Self {
            attendant,
            wire: FramedRead::new(ours, Lines::new(MAX_MESSAGE_BYTES)),
            sign_in: match &app.agent {
                Choice::Named(account) => Some(format!("run `{}`", account.login_command())),
                _ => None,
            },
            server: chores.spawn_local(crate::acp::server::serve(app, input, output, stopped)),
            stop: stop.drop_guard(),
        }
    }

    /// Returns once no box is left.
    pub async fn close(self) -> A {
        drop((self.wire, self.stop));
        _ = self.server.await;
        self.attendant
    }

    /// The server picks a dialog's options by the client's `name`.
    pub async fn initialize(&mut self, name: &str, capabilities: Value) -> Result<Value> {
        let about = json!({ "name": name, "version": env!("CARGO_PKG_VERSION") });
        let greeting = json!({ "protocolVersion": 1, "clientCapabilities": capabilities, "clientInfo": about });
        self.call("initialize", greeting).await
    }

    pub async fn prompt(&mut self, session: &Value, text: &str) -> Result<Value> {
        let prompt = json!({ "sessionId": session, "prompt": [{ "type": "text", "text": text }] });
        self.call("session/prompt", prompt).await
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.send(|outgoing| outgoing.request(0, method, &params)).await?;
        while let Some(Ok(mut line)) = self.wire.next().await {
            let Ok(message) = Message::from_line(&mut line) else { continue };
            match (&message.kind, message.method()) {
                (Kind::Success(_) | Kind::Failure(_), _) => {
                    return message.outcome().map_err(|error| self.as_error(error));
                }
                (Kind::Request(id, _), "session/request_permission") => {
                    let chosen = self.attendant.decide(message.params()).await;
                    let outcome = chosen.map(outcome_of).map_err(RpcError::internal);
                    self.send(|outgoing| outgoing.respond(id, outcome)).await?;
                }
                (Kind::Request(id, _), _) => {
                    let refusal = RpcError::no_such_method("this client has only dialogs");
                    self.send(|outgoing| outgoing.respond(id, Err(refusal))).await?;
                }
                (Kind::Notification(_), "session/update") => {
                    let params = message.params();
                    let next = heard(&params["update"]).map(|heard| self.attendant.follow(heard));
                    if next == Some(Next::CancelTurn) {
                        let session = json!({ "sessionId": params["sessionId"] });
                        self.send(|outgoing| outgoing.notify("session/cancel", &session)).await?;
                    }
                }
                (Kind::Notification(_), _) => {}
            }
        }
        Err(Error::new("the server ended without an answer"))
    }

    async fn send(&mut self, write: impl FnOnce(&mut Outgoing)) -> Result<()> {
        let mut outgoing = Outgoing::default();
        write(&mut outgoing);
        let written = self.wire.get_mut().write_all(&outgoing.take(Vec::new())).await;
        written.context("the server has ended")
    }

    fn as_error(&self, error: RpcError) -> Error {
        let is_usage = error.code == RpcError::invalid_params("").code;
        Error {
            what: error.message.trim_start_matches("boxgate: ").into(),
            fix: self.sign_in.clone().filter(|_| error.code == RpcError::SIGN_IN),
            blame: if is_usage { Blame::Usage } else { Blame::Failure },
            cause: None,
        }
    }
}

fn heard(update: &Value) -> Option<Heard<'_>> {
    let is_message = update["sessionUpdate"] == "agent_message_chunk";
    let is_dialog =
        update["toolCallId"].as_str().is_some_and(|id| id.starts_with("boxgate-dialog"));
    match update["content"]["text"].as_str().filter(|_| is_message) {
        Some(text) if let Some(notice) = text.strip_prefix(NOTICE_START) => {
            Some(Heard::Notice(notice.trim()))
        }
        Some(text) => Some(Heard::Message(text)),
        None => (!is_dialog).then_some(Heard::Update(update)),
    }
}

fn outcome_of(chosen: Option<Value>) -> Value {
    match chosen {
        Some(id) => json!({ "outcome": { "outcome": "selected", "optionId": id } }),
        None => json!({ "outcome": { "outcome": "cancelled" } }),
    }
}
