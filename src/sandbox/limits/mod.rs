//! Bounds a box's memory and its number of processes, as far as the host allows.

mod cgroup;
mod scope;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

pub use cgroup::finish_cgroup_removals;
use cgroup::{Cgroup, Version};

use crate::base::config::LimitsSection;
use crate::guest::container_messages::ContainerReport;

/// Threads count too, and a build on a large machine has thousands.
const DEFAULT_PROCESSES: u64 = 8192;
/// From this kernel on, RLIMIT_NPROC counts each user namespace by itself.
const COUNTS_BY_NAMESPACE: [u32; 2] = [5, 14];

#[derive(Default)]
pub struct Limits {
    /// Keyed by the parent's directory, because version 2 has one cgroup for all controllers.
    cgroups: BTreeMap<PathBuf, Cgroup>,
    /// The box's first process joins the cgroups by writing `0` to each, before it runs anything.
    pub(super) membership_files: Vec<File>,
    memory: Bound,
    processes: Bound,
    /// The limits to ask systemd for, where boxgate could make no cgroup itself.
    for_scope: Option<WantedLimits>,
    scope_holder: Option<scope::Holder>,
    /// A container's limit hits, as its guest last counted them.
    pub(super) reported: std::cell::Cell<LimitHits>,
}

/// The settings with their defaults. `None` is no limit.
#[derive(Debug, Clone, Copy)]
pub struct WantedLimits {
    pub memory_mib: Option<u64>,
    pub processes: Option<u64>,
}

/// How one limit is enforced.
#[derive(Debug, Default, PartialEq)]
enum Bound {
    #[default]
    Unwanted,
    Impossible,
    ByCgroup(u64, PathBuf),
    ByEngine(u64),
    ByGuest(u64),
}

/// How often each limit was hit.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct LimitHits {
    pub(super) memory: u64,
    pub(super) processes: u64,
}

impl WantedLimits {
    pub fn of(settings: LimitsSection, machine_mib: u64) -> Self {
        let or =
            |set: Option<u64>, default| Some(set.unwrap_or(default)).filter(|limit| *limit > 0);
        Self {
            memory_mib: or(settings.memory_mib, machine_mib / 4 * 3),
            processes: or(settings.processes, DEFAULT_PROCESSES),
        }
    }

    pub fn memory_bytes(self) -> Option<u64> {
        self.memory_mib.map(|mib| mib.saturating_mul(1 << 20))
    }
}

impl Limits {
    /// Trusts only the guest's report, because rootless Podman accepts limits that it cannot set.
    pub fn in_container(
        wanted: WantedLimits,
        found: &ContainerReport,
        has_user_namespace: bool,
    ) -> Self {
        let holds = |wanted: Option<u64>, found: Option<u64>| found.is_some() && found <= wanted;
        let memory = match wanted.memory_mib {
            Some(mib) if holds(wanted.memory_bytes(), found.memory_bytes) => Bound::ByEngine(mib),
            Some(_) => Bound::Impossible,
            None => Bound::Unwanted,
        };
        let processes = match wanted.processes {
            Some(max) if holds(wanted.processes, found.processes) => Bound::ByEngine(max),
            Some(max) if has_user_namespace && rlimit_counts_the_box(&found.kernel) => {
                Bound::ByGuest(max)
            }
            Some(_) => Bound::Impossible,
            None => Bound::Unwanted,
        };
        Self { memory, processes, ..Self::default() }
    }

    pub(super) fn are_enforced_by_engine(&self) -> bool {
        [&self.memory, &self.processes].iter().any(|bound| matches!(bound, Bound::ByEngine(_)))
    }

    /// Warns of limits that the user has set and that cannot be enforced.
    pub fn warning(&self, set: LimitsSection) -> Option<String> {
        let limits = [
            ("limits.memory_mib", set.memory_mib, &self.memory),
            ("limits.processes", set.processes, &self.processes),
        ];
        let lost =
            limits.iter().filter(|(_, set, bound)| set.is_some() && **bound == Bound::Impossible);
        let lost: Vec<_> = lost.map(|(key, ..)| *key).collect();
        (!lost.is_empty()).then(|| {
            format!("{} cannot be enforced: the box has no cgroup for that", lost.join(" and "))
        })
    }

    pub fn prepare(wanted: LimitsSection) -> Self {
        let wanted = WantedLimits::of(wanted, crate::base::host::kernel::memory_bytes() >> 20);
        let memberships = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let mut limits = Self::default();

        if let Some((mib, bytes)) = wanted.memory_mib.zip(wanted.memory_bytes()) {
            limits.memory = limits.bind(&memberships, "memory", mib, |cgroup| {
                let (memory_file, swap_file, swap) = match cgroup.version {
                    Version::One => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes),
                    Version::Two => ("memory.max", "memory.swap.max", 0),
                };
                // Not every kernel accounts for swap.
                cgroup.set(memory_file, bytes).inspect(|()| _ = cgroup.set(swap_file, swap))
            });
        }
        if let Some(max) = wanted.processes {
            limits.processes =
                limits.bind(&memberships, "pids", max, |cgroup| cgroup.set("pids.max", max));
            let release = rustix::system::uname().release().to_string_lossy().into_owned();
            if limits.processes == Bound::Impossible && rlimit_counts_the_box(&release) {
                limits.processes = Bound::ByGuest(max);
            }
        }
        let is_wanted = wanted.memory_mib.or(wanted.processes).is_some();
        let is_unified = matches!(cgroup::own(&memberships, "memory"), Some((_, Version::Two)));
        if is_wanted && limits.cgroups.is_empty() && is_unified && scope::is_available() {
            limits.for_scope = Some(wanted);
        }
        limits
    }

    /// Has systemd limit the box's first process, which must not have started another yet.
    pub(super) async fn enter_scope(&mut self, process_id: u32) {
        let Some(wanted) = self.for_scope else { return };
        let (cgroup, holder) = match scope::create(process_id, wanted).await {
            Ok(created) => created,
            Err(cause) => return tracing::debug!("systemd gives the box no scope: {cause}"),
        };
        // systemd also accepts a limit whose controller the user has not been given.
        let directory = cgroup.directory().to_owned();
        if let Some((mib, bytes)) = wanted.memory_mib.zip(wanted.memory_bytes())
            && cgroup.is_limited_to("memory.max", bytes)
        {
            self.memory = Bound::ByCgroup(mib, directory.clone());
        }
        if let Some(max) = wanted.processes.filter(|max| cgroup.is_limited_to("pids.max", *max)) {
            self.processes = Bound::ByCgroup(max, directory.clone());
        }
        self.cgroups.insert(directory, cgroup);
        self.scope_holder = Some(holder);
    }

    fn bind(
        &mut self,
        memberships: &str,
        controller: &str,
        limit: u64,
        set: impl Fn(&Cgroup) -> std::io::Result<()>,
    ) -> Bound {
        let own = cgroup::own(memberships, controller);
        let own = own.filter(|(parent, version)| cgroup::delegates(parent, *version, controller));
        let Some((parent, version)) = own else { return Bound::Impossible };
        let mut apply = || {
            if let Some(shared) = self.cgroups.get(&parent) {
                return set(shared);
            }
            let cgroup = Cgroup::create(&parent, version)?;
            set(&cgroup)?;
            self.membership_files.push(cgroup.membership_file()?);
            self.cgroups.insert(parent.clone(), cgroup);
            Ok(())
        };
        match apply() {
            Ok(()) => Bound::ByCgroup(limit, parent),
            Err(cause) => {
                tracing::debug!("no {controller} cgroup below {}: {cause}", parent.display());
                Bound::Impossible
            }
        }
    }

    pub(super) fn processes_for_guest(&self) -> Option<u64> {
        if let Bound::ByGuest(max) = self.processes { Some(max) } else { None }
    }

    pub fn limit_hits(&self) -> LimitHits {
        if self.are_enforced_by_engine() {
            return self.reported.get();
        }
        let cgroup_of = |bound: &Bound| match bound {
            Bound::ByCgroup(_, parent) => self.cgroups.get(parent),
            _ => None,
        };
        let kills = |cgroup: &Cgroup| match cgroup.version {
            Version::One => cgroup.count("memory.oom_control", "oom_kill"),
            Version::Two => cgroup.count("memory.events", "oom_kill"),
        };
        let refusals = |cgroup: &Cgroup| cgroup.count("pids.events", "max");
        LimitHits {
            memory: cgroup_of(&self.memory).map_or(0, kills),
            processes: cgroup_of(&self.processes).map_or(0, refusals),
        }
    }

    /// Explains a failure by the limit that was hit since `before`. An rlimit has no counter, so
    /// only the command's output can hint at it.
    pub fn blame(&self, before: LimitHits, output: &str) -> Option<String> {
        let now = self.limit_hits();
        let fork_failed = ["fork: ", "Cannot fork", "EAGAIN", "Resource temporarily unavailable"]
            .iter()
            .any(|words| output.contains(words));
        let (verb, max) = match (&self.memory, &self.processes) {
            (Bound::ByCgroup(mib, _) | Bound::ByEngine(mib), _) if now.memory > before.memory => {
                return Some(format!(
                    "the box reached its limit of {mib} MiB of memory, and a process was killed; limits.memory_mib sets it"
                ));
            }
            (_, Bound::ByCgroup(max, _) | Bound::ByEngine(max))
                if now.processes > before.processes =>
            {
                ("reached", max)
            }
            (_, Bound::ByGuest(max)) if fork_failed => ("may have reached", max),
            _ => return None,
        };
        Some(format!(
            "the box {verb} its limit of {max} processes and threads; limits.processes sets it"
        ))
    }

    pub fn describe(&self) -> String {
        let describe = |bound: &Bound, unit: &str| match bound {
            Bound::ByCgroup(max, _) | Bound::ByEngine(max) | Bound::ByGuest(max) => {
                format!("at most {max}{unit}")
            }
            Bound::Unwanted => "not bounded, by the settings".into(),
            Bound::Impossible => {
                "not bounded, as this host gives boxgate no cgroup for that".into()
            }
        };
        let (memory, processes) = (describe(&self.memory, " MiB"), describe(&self.processes, ""));
        format!("Memory: {memory}. Processes and threads: {processes}.")
    }
}

/// Whether RLIMIT_NPROC can limit a box. The kernel exempts root, and older kernels count all of a
/// user's processes together.
fn rlimit_counts_the_box(release: &str) -> bool {
    let numbers = release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
    !rustix::process::getuid().is_root() && numbers.ge(COUNTS_BY_NAMESPACE)
}
