//! What host and guest say besides, where the box is a container. They greet on the container's
//! stdin and stdout, and the engine has made the mounts.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::messages::Setup;

/// As the guest's one argument, this makes it a container's first process.
pub const CONTAINER_INIT: &str = "contained";
/// As its one argument, this lets every user write the cache volume. Docker gives a new one to root.
pub const OPEN_CACHE: &str = "open-cache";
/// As its one argument, these make it mount the filtered view in a container: as the host's child,
/// or from another container.
pub const MOUNT_FROM_HOST: &str = "mount-from-host";
pub const MOUNT_FROM_SIDECAR: &str = "mount-from-beside";
/// A folder with a socket of the host's, until the greeting is over.
pub const CONTROL_FOLDER: &str = "/run/boxgate/hatch";
pub const CONTROL_SOCKET: &str = "socket";
pub const CACHE_VOLUME: &str = "/run/boxgate/caches";
/// Holds a second mount of each tree, with the pins on it. The engine hides it.
pub const HIDDEN_PINS: &str = "/run/boxgate/pins";

/// Random. It tells which visitor of the hatch is the container's guest.
pub type Token = [u8; 16];

/// The guest's first message, sent before any untrusted code runs.
#[derive(Debug, Serialize, Deserialize)]
pub struct ContainerReport {
    /// Equal to the host's if both have one kernel, and so the same inode numbers.
    pub boot: String,
    pub kernel: String,
    /// What the container's cgroups say, whatever the engine claims.
    pub memory_bytes: Option<u64>,
    pub processes: Option<u64>,
    pub may_write_cache: bool,
    /// What it has shown at the hatch, if it got there.
    pub token: Option<Token>,
}

/// The host's answer.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StartRequest {
    pub setup: Setup,
    /// What the engine was told to mount, and whether it takes writes.
    pub mounts: Vec<(OsString, bool)>,
    /// A folder that the host's user has just made, and the box must be able to enter.
    pub home: OsString,
    /// Directories that must be impossible to rename.
    pub pins: Vec<OsString>,
    /// Then the hatch brings the view's socket, if any, and the agent's pipes, and becomes the link.
    /// Otherwise stdin and stdout are the link, and the agent's stdio crosses it.
    pub uses_control_socket: bool,
}

/// For the mounter. The container's namespaces and the view's socket come before it.
#[derive(Debug, Serialize, Deserialize)]
pub struct MountRequest {
    pub roots: Vec<OsString>,
    /// The id of the guest's thread that echoes the host's changes.
    pub replay_thread: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum MountOutcome {
    Done,
    /// This system lets the mounter neither enter nor mount.
    Forbidden(String),
    Failed(String),
}

/// Tells one run of a kernel from every other.
pub fn boot_id() -> String {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.unwrap_or_default().trim().to_owned()
}
