//! stderr, written by a thread of its own. An editor that never reads it must not stall the relay.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use tracing::Level;

/// Writes are at most 8 KiB each, so this bounds the memory. Output is dropped while the queue is
/// full.
const QUEUE: usize = 512;

enum Entry {
    Text(Vec<u8>),
    Flushed(mpsc::Sender<()>),
}

static WRITER: OnceLock<SyncSender<Entry>> = OnceLock::new();

pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        _ = WRITER.get_or_init(start_writer).try_send(Entry::Text(text.to_vec()));
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn start_writer() -> SyncSender<Entry> {
    let (sender, entries) = mpsc::sync_channel(QUEUE);
    std::thread::spawn(move || {
        for entry in entries {
            match entry {
                Entry::Text(text) => _ = io::stderr().write_all(&text),
                Entry::Flushed(done) => _ = done.send(()),
            }
        }
    });
    sender
}

/// `BOXGATE_LOG` sets the level. No level logs a message's contents.
pub fn start() {
    let level = std::env::var("BOXGATE_LOG").ok().and_then(|level| level.parse().ok());
    tracing_subscriber::fmt()
        .with_writer(|| Stderr)
        .with_max_level(level.unwrap_or(Level::INFO))
        .without_time()
        .with_target(false)
        .init();
}

/// Writes one line for the user, with boxgate's name in front.
pub fn note(text: impl std::fmt::Display) {
    _ = writeln!(Stderr, "boxgate: {text}");
}

/// Waits up to a second for everything that is queued to be written.
pub fn drain() {
    let (done, flushed) = mpsc::channel();
    if WRITER.get().is_some_and(|writer| writer.try_send(Entry::Flushed(done)).is_ok()) {
        _ = flushed.recv_timeout(Duration::from_secs(1));
    }
}
