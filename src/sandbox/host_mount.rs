//! Mounts the filtered view on the host for a moment, so that bubblewrap can bind it into a box.
//!
//! This is for systems where bubblewrap may mount but its children have no capabilities, as on
//! Ubuntu 25.04 and later. boxgate serves the mount, and so never touches its path: that call
//! could wait for boxgate itself.

use std::fs::Permissions;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::time::timeout;

use crate::base::error::{Context, Error, Result};
use crate::base::host::Programs;
use crate::base::host::process::{self, Lifetime, Options};
use crate::base::text;
use crate::guest::descriptors;
use crate::workspace::ViewKind;

const PROGRAM: &str = "fusermount3";
/// How long one run of `fusermount3` may take.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Mounts `$2` with the program `$1`, which sends the device back on stdin, and detaches it when
/// stdin closes. One process does both, so boxgate can be killed at any moment and leave no mount.
/// The option `auto_unmount` would not do: in libfuse 3.14 it works only with `allow_other`.
const SCRIPT: &str = r#"
trap '' HUP INT PIPE TERM
_FUSE_COMMFD=3 "$1" -o nosuid,nodev,fsname=boxgate,subtype=boxgate -- "$2" 3<&0 && read -r _
"$1" -u -z -q -- "$2"
rmdir -- "$2"
"#;

/// A mount of the view on the host. Dropping this detaches it too, but without waiting.
pub struct HostMount {
    /// Its entries are the view's trees, named by their index.
    pub path: PathBuf,
    script: Child,
    socket: UnixStream,
}

pub fn fusermount(programs: &Programs) -> Result<PathBuf> {
    programs.find(PROGRAM).ok_or_else(|| {
        let why = format!("this system does not let a box mount it, and `{PROGRAM}` is missing");
        ViewKind::refusal(why, "install the package `fuse3`")
    })
}

impl HostMount {
    /// Also returns the FUSE device. Any access to the mount blocks until that device is served.
    pub async fn new(fusermount: &Path) -> Result<(Self, OwnedFd)> {
        let mount = Self::start(fusermount).context("cannot prepare the filtered view's mount")?;
        match timeout(TIMEOUT, descriptors::receive_async(&mount.socket)).await {
            Ok(Ok([device])) => Ok((mount, device)),
            _ => Err(refusal(&mount.finish().await)),
        }
    }

    fn start(fusermount: &Path) -> io::Result<Self> {
        let (socket, stdin) = process::socket_for_stdin()?;
        let path = make_mount_point()?;
        // The script has to outlive a SIGKILL of boxgate's process group, or the mount would stay.
        let options =
            Options { has_own_group: true, lifetime: Lifetime::Detached, ..Options::default() };
        let mut command = process::command("/bin/sh", options);
        command.args(["-c", SCRIPT, "sh"]).args([fusermount, &path]);
        command.stdin(stdin).stderr(Stdio::piped());
        let script = command.spawn().inspect_err(|_| _ = std::fs::remove_dir(&path))?;
        Ok(Self { path, script, socket })
    }

    /// Unmounts the view from the host. A box that has already bound the view keeps it.
    pub async fn detach(self) {
        let stderr = self.finish().await;
        if !stderr.is_empty() {
            tracing::warn!("while detaching the filtered view from the host: {stderr}");
        }
    }

    /// Returns what the script has printed.
    async fn finish(self) -> String {
        drop(self.socket);
        match timeout(TIMEOUT, self.script.wait_with_output()).await {
            Ok(Ok(output)) => text::one_line(String::from_utf8_lossy(&output.stderr).trim()),
            _ => format!("{PROGRAM} does not end"),
        }
    }
}

/// Ubuntu's AppArmor profile lets `fusermount3` mount in both of these places. boxgate's own
/// folders will not do: they are removed recursively, which through a mount would empty the project.
fn make_mount_point() -> io::Result<PathBuf> {
    let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let mut builder = tempfile::Builder::new();
    builder.prefix("boxgate-view-").permissions(Permissions::from_mode(0o700));
    let make = |parent: &Path| builder.tempdir_in(parent).map(tempfile::TempDir::keep);
    let in_runtime = runtime.filter(|it| it.is_absolute()).and_then(|it| make(&it).ok());
    in_runtime.map_or_else(|| make(Path::new("/tmp")), Ok)
}

fn refusal(stderr: &str) -> Error {
    ViewKind::refusal(
        format_args!("this system lets neither a box nor {PROGRAM} mount it: {stderr}"),
        "look for an AppArmor or SELinux denial in the system's log, or work in a fork with --fork NAME",
    )
}
