//! Ruby's ERB tags, which Rails expands before it reads a YAML file.

use std::ops::Range;

use super::shapes::is_plain;
use super::text::{BLANKS, is_line_end, is_line_start, skip_blanks, span_of};

/// Starts what stands for a tag in masked text. It is for private use, so no real file has it.
const MASK: char = '\u{e000}';

pub struct Tag {
    pub span: Range<usize>,
    /// Whether it is alone on its lines and prints nothing, as `<% if x %>` does.
    pub is_statement: bool,
}

pub fn tags(text: &str) -> Vec<Tag> {
    let (mut tags, mut at) = (Vec::new(), 0);
    while let Some(start) = text[at..].find("<%").map(|it| at + it)
        && let Some(length) = text[start + 2..].find("%>")
    {
        at = start + length + 4;
        let is_statement = !text[start..].starts_with("<%=")
            && is_line_start(text, text[..start].trim_end_matches(BLANKS).len())
            && is_line_end(text, skip_blanks(text, at));
        tags.push(Tag { span: start..at, is_statement });
    }
    tags
}

/// The text with each tag replaced by as many bytes that mean nothing to YAML.
pub fn masked(text: &str, tags: &[Tag]) -> String {
    let mut masked = String::with_capacity(text.len());
    for tag in tags {
        masked += &text[masked.len()..tag.span.start];
        if !tag.is_statement {
            masked.push(MASK);
        }
        masked += &(if tag.is_statement { " " } else { "_" }).repeat(tag.span.end - masked.len());
    }
    masked += &text[masked.len()..];
    masked
}

/// Puts `tags` back into a value that was read from masked text. `None` if one is a statement.
pub fn unmasked(mut value: &str, text: &str, tags: &[Tag]) -> Option<String> {
    let mut whole = String::new();
    for tag in tags {
        let at = value.find(MASK).filter(|_| !tag.is_statement)?;
        whole.extend([&value[..at], &text[tag.span.clone()]]);
        value = value.get(at + tag.span.len()..)?;
    }
    Some(whole + value)
}

/// The strings and numbers in a tag, but for those that only name what to look up. `None` if the
/// code is more than look-ups, defaults and conditions, since Ruby has many ways to write a string.
pub fn literals(tag: &str) -> Option<Vec<Range<usize>>> {
    let code = tag.strip_prefix("<%")?.strip_suffix("%>")?;
    let (mut rest, mut found) = (code.trim_start_matches(['=', '-']).trim_end_matches('-'), vec![]);
    let is_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
    while let Some(first) = rest.chars().next() {
        let before = tag[..span_of(tag, rest).start].trim_end();
        let is_looked_up = ["ENV[", "ENV.fetch(", "ENV.key?(", "credentials[", "credentials.dig("]
            .iter()
            .any(|look_up| before.ends_with(look_up));
        let mut length = 1;
        if let '"' | '\'' = first {
            let string = &rest[1..1 + rest[1..].find(first)?];
            length = string.len() + 2;
            if string.contains(['\\', '#']) {
                return None;
            } else if !(is_looked_up && is_plain(string)) {
                found.push(span_of(tag, string));
            }
        } else if is_word(first) {
            let word = &rest[..rest.find(|it| !is_word(it)).unwrap_or(rest.len())];
            length = word.len();
            let is_symbol = before.ends_with(':') && !before.ends_with("::");
            let is_credential = is_symbol && before.len() < 200 && before.contains("credentials");
            if first.is_ascii_digit() || is_symbol && !is_credential || !is_plain(word) {
                found.push(span_of(tag, word));
            }
        } else if !(first.is_ascii_whitespace() || ".,:()[]{}|&?!=+*".contains(first)) {
            return None;
        }
        rest = &rest[length..];
    }
    Some(found)
}
