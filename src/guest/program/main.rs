//! Process 1 of a box. It finishes the mounts and drops its privileges (`setup.rs`), then starts
//! the agent and serves the link (`serving.rs`). When it exits, the kernel ends every other process
//! of the box. With a mode as its argument, the same program does one small job instead.

mod bridge;
mod caches;
mod children;
mod container;
#[path = "../container_messages.rs"]
mod container_messages;
mod covers;
#[path = "../descriptors.rs"]
mod descriptors;
mod files;
mod git_ssh;
mod guard;
mod late_covers;
#[path = "../link.rs"]
mod link;
#[path = "../listeners.rs"]
mod listeners;
#[path = "../messages.rs"]
mod messages;
mod mount_check;
mod mounter;
mod notifications;
mod overlays;
mod ports;
mod privileges;
mod redirect;
#[path = "../resolver.rs"]
mod resolver;
mod routes;
mod runs;
#[path = "../seccomp.rs"]
mod seccomp;
mod servers;
mod service_relay;
mod serving;
mod setup;
mod tracee;
mod tracer;
mod view;

use std::io;

use container_messages::{CONTAINER_INIT, MOUNT_FROM_HOST, MOUNT_FROM_SIDECAR, OPEN_CACHE};
use messages::{BRIDGE, COVER, GIT_SSH, RelayMode, TRIAL, VIEW_IS_BOUND};
use serving::exit_after;

fn main() -> io::Result<()> {
    // These two modes take a command, whose words need not be UTF-8.
    match &std::env::args_os().collect::<Vec<_>>()[..] {
        [_, mode, argv @ ..] if mode == guard::GUARD => std::process::exit(tracer::run(argv)?),
        [_, mode, rest @ ..] if mode == guard::CONFINED => return guard::run_confined(rest),
        _ => {}
    }
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [BRIDGE, address, first_line] => bridge::run(address, first_line),
        [GIT_SSH, address, ref for_ssh @ ..] => git_ssh::run(address, for_ssh),
        [COVER, user, mounts] => late_covers::run(user, mounts),
        [mode @ (RelayMode::INSIDE | RelayMode::OUTSIDE | RelayMode::REACH), ref ports @ ..] => {
            exit_after(service_relay::run(mode, ports))
        }
        [TRIAL] => Ok(()),
        [CONTAINER_INIT] => exit_after(container::serve()),
        [OPEN_CACHE] => container::open_cache(),
        [MOUNT_FROM_HOST] => mounter::run_on_host(),
        [MOUNT_FROM_SIDECAR] => mounter::run_in_sidecar(),
        [link, VIEW_IS_BOUND] => setup::serve_bound_view(setup::inherited_link(link)?),
        [link, ..] => exit_after(setup::serve(setup::inherited_link(link)?)),
        [] => Err(io::Error::other("only boxgate starts this program")),
    }
}
