//! What a server thread does between two requests.
//!
//! Waking a sleeping thread costs more than most requests do. So while requests follow each other
//! closely, one thread polls for the next, and the others nap where the kernel does not wake them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use super::device::Device;

const POLL_WINDOW: Duration = Duration::from_micros(100);
/// Also the longest that a request waits behind a slow one, before another thread takes it.
const NAP: Duration = Duration::from_millis(1);
/// After this many polls in vain, the box is busy with other work or needs the core itself. Only
/// one request in `RETRY_EVERY` is then followed by a poll.
const MAX_MISSES: u32 = 8;
const RETRY_EVERY: u64 = 32;

pub struct Pacing {
    /// The threads that poll, or that sleep until the kernel has a request.
    listeners: AtomicUsize,
    requests: AtomicU64,
    misses: AtomicU32,
}

impl Pacing {
    pub fn new(threads: usize) -> Self {
        Self { listeners: threads.into(), requests: 0.into(), misses: 0.into() }
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    /// Returns the request's number.
    pub fn begin_request(&self) -> u64 {
        self.listeners.fetch_sub(1, Relaxed);
        self.requests.fetch_add(1, Relaxed)
    }

    /// Returns when this thread should read the device.
    pub fn end_request(&self, device: &Device) {
        let is_polling_worth_it = || self.misses.load(Relaxed) < MAX_MISSES;
        loop {
            let before = self.requests();
            if self.listeners.compare_exchange(0, 1, Relaxed, Relaxed).is_ok() {
                if is_polling_worth_it() || before.is_multiple_of(RETRY_EVERY) {
                    self.poll(device);
                }
                return;
            }
            std::thread::sleep(NAP);
            if self.requests() == before {
                self.listeners.fetch_add(1, Relaxed);
                return;
            }
        }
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
