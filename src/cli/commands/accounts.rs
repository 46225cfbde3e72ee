//! `boxgate accounts`.

use std::process::ExitCode;

use crate::base::error::Result;
use crate::base::text;
use crate::cli::{print, print_json};
use crate::launch::agents::accounts::{Source, Status};

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let app = crate::cli::app()?;
    let all = Status::all(&app.directories, &app.settings(None)?);
    if args.json {
        return print_json(all.iter().map(|(_, status)| status).collect::<Vec<_>>());
    }
    let width = all.iter().map(|(account, _)| account.to_string().len()).max().unwrap_or(0);
    print(all.iter().map(|(account, status)| {
        let user = status.user.as_ref().map(|user| format!(" as {user}")).unwrap_or_default();
        let age = age(status.token_age_seconds.unwrap_or(0));
        let state = match (status.source, &status.key) {
            (Some(Source::Key), Some(key)) => {
                let login = status.token_age_seconds.map_or("", |_| "; its login is not used");
                format!("key in {key}, kept on the host{login}")
            }
            (None, _) => "not signed in".to_owned(),
            _ if status.expired => {
                let command = account.login_command();
                format!("login{user} has expired, token {age} old; run `{command}`")
            }
            _ => {
                let place = if status.token_in_box { "in the box" } else { "on the host" };
                format!("signed in{user}, token {age} old, kept {place}")
            }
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
