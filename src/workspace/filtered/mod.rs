//! The filtered view: a FUSE file system that asks the rules at every step.
//!
//! The guest mounts it in the box's own namespaces and hands the device to the threads here, so the
//! host has no mount. Where the guest may not, `sandbox/host_mount.rs` gets the device instead.

mod admission;
mod backlog;
mod changes;
mod disk;
mod drafts;
mod echoes;
mod files;
mod git_config;
mod handles;
mod held;
mod judging;
mod kernel;
mod live;
mod locks;
mod mappings;
mod moves;
mod names;
mod nodes;
mod pages;
mod pins;
mod recording;
mod replies;
mod requests;
mod review;
mod stand_ins;
mod state;
mod surveys;
mod threads;
mod waiting;
mod worktrees;

#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use surveys::{Surveys, WithheldPaths};
use tokio::sync::mpsc::UnboundedSender;

use super::{Observer, View, ViewKind, Viewer};
use crate::base::error::{Context, Result};

const DEVICE: &str = "/dev/fuse";

pub fn check_device() -> Result<()> {
    let opened = std::fs::File::options().read(true).write(true).open(DEVICE);
    opened.map(drop).map_err(|error| {
        let remedy = "load the `fuse` module and give the device mode 0666";
        ViewKind::refusal(format_args!("cannot open {DEVICE}: {error}"), remedy)
    })
}

/// Starts the survey and the server, which lasts until the box ends or never gets the descriptors
/// that this returns. `user` is who the user is for whoever mounts the view. `record` stores a
/// change of what stays hidden. `notices` are for the user, in plain text. `observer` is for a
/// box that can write.
pub fn serve(
    view: &View,
    viewer: Viewer,
    user: (u32, u32),
    notices: UnboundedSender<String>,
    observer: Option<Arc<dyn Observer>>,
    record: impl Fn(&WithheldPaths, &WithheldPaths) -> Result<()> + Send + 'static,
) -> Result<Vec<OwnedFd>> {
    let start = || -> io::Result<_> {
        let device = rustix::fs::open(DEVICE, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let (ours, guests) = UnixStream::pair()?;
        let git = viewer.git.clone();
        let held = viewer.directories.held(view.workspace()).join(uuid::Uuid::now_v7().to_string());
        let surveys = Surveys::begin(view, viewer, Box::new(record))?;
        let mut state = state::State::new(view, surveys, git, user, notices, held, ours)?;
        state.observer = observer;
        let live = threads::start(state)?;
        _ = view.server.set(Box::new(live));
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
