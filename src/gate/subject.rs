//! The smallest things that the gate judges, and the grants that would cover each.

use std::path::PathBuf;

use super::{ANY_TARGET, PluginUse, RemoteUse};
use crate::base::denial::Denial;
use crate::base::net::Destination;
use crate::base::shell::Stage;
use crate::base::text;

/// The pattern of a file grant for everything in the project.
pub const IN_PROJECT: &str = "project";
/// The pattern of a file grant for the box's own `/tmp` and home, and for reading its toolchains.
pub const IN_SCRATCH: &str = "box";

#[derive(Debug, Clone, PartialEq)]
pub enum Subject {
    /// One simple command. `elsewhere` is its directory if it runs outside the project, where the
    /// project's grants do not apply.
    Stage {
        stage: Stage,
        elsewhere: Option<PathBuf>,
        /// If the stage only changes files, the pattern of the `fs.write` grant that covers it.
        changes: Option<&'static str>,
    },
    Opaque {
        text: String,
        why: String,
        seen: Vec<Stage>,
    },
    Unparsable {
        text: String,
        why: String,
    },
    Read {
        path: PathBuf,
        in_project: bool,
    },
    Write {
        path: PathBuf,
        in_project: bool,
    },
    /// The box's version of a protected file, which would replace the host's.
    Held(PathBuf),
    /// A change to this path that would destroy content which undo cannot keep.
    BeyondUndo {
        path: PathBuf,
        why: String,
    },
    /// A read of the host outside the box, which mounting this folder would make possible.
    Companion(PathBuf),
    Connect(Destination),
    /// A port of the box that would be published on the host.
    Serve(u16),
    Open {
        url: String,
        at: Destination,
    },
    Tool {
        name: String,
        edits: bool,
    },
    Model(String),
    /// A turn of one of the agents that the user named as peers.
    Peer {
        name: String,
        task: PeerTask,
    },
    /// A request that the host makes to the URL of one of the editor's MCP servers.
    McpServer(Destination),
    /// A call of `SERVER/TOOL` on an MCP server outside the box. boxgate forwards this call itself,
    /// whereas the agent runs a `Tool`.
    McpCall(String),
    Plugin(Box<PluginUse>),
    Remote(Box<RemoteUse>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PeerTask {
    Consult,
    Delegate,
}

impl PeerTask {
    pub fn action(self) -> &'static str {
        match self {
            Self::Consult => "peer.consult",
            Self::Delegate => "peer.delegate",
        }
    }
}

impl Subject {
    pub fn action(&self) -> &str {
        match self {
            Self::Plugin(it) => &it.action,
            Self::Remote(it) => it.action,
            Self::Stage { .. } | Self::Opaque { .. } | Self::Unparsable { .. } => "shell",
            Self::Read { .. } | Self::Companion(_) => "fs.read",
            Self::Write { .. } | Self::Held(_) | Self::Tool { edits: true, .. } => "fs.write",
            Self::BeyondUndo { .. } => "fs.write",
            Self::Connect(_) | Self::McpServer(_) => "net.connect",
            Self::Serve(_) => "net.serve",
            Self::McpCall(_) => "mcp.call",
            Self::Open { .. } => "browser.open",
            Self::Tool { .. } => "tool.use",
            Self::Model(_) => "model.call",
            Self::Peer { task, .. } => task.action(),
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Plugin(it) => it.target.clone().unwrap_or_else(|| it.action.clone()),
            Self::Remote(it) => it.target.clone(),
            Self::Stage { stage, .. } => stage.source.clone(),
            Self::Opaque { text, .. }
            | Self::Unparsable { text, .. }
            | Self::Tool { name: text, .. }
            | Self::Model(text)
            | Self::Peer { name: text, .. }
            | Self::McpCall(text)
            | Self::Open { url: text, .. } => text.clone(),
            Self::Read { path, .. }
            | Self::Write { path, .. }
            | Self::BeyondUndo { path, .. }
            | Self::Companion(path)
            | Self::Held(path) => path.to_string_lossy().into_owned(),
            Self::Connect(destination) | Self::McpServer(destination) => destination.to_string(),
            Self::Serve(port) => format!("port {port}"),
        }
    }

    pub fn denial(&self, rule: &str, reason: &str, hint: &str) -> Denial {
        let (action, subject) = (self.action().into(), text::shortened(&self.text(), 500));
        Denial { action, subject, rule: rule.into(), reason: reason.into(), hint: hint.into() }
    }

    /// Whether the effect reaches outside the box. The auto policy allows only what stays inside.
    pub fn leaves_box(&self) -> bool {
        matches!(self, Self::Companion(_) | Self::Connect(_) | Self::Open { .. } | Self::Model(_))
            || matches!(self, Self::McpServer(_) | Self::McpCall(_) | Self::Serve(_))
            || matches!(self, Self::Held(_) | Self::BeyondUndo { .. } | Self::Plugin(_))
            || matches!(self, Self::Remote(_))
    }

    /// The pattern that an "always" answer stores. `None` for what can be approved only once.
    pub fn always_pattern(&self) -> Option<String> {
        match self {
            Self::Stage { stage, elsewhere, .. } => {
                Some(scoped(elsewhere, stage.always_pattern()?))
            }
            Self::Read { in_project, .. } | Self::Write { in_project, .. } => {
                Some(if *in_project { IN_PROJECT } else { IN_SCRATCH }.into())
            }
            Self::Plugin(it) => it.always_pattern(),
            Self::Remote(it) => Some(it.always.as_ref()?.pattern.clone()),
            Self::Companion(folder) => folder.to_str().map(str::to_owned),
            Self::Connect(at) | Self::Open { at, .. } | Self::McpServer(at) => match at.port {
                80 | 443 => {
                    let port = format!(":{}", at.port);
                    at.covering_patterns().into_iter().find(|pattern| !pattern.ends_with(&port))
                }
                _ => Some(at.to_string()),
            },
            Self::Tool { name, edits: false } | Self::McpCall(name) => Some(name.clone()),
            Self::Serve(port) => Some(port.to_string()),
            Self::Held(_) | Self::BeyondUndo { .. } | Self::Peer { .. } => None,
            Self::Opaque { .. } | Self::Unparsable { .. } => None,
            Self::Tool { .. } | Self::Model(_) => None,
        }
    }

    /// The action and pattern of the grant that an "always" answer stores.
    pub fn always_grant(&self) -> Option<(String, String)> {
        self.write_grant().or_else(|| Some((self.action().into(), self.always_pattern()?)))
    }

    /// The action and pattern of every grant that covers this subject.
    pub fn covering_grants(&self) -> Vec<(String, String)> {
        let own = self.covering_patterns().into_iter().map(|it| (self.action().into(), it));
        own.chain(self.write_grant()).collect()
    }

    fn write_grant(&self) -> Option<(String, String)> {
        let Self::Stage { changes: Some(pattern), .. } = self else { return None };
        Some(("fs.write".into(), (*pattern).into()))
    }

    fn covering_patterns(&self) -> Vec<String> {
        match self {
            Self::Stage { stage, elsewhere, .. } => {
                stage.covering_patterns().into_iter().map(|it| scoped(elsewhere, it)).collect()
            }
            Self::Companion(folder) => {
                folder.ancestors().filter_map(|folder| folder.to_str()).map(str::to_owned).collect()
            }
            Self::Connect(at) | Self::Open { at, .. } | Self::McpServer(at) => {
                at.covering_patterns()
            }
            Self::Plugin(it) => {
                it.always_pattern().into_iter().chain([ANY_TARGET.into()]).collect()
            }
            _ => self.always_pattern().into_iter().collect(),
        }
    }
}

/// Prefixes the pattern with `cd DIRECTORY &&` for a stage outside the project. No stage's own
/// pattern holds an unquoted `&&`, so the two kinds cannot be confused.
fn scoped(elsewhere: &Option<PathBuf>, pattern: String) -> String {
    let Some(directory) = elsewhere.as_deref().map(text::path) else { return pattern };
    format!("cd {} && {pattern}", shlex::try_quote(&directory).unwrap_or_default())
}
