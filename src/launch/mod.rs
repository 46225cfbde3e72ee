//! Joins settings, workspace, sandbox, gate and egress into one live box. Every command that
//! starts a box comes through here.

mod adapters;
mod backends;
mod connections;
mod dev_servers;
mod freshness;
mod gone_projects;
mod held;
mod images;
mod mandate;
mod registries;
mod stamps;
mod undo;
mod view;
mod vigil;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

pub use connections::{Face, Keeper, OpenTurn};
pub use freshness::{Change, Freshness};
pub use gone_projects::GoneProject;
pub use held::review_held;
pub use mandate::Mandate;
pub use undo::BoxUndo;
pub use vigil::Vigil;

use crate::agents::accounts::Custody;
use crate::agents::{Choice, Occupant};
use crate::config::{Directories, Overrides, Settings};
use crate::egress::Destination;
use crate::error::{Context, Error, Result};
use crate::gate::{Gate, Holder, Scene};
use crate::host::git::Git;
use crate::host::{Programs, Tainted};
use crate::sandbox::{self, Chosen, Composition, Ingredients, Running};
use crate::store::Store;
use crate::workspace::sentry::{Phase, Sentry};
use crate::workspace::{self, Place, View, ViewKind, Viewer};

/// What one boxgate process knows of the host.
pub struct Machine {
    pub directories: Directories,
    pub store: Rc<Store>,
    pub gate: Gate,
    pub flags: Overrides,
    pub agent: Choice,
    pub tools: crate::tools::Toolboxes,
    /// What must end before boxgate does.
    pub chores: tokio_util::task::TaskTracker,
    dev_servers: dev_servers::DevServers,
    /// Set once a guest was not allowed to mount the filtered view. Only a launch tells.
    host_mounts_view: std::cell::Cell<bool>,
    trackers: undo::Trackers,
    /// Set in a sub-run.
    pub mandate: Option<Mandate>,
}

pub struct Launched {
    pub running: Running,
    /// Why it has this back end. It finishes "because".
    pub backends_reason: String,
    pub scene: Rc<Scene>,
    pub occupant: Occupant,
    pub git: Git,
    pub freshness: Freshness,
    pub vigil: Vigil,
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
    face: Rc<dyn Face>,
}

impl Machine {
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
            mandate: None,
        }))
    }

    pub fn settings(&self, workspace: Option<&Path>) -> Result<Settings> {
        let mut settings = Settings::load(&self.directories, &self.store, self.flags, workspace)?;
        if let Some(mandate) = &self.mandate {
            settings.capabilities = settings.capabilities.intersect(&mandate.capabilities);
            // Those ports are the waiting turn's.
            settings.served_ports.retain(|_| mandate.within.is_none());
        }
        Ok(settings)
    }

    pub fn locate(&self, cwd: &Path, extra: &[PathBuf]) -> Result<Place> {
        match self.within() {
            Some(place) => Ok(place.clone()),
            None => workspace::locate(cwd, extra, &self.directories, &self.tainted(None)?),
        }
    }

    /// The workspace of the directory that boxgate was started in.
    pub fn here(&self) -> Result<Place> {
        self.locate(&self.directory()?, &[])
    }

    pub fn tainted(&self, place: Option<&Place>) -> Result<Tainted> {
        let mut tainted = self.store.written_directories()?;
        tainted.extend(self.directories.box_storage());
        tainted.extend(
            place.into_iter().flat_map(|place| place.extra.iter().chain([&place.root])).cloned(),
        );
        Ok(Tainted(tainted))
    }

    pub fn git(&self, scene: &Scene) -> Git {
        Git::new(&Programs::new(scene.tainted.clone()), &self.directories.home)
    }

    fn viewer(&self, settings: Arc<Settings>, programs: &Programs) -> Result<Viewer> {
        Ok(Viewer {
            kind: ViewKind::Mounts,
            directories: self.directories.clone(),
            settings,
            git: Git::new(programs, &self.directories.home),
            users_git_config: Vec::new(),
            tainted: programs.tainted.clone(),
            withheld: self.store.withheld()?,
        })
    }

    /// What a box started now would see and be allowed, without starting one or changing anything.
    pub fn preview(&self, place: &Place) -> Result<(Scene, Git)> {
        let programs = Programs::new(self.tainted(Some(place))?);
        let mut viewer = self.viewer(Arc::new(self.settings(Some(&place.root))?), &programs)?;
        let view = viewer.look(Some(place), &self.gate.companions(&place.root)?, false)?;
        let git = viewer.git.clone();
        Ok((self.scene(viewer, Some(place), view, &Occupant::default(), Vec::new()), git))
    }

    /// The gate as it holds in `place`, for what boxgate does with no box.
    pub fn keeper(
        self: &Rc<Self>,
        place: Option<&Place>,
        face: Rc<dyn Face>,
    ) -> Result<Rc<Keeper>> {
        let settings = Arc::new(self.settings(place.map(|place| place.root.as_path()))?);
        let occupant = Choice::Nobody.occupant(&settings, &self.directories)?;
        let policy = settings.policy;
        let mut viewer = self.viewer(settings, &Programs::new(self.tainted(place)?))?;
        let view = viewer.look(None, &[], false)?;
        let mut scene = self.scene(viewer, place, view, &occupant, Vec::new());
        scene.principal = "user".into();
        let (machine, scene) = (self.clone(), Rc::new(scene));
        Ok(Rc::new(Keeper { machine, scene, holder: Holder::Box(0), face, policy }))
    }

    /// `face` is whom the gate asks about this box's connections.
    pub async fn launch(
        self: &Rc<Self>,
        place: Option<&Place>,
        writable: bool,
        holder: Holder,
        face: Rc<dyn Face>,
    ) -> Result<Launched> {
        let launch = async || {
            let settings = Arc::new(self.settings(place.map(|place| place.root.as_path()))?);
            let programs = Programs::new(self.tainted(place)?);
            // Outside the attempts, so that one that fails does not swallow the warning.
            let planted = place.and_then(|place| workspace::remove_planted(&place.root));
            let on = async |chosen| {
                let request = Request { place, writable, holder, face: face.clone() };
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
        Request { place, writable, holder, face }: Request<'_>,
        chosen: Chosen,
        settings: Arc<Settings>,
        programs: Programs,
    ) -> Result<Launched> {
        let workspace = place.map(|place| place.root.as_path());
        let dialer = Rc::new(crate::egress::Dialer::from_env(|name| std::env::var(name).ok())?);
        let mut warnings: Vec<_> = chosen.warning().into_iter().collect();
        // Before the image, which can take minutes to build.
        let kind = chosen.maker.view(settings.view, workspace)?;
        let (image, built) = match chosen.maker.containers() {
            Some(containers) => {
                let (image, built) = self.provide_image(containers, &settings, place).await?;
                (Some(image), built)
            }
            None => (None, None),
        };

        let mut ingredients = Ingredients {
            viewer: Viewer { kind, ..self.viewer(settings.clone(), &programs)? },
            programs,
            image,
            place: place.cloned(),
            writable,
            companions: workspace
                .map(|workspace| self.gate.companions(workspace))
                .transpose()?
                .unwrap_or_default(),
            occupant: self.agent.occupant(&settings, &self.directories)?,
            home: self.directories.box_home(&self.tenant(), workspace),
            forwarded_ports: settings
                .allowed_hosts
                .iter()
                .filter_map(|host| host.rule.loopback_port())
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect(),
        };
        let adapter = self.provide_adapter(&mut ingredients).await?;
        let surveyed = std::time::SystemTime::now();
        let withheld_before = ingredients.viewer.withheld.clone();
        let composing = tokio::task::spawn_blocking(move || {
            ingredients.compose().map(|composition| (composition, ingredients))
        });
        let (
            Composition { mut plan, mut view, registries, issuers },
            Ingredients { viewer, mut occupant, companions, .. },
        ) = composing.await.context("the scan failed")??;

        // Both must be on record before the box can change anything.
        self.store.update_withheld(&withheld_before, &viewer.withheld)?;
        let known = self.store.written_directories()?;
        let written = view.trees.iter().filter(|tree| tree.writable).map(|tree| tree.root());
        written
            .filter(|root| !known.iter().any(|known| known == root))
            .try_for_each(|root| self.store.note_written(root))?;

        if matches!(occupant.custody, Custody::SigningIn) {
            // It is run on a terminal, not on the box's pipes.
            occupant.argv = plan.setup.agent.take();
        }
        let goes_by_name = matches!(chosen.maker, sandbox::Maker::Seatbelt);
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
        let notices = self.serve_view(&view, &viewer, observer, &chosen.maker, &mut plan)?;
        let scene = Rc::new(self.scene(viewer, place, view, &occupant, plan.shown()));
        crate::services::up(&scene).await?;
        let freshness = Freshness::new(self, &scene, companions, occupant.login_watch.clone())
            .watching(adapter.pointer);
        plan.locks.extend(adapter.installed.map(|installed| installed.hold));
        let doors = connections::Doors::new(
            self.clone(),
            scene.clone(),
            holder,
            face,
            dialer,
            occupant.brokered.clone(),
        )
        .with_registries(registries)
        .with_issuers(issuers, &occupant.custody);
        let (closing, keeper) = (doors.closing(), doors.keeper.clone());
        if let Some(notices) = notices {
            doors.tell_all(notices);
            doors.ask_all(questions);
        }
        let images_warnings = built.map(|built| built.warnings(scene.view.clone()));
        let backends_reason = chosen.why();
        let accept = move |port, stream| doors.accept(port, stream);
        let started = self.start(chosen.maker, plan, workspace, accept).await;
        let running =
            started.map_err(|error| scene.view.breakdown().get().cloned().unwrap_or(error))?;
        // A command's whole life counts as one turn.
        let phase = if self.agent == Choice::Nobody { Phase::InTurn } else { Phase::BetweenTurns };
        let sentry = || Sentry::new(scene.view.clone(), surveyed, phase, running.coverer());
        let mut vigil = Vigil::new(scene.view.clone(), phase, surveyed);
        if scene.view.kind() == ViewKind::Mounts && !goes_by_name {
            vigil = vigil.with(sentry(), keeper.face.clone());
        }
        warnings.extend(running.runner.limits.warning(settings.limits));
        if let Some(images_warnings) = images_warnings {
            warnings.extend(images_warnings.await.unwrap_or_default());
        }
        let services = scene.settings.compose.iter().flat_map(|compose| &compose.services);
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
            self.dev_servers.publish(&keeper, &running.runner, |line| addresses.push(line));
        let connections = (closing, published.await);
        Ok(Launched {
            running,
            backends_reason,
            undo: tracker.map(|tracker| BoxUndo::new(tracker, &scene)),
            scene,
            occupant,
            git,
            freshness,
            vigil,
            warnings,
            addresses,
            connections,
        })
    }

    fn scene(
        &self,
        viewer: Viewer,
        place: Option<&Place>,
        view: View,
        occupant: &Occupant,
        shown: Vec<PathBuf>,
    ) -> Scene {
        Scene {
            principal: self.principal(),
            workspace: place.map(|place| place.root.clone()),
            boundary: sandbox::boundary(&viewer.settings),
            settings: viewer.settings,
            view: Arc::new(view),
            shown,
            agents_hosts: occupant.hosts.clone(),
            brokered_to: occupant
                .brokered
                .as_ref()
                .and_then(|brokered| Destination::from_url(&brokered.upstream).ok()),
            secrets: occupant.secrets.clone(),
            directories: viewer.directories,
            tainted: viewer.tainted,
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
