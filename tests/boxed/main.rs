//! The real binary in real boxes. These need only bubblewrap, git, bash and curl.

#[path = "../support/mod.rs"]
mod support;

mod accounts;
mod cards;
mod command_rules;
mod commands;
mod conformance;
mod dev_servers;
mod dialogs;
mod doctor;
mod editor_exits;
mod embedded;
mod extras;
mod filtered;
mod gateways;
mod git;
mod git_filters;
mod isolation;
mod limits;
mod mcp;
mod mount_watcher;
mod names;
mod network;
mod peers;
mod plugins;
mod presets;
mod processes;
mod runner;
mod scan;
mod sessions;
mod settings;
mod stand_ins;
mod stops;
mod system;
mod tool_settings;
mod tracked_secrets;
mod undo;
mod unsaved;
mod views;
mod whole_box;
mod wire;
mod workspace;
