//! What host and guest settle in a container that has just started, before anything untrusted runs.

use std::io;
use std::os::fd::OwnedFd;

use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};

use super::hatch::Hatch;
use super::mounter::{self, Mounter};
use super::process::Stdio;
use super::spec::Spec;
use super::{Containers, Ownership, boundary, ignores_case};
use crate::base::config::Boundary;
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::guest::contained::{Findings, Orders, boot_id};
use crate::guest::messages::{IGNORES_CASE, SetupOutcome};
use crate::guest::{descriptors, link};
use crate::sandbox::AgentPipes;
use crate::sandbox::limits::Limits;

const MAX_BYTES: usize = 16 << 10;

pub struct Greeted {
    pub limits: Limits,
    /// The link, and the agent's own pipes, if the guest has come to the hatch.
    pub direct: Option<(UnixStream, Option<AgentPipes>)>,
}

impl Containers {
    /// `view` has the socket to the filtered view's threads.
    pub(super) async fn greet(
        &self,
        stdio: &mut Stdio,
        spec: &Spec<'_>,
        hatch: Option<Hatch>,
        view: Option<(Mounter, OwnedFd)>,
    ) -> Result<Greeted> {
        let found: Findings = link::receive(stdio, MAX_BYTES).await.map_err(lost)?;
        let mut visitor = hatch.zip(found.token).and_then(|(hatch, token)| hatch.admit(token));
        if boundary(self.runtime.as_deref()) == Boundary::Hardware && found.kernel == self.kernel {
            let what =
                "container.runtime names a virtual machine, but the box has the engine's kernel";
            return Err(Error::new(what).fix("check that runtime's entry in Docker's daemon.json"));
        }
        if view.is_some() && visitor.is_none() {
            return Err(mounter::forbidden("the container cannot reach boxgate"));
        }
        if !found.may_write_cache {
            self.open_cache(spec).await?;
        }
        // An rlimit counts the box alone only in a user namespace of its own.
        let limits =
            Limits::in_container(spec.limits, &found, self.ownership == Ownership::KeptIds);
        let mut orders = Orders { uses_hatch: visitor.is_some(), ..spec.mounts.orders.clone() };
        orders.setup.max_processes = limits.processes_for_guest();
        if found.boot.is_empty() || found.boot != boot_id() {
            orders.setup.identities.clear();
        }
        link::send(stdio, &orders).await.map_err(lost)?;

        let mut pipes = None;
        if let Some(guest) = &mut visitor {
            if let Some((mounter, server)) = view {
                let mounted = mounter.mount(guest, server, orders.setup.filtered.clone()).await;
                mounter::judge(mounted.map_err(lost)?)?;
            }
            let agents = hand_over_pipes(&guest.socket).map_err(lost)?;
            pipes = orders.setup.agent.as_ref().map(|_| agents);
        }
        match link::receive(stdio, MAX_BYTES).await.map_err(lost)? {
            SetupOutcome::Failed(why) => Err(refusal(&text::one_line(&why), &orders)),
            _ => Ok(Greeted { limits, direct: visitor.map(|guest| (guest.socket, pipes)) }),
        }
    }
}

/// The guest waits for these, and so for the view.
fn hand_over_pipes(guest: &UnixStream) -> io::Result<AgentPipes> {
    let ((its_input, input), (output, its_output)) = (io::pipe()?, io::pipe()?);
    descriptors::send(guest, &[0], &[OwnedFd::from(its_input), its_output.into()])?;
    let ends = (Sender::from_owned_fd(input.into())?, Receiver::from_owned_fd(output.into())?);
    Ok(AgentPipes::of(ends))
}

fn lost(_: io::Error) -> Error {
    Error::new("the container ended at once").fix("check that `docker run` works with this image")
}

fn refusal(why: &str, orders: &Orders) -> Error {
    if why.starts_with("cannot run") {
        let path = orders.setup.environment.iter().find(|(name, _)| name == "PATH");
        let path = path.map(|(_, path)| text::path(path.as_ref())).unwrap_or_default();
        let fix = format!("add it and its interpreter to the image, whose PATH is {path}");
        return Error::new(why).fix(fix);
    }
    match why.strip_suffix(IGNORES_CASE) {
        Some(path) => ignores_case(path.trim_end()),
        None => Error::new(why).fix("mend that, and try again"),
    }
}
