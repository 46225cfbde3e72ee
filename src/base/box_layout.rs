//! The ports and paths that are the same in every box.

/// Every port here lies below the kernel's ephemeral range, and away from those that development
/// servers commonly use.
pub const PROXY_PORT: u16 = 29170;
pub const BROKER_PORT: u16 = 29171;
/// For the editor's MCP servers that stay outside the box. This port is for those that speak HTTP,
/// and the next one for those that speak stdio.
pub const MCP_PORT: u16 = 29180;
pub const BRIDGE_PORT: u16 = 29181;
/// Answers in place of Docker's engine.
pub const ENGINE_PORT: u16 = 29183;
/// This differs from the user's home path, so that no mount point ever lies in a directory that a
/// box can write.
pub const BOX_HOME: &str = "/home/boxgate";
/// Where the box can write besides the project.
pub const SCRATCH: [&str; 4] = ["/tmp", "/var/tmp", "/dev", BOX_HOME];
