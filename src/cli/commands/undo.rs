//! `boxgate undo`.

use std::process::ExitCode;

use crate::base::error::{Error, Result};
use crate::base::fork_name::{self, ForkName};
use crate::base::host::git::Git;
use crate::cli::{fails_if, print, terminal};
use crate::launch::{Forks, preview};
use crate::undo::{Choice, Direction, Scope, Style};

const MAX_NAMED: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// The turn's number, as --list shows it; the latest if left out
    turn: Option<u64>,
    /// Take it back without asking
    #[arg(long, short)]
    yes: bool,
    /// Show the turns that are kept, and change nothing
    #[arg(long, conflicts_with_all = ["turn", "yes", "diff", "redo"])]
    list: bool,
    /// Show what the turn changed, and change nothing
    #[arg(long, conflicts_with_all = ["yes", "redo"])]
    diff: bool,
    /// Reverse an undo
    #[arg(long)]
    redo: bool,
    /// Act on the turns in this fork, and not on the project's
    #[arg(long, value_name = "NAME", value_parser = fork_name::parse)]
    fork: Option<ForkName>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let app = crate::cli::app()?;
    let place = app.here()?;
    let git = Git::new(&app.programs(Some(&place))?, &app.directories.home);
    let settings = app.settings(Some(&place.root))?;
    let tracker = match &args.fork {
        Some(name) => {
            app.trackers.of_fork(&Forks::of(&app, &place)?.get(name)?, &place.root, &git, &settings)
        }
        None => app.trackers.of(&place.root, &git, &settings),
    };
    let command = format!(
        "boxgate undo{}",
        args.fork.as_ref().map(|it| format!(" --fork {it}")).unwrap_or_default()
    );
    let previewed = tracker.has_checkpoint().then(|| preview(&app, &place)).transpose()?;
    let view = previewed.map(|(context, _)| context.view);
    let scope = view.as_deref().map(|view| view as &dyn Scope);
    if args.list {
        let lines = tracker.list(scope, Style::Plain)?;
        let none = lines.is_empty().then(|| "No turn has changed anything.".to_owned());
        return print(lines.into_iter().chain(none));
    } else if args.diff {
        return print(tracker.diff(args.turn, scope)?.lines());
    }

    let (direction, nothing, flag, reverse) = match args.redo {
        true => (Direction::Redo, "no undo could be reversed", " --redo", ""),
        false => (
            Direction::Undo,
            "no turn has changed anything that could be taken back",
            "",
            " --redo",
        ),
    };
    let choice = Choice { direction, turn: args.turn, session: None };
    let proposal = tracker.propose(&choice, scope)?.ok_or_else(|| Error::new(nothing))?;
    if !args.yes {
        print([proposal.question(Style::Plain)])?;
        print(proposal.describe(Style::Plain, MAX_NAMED))?;
        match terminal::confirm("Go on?") {
            Some(true) => {}
            Some(false) => return Ok(ExitCode::FAILURE),
            None => {
                let turn = args.turn.map(|turn| format!(" {turn}")).unwrap_or_default();
                return Err(Error::new("nothing was changed: there is no terminal to ask on")
                    .fix(format!("run `{command}{flag}{turn} --yes`")));
            }
        }
    }
    let undone = tracker.carry_out(&proposal, scope)?;
    print(undone.describe(Style::Plain, MAX_NAMED, &(command + reverse)))?;
    Ok(fails_if(!undone.is_complete()))
}
