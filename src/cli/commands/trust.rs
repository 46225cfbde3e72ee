//! `boxgate trust`.

use std::process::ExitCode;

use crate::base::config::setup::distrust;
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::cli::{print, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Accept without asking
    #[arg(long, short)]
    yes: bool,
    /// Take the trust back
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let app = crate::cli::app()?;
    let root = app.here()?.root;
    let file = text::path(&root.join(".boxgate"));
    if args.revoke {
        let state =
            if distrust(&app.store, &root)? { "is no longer trusted" } else { "was not trusted" };
        return print([format!("{file} {state}")]);
    }
    let Some(untrusted) = app.untrusted(&root)? else {
        return print([format!("Nothing waits for your trust in {file}")]);
    };
    print([format!("{file} would:")])?;
    print(untrusted.widenings.iter().map(|widening| format!("  {widening}")))?;
    match if args.yes { Some(true) } else { terminal::confirm("Trust it?") } {
        Some(true) => {
            untrusted.trust(&app.store)?;
            print(["Trusted, until its files change."])
        }
        Some(false) => Ok(ExitCode::FAILURE),
        None => Err(Error::new("it is not trusted: there is no terminal to ask on")
            .fix("run `boxgate trust --yes`")),
    }
}
