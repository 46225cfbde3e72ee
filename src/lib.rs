//! Runs a coding agent in a box that holds the project and none of its secrets, and speaks the
//! Agent Client Protocol to the editor in its place.
//!
//! The supported interface is the `boxgate` program, and [`plugins`] for the author of a compiled
//! plugin. `docs/architecture.md` maps the other modules.

// Parts of the rules serve only the filtered view, which macOS lacks.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]
// A fuzz build compiles only what its targets reach.
#![cfg_attr(fuzzing, allow(unused))]

mod acp;
mod base;
mod cli;
mod forks;
mod gate;
mod guest;
mod headless;
mod launch;
mod network;
#[cfg(not(fuzzing))]
pub mod plugins;
#[cfg(fuzzing)]
mod plugins;
mod sandbox;
mod secrets;
#[cfg(any(test, fuzzing))]
mod testing;
mod undo;
mod workspace;

#[cfg(not(fuzzing))]
pub use cli::{main, main_with};
#[cfg(fuzzing)]
pub use testing::fuzz;
