//! Mounts covers in a box that already runs. Nothing in the box may mount any more, so the guest's
//! program is run on the host, and enters the box's namespaces for a moment.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Stdio;

use tokio::process::Command;

use crate::base::host::files::memory_file;
use crate::base::host::process::{self, Lifetime, Options};
use crate::guest::EXECUTABLE;
use crate::guest::messages::{COVER, Cover};
use crate::workspace::mount_watcher::Coverer;

/// The guest holds one descriptor for each cover of a batch.
const MAX_AT_ONCE: usize = 500;

/// `bubblewrap` is that process's id. The box's namespaces are held open, so that a later process
/// with the same id is not mistaken for the box.
pub fn coverer(bubblewrap: Option<u32>) -> Coverer {
    let namespaces = bubblewrap.and_then(namespaces_below);
    Box::new(move |covers| {
        let Some(namespaces) = &namespaces else { return false };
        let covered = covers.chunks(MAX_AT_ONCE).try_for_each(|some| cover(namespaces, some));
        covered.inspect_err(|error| tracing::debug!("cannot mount in the box: {error}")).is_ok()
    })
}

/// Opens the user and mount namespaces of the guest, which is the only child of `process`.
fn namespaces_below(process: u32) -> Option<[File; 2]> {
    let children = fs::read_to_string(format!("/proc/{process}/task/{process}/children")).ok()?;
    let guest: u32 = children.trim().parse().ok()?;
    let open = |name| File::open(format!("/proc/{guest}/ns/{name}")).ok();
    Some([open("user")?, open("mnt")?])
}

fn cover(namespaces: &[File], covers: &[(PathBuf, Cover)]) -> io::Result<()> {
    let covers: Vec<_> = covers.iter().map(|(path, cover)| (path.as_os_str(), cover)).collect();
    let (mut command, _program) = guest_on_host(COVER)?;
    command.args(namespaces.iter().map(path_of));
    command.stdin(memory_file(&serde_json::to_vec(&covers)?)?);
    let output = command.stderr(Stdio::piped()).as_std_mut().output()?;
    let failure = || io::Error::other(String::from_utf8_lossy(&output.stderr));
    output.status.success().then_some(()).ok_or_else(failure)
}

/// A command that runs the embedded guest on the host. The returned file holds the executable, and
/// must stay open until the command has started.
pub(super) fn guest_on_host(mode: &str) -> io::Result<(Command, File)> {
    let program = memory_file(EXECUTABLE)?;
    let options = Options { lifetime: Lifetime::Detached, ..Options::default() };
    let mut command = process::command(path_of(&program), options);
    command.arg(mode);
    Ok((command, program))
}

fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}
