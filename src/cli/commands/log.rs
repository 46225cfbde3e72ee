//! `boxgate log`.

use std::process::ExitCode;

use serde_json::json;

use crate::base::error::Result;
use crate::base::store::{AuditRecord, Trace};
use crate::base::text;
use crate::cli::print;

#[derive(clap::Args)]
pub struct Args {
    /// Those of every project; outside a project this is the default
    #[arg(long)]
    all: bool,
    /// Only those of one session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// How many of the latest to show
    #[arg(long, short = 'n', default_value_t = 200)]
    limit: u32,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let app = crate::cli::app()?;
    let place = app.here().ok().filter(|_| !args.all);
    let workspace = place.as_ref().map(|place| place.root.to_string_lossy());
    let records = app.store.records(workspace.as_deref(), args.session.as_deref(), args.limit)?;
    print(records.iter().map(|it| if args.json { json!(it).to_string() } else { line(it) }))
}

fn line(record: &AuditRecord) -> String {
    let AuditRecord { time, principal, action, subject, rule, outcome, .. } = record;
    let steps = record.trace.iter().map(|step| match step {
        Trace::Request { method, url, status: Some(status) } => format!("{method} {url}: {status}"),
        Trace::Request { method, url, status: None } => format!("{method} {url}: no answer"),
        Trace::Artifact { file, .. } => format!("kept {file}"),
        Trace::Failure { error } => format!("failed: {error}"),
    });
    let outcome = format!("{outcome:?}").to_lowercase();
    let decision = text::one_line(&format!(
        "{time:.0}  {outcome:<9} {principal}  {action}  {subject}  [{rule}]"
    ));
    steps.fold(decision, |lines, step| format!("{lines}\n    {}", text::one_line(&step)))
}
