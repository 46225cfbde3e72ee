//! Turns a view of the workspace and an occupant into a running box, and runs commands in it.

mod arrivals;
mod backend;
mod bubblewrap;
mod caches;
mod certificates;
mod compose;
mod container;
pub mod engine;
mod files;
mod git_settings;
mod hints;
mod host_mount;
pub mod images;
mod instructions;
mod jj_settings;
mod late_covers;
pub mod leftovers;
mod limits;
#[cfg(any(test, fuzzing))]
pub mod link_oracle;
mod live_output;
mod plan;
mod program;
mod relocation;
mod runner;
mod running;
mod seatbelt;
mod service_names;
mod system;
mod toolchains;

pub use arrivals::Arrival;
pub use backend::{CANDIDATES, Chooser, Chosen, Maker, Scrutiny, boundary};
pub use bubblewrap::GUEST;
pub use compose::{Composition, Ingredients};
pub use container::Containers;
pub use files::FileError;
pub use host_mount::fusermount;
pub use limits::{Strikes, finish_cgroup_removals};
pub use live_output::{LiveOutput, keep_end, whole_characters};
pub use plan::Plan;
pub use program::users_program;
pub use relocation::Relocation;
pub use runner::{Command, Control, Event, Outcome, Runner};
pub use running::{AgentPipes, Running};

/// Below the range that the kernel hands out, and away from what servers like to use.
pub const PROXY_PORT: u16 = 29170;
pub const BROKER_PORT: u16 = 29171;
/// The editor's MCP servers that stay outside: those that speak HTTP, and stdio ones.
pub const MCP_PORT: u16 = 29180;
pub const BRIDGE_PORT: u16 = 29181;
/// A proxy for npm alone, where the user has a token for a registry.
pub const NPM_PORT: u16 = 29182;
/// Apart from the user's, so that no mount point ever lies in a directory that a box can write.
pub const BOX_HOME: &str = "/home/boxgate";
/// Where the box can write besides its trees.
pub const SCRATCH: [&str; 4] = ["/tmp", "/var/tmp", "/dev", BOX_HOME];
