//! `boxgate setup`: registers boxgate in an editor's settings.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::base::error::{Context, Error, Result};
use crate::cli::editors::{Editor, Method, Registration, SettingsEdit};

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

pub fn run(args: Args, home: &Path, config_home: &Path) -> Result<()> {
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
            let file = args.file.unwrap_or_else(|| settings.file(home, config_home));
            let edit = SettingsEdit::prepare(&file, settings, &registration)?;
            let (name, file) = (registration.name(), file.display());
            match edit {
                None => format!("{name} is already set up in {file}\n"),
                Some(_) if args.dry_run => {
                    format!("Would set this in {file}:\n{}", settings.example(&registration))
                }
                Some(edit) => {
                    edit.save()?;
                    format!("Set up {name} in {file}\n{}\n", settings.next_step)
                }
            }
        }
    };
    std::io::stdout().write_all(report.as_bytes()).context("cannot print")
}
