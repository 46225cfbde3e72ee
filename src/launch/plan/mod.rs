//! Builds a box's `Plan`: its mounts, variables and ports. Each other file here adds one part.

mod caches;
mod catalog;
mod certificates;
mod etc;
mod git_outside;
mod instructions;
mod interpreters;
mod java_trust;
mod login;
mod memory;
mod packaged_settings;
mod places;
mod program;
mod project;
mod settings;
mod system;
mod toolchains;
mod variables;
mod version_control;

use std::path::{Path, PathBuf};

use certificates::Trust;
pub use instructions::is_document;
use places::Places;
use program::AgentProgram;
pub use program::{find_trusted_program, trusted_programs};
use project::Project;
use settings::UserSettings;
use toolchains::Toolchains;
pub use variables::of_user as users_variables;

use crate::base::box_layout::{BOX_HOME, BROKER_PORT};
use crate::base::error::{Context, Error, Result};
use crate::base::host::Programs;
use crate::base::host::files::{create_beneath, create_private_directory};
use crate::forks::Fork;
use crate::guest::messages::DECOY_STAGING;
use crate::launch::agents::AgentSpec;
use crate::launch::forks::{self, OpenFork};
use crate::network::{Authority, Registries};
use crate::sandbox::{Mount, Plan, container};
use crate::workspace::{View, ViewKind, Viewer, WorkspaceRoots};

pub struct PlanInputs {
    pub viewer: Viewer,
    pub programs: Programs,
    pub place: Option<WorkspaceRoots>,
    pub writable: bool,
    /// True while no box has been able to write the workspace.
    pub is_untouched: bool,
    /// Folders that the user has granted, besides those in the settings.
    pub companions: Vec<PathBuf>,
    pub agent_spec: AgentSpec,
    pub home: PathBuf,
    /// Ports of the host that answer in the box.
    pub forwarded_ports: Vec<u16>,
    /// Set for a container, which takes its system and toolchains from here and not from the host.
    pub image: Option<crate::sandbox::images::Image>,
}

pub struct Composition {
    pub plan: Plan,
    pub view: View,
    /// For a box in a fork, with the view that it really gets. `view` then only has the project's rules.
    pub fork: Option<(Fork, View)>,
    pub registries: Registries,
    pub authority: Authority,
    /// The files of authorities that the user has given to their tools.
    pub bundles: Vec<PathBuf>,
    /// The user's instruction files and scripts, of which the box has copies.
    pub copied: std::collections::BTreeSet<PathBuf>,
}

/// Builds the tables that every plan needs, on another core while boxgate opens its store and reads
/// its settings. Later on, the plan and git keep both cores busy.
pub fn warm_up() {
    let build = || {
        std::sync::LazyLock::force(&catalog::TOOLS);
        crate::secrets::names::is_secret_name("".as_ref());
        std::sync::LazyLock::force(&variables::IS_HARMLESS);
    };
    _ = std::thread::Builder::new().spawn(build);
}

impl PlanInputs {
    /// Builds the plan on another thread, because that reads the disk. The inputs come back with
    /// what the survey has learnt.
    pub async fn compose(mut self) -> Result<(Composition, Self)> {
        let composing = tokio::task::spawn_blocking(move || Ok((self.compose_blocking()?, self)));
        composing.await.context("the scan failed")?
    }

    fn compose_blocking(&mut self) -> Result<Composition> {
        self.viewer.prepare(self.place.as_ref());
        let directories = self.viewer.directories.clone();
        let workspace = self.place.as_ref().map(|place| place.root.as_path());
        let mut plan = Plan::default();
        plan.limits = self.viewer.settings.limits;
        match &self.image {
            Some(image) => container::system::add(&mut plan, image),
            None => {
                system::add_directories(&mut plan, &directories.home);
                plan.add(DECOY_STAGING, Mount::Directory);
            }
        }
        system::add_user(&mut plan);
        system::add_proxy(&mut plan);
        system::add_host_names(&mut plan, &self.viewer.settings);
        let home = login::add_home(&mut plan, &self.agent_spec, &self.home)?;

        let mut places = Places::new(&directories, &self.programs, workspace);
        let mut toolchains = Toolchains::new(&mut plan, &places);
        if self.image.is_none() {
            toolchains.add_path();
        }
        let mount = |argv| program::mount(&mut toolchains, workspace, argv);
        let remedy = self.agent_spec.remedy.as_deref();
        let remedy =
            |error: Error| error.fix(remedy.unwrap_or("install it, or give its full path"));
        let mounted = self.agent_spec.argv.as_deref().map(mount).transpose().map_err(remedy)?;

        let packages = mounted.iter().flat_map(|mounted| &mounted.packages);
        let instructions::Added { folders: skills, copied, in_home, left_out } =
            instructions::add(&mut toolchains, &self.agent_spec, workspace);
        self.agent_spec.carried.left_out.extend(left_out);
        in_home.iter().for_each(|(path, text)| memory::replace_in_home(&home, path, text));
        let git = self.viewer.git_settings(self.place.as_ref()).clone();
        let hooks = git_outside::Hooks::of(&git, &directories.home);
        let hooks_folder = hooks.as_ref().and_then(|it| it.mount(&mut toolchains));
        let companions = self.companions.iter().chain(packages).chain(&skills).chain(&hooks_folder);
        let companions: Vec<_> = companions.cloned().collect();
        let (mut view, fork) =
            match self.place.as_ref().and_then(|it| Some((it, it.fork.as_ref()?))) {
                Some((place, name)) => {
                    let (view, fork) =
                        forks::open(&mut self.viewer, (place, &companions, self.writable), name)?;
                    (view, Some(fork))
                }
                None => (self.viewer.look(self.place.as_ref(), &companions, self.writable)?, None),
            };
        for tree in &view.trees {
            if let Some(OpenFork { fork, .. }) = fork.as_ref().filter(|_| tree.is_forked()) {
                toolchains.plan.take_tree_from(tree.root(), fork.on_disk(tree.root()));
            }
            toolchains.plan.add(tree.root(), Mount::Tree { writable: tree.writable });
            toolchains.plan.verify(tree.root())?;
        }
        let project = workspace.map(Project::at).unwrap_or_default();
        let authority = Authority::new()?;
        let trust = Trust::new(toolchains.plan, &authority.pem, &places);
        let mut settings = UserSettings::read(toolchains.plan, &mut places, trust)?;
        if self.image.is_none() {
            let added = caches::add(toolchains.plan, &places, &project, &mut view.warnings)?;
            settings.add_lines(added);
        }
        interpreters::add(&mut toolchains, &places, &project, self.is_untouched);
        hooks.iter().for_each(|it| it.add_programs(&mut toolchains));
        git_outside::add_includes(&mut toolchains, &git);
        toolchains.cover_credentials(&mut settings.copier);
        let mut trees = match view.fork_kind {
            None => view.mount_plan(),
            Some(ViewKind::Mounts) => view.beside_fork().mount_plan(),
            Some(ViewKind::Filtered) => Vec::new(),
        };
        trees.retain(|tree| !tree.covers.is_empty() || !tree.pinned_links.is_empty());
        plan.setup.trees.extend(trees);
        if let Some(place) = &self.place {
            for (link, target) in &place.links {
                plan.add(link, Mount::Link(target.clone()));
            }
            place.detours.iter().for_each(|detour| plan.add(detour, Mount::Directory));
        }

        if !self.viewer.settings.plugins.is_empty() {
            let fetched = directories.plugin_files(workspace);
            create_private_directory(&fetched)?;
            plan.show(&fetched);
        }
        if self.image.is_none() {
            system::add_var_tmp(&mut plan);
        }
        let hidden = &self.viewer.settings.hidden_variables;
        let users = variables::of_user(hidden, &self.agent_spec.secrets);
        let (mut registries, mut trust) =
            settings.add(&mut plan, &places, &users, &mut view.warnings);
        settings::add_scripts(&mut plan, &places, &project, &mut view.warnings);
        if let Some(workspace) = workspace {
            variables::add_empty_tokens(&mut plan, workspace);
        }
        let authorities = trust.for_git(&mut plan, &git.users);
        version_control::add_git(&mut plan, &self.viewer, &git.users, &authorities);
        version_control::add_jj(&mut plan, &self.viewer, &git.users);
        let brokered = self.agent_spec.login_access.brokered();
        let for_login = brokered.and_then(|it| it.login.certificates_env.as_deref());
        trust.set_variables(&mut plan, &mut self.agent_spec.variables, for_login);
        java_trust::add(&mut plan, &places, &project, &authority.pem);
        // Only a project's own programs need these, so a box without a project gets none.
        if workspace.is_some() {
            variables::add_harmless(&mut plan, &users);
        }
        if let Some(layout) = self.agent_spec.carried.layout {
            let mut unset = users.clone();
            unset.retain(|name, _| !self.agent_spec.variables.contains_key(name));
            let left_out = variables::add_for_agent(&mut plan, &unset, layout);
            self.agent_spec.carried.left_out.extend(left_out);
            if let Some(workspace) = workspace {
                let homes = (&*directories.home, &*home);
                memory::copy(layout, homes, workspace, &self.programs.box_writable);
            }
        }
        self.add_agent_spec(&mut plan, &home, mounted);
        login::add_own_folder(&mut plan, &self.agent_spec)?;
        if let Some(workspace) = workspace {
            let visible = variables::in_box(&plan);
            registries.add_project(workspace, &project.folders, users.clone(), visible);
            view.stops.set_missing_variables(variables::missing(&plan, users));
        }
        if self.image.is_none() {
            packaged_settings::add(&mut plan, &directories)?;
        }
        view.link_check = interpreters::link_check(&plan);
        let fork = fork.map(|OpenFork { fork, hold, tree }| {
            plan.locks.push(hold);
            match self.viewer.kind {
                ViewKind::Mounts => Ok((fork, view.beside_fork())),
                ViewKind::Filtered => {
                    self.viewer.serve_fork(&view, tree).map(|served| (fork, served))
                }
            }
        });
        Ok(Composition {
            fork: fork.transpose()?,
            plan,
            view,
            registries,
            authority,
            bundles: trust.into_users_bundles(),
            copied,
        })
    }

    fn add_agent_spec(&self, plan: &mut Plan, home: &Path, mounted: Option<AgentProgram>) {
        let own_bin = Path::new(BOX_HOME).join(".local/bin");
        let needed = mounted.iter().flat_map(|mounted| &mounted.path);
        let found_elsewhere = needed.filter(|folder| !self.programs.path.contains(folder));
        let images = self.image.as_ref().map(container::system::path);
        let usual = images.as_ref().unwrap_or(&self.programs.path);
        let path = usual.iter().chain(found_elsewhere).chain([&own_bin]);
        plan.set("PATH", std::env::join_paths(path).unwrap_or_default());

        let directory = self.place.as_ref().map_or(Path::new(BOX_HOME), |place| &place.root);
        plan.set("PWD", directory);
        plan.setup.directory = directory.into();
        self.agent_spec.variables.iter().for_each(|(name, value)| plan.set(name, value));
        let rule_file = self.agent_spec.carried.layout.and_then(|it| it.rule_file.as_ref());
        for (path, text) in &self.agent_spec.files {
            match path.strip_prefix("~") {
                Ok(below) if rule_file == Some(path) => memory::replace_in_home(home, below, text),
                Ok(_) if self.agent_spec.carried.renewed.contains(path) => {
                    settings::put(plan, &path.to_string_lossy(), text.clone())
                }
                // This fails if the agent has its own version of the file, which then stays.
                Ok(path) => _ = create_beneath(home, path, text.as_bytes()),
                Err(_) => plan.add(path, Mount::File(text.clone().into_bytes())),
            }
        }
        plan.setup.ports.extend(self.agent_spec.brokered.as_ref().map(|_| BROKER_PORT));
        plan.setup.ports.extend(&self.forwarded_ports);
        plan.setup.agent = mounted.map(|mounted| mounted.argv);
        system::preload_in_node(plan, self.agent_spec.node_preload.as_deref());
        plan.setup.environment = plan.variables.clone().into_iter().collect();
    }
}
