//! `boxgate login`.

use std::process::ExitCode;
use std::rc::Rc;

use crate::base::config::{Overrides, Preset};
use crate::base::error::{Error, Result};
use crate::base::{log, text};
use crate::cli::commands::run::{self, Unattended};
use crate::cli::print;
use crate::gate::{AnswerOwner, Asker};
use crate::launch::App;
use crate::launch::agents::AgentChoice;
use crate::launch::agents::accounts::{Account, Browser, SignIn, Vault};
use crate::sandbox::Command;

#[derive(clap::Args)]
pub struct Args {
    /// The agent to sign in to, as NAME or NAME@ACCOUNT
    agent: String,
    /// Delete the account's login instead
    #[arg(long)]
    forget: bool,
    #[command(flatten)]
    flags: Overrides,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let account = args.agent.parse()?;
    if args.forget { forget(&account).await } else { sign_in(args.flags, &account).await }
}

pub async fn sign_in(flags: Overrides, account: &Account) -> Result<ExitCode> {
    let app = App::open(flags, AgentChoice::SigningIn(account.clone()))?;
    let settings = app.settings(None)?;
    let preset = Preset::named(&account.agent, &settings)?;
    let (login, vault) = (account.login(&preset)?, Vault::of(&app.directories, account));

    crate::launch::adapters::install_if_missing(&app).await?;
    let prompter = Rc::new(Unattended("`boxgate login` shows no dialog"));
    let launched =
        crate::launch::launch(&app, None, false, AnswerOwner::Box(0), prompter.clone()).await?;
    let runner = &launched.running.runner;
    let signing_in = SignIn::begin(&vault, login, runner).await?;
    let opener = app.programs(None)?.find("xdg-open");
    let browser = Browser::new(runner.clone(), opener, launched.agent_spec.hosts.clone()).await;

    let mut command = Command::new(launched.agent_spec.argv.clone().unwrap_or_default());
    command.streams = run::own_streams();
    command.environment.push(("BROWSER".into(), Browser::in_box().into()));
    let outcome = tokio::select! {
        outcome = run::run_attached(runner, command, None) => outcome?,
        never = browser.run(|notice| prompter.tell(notice)) => match never {},
    };
    let user = match (outcome.error, outcome.exit_code.unwrap_or(1)) {
        (None, 0) => signing_in.finish().await,
        (Some(error), _) => Err(Error::new(error)),
        (None, code) => Err(Error::new(format!(
            "the login of {account} ended with status {code}, so nothing is changed"
        ))),
    };
    launched.running.stop().await;

    let user = user?.map(|user| format!(" as {}", text::one_line(&user))).unwrap_or_default();
    if let Some((key, _)) = account.key(&preset, &settings) {
        log::note(format!(
            "{} is set, and is used before this login; unset it, or sign in as {}@NAME",
            key.env, account.agent
        ));
    }
    print([format!("Signed in to {account}{user}, for every project.")])
}

async fn forget(account: &Account) -> Result<ExitCode> {
    let app = crate::cli::app()?;
    if !Vault::of(&app.directories, account).sign_out().await? {
        return Err(
            Error::new(format!("{account} has no login")).fix("`boxgate accounts` lists them")
        );
    }
    print([format!("Deleted the login of {account}.")])
}
