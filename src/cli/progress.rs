//! A progress line on the terminal, for slow commands.

use std::io::{IsTerminal, Write, stderr};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(500);
const CLEAR_LINE: &str = "\r\x1b[K";

/// The line appears after `INTERVAL`, so quick work shows none. Dropping this erases it.
pub struct Progress(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Progress {
    pub fn of(doing: &'static str) -> Self {
        Self(stderr().is_terminal().then(|| {
            let ((stop, stopped), start) = (mpsc::channel(), Instant::now());
            let show = move || {
                while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    _ = write!(stderr(), "{CLEAR_LINE}{doing}… {} s", start.elapsed().as_secs());
                }
                _ = write!(stderr(), "{CLEAR_LINE}");
            };
            (stop, std::thread::spawn(show))
        }))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
