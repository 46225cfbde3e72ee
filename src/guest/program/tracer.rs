//! The guard of an agent's login. It traces the agent, so nothing depends on how the agent starts a
//! program or opens a file.
//!
//! - A program that the agent starts is confined before its first instruction, and then left alone.
//! - The agent may open its login only by the path that it was given, and not through a link.
//! - No signal makes the agent open a debugger or dump its memory.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

use crate::children::close_stdio;
use crate::guard::{CONFINED, SETTINGS};
use crate::messages::{GUARDED_FOLDER, Guard};
use crate::tracee::{Call, Tracee};

const OPTIONS: i32 = libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_EXITKILL;
/// Names the login's folder to boxgate's own preload for Node, whatever the agent's variable is.
const FOLDER_VARIABLE: &str = "BOXGATE_LOGIN_FOLDER";
/// A shorter value would turn up in a command by chance.
const MIN_SECRET: usize = 8;
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
const EXEC_STOP: i32 = libc::SIGTRAP | libc::PTRACE_EVENT_EXEC << 8;
const DUMPING_SIGNALS: [i32; 9] = {
    use libc::*;
    [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV, SIGSYS, SIGXCPU, SIGXFSZ]
};

struct Tracer {
    guard: Guard,
    /// The agent's first process.
    first: Tracee,
    /// The login's folder, as the agent spells it.
    folder: PathBuf,
    /// Processes that are on their way into confinement.
    wrapped: HashSet<Tracee>,
    /// The threads that are opening a file, and where each has its path.
    opening: HashMap<Tracee, u64>,
}

/// Returns the agent's exit status.
pub fn run(argv: &[OsString]) -> io::Result<i32> {
    let guard: Guard = serde_json::from_str(&env::var(SETTINGS).map_err(io::Error::other)?)?;
    let folder = PathBuf::from(format!("/proc/{}/cwd", std::process::id()));
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir(&guard.directory).env_remove(SETTINGS);
    let folder_variables = [FOLDER_VARIABLE, &guard.folder_variable].map(|name| (name, &folder));
    command.envs(folder_variables).envs(guard.variables.clone());
    // SAFETY: between fork and exec the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Tracee(0).request(libc::PTRACE_TRACEME, 0, 0)) };
    let first = Tracee(Pid::from_child(&command.spawn()?).as_raw_pid());
    close_stdio()?;

    // The agent stops after its exec. The options can be set only then.
    wait()?;
    first.request(libc::PTRACE_SETOPTIONS, 0, OPTIONS as usize)?;
    let mut tracer =
        Tracer { guard, first, folder, wrapped: HashSet::new(), opening: HashMap::new() };
    tracer.resume(first, EXEC_STOP);
    loop {
        match wait()? {
            (tracee, status) if libc::WIFSTOPPED(status) => tracer.resume(tracee, status >> 8),
            (tracee, _) if tracee != first => {
                tracer.wrapped.remove(&tracee);
                tracer.opening.remove(&tracee);
            }
            (_, status) if libc::WIFEXITED(status) => return Ok(libc::WEXITSTATUS(status)),
            (_, status) => return Ok(128 + libc::WTERMSIG(status)),
        }
    }
}

fn wait() -> io::Result<(Tracee, i32)> {
    let mut status = 0;
    // SAFETY: it writes one integer.
    match unsafe { libc::waitpid(-1, &mut status, libc::__WALL) } {
        ..0 => Err(io::Error::last_os_error()),
        id => Ok((Tracee(id), status)),
    }
}

impl Tracer {
    /// Kills a process that cannot go on safely.
    fn resume(&mut self, tracee: Tracee, stop: i32) {
        let go_on = |signal: i32| tracee.request(libc::PTRACE_SYSCALL, 0, signal as usize);
        let resumed = match stop {
            SYSCALL_STOP => self.check_call(tracee).and_then(|()| go_on(0)),
            EXEC_STOP if self.wrapped.remove(&tracee) => release(tracee),
            EXEC_STOP => self.after_exec(tracee).and_then(|()| go_on(0)),
            // Each new thread starts with a SIGSTOP, and its parent reports it with a SIGTRAP.
            _ if [libc::SIGSTOP, libc::SIGTRAP].contains(&(stop & 0xff)) => go_on(0),
            // Node opens its debugger to whoever sends it this.
            libc::SIGUSR1 if !tracee.has_signalled_itself().unwrap_or(false) => go_on(0),
            signal if DUMPING_SIGNALS.contains(&signal) => {
                let none = Rlimit { current: Some(0), maximum: Some(0) };
                let limited = prlimit(Pid::from_raw(tracee.0), Resource::Core, none);
                limited.map_err(Into::into).and_then(|_| go_on(signal))
            }
            signal => go_on(signal),
        };
        if let (Err(error), Some(process)) = (resumed, Pid::from_raw(tracee.0))
            && tracee.call().is_ok()
        {
            eprintln!("boxgate: stopped a process to protect the agent's login: {error}");
            _ = kill_process(process, Signal::KILL);
        }
    }

    fn after_exec(&mut self, tracee: Tracee) -> io::Result<()> {
        self.opening.remove(&tracee);
        let (named, program) = (tracee.executed_path()?, fs::read_link(tracee.file("exe"))?);
        let is_listed = |name: &String| program.file_name() == Some(name.as_ref());
        let is_agent = tracee == self.first
            || self.guard.programs.iter().any(is_listed)
                && tracee.id("PPid:") == Some(self.first.0);
        if is_agent {
            if is_installed(&named) && is_installed(&program) {
                return Ok(());
            }
            eprintln!("boxgate: {named:?} gets no login, since the box could have written it");
        }
        self.check_given(tracee)?;
        // For a script, the kernel has already put the interpreter before the arguments.
        let is_as_named = named.is_absolute() && is_same_file(&named, &program);
        let program = if is_as_named { named } else { program };
        let mut withheld = vec![FOLDER_VARIABLE, &self.guard.folder_variable];
        withheld.extend(self.guard.variables.iter().map(|(name, _)| name.as_str()));
        let withheld = withheld.join("=");
        let guest = self.folder.with_file_name("exe");
        self.wrapped.insert(tracee);
        tracee.wrap([guest.as_ref(), CONFINED.as_ref(), withheld.as_ref(), program.as_ref()])
    }

    /// An agent expands `${NAME}` in settings that a command can write, such as an MCP server's.
    fn check_given(&self, tracee: Tracee) -> io::Result<()> {
        for (name, value) in self.guard.variables.iter().filter(|it| it.1.len() >= MIN_SECRET) {
            let given = [fs::read(tracee.file("cmdline"))?, fs::read(tracee.file("environ"))?];
            let (given, own) = (given.concat(), format!("{name}={value}"));
            let mut words = given.split(|byte| *byte == 0).map(String::from_utf8_lossy);
            if words.any(|word| word != own && word.contains(value)) {
                return Err(io::Error::other(format!("it was given the value of {name}")));
            }
        }
        Ok(())
    }

    fn check_call(&mut self, tracee: Tracee) -> io::Result<()> {
        let call = tracee.call()?;
        if !call.is_entry() {
            return match self.opening.remove(&tracee) {
                Some(path) if call.value >= 0 => {
                    self.check_opened(tracee, path, tracee.file(&format!("fd/{}", call.value)))
                }
                _ => Ok(()),
            };
        }
        // The box can get its own code back, by truncating the file that we have patched in memory.
        if self.wrapped.contains(&tracee) && call.value != libc::SYS_execve {
            return Err(io::Error::other("a program ran before it was confined"));
        }
        let Some((path, flags)) = path_to_open(&call) else { return Ok(()) };
        self.opening.insert(tracee, path);
        // By the time that such a call returns, the file is empty.
        if flags & libc::O_TRUNC as u64 != 0
            && let Ok(named) = tracee.path_at(path)
            && let Ok(file) =
                rustix::fs::open(tracee.file("cwd").join(named), OFlags::PATH, Mode::empty())
        {
            self.check_opened(tracee, path, format!("/proc/self/fd/{}", file.as_raw_fd()).into())?;
        }
        Ok(())
    }

    /// This judges the file that the kernel has opened, so no link can change in between.
    fn check_opened(&self, tracee: Tracee, path: u64, link: PathBuf) -> io::Result<()> {
        let Ok(opened) = fs::read_link(&link) else { return Ok(()) };
        let is_memory = opened.starts_with("/proc")
            && opened.file_name().is_some_and(|name| {
                name == "mem" || name == "environ" && !self.guard.variables.is_empty()
            });
        if !is_memory && opened.parent() != Some(Path::new(GUARDED_FOLDER)) {
            return Ok(());
        }
        let path = tracee.path_at(path)?;
        // The preload adds a dot, which no path has that an agent made from a file's text.
        let dot = if self.guard.folder_variable == FOLDER_VARIABLE { "." } else { "" };
        // The agent of another box may have replaced the file since it was opened.
        let name = opened.file_name().unwrap_or_default().to_string_lossy();
        let spelled = self.folder.join(dot).join(name.trim_end_matches(" (deleted)"));
        match !is_memory && path.as_os_str() == spelled.as_os_str() {
            true => Ok(()),
            false => Err(io::Error::other(format!("{path:?} leads to the login"))),
        }
    }
}

/// The address of the path and the flags, if the call opens a file for more than a look at its name.
fn path_to_open(call: &Call) -> Option<(u64, u64)> {
    let (path, flags) = match (call.value, call.arguments) {
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, [path, flags, ..]) => (path, flags),
        (libc::SYS_openat, [_, path, flags, ..]) => (path, flags),
        (libc::SYS_openat2, [_, path, ..]) => (path, 0),
        _ => return None,
    };
    (flags & libc::O_PATH as u64 == 0).then_some((path, flags))
}

/// Stops tracing a process that has become `guest confined`.
fn release(tracee: Tracee) -> io::Result<()> {
    let arguments = fs::read(tracee.file("cmdline"))?;
    let is_confining = arguments.split(|byte| *byte == 0).nth(1) == Some(CONFINED.as_bytes());
    if !is_confining || !is_same_file(&tracee.file("exe"), "/proc/self/exe".as_ref()) {
        return Err(io::Error::other("a program ran before it was confined"));
    }
    tracee.request(libc::PTRACE_DETACH, 0, 0)
}

/// Whether the file and its folder are on read-only mounts.
fn is_installed(path: &Path) -> bool {
    let is_read_only = |path: &OsStr| {
        rustix::fs::statvfs(path).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
    };
    path.is_absolute() && path.ancestors().take(2).all(|it| is_read_only(it.as_ref()))
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
    identity(one).is_some_and(|it| Some(it) == identity(other))
}
