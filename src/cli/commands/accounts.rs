//! `boxgate login` and `boxgate accounts`.

use std::process::ExitCode;
use std::rc::Rc;

use crate::base::config::{Overrides, Preset};
use crate::base::error::{Error, Result};
use crate::base::{log, text};
use crate::cli::commands::run::{self, Unattended};
use crate::cli::{print, print_json};
use crate::gate::{AnswerOwner, Asker};
use crate::launch::agents::AgentChoice;
use crate::launch::agents::accounts::{Account, Browser, SignIn, Source, Status, Vault};
use crate::launch::{App, adapters, launch};
use crate::sandbox::Command;

#[derive(clap::Args)]
pub struct LoginArgs {
    /// The agent to sign in to, as NAME or NAME@ACCOUNT
    agent: String,
    /// Delete the account's login instead
    #[arg(long)]
    forget: bool,
    #[command(flatten)]
    flags: Overrides,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

pub async fn login(args: LoginArgs) -> Result<ExitCode> {
    let account = args.agent.parse()?;
    if args.forget { forget(&account).await } else { sign_in(args.flags, &account).await }
}

pub async fn sign_in(flags: Overrides, account: &Account) -> Result<ExitCode> {
    let app = App::open(flags, AgentChoice::SigningIn(account.clone()))?;
    let settings = app.settings(None)?;
    let preset = Preset::named(&account.agent, &settings)?;
    let (login, vault) = (account.login(&preset)?, Vault::of(&app.directories, account));

    adapters::install_if_missing(&app).await?;
    let console = crate::cli::console::Console::new();
    let prompter = Rc::new(Unattended("`boxgate login` shows no dialog"));
    let launched = launch(&app, None, false, AnswerOwner::Box(0), prompter.clone()).await?;
    let runner = &launched.running.runner;
    let signing_in = SignIn::begin(&vault, login, runner).await?;
    let opener = app.programs(None)?.find("xdg-open");
    let browser = Browser::new(runner.clone(), opener, launched.agent_spec.hosts.clone()).await;

    let mut command = Command::new(launched.agent_spec.argv.clone().unwrap_or_default());
    command.streams = run::own_streams();
    command.environment.push(("BROWSER".into(), Browser::in_box().into()));
    let outcome = tokio::select! {
        outcome = run::run_attached(runner, command, None, &console) => outcome?,
        never = browser.run(|notice| prompter.tell(notice)) => match never {},
    };
    let user = match (outcome.error, outcome.exit_code.unwrap_or(1), signing_in) {
        (None, 0, signing_in) => signing_in.finish().await,
        (Some(error), ..) => Err(Error::new(error)),
        (None, code, _) => Err(Error::new(format!(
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

pub fn list(args: &ListArgs) -> Result<ExitCode> {
    let app = crate::cli::app()?;
    let all = Status::all(&app.directories, &app.settings(None)?);
    if args.json {
        return print_json(all.iter().map(|(_, status)| status).collect::<Vec<_>>());
    }
    let width = all.iter().map(|(account, _)| account.to_string().len()).max().unwrap_or(0);
    print(all.iter().map(|(account, status)| {
        let user = status.user.as_ref().map(|user| format!(" as {user}")).unwrap_or_default();
        let age = age(status.token_age_seconds.unwrap_or(0));
        let place = if status.token_in_box { "by the agent" } else { "on the host" };
        let state = match (status.source, &status.key) {
            (Some(Source::Key), Some(key)) => {
                let login = status.token_age_seconds.map_or("", |_| "; its login is not used");
                format!("key in {key}, kept {place}{login}")
            }
            (None, _) => "not signed in".to_owned(),
            _ if status.expired => {
                let command = account.login_command();
                format!("login{user} has expired, token {age} old; run `{command}`")
            }
            _ => format!("signed in{user}, token {age} old, kept {place}"),
        };
        text::one_line(&format!("{:width$}  {state}", account.to_string()))
    }))
}

fn age(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}
