//! How one attempt at a request ends.

use std::io;
use std::path::PathBuf;

use rustix::io::Errno;

use super::disk;
use super::feed::Ticket;
use super::stand_ins::GitQuery;

pub type Outcome<T> = Result<T, Halt>;

/// Why a request has no answer. After any halt but `Refused` the request runs again from its start,
/// so a handler must halt before it has any effect that cannot be repeated.
pub enum Halt {
    Refused(Errno),
    /// The request waits for a file lock or for the user's answer. A signal can interrupt it.
    Blocked,
    /// The request waits for a moment, as for a draft to settle.
    Soon,
    /// The request waits until the guest's replay has corrected the kernel's cache.
    Replay(Ticket),
    /// Another thread has the mutation lock, and this thread must not wait for it.
    Busy,
    /// The host changed what the request had checked, while the state lock was released.
    Outdated,
    Needs(SlowWork),
}

/// Work that must not run under the state lock.
pub enum SlowWork {
    Survey,
    /// A survey that accounts for all hard links of the file at this path.
    Vet(PathBuf),
    Git(GitQuery),
    /// Creates this `info` folder of a git directory, for the notes about hidden files.
    CreateInfo(PathBuf),
    /// Brings a fork's borrowed files up to date.
    Borrowed(Box<dyn FnOnce() -> io::Result<()> + Send>),
}

impl From<Errno> for Halt {
    fn from(errno: Errno) -> Self {
        Self::Refused(errno)
    }
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Refused(disk::errno(error))
    }
}

/// Lets a handler recover from a refusal, while `?` passes every other halt on.
pub fn catch_refusal<T>(outcome: Outcome<T>) -> Outcome<Result<T, Errno>> {
    match outcome {
        Err(Halt::Refused(errno)) => Ok(Err(errno)),
        other => other.map(Ok),
    }
}
