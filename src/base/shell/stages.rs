//! Gathers tokens into stages, accepting only lists and pipelines of simple commands.

use std::ops::Range;

use super::tokens::{Redirect, Separator, Token};
use super::word::Word;
use super::{Input, Stage, Unsupported, programs};

const INCOMPLETE: Unsupported = Unsupported("an operator with no command beside it");

pub const KEYWORDS: &[&str] = &[
    "!", "[[", "]]", "{", "}", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for",
    "function", "if", "in", "select", "then", "time", "until", "while",
];

/// Returns each stage with the operator that follows it.
pub fn assemble(
    text: &str,
    tokens: Vec<(Token, Range<usize>)>,
) -> Result<Vec<(Stage, Separator)>, Unsupported> {
    let mut stages: Vec<(Stage, Separator)> = Vec::new();
    let mut tokens = tokens.into_iter().peekable();
    let is_newline = |(token, _): &(Token, _)| matches!(token, Token::Newline);
    loop {
        while tokens.next_if(is_newline).is_some() {}
        let before = stages.last().map_or(Separator::Sequence, |(_, separator)| *separator);
        let Some(start) = tokens.peek().map(|(_, span)| span.start) else {
            let is_complete = matches!(before, Separator::Sequence | Separator::Background);
            return if is_complete { Ok(stages) } else { Err(INCOMPLETE) };
        };
        let mut stage = Stage::default();
        let (mut end, mut documents, mut separator) = (start, String::new(), Separator::Sequence);
        while let Some((token, span)) = tokens.next() {
            match token {
                Token::Word(word) => add_word(&mut stage, word)?,
                Token::Redirect(redirect, target) => add_redirect(&mut stage, redirect, target)?,
                Token::HereDocument { body, lines } => {
                    stage.inputs.push(Input::Text(body));
                    documents.extend(["\n", text[lines].trim_end_matches('\n')]);
                }
                Token::Separator(found) => {
                    separator = found;
                    break;
                }
                Token::Newline if tokens.all(|token| is_newline(&token)) => break,
                Token::Newline => return Err(Unsupported("more than one line of commands")),
                Token::Substitution(_) | Token::Open | Token::Close => {
                    return Err(Unsupported("parentheses"));
                }
            }
            end = span.end;
        }
        if end == start {
            return Err(INCOMPLETE);
        }
        if before == Separator::Pipe && programs::runs_its_input(&stage.words) {
            return Err(Unsupported("a pipe into an interpreter"));
        }
        stage.source = format!("{}{documents}", &text[start..end]);
        stages.push((stage, separator));
    }
}

pub fn add_word(stage: &mut Stage, word: Word) -> Result<(), Unsupported> {
    if stage.words.is_empty() {
        if word.is_assignment() {
            if word.has_tilde() {
                return Err(Unsupported("`~` in an assignment"));
            }
            stage.assignments.push(word.text);
            return Ok(());
        }
        if word.bare().is_some_and(|text| KEYWORDS.contains(&text)) {
            return Err(Unsupported("a loop, a condition or another shell keyword"));
        }
        // After a name, `[` opens an array index, which reaches past blanks and operators.
        // A leading `%` resumes a job.
        let is_special = word.text != "[" && word.text.contains('[') || word.text.starts_with('%');
        if is_special || !word.is_literal() {
            return Err(Unsupported("a command name that the shell expands"));
        }
    }
    stage.push(word);
    Ok(())
}

pub fn add_redirect(
    stage: &mut Stage,
    redirect: Redirect,
    target: Word,
) -> Result<(), Unsupported> {
    if !target.is_literal() {
        return Err(Unsupported("a glob or `~` in a redirection"));
    }
    match (redirect, target.text.as_str()) {
        (Redirect::HereString, _) => stage.inputs.push(Input::Text(target.text)),
        (Redirect::Duplicate, "1" | "2")
        | (Redirect::Read | Redirect::Write, "/dev/null")
        | (Redirect::Write, "/dev/stdout" | "/dev/stderr") => {}
        // Bash gives some of these names a meaning of its own, such as a network connection.
        (_, path) if path.is_empty() || path.starts_with("/dev/") => {
            return Err(Unsupported("a redirection that names no ordinary file"));
        }
        (Redirect::Write, path) => stage.writes.push(path.into()),
        (Redirect::Read, path) => {
            stage.reads.push(path.into());
            stage.inputs.push(Input::File(target.text));
        }
        _ => return Err(Unsupported("an unusual redirection")),
    }
    Ok(())
}
