//! `boxgate grants`.

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use crate::base::error::{Error, Result};
use crate::base::net::{Destination, HostPattern};
use crate::base::store::{Grant, Reach};
use crate::base::{shell, text};
use crate::gate::{IN_PROJECT, IN_SCRATCH};
use crate::launch::{App, current_directory};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the grants that hold in this project, or outside a project all of them
    List {
        /// List those of every project
        #[arg(long)]
        all: bool,
    },
    /// Allow something beforehand
    #[command(after_help = EXAMPLES)]
    Add {
        /// shell, net.connect, fs.read, fs.write, tool.use, mcp.call, browser.open, or PLUGIN:ACTION
        #[arg(value_parser = grantable)]
        action: String,
        /// The command, host, folder, tool or subject that it covers
        pattern: String,
        /// In every project, not just this one
        #[arg(long)]
        everywhere: bool,
    },
    /// Take grants back; running agents feel it at once
    Revoke {
        /// The numbers that `grants list` shows
        #[arg(required_unless_present = "all")]
        ids: Vec<i64>,
        /// Every grant of this project
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
}

const EXAMPLES: &str = "\
Examples:
  boxgate grants add shell 'cargo test *'
  boxgate grants add net.connect '*.example.org' --everywhere
  boxgate grants add fs.write project
  boxgate grants add github:comment me/app
  boxgate grants add fs.read ~/src/docs";

pub fn run(args: Args) -> Result<ExitCode> {
    let app = crate::cli::app()?;
    match args.action.unwrap_or(Action::List { all: false }) {
        Action::List { all } => {
            let workspace = app.here().ok().filter(|_| !all).map(|place| place.root);
            show(&app.store.grants(workspace.as_deref())?, args.json)
        }
        Action::Add { action, pattern, everywhere } => {
            let pattern = canonical(&app, &action, pattern.trim())?;
            let workspace = (!everywhere).then(|| app.here()).transpose()?.map(|place| place.root);
            let reach = workspace.as_deref().map_or(Reach::Everywhere, Reach::Workspace);
            app.store.add_grant(&action, &pattern, reach)?;
            show(app.store.find_grant(&action, &pattern, reach)?.as_slice(), args.json)
        }
        Action::Revoke { ids, all } => {
            let grants = if all {
                app.store.grants(Some(&app.here()?.root))?
            } else {
                app.store.grants(None)?
            };
            if let Some(id) = ids.iter().find(|id| grants.iter().all(|grant| grant.id != **id)) {
                return Err(Error::new(format!("there is no grant {id}, so nothing was revoked"))
                    .fix("`boxgate grants list --all` shows the ids"));
            }
            let meant: Vec<_> = grants
                .into_iter()
                .filter(
                    |grant| if all { grant.workspace.is_some() } else { ids.contains(&grant.id) },
                )
                .collect();
            meant.iter().try_for_each(|grant| app.store.revoke_grant(grant.id).map(drop))?;
            if args.json {
                show(&meant, true)
            } else {
                crate::cli::print(meant.iter().map(|grant| format!("revoked {}", line(grant))))
            }
        }
    }
}

fn grantable(action: &str) -> Result<String, String> {
    let own =
        ["shell", "net.connect", "fs.read", "fs.write", "tool.use", "mcp.call", "browser.open"];
    let is_name = |name: &str| !name.is_empty() && !name.contains(['*', ' ', ':']);
    let is_plugins = action.split_once(':').is_some_and(|(a, b)| is_name(a) && is_name(b));
    match is_plugins || own.contains(&action) {
        true => Ok(action.into()),
        false => Err(format!("the actions are {}, and PLUGIN:ACTION", own.join(", "))),
    }
}

/// The form that the gate looks up, or why no request could ever match.
fn canonical(app: &App, action: &str, pattern: &str) -> Result<String> {
    match action {
        "shell" => shell::grant_pattern(pattern).map_err(Error::usage),
        "net.connect" | "browser.open"
            if pattern.parse::<Destination>().is_ok_and(|to| to.is_local()) =>
        {
            Err(Error::usage("no grant opens your own machine or network")
                .fix("name it in network.allow"))
        }
        "net.connect" | "browser.open" => {
            pattern.parse::<HostPattern>().map(|host| host.to_string()).map_err(Error::usage)
        }
        "fs.read" | "fs.write" if [IN_PROJECT, IN_SCRATCH].contains(&pattern) => {
            Ok(pattern.to_owned())
        }
        "fs.write" => Err(Error::usage(format!(
            "a grant for fs.write is for `{IN_PROJECT}`, or for `{IN_SCRATCH}`: the box's temporary files"
        ))),
        "fs.read" => {
            let folder = app.directories.expand(Path::new(pattern), &current_directory()?);
            Ok(crate::workspace::mountable(&folder, &app.directories, &app.box_writable(None)?)?
                .end
                .to_string_lossy()
                .into_owned())
        }
        _ => Some(pattern.to_owned())
            .filter(|name| !name.is_empty())
            .ok_or_else(|| Error::usage("give the tool's name, or the action's subject or *")),
    }
}

fn show(grants: &[Grant], as_json: bool) -> Result<ExitCode> {
    let as_value = |grant: &Grant| {
        let workspace = grant.workspace.as_ref().map(|path| path.to_string_lossy().into_owned());
        json!({ "id": grant.id, "action": grant.action, "pattern": grant.pattern, "workspace": workspace, "created": grant.created })
    };
    match grants {
        _ if as_json => crate::cli::print([json!(grants.iter().map(as_value).collect::<Vec<_>>())]),
        [] => crate::cli::print(["There are no grants here yet."]),
        _ => crate::cli::print(grants.iter().map(line)),
    }
}

fn line(grant: &Grant) -> String {
    let reach = grant
        .workspace
        .as_deref()
        .map_or("everywhere".into(), |workspace| format!("in {}", text::path(workspace)));
    format!("{:<4} {:<12} {}  ({reach})", grant.id, grant.action, text::one_line(&grant.pattern))
}
