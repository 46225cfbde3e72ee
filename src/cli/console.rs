//! Shares the user's terminal between a command in a box and the gate's questions.
//!
//! The box never holds the real terminal, but it can make the terminal type: a query in its output
//! is answered on the input. So the command's output is held back while a question is open, the
//! question waits until the input has been quiet, and a line with an escape in it is no answer.

use std::cell::{Cell, RefCell};
use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use rustix::termios::{self, InputModes, LocalModes, OutputModes, QueueSelector};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncReadExt, Interest};
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio_util::sync::CancellationToken;

use super::commands::run::Unattended;
use super::terminal;
use crate::base::{log, text};
use crate::gate::{Answer, Asker, Question, Scope};
use crate::launch::{OfferStyle, Prompter};

/// How long the input must be quiet before a question shows. This also keeps a question from
/// taking a word that the user is typing for the command.
const QUIET: Duration = Duration::from_millis(400);
const MAX_WAITING_QUESTIONS: usize = 32;
const MAX_TYPED_AHEAD_BYTES: usize = 1 << 20;
/// Ends any unfinished escape sequence, and undoes the modes that would hide or garble text.
const PLAIN_TEXT: &str = "\x18\x1b\\\x1b[0m\x0f\x1b(B\x1b[?2026l\x1b[?7h\n\x1b[J";

pub struct Console {
    /// Held while a question is open, and while the command's output is written.
    screen: Mutex<()>,
    is_asking: watch::Sender<bool>,
    /// What the user typed for the command while a question was waiting to be shown.
    typed_ahead: RefCell<Vec<u8>>,
    waiting: Cell<usize>,
    /// Cancelled, and replaced, when the command ends.
    command: RefCell<CancellationToken>,
}

impl Console {
    pub fn new() -> Rc<Self> {
        let (screen, typed_ahead, waiting, command) = Default::default();
        let is_asking = watch::Sender::new(false);
        Rc::new(Self { screen, is_asking, typed_ahead, waiting, command })
    }

    /// Waits until no question is open, and keeps the next one from opening.
    pub async fn screen(&self) -> MutexGuard<'_, ()> {
        self.screen.lock().await
    }

    /// Closes the questions of a command that has ended.
    pub fn withdraw_questions(&self) {
        self.command.take().cancel();
    }

    /// What the user types, except the answers to questions.
    pub fn keys(self: Rc<Self>) -> impl AsyncRead {
        tokio_util::io::StreamReader::<_, bytes::Bytes>::new(async_stream::stream! {
            let (mut keys, mut is_asking) = (Box::pin(terminal::keys()), self.is_asking.subscribe());
            loop {
                _ = is_asking.wait_for(|is_asking| !is_asking).await;
                let mut typed = self.typed_ahead.take();
                if typed.is_empty() {
                    typed.reserve(4096);
                    let read = tokio::select! {
                        biased;
                        _ = is_asking.changed() => continue,
                        read = keys.read_buf(&mut typed) => read,
                    };
                    if !matches!(read, Ok(1..)) {
                        break;
                    }
                }
                yield io::Result::Ok(typed.into());
            }
        })
    }

    /// Returns the line that the user typed, in lower case.
    async fn read_answer(&self, question: &str) -> io::Result<String> {
        let _screen = self.screen().await;
        let terminal = open_terminal()?;
        self.is_asking.send_replace(true);
        let _asking = OnDrop(|| _ = self.is_asking.send_replace(false));
        while let Ok(typed) = tokio::time::timeout(QUIET, read(&terminal)).await {
            let mut typed_ahead = self.typed_ahead.borrow_mut();
            typed_ahead.extend(typed?);
            typed_ahead.truncate(MAX_TYPED_AHEAD_BYTES);
        }
        let _mode = terminal::Mode::enter(terminal.get_ref().try_clone()?.into(), |mode| {
            mode.local_modes |= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
            mode.input_modes |= InputModes::ICRNL;
            mode.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        })?;
        log::drain();
        let mut shown = format!("{PLAIN_TEXT}{} ", text::printable(question));
        loop {
            termios::tcflush(&terminal, QueueSelector::IFlush)?;
            io::stderr().write_all(shown.as_bytes())?;
            let line = read(&terminal).await?;
            if !line
                .iter()
                .any(|byte| byte.is_ascii_control() && *byte != b'\n' || !byte.is_ascii())
            {
                return Ok(String::from_utf8_lossy(&line).trim().to_lowercase());
            }
            while let Ok(rest) = tokio::time::timeout(QUIET, read(&terminal)).await {
                rest?;
            }
            shown = "That was no answer. Type one letter, and press Enter: ".into();
        }
    }
}

/// The terminal that shows stderr, which need not be the standard input. It is opened anew, so that
/// only this descriptor is non-blocking.
fn open_terminal() -> io::Result<AsyncFd<File>> {
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK);
    let name = termios::ttyname(io::stderr(), Vec::new())?;
    let file = options.open(&*name.to_string_lossy()).or_else(|_| options.open("/dev/tty"))?;
    // A job in the background would be stopped for reading.
    if termios::tcgetpgrp(&file).is_ok_and(|group| group != rustix::process::getpgrp()) {
        return Err(io::ErrorKind::ResourceBusy.into());
    }
    // SAFETY: the `AsyncFd` owns the file, so the descriptor stays open for as long as it does.
    Ok(unsafe { AsyncFd::register_with_interest(file, Interest::READABLE) }?)
}

async fn read(terminal: &AsyncFd<File>) -> io::Result<Vec<u8>> {
    let mut typed = vec![0; 4096];
    let read = |file: &File| Ok(rustix::io::read(file, &mut typed[..])?);
    match terminal.async_io(Interest::READABLE, read).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        count => Ok(typed[..count].to_vec()),
    }
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Asker for Console {
    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Answer> {
        Box::pin(async move {
            if !io::stderr().is_terminal() {
                return Answer::Nobody("there is no terminal to ask on");
            }
            if self.waiting.get() >= MAX_WAITING_QUESTIONS {
                return Answer::Nobody("32 questions are waiting already");
            }
            self.waiting.set(self.waiting.get() + 1);
            let _waiting = OnDrop(|| self.waiting.set(self.waiting.get() - 1));
            // The bar marks text that the box wrote, so that none of it can pass for the question.
            let body = question.in_full.as_deref().unwrap_or_default();
            let body: String =
                terminal::without_fences(body).map(|it| format!("  | {it}\n")).collect();
            let has_always = !question.grants.is_empty();
            let choices =
                if has_always { "[y]es, until this box ends; [a]lways; [N]o:" } else { "[y/N]" };
            let shown = format!("{body}boxgate: {} {choices}", question.in_one_line());
            let command = self.command.borrow().clone();
            match command.run_until_cancelled(self.read_answer(&shown)).await {
                None => Answer::Nobody("the command ended before the answer came"),
                Some(Err(_)) => Answer::Nobody("the terminal cannot be read"),
                Some(Ok(typed)) => match typed.as_str() {
                    "y" | "yes" => Answer::Allow(Scope::Once),
                    "a" | "always" if has_always => Answer::Allow(Scope::Workspace),
                    _ => Answer::Reject,
                },
            }
        })
    }

    fn tell(&self, notice: String) {
        Unattended("").tell(notice)
    }
}

impl Prompter for Console {
    fn offer_style(&self) -> OfferStyle {
        OfferStyle::Question
    }

    fn session(&self) -> Option<String> {
        None
    }
}
