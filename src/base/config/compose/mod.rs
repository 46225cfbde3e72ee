//! A project's services, from `.boxgate/compose.yml`. Only what is checked here reaches the engine.

mod check;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::base::text;

pub const COMPOSE_FILE: &str = ".boxgate/compose.yml";

/// Picks the host's port for one port of a service. It takes the workspace, the service's name, the
/// port in the container, and the candidates in order of preference.
pub type PortPicker<'a> = &'a dyn Fn(&Path, &str, u16, Vec<u16>) -> Result<Option<u16>>;
#[cfg(any(test, fuzzing))]
pub const FIRST_PORT: PortPicker = &|_, _, _, candidates| Ok(candidates.first().copied());

#[derive(Debug, Clone, PartialEq)]
pub struct Compose {
    /// In start order: each service comes after those that it depends on.
    pub services: Vec<Service>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Service {
    pub name: String,
    pub image: String,
    pub command: Option<Vec<String>>,
    pub entrypoint: Option<Vec<String>>,
    pub environment: BTreeMap<String, String>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub ports: Vec<Port>,
    /// The mounts, by their path in the container.
    pub storage: BTreeMap<String, Storage>,
    pub health: Option<Health>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Port {
    pub inside: u16,
    /// The port at which the service answers on localhost, both on the host and in the box.
    pub outside: u16,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Storage {
    Volume { name: String, writable: bool },
    Anonymous,
    Temporary,
    Bind(Bind),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Bind {
    /// An absolute path that is lexically in the workspace. Its links are not resolved yet.
    pub source: PathBuf,
    /// The file, line and key that asked for this bind, for error messages.
    pub origin: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Health {
    pub test: Vec<String>,
    /// The time limit for one run of the test.
    pub timeout: Duration,
    /// How long to keep running the test before the service counts as failed.
    pub start_timeout: Duration,
}

impl Compose {
    pub fn parse(root: &Path, text: &str, pick_port: PortPicker) -> Result<Self> {
        let file = text::path(&root.join(COMPOSE_FILE));
        let parsed = serde_saphyr::from_str(text).map_err(|error| parse_error(&error, &file))?;
        check::file(parsed, root, &file, pick_port)
    }

    pub fn ports(&self) -> impl Iterator<Item = (&Service, Port)> {
        self.services
            .iter()
            .flat_map(|service| service.ports.iter().map(move |port| (service, *port)))
    }

    /// What the user is asked to trust, a line for each service.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        self.services.iter().map(|service| {
            let ports = service.ports.iter().map(|port| format!(", on localhost:{}", port.outside));
            let binds = service.storage.values().filter_map(|storage| match storage {
                Storage::Bind(bind) => Some(format!(", with a copy of {}", bind.source.display())),
                _ => None,
            });
            let details: String = ports.chain(binds).collect();
            format!("{} from the image {}{details}", service.name, service.image)
        })
    }
}

impl Service {
    pub fn url(&self) -> Option<String> {
        let port = self.ports.first()?;
        let scheme = match port.inside {
            5432 => "postgresql",
            6379 => "redis",
            3306 => "mysql",
            27017 => "mongodb",
            5672 => "amqp",
            _ => "http",
        };
        Some(format!("{scheme}://localhost:{}", port.outside))
    }

    pub fn url_variable(&self) -> String {
        format!("BOXGATE_SERVICE_{}_URL", self.name.to_uppercase().replace('-', "_"))
    }
}

fn parse_error(error: &serde_saphyr::Error, file: &str) -> Error {
    let line = error.location().map_or(1, |location| location.line().max(1));
    let message = error.without_snippet().to_string();
    let message = text::shortened(&text::one_line(message.trim()), 500);
    // serde has no typed error for an unknown field, so the key is read from its message.
    match message.split_once("unknown field `").and_then(|(_, rest)| rest.split_once('`')) {
        Some((key, _)) => Error::usage(format!("{file}:{line}: the key `{key}` is not allowed"))
            .fix(
                "remove it; docs/reference/services.md lists the keys that are safe on your engine",
            ),
        None => Error::usage(format!("{file}:{line}: {message}")),
    }
}
