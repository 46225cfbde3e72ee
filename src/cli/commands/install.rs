//! `boxgate install`.

use std::process::ExitCode;

use crate::base::config::{Overrides, Release};
use crate::base::error::Result;
use crate::launch::agents::AgentChoice;

#[derive(clap::Args)]
pub struct Args {
    /// claude, codex, gemini, opencode, or an agent from the settings that names a package
    agent: String,
    /// Take the newest version instead of the pinned one
    #[arg(long)]
    latest: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let app = crate::cli::app_for(Overrides::default(), AgentChoice::named(&args.agent)?)?;
    crate::launch::adapters::install(
        &app,
        if args.latest { Release::Latest } else { Release::Pinned },
    )
    .await?;
    Ok(ExitCode::SUCCESS)
}
