//! The parts of a value that only say where its content comes from, such as `${TOKEN}`.

use std::ops::Range;

use super::shapes::is_plain;
use super::text::span_of;
use super::{erb, keys};
use crate::secrets::detect::is_listed;

/// A longer one counts as ordinary text, which keeps the search for its end linear.
const MAX_LENGTH: usize = 300;
/// Each default is judged under two keys, so the time doubles with each level.
const MAX_NESTING: i32 = 3;
/// In `${env:TOKEN}`, what follows these is a name. After any other word, it is Spring's default.
const SOURCES: &str = "env localEnv containerEnv input config command workspaceFolder file";

pub struct Reference<'a> {
    pub span: Range<usize>,
    /// The variable's name, if it is one.
    pub name: &'a str,
    /// The literal text in it, such as the default in `${TOKEN:-default}`.
    pub literals: Vec<Range<usize>>,
}

pub fn references(value: &str) -> Vec<Reference<'_>> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(start) = value[at..].find(['$', '{', '<', '%']).map(|it| at + it) {
        let rest = &value[start..value.floor_char_boundary(start + MAX_LENGTH)];
        at = start + 1;
        if let Some((spelled, name, literals)) = reference(rest) {
            let literals = literals.into_iter().map(|it| span_of(value, it)).collect();
            found.push(Reference { span: span_of(value, spelled), name, literals });
            at = start + spelled.len();
        }
    }
    found
}

/// The reference that a text starts with, its name and its literals.
fn reference(text: &str) -> Option<(&str, &str, Vec<&str>)> {
    let between = |open: &str, close: &str| {
        let inside = text.strip_prefix(open)?.split_once(close)?.0;
        Some((&text[..open.len() + inside.len() + close.len()], inside))
    };
    if let Some((tag, _)) = between("<%=", "%>") {
        return Some((tag, "", erb::literals(tag)?.into_iter().map(|at| &tag[at]).collect()));
    }
    let named = [
        ("${{", "}}"),
        ("{{", "}}"),
        ("{env:", "}"),
        ("{file:", "}"),
        ("%(", ")s"),
        ("%env(", ")%"),
    ];
    if let Some((spelled, name)) = named.iter().find_map(|(open, close)| between(open, close)) {
        return is_name(name.trim(), "_.-/~:").then(|| (spelled, name.trim(), Vec::new()));
    }
    if text.starts_with("${") {
        return braced(text);
    }
    let name = text.strip_prefix('$')?;
    let name = name.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').next()?;
    // A password may start with `$` too, so the name must look like a variable's.
    let is_variable = name.bytes().all(|it| it.is_ascii_uppercase() || it == b'_')
        && (keys::is_known(name) || name.contains('_') && is_plain(name));
    is_variable.then(|| (&text[..=name.len()], name, Vec::new()))
}

fn braced(text: &str) -> Option<(&str, &str, Vec<&str>)> {
    let mut depth = 0;
    let end = text.find(|it| {
        depth += i32::from(it == '{') - i32::from(it == '}');
        it == '}' && depth == 0 || depth > MAX_NESTING
    });
    let end = end.filter(|_| depth == 0)?;
    let inside = &text[2..end];
    let (inside, signs) = match inside.split_once(':') {
        Some((source, rest)) if is_listed(SOURCES, source) && !rest.starts_with('-') => {
            (rest, "_.-")
        }
        _ => (inside, "_."),
    };
    let length = inside.find(|it: char| !it.is_ascii_alphanumeric() && !signs.contains(it));
    let (name, rest) = inside.split_at(length.unwrap_or(inside.len()));
    let operation = rest.strip_prefix(':').unwrap_or(rest);
    let literals = match operation.chars().next() {
        None => Vec::new(),
        Some('?') if operation == "?" || is_name(&operation[1..], " _.,-") => Vec::new(),
        Some('-' | '=' | '+') => vec![&operation[1..]],
        Some(_) if rest.starts_with(':') => vec![operation],
        Some(_) => return None,
    };
    is_name(name, signs).then(|| (&text[..=end], name, literals))
}

fn is_name(name: &str, signs: &str) -> bool {
    name.contains(|it: char| it.is_ascii_alphabetic())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || signs.contains(it))
        && is_plain(name)
}
