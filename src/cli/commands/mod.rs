//! The subcommands: parsing and printing only.

pub mod accounts;
pub mod acp;
pub mod boxes;
pub mod explain;
pub mod fork;
pub mod grants;
pub mod install;
pub mod log;
pub mod plugin;
pub mod prompt;
pub mod run;
mod run_stops;
pub mod scan;
pub mod services;
pub mod trust;
pub mod undo;
pub mod watch;
