//! One decision for every request of an agent, and for everything that leaves a box.

mod answers;
mod decision;
mod dialog;
mod plugins;
mod question;
mod requests;
mod ruling;
mod subject;

pub use answers::Holder;
pub use decision::{Actor, Answer, Asker, Decision, Gate, Scope};
pub use dialog::{Dialog, DialogOption, OptionId, OptionKind, Reply};
pub use plugins::{ANY_TARGET, PluginUse, Purpose};
pub use question::{Question, quoted};
pub use requests::{Manner, Request};
pub use ruling::{BoxContext, Ruling};
pub use subject::{IN_PROJECT, IN_SCRATCH, PeerTask, Subject};

#[cfg(test)]
mod tests;
