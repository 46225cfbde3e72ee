//! Where the tokens are in a text. It needs no parser, so JSON, YAML, TOML, comments, command lines
//! and a file that is half written are all searched alike.

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};

use crate::secrets::detect::{compile, has_private_key, is_listed, known_tokens};
use crate::secrets::randomness::{looks_random, words_in};

/// The last word of a secret's name ends in one of these.
const SECRET_ENDS: &str =
    "token secret password passwd passphrase credential credentials apikey authorization cookie";
/// A name is also a secret's if its whole last word is one of these.
const SECRET_WORDS: &str = "pass pw pat auth oauth dsn bearer salt pepper mnemonic";
/// After a name that ends in one of these words, a random value is no secret.
pub(super) const PUBLIC_WORDS: &str =
    "id uuid guid hash sha commit rev ref digest checksum integrity path file version";
/// Words that switch something on or off, or come before a token.
pub(super) const PLAIN_VALUES: &str = "true false null none yes no on off bearer basic token oauth";

struct Patterns {
    name: Regex,
    /// Between a name and its value. Some lists spell it `"name": "A", "value": "b"`.
    assignment: Regex,
    /// Between a flag and its value, on a command line or in a list of arguments.
    argument: Regex,
    /// Tokens that are known by the text around them. The group captures the token.
    by_context: Regex,
    /// A reference to a variable, or to an input that the editor asks for.
    reference: Regex,
    long_word: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| Patterns {
    name: compile(&[r"[\w.-]+"]),
    assignment: compile(&[
        r#"\\?["']?(?:,?\s*"?value"?)?[ \t]*[:=](?:\s*/\*[^*]*\*/)?(?:\s*(\\?["'])|[ \t]*)"#,
    ]),
    argument: compile(&[r#"["']?(?:,\s*|\s+-[ \t]+|[ \t]+)(\\?["'])?"#]),
    by_context: compile(&[
        r#"://[^\s/:@"']*:([^\s/"']+)@"#,
        r"(?i:Bearer) +([\w+/=.~-]{8,})",
        r"Basic +([[:alnum:]+/]{15,}=*)",
        r#"[?&](?:key|sig|code)=([\w%.~+-]+)"#,
    ]),
    reference: compile(&[
        r"\$\{\w+(?::[\w.][\w.:-]*|:?\?[^}]*|:?-)?\}",
        r"\$[A-Z_][A-Z0-9_]*\b",
        r"\$?\{\{[^}]*\}\}",
        r"\{(?:env|file):[^}]*\}",
    ]),
    long_word: compile(&[r"[\w+-]{20,}"]),
});

/// The tokens' ranges, sorted and disjoint. `None` if the text has a secret whose end is unknown.
pub fn tokens(text: &str) -> Option<Vec<Range<usize>>> {
    // Zero bytes suggest UTF-16, which these patterns cannot search.
    if text.contains('\0') || has_private_key(text.as_bytes()) {
        return None;
    }
    let patterns = &*PATTERNS;
    let mut found: Vec<_> = known_tokens(text.as_bytes()).map(|(span, _)| span).collect();
    found.extend(named_tokens(text));

    let mut before = "";
    for name in patterns.name.find_iter(text.as_bytes()).map(|hit| hit.range()) {
        let spelled = &text[name.clone()];
        let is_public =
            words_in(before.as_bytes()).last().is_some_and(|word| is_listed(PUBLIC_WORDS, word));
        if !is_public {
            let long = patterns.long_word.find_iter(Input::new(text).range(name));
            found.extend(
                long.map(|hit| hit.range()).filter(|at| looks_random(text[at.clone()].as_bytes())),
            );
        }
        before = spelled;
    }

    found.sort_by_key(|span| span.start);
    found.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    Some(found)
}

/// The tokens that are known by their name or by the text around them, and not by their own shape.
pub(super) fn named_tokens(text: &str) -> Vec<Range<usize>> {
    let by_context = PATTERNS.by_context.captures_iter(text).filter_map(|hit| hit.get_group(1));
    let mut found: Vec<_> = by_context.map(|span| span.range()).collect();
    let mut searched_to = 0;
    for name in PATTERNS.name.find_iter(text.as_bytes()).map(|hit| hit.range()) {
        if name.start >= searched_to
            && is_secret_name(&text[name.clone()])
            && !text[..name.start].ends_with("${")
            && let Some(value) = value_after(text, name)
        {
            searched_to = value.end;
            found.push(value);
        }
    }
    found.retain(|at| !is_plain(&text[at.clone()]));
    found
}

/// The text with a placeholder for each token. `None` where `tokens` gives none.
pub fn without_tokens(text: &str) -> Option<String> {
    let (mut copy, mut end) = (String::new(), 0);
    for token in tokens(text)? {
        copy += &text[end..token.start];
        // A number has no quotes, and must stay a number.
        let is_number = text[token.clone()].bytes().all(|byte| byte.is_ascii_digit());
        copy += if is_number { "0" } else { "hidden" };
        end = token.end;
    }
    Some(copy + &text[end..])
}

pub fn has_token(text: &str) -> bool {
    tokens(text).is_none_or(|found| !found.is_empty())
}

/// Whether any word is a secret's name. This is far quicker than the first call of `tokens`.
pub fn mentions_secret(script: &str) -> bool {
    let mut words = script.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    words.any(|word| is_secret_name(word) || word.to_lowercase().contains("credential"))
}

pub(super) fn is_secret_name(name: &str) -> bool {
    let lower = |word| String::from_utf8_lossy(word).to_lowercase();
    let words: Vec<_> = words_in(name.as_bytes()).map(lower).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    match words[..] {
        [.., "public" | "publishable" | "sort" | "cache" | "project", "key"] => false,
        [.., _, "key" | "pwd"] | [.., "secret", "key", _] | [.., "connection", "string"] => true,
        // Yarn's `npmAuthIdent`, and kubectl's `client-key-data`.
        [.., "auth", "ident"] | [.., "key", "data"] => true,
        ["key"] => name.starts_with("--"),
        [.., last] => {
            is_listed(SECRET_WORDS, last)
                || SECRET_ENDS.split_whitespace().any(|end| last.ends_with(end))
        }
        [] => false,
    }
}

/// Whether nothing is left of a value once its references and its plain words are taken away.
fn is_plain(value: &str) -> bool {
    let (mut rest, mut end) = (String::new(), 0);
    for reference in PATTERNS.reference.find_iter(value) {
        rest.extend([&value[end..reference.start()], " "]);
        end = reference.end();
    }
    rest += &value[end..];
    rest.split(|character: char| !character.is_alphanumeric())
        .all(|word| word.is_empty() || is_listed(PLAIN_VALUES, word))
}

/// The range of a name's value, without quotes. `None` if it has no value, or a list or a table.
fn value_after(text: &str, name: Range<usize>) -> Option<Range<usize>> {
    let follows = |pattern: &Regex| {
        let mut groups = pattern.create_captures();
        pattern.captures(Input::new(text).range(name.end..).anchored(Anchored::Yes), &mut groups);
        Some((groups.get_match()?.end(), groups.get_group(1).map(|quote| &text[quote.range()])))
    };
    let is_flag = text[name.clone()].starts_with('-');
    let (start, quote) = follows(&PATTERNS.assignment)
        .or_else(|| is_flag.then(|| follows(&PATTERNS.argument)).flatten())?;
    let line_start = text[..name.start].rfind('\n').map_or(0, |at| at + 1);
    let (line_before, rest) = (&text[line_start..start], &text[start..]);
    let line = &rest[..rest.find(['\r', '\n']).unwrap_or(rest.len())];
    if is_flag && line.starts_with("--") {
        return None;
    }
    let is_in_string = |quote: char| {
        let escaped = line_before.matches(&format!("\\{quote}")).count();
        (line_before.matches(quote).count() - escaped) % 2 == 1
    };
    let length = match quote {
        // TOML's string of several lines.
        Some(quote) if rest.starts_with(&quote.repeat(2)) => {
            let inside = &rest[2 * quote.len()..];
            let start = text.len() - inside.len();
            return Some(start..start + inside.find(&quote.repeat(3)).unwrap_or(inside.len()));
        }
        Some(quote) => until_closed(rest, quote),
        None if line_before.matches("\\\"").count() % 2 == 1 => until_closed(line, "\\\""),
        None if is_in_string('"') => until_closed(line, "\""),
        None if is_in_string('\'') => until_closed(line, "'"),
        None if line.starts_with(['{', '[']) => return None,
        None if line.is_empty() || line.starts_with(['|', '>']) => {
            return block_below(text, line_before, start + line.len(), line.is_empty());
        }
        // In JSON, a value without quotes is one word.
        None if text[name.end..].starts_with('"') => {
            line.find([',', '}', ']', ' ']).unwrap_or(line.len())
        }
        None => line.trim_end().len(),
    };
    Some(start..start + length)
}

/// The length of a string's contents. A string that is never closed takes the rest of the text.
fn until_closed(rest: &str, quote: &str) -> usize {
    let mut characters = rest.char_indices();
    while let Some((at, character)) = characters.next() {
        // YAML doubles a single quote that does not end the string.
        if quote == "'" && rest[at..].starts_with("''") {
            characters.next();
        } else if rest[at..].starts_with(quote) {
            return at;
        } else if character == '\\' && quote != "'" {
            characters.next();
        }
    }
    rest.len()
}

/// YAML's value on the lines after `from`, which are indented deeper than its name's `line`.
fn block_below(text: &str, line: &str, from: usize, may_be_table: bool) -> Option<Range<usize>> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let lines = text[from..].split_inclusive('\n');
    let inside = lines.take_while(|it| it.trim().is_empty() || indent(it) > indent(line));
    let block = &text[from..from + inside.map(str::len).sum::<usize>()];
    let first = block.split_whitespace().next()?;
    let is_table = may_be_table && (first.ends_with(':') || first.starts_with(['-', '{', '[']));
    (!is_table).then(|| from + indent(block)..from + block.trim_end().len())
}
