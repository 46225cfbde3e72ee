//! `boxgate build`.

use std::process::ExitCode;

use crate::base::config::{BackendSetting, DOCKERFILE, Overrides};
use crate::base::error::{Error, Result};
use crate::cli::print;
use crate::launch::App;
use crate::launch::agents::AgentChoice;
use crate::sandbox::images::Caching;

#[derive(clap::Args)]
pub struct Args {
    /// Pull the images that it builds on again, and use no cached step
    #[arg(long)]
    fresh: bool,
    /// The engine to build on
    #[arg(long)]
    backend: Option<BackendSetting>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let flags = Overrides { backend: args.backend, ..Overrides::default() };
    let app = App::open(flags, AgentChoice::NoAgent)?;
    // Outside any project, this builds the base image.
    let place = app.here().ok();
    if let Some(root) = place.as_ref().map(|place| &place.root)
        && root.join(DOCKERFILE).exists()
        && app.settings(Some(root))?.untrusted.is_some()
    {
        return Err(Error::new(format!("{DOCKERFILE} is not trusted")).fix("run `boxgate trust`"));
    }
    let caching = if args.fresh { Caching::Fresh } else { Caching::Use };
    let image = crate::launch::images::build(&app, place.as_ref(), caching).await?;
    crate::base::log::drain();
    print([image])
}
