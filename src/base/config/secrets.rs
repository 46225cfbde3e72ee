//! One `[secrets.NAME]` table: where the real value of a variable may be sent.

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::file::parsed_list;
use crate::base::net::{Route, SecretHost};

/// Where the real value of a variable may be sent. The box has only a placeholder.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretEntry {
    /// `api.example.com`, `*.example.org:8443`, or `http://tool.internal:8080` for plain HTTP. An empty list sends the value nowhere.
    #[serde(deserialize_with = "hosts")]
    #[schemars(with = "Vec<String>")]
    pub hosts: Vec<SecretHost>,
    /// The requests that may carry it, such as `GET /v1/**`. Without this key, all may.
    #[serde(default, deserialize_with = "routes")]
    #[schemars(with = "Option<Vec<String>>")]
    pub routes: Option<Vec<Route>>,
    /// Prints the value, and runs on the host. Without it, the value is that in the project's secret files, or else in boxgate's environment.
    pub command: Option<SecretCommand>,
}

/// A line for `sh`, or a program and its arguments.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a command line, or a list of words")]
pub enum SecretCommand {
    Line(String),
    Words(Vec<String>),
}

impl SecretCommand {
    pub fn line(&self) -> String {
        match self {
            Self::Line(line) => line.clone(),
            Self::Words(words) => {
                shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
            }
        }
    }
}

impl SecretEntry {
    /// What trusting this entry of a project allows.
    pub(super) fn describe(&self, name: &str) -> String {
        let hosts: Vec<_> = self.hosts.iter().map(ToString::to_string).collect();
        let printed = |it: &SecretCommand| format!(", which `{}` prints on the host,", it.line());
        let source = self.command.as_ref().map(printed).unwrap_or_default();
        format!("{name}{source} to {}", hosts.join(", "))
    }
}

fn hosts<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<SecretHost>, D::Error> {
    let hosts: Vec<SecretHost> = parsed_list(from)?;
    match hosts.iter().find(|it| it.host().is_whole_loopback()) {
        Some(host) => {
            Err(D::Error::custom(format!("`{host}` needs a port, as in `localhost:8080`")))
        }
        None => Ok(hosts),
    }
}

fn routes<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<Route>>, D::Error> {
    parsed_list(from).map(Some)
}
