//! Decides on every request of an agent, and on everything that leaves a box.

mod agent_rules;
mod answers;
mod decision;
mod dialog;
mod plugins;
mod question;
mod remote;
mod requests;
mod rules;
mod subject;

pub use answers::AnswerOwner;
pub use decision::{Actor, Answer, Asker, Decision, Gate, INSIDE_THE_BOX, Scope, USER};
pub use dialog::{Card, Dialog, DialogOption, OptionId, OptionKind, Reply};
pub use plugins::{ANY_TARGET, PluginUse, Purpose};
pub use question::{MAX_LISTED, Question, quoted};
pub use remote::{Always, RemoteUse};
pub use requests::{Request, RequestMode};
pub use rules::{BoxContext, RuleOutcome, cite};
pub use subject::{IN_PROJECT, IN_SCRATCH, PeerTask, Subject};

#[cfg(test)]
mod tests;
