//! An ACP client whose server runs in this process.

use std::rc::Rc;

use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::DuplexStream;
use tokio::task::JoinHandle;
use tokio_util::codec::FramedRead;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::acp::messages::{
    ContentBlock, Implementation, InitializeRequest, PROTOCOL_VERSION, PromptRequest, SessionRef,
    permission_response, to_json,
};
use crate::acp::relay::NOTICE_START;
use crate::base::error::{Blame, Context, Error, Result};
use crate::base::jsonrpc::{Kind, Lines, Message, Outgoing, RpcError};
use crate::gate::{Dialog, Reply};
use crate::launch::App;
use crate::launch::agents::AgentChoice;

/// Takes the editor's part: follows the turn, and answers its dialogs.
pub trait Frontend {
    fn on_event(&mut self, event: TurnEvent) -> Next;
    async fn on_dialog(&mut self, dialog: Dialog) -> Reply;
}

pub enum TurnEvent<'a> {
    Message(&'a str),
    /// A notice of boxgate's own, in Markdown.
    Notice(&'a str),
    /// Any other update, except those of a dialog's tool call.
    Update(&'a Value),
}

#[derive(PartialEq)]
pub enum Next {
    Continue,
    CancelTurn,
}

/// Dropping a client ends its server's boxes.
pub struct Client<A> {
    pub frontend: A,
    pipe: FramedRead<DuplexStream, Lines>,
    /// The fix to suggest when the agent wants a login.
    sign_in: Option<String>,
    server: JoinHandle<()>,
    stop: DropGuard,
}

impl<A: Frontend> Client<A> {
    /// `background_tasks` waits for the server, which outlives a dropped client by a moment.
    pub fn start(app: Rc<App>, frontend: A, background_tasks: &TaskTracker) -> Self {
        let (ours, servers) = tokio::io::duplex(64 << 10);
        let (input, output) = tokio::io::split(servers);
        let stop = CancellationToken::new();
        let stopped = stop.clone().cancelled_owned();
        Self {
            frontend,
            pipe: Lines::of(ours),
            sign_in: match &app.agent {
                AgentChoice::Named(account) => Some(format!("run `{}`", account.login_command())),
                _ => None,
            },
            server: background_tasks
                .spawn_local(crate::acp::server::serve(app, input, output, stopped)),
            stop: stop.drop_guard(),
        }
    }

    /// Returns once no box is left.
    pub async fn close(self) -> A {
        drop((self.pipe, self.stop));
        _ = self.server.await;
        self.frontend
    }

    /// The server picks a dialog's options by the client's `name`.
    pub async fn initialize(&mut self, name: &'static str, capabilities: Value) -> Result<Value> {
        let params = InitializeRequest {
            protocol_version: PROTOCOL_VERSION,
            client_capabilities: capabilities,
            client_info: Implementation::new(name, None),
        };
        self.call("initialize", to_json(params)).await
    }

    pub async fn prompt(&mut self, session_id: &str, text: &str) -> Result<Value> {
        let params = PromptRequest { session_id, prompt: &[ContentBlock::text(text)] };
        self.call("session/prompt", to_json(params)).await
    }

    /// Sends a request, and hands all that arrives before its response to the frontend.
    pub async fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.send(|outgoing| outgoing.request(0, method, &params)).await?;
        while let Some(Ok(mut line)) = self.pipe.next().await {
            let Ok(message) = Message::from_line(&mut line) else { continue };
            match (&message.kind, message.method()) {
                (Kind::Success(_) | Kind::Failure(_), _) => {
                    return message.outcome().map_err(|error| self.as_error(error));
                }
                (Kind::Request(id, _), "session/request_permission") => {
                    let outcome = match self.frontend.on_dialog(dialog_in(message.params())).await {
                        Reply::Selected(option) => Ok(permission_response(Some(option))),
                        Reply::Cancelled | Reply::Other(_) => Ok(permission_response(None)),
                        Reply::Nobody(why) => Err(RpcError::internal(why)),
                    };
                    self.send(|outgoing| outgoing.respond(id, outcome)).await?;
                }
                (Kind::Request(id, _), _) => {
                    let refusal = RpcError::no_such_method("this client has only dialogs");
                    self.send(|outgoing| outgoing.respond(id, Err(refusal))).await?;
                }
                (Kind::Notification(_), "session/update") => {
                    let params = message.params();
                    let next =
                        event_in(&params["update"]).map(|event| self.frontend.on_event(event));
                    if next == Some(Next::CancelTurn) {
                        let session_id = message.session.as_deref().unwrap_or_default();
                        let session = to_json(SessionRef { session_id });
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
        outgoing.send_to(self.pipe.get_mut()).await.context("the server has ended")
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

fn event_in(update: &Value) -> Option<TurnEvent<'_>> {
    let is_message = update["sessionUpdate"] == "agent_message_chunk";
    let is_dialog =
        update["toolCallId"].as_str().is_some_and(|id| id.starts_with("boxgate-dialog"));
    match update["content"]["text"].as_str().filter(|_| is_message) {
        Some(text) if let Some(notice) = text.strip_prefix(NOTICE_START) => {
            Some(TurnEvent::Notice(notice.trim()))
        }
        Some(text) => Some(TurnEvent::Message(text)),
        None => (!is_dialog).then_some(TurnEvent::Update(update)),
    }
}

/// Reads a `session/request_permission`, which boxgate's own server has built.
fn dialog_in(params: Value) -> Dialog {
    let call = &params["toolCall"];
    let detail = |key: &str| Some((key.to_owned(), call.get(key)?.clone()));
    Dialog {
        title: call["title"].as_str().unwrap_or_default().into(),
        details: ["kind", "content", "locations", "rawInput"]
            .into_iter()
            .filter_map(detail)
            .collect(),
        note: call["_meta"]["boxgate"]["note"].as_str().map(str::to_owned),
        card: None,
        options: Vec::deserialize(&params["options"]).unwrap_or_default(),
    }
}
