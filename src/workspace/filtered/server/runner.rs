//! Runs a request until it has an answer. A request that has to wait moves to another thread, so
//! that the FUSE threads stay free for the requests that do not.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use fuser::RequestId;
use rustix::io::{Errno, Result};

use super::{Mutation, Shared, ShutdownGuard};
use crate::workspace::filtered::outcome::{Halt, Outcome, SlowWork};
use crate::workspace::filtered::state::State;

/// The limit for the requests that have a thread of their own.
const MAX_WAITING: usize = 256;
/// How long a waiting request sleeps before it tries again.
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// A request's access to the state, on one thread.
pub struct Attempt<'a> {
    shared: &'a Shared,
    /// False on a FUSE thread, which waits neither for the mutation lock nor for git or a survey.
    may_wait: bool,
    /// When the request began to do slow work. See `Policy::is_fresh`.
    waiting_since: Option<Instant>,
}

impl<'a> Attempt<'a> {
    pub fn blocking(shared: &'a Shared) -> Self {
        Self { shared, may_wait: true, waiting_since: None }
    }

    /// For work that leaves the disk as it is.
    pub fn query<T>(&self, work: impl FnOnce(&mut State) -> Outcome<T>) -> Outcome<T> {
        work(&mut *self.shared.lock(self.waiting_since).ok_or(Errno::IO)?)
    }

    /// As `query`, but saves reading the inotify queue. For work that no change on the host affects.
    pub fn without_host_changes<T>(&self, work: impl FnOnce(&mut State) -> T) -> Outcome<T> {
        Ok(work(&mut *self.shared.state.lock().map_err(|_| Errno::IO)?))
    }

    pub fn mutate<T>(&self, work: impl FnOnce(&mut Mutation) -> Outcome<T>) -> Outcome<T> {
        work(&mut Mutation::begin(self.shared, self.waiting_since, self.may_wait)?)
    }

    /// Refuses a link that the box must not read. This looks at the host's disk, so it takes no lock.
    pub fn check_link(&self, link: &Path, target: &Path) -> Result<()> {
        let stop = self.shared.link_check.as_ref().and_then(|it| it.stop_at(link, target));
        let Some(stop) = stop else { return Ok(()) };
        self.shared.stops.record(stop);
        Err(Errno::ACCESS)
    }

    pub fn note_ignored_file_closed(&self) {
        if let Some(observer) = &self.shared.observer {
            observer.note_ignored_file_closed();
        }
    }

    /// From here on, the request must see all that the host has done until now, and not only what
    /// the host did before the request began to wait.
    pub fn restart_clock(&mut self) {
        self.waiting_since = None;
    }

    /// Runs `work`. If it returns a `Halt` that this thread can resolve, such as a due survey, this
    /// resolves it and runs `work` again.
    pub fn complete<T>(mut self, mut work: impl FnMut(&mut Self) -> Outcome<T>) -> Outcome<T> {
        loop {
            match work(&mut self) {
                Err(Halt::Outdated) => {}
                Err(Halt::Needs(slow_work)) if self.may_wait => self.perform(slow_work)?,
                outcome => return outcome,
            }
        }
    }

    fn perform(&mut self, work: SlowWork) -> Outcome<()> {
        self.waiting_since.get_or_insert_with(Instant::now);
        match work {
            SlowWork::Git(query) => {
                let store = query(&self.shared.git);
                let state = &mut *self.shared.lock(None).ok_or(Errno::IO)?;
                store(state.stand_ins.git(), &state.policy);
            }
            SlowWork::Borrowed(work) => work()?,
            _ => Mutation::begin(self.shared, self.waiting_since, true)?.perform(work),
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Runner {
    shared: Arc<Shared>,
    /// See `Attempt::may_wait`.
    may_wait: bool,
    /// The requests that have a thread of their own, and whether a signal has interrupted each.
    /// Until a request is answered, not even SIGKILL ends its process.
    waiting: Arc<Mutex<HashMap<RequestId, Arc<AtomicBool>>>>,
}

impl Runner {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, may_wait: false, waiting: Arc::default() }
    }

    /// Tries a request on this thread. A panic ends the box.
    fn attempt<T>(&self, work: impl FnMut(&mut Attempt) -> Outcome<T>) -> Outcome<T> {
        let (guard, may_wait) = (ShutdownGuard(&self.shared), self.may_wait);
        let outcome =
            Attempt { shared: &self.shared, may_wait, waiting_since: None }.complete(work);
        std::mem::forget(guard);
        outcome
    }

    /// Runs work that never has to wait, and so needs no retry.
    pub fn now<T>(&self, work: impl Fn(&mut State) -> T) -> Result<T> {
        self.attempt(|it| it.query(|state| Ok(work(state)))).map_err(|_| Errno::IO)
    }

    pub fn query<T>(
        &self,
        request: RequestId,
        reply: impl FnOnce(Result<T>) + Send + 'static,
        mut work: impl FnMut(&mut State) -> Outcome<T> + Send + 'static,
    ) {
        self.run(request, reply, move |attempt| attempt.query(&mut work));
    }

    pub fn mutate<T>(
        &self,
        request: RequestId,
        reply: impl FnOnce(Result<T>) + Send + 'static,
        mut work: impl FnMut(&mut Mutation) -> Outcome<T> + Send + 'static,
    ) {
        self.run(request, reply, move |attempt| attempt.mutate(&mut work));
    }

    /// Answers a request, or passes it to the thread that can wait for what it needs.
    pub fn run<T>(
        &self,
        request: RequestId,
        reply: impl FnOnce(Result<T>) + Send + 'static,
        mut work: impl FnMut(&mut Attempt) -> Outcome<T> + Send + 'static,
    ) {
        let queue = match self.attempt(&mut work) {
            Ok(done) => return reply(Ok(done)),
            Err(Halt::Refused(errno)) => return reply(Err(errno)),
            Err(Halt::Needs(SlowWork::Git(_))) => &self.shared.git_queue,
            Err(Halt::Needs(_) | Halt::Busy | Halt::Outdated) => &self.shared.mutation_queue,
            Err(halt) => return self.spawn_waiter(request, reply, halt, work),
        };
        let runner = Self { may_wait: true, ..self.clone() };
        queue.push(move |_| runner.run(request, reply, work));
    }

    fn spawn_waiter<T>(
        &self,
        request: RequestId,
        reply: impl FnOnce(Result<T>) + Send + 'static,
        halt: Halt,
        work: impl FnMut(&mut Attempt) -> Outcome<T> + Send + 'static,
    ) {
        let mut waiting = self.waiting();
        // A request that waits for a replay gets a higher limit. Refusing it could fail a call that
        // has got its file lock already, and its wait is short.
        let most = if matches!(halt, Halt::Replay(_)) { 2 * MAX_WAITING } else { MAX_WAITING };
        if waiting.len() >= most {
            return reply(Err(Errno::AGAIN));
        }
        let runner = Self { may_wait: true, ..self.clone() };
        let is_interrupted = waiting.entry(request).or_default().clone();
        let wait = move || {
            reply(runner.wait(halt, &is_interrupted, work));
            runner.waiting().remove(&request);
        };
        // A reply that is dropped answers with an error.
        if std::thread::Builder::new().name("view waiter".into()).spawn(wait).is_err() {
            waiting.remove(&request);
        }
    }

    fn wait<T>(
        &self,
        mut halt: Halt,
        is_interrupted: &AtomicBool,
        mut work: impl FnMut(&mut Attempt) -> Outcome<T>,
    ) -> Result<T> {
        loop {
            match halt {
                Halt::Refused(errno) => return Err(errno),
                Halt::Blocked if is_interrupted.load(Ordering::Relaxed) => return Err(Errno::INTR),
                Halt::Replay(ticket) if self.shared.await_replay(ticket) => {}
                Halt::Replay(_) => return Err(Errno::IO),
                _ => std::thread::sleep(RETRY_INTERVAL),
            }
            match self.attempt(&mut work) {
                Ok(done) => return Ok(done),
                Err(next) => halt = next,
            }
        }
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<RequestId, Arc<AtomicBool>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn interrupt(&self, request: RequestId) {
        if let Some(is_interrupted) = self.waiting().get(&request) {
            is_interrupted.store(true, Ordering::Relaxed);
        }
    }
}
