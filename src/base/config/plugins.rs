//! One `[plugins.NAME]` table.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::Directories;

/// With none of `manifest`, `wasm` and `mcp`, the table turns on the built-in plugin of its name.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PluginEntry {
    /// A JSON manifest.
    pub manifest: Option<PathBuf>,
    /// A WebAssembly module.
    pub wasm: Option<PathBuf>,
    /// The command of a stdio MCP server, which runs on the host.
    pub mcp: Option<Vec<String>>,
    /// Where the system's API is.
    pub url: Option<String>,
    /// The variable that holds the token. The default is `BOXGATE_NAME_TOKEN`.
    pub token_env: Option<String>,
    /// A command that prints the token. It runs for each call.
    pub token_command: Option<Vec<String>>,
    /// A PEM file with the system's own certificate authority.
    pub ca: Option<PathBuf>,
    /// The scopes whose actions the agent gets. The default is all.
    pub scopes: Option<Vec<String>>,
    /// For one download, checkout or push. The default is 100, and the most is 2048.
    pub max_download_mib: Option<u64>,
    /// The kinds of work that `boxgate watch` polls. The default is all.
    pub work: Option<Vec<String>>,
    /// The variable that holds the webhook's secret. The default is `BOXGATE_NAME_WEBHOOK_SECRET`.
    pub webhook_secret_env: Option<String>,
    /// Whose webhook events count. The default is everyone's.
    pub senders: Option<Vec<String>>,
}

/// The prefix of a plugin's variables. The plugin's part of it has no `_`, so one plugin's prefix
/// never starts another's.
pub fn namespace(plugin: &str) -> String {
    format!("BOXGATE_{}_", plugin.replace('-', "").to_uppercase())
}

impl PluginEntry {
    pub fn token_variable(&self, plugin: &str) -> String {
        self.token_env.clone().unwrap_or_else(|| namespace(plugin) + "TOKEN")
    }

    pub fn webhook_secret_variable(&self, plugin: &str) -> String {
        self.webhook_secret_env.clone().unwrap_or_else(|| namespace(plugin) + "WEBHOOK_SECRET")
    }

    pub(super) fn anchored(mut self, base: &Path, directories: &Directories) -> Self {
        for path in [&mut self.manifest, &mut self.wasm, &mut self.ca].into_iter().flatten() {
            *path = directories.expand(path, base);
        }
        self
    }

    /// Describes everything that trusting this entry would allow. The pattern names every field, so
    /// that a new field cannot be left out of what the user is shown.
    pub(super) fn describe(&self, plugin: &str) -> String {
        let Self {
            manifest,
            wasm,
            mcp,
            url,
            token_env: _,
            token_command,
            ca,
            scopes,
            max_download_mib,
            work,
            webhook_secret_env,
            senders,
        } = self;
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let list = |words: &Option<Vec<String>>| words.as_ref().map(|words| format!("{words:?}"));
        let parts = [
            ("with your variable", Some(self.token_variable(plugin))),
            ("running on the host", list(mcp)),
            ("running for its token", list(token_command)),
            ("at", url.clone()),
            ("from", path(manifest)),
            ("from", path(wasm)),
            ("trusting", path(ca)),
            ("with the scopes", list(scopes)),
            ("with downloads of MiB:", max_download_mib.map(|size| size.to_string())),
            ("watching", list(work)),
            ("with the webhook secret", webhook_secret_env.clone()),
            ("woken by", list(senders)),
        ];
        let parts =
            parts.into_iter().filter_map(|(label, value)| Some(format!("{label} {}", value?)));
        format!("{plugin} {}", parts.collect::<Vec<_>>().join(", "))
    }
}
