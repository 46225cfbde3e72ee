//! The handshake with a new container's guest. Nothing untrusted runs until it is over.

use std::io;
use std::os::fd::OwnedFd;

use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio_util::either::Either;

use super::control_socket::ControlSocket;
use super::mounter::{self, Mounter};
use super::process::Stdio;
use super::spec::Spec;
use super::{Containers, Ownership, boundary, ignores_case};
use crate::base::config::Boundary;
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::guest::container_messages::{ContainerReport, StartRequest, boot_id};
use crate::guest::messages::{SetupError, SetupOutcome};
use crate::guest::{descriptors, link};
use crate::sandbox::limits::Limits;
use crate::sandbox::{AgentPipes, MAX_MESSAGE_BYTES};

impl Containers {
    /// `view` holds the mounter, and the socket to the filtered view's threads. Returns the link, the
    /// agent's own pipes if the guest has connected to the control socket, and the limits in force.
    pub(super) async fn handshake(
        &self,
        mut stdio: Stdio,
        spec: &Spec<'_>,
        control_socket: Option<ControlSocket>,
        view: Option<(Mounter, OwnedFd)>,
    ) -> Result<(Either<Stdio, UnixStream>, Option<AgentPipes>, Limits)> {
        let report: ContainerReport =
            link::receive(&mut stdio, MAX_MESSAGE_BYTES).await.map_err(ended_early)?;
        let mut connection =
            control_socket.zip(report.token).and_then(|(socket, token)| socket.accept(token));
        if boundary(self.runtime.as_deref()) == Boundary::Hardware
            && report.kernel == self.info.kernel
        {
            let what =
                "container.runtime names a virtual machine, but the box has the engine's kernel";
            return Err(Error::new(what).fix("check that runtime's entry in Docker's daemon.json"));
        }
        if view.is_some() && connection.is_none() {
            return Err(mounter::forbidden("the container cannot reach boxgate"));
        }
        if !report.may_write_cache {
            self.open_cache(spec).await?;
        }
        // An rlimit counts only the box's processes if the box has a user namespace of its own.
        let limits =
            Limits::in_container(spec.limits, &report, self.ownership == Ownership::KeptIds);
        let mut request = StartRequest {
            uses_control_socket: connection.is_some(),
            ..spec.mounts.request.clone()
        };
        request.setup.max_processes = limits.processes_for_guest();
        // Inode numbers from the host mean nothing under another kernel.
        if report.boot.is_empty() || report.boot != boot_id() {
            request.setup.identities.clear();
        }
        link::send(&mut stdio, &request).await.map_err(ended_early)?;

        let mut pipes = None;
        if let Some(guest) = &mut connection {
            if let Some((mounter, server)) = view {
                let mounted = mounter.mount(guest, server, request.setup.filtered.clone()).await;
                mounter::check_outcome(mounted.map_err(ended_early)?)?;
            }
            let agent_pipes = hand_over_pipes(&guest.socket).map_err(ended_early)?;
            pipes = request.setup.agent.as_ref().map(|_| agent_pipes);
        }
        let outcome = link::receive(&mut stdio, MAX_MESSAGE_BYTES).await.map_err(ended_early)?;
        match (outcome, connection) {
            (SetupOutcome::Failed(error), _) => Err(refusal(&error, &request)),
            (_, Some(guest)) => Ok((Either::Right(guest.socket), pipes, limits)),
            (_, None) => Ok((Either::Left(stdio), None, limits)),
        }
    }
}

/// The guest waits for these pipes, and so cannot go on before the view is mounted.
fn hand_over_pipes(guest: &UnixStream) -> io::Result<AgentPipes> {
    let ((child_input, input), (output, child_output)) = (io::pipe()?, io::pipe()?);
    descriptors::send(guest, &[0], &[OwnedFd::from(child_input), child_output.into()])?;
    let ends = (Sender::from_owned_fd(input.into())?, Receiver::from_owned_fd(output.into())?);
    Ok(AgentPipes::of(ends))
}

fn ended_early(_: io::Error) -> Error {
    Error::new("the container ended at once").fix("check that `docker run` works with this image")
}

fn refusal(error: &SetupError, request: &StartRequest) -> Error {
    let refusal = Error::new(text::one_line(&error.to_string()));
    match error {
        SetupError::IgnoresCase(path) => ignores_case(text::one_line(path).trim_end()),
        SetupError::AgentNotStarted(_) => {
            let path = request.setup.environment.iter().find(|(name, _)| name == "PATH");
            let path = path.map(|(_, path)| text::path(path.as_ref())).unwrap_or_default();
            refusal.fix(format!("add it and its interpreter to the image, whose PATH is {path}"))
        }
        SetupError::Other(_) => refusal.fix("mend that, and try again"),
    }
}
