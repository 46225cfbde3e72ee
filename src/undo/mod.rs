//! Records what boxes change in a project, and takes it back.
//!
//! The filtered view reports each change just before it makes it (`observer`, `recorder`). Without
//! that view, `checkpoint` compares the project before and after a turn. Both write the same `record`.
//! An undo compares a record with the disk (`plan`), and is itself recorded as it acts (`apply`).

mod apply;
mod areas;
mod checkpoint;
mod codec;
mod conflicts;
mod contents;
mod copies;
mod diff;
mod disk;
mod files;
mod git;
mod history;
mod journal;
mod losses;
mod notes;
mod observer;
mod plan;
mod record;
mod recorder;
mod report;
mod seal;
#[cfg(test)]
mod tests;
mod tracker;
mod turns;

pub use checkpoint::Scope;
pub use diff::Difference;
pub use history::History;
pub use losses::Losses;
pub use observer::BackupQuestion;
pub use record::Label;
pub use report::Style;
pub use tracker::Tracker;
pub use turns::{Choice, Direction};
