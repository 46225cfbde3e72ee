//! Process 1 of a box. It finishes the mounts, gives up its privileges, starts the agent, and
//! serves the link. When it exits, the kernel ends every other process of the box.

mod bridge;
mod caches;
mod children;
mod container;
#[path = "../container_messages.rs"]
mod container_messages;
mod control_socket;
mod covers;
#[path = "../descriptors.rs"]
mod descriptors;
mod files;
mod late_covers;
#[path = "../link.rs"]
mod link;
#[path = "../messages.rs"]
mod messages;
mod mount_check;
mod mounter;
mod ports;
mod privileges;
mod runs;
#[path = "../seccomp.rs"]
mod seccomp;
mod service_relay;
mod serving;
mod view;

use std::io;
use std::os::fd::FromRawFd;

use messages::{RelayMode, Setup, SetupOutcome};
use serving::exit_after;
use tokio::io::Interest;
use tokio::net::UnixStream;

fn main() -> io::Result<()> {
    match &std::env::args().collect::<Vec<_>>()[..] {
        [_, mode, port, first_line] if mode == messages::BRIDGE => {
            return bridge::run(port, first_line);
        }
        [_, mode, user, mounts] if mode == messages::COVER => {
            return late_covers::run(user, mounts);
        }
        [_, mode, ports @ ..]
            if [RelayMode::INSIDE, RelayMode::OUTSIDE, RelayMode::REACH].contains(&&**mode) =>
        {
            return exit_after(service_relay::run(mode, ports));
        }
        [_, mode] if mode == container_messages::CONTAINER_INIT => {
            return exit_after(container::serve());
        }
        [_, mode] if mode == container_messages::OPEN_CACHE => return container::open_cache(),
        [_, mode] if mode == container_messages::MOUNT_FROM_HOST => return mounter::run_on_host(),
        [_, mode] if mode == container_messages::MOUNT_FROM_SIDECAR => {
            return mounter::run_in_sidecar();
        }
        [_, _, mode] if mode == messages::VIEW_IS_BOUND => {
            return serve_bound_view(inherited_link()?);
        }
        _ => {}
    }
    exit_after(serve(inherited_link()?))
}

/// The view knows the thread that echoes by the host's id for it. The host knows that id only for
/// the main thread, so everything else moves to a second one.
fn serve_bound_view(link: std::os::unix::net::UnixStream) -> io::Result<()> {
    let [server] = descriptors::receive(&link, &mut [0])?;
    privileges::drop_all()?;
    std::thread::Builder::new().spawn(move || {
        if let Err(error) = exit_after(serve(link)) {
            eprintln!("boxgate: {error}");
        }
        std::process::exit(1)
    })?;
    view::replay_events(&server.into());
    Ok(())
}

async fn serve(link: std::os::unix::net::UnixStream) -> io::Result<i32> {
    let mut socket = UnixStream::from_std(link)?;
    let setup: Setup = link::receive(&mut socket, link::MAX_FRAME).await?;

    let may_mount = privileges::enter_own_mount_namespace();
    let lacks_view =
        !setup.filtered.is_empty() && view::mount(&socket, &setup.filtered).await.is_err();
    if lacks_view || !may_mount && !setup.trees.is_empty() {
        link::send(&mut socket, &SetupOutcome::MayNotMount).await?;
        return Ok(1);
    }
    let mut listeners = furnish(&setup);
    let ceded = listeners.as_mut().ok().and_then(|all| ports::take(all, setup.direct_port?));
    if let Some(listener) = ceded {
        link::send(&mut socket, &SetupOutcome::ListenerFollows).await?;
        socket
            .async_io(Interest::WRITABLE, || descriptors::send(&socket, &[0], &[&listener]))
            .await?;
    }
    serving::serve(socket, &setup, listeners).await
}

/// Takes the descriptor that the first argument names, and closes whatever else came from outside.
fn inherited_link() -> io::Result<std::os::unix::net::UnixStream> {
    let number = std::env::args()
        .nth(1)
        .and_then(|number| number.parse::<u32>().ok())
        .filter(|number| *number > 2);
    let number = number.ok_or_else(|| io::Error::other("only boxgate starts this program"))?;
    for (first, last) in [(3, number - 1), (number + 1, u32::MAX)] {
        // SAFETY: nothing in this process owns a descriptor yet.
        if first <= last && unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } != 0 {
            return Err(io::Error::other("boxgate needs Linux 5.9 or later"));
        }
    }
    // SAFETY: the host passes the link on this descriptor, and nothing else here claims it.
    let socket = unsafe { std::os::unix::net::UnixStream::from_raw_fd(number.cast_signed()) };
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn furnish(setup: &Setup) -> io::Result<Vec<ports::Listener>> {
    setup.identities.iter().try_for_each(covers::verify)?;
    covers::apply(&setup.trees)?;
    let unseeded: Vec<_> = setup.caches.iter().filter(|c| caches::overlay(c).is_err()).collect();
    let listeners = ports::listen(setup);
    setup.max_processes.map(privileges::limit_processes).transpose()?;
    privileges::drop_all()?;
    serving::prepare_home(setup, unseeded);
    Ok(listeners)
}
