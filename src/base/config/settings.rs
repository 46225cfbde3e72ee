//! The settings in force in one workspace: the user's, the command line's, then the project's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::compose::{COMPOSE_FILE, Compose, PortPicker};
use super::file::{Allowed, View};
use super::{
    BackendSetting, Boundary, Capabilities, Directories, Opaque, PROJECT_FILE, Policy, Preset,
    Project, SettingsFile, Unlisted, env_file,
};
use crate::base::error::{Error, Result};
use crate::base::host::files::read_own;
use crate::base::net::{HostPattern, RequestPattern};
use crate::base::shell;
use crate::base::store::{REVEAL_BLOB, REVEAL_FILE, REVEAL_VALUE, Store};
use crate::base::text::one_line;

/// The flags of every command that starts a box.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct Overrides {
    /// What makes the box
    #[arg(long)]
    pub backend: Option<BackendSetting>,
    /// How much the agent may do in the box without asking
    #[arg(long)]
    pub policy: Option<Policy>,
}

/// A rule and the file that holds it, so that a decision can name both.
#[derive(Debug, Clone, PartialEq)]
pub struct Sourced<T> {
    pub rule: T,
    pub file: PathBuf,
}

/// The `[workspace]` patterns of one file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PathRules {
    pub file: PathBuf,
    /// Whether a project supplied these rules. If so, what they reveal or unprotect applies to the
    /// workspace alone, not to its companions.
    pub is_from_project: bool,
    pub hide: Vec<String>,
    pub reveal: Vec<String>,
    /// Files whose working copy stays hidden, and which the box reads as the version that git has.
    pub reveal_blobs: Vec<String>,
    /// Values that a stand-in shows, each as the file's path, a colon and the value's name.
    pub reveal_values: Vec<String>,
    pub protect: Vec<String>,
    pub unprotect: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    /// The workspace that these settings were loaded for.
    pub workspace: Option<PathBuf>,
    pub backend: BackendSetting,
    pub policy: Policy,
    pub containment: Boundary,
    pub capabilities: Capabilities,
    pub view: View,
    pub writer: super::Writer,
    pub paths: Vec<PathRules>,
    pub companions: Vec<PathBuf>,
    pub allowed_hosts: Vec<Sourced<HostPattern>>,
    pub allowed_requests: Vec<Sourced<RequestPattern>>,
    pub secrets: BTreeMap<String, Sourced<super::SecretEntry>>,
    pub denied_hosts: Vec<Sourced<HostPattern>>,
    pub unlisted: Unlisted,
    pub allowed_commands: Vec<Sourced<shell::Rule>>,
    pub denied_commands: Vec<Sourced<shell::Rule>>,
    pub opaque: Opaque,
    /// The variables from `[env]`. Agents' keys are still among them; `AgentSpec` takes those out.
    pub variables: BTreeMap<String, String>,
    pub hidden_variables: Vec<String>,
    pub env_files: Vec<PathBuf>,
    /// Later entries change earlier ones.
    pub agents: Vec<(String, Preset)>,
    pub roles: BTreeMap<String, super::Role>,
    pub limits: super::LimitsSection,
    pub undo: super::file::UndoSection,
    pub container: super::file::ContainerSection,
    /// The text of the project's Dockerfile, once the project is trusted.
    pub dockerfile: Option<String>,
    pub served_ports: BTreeSet<u16>,
    pub compose: Option<Compose>,
    pub mcp: BTreeMap<String, super::McpEntry>,
    pub plugins: BTreeMap<String, super::PluginEntry>,
    /// The variables that hold plugins' secrets, even of an entry that a project has replaced.
    pub plugin_secrets: Vec<String>,
    /// What the user and the repository have set up in the agent's own files.
    pub setup: super::setup::Setup,
    /// Set while the project would widen and the user has not trusted this content.
    pub untrusted: Option<Untrusted>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Untrusted {
    /// What trust is recorded for: the project's root for `.boxgate`, and each file with an agent's
    /// rules.
    pub digests: Vec<(PathBuf, String)>,
    pub widenings: Vec<String>,
}

impl Untrusted {
    pub fn trust(&self, store: &Store) -> Result<()> {
        self.digests.iter().try_for_each(|(path, digest)| store.trust(path, digest))
    }
}

impl Settings {
    pub fn load(
        directories: &Directories,
        store: &Store,
        flags: Overrides,
        workspace: Option<&Path>,
    ) -> Result<Self> {
        let path = directories.settings_file();
        let mut user = SettingsFile::parse(&read_own(&path)?.unwrap_or_default(), &path)?;
        user.backend = flags.backend.or(user.backend);
        user.policy = flags.policy.or(user.policy);

        let project = workspace.map(Project::load).transpose()?.flatten();
        let is_trusted = match &project {
            Some(project) => store.is_trusted(&project.root, &project.digest)?,
            None => false,
        };
        let pick_port: PortPicker =
            &|root, service, inside, ports| store.port_for(root, service, inside, ports);
        let mut settings =
            Self::combine(directories, user, project.as_ref(), is_trusted, pick_port)?;
        if let Some(workspace) = workspace {
            // Projects further up narrow too. Otherwise a box could shed a project's rules by
            // making a subfolder look like a work tree of its own.
            for above in workspace.ancestors().skip(1) {
                if above.join(PROJECT_FILE).exists()
                    && let Some(project) = Project::load(above)?
                {
                    settings.narrow_by(&project, directories)?;
                }
            }
            let granted = |action| -> Result<Vec<_>> {
                Ok(store.grants_for(action, workspace)?.into_iter().map(|it| it.pattern).collect())
            };
            settings.paths.push(PathRules {
                file: "your grants".into(),
                reveal: granted(REVEAL_FILE)?,
                reveal_blobs: granted(REVEAL_BLOB)?,
                reveal_values: granted(REVEAL_VALUE)?,
                is_from_project: true,
                ..PathRules::default()
            });
        }
        settings.workspace = workspace.map(Path::to_owned);
        settings.backend = flags.backend.unwrap_or(settings.backend);
        settings.policy = flags.policy.map_or(settings.policy, |flag| flag.min(settings.policy));
        Ok(settings)
    }

    pub fn combine(
        directories: &Directories,
        user: SettingsFile,
        project: Option<&Project>,
        is_trusted: bool,
        pick_port: PortPicker,
    ) -> Result<Self> {
        let mut settings = Self { capabilities: Capabilities::all(), ..Self::default() };
        let narrowed = project.map(|project| (project, project.narrowed(&user)));
        settings.apply(user, &directories.settings_file(), &directories.config, directories)?;

        if let Some((project, (narrow, mut widenings))) = narrowed {
            if let Some(text) = &project.compose {
                let compose = Compose::parse(&project.root, text, pick_port)?;
                let starts = |service| one_line(&format!("start the service {service}"));
                widenings.extend(compose.describe().map(starts));
                if is_trusted {
                    settings.add_services(compose, &project.root.join(COMPOSE_FILE));
                }
            }
            settings.dockerfile = project.dockerfile.clone().filter(|_| is_trusted);
            let file = if is_trusted { project.file.clone() } else { narrow };
            settings.apply(file, &project.root.join(PROJECT_FILE), &project.root, directories)?;
            if !is_trusted && !widenings.is_empty() {
                let digests = vec![(project.root.clone(), project.digest.clone())];
                settings.untrusted = Some(Untrusted { digests, widenings });
            }
        }
        Ok(settings)
    }

    /// Allows the services' ports, since the gate treats them like any other port of the host.
    fn add_services(&mut self, compose: Compose, file: &Path) {
        let ports =
            compose.ports().flat_map(|(_, port)| format!("localhost:{}", port.outside).parse());
        self.allowed_hosts.extend(ports.map(|rule| Sourced { rule, file: file.to_owned() }));
        self.variables
            .extend(compose.services.iter().filter_map(|it| Some((it.url_variable(), it.url()?))));
        self.compose = Some(compose).filter(|compose| !compose.services.is_empty());
    }

    /// A variable from `[env]`, or else from the agent's own settings, or else from boxgate's
    /// environment. A blank value counts as unset.
    pub fn variable(&self, name: &str) -> Option<String> {
        let set = self.variables.get(name).or(self.setup.variables.get(name));
        let value = set.cloned().or_else(|| std::env::var(name).ok());
        value.filter(|value| !value.trim().is_empty())
    }

    /// The ports of the host that the settings name, and that so answer in the box.
    pub fn host_ports(&self) -> BTreeSet<u16> {
        let hosts = self.allowed_hosts.iter().map(|it| &it.rule);
        let of_requests = self.allowed_requests.iter().map(|it| it.rule.host());
        let of_secrets = self.secrets.values().flat_map(|it| &it.rule.hosts).map(|it| it.host());
        hosts.chain(of_requests).chain(of_secrets).filter_map(HostPattern::loopback_port).collect()
    }

    /// Applies the restrictions of an enclosing project. Its path rules are left out, because the
    /// view applies those itself, relative to that project's root.
    fn narrow_by(&mut self, project: &Project, directories: &Directories) -> Result<()> {
        let mut in_force = SettingsFile { policy: Some(self.policy), ..SettingsFile::default() };
        in_force.network.unlisted = Some(self.unlisted);
        in_force.commands.opaque = Some(self.opaque);
        let narrow =
            SettingsFile { workspace: Default::default(), ..project.narrowed(&in_force).0 };
        self.apply(narrow, &project.root.join(PROJECT_FILE), &project.root, directories)
    }

    fn apply(
        &mut self,
        file: SettingsFile,
        path: &Path,
        base: &Path,
        directories: &Directories,
    ) -> Result<()> {
        fn sourced<T>(rules: Vec<T>, file: &Path) -> impl Iterator<Item = Sourced<T>> {
            rules.into_iter().map(|rule| Sourced { rule, file: file.to_owned() })
        }
        let SettingsFile { workspace, network, commands, env, .. } = file;
        self.view = workspace.view.unwrap_or(self.view);
        self.writer = workspace.writer.unwrap_or(self.writer);
        self.backend = file.backend.unwrap_or(self.backend);
        self.policy = file.policy.unwrap_or(self.policy);
        self.containment = self.containment.max(file.containment.unwrap_or_default());
        if let Some(allowed) = &file.capabilities.allow {
            self.capabilities = self.capabilities.intersect(allowed);
        }

        self.companions
            .extend(workspace.companions.values().map(|folder| directories.expand(folder, base)));
        self.paths.push(PathRules {
            file: path.to_owned(),
            is_from_project: path.ends_with(PROJECT_FILE),
            hide: workspace.hide,
            reveal: workspace.reveal,
            reveal_blobs: Vec::new(),
            reveal_values: Vec::new(),
            protect: workspace.protect,
            unprotect: workspace.unprotect,
        });

        for Sourced { rule, file } in sourced(network.allow, path) {
            match rule {
                Allowed::Host(rule) => self.allowed_hosts.push(Sourced { rule, file }),
                Allowed::Requests(rule) => self.allowed_requests.push(Sourced { rule, file }),
            }
        }
        for (name, rule) in file.secrets {
            self.secrets.insert(name, Sourced { rule, file: path.to_owned() });
        }
        self.denied_hosts.extend(sourced(network.deny, path));
        self.unlisted = network.unlisted.unwrap_or(self.unlisted);
        self.allowed_commands.extend(sourced(commands.allow, path));
        self.denied_commands.extend(sourced(commands.deny, path));
        self.opaque = commands.opaque.unwrap_or(self.opaque);

        let import = |name: &str| std::env::var(name).ok();
        if let Some(env_file) = env.file.map(|env_file| directories.expand(&env_file, base)) {
            let text = read_own(&env_file)?.ok_or_else(|| {
                let (path, env_file) = (path.display(), env_file.display());
                Error::usage(format!("{path}: env.file: there is no {env_file}"))
            })?;
            self.variables.extend(env_file::parse(&text, &env_file, import)?);
            self.env_files.push(env_file);
        }
        self.variables.extend(
            env.pass.into_iter().filter_map(|name| import(&name).map(|value| (name, value))),
        );
        self.variables.extend(env.set);
        self.hidden_variables.extend(env.hide);
        self.agents.extend(file.agents);
        self.roles.extend(file.roles);
        self.limits.memory_mib = file.limits.memory_mib.or(self.limits.memory_mib);
        self.limits.processes = file.limits.processes.or(self.limits.processes);
        self.undo.budget_mib = file.undo.budget_mib.or(self.undo.budget_mib);
        self.container.image = file.container.image.or(self.container.image.take());
        self.container.runtime = file.container.runtime.or(self.container.runtime.take());
        self.served_ports.extend(file.serve.ports.iter().map(|port| port.get()));
        self.mcp.extend(file.mcp);
        for (name, entry) in file.plugins {
            let secrets = [entry.token_variable(&name), entry.webhook_secret_variable(&name)];
            self.plugin_secrets.extend(secrets);
            self.plugins.insert(name, entry.anchored(base, directories));
        }
        Ok(())
    }
}
