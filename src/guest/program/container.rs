//! Process 1 of a container. It has no privileges from the start, so it only checks the mounts.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::stdio::{dup2_stdin, dup2_stdout, stdin, stdout};
use tokio::io::{AsyncWriteExt, BufReader, copy_buf};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio_util::either::Either;

use crate::children::Children;
use crate::contained::{CACHE_VOLUME, Findings, Orders, Token, boot_id};
use crate::link::{self, Link, Side, Stream};
use crate::messages::{Channel, Ending, SetupOutcome};
use crate::runs::Runs;
use crate::{hatch, inspection, ports, seccomp, view};

const BUFFER: usize = 128 << 10;

/// Our ends of the agent. The host takes each once.
#[derive(Default)]
pub struct Agent {
    input: Cell<Option<Sender>>,
    output: Cell<Option<Receiver>>,
    ending: Cell<Option<oneshot::Receiver<Ending>>>,
}

/// Ends when the link closes, so that all that the agent wrote has arrived by then.
pub async fn serve() -> io::Result<i32> {
    let (from_host, to_host) = (stdin().try_clone_to_owned()?, stdout().try_clone_to_owned()?);
    let mut transport = tokio::io::join(receiver(from_host)?, sender(to_host)?);
    let null = File::options().read(true).write(true).open("/dev/null")?;
    replace_stdio(&null, &null)?;

    let (hatch, token) = hatch::knock().ok().unzip();
    link::send(&mut transport, &findings(token)).await?;
    let mut orders: Orders = link::receive(&mut transport, link::MAX_FRAME).await?;
    let (hatch, pipes) = match hatch.filter(|_| orders.uses_hatch) {
        Some(hatch) => Some(take_from(hatch, &orders).await?).unzip(),
        None => (None, None),
    };
    let (listeners, children, agent) = match start(&mut orders, pipes) {
        Ok(started) => started,
        Err(error) => {
            link::send(&mut transport, &SetupOutcome::Failed(error.to_string())).await?;
            return Ok(1);
        }
    };
    link::send(&mut transport, &SetupOutcome::Ready).await?;

    let transport = hatch.map_or(Either::Left(transport), Either::Right);
    let (runs, agent) = (Rc::new(Runs::new(children)), Rc::new(agent));
    let (link, carry) = Link::new(transport, Side::Server, |stream| {
        let (answer, agent) = (crate::serving::answer(stream, runs.clone()), agent.clone());
        spawn_local(async move {
            if let Ok(Some((channel, stream))) = answer.await {
                _ = agent.serve(channel, stream).await;
            }
        });
    });
    ports::carry_to_host(listeners, &link);
    carry.await;
    Ok(0)
}

/// Returns the link and the agent's pipes, which the host sends once the view is mounted.
async fn take_from(
    hatch: std::os::unix::net::UnixStream,
    orders: &Orders,
) -> io::Result<(UnixStream, [OwnedFd; 2])> {
    hatch.set_nonblocking(true)?;
    let mut hatch = UnixStream::from_std(hatch)?;
    if !orders.setup.filtered.is_empty() {
        let [server] = hatch::descriptors_from(&hatch).await?;
        link::send(&mut hatch, &view::start_echoing(server.into())?).await?;
    }
    let pipes = hatch::descriptors_from(&hatch).await?;
    Ok((hatch, pipes))
}

pub fn open_cache() -> io::Result<()> {
    fs::set_permissions(CACHE_VOLUME, fs::Permissions::from_mode(0o777))
}

fn findings(token: Option<Token>) -> Findings {
    let limit = |files: [&str; 2]| cgroup_file(files)?.trim().parse().ok();
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    Findings {
        boot: boot_id(),
        kernel,
        memory_bytes: limit(["memory.max", "memory/memory.limit_in_bytes"]),
        processes: limit(["pids.max", "pids/pids.max"]),
        may_write_cache: rustix::fs::access(CACHE_VOLUME, rustix::fs::Access::WRITE_OK).is_ok(),
        token,
    }
}

/// By its names in cgroups of version 2 and 1.
fn cgroup_file(names: [&str; 2]) -> Option<String> {
    names.iter().find_map(|name| fs::read_to_string(Path::new("/sys/fs/cgroup").join(name)).ok())
}

fn count(files: [&str; 2], event: &str) -> u64 {
    let text = cgroup_file(files).unwrap_or_default();
    let count = text.lines().find_map(|line| line.strip_prefix(event)?.strip_prefix(' '));
    count.and_then(|count| count.parse().ok()).unwrap_or(0)
}

fn start(
    orders: &mut Orders,
    pipes: Option<[OwnedFd; 2]>,
) -> io::Result<(Vec<ports::Listener>, Children, Agent)> {
    inspection::check(orders)?;
    let setup = &mut orders.setup;
    let listeners = crate::furnish(setup)?;
    // On top of the engine's own, which leaves some of these calls open.
    seccompiler::apply_filter_all_threads(&seccomp::program().map_err(io::Error::other)?)
        .map_err(io::Error::other)?;
    for (_, shell) in setup.environment.iter_mut().filter(|(name, _)| name == "SHELL") {
        if !Path::new(shell).exists() {
            *shell = "/bin/sh".into();
        }
    }
    let (children, agent) = (Children::start(setup)?, Agent::default());
    if let Some(argv) = &setup.agent {
        let [input, output] = pipes.map_or_else(|| agent.make_pipes(), Ok)?;
        replace_stdio(input, output)?;
        agent.ending.set(Some(children.spawn_agent(argv)?.ending));
    }
    Ok((listeners, children, agent))
}

impl Agent {
    /// Returns the agent's ends.
    fn make_pipes(&self) -> io::Result<[OwnedFd; 2]> {
        let (its_input, input) = pipe_with(PipeFlags::CLOEXEC)?;
        let (output, its_output) = pipe_with(PipeFlags::CLOEXEC)?;
        self.input.set(Some(sender(input)?));
        self.output.set(Some(receiver(output)?));
        Ok([its_input, its_output])
    }

    pub async fn serve(&self, channel: Channel, mut stream: Stream) -> io::Result<()> {
        let absent = || io::Error::from(io::ErrorKind::NotFound);
        match channel {
            Channel::AgentInput => {
                let mut input = self.input.take().ok_or_else(absent)?;
                copy_buf(&mut BufReader::with_capacity(BUFFER, &mut stream), &mut input).await?;
            }
            Channel::AgentOutput => {
                let output = self.output.take().ok_or_else(absent)?;
                copy_buf(&mut BufReader::with_capacity(BUFFER, output), &mut stream).await?;
            }
            Channel::AgentEnding => {
                let ending = self.ending.take().ok_or_else(absent)?.await;
                // The box ends with its agent, and nothing else may keep the agent's output open.
                if std::process::id() == 1 {
                    // SAFETY: it takes no pointer. From process 1, it reaches the rest of the box.
                    unsafe { libc::kill(-1, libc::SIGKILL) };
                }
                link::send(&mut stream, &ending.unwrap_or(Ending::Exited(1))).await?;
            }
            Channel::LimitHits => {
                let memory = count(["memory.events", "memory/memory.oom_control"], "oom_kill");
                let processes = count(["pids.events", "pids/pids.events"], "max");
                link::send(&mut stream, &(memory, processes)).await?;
            }
        }
        stream.shutdown().await
    }
}

fn replace_stdio(input: impl AsFd, output: impl AsFd) -> io::Result<()> {
    Ok(dup2_stdin(input).and_then(|()| dup2_stdout(output))?)
}

/// Podman's are sockets, which read and write as pipes do.
fn receiver(end: OwnedFd) -> io::Result<Receiver> {
    rustix::io::ioctl_fionbio(&end, true)?;
    Receiver::from_owned_fd_unchecked(end)
}

fn sender(end: OwnedFd) -> io::Result<Sender> {
    rustix::io::ioctl_fionbio(&end, true)?;
    Sender::from_owned_fd_unchecked(end)
}
