//! The privileged start of a box, in the order in which it runs. No untrusted code exists in the
//! box until `apply` has returned. `serve` is the start under bubblewrap; a container's is in
//! `container.rs`, and calls `apply` too.

use std::io;
use std::os::fd::{AsFd, FromRawFd};
use std::os::unix::net::UnixStream;

use tokio::io::{AsyncReadExt, Interest};

use crate::messages::{Setup, SetupError, SetupOutcome};
use crate::redirect::{self, Redirector};
use crate::{covers, descriptors, link, overlays, ports, privileges, serving, view};

/// Takes the link's descriptor, and closes every other one above stderr. A descriptor gives access
/// whatever the mounts hide, and the editor may have left some open for boxgate.
pub fn inherited_link(number: &str) -> io::Result<UnixStream> {
    let number = number.parse::<u32>().ok().filter(|number| *number > 2);
    let number = number.ok_or_else(|| io::Error::other("only boxgate starts this program"))?;
    for (first, last) in [(3, number - 1), (number + 1, u32::MAX)] {
        // SAFETY: nothing in this process owns a descriptor yet.
        if first <= last && unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } != 0 {
            return Err(io::Error::other("boxgate needs Linux 5.9 or later"));
        }
    }
    // SAFETY: the host passes the link on this descriptor, and nothing else here claims it.
    let socket = unsafe { UnixStream::from_raw_fd(number.cast_signed()) };
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

pub async fn serve(link: UnixStream) -> io::Result<i32> {
    let mut socket = tokio::net::UnixStream::from_std(link)?;
    let mut setup: Setup = link::receive(&mut socket, link::MAX_FRAME).await?;

    // Mounting takes CAP_SYS_ADMIN in the user namespace that owns the mount namespace.
    let may_mount = privileges::enter_own_mount_namespace();
    // The view comes before the covers, because a later mount hides an earlier one.
    let lacks_view =
        !setup.filtered.is_empty() && view::mount(&socket, &setup.filtered).await.is_err();
    let has_mounts = !setup.trees.is_empty() || setup.mounts_caches && !setup.caches.is_empty();
    if lacks_view || !may_mount && has_mounts {
        link::send(&mut socket, &SetupOutcome::MayNotMount).await?;
        return Ok(1);
    }
    let mut listeners = apply(&setup);
    // A socket stays in the network namespace that made it, so the host can accept on this one.
    let direct = listeners.as_mut().ok().and_then(|all| ports::take(all, setup.proxy_port?));
    let lookups = redirect::resolver_socket()?;
    if let Some(listener) = direct {
        link::send(&mut socket, &SetupOutcome::ListenerFollows).await?;
        let send = || descriptors::send(&socket, &[0], &[listener.as_fd(), lookups.as_fd()]);
        socket.async_io(Interest::WRITABLE, send).await?;
        socket.read_u8().await?;
    }
    let redirector = Redirector::start(&mut setup, lookups);
    serving::serve(socket, &setup, listeners, |link| redirector.serve(link)).await
}

/// Finishes the mounts, opens the ports and drops all privileges.
pub fn apply(setup: &Setup) -> Result<Vec<ports::Listener>, SetupError> {
    // A bind mount follows links in its source, and another box may have swapped one in.
    setup.identities.iter().try_for_each(covers::verify)?;
    // Overlays and covers need CAP_SYS_ADMIN. Without it, the agent cannot unmount them. The covers
    // come second, because a toolchain that has some may lie in a cache.
    let (mut overlaid, mut unseeded) = (Vec::new(), Vec::new());
    for cache in &setup.caches {
        let failed = |error| io::Error::other(format!("cannot mount {:?}: {error}", cache.path));
        match setup.mounts_caches && overlays::mount(cache).map_err(failed)? {
            true => overlaid.push(cache),
            false => unseeded.push(cache),
        }
    }
    covers::apply(&setup.trees)?;
    overlaid.into_iter().try_for_each(overlays::finish)?;
    // A port below 1024 needs CAP_NET_BIND_SERVICE.
    let listeners = ports::listen(setup);
    // Children inherit the hard limit, and cannot raise it.
    if let Some(max) = setup.max_processes {
        privileges::limit_processes(max)?;
    }
    match setup.guard {
        Some(_) => privileges::drop_all_but(crate::guard::prepare()?)?,
        None => privileges::drop_all()?,
    }
    // This follows paths that an earlier box could write, so it comes after the drop.
    serving::prepare_home(setup, unseeded);
    Ok(listeners)
}

/// The start when the host has mounted the view. FUSE then names each caller by its thread id on
/// the host, which the host knows only for our main thread. So the main thread replays events,
/// and everything else moves to a second one.
pub fn serve_bound_view(link: UnixStream) -> io::Result<()> {
    let [server] = descriptors::receive(&link, &mut [0])?;
    // Capabilities belong to a thread, and a new thread inherits those of its creator.
    privileges::drop_all()?;
    std::thread::Builder::new().spawn(move || {
        if let Err(error) = serving::exit_after(serve(link)) {
            eprintln!("boxgate: {error}");
        }
        std::process::exit(1)
    })?;
    view::replay_events(&server.into());
    Ok(())
}
