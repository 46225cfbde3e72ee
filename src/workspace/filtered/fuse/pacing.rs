//! What a server thread does between two requests.
//!
//! Waking a sleeping thread costs more than most requests do. So while one thread of the box sends
//! request after request, one server polls for the next, and the others nap where the kernel does not
//! wake them. A box with several busy threads has better uses for the core.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use super::device::Device;

/// How many requests in a row must come from one thread.
const MIN_STREAK: u32 = 32;
const POLL_WINDOW: Duration = Duration::from_micros(100);
/// Also the longest that a request waits behind a slow one, before another thread takes it.
const NAP: Duration = Duration::from_millis(1);
/// After this many polls in vain, the box is busy with other work or needs the core itself. Only
/// one request in `RETRY_EVERY` is then followed by a poll.
const MAX_MISSES: u32 = 8;
const RETRY_EVERY: u64 = 32;

#[derive(Default)]
pub struct Pacing {
    /// The threads that poll, or that sleep until the kernel has a request.
    listeners: AtomicUsize,
    requests: AtomicU64,
    misses: AtomicU32,
    last_caller: AtomicU32,
    streak: AtomicU32,
}

impl Pacing {
    pub fn new(threads: usize) -> Self {
        Self { listeners: threads.into(), ..Self::default() }
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    /// Returns the request's number. `caller` is zero for the kernel's own requests.
    pub fn begin_request(&self, caller: u32) -> u64 {
        if caller != 0 {
            let is_same = self.last_caller.swap(caller, Relaxed) == caller;
            let streak = if is_same { self.streak.load(Relaxed).saturating_add(1) } else { 0 };
            self.streak.store(streak, Relaxed);
        }
        self.listeners.fetch_sub(1, Relaxed);
        self.requests.fetch_add(1, Relaxed)
    }

    /// Returns when this thread should read the device.
    pub fn end_request(&self, device: &Device) {
        if self.is_worth_polling()
            && self.listeners.compare_exchange(0, 1, Relaxed, Relaxed).is_ok()
        {
            return self.poll(device);
        }
        // The thread that polls keeps the work, since its core has the tables in its cache.
        let mut before = None;
        while self.is_worth_polling() && before.replace(self.requests()) != before {
            std::thread::sleep(NAP);
        }
        self.listeners.fetch_add(1, Relaxed);
    }

    fn is_worth_polling(&self) -> bool {
        self.streak.load(Relaxed) >= MIN_STREAK
            && (self.misses.load(Relaxed) < MAX_MISSES
                || self.requests().is_multiple_of(RETRY_EVERY))
    }

    fn poll(&self, device: &Device) {
        let start = Instant::now();
        while !device.has_request() {
            if start.elapsed() > POLL_WINDOW {
                self.misses.fetch_add(1, Relaxed);
                return;
            }
        }
        self.misses.store(0, Relaxed);
    }
}
