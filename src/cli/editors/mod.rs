//! How each editor is told to start boxgate.

mod settings;
mod snippet;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use settings::SettingsEdit;
use settings::{JsonSettings, Location};
use snippet::{Language, Snippet};

use crate::base::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Editor {
    Zed,
    Jetbrains,
    Codecompanion,
    Avante,
    AgentShell,
    Vscode,
}

pub enum Method {
    /// boxgate edits the settings.
    Json(&'static JsonSettings),
    /// The settings are code, so the user pastes a snippet.
    Snippet(Snippet),
}

impl Editor {
    pub fn method(self) -> Method {
        match self {
            Self::Zed => Method::Json(&JsonSettings {
                linux: Location::ConfigHome("zed/settings.json"),
                macos: Location::Home(".config/zed/settings.json"),
                section: "agent_servers",
                entry_type: Some("custom"),
                next_step: "Choose it in the new-thread menu of the Agent Panel.",
            }),
            Self::Jetbrains => Method::Json(&JsonSettings {
                linux: Location::Home(".jetbrains/acp.json"),
                macos: Location::Home(".jetbrains/acp.json"),
                section: "agent_servers",
                entry_type: None,
                next_step: "Choose it in the AI Chat tool window.",
            }),
            Self::Vscode => Method::Json(&JsonSettings {
                linux: Location::ConfigHome("Code/User/settings.json"),
                macos: Location::Home("Library/Application Support/Code/User/settings.json"),
                section: "acp.agents",
                entry_type: None,
                next_step: "Choose it in the ACP Client extension (formulahendry.acp-client).",
            }),
            Self::Codecompanion => Method::Snippet(Snippet {
                page: include_str!("../../../editors/codecompanion/README.md"),
                language: Language::Lua,
                instruction: "Merge this into CodeCompanion's setup in your Neovim configuration:",
            }),
            Self::Avante => Method::Snippet(Snippet {
                page: include_str!("../../../editors/avante/README.md"),
                language: Language::Lua,
                instruction: "Merge this into avante's setup in your Neovim configuration:",
            }),
            Self::AgentShell => Method::Snippet(Snippet {
                page: include_str!("../../../editors/agent-shell/README.md"),
                language: Language::Elisp,
                instruction: "Add this to your Emacs init file:",
            }),
        }
    }
}

/// The command `PROGRAM acp AGENT`, as an editor lists it.
pub struct Registration {
    program: String,
    agent: String,
}

impl Registration {
    pub fn new(program: &Path, agent: &str) -> Result<Self> {
        let Some(text) = program.to_str() else {
            let what = format!("an editor's settings cannot hold the path {}", program.display());
            return Err(Error::new(what).fix("move boxgate to a path that is valid UTF-8"));
        };
        Ok(Self { program: text.to_owned(), agent: agent.to_owned() })
    }

    pub fn name(&self) -> String {
        format!("boxgate-{}", self.agent)
    }
}
