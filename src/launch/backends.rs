//! Starts a box on the best back end, and clears what earlier boxes of its workspace have left.

use std::path::Path;

use super::App;
use crate::base::config::BackendSetting;
use crate::base::error::{Cause, Context, Result};
use crate::guest::messages::Call;
use crate::sandbox::leftovers::{Entry, Inventory};
use crate::sandbox::{Backend, BoxConnection, Chooser, Chosen, Plan, ProbeDepth, Running};

/// Launches on the first back end that is installed. Trying back ends out takes time, so that
/// happens only after a launch has failed.
pub(super) async fn on_best<T>(
    app: &App,
    chooser: &Chooser<'_>,
    launch: impl AsyncFn(Chosen) -> Result<T>,
) -> Result<T> {
    let (mut chosen, mut unfit) = (chooser.choose(ProbeDepth::Presence).await?, Vec::new());
    let was_named = chooser.settings.backend != BackendSetting::Auto;
    loop {
        // Only a back end that was chosen untried gets a trial after a failed start.
        let is_untried = !was_named && chosen.backend.containers().is_none();
        let name = chosen.backend.name();
        let error = match launch(chosen).await {
            Ok(launched) => return Ok(launched),
            Err(error) => error,
        };
        match error.cause {
            // This cannot repeat, since the next launch does not ask the guest to mount.
            Some(Cause::GuestMayNotMount) => {
                app.host_mounts_view.set(true);
                chosen = chooser.choose_except(ProbeDepth::Presence, &unfit).await?;
                continue;
            }
            Some(Cause::UnfitBackend) if !was_named => unfit.push((name, error.clone())),
            _ if !is_untried => return Err(error),
            _ => {}
        }
        chosen = chooser.choose_except(ProbeDepth::Trial, &unfit).await?;
        if chosen.backend.name() == name {
            return Err(error);
        }
    }
}

pub(super) async fn start(
    app: &App,
    backend: Backend,
    plan: Plan,
    workspace: Option<&Path>,
    accept: impl Fn(Call, BoxConnection) + 'static,
) -> Result<Running> {
    let entry = Entry::create(&app.directories, &backend, &app.agent.name(), workspace)?;
    let engine = backend.containers().map(|containers| containers.engine.clone());
    // boxgate waits for this task before it exits, because a container that is created and never
    // started would not end by itself.
    let start = async move { Running::start(&backend, plan, entry, accept).await };
    let start = app.background_tasks.spawn_local(start);

    let (directories, workspace) = (app.directories.clone(), workspace.map(Path::to_owned));
    let clear = app.background_tasks.spawn_local(async move {
        let inventory = Inventory::take(&directories, engine.as_slice()).await;
        for error in inventory.prune(workspace.as_deref()).await.into_iter().filter_map(Result::err)
        {
            tracing::warn!("cannot clear what an earlier box left: {error}");
        }
    });
    let (started, _) = tokio::join!(start, clear);
    started.context("the start failed")?
}
