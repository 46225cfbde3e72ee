//! The view's threads. When any of them ends, for whatever reason, the box does too.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::thread::{CapabilitySet, UnshareFlags};

use super::{Attempt, Runner, Shared, ShutdownGuard};
use crate::base::host::walk;
use crate::guest::descriptors;
use crate::guest::messages::ReplayedEvent;
use crate::workspace::filtered::fuse::{Dispatcher, UserAndGroup};
use crate::workspace::filtered::state::State;

/// The fewest and the most threads that serve FUSE requests. At most one of them is in a mutation,
/// and the others hand every request that has to wait to another thread, so more would not help.
const SERVERS: (usize, usize) = (2, 4);
/// While requests keep coming, the watcher checks this often whether they have stopped.
const WATCHER_PAUSE: Duration = Duration::from_millis(1);

/// `None` ends the worker.
type Job = Option<Box<dyn FnOnce(&Shared) + Send>>;

/// The jobs of one worker thread. It needs no limit, since each request in it blocks a thread of
/// the box.
pub struct Queue {
    sender: Sender<Job>,
    /// The worker takes this when it starts.
    receiver: Mutex<Option<Receiver<Job>>>,
}

impl Queue {
    pub fn new() -> Arc<Self> {
        let (sender, receiver) = channel();
        Arc::new(Self { sender, receiver: Mutex::new(Some(receiver)) })
    }

    pub fn push(&self, job: impl FnOnce(&Shared) + Send + 'static) {
        _ = self.sender.send(Some(Box::new(job)));
    }
}

impl Shared {
    pub fn start(self: &Arc<Self>, owner: UserAndGroup) -> io::Result<()> {
        self.spawn("view", move |shared| serve(shared, owner))
    }

    pub(super) fn start_workers(self: &Arc<Self>) -> io::Result<()> {
        for (name, queue) in
            [("view mutations", &self.mutation_queue), ("view git", &self.git_queue)]
        {
            let jobs =
                queue.receiver.lock().ok().and_then(|mut it| it.take()).ok_or_else(poisoned)?;
            self.spawn(name, move |shared| {
                while let Ok(Some(job)) = jobs.recv() {
                    job(shared);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Arc<Self>) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let shared = self.clone();
        let work = move || {
            let _guard = ShutdownGuard(&shared);
            if let Err(error) = work(&shared) {
                tracing::debug!("the filtered view has ended: {error}");
            }
            shared.end();
        };
        std::thread::Builder::new().name(name.into()).spawn(work).map(drop)
    }

    pub(super) fn end(&self) {
        for queue in [&self.mutation_queue, &self.git_queue] {
            _ = queue.sender.send(None);
        }
        self.state.lock().unwrap_or_else(PoisonError::into_inner).end();
    }
}

fn poisoned() -> io::Error {
    io::Error::other("one of its threads failed")
}

fn lock(shared: &Shared) -> io::Result<MutexGuard<'_, State>> {
    shared.lock(None).ok_or_else(poisoned)
}

fn serve(shared: &Arc<Shared>, owner: UserAndGroup) -> io::Result<()> {
    // The threads below inherit the empty capabilities and umask. The host's kernel then checks
    // rights as it would for the box, even if root started boxgate, and applies no umask but the
    // box's.
    let mut sets = rustix::thread::capabilities(None)?;
    sets.effective = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, sets)?;
    // SAFETY: only the descriptor table is unsafe to unshare, and it stays shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?;
    rustix::process::umask(rustix::fs::Mode::empty());

    let (device, replay_thread) = receive_device(&shared.guest)?;
    let mut config = fuser::Config::default();
    // Each request wakes a sleeping thread, so threads beyond the cores only interrupt each other.
    let threads = walk::threads().clamp(SERVERS.0, SERVERS.1);
    config.n_threads = Some(threads);
    let (runner, stops) = (Runner::new(shared.clone()), shared.stops.clone());
    let dispatcher =
        Dispatcher::new(runner, (device.as_fd(), threads), stops, replay_thread, owner)?;
    let session = fuser::Session::from_fd(dispatcher, device, fuser::SessionACL::All, config)?;
    lock(shared)?.feed.set_notifier(Some(session.notifier()));
    shared.start_workers()?;
    shared.spawn("view watcher", watch)?;
    shared.spawn("view replay", replay)?;
    session.run()
}

/// Also returns the id of the guest's thread that replays events.
fn receive_device(guest: &UnixStream) -> io::Result<(OwnedFd, u32)> {
    let mut id = [0; 4];
    loop {
        match descriptors::receive(guest, &mut id) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            received => return received.map(|[device]| (device, u32::from_ne_bytes(id))),
        }
    }
}

/// Applies the host's changes while no request does, as when the kernel has everything cached.
fn watch(shared: &Arc<Shared>) -> io::Result<()> {
    let inotify = lock(shared)?.feed.inotify();
    loop {
        let mut awaited = vec![PollFd::new(&shared.guest, PollFlags::RDHUP)];
        awaited.extend(inotify.as_deref().map(|inotify| PollFd::new(inotify, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut awaited, None))?;
        if !awaited[0].revents().is_empty() {
            return Ok(());
        }
        drop(lock(shared)?);
        // Each request reads the queue itself. In `poll`, this thread would be woken for nothing by
        // every change that the box makes.
        while shared.has_read_events.swap(false, Ordering::Relaxed) {
            std::thread::sleep(WATCHER_PAUSE);
        }
    }
}

/// Sends the guest one event at a time, so that the view knows what the guest's requests are for.
fn replay(shared: &Arc<Shared>) -> io::Result<()> {
    shared.first_survey.begin_survey();
    shared.first_survey.surveyed.wait();
    // A survey that failed stops the box now, and not at the box's first request.
    _ = Attempt::blocking(shared).complete(|it| it.query(|state| state.policy.require_current()));
    loop {
        let mut state = lock(shared)?;
        if let Some((id, stamp)) = state.replay.take_reopened() {
            state.inodes.note_dropped_pages(id, stamp);
        }
        let (event, name) = loop {
            match state.replay.take() {
                _ if state.replay.has_ended() => return Ok(()),
                Some(next) => break next,
                None => state = state.replay.when_changed().wait(state).map_err(|_| poisoned())?,
            }
        };
        let Some(directory) = state.inodes.path(name.0) else { continue };
        let (path, is_unverified) = (directory.join(&name.1), state.replay.is_unverified(&name));
        let Ok(tree) = state.policy.tree_at(&path) else { continue };
        let in_box = state.policy.trees()[tree].in_box(&path);
        drop(state);
        let is_tracked = |it: &mut Attempt| {
            it.query(|state| state.stand_ins.git().tracks_any(&state.policy, &path))
        };
        if is_unverified && !Attempt::blocking(shared).complete(is_tracked).unwrap_or(false) {
            continue;
        }
        let message = serde_json::json!(ReplayedEvent { event, path: in_box.into() });
        (&shared.guest).write_all(format!("{message}\n").as_bytes())?;
        (&shared.guest).read_exact(&mut [0])?;
    }
}
