//! A box that has started: its process, its link, and what it prints.

use std::fs::File;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixStream};
use tokio::process::Child;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::connections::{self, BoxConnection};
use super::container::{Container, Stdio};
use super::leftovers::Entry;
use super::limits::Limits;
use super::seatbelt::Stage;
use super::stderr::StderrTail;
use super::{Backend, MAX_MESSAGE_BYTES, Plan, Relocation, Runner, late_covers, native};
use crate::base::error::{Context, Result};
use crate::guest::link::{self, Stream};
use crate::guest::messages::{Call, Channel, Exit, Request};

/// Dropping it ends the box.
pub struct Running {
    process: Process,
    pub runner: Runner,
    tail: StderrTail,
    link_task: AbortOnDropHandle<()>,
    link_closed: CancellationToken,
    agent_pipes: Option<AgentPipes>,
    status: Option<i32>,
    _locks: Vec<File>,
    _entry: Entry,
}

/// What a back end hands over once its guest is ready.
pub(super) struct Started {
    pub process: Process,
    pub transport: Either<Stdio, UnixStream>,
    /// The listener of the box's proxy port, if the guest has sent it.
    pub proxy: Option<TcpListener>,
    /// `None` if there is no agent, or its stdio travels over the link.
    pub agent_pipes: Option<AgentPipes>,
    pub limits: Limits,
    pub tail: StderrTail,
}

pub(super) enum Process {
    Child {
        child: Child,
        stderr_reader: JoinHandle<()>,
    },
    /// The guest outlives the agent, and sends its status on this stream.
    Container {
        container: Container,
        exit: Option<Stream>,
    },
}

pub struct AgentPipes {
    pub stdin: Box<dyn AsyncWrite + Unpin>,
    pub stdout: Box<dyn AsyncRead + Unpin>,
}

impl Running {
    /// The one place that starts a box. `accept` gets each connection that the box makes, and
    /// each other call of its guest.
    pub async fn start(
        backend: &Backend,
        mut plan: Plan,
        entry: Entry,
        accept: impl Fn(Call, BoxConnection) + 'static,
    ) -> Result<Self> {
        let (locks, has_agent) = (std::mem::take(&mut plan.locks), plan.setup.agent.is_some());
        let view_failure = plan.view_failure.clone();
        let (link_closed, mut relocation) = (CancellationToken::new(), Relocation::default());
        let started = match backend {
            Backend::Bubblewrap(program) => native::start_bubblewrap(program, plan).await?,
            Backend::Seatbelt => {
                let stage = Stage::build(&plan, &entry.folder)?;
                relocation.clone_from(&stage.relocation);
                native::start_seatbelt(stage).await?
            }
            Backend::Container(containers) => containers.start(plan, &entry).await?,
        };
        let Started { mut process, transport, proxy, mut agent_pipes, limits, tail } = started;
        let (link, link_task) = connections::carry(transport, proxy, accept, &link_closed);
        if has_agent && let Process::Container { exit, .. } = &mut process {
            let open = async |channel| {
                link.open(&Request::Open(channel)).await.context("cannot reach the agent")
            };
            if agent_pipes.is_none() {
                let ends = (open(Channel::AgentInput).await?, open(Channel::AgentOutput).await?);
                agent_pipes = Some(AgentPipes::of(ends));
            }
            *exit = Some(open(Channel::AgentExit).await?);
        }
        Ok(Self {
            process,
            runner: Runner::new(link, limits, backend.name(), relocation, view_failure),
            tail,
            link_task,
            link_closed,
            agent_pipes,
            status: None,
            _locks: locks,
            _entry: entry,
        })
    }

    pub fn take_agent_pipes(&mut self) -> Option<AgentPipes> {
        self.agent_pipes.take()
    }

    /// Waits for the box to end by itself, and says how it did.
    pub async fn ended(&mut self) -> String {
        match &mut self.process {
            Process::Child { child, stderr_reader } => {
                self.status = child.wait().await.ok().and_then(|status| status.code());
                _ = timeout(Duration::from_secs(1), stderr_reader).await;
            }
            Process::Container { container, exit } => {
                match exit {
                    Some(stream) => {
                        let exit = link::receive(stream, MAX_MESSAGE_BYTES).await;
                        self.status = exit.ok().as_ref().map(Exit::status);
                    }
                    None => self.link_closed.cancelled().await,
                }
                self.runner.count_limit_hits().await;
                self.link_task.abort();
                container.wait(Duration::from_millis(500)).await;
            }
        }
        match self.status {
            Some(code @ 129..=192) => format!("was ended by signal {}", code - 128),
            Some(code) => format!("exited with status {code}"),
            None => "was killed".into(),
        }
    }

    pub fn has_succeeded(&self) -> bool {
        self.status == Some(0)
    }

    /// A function that adds covers to this box. It returns false if the host cannot mount there.
    pub fn coverer(&self) -> crate::workspace::mount_watcher::Coverer {
        let id = if let Process::Child { child, .. } = &self.process { child.id() } else { None };
        late_covers::coverer(id)
    }

    pub fn link_closed(&self) -> CancellationToken {
        self.link_closed.clone()
    }

    /// Returns once no process of the box is left. The guest exits when its link closes.
    pub async fn stop(mut self) {
        self.link_task.abort();
        // A guest can outlive a bubblewrap that was killed early. Only the closed link ends it.
        self.link_closed.cancelled().await;
        match &mut self.process {
            Process::Child { child, .. } => _ = timeout(Duration::from_secs(2), child.wait()).await,
            Process::Container { container, .. } => container.stop().await,
        }
    }

    /// The end of the box's stderr, safe to show.
    pub fn stderr_tail(&self) -> String {
        self.tail.text()
    }
}

impl AgentPipes {
    pub(super) fn of(
        (stdin, stdout): (impl AsyncWrite + Unpin + 'static, impl AsyncRead + Unpin + 'static),
    ) -> Self {
        Self { stdin: Box::new(stdin), stdout: Box::new(stdout) }
    }
}
