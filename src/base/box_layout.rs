//! The ports and paths that are the same in every box.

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
