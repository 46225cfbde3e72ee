//! A cgroup from systemd. On a desktop, boxgate may make no cgroup below its own, but the user's
//! systemd makes a *scope* for any of the user's processes.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Child;
use tokio::time::{sleep, timeout};

use super::WantedLimits;
use super::cgroup::{self, Cgroup};
use crate::base::host::process::{self, Options};

/// Never from PATH, since it decides whether the limits hold.
const BUSCTL: &str = "/usr/bin/busctl";
/// systemd makes this folder when it is the system's process 1.
const SIGN_OF_SYSTEMD: &str = "/run/systemd/system";
/// The kernel gives this inode to the namespace that it boots with.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
const TIMEOUT: Duration = Duration::from_secs(10);

/// systemd removes a scope as soon as it is empty, and with it the count of limit hits. This idle
/// process keeps the scope until boxgate has read why a box died. It ends when boxgate does.
pub struct Holder {
    _process: Child,
}

pub fn is_available() -> bool {
    // From another namespace, our process ids would name other processes to systemd.
    let namespace = std::fs::metadata("/proc/self/ns/pid").map(|it| it.ino());
    Path::new(SIGN_OF_SYSTEMD).exists() && namespace.is_ok_and(|it| it == FIRST_PID_NAMESPACE)
}

/// Moves the process into a new scope with these limits. It must not have started a child yet.
pub async fn create(process_id: u32, limits: WantedLimits) -> io::Result<(Cgroup, Holder)> {
    let options = Options { has_own_group: true, ..Options::default() };
    let holder = process::command("/bin/cat", options).stdin(Stdio::piped()).spawn()?;
    let members = [process_id, holder.id().ok_or(io::ErrorKind::NotFound)?];
    let name = format!("boxgate-{}.scope", uuid::Uuid::now_v7().simple());
    let moved = async {
        request(&name, members, limits).await?;
        arrival(process_id, &name).await
    };
    let cgroup = Cgroup::of_scope(timeout(TIMEOUT, moved).await??, process_id)?;
    Ok((cgroup, Holder { _process: holder }))
}

async fn request(name: &str, [first, second]: [u32; 2], limits: WantedLimits) -> io::Result<()> {
    // systemd takes the largest number to mean no limit.
    let number = |limit: Option<u64>| limit.unwrap_or(u64::MAX);
    let properties = [
        format!("PIDs au 2 {first} {second}"),
        // This lets boxgate make a cgroup inside. It also keeps systemd from stopping the whole box
        // when the kernel kills one process for its memory.
        "Delegate b true".into(),
        "CollectMode s inactive-or-failed".into(),
        format!("MemoryMax t {}", number(limits.memory_bytes())),
        format!("MemorySwapMax t {}", number(limits.memory_mib.and(Some(0)))),
        format!("TasksMax t {}", number(limits.processes)),
    ];
    let user = rustix::process::getuid();
    let mut busctl = process::command(BUSCTL, Options::default());
    // An editor may pass on no variables, and systemd always puts a user's bus here.
    busctl.env("XDG_RUNTIME_DIR", format!("/run/user/{}", user.as_raw()));
    busctl.args([if user.is_root() { "--system" } else { "--user" }, "call"]);
    busctl.args(["org.freedesktop.systemd1", "/org/freedesktop/systemd1"]);
    busctl.args(["org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))"]);
    busctl.args([name, "fail", &properties.len().to_string()]);
    busctl.args(properties.iter().flat_map(|words| words.split(' '))).arg("0");
    let output = busctl.output().await?;
    let refusal = || io::Error::other(String::from_utf8_lossy(&output.stderr).trim());
    output.status.success().then_some(()).ok_or_else(refusal)
}

/// systemd answers before it has moved the process. Returns the scope's directory.
async fn arrival(process_id: u32, name: &str) -> io::Result<PathBuf> {
    loop {
        let memberships = std::fs::read_to_string(format!("/proc/{process_id}/cgroup"))?;
        match cgroup::own(&memberships, "memory") {
            Some((directory, _)) if directory.ends_with(name) => return Ok(directory),
            _ => sleep(Duration::from_millis(1)).await,
        }
    }
}
