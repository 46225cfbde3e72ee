//! `boxgate doctor`.

use std::process::ExitCode;

use serde_json::json;

use crate::base::config::{BackendSetting, Overrides};
use crate::base::error::Result;
use crate::base::text;
use crate::cli::doctor;
use crate::cli::doctor::{Check, Verdict};
use crate::cli::progress::Progress;
use crate::launch::App;
use crate::launch::agents::Choice;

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
    let app = App::open(Overrides { backend: args.backend, policy: None }, Choice::Nobody)?;
    let host = doctor::examine(&app).await?;
    if !args.json {
        crate::cli::print(["This machine".to_owned()].into_iter().chain(host.iter().map(row)))?;
    }
    let progress = Progress::of("trying each promise in a box");
    let proof = doctor::prove(&app).await?;
    drop(progress);
    if args.json {
        let mut report = json!(proof);
        report["host"] = json!(host);
        crate::cli::print([report])?;
    } else {
        let tried_in = proof.backend.as_ref().zip(proof.view);
        let tried_in =
            tried_in.map(|(backend, view)| format!(", tried on {backend} with the {view} view"));
        let heading = format!("\nThe promises{}", tried_in.unwrap_or_default());
        let open = proof.leaves_open.map(|open| format!("\nThis view: {open}"));
        crate::cli::print([heading].into_iter().chain(proof.promises.iter().map(row)).chain(open))?;
    }
    Ok(u8::from(host.iter().chain(&proof.promises).any(|it| it.verdict == Verdict::Failed)).into())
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
