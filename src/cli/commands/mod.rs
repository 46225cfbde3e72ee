//! One file for each subcommand: parsing and printing only.

pub mod accounts;
pub mod acp;
pub mod boxes;
pub mod build;
pub mod completions;
pub mod doctor;
pub mod explain;
pub mod grants;
pub mod install;
pub mod log;
pub mod login;
pub mod plugin;
pub mod prompt;
pub mod run;
pub mod scan;
pub mod services;
pub mod setup;
pub mod trust;
pub mod undo;
pub mod watch;
