//! The life of one box, from its launch to the last of its processes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, Semaphore, SetOnce};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::prompters::BoxPrompter;
use super::stops::ThreadStops;
use super::{HostLookups, McpServers, RelayHandle, SessionContext, Terminals, pipes};
use crate::acp::relay::{BoxId, BoxSpec, KnownModes, SessionKey};
use crate::acp::shell_agent;
use crate::base::error::Error;
use crate::base::host::git::Git;
use crate::base::quote::code_span;
use crate::gate::{AnswerOwner, Asker, BoxContext};
use crate::launch::{App, BoxUndo, Freshness, Launched, ServerOffers, TurnMonitor, launch};
use crate::sandbox::{AgentPipes, LimitHits, Runner, Running};
use crate::workspace::mount_watcher::Phase;
use crate::workspace::remove_planted;

/// Time for an agent to save its thread once its input has closed.
const EXIT_GRACE: Duration = Duration::from_secs(1);

/// A shorter turn has had no time to run into a limit, and the next count would include its hits.
const LIMIT_COUNT_INTERVAL: Duration = Duration::from_millis(2);

pub struct Boxes {
    app: Rc<App>,
    relay: Rc<RelayHandle>,
    pub live: Rc<LiveBoxes>,
    pub mcp: Rc<McpServers>,
    pub terminals: Terminals,
    /// Includes the boxes that are still starting or already stopping.
    tasks: RefCell<BTreeMap<BoxId, Rc<BoxTask>>>,
}

/// The signals to and from the task that runs one box.
#[derive(Default)]
struct BoxTask {
    has_input: Notify,
    stop: CancellationToken,
    gone: CancellationToken,
    failure: SetOnce<Error>,
}

/// The boxes that have been launched. Only `Boxes` adds and removes them.
#[derive(Default)]
pub struct LiveBoxes(RefCell<BTreeMap<BoxId, Rc<LiveBox>>>);

pub struct LiveBox {
    pub context: Rc<BoxContext>,
    pub runner: Runner,
    pub backends_reason: String,
    pub git: Git,
    pub writable: bool,
    pub has_key: bool,
    pub missing_files_read_as_empty: bool,
    pub modes: KnownModes,
    pub freshness: RefCell<Freshness>,
    pub monitor: TurnMonitor,
    pub undo: Option<BoxUndo>,
    pub addresses: Vec<String>,
    pub server_offers: std::rc::Weak<ServerOffers>,
    /// Notices in Markdown that wait for the next turn in this box.
    pub notices: RefCell<Vec<String>>,
    /// Notices of what the box lacks of the user's own set-up. Each is told once in a project.
    pub left_out: RefCell<Vec<String>>,
    pub told_this_turn: RefCell<Vec<String>>,
    pub stops: ThreadStops,
    /// Cancelled, and replaced, when the last open turn ends.
    pub turns_ended: RefCell<CancellationToken>,
    pub large_answers: Semaphore,
    pub has_had_turn: Cell<bool>,
    limit_hits_told: Cell<LimitHits>,
    limit_hits_counted: Cell<Option<Instant>>,
}

impl LiveBoxes {
    pub fn get(&self, id: BoxId) -> Option<Rc<LiveBox>> {
        self.0.borrow().get(&id).cloned()
    }
}

impl LiveBox {
    /// Adds a notice if the box has run into a resource limit. An agent runs most commands by
    /// itself, and sees only that they were killed.
    pub async fn note_limit_hits(&self) {
        if self.limit_hits_counted.get().is_some_and(|at| at.elapsed() <= LIMIT_COUNT_INTERVAL) {
            return;
        }
        self.limit_hits_counted.set(Some(Instant::now()));
        Box::pin(self.runner.count_limit_hits()).await;
        let limits = &self.runner.limits;
        let before = self.limit_hits_told.replace(limits.limit_hits());
        if before != self.limit_hits_told.get()
            && let Some(limit) = limits.blame(before, "")
        {
            self.notices.borrow_mut().push(format!("In the last turn {limit}."));
        }
    }
}

impl Boxes {
    pub fn new(HostLookups { app, live, mcp }: HostLookups, relay: Rc<RelayHandle>) -> Self {
        Self { app, relay, live, mcp, terminals: Terminals::default(), tasks: RefCell::default() }
    }

    /// `None` unless the session is in a running box.
    pub fn session(&self, key: SessionKey) -> Option<SessionContext> {
        let info = self.relay.read().session(key)?;
        let live = self.live.get(info.in_box)?;
        Some(SessionContext { app: self.app.clone(), key, info, live, relay: self.relay.clone() })
    }

    pub fn flush(&self, id: BoxId) {
        if let Some(task) = self.tasks.borrow().get(&id) {
            task.has_input.notify_one();
        }
    }

    pub fn fail(&self, id: BoxId, why: Error) {
        if let Some(task) = self.tasks.borrow().get(&id) {
            _ = task.failure.set(why);
        }
    }

    pub fn stop(&self, id: BoxId) {
        if let Some(task) = self.tasks.borrow().get(&id) {
            task.stop.cancel();
        }
        self.relay.note_shrunk_queue();
    }

    /// Returns once the last of a box's processes has ended.
    pub async fn gone(&self, id: BoxId) {
        let task = self.tasks.borrow().get(&id).cloned();
        if let Some(task) = task {
            task.gone.cancelled().await;
        }
    }

    pub fn stop_all(&self) {
        self.tasks.borrow().values().for_each(|task| task.stop.cancel());
    }

    /// Brings the box's path rules up to date, so that the relay can screen a resource by them.
    pub async fn catch_up(&self, id: BoxId) {
        let Some(live) = self.live.get(id) else { return };
        for notice in live.monitor.catch_up().await.notices {
            self.prompter(id).tell(notice);
        }
        // A box that has ended meanwhile has no rules to screen by.
        if self.live.get(id).is_some() {
            self.relay.with(|relay| relay.handle_caught_up(id));
        }
    }

    pub fn prompter(&self, id: BoxId) -> BoxPrompter {
        let relay = Rc::downgrade(&self.relay);
        BoxPrompter { id, relay, live: self.live.clone(), mcp: self.mcp.clone() }
    }

    pub fn start(self: &Rc<Self>, id: BoxId, spec: BoxSpec, delay: Duration) {
        let (boxes, task) = (self.clone(), Rc::new(BoxTask::default()));
        let mut tasks = self.tasks.borrow_mut();
        // A box that is stopping may still be writing the thread that this one will load.
        let stopping = tasks.values().filter(|other| other.stop.is_cancelled());
        let stopping: Vec<_> = stopping.map(|it| it.gone.clone().cancelled_owned()).collect();
        tasks.insert(id, task.clone());
        self.app.background_tasks.spawn_local(async move {
            let launching = async {
                futures_util::future::join_all(stopping).await;
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                let (owner, prompter) = (AnswerOwner::Box(id.0), Rc::new(boxes.prompter(id)));
                launch(&boxes.app, spec.place.as_ref(), spec.writable, owner, prompter).await
            };
            match task.stop.run_until_cancelled(launching).await {
                Some(Ok(launched)) => boxes.run(id, &task, &spec, launched).await,
                Some(Err(error)) => boxes.report_end(id, &error),
                None => {}
            }
            boxes.live.0.borrow_mut().remove(&id);
            boxes.tasks.borrow_mut().remove(&id);
            boxes.mcp.forget(id);
            boxes.terminals.end_where(|_, in_box| in_box == id);
            boxes.app.gate.forget(AnswerOwner::Box(id.0));
            if let Some(warning) = spec.place.and_then(|place| remove_planted(&place.root)) {
                tracing::warn!("{warning}");
            }
            task.gone.cancel();
        });
    }

    async fn run(&self, id: BoxId, task: &BoxTask, spec: &BoxSpec, launched: Launched) {
        let Launched { mut running, warnings, addresses, agent_spec, .. } = launched;
        let _connections = launched.connections;
        for warning in &warnings {
            tracing::warn!("{warning}");
        }
        let notices = warnings.iter().map(|warning| code_span(warning)).chain(addresses.clone());
        let left_out = agent_spec.carried.left_out.iter();
        let left_out = left_out.map(|it| format!("Of your own set-up: {}.", code_span(it)));
        launched.context.stops().set_in_thread();
        let live = Rc::new(LiveBox {
            context: launched.context,
            runner: running.runner.clone(),
            backends_reason: launched.backends_reason,
            git: launched.git,
            writable: spec.writable,
            has_key: agent_spec.brokered.is_some(),
            missing_files_read_as_empty: agent_spec.missing_files_read_as_empty,
            modes: KnownModes {
                allows: agent_spec.modes.clone(),
                first: agent_spec.first_mode.clone(),
            },
            freshness: launched.freshness.into(),
            monitor: launched.monitor,
            undo: launched.undo,
            notices: RefCell::new(notices.collect()),
            left_out: RefCell::new(left_out.collect()),
            addresses,
            server_offers: launched.server_offers,
            told_this_turn: RefCell::default(),
            stops: ThreadStops::default(),
            turns_ended: RefCell::default(),
            large_answers: Semaphore::new(4),
            has_had_turn: false.into(),
            limit_hits_told: Cell::default(),
            limit_hits_counted: Cell::default(),
        });
        self.live.0.borrow_mut().insert(id, live.clone());
        self.relay.with(|relay| relay.handle_box_started(id));

        match running.take_agent_pipes() {
            Some(AgentPipes { stdin, mut stdout }) => {
                self.relay_to(id, task, &mut running, stdin, &mut stdout, std::future::pending())
                    .await;
                // The agent's input has closed. It must not block on a full pipe while it exits.
                _ = timeout(EXIT_GRACE, tokio::io::copy(&mut stdout, &mut tokio::io::sink())).await;
            }
            None => {
                let (ours, agents) = tokio::io::duplex(64 << 10);
                let (output, input) = tokio::io::split(ours);
                let runner = running.runner.clone();
                let link_closed = running.link_closed();
                let agent = async {
                    _ = link_closed.run_until_cancelled(shell_agent::serve(agents, runner)).await
                };
                self.relay_to(id, task, &mut running, input, output, agent).await;
            }
        }
        running.stop().await;
        for notice in live.monitor.enter(Phase::BetweenTurns).await.notices {
            tracing::warn!("{notice}");
        }
        if let Some(undo) = &live.undo {
            undo.close().await;
        }
    }

    /// Moves bytes between the relay and the agent until the box is stopped, or has failed.
    async fn relay_to(
        &self,
        id: BoxId,
        task: &BoxTask,
        running: &mut Running,
        input: impl AsyncWrite + Unpin,
        output: impl AsyncRead + Unpin,
        built_in_agent: impl Future<Output = ()>,
    ) {
        let relocation = running.runner.relocation.clone();
        let failure = tokio::select! {
            biased;
            () = pipes::write_box(&self.relay, id, &task.has_input, input, &relocation) => None,
            () = pipes::read_box(&self.relay, id, output) => None,
            () = built_in_agent => None,
            error = task.failure.wait() => Some(error.clone()),
            () = task.stop.cancelled() => return,
        };
        if let Some(cause) = running.runner.view_failure.get() {
            return self.report_end(id, cause);
        }
        let mut error = match failure {
            Some(error) => error,
            None => {
                let how = timeout(2 * EXIT_GRACE, running.ended())
                    .await
                    .unwrap_or_else(|_| "closed its output".into());
                let fix = if self.relay.read().awaits_handshake(id) {
                    "check that the agent's command works; `boxgate run -- COMMAND` tries it in the same box"
                } else {
                    "send the next prompt, which starts a new box; nothing is sent again by itself"
                };
                Error::new(format!("the agent {how}, and its box has ended")).fix(fix)
            }
        };
        let before = self.live.get(id).map(|live| live.limit_hits_told.get()).unwrap_or_default();
        if let Some(limit) = running.runner.limits.blame(before, &running.stderr_tail()) {
            error.what = format!("{}; {limit}", error.what);
        }
        if !running.stderr_tail().is_empty() {
            error.what = format!("{}; it last printed:\n{}", error.what, running.stderr_tail());
        }
        self.report_end(id, &error);
    }

    fn report_end(&self, id: BoxId, error: &Error) {
        tracing::error!("{error}");
        self.relay.with(|relay| relay.handle_box_ended(id, error));
    }
}
