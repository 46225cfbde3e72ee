//! The steps of a launch, in order.

use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_util::sync::DropGuard;

use super::agents::accounts::LoginAccess;
use super::agents::{AgentChoice, AgentSpec};
use super::dev_servers::Publication;
use super::git_remotes::GitRemotes;
use super::plan::{Composition, PlanInputs};
use super::port_router::PortRouter;
use super::secrets::{BoxSecrets, OutsideFiles};
use super::view_driver::ViewDriver;
use super::{
    App, BoxGate, BoxUndo, Freshness, Prompter, ServerOffers, TurnMonitor, adapters, backends,
    box_gate, forks, images, no_engine, services, undo,
};
use crate::base::config::{Settings, ViewSetting};
use crate::base::error::{Cause, Error, Result};
use crate::base::host::git::Git;
use crate::base::host::{Programs, kernel};
use crate::base::quote::code_span;
use crate::gate::{AnswerOwner, BoxContext};
use crate::network::Dialer;
use crate::sandbox::images::Image;
use crate::sandbox::{Backend, Chosen, Running, mount_cached_guest};
use crate::workspace::mount_watcher::{MountWatcher, Phase};
use crate::workspace::{self, View, ViewKind, Viewer, WorkspaceRoots};

pub struct Launched {
    pub running: Running,
    /// Why the box has this back end, worded to follow "because".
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
    /// Where the box's dev servers and services are, in Markdown that also reads as plain text.
    pub addresses: Vec<String>,
    /// Dropping this ends the box's connections and closes its published ports.
    pub connections: (DropGuard, Vec<Publication>),
    /// It ends with `connections`.
    pub server_offers: Weak<ServerOffers>,
}

/// What stays the same when a launch is tried again on another back end.
struct Launch<'a> {
    app: &'a Rc<App>,
    place: Option<&'a WorkspaceRoots>,
    workspace: Option<&'a Path>,
    writable: bool,
    owner: AnswerOwner,
    prompter: Rc<dyn Prompter>,
    settings: Arc<Settings>,
    programs: Programs,
    /// True for a fork that has no folder of the host beside it. The host saves no secret in a fork,
    /// so mounts are as safe there as the filtered view.
    needs_no_view: bool,
    view: ViewSetting,
}

/// Starts a box for `place`. The gate asks `prompter` about whatever leaves it.
pub async fn launch(
    app: &Rc<App>,
    place: Option<&WorkspaceRoots>,
    writable: bool,
    owner: AnswerOwner,
    prompter: Rc<dyn Prompter>,
) -> Result<Launched> {
    let workspace = place.map(|place| place.root.as_path());
    let launching = async {
        let (settings, programs) = (Arc::new(app.settings(workspace)?), app.programs(place)?);
        // This comes before the attempts, so that one that fails does not swallow the warning.
        let planted = workspace.and_then(workspace::remove_planted);
        let (view, needs_no_view) = (settings.view, is_lone_fork(app, place, &settings)?);
        let mut launch = Launch {
            app,
            place,
            workspace,
            writable,
            owner,
            prompter,
            settings,
            programs,
            needs_no_view,
            view,
        };
        let mut launched = match launch.on_best_backend().await {
            // Only a start shows that the system forbids the view's mount.
            Err(Error { cause: Some(Cause::NoFilteredView | Cause::UnfitBackend), .. })
                if needs_no_view =>
            {
                launch.view = ViewSetting::Mounts;
                launch.on_best_backend().await
            }
            launched => launched,
        }?;
        launched.warnings.splice(..0, planted);
        let held = app.directories.held(workspace);
        launched.warnings.extend(workspace::held::left_unreviewed(&held));
        kernel::unmap_program_pages();
        Ok(launched)
    };
    launching.await.map_err(|error: Error| error.within("cannot start the box"))
}

fn is_lone_fork(app: &App, place: Option<&WorkspaceRoots>, settings: &Settings) -> Result<bool> {
    let Some(place) = place.filter(|it| it.fork.is_some() && it.extra.is_empty()) else {
        return Ok(false);
    };
    Ok(settings.companions.is_empty() && app.gate.companions(&place.root)?.is_empty())
}

impl Launch<'_> {
    async fn on_best_backend(&self) -> Result<Launched> {
        let chooser = self.app.chooser(&self.settings, &self.programs);
        backends::on_best(self.app, &chooser, async |it| self.on(it).await).await
    }

    async fn on(&self, chosen: Chosen) -> Result<Launched> {
        let Self { app, place, settings, .. } = self;
        let dialer = Rc::new(Dialer::from_env(|name| std::env::var(name).ok())?);
        let mut warnings = Vec::from_iter(chosen.warning());
        let backends_reason = chosen.why();

        // Find what the box is made of. The view is chosen first, since it may refuse the box and
        // an image can take minutes to build.
        let driver =
            ViewDriver::choose(app, &chosen.backend, self.view, *place, self.needs_no_view)?;
        let (image, built) = images::provide(app, &chosen.backend, settings, *place).await?;
        let mut inputs = self.plan_inputs(driver.kind(), image)?;
        let adapter = adapters::provide(app, &mut inputs).await?;
        warnings.extend(adapter.warning);
        let host = (&self.programs, &app.directories);
        let outside_files = OutsideFiles::add_to(&mut inputs.agent_spec, settings, host);

        // Plan it.
        let surveyed = SystemTime::now();
        let withheld_before = inputs.viewer.withheld.clone();
        let (
            Composition { mut plan, mut view, fork, registries, authority, bundles, copied },
            inputs,
        ) = inputs.compose().await?;
        dialer.also_trust(bundles);
        let PlanInputs { viewer, mut agent_spec, companions, .. } = inputs;
        // The store must know both of these before the box can change anything.
        app.store.update_withheld(&withheld_before, &viewer.withheld)?;
        self.note_writable_trees(&view)?;
        if matches!(agent_spec.login_access, LoginAccess::SigningIn { .. }) {
            // The caller runs the login on a terminal, so the guest must not start it.
            agent_spec.argv = plan.setup.agent.take();
        }
        plan.locks.extend(adapter.installed.map(|installed| installed.hold));
        no_engine::add_to(&mut plan);
        if matches!(chosen.backend, Backend::Bubblewrap(_)) {
            mount_cached_guest(&mut plan, &app.directories.cache)?;
        }
        warnings.append(&mut view.warnings);

        // Start what serves it on the host: the view, undo's recording, services and ports.
        let (fork, in_fork) = fork.unzip();
        let mounted = in_fork.as_ref().unwrap_or(&view);
        let tracker = self.workspace.and_then(|root| match &fork {
            None => Some(app.trackers.of(root, &viewer.git, settings)),
            Some(fork) => driver
                .kind()
                .reports_changes()
                .then(|| app.trackers.of_fork(fork, root, &viewer.git, settings)),
        });
        let rebuildable = fork.iter().flat_map(|fork| fork.rebuildable());
        let (ask, questions) = unbounded_channel();
        let (tell, notices) = unbounded_channel();
        let observer = tracker
            .as_ref()
            .filter(|_| self.writable)
            .map(|it| it.observer(mounted.project_roots(), rebuildable.collect(), ask));
        driver.prepare(&mut plan, mounted, &viewer, observer, tell)?;
        let context =
            Rc::new(box_gate::context(app, &viewer, *place, view, &agent_spec, plan.shown()));
        let mounted = in_fork.map_or_else(|| context.view.clone(), Arc::new);
        services::up(&context).await?;
        let read_once = adapter.pointer.into_iter().chain(copied);
        let freshness =
            Freshness::new(&context, companions, agent_spec.login_watch.clone(), read_once);
        let box_gate =
            BoxGate::new(Rc::clone(app), context.clone(), self.owner, self.prompter.clone());
        let secrets = BoxSecrets::new(box_gate.clone(), viewer.git.clone(), outside_files);
        let git =
            GitRemotes::new(box_gate.clone(), dialer.clone(), viewer.git_settings(*place).clone());
        let router = PortRouter::new(
            box_gate.clone(),
            dialer,
            &agent_spec,
            authority,
            registries,
            secrets,
            git.clone(),
        )?;
        let closing = router.closing();
        router.spawn(pass_on_notices(notices, self.prompter.clone()));
        router.spawn(undo::ask_about_room(questions, box_gate.clone()));
        let image_warnings = built.map(|built| built.warnings(context.view.clone()));

        // Start the box. If the view has broken down, that explains a failure best.
        let router = Rc::new(router);
        let answering = router.clone();
        let accept = move |call, stream| answering.answer(call, stream);
        let started = backends::start(app, chosen.backend, plan, self.workspace, accept).await;
        let mut running =
            started.map_err(|error| mounted.failure().get().cloned().unwrap_or(error))?;
        running.runner.stops = context.stops().clone();
        running.runner.view_kind = driver.kind();
        git.attach(&running.runner);
        fork.iter().for_each(forks::snapshot_in_background);

        // Watch it. A box with no agent runs one command, whose whole life counts as a turn.
        let phase =
            if app.agent == AgentChoice::NoAgent { Phase::InTurn } else { Phase::BetweenTurns };
        let mut monitor = TurnMonitor::new(mounted.clone(), phase, surveyed);
        if driver.needs_watcher() {
            let watcher = MountWatcher::new(mounted, surveyed, phase, running.coverer());
            monitor.run_watcher(watcher, self.prompter.clone());
        }
        warnings.extend(running.runner.limits.warning(settings.limits));
        if let Some(image_warnings) = image_warnings {
            warnings.extend(image_warnings.await.unwrap_or_default());
        }
        let mut addresses = service_addresses(settings);
        let published = app.dev_servers.publish(&box_gate, &running.runner, &mut addresses).await;
        let offers = Rc::new(ServerOffers::new(box_gate, running.runner.clone()));
        let server_offers = Rc::downgrade(&offers);
        router.spawn(offers.watch(router.has_listened.clone()));
        Ok(Launched {
            server_offers,
            running,
            backends_reason,
            undo: tracker.map(|it| BoxUndo::new(it, &context)),
            context,
            agent_spec,
            git: viewer.git,
            freshness,
            monitor,
            warnings,
            addresses,
            connections: (closing, published),
        })
    }

    fn plan_inputs(&self, kind: ViewKind, image: Option<Image>) -> Result<PlanInputs> {
        let Self { app, settings, programs, .. } = self;
        let written = app.store.written_directories()?;
        Ok(PlanInputs {
            viewer: Viewer { kind, ..app.viewer(settings.clone(), programs)? },
            programs: programs.clone(),
            image,
            place: self.place.cloned(),
            writable: self.writable,
            is_untouched: self.workspace.is_some_and(|root| {
                !written.iter().any(|it| root.starts_with(it) || it.starts_with(root))
            }),
            companions: self.workspace.map_or(Ok(Vec::new()), |root| app.gate.companions(root))?,
            agent_spec: app.agent.agent_spec(settings, &app.directories)?,
            home: app.directories.box_home(&app.storage_name(), self.workspace),
            forwarded_ports: settings.host_ports().into_iter().collect(),
        })
    }

    /// From now on, the host takes no program from these trees.
    fn note_writable_trees(&self, view: &View) -> Result<()> {
        let known = self.app.store.written_directories()?;
        let roots = view.trees.iter().filter(|tree| tree.writable).map(|tree| tree.root());
        roots
            .filter(|root| !known.iter().any(|known| known == root))
            .try_for_each(|root| self.app.store.note_written(root))
    }
}

async fn pass_on_notices(mut notices: UnboundedReceiver<String>, prompter: Rc<dyn Prompter>) {
    while let Some(notice) = notices.recv().await {
        prompter.tell(code_span(&notice));
    }
}

fn service_addresses(settings: &Settings) -> Vec<String> {
    let services = settings.compose.iter().flat_map(|compose| &compose.services);
    services
        .filter_map(|it| {
            Some(format!("The service `{}` is at `{}`, until `boxgate down`", it.name, it.url()?))
        })
        .collect()
}
