//! One settings file, as written. The JSON Schema is generated from these types.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::ports::is_reserved_port;
use crate::base::config::Capabilities;
use crate::base::error::{Error, Result};
use crate::base::net::{HostPattern, RequestPattern};
use crate::base::{shell, text};

/// The settings of boxgate: the user's `config.toml`, or a project's `.boxgate/project.toml`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "boxgate settings")]
pub struct SettingsFile {
    pub backend: Option<Backend>,
    pub policy: Option<Policy>,
    /// The boundary that a model's commands need. A back end that gives less is refused.
    pub containment: Option<Boundary>,
    pub workspace: WorkspaceSection,
    pub network: NetworkSection,
    pub commands: CommandsSection,
    pub env: EnvSection,
    pub capabilities: CapabilitiesSection,
    pub limits: LimitsSection,
    pub undo: UndoSection,
    pub container: ContainerSection,
    pub serve: ServeSection,
    /// Where each secret may be sent, by the name of its variable.
    pub secrets: BTreeMap<String, super::SecretEntry>,
    /// Changes to the built-in agents, and agents of your own.
    pub agents: BTreeMap<String, super::Preset>,
    /// Saved arrangements of a lead and its peers.
    pub roles: BTreeMap<String, super::Role>,
    /// The editor's MCP servers, by the names that they have there.
    pub mcp: BTreeMap<String, McpEntry>,
    /// Outside systems that the agent may act on, by a name of your choice.
    pub plugins: BTreeMap<String, super::PluginEntry>,
}

/// What makes the box.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    #[default]
    Auto,
    Bubblewrap,
    Seatbelt,
    Docker,
    Podman,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Bubblewrap => "bubblewrap",
            Self::Seatbelt => "seatbelt",
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }
}

/// How much the agent may do in the box without asking. Leaving the box always asks.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// The workspace is read-only
    Plan,
    /// The agent asks, unless a grant covers it
    #[default]
    Ask,
    /// The agent acts in the box unasked
    Auto,
}

impl Policy {
    pub const ALL: [Self; 3] = [Self::Plan, Self::Ask, Self::Auto];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plan => "plan",
            Self::Ask => "ask",
            Self::Auto => "auto",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|policy| policy.name() == name)
    }
}

/// The boundary that the settings demand for a model's commands.
// It is also what a back end gives. The variants go from weaker to stronger.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename = "Containment", rename_all = "lowercase")]
pub enum Boundary {
    #[default]
    Kernel,
    Hardware,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WorkspaceSection {
    pub view: Option<View>,
    pub writer: Option<Writer>,
    /// Paths that the box cannot read, in gitignore syntax.
    pub hide: Vec<String>,
    /// Paths to show although a default or an ignore file hides them.
    pub reveal: Vec<String>,
    /// Paths that are read-only in the box.
    pub protect: Vec<String>,
    /// Paths that are writable although a default protects them.
    pub unprotect: Vec<String>,
    /// Other folders, by a name of your choice. They are read-only, with their secrets hidden.
    pub companions: BTreeMap<String, PathBuf>,
}

/// Who carries out an agent's `fs/write_text_file`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Writer {
    #[default]
    Box,
    /// The change shows in the editor's review, and the editor may run the project's formatter on the host
    Editor,
}

/// How the box gets the workspace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum View {
    #[default]
    Auto,
    Mounts,
    Filtered,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkSection {
    /// `example.com`, `*.example.org`, `example.com:8443`, `localhost:5432` for a port of the host, or `GET example.com/docs/**` for some requests only.
    #[serde(deserialize_with = "parsed_list")]
    #[schemars(with = "Vec<String>")]
    pub allow: Vec<Allowed>,
    /// Beats `allow` and every grant.
    #[serde(deserialize_with = "parsed_list")]
    #[schemars(with = "Vec<String>")]
    pub deny: Vec<HostPattern>,
    pub unlisted: Option<Unlisted>,
}

/// An entry of `network.allow`.
#[derive(Debug, Clone, PartialEq)]
pub enum Allowed {
    Host(HostPattern),
    Requests(RequestPattern),
}

/// What happens to a connection to a host that no rule or grant names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unlisted {
    Deny,
    #[default]
    Ask,
    Allow,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CommandsSection {
    /// Commands that need no dialog, by their leading words.
    #[serde(deserialize_with = "parsed_list")]
    #[schemars(with = "Vec<String>")]
    pub allow: Vec<shell::Rule>,
    /// Beats `allow`, every grant and the `auto` policy.
    #[serde(deserialize_with = "parsed_list")]
    #[schemars(with = "Vec<String>")]
    pub deny: Vec<shell::Rule>,
    pub opaque: Option<Opaque>,
}

/// What happens to a command that cannot be known before it runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Opaque {
    Deny,
    #[default]
    Ask,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EnvSection {
    /// Variables that the box does not get by default. `*` stands for any text.
    pub hide: Vec<String>,
    /// Variables that the box gets from boxgate's own environment, whatever their values.
    pub pass: Vec<String>,
    pub set: BTreeMap<String, String>,
    /// `NAME=value` lines, by Docker's rules. Agents' keys in it stay on the host.
    pub file: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CapabilitiesSection {
    /// The actions that may happen at all, or `*`. An empty list denies everything.
    #[schemars(with = "Option<Vec<String>>")]
    pub allow: Option<Capabilities>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServeSection {
    /// Ports of the box to publish on the host's loopback, each at a port that is stable per project.
    pub ports: Vec<std::num::NonZeroU16>,
}

/// For boxes on Docker and Podman.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ContainerSection {
    /// Beats boxgate's base image and the project's Dockerfile.
    #[serde(deserialize_with = "image_or_runtime")]
    pub image: Option<String>,
    /// A runtime that Docker has, such as gVisor's `runsc` or `io.containerd.kata.v2`.
    #[serde(deserialize_with = "image_or_runtime")]
    pub runtime: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UndoSection {
    /// The disk space for one project's undo history. The default is 8192.
    pub budget_mib: Option<u64>,
}

impl UndoSection {
    pub fn budget_bytes(self) -> u64 {
        self.budget_mib.unwrap_or(8192).saturating_mul(1 << 20)
    }
}

/// For each box, where the host allows. 0 lifts a limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsSection {
    /// The default is three quarters of the machine's memory. The box's `/tmp` counts.
    pub memory_mib: Option<u64>,
    /// Processes and threads. The default is 8192.
    pub processes: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpEntry {
    pub run: Option<McpPlace>,
    /// Which of the variables that the editor gives this server may enter the box with it.
    pub env: Option<Vec<String>>,
}

/// Where a stdio server runs. Unset is `box`, unless its arguments seem to hold a secret.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum McpPlace {
    Box,
    /// With all your rights, once you have approved its command. Each call passes the gate.
    Host,
    /// The agent does not get this server. It holds for HTTP servers too.
    Off,
}

impl SettingsFile {
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let file: Self = toml::from_str(text).map_err(|error| parse_error(&error, text, path))?;
        if let Some(port) = file.serve.ports.iter().find(|port| is_reserved_port(port.get())) {
            let what = format!("{}: serve.ports: {port} is boxgate's own", text::path(path));
            return Err(Error::usage(what).fix("have the server listen on another port"));
        }
        let mut names = file.env.pass.iter().chain(file.env.set.keys());
        if let Some(name) = names.find(|name| !super::env_file::is_variable_name(name)) {
            let what = format!("{}: [env]: {name:?} is not a variable's name", text::path(path));
            return Err(Error::usage(what));
        }
        Ok(file)
    }
}

fn parse_error(error: &toml::de::Error, text: &str, path: &Path) -> Error {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let place = format!("{}:{}", text::path(path), before.matches('\n').count() + 1);
    let message = text::one_line(error.message().trim());

    // serde has no typed error for an unknown field, so the keys are read from its message:
    // "unknown field `a`, expected one of `b`, `c`". If that wording changes, only the suggestion
    // is lost.
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field")
        && let Some(unknown) = quoted.next()
        && let Some(nearest) =
            quoted.min_by_key(|known| strsim::damerau_levenshtein(unknown, known))
    {
        return Error::usage(format!("{place}: unknown key `{unknown}`"))
            .fix(format!("did you mean `{nearest}`?"));
    }
    Error::usage(format!("{place}: {message}"))
}

pub(super) fn parsed_list<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    let parse = |item: &String| item.trim().parse().map_err(D::Error::custom);
    Vec::<String>::deserialize(from)?.iter().map(parse).collect()
}

impl FromStr for Allowed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let has_method = text.contains(char::is_whitespace) && text.contains('/');
        let allowed =
            if has_method { Self::Requests(text.parse()?) } else { Self::Host(text.parse()?) };
        let host = match &allowed {
            Self::Host(host) => host,
            Self::Requests(requests) => requests.host(),
        };
        match host.is_whole_loopback() {
            true => Err(format!("`{host}` needs a port, as in `localhost:5432`")),
            false => Ok(allowed),
        }
    }
}

impl fmt::Display for Allowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => host.fmt(f),
            Self::Requests(requests) => requests.fmt(f),
        }
    }
}

/// The name is checked because it becomes part of a URL in requests to the container engine.
fn image_or_runtime<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let name = String::deserialize(from)?.trim().to_owned();
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|it| it.is_ascii_alphanumeric() || "._-:@".contains(it))
    };
    match name.split('/').all(is_part) {
        true => Ok(Some(name)),
        false => Err(D::Error::custom(format!("{name:?} names no image or runtime"))),
    }
}
