//! The tasks that own the pipes, drive the relay and carry out its effects.
//!
//! `Server` only hands each effect to the service that it is for. No service knows the server.
//! All tasks run on one thread, so a message crosses boxgate without waking another.

mod accounts;
mod attachments;
mod boxes;
mod buffers;
mod busy_poll;
mod dev_servers;
mod editor_writes;
mod elicitation;
mod files;
mod forks;
mod host;
mod mcp;
mod own_commands;
mod permission;
mod pipes;
mod prompters;
mod relay_handle;
mod reveal;
mod session_context;
mod session_index;
mod stdio;
mod stops;
mod terminals;
mod trace;
mod trust;
mod turns;
mod undo;

use std::rc::{Rc, Weak};

use boxes::Boxes;
use busy_poll::BusyPoll;
use futures_util::FutureExt;
use host::HostLookups;
use mcp::McpServers;
use relay_handle::RelayHandle;
use serde_json::Value;
use session_context::SessionContext;
use session_index::SessionIndex;
pub use stdio::Stdio;
use terminals::Terminals;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::{JoinError, spawn_local};
use tokio_util::task::AbortOnDropHandle;
pub use trace::Trace;
use turns::Turns;

use crate::acp::relay::{Call, Effect, Relay, Service};
use crate::base::jsonrpc::RpcError;
use crate::gate::AnswerOwner;
use crate::launch::App;

struct Server {
    app: Rc<App>,
    relay: Rc<RelayHandle>,
    boxes: Rc<Boxes>,
    turns: Rc<Turns>,
    session_index: SessionIndex,
    busy_poll: BusyPoll,
}

/// Returns when the editor has closed its end and has all its answers, or `interrupted` ends.
pub async fn serve(
    app: Rc<App>,
    input: impl AsyncRead + Unpin + 'static,
    output: impl AsyncWrite + Unpin + 'static,
    interrupted: impl Future<Output = ()>,
) {
    let server = Rc::new_cyclic(|server| Server::new(app, server.clone()));
    // A new relay already wants its first box started.
    server.relay.with(|_| ());

    // As separate tasks they wake one another in order, and without a turn of the event loop.
    let (poller, reader, writer) = (server.clone(), server.relay.clone(), server.relay.clone());
    let poll = AbortOnDropHandle::new(spawn_local(async move { poller.busy_poll.run().await }));
    let mut read = AbortOnDropHandle::new(spawn_local(async move {
        pipes::read_editor(&reader, input).await;
        reader.with(Relay::handle_editor_closed);
        std::future::pending::<()>().await
    }));
    let write = async move { pipes::write_editor(&writer, output).await };
    let mut write = AbortOnDropHandle::new(spawn_local(write));
    let ended = tokio::select! {
        ended = &mut read => ended,
        ended = &mut write => ended,
        () = interrupted => Ok(()),
    };
    drop((read, write, poll));
    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
    server.boxes.stop_all();
    server.app.background_tasks.close();
    server.app.background_tasks.wait().await;
    server.app.tools.shut_down().await;
}

impl Server {
    fn new(app: Rc<App>, this: Weak<Self>) -> Self {
        let host = HostLookups { app: app.clone(), live: Rc::default(), mcp: Rc::default() };
        let directory = app.directory().unwrap_or_default();
        let auth_methods = accounts::auth_methods(&app).unwrap_or_default();
        let relay = Relay::new(host.clone(), &directory, auth_methods);
        let relay = RelayHandle::new(relay, move |effect| {
            if let Some(server) = this.upgrade() {
                server.carry_out(effect);
            }
        });
        let boxes = Rc::new(Boxes::new(host, relay.clone()));
        let turns = Rc::new(Turns::new(app.clone(), relay.clone(), boxes.clone()));
        let (session_index, busy_poll) = (SessionIndex::default(), BusyPoll::default());
        Self { app, relay, boxes, turns, session_index, busy_poll }
    }

    fn carry_out(self: Rc<Self>, effect: Effect) {
        if matches!(effect, Effect::Flush(_) | Effect::TurnEnded { .. }) {
            self.busy_poll.note_message();
        }
        match effect {
            Effect::StartBox(id, spec, delay) => self.boxes.start(id, spec, delay),
            Effect::StopBox(id) => self.boxes.stop(id),
            Effect::FailBox(id, error) => self.boxes.fail(id, error),
            Effect::Flush(id) => self.boxes.flush(id),
            Effect::CatchUp(id) => run_or_spawn(async move { self.boxes.catch_up(id).await }),
            Effect::Wake(timer, after) => drop(spawn_local(async move {
                tokio::time::sleep(after).await;
                self.relay.with(|relay| relay.handle_timer(timer));
            })),
            Effect::PrepareTurn(key, turn, command, first_words) => run_or_spawn(async move {
                let preparation = self.turns.prepare(key, turn, command, &first_words).await;
                self.relay.with(|relay| relay.handle_turn_prepared(key, turn, preparation));
            }),
            Effect::ReviewTurn(key, turn) => self.turns.review(key, turn),
            Effect::TurnEnded(key, turn, in_box) => self.turns.ended(key, turn, in_box),
            Effect::Serve(call) => drop(spawn_local(async move {
                let outcome = self.serve_call(&call).await;
                self.relay.with(|relay| relay.handle_call_finished(call.id, outcome));
            })),
            Effect::ServeQuestion(question) => drop(spawn_local(async move {
                let outcome =
                    elicitation::for_request(&self.app, &self.relay, &self.boxes, &question).await;
                self.relay.with(|relay| relay.handle_question_finished(question, outcome));
            })),
            Effect::Replied(id, reply) => self.relay.deliver(id, reply),
            Effect::SessionEnded(key) => {
                self.app.gate.forget(AnswerOwner::Session(key.0));
                self.boxes.terminals.end_where(|session, _| session == key);
            }
            Effect::SaveSession(record) => self.session_index.save(&self.app, record),
            Effect::DeleteSession(name) => self.session_index.delete(&self.app, &name),
            Effect::SavePrompt(name, it) => self.session_index.save_prompt(&self.app, &name, &it),
            Effect::CopyPrompts(from, to) => self.session_index.copy_prompts(&self.app, &from, &to),
            Effect::SignOut => accounts::sign_out(&self.app),
        }
    }

    async fn serve_call(&self, call: &Call) -> Result<Value, RpcError> {
        let is_open = self.relay.read().is_open(call.id);
        let Some(session) = self.boxes.session(call.session).filter(|_| is_open) else {
            return call.service.cancelled();
        };
        // A small request can have a large answer. So few of those are built at once, and only
        // while the box reads its input.
        let is_large = matches!(call.service, Service::ReadFile | Service::TerminalOutput);
        let _permit =
            if is_large { Some(session.live.large_answers.acquire().await) } else { None };
        if is_large {
            self.relay.until(|it| it.queued_for(session.info.in_box) <= pipes::QUEUE_BYTES).await;
        }
        match call.service {
            Service::Permission if let Some(result) = attachments::permission(call) => Ok(result),
            Service::Permission => permission::decide(&session, call).await,
            Service::Elicitation => elicitation::create(&session, call).await,
            Service::ReadFile => files::read(&session, call).await,
            Service::WriteFile => files::write(&session, call).await,
            Service::CreateTerminal => self.boxes.terminals.create(&session, call).await,
            Service::TerminalOutput
            | Service::WaitForTerminal
            | Service::KillTerminal
            | Service::ReleaseTerminal => self.boxes.terminals.serve(call).await,
        }
    }
}

/// Polls `work` once, and spawns a task only if it has to wait, which it mostly does not.
fn run_or_spawn(work: impl Future<Output = ()> + 'static) {
    let mut work = Box::pin(work);
    if (&mut work).now_or_never().is_none() {
        spawn_local(work);
    }
}
