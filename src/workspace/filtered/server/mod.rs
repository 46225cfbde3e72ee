//! The view's two locks, and the threads that share them.
//!
//! The state lock guards `State`, and is held only for table work and for single system calls on
//! names and metadata. The mutation lock lets one thread at a time change the disk or survey it;
//! see `mutation.rs`. A thread takes the mutation lock first, then undo's lock, then the state
//! lock.

mod live;
mod mutation;
mod runner;
mod surveyor;
mod threads;

#[cfg(test)]
mod tests;

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub use live::Live;
pub use mutation::Mutation;
pub use runner::{Attempt, Runner};
use surveyor::Surveyor;
pub use surveyor::{RecordWithheld, WithheldPaths};
use threads::Queue;

use super::Notices;
use super::feed::{ChangeFeed, Ticket};
use super::policy::Policy;
use super::state::State;
use crate::base::host::git::Git;
use crate::base::stops::Stops;
use crate::workspace::view::PublishedRules;
use crate::workspace::{LinkCheck, Observer, View, Viewer};

/// The guest replays some thousands of changes in a second.
const REPLAY_TIMEOUT: Duration = Duration::from_secs(60);

/// This outlasts the threads, so that held files can be reviewed once a box has ended.
pub struct Shared {
    state: Mutex<State>,
    /// The mutation lock. It holds the surveyor, because no mutation may overlap a survey: a walk
    /// would miss what the box moves meanwhile.
    mutation: Mutex<Surveyor>,
    /// For the requests that wait for the mutation lock.
    mutation_queue: Arc<Queue>,
    /// For the requests that wait for git.
    git_queue: Arc<Queue>,
    /// Some thread has read the inotify queue since the watcher last looked.
    has_read_events: AtomicBool,
    observer: Option<Arc<dyn Observer>>,
    git: Git,
    stops: Arc<Stops>,
    link_check: Option<Arc<dyn LinkCheck>>,
    first_survey: Arc<PublishedRules>,
    /// The box ends when this closes.
    guest: UnixStream,
}

/// Ends the box when it is dropped.
struct ShutdownGuard<'a>(&'a Shared);

impl Drop for ShutdownGuard<'_> {
    fn drop(&mut self) {
        self.0.stop_box();
    }
}

impl Shared {
    pub fn new(
        view: &View,
        viewer: Viewer,
        notices: Notices,
        observer: Option<Arc<dyn Observer>>,
        record: RecordWithheld,
        guest: UnixStream,
    ) -> io::Result<Arc<Self>> {
        let (git, first_survey) = (viewer.git.clone(), view.published.clone().unwrap_or_default());
        let held = viewer.directories.held(view.workspace()).join(uuid::Uuid::now_v7().to_string());
        let policy = Policy::new(view, first_survey.clone(), held, notices.clone());
        let mutation = Mutex::new(Surveyor::begin(view, viewer, first_survey.clone(), record)?);
        let (mutation_queue, git_queue) = (Queue::new(), Queue::new());
        let queue = mutation_queue.clone();
        let wake_reporter = move || {
            queue.push(|shared| {
                if let Ok(mut mutation) = Mutation::begin(shared, None, true) {
                    mutation.report_host_changes();
                }
            })
        };
        let feed = ChangeFeed::new(observer.is_some().then(|| Box::new(wake_reporter) as _));
        let state = Mutex::new(State::new(view, policy, feed, notices)?);
        Ok(Arc::new(Self {
            state,
            mutation,
            mutation_queue,
            git_queue,
            has_read_events: AtomicBool::new(false),
            observer,
            git,
            stops: view.stops.clone(),
            link_check: view.link_check.clone(),
            first_survey,
            guest,
        }))
    }

    /// Locks the state and applies pending host changes. Returns `None` if a thread panicked.
    /// `waiting_since` is for `Policy::is_fresh`.
    fn lock(&self, waiting_since: Option<Instant>) -> Option<MutexGuard<'_, State>> {
        let mut state = self.state.lock().ok()?;
        state.policy.set_waiting_since(waiting_since);
        state.apply_host_changes();
        self.has_read_events.store(true, Ordering::Relaxed);
        Some(state)
    }

    /// Waits until the guest has replayed the urgent changes up to this ticket. Returns whether it
    /// did.
    fn await_replay(&self, ticket: Ticket) -> bool {
        let Ok(state) = self.state.lock() else { return false };
        let is_pending =
            |state: &mut State| !state.replay.has_served(ticket) && !state.replay.has_ended();
        let waited =
            state.replay.when_changed().wait_timeout_while(state, REPLAY_TIMEOUT, is_pending);
        waited.is_ok_and(|(state, _)| state.replay.has_served(ticket))
    }

    fn stop_box(&self) {
        _ = self.guest.shutdown(Shutdown::Both);
    }
}
