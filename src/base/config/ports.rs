//! Ports of the host's loopback that stay the same for a workspace.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::sha256;
use crate::base::box_layout::PROXY_PORT;

/// Below the ports that the kernel hands out, and below those of boxgate's own doors.
const STABLE: Range<u16> = 20000..29000;
const CANDIDATES: u16 = 64;

/// The first is the one to use. The rest stand in, in a fixed order, while that one is taken.
pub fn stable_ports(workspace: &Path, owner: &str, port: u16) -> impl Iterator<Item = u16> + use<> {
    let key = [workspace.as_os_str().as_bytes(), owner.as_bytes(), &port.to_be_bytes()].join(&0);
    let hash = sha256(&key);
    let first = u16::from_be_bytes([hash[0], hash[1]]) % (STABLE.end - STABLE.start - CANDIDATES);
    (STABLE.start + first..).take(CANDIDATES.into())
}

/// In a box, the proxy and its like answer here.
pub fn is_boxgates(port: u16) -> bool {
    (PROXY_PORT..PROXY_PORT + 30).contains(&port)
}
