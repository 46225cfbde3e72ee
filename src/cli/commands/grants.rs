//! `boxgate grants`.

use std::path::Path;
use std::process::ExitCode;

use crate::base::config::is_reserved_port;
use crate::base::error::{Error, Result};
use crate::base::net::{Destination, HostPattern};
use crate::base::store::{Grant, GrantScope};
use crate::base::{shell, text};
use crate::cli::{print, print_json};
use crate::gate::{IN_PROJECT, IN_SCRATCH, INSIDE_THE_BOX};
use crate::launch::{App, current_directory};
use crate::workspace::mountable;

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
        /// box, shell, net.connect, net.serve, fs.read, fs.write, tool.use, mcp.call, browser.open, or PLUGIN:ACTION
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
  boxgate grants add box inside
  boxgate grants add shell 'cargo test *'
  boxgate grants add net.connect '*.example.org' --everywhere
  boxgate grants add net.connect localhost:5432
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
            let reach = workspace.as_deref().map_or(GrantScope::Everywhere, GrantScope::Workspace);
            app.store.add_grant(&action, &pattern, reach)?;
            show(app.store.find_grant(&action, &pattern, reach)?.as_slice(), args.json)
        }
        Action::Revoke { ids, all } => {
            let workspace = all.then(|| app.here()).transpose()?.map(|place| place.root);
            let mut grants = app.store.grants(workspace.as_deref())?;
            if let Some(id) = ids.iter().find(|id| grants.iter().all(|grant| grant.id != **id)) {
                return Err(Error::new(format!("there is no grant {id}, so nothing was revoked"))
                    .fix("`boxgate grants list --all` shows the ids"));
            }
            grants.retain(|it| if all { it.workspace.is_some() } else { ids.contains(&it.id) });
            for grant in &grants {
                app.store.revoke_grant(grant.id)?;
            }
            if args.json {
                return print_json(grants);
            }
            print(grants.iter().map(|grant| format!("revoked {}", line(grant))))
        }
    }
}

fn grantable(action: &str) -> Result<String, String> {
    let own = [
        "box",
        "shell",
        "net.connect",
        "net.serve",
        "secret.use",
        "git.fetch",
        "git.push",
        "fs.read",
        "fs.write",
        "tool.use",
        "mcp.call",
        "browser.open",
    ];
    let is_name = |name: &str| !name.is_empty() && !name.contains(['*', ' ', ':']);
    let is_plugin_action = action.split_once(':').is_some_and(|(a, b)| is_name(a) && is_name(b));
    match is_plugin_action || own.contains(&action) {
        true => Ok(action.into()),
        false => Err(format!("the actions are {}, and PLUGIN:ACTION", own.join(", "))),
    }
}

/// The pattern in the form that the gate looks up. Fails if no request could ever match it.
fn canonical(app: &App, action: &str, pattern: &str) -> Result<String> {
    match action {
        "box" if (action, pattern) == INSIDE_THE_BOX => Ok(pattern.to_owned()),
        "box" => Err(Error::usage("the only grant for `box` is `inside`")),
        "shell" => shell::grant_pattern(pattern).map_err(Error::usage),
        "net.serve" => match pattern.parse() {
            Ok(port @ 1..) if !is_reserved_port(port) => Ok(port.to_string()),
            _ => Err(Error::usage("give the port on which the server listens in the box")),
        },
        "net.connect" if let Some(port) = hosts_port(pattern) => Ok(format!("localhost:{port}")),
        "net.connect" | "browser.open"
            if pattern.parse::<Destination>().is_ok_and(|to| to.is_local()) =>
        {
            Err(Error::usage(
                "no grant opens your own machine or network, except for one port of localhost",
            )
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
            let resolved = mountable(&folder, &app.directories, &app.box_writable(None)?)?;
            Ok(resolved.end.to_string_lossy().into_owned())
        }
        _ if pattern.is_empty() => {
            Err(Error::usage("give the tool's name, or the action's subject or *"))
        }
        _ => Ok(pattern.to_owned()),
    }
}

fn hosts_port(pattern: &str) -> Option<u16> {
    pattern.parse::<HostPattern>().ok()?.loopback_port().filter(|port| !is_reserved_port(*port))
}

fn show(grants: &[Grant], as_json: bool) -> Result<ExitCode> {
    match grants {
        _ if as_json => print_json(grants),
        [] => print(["There are no grants here yet."]),
        _ => print(grants.iter().map(line)),
    }
}

fn line(grant: &Grant) -> String {
    let workspace = grant.workspace.as_deref().map(text::path);
    let reach = workspace.map_or("everywhere".into(), |path| format!("in {path}"));
    format!("{:<4} {:<12} {}  ({reach})", grant.id, grant.action, text::one_line(&grant.pattern))
}
