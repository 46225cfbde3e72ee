//! The extra messages and paths of a box that is a container. The handshake runs over the
//! container's stdin and stdout, after the engine has made the mounts.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::messages::Setup;

/// As the guest's one argument, this makes it a container's first process.
pub const CONTAINER_INIT: &str = "contained";
/// In this mode the guest lets every user write the cache volume, which Docker gives to root.
pub const OPEN_CACHE: &str = "open-cache";
/// In these modes the guest mounts the filtered view into a container from outside: as a child of
/// the host, or from a second container.
pub const MOUNT_FROM_HOST: &str = "mount-from-host";
pub const MOUNT_FROM_SIDECAR: &str = "mount-from-beside";
/// The folder that holds the host's control socket until the handshake is over.
pub const CONTROL_FOLDER: &str = "/run/boxgate/hatch";
pub const CONTROL_SOCKET: &str = "socket";
pub const CACHE_VOLUME: &str = "/run/boxgate/caches";
/// Holds a second mount of each tree, on which the pins are mounted. The engine masks this folder.
pub const HIDDEN_PINS: &str = "/run/boxgate/pins";

/// A random value that proves which client of the control socket is the container's guest.
pub type Token = [u8; 16];

/// The guest's first message, sent before any untrusted code runs.
#[derive(Debug, Serialize, Deserialize)]
pub struct ContainerReport {
    /// The boot id. It equals the host's if both share one kernel, and with it the inode numbers.
    pub boot: String,
    pub kernel: String,
    /// What the container's cgroups say, whatever the engine claims.
    pub memory_bytes: Option<u64>,
    pub processes: Option<u64>,
    pub may_write_cache: bool,
    /// The token that the guest sent over the control socket, if it could connect.
    pub token: Option<Token>,
}

/// The host's answer to the `ContainerReport`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StartRequest {
    pub setup: Setup,
    /// The paths that the engine was told to mount, and whether each is writable.
    pub mounts: Vec<(OsString, bool)>,
    /// A folder that the host's user has just made, and the box must be able to enter.
    pub home: OsString,
    /// Directories that must be impossible to rename.
    pub pins: Vec<OsString>,
    /// If set, the view's socket (if any) and the agent's pipes arrive over the control socket,
    /// which then becomes the link. Otherwise stdin and stdout are the link, and the agent's stdio
    /// travels over it.
    pub uses_control_socket: bool,
}

/// Sent to the mounter, after the container's namespaces and the view's socket.
#[derive(Debug, Serialize, Deserialize)]
pub struct MountRequest {
    pub roots: Vec<OsString>,
    /// The id of the guest's thread that replays the host's file events.
    pub replay_thread: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum MountOutcome {
    Done,
    /// The system does not let the mounter enter the container, or mount in it.
    Forbidden(String),
    Failed(String),
}

/// Identifies the running kernel until it reboots. Empty where the system has no such id.
pub fn boot_id() -> String {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.unwrap_or_default().trim().to_owned()
}
