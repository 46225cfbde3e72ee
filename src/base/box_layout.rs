//! The ports and paths that are the same in every box.

/// Every port here lies below the kernel's ephemeral range, and away from those that development
/// servers commonly use.
pub const PROXY_PORT: u16 = 29170;
pub const BROKER_PORT: u16 = 29171;
/// For the editor's MCP servers that stay outside the box. This port is for those that speak HTTP,
/// and the next one for those that speak stdio.
pub const MCP_PORT: u16 = 29180;
pub const BRIDGE_PORT: u16 = 29181;
/// The proxy for git alone, on which boxgate reads every request.
pub const GIT_PROXY_PORT: u16 = 29176;
/// For the guest, when it stands in for git's ssh.
pub const GIT_SSH_PORT: u16 = 29177;
/// Answers in place of Docker's engine.
pub const ENGINE_PORT: u16 = 29183;
/// This differs from the user's home path, so that no mount point ever lies in a directory that a
/// box can write.
pub const BOX_HOME: &str = "/home/boxgate";
/// Where the box can write besides the project.
pub const SCRATCH: [&str; 4] = ["/tmp", "/var/tmp", "/dev", BOX_HOME];
/// The files from which programs read the system's certificate authorities.
pub const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/certs/ca-bundle.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// Where a JDK keeps its authorities, below its home, and where distributions have their JDKs link to.
pub const JDK_TRUST_STORES: [&str; 3] =
    ["lib/security/cacerts", "lib/security/jssecacerts", "jre/lib/security/cacerts"];
pub const SYSTEM_JAVA_STORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"];
