//! Runs outside a container, in which nothing may mount, and enters it to mount the filtered view.
//! It is gone before anything untrusted starts there.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{DumpableBehavior, WaitOptions, set_dumpable_behavior};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::container_messages::{CONTROL_FOLDER, MountOutcome, MountRequest};
use crate::{container, descriptors, view};

/// Runs as a child of the host, with the socket to the host as stdin.
pub fn run_on_host() -> io::Result<()> {
    run(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Runs in a container of its own, and reaches the host through a control socket.
pub fn run_in_sidecar() -> io::Result<()> {
    let (socket, token) = container::connect_to_host()?;
    io::stdout().write_all(&token).and_then(|()| io::stdout().flush())?;
    run(socket)
}

fn run(host: UnixStream) -> io::Result<()> {
    let [user, processes, mounts, server] = descriptors::receive(&host, &mut [0])?;
    let request: MountRequest = serde_json::from_reader(&host)?;
    let outcome = match mount_inside([user, processes, mounts].map(File::from)) {
        Ok(None) => return Ok(()),
        Err(error) => MountOutcome::Forbidden(error.to_string()),
        Ok(Some(fuse)) => view::send_device(&server.into(), fuse, request.replay_thread)
            .and_then(|()| view::move_trees_into_place(CONTROL_FOLDER, &request.roots))
            .map_or_else(|error| MountOutcome::Failed(error.to_string()), |()| MountOutcome::Done),
    };
    Ok(serde_json::to_writer(&host, &outcome)?)
}

/// Forks. The child mounts the view and returns the device; the parent waits and returns `None`.
fn mount_inside([user, processes, mounts]: [File; 3]) -> io::Result<Option<OwnedFd>> {
    let enter = |namespace: &File, kind| move_into_link_name_space(namespace.as_fd(), Some(kind));
    // A container that shared our mount namespace would make us mount on the host.
    if is_ours(&mounts, "mnt")? {
        return Err(io::Error::other("the container has no mounts of its own"));
    }
    // Entering a user namespace grants all its capabilities. Re-entering our own would fail.
    if !is_ours(&user, "user")? {
        enter(&user, LinkNameSpaceType::User)?;
    }
    // The container's processes must not be able to trace us or read our descriptors.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // FUSE reports each caller by its id in the mounter's PID namespace, and the replay thread
    // knows only its id in the container's. Entering a PID namespace moves only later children,
    // hence the fork.
    enter(&processes, LinkNameSpaceType::ProcessID)?;
    // SAFETY: this process has one thread.
    match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => {}
        _ => return Ok(rustix::process::wait(WaitOptions::empty()).map(|_| None)?),
    }
    // The container has no such device, so it is opened before we enter the container's mounts.
    let fuse = view::open_device("/dev/fuse")?;
    enter(&mounts, LinkNameSpaceType::Mount)?;
    // Whatever the engine's defaults are, no mount may spread to the host.
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    view::mount_at(CONTROL_FOLDER, &fuse).map(|()| Some(fuse))
}

fn is_ours(namespace: &File, kind: &str) -> io::Result<bool> {
    let identity = |file: &File| file.metadata().map(|it| (it.dev(), it.ino()));
    Ok(identity(namespace)? == identity(&container::own_namespace(kind)?)?)
}
