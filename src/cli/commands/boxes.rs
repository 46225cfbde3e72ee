//! `boxgate ps` and `boxgate prune`.

use std::process::ExitCode;

use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::text;
use crate::cli::{fails_if, print};
use crate::launch::GoneProject;
use crate::sandbox::leftovers::{Found, Inventory, State};

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct PruneArgs {
    #[command(flatten)]
    output: Args,
    /// Remove the homes, caches and undo history of projects that no longer exist, without asking
    #[arg(long, short)]
    yes: bool,
}

pub async fn ps(args: &Args) -> Result<ExitCode> {
    let inventory = Inventory::of_all_engines(&crate::cli::app()?.directories).await;
    let mut boxes: Vec<_> = inventory.boxes.iter().collect();
    boxes.sort_by_key(|found| &found.record.id);
    print_boxes(args, &boxes, "No box is running.")?;
    Ok(report_failures(&inventory.failures))
}

pub async fn prune(PruneArgs { output, yes }: &PruneArgs) -> Result<ExitCode> {
    let app = crate::cli::app()?;
    let inventory = Inventory::of_all_engines(&app.directories).await;
    let (mut removed, mut failures) = (Vec::new(), inventory.failures.clone());
    // Outside a project there are no boxes to prune, but deleted projects are still cleaned up.
    if let Ok(place) = app.here() {
        for outcome in inventory.prune(Some(&place.root)).await {
            match outcome {
                Ok(found) => removed.push(found),
                Err(error) => failures.push(error),
            }
        }
    }
    let mut gone = GoneProject::all(&app)?;
    for running in inventory.boxes.iter().filter(|found| found.state == State::Running) {
        gone.retain(|project| running.record.workspace.as_deref() != project.workspace.to_str());
    }
    if !output.json && !removed.is_empty() {
        print(["Removed:"])?;
    }
    if output.json || gone.is_empty() || !removed.is_empty() {
        print_boxes(output, &removed, "Nothing was removed.")?;
    }
    if !gone.is_empty() && (if output.json { *yes } else { confirm_removal(&gone, *yes)? }) {
        let errors: Vec<_> = gone.iter().filter_map(|it| it.forget(&app).err()).collect();
        if !output.json && errors.is_empty() {
            print(["They are removed."])?;
        }
        failures.extend(errors);
    }
    Ok(report_failures(&failures))
}

/// Lists the deleted projects, and returns whether to remove what is kept for them.
fn confirm_removal(gone: &[GoneProject], yes: bool) -> Result<bool> {
    let megabytes = |bytes: u64| format!("{:.1} MB", bytes as f64 / 1e6);
    let total = megabytes(gone.iter().map(|project| project.bytes).sum());
    let rows =
        gone.iter().map(|it| format!("{:>12}  {}", megabytes(it.bytes), text::path(&it.workspace)));
    let heading = format!(
        "These projects no longer exist. Their homes, caches and undo history take {total}:"
    );
    print(std::iter::once(heading).chain(rows))?;
    let answer = if yes { Some(true) } else { crate::cli::terminal::confirm("Remove those?") };
    if answer.is_none() {
        print(["`boxgate prune --yes` removes them."])?;
    }
    Ok(answer == Some(true))
}

fn print_boxes(args: &Args, boxes: &[&Found], if_none: &str) -> Result<ExitCode> {
    if args.json {
        return print([boxes.iter().map(|found| as_json(found)).collect::<Value>()]);
    }
    if boxes.is_empty() {
        return print([if_none]);
    }
    let row = |[pid, state, backend, container, agent, workspace]: [&str; 6]| {
        text::one_line(&format!(
            "{pid:<9}{state:<11}{backend:<12}{container:<14.12}{agent:<11} {workspace}"
        ))
    };
    let rows = boxes.iter().map(|Found { record, state, container, .. }| {
        let state = match state {
            State::Running => "running",
            State::LeftOver => "left over",
            State::Unknown => "unknown",
        };
        let container = container.as_ref().map_or("-", |(_, id)| id);
        let workspace = record.workspace.as_deref().unwrap_or("-");
        let pid = record.pid().to_string();
        row([&pid, state, &record.backend, container, &record.agent, workspace])
    });
    let heading = row(["PID", "STATE", "BACK END", "CONTAINER", "AGENT", "WORKSPACE"]);
    print(std::iter::once(heading).chain(rows))
}

fn as_json(Found { record, state, container, .. }: &Found) -> Value {
    json!({
        "id": record.id,
        "pid": record.pid(),
        "state": state,
        "backend": record.backend,
        "container": container.as_ref().map(|(_, id)| id),
        "agent": record.agent,
        "workspace": record.workspace,
    })
}

fn report_failures(failures: &[Error]) -> ExitCode {
    failures.iter().for_each(crate::cli::print_error);
    fails_if(!failures.is_empty())
}
