//! Starts processes, and reaps every one that ends in the box, as process 1 must.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::rc::Rc;

use rustix::process::{Pid, WaitOptions};
use rustix::stdio::{dup2_stdin, dup2_stdout};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::messages::{Exit, Guard, Setup, SetupError};

type Waiting = Rc<RefCell<HashMap<Pid, oneshot::Sender<Exit>>>>;

pub struct Children {
    environment: Vec<(OsString, OsString)>,
    directory: OsString,
    guard: Option<Guard>,
    waiting: Waiting,
    pub agent: Cell<Option<Pid>>,
}

pub struct Child {
    pub pid: Pid,
    pub exit: oneshot::Receiver<Exit>,
}

impl Children {
    pub fn start(setup: &Setup) -> io::Result<Self> {
        let waiting = Waiting::default();
        let (mut exits, to_notify) = (signal(SignalKind::child())?, waiting.clone());
        tokio::task::spawn_local(async move {
            while exits.recv().await.is_some() {
                reap(&to_notify);
            }
        });
        // bubblewrap left us in a directory that a cover may since have hidden.
        std::env::set_current_dir("/")?;
        let (environment, directory) = (setup.environment.clone(), setup.directory.clone());
        Ok(Self {
            environment,
            directory,
            guard: setup.guard.clone(),
            waiting,
            agent: Cell::default(),
        })
    }

    pub fn command(&self, argv: &[OsString]) -> io::Result<Command> {
        let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(self.environment.iter().cloned());
        command.current_dir(&self.directory);
        Ok(command)
    }

    pub fn spawn(&self, mut command: Command) -> io::Result<Child> {
        crate::guard::confined(|| command.spawn()).map(|child| self.watch(&child))
    }

    pub fn watch(&self, child: &std::process::Child) -> Child {
        let pid = Pid::from_child(child);
        let (notify, exit) = oneshot::channel();
        self.waiting.borrow_mut().insert(pid, notify);
        Child { pid, exit }
    }

    pub fn spawn_agent(&self, argv: &[OsString]) -> Result<Child, SetupError> {
        let mut command = self.command(argv)?;
        command.process_group(0);
        let spawned = match &self.guard {
            Some(guard) => crate::guard::spawn(self, guard, argv),
            None => self.spawn(command),
        };
        let failed = |error| format!("cannot run {} in the box: {error}", argv[0].display());
        let agent = spawned.map_err(failed).map_err(SetupError::AgentNotStarted)?;
        self.agent.set(Some(agent.pid));
        // Close our copies of the agent's pipes, or the host would never see end of file.
        close_stdio()?;
        Ok(agent)
    }
}

pub fn replace_stdio(input: impl AsFd, output: impl AsFd) -> io::Result<()> {
    Ok(dup2_stdin(input).and_then(|()| dup2_stdout(output))?)
}

/// Points stdin and stdout at `/dev/null`.
pub fn close_stdio() -> io::Result<()> {
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    replace_stdio(&null, &null)
}

fn reap(waiting: &Waiting) {
    while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
        let exit = match status.terminating_signal() {
            Some(signal) => Exit::Signalled(signal),
            None => Exit::Exited(status.exit_status().unwrap_or(1)),
        };
        if let Some(notify) = waiting.borrow_mut().remove(&pid) {
            _ = notify.send(exit);
        }
    }
}
