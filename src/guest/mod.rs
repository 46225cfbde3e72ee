//! The helper that runs inside every box, and the link over which the host talks to it.

pub mod container_messages;
pub mod descriptors;
pub mod link;
pub mod listeners;
pub mod messages;
#[cfg(any(test, fuzzing))]
pub mod resolver;
#[cfg(target_os = "linux")]
pub mod seccomp;

/// The static executable built from `program/`.
pub static EXECUTABLE: &[u8] = include_bytes!(env!("BOXGATE_GUEST"));
/// Tells one build of it from another.
pub const DIGEST: &str = env!("BOXGATE_GUEST_DIGEST");

/// The paths and contents of the guest's sources, as a package that an engine can build.
pub static SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/guest_sources.rs"));
