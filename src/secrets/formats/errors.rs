//! Why a file has no stand-in, or an edit cannot be merged. These hold line numbers and no text,
//! because the box may read their messages, and a parser's own message often quotes its input.

use std::fmt;

use super::{Format, text};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cause {
    TooLarge,
    TooComplex,
    Binary,
    Syntax,
    NoAssignment,
    Unclosed,
    UnclearEnd,
    SecretName,
    Unsupported(&'static str),
}

/// A cause and the byte offset at which it was found.
pub(super) struct Fault(Cause, usize);

impl Cause {
    pub fn at(self, offset: usize) -> Fault {
        Fault(self, offset)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Unparsed {
    format: Format,
    line: usize,
    cause: Cause,
}

impl Unparsed {
    pub(super) fn new(format: Format, text: &str, Fault(cause, offset): Fault) -> Self {
        Self { format, line: text::line_number(text, offset), cause }
    }
}

impl fmt::Display for Unparsed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "line {} ", self.line)?;
        match self.cause {
            Cause::TooLarge => write!(f, "is past the limit of 1 MiB"),
            Cause::TooComplex => {
                write!(f, "is past the limit on nesting or on the count of values")
            }
            Cause::Binary => write!(f, "has a zero byte, so the file is not UTF-8 text"),
            Cause::Syntax => write!(f, "is not valid {}", self.format),
            Cause::NoAssignment => write!(f, "is not a plain assignment of a value to a name"),
            Cause::Unclosed => write!(f, "has a quote, bracket or PEM block that is not closed"),
            Cause::UnclearEnd => write!(f, "has a value whose end is unclear without other quotes"),
            Cause::SecretName => write!(f, "has a name that may itself be a secret"),
            Cause::Unsupported(what) => write!(f, "has {what}, which may hide a secret"),
        }
    }
}

impl std::error::Error for Unparsed {}

/// Each line number is one of the edited stand-in.
#[derive(Debug, Clone, PartialEq)]
pub enum Unmergeable {
    Unparsed(Unparsed),
    MovedPlaceholder { line: usize },
    NewReference { line: usize },
    UnclearEnd { line: usize },
    DoesNotFit,
}

impl fmt::Display for Unmergeable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unparsed(why) => write!(f, "in the edited file, {why}; correct that line"),
            Self::MovedPlaceholder { line } => write!(
                f,
                "line {line} has a placeholder that was moved, copied, commented out or changed in \
                 part; leave such a value as it is or replace all of it, or make this change \
                 outside the box"
            ),
            Self::NewReference { line } => write!(
                f,
                "line {line} refers to a hidden value, which would copy it to another name; make \
                 this change outside the box"
            ),
            Self::UnclearEnd { line } => write!(
                f,
                "line {line} has a value whose end depends on the program that reads it; put it in \
                 quotes that it does not hold, with no backslash before the last one"
            ),
            Self::DoesNotFit => write!(
                f,
                "the real values do not fit into the edited file; keep its layout as it was, or \
                 make this change outside the box"
            ),
        }
    }
}

impl std::error::Error for Unmergeable {}
