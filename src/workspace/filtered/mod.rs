//! The filtered view: a FUSE file system that asks the rules at every step.
//!
//! The guest mounts it in the box's own namespaces and hands the device to the threads here, so the
//! host has no mount. Where the guest may not, `sandbox/host_mount.rs` gets the device instead.
//!
//! From the top down: `fuse` decodes each request, `server` runs it under the right lock, and a
//! handler in `requests` answers it. The handlers work on `state`, which joins five owners:
//! `inodes`, `policy`, `stand_ins`, `open_files` and `feed`.

mod disk;
mod feed;
mod fuse;
mod inodes;
mod open_files;
mod outcome;
mod policy;
mod requests;
mod server;
mod stand_ins;
mod state;

#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use server::{Live, Shared, WithheldPaths};
use tokio::sync::mpsc::UnboundedSender;

use super::{Observer, View, ViewKind, Viewer};
use crate::base::error::{Context, Result};

const DEVICE: &str = "/dev/fuse";

/// Messages for the user, in plain text.
type Notices = UnboundedSender<String>;

pub fn check_device() -> Result<()> {
    let opened = std::fs::File::options().read(true).write(true).open(DEVICE);
    opened.map(drop).map_err(|error| {
        let remedy = "load the `fuse` module and give the device mode 0666";
        ViewKind::refusal(format_args!("cannot open {DEVICE}: {error}"), remedy)
    })
}

/// Starts the survey and the server. The server lasts until the box ends, or until the descriptors
/// that this returns are dropped unsent. `user` holds the user's ids in the namespace that mounts
/// the view. `record` stores a change of what stays hidden. `observer` is for a box that can write.
pub fn serve(
    view: &View,
    viewer: Viewer,
    user: (u32, u32),
    notices: Notices,
    observer: Option<Arc<dyn Observer>>,
    record: impl Fn(&WithheldPaths, &WithheldPaths) -> Result<()> + Send + 'static,
) -> Result<Vec<OwnedFd>> {
    let start = || -> io::Result<_> {
        let device = rustix::fs::open(DEVICE, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let (ours, guests) = UnixStream::pair()?;
        let shared = Shared::new(view, viewer, notices, observer, Box::new(record), ours)?;
        shared.start(user)?;
        _ = view.server.set(Box::new(Live::new(shared)));
        Ok(vec![device, guests.into()])
    };
    start().context("cannot start the filtered view")
}

/// Sends the guest what `serve` returned, if anything.
pub async fn hand_over(link: &tokio::net::UnixStream, descriptors: Vec<OwnedFd>) -> io::Result<()> {
    if descriptors.is_empty() {
        return Ok(());
    }
    let send = || crate::guest::descriptors::send(link, &[0], &descriptors);
    link.async_io(tokio::io::Interest::WRITABLE, send).await
}
