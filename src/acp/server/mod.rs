//! The tasks that own the pipes, drive the relay and carry out its effects.
//!
//! All run on one thread, so a message crosses boxgate without waking another.

mod accounts;
mod asking;
mod auth_methods;
mod boxes;
mod buffers;
mod busy_poll;
mod elicitation;
mod files;
mod lookups;
mod mcp;
mod own_commands;
mod permission;
mod pipes;
mod stdio;
mod terminals;
mod trace;
mod turns;
mod undo;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use boxes::{BoxHandle, LiveBox};
use futures_util::FutureExt;
use lookups::Lookups;
pub use stdio::Stdio;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, oneshot};
use tokio::task::{JoinError, spawn_local};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
pub use trace::Trace;

use crate::acp::relay::{AskId, BoxId, Call, Effect, Relay, Service, SessionFacts, SessionKey};
use crate::base::store::SessionRecord;
use crate::gate::{Actor, Holder, Reply};
use crate::launch::App;

/// A turn only moves a session's time forward, which is not worth a write each time.
const SESSION_WRITE_PACE: Duration = Duration::from_secs(30);

type LiveBoxes = Rc<RefCell<BTreeMap<BoxId, Rc<LiveBox>>>>;

struct Server {
    app: Rc<App>,
    relay: RefCell<Relay<Lookups>>,
    handles: RefCell<BTreeMap<BoxId, Rc<BoxHandle>>>,
    live: LiveBoxes,
    replies: RefCell<BTreeMap<AskId, oneshot::Sender<Reply>>>,
    mcp: Rc<mcp::McpServers>,
    terminals: terminals::Terminals,
    open_turns: undo::OpenTurns,
    saved_sessions: RefCell<BTreeMap<String, (SessionRecord, Instant)>>,
    /// The digests of project settings that the user has declined.
    declined: RefCell<Vec<String>>,
    /// Sessions whose waiting prompt has got a new box, because the tree had changed.
    moved_for_tree: RefCell<BTreeSet<SessionKey>>,
    /// Held while effects are carried out, so that those they cause wait their turn and do not nest.
    carrying_out: RefCell<()>,
    busy_poll: busy_poll::BusyPoll,
    editor_has_output: Notify,
    /// Some writer has taken its queue.
    room_was_made: Notify,
    /// What must end before boxgate does.
    chores: TaskTracker,
}

/// A session and its box, for as long as one request takes.
struct SessionContext {
    key: SessionKey,
    session: SessionFacts,
    live: Rc<LiveBox>,
}

/// Returns when the editor has closed its end and has all its answers, or `interrupted` ends.
pub async fn serve(
    app: Rc<App>,
    input: impl AsyncRead + Unpin + 'static,
    output: impl AsyncWrite + Unpin + 'static,
    interrupted: impl Future<Output = ()>,
) {
    let live = LiveBoxes::default();
    let mcp = Rc::<mcp::McpServers>::default();
    let lookups = Lookups { app: app.clone(), live: live.clone(), mcp: mcp.clone() };
    let server = Rc::new(Server {
        relay: RefCell::new(Relay::new(
            lookups,
            &app.directory().unwrap_or_default(),
            accounts::auth_methods(&app),
        )),
        chores: app.chores.clone(),
        app,
        handles: RefCell::default(),
        live,
        replies: RefCell::default(),
        mcp,
        terminals: Default::default(),
        open_turns: Default::default(),
        saved_sessions: RefCell::default(),
        declined: RefCell::default(),
        moved_for_tree: RefCell::default(),
        carrying_out: RefCell::default(),
        busy_poll: Default::default(),
        editor_has_output: Notify::new(),
        room_was_made: Notify::new(),
    });
    server.with(|_| ());

    // As tasks they wake one another in order, and without a turn of the event loop.
    let [reader, writer, box_gate] = [(); 3].map(|()| server.clone());
    let busy_poll =
        AbortOnDropHandle::new(spawn_local(async move { box_gate.busy_poll.keep().await }));
    let mut read = AbortOnDropHandle::new(spawn_local(async move {
        reader.read_editor(input).await;
        reader.with(Relay::handle_editor_closed);
        std::future::pending::<()>().await
    }));
    let write = async move { writer.write_editor(output).await };
    let mut write = AbortOnDropHandle::new(spawn_local(write));
    let ended = tokio::select! {
        ended = &mut read => ended,
        ended = &mut write => ended,
        () = interrupted => Ok(()),
    };
    drop((read, write, busy_poll));
    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
    server.handles.borrow().values().for_each(|handle| handle.stop.cancel());
    server.chores.close();
    server.chores.wait().await;
    server.app.tools.shut_down().await;
}

impl Server {
    /// The one way to the relay. Whatever the relay then wants is set in motion.
    fn with<T>(self: &Rc<Self>, act: impl FnOnce(&mut Relay<Lookups>) -> T) -> T {
        let result = act(&mut self.relay.borrow_mut());
        // First, so that the writer runs before whatever the effects start.
        self.wake_writer();
        if let Ok(_outermost) = self.carrying_out.try_borrow_mut() {
            while let Some(effect) = { self.relay.borrow_mut().poll_effect() } {
                self.carry_out(effect);
            }
        }
        result
    }

    fn wake_writer(&self) {
        let relay = self.relay.borrow();
        if !relay.to_editor.is_empty() || relay.is_done() {
            self.editor_has_output.notify_one();
        }
    }

    fn carry_out(self: &Rc<Self>, effect: Effect) {
        let server = self.clone();
        if matches!(effect, Effect::Flush(_) | Effect::TurnEnded { .. }) {
            self.busy_poll.note_message();
        }
        match effect {
            Effect::StartBox { id, spec, delay } => self.start_box(id, spec, delay),
            Effect::StopBox(id) => {
                self.handles.borrow().get(&id).into_iter().for_each(|handle| handle.stop.cancel());
                self.room_was_made.notify_waiters();
            }
            Effect::Abandon(id, error) => self
                .handles
                .borrow()
                .get(&id)
                .into_iter()
                .for_each(|handle| handle.abandon(error.clone())),
            Effect::Flush(id) => self
                .handles
                .borrow()
                .get(&id)
                .into_iter()
                .for_each(|handle| handle.has_input.notify_one()),
            Effect::Wake(timer, after) => drop(spawn_local(async move {
                tokio::time::sleep(after).await;
                server.with(|relay| relay.handle_timer(timer));
            })),
            Effect::CatchUp(id) => run_or_spawn(async move { server.catch_up(id).await }),
            Effect::PrepareTurn { turn, session, command, first_words } => {
                run_or_spawn(async move {
                    let preparation =
                        server.prepare_turn(session, turn, command, &first_words).await;
                    server.with(|relay| relay.handle_turn_prepared(session, turn, preparation));
                })
            }
            Effect::ReviewTurn { turn, session } => drop(self.chores.spawn_local(async move {
                server.review_turn(session, turn).await;
                if let Some(visit) = server.visit(session) {
                    server.end_recording(&visit.live, session, turn).await;
                }
                server.with(|relay| relay.handle_turn_reviewed(session, turn));
            })),
            Effect::TurnEnded { turn, session, in_box } => self.after_turn(turn, session, in_box),
            Effect::Serve(call) => drop(spawn_local(async move {
                let id = call.id;
                let outcome = server.serve_call(call).await;
                server.with(|relay| relay.handle_call_finished(id, outcome));
            })),
            Effect::Replied(id, reply) => self
                .replies
                .borrow_mut()
                .remove(&id)
                .into_iter()
                .for_each(|waiting| _ = waiting.send(reply.clone())),
            Effect::SessionEnded(key) => {
                self.app.gate.forget(Holder::Session(key.0));
                self.terminals.end_those(|terminal| terminal.session == key);
            }
            Effect::Remember(record) => self.save_session(record),
            Effect::Forget(name) => {
                self.saved_sessions.borrow_mut().remove(&name);
                self.app
                    .store
                    .forget_session(&self.app.tenant(), &name)
                    .unwrap_or_else(|error| tracing::warn!("{error}"));
            }
            Effect::SignOut => self.sign_out(),
            Effect::Stray(line) => {
                tracing::info!("the agent printed: {}", crate::base::text::one_line(&line))
            }
        }
    }

    async fn serve_call(
        self: &Rc<Self>,
        call: Call,
    ) -> Result<serde_json::Value, crate::base::jsonrpc::RpcError> {
        let is_open = self.relay.borrow().is_open(call.id);
        let Some(visit) = self.visit(call.session).filter(|_| is_open) else {
            return call.service.cancelled();
        };
        // A small request can have a large answer, so few are made at once, and only if they are read.
        let is_large = matches!(call.service, Service::ReadFile | Service::TerminalOutput);
        let _place = if is_large { Some(visit.live.large_answers.acquire().await) } else { None };
        if is_large {
            self.until(|| self.box_queue(visit.session.in_box) <= pipes::QUEUE_BYTES).await;
        }
        match call.service {
            Service::Permission => self.decide_permission(&visit, &call).await,
            Service::Elicitation => self.elicit(&visit, &call).await,
            Service::ReadFile => self.read_file(&visit, &call).await,
            Service::WriteFile => self.write_file(&visit, &call).await,
            Service::CreateTerminal => self.create_terminal(&visit, &call).await,
            Service::TerminalOutput
            | Service::WaitForTerminal
            | Service::KillTerminal
            | Service::ReleaseTerminal => self.terminals.serve(&call).await,
        }
    }

    fn visit(&self, key: SessionKey) -> Option<SessionContext> {
        let session = self.relay.borrow().session(key)?;
        Some(SessionContext {
            key,
            live: self.live.borrow().get(&session.in_box)?.clone(),
            session,
        })
    }

    fn save_session(&self, record: SessionRecord) {
        let mut saved = self.saved_sessions.borrow_mut();
        saved.retain(|_, (_, when)| when.elapsed() < SESSION_WRITE_PACE);
        if saved.get(&record.id).is_none_or(|(last, _)| *last != record) {
            let dated = SessionRecord { updated: jiff::Timestamp::now(), ..record.clone() };
            self.app
                .store
                .save_session(&self.app.tenant(), &dated)
                .unwrap_or_else(|error| tracing::warn!("{error}"));
            saved.insert(record.id.clone(), (record, Instant::now()));
        }
    }
}

/// Most such work has nothing to wait for, and then needs no task.
fn run_or_spawn(work: impl Future<Output = ()> + 'static) {
    let mut work = Box::pin(work);
    if (&mut work).now_or_never().is_none() {
        spawn_local(work);
    }
}

impl SessionContext {
    fn actor(&self) -> Actor<'_> {
        Actor {
            context: &self.live.context,
            policy: self.session.policy,
            holder: Holder::Session(self.key.0),
            session: Some(self.session.name.clone()),
        }
    }
}
