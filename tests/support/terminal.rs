//! A terminal for a command, and the user who types at it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{self, OpenptFlags};

use super::World;

/// A query, and a reply to it that a careless terminal would let the box choose.
pub const QUERY: (&str, &str) = ("\x1b[21t", "\x1b]l\ra\r\x1b\\");

pub struct Terminal {
    process: Child,
    pub end: File,
    shown: String,
    /// How much of `shown` has been waited for.
    seen: usize,
    pub replies: usize,
}

impl Terminal {
    pub fn start(world: &World, arguments: &[&str], input: Option<&str>) -> Self {
        let mut command = world.command(World::binary());
        command.args(arguments);
        Self::of(command, input)
    }

    pub fn of(mut command: Command, input: Option<&str>) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let end = pty::openpt(flags).unwrap();
        pty::unlockpt(&end).unwrap();
        let its_end = || Stdio::from(pty::ioctl_tiocgptpeer(&end, flags).unwrap());
        command.stdout(its_end()).stderr(its_end());
        command.stdin(if input.is_some() { Stdio::piped() } else { its_end() });
        let mut process = command.spawn().unwrap();
        if let Some(input) = input {
            process.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        }
        Self { process, end: end.into(), shown: String::new(), seen: 0, replies: 0 }
    }

    /// Returns false once boxgate has closed the terminal.
    fn read(&mut self) -> bool {
        let patience = Timespec { tv_sec: 90, tv_nsec: 0 };
        let ready = poll(&mut [PollFd::new(&self.end, PollFlags::IN)], Some(&patience));
        assert_eq!(ready, Ok(1), "{:?}", self.shown);
        let mut bytes = [0; 4096];
        let count = self.end.read(&mut bytes).unwrap_or(0);
        self.shown += &String::from_utf8_lossy(&bytes[..count]);
        while self.replies < self.shown.matches(QUERY.0).count() {
            self.replies += 1;
            _ = self.end.write_all(QUERY.1.as_bytes());
        }
        count > 0
    }

    #[track_caller]
    pub fn after(&mut self, awaited: &str, typed: &str) -> &mut Self {
        while !self.shown[self.seen..].contains(awaited) {
            assert!(self.read(), "`{awaited}` never came: {:?}", self.shown);
        }
        self.seen += self.shown[self.seen..].find(awaited).unwrap() + awaited.len();
        self.end.write_all(typed.as_bytes()).unwrap();
        self
    }

    /// All that it showed.
    pub fn finish(&mut self) -> String {
        while self.read() {}
        self.process.wait().unwrap();
        self.shown.clone()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
