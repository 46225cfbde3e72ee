//! Identifies the boxgate process that owns a box, in a way that a reused process id cannot match.

use std::fs;
use std::io::ErrorKind;
use std::process::Stdio;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::base::config::digest;
use crate::base::host::process::{self, Options};
use crate::guest::container_messages::boot_id;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Supervisor {
    pub pid: i32,
    /// The process's start time, in the system's own format. Empty if it is unknown.
    pub start: String,
    /// The machine's digest, its boot id, and the PID namespace in which `pid` is valid.
    pub scope: [String; 3],
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    /// The box's supervisor is provably dead.
    LeftOver,
    /// The supervisor cannot be observed from here, for example because it runs on another machine.
    Unknown,
}

enum ProcessStatus {
    StartedAt(String),
    Gone,
    Unclear,
}

impl Supervisor {
    pub fn this_process() -> Self {
        let pid = std::process::id().cast_signed();
        let start = match status_of(pid) {
            ProcessStatus::StartedAt(start) => start,
            _ => String::new(),
        };
        let machine = fs::read_to_string("/etc/machine-id").unwrap_or_default();
        let machine = format!("{machine}{:?}", rustix::system::uname().nodename());
        let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let namespace = namespace.to_string_lossy().into_owned();
        Self { pid, start, scope: [digest(machine.as_bytes())[..16].into(), boot_id(), namespace] }
    }

    pub fn state(&self, seen_from: &Self) -> State {
        let ([machine, boot, namespace], [our_machine, our_boot, our_namespace]) =
            (&self.scope, &seen_from.scope);
        let has_rebooted = boot != our_boot && !boot.is_empty() && !our_boot.is_empty();
        if machine == our_machine && has_rebooted {
            return State::LeftOver;
        }
        // On a system without a boot id, compare the machines instead.
        let is_here = boot == our_boot && (!boot.is_empty() || machine == our_machine);
        match is_here.then(|| status_of(self.pid)).filter(|_| namespace == our_namespace) {
            Some(ProcessStatus::Gone) => State::LeftOver,
            Some(ProcessStatus::StartedAt(start)) if start == self.start => State::Running,
            Some(ProcessStatus::StartedAt(_)) if !self.start.is_empty() => State::LeftOver,
            _ => State::Unknown,
        }
    }
}

fn status_of(pid: i32) -> ProcessStatus {
    let Some(process) = (pid > 0).then(|| Pid::from_raw(pid)).flatten() else {
        return ProcessStatus::Unclear;
    };
    if test_kill_process(process) == Err(Errno::SRCH) {
        return ProcessStatus::Gone;
    }
    match fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(stat) => in_stat(&stat),
        Err(error) if error.kind() == ErrorKind::NotFound && cfg!(target_os = "macos") => {
            by_ps(pid)
        }
        Err(_) => ProcessStatus::Unclear,
    }
}

/// Parses `/proc/PID/stat`. The second field is the name, which may hold any character. The state
/// is the third field, and the start time the 22nd.
fn in_stat(stat: &str) -> ProcessStatus {
    let fields = stat.rsplit_once(')').map(|(_, rest)| rest.split_whitespace());
    match fields.map(|mut fields| (fields.next(), fields.nth(18))) {
        Some((Some("Z" | "X"), _)) => ProcessStatus::Gone,
        Some((_, Some(start))) => ProcessStatus::StartedAt(start.into()),
        _ => ProcessStatus::Unclear,
    }
}

fn by_ps(pid: i32) -> ProcessStatus {
    let mut ps = process::command("/bin/ps", Options::default());
    ps.env("TZ", "UTC").args(["-o", "lstart=", "-p", &pid.to_string()]);
    match ps.stdout(Stdio::piped()).stderr(Stdio::piped()).as_std_mut().output() {
        Ok(output) if output.status.success() => {
            ProcessStatus::StartedAt(String::from_utf8_lossy(&output.stdout).trim().into())
        }
        _ => ProcessStatus::Unclear,
    }
}
