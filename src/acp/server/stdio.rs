//! Moves the editor's pipes off stdin and stdout, so that no other code or child can touch them.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::unix::pipe::{Receiver, Sender};

/// Restores the descriptors' flags when dropped: the parent may share them.
pub struct Stdio {
    originals: [(OwnedFd, OFlags); 2],
}

impl Stdio {
    /// From here on, stdin reads as empty and stdout is stderr, for this process and its children.
    pub fn take() -> io::Result<Self> {
        let keep = |standard: std::os::fd::BorrowedFd| {
            io::Result::Ok((standard.try_clone_to_owned()?, fcntl_getfl(standard)?))
        };
        let originals = [keep(io::stdin().as_fd())?, keep(io::stdout().as_fd())?];
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok(Self { originals })
    }

    pub fn input(&self) -> io::Result<Box<dyn AsyncRead + Unpin>> {
        Ok(match self.end(0)? {
            Ok(stream) => Box::new(Receiver::from_file_unchecked(stream)?),
            Err(file) => Box::new(tokio::fs::File::from_std(file)),
        })
    }

    pub fn output(&self) -> io::Result<Box<dyn AsyncWrite + Unpin>> {
        Ok(match self.end(1)? {
            Ok(stream) => Box::new(Sender::from_file_unchecked(stream)?),
            Err(file) => Box::new(tokio::fs::File::from_std(file)),
        })
    }

    /// Ends when nobody reads our output any more, even while there is nothing to write.
    pub async fn reader_gone(&self) {
        let (output, interest) =
            (self.originals[1].0.as_fd(), Interest::ERROR | Interest::READABLE);
        // SAFETY: the borrow keeps the descriptor open for as long as it is registered.
        if let Ok(watch) = unsafe { AsyncFd::register_with_interest(output, interest) } {
            while let Ok(mut ready) = watch.ready(interest).await {
                // A socket's peer may close only the direction that we never read.
                let mut state = [PollFd::new(&output, PollFlags::empty())];
                if poll(&mut state, Some(&Timespec::default())).is_ok_and(|broken| broken > 0) {
                    return;
                } else if ready.ready().is_read_closed() {
                    break;
                }
                ready.clear_ready();
            }
        }
        std::future::pending().await
    }

    /// A copy of stdin (0) or stdout (1): `Ok` if it is a pipe or a socket, which can be polled,
    /// and `Err` if it is anything else, which needs a thread.
    fn end(&self, index: usize) -> io::Result<Result<File, File>> {
        let (descriptor, flags) = &self.originals[index];
        let file = File::from(descriptor.try_clone()?);
        let kind = file.metadata()?.file_type();
        if !kind.is_fifo() && !kind.is_socket() {
            return Ok(Err(file));
        }
        fcntl_setfl(&file, *flags | OFlags::NONBLOCK)?;
        Ok(Ok(file))
    }
}

impl Drop for Stdio {
    fn drop(&mut self) {
        for (descriptor, flags) in &self.originals {
            _ = fcntl_setfl(descriptor, *flags);
        }
    }
}
