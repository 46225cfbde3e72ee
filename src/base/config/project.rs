//! A repository's own settings. Those that restrict the box ("narrow") apply at once. Those that
//! give it more ("widen") apply only once the user has trusted them.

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
    /// The hash of the project's files. Trust is recorded for it, so any edit ends the trust.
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
        // No valid settings file starts with a NUL, so none can have this digest by itself.
        self.digest = digest(format!("\0{}\0{name}\0{text}", self.digest).as_bytes());
    }

    /// Returns the settings that apply without trust, and a line for each thing that trust would
    /// add. The patterns name every field, so that a new field must be classified here.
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
            secrets,
        } = self.file.clone();
        let WorkspaceSection { view, writer, hide, reveal, protect, unprotect, companions } =
            workspace;
        let mut widenings = Widenings::default();
        let mut narrow = SettingsFile { containment, capabilities, ..SettingsFile::default() };

        narrow.policy = widenings.unless_stricter("policy", policy, user.policy);
        widenings.unless_same("backend", backend, user.backend);
        widenings.unless_same("workspace.view", view, user.workspace.view);

        narrow.workspace = WorkspaceSection { hide, protect, ..WorkspaceSection::default() };
        narrow.workspace.writer =
            widenings.unless_stricter("workspace.writer", writer, user.workspace.writer);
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

        let super::file::EnvSection { hide, pass, set, file } = env;
        narrow.env.hide = hide;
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
        widenings.each("use the plugin", plugins.iter().map(|(name, entry)| entry.describe(name)));
        for (name, entry) in secrets {
            match entry.hosts.is_empty() {
                true => {
                    _ = narrow.secrets.insert(name, super::SecretEntry { command: None, ..entry })
                }
                false => widenings.each("send the secret", [entry.describe(&name)]),
            }
        }
        for (name, McpEntry { run, env }) in mcp {
            // A project's entry replaces the user's, so even an empty one could undo an `off`.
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

    /// Returns the project's value if it is no looser than the user's, and else records a widening.
    fn unless_stricter<T: Ord + Default + Debug>(
        &mut self,
        key: &str,
        project: Option<T>,
        user: Option<T>,
    ) -> Option<T> {
        let project = project?;
        if project <= user.unwrap_or_default() {
            return Some(project);
        }
        self.0.push(format!("set {key} to {project:?}").to_lowercase());
        None
    }

    fn unless_same<T: PartialEq + Default + Debug>(
        &mut self,
        key: &str,
        project: Option<T>,
        user: Option<T>,
    ) {
        let differing = project.filter(|project| *project != user.unwrap_or_default());
        self.0.extend(differing.map(|project| format!("set {key} to {project:?}").to_lowercase()));
    }
}
