//! Where boxgate keeps things, and what the user and the project have set.

mod capabilities;
pub mod compose;
mod directories;
mod env_file;
mod file;
mod login;
mod package;
mod plugins;
mod ports;
mod preset;
mod project;
mod role;
mod secrets;
mod settings;
pub mod setup;

#[cfg(test)]
pub use capabilities::ACTIONS;
pub use capabilities::Capabilities;
pub use directories::{Directories, digest, sha256};
pub use file::{
    Backend as BackendSetting, Boundary, LimitsSection, McpEntry, McpPlace, Opaque, Policy,
    SettingsFile, Unlisted, View as ViewSetting, Writer,
};
pub use login::Login;
pub use package::{Package, Release};
pub use plugins::{PluginEntry, namespace};
pub use ports::{is_reserved_port, stable_ports};
pub use preset::{Key, ModeAllows, Preset};
pub use project::{DOCKERFILE, PROJECT_FILE, Project};
pub use role::Role;
pub use secrets::SecretEntry;
pub use settings::{Overrides, PathRules, Settings, Sourced, Untrusted};

#[cfg(test)]
mod tests;
