//! Is this path visible, read-only or hidden, and by which rule? No I/O happens here.

pub mod by_name;
mod ordinary;
pub mod patterns;
pub mod protected;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use patterns::{Matched, Patterns};
use serde::Serialize;

use super::fork_tree::ForkTree;
use crate::base::config::PathRules;
use crate::base::error::Result;
use crate::base::text;
use crate::secrets::names::{self, Named};

/// Deeper folders are hidden, because walks recurse and the work for a path grows with its depth.
const MAX_DEPTH: usize = 128;

/// Ordered from the laxest to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    Visible,
    ReadOnly,
    Hidden,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Verdict {
    pub access: Access,
    pub rule: Why,
}

/// The rule behind a verdict, in words for the user. It is cheap to clone.
#[derive(Debug, Clone, PartialEq)]
pub enum Why {
    /// The box gets a copy of such a file, without its tokens.
    HoldsToken,
    Text(Arc<str>),
}

/// What the survey found out about one path, which its name alone does not tell.
#[derive(Debug, Clone)]
pub enum Fact {
    /// Hidden, and no setting reveals it.
    Secret(Why),
    Hidden(Why),
    ReadOnly(Why),
    /// Source code or a translation that git tracks. Only a built-in name would have hidden it.
    TrackedSource,
}

#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub root: PathBuf,
    /// The root is a git directory that belongs to a work tree elsewhere.
    pub is_git_storage: bool,
    pub git_directories: HashSet<PathBuf>,
    pub facts: HashMap<PathBuf, Fact>,
    /// The ignore files, by the directory that holds them, which may be above the root.
    pub ignore_files: HashMap<PathBuf, Vec<Arc<Patterns>>>,
    /// Where boxes write outside their trees, under no rules.
    pub box_storage: Vec<PathBuf>,
    /// The hidden files in whose place the survey found something that the box may read.
    pub with_copies: HashSet<PathBuf>,
    /// Set if the root is a fork's copy, in which no rule applies.
    pub fork: Option<Arc<ForkTree>>,
    /// Each is a file's absolute path, a colon, and the name of a value that the user has revealed.
    revealed_values: HashSet<PathBuf>,
    pub(super) settings: Vec<SettingsPatterns>,
}

#[derive(Debug, Clone)]
pub(super) struct SettingsPatterns {
    pub hide: Patterns,
    pub reveal: Patterns,
    pub reveal_blobs: Patterns,
    pub protect: Patterns,
    pub unprotect: Patterns,
}

/// The rules that have matched a path or a directory above it. `Rules::step` derives an entry's
/// lineage from its parent's, so a walk matches each name only once.
#[derive(Debug, Clone, Default)]
pub struct Lineage {
    secret: Option<Why>,
    hiding: Vec<SettingMatch>,
    ignored: Option<Why>,
    /// Hidden by a fact, or as one of git's files.
    hidden: Option<Why>,
    /// Hidden by a name on the built-in list.
    named: Option<Why>,
    /// This very directory has a name that hides it, but that a virtual environment may have too.
    may_be_venv: bool,
    /// Hidden only because a directory has a name such as `credentials` or `secrets`.
    ambiguous: Option<Why>,
    public: Option<Why>,
    protecting: Vec<SettingMatch>,
    protected: Option<Why>,
    ignore_files: Vec<Arc<Patterns>>,
    depth: usize,
    pub in_dependencies: bool,
    /// Below `.git`, where branch names such as `secrets` are no secrets.
    pub in_git_storage: bool,
    pub is_git_directory: bool,
}

/// The deepest pattern of one settings file that matches a path.
#[derive(Debug, Clone)]
struct SettingMatch {
    file: usize,
    /// True for `hide` and `protect`, false for `reveal` and `unprotect`.
    narrows: bool,
    /// The pattern starts with `.git`, so the user meant it for a repository.
    names_git: bool,
    why: Why,
}

impl Rules {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), ..Self::default() }
    }

    /// Anchored patterns start at `base`.
    pub fn add_settings(&mut self, base: &Path, rules: &PathRules) -> Result<()> {
        let compile = |patterns: &[String], key: &str| {
            let origin = format!("workspace.{key} in {}", text::path(&rules.file));
            Patterns::compile(base, patterns.iter().map(|it| (it.as_str(), origin.clone())))
        };
        self.revealed_values.extend(rules.reveal_values.iter().map(|value| base.join(value)));
        self.settings.push(SettingsPatterns {
            hide: compile(&rules.hide, "hide")?,
            reveal: compile(&rules.reveal, "reveal")?,
            reveal_blobs: compile(&rules.reveal_blobs, "reveal")?,
            protect: compile(&rules.protect, "protect")?,
            unprotect: compile(&rules.unprotect, "unprotect")?,
        });
        Ok(())
    }

    /// Feeds `hasher` the user's own rules on what is hidden.
    pub fn hash_hiding(&self, hasher: &mut impl Hasher) {
        let files: BTreeMap<_, _> = self.ignore_files.iter().collect();
        let settings = self.settings.iter().flat_map(|it| [&it.hide, &it.reveal]);
        for patterns in files.into_values().flatten().map(|it| &**it).chain(settings) {
            if !patterns.lines.is_empty() {
                (&patterns.base, &patterns.lines).hash(hasher);
            }
        }
    }

    /// Hides what the patterns match below `directory`. Returns whether they are new.
    pub fn add_ignored(&mut self, directory: &Path, patterns: Arc<Patterns>) -> bool {
        let known = self.ignore_files.entry(directory.to_owned()).or_default();
        let is_new = !known.contains(&patterns);
        if is_new {
            known.push(patterns);
        }
        is_new
    }

    /// Whether the box may read git's version of this hidden file. As with `reveal`, a `hide` in
    /// any settings file wins.
    pub fn reveals_blob(&self, file: &Path) -> bool {
        let names_it = |it: &SettingsPatterns| why(it.reveal_blobs.matched(file, false)).is_some();
        self.settings.iter().any(names_it) && {
            let lineage = self.lineage(file, false);
            !lineage.is_secret() && lineage.hiding.iter().all(|choice| !choice.narrows)
        }
    }

    pub fn reveals_value(&self, file: &Path, name: &str) -> bool {
        let mut value = file.as_os_str().to_owned();
        value.extend([":".as_ref(), name.as_ref()] as [&std::ffi::OsStr; 2]);
        self.revealed_values.iter().any(|revealed| revealed.as_os_str() == value)
    }

    /// `path` is absolute, free of links, and at or below the root.
    pub fn decide(&self, path: &Path, is_directory: bool) -> Verdict {
        self.lineage(path, is_directory).verdict()
    }

    pub fn lineage(&self, path: &Path, is_directory: bool) -> Lineage {
        let (mut lineage, mut walked) = (self.root_lineage(), self.root.clone());
        for component in path.strip_prefix(&self.root).unwrap_or(path) {
            self.enter(&mut lineage, &walked);
            walked.push(component);
            lineage = self.step(&lineage, &walked, is_directory || walked != path);
        }
        lineage
    }

    /// The lineage that a directory's entries inherit.
    pub fn entered(&self, directory: &Path) -> Lineage {
        let mut lineage = self.lineage(directory, true);
        self.enter(&mut lineage, directory);
        lineage
    }

    pub fn root_lineage(&self) -> Lineage {
        let above =
            self.root.ancestors().skip(1).filter_map(|directory| self.ignore_files.get(directory));
        let ignore_files = above.flatten().cloned().collect();
        // The view looks for no secret among dependencies, and a fork has none either.
        let (in_git_storage, in_dependencies) = (self.is_git_storage, self.fork.is_some());
        Lineage { ignore_files, in_git_storage, in_dependencies, ..Lineage::default() }
    }

    /// Turns a directory's own lineage into the one that its entries inherit.
    pub fn enter(&self, lineage: &mut Lineage, directory: &Path) {
        if self.fork.is_some() {
            return;
        }
        if let Some(files) = self.ignore_files.get(directory) {
            lineage.ignore_files.extend_from_slice(files);
        }
        lineage.is_git_directory =
            directory.ends_with(".git") || self.git_directories.contains(directory);
        lineage.in_git_storage |= directory.ends_with(".git");
    }

    /// Whether one of the user's own rules could match something below this lineage.
    pub fn has_own_rules(&self, lineage: &Lineage) -> bool {
        !lineage.ignore_files.is_empty()
            || self.settings.iter().any(|file| !file.hide.is_empty() || !file.protect.is_empty())
    }

    /// Whether one of the user's own patterns names a path that passes through `path`.
    pub fn has_rules_below(&self, parent: &Lineage, path: &Path) -> bool {
        let settings = self.settings.iter().flat_map(|file| [&file.hide, &file.protect]);
        let mut own = parent.ignore_files.iter().map(|patterns| &**patterns).chain(settings);
        own.any(|patterns| patterns.leads_through(path))
    }

    /// The lineage of an entry. `parent` is its directory's, after `enter`.
    pub fn step(&self, parent: &Lineage, path: &Path, is_directory: bool) -> Lineage {
        if self.fork.is_some() {
            return parent.clone();
        }
        let depth = parent.depth + 1;
        let mut lineage =
            Lineage { is_git_directory: false, may_be_venv: false, depth, ..parent.clone() };
        if is_directory && depth > MAX_DEPTH {
            lineage.secret = Some("built in: a folder more than 128 levels deep".into());
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if parent.may_be_venv && names::VENV_PARTS.split_whitespace().any(|part| part == name) {
            lineage.named = None;
            lineage.public = Some("built in: a part of a virtual environment".into());
        }
        if parent.is_git_directory {
            lineage.apply_git_defaults(&name.to_lowercase());
        }
        if name == ".git" && !is_directory {
            lineage.protected =
                Some("built in: a .git file says where git finds hooks and config".into());
        }
        // A user's pattern such as `logs/` or `config` is meant for the project, not for `.git`.
        let is_in_git = parent.in_git_storage || name == ".git";
        if !is_in_git {
            lineage.apply_defaults(&name, path, is_directory);
            let hit = |file: &Arc<Patterns>| why(file.matched_or_backup(path, is_directory));
            lineage.ignored =
                lineage.ignored.take().or_else(|| parent.ignore_files.iter().find_map(hit));
        }
        for (file, patterns) in self.settings.iter().enumerate() {
            let applies = |matched: Matched| match &matched {
                Matched::Yes { pattern, .. } if is_in_git && !pattern.contains(".git") => {
                    Matched::No
                }
                _ => matched,
            };
            let hide = patterns.hide.matched_or_backup(path, is_directory);
            let reveal = patterns.reveal.matched(path, is_directory);
            record_match(&mut lineage.hiding, file, applies(hide), applies(reveal));
            let protect = patterns.protect.matched(path, is_directory);
            let unprotect = patterns.unprotect.matched(path, is_directory);
            record_match(&mut lineage.protecting, file, applies(protect), applies(unprotect));
        }
        if name == ".git" {
            // Revealing or unprotecting a folder does not open the hooks of a repository inside it.
            lineage.protecting.retain(|choice| choice.narrows || choice.names_git);
            lineage.hiding.retain(|choice| choice.narrows || choice.names_git);
        }
        match self.facts.get(path) {
            Some(Fact::Secret(why)) => lineage.secret = Some(why.clone()),
            Some(Fact::Hidden(why)) => lineage.hidden = Some(why.clone()),
            Some(Fact::ReadOnly(why)) => lineage.protected = Some(why.clone()),
            Some(Fact::TrackedSource) => {
                (lineage.ambiguous, lineage.named) = (None, None);
                lineage.public = Some("built in: tracked source code, or a translation".into());
            }
            None => {}
        }
        lineage
    }
}

impl Lineage {
    fn apply_git_defaults(&mut self, name: &str) {
        if protected::PROTECTED_IN_GIT.contains(&name) {
            self.protected = Some(format!("built in: git obeys `{name}` on the host").into());
        }
        if names::is_hidden_in_git(name) {
            self.hidden = Some(format!("built in: `{name}` in a git directory").into());
        }
    }

    fn apply_defaults(&mut self, name: &str, path: &Path, is_directory: bool) {
        if self.in_dependencies || !is_directory && ordinary::is_ordinary_name(name.as_bytes()) {
            return;
        }
        if is_directory && names::DEPENDENCY_TREES.contains(&name) {
            self.in_dependencies = true;
            self.public = Some(format!("built in: installed dependencies in `{name}`").into());
        }
        // Claude keeps whole checkouts here, beside the settings that it obeys.
        if name == "worktrees" && path.ends_with(".claude/worktrees") {
            self.protected = None;
        }
        let built_in = |pattern| Some(Why::from(format!("`{pattern}`, built in")));
        if let Some(pattern) = protected::protected_path(path) {
            self.protected = built_in(pattern);
        }
        match names::judge(name) {
            Some(Named::Hidden(pattern))
                if is_directory && names::AMBIGUOUS_DIRECTORIES.contains(&pattern) =>
            {
                self.ambiguous = built_in(pattern);
            }
            Some(Named::Hidden(pattern)) => {
                self.may_be_venv = is_directory
                    && self.named.is_none()
                    && names::VENV_NAMES.split_whitespace().any(|it| it == pattern);
                self.named = built_in(pattern);
            }
            Some(Named::Public(pattern)) => self.public = built_in(pattern),
            None if let Some(it) = protected::protected_name(name) => self.protected = built_in(it),
            None => {}
        }
    }

    fn decision(&self) -> (Access, Option<&Why>) {
        fn chosen(choices: &[SettingMatch], narrows: bool) -> Option<&Why> {
            choices.iter().find(|choice| choice.narrows == narrows).map(|choice| &choice.why)
        }
        let (revealed, unprotected) =
            (chosen(&self.hiding, false), chosen(&self.protecting, false));
        let by_default = [&self.ignored, &self.hidden, &self.named, &self.ambiguous];
        let by_default = by_default.into_iter().find_map(Option::as_ref);
        let hidden = self
            .secret
            .as_ref()
            .or(chosen(&self.hiding, true))
            .or(by_default.filter(|_| revealed.is_none()));
        let protected = chosen(&self.protecting, true)
            .or(self.protected.as_ref().filter(|_| unprotected.is_none()));
        match (hidden, protected) {
            (Some(why), _) => (Access::Hidden, Some(why)),
            (None, Some(why)) => (Access::ReadOnly, Some(why)),
            (None, None) => (Access::Visible, revealed.or(unprotected).or(self.public.as_ref())),
        }
    }

    pub fn access(&self) -> Access {
        self.decision().0
    }

    pub fn verdict(&self) -> Verdict {
        let (access, why) = self.decision();
        Verdict { access, rule: why.cloned().unwrap_or_else(|| "no rule matches".into()) }
    }

    pub fn is_revealed(&self) -> bool {
        self.hiding.iter().any(|choice| !choice.narrows)
    }

    pub fn is_unprotected(&self) -> bool {
        self.protecting.iter().any(|choice| !choice.narrows)
    }

    /// Whether the path is hidden so that no setting reveals it, or anything below it.
    pub fn is_secret(&self) -> bool {
        self.secret.is_some()
    }

    /// Whether a rule that holds below `other` is lifted or out of reach below this one.
    pub fn is_laxer_than(&self, other: &Self) -> bool {
        self.is_revealed() && !other.is_revealed()
            || self.is_unprotected() && !other.is_unprotected()
            || other.ignore_files.iter().any(|file| !self.ignore_files.contains(file))
    }

    /// Whether the path would be read-only if nothing hid it. No box may create such a path.
    pub fn is_protected(&self) -> bool {
        let protecting = self.protecting.iter().any(|choice| choice.narrows);
        self.is_secret() || protecting || self.protected.is_some() && !self.is_unprotected()
    }

    /// Whether built-in names alone hide the path. What the file holds then decides what the box gets.
    pub fn is_only_named(&self) -> bool {
        self.access() == Access::Hidden && self.hidden.is_none() && !self.is_hidden_whole()
    }

    /// Whether only an ambiguous folder name hides the path, so that tracked source code is
    /// visible.
    pub fn is_only_ambiguous(&self) -> bool {
        self.is_only_named() && self.named.is_none()
    }

    /// Whether the path is hidden only because the file holds a token.
    pub fn is_only_for_token(&self) -> bool {
        self.hidden == Some(Why::HoldsToken) && !self.is_hidden_whole()
    }

    /// Whether one of the user's own rules hides the path, or boxgate's own files lie there.
    pub fn is_hidden_whole(&self) -> bool {
        self.is_secret() || self.ignored.is_some() || self.hiding.iter().any(|it| it.narrows)
    }

    /// Whether a token in this file would be a reason to hide it.
    pub fn needs_token_search(&self) -> bool {
        self.access() != Access::Hidden && !self.is_revealed() && !self.in_dependencies
    }
}

/// Records what one settings file says about a path, replacing what it said about the parent. If
/// both kinds of pattern match, the widening one wins only if it has no wildcard.
fn record_match(
    choices: &mut Vec<SettingMatch>,
    file: usize,
    narrowing: Matched,
    widening: Matched,
) {
    let is_exact =
        matches!(&widening, Matched::Yes { pattern, .. } if !pattern.contains(['*', '?', '[']));
    if matches!(widening, Matched::Cancelled) {
        choices.retain(|choice| choice.file != file || choice.narrows);
    }
    let narrows = matches!(narrowing, Matched::Yes { .. }) && !is_exact;
    let winner = if narrows { narrowing } else { widening };
    let names_git = matches!(&winner, Matched::Yes { pattern, .. } if pattern.starts_with(".git"));
    let Some(why) = why(winner) else { return };
    choices.retain(|choice| choice.file != file);
    choices.push(SettingMatch { file, narrows, names_git, why });
}

fn why(matched: Matched) -> Option<Why> {
    let Matched::Yes { pattern, origin } = matched else { return None };
    Some(format!("`{}`, {origin}", text::one_line(&pattern)).into())
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Visible => "visible",
            Self::ReadOnly => "read-only",
            Self::Hidden => "hidden",
        })
    }
}

impl<T: Into<Arc<str>>> From<T> for Why {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

impl Deref for Why {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::HoldsToken => "built in: a settings file with a token in it",
            Self::Text(text) => text,
        }
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}
