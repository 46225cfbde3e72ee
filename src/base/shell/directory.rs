//! Follows `cd` through a list. Any `cd` may fail, so a stage can have several directories.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::tokens::Separator;
use super::{Stage, Unsupported};

const UNCERTAIN: Unsupported = Unsupported("a change of directory that cannot be followed");
pub const MAX_DIRECTORIES: usize = 4;
/// The length is limited because every stage carries a copy of its directory.
const MAX_DIRECTORY_BYTES: usize = 1024;

/// Builtins that can change the directory, or give later words another meaning.
const UNTRACKABLE: &[&str] = &[
    "pushd",
    "popd",
    "chdir",
    "eval",
    "builtin",
    "trap",
    "alias",
    "enable",
    "mapfile",
    "readarray",
];
/// Builtins that can change how a later `cd` finds its target, through `CDPATH` or an option.
const AFFECTING_CD: &[&str] =
    &["export", "declare", "typeset", "readonly", "read", "shopt", "source", "."];

/// `None` is the directory in which the command starts.
type Directories = BTreeSet<Option<PathBuf>>;

pub fn resolve(separated: Vec<(Stage, Separator)>) -> Result<Vec<Stage>, Unsupported> {
    let has_background = separated.iter().any(|(_, separator)| *separator == Separator::Background);
    let count = separated.len();
    let mut stages = Vec::new();
    // The directories that the shell can be in if the last pipeline succeeded, and if it failed.
    let (mut succeeded, mut failed) = (Directories::from([None]), Directories::new());
    let mut current = Directories::new();
    let (mut cd_is_plain, mut has_sourced) = (true, false);
    let mut before = Separator::Sequence;
    for (index, (stage, after)) in separated.into_iter().enumerate() {
        match before {
            Separator::Pipe => {}
            Separator::And => current = std::mem::take(&mut succeeded),
            Separator::Or => current = std::mem::take(&mut failed),
            Separator::Sequence | Separator::Background => {
                current = std::mem::take(&mut succeeded);
                current.append(&mut failed);
            }
        }
        let name = stage.words.first().map_or("", String::as_str);
        let is_last = index + 1 == count;
        let mut files = stage.writes.iter().chain(&stage.reads);
        if current.len() > MAX_DIRECTORIES
            || !is_last && is_untrackable(&stage.words)
            || has_sourced && files.any(|path| path.is_relative())
        {
            return Err(UNCERTAIN);
        }
        if name == "cd" && !is_last {
            if !cd_is_plain
                || has_background
                || before == Separator::Pipe
                || after == Separator::Pipe
            {
                return Err(UNCERTAIN);
            }
            for directory in &current {
                succeeded.insert(Some(enter(directory.as_deref(), &stage)?));
            }
        } else {
            cd_is_plain &= !name.is_empty() && !AFFECTING_CD.contains(&name);
            has_sourced |= matches!(name, "source" | ".");
            succeeded.extend(current.iter().cloned());
            stages.extend(
                current.iter().cloned().map(|directory| Stage { directory, ..stage.clone() }),
            );
        }
        failed.extend(current.iter().cloned());
        before = after;
    }
    Ok(stages)
}

pub fn is_untrackable(words: &[String]) -> bool {
    match words {
        [name, option, ..] if name == "command" => option != "-v" && option != "-V",
        [name, option, ..] if name == "printf" => option.starts_with("-v"),
        [name, ..] => UNTRACKABLE.contains(&name.as_str()),
        [] => false,
    }
}

pub fn enter(from: Option<&Path>, cd: &Stage) -> Result<PathBuf, Unsupported> {
    let [_, target] = &cd.argv[..] else { return Err(UNCERTAIN) };
    let directory = from.unwrap_or(Path::new("")).join(&target.text);
    // After a symbolic link, `..` means one thing to `cd` and another to the kernel.
    let steps_back = directory
        .components()
        .skip_while(|part| !matches!(part, Component::Normal(_)))
        .any(|part| part == Component::ParentDir);
    let is_certain = target.is_literal()
        && target.text.starts_with(|first| first != '-' && first != '+')
        && !steps_back
        && directory.as_os_str().len() <= MAX_DIRECTORY_BYTES
        && cd.assignments.is_empty()
        && cd.writes.is_empty()
        && cd.inputs.is_empty();
    if is_certain { Ok(directory) } else { Err(UNCERTAIN) }
}
