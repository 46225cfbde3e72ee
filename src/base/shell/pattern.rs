//! Grant patterns: canonical shell text, in which a final bare `*` means any arguments.

use std::ops::RangeInclusive;

use super::runners::{self, Tool};
use super::stages::KEYWORDS;
use super::word::{Word, is_name, quote, single_quote};
use super::{Input, Split, Stage, programs, split};

const MAX_PREFIX_WORDS: usize = 5;

/// The patterns that end in `*` and cover a stage.
struct Wide<'a> {
    /// The variables that matter, each followed by a space. They must match exactly.
    variables: String,
    /// The command without its wrappers.
    argv: &'a [Word],
    /// How many leading words a `*` may follow.
    widths: RangeInclusive<usize>,
    offered: Option<usize>,
}

impl Wide<'_> {
    fn pattern(&self, width: usize) -> String {
        format!("{}{} *", self.variables, canonical(&self.argv[..width]))
    }
}

impl Stage {
    /// Every pattern that covers this stage: the exact one, then ever wider ones. No pattern covers
    /// `directory` or `writes`, which the gate judges separately.
    pub fn covering_patterns(&self) -> Vec<String> {
        let mut patterns = Vec::from_iter((!self.is_expanded).then(|| self.exact_pattern()));
        if let Some(wide) = self.wide() {
            patterns.extend(wide.widths.clone().rev().map(|width| wide.pattern(width)));
        }
        patterns
    }

    /// The pattern that an "always" answer stores. It is one of the covering patterns.
    pub fn always_pattern(&self) -> Option<String> {
        let wide = self.wide().and_then(|wide| Some(wide.pattern(wide.offered?)));
        wide.or_else(|| (!self.is_expanded).then(|| self.exact_pattern()))
    }

    /// Whether "always" would cover the stage with other arguments too.
    pub(super) fn is_widely_granted(&self) -> bool {
        self.wide().is_some_and(|wide| wide.offered.is_some()) || self.changed_paths().is_some()
    }

    pub(super) fn has_harmless_assignments(&self) -> bool {
        self.assignments.iter().all(|assignment| programs::is_harmless_assignment(assignment))
    }

    /// `None` if only an exact pattern is safe.
    fn wide(&self) -> Option<Wide<'_>> {
        let (of_env, argv) = runners::unwrapped(&self.argv);
        let assignments = self.assignments.iter().map(String::as_str).chain(of_env);
        let variables = assignments.filter(|it| !programs::is_harmless_assignment(it)).map(|it| {
            let (name, value) = it.split_once('=').filter(|(name, _)| is_name(name))?;
            Some(format!("{name}={} ", quote(value)))
        });
        let variables = variables.collect::<Option<String>>()?;
        let (start, offered) = match runners::tool(argv)? {
            Tool::Script(at) if programs::has_inline_script(&argv[at..]) => return None,
            Tool::Script(at) => (at, Some(1)),
            Tool::Program(at) => {
                let tool = &argv[at..];
                if programs::is_launcher(tool)
                    || programs::last_hazard(tool).is_some()
                    || !programs::is_known(&tool[0].text) && programs::has_inline_script(tool)
                {
                    return None;
                }
                (at, programs::offered_width(tool))
            }
        };
        let literal = argv[start..].iter().take(MAX_PREFIX_WORDS).take_while(|it| it.is_literal());
        let widths = start + 1..=start + literal.count();
        let offered = offered.map(|width| start + width).filter(|width| widths.contains(width));
        Some(Wide { variables, argv, widths, offered })
    }

    fn exact_pattern(&self) -> String {
        let assignments = self.assignments.iter().filter_map(|text| text.split_once('='));
        let mut parts: Vec<String> =
            assignments.map(|(name, value)| format!("{name}={}", quote(value))).collect();
        // A bare redirection does what `:` does with it.
        parts.extend(match (&self.argv[..], &parts[..]) {
            ([], []) => Some(quote(":")),
            ([], _) => None,
            (words, _) => Some(canonical(words)),
        });
        parts.extend(self.inputs.iter().map(|input| match input {
            Input::File(path) => format!("< {}", quote(path)),
            Input::Text(text) => format!("<<< {}", quote(text)),
        }));
        parts.join(" ")
    }
}

pub(super) fn canonical(words: &[Word]) -> String {
    let words = words.iter().enumerate().map(|(index, word)| {
        let text = word.text.as_str();
        // Left bare, such a command name would read as an assignment or a keyword.
        if index == 0 && (text.contains('=') || KEYWORDS.contains(&text)) {
            single_quote(text)
        } else {
            word.canonical()
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

/// The canonical pattern for a grant that a user typed, or why it could never match.
pub fn grant_pattern(text: &str) -> Result<String, String> {
    let stages = match split(text.trim_ascii()) {
        Split::Stages(stages) => stages,
        Split::Opaque { why, .. } | Split::Unparsable { why } => {
            return Err(format!("no grant can match this command: {why}"));
        }
    };
    let Ok([mut stage @ Stage { directory: None, .. }]) = <[Stage; 1]>::try_from(stages) else {
        return Err("a grant covers one stage; add one for each, without `cd`".into());
    };
    if !stage.writes.is_empty() {
        return Err(
            "a redirection to a file is a write, which has its own grant; leave it out".into()
        );
    }
    if stage.argv.pop_if(|word| word.bare() == Some("*")).is_none() {
        return Ok(stage.exact_pattern());
    }
    if !stage.inputs.is_empty() {
        return Err("a grant that ends in `*` takes no redirections".into());
    }
    match stage.wide() {
        None => {
            Err("this command can run others, so only an exact grant covers it; drop the `*`"
                .into())
        }
        Some(wide) if wide.widths.contains(&wide.argv.len()) => Ok(wide.pattern(wide.argv.len())),
        _ => Err(format!("`*` can follow at most {MAX_PREFIX_WORDS} words, with no glob or `~`")),
    }
}
