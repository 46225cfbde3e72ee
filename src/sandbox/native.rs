//! Starts a box that is a child process of boxgate, under bubblewrap or Seatbelt.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStderr};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_util::either::Either;

use super::bubblewrap::{self, CoverMounter, Fault, Invocation};
use super::host_mount::HostMount;
use super::limits::Limits;
use super::running::{Process, Started};
use super::seatbelt::{self, Stage};
use super::stderr::StderrTail;
use super::{AgentPipes, MAX_MESSAGE_BYTES, Plan, connections};
use crate::base::error::{Cause, Context, Error, Result};
use crate::base::host::process::{self, Group, Options};
use crate::base::text;
use crate::guest::messages::{Cover, Setup, SetupError, SetupOutcome};
use crate::guest::{descriptors, link};
use crate::workspace::filtered;

pub async fn start_bubblewrap(program: &Path, mut plan: Plan) -> Result<Started> {
    let started = match plan.fusermount.take() {
        Some(fusermount) => attempt_with_host_mount(program, &fusermount, &mut plan).await?,
        None => match attempt(program, &mut plan, CoverMounter::Guest).await? {
            None if !plan.setup.filtered.is_empty() => {
                let what = "this system does not let a box mount the filtered view";
                return Err(Error::new(what).caused_by(Cause::GuestMayNotMount));
            }
            None => attempt(program, &mut plan, CoverMounter::Bubblewrap).await?,
            started => started,
        },
    };
    started.ok_or_else(|| Error::new("nothing may mount here"))
}

/// A bubblewrap that has been started, and whose guest has run nothing yet.
struct Spawned {
    child: Child,
    limits: Limits,
    /// The host's id for the guest. `None` if bubblewrap has ended already.
    guest: Option<u32>,
}

impl Spawned {
    async fn new(
        program: &Path,
        plan: &Plan,
        mounter: CoverMounter,
        link: UnixStream,
        view: Option<&Path>,
    ) -> Result<Self> {
        const DOING: &str = "cannot make a pipe for bubblewrap";
        let (info, info_writer) = std::io::pipe().context(DOING)?;
        let mut invocation =
            bubblewrap::invocation(plan, mounter, [link.into(), info_writer.into()], view)?;
        // If boxgate is killed now, the pipe must keep a reader. bubblewrap would otherwise die of
        // writing to it, and its fork would wait for it for ever.
        invocation.descriptors.push(info.try_clone().context(DOING)?.into());
        let info = pipe::Receiver::from_owned_fd(info.into()).context(DOING)?;
        let mut limits = Limits::prepare(plan.limits);
        let cgroups = std::mem::take(&mut limits.membership_files);
        let mut child = spawn(program, invocation, &plan.setup, &cgroups)?;
        let guest = while_starting(&mut child, bubblewrap::guest_pid(info)).await;
        Ok(Self { child, limits, guest })
    }

    /// The guest starts no process before it gets its setup, so none escapes the limits.
    async fn set_up(
        mut self,
        link: UnixStream,
        mut setup: Setup,
        view_descriptors: Vec<OwnedFd>,
        explain: impl FnOnce(&str) -> Option<Error>,
    ) -> Result<Option<Started>> {
        if let Some(guest) = self.guest {
            self.limits.enter_scope(guest).await;
        }
        setup.max_processes = self.limits.processes_for_guest();
        let started = handshake(self.child, link, &setup, view_descriptors, explain).await?;
        Ok(started.map(|started| Started { limits: self.limits, ..started }))
    }
}

/// Returns `None` if the guest may not mount.
async fn attempt(
    program: &Path,
    plan: &mut Plan,
    mounter: CoverMounter,
) -> Result<Option<Started>> {
    let (ours, theirs) = UnixStream::pair().context("cannot make the link")?;
    let setup = match mounter {
        CoverMounter::Guest => Setup { mounts_caches: true, ..plan.setup.clone() },
        CoverMounter::Bubblewrap => setup_without_covers(plan)?,
    };
    let spawned = Spawned::new(program, plan, mounter, theirs, None).await?;
    let explain = |stderr: &str| match Fault::of(stderr) {
        Fault::NoCapabilities if mounter == CoverMounter::Guest => None,
        fault => Some(fault.to_error(stderr)),
    };
    spawned.set_up(ours, setup, std::mem::take(&mut plan.view_descriptors), explain).await
}

/// The host mounts the filtered view, and bubblewrap binds it and makes every other mount.
async fn attempt_with_host_mount(
    program: &Path,
    fusermount: &Path,
    plan: &mut Plan,
) -> Result<Option<Started>> {
    const DOING: &str = "cannot connect the filtered view";
    let server = plan.view_descriptors.pop().ok_or_else(|| Error::new(DOING))?;
    let setup = Setup { filtered: Vec::new(), ..setup_without_covers(plan)? };
    let (ours, theirs) = UnixStream::pair().context("cannot make the link")?;
    descriptors::send(&ours, &[0], &[&server]).context(DOING)?;

    let (mount, device) = HostMount::new(fusermount).await?;
    let start = async {
        let view = Some(mount.path.as_path());
        let spawned = Spawned::new(program, plan, CoverMounter::Bubblewrap, theirs, view).await?;
        // FUSE names each caller by its id in the mounter's namespace, here the host's. The guest
        // replays events on its main thread, whose id is the process id and so is known this early.
        if let Some(replay_thread) = spawned.guest {
            descriptors::send(&server, &replay_thread.to_ne_bytes(), &[&device]).context(DOING)?;
        }
        // Only the view's threads may keep the device, and only the guest their socket.
        drop((device, server));
        let explain = |stderr: &str| Some(Fault::of(stderr).to_error(stderr));
        spawned.set_up(ours, setup, Vec::new(), explain).await
    };
    let started = start.await;
    mount.detach().await;
    started
}

/// The guest's setup when bubblewrap mounts the covers. bubblewrap follows links, so the guest is
/// told to verify what was bound.
fn setup_without_covers(plan: &mut Plan) -> Result<Setup> {
    for tree in plan.setup.trees.clone() {
        for (path, cover) in &tree.covers {
            if matches!(cover, Cover::ReadOnly | Cover::Writable) {
                plan.verify(&Path::new(&tree.root).join(path))?;
            }
        }
    }
    Ok(Setup { trees: Vec::new(), ..plan.setup.clone() })
}

pub async fn start_seatbelt(stage: Stage) -> Result<Started> {
    let (ours, theirs) = UnixStream::pair().context("cannot make the link")?;
    let link = theirs.as_raw_fd().to_string();
    let arguments = vec!["-f".into(), stage.profile.into(), stage.guest.into(), link.into()];
    let invocation = Invocation { arguments, descriptors: vec![theirs.into()] };
    let child = spawn(seatbelt::PROGRAM.as_ref(), invocation, &stage.setup, &[])?;
    let failed =
        |why: &str| Error::new(format!("Seatbelt failed: {why}")).fix("use --backend docker");
    let started = handshake(child, ours, &stage.setup, Vec::new(), |stderr| Some(failed(stderr)));
    started.await?.ok_or_else(|| failed("the guest would mount"))
}

fn spawn(program: &Path, invocation: Invocation, setup: &Setup, cgroups: &[File]) -> Result<Child> {
    let agent_stdio = || if setup.agent.is_some() { Stdio::piped() } else { Stdio::null() };
    // boxgate forwards Ctrl-C itself, so the box gets its own process group. It still ends with
    // boxgate: the link closes, and bubblewrap has `--die-with-parent`.
    let descriptors = &invocation.descriptors;
    let options = Options { has_own_group: true, descriptors, cgroups, ..Options::default() };
    let mut command = process::command(program, options);
    command.stdin(agent_stdio()).stdout(agent_stdio()).stderr(Stdio::piped());
    command.args(&invocation.arguments);
    command.spawn().with_context(|| format!("cannot run {}", program.display()))
}

/// Awaits a step of the start, and ends the child's process group if the child ends first. If
/// bubblewrap is killed just after it forks, the fork waits for it for ever, and keeps our pipes open.
async fn while_starting<T>(child: &mut Child, step: impl Future<Output = T>) -> T {
    // `wait` would close the agent's stdin.
    let (group, stdin, mut step) = (Group::of(child), child.stdin.take(), std::pin::pin!(step));
    let done = tokio::select! {
        biased;
        done = &mut step => {
            group.spare();
            done
        }
        _ = child.wait() => {
            drop(group);
            step.await
        }
    };
    child.stdin = stdin;
    done
}

/// Sends the guest its setup, and waits until it is ready. Returns `None` if it may not mount. If
/// the process ends first, `explain` turns its stderr into an error, or into that same `None`.
async fn handshake(
    mut child: Child,
    link: UnixStream,
    setup: &Setup,
    view_descriptors: Vec<OwnedFd>,
    explain: impl FnOnce(&str) -> Option<Error>,
) -> Result<Option<Started>> {
    let tail = StderrTail::default();
    let mut stderr_reader = spawn_local(forward_stderr(child.stderr.take(), tail.clone()));
    let exchange = async {
        link.set_nonblocking(true)?;
        let mut socket = tokio::net::UnixStream::from_std(link)?;
        link::send(&mut socket, setup).await?;
        filtered::hand_over(&socket, view_descriptors).await?;
        let (mut outcome, mut proxy) = (link::receive(&mut socket, MAX_MESSAGE_BYTES).await?, None);
        // A listener is accepted only as the first message, which precedes all untrusted code.
        if matches!(outcome, SetupOutcome::ListenerFollows) && setup.proxy_port.is_some() {
            proxy = Some(connections::receive_listener(&mut socket).await?);
            outcome = link::receive(&mut socket, MAX_MESSAGE_BYTES).await?;
        }
        std::io::Result::Ok((outcome, socket, proxy))
    };
    match while_starting(&mut child, exchange).await {
        Ok((SetupOutcome::Ready, socket, proxy)) => {
            let agent_pipes = child.stdin.take().zip(child.stdout.take()).map(AgentPipes::of);
            let process = Process::Child { child, stderr_reader };
            let (transport, limits) = (Either::Right(socket), Limits::default());
            Ok(Some(Started { process, transport, proxy, agent_pipes, limits, tail }))
        }
        Ok((SetupOutcome::MayNotMount, ..)) => Ok(None),
        Ok((SetupOutcome::Failed(error), ..)) => {
            let fix = match error {
                SetupError::IgnoresCase(_) => "keep the project on a case-sensitive file system",
                _ => "mend that, and try again",
            };
            Err(Error::new(text::one_line(&error.to_string())).fix(fix))
        }
        Ok((SetupOutcome::ListenerFollows, ..)) | Err(_) => {
            _ = timeout(Duration::from_secs(1), &mut stderr_reader).await;
            explain(&tail.text()).map_or(Ok(None), Err)
        }
    }
}

async fn forward_stderr(stderr: Option<ChildStderr>, tail: StderrTail) {
    let (Some(mut stderr), mut buffer) = (stderr, vec![0; 8192]) else { return };
    while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
        tail.forward(&buffer[..read]);
    }
}
