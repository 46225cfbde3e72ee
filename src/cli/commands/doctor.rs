//! `boxgate doctor`.

use std::process::ExitCode;

use crate::base::config::{BackendSetting, Overrides};
use crate::base::error::Result;
use crate::base::text;
use crate::cli::doctor::{self, Check, Report, Verdict};
use crate::cli::progress::Progress;
use crate::cli::{print, print_json};
use crate::launch::App;
use crate::launch::agents::AgentChoice;

#[derive(clap::Args)]
pub struct Args {
    /// What makes the box
    #[arg(long)]
    backend: Option<BackendSetting>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: &Args) -> Result<ExitCode> {
    let app = App::open(Overrides { backend: args.backend, policy: None }, AgentChoice::NoAgent)?;
    let host = doctor::examine(&app).await?;
    if !args.json {
        print(["This machine".to_owned()].into_iter().chain(host.iter().map(row)))?;
    }
    let progress = Progress::of("trying each promise in a box");
    let report = Report { host, ..doctor::check_promises(&app).await? };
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
    Ok(u8::from(checks.any(|it| it.verdict == Verdict::Failed)).into())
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
