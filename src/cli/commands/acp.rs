//! `boxgate acp`: serves an editor on stdin and stdout.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::codec::FramedRead;

use crate::acp::server::{self, Stdio, Trace};
use crate::base::config::Overrides;
use crate::base::error::{Context, Error, Result};
use crate::base::jsonrpc::{Lines, MAX_MESSAGE_BYTES, Message, Outgoing};
use crate::launch::agents::AgentChoice;

#[derive(clap::Args)]
pub struct Args {
    /// claude, codex, gemini, opencode, grok, shell, or an agent from the settings, as NAME[@ACCOUNT]
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    agent: Option<String>,
    /// What an editor's sign-in button adds: the same as `boxgate login`
    #[arg(long, hide = true, conflicts_with = "command")]
    login: bool,
    #[command(flatten)]
    flags: Overrides,
    #[command(flatten)]
    fork: super::fork::Flag,
    #[command(flatten)]
    peers: crate::cli::peers::Args,
    /// Append all that the editor and boxgate say to each other to this file, prompts and tokens too
    #[arg(long, value_name = "FILE")]
    trace: Option<std::path::PathBuf>,
    /// Any program that speaks ACP on stdio
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    if let Some(agent) = args.agent.as_deref().filter(|_| args.login) {
        let app = args.peers.app_for(args.flags, AgentChoice::named(agent)?);
        let account = match app.map(|app| app.agent.clone()) {
            Ok(AgentChoice::Named(lead)) => lead,
            _ => agent.parse()?,
        };
        return super::accounts::sign_in(args.flags, &account).await;
    }
    let stdio = Stdio::take().context("cannot take stdin and stdout")?;
    let agent =
        args.agent.as_deref().map_or(Ok(AgentChoice::Command(args.command)), AgentChoice::named);
    let prepared = agent.and_then(|agent| {
        let app = args.peers.app_for(args.flags, agent)?;
        app.fork.replace(args.fork.fork);
        let open = |file| Trace::open(file, &app.box_writable(app.here().ok().as_ref())?);
        let trace = args.trace.as_deref().map(open).transpose()?;
        Ok((app, trace))
    });
    let (app, trace) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => {
            _ = tokio::time::timeout(Duration::from_secs(2), refuse_first_request(&stdio, &error))
                .await;
            return Err(error);
        }
    };
    let mut terminated = signal(SignalKind::terminate()).context("cannot watch for signals")?;
    let interrupted = async {
        tokio::select! {
            _ = terminated.recv() => {}
            () = stdio.reader_gone() => {}
        }
    };
    let mut input = stdio.input().context("cannot read stdin")?;
    let mut output = stdio.output().context("cannot write stdout")?;
    if let Some(trace) = trace {
        (input, output) = (trace.input(input), trace.output(output));
    }
    server::serve(app, input, output, interrupted).await;
    Ok(ExitCode::SUCCESS)
}

/// Reports a failed start as the response to `initialize`. An editor shows that to its user, but
/// puts stderr only in a log.
async fn refuse_first_request(stdio: &Stdio, error: &Error) -> Option<()> {
    let mut line =
        FramedRead::new(stdio.input().ok()?, Lines::new(MAX_MESSAGE_BYTES)).next().await?.ok()?;
    let (mut answer, mut output) = (Outgoing::default(), stdio.output().ok()?);
    answer.respond(Message::from_line(&mut line).ok()?.request_id()?, Err(error.clone().into()));
    output.write_all(&answer.take(Vec::new())).await.ok()?;
    output.flush().await.ok()
}
