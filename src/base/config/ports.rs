//! Ports of the host's loopback that stay the same for a workspace.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::sha256;
use crate::base::box_layout::PROXY_PORT;

/// This lies below the kernel's ephemeral range, and below the ports in `box_layout`.
const STABLE: Range<u16> = 20000..29000;
const CANDIDATES: u16 = 64;

/// The host's ports to try, in order. The list depends only on the arguments, so the first free one
/// is usually the same from run to run.
pub fn stable_ports(workspace: &Path, owner: &str, port: u16) -> impl Iterator<Item = u16> + use<> {
    let key = [workspace.as_os_str().as_bytes(), owner.as_bytes(), &port.to_be_bytes()].join(&0);
    let hash = sha256(&key);
    let first = u16::from_be_bytes([hash[0], hash[1]]) % (STABLE.end - STABLE.start - CANDIDATES);
    (STABLE.start + first..).take(CANDIDATES.into())
}

/// Whether boxgate reserves this port in every box, for the proxy, the key broker and the like.
pub fn is_reserved_port(port: u16) -> bool {
    (PROXY_PORT..PROXY_PORT + 30).contains(&port)
}
