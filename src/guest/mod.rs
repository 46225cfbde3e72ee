//! The helper that runs inside every box, and the link over which the host talks to it.

pub mod container_messages;
pub mod descriptors;
pub mod link;
pub mod messages;
#[cfg(target_os = "linux")]
pub mod seccomp;

/// The static executable built from `program/`.
pub static EXECUTABLE: &[u8] = include_bytes!(env!("BOXGATE_GUEST"));

/// The same as a package of its own, by the paths in it, for an engine to build.
pub static SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/guest_sources.rs"));
