//! What the box sees of the host's trees. One rule set answers for every path; the mount plan,
//! `explain` and the checks on the agent's requests all ask it.

mod by_name;
pub mod copies;
mod encrypted;
#[cfg_attr(not(target_os = "linux"), path = "filtered/absent.rs")]
pub mod filtered;
mod git_directories;
mod git_filters;
pub mod held;
mod link_escapes;
mod links;
mod locate;
mod mount_plan;
pub mod mount_watcher;
mod observer;
mod patterns;
mod rules;
pub mod scan;
mod stand_in;
mod survey;
mod tokens;
mod tracked_secrets;
mod unfinished;
mod view;
mod view_kind;
mod viewer;
mod walk;
mod wildcards;

pub use by_name::{ByName, Filter, literal};
pub use git_directories::remove_planted;
pub use git_filters::FILTER_SCRIPT;
pub use locate::{Place, locate, mountable};
pub use mount_plan::KEEP_INDEXED_FILTER;
pub use observer::{Action, Observer, Refusal};
pub use rules::Access;
pub use tracked_secrets::readable_in_history;
pub use unfinished::disarm_unfinished;
pub use view::{Breakdown, View};
pub use view_kind::ViewKind;
pub use viewer::{Viewer, users_git_file};
#[cfg(any(test, fuzzing))]
pub use {patterns::Patterns, rules::Rules};

#[cfg(test)]
mod tests;
