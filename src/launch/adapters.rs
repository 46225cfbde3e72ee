//! Gives a box its agent's adapter, and installs a missing one in a box of its own.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{spawn_blocking, spawn_local};

use super::agents::AgentSpec;
use super::agents::install::{Installed, PackageDir, PendingInstall};
use super::node::{self, Fit, Need};
use super::plan::{PlanInputs, find_trusted_program};
use super::registries::Registries;
use super::{App, backends};
use crate::base::box_layout::{BOX_HOME, PROXY_PORT};
use crate::base::config::{Package, Release, Settings};
use crate::base::error::{Context, Error, Result};
use crate::base::host::Programs;
use crate::base::log;
use crate::guest::messages::Call;
use crate::network::{self, Dialer};
use crate::sandbox::ProbeDepth;

/// How long a launch waits for an install. CodeCompanion gives `initialize` 20 seconds, in which
/// the agent must start too.
const FIRST_INSTALL_TIMEOUT: Duration = Duration::from_secs(14);

/// An agent's program, and the package that provides it.
#[derive(Clone)]
struct Adapter {
    program: String,
    package: Package,
    package_dir: PackageDir,
}

#[derive(Default)]
pub(super) struct Provided {
    pub installed: Option<Installed>,
    /// A link that each install replaces, so a change to it calls for a new box.
    pub pointer: Option<PathBuf>,
    pub warning: Option<String>,
}

impl Adapter {
    /// `None` for an agent whose program does not come from a package.
    fn of(app: &App, agent: &AgentSpec) -> Option<Self> {
        let program = agent.argv.as_ref()?.first()?.to_str().filter(|name| !name.contains('/'))?;
        let package = agent.package.clone()?;
        let package_dir = PackageDir::of(&package, &app.directories);
        Some(Self { program: program.into(), package_dir, package })
    }

    fn is_missing(&self, app: &App, programs: &Programs) -> bool {
        self.path(app, programs).is_none()
    }

    fn path(&self, app: &App, programs: &Programs) -> Option<PathBuf> {
        let installed = self.package_dir.current().map(|it| it.program(&self.program));
        installed.or_else(|| find_trusted_program(&self.program, programs, &app.directories.home))
    }

    async fn node_for(&self, path: &Path, app: &App, programs: &Programs) -> Result<Fit> {
        node::fit(&self.program, Need::of_program(path), programs, &app.directories.home).await
    }
}

/// What keeps the agent's program from running, or is likely to. It installs and starts nothing.
pub async fn problems(app: &App, agent: &AgentSpec, programs: &Programs) -> Vec<Error> {
    let home = &app.directories.home;
    let Some(adapter) = Adapter::of(app, agent) else {
        let name = agent.argv.iter().flatten().next().and_then(|name| name.to_str());
        let is_missing = |name: &&str| {
            !name.contains('/')
                && programs
                    .all(name)
                    .chain(find_trusted_program(name, programs, home))
                    .next()
                    .is_none()
        };
        let missing = name.filter(is_missing).map(|name| {
            Error::new(format!("there is no `{}` on PATH", crate::base::text::one_line(name)))
                .fix("install it, or give its full path in the agent's `command`")
        });
        return Vec::from_iter(missing);
    };
    let (mut problems, path) = (Vec::new(), adapter.path(app, programs));
    let fit = match &path {
        Some(path) => adapter.node_for(path, app, programs).await,
        None => {
            node::fit(&adapter.program, Need::of_package(&adapter.package), programs, home).await
        }
    };
    let tools: &[_] = match &path {
        None => &["node", "npm"],
        Some(path) if node::is_script(path) => &["node"],
        Some(_) => &[],
    };
    problems.extend(tools.iter().find_map(|name| find_tool(name, programs, home).err()));
    if let Ok(Fit::Doubtful(error)) | Err(error) = fit {
        problems.push(error);
    }
    if path.is_none() {
        let what = format!("{} is not installed yet", adapter.package.at(Release::Pinned));
        let fix = format!(
            "run `boxgate install {}`; the first start would try, but an editor may not wait",
            app.agent.name()
        );
        problems.push(Error::new(what).fix(fix));
    }
    problems
}

fn find_tool(name: &str, programs: &Programs, home: &Path) -> Result<PathBuf> {
    let found = find_trusted_program(name, programs, home);
    found.filter(|program| programs.is_trusted(program)).ok_or_else(|| {
        Error::new(format!("there is no `{name}` on PATH or in a Node version manager"))
            .fix("install Node.js with npm")
    })
}

/// `boxgate install`.
pub async fn install(app: &App, release: Release) -> Result<()> {
    let settings = app.settings_here()?;
    let adapter = Adapter::of(app, &app.agent.agent_spec(&settings, &app.directories)?)
        .ok_or_else(|| {
            Error::usage(format!("the agent {} has no package to install", app.agent.name()))
                .fix("install its program yourself, or set `package` in its [agents] table")
        })?;
    install_adapter(app, &adapter, Some(release), &settings).await?;
    let programs = app.programs(app.here().ok().as_ref())?;
    if let Some(path) = adapter.path(app, &programs)
        && let Ok(Fit::Doubtful(error)) | Err(error) = adapter.node_for(&path, app, &programs).await
    {
        log::note(error);
    }
    Ok(())
}

/// Installs ahead of a launch, with no time limit, for callers that can wait longer than an editor.
pub async fn install_if_missing(app: &App) -> Result<()> {
    let settings = app.settings_here()?;
    let programs = app.programs(app.here().ok().as_ref())?;
    match Adapter::of(app, &app.agent.agent_spec(&settings, &app.directories)?) {
        Some(adapter) if adapter.is_missing(app, &programs) => {
            let chosen = app.chooser(&settings, &programs).choose(ProbeDepth::Trial).await?;
            if chosen.backend.containers().is_some() {
                return Ok(());
            }
            install_adapter(app, &adapter, None, &settings).await
        }
        _ => Ok(()),
    }
}

/// Points the agent's command at boxgate's install, which it prefers to one of the user's. If there
/// is neither, it installs the adapter first.
pub(super) async fn provide(app: &Rc<App>, inputs: &mut PlanInputs) -> Result<Provided> {
    // An image has the adapters itself.
    let Some(adapter) = Adapter::of(app, &inputs.agent_spec).filter(|_| inputs.image.is_none())
    else {
        return Ok(Provided::default());
    };
    let command = format!("boxgate install {}", app.agent.name());
    if adapter.is_missing(app, &inputs.programs) {
        let (app, wanted) = (app.clone(), adapter.clone());
        let settings = inputs.viewer.settings.clone();
        // The install is a task of its own, so that it goes on after this launch has given up.
        let install =
            spawn_local(async move { install_adapter(&app, &wanted, None, &settings).await });
        let late = |_| {
            Error::new(format!("{} is not installed yet", adapter.package.at(Release::Pinned)))
                .fix(format!("run `{command}` in a terminal, then start the agent again"))
        };
        let ended = tokio::time::timeout(FIRST_INSTALL_TIMEOUT, install).await.map_err(late)?;
        ended.context("the install failed")??;
    }
    let (installed, agent_spec) = (adapter.package_dir.current(), &mut inputs.agent_spec);
    if let (Some(installed), Some([program, ..])) = (&installed, agent_spec.argv.as_deref_mut()) {
        *program = installed.program(&adapter.program).into();
    }
    agent_spec.remedy = Some(format!("install Node.js, and run `{command}`"));
    let mut warning = None;
    let path = installed.as_ref().map(|it| it.program(&adapter.program));
    if let Some(path) = path.or_else(|| adapter.path(app, &inputs.programs)) {
        match adapter.node_for(&path, app, &inputs.programs).await? {
            Fit::Usual => {}
            // Only the adapter gets this Node. The project's commands keep the user's usual one.
            Fit::Other(node) => {
                let argv = agent_spec.argv.get_or_insert_default();
                argv.splice(..1, [node.into(), path.into()]);
            }
            // It is said once, because the agent is likely to work all the same.
            Fit::Doubtful(Error { what, fix, .. }) => {
                let home = &app.directories.home;
                if !app.store.was_notice_shown(home, &what)? {
                    app.store.mark_notice_shown(home, &what)?;
                    warning = Some(format!("{what}. If it fails, {}", fix.unwrap_or_default()));
                }
            }
        }
    }
    Ok(Provided { installed, pointer: Some(adapter.package_dir.pointer()), warning })
}

/// `requested` is `None` on first use, when any install that exists by now will do.
async fn install_adapter(
    app: &App,
    adapter: &Adapter,
    requested: Option<Release>,
    settings: &Settings,
) -> Result<()> {
    let wanted = adapter.package.at(requested.unwrap_or(Release::Pinned));
    let install = async {
        let tell = || log::note("waiting for another install of this adapter");
        let pending = adapter.package_dir.begin(tell).await?;
        if requested.is_none() && adapter.package_dir.current().is_some() {
            return Ok(());
        }
        log::note(format!("installing {wanted}"));
        run_npm(app, &wanted, &pending.home(), settings).await?;
        let program = adapter.program.clone();
        let finishing = spawn_blocking(move || pending.finish(&program));
        finishing.await.context("cannot finish")??;
        log::note(format!("installed {wanted}"));
        Ok::<_, Error>(())
    };
    install.await.map_err(|error| error.within(format_args!("cannot install {wanted}")))
}

/// Runs `npm install` in a box that has no workspace, companion, key or variable of the user's.
async fn run_npm(app: &App, wanted: &str, home: &Path, settings: &Settings) -> Result<()> {
    let programs = app.programs(app.here().ok().as_ref())?;
    let backend = app.chooser(settings, &programs).choose(ProbeDepth::Trial).await?.backend;
    if backend.containers().is_some() {
        let what =
            format!("boxes run on {}, and get their adapters from the image", backend.name());
        return Err(Error::usage(what).fix("run `boxgate build`"));
    }
    let find = |name| find_tool(name, &programs, &app.directories.home);
    let (node, npm) = (find("node")?, find("npm")?);
    let registries = Rc::new(Registries::of(&npm, &node, &programs, settings).await?);

    let options = [
        format!("--prefix={BOX_HOME}/{}", PendingInstall::TREE),
        format!("--cache={BOX_HOME}/downloads"),
    ];
    // Some adapters get their program from an install script, which is safe to run in this box.
    let fixed =
        "install --ignore-scripts=false --no-audit --no-fund --no-update-notifier --loglevel=http";
    let arguments = fixed.split(' ').map(str::to_owned).chain(options).chain(registries.options());
    let argv = [npm.into()].into_iter().chain(arguments.chain([wanted.into()]).map(Into::into));
    let mut agent_spec = AgentSpec { argv: Some(argv.collect()), ..AgentSpec::default() };
    // The box reaches a registry on the host's loopback only through the proxy, too.
    agent_spec.variables.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), String::new())));

    let inputs = PlanInputs {
        viewer: app.viewer(Arc::default(), &programs)?,
        programs: programs.clone(),
        place: None,
        writable: false,
        is_untouched: false,
        companions: Vec::new(),
        agent_spec,
        home: home.to_owned(),
        forwarded_ports: Vec::new(),
        image: None,
    };
    let plan = inputs.compose().await?.0.plan;
    let dialer = Rc::new(Dialer::from_env(|name| std::env::var(name).ok())?);
    let accept = move |call, stream| {
        if call == Call::Port(PROXY_PORT) {
            let proxy = network::Proxy::new(registries.clone(), dialer.clone(), None);
            spawn_local(network::serve_proxy(stream, proxy));
        }
    };
    let mut running = backends::start(app, backend, plan, None, accept).await?;
    if let Some(mut pipes) = running.take_agent_pipes() {
        _ = tokio::io::copy(&mut pipes.stdout, &mut tokio::io::sink()).await;
    }
    let how = running.ended().await;
    if running.has_succeeded() {
        return Ok(());
    }
    Err(Error::new(format!("npm {how}; it last printed:\n{}", running.stderr_tail()))
        .fix(format!("try again, or install it yourself with `npm install -g {wanted}`")))
}
