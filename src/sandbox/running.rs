//! A box that has started: its process, its link, and what it prints.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::unix::pipe;
use tokio::net::{TcpListener, UnixStream};
use tokio::process::{Child, ChildStderr};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::bubblewrap::{self, BoundView, CoverMounter, Invocation};
use super::connections::{self, Arrival};
use super::container::{self, Container};
use super::host_mount::HostMount;
use super::leftovers::Entry;
use super::limits::Limits;
use super::relocation::Relocation;
use super::runner::Runner;
use super::seatbelt::{self, Stage};
use super::{Backend, Plan};
use crate::base::box_layout::PROXY_PORT;
use crate::base::error::{Cause, Context, Error, Result};
use crate::base::text;
use crate::guest::descriptors;
use crate::guest::link::{self, Stream};
use crate::guest::messages::{Channel, Cover, Exit, Request, Setup, SetupOutcome};
use crate::workspace::filtered;

const TAIL_BYTES: usize = 2000;
pub(super) const MAX_HEADER_BYTES: usize = 16 << 10;

/// Dropping it ends the box.
pub struct Running {
    process: Process,
    pub runner: Runner,
    tail: Rc<RefCell<String>>,
    link_task: AbortOnDropHandle<()>,
    link_closed: CancellationToken,
    agent_pipes: Option<AgentPipes>,
    status: Option<i32>,
    _locks: Vec<File>,
    _entry: Entry,
}

enum Process {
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

struct Started {
    process: Child,
    socket: UnixStream,
    proxy: Option<TcpListener>,
    tail: Rc<RefCell<String>>,
    stderr_reader: JoinHandle<()>,
}

impl Running {
    /// The one place that starts a box. `accept` gets each connection that the box makes to one of
    /// the plan's ports.
    pub async fn start(
        backend: &Backend,
        mut plan: Plan,
        entry: Entry,
        accept: impl Fn(u16, Arrival) + 'static,
    ) -> Result<Self> {
        let (locks, has_agent) = (std::mem::take(&mut plan.locks), plan.setup.agent.is_some());
        let view_breakdown = plan.view_breakdown.clone();
        let (link_closed, mut relocation) = (CancellationToken::new(), Relocation::default());
        let (process, (link, link_task), limits, tail, agent_pipes) = match backend {
            Backend::Bubblewrap(_) | Backend::Seatbelt => {
                let (started, limits) = match backend {
                    Backend::Bubblewrap(program) => start_bubblewrap(program, plan).await?,
                    _ => {
                        let stage = Stage::build(&plan, &entry.folder)?;
                        relocation.clone_from(&stage.relocation);
                        (start_seatbelt(stage).await?, Limits::default())
                    }
                };
                let Started { process: mut child, socket, proxy, tail, stderr_reader } = started;
                let pipes = child.stdin.take().zip(child.stdout.take()).map(AgentPipes::of);
                let link = connections::carry(socket, proxy, accept, &link_closed);
                (Process::Child { child, stderr_reader }, link, limits, tail, pipes)
            }
            Backend::Container(containers) => {
                let tail = Rc::<RefCell<String>>::default();
                let container::Started { container, transport, agent_pipes, limits } =
                    containers.start(plan, &entry, tail.clone()).await?;
                let link = connections::carry(transport, None, accept, &link_closed);
                let open = async |channel| match has_agent {
                    true => link
                        .0
                        .open(&Request::Open(channel))
                        .await
                        .map(Some)
                        .context("cannot reach the agent"),
                    false => Ok(None),
                };
                let pipes = match agent_pipes {
                    Some(own) => Some(own),
                    None => (open(Channel::AgentInput).await?)
                        .zip(open(Channel::AgentOutput).await?)
                        .map(AgentPipes::of),
                };
                let exit = open(Channel::AgentExit).await?;
                (Process::Container { container, exit }, link, limits, tail, pipes)
            }
        };
        Ok(Self {
            process,
            runner: Runner::new(link, limits, backend.name(), relocation, view_breakdown),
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
                        let exit = link::receive(stream, MAX_HEADER_BYTES).await;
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

    /// Where the host cannot mount in this box, it fails.
    pub fn coverer(&self) -> crate::workspace::mount_watcher::Coverer {
        let id = if let Process::Child { child, .. } = &self.process { child.id() } else { None };
        let namespaces = id.and_then(super::late_covers::Namespaces::below);
        Box::new(move |covers| namespaces.as_ref().is_some_and(|box_| box_.cover(covers)))
    }

    pub fn link_closed(&self) -> CancellationToken {
        self.link_closed.clone()
    }

    /// Returns once no process of the box is left. The guest exits when its link closes.
    pub async fn stop(mut self) {
        self.link_task.abort();
        // A guest can outlive a bubblewrap that was killed early, and then only this ends it.
        self.link_closed.cancelled().await;
        match &mut self.process {
            Process::Child { child, .. } => _ = timeout(Duration::from_secs(2), child.wait()).await,
            Process::Container { container, .. } => container.stop().await,
        }
    }

    /// The end of the box's stderr, safe to show.
    pub fn last_words(&self) -> String {
        self.tail.borrow().trim().to_owned()
    }
}

impl AgentPipes {
    pub(super) fn of(
        (stdin, stdout): (impl AsyncWrite + Unpin + 'static, impl AsyncRead + Unpin + 'static),
    ) -> Self {
        Self { stdin: Box::new(stdin), stdout: Box::new(stdout) }
    }
}

async fn start_bubblewrap(program: &Path, mut plan: Plan) -> Result<(Started, Limits)> {
    let mut limits = Limits::prepare(plan.limits);
    let cgroups = limits.take_membership_files();
    plan.setup.max_processes = limits.processes_for_guest();
    plan.setup.direct_port = Some(PROXY_PORT);
    let started = match plan.fusermount.take() {
        Some(fusermount) => {
            attempt_with_host_mount(program, &fusermount, &mut plan, &cgroups).await?
        }
        None => match attempt(program, &mut plan, CoverMounter::Guest, &cgroups).await? {
            None if !plan.setup.filtered.is_empty() => {
                let what = "this system does not let a box mount the filtered view";
                return Err(Error::new(what).caused_by(Cause::GuestMayNotMount));
            }
            None => attempt(program, &mut plan, CoverMounter::Bubblewrap, &cgroups).await?,
            started => started,
        },
    };
    Ok((started.ok_or_else(|| Error::new("nothing may mount here"))?, limits))
}

/// The host mounts the filtered view, and bubblewrap binds it and makes every other mount.
async fn attempt_with_host_mount(
    program: &Path,
    fusermount: &Path,
    plan: &mut Plan,
    cgroups: &[File],
) -> Result<Option<Started>> {
    const DOING: &str = "cannot connect the filtered view";
    let server = plan.view_descriptors.pop().ok_or_else(|| Error::new(DOING))?;
    let setup = Setup { filtered: Vec::new(), ..setup_without_covers(plan)? };
    let (ours, guests) = std::os::unix::net::UnixStream::pair().context("cannot make the link")?;
    descriptors::send(&ours, &[0], &[&server]).context(DOING)?;
    let (info, bubblewraps_info) = std::io::pipe().context(DOING)?;
    let info = pipe::Receiver::from_owned_fd(info.into()).context(DOING)?;

    let (mount, device) = HostMount::new(fusermount).await?;
    let start = async {
        let view = BoundView { mount_point: &mount.path, info: bubblewraps_info.into() };
        let invocation =
            bubblewrap::invocation(plan, CoverMounter::Bubblewrap, guests.into(), Some(view))?;
        let process = spawn(program, invocation, &setup, cgroups)?;
        // FUSE names each caller by the id that it has for the mounter, which is the host. The
        // guest echoes on its main thread, whose id is the process's and so is known this early.
        if let Some(replay_thread) = bubblewrap::guest_pid(info).await {
            descriptors::send(&server, &replay_thread.to_ne_bytes(), &[&device]).context(DOING)?;
        }
        // Only the view's threads may keep the device, and only the guest their socket.
        drop((device, server));
        let handshake = handshake(process, ours, &setup, Vec::new()).await;
        handshake.map_err(|last_words| bubblewrap::diagnose(&last_words))?
    };
    let started = start.await;
    mount.detach().await;
    started
}

/// `None` if the guest may not mount.
async fn attempt(
    program: &Path,
    plan: &mut Plan,
    coverer: CoverMounter,
    cgroups: &[File],
) -> Result<Option<Started>> {
    let (ours, guests) = std::os::unix::net::UnixStream::pair().context("cannot make the link")?;
    let setup = match coverer {
        CoverMounter::Guest => plan.setup.clone(),
        CoverMounter::Bubblewrap => setup_without_covers(plan)?,
    };
    let invocation = bubblewrap::invocation(plan, coverer, guests.into(), None)?;
    let process = spawn(program, invocation, &setup, cgroups)?;
    match handshake(process, ours, &setup, std::mem::take(&mut plan.view_descriptors)).await {
        Ok(started) => started,
        // A setuid bubblewrap gives no capabilities, and says so.
        Err(last_words) if coverer == CoverMounter::Guest && last_words.contains("--cap-add") => {
            Ok(None)
        }
        Err(last_words) => Err(bubblewrap::diagnose(&last_words)),
    }
}

async fn start_seatbelt(stage: Stage) -> Result<Started> {
    let (ours, guests) = std::os::unix::net::UnixStream::pair().context("cannot make the link")?;
    let link = guests.as_raw_fd().to_string();
    let arguments = vec!["-f".into(), stage.profile.into(), stage.guest.into(), link.into()];
    let invocation = Invocation { arguments, descriptors: vec![guests.into()] };
    let process = spawn(seatbelt::PROGRAM.as_ref(), invocation, &stage.setup, &[])?;
    let failed =
        |why: &str| Error::new(format!("Seatbelt failed: {why}")).fix("use --backend docker");
    let started = handshake(process, ours, &stage.setup, Default::default()).await;
    started
        .map_err(|last_words| failed(&last_words))??
        .ok_or_else(|| failed("the guest would mount"))
}

/// The outer error holds what a process printed that ended before the guest answered.
async fn handshake(
    mut process: Child,
    link: std::os::unix::net::UnixStream,
    setup: &Setup,
    view_descriptors: Vec<std::os::fd::OwnedFd>,
) -> Result<Result<Option<Started>>, String> {
    let tail = Rc::new(RefCell::new(String::new()));
    let mut stderr_reader = spawn_local(pass_on_stderr(process.stderr.take(), tail.clone()));
    let handshake = async {
        link.set_nonblocking(true)?;
        let mut socket = UnixStream::from_std(link)?;
        link::send(&mut socket, setup).await?;
        filtered::hand_over(&socket, view_descriptors).await?;
        let (mut outcome, mut proxy) = (link::receive(&mut socket, MAX_HEADER_BYTES).await?, None);
        // Only as the first message, which is sent before any untrusted code runs.
        if matches!(outcome, SetupOutcome::ListenerFollows) && setup.direct_port.is_some() {
            proxy = Some(connections::receive_listener(&socket).await?);
            outcome = link::receive(&mut socket, MAX_HEADER_BYTES).await?;
        }
        std::io::Result::Ok((outcome, socket, proxy))
    };
    match handshake.await {
        Ok((SetupOutcome::Ready, socket, proxy)) => {
            Ok(Ok(Some(Started { process, socket, proxy, tail, stderr_reader })))
        }
        Ok((SetupOutcome::MayNotMount, ..)) => Ok(Ok(None)),
        Ok((SetupOutcome::Failed(why), ..)) => {
            let fix = match why.ends_with(crate::guest::messages::IGNORES_CASE) {
                true => "keep the project on a case-sensitive file system",
                false => "mend that, and try again",
            };
            Ok(Err(Error::new(text::one_line(&why)).fix(fix)))
        }
        Ok((SetupOutcome::ListenerFollows, ..)) | Err(_) => {
            _ = timeout(Duration::from_secs(1), &mut stderr_reader).await;
            Err(tail.borrow().trim().to_owned())
        }
    }
}

/// bubblewrap follows links, so the guest checks afterwards what was bound.
fn setup_without_covers(plan: &mut Plan) -> Result<Setup> {
    for tree in plan.setup.trees.clone() {
        for (path, _) in tree
            .covers
            .iter()
            .filter(|(_, cover)| matches!(cover, Cover::ReadOnly | Cover::Writable))
        {
            let path = Path::new(&tree.root).join(path);
            plan.verify(&path).with_context(|| format!("cannot open {}", text::path(&path)))?;
        }
    }
    Ok(Setup { trees: Vec::new(), ..plan.setup.clone() })
}

fn spawn(program: &Path, invocation: Invocation, setup: &Setup, cgroups: &[File]) -> Result<Child> {
    let cgroups: Vec<_> = cgroups.iter().map(AsRawFd::as_raw_fd).collect();
    let inherited: Vec<_> = invocation.descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let wire = || if setup.agent.is_some() { Stdio::piped() } else { Stdio::null() };

    let mut command = tokio::process::Command::new(program);
    command.args(&invocation.arguments).env_clear().current_dir("/");
    command.stdin(wire()).stdout(wire()).stderr(Stdio::piped()).kill_on_drop(true);
    // Ctrl-C is ours to pass on. The box still ends with us: by its link, and by its parent's death.
    command.process_group(0);
    // SAFETY: between fork and exec the closure only calls write and fcntl, on open descriptors.
    unsafe {
        command.pre_exec(move || {
            for cgroup in &cgroups {
                rustix::io::write(BorrowedFd::borrow_raw(*cgroup), b"0")?;
            }
            let keep = |number: &i32| {
                rustix::io::fcntl_setfd(
                    BorrowedFd::borrow_raw(*number),
                    rustix::io::FdFlags::empty(),
                )
            };
            Ok(inherited.iter().try_for_each(keep)?)
        });
    }
    command.spawn().with_context(|| format!("cannot run {}", program.display()))
}

async fn pass_on_stderr(stderr: Option<ChildStderr>, tail: Rc<RefCell<String>>) {
    let (Some(mut stderr), mut buffer) = (stderr, vec![0; 8192]) else { return };
    while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
        pass_on(&buffer[..read], &tail);
    }
}

pub(super) fn pass_on(stderr: &[u8], tail: &RefCell<String>) {
    let text = text::printable(&String::from_utf8_lossy(stderr));
    _ = crate::base::log::Stderr.write_all(text.as_bytes());
    let mut tail = tail.borrow_mut();
    tail.push_str(&text);
    let excess = tail.floor_char_boundary(tail.len().saturating_sub(TAIL_BYTES));
    tail.drain(..excess);
}
