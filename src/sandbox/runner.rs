//! The one way in which boxgate runs a command, or reaches a file or a port, in a box.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::Path;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep_until};
use tokio_util::bytes::{Buf, Bytes};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};
use tokio_util::sync::CancellationToken;

use super::hints;
use super::limits::{LimitHits, Limits};
use super::relocation::Relocation;
use crate::base::stops::{Audience, Mark, Stop, Stops, as_hint};
use crate::base::text;
use crate::guest::link::{self, Link, MAX_FRAME, MAX_STREAMS};
use crate::guest::messages::{
    Channel, Control, Exit, FileOutcome, Request, RunFrame, RunSpec, Server, Streams,
};
use crate::workspace::{ViewFailure, ViewKind};

/// How long to wait, once the command has ended, for whatever else still holds its pipe.
const PIPE_TIMEOUT: Duration = Duration::from_secs(2);
/// More than the pipes and the link can hold of what the command itself wrote.
const BYTES_IN_TRANSIT: usize = 4 << 20;
const HINT_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Runner {
    link: Link,
    stream_slots: Rc<Semaphore>,
    last_run: Rc<Cell<u64>>,
    pub limits: Rc<Limits>,
    pub backend: &'static str,
    pub relocation: Rc<Relocation>,
    pub view_failure: ViewFailure,
    pub view_kind: ViewKind,
    pub stops: Arc<Stops>,
}

#[derive(Default)]
pub struct Command {
    pub argv: Vec<OsString>,
    pub directory: Option<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub streams: Streams,
    pub stdin: Option<Pin<Box<dyn AsyncRead>>>,
    pub timeout: Option<Duration>,
    /// Past this, output is read and dropped.
    pub max_output: Option<usize>,
    pub controls: Option<mpsc::UnboundedReceiver<Control>>,
    /// Who reads the outcome's hint.
    pub audience: Audience,
    stop: CancellationToken,
}

#[derive(Debug)]
pub enum Event {
    Stdout(Bytes),
    Stderr(Bytes),
    /// Always the last.
    Done(Outcome),
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Outcome {
    pub truncated: bool,
    /// Absent if the command timed out, or the box ended first.
    pub exit_code: Option<i32>,
    pub timed_out: bool,
    pub sandbox: &'static str,
    pub hint: Option<String>,
    pub error: Option<String>,
    #[serde(skip)]
    pub signal: Option<i32>,
}

#[derive(Debug, PartialEq)]
pub enum FileError {
    Missing,
    Failed(String),
}

impl From<std::io::Error> for FileError {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Command {
    pub const CAPTURE_TIMEOUT: Duration = Duration::from_secs(20);
    pub const CAPTURE_BYTES: usize = 64_000;

    pub fn new(argv: Vec<OsString>) -> Self {
        Self { argv, ..Self::default() }
    }

    /// The gate reads a line as bash does, so bash runs it wherever the box has one.
    pub fn shell_line(line: &str) -> Self {
        Self::new(
            ["/bin/sh", "-c", r#"exec "$SHELL" -c "$1""#, "sh", line].map(OsString::from).into(),
        )
    }

    pub fn in_directory(self, directory: &Path) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    pub fn stopped_by(self, stop: CancellationToken) -> Self {
        Self { stop, ..self }
    }
}

impl Runner {
    pub fn new(
        link: Link,
        limits: Limits,
        backend: &'static str,
        relocation: Relocation,
        view_failure: ViewFailure,
    ) -> Self {
        Self {
            view_failure,
            view_kind: ViewKind::Mounts,
            stops: Arc::default(),
            relocation: relocation.into(),
            backend,
            link,
            stream_slots: Rc::new(Semaphore::new(MAX_STREAMS / 4)),
            last_run: Rc::default(),
            limits: limits.into(),
        }
    }

    /// Runs a command and streams its events. A slow reader slows the command down.
    pub fn run(&self, mut command: Command) -> impl Stream<Item = Event> + use<> {
        let (runner, run) = (self.clone(), self.last_run.replace(self.last_run.get() + 1));
        async_stream::stream! {
            let mut progress = Progress::new(&command, runner.backend);
            let (limit_hits, start) = (runner.limits.limit_hits(), runner.stops.mark());
            command.argv.iter().for_each(|word| runner.stops.blame_expansions(&word.to_string_lossy()));
            let argv = command.argv.iter().map(|word| runner.relocation.of(word)).collect();
            let spec = RunSpec { run, argv, directory: command.directory.take(), environment: command.environment, streams: command.streams };
            let _permit = runner.stream_slots.acquire().await;
            if let Ok(stream) = runner.link.open(&Request::Run(spec)).await {
                let (from_box, mut to_box) = tokio::io::split(stream);
                let mut frames = FramedRead::new(from_box, LengthDelimitedCodec::builder().max_frame_length(RunFrame::MAX_BYTES).new_codec());
                let mut feed = pin!(async {
                    if let Some(stdin) = &mut command.stdin {
                        _ = tokio::io::copy(stdin, &mut to_box).await;
                    }
                    _ = to_box.shutdown().await;
                    std::future::pending::<()>().await;
                });
                loop {
                    let control = tokio::select! {
                        biased;
                        () = command.stop.cancelled(), if !progress.is_killed => progress.kill(),
                        () = sleep_until(progress.deadline.unwrap_or_else(Instant::now)), if progress.deadline.is_some() => {
                            if progress.is_killed || progress.exit.is_some() { break }
                            progress.outcome.timed_out = true;
                            progress.kill()
                        }
                        Some(control) = async { command.controls.as_mut()?.recv().await } => control,
                        () = &mut feed => continue,
                        frame = frames.next() => {
                            let Some(Ok(frame)) = frame else { break };
                            if let Some(event) = progress.read(frame.freeze()) {
                                let before = Instant::now();
                                yield event;
                                progress.extend_deadline(before.elapsed());
                            }
                            continue;
                        }
                    };
                    runner.control(run, control).await;
                }
            }
            if progress.exit.as_ref().is_some_and(|exit| exit.status() != 0) {
                runner.count_limit_hits().await;
            }
            let (mut outcome, tail) = progress.finish(&command.argv);
            let limit = (outcome.exit_code != Some(0)).then(|| runner.limits.blame(limit_hits, &tail)).flatten();
            if let Some(code) = outcome.exit_code.filter(|code| *code != 0 && limit.is_none()) {
                runner.blame(start, code, &tail);
            }
            outcome.hint = as_hint(limit.into_iter().chain(runner.stops.take(command.audience)));
            if let Some(cause) = runner.view_failure.get() {
                outcome.exit_code = None;
                outcome.error = Some(text::one_line(&cause.what));
                outcome.hint.clone_from(&cause.fix);
            }
            yield Event::Done(outcome);
        }
    }

    /// Puts a command's failure down to the stops since it began. Only if nothing was refused is the
    /// cause guessed from its output.
    pub fn blame(&self, start: Mark, exit_code: i32, output: &str) {
        if !self.stops.blame(start, output)
            && let Some(hint) = hints::for_failure(self.view_kind, exit_code, output)
        {
            self.stops.record_as_cause([Stop::Guess(hint)]);
        }
    }

    /// The guest opens the file, so the box's own rules hold and no link can lead to the host.
    pub async fn read_file(&self, path: &Path) -> Result<Vec<u8>, FileError> {
        let _permit = self.stream_slots.acquire().await;
        let mut stream = self.link.open(&Request::ReadFile(self.relocation.of(path))).await?;
        file_outcome(&mut stream).await?;
        Ok(link::receive_frame(&mut stream, MAX_FRAME).await?)
    }

    pub async fn write_file(&self, path: &Path, contents: &[u8]) -> Result<(), FileError> {
        let _permit = self.stream_slots.acquire().await;
        let mut stream = self.link.open(&Request::WriteFile(self.relocation.of(path))).await?;
        link::send_frame(&mut stream, &[contents]).await?;
        file_outcome(&mut stream).await
    }

    /// Joins `client` to a server on the box's loopback, until either ends.
    /// False, with `client` untouched, if nothing listens there.
    pub async fn connect(&self, port: u16, client: &mut tokio::net::TcpStream) -> bool {
        let _permit = self.stream_slots.acquire().await;
        let Ok(mut server) = self.link.open(&Request::Connect(port)).await else { return false };
        let is_accepted = server.read_u8().await.is_ok();
        if is_accepted {
            _ = tokio::io::copy_bidirectional(client, &mut server).await;
        }
        is_accepted
    }

    /// The servers that the box's commands have started.
    pub async fn servers(&self) -> Vec<Server> {
        let list = async {
            let _permit = self.stream_slots.acquire().await;
            link::receive(&mut self.link.open(&Request::Servers).await?, HINT_BYTES).await
        };
        let listed = tokio::time::timeout(PIPE_TIMEOUT, list).await;
        listed.ok().and_then(Result::ok).unwrap_or_default()
    }

    /// Brings `limits` up to date, where only the guest can read the box's cgroups.
    pub async fn count_limit_hits(&self) {
        let count = async {
            let mut stream = self.link.open(&Request::Open(Channel::LimitHits)).await?;
            link::receive(&mut stream, HINT_BYTES).await
        };
        if self.limits.are_enforced_by_engine()
            && let Ok(Ok((memory, processes))) = tokio::time::timeout(PIPE_TIMEOUT, count).await
        {
            self.limits.reported.set(LimitHits { memory, processes });
        }
    }

    async fn control(&self, run: u64, control: Control) {
        // The guest ends the stream once it has acted.
        if let Ok(mut stream) = self.link.open(&Request::Control(run, control)).await {
            _ = stream.read_u8().await;
        }
    }
}

async fn file_outcome(stream: &mut link::Stream) -> Result<(), FileError> {
    match link::receive(stream, 4096).await? {
        FileOutcome::Done => Ok(()),
        FileOutcome::Missing => Err(FileError::Missing),
        FileOutcome::Failed(why) => Err(FileError::Failed(why)),
    }
}

#[derive(Default)]
struct Progress {
    outcome: Outcome,
    exit: Option<Exit>,
    deadline: Option<Instant>,
    is_killed: bool,
    output_left: usize,
    bytes_since_exit: usize,
    tail: Vec<u8>,
}

impl Progress {
    fn new(command: &Command, sandbox: &'static str) -> Self {
        Self {
            outcome: Outcome { sandbox, ..Outcome::default() },
            deadline: command.timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            output_left: command.max_output.unwrap_or(usize::MAX),
            ..Self::default()
        }
    }

    fn kill(&mut self) -> Control {
        self.is_killed = true;
        self.deadline = Some(Instant::now() + PIPE_TIMEOUT);
        Control::Signal(libc::SIGKILL)
    }

    /// Adds the time that a slow reader took, so that output in transit is not cut off.
    fn extend_deadline(&mut self, waited: Duration) {
        if self.exit.is_some() && self.bytes_since_exit < BYTES_IN_TRANSIT {
            self.deadline = self.deadline.map(|deadline| deadline + waited);
        }
    }

    fn read(&mut self, mut frame: Bytes) -> Option<Event> {
        let tag = frame.try_get_u8().ok()?;
        if tag == RunFrame::ENDED {
            if self.exit.is_none() {
                self.exit = serde_json::from_slice(&frame).ok();
                self.deadline = Some(Instant::now() + PIPE_TIMEOUT);
            }
            return None;
        }
        let event = match tag {
            RunFrame::STDOUT => Event::Stdout,
            RunFrame::STDERR => Event::Stderr,
            _ => return None,
        };
        self.bytes_since_exit += if self.exit.is_some() { frame.len() } else { 0 };
        self.tail.extend_from_slice(&frame[frame.len().saturating_sub(HINT_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(HINT_BYTES));

        self.outcome.truncated |= frame.len() > self.output_left;
        frame.truncate(self.output_left);
        self.output_left -= frame.len();
        (!frame.is_empty()).then(|| event(frame))
    }

    /// Also returns the end of the output.
    fn finish(self, argv: &[OsString]) -> (Outcome, String) {
        let Self { mut outcome, exit, tail, .. } = self;
        outcome.exit_code = exit.as_ref().filter(|_| !outcome.timed_out).map(Exit::status);
        match exit {
            Some(Exit::NotStarted { why, .. }) => {
                let program =
                    argv.first().map(|program| program.to_string_lossy()).unwrap_or_default();
                outcome.error = Some(text::one_line(&format!("cannot run {program}: {why}")));
            }
            Some(Exit::Signalled(signal)) => outcome.signal = Some(signal),
            None if !outcome.timed_out => {
                outcome.error = Some("the box ended before the command did".into())
            }
            _ => {}
        }
        (outcome, String::from_utf8_lossy(&tail).into_owned())
    }
}
