//! Oracles, fuzz entry points and harnesses. Only tests and fuzz builds compile this.

pub mod fuzz;
#[cfg(test)]
mod helpers;
#[cfg(test)]
mod layers;
pub mod oracles;
pub mod relay_harness;

#[cfg(test)]
pub use helpers::{any_json, assert_generated, directories, seeded};
