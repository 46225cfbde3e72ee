//! The host's side of the control socket, which lies in a folder that is bound into the container.
//! A guest on the host's kernel can connect to it, and then neither the link nor the agent's stdio
//! has to pass through the engine.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use tokio::net::UnixStream;

use super::mounts::{Bind, Mounts};
use crate::guest::container_messages::{CONTROL_FOLDER, CONTROL_SOCKET, Token};
use crate::guest::descriptors;

/// Dropping this closes all other connections, and removes the socket from its folder.
pub struct ControlSocket {
    listener: UnixListener,
    folder: PathBuf,
}

/// The guest of the container that we started.
pub struct GuestConnection {
    pub socket: UnixStream,
    /// Its user, PID and mount namespaces, sent as descriptors so that we need trust no process id.
    pub namespaces: [OwnedFd; 3],
}

impl ControlSocket {
    /// Makes `folder`, whose parent must be private, and adds it to the mounts.
    pub fn open(folder: PathBuf, mounts: &mut Mounts) -> io::Result<Self> {
        fs::create_dir(&folder)?;
        // A socket's path may have only 107 bytes.
        let handle = File::open(&folder)?;
        let path = format!("/proc/self/fd/{}/{CONTROL_SOCKET}", handle.as_raw_fd());
        let listener = UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
        mounts
            .binds
            .insert(CONTROL_FOLDER.into(), Bind { source: folder.clone(), writable: false });
        Ok(Self { listener, folder })
    }

    /// Returns the connection that sent `token`, which we received through the engine from this
    /// very container. The guest connects before it sends the token there, so this does not have to
    /// wait.
    pub fn accept(self, token: Token) -> Option<GuestConnection> {
        self.listener.incoming().map_while(Result::ok).find_map(|socket| {
            socket.set_nonblocking(true).ok()?;
            let mut shown = Token::default();
            let namespaces = descriptors::receive(&socket, &mut shown).ok()?;
            let socket = UnixStream::from_std(socket).ok().filter(|_| shown == token)?;
            Some(GuestConnection { socket, namespaces })
        })
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        _ = fs::remove_file(self.folder.join(CONTROL_SOCKET));
    }
}
