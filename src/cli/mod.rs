//! The command line: its subcommands, the doctor, and the set-up of editors.

mod commands;
mod console;
mod doctor;
mod editors;
#[cfg(test)]
mod manual;
mod peers;
mod progress;
mod terminal;

use std::io::Write;
use std::process::ExitCode;
use std::rc::Rc;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{
    accounts, acp, boxes, explain, fork, grants, install, log, plugin, prompt, run, scan, services,
    trust, undo, watch,
};

use crate::base::config::{BackendSetting, Overrides};
use crate::base::error::{Blame, Context, Error, Result};
use crate::launch::App;
use crate::launch::agents::AgentChoice;

/// Runs a coding agent in a box that holds the project and none of its secrets.
#[derive(Parser)]
#[command(name = "boxgate", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  boxgate setup zed claude          register the boxed Claude agent in Zed
  boxgate run -- cargo test         run a command in the box
  boxgate prompt claude 'fix the failing test'
  boxgate explain .env              say why a file is hidden";

#[derive(Subcommand)]
enum Command {
    /// Serve the Agent Client Protocol on stdio; editors start this
    Acp(acp::Args),
    /// Give an agent one prompt; asks on the terminal, and denies without one
    Prompt(prompt::Args),
    /// Run a command in the box, with no agent's credentials
    Run(run::Args),
    /// Open a shell in the box, with no agent's credentials
    Shell(run::ShellArgs),
    /// Register boxgate in an editor's settings
    Setup(editors::Args),
    /// Install or update an agent's adapter
    Install(install::Args),
    /// Sign in to an agent, once for every project
    Login(accounts::LoginArgs),
    /// Show who is signed in to each agent
    Accounts(accounts::ListArgs),
    /// Check this machine, and try each promise from inside a real box
    Doctor(doctor::Args),
    /// Find secrets by their content, in what the box can see
    Scan(scan::Args),
    /// Name the rule that decides on a path or a command
    Explain(explain::Args),
    /// List, add and revoke remembered answers
    Grants(grants::Args),
    /// Show what this project's settings would widen, and accept it
    Trust(trust::Args),
    /// Show the gate's decisions
    Log(log::Args),
    /// Build the image that this project's container boxes use
    Build(install::BuildArgs),
    /// List the boxes of all projects
    Ps(boxes::Args),
    /// Remove this project's left-over boxes, and what is kept for projects that are gone
    Prune(boxes::PruneArgs),
    /// Start the project's services, and wait until they are healthy
    Up(services::UpArgs),
    /// Remove the project's services, and keep their data
    Down(services::DownArgs),
    /// List, check and call plugins
    Plugin(plugin::Args),
    /// Wake an agent for its plugins' work, with no editor and on stored grants alone
    Watch(watch::Args),
    /// Take back what a turn changed in the project, git's state included
    Undo(undo::Args),
    /// List, show, apply and discard the private copies that --fork makes
    Fork(fork::Args),
    /// Print a script that completes boxgate's commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// The `boxgate` program, with more compiled plugins after the built-in ones.
pub fn main_with(plugins: &[crate::plugins::Maker]) -> ExitCode {
    crate::plugins::registry::register(plugins);
    main()
}

/// The `boxgate` program.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    crate::base::host::kernel::unmap_large_blocks_when_freed();
    crate::base::host::kernel::load_no_name_plugins_if_static();
    if matches!(
        cli.command,
        Command::Acp(_) | Command::Prompt(_) | Command::Run(_) | Command::Shell(_)
    ) {
        crate::launch::plan::warm_up();
    }
    crate::base::log::start();
    let status = run_to_end(cli.command).unwrap_or_else(|error| {
        print_error(&error);
        ExitCode::from(status_of(&error))
    });
    crate::sandbox::finish_cgroup_removals();
    crate::base::log::drain();
    status
}

fn run_to_end(command: Command) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let (runtime, tasks) = (runtime.context("cannot start")?, tokio::task::LocalSet::new());
    // The command is spawned, because `block_on` polls its own future whenever any task wakes.
    let outcome = tasks.block_on(&runtime, tasks.spawn_local(dispatch(command)));
    let outcome = outcome.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()));
    drop(tasks);
    // A normal shutdown would wait for any thread that is blocked reading stdin.
    runtime.shutdown_background();
    outcome
}

fn status_of(error: &Error) -> u8 {
    if error.blame == Blame::Usage { 2 } else { 1 }
}

fn fails_if(has_failed: bool) -> ExitCode {
    if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

async fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Acp(args) => acp::run(args).await,
        Command::Prompt(args) => prompt::run(args).await,
        Command::Run(args) => run::run(args).await,
        Command::Shell(args) => run::shell(args).await,
        Command::Setup(args) => {
            let agent = AgentChoice::named(&args.agent)?;
            let app = peers::Args::default().app_for(Overrides::default(), agent)?;
            editors::setup(args, &app.directories.home, &app.directories.config_home)?;
            // The entry is right all the same, so none of these is a failure.
            let problems = editors::readiness::problems(&app).await;
            problems.unwrap_or_else(|error| vec![error]).iter().for_each(crate::base::log::note);
            Ok(ExitCode::SUCCESS)
        }
        Command::Install(args) => install::run(args).await,
        Command::Login(args) => accounts::login(args).await,
        Command::Accounts(args) => accounts::list(&args),
        Command::Doctor(args) => doctor::run(&args).await,
        Command::Scan(args) => scan::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Grants(args) => grants::run(args),
        Command::Trust(args) => trust::run(&args),
        Command::Log(args) => log::run(&args),
        Command::Build(args) => install::build(args).await,
        Command::Ps(args) => boxes::ps(&args).await,
        Command::Prune(args) => boxes::prune(&args).await,
        Command::Up(args) => services::up(args).await,
        Command::Down(args) => services::down(args).await,
        Command::Plugin(args) => plugin::run(args).await,
        Command::Watch(args) => watch::run(args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "boxgate", &mut script);
            print([String::from_utf8_lossy(&script).trim_end()])
        }
        Command::Undo(args) => undo::run(&args),
        Command::Fork(args) => fork::run(args).await,
    }
}

fn app() -> Result<Rc<App>> {
    app_on(None)
}

fn app_on(backend: Option<BackendSetting>) -> Result<Rc<App>> {
    App::open(Overrides { backend, policy: None }, AgentChoice::NoAgent)
}

/// Opens the app for an agent. Fails early if the settings are broken or the agent does not exist.
fn app_for(flags: Overrides, agent: AgentChoice) -> Result<Rc<App>> {
    let app = App::open(flags, agent)?;
    app.tools.add(Rc::new(crate::plugins::Plugins::default()));
    let user_settings = app.settings(None)?;
    let project_settings = || app.settings(Some(&app.here().ok()?.root)).ok();
    let agent_spec = |settings: &_| app.agent.agent_spec(settings, &app.directories);
    agent_spec(&user_settings).or_else(|error| agent_spec(&project_settings().ok_or(error)?))?;
    Ok(app)
}

fn print_error(error: &Error) {
    crate::base::log::note(crate::base::text::printable(&error.to_string()));
}

fn print_json(value: impl serde::Serialize) -> Result<ExitCode> {
    print([serde_json::to_string(&value).context("cannot write the output")?])
}

/// Prints lines to stdout. It is no error if the reader has closed the pipe, as `head` does.
fn print(lines: impl IntoIterator<Item: std::fmt::Display>) -> Result<ExitCode> {
    let mut stdout = std::io::stdout().lock();
    match lines.into_iter().try_for_each(|line| writeln!(stdout, "{line}")) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the output")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
