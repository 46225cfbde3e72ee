//! The view's connection to the kernel, and its upkeep around each request.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fuser::Request;

use super::device::Device;
use super::pacing::Pacing;
use crate::base::host::kernel::return_free_memory;
use crate::workspace::filtered::inodes::TOP;
use crate::workspace::filtered::server::Runner;

/// The kernel forgets files only when memory runs short. Once the box has seen more than this many
/// and has then left the project alone for a while, the view asks it to. The next `git status` is
/// then as slow as the first, so the limit is above the size of nearly all repositories.
const MANY_FILES: usize = 100_000;
const IDLE_TIME: Duration = Duration::from_secs(60);
/// The kernel says which files it has forgotten in requests of its own, which take a moment to serve.
const FORGETTING_TIME: Duration = Duration::from_secs(2);
const COUNT_FILES_EVERY: u64 = 256;
const FILES_PER_MESSAGE: usize = 4096;

pub struct Connection {
    pub device: Device,
    runner: Runner,
    pacing: Pacing,
    is_pruning_due: AtomicBool,
}

/// A request on a server thread. Dropping this waits for the thread's next, so reply before that.
pub struct Serving<'a>(&'a Connection);

impl Connection {
    pub fn new(device: Device, runner: Runner, threads: usize) -> Arc<Self> {
        Arc::new(Self {
            device,
            runner,
            pacing: Pacing::new(threads),
            is_pruning_due: false.into(),
        })
    }

    pub fn serve(self: &Arc<Self>, request: &Request) -> Serving<'_> {
        if self.pacing.begin_request(request.pid()).is_multiple_of(COUNT_FILES_EVERY)
            && self.runner.now(|state| state.inodes.count() > MANY_FILES) == Ok(true)
            && !self.is_pruning_due.swap(true, Ordering::Relaxed)
        {
            let connection = Arc::downgrade(self);
            let thread = std::thread::Builder::new().name("view pruner".into());
            _ = thread.spawn(move || prune_when_idle(&connection));
        }
        Serving(self)
    }
}

/// The reference is weak, because the device has to close when the box ends.
fn prune_when_idle(connection: &Weak<Connection>) -> Option<()> {
    let requests = || Some(connection.upgrade()?.pacing.requests());
    let mut before = None;
    while before.replace(requests()?) != before {
        std::thread::sleep(IDLE_TIME);
    }
    let connection = connection.upgrade()?;
    let mut known = connection.runner.now(|state| state.inodes.subtree(TOP)).ok()?;
    // The kernel keeps a directory for as long as it has an entry of it.
    known.reverse();
    // If the kernel cannot prune, the flag stays set, and no thread tries again.
    known.chunks(FILES_PER_MESSAGE).all(|ids| connection.device.prune(ids)).then_some(())?;
    drop(known);
    connection.is_pruning_due.store(false, Ordering::Relaxed);
    drop(connection);
    std::thread::sleep(FORGETTING_TIME);
    return_free_memory();
    Some(())
}

impl Deref for Serving<'_> {
    type Target = Runner;

    fn deref(&self) -> &Runner {
        &self.0.runner
    }
}

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        self.0.pacing.end_request(&self.0.device);
    }
}
