//! Grant patterns: canonical shell text, in which a final bare `*` means any arguments.

use super::stages::KEYWORDS;
use super::word::{Word, quote, single_quote};
use super::{Input, Split, Stage, programs, split};

const MAX_PREFIX_WORDS: usize = 5;

impl Stage {
    /// Every pattern that covers this stage: the exact one, then ever wider ones. No pattern covers
    /// `directory` or `writes`, which the gate judges separately.
    pub fn covering_patterns(&self) -> Vec<String> {
        let wide = (1..=self.longest_prefix()).rev().map(|width| self.wide_pattern(width));
        std::iter::once(self.exact_pattern()).chain(wide).collect()
    }

    /// The pattern that an "always" answer stores. It is one of the covering patterns.
    pub fn always_pattern(&self) -> String {
        match programs::offered_width(&self.argv) {
            Some(width) if width <= self.longest_prefix() => self.wide_pattern(width),
            _ => self.exact_pattern(),
        }
    }

    pub(super) fn has_harmless_assignments(&self) -> bool {
        self.assignments.iter().all(|assignment| programs::is_harmless_assignment(assignment))
    }

    /// The most leading words that a `*` may follow. It is zero if only an exact pattern is safe.
    fn longest_prefix(&self) -> usize {
        if !self.has_harmless_assignments()
            || programs::is_launcher(&self.argv)
            || programs::last_hazard(&self.argv).is_some()
        {
            return 0;
        }
        self.argv.iter().take(MAX_PREFIX_WORDS).take_while(|word| word.is_literal()).count()
    }

    fn wide_pattern(&self, width: usize) -> String {
        format!("{} *", canonical(&self.argv[..width]))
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
    if !stage.assignments.is_empty() || !stage.inputs.is_empty() {
        return Err("a grant that ends in `*` takes no assignments or redirections".into());
    }
    match stage.longest_prefix() {
        0 => {
            Err("this command can run others, so only an exact grant covers it; drop the `*`"
                .into())
        }
        width if width == stage.argv.len() => Ok(stage.wide_pattern(width)),
        _ => Err(format!("`*` can follow at most {MAX_PREFIX_WORDS} words, with no glob or `~`")),
    }
}
