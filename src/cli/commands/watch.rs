//! `boxgate watch`.

use std::cell::Cell;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use crate::base::config::Overrides;
use crate::base::error::{Context, Result};
use crate::base::text;
use crate::cli::commands::run::{Unattended, seconds};
use crate::launch::BoxGate;
use crate::launch::agents::AgentChoice;
use crate::plugins::watch::{Limits, LogEntry, Watcher};

#[derive(clap::Args)]
pub struct Args {
    /// claude, or another agent, as NAME or NAME@ACCOUNT
    agent: String,
    /// Seconds between two looks for work
    #[arg(long, value_name = "S", value_parser = period, default_value = "60")]
    interval: Duration,
    /// Seconds after which a run is ended
    #[arg(long, value_name = "S", value_parser = period, default_value = "3600")]
    timeout: Duration,
    /// How many tasks run at once, each in a fork of the project
    #[arg(long, value_name = "N", default_value = "4")]
    jobs: std::num::NonZeroUsize,
    /// Edit the project itself, one task at a time
    #[arg(long, conflicts_with = "jobs")]
    in_place: bool,
    /// Take webhooks at http://127.0.0.1:PORT/PLUGIN; 0 picks a free port
    #[arg(long)]
    port: Option<u16>,
    /// Do the work that there is now, and exit
    #[arg(long, conflicts_with = "port")]
    once: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Overrides,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let app = crate::cli::app_for(args.flags, AgentChoice::named(&args.agent)?)?;
    let prompter = Rc::new(Unattended("nobody attends `boxgate watch`"));
    let box_gate = BoxGate::without_box(&app, Some(&app.here()?), prompter)?;
    let has_failed = Rc::new(Cell::new(false));
    let (failure_flag, as_json) = (has_failed.clone(), args.json);
    let report = move |entry| {
        failure_flag.update(|failed| failed || matches!(entry, LogEntry::Failed { .. }));
        let text = if as_json { serde_json::json!(entry).to_string() } else { line(entry) };
        _ = crate::cli::print([text]);
    };
    let [terminated, interrupted] = [SignalKind::terminate(), SignalKind::interrupt()].map(signal);
    let mut terminated = terminated.context("cannot watch for signals")?;
    let mut interrupted = interrupted.context("cannot watch for signals")?;
    // No fork can be made on a Mac.
    let jobs = (!args.in_place && cfg!(target_os = "linux")).then_some(args.jobs);
    let watcher =
        Watcher::new(box_gate, Limits { run_timeout: args.timeout, jobs }, Box::new(report))
            .await?;
    let ended = tokio::select! {
        ended = async { if args.once { watcher.once().await } else { watcher.watch(args.port, args.interval).await } } => ended,
        _ = terminated.recv() => Ok(()),
        _ = interrupted.recv() => Ok(()),
    };
    watcher.shut_down().await;
    app.background_tasks.close();
    app.background_tasks.wait().await;
    ended.map(|()| crate::cli::fails_if(args.once && has_failed.get()))
}

fn period(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|time| time.as_secs() <= 30 * 86_400).ok_or("give at most 30 days")
}

fn line(entry: LogEntry) -> String {
    let message = match entry {
        LogEntry::Polling { plugin, kinds } => format!("{plugin}: polling {}", kinds.join(", ")),
        LogEntry::Listening { plugin, url } => format!("{plugin}: taking webhooks at {url}"),
        LogEntry::Woke { plugin, task, resumed } => {
            let doing = if resumed { "resuming its session" } else { "starting a session" };
            format!("{plugin} {task}: {doing}")
        }
        LogEntry::Finished { plugin, task, report, .. } => {
            let text = [report.notices, vec![report.answer]].concat().join("\n");
            format!("{plugin} {task}: done ({})\n{text}", report.stop_reason)
        }
        LogEntry::Skipped { plugin, task, reason } => {
            format!("{plugin} {task}: skipped, as {reason}")
        }
        LogEntry::Failed { plugin, task: Some(task), error } => {
            format!("{plugin} {task}: {error}")
        }
        LogEntry::Failed { plugin, task: None, error } => format!("{plugin}: {error}"),
    };
    // Indented, so that no text from outside can pass for a line of boxgate's.
    let text = text::printable(message.trim_end()).replace('\n', "\n    ");
    format!("{:.0}  {text}", jiff::Timestamp::now())
}
