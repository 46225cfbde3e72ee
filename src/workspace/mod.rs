//! What the box sees of the host's trees. One rule set answers for every path; the mount plan,
//! `explain` and the checks on the agent's requests all ask it.

mod box_written;
pub mod copies;
#[cfg_attr(not(target_os = "linux"), path = "filtered/absent.rs")]
pub mod filtered;
pub mod fork_tree;
mod git;
pub mod held;
pub mod hidden_files;
mod link_escapes;
mod locate;
mod mount_plan;
pub mod mount_watcher;
pub mod named_ports;
mod observer;
pub mod projection;
mod rules;
pub mod scan;
pub mod secret_values;
mod stand_in;
mod survey;
mod view;
mod view_kind;
mod viewer;

pub use box_written::BoxWritten;
pub use git::config::Key as GitKey;
pub use git::directories::common_of_worktree;
pub use git::filters::FILTER_SCRIPT;
pub use git::planted::remove_planted;
pub use git::unfinished::set_aside_rebase_commands;
pub use locate::{PRIVATE_FOLDERS, WorkspaceRoots, locate, mountable};
pub use mount_plan::KEEP_INDEXED_FILTER;
pub use observer::{Action, Coverage, Observer, Refusal};
pub use rules::Access;
pub use rules::by_name::{Filter, PathFilters, literal};
#[cfg(any(test, fuzzing))]
pub use rules::{Rules, patterns::Patterns};
pub use stand_in::Kind;
pub use survey::token_files::may_hold_token;
pub use view::{LinkCheck, View, ViewFailure};
pub use view_kind::{ViewKind, ignores_case};
pub use viewer::{Viewer, users_git_file};

#[cfg(test)]
mod tests;
