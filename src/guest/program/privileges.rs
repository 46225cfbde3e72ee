//! The guest starts with the right to mount in the box's user namespace, and drops it for good.

use std::io;

use rustix::io::Errno;
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit,
};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};

/// Returns whether the guest may mount. bubblewrap's mount namespace can belong to an outer user
/// namespace, where we have no capabilities. A copy of it belongs to ours.
pub fn enter_own_mount_namespace() -> bool {
    // SAFETY: only the descriptor table is unsafe to unshare, and it stays shared.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }.is_ok() && crate::covers::are_possible()
}

pub fn drop_all() -> io::Result<()> {
    drop_all_but(CapabilitySet::empty())
}

pub fn drop_all_but(kept: CapabilitySet) -> io::Result<()> {
    // The bounding set goes first, because changing it takes a capability.
    if thread::capabilities(None)?.effective.contains(CapabilitySet::SETPCAP) {
        for number in 0..u64::BITS {
            let capability = CapabilitySet::from_bits_retain(1 << number);
            match thread::remove_capability_from_bounding_set(capability) {
                // Past the last capability that this kernel knows.
                Err(Errno::INVAL) => break,
                other => other?,
            }
        }
    }
    // The kernel empties the ambient set along with the permitted one.
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: kept };
    thread::set_capabilities(None, sets)?;
    // Without this, running a setuid program or one with file capabilities would regain privileges.
    thread::set_no_new_privs(true)?;
    // The box's processes share our user. This keeps them from tracing us or taking the link.
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Set inside the box, RLIMIT_NPROC counts only the box's processes, and not all of the user's.
pub fn limit_processes(max: u64) -> io::Result<()> {
    let max = Some(getrlimit(Resource::Nproc).current.map_or(max, |inherited| inherited.min(max)));
    Ok(setrlimit(Resource::Nproc, Rlimit { current: max, maximum: max })?)
}
