//! A container's direct way to the host, which exists only if both have one kernel.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::container_messages::{CONTROL_FOLDER, CONTROL_SOCKET, Token};
use crate::descriptors;

/// Shows a fresh token, and hands over our namespaces. The host must hear the same token on stdout.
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
