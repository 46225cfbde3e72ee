//! `boxgate run` and `boxgate shell`.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::run_stops;
use crate::acp::live_output::whole_characters;
use crate::base::config::{BackendSetting, Overrides, Policy};
use crate::base::error::{Blame, Context, Result};
use crate::base::stops::Audience;
use crate::base::{log, text};
use crate::cli::console::Console;
use crate::cli::{print_json, terminal};
use crate::gate::{Actor, Answer, AnswerOwner, Asker, Question};
use crate::guest::messages::Streams;
use crate::launch::agents::AgentChoice;
use crate::launch::{App, Forks, Prompter, Scan, current_directory, launch, review_held};
use crate::sandbox::{self, Command, Control, Event, Outcome, Runner};
use crate::undo::{Label, Style};
use crate::workspace::mount_watcher::Phase;

/// The exit status after a timeout, as in timeout(1).
const TIMED_OUT: u8 = 124;
/// How much output is kept while a question is open. Past this, the command waits.
const MAX_HELD_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Capture the output, and print one JSON object; sets limits of 20 s and 64000 bytes
    #[arg(long)]
    json: bool,
    /// Kill the command and its process group after this many seconds
    #[arg(long, value_name = "S", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Drop output past this many bytes
    #[arg(long, value_name = "BYTES")]
    max_output: Option<usize>,
    #[command(flatten)]
    shared: ShellArgs,
    /// A program and its arguments, or one shell line
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct ShellArgs {
    /// Make the whole project read-only
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    flags: Overrides,
    #[command(flatten)]
    fork: super::fork::Flag,
}

/// A prompter that cannot ask. It holds the reason to give.
pub(in crate::cli) struct Unattended(pub &'static str);

/// What is to run, besides the command itself.
struct Job {
    label: Label,
    /// The command as a shell line. `None` for `boxgate shell`.
    line: Option<String>,
}

#[derive(serde::Serialize)]
struct JsonReport<'a> {
    output: &'a str,
    #[serde(flatten)]
    outcome: &'a Outcome,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let line = args.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let label = Label::new("run".into(), &line, None);
    let (mut command, line) = match args.command.as_slice() {
        [only] if only.to_str().is_some_and(is_shell_line) => (Command::shell_line(&line), line),
        words => {
            let line = shlex::try_join(words.iter().filter_map(|word| word.to_str()));
            (Command::new(args.command), line.unwrap_or_default())
        }
    };
    let job = Job { label, line: Some(line) };
    command.timeout = args.timeout.or(args.json.then_some(Command::CAPTURE_TIMEOUT));
    command.max_output = args.max_output.or(args.json.then_some(Command::CAPTURE_BYTES));
    if !args.json {
        return run_interactively(&args.shared, command, job).await;
    }
    let mut output = Vec::new();
    let ran = execute(&args.shared, command, job, Some(&mut output)).await;
    let is_misuse = ran.as_ref().is_err_and(|error| error.blame == Blame::Usage);
    let backend = args.shared.flags.backend.filter(|it| *it != BackendSetting::Auto);
    let outcome = ran.unwrap_or_else(|error| Outcome {
        sandbox: backend.unwrap_or(sandbox::CANDIDATES[0]).name(),
        error: Some(error.what),
        hint: error.fix,
        ..Outcome::default()
    });
    let output = if outcome.truncated { whole_characters(&output) } else { &output };
    print_json(JsonReport { output: &String::from_utf8_lossy(output), outcome: &outcome })?;
    Ok(if is_misuse { 2.into() } else { status(&outcome) })
}

pub async fn shell(args: ShellArgs) -> Result<ExitCode> {
    // An image's own bashrc replaces `PS1`, so it is set again before the first prompt.
    let command = Command::shell_line(
        r#"PS1='(box) \w \$ ' PROMPT_COMMAND='PS1="(box) \w \\$ "; unset PROMPT_COMMAND' exec "$SHELL""#,
    );
    let label = Label::new("shell".into(), "boxgate shell", None);
    run_interactively(&args, command, Job { label, line: None }).await
}

fn is_shell_line(text: &str) -> bool {
    text.contains(|character: char| character.is_whitespace() || "|&;<>$*".contains(character))
        && !std::path::Path::new(text).is_file()
}

pub(super) fn own_streams() -> Streams {
    let has_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    if has_terminal { Streams::Terminal(terminal::size()) } else { Streams::Separate }
}

async fn run_interactively(args: &ShellArgs, mut command: Command, job: Job) -> Result<ExitCode> {
    command.streams = own_streams();
    command.audience = Audience::User;
    let outcome = execute(args, command, job, None).await?;
    if outcome.truncated && std::io::stderr().is_terminal() {
        // The output was cut in the middle of a line.
        _ = writeln!(log::Stderr);
    }
    let hint = outcome.hint.as_ref().map(|hint| format!("hint: {hint}"));
    let notes = [
        outcome.timed_out.then_some("the command ran out of time, and was killed"),
        outcome.truncated.then_some("output past --max-output was dropped"),
        outcome.error.as_deref(),
        hint.as_deref(),
    ];
    notes.into_iter().flatten().for_each(log::note);
    Ok(status(&outcome))
}

async fn execute(
    args: &ShellArgs,
    mut command: Command,
    Job { label, line }: Job,
    captured: Option<&mut Vec<u8>>,
) -> Result<Outcome> {
    let app = App::open(args.flags, AgentChoice::NoAgent)?;
    app.fork.replace(args.fork.fork.clone());
    let place = app.here()?;
    let settings = app.settings(Some(&place.root))?;
    let writable = !args.read_only && settings.policy != Policy::Plan;
    let console = Console::new();
    let prompter: Rc<dyn Prompter> = match captured.is_none() && std::io::stderr().is_terminal() {
        true => console.clone(),
        false => Rc::new(Unattended("`boxgate run` cannot ask here")),
    };
    let may_ask =
        matches!(command.streams, Streams::Terminal(_)) && std::io::stderr().is_terminal();
    let (is_shell, line, directory) =
        (line.is_none(), line.unwrap_or_default(), current_directory()?);
    // The manifests are read while the box starts, so that a start does not wait for them.
    let root = may_ask.then(|| place.root.clone());
    let scan = root.map(|root| tokio::task::spawn_blocking(|| Scan::of(root)));
    let start = || launch(&app, Some(&place), writable, AnswerOwner::Box(0), prompter.clone());
    let mut launched = start().await?;
    launched.warnings.iter().for_each(log::note);
    if let Some(scan) = scan {
        app.folders.keep(scan.await.context("the scan failed")?);
        if run_stops::offer_folders(&app, &launched.context, &directory, &line).await? {
            launched.running.stop().await;
            drop((launched.connections, launched.monitor));
            let told = launched.warnings;
            launched = start().await?;
            launched.warnings.iter().filter(|it| !told.contains(it)).for_each(log::note);
        }
    }
    if settings.untrusted.is_some() {
        log::note("the project's settings only narrow until `boxgate trust` accepts them");
    }
    app.news_of_missing_variables(&launched.context)?.iter().for_each(log::note);
    launched.addresses.iter().for_each(log::note);
    command.directory = Some(directory.clone().into());
    let is_for_script = captured.is_some();
    let undo = launched.undo.as_ref().filter(|_| writable);
    if let Some(undo) = undo {
        undo.begin_turn(label, Style::Plain, &|notice| prompter.tell(notice)).await;
    }
    let (audience, stops) = (command.audience, launched.context.stops());
    let mut outcome = tokio::select! {
        outcome = run_attached(&launched.running.runner, command, captured, &console) => outcome?,
        never = run_stops::tell_meanwhile(stops, is_shell), if !is_for_script => never,
    };
    launched.running.stop().await;
    run_stops::add_missing_folders(
        &app,
        &launched.context,
        (&directory, &line),
        audience,
        &mut outcome,
    );
    if launched.context.view.holds_changes() {
        let (context, policy) = (&*launched.context, Policy::Ask);
        let actor = Actor::outside_session(context, policy, AnswerOwner::Box(0));
        if !is_for_script && std::io::stderr().is_terminal() {
            stop_forwarding_signals();
        }
        if let Some(unapplied) = review_held(&app.gate, &actor, Some(&*prompter)).await {
            if is_for_script {
                let hints = outcome.hint.take().into_iter().chain([unapplied.for_user.clone()]);
                outcome.hint = Some(hints.collect::<Vec<_>>().join("\n"));
            }
            prompter.tell(unapplied.for_user);
        }
    }
    for notice in launched.monitor.enter(Phase::BetweenTurns).await.notices {
        log::note(notice);
    }
    if let Some(undo) = undo {
        let in_fork = place.fork.as_ref().map(|name| format!(" --fork {name}")).unwrap_or_default();
        if let Some(notice) =
            undo.end_turn().await.describe(Style::Plain, &format!("boxgate undo{in_fork}"))
        {
            prompter.tell(notice);
        }
        undo.close().await;
    }
    if let Some(name) = &place.fork {
        let next = format!("`boxgate fork apply {name}` brings that into the project.");
        Forks::of(&app, &place)?
            .waiting(name, &next)
            .await
            .into_iter()
            .for_each(|line| prompter.tell(line));
    }
    Ok(outcome)
}

/// Runs the command attached to boxgate's own input, output and signals.
pub(super) async fn run_attached(
    runner: &Runner,
    mut command: Command,
    mut captured: Option<&mut Vec<u8>>,
    console: &Rc<Console>,
) -> Result<Outcome> {
    // A question that is open already has changed the terminal's mode.
    let screen = console.screen().await;
    log::drain();
    let has_terminal = matches!(command.streams, Streams::Terminal(_));
    let raw_mode = has_terminal
        .then(terminal::RawMode::enter)
        .transpose()
        .context("cannot set up the terminal")?;
    drop(screen);
    command.controls = Some(signals().context("cannot watch for signals")?);
    // Reading a terminal that the command does not own would steal the user's typing.
    if has_terminal {
        command.stdin = Some(Box::pin(console.clone().keys()));
    } else if !std::io::stdin().is_terminal() {
        command.stdin = Some(Box::pin(tokio::io::stdin()));
    }

    let mut events = std::pin::pin!(runner.run(command));
    let (mut held, mut held_bytes) = (Vec::new(), 0);
    let outcome = loop {
        let event = tokio::select! {
            biased;
            _screen = console.screen(), if !held.is_empty() => {
                held_bytes = 0;
                match show(std::mem::take(&mut held)).await {
                    Ok(()) => continue,
                    Err(_) => break Outcome { exit_code: Some(128 + libc::SIGPIPE), ..Outcome::default() },
                }
            }
            event = events.next(), if held_bytes < MAX_HELD_BYTES => event,
        };
        match (event, &mut captured) {
            (Some(Event::Done(outcome)), _) => break outcome,
            (None, _) => break Outcome::default(),
            (Some(Event::Stdout(bytes) | Event::Stderr(bytes)), Some(captured)) => {
                captured.extend_from_slice(&bytes);
            }
            (Some(event), _) => {
                if let Event::Stdout(bytes) | Event::Stderr(bytes) = &event {
                    held_bytes += bytes.len().max(1);
                }
                held.push(event);
            }
        }
    };
    console.withdraw_questions();
    let _screen = console.screen().await;
    _ = show(held).await;
    drop(raw_mode);
    Ok(outcome)
}

async fn show(output: Vec<Event>) -> std::io::Result<()> {
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    for event in output {
        match event {
            Event::Stdout(bytes) => stdout.write_all(&bytes).await.and(stdout.flush().await)?,
            Event::Stderr(bytes) => stderr.write_all(&bytes).await.and(stderr.flush().await)?,
            Event::Done(_) => {}
        }
    }
    Ok(())
}

/// Once the command has ended, these signals should end boxgate again while it asks.
fn stop_forwarding_signals() {
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(number, libc::SIG_DFL) };
    }
}

fn signals() -> std::io::Result<mpsc::UnboundedReceiver<Control>> {
    let (sender, controls) = mpsc::unbounded_channel();
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGWINCH] {
        let (mut received, sender) = (signal(SignalKind::from_raw(number))?, sender.clone());
        tokio::task::spawn_local(async move {
            while received.recv().await.is_some() {
                _ = sender.send(if number == libc::SIGWINCH {
                    Control::Resize(terminal::size())
                } else {
                    Control::Signal(number)
                });
            }
        });
    }
    Ok(controls)
}

fn status(outcome: &Outcome) -> ExitCode {
    let code = outcome.exit_code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1);
    ExitCode::from(if outcome.timed_out { TIMED_OUT } else { code })
}

pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("give a positive number of seconds")
}

impl Asker for Unattended {
    fn ask(&self, _: Question) -> LocalBoxFuture<'_, Answer> {
        Box::pin(async { Answer::Nobody(self.0) })
    }

    fn tell(&self, notice: String) {
        // The terminal may be in raw mode, where a line needs its own carriage return.
        _ = log::Stderr.write_all(format!("boxgate: {}\r\n", text::one_line(&notice)).as_bytes());
    }
}

impl Prompter for Unattended {
    fn session(&self) -> Option<String> {
        None
    }
}
