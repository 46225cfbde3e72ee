//! A container engine on this machine: Docker or Podman, behind Docker's API.

mod address;
mod archive;
mod calls;
mod info;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use archive::Archive;
use bollard::{ClientVersion, Docker};
use bytes::Bytes;
pub use calls::{Fault, failed, no_health_check};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
pub use info::EngineInfo;
use tokio::net::UnixStream;

use crate::base::error::{Error, Result};
use crate::base::text;

/// An engine that systemd starts on demand takes a few seconds.
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit for a response's headers. Podman copies an image before its first rootless container.
const CALL_SECONDS: u64 = 600;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Docker,
    Podman,
}

#[derive(Debug, Clone)]
pub struct Engine {
    pub client: Docker,
    /// The engine that really answered. `DOCKER_HOST` often names a Podman.
    pub kind: Kind,
    pub socket: PathBuf,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Docker, Self::Podman];

    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    fn how_to_start(self) -> &'static str {
        match self {
            Self::Docker => "start Docker, or name its socket in DOCKER_HOST",
            Self::Podman => {
                "run `systemctl --user enable --now podman.socket`, or on a Mac `podman machine start`"
            }
        }
    }
}

impl Engine {
    /// The engine that the command of that name would talk to.
    pub async fn find(wanted: Kind, home: &Path) -> Result<Self> {
        let user = rustix::process::getuid().as_raw();
        let variable = |name: &str| std::env::var(name).ok();
        let sockets = address::sockets(wanted, &address::Host { home, user, variable: &variable })?;
        let mut first_failure = None;
        for socket in sockets.iter().filter(|socket| socket.exists()) {
            match Self::connect(socket).await {
                Ok(engine) => return Ok(engine),
                Err(error) => _ = first_failure.get_or_insert(error),
            }
        }
        let error = first_failure.unwrap_or_else(|| {
            let places: Vec<_> = sockets.iter().map(|socket| text::path(socket)).collect();
            Error::new(format!("there is no {} socket at {}", wanted.name(), places.join(" or ")))
        });
        Err(Error { fix: error.fix.or(Some(wanted.how_to_start().into())), ..error })
    }

    /// Identifies the engine by `/_ping`, because `/version` takes Podman ten times as long.
    async fn connect(socket: &Path) -> Result<Self> {
        let failed = |why: &dyn std::fmt::Display| {
            Error::new(format!("the engine at {} does not answer: {why}", text::path(socket)))
        };
        let answer = tokio::time::timeout(PING_TIMEOUT, get(socket, "/_ping")).await;
        let answer = answer.map_err(|late| failed(&late))?.map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => {
                failed(&error).fix("join the group that owns the socket, or use a rootless engine")
            }
            _ => failed(&error),
        })?;
        let version = answer.headers().get("api-version").and_then(|version| {
            let (major, minor) = version.to_str().ok()?.split_once('.')?;
            let (major_version, minor_version) = (major.parse().ok()?, minor.parse().ok()?);
            Some(ClientVersion { major_version, minor_version })
        });
        let version = version.ok_or_else(|| failed(&"it does not speak Docker's API"))?;
        let newest = bollard::API_DEFAULT_VERSION;
        let version = if version < *newest { &version } else { newest };
        let client = Docker::connect_with_unix(&socket.to_string_lossy(), CALL_SECONDS, version)
            .map_err(|error| failed(&error))?;
        let is_podman = answer.headers().contains_key("libpod-api-version");
        let kind = if is_podman { Kind::Podman } else { Kind::Docker };
        Ok(Self { client, kind, socket: socket.to_owned() })
    }
}

/// For what bollard does not offer: an answer's headers, and Podman's own API.
async fn get(socket: &Path, path: &str) -> io::Result<Response<Incoming>> {
    let stream = TokioIo::new(UnixStream::connect(socket).await?);
    let request = Request::get(path).header("host", "engine").body(Empty::<Bytes>::new());
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    sender.send_request(request.map_err(io::Error::other)?).await.map_err(io::Error::other)
}
