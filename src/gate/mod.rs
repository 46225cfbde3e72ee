//! One decision for every request of an agent, and for everything that leaves a box.

mod answers;
mod capabilities;
mod containment;
mod decision;
mod denial;
mod plugins;
mod question;
mod redact;
mod requests;
mod ruling;
pub mod shell;
mod subject;

pub use answers::Holder;
pub use capabilities::Capabilities;
pub use containment::{Boundary, Containment};
pub use decision::{Actor, Answer, Asker, Decision, Gate, Scope};
pub use denial::Denial;
pub use plugins::{ANY_TARGET, PluginUse, Purpose};
pub use question::{Question, quoted};
pub use redact::{looks_secret, redacted};
pub use requests::{Manner, Request};
pub use ruling::{Ruling, Scene};
pub use subject::{Errand, IN_PROJECT, IN_SCRATCH, Subject};

#[cfg(test)]
mod tests;
