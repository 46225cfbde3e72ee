//! Waits for a file lock without blocking a thread, so that the wait can be cancelled.

use std::fs::{File, TryLockError};
use std::io;
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The lock lasts until the file is dropped. `on_wait` runs once if someone else holds it.
pub async fn lock_when_free(file: io::Result<File>, on_wait: impl FnOnce()) -> io::Result<File> {
    let (file, mut on_wait) = (file?, Some(on_wait));
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if let Some(on_wait) = on_wait.take() => on_wait(),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL_INTERVAL).await,
            locked => return Ok(locked.map(|()| file)?),
        }
    }
}
