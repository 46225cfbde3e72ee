//! The life of one box, from its launch to the last of its processes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Server;
use super::asking::BoxPrompter;
use crate::acp::relay::{BoxId, BoxSpec};
use crate::acp::shell_agent;
use crate::base::error::Error;
use crate::base::host::git::Git;
use crate::base::quote::code_span;
use crate::gate::{BoxContext, Holder};
use crate::launch::{BoxUndo, Freshness, Launched, TurnMonitor};
use crate::sandbox::{AgentPipes, LimitHits, Runner, Running};
use crate::workspace::mount_watcher::Phase;

/// Time for an agent to save its thread once its input has closed.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct BoxHandle {
    pub has_input: Notify,
    pub stop: CancellationToken,
    gone: CancellationToken,
    abandoned: Notify,
    why_abandoned: RefCell<Option<Error>>,
}

pub struct LiveBox {
    pub context: Rc<BoxContext>,
    pub runner: Runner,
    pub backends_reason: String,
    pub git: Git,
    pub writable: bool,
    pub has_key: bool,
    pub missing_files_read_as_empty: bool,
    pub freshness: RefCell<Freshness>,
    pub monitor: TurnMonitor,
    pub undo: Option<BoxUndo>,
    pub addresses: Vec<String>,
    /// Markdown, for the next turn in this box.
    pub notices: RefCell<Vec<String>>,
    pub told_this_turn: RefCell<Vec<String>>,
    /// Cancelled, and replaced, when the last open turn ends.
    pub turns_ended: RefCell<CancellationToken>,
    pub large_answers: tokio::sync::Semaphore,
    pub has_had_turn: Cell<bool>,
    pub limit_hits_told: Cell<LimitHits>,
    pub limit_hits_counted: Cell<Option<Instant>>,
}

impl BoxHandle {
    pub fn abandon(&self, why: Error) {
        self.why_abandoned.replace(Some(why));
        self.abandoned.notify_one();
    }
}

impl Server {
    pub(super) fn start_box(self: &Rc<Self>, id: BoxId, spec: BoxSpec, delay: Duration) {
        let (server, handle) = (self.clone(), Rc::new(BoxHandle::default()));
        // A box that is on its way out may still be writing the thread that this one will load.
        let leaving: Vec<_> = self
            .handles
            .borrow()
            .values()
            .filter(|other| other.stop.is_cancelled())
            .map(|other| other.gone.clone())
            .collect();
        self.handles.borrow_mut().insert(id, handle.clone());
        self.chores.spawn_local(async move {
            let launch = async {
                futures_util::future::join_all(leaving.iter().map(CancellationToken::cancelled))
                    .await;
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                let prompter = Rc::new(BoxPrompter { server: Rc::downgrade(&server), id });
                server
                    .app
                    .launch(spec.place.as_ref(), spec.writable, Holder::Box(id.0), prompter)
                    .await
            };
            match handle.stop.run_until_cancelled(launch).await {
                Some(Ok(launched)) => server.run_box(id, &handle, &spec, launched).await,
                Some(Err(error)) => server.report_end(id, &error),
                None => {}
            }
            server.live.borrow_mut().remove(&id);
            server.handles.borrow_mut().remove(&id);
            server.mcp.forget(id);
            server.terminals.end_those(|terminal| terminal.in_box == id);
            server.app.gate.forget(Holder::Box(id.0));
            spec.place
                .and_then(|place| crate::workspace::remove_planted(&place.root))
                .into_iter()
                .for_each(|warning| tracing::warn!("{warning}"));
            handle.gone.cancel();
        });
    }

    async fn run_box(
        self: &Rc<Self>,
        id: BoxId,
        handle: &BoxHandle,
        spec: &BoxSpec,
        launched: Launched,
    ) {
        let Launched {
            mut running,
            backends_reason,
            context,
            agent_spec,
            git,
            freshness,
            monitor,
            undo,
            warnings,
            addresses,
            connections: _connections,
        } = launched;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let live = LiveBox {
            context,
            runner: running.runner.clone(),
            backends_reason,
            git,
            writable: spec.writable,
            has_key: agent_spec.brokered.is_some(),
            missing_files_read_as_empty: agent_spec.missing_files_read_as_empty,
            freshness: freshness.into(),
            monitor,
            undo,
            notices: RefCell::new(
                warnings
                    .iter()
                    .map(|warning| code_span(warning))
                    .chain(addresses.clone())
                    .collect(),
            ),
            addresses,
            told_this_turn: RefCell::default(),
            turns_ended: RefCell::default(),
            large_answers: tokio::sync::Semaphore::new(4),
            has_had_turn: false.into(),
            limit_hits_told: Cell::default(),
            limit_hits_counted: Cell::default(),
        };
        let live = Rc::new(live);
        self.live.borrow_mut().insert(id, live.clone());
        self.with(|relay| relay.handle_box_started(id));

        match running.take_agent_pipes() {
            Some(AgentPipes { stdin, mut stdout }) => {
                self.relay_to(id, handle, &mut running, stdin, &mut stdout, std::future::pending())
                    .await;
                // Its input has closed. It must not block on a full pipe while it says goodbye.
                _ = timeout(FAREWELL, tokio::io::copy(&mut stdout, &mut tokio::io::sink())).await;
            }
            None => {
                let (ours, agents) = tokio::io::duplex(64 << 10);
                let (output, input) = tokio::io::split(ours);
                let runner = running.runner.clone();
                let link_closed = running.link_closed();
                let agent = async {
                    _ = link_closed.run_until_cancelled(shell_agent::serve(agents, runner)).await
                };
                self.relay_to(id, handle, &mut running, input, output, agent).await;
            }
        }
        running.stop().await;
        let last = live.monitor.enter(Phase::BetweenTurns).await;
        last.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
        if let Some(undo) = &live.undo {
            undo.close().await;
        }
    }

    async fn relay_to(
        self: &Rc<Self>,
        id: BoxId,
        handle: &BoxHandle,
        running: &mut Running,
        input: impl AsyncWrite + Unpin,
        output: impl AsyncRead + Unpin,
        built_in_agent: impl Future<Output = ()>,
    ) {
        let relocation = running.runner.relocation.clone();
        let abandoned = tokio::select! {
            biased;
            () = self.write_box(id, handle, input, &relocation) => None,
            () = self.read_box(id, output) => None,
            () = built_in_agent => None,
            () = handle.abandoned.notified() => handle.why_abandoned.take(),
            () = handle.stop.cancelled() => return,
        };
        if let Some(cause) = running.runner.view_breakdown.get() {
            return self.report_end(id, cause);
        }
        let mut error = match abandoned {
            Some(error) => error,
            None => {
                let how = timeout(2 * FAREWELL, running.ended())
                    .await
                    .unwrap_or_else(|_| "closed its output".into());
                let fix = match self.relay.borrow().awaits_handshake(id) {
                    true => {
                        "check that the agent's command works; `boxgate run -- COMMAND` tries it in the same box"
                    }
                    false => {
                        "send the next prompt, which starts a new box; nothing is sent again by itself"
                    }
                };
                Error::new(format!("the agent {how}, and its box has ended")).fix(fix)
            }
        };
        let before = self.live.borrow().get(&id).map(|live| live.limit_hits_told.get());
        if let Some(limit) =
            running.runner.limits.blame(before.unwrap_or_default(), &running.last_words())
        {
            error.what = format!("{}; {limit}", error.what);
        }
        if !running.last_words().is_empty() {
            error.what = format!("{}; it last printed:\n{}", error.what, running.last_words());
        }
        self.report_end(id, &error);
    }

    fn report_end(self: &Rc<Self>, id: BoxId, error: &Error) {
        tracing::error!("{error}");
        self.with(|relay| relay.handle_box_ended(id, error));
    }
}
