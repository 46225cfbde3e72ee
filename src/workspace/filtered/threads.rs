//! The view's threads. When any of them ends, for whatever reason, the box does too.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::thread::{CapabilitySet, UnshareFlags};

use super::backlog::Ticket;
use super::live::Live;
use super::requests::Kernel;
use super::state::State;
use crate::guest::descriptors;
use crate::guest::messages::ReplayedEvent;

/// Threads that serve FUSE requests. Only reads and fsync run outside the state lock, so more
/// would not help.
const SERVERS: usize = 4;
/// The box's own changes also wake the watcher, which then has nothing to do.
const WATCHERS_REST: Duration = Duration::from_millis(1);

/// The guest acts out some thousands of changes in a second.
const ECHO_PATIENCE: Duration = Duration::from_secs(60);

pub struct Shared {
    state: Mutex<State>,
    guest: Arc<UnixStream>,
}

/// Ends the box when it is dropped.
pub struct Fuse<'a>(pub &'a Shared);

impl Drop for Fuse<'_> {
    fn drop(&mut self) {
        _ = self.0.guest.shutdown(Shutdown::Both);
    }
}

impl Shared {
    /// Locks the state and applies pending host changes. Returns `None` if a thread panicked.
    pub fn state(&self) -> Option<MutexGuard<'_, State>> {
        let mut state = self.state.lock().ok()?;
        state.hear();
        Some(state)
    }

    /// Never waits. Returns `None` if another thread has the state.
    pub fn peek<T>(&self, look: impl FnOnce(&State) -> T) -> Option<T> {
        self.state.try_lock().ok().map(|state| look(&state))
    }

    /// Returns whether the guest has acted out the urgent echoes up to this ticket.
    pub fn await_echoes(&self, ticket: Ticket) -> bool {
        let Ok(state) = self.state.lock() else { return false };
        let is_served = |state: &State| state.changes.backlog.has_served(ticket);
        let is_pending = |state: &mut State| !is_served(state) && !state.changes.has_ended;
        let has_echoed = state.changes.has_echoed.clone();
        let waited = has_echoed.wait_timeout_while(state, ECHO_PATIENCE, is_pending);
        waited.is_ok_and(|(state, _)| is_served(&state))
    }
}

/// The state outlasts the threads, so that held files can be reviewed once a box has ended.
pub fn start(state: State) -> io::Result<Live> {
    let secrets = state.secrets.clone();
    let shared = Arc::new(Shared { guest: state.guest.clone(), state: Mutex::new(state) });
    spawn("view", &shared, serve).map(|()| Live { shared, secrets })
}

fn spawn(
    name: &str,
    shared: &Arc<Shared>,
    work: fn(&Arc<Shared>) -> io::Result<()>,
) -> io::Result<()> {
    let shared = shared.clone();
    let work = move || {
        let _fuse = Fuse(&shared);
        work(&shared)
            .unwrap_or_else(|error| tracing::debug!("the filtered view has ended: {error}"));
        let mut state = shared.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.end();
    };
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop)
}

fn poisoned() -> io::Error {
    io::Error::other("one of its threads failed")
}

fn serve(shared: &Arc<Shared>) -> io::Result<()> {
    // The threads below inherit both. The host's kernel then checks rights as it would for the box,
    // even if root started boxgate, and applies no umask but the box's.
    let mut sets = rustix::thread::capabilities(None)?;
    sets.effective = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, sets)?;
    // SAFETY: only the descriptor table is unsafe to unshare, and it stays shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?;
    rustix::process::umask(rustix::fs::Mode::empty());

    let (device, echoer) = receive_device(&shared.guest)?;
    let mut config = fuser::Config::default();
    config.n_threads = Some(SERVERS);
    let user = shared.state().ok_or_else(poisoned)?.user;
    let kernel = Kernel::new(shared.clone(), echoer, user);
    let session = fuser::Session::from_fd(kernel, device, fuser::SessionACL::All, config)?;
    shared.state().ok_or_else(poisoned)?.changes.notifier = Some(session.notifier());
    spawn("view watcher", shared, watch)?;
    spawn("view echo", shared, echo)?;
    session.run()
}

/// With the id of the guest's thread that echoes.
fn receive_device(guest: &UnixStream) -> io::Result<(OwnedFd, u32)> {
    let mut id = [0; 4];
    loop {
        match descriptors::receive(guest, &mut id) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            received => return received.map(|[device]| (device, u32::from_ne_bytes(id))),
        }
    }
}

/// Hears of changes while the box asks nothing, because the kernel has it all cached.
fn watch(shared: &Arc<Shared>) -> io::Result<()> {
    let inotify = shared.state().ok_or_else(poisoned)?.changes.inotify.clone();
    loop {
        let mut awaited = vec![PollFd::new(&*shared.guest, PollFlags::RDHUP)];
        awaited.extend(inotify.as_deref().map(|inotify| PollFd::new(inotify, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut awaited, None))?;
        if !awaited[0].revents().is_empty() {
            return Ok(());
        }
        drop(shared.state().ok_or_else(poisoned)?);
        std::thread::sleep(WATCHERS_REST);
    }
}

/// One motion at a time, so that the view knows what the guest is asking for.
fn echo(shared: &Arc<Shared>) -> io::Result<()> {
    let first = shared.state().ok_or_else(poisoned)?.surveys.first();
    first.begin_survey();
    first.surveyed.wait();
    // A survey that failed stops the box now, and not at its first request.
    _ = shared.state().ok_or_else(poisoned)?.be_surveyed();
    loop {
        let mut state = shared.state().ok_or_else(poisoned)?;
        state.changes.echo = None;
        if let Some((number, stamp)) = state.changes.reopened.take() {
            state.note_dropped_pages(number, stamp);
        }
        let (motion, name) = loop {
            let next = state.changes.backlog.take();
            state.changes.has_echoed.notify_all();
            match next {
                _ if state.changes.has_ended => return Ok(()),
                Some(next) => break next,
                None => {
                    state = state.changes.has_echo.clone().wait(state).map_err(|_| poisoned())?
                }
            }
        };
        let Some(directory) = state.nodes.path(name.0) else { continue };
        let echo = ReplayedEvent { motion, path: directory.join(&name.1).into() };
        state.changes.echo = Some((motion, name));
        drop(state);
        (&*shared.guest).write_all(format!("{}\n", serde_json::json!(echo)).as_bytes())?;
        (&*shared.guest).read_exact(&mut [0])?;
    }
}
