//! Starts a box on the best back end, and clears what earlier boxes of its workspace have left.

use std::path::Path;

use super::App;
use crate::base::config::Settings;
use crate::base::error::{Cause, Context, Result};
use crate::base::host::Programs;
use crate::sandbox::leftovers::{Census, Entry};
use crate::sandbox::{Arrival, Backend, Chooser, Chosen, Plan, Running, Scrutiny};

impl App {
    pub fn chooser<'a>(&'a self, settings: &'a Settings, programs: &'a Programs) -> Chooser<'a> {
        Chooser { settings, programs, directories: &self.directories }
    }

    /// Only a launch that has failed pays for trying the back ends out.
    pub(super) async fn on_best_backend<T>(
        &self,
        settings: &Settings,
        programs: &Programs,
        launch: impl AsyncFn(Chosen) -> Result<T>,
    ) -> Result<T> {
        let chooser = self.chooser(settings, programs);
        let (mut chosen, mut unfit) = (chooser.choose(Scrutiny::Presence).await?, Vec::new());
        loop {
            let (name, was_named, is_a_guess) =
                (chosen.backend.name(), chosen.was_named(), chosen.is_a_guess());
            let error = match launch(chosen).await {
                Ok(launched) => return Ok(launched),
                Err(error) => error,
            };
            match error.cause {
                // This cannot repeat, since the next launch does not ask the guest to mount.
                Some(Cause::GuestMayNotMount) => {
                    self.host_mounts_view.set(true);
                    chosen = chooser.choose_but(Scrutiny::Presence, &unfit).await?;
                    continue;
                }
                Some(Cause::UnfitBackend) if !was_named => unfit.push((name, error.clone())),
                _ if !is_a_guess => return Err(error),
                _ => {}
            }
            chosen = chooser.choose_but(Scrutiny::Trial, &unfit).await?;
            if chosen.backend.name() == name {
                return Err(error);
            }
        }
    }

    pub(super) async fn start(
        &self,
        backend: Backend,
        plan: Plan,
        workspace: Option<&Path>,
        accept: impl Fn(u16, Arrival) + 'static,
    ) -> Result<Running> {
        let entry = Entry::create(&self.directories, &backend, &self.agent.name(), workspace)?;
        let engine = backend.containers().map(|containers| containers.engine.clone());
        // A chore, because a container that is created and never started would not end by itself.
        let start = async move { Running::start(&backend, plan, entry, accept).await };
        let start = self.chores.spawn_local(start);

        let (directories, workspace) = (self.directories.clone(), workspace.map(Path::to_owned));
        let clear = self.chores.spawn_local(async move {
            let census = Census::take(&directories, engine.as_slice()).await;
            let failures =
                census.prune(workspace.as_deref()).await.into_iter().filter_map(Result::err);
            failures
                .for_each(|error| tracing::warn!("cannot clear what an earlier box left: {error}"));
        });
        let (started, _) = tokio::join!(start, clear);
        started.context("the start failed")?
    }
}
