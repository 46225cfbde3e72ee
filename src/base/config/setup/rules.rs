//! An agent's own permission rules, in one form that the gate can ask.

use std::path::{Path, PathBuf};

use ignore::gitignore::GitignoreBuilder;
use regex_lite::Regex;

use super::fits;
use crate::base::shell::{Rule, Stage};

/// From the loosest to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

/// What a rule is asked about.
#[derive(Clone, Copy)]
pub enum Act<'a> {
    Run(&'a Stage),
    /// A command whose words are known only once it runs.
    RunUnknown,
    Read(&'a Path),
    Edit(&'a Path),
    /// An MCP server's tool is `SERVER/TOOL`.
    Tool(&'a str),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    /// `*` is any text. A final ` *` also stands for no arguments.
    Command(String),
    /// It must match from the command's start.
    CommandRegex(String),
    Read(Paths),
    Edit(Paths),
    Tool(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Paths {
    All,
    /// A line of a `.gitignore` in this folder.
    Ignored(PathBuf, String),
    /// `*` is any text, in the whole path or in its part below this folder.
    Fitting(PathBuf, String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct AgentRule {
    pub effect: Effect,
    pub target: Target,
    /// As the user wrote it.
    pub written: String,
}

/// The rules of one file. The first that matches decides for the file.
#[derive(Debug, Clone, PartialEq)]
pub struct RuleFile {
    pub path: PathBuf,
    pub rules: Vec<AgentRule>,
    /// Without this, an allow rule only makes an exception to the file's other rules.
    pub may_allow: bool,
}

/// The strictest of the files' decisions, with its rule and its file.
pub fn ruling<'a>(files: &'a [RuleFile], act: Act) -> Option<(&'a AgentRule, &'a Path)> {
    let of_file = |file: &'a RuleFile| {
        let rule = file.rules.iter().find(|rule| rule.matches(act))?;
        let counts = match rule.effect {
            Effect::Allow => file.may_allow && rule.is_safe_for(act),
            // To ask about everything is what boxgate does anyway, until the user says otherwise.
            Effect::Ask => !rule.is_for_all(),
            Effect::Deny => true,
        };
        counts.then_some((rule, file.path.as_path()))
    };
    files.iter().filter_map(of_file).max_by_key(|(rule, _)| rule.effect)
}

impl AgentRule {
    fn matches(&self, act: Act) -> bool {
        match (&self.target, act) {
            (Target::Command(pattern), Act::Run(stage)) => {
                let prefix = pattern.strip_suffix(" *");
                let is_hidden_in_it = || {
                    let rule = pattern.strip_suffix('*').and_then(|it| it.parse::<Rule>().ok());
                    rule.is_some_and(|rule| stage.is_denied_by(&rule))
                };
                self.spellings(stage)
                    .any(|it| fits(pattern, &it) || prefix.is_some_and(|p| fits(p, &it)))
                    || self.effect != Effect::Allow && is_hidden_in_it()
            }
            (Target::Command(_), Act::RunUnknown) => self.is_for_all(),
            (Target::CommandRegex(pattern), Act::Run(stage)) => {
                // Gemini matches against the command inside its JSON string, up to the closing quote.
                let regex = Regex::new(&format!("^\"(?:{pattern})"));
                let mut quoted = self.spellings(stage).map(|it| serde_json::json!(it).to_string());
                regex.is_ok_and(|regex| quoted.any(|it| regex.is_match(&it)))
            }
            (Target::Read(paths), Act::Read(path)) | (Target::Edit(paths), Act::Edit(path)) => {
                paths.hold(path)
            }
            (Target::Tool(pattern), Act::Tool(name)) => {
                fits(pattern, name) || fits(pattern, &name.replace('/', "_"))
            }
            _ => false,
        }
    }

    /// The command as it was written, and without its quotes and extra spaces. A rule that restricts
    /// also sees it without its variables, wrappers and redirections.
    fn spellings(&self, stage: &Stage) -> impl Iterator<Item = String> {
        let plain = shlex::split(&stage.source).map(|words| words.join(" "));
        let bare = (self.effect != Effect::Allow).then(|| stage.bare_words());
        [stage.source.trim().to_owned()].into_iter().chain(plain).chain(bare)
    }

    /// Whether an expansion could turn the stage into a command that this rule restricts.
    pub fn may_restrict(&self, stage: &Stage) -> bool {
        let (Target::Command(pattern) | Target::CommandRegex(pattern)) = &self.target else {
            return false;
        };
        let program = pattern.split([' ', '*', '\\']).next().and_then(|it| it.parse().ok());
        self.effect != Effect::Allow && program.is_some_and(|program| stage.may_become(&program))
    }

    /// As with boxgate's own rules, a wildcard covers no option that makes a tool run something else.
    fn is_safe_for(&self, act: Act) -> bool {
        let (Target::Command(pattern), Act::Run(stage)) = (&self.target, act) else { return true };
        let Some((before, _)) = pattern.split_once('*') else { return true };
        let leading = before.rsplit_once(' ').and_then(|(words, _)| words.parse::<Rule>().ok());
        leading.is_none_or(|rule| stage.is_allowed_by(&rule))
    }

    fn is_for_all(&self) -> bool {
        match &self.target {
            Target::Command(pattern) | Target::Tool(pattern) => pattern == "*",
            Target::Read(paths) | Target::Edit(paths) => *paths == Paths::All,
            Target::CommandRegex(_) => false,
        }
    }
}

impl Paths {
    fn hold(&self, path: &Path) -> bool {
        match self {
            Self::All => true,
            Self::Ignored(folder, line) => path.strip_prefix(folder).is_ok_and(|below| {
                let mut builder = GitignoreBuilder::new("");
                let lines = builder.add_line(None, line).and_then(|builder| builder.build());
                lines.is_ok_and(|it| it.matched_path_or_any_parents(below, false).is_ignore())
            }),
            Self::Fitting(folder, pattern) => [path, path.strip_prefix(folder).unwrap_or(path)]
                .iter()
                .any(|path| fits(pattern, &path.to_string_lossy())),
        }
    }
}
