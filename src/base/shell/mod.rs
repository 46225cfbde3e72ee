//! Splits a command line into the stages that the gate judges one by one.
//!
//! A bash grammar finds the structure ([`syntax`]), but is not trusted alone: [`tokens`] accounts
//! for every byte by bash's own quoting rules. A command is "opaque" if it uses anything outside a
//! short list of constructs, or if the two read it differently. [`script`] finds the stages of
//! many opaque commands, on the same terms.

mod directory;
mod expansion;
mod file_changes;
mod pattern;
mod programs;
mod read_only;
mod rule;
mod runners;
mod script;
mod stages;
mod syntax;
mod text_tools;
mod tokens;
mod word;
mod wrapper;

#[cfg(test)]
mod bash_tests;
#[cfg(test)]
mod read_only_tests;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use pattern::grant_pattern;
pub use programs::is_harmless_assignment;
pub use rule::Rule;
use syntax::Syntax;
use word::Word;
pub use wrapper::unwrap_script;

const MAX_COMMAND_BYTES: usize = 64 * 1024;

/// What can be known about a command line before it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Split {
    /// Never empty. A stage that follows a `cd` which may have failed (`cd x; ls`) appears once
    /// for each directory that it could run in.
    Stages(Vec<Stage>),
    /// No grant matches. `seen` holds the simple commands found inside, for deny rules only;
    /// `…` stands for each of their words that is not literal.
    Opaque {
        why: String,
        seen: Vec<Stage>,
    },
    Unparsable {
        why: String,
    },
}

/// One simple command of a pipeline or list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stage {
    /// The stage's own text, with its here-documents.
    pub source: String,
    /// After quote removal, with globs and `~` as written.
    pub words: Vec<String>,
    /// Leading `NAME=value`.
    pub assignments: Vec<String>,
    /// The directory that earlier `cd`s lead to. It may be relative.
    pub directory: Option<PathBuf>,
    /// Redirection targets as written, so relative to `directory`.
    pub writes: Vec<PathBuf>,
    pub reads: Vec<PathBuf>,
    /// The same as `words`, but each word remembers which parts were quoted.
    argv: Vec<Word>,
    inputs: Vec<Input>,
    /// Whether a word or an input is known only when the stage runs, so that no pattern is exact.
    is_expanded: bool,
}

/// Redirected input. An interpreter would run it as code, so it is part of the exact pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Input {
    File(String),
    /// Without the final newline.
    Text(String),
}

/// The construct that keeps a command from being split, as a noun phrase.
#[derive(Clone, Copy, Debug)]
struct Unsupported(&'static str);

impl Stage {
    fn push(&mut self, word: Word) {
        self.words.push(word.text.clone());
        self.argv.push(word);
    }
}

pub fn split(text: &str) -> Split {
    if text.contains('\0') {
        return Split::Unparsable { why: "it contains a NUL byte".into() };
    }
    let Some(syntax) = Syntax::parse(text) else {
        return Split::Opaque { why: "it is too intricate to analyse".into(), seen: Vec::new() };
    };
    let opaque = |why| Split::Opaque { why, seen: syntax.commands() };
    if text.len() > MAX_COMMAND_BYTES {
        return opaque("it is longer than 64 KiB".into());
    }
    let stages = tokens::read(text, &syntax.operators())
        .and_then(|tokens| stages::assemble(text, tokens))
        .and_then(directory::resolve);
    match (stages, syntax.error_line()) {
        (Ok(stages), _) if stages.is_empty() => Split::Unparsable { why: "it is empty".into() },
        // The tokenizer accounted for every byte, so a syntax error here is a gap in the grammar.
        (Ok(stages), _) => Split::Stages(stages),
        // The grammar rejects many valid uses of here-documents.
        (Err(_), Some(line)) if !text.contains("<<") => {
            Split::Unparsable { why: format!("it has a syntax error on line {line}") }
        }
        (Err(Unsupported(what)), _) => opaque(format!("it contains {what}")),
    }
}

/// The stages of an opaque command whose programs are all named literally. `None` unless each stage
/// only reads, or has a pattern that stays true to it whatever its expansions give.
pub fn split_script(text: &str) -> Option<Vec<Stage>> {
    let syntax = Syntax::parse(text).filter(|_| text.len() <= MAX_COMMAND_BYTES)?;
    let tokens = tokens::read_script(text, &syntax.operators()).ok()?;
    let one_line = script::with_semicolons(text, &tokens);
    let (stages, names) = script::assemble(text, tokens)?;
    // The tokenizer takes `"$(cat <<'EOF' ...)"` for plain text.
    let is_quoted_text = |&at: &usize| {
        let arguments = text.get(at..).and_then(|rest| rest.strip_prefix("cat"));
        arguments.is_some_and(|it| it.trim_start_matches(' ').starts_with("<<"))
            && text[..at].trim_end_matches(' ').ends_with("$(")
    };
    let agrees = |syntax: Syntax| {
        let of_grammar = syntax.command_names().into_iter().filter(|at| !is_quoted_text(at));
        syntax.error_line().is_none() && of_grammar.eq(names.iter().copied())
    };
    // After a pipeline of three commands, the grammar can overlook the end of a line.
    (agrees(syntax) || Syntax::parse(&one_line).is_some_and(agrees)).then_some(stages)
}

#[cfg(any(test, fuzzing))]
impl Stage {
    /// The first word, as a rule would spell it.
    pub fn canonical_program(&self) -> Option<String> {
        self.argv.first().map(Word::canonical)
    }
}
