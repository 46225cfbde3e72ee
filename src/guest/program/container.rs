//! Process 1 of a container. It has no privileges from the start, so it only checks the mounts.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;
use std::{fs, io};

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::stdio::{stdin, stdout};
use tokio::io::{AsyncWriteExt, BufReader, copy_buf};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_util::either::Either;

use crate::children::{Children, close_stdio, replace_stdio};
use crate::container_messages::{
    CACHE_VOLUME, CONTROL_FOLDER, CONTROL_SOCKET, ContainerReport, StartRequest, Token, boot_id,
};
use crate::link::{self, Link, Side, Stream};
use crate::messages::{Channel, Exit, SetupError};
use crate::redirect::{self, Redirector};
use crate::runs::Runs;
use crate::{descriptors, mount_check, ports, seccomp, serving, view};

const BUFFER: usize = 128 << 10;
/// If Docker is killed while it starts a container, it later deletes the container's record and leaves
/// the process running, with a stdin that nothing will close. Only the guest can end it then.
const GREETING_TIMEOUT: Duration = Duration::from_secs(45);

/// Our ends of the agent's pipes, and its exit. The host can take each only once.
#[derive(Default)]
pub struct Agent {
    input: Cell<Option<Sender>>,
    output: Cell<Option<Receiver>>,
    exit: Cell<Option<oneshot::Receiver<Exit>>>,
}

/// Ends when the link closes, so that all that the agent wrote has arrived by then.
pub async fn serve() -> io::Result<i32> {
    let (from_host, to_host) = (stdin().try_clone_to_owned()?, stdout().try_clone_to_owned()?);
    let mut transport = tokio::io::join(receiver(from_host)?, sender(to_host)?);
    close_stdio()?;

    let (control_socket, token) = connect_to_host().ok().unzip();
    link::send(&mut transport, &report(token)).await?;
    let request = timeout(GREETING_TIMEOUT, link::receive(&mut transport, link::MAX_FRAME));
    let mut request: StartRequest = request.await??;
    let (control_socket, pipes) = match control_socket.filter(|_| request.uses_control_socket) {
        Some(socket) => Some(receive_over_control_socket(socket, &request).await?).unzip(),
        None => (None, None),
    };
    let started = serving::send_outcome(&mut transport, start(&mut request, pipes)).await?;
    let Some((listeners, redirector, children, agent)) = started else { return Ok(1) };

    let transport = control_socket.map_or(Either::Left(transport), Either::Right);
    let (runs, agent) = (Rc::new(Runs::new(children)), Rc::new(agent));
    let (link, driver) = Link::new(transport, Side::Server, |stream| {
        let (answer, agent) = (serving::answer(stream, runs.clone()), agent.clone());
        spawn_local(async move {
            if let Ok(Some((channel, stream))) = answer.await {
                _ = agent.serve(channel, stream).await;
            }
        });
    });
    ports::forward_to_host(listeners, &link);
    redirector.serve(&link);
    driver.await;
    Ok(0)
}

/// Returns the link and the agent's pipes, which the host sends once the view is mounted.
async fn receive_over_control_socket(
    socket: net::UnixStream,
    request: &StartRequest,
) -> io::Result<(UnixStream, [OwnedFd; 2])> {
    socket.set_nonblocking(true)?;
    let mut socket = UnixStream::from_std(socket)?;
    if !request.setup.filtered.is_empty() {
        let [server] = descriptors::receive_async(&socket).await?;
        link::send(&mut socket, &view::start_replay_thread(server.into())?).await?;
    }
    let pipes = descriptors::receive_async(&socket).await?;
    Ok((socket, pipes))
}

/// Works only if the host has our kernel. Sends a fresh token and our namespaces. The host trusts
/// this connection only once the same token arrives on the container's stdout.
pub fn connect_to_host() -> io::Result<(net::UnixStream, Token)> {
    let socket = net::UnixStream::connect(Path::new(CONTROL_FOLDER).join(CONTROL_SOCKET))?;
    let mut token = Token::default();
    io::Read::read_exact(&mut fs::File::open("/dev/urandom")?, &mut token)?;
    let [user, processes, mounts] = ["user", "pid", "mnt"].map(own_namespace);
    descriptors::send(&socket, &token, &[user?, processes?, mounts?])?;
    Ok((socket, token))
}

pub fn own_namespace(kind: &str) -> io::Result<fs::File> {
    fs::File::open(Path::new("/proc/self/ns").join(kind))
}

pub fn open_cache() -> io::Result<()> {
    fs::set_permissions(CACHE_VOLUME, fs::Permissions::from_mode(0o777))
}

fn report(token: Option<Token>) -> ContainerReport {
    let limit = |files: [&str; 2]| cgroup_file(files)?.trim().parse().ok();
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    ContainerReport {
        boot: boot_id(),
        kernel,
        memory_bytes: limit(["memory.max", "memory/memory.limit_in_bytes"]),
        processes: limit(["pids.max", "pids/pids.max"]),
        may_write_cache: rustix::fs::access(CACHE_VOLUME, rustix::fs::Access::WRITE_OK).is_ok(),
        token,
    }
}

/// Reads a cgroup file, given its names in version 2 and version 1.
fn cgroup_file(names: [&str; 2]) -> Option<String> {
    names.iter().find_map(|name| fs::read_to_string(Path::new("/sys/fs/cgroup").join(name)).ok())
}

fn count(files: [&str; 2], event: &str) -> u64 {
    let text = cgroup_file(files).unwrap_or_default();
    let count = text.lines().find_map(|line| line.strip_prefix(event)?.strip_prefix(' '));
    count.and_then(|count| count.parse().ok()).unwrap_or(0)
}

fn start(
    request: &mut StartRequest,
    pipes: Option<[OwnedFd; 2]>,
) -> Result<(Vec<ports::Listener>, Redirector, Children, Agent), SetupError> {
    mount_check::check(request)?;
    let setup = &mut request.setup;
    let listeners = crate::setup::apply(setup)?;
    // Our seccomp filter goes on top of the engine's, which leaves some of these calls open.
    seccompiler::apply_filter_all_threads(&seccomp::program().map_err(io::Error::other)?)
        .map_err(io::Error::other)?;
    let redirector = Redirector::start(setup, redirect::resolver_socket()?);
    // The image may lack the user's shell.
    for (_, shell) in setup.environment.iter_mut().filter(|(name, _)| name == "SHELL") {
        if !Path::new(shell).exists() {
            *shell = "/bin/sh".into();
        }
    }
    let (children, agent) = (Children::start(setup)?, Agent::default());
    if let Some(argv) = &setup.agent {
        let [input, output] = pipes.map_or_else(|| agent.make_pipes(), Ok)?;
        replace_stdio(input, output)?;
        agent.exit.set(Some(children.spawn_agent(argv)?.exit));
    }
    Ok((listeners, redirector, children, agent))
}

impl Agent {
    /// Keeps our ends of two new pipes, and returns the agent's stdin and stdout.
    fn make_pipes(&self) -> io::Result<[OwnedFd; 2]> {
        let (child_input, input) = pipe_with(PipeFlags::CLOEXEC)?;
        let (output, child_output) = pipe_with(PipeFlags::CLOEXEC)?;
        self.input.set(Some(sender(input)?));
        self.output.set(Some(receiver(output)?));
        Ok([child_input, child_output])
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
            Channel::AgentExit => {
                let exit = self.exit.take().ok_or_else(absent)?.await;
                // The box ends with its agent, and nothing else may keep the agent's output open.
                if std::process::id() == 1 {
                    // SAFETY: it takes no pointer. From process 1, it reaches the rest of the box.
                    unsafe { libc::kill(-1, libc::SIGKILL) };
                }
                link::send(&mut stream, &exit.unwrap_or(Exit::Exited(1))).await?;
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

/// Skips the check for a pipe, because Podman's stdio are sockets, which work the same way.
fn receiver(end: OwnedFd) -> io::Result<Receiver> {
    rustix::io::ioctl_fionbio(&end, true)?;
    Receiver::from_owned_fd_unchecked(end)
}

fn sender(end: OwnedFd) -> io::Result<Sender> {
    rustix::io::ioctl_fionbio(&end, true)?;
    Sender::from_owned_fd_unchecked(end)
}
