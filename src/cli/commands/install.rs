//! `boxgate install` and `boxgate build`, which fetch what a box needs before it is launched.

use std::process::ExitCode;

use crate::base::config::{BackendSetting, DOCKERFILE, Overrides, Release};
use crate::base::error::{Error, Result};
use crate::cli::{app_for, app_on, print};
use crate::launch::agents::AgentChoice;
use crate::launch::{adapters, images};
use crate::sandbox::images::Caching;

#[derive(clap::Args)]
pub struct Args {
    /// claude, codex, gemini, opencode, or an agent from the settings that names a package
    agent: String,
    /// Take the newest version instead of the pinned one
    #[arg(long)]
    latest: bool,
}

#[derive(clap::Args)]
pub struct BuildArgs {
    /// Pull the images that it builds on again, and use no cached step
    #[arg(long)]
    fresh: bool,
    /// The engine to build on
    #[arg(long)]
    backend: Option<BackendSetting>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let app = app_for(Overrides::default(), AgentChoice::named(&args.agent)?)?;
    adapters::install(&app, if args.latest { Release::Latest } else { Release::Pinned }).await?;
    Ok(ExitCode::SUCCESS)
}

pub async fn build(args: BuildArgs) -> Result<ExitCode> {
    let app = app_on(args.backend)?;
    // Outside any project, this builds the base image.
    let place = app.here().ok();
    if let Some(root) = place.as_ref().map(|place| &place.root)
        && root.join(DOCKERFILE).exists()
        && app.settings(Some(root))?.untrusted.is_some()
    {
        return Err(Error::new(format!("{DOCKERFILE} is not trusted")).fix("run `boxgate trust`"));
    }
    let caching = if args.fresh { Caching::Fresh } else { Caching::Use };
    let image = images::build(&app, place.as_ref(), caching).await?;
    crate::base::log::drain();
    print([image])
}
