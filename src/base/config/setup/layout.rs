//! The keys of `agents.toml`.
//!
//! A *setting's path* is its keys joined by `/`, with no list indices. In a pattern for such a path,
//! or for a variable's name, `*` is any text.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

pub static LAYOUTS: LazyLock<BTreeMap<String, Layout>> =
    LazyLock::new(|| toml::from_str(include_str!("agents.toml")).expect("the layouts are valid"));

/// Whose way of writing rules, modes, providers and MCP servers a file follows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    #[default]
    Claude,
    Codex,
    Gemini,
    Opencode,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Layout {
    pub dialect: Dialect,
    /// Paths below the home, and where each is on the host while a variable is set.
    moved: BTreeMap<PathBuf, String>,
    /// The user's and the machine's settings files. Later ones outrank earlier ones.
    pub(super) files: Vec<FilePlace>,
    /// The box's file with the user's rules. It is a real file, since the agent skips a link there.
    pub rule_file: Option<PathBuf>,
    /// A repository's files with permission rules.
    pub(super) project_files: Vec<String>,
    /// The setting that holds variables.
    pub variables_at: Option<String>,
    /// A dotenv file whose variables count where boxgate's environment lacks them.
    pub(super) variables_file: Option<String>,
    /// The variables of boxgate's environment that configure the agent.
    pub variables: Vec<String>,
    /// Variables that boxgate acts on itself, or that mean nothing in a box.
    pub host_variables: Vec<String>,
    /// Settings of the same kinds.
    pub host_only: Vec<String>,
    /// Settings that stay outside and are missed, each with its reason or remedy.
    pub cannot_come: BTreeMap<String, String>,
    /// Settings that hold commands, patterns or prose. Only a token in them counts as a secret.
    pub plain: Vec<String>,
    /// Settings whose scripts and documents come along.
    pub names_files: Vec<String>,
    /// Settings whose whole value is a folder that comes along.
    pub names_folders: Vec<String>,
    /// Folders of scripts, below the home. Each comes along unless a file in it holds a token.
    pub scripts: Vec<PathBuf>,
    /// Instruction files that hold for the whole machine.
    pub machine_files: Vec<PathBuf>,
    /// Whether `@path` in an instruction file imports another file.
    pub has_imports: bool,
    /// Instruction files that the agent also reads in the folders above the project.
    pub in_parents: Vec<String>,
    /// The folder below the home in which the agent keeps notes. `{project}` is the project's path,
    /// with a dash for each character that is no letter or digit.
    pub memory: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FilePlace {
    /// It starts with `~`, `/` or a variable, and its last part may have a `*`.
    pub at: String,
    /// Where the box gets it, if not at the same place.
    pub to: Option<PathBuf>,
    /// The box gets no copy.
    #[serde(default)]
    pub rules_only: bool,
}

impl Layout {
    /// Where the host has what a box has at this path below its home.
    pub fn on_host(&self, home: &Path, path: &Path) -> PathBuf {
        let moved = self.moved.iter().find_map(|(usual, place)| {
            let rest = path.strip_prefix(usual).ok()?;
            Some(by_variable(place)?.join(rest).components().collect())
        });
        moved.unwrap_or_else(|| home.join(path))
    }

    /// The reverse of `on_host`. `None` for a path that has no place in a box's home.
    pub fn below_home(&self, home: &Path, path: &Path) -> Option<PathBuf> {
        let moved = self.moved.iter().find_map(|(usual, place)| {
            Some(usual.join(path.strip_prefix(by_variable(place)?).ok()?))
        });
        moved.or_else(|| Some(path.strip_prefix(home).ok()?.into()))
    }

    /// Where a box gets the copies.
    pub fn targets(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().map(|place| place.to.clone().unwrap_or(place.at.clone().into()))
    }

    pub(super) fn locate(&self, home: &Path, place: &str) -> Option<PathBuf> {
        match place.strip_prefix("~/") {
            Some(rest) => Some(self.on_host(home, rest.as_ref())),
            None if place.starts_with('$') => by_variable(place),
            None => Some(place.into()),
        }
    }
}

/// Expands `$NAME/rest`. `None` unless the variable holds an absolute path.
fn by_variable(place: &str) -> Option<PathBuf> {
    let (name, rest) = place.split_once('/').unwrap_or((place, ""));
    let start = PathBuf::from(std::env::var_os(name.strip_prefix('$')?)?);
    start.is_absolute().then(|| start.join(rest).components().collect())
}

/// Whether `text` fits a pattern in which `*` is any text.
pub fn fits(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    let after_all = |inner| {
        middle.split('*').try_fold(inner, |left: &str, part| Some(left.split_once(part)?.1))
    };
    inner.and_then(after_all).is_some()
}

pub fn fits_any(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| fits(pattern, text))
}
