//! Finds the servers in the box that a user might want to open on the host.

use std::ops::RangeInclusive;

use rustix::process::{Pid, getpgid};

use crate::listeners;
use crate::messages::{MAX_SERVERS, Server};

/// What the kernel picks from, in a new network namespace, for a program that wants any free port.
const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

/// The agent leads a process group. Its own servers are in that group, and its commands are not.
pub fn list(agent: Option<Pid>) -> Vec<Server> {
    let mut sockets = listeners::on_localhost();
    sockets.retain(|socket| !EPHEMERAL.contains(&socket.port));
    sockets.sort_by_key(|socket| socket.port);
    sockets.dedup_by_key(|socket| socket.port);
    let servers = sockets.into_iter().filter_map(|socket| {
        let owner = socket.owner().filter(|owner| *owner != std::process::id())?;
        let group = getpgid(Pid::from_raw(owner.cast_signed())).ok()?;
        let program = listeners::program_of(owner).filter(|_| Some(group) != agent)?;
        Some(Server { port: socket.port, program })
    });
    servers.take(MAX_SERVERS).collect()
}
