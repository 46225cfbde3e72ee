//! Keeps the thread awake while messages follow each other quickly. Waking an idle core takes
//! longer than all else that a relayed request costs, and would happen twice for each.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

/// Polling starts after two messages within this time, and goes on for this long after the last.
const POLL_WINDOW: Duration = Duration::from_micros(500);
/// If a yield takes longer than this, another program needs the core, and polling pauses.
const CONTENDED_YIELD: Duration = Duration::from_millis(1);
/// The pause is this many times as long as that yield. The kernel runs a thread that wakes from
/// sleep ahead of others, and one that polls loses that advantage.
const PAUSE_FACTOR: u32 = 10;

#[derive(Default)]
pub struct BusyPoll {
    last_message: Cell<Option<Instant>>,
    should_poll: Notify,
}

impl BusyPoll {
    /// Call this for each message that is likely to get a reply.
    pub fn note_message(&self) {
        let now = Instant::now();
        if self.last_message.replace(Some(now)).is_some_and(|last| now - last < POLL_WINDOW) {
            self.should_poll.notify_one();
        }
    }

    pub async fn run(&self) {
        loop {
            self.should_poll.notified().await;
            while let Some(last) =
                self.last_message.get().filter(|last| last.elapsed() < POLL_WINDOW)
            {
                // This also asks the kernel for events.
                tokio::task::yield_now().await;
                if self.last_message.get() == Some(last) {
                    let before = Instant::now();
                    std::thread::yield_now();
                    if before.elapsed() > CONTENDED_YIELD {
                        tokio::time::sleep(before.elapsed() * PAUSE_FACTOR).await;
                    }
                }
            }
        }
    }
}
