//! The only place that creates a process on the host. A test in `testing/layers.rs` enforces that.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};

use super::{Programs, ResolvedPath};
use crate::base::error::{Context, Error, Result};

/// How a process departs from the defaults of [`command`].
#[derive(Default)]
pub struct Options<'a> {
    /// By default the environment is empty, because boxgate's own holds the user's keys.
    pub inherits_environment: bool,
    /// By default the process is in boxgate's process group, so Ctrl-C reaches it too.
    pub has_own_group: bool,
    pub lifetime: Lifetime,
    /// Descriptors to inherit under their present numbers. boxgate opens its own as close-on-exec.
    pub descriptors: &'a [OwnedFd],
    /// The membership files of cgroups to join before `exec`.
    pub cgroups: &'a [File],
}

#[derive(Default, PartialEq)]
pub enum Lifetime {
    /// The process is killed when its `Child` is dropped.
    #[default]
    Handle,
    /// The process runs until it exits by itself.
    Detached,
}

/// A command whose standard streams are all `/dev/null` until the caller sets them. The files in
/// `options` must stay open until it is spawned. Nothing bounds its time or its output: a caller
/// that needs a limit uses [`stdout_within`] or a timeout of its own.
pub fn command(program: impl AsRef<OsStr>, options: Options) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // Programs obey files in their directory, and a box may be able to write the current one.
    command.current_dir("/");
    command.kill_on_drop(options.lifetime != Lifetime::Detached);
    if !options.inherits_environment {
        command.env_clear();
    }
    if options.has_own_group {
        command.process_group(0);
    }
    let cgroups: Vec<_> = options.cgroups.iter().map(AsRawFd::as_raw_fd).collect();
    let inherited: Vec<_> = options.descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    // Any `pre_exec` makes the standard library fork, which is slower than `posix_spawn`.
    if !cgroups.is_empty() || !inherited.is_empty() {
        // SAFETY: between fork and exec the closure only calls write and fcntl, on open descriptors.
        unsafe {
            command.pre_exec(move || {
                for cgroup in &cgroups {
                    rustix::io::write(BorrowedFd::borrow_raw(*cgroup), b"0")?;
                }
                for number in &inherited {
                    fcntl_setfd(BorrowedFd::borrow_raw(*number), FdFlags::empty())?;
                }
                Ok(())
            });
        }
    }
    command
}

/// Keeps the process and its children from asking questions on boxgate's terminal.
pub fn without_terminal(command: &mut Command) {
    // SAFETY: between fork and exec the closure only calls open, ioctl and close.
    unsafe {
        command.pre_exec(|| {
            let terminal = libc::open(c"/dev/tty".as_ptr(), libc::O_RDWR);
            if terminal >= 0 {
                libc::ioctl(terminal, libc::TIOCNOTTY as _);
                libc::close(terminal);
            }
            Ok(())
        });
    }
}

/// Blocks until the command ends, and returns its stdout, or `None` if it exits with a failure.
/// Kills it if its stdout is still open after `limit`.
pub fn stdout_within(command: &mut Command, limit: Duration) -> io::Result<Option<Vec<u8>>> {
    let mut child = command.stdout(Stdio::piped()).as_std_mut().spawn()?;
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe.into());
    let read = stdout.and_then(|pipe| read_until(pipe, Instant::now() + limit));
    if read.is_err() {
        child.kill()?;
    }
    let status = child.wait()?;
    Ok(status.success().then_some(read?))
}

/// Blocks until the command ends, and returns its status and its stderr. Kills it if its stderr is
/// still open after `limit`.
pub fn stderr_within(command: &mut Command, limit: Duration) -> io::Result<(ExitStatus, Vec<u8>)> {
    let mut child = command.stderr(Stdio::piped()).as_std_mut().spawn()?;
    let stderr = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe.into());
    let read = stderr.and_then(|pipe| read_until(pipe, Instant::now() + limit));
    if read.is_err() {
        child.kill()?;
    }
    Ok((child.wait()?, read?))
}

fn read_until(mut pipe: impl Read + AsFd, deadline: Instant) -> io::Result<Vec<u8>> {
    let (mut all, mut buffer) = (Vec::new(), [0; 16 << 10]);
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let left = Timespec::try_from(left).map_err(io::Error::other)?;
        if retry_on_intr(|| poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&left)))? == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        match pipe.read(&mut buffer)? {
            0 => return Ok(all),
            read => all.extend_from_slice(&buffer[..read]),
        }
    }
}

/// A socket for us, and its peer as a child's stdin, which is blocking.
pub fn socket_for_stdin() -> io::Result<(tokio::net::UnixStream, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((tokio::net::UnixStream::from_std(ours)?, theirs.into()))
}

/// Ends the program's process group when dropped: a launcher such as `npx` has children.
pub struct Group(Option<Pid>);

impl Group {
    /// For a child that has a group of its own.
    pub fn of(child: &Child) -> Self {
        Self(child.id().and_then(|id| Pid::from_raw(id.cast_signed())))
    }

    /// Lets the group go on running.
    pub fn spare(mut self) {
        self.0 = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
    }
}

/// Starts a program that the user's settings name, unless a box could influence what it runs. Its
/// stdin and stdout are pipes, and `prepare` may change the rest. It starts in the home directory,
/// because in the project `npx` or `python -m` would load what the box wrote. Linux kills it if
/// boxgate dies.
pub fn spawn(
    (program, args): (&String, &[String]),
    variables: &[(String, String)],
    (programs, home): (&Programs, &Path),
    prepare: impl FnOnce(&mut Command),
) -> Result<(Child, Group)> {
    let values = variables.iter().map(|(_, value)| value);
    let mut texts = [program].into_iter().chain(args).chain(values);
    if texts.any(|text| names_written_path(text, programs, home)) {
        return Err(Error::new("its command names a path that a box can write")
            .fix("keep its files outside your projects"));
    }
    let found = match program.contains('/') {
        true => Some(home.join(program.trim_start_matches("~/")))
            .filter(|path| programs.is_trusted(path)),
        false => programs.find(program),
    };
    let missing = || Error::new(format!("cannot find {program} on the host"));
    let path = programs.path.iter().filter(|folder| programs.is_trusted(folder));

    let options = Options { inherits_environment: true, has_own_group: true, ..Options::default() };
    let mut command = command(found.ok_or_else(missing)?, options);
    super::kernel::kill_when_parent_exits(&mut command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::inherit());
    prepare(&mut command);
    command.args(args).current_dir(home).env("PWD", home);
    command.env("PATH", std::env::join_paths(path).unwrap_or_default()).envs(variables.to_vec());
    let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let group = Group::of(&child);
    Ok((child, group))
}

/// Whether `text` mentions a path that a box can write. Any path could be code, whether it stands
/// alone, in a list, after `=` or in a shell line.
pub fn names_written_path(text: &str, programs: &Programs, home: &Path) -> bool {
    let parts = text.split(['=', ':', ',']);
    let words = text.split(['=', ':', ',', ' ', ';', '\'', '"']);
    [text].into_iter().chain(parts).chain(words).any(|word| {
        let word = word.trim_start_matches("~/").trim_start_matches("$HOME/");
        ResolvedPath::of(&home.join(word))
            .is_none_or(|resolved| programs.box_writable.touches(&resolved))
    })
}
