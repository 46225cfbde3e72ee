//! Starts a container, joins the link to it, and sees it end.

use std::fs::File;
use std::io;
use std::pin::Pin;
use std::task::{Context as Task, Poll, Waker};
use std::time::Duration;

use bollard::container::{AttachContainerResults, LogOutput};
use bollard::errors::Error as EngineError;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions};
use futures_util::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, Join};
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::control_socket::ControlSocket;
use super::spec::Spec;
use super::{Containers, Reach, mounts};
use crate::base::error::{Context, Error, Result};
use crate::guest::container_messages::{CONTAINER_INIT, OPEN_CACHE};
use crate::sandbox::engine::{Engine, Fault, Kind, failed};
use crate::sandbox::leftovers::Entry;
use crate::sandbox::limits::WantedLimits;
use crate::sandbox::running::{Process, Started};
use crate::sandbox::stderr::StderrTail;
use crate::sandbox::{GUEST, Plan, lock_when_free};

/// How long a guest may take to exit once its link has closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
const BUFFER: usize = 256 << 10;

/// A container's stdout and stdin, through the engine.
pub type Stdio = Join<DuplexStream, ShutdownOnDrop>;

/// The container exits when its transport is dropped, and the engine then removes it.
pub struct Container {
    engine: Engine,
    id: String,
    /// The task that reads the container's output. `None` until it has started.
    reader: Option<AbortOnDropHandle<()>>,
    exited: CancellationToken,
}

impl Containers {
    pub(in crate::sandbox) async fn start(&self, mut plan: Plan, entry: &Entry) -> Result<Started> {
        let image = plan.image.take().ok_or_else(|| Error::new("a container needs an image"))?;
        let limits = WantedLimits::of(plan.limits, self.info.memory_mib.unwrap_or(u64::MAX >> 24));
        // The other descriptor is the FUSE device, which is not needed: the mounter opens its own.
        let view_server = plan.view_descriptors.pop();
        let (guest, pinning, folder) = (image.guest.clone(), self.pinning, entry.folder.clone());
        let mounts = spawn_blocking(move || mounts::of(&mut plan, &guest, pinning, &folder));
        let mut mounts = mounts.await.context("cannot prepare the mounts")??;
        let control_socket = (self.reach != Reach::Engine)
            .then(|| ControlSocket::open(entry.folder.join("hatch"), &mut mounts).ok())
            .flatten();
        let record = &entry.record;
        let spec = Spec { containers: self, image: &image, record, mounts: &mounts, limits };

        // The cached description of the engine may have caused a failure, so ask again next time.
        let forget_info = |_: &Error| _ = std::fs::remove_file(&self.info_file);
        let mut container =
            self.create(spec.body(CONTAINER_INIT)?).await.inspect_err(forget_info)?;
        let tail = StderrTail::default();
        let handshake = async {
            let view = async {
                let Some(server) = view_server else { return Ok(None) };
                self.start_mounter(&spec, &entry.folder).await.map(|it| Some((it, server)))
            };
            let (stdio, view) = tokio::join!(container.attach_and_start(tail.clone()), view);
            self.handshake(stdio?, &spec, control_socket, view?).await
        };
        match handshake.await.inspect_err(forget_info) {
            Ok((transport, agent_pipes, limits)) => {
                let process = Process::Container { container, exit: None };
                Ok(Started { process, transport, proxy: None, agent_pipes, limits, tail })
            }
            Err(error) => {
                container.stop().await;
                Err(if error.cause.is_some() { error } else { error.with_output(&tail.text()) })
            }
        }
    }

    pub(super) async fn create(&self, body: ContainerCreateBody) -> Result<Container> {
        let name = Some(format!("boxgate-{}", uuid::Uuid::now_v7().simple()));
        let options = CreateContainerOptions { name, ..Default::default() };
        let _lock = self.wait_for_other_creations().await;
        let created = self.engine.client.create_container(Some(options), body).await;
        let id = created.map_err(diagnosed("create the container"))?.id;
        let exited = CancellationToken::new();
        Ok(Container { engine: self.engine.clone(), id, reader: None, exited })
    }

    /// Podman 4 cannot create two containers at once. One fails if both need the same new volume,
    /// and a rootless engine loses the user's ids, or dies.
    async fn wait_for_other_creations(&self) -> Option<File> {
        let folder = self.engine.socket.parent().filter(|_| self.engine.kind == Kind::Podman)?;
        lock_when_free(File::open(folder), || ()).await.ok()
    }

    /// Makes the cache volume writable for the box's user. This runs once for each volume, as root,
    /// in a container that mounts only the guest and the volume.
    pub(super) async fn open_cache(&self, spec: &Spec<'_>) -> Result<()> {
        let mut mounts = mounts::Mounts::default();
        let guest = spec.mounts.binds.get_key_value(std::path::Path::new(GUEST));
        mounts.binds.extend(guest.map(|(target, bind)| (target.clone(), bind.clone())));
        let mut body = Spec { mounts: &mounts, ..*spec }.body(OPEN_CACHE)?;
        body.user = Some("0:0".into());
        let mut container = self.create(body).await?;
        let ran = async {
            let mut transport = container.attach_and_start(StderrTail::default()).await?;
            _ = transport.read_u8().await;
            Ok(())
        };
        ran.await.and(self.engine.remove(&container.id).await)
    }
}

impl Container {
    pub(super) async fn attach_and_start(&mut self, tail: StderrTail) -> Result<Stdio> {
        let (stream, stdin, stdout, stderr) = (true, true, true, true);
        let options =
            AttachContainerOptions { stream, stdin, stdout, stderr, ..Default::default() };
        let attached = self.engine.client.attach_container(&self.id, Some(options)).await;
        let AttachContainerResults { mut output, input } =
            attached.map_err(diagnosed("attach to the container"))?;
        let started = self.engine.client.start_container(&self.id, None).await;
        started.map_err(diagnosed("start the container"))?;

        let (mut to_link, stdout) = tokio::io::duplex(BUFFER);
        let exits = self.exited.clone().drop_guard();
        self.reader = Some(AbortOnDropHandle::new(spawn_local(async move {
            let _exits = exits;
            while let Some(Ok(frame)) = output.next().await {
                match frame {
                    LogOutput::StdOut { message } => _ = to_link.write_all(&message).await,
                    other => tail.forward(&other.into_bytes()),
                }
            }
        })));
        Ok(tokio::io::join(stdout, ShutdownOnDrop(input)))
    }

    /// Returns whether the container has exited within `limit`, with all of its stderr forwarded.
    pub async fn wait(&self, limit: Duration) -> bool {
        timeout(limit, self.exited.cancelled()).await.is_ok()
    }

    /// Call it once the transport is dropped. Returns once no process of the box is left.
    pub async fn stop(&mut self) {
        if self.reader.is_none() || !self.wait(EXIT_TIMEOUT).await {
            _ = self.engine.remove(&self.id).await;
        }
    }
}

/// A container's stdin. bollard's own writer sends no end of file when it is dropped.
pub struct ShutdownOnDrop(Pin<Box<dyn AsyncWrite + Send>>);

impl AsyncWrite for ShutdownOnDrop {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Task,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Task) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Task) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_shutdown(context)
    }
}

impl Drop for ShutdownOnDrop {
    /// One poll is enough, because a socket shuts down without waiting.
    fn drop(&mut self) {
        _ = self.0.as_mut().poll_shutdown(&mut Task::from_waker(Waker::noop()));
    }
}

/// Like `failed`, with a remedy for an engine that cannot see the host's files.
fn diagnosed(doing: &str) -> impl Fn(EngineError) -> Error {
    move |error| {
        let (fault, error) = (Fault::of(&error), failed(doing)(error));
        if fault != Some(Fault::MissingHostPath) {
            return error;
        }
        let fix = "use an engine on this machine; if it runs in a virtual machine, share the project and your home directory with that";
        Error::new(format!("the engine cannot see this machine's files ({})", error.what)).fix(fix)
    }
}
