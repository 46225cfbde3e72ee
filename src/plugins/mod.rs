//! Plugins act on outside systems for the agent, on the host, one gated action at a time.
//!
//! Most need no Rust: see `docs/reference/plugins.md`. A compiled plugin implements [`Plugin`], and
//! comes in a program that calls [`main_with`](crate::main_with), as `examples/own_plugin.rs` does.

mod boxes;
mod call;
mod contract;
mod credential;
mod files;
mod github;
mod http;
mod installed;
pub(crate) mod manifest;
mod mcp;
mod params;
pub(crate) mod registry;
mod request;
#[cfg(test)]
mod tests;
mod toolbox;
mod wasm;
pub(crate) mod watch;

pub use call::Call;
pub use contract::{
    Action, Auth, Delivery, Descriptor, Effect, Event, Need, Pending, Plugin, Probe, Signature,
    Wakes, Webhook, Work, WorkCheck,
};
pub use credential::Credential;
pub use registry::Maker;
pub use request::{Request, Response};
pub(crate) use toolbox::Plugins;

pub use crate::base::error::{Blame, Error, Result};
