//! Joins settings, workspace, sandbox, gate and egress into one live box. Every command that
//! starts a box comes through here.

mod adapters;
pub mod agents;
mod backends;
mod connections;
mod delegation;
mod dev_servers;
pub mod fixed_answer;
mod freshness;
mod gone_projects;
mod held;
mod images;
pub mod plan;
mod registries;
pub mod services;
mod stamps;
pub mod tools;
mod turn_monitor;
mod undo;
mod view;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

pub use connections::{BoxGate, OpenTurn, Prompter};
pub use delegation::Delegation;
pub use freshness::{Change, Freshness};
pub use gone_projects::GoneProject;
pub use held::review_held;
pub use turn_monitor::TurnMonitor;
pub use undo::BoxUndo;

use crate::base::config::{Directories, Overrides, Settings};
use crate::base::error::{Context, Error, Result};
use crate::base::host::git::Git;
use crate::base::host::{BoxWritableDirs, Programs};
use crate::base::net::Destination;
use crate::base::store::Store;
use crate::gate::{BoxContext, Gate, Holder};
use crate::launch::agents::accounts::Custody;
use crate::launch::agents::{AgentSpec, Choice};
use crate::launch::plan::{Composition, PlanInputs};
use crate::sandbox;
use crate::sandbox::{Chosen, Running};
use crate::workspace::mount_watcher::{MountWatcher, Phase};
use crate::workspace::{self, Place, View, ViewKind, Viewer};

/// What one boxgate process knows of the host.
pub struct App {
    pub directories: Directories,
    pub store: Rc<Store>,
    pub gate: Gate,
    pub flags: Overrides,
    pub agent: Choice,
    pub tools: crate::launch::tools::Toolboxes,
    /// What must end before boxgate does.
    pub chores: tokio_util::task::TaskTracker,
    dev_servers: dev_servers::DevServers,
    /// Set once a guest was not allowed to mount the filtered view. Only a launch tells.
    host_mounts_view: std::cell::Cell<bool>,
    trackers: undo::Trackers,
    /// Set in a sub-run.
    pub delegation: Option<Delegation>,
}

pub struct Launched {
    pub running: Running,
    /// Why it has this back end. It finishes "because".
    pub backends_reason: String,
    pub context: Rc<BoxContext>,
    pub agent_spec: AgentSpec,
    pub git: Git,
    pub freshness: Freshness,
    pub monitor: TurnMonitor,
    /// `None` for a box that has no project.
    pub undo: Option<BoxUndo>,
    /// For the user, in plain text.
    pub warnings: Vec<String>,
    /// Where its dev servers and services are, in Markdown that also reads as plain text.
    pub addresses: Vec<String>,
    /// Dropping this ends them.
    pub connections: (tokio_util::sync::DropGuard, dev_servers::Published),
}

struct Request<'a> {
    place: Option<&'a Place>,
    writable: bool,
    holder: Holder,
    prompter: Rc<dyn Prompter>,
}

impl App {
    pub fn open(flags: Overrides, agent: Choice) -> Result<Rc<Self>> {
        Self::open_in(Directories::from_environment()?, flags, agent)
    }

    pub fn open_in(directories: Directories, flags: Overrides, agent: Choice) -> Result<Rc<Self>> {
        let store = Rc::new(Store::open(&directories.state)?);
        Ok(Rc::new(Self {
            directories,
            gate: Gate::new(store.clone()),
            store,
            flags,
            agent,
            tools: Default::default(),
            chores: Default::default(),
            dev_servers: Default::default(),
            host_mounts_view: false.into(),
            trackers: Default::default(),
            delegation: None,
        }))
    }

    pub fn settings(&self, workspace: Option<&Path>) -> Result<Settings> {
        let mut settings = Settings::load(&self.directories, &self.store, self.flags, workspace)?;
        if let Some(delegation) = &self.delegation {
            settings.capabilities = settings.capabilities.intersect(&delegation.capabilities);
            // Those ports are the waiting turn's.
            settings.served_ports.retain(|_| delegation.within.is_none());
        }
        Ok(settings)
    }

    pub fn locate(&self, cwd: &Path, extra: &[PathBuf]) -> Result<Place> {
        match self.within() {
            Some(place) => Ok(place.clone()),
            None => workspace::locate(cwd, extra, &self.directories, &self.box_writable(None)?),
        }
    }

    /// The workspace of the directory that boxgate was started in.
    pub fn here(&self) -> Result<Place> {
        self.locate(&self.directory()?, &[])
    }

    pub fn box_writable(&self, place: Option<&Place>) -> Result<BoxWritableDirs> {
        let mut box_writable = self.store.written_directories()?;
        box_writable.extend(self.directories.box_storage());
        box_writable.extend(
            place.into_iter().flat_map(|place| place.extra.iter().chain([&place.root])).cloned(),
        );
        Ok(BoxWritableDirs(box_writable))
    }

    pub fn git(&self, context: &BoxContext) -> Git {
        Git::new(&Programs::new(context.box_writable.clone()), &self.directories.home)
    }

    fn viewer(&self, settings: Arc<Settings>, programs: &Programs) -> Result<Viewer> {
        Ok(Viewer {
            kind: ViewKind::Mounts,
            directories: self.directories.clone(),
            settings,
            git: Git::new(programs, &self.directories.home),
            users_git_config: Vec::new(),
            box_writable: programs.box_writable.clone(),
            withheld: self.store.withheld()?,
        })
    }

    /// What a box started now would see and be allowed, without starting one or changing anything.
    pub fn preview(&self, place: &Place) -> Result<(BoxContext, Git)> {
        let programs = Programs::new(self.box_writable(Some(place))?);
        let mut viewer = self.viewer(Arc::new(self.settings(Some(&place.root))?), &programs)?;
        let view = viewer.look(Some(place), &self.gate.companions(&place.root)?, false)?;
        let git = viewer.git.clone();
        Ok((self.context(viewer, Some(place), view, &AgentSpec::default(), Vec::new()), git))
    }

    /// The gate as it holds in `place`, for what boxgate does with no box.
    pub fn box_gate(
        self: &Rc<Self>,
        place: Option<&Place>,
        prompter: Rc<dyn Prompter>,
    ) -> Result<Rc<BoxGate>> {
        let settings = Arc::new(self.settings(place.map(|place| place.root.as_path()))?);
        let agent_spec = Choice::Nobody.agent_spec(&settings, &self.directories)?;
        let policy = settings.policy;
        let mut viewer = self.viewer(settings, &Programs::new(self.box_writable(place)?))?;
        let view = viewer.look(None, &[], false)?;
        let mut context = self.context(viewer, place, view, &agent_spec, Vec::new());
        context.principal = "user".into();
        let (app, context) = (self.clone(), Rc::new(context));
        Ok(Rc::new(BoxGate { app, context, holder: Holder::Box(0), prompter, policy }))
    }

    /// `prompter` is whom the gate asks about this box's connections.
    pub async fn launch(
        self: &Rc<Self>,
        place: Option<&Place>,
        writable: bool,
        holder: Holder,
        prompter: Rc<dyn Prompter>,
    ) -> Result<Launched> {
        let launch = async || {
            let settings = Arc::new(self.settings(place.map(|place| place.root.as_path()))?);
            let programs = Programs::new(self.box_writable(place)?);
            // Outside the attempts, so that one that fails does not swallow the warning.
            let planted = place.and_then(|place| workspace::remove_planted(&place.root));
            let on = async |chosen| {
                let request = Request { place, writable, holder, prompter: prompter.clone() };
                self.try_launch(request, chosen, settings.clone(), programs.clone()).await
            };
            let mut launched = self.on_best_backend(&settings, &programs, on).await?;
            launched.warnings.splice(..0, planted);
            let held = self.directories.held(place.map(|place| place.root.as_path()));
            launched.warnings.extend(workspace::held::left_unreviewed(&held));
            Ok(launched)
        };
        launch().await.map_err(|error: Error| error.within("cannot start the box"))
    }

    async fn try_launch(
        self: &Rc<Self>,
        Request { place, writable, holder, prompter }: Request<'_>,
        chosen: Chosen,
        settings: Arc<Settings>,
        programs: Programs,
    ) -> Result<Launched> {
        let workspace = place.map(|place| place.root.as_path());
        let dialer = Rc::new(crate::network::Dialer::from_env(|name| std::env::var(name).ok())?);
        let mut warnings: Vec<_> = chosen.warning().into_iter().collect();
        // Before the image, which can take minutes to build.
        let kind = chosen.backend.view(settings.view, workspace)?;
        let (image, built) = match chosen.backend.containers() {
            Some(containers) => {
                let (image, built) = self.provide_image(containers, &settings, place).await?;
                (Some(image), built)
            }
            None => (None, None),
        };

        let mut inputs = PlanInputs {
            viewer: Viewer { kind, ..self.viewer(settings.clone(), &programs)? },
            programs,
            image,
            place: place.cloned(),
            writable,
            companions: workspace
                .map(|workspace| self.gate.companions(workspace))
                .transpose()?
                .unwrap_or_default(),
            agent_spec: self.agent.agent_spec(&settings, &self.directories)?,
            home: self.directories.box_home(&self.tenant(), workspace),
            forwarded_ports: settings
                .allowed_hosts
                .iter()
                .filter_map(|host| host.rule.loopback_port())
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect(),
        };
        let adapter = self.provide_adapter(&mut inputs).await?;
        let surveyed = std::time::SystemTime::now();
        let withheld_before = inputs.viewer.withheld.clone();
        let composing = tokio::task::spawn_blocking(move || {
            inputs.compose().map(|composition| (composition, inputs))
        });
        let (
            Composition { mut plan, mut view, registries, issuers },
            PlanInputs { viewer, mut agent_spec, companions, .. },
        ) = composing.await.context("the scan failed")??;

        // Both must be on record before the box can change anything.
        self.store.update_withheld(&withheld_before, &viewer.withheld)?;
        let known = self.store.written_directories()?;
        let written = view.trees.iter().filter(|tree| tree.writable).map(|tree| tree.root());
        written
            .filter(|root| !known.iter().any(|known| known == root))
            .try_for_each(|root| self.store.note_written(root))?;

        if matches!(agent_spec.custody, Custody::SigningIn) {
            // It is run on a terminal, not on the box's pipes.
            agent_spec.argv = plan.setup.agent.take();
        }
        let goes_by_name = matches!(chosen.backend, sandbox::Backend::Seatbelt);
        if goes_by_name {
            plan.by_name = view.by_name();
        }
        warnings.append(&mut view.warnings);
        let git = viewer.git.clone();
        let tracker = workspace.map(|workspace| self.tracker(workspace, &git, &settings));
        let (asking, questions) = tokio::sync::mpsc::unbounded_channel();
        let observer = tracker
            .as_ref()
            .filter(|_| writable)
            .map(|it| it.observer(view.project_roots(), asking));
        let notices = self.serve_view(&view, &viewer, observer, &chosen.backend, &mut plan)?;
        let context = Rc::new(self.context(viewer, place, view, &agent_spec, plan.shown()));
        crate::launch::services::up(&context).await?;
        let freshness = Freshness::new(self, &context, companions, agent_spec.login_watch.clone())
            .watching(adapter.pointer);
        plan.locks.extend(adapter.installed.map(|installed| installed.hold));
        let doors = connections::PortRouter::new(
            self.clone(),
            context.clone(),
            holder,
            prompter,
            dialer,
            agent_spec.brokered.clone(),
        )
        .with_registries(registries)
        .with_issuers(issuers, &agent_spec.custody);
        let (closing, box_gate) = (doors.closing(), doors.box_gate.clone());
        if let Some(notices) = notices {
            doors.tell_all(notices);
            doors.ask_all(questions);
        }
        let images_warnings = built.map(|built| built.warnings(context.view.clone()));
        let backends_reason = chosen.why();
        let accept = move |port, stream| doors.accept(port, stream);
        let started = self.start(chosen.backend, plan, workspace, accept).await;
        let running =
            started.map_err(|error| context.view.breakdown().get().cloned().unwrap_or(error))?;
        // A command's whole life counts as one turn.
        let phase = if self.agent == Choice::Nobody { Phase::InTurn } else { Phase::BetweenTurns };
        let mount_watcher =
            || MountWatcher::new(context.view.clone(), surveyed, phase, running.coverer());
        let mut monitor = TurnMonitor::new(context.view.clone(), phase, surveyed);
        if context.view.kind() == ViewKind::Mounts && !goes_by_name {
            monitor = monitor.with(mount_watcher(), box_gate.prompter.clone());
        }
        warnings.extend(running.runner.limits.warning(settings.limits));
        if let Some(images_warnings) = images_warnings {
            warnings.extend(images_warnings.await.unwrap_or_default());
        }
        let services = context.settings.compose.iter().flat_map(|compose| &compose.services);
        let mut addresses: Vec<_> = services
            .filter_map(|it| {
                Some(format!(
                    "The service `{}` is at `{}`, until `boxgate down`",
                    it.name,
                    it.url()?
                ))
            })
            .collect();
        let published =
            self.dev_servers.publish(&box_gate, &running.runner, |line| addresses.push(line));
        let connections = (closing, published.await);
        Ok(Launched {
            running,
            backends_reason,
            undo: tracker.map(|tracker| BoxUndo::new(tracker, &context)),
            context,
            agent_spec,
            git,
            freshness,
            monitor,
            warnings,
            addresses,
            connections,
        })
    }

    fn context(
        &self,
        viewer: Viewer,
        place: Option<&Place>,
        view: View,
        agent_spec: &AgentSpec,
        shown: Vec<PathBuf>,
    ) -> BoxContext {
        BoxContext {
            principal: self.principal(),
            workspace: place.map(|place| place.root.clone()),
            boundary: sandbox::boundary(&viewer.settings),
            settings: viewer.settings,
            view: Arc::new(view),
            shown,
            agents_hosts: agent_spec.hosts.clone(),
            brokered_to: agent_spec
                .brokered
                .as_ref()
                .and_then(|brokered| Destination::from_url(&brokered.upstream).ok()),
            secrets: agent_spec.secrets.clone(),
            directories: viewer.directories,
            box_writable: viewer.box_writable,
        }
    }
}

/// As the user's shell spells it, so that paths through a link work in the box too.
pub fn current_directory() -> Result<PathBuf> {
    let real = std::env::current_dir()
        .map_err(|error| Error::new(format!("cannot find the current directory: {error}")))?;
    let spelled = std::env::var_os("PWD").map(PathBuf::from);
    Ok(spelled
        .filter(|spelled| {
            spelled.is_absolute() && spelled.canonicalize().is_ok_and(|resolved| resolved == real)
        })
        .unwrap_or(real))
}
