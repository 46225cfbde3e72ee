//! A repository's own settings. They narrow at once, and widen only once trusted.

use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};

use super::compose::COMPOSE_FILE;
use super::directories::digest;
use super::file::{McpEntry, McpPlace, SettingsFile, WorkspaceSection};
use crate::base::error::Result;
use crate::base::host::files::read_beneath;
use crate::base::text::one_line;

pub const PROJECT_FILE: &str = ".boxgate/project.toml";
pub const DOCKERFILE: &str = ".boxgate/Dockerfile";

#[derive(Debug, Clone, PartialEq)]
pub struct Project {
    pub root: PathBuf,
    /// Trust is given to exactly this content.
    pub digest: String,
    pub file: SettingsFile,
    /// The text of `COMPOSE_FILE`.
    pub compose: Option<String>,
    /// The text of `DOCKERFILE`.
    pub dockerfile: Option<String>,
}

impl Project {
    pub fn load(root: &Path) -> Result<Option<Self>> {
        let text = read_beneath(root, Path::new(PROJECT_FILE))?;
        let compose = read_beneath(root, Path::new(COMPOSE_FILE))?;
        let dockerfile = read_beneath(root, Path::new(DOCKERFILE))?;
        if text.is_none() && compose.is_none() && dockerfile.is_none() {
            return Ok(None);
        }
        let mut project = Self::parse(root, &text.unwrap_or_default())?;
        project.compose = compose.inspect(|text| project.add_to_digest(COMPOSE_FILE, text));
        project.dockerfile = dockerfile.inspect(|text| project.add_to_digest(DOCKERFILE, text));
        Ok(Some(project))
    }

    pub fn parse(root: &Path, text: &str) -> Result<Self> {
        let file = SettingsFile::parse(text, &root.join(PROJECT_FILE))?;
        let digest = digest(text.as_bytes());
        Ok(Self { root: root.to_owned(), digest, file, compose: None, dockerfile: None })
    }

    /// Makes trust depend on another of the project's files too.
    fn add_to_digest(&mut self, name: &str, text: &str) {
        // No settings file can start with a NUL, and so none has such a digest.
        self.digest = digest(format!("\0{}\0{name}\0{text}", self.digest).as_bytes());
    }

    /// Splits the file into what applies untrusted, and a line for each thing that trust would add.
    /// Every field is named here, so that a new one cannot go unjudged.
    pub fn narrowed(&self, user: &SettingsFile) -> (SettingsFile, Vec<String>) {
        let SettingsFile {
            backend,
            policy,
            containment,
            workspace,
            network,
            commands,
            env,
            capabilities,
            agents,
            roles,
            mcp,
            plugins,
            limits,
            undo,
            container,
            serve,
        } = self.file.clone();
        let WorkspaceSection { view, hide, reveal, protect, unprotect, companions } = workspace;
        let mut widenings = Widenings::default();
        let mut narrow = SettingsFile { containment, capabilities, ..SettingsFile::default() };

        narrow.policy = widenings.unless_stricter("policy", policy, user.policy);
        widenings.unless_same("backend", backend, user.backend);
        widenings.unless_same("workspace.view", view, user.workspace.view);

        narrow.workspace = WorkspaceSection { hide, protect, ..WorkspaceSection::default() };
        widenings.each("show the hidden files", reveal);
        widenings.each("let the box write", unprotect);
        widenings
            .each("let the box read the folder", companions.values().map(|path| path.display()));

        let super::file::NetworkSection { allow, deny, unlisted } = network;
        narrow.network.deny = deny;
        narrow.network.unlisted =
            widenings.unless_stricter("network.unlisted", unlisted, user.network.unlisted);
        widenings.each("connect to", allow);

        let super::file::CommandsSection { allow, deny, opaque } = commands;
        narrow.commands.deny = deny;
        narrow.commands.opaque =
            widenings.unless_stricter("commands.opaque", opaque, user.commands.opaque);
        widenings.each("run unasked", allow);

        let super::file::EnvSection { pass, set, file } = env;
        widenings.each("pass your variable", pass);
        widenings.each("set", set.iter().map(|(name, value)| format!("{name}={value}")));
        widenings.each("pass the variables in", file.iter().map(|path| path.display()));
        for (name, entry) in agents {
            widenings.each(&format!("change the agent {name}:"), entry.changes());
        }
        for (name, role) in roles {
            let agents = [role.lead].into_iter().chain(role.peers);
            widenings.each(&format!("in the role {name}, run the agent"), agents);
        }
        let super::file::LimitsSection { memory_mib, processes } = limits;
        widenings.each("set limits.memory_mib to", memory_mib);
        widenings.each("set limits.processes to", processes);
        widenings.each("set undo.budget_mib to", undo.budget_mib);
        let super::file::ContainerSection { image, runtime } = container;
        widenings.each("make container boxes from the image", image);
        widenings.each("run container boxes on the runtime", runtime);
        widenings.each(
            "build an image, with the network open, from",
            self.dockerfile.as_ref().map(|_| DOCKERFILE),
        );
        widenings.each("publish the box's port", serve.ports);
        widenings.each("use the plugin", plugins.iter().map(|(name, entry)| entry.in_words(name)));
        for (name, McpEntry { run, env }) in mcp {
            // An entry replaces the user's, so even an empty one could undo an `off`.
            let place = match run {
                Some(McpPlace::Off) => {
                    narrow.mcp.insert(name, McpEntry { run, env: None });
                    continue;
                }
                Some(McpPlace::Host) => "on the host",
                Some(McpPlace::Box) | None => "in the box",
            };
            widenings.each("run the MCP server", [format!("{name} {place}")]);
            widenings.each(&format!("show the box {name}'s variable"), env.unwrap_or_default());
        }
        (narrow, widenings.0)
    }
}

#[derive(Default)]
struct Widenings(Vec<String>);

impl Widenings {
    fn each(&mut self, verb: &str, items: impl IntoIterator<Item: Display>) {
        self.0.extend(items.into_iter().map(|item| one_line(&format!("{verb} {item}"))));
    }

    fn unless_stricter<T: Ord + Default + Debug>(
        &mut self,
        key: &str,
        ours: Option<T>,
        users: Option<T>,
    ) -> Option<T> {
        let ours = ours?;
        if ours <= users.unwrap_or_default() {
            return Some(ours);
        }
        self.0.push(format!("set {key} to {ours:?}").to_lowercase());
        None
    }

    fn unless_same<T: PartialEq + Default + Debug>(
        &mut self,
        key: &str,
        ours: Option<T>,
        users: Option<T>,
    ) {
        let differing = ours.filter(|ours| *ours != users.unwrap_or_default());
        self.0.extend(differing.map(|ours| format!("set {key} to {ours:?}").to_lowercase()));
    }
}
