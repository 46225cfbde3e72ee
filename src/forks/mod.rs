//! Forks: private copies of a project, in which a box works until the user applies the result.
//!
//! A fork holds what a box would see, so stand-ins and no secret. Its `baseline` has what it and the
//! project last had in common. `work` is what the fork has changed since, `apply` merges that into the
//! project, and `update` merges the other way.
//!
//! All in a fork is untrusted. Its files are read as data, through no link, and git never runs in it.

mod admission;
mod apply;
mod baseline;
mod borrowed;
mod catalog;
mod fork;
mod git;
mod hiding;
mod layout;
mod listing;
mod loans;
mod making;
mod merge;
mod patch;
mod report;
mod rewritten;
mod snapshot;
mod update;
mod version;
mod work;
mod writer;

pub use apply::{Applied, Plan};
pub use fork::Fork;
pub use git::Signer;
pub use patch::FileDiff;
pub use snapshot::finish_snapshot;
pub use update::Updated;
pub use work::Work;

use crate::base::error::{Cause, Error};
use crate::base::text;

/// Names the file at which a call has failed.
fn at<'a>(doing: &'a str, path: &'a std::path::Path) -> impl FnOnce() -> String + 'a {
    move || format!("cannot {doing} {}", text::path(path))
}

fn changed_meanwhile(path: &std::path::Path) -> Error {
    let what = format!("{} changed while boxgate was reading it", text::path(path));
    Error::new(what).fix("try again").caused_by(Cause::ChangedMeanwhile)
}

fn git_at_work(lock: &std::path::Path) -> Error {
    let what = format!("git is at work: {} exists", text::path(lock));
    Error::new(what).fix("wait for git, or remove that file if git has ended")
}
