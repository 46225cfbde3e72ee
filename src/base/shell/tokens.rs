//! Tokenizes every byte of a command, and checks each operator against those that the grammar
//! found.

use std::ops::Range;

use super::Unsupported;
use super::word::{UNSUPPORTED_HERE_DOCUMENT, Word};

const AMBIGUOUS: Unsupported = Unsupported("syntax that can be read in more than one way");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Separator {
    And,
    Or,
    Pipe,
    Sequence,
    Background,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redirect {
    Write,
    Read,
    Duplicate,
    HereString,
    HereDocument,
    IndentedHereDocument,
}

#[derive(Debug)]
pub enum Token {
    Word(Word),
    Separator(Separator),
    Redirect(Redirect, Word),
    /// `lines` is where the body and its closing line are.
    HereDocument {
        body: String,
        lines: Range<usize>,
    },
    Newline,
}

#[derive(Clone, Copy)]
enum Operator {
    Separator(Separator),
    Redirect(Redirect),
}

/// Longer operators come before their prefixes, because the first match wins.
const OPERATORS: &[(&str, Operator)] = &[
    ("&&", Operator::Separator(Separator::And)),
    ("||", Operator::Separator(Separator::Or)),
    ("|&", Operator::Separator(Separator::Pipe)),
    ("|", Operator::Separator(Separator::Pipe)),
    (";", Operator::Separator(Separator::Sequence)),
    ("&>>", Operator::Redirect(Redirect::Write)),
    ("&>", Operator::Redirect(Redirect::Write)),
    ("&", Operator::Separator(Separator::Background)),
    (">>", Operator::Redirect(Redirect::Write)),
    (">|", Operator::Redirect(Redirect::Write)),
    (">&", Operator::Redirect(Redirect::Duplicate)),
    (">", Operator::Redirect(Redirect::Write)),
    ("<<<", Operator::Redirect(Redirect::HereString)),
    ("<<-", Operator::Redirect(Redirect::IndentedHereDocument)),
    ("<<", Operator::Redirect(Redirect::HereDocument)),
    ("<", Operator::Redirect(Redirect::Read)),
];

pub fn starts_with_operator(text: &str) -> bool {
    operator_at(text).is_some()
}

fn operator_at(text: &str) -> Option<(&'static str, Operator)> {
    OPERATORS.iter().copied().find(|(spelling, _)| text.starts_with(spelling))
}

/// `operators` are the sorted offsets at which the grammar found an operator.
pub fn read(text: &str, operators: Vec<usize>) -> Result<Vec<(Token, Range<usize>)>, Unsupported> {
    // Bash uses these two bytes as internal marks, and lets them leak in places.
    if text.contains(['\x01', '\x7f']) {
        return Err(Unsupported("a control character"));
    }
    let mut reader = Reader { text, at: 0, operators, tokens: Vec::new(), pending: Vec::new() };
    loop {
        reader.skip_blanks();
        let start = reader.at;
        let token = match reader.rest().chars().next() {
            None if reader.pending.is_empty() => return Ok(reader.tokens),
            None => return Err(UNSUPPORTED_HERE_DOCUMENT),
            Some('#') => {
                reader.at += reader.rest().find('\n').unwrap_or(reader.rest().len());
                continue;
            }
            Some('\n') => {
                reader.at += 1;
                reader.read_here_documents()?;
                Token::Newline
            }
            Some(_) => reader.token()?,
        };
        reader.tokens.push((token, start..reader.at));
    }
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    operators: Vec<usize>,
    tokens: Vec<(Token, Range<usize>)>,
    /// The positions in `tokens` of here-documents whose bodies start on the next line.
    pending: Vec<usize>,
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn skip_blanks(&mut self) {
        while let Some(blank) = [" ", "\t", "\\\n"].iter().find(|b| self.rest().starts_with(**b)) {
            self.at += blank.len();
        }
    }

    fn token(&mut self) -> Result<Token, Unsupported> {
        if let Some(operator) = operator_at(self.rest()) {
            return self.operator(operator);
        }
        let word = self.word()?;
        match operator_at(self.rest()) {
            Some(operator @ (spelling, _)) if spelling.starts_with(['<', '>']) => match word.bare()
            {
                Some("1" | "2") if spelling.starts_with('>') => self.operator(operator),
                _ if names_descriptor(&word) => Err(Unsupported("an unusual file descriptor")),
                _ => Ok(Token::Word(word)),
            },
            _ => Ok(Token::Word(word)),
        }
    }

    fn word(&mut self) -> Result<Word, Unsupported> {
        let (word, after) = Word::read(self.rest())?;
        if after.starts_with(['(', ')']) {
            return Err(Unsupported("parentheses"));
        }
        if after.len() == self.rest().len() || self.rest().starts_with('#') {
            return Err(Unsupported("an unusual redirection"));
        }
        self.at = self.text.len() - after.len();
        Ok(word)
    }

    fn operator(&mut self, (spelling, operator): (&str, Operator)) -> Result<Token, Unsupported> {
        let start = self.at;
        self.at += spelling.len();
        // Refuse what could be half of a longer operator: `;&`, or one continued on the next line.
        if self.operators.binary_search(&start).is_err()
            || matches!(spelling, "&" | ";") && self.rest().starts_with("\\\n")
            || spelling == ";" && self.rest().starts_with('&')
        {
            return Err(AMBIGUOUS);
        }
        let redirect = match operator {
            Operator::Separator(separator) => return Ok(Token::Separator(separator)),
            Operator::Redirect(redirect) => redirect,
        };
        self.skip_blanks();
        let target = self.word()?;
        if self.rest().starts_with(['<', '>']) && names_descriptor(&target) {
            return Err(AMBIGUOUS);
        }
        if matches!(redirect, Redirect::HereDocument | Redirect::IndentedHereDocument) {
            if target.text.is_empty() || self.text[start..self.at].contains(['$', '\n']) {
                return Err(UNSUPPORTED_HERE_DOCUMENT);
            }
            self.pending.push(self.tokens.len());
        }
        Ok(Token::Redirect(redirect, target))
    }

    fn read_here_documents(&mut self) -> Result<(), Unsupported> {
        for index in std::mem::take(&mut self.pending) {
            let Token::Redirect(redirect, delimiter) = &self.tokens[index].0 else { continue };
            let start = self.at;
            let mut body = String::new();
            let mut lines = self.rest().split_inclusive('\n');
            loop {
                let mut line = lines.next().ok_or(UNSUPPORTED_HERE_DOCUMENT)?;
                self.at += line.len();
                if *redirect == Redirect::IndentedHereDocument {
                    line = line.trim_start_matches('\t');
                }
                if line.strip_suffix('\n').unwrap_or(line) == delimiter.text {
                    break;
                }
                body.push_str(line);
            }
            if delimiter.bare().is_some() && body.contains(['$', '`', '\\']) {
                return Err(UNSUPPORTED_HERE_DOCUMENT);
            }
            body.pop();
            self.tokens[index].0 = Token::HereDocument { body, lines: start..self.at };
        }
        Ok(())
    }
}

/// Whether the word belongs to a redirection that directly follows it, as in `3>` and `{name}>`.
fn names_descriptor(word: &Word) -> bool {
    word.text.starts_with('{') && word.text.ends_with('}')
        || word.bare().is_some_and(|text| text.bytes().all(|byte| byte.is_ascii_digit()))
}
