//! Tokenizes every byte of a command, and checks each operator against those that the grammar
//! found.

use std::ops::Range;

use super::Unsupported;
use super::expansion::{self, Expansion, UNSAFE_EXPANSION, Yield};
use super::word::{UNSUPPORTED_HERE_DOCUMENT, Word};

const AMBIGUOUS: Unsupported = Unsupported("syntax that can be read in more than one way");
/// How deep substitutions and compound commands may nest.
pub const MAX_DEPTH: usize = 16;

pub type Tokens = Vec<(Token, Range<usize>)>;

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
    /// Only a script has this token and the next two. It comes before the word that it is part of.
    Substitution(Tokens),
    Open,
    Close,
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
pub fn read(text: &str, operators: &[usize]) -> Result<Tokens, Unsupported> {
    Reader::new(text, operators, false)?.read_all()
}

/// The same, but it also accepts parentheses, substitutions and variables.
pub fn read_script(text: &str, operators: &[usize]) -> Result<Tokens, Unsupported> {
    // `((` starts arithmetic, even where a continued line parts the two.
    let is_parted = |(at, _)| text[..at].ends_with(['(', '<', '>', '&', '|', ';']);
    if text.match_indices("\\\n").any(is_parted) {
        return Err(AMBIGUOUS);
    }
    Reader::new(text, operators, true)?.read_all()
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    operators: &'a [usize],
    tokens: Tokens,
    /// The positions in `tokens` of here-documents whose bodies start on the next line.
    pending: Vec<usize>,
    is_script: bool,
    /// How many substitutions are open around this text.
    depth: usize,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str, operators: &'a [usize], is_script: bool) -> Result<Self, Unsupported> {
        // Bash uses these two bytes as internal marks, and lets them leak in places.
        if text.contains(['\x01', '\x7f']) {
            return Err(Unsupported("a control character"));
        }
        let (tokens, pending) = Default::default();
        Ok(Self { text, at: 0, operators, tokens, pending, is_script, depth: 0 })
    }

    fn read_all(mut self) -> Result<Tokens, Unsupported> {
        self.read_list()?;
        if self.rest().is_empty() { Ok(self.tokens) } else { Err(AMBIGUOUS) }
    }

    /// Reads to the end of the text, or up to a `)` that closes nothing in it.
    fn read_list(&mut self) -> Result<(), Unsupported> {
        let mut open = 0;
        loop {
            self.skip_blanks();
            let start = self.at;
            let token = match self.rest().chars().next() {
                None if self.pending.is_empty() => return Ok(()),
                None => return Err(UNSUPPORTED_HERE_DOCUMENT),
                // Versions of bash disagree on where a comment in a substitution ends.
                Some('#') if self.depth > 0 => return Err(AMBIGUOUS),
                Some('#') => {
                    self.at += self.rest().find('\n').unwrap_or(self.rest().len());
                    continue;
                }
                Some('\n') => {
                    self.at += 1;
                    self.read_here_documents()?;
                    Token::Newline
                }
                Some('(') if self.is_script && !self.rest().starts_with("((") => {
                    (open, self.at) = (open + 1, start + 1);
                    Token::Open
                }
                Some(')') if self.is_script && open == 0 => return Ok(()),
                Some(')') if self.is_script => {
                    (open, self.at) = (open - 1, start + 1);
                    Token::Close
                }
                Some(_) => self.token()?,
            };
            self.tokens.push((token, start..self.at));
        }
    }

    /// Reads the commands that start at `start` and stop before `end`. Returns where they stopped.
    fn substitution(&mut self, start: usize, end: usize) -> Result<usize, Unsupported> {
        if self.depth == MAX_DEPTH
            || !self.pending.is_empty()
            || self.text[start..].starts_with('(')
        {
            return Err(UNSAFE_EXPANSION);
        }
        let (text, depth, tokens, pending) = (&self.text[..end], self.depth + 1, vec![], vec![]);
        let mut inner = Self { text, at: start, depth, tokens, pending, ..*self };
        inner.read_list()?;
        self.tokens.push((Token::Substitution(inner.tokens), start..inner.at));
        Ok(inner.at)
    }

    /// Reads `$(...)` or `<(...)` at `start`, and returns its length.
    fn parenthesised(&mut self, start: usize) -> Result<usize, Unsupported> {
        let end = self.substitution(start + 2, self.text.len())?;
        self.text[end..].starts_with(')').then_some(end + 1 - start).ok_or(AMBIGUOUS)
    }

    /// `rest` is the end of the text, from a `$` or a backtick on.
    fn expansion(
        &mut self,
        rest: &str,
        is_quoted: bool,
    ) -> Result<(Expansion, usize), Unsupported> {
        let start = self.text.len() - rest.len();
        let length = if rest.starts_with("$(") {
            self.parenthesised(start)?
        } else if let Some(after) = rest.strip_prefix('`') {
            // Between backticks, a backslash is read twice.
            let inside = after.split_once('`').map(|it| it.0).filter(|it| !it.contains('\\'));
            let end = start + 1 + inside.ok_or(AMBIGUOUS)?.len();
            (self.substitution(start + 1, end)? == end)
                .then_some(end + 1 - start)
                .ok_or(AMBIGUOUS)?
        } else {
            return expansion::read_parameter(rest, is_quoted);
        };
        Ok((Expansion::of_any_text(is_quoted), length))
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn skip_blanks(&mut self) {
        while let Some(blank) = [" ", "\t", "\\\n"].iter().find(|b| self.rest().starts_with(**b)) {
            self.at += blank.len();
        }
    }

    fn token(&mut self) -> Result<Token, Unsupported> {
        if let Some(operator) = operator_at(self.rest()).filter(|_| !self.is_at_process()) {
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

    fn is_at_process(&self) -> bool {
        self.is_script && self.rest().starts_with("<(")
    }

    fn word(&mut self) -> Result<Word, Unsupported> {
        let rest = self.rest();
        let (word, after) = if self.is_at_process() {
            let (text, after) = rest.split_at(self.parenthesised(self.at)?);
            let ends_word = after.is_empty() || after.starts_with([' ', '\n', ';', '|', '&', ')']);
            (ends_word.then(|| Word::expanded(text, Yield::Name)).ok_or(AMBIGUOUS)?, after)
        } else if self.is_script {
            Word::read_with(rest, &mut |rest, is_quoted| self.expansion(rest, is_quoted))?
        } else {
            Word::read(rest)?
        };
        let is_joined = ["(", "<(", ">("].iter().any(|it| after.starts_with(it));
        if is_joined || !self.is_script && after.starts_with(')') {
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
            let is_odd = self.text[start..self.at].contains(['$', '`', '\n']);
            if target.text.is_empty() || target.has_expansion() || is_odd || self.depth > 0 {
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
