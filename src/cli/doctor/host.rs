//! What this machine offers a box, and the remedy for what it lacks.

use std::path::Path;

use super::{Check, Verdict};
use crate::base::config::{BackendSetting, Settings};
use crate::base::error::{Error, Result};
use crate::base::host::Programs;
use crate::base::text;
use crate::launch::App;
use crate::launch::agents::accounts::Status;
use crate::launch::node::{OLDEST_WORKING, Version};
use crate::launch::plan::find_trusted_program;
use crate::sandbox::leftovers::{Inventory, State};
use crate::sandbox::{CANDIDATES, Chooser, ProbeDepth};
use crate::workspace::filtered;

pub(super) async fn examine(app: &App) -> Result<Vec<Check>> {
    let (settings, here) = (app.settings_here()?, app.here().ok());
    let programs = app.programs(here.as_ref())?;
    let directory = here.map_or_else(|| app.directories.home.clone(), |place| place.root);
    let mut checks = back_ends(&app.chooser(&settings, &programs), &directory).await;
    checks.push(outcome("FUSE", filtered::check_device().map(|()| "open to you")));
    checks.push(node(app, &programs).await);
    checks.extend(accounts(app, &settings));
    checks.push(leftovers(app).await);
    Ok(checks)
}

/// A missing back end is only a note, as long as another one works.
async fn back_ends(chooser: &Chooser<'_>, workspace: &Path) -> Vec<Check> {
    let mut checks = Vec::new();
    for backend in CANDIDATES {
        let probed = chooser.probe(backend, ProbeDepth::Presence).await;
        let is_bubblewrap = probed.is_ok() && backend == BackendSetting::Bubblewrap;
        checks.push(outcome(backend.name(), probed.map(|_| "found")));
        if is_bubblewrap {
            let tried = chooser.probe(backend, ProbeDepth::Trial).await;
            checks.push(outcome("User namespaces", tried.map(|_| "bubblewrap can make them")));
        }
    }
    match chooser.choose(ProbeDepth::Trial).await {
        Ok(it) => {
            let reason = format!("{}, because {}", it.backend.name(), it.why());
            checks.push(Check::ok("Back end", reason));
            checks.push(match it.backend.view(chooser.settings.view, Some(workspace)) {
                Ok(view) => Check::ok("View", view.name()),
                Err(error) => Check::problem("View", Verdict::Failed, error),
            });
        }
        Err(error) => checks.push(Check::problem("Back end", Verdict::Failed, error)),
    }
    checks
}

fn outcome(name: &'static str, result: Result<impl Into<String>>) -> Check {
    result.map_or_else(|error| Check::problem(name, Verdict::Note, error), |it| Check::ok(name, it))
}

async fn node(app: &App, programs: &Programs) -> Check {
    let lacking = |what: String| {
        Error::new(what).fix(format!(
            "install Node.js {OLDEST_WORKING} or later, with npm; most agents' adapters need it"
        ))
    };
    let version = async {
        let found = find_trusted_program("node", programs, &app.directories.home);
        let node = found.filter(|node| programs.is_trusted(node));
        let node = node
            .ok_or_else(|| lacking("there is no `node` on PATH or in a version manager".into()))?;
        let path = text::path(&node);
        match Version::of(&node).await {
            Some(version) if version >= OLDEST_WORKING => Ok(format!("{version} at {path}")),
            Some(version) => Err(lacking(format!("{path} is Node {version}, which is too old"))),
            None => Err(lacking(format!("{path} does not run"))),
        }
    };
    outcome("Node", version.await)
}

fn accounts(app: &App, settings: &Settings) -> Vec<Check> {
    let all = Status::all(&app.directories, settings);
    let usable: Vec<_> =
        all.iter().filter(|it| it.1.signed_in).map(|it| it.0.to_string()).collect();
    let summary = match usable.is_empty() {
        false => Ok(format!("a key or a login for {}", usable.join(", "))),
        true => Err(Error::new("no agent has a key or a login")
            .fix("run `boxgate login AGENT`, or set the agent's key in your environment")),
    };
    let expired =
        all.iter().filter(|(_, status)| status.expired && !status.signed_in).map(|(account, _)| {
            Err(Error::new(format!("the login of {account} has expired"))
                .fix(format!("run `{}`", account.login_command())))
        });
    [summary].into_iter().chain(expired).map(|result| outcome("Accounts", result)).collect()
}

async fn leftovers(app: &App) -> Check {
    let inventory = Inventory::of_all_engines(&app.directories).await;
    let left = inventory.boxes.iter().filter(|found| found.state == State::LeftOver);
    let mut places: Vec<_> =
        left.map(|it| it.record.workspace.clone().unwrap_or("any project".into())).collect();
    let count = places.len();
    places.sort();
    places.dedup();
    let result = match inventory.failures.first() {
        _ if count > 0 => Err(Error::new(format!("{count}, from a boxgate that was killed"))
            .fix(format!("run `boxgate prune` in {}", text::some_of(&places, 5)))),
        Some(failure) => Err(failure.clone()),
        None => Ok("none"),
    };
    outcome("Leftovers", result)
}
