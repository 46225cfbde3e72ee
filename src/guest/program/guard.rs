//! Lets an agent hold a login that nothing it starts can read.
//!
//! The login's folder is the working directory of a *guard* process, which is the agent's parent.
//! The agent reaches it as `/proc/GUARD/cwd`, and the kernel opens that link only to a process that
//! may trace the guard. Every other process is *confined*, and so may not. `tracer.rs` has the
//! guard, and this file has the two ways to confine:
//!
//! - Where the guest may mount, it covers the folder, and the guard and the agent keep one useless
//!   capability. The kernel lets nobody trace a process that has more capabilities.
//! - Elsewhere, Landlock hides the folder and forbids tracing anything outside the same command.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::mount::MountFlags;
use rustix::thread::{self, CapabilitySet};

use crate::children::{Child, Children};
use crate::messages::{GUARDED_FOLDER, Guard};
use crate::privileges;

/// `guest guard ARGV...` runs the agent.
pub const GUARD: &str = "guard";
/// `guest confined NAMES PROGRAM ARGV...` runs a program without the variables `NAME=NAME...`.
pub const CONFINED: &str = "confined";
/// Carries the `Guard` to the guard. Arguments would not do, since anyone may read those.
pub const SETTINGS: &str = "BOXGATE_GUARD";
/// It has an effect only in the host's own user namespace.
const MARK: CapabilitySet = CapabilitySet::WAKE_ALARM;

/// The login's folder, from before it is covered until the guard has it.
static FOLDER: Mutex<Option<OwnedFd>> = Mutex::new(None);
static IS_GUARDED: AtomicBool = AtomicBool::new(false);

/// Covers the folder if the guest may. Returns the capabilities that the guest must keep.
pub fn prepare() -> io::Result<CapabilitySet> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    *FOLDER.lock().unwrap() = Some(rustix::fs::open(GUARDED_FOLDER, flags, Mode::empty())?);
    let mut sets = thread::capabilities(None)?;
    let cover = || rustix::mount::mount("tmpfs", GUARDED_FOLDER, "tmpfs", MountFlags::RDONLY, None);
    if !sets.permitted.contains(MARK) || cover().is_err() {
        return Ok(CapabilitySet::empty());
    }
    // Only an ambient capability lasts through an exec.
    sets.inheritable |= MARK;
    thread::set_capabilities(None, sets)?;
    thread::configure_capability_in_ambient_set(MARK, true)?;
    Ok(MARK)
}

/// Starts the agent under a guard, once it is clear that processes can be confined here.
pub fn spawn(children: &Children, guard: &Guard, argv: &[OsString]) -> io::Result<Child> {
    let folder = FOLDER.lock().unwrap().take().ok_or(io::ErrorKind::NotFound)?;
    IS_GUARDED.store(true, Ordering::SeqCst);
    confined(|| Ok(()))?;
    let argv = [&["/proc/self/exe".into(), GUARD.into()], argv].concat();
    let mut command = children.command(&argv)?;
    command.env(SETTINGS, serde_json::to_string(guard)?).process_group(0);
    command.current_dir(format!("/proc/self/fd/{}", folder.as_raw_fd()));
    Ok(children.watch(&command.spawn()?))
}

/// For work that the guest does for the agent. Confinement is for good, so it takes a new thread.
pub fn confined<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    if !IS_GUARDED.load(Ordering::SeqCst) {
        return work();
    }
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().spawn_scoped(scope, || confine().and_then(|()| work()));
        thread?.join().map_err(|_| io::Error::other("the work has failed"))?
    })
}

pub fn run_confined(arguments: &[OsString]) -> io::Result<()> {
    confine()?;
    let [names, program, name, rest @ ..] = arguments else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let mut command = Command::new(program);
    for variable in names.to_string_lossy().split('=') {
        command.env_remove(variable);
    }
    Err(command.arg0(name).args(rest).exec())
}

fn confine() -> io::Result<()> {
    if thread::capabilities(None)?.permitted.contains(MARK) {
        return privileges::drop_all();
    }
    enter_landlock().map_err(|error| {
        io::Error::other(format!(
            "its login cannot be kept from its commands without Landlock, which came with Linux \
             5.19 ({error}); use an API key, or --backend bubblewrap"
        ))
    })
}

/// Landlock can only allow, so this allows all that lies beside the folder.
fn enter_landlock() -> io::Result<()> {
    #[repr(C, packed)]
    struct PathBeneath {
        allowed: u64,
        parent: i32,
    }
    const RULE_PATH_BENEATH: usize = 1;
    const WRITE_AND_READ_FILE: u64 = 0b110;
    const ASK_VERSION: usize = 1;
    /// Version 3, of Linux 6.2, added this.
    const TRUNCATE: u64 = 1 << 14;
    /// Removing, making and moving each kind of file.
    const CHANGE_NAMES: u64 = 0b11_1111_1111_0000;
    let checked = |result| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };

    // SAFETY: with this flag the call takes no pointer.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) };
    let on_files = WRITE_AND_READ_FILE | if version >= 3 { TRUNCATE } else { 0 };
    let handled = on_files | CHANGE_NAMES;
    // SAFETY: the kernel reads 8 bytes from the pointer, and returns a new descriptor.
    let rules = unsafe {
        let created = libc::syscall(libc::SYS_landlock_create_ruleset, &handled, 8usize, 0usize);
        OwnedFd::from_raw_fd(checked(created)? as i32)
    };
    for entry in fs::read_dir("/")? {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_symlink() || entry.path() == Path::new(GUARDED_FOLDER) {
            continue;
        }
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let parent = rustix::fs::open(entry.path(), flags, Mode::empty())?;
        let allowed = if kind.is_dir() { handled } else { on_files };
        let (rules, rule) =
            (rules.as_raw_fd(), PathBeneath { allowed, parent: parent.as_raw_fd() });
        // SAFETY: the kernel only reads the rule.
        checked(unsafe {
            libc::syscall(libc::SYS_landlock_add_rule, rules, RULE_PATH_BENEATH, &rule, 0usize)
        })?;
    }
    // SAFETY: it takes no pointer.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0usize) })
        .map(drop)
}
