//! `boxgate setup`: how each editor is told to start boxgate.

pub mod readiness;
mod settings;
mod snippet;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::{Path, PathBuf};

use settings::{Flatpak, JsonSettings, Location, replace_file};
use snippet::{Language, Snippet};

use crate::base::error::{Context, Error, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The editor to register boxgate in
    editor: Editor,
    /// The agent to run in the box, as NAME or NAME@ACCOUNT
    #[arg(default_value = "claude")]
    pub agent: String,
    /// Show the entry and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Edit this settings file instead of the editor's usual one
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
}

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
                flatpak: Some(Flatpak {
                    id: "dev.zed.Zed",
                    remedy: "let Zed run on the host, with `flatpak override --user --unset-env=ZED_FLATPAK_NO_ESCAPE dev.zed.Zed`",
                }),
                next_step: "Choose it in the new-thread menu of the Agent Panel.",
            }),
            Self::Jetbrains => Method::Json(&JsonSettings {
                linux: Location::Home(".jetbrains/acp.json"),
                macos: Location::Home(".jetbrains/acp.json"),
                section: "agent_servers",
                entry_type: None,
                flatpak: None,
                next_step: "Choose it in the AI Chat tool window.",
            }),
            Self::Vscode => Method::Json(&JsonSettings {
                linux: Location::ConfigHome("Code/User/settings.json"),
                macos: Location::Home("Library/Application Support/Code/User/settings.json"),
                section: "acp.agents",
                entry_type: None,
                flatpak: Some(Flatpak {
                    id: "com.visualstudio.code",
                    remedy: "install VS Code from a package that is not a Flatpak",
                }),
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

pub fn setup(args: Args, home: &Path, config_home: &Path) -> Result<()> {
    let program = std::env::current_exe().context("cannot find boxgate's own path")?;
    let registration = Registration::new(&program, &args.agent)?;
    let report = match args.editor.method() {
        Method::Snippet(_) if args.file.is_some() => {
            let what = "this editor's settings are code, which boxgate does not edit";
            return Err(
                Error::usage(what).fix("leave out --file, and paste the snippet that is printed")
            );
        }
        Method::Snippet(snippet) => {
            eprintln!("{}", snippet.instruction);
            snippet.render(&registration)
        }
        Method::Json(settings) => {
            let flatpak = settings.flatpak_file(home).filter(|_| args.file.is_none());
            let usual = args.file.unwrap_or_else(|| settings.file(home, config_home));
            // The usual file counts too if the editor has also run outside Flatpak.
            let has_usual = flatpak.is_none() || usual.parent().is_some_and(Path::is_dir);
            let files = has_usual.then_some(&usual).into_iter().chain(&flatpak);
            let register = |file: &PathBuf| register(settings, file, &registration, args.dry_run);
            let report = files.map(register).collect::<Result<String>>()?;
            if let Some(Flatpak { id, remedy }) =
                settings.flatpak.as_ref().filter(|_| flatpak.is_some())
            {
                let what =
                    format!("{id} is a Flatpak, and no box can start inside Flatpak's sandbox");
                crate::base::log::note(Error::new(what).fix(*remedy));
            }
            report
        }
    };
    std::io::stdout().write_all(report.as_bytes()).context("cannot print")
}

/// Returns what to tell the user.
fn register(
    settings: &JsonSettings,
    file: &Path,
    registration: &Registration,
    is_dry_run: bool,
) -> Result<String> {
    let (name, shown) = (registration.name(), file.display());
    Ok(match settings.merge_file(file, registration)? {
        None => format!("{name} is already set up in {shown}\n"),
        Some(_) if is_dry_run => {
            format!("Would set this in {shown}:\n{}", settings.example(registration))
        }
        Some(text) => {
            replace_file(file, &text).with_context(|| format!("cannot write {shown}"))?;
            format!("Set up {name} in {shown}\n{}\n", settings.next_step)
        }
    })
}
