//! Runs a request, and gives one that has to wait a thread of its own, so that the others go on.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use fuser::RequestId;
use rustix::io::{Errno, Result};

use super::state::{Halt, Outcome, State};
use super::threads::{Fuse, Shared};

const MAX_WAITING: usize = 256;
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Runner {
    shared: Arc<Shared>,
    /// Whether each has been interrupted. Until it is answered, not even SIGKILL ends its process.
    waiting: Arc<Mutex<HashMap<RequestId, Arc<AtomicBool>>>>,
}

impl Runner {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, waiting: Arc::default() }
    }

    /// For what never waits.
    pub fn now<T>(&self, work: impl FnOnce(&mut State) -> Outcome<T>) -> Result<T> {
        self.attempt(work).map_err(|halt| match halt {
            Halt::Refused(errno) => errno,
            _ => Errno::AGAIN,
        })
    }

    fn attempt<T>(&self, work: impl FnOnce(&mut State) -> Outcome<T>) -> Outcome<T> {
        let fuse = Fuse(&self.shared);
        let outcome = work(&mut *self.shared.state().ok_or(Errno::IO)?);
        std::mem::forget(fuse);
        outcome
    }

    pub fn patiently<T>(
        &self,
        request: RequestId,
        mut work: impl FnMut(&mut State) -> Outcome<T> + Send + 'static,
        answer: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        let halt = match self.attempt(&mut work) {
            Ok(done) => return answer(Ok(done)),
            Err(Halt::Refused(errno)) => return answer(Err(errno)),
            Err(halt) => halt,
        };
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        // One that waits for an echo may hold its lock already, and has only a moment to wait.
        let most = if matches!(halt, Halt::Echo(_)) { 2 * MAX_WAITING } else { MAX_WAITING };
        if waiting.len() >= most {
            return answer(Err(Errno::AGAIN));
        }
        let (runner, is_interrupted) = (self.clone(), waiting.entry(request).or_default().clone());
        let wait = move || {
            answer(runner.wait(halt, work, &is_interrupted));
            runner.waiting.lock().unwrap_or_else(PoisonError::into_inner).remove(&request);
        };
        // A reply that is dropped answers with an error.
        if std::thread::Builder::new().name("view waiter".into()).spawn(wait).is_err() {
            waiting.remove(&request);
        }
    }

    fn wait<T>(
        &self,
        mut halt: Halt,
        mut work: impl FnMut(&mut State) -> Outcome<T>,
        is_interrupted: &AtomicBool,
    ) -> Result<T> {
        loop {
            match halt {
                Halt::Refused(errno) => return Err(errno),
                Halt::Blocked if is_interrupted.load(Ordering::Relaxed) => return Err(Errno::INTR),
                Halt::Echo(ticket) if self.shared.await_echoes(ticket) => {}
                Halt::Echo(_) => return Err(Errno::IO),
                Halt::Blocked | Halt::Soon => std::thread::sleep(PAUSE),
            }
            match self.attempt(&mut work) {
                Ok(done) => return Ok(done),
                Err(next) => halt = next,
            }
        }
    }

    pub fn interrupt(&self, request: RequestId) {
        let waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.get(&request).into_iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
    }
}
