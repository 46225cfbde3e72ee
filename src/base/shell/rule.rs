//! The `allow` and `deny` rules of the settings.

use std::fmt;
use std::str::FromStr;

use super::syntax::Syntax;
use super::word::Word;
use super::{Input, Stage, pattern, programs};

/// How far a deny rule looks into `bash -c "bash -c ..."`, and at how many mentions of its program.
const MAX_SCRIPT_DEPTH: usize = 4;
const MAX_MENTIONS: usize = 16;

/// The leading words of a command; never empty. A final `*` is implied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule(Vec<Word>);

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = Word::read_all(text.trim_ascii()).unwrap_or_default();
        words.pop_if(|word| word.bare() == Some("*"));
        if words.first().is_none_or(Word::is_assignment) || !words.iter().all(Word::is_literal) {
            return Err(format!(
                "{text:?} is not a command rule: write the leading words of one command, \
                 such as \"git push\", with no operators, variables or globs"
            ));
        }
        Ok(Self(words.iter().map(|word| Word::literal(&word.text)).collect()))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&pattern::canonical(&self.0))
    }
}

impl Stage {
    /// An argument that makes a tool run something is allowed only if the rule spells it out.
    pub fn is_allowed_by(&self, Rule(rule): &Rule) -> bool {
        self.argv.len() >= rule.len()
            && rule.iter().zip(&self.argv).all(|(a, b)| a.text == b.text && b.is_literal())
            && self.has_harmless_assignments()
            && programs::last_hazard(&self.argv).is_none_or(|at| at < rule.len())
            && (programs::is_launcher(&self.argv[..rule.len()])
                || !programs::is_launcher(&self.argv))
    }

    /// Finds the denied command behind paths, assignments, options, wrappers and inline scripts.
    pub fn is_denied_by(&self, rule: &Rule) -> bool {
        rule.matches_stage(self, MAX_SCRIPT_DEPTH)
    }

    /// The stage's words without its wrappers, such as `timeout 60`, and with the program's bare name.
    pub fn bare_words(&self) -> String {
        let mut words = super::runners::unwrapped(&self.argv).1.iter().map(|word| &*word.text);
        let program = words.next().map(programs::file_name);
        program.into_iter().chain(words).collect::<Vec<_>>().join(" ")
    }

    /// Whether an expansion could turn the stage into the denied command.
    pub fn may_become(&self, Rule(rule): &Rule) -> bool {
        let program = programs::file_name(&rule[0].text);
        let is_program = |word: &String| programs::file_name(word).eq_ignore_ascii_case(program);
        self.is_expanded && self.words.iter().any(is_program)
    }
}

impl Rule {
    fn matches_stage(&self, stage: &Stage, depth: usize) -> bool {
        let holds_command =
            programs::holds_command(&stage.argv) || programs::last_hazard(&stage.argv).is_some();
        let program = programs::file_name(&self.0[0].text);
        let is_direct = (0..stage.words.len())
            .take_while(|&at| at == 0 || holds_command)
            .filter(|&at| programs::file_name(&stage.words[at]).eq_ignore_ascii_case(program))
            .take(MAX_MENTIONS)
            .any(|at| self.matches_arguments(&stage.words[at + 1..]));
        is_direct
            || holds_command
                && depth > 0
                && scripts(stage)
                    .filter_map(Syntax::parse)
                    .flat_map(|script| script.commands())
                    .any(|inner| self.matches_stage(&inner, depth - 1))
    }

    /// Only options and their values may come before the rule's subcommand, so that `git push`
    /// leaves `git stash push` alone. The rule's other words count anywhere.
    fn matches_arguments(&self, arguments: &[String]) -> bool {
        let is_option = |word: &str| word.starts_with(['-', '+']);
        self.0.iter().enumerate().skip(1).all(|(index, Word { text: wanted, .. })| {
            if is_option(wanted) {
                return has_option(arguments, wanted);
            }
            let may_precede =
                |at: usize| is_option(&arguments[at]) || at > 0 && is_option(&arguments[at - 1]);
            let found = arguments.iter().position(|argument| argument == wanted);
            found.is_some_and(|found| index > 1 || (0..found).all(may_precede))
        })
    }
}

/// `-rf` is also `-fr` and `-r -f`; `--force` is also `--force=yes`.
fn has_option(arguments: &[String], option: &str) -> bool {
    fn letters(word: &str) -> Option<&str> {
        word.strip_prefix('-').filter(|rest| rest.starts_with(char::is_alphanumeric))
    }
    let is_given = |letter| arguments.iter().filter_map(|a| letters(a)).any(|a| a.contains(letter));
    match letters(option) {
        Some(wanted) => wanted.chars().all(is_given),
        None => arguments.iter().any(|a| a == option || a.split('=').next() == Some(option)),
    }
}

/// The arguments and inputs that could be shell text.
fn scripts(stage: &Stage) -> impl Iterator<Item = &str> {
    let arguments = stage.words.iter().skip(1).map(|word| match word.split_once('=') {
        Some((option, value)) if option.starts_with("--") => value,
        _ => word,
    });
    let has_shell = stage.words.iter().any(|word| programs::is_shell(word));
    let inputs = stage.inputs.iter().filter_map(move |input| match input {
        Input::Text(text) if has_shell => Some(text.as_str()),
        _ => None,
    });
    arguments.chain(inputs).filter(|text| text.contains(|c| " \t\n;&|(`".contains(c)))
}
