//! Gives a container the filtered view. Nothing in it may mount, so the guest's program is run
//! outside, and enters its namespaces for a moment.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::control_socket::{ControlSocket, GuestConnection};
use super::mounts::Mounts;
use super::spec::Spec;
use super::{Containers, Reach};
use crate::base::error::{Cause, Context, Error, Result};
use crate::base::host::process::socket_for_stdin;
use crate::base::text;
use crate::guest::container_messages::{MOUNT_FROM_HOST, MountOutcome, MountRequest, Token};
use crate::guest::{descriptors, link};
use crate::sandbox::images::image_of_guest;
use crate::sandbox::late_covers::guest_on_host;
use crate::sandbox::stderr::StderrTail;
use crate::workspace::ViewKind;

/// The socket to a mounter process, which waits for its request and exits if this is dropped.
pub struct Mounter(UnixStream);

impl Containers {
    /// FUSE connects a file system to its server only within one kernel.
    pub fn check_view(&self) -> Result<()> {
        if self.reach != Reach::Engine {
            return Ok(());
        }
        let why = format!("this container of {} has another kernel", self.engine.kind.name());
        let remedy = match cfg!(target_os = "macos") {
            true => "use --backend seatbelt",
            false => {
                "use --backend bubblewrap, or an engine on this machine's own kernel, with no container.runtime"
            }
        };
        Err(ViewKind::refusal(why, remedy).caused_by(Cause::UnfitBackend))
    }

    pub(super) async fn start_mounter(&self, spec: &Spec<'_>, folder: &Path) -> Result<Mounter> {
        match self.reach {
            Reach::Namespaces => start_on_host().context("cannot run the view's mounter"),
            Reach::ControlSocket | Reach::Engine => self.start_sidecar(spec, folder).await,
        }
    }

    /// Runs the mounter in a privileged container. Its image holds only the guest, so nothing from
    /// the box's image ever runs with those rights.
    async fn start_sidecar(&self, spec: &Spec<'_>, folder: &Path) -> Result<Mounter> {
        let mut mounts = Mounts::default();
        let control_socket = ControlSocket::open(folder.join("mounter"), &mut mounts);
        let control_socket =
            control_socket.context("cannot make a socket for the view's mounter")?;
        let image = image_of_guest(&self.engine, &spec.image.guest).await?;
        let mut container = self.create(Spec { mounts: &mounts, ..*spec }.mounter(image)?).await?;
        let (mut token, mut stdio) = match container.attach_and_start(StderrTail::default()).await {
            Ok(stdio) => (Token::default(), stdio),
            Err(error) => {
                container.stop().await;
                return Err(error.within("cannot start the view's mounter"));
            }
        };
        let connection =
            stdio.read_exact(&mut token).await.ok().and_then(|_| control_socket.accept(token));
        let connection = connection.ok_or_else(|| forbidden("the mounter cannot reach boxgate"))?;
        Ok(Mounter(connection.socket))
    }
}

fn start_on_host() -> io::Result<Mounter> {
    let (socket, stdin) = socket_for_stdin()?;
    let (mut command, _program) = guest_on_host(MOUNT_FROM_HOST)?;
    command.stdin(stdin).spawn().map(|_| Mounter(socket))
}

impl Mounter {
    /// `server` is the socket to the view's threads. Returns once the mounter has left the box.
    pub(super) async fn mount(
        mut self,
        guest: &mut GuestConnection,
        server: OwnedFd,
        roots: Vec<std::ffi::OsString>,
    ) -> io::Result<MountOutcome> {
        descriptors::send(&guest.socket, &[0], &[&server])?;
        let request =
            MountRequest { roots, replay_thread: link::receive(&mut guest.socket, 16).await? };
        let [user, processes, mounts] = &guest.namespaces;
        descriptors::send(&self.0, &[0], &[user, processes, mounts, &server])?;
        self.0.write_all(&serde_json::to_vec(&request)?).await?;
        self.0.shutdown().await?;
        let mut answer = Vec::new();
        self.0.read_to_end(&mut answer).await?;
        Ok(serde_json::from_slice(&answer)?)
    }
}

pub(super) fn check_outcome(outcome: MountOutcome) -> Result<()> {
    match outcome {
        MountOutcome::Done => Ok(()),
        MountOutcome::Failed(why) => {
            let what = format!("cannot mount the filtered view in the container: {why}");
            Err(Error::new(text::one_line(&what)).fix("try again"))
        }
        MountOutcome::Forbidden(why) => Err(forbidden(&why)),
    }
}

pub(super) fn forbidden(why: &str) -> Error {
    let why = text::one_line(&format!("this system forbids mounting it in a container: {why}"));
    ViewKind::refusal(why, "use --backend bubblewrap").caused_by(Cause::UnfitBackend)
}
