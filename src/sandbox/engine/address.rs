//! Lists the sockets at which the `docker` or `podman` command would look. Nothing here connects.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Kind;
use crate::base::config::digest;
use crate::base::error::{Error, Result};
use crate::base::host::files::read_own;
use crate::base::text;

/// Docker Desktop on a Mac and on Linux, Colima, OrbStack and Rancher Desktop.
const DOCKER_IN_HOME: [&str; 6] = [
    ".docker/run/docker.sock",
    ".docker/desktop/docker.sock",
    ".colima/default/docker.sock",
    ".config/colima/default/docker.sock",
    ".orbstack/run/docker.sock",
    ".rd/docker.sock",
];
/// Where `podman machine` forwards its API: below `TMPDIR` from version 5 on, and below home before.
const MACHINE_IN_TMP: &str = "podman/podman-machine-default-api.sock";
const MACHINE_IN_HOME: &str = ".local/share/containers/podman/machine/podman.sock";

pub struct Host<'a> {
    pub home: &'a Path,
    pub user: u32,
    pub variable: &'a dyn Fn(&str) -> Option<String>,
}

/// The sockets to try, in order. If the user has chosen an address, it is the only one.
pub fn sockets(kind: Kind, host: &Host) -> Result<Vec<PathBuf>> {
    let chosen = match kind {
        Kind::Docker => match host.non_empty_variable("DOCKER_HOST") {
            Some(address) => Some(("DOCKER_HOST".into(), address)),
            None => host.docker_context()?,
        },
        Kind::Podman => host
            .non_empty_variable("CONTAINER_HOST")
            .map(|address| ("CONTAINER_HOST".into(), address)),
    };
    match chosen {
        Some((source, address)) => Ok(vec![local(&source, &address)?]),
        None => Ok(host.default_sockets(kind)),
    }
}

impl Host<'_> {
    fn non_empty_variable(&self, name: &str) -> Option<String> {
        (self.variable)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// The current Docker context's name, as worded for messages, and its address.
    fn docker_context(&self) -> Result<Option<(String, String)>> {
        let folder = self
            .non_empty_variable("DOCKER_CONFIG")
            .map_or(self.home.join(".docker"), PathBuf::from);
        let name = match self.non_empty_variable("DOCKER_CONTEXT") {
            Some(name) => Some(name),
            None => text_at(&folder.join("config.json"), "/currentContext")?,
        };
        let Some(name) = name.filter(|name| !name.is_empty() && name != "default") else {
            return Ok(None);
        };
        let source = format!("Docker's context `{}`", text::one_line(&name));
        let file = folder.join("contexts/meta").join(digest(name.as_bytes())).join("meta.json");
        match text_at(&file, "/Endpoints/docker/Host")? {
            Some(address) => Ok(Some((source, address))),
            None => Err(Error::new(format!("{source} does not exist"))
                .fix("choose another with `docker context use`")),
        }
    }

    fn default_sockets(&self, kind: Kind) -> Vec<PathBuf> {
        let runtime = self
            .non_empty_variable("XDG_RUNTIME_DIR")
            .unwrap_or(format!("/run/user/{}", self.user));
        let runtime = Path::new(&runtime);
        match kind {
            Kind::Docker => ["/var/run/docker.sock".into(), runtime.join("docker.sock")]
                .into_iter()
                .chain(DOCKER_IN_HOME.map(|socket| self.home.join(socket)))
                .collect(),
            Kind::Podman if self.user == 0 => vec!["/run/podman/podman.sock".into()],
            Kind::Podman => {
                // Anyone can make a socket in a shared `/tmp`. Only a Mac's TMPDIR is private.
                let temporary =
                    self.non_empty_variable("TMPDIR").filter(|_| cfg!(target_os = "macos"));
                [runtime.join("podman/podman.sock")]
                    .into_iter()
                    .chain(temporary.map(|folder| Path::new(&folder).join(MACHINE_IN_TMP)))
                    .chain([self.home.join(MACHINE_IN_HOME)])
                    .collect()
            }
        }
    }
}

/// Only a Unix socket counts as local, because a TCP port on loopback can be a tunnel to elsewhere.
fn local(source: &str, address: &str) -> Result<PathBuf> {
    let socket = address.strip_prefix("unix://").or_else(|| address.strip_prefix("unix:"));
    if let Some(socket) = socket.map(PathBuf::from).filter(|socket| socket.is_absolute()) {
        return Ok(socket);
    }
    let without_login = match (address.split_once("://"), address.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, place))) => format!("{scheme}://{place}"),
        _ => address.to_owned(),
    };
    let what = format!(
        "{source} names {}, which is no socket of this machine, and an engine elsewhere cannot see the workspace",
        text::one_line(&without_login)
    );
    Err(Error::new(what).fix("name a local engine as unix:///PATH, or run boxgate on that machine"))
}

fn text_at(file: &Path, pointer: &str) -> Result<Option<String>> {
    let Some(contents) = read_own(file)?.filter(|contents| !contents.trim().is_empty()) else {
        return Ok(None);
    };
    let json: Value = serde_json::from_str(&contents).map_err(|error| {
        Error::new(format!("cannot read {}: {error}", text::path(file)))
            .fix("mend it, or set DOCKER_HOST")
    })?;
    Ok(json.pointer(pointer).and_then(Value::as_str).map(str::to_owned))
}
