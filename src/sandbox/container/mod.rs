//! Boxes as containers. The engine makes every mount, so nothing in one ever has a capability.

mod control_socket;
mod handshake;
mod mounter;
mod mounts;
mod process;
mod spec;
pub mod system;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub(super) use process::{Container, Stdio};

use super::engine::{Engine, EngineInfo, Kind};
use crate::base::config::{Boundary, Directories, Settings};
use crate::base::error::{Cause, Error, Result};
use crate::base::text;
use crate::guest::messages::SetupError;

/// Runtimes that put each container in a virtual machine, by a part of their names.
const VIRTUAL_MACHINES: [&str; 2] = ["kata", "krun"];

/// An engine that can make boxes, and what it says of itself.
#[derive(Debug, Clone)]
pub struct Containers {
    pub engine: Engine,
    runtime: Option<String>,
    ownership: Ownership,
    pinning: Pinning,
    reach: Reach,
    info: EngineInfo,
    /// The cache from which `info` may have come.
    info_file: PathBuf,
}

/// How directly boxgate expects to reach a container. This is a guess; the kernel may still refuse.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Reach {
    /// The container has another kernel, so everything passes through the engine.
    Engine,
    /// The container can connect to our socket, but we cannot enter it without being root.
    ControlSocket,
    /// We may also enter its namespaces, because we are root or the engine is rootless.
    Namespaces,
}

/// How the box gets to write files that the user owns.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Ownership {
    SameIds,
    /// Rootless Podman maps the user's ids into the container if it is asked to.
    KeptIds,
    /// Rootless Docker, and Docker Desktop on Linux: the container's root is the user.
    AsRoot,
}

/// Where the mounts go that keep a directory from being renamed.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Pinning {
    /// On a second mount of the tree that the box cannot reach, so renames in the tree still work.
    Hidden,
    /// Each directory is bound onto itself. This is for engines on which two mounts of one tree may
    /// not share their mount points.
    InPlace,
}

impl Containers {
    pub async fn find(kind: Kind, settings: &Settings, directories: &Directories) -> Result<Self> {
        let engine = Engine::find(kind, &directories.home).await?;
        let info = engine.info(&directories.cache).await?;
        let runtime = settings.container.runtime.clone();
        if let Some(runtime) = &runtime {
            check_runtime(runtime, engine.kind, info.runtimes.clone())?;
        }
        let is_linux = cfg!(target_os = "linux");
        let is_native = is_linux && !info.is_desktop && runtime.is_none();
        let our_kernel = rustix::system::uname().release().to_string_lossy().into_owned();
        Ok(Self {
            ownership: match engine.kind {
                Kind::Podman if info.is_rootless => Ownership::KeptIds,
                Kind::Docker if info.is_rootless || info.is_desktop && is_linux => {
                    Ownership::AsRoot
                }
                _ => Ownership::SameIds,
            },
            pinning: if is_native { Pinning::Hidden } else { Pinning::InPlace },
            reach: match is_native {
                true => Reach::of(&info, &our_kernel, rustix::process::geteuid().is_root()),
                false => Reach::Engine,
            },
            info,
            info_file: engine.info_file(&directories.cache),
            runtime,
            engine,
        })
    }

    /// The ids that the box runs under.
    pub fn user(&self) -> (u32, u32) {
        match self.ownership {
            Ownership::AsRoot => (0, 0),
            _ => (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw()),
        }
    }
}

impl Reach {
    fn of(engine: &EngineInfo, our_kernel: &str, is_root: bool) -> Self {
        let mut own_kernels = VIRTUAL_MACHINES.iter().chain(&["runsc"]);
        if engine.kernel != our_kernel || own_kernels.any(|it| engine.usual_runtime.contains(it)) {
            Self::Engine
        } else if is_root || engine.is_rootless {
            Self::Namespaces
        } else {
            Self::ControlSocket
        }
    }
}

pub(super) fn ignores_case(path: &str) -> Error {
    Error::new(SetupError::IgnoresCase(path.into()).to_string())
        .fix("keep the project on a case-sensitive volume, or on a Mac use Seatbelt")
        .caused_by(Cause::UnfitBackend)
}

/// gVisor is no hardware boundary: it has its own kernel, but runs as a process on the host.
pub fn boundary(runtime: Option<&str>) -> Boundary {
    let is_machine = |name: &str| VIRTUAL_MACHINES.iter().any(|part| name.contains(part));
    if runtime.is_some_and(is_machine) { Boundary::Hardware } else { Boundary::Kernel }
}

fn check_runtime(runtime: &str, kind: Kind, mut known: Vec<String>) -> Result<()> {
    if kind == Kind::Podman {
        let what = "container.runtime is set, and Podman's API would silently use its usual one";
        return Err(Error::new(what)
            .fix("use Docker, or set `runtime` in Podman's containers.conf instead"));
    }
    // Docker finds such a shim by its name, without listing it.
    if runtime.starts_with("io.containerd.") || known.iter().any(|name| name == runtime) {
        return Ok(());
    }
    known.sort();
    let what = format!("Docker has no runtime `{runtime}`, only {}", known.join(", "));
    Err(Error::new(text::one_line(&what))
        .fix("add it to Docker's daemon.json, or change container.runtime"))
}
