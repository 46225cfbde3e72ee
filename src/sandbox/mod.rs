//! Turns a plan into a running box, and runs commands in it.

pub mod apparmor;
mod backend;
mod bubblewrap;
mod connections;
pub mod container;
pub mod engine;
mod hints;
mod host_mount;
pub mod images;
mod late_covers;
pub mod leftovers;
mod limits;
mod lock;
mod native;
mod plan;
mod relocation;
mod runner;
mod running;
mod seatbelt;
mod stderr;

pub use backend::{Backend, CANDIDATES, Chooser, Chosen, ProbeDepth, boundary};
pub use bubblewrap::{GUEST, mount_cached_guest};
pub use connections::BoxConnection;
pub use container::Containers;
pub use host_mount::fusermount;
pub use limits::{LimitHits, finish_cgroup_removals};
pub use lock::lock_when_free;
pub use plan::{Mount, Plan};
pub use relocation::Relocation;
pub use runner::{Command, Event, FileError, Outcome, Runner};
pub use running::{AgentPipes, Running};
#[cfg(any(test, fuzzing))]
pub use {
    connections::carry,
    limits::{Limits, WantedLimits},
};

pub use crate::guest::messages::Control;

/// The limit on a control message from the guest, which the host does not trust.
const MAX_MESSAGE_BYTES: usize = 16 << 10;
