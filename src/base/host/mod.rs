//! Careful use of the host's files and programs, some of which a box may have touched.

pub mod cached_folder;
pub mod files;
pub mod git;
pub mod inotify;
pub mod kernel;
pub mod process;
mod programs;
mod resolved_path;
pub mod sparse;
pub mod walk;

pub use programs::{BoxWritableDirs, Programs};
pub use resolved_path::ResolvedPath;
