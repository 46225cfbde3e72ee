//! The agents that boxgate can start, and what each needs in its box.

pub mod accounts;
pub mod install;
pub mod secret;
pub mod setup;
mod spec;

pub use spec::{AgentChoice, AgentSpec, Brokered, key_header};
