//! What the host's git would obey or run, and what git's files would give away to a box.

pub mod config;
pub mod directories;
pub mod filters;
pub mod planted;
pub mod unfinished;
