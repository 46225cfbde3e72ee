//! The guest under Seatbelt. There is nothing to mount, and no process namespace ends the box's
//! processes with this one.

// It shares these files with the Linux guest, and uses a part of each.
#![allow(dead_code)]

mod bridge;
mod caches;
mod children;
mod files;
mod git_ssh;
#[path = "../link.rs"]
mod link;
#[path = "../listeners.rs"]
mod listeners;
#[path = "../messages.rs"]
mod messages;
mod ports;
#[path = "../resolver.rs"]
mod resolver;
mod routes;
mod runs;
mod servers;
mod serving;

mod guard {
    use std::ffi::OsString;
    use std::io;

    use crate::children::{Child, Children};
    use crate::messages::Guard;

    pub fn confined<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        work()
    }

    pub fn spawn(_: &Children, _: &Guard, _: &[OsString]) -> io::Result<Child> {
        Err(io::Error::other(
            "Seatbelt cannot keep its login from its commands; use an API key, or --backend docker",
        ))
    }
}

use std::io;
use std::os::fd::FromRawFd;

use messages::Setup;
use rustix::io::Errno;
use rustix::process::{getppid, test_kill_process};

fn main() -> io::Result<()> {
    match &std::env::args().collect::<Vec<_>>()[..] {
        [_, mode, address, first_line] if mode == messages::BRIDGE => {
            bridge::run(address, first_line)
        }
        [_, mode, address, for_ssh @ ..] if mode == messages::GIT_SSH => {
            git_ssh::run(address, for_ssh)
        }
        [_, link] => serving::exit_after(serve(link.parse().map_err(io::Error::other)?)),
        _ => Err(io::Error::other("only boxgate starts this program")),
    }
}

async fn serve(link: i32) -> io::Result<i32> {
    // Check that we are confined, by a signal that the profile must refuse. Outside the profile,
    // the `kill(-1)` below would end every process of the user.
    let is_confined = getppid()
        .is_some_and(|parent| !parent.is_init() && test_kill_process(parent) == Err(Errno::PERM));
    if !cfg!(target_os = "macos") || !is_confined || link <= 2 {
        return Err(io::Error::other("this program runs only under boxgate's Seatbelt profile"));
    }
    close_on_exec_except(link);
    // SAFETY: the host passes the link on this descriptor, and nothing else here claims it.
    let socket = unsafe { std::os::unix::net::UnixStream::from_raw_fd(link) };
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    socket.set_nonblocking(true)?;
    let mut socket = tokio::net::UnixStream::from_std(socket)?;
    let mut setup: Setup = link::receive(&mut socket, link::MAX_FRAME).await?;
    serving::prepare_home(&setup, &setup.caches);
    serving::rely_on_proxy(&mut setup);
    let status = serving::serve(socket, &setup, Ok(ports::listen(&setup)), |_| {}).await;
    // SAFETY: it takes no pointer, and the profile keeps it to the box's other processes.
    unsafe { libc::kill(-1, libc::SIGKILL) };
    status
}

/// Descriptors that the editor left open for boxgate must not reach the agent.
fn close_on_exec_except(link: i32) {
    for number in (3..4096).filter(|number| *number != link) {
        // SAFETY: it takes no pointer, and fails harmlessly on a number that is not open.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}
