//! Keeps the thread awake through a brisk exchange. Waking an idle core takes longer than all else
//! that a relayed request costs, and a relay needs that twice for each.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

/// It polls only after two messages within this time, and for this long after the last.
const BRISK: Duration = Duration::from_micros(500);
/// Another program that has the core for longer than this needs it.
const CROWDED: Duration = Duration::from_millis(1);
/// A thread that polls is not woken ahead of others. It rests for this many times what it lost.
const REST: u32 = 10;

#[derive(Default)]
pub struct BusyPoll {
    last_message: Cell<Option<Instant>>,
    is_brisk: Notify,
}

impl BusyPoll {
    /// For one that is likely to get a reply.
    pub fn note_message(&self) {
        let now = Instant::now();
        if self.last_message.replace(Some(now)).is_some_and(|last| now - last < BRISK) {
            self.is_brisk.notify_one();
        }
    }

    pub async fn keep(&self) {
        loop {
            self.is_brisk.notified().await;
            while let Some(last) = self.last_message.get().filter(|last| last.elapsed() < BRISK) {
                // This also asks the kernel for events.
                tokio::task::yield_now().await;
                if self.last_message.get() == Some(last) {
                    let before = Instant::now();
                    std::thread::yield_now();
                    if before.elapsed() > CROWDED {
                        tokio::time::sleep(before.elapsed() * REST).await;
                    }
                }
            }
        }
    }
}
