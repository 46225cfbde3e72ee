//! The state files of an unfinished rebase or cherry-pick can name programs, which the host's git
//! would run on `--continue`. The box must be able to write those files. So the filtered view holds
//! such a change for review, and under mounts the files are checked when a turn ends.

use std::path::Path;
use std::time::SystemTime;

use super::planted::move_aside;
use crate::base::host::files::{has_changed, read_beneath};
use crate::base::quote::code_span;
use crate::base::text;
use crate::workspace::View;

const GITS_OWN_STRATEGIES: [&str; 6] =
    ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

type NamesProgram = fn(&str) -> bool;
const STATE: [(&str, [(&str, NamesProgram); 2]); 2] = [
    ("rebase-merge", [("git-rebase-todo", is_exec), ("strategy", is_foreign_strategy)]),
    ("sequencer", [("todo", is_exec), ("opts", sets_foreign_strategy)]),
];

fn test_for(path: &Path) -> Option<NamesProgram> {
    let (name, folder) = (path.file_name()?, path.parent()?.file_name()?);
    let files = STATE.iter().find(|(known, _)| folder == *known)?.1;
    files.into_iter().find(|(known, _)| name == *known).map(|(_, test)| test)
}

#[cfg(target_os = "linux")]
pub fn is_rebase_state(path: &Path) -> bool {
    test_for(path).is_some()
}

pub fn names_program(path: &Path, contents: &[u8]) -> bool {
    test_for(path).is_some_and(|test| String::from_utf8_lossy(contents).lines().any(test))
}

/// Moves aside each state file that names a program and has changed `since`. Returns what to tell
/// the user, in Markdown.
pub fn set_aside_rebase_commands(view: &View, since: SystemTime) -> Vec<String> {
    let mut notices = Vec::new();
    for git in view.unguarded_git_directories() {
        for (folder, files) in STATE {
            let folder = git.join(folder);
            let Some(is_new_folder) = has_changed(&folder, since) else { continue };
            for (name, _) in files {
                let file = folder.join(name);
                let runs_program = || match read_beneath(&folder, name.as_ref()) {
                    Ok(text) => text.is_some_and(|text| names_program(&file, text.as_bytes())),
                    Err(_) => true,
                };
                if has_changed(&file, since).is_some_and(|is_new| is_new || is_new_folder)
                    && runs_program()
                {
                    notices.push(notice(&file));
                }
            }
        }
    }
    notices
}

fn notice(file: &Path) -> String {
    let what = "An unfinished rebase or cherry-pick would run a program when you continue it";
    match move_aside(file) {
        Ok(aside) => format!(
            "{what}, so that file is now {}. Read it and take the ending off, or abort.",
            code_span(&text::path(&aside))
        ),
        Err(_) => format!("{what}. Read {} first.", code_span(&text::path(file))),
    }
}

fn is_exec(line: &str) -> bool {
    matches!(line.split_whitespace().next(), Some("exec" | "x"))
}

/// For a strategy that is not its own, git runs `git-merge-NAME`, and the name can be a path.
fn is_foreign_strategy(name: &str) -> bool {
    !GITS_OWN_STRATEGIES.contains(&name.trim())
}

fn sets_foreign_strategy(line: &str) -> bool {
    let line = line.to_lowercase();
    let mut values = line.split("strategy").skip(1);
    values.any(|rest| rest.trim_start().strip_prefix('=').is_some_and(is_foreign_strategy))
}
