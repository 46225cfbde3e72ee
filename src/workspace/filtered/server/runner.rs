//! Runs a request until it has an answer. A request that has to wait moves to another thread, so
//! that the FUSE threads stay free for the requests that do not.

use std::collections::HashMap;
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
const PAUSE: Duration = Duration::from_millis(5);

/// Where a request's answer goes.
pub trait Respond<T>: Send + 'static {
    fn respond(self, result: Result<T>);
}

impl<T, F: FnOnce(Result<T>) + Send + 'static> Respond<T> for F {
    fn respond(self, result: Result<T>) {
        self(result);
    }
}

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

    pub fn mutate<T>(&self, work: impl FnOnce(&mut Mutation) -> Outcome<T>) -> Outcome<T> {
        work(&mut Mutation::begin(self.shared, self.waiting_since, self.may_wait)?)
    }

    /// From here on, the request must see all that the host has done until now, and not only what
    /// the host did before the request began to wait.
    pub fn restart_clock(&mut self) {
        self.waiting_since = None;
    }

    /// Repeats `work` until it no longer halts for something that this thread can do.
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
        if let SlowWork::Git(query) = work {
            let store = query(&self.shared.git);
            let state = &mut *self.shared.lock(None).ok_or(Errno::IO)?;
            store(state.stand_ins.git(), &state.policy);
        } else {
            Mutation::begin(self.shared, self.waiting_since, true)?.perform(work);
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Runner {
    shared: Arc<Shared>,
    /// The requests that have a thread of their own, and whether a signal has interrupted each.
    /// Until a request is answered, not even SIGKILL ends its process.
    waiting: Arc<Mutex<HashMap<RequestId, Arc<AtomicBool>>>>,
}

impl Runner {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, waiting: Arc::default() }
    }

    /// Tries a request on this thread. A panic ends the box.
    fn attempt<T>(
        &self,
        may_wait: bool,
        work: impl FnMut(&mut Attempt) -> Outcome<T>,
    ) -> Outcome<T> {
        let guard = ShutdownGuard(&self.shared);
        let outcome =
            Attempt { shared: &self.shared, may_wait, waiting_since: None }.complete(work);
        std::mem::forget(guard);
        outcome
    }

    /// For work that cannot halt.
    pub fn now<T>(&self, work: impl Fn(&mut State) -> T) -> Result<T> {
        self.attempt(false, |it| it.query(|state| Ok(work(state)))).map_err(|_| Errno::IO)
    }

    pub fn query<T>(
        &self,
        request: RequestId,
        reply: impl Respond<T>,
        mut work: impl FnMut(&mut State) -> Outcome<T> + Send + 'static,
    ) {
        self.run(request, reply, move |attempt, _| attempt.query(&mut work));
    }

    pub fn mutate<T>(
        &self,
        request: RequestId,
        reply: impl Respond<T>,
        mut work: impl FnMut(&mut Mutation) -> Outcome<T> + Send + 'static,
    ) {
        self.run(request, reply, move |attempt, _| attempt.mutate(&mut work));
    }

    pub fn run<T, R: Respond<T>>(
        &self,
        request: RequestId,
        reply: R,
        work: impl FnMut(&mut Attempt, &mut R) -> Outcome<T> + Send + 'static,
    ) {
        self.run_here(false, request, reply, work);
    }

    /// Answers a request, or passes it to the thread that can wait for what it needs.
    fn run_here<T, R: Respond<T>>(
        &self,
        may_wait: bool,
        request: RequestId,
        mut reply: R,
        mut work: impl FnMut(&mut Attempt, &mut R) -> Outcome<T> + Send + 'static,
    ) {
        let queue = match self.attempt(may_wait, |attempt| work(attempt, &mut reply)) {
            Ok(done) => return reply.respond(Ok(done)),
            Err(Halt::Refused(errno)) => return reply.respond(Err(errno)),
            Err(Halt::Needs(SlowWork::Git(_))) => &self.shared.git_queue,
            Err(Halt::Needs(_) | Halt::Busy | Halt::Outdated) => &self.shared.mutation_queue,
            Err(halt) => return self.spawn_waiter(request, reply, halt, work),
        };
        let runner = self.clone();
        queue.push(move |_| runner.run_here(true, request, reply, work));
    }

    fn spawn_waiter<T, R: Respond<T>>(
        &self,
        request: RequestId,
        mut reply: R,
        halt: Halt,
        mut work: impl FnMut(&mut Attempt, &mut R) -> Outcome<T> + Send + 'static,
    ) {
        let mut waiting = self.waiting();
        // A request that waits for a replay may hold its file lock already, and waits only a
        // moment.
        let most = if matches!(halt, Halt::Replay(_)) { 2 * MAX_WAITING } else { MAX_WAITING };
        if waiting.len() >= most {
            return reply.respond(Err(Errno::AGAIN));
        }
        let (runner, is_interrupted) = (self.clone(), waiting.entry(request).or_default().clone());
        let wait = move || {
            let result = runner.wait(halt, &is_interrupted, |attempt| work(attempt, &mut reply));
            reply.respond(result);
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
                _ => std::thread::sleep(PAUSE),
            }
            match self.attempt(true, &mut work) {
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
