//! Gathers tokens into stages, accepting only lists and pipelines of simple commands.

use std::ops::Range;

use super::tokens::{Link, Redirect, Token};
use super::word::Word;
use super::{Input, Stage, Unknown, programs};

const INCOMPLETE: Unknown = Unknown("an operator with no command beside it");

pub const KEYWORDS: &[&str] = &[
    "!", "[[", "]]", "{", "}", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for",
    "function", "if", "in", "select", "then", "time", "until", "while",
];

/// Each stage, with the operator that follows it.
pub fn assemble(
    text: &str,
    tokens: Vec<(Token, Range<usize>)>,
) -> Result<Vec<(Stage, Link)>, Unknown> {
    let mut stages: Vec<(Stage, Link)> = Vec::new();
    let mut tokens = tokens.into_iter().peekable();
    let is_newline = |(token, _): &(Token, _)| matches!(token, Token::Newline);
    loop {
        while tokens.next_if(is_newline).is_some() {}
        let before = stages.last().map_or(Link::Sequence, |(_, link)| *link);
        let Some(start) = tokens.peek().map(|(_, span)| span.start) else {
            let is_complete = matches!(before, Link::Sequence | Link::Background);
            return if is_complete { Ok(stages) } else { Err(INCOMPLETE) };
        };
        let mut stage = Stage::default();
        let (mut end, mut documents, mut link) = (start, String::new(), Link::Sequence);
        while let Some((token, span)) = tokens.next() {
            match token {
                Token::Word(word) => add_word(&mut stage, word)?,
                Token::Redirect(redirect, target) => add_redirect(&mut stage, redirect, target)?,
                Token::HereDocument { body, lines } => {
                    stage.inputs.push(Input::Text(body));
                    documents.extend(["\n", text[lines].trim_end_matches('\n')]);
                }
                Token::Link(found) => {
                    link = found;
                    break;
                }
                Token::Newline if tokens.all(|token| is_newline(&token)) => break,
                Token::Newline => return Err(Unknown("more than one line of commands")),
            }
            end = span.end;
        }
        if end == start {
            return Err(INCOMPLETE);
        }
        if before == Link::Pipe && programs::runs_its_input(&stage.words) {
            return Err(Unknown("a pipe into an interpreter"));
        }
        stage.source = format!("{}{documents}", &text[start..end]);
        stages.push((stage, link));
    }
}

fn add_word(stage: &mut Stage, word: Word) -> Result<(), Unknown> {
    if stage.words.is_empty() {
        if word.is_assignment() {
            if word.has_tilde() {
                return Err(Unknown("`~` in an assignment"));
            }
            stage.assignments.push(word.text);
            return Ok(());
        }
        if word.bare().is_some_and(|text| KEYWORDS.contains(&text)) {
            return Err(Unknown("a loop, a condition or another shell keyword"));
        }
        // After a name, `[` opens an array index, which reaches past blanks and operators.
        // A leading `%` resumes a job.
        let is_special = word.text != "[" && word.text.contains('[') || word.text.starts_with('%');
        if is_special || !word.is_literal() {
            return Err(Unknown("a command name that the shell expands"));
        }
    }
    stage.push(word);
    Ok(())
}

fn add_redirect(stage: &mut Stage, redirect: Redirect, target: Word) -> Result<(), Unknown> {
    if !target.is_literal() {
        return Err(Unknown("a glob or `~` in a redirection"));
    }
    match (redirect, target.text.as_str()) {
        (Redirect::HereString, _) => stage.inputs.push(Input::Text(target.text)),
        (Redirect::Duplicate, "1" | "2")
        | (Redirect::Read | Redirect::Write, "/dev/null")
        | (Redirect::Write, "/dev/stdout" | "/dev/stderr") => {}
        // Bash gives some of these names a meaning of its own, such as a network connection.
        (_, path) if path.is_empty() || path.starts_with("/dev/") => {
            return Err(Unknown("a redirection that names no ordinary file"));
        }
        (Redirect::Write, path) => stage.writes.push(path.into()),
        (Redirect::Read, path) => {
            stage.reads.push(path.into());
            stage.inputs.push(Input::File(target.text));
        }
        _ => return Err(Unknown("an unusual redirection")),
    }
    Ok(())
}
