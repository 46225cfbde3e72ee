//! Gives a box its agent's adapter, and installs a missing one in a box of its own.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::App;
use super::registries::Registries;
use crate::base::box_layout::{BOX_HOME, PROXY_PORT};
use crate::base::config::{Package, Release, Settings};
use crate::base::error::{Context, Error, Result};
use crate::base::host::Programs;
use crate::launch::agents::AgentSpec;
use crate::launch::agents::install::{Installed, Shelf, Workbench};
use crate::launch::plan::PlanInputs;
use crate::network;
use crate::network::Dialer;
use crate::sandbox::Scrutiny;

/// CodeCompanion waits 20 seconds for `initialize`, and the agent has yet to start.
const PATIENCE: Duration = Duration::from_secs(14);
const LOCK_POLL: Duration = Duration::from_millis(100);

/// An agent's program, and the package that provides it.
#[derive(Clone)]
struct Adapter {
    program: String,
    package: Package,
    shelf: Shelf,
}

#[derive(Default)]
pub(super) struct Provided {
    pub installed: Option<Installed>,
    /// Changes with each install.
    pub pointer: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    FirstUse,
    Request(Release),
}

impl App {
    /// `boxgate install`.
    pub async fn install(&self, release: Release) -> Result<()> {
        let settings = self.settings_here()?;
        let adapter = self
            .adapter(&self.agent.agent_spec(&settings, &self.directories)?)
            .ok_or_else(|| {
                Error::usage(format!("the agent {} has no package to install", self.agent.name()))
                    .fix("install its program yourself, or set `package` in its [agents] table")
            })?;
        self.install_adapter(&adapter, Occasion::Request(release), &settings).await
    }

    /// For a caller that can wait longer than an editor does.
    pub async fn install_if_missing(&self) -> Result<()> {
        let settings = self.settings_here()?;
        let programs = Programs::new(self.box_writable(self.here().ok().as_ref())?);
        match self.adapter(&self.agent.agent_spec(&settings, &self.directories)?) {
            Some(adapter) if self.lacks(&adapter, &programs) => {
                let chosen = self.chooser(&settings, &programs).choose(Scrutiny::Trial).await?;
                if chosen.backend.containers().is_some() {
                    return Ok(());
                }
                self.install_adapter(&adapter, Occasion::FirstUse, &settings).await
            }
            _ => Ok(()),
        }
    }

    /// boxgate's own install comes before one of the user's.
    pub(super) async fn provide_adapter(
        self: &Rc<Self>,
        inputs: &mut PlanInputs,
    ) -> Result<Provided> {
        // An image has the adapters itself.
        let Some(adapter) = self.adapter(&inputs.agent_spec).filter(|_| inputs.image.is_none())
        else {
            return Ok(Provided::default());
        };
        let command = format!("boxgate install {}", self.agent.name());
        if self.lacks(&adapter, &inputs.programs) {
            let (app, wanted) = (self.clone(), adapter.clone());
            let settings = inputs.viewer.settings.clone();
            // A task of its own, so that it goes on when this launch gives up.
            let install = tokio::task::spawn_local(async move {
                app.install_adapter(&wanted, Occasion::FirstUse, &settings).await
            });
            let late = |_| {
                Error::new(format!("{} is not installed yet", adapter.package.at(Release::Pinned)))
                    .fix(format!("run `{command}` in a terminal, then start the agent again"))
            };
            tokio::time::timeout(PATIENCE, install)
                .await
                .map_err(late)?
                .context("the install failed")??;
        }
        let (installed, agent_spec) = (adapter.shelf.current(), &mut inputs.agent_spec);
        if let (Some(installed), Some([program, ..])) = (&installed, agent_spec.argv.as_deref_mut())
        {
            *program = installed.program(&adapter.program).into();
        }
        agent_spec.remedy = Some(format!("install Node.js, and run `{command}`"));
        Ok(Provided { installed, pointer: Some(adapter.shelf.pointer()) })
    }

    pub fn settings_here(&self) -> Result<Settings> {
        self.settings(self.here().ok().map(|place| place.root).as_deref())
    }

    fn adapter(&self, agent_spec: &AgentSpec) -> Option<Adapter> {
        let program =
            agent_spec.argv.as_ref()?.first()?.to_str().filter(|name| !name.contains('/'))?;
        let package = agent_spec.package.clone()?;
        Some(Adapter {
            program: program.into(),
            shelf: Shelf::of(&package, &self.directories),
            package,
        })
    }

    fn lacks(&self, adapter: &Adapter, programs: &Programs) -> bool {
        adapter.shelf.current().is_none()
            && super::plan::users_program(&adapter.program, programs, &self.directories.home)
                .is_none()
    }

    async fn install_adapter(
        &self,
        adapter: &Adapter,
        occasion: Occasion,
        settings: &Settings,
    ) -> Result<()> {
        let wanted = adapter.package.at(match occasion {
            Occasion::FirstUse => Release::Pinned,
            Occasion::Request(release) => release,
        });
        let install = async {
            let bench = wait_for(&adapter.shelf).await?;
            if occasion == Occasion::FirstUse && adapter.shelf.current().is_some() {
                return Ok(());
            }
            report(&format!("installing {wanted}"));
            self.run_npm(&wanted, &bench.home(), settings).await?;
            let program = adapter.program.clone();
            let finishing = tokio::task::spawn_blocking(move || bench.finish(&program));
            finishing.await.context("cannot finish")??;
            report(&format!("installed {wanted}"));
            Ok::<_, Error>(())
        };
        install.await.map_err(|error| error.within(format_args!("cannot install {wanted}")))
    }

    /// The box has no workspace, companion, key or variable of the user's.
    async fn run_npm(&self, wanted: &str, home: &Path, settings: &Settings) -> Result<()> {
        let programs = Programs::new(self.box_writable(self.here().ok().as_ref())?);
        let backend = self.chooser(settings, &programs).choose(Scrutiny::Trial).await?.backend;
        if backend.containers().is_some() {
            let what =
                format!("boxes run on {}, and get their adapters from the image", backend.name());
            return Err(Error::usage(what).fix("run `boxgate build`"));
        }
        let find = |name| {
            let found = super::plan::users_program(name, &programs, &self.directories.home);
            found.filter(|program| programs.is_trusted(program)).ok_or_else(|| {
                Error::new(format!("there is no `{name}` on PATH or in a Node version manager"))
                    .fix("install Node.js with npm")
            })
        };
        let (node, npm) = (find("node")?, find("npm")?);
        let registries = Rc::new(Registries::of(&npm, &node, &programs, settings).await?);

        let options = [
            format!("--prefix={BOX_HOME}/{}", Workbench::TREE),
            format!("--cache={BOX_HOME}/downloads"),
        ];
        // Install scripts are boxed here, and some adapters have no program without them.
        let fixed = "install --ignore-scripts=false --no-audit --no-fund --no-update-notifier --loglevel=http";
        let arguments =
            fixed.split(' ').map(str::to_owned).chain(options).chain(registries.options());
        let argv = [npm.into()].into_iter().chain(arguments.chain([wanted.into()]).map(Into::into));
        let mut agent_spec = AgentSpec { argv: Some(argv.collect()), ..AgentSpec::default() };
        // A registry on the host's loopback is behind the proxy too.
        agent_spec
            .variables
            .extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), String::new())));

        let mut inputs = PlanInputs {
            viewer: self.viewer(Arc::default(), &programs)?,
            programs: programs.clone(),
            place: None,
            writable: false,
            companions: Vec::new(),
            agent_spec,
            home: home.to_owned(),
            forwarded_ports: Vec::new(),
            image: None,
        };
        let composing = tokio::task::spawn_blocking(move || inputs.compose());
        let plan = composing.await.context("the scan failed")??.plan;
        let dialer = Rc::new(Dialer::from_env(|name| std::env::var(name).ok())?);
        let accept = move |port, stream| {
            if port == PROXY_PORT {
                tokio::task::spawn_local(network::serve_proxy(
                    stream,
                    registries.clone(),
                    dialer.clone(),
                ));
            }
        };
        let mut running = self.start(backend, plan, None, accept).await?;
        if let Some(mut pipes) = running.take_agent_pipes() {
            _ = tokio::io::copy(&mut pipes.stdout, &mut tokio::io::sink()).await;
        }
        let how = running.ended().await;
        if running.has_succeeded() {
            return Ok(());
        }
        Err(Error::new(format!("npm {how}; it last printed:\n{}", running.last_words()))
            .fix(format!("try again, or install it yourself with `npm install -g {wanted}`")))
    }
}

async fn wait_for(shelf: &Shelf) -> Result<Workbench> {
    let mut notice = Some("waiting for another install of this adapter");
    loop {
        if let Some(bench) = shelf.try_begin()? {
            return Ok(bench);
        }
        notice.take().into_iter().for_each(report);
        tokio::time::sleep(LOCK_POLL).await;
    }
}

fn report(progress: &str) {
    _ = crate::base::log::Stderr.write_all(format!("boxgate: {progress}\n").as_bytes());
}
