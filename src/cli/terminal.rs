//! The user's terminal: questions, raw mode and size.

use std::io::{IsTerminal, Write};
use std::os::fd::OwnedFd;

use rustix::termios::{self, OptionalActions, Termios};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, Interest};

use crate::guest::messages::WindowSize;

/// Returns the line that the user typed, in lower case. `None` if there is no terminal to ask on.
pub fn ask(question: &str) -> Option<String> {
    if !std::io::stdin().is_terminal() {
        return None;
    }
    crate::base::log::drain();
    // What was typed before the question appeared is no answer to it.
    termios::tcflush(std::io::stdin(), termios::QueueSelector::IFlush).ok()?;
    write!(std::io::stderr(), "{} ", crate::base::text::printable(question)).ok()?;
    std::io::stdin().lines().next()?.ok().map(|line| line.trim().to_lowercase())
}

pub fn confirm(question: &str) -> Option<bool> {
    ask(&format!("{question} [y/N]")).map(|answer| answer == "y" || answer == "yes")
}

/// Reads what the user types. Tokio's `stdin` will not do: it keeps a read waiting after it is
/// dropped, which would swallow the answer to the next question.
pub fn keys() -> impl AsyncRead {
    tokio_util::io::StreamReader::<_, bytes::Bytes>::new(async_stream::stream! {
        // SAFETY: the standard input stays open for as long as the process runs.
        let terminal = unsafe { AsyncFd::register_with_interest(std::io::stdin(), Interest::READABLE) }?;
        loop {
            let mut ready = terminal.readable().await?;
            let waiting = rustix::io::ioctl_fionread(&terminal)?;
            let mut typed = vec![0; waiting as usize];
            match typed.len() {
                0 if ready.ready().is_read_closed() => break,
                0 => ready.clear_ready(),
                _ => {
                    let read = rustix::io::read(&terminal, &mut typed[..])?;
                    typed.truncate(read);
                    yield std::io::Result::Ok(typed.into());
                }
            }
        }
    })
}

pub fn size() -> WindowSize {
    let size = termios::tcgetwinsize(std::io::stdout()).ok().filter(|size| size.ws_col > 0);
    size.map_or(WindowSize { rows: 24, columns: 80 }, |size| WindowSize {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

/// The lines of a dialog's Markdown, without the fences of its code blocks.
pub fn without_fences(markdown: &str) -> impl Iterator<Item = &str> {
    let mut open = None;
    markdown.lines().filter(move |line| {
        let ticks = line.len() - line.trim_start_matches('`').len();
        let is_fence = match open {
            None => ticks >= 3 && !line[ticks..].contains('`'),
            Some(length) => ticks == length && ticks == line.len(),
        };
        if is_fence {
            open = open.xor(Some(ticks));
        }
        !is_fence
    })
}

/// A terminal's changed mode, which lasts until this is dropped.
pub struct Mode {
    terminal: OwnedFd,
    before: Termios,
}

impl Mode {
    pub fn enter(terminal: OwnedFd, change: impl FnOnce(&mut Termios)) -> std::io::Result<Self> {
        let before = termios::tcgetattr(&terminal)?;
        let mut changed = before.clone();
        change(&mut changed);
        termios::tcsetattr(&terminal, OptionalActions::Now, &changed)?;
        Ok(Self { terminal, before })
    }
}

impl Drop for Mode {
    fn drop(&mut self) {
        _ = termios::tcsetattr(&self.terminal, OptionalActions::Now, &self.before);
    }
}

/// Passes every key on, Ctrl-C too, until dropped.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> std::io::Result<Self> {
        let before = termios::tcgetattr(std::io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(std::io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    /// Discards unread input: it may be the terminal's reply to a query from the box, and the
    /// user's shell would take that as typed.
    fn drop(&mut self) {
        _ = termios::tcsetattr(std::io::stdin(), OptionalActions::Flush, &self.0);
    }
}

#[cfg(test)]
#[test]
fn only_the_fences_of_a_block_are_left_out() {
    let markdown = format!("`a` is new.\n{}", crate::base::quote::code_block("+x\n```\n+y"));
    assert_eq!(without_fences(&markdown).collect::<Vec<_>>(), ["`a` is new.", "+x", "```", "+y"]);
}
