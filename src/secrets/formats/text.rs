//! Lines of a text, and edits to it. A line ends in LF, CRLF or CR alone.

use std::ops::Range;

pub const BREAKS: [char; 2] = ['\r', '\n'];
pub const BLANKS: [char; 2] = [' ', '\t'];

#[derive(Clone)]
pub struct Edit {
    pub span: Range<usize>,
    pub text: String,
}

/// The edits must be sorted and disjoint.
pub fn apply(text: &str, edits: &[Edit]) -> String {
    let (mut result, mut end) = (String::with_capacity(text.len()), 0);
    for edit in edits {
        result.extend([&text[end..edit.span.start], &edit.text]);
        end = edit.span.end;
    }
    result + &text[end..]
}

/// Where the line that holds `at` ends, before its line break.
pub fn line_end(text: &str, at: usize) -> usize {
    memchr::memchr2(b'\r', b'\n', &text.as_bytes()[at..]).map_or(text.len(), |length| at + length)
}

/// Where the line after the one that holds `at` starts.
pub fn next_line(text: &str, at: usize) -> usize {
    let end = line_end(text, at);
    text.len().min(end + if text[end..].starts_with("\r\n") { 2 } else { 1 })
}

pub fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    let starts = std::iter::successors(Some(0), |&at| Some(next_line(text, at)));
    starts.take_while(|&at| at < text.len())
}

/// Lines count from 1.
pub fn line_number(text: &str, at: usize) -> usize {
    line_starts(text).take_while(|&start| start <= at).count().max(1)
}

pub fn skip_blanks(text: &str, at: usize) -> usize {
    text.len() - text[at..].trim_start_matches(BLANKS).len()
}

pub fn is_line_start(text: &str, at: usize) -> bool {
    at == 0 || text[..at].ends_with(BREAKS)
}

pub fn is_line_end(text: &str, at: usize) -> bool {
    at == text.len() || text[at..].starts_with(BREAKS)
}

/// Where `part`, which must be a slice of `text`, lies in it.
pub fn span_of(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// A comment alone on its line takes the line with it. Any other takes the blanks before it.
pub fn comment_removals(text: &str, comments: &[Range<usize>]) -> Vec<Edit> {
    let removal = |comment: &Range<usize>| {
        let start = text[..comment.start].trim_end_matches(BLANKS).len();
        let after = skip_blanks(text, comment.end);
        let span = match (is_line_start(text, start), is_line_end(text, after)) {
            (true, true) => start..next_line(text, after),
            (false, true) => start..after,
            (_, false) => comment.clone(),
        };
        Edit { span, text: String::new() }
    };
    comments.iter().map(removal).collect()
}
