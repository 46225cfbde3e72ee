//! Runs the host's commands, each in a session of its own, and carries their input and output.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::pty;
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, WriteHalf};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::Mutex;

use crate::children::{Child, Children};
use crate::link::{Stream, send_frame};
use crate::messages::{Control, Exit, RunFrame, RunSpec, Streams, WindowSize};

pub struct Runs {
    children: Children,
    /// Each run's process group, and its terminal if it has one.
    active: RefCell<HashMap<u64, (Pid, Option<OwnedFd>)>>,
}

/// Our ends of a command's standard streams.
struct StdioEnds {
    stdin: OwnedFd,
    stdout: OwnedFd,
    stderr: Option<OwnedFd>,
    terminal: Option<OwnedFd>,
}

type ToHost = Mutex<WriteHalf<Stream>>;

impl Runs {
    pub fn new(children: Children) -> Self {
        Self { children, active: RefCell::default() }
    }

    pub async fn run(&self, spec: RunSpec, stream: Stream) -> io::Result<()> {
        let (mut from_host, to_host) = tokio::io::split(stream);
        let to_host = Mutex::new(to_host);
        match self.start(&spec) {
            Err(error) => {
                let missing = error.kind() == io::ErrorKind::NotFound;
                send_exit(&to_host, &Exit::NotStarted { missing, why: error.to_string() }).await?;
            }
            Ok((child, ends)) => {
                self.active.borrow_mut().insert(spec.run, (child.pid, ends.terminal));
                let feed = async {
                    if let Ok(mut stdin) = Sender::from_owned_fd_unchecked(ends.stdin) {
                        _ = tokio::io::copy(&mut from_host, &mut stdin).await;
                    }
                    std::future::pending().await
                };
                let report = async {
                    tokio::join!(
                        forward_output(Some(ends.stdout), RunFrame::STDOUT, &to_host),
                        forward_output(ends.stderr, RunFrame::STDERR, &to_host),
                        async {
                            send_exit(&to_host, &child.exit.await.unwrap_or(Exit::Exited(1))).await
                        },
                    )
                };
                tokio::select! { () = feed => {}, _ = report => {} }
                self.active.borrow_mut().remove(&spec.run);
            }
        }
        to_host.into_inner().shutdown().await
    }

    pub fn agent(&self) -> Option<Pid> {
        self.children.agent.get()
    }

    pub fn control(&self, run: u64, control: Control) -> io::Result<()> {
        match (control, self.active.borrow().get(&run)) {
            (Control::Signal(number), Some((group, _))) => match Signal::from_named_raw(number) {
                Some(signal) => Ok(kill_process_group(*group, signal)?),
                None => Ok(()),
            },
            (Control::Resize(size), Some((_, Some(terminal)))) => set_size(terminal, size),
            _ => Ok(()),
        }
    }

    fn start(&self, spec: &RunSpec) -> io::Result<(Child, StdioEnds)> {
        let mut command = self.children.command(&spec.argv)?;
        command.envs(spec.environment.iter().cloned());
        if let Some(directory) = &spec.directory {
            if !Path::new(directory).is_dir() {
                let why = format!("{} is no directory in the box", directory.display());
                return Err(io::Error::other(why));
            }
            command.current_dir(directory).env("PWD", directory);
        }
        let ends = match spec.streams {
            Streams::Terminal(size) => attach_terminal(&mut command, size)?,
            streams => attach_pipes(&mut command, streams)?,
        };
        for end in [&ends.stdin, &ends.stdout].into_iter().chain(&ends.stderr) {
            rustix::io::ioctl_fionbio(end, true)?;
        }
        let has_terminal = ends.terminal.is_some();
        // SAFETY: between fork and exec the closure makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                rustix::process::setsid()?;
                if has_terminal {
                    rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
                }
                Ok(())
            });
        }
        Ok((self.children.spawn(command)?, ends))
    }
}

fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

fn attach_pipes(command: &mut Command, streams: Streams) -> io::Result<StdioEnds> {
    let (child_stdin, stdin) = pipe()?;
    let (stdout, child_stdout) = pipe()?;
    let (stderr, child_stderr) = match streams {
        Streams::Separate => pipe().map(|(ours, theirs)| (Some(ours), theirs))?,
        _ => (None, child_stdout.try_clone()?),
    };
    command.stdin(child_stdin).stdout(child_stdout).stderr(child_stderr);
    Ok(StdioEnds { stdin, stdout, stderr, terminal: None })
}

/// Makes a pseudo-terminal inside the box. The user's terminal never enters the box, so nothing
/// there can inject input into it.
fn attach_terminal(command: &mut Command, size: WindowSize) -> io::Result<StdioEnds> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let ours = rustix::fs::open("/dev/ptmx", flags, Mode::empty())?;
    pty::grantpt(&ours)?;
    pty::unlockpt(&ours)?;
    let theirs = rustix::fs::open(pty::ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
    set_size(&ours, size)?;
    command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
    let (stdin, stdout) = (ours.try_clone()?, ours.try_clone()?);
    Ok(StdioEnds { stdin, stdout, stderr: None, terminal: Some(ours) })
}

fn set_size(terminal: &OwnedFd, size: WindowSize) -> io::Result<()> {
    let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(tcsetwinsize(terminal, size)?)
}

async fn forward_output(output: Option<OwnedFd>, tag: u8, to_host: &ToHost) -> io::Result<()> {
    let Some(output) = output else { return Ok(()) };
    let mut output = Receiver::from_owned_fd_unchecked(output)?;
    let mut buffer = vec![0; RunFrame::MAX_BYTES - 1];
    while let read @ 1.. = output.read(&mut buffer).await? {
        send_frame(&mut *to_host.lock().await, &[&[tag], &buffer[..read]]).await?;
    }
    Ok(())
}

async fn send_exit(to_host: &ToHost, exit: &Exit) -> io::Result<()> {
    send_frame(&mut *to_host.lock().await, &[&[RunFrame::ENDED], &serde_json::to_vec(exit)?]).await
}
