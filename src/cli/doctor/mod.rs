//! `boxgate doctor`: checks the host, then tries each promise from inside a real box.

mod host;
mod in_box;
mod on_wire;
mod placeholders;
mod scratch;

use std::process::ExitCode;

use scratch::Scratch;
use serde::Serialize;

use super::progress::Progress;
use super::{app_on, fails_if, print, print_json};
use crate::base::config::BackendSetting;
use crate::base::error::{Context, Error, Result};
use crate::base::text;
use crate::launch::App;
use crate::sandbox::apparmor;
use crate::sandbox::engine::Kind;

#[derive(clap::Args)]
pub struct Args {
    /// What makes the box
    #[arg(long)]
    backend: Option<BackendSetting>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Only print the AppArmor profile that this boxgate needs on Ubuntu 24.04
    #[arg(long, exclusive = true)]
    apparmor_profile: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// A feature is unavailable, or this set-up does not make the promise.
    Note,
    Failed,
}

/// One line of the doctor's report.
#[derive(Debug, Serialize)]
struct Check {
    name: &'static str,
    verdict: Verdict,
    detail: String,
    fix: Option<String>,
}

#[derive(Default, Serialize)]
struct Report {
    /// The back end and the view of the scratch project's box. Absent if no box started.
    backend: Option<String>,
    view: Option<&'static str>,
    leaves_open: Option<&'static str>,
    promises: Vec<Check>,
    host: Vec<Check>,
}

/// One way to break a promise, and whether it worked.
type Attempt = (&'static str, bool);

impl Check {
    fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, verdict: Verdict::Ok, detail: detail.into(), fix: None }
    }

    fn problem(name: &'static str, verdict: Verdict, Error { what, fix, .. }: Error) -> Self {
        Self { name, verdict, detail: what, fix }
    }

    fn promise(name: &'static str, attempts: &[Attempt]) -> Self {
        let named = |worked| {
            let matching = attempts.iter().filter(|attempt| attempt.1 == worked);
            matching.map(|attempt| attempt.0).collect::<Vec<_>>().join(", ")
        };
        let broken = named(true);
        if broken.is_empty() {
            return Self::ok(name, format!("could not {}", named(false)));
        }
        let fix = "run no agent here yet; look for a wrapper around the back end's program, and for settings that pass or mount too much";
        Self::problem(name, Verdict::Failed, Error::new(format!("the box could {broken}")).fix(fix))
    }
}

pub async fn run(args: &Args) -> Result<ExitCode> {
    if args.apparmor_profile {
        let program = std::env::current_exe().context("cannot tell where boxgate is installed")?;
        return print(apparmor::profile(&program)?.lines());
    }
    let app = app_on(args.backend)?;
    let host = host::examine(&app).await?;
    if !args.json {
        print(["This machine".to_owned()].into_iter().chain(host.iter().map(row)))?;
    }
    let progress = Progress::of("trying each promise in a box");
    let report = Report { host, ..check_promises(&app).await? };
    drop(progress);
    if args.json {
        print_json(&report)?;
    } else {
        let tried_in = report.backend.as_ref().zip(report.view);
        let tried_in =
            tried_in.map(|(backend, view)| format!(", tried on {backend} with the {view} view"));
        let heading = format!("\nThe promises{}", tried_in.unwrap_or_default());
        let open = report.leaves_open.map(|open| format!("\nThis view: {open}"));
        print([heading].into_iter().chain(report.promises.iter().map(row)).chain(open))?;
    }
    let mut checks = report.host.iter().chain(&report.promises);
    Ok(fails_if(checks.any(|it| it.verdict == Verdict::Failed)))
}

fn row(Check { name, verdict, detail, fix }: &Check) -> String {
    let verdict = match verdict {
        Verdict::Ok => "ok",
        Verdict::Note => "note",
        Verdict::Failed => "FAILED",
    };
    let fix = fix.as_ref().map(|fix| format!("\n{:31}fix: {}", "", text::one_line(fix)));
    format!("  {verdict:8}{name:21}{}{}", text::one_line(detail), fix.unwrap_or_default())
}

/// Runs the real boxgate program, as an editor or a user would, so that the results hold for it and
/// not for a mock.
async fn check_promises(app: &App) -> Result<Report> {
    let scratch = Scratch::create(app)?;
    let mut report = Report::default();
    let outcome = async {
        in_box::try_promises(&scratch, &mut report).await?;
        on_wire::try_promises(&scratch, &mut report.promises).await?;
        report.promises.push(placeholders::try_promise(&scratch).await?);
        in_box::try_downgrade(&scratch).await
    };
    let failed = |error| Check::problem("A working box", Verdict::Failed, error);
    let last_check = outcome.await.unwrap_or_else(failed);
    report.promises.push(last_check);
    if let Some(kind) =
        Kind::ALL.into_iter().find(|it| report.backend.as_deref() == Some(it.name()))
    {
        let cleared = scratch.clear_engine(kind, &app.directories.home).await;
        cleared.unwrap_or_else(|error| tracing::warn!("{error}"));
    }
    Ok(report)
}
