//! The guest's side of the control socket: a container's direct connection to the host, which works
//! only if both share one kernel.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::container_messages::{CONTROL_FOLDER, CONTROL_SOCKET, Token};
use crate::descriptors;

/// Sends a fresh token and our namespaces. The host trusts this connection only once the same token
/// arrives on the container's stdout.
pub fn connect() -> io::Result<(UnixStream, Token)> {
    let socket = UnixStream::connect(Path::new(CONTROL_FOLDER).join(CONTROL_SOCKET))?;
    let mut token = Token::default();
    io::Read::read_exact(&mut File::open("/dev/urandom")?, &mut token)?;
    let [user, processes, mounts] = ["user", "pid", "mnt"].map(own_namespace);
    descriptors::send(&socket, &token, &[user?, processes?, mounts?])?;
    Ok((socket, token))
}

pub fn own_namespace(kind: &str) -> io::Result<File> {
    File::open(Path::new("/proc/self/ns").join(kind))
}
