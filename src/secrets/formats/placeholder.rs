//! Placeholders: what they are made of, which shape they keep, and how each format writes them.

use std::ops::Range;
use std::path::Path;

use memchr::memmem;
use ring::digest::{Context, SHA256};

use super::keys::Key;
use super::references::references;
use super::shapes::{self, is_number};
use super::text::{self, Edit, span_of};
use super::tree::{Kind, Spelling};
use super::urls::{self, Part};
use super::{Entry, Format, judge};

/// With its digits this makes 40 letters and digits, which is valid base64 and needs no quoting.
const MARK: &str = "BoxgatePlaceholder";
const HEX_DIGITS: usize = 22;
/// A number's placeholder has 15 digits in all, so that JavaScript reads and writes it exactly.
const NUMBER_MARK: &str = "26942830";
const NUMBER_DIGITS: usize = 7;

/// Whether the text holds one of our placeholders.
pub fn has_placeholder(bytes: &[u8]) -> bool {
    let count = |from: usize, test: fn(&u8) -> bool| {
        bytes[from..].iter().take(HEX_DIGITS).take_while(|it| test(it)).count()
    };
    let is_word = |at: usize| count(at + MARK.len(), u8::is_ascii_hexdigit) == HEX_DIGITS;
    let is_number = |at: usize| {
        !bytes[..at].last().is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'.')
            && count(at + NUMBER_MARK.len(), u8::is_ascii_digit) == NUMBER_DIGITS
    };
    memmem::find_iter(bytes, MARK).any(is_word)
        || memmem::find_iter(bytes, NUMBER_MARK).any(is_number)
}

/// Where a text has our placeholders of letters, whole or shortened.
pub fn placeholders_in(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(MARK).map(|(start, _)| {
        let digits = text[start + MARK.len()..].bytes().take(HEX_DIGITS);
        start..start + MARK.len() + digits.take_while(u8::is_ascii_hexdigit).count()
    })
}

/// The placeholder for a secret that is no entry of a settings file.
pub fn placeholder_for(seed: &Path, name: &str) -> String {
    Maker::new(seed, name, 0, 0).word()
}

/// Makes the placeholders of one entry. It knows nothing of the value.
struct Maker {
    named: Context,
    made: u32,
    /// How many characters to leave off each placeholder's end. One always stays.
    cut: usize,
}

impl Maker {
    fn new(seed: &Path, name: &str, repeat: u32, cut: usize) -> Self {
        let mut named = Context::new(&SHA256);
        for part in [seed.as_os_str().as_encoded_bytes(), name.as_bytes(), &repeat.to_be_bytes()] {
            named.update(&(part.len() as u64).to_be_bytes());
            named.update(part);
        }
        Self { named, made: 0, cut }
    }

    fn next(&mut self) -> u128 {
        let mut context = self.named.clone();
        context.update(&self.made.to_be_bytes());
        self.made += 1;
        u128::from_be_bytes(*context.finish().as_ref().first_chunk().expect("SHA-256 is longer"))
    }

    fn word(&mut self) -> String {
        let word = format!("{MARK}{:0HEX_DIGITS$x}", self.next() >> (128 - 4 * HEX_DIGITS));
        self.shortened(word)
    }

    fn number(&mut self) -> String {
        let digits = self.next() % 10u128.pow(NUMBER_DIGITS as u32);
        self.shortened(format!("{NUMBER_MARK}{digits:0NUMBER_DIGITS$}"))
    }

    fn shortened(&self, mut placeholder: String) -> String {
        placeholder.truncate(placeholder.len().saturating_sub(self.cut).max(1));
        placeholder
    }
}

/// What is written in the entry's place. `repeat` counts the entries of the same name before it.
pub fn spelled(format: Format, entry: &Entry, seed: &Path, repeat: u32, cut: usize) -> String {
    let mut maker = Maker::new(seed, &entry.name, repeat, cut);
    let (key, value) = (&entry.key, entry.own_value());
    let placeholder = match entry.spelling.kind {
        Kind::Integer => return maker.number(),
        Kind::Float => return maker.number() + ".5",
        // A password of digits is still text to the program that reads it.
        Kind::Untyped if is_number(value) && !key.mentions_secret() => return maker.number(),
        Kind::Key => {
            let word = maker.word();
            shapes::without_secret_parts(value, &word).unwrap_or(word)
        }
        _ => entry.value[..entry.head].to_owned() + &shaped(key, value.trim(), &mut maker),
    };
    written(format, &entry.spelling, &placeholder)
}

/// A placeholder with those parts of the value that are no secret, and that programs check.
fn shaped(key: &Key, value: &str, maker: &mut Maker) -> String {
    if let Some(label) = pem_label(value) {
        return format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", maker.word());
    }
    if value.len() <= judge::MAX_JUDGED_BYTES
        && let Some(shaped) =
            with_defaults(key, value, maker).or_else(|| as_urls(key, value, maker))
    {
        return shaped;
    }
    let word = maker.word();
    let scheme = ["Bearer ", "Basic "].into_iter().find(|it| value.starts_with(it)).unwrap_or("");
    match shapes::token_prefix(&value[scheme.len()..]) {
        Some(prefix) => format!("{scheme}{prefix}{word}"),
        // Laravel's key must decode to 32 bytes.
        None if value.starts_with("base64:") => format!("base64:{word}AAA="),
        None if is_email(value) && !key.mentions_secret() => format!("{word}@example.com"),
        None => format!("{scheme}{word}"),
    }
}

fn pem_label(value: &str) -> Option<&str> {
    let (label, _) = value.strip_prefix("-----BEGIN ")?.split_once("-----")?;
    let is_label =
        label.len() <= 40 && label.bytes().all(|it| it.is_ascii_uppercase() || it == b' ');
    is_label.then_some(label)
}

fn is_email(value: &str) -> bool {
    value.split_once('@').is_some_and(|(user, domain)| !user.is_empty() && domain.contains('.'))
        && value.chars().all(|it| it.is_alphanumeric() || "@._+-".contains(it))
}

/// A value that is one reference stays one, so that its variable still takes effect.
fn with_defaults(key: &Key, value: &str, maker: &mut Maker) -> Option<String> {
    let reference = references(value).pop().filter(|it| it.span.len() == value.len())?;
    let edit = |span: Range<usize>| {
        let is_bare_ruby = value.starts_with('<') && !value[..span.start].ends_with(['"', '\'']);
        let text = match &value[span.clone()] {
            literal if is_bare_ruby && is_number(literal) => maker.number(),
            _ if is_bare_ruby => maker.word(),
            literal => as_urls(key, literal, maker).unwrap_or_else(|| maker.word()),
        };
        Edit { span, text }
    };
    let edits: Vec<_> = judge::hidden_literals(key, value, &reference).map(edit).collect();
    (!edits.is_empty()).then(|| text::apply(value, &edits))
}

fn as_urls(key: &Key, value: &str, maker: &mut Maker) -> Option<String> {
    if value.contains(judge::REFERENCE) {
        return None;
    }
    let masked = judge::masked(key, value);
    // If this is no list of URLs, then it may be one URL with a space in its password.
    let is_list = judge::items(&masked).all(|url| urls::hidden_parts(key, url).is_some());
    let items = if is_list { judge::items(&masked).collect() } else { vec![masked.as_str()] };
    let mut edits = Vec::new();
    for url in items {
        let start = span_of(&masked, url).start;
        for (at, part) in urls::hidden_parts(key, url)? {
            let text =
                if matches!(part, Part::Surplus { .. }) { String::new() } else { maker.word() };
            edits.push(Edit { span: start + at.start..start + at.end, text });
        }
    }
    let mut shaped = text::apply(value, &edits).split_whitespace().collect::<Vec<_>>().join(" ");
    // The caller hides this URL for a reason of its own, so only the scheme may stay.
    if edits.is_empty() {
        shaped = format!("{}://{}", &value[..masked.find("://")?], maker.word());
    }
    Some(shaped)
}

/// A text as the format writes it, in the quotes of `spelling` if they can hold it.
pub fn written(format: Format, spelling: &Spelling, text: &str) -> String {
    let quote = spelling.quote.map(String::from).unwrap_or_default();
    // Rails expands a tag before YAML sees the quotes in it.
    let has_tag = format == Format::Yaml && text.contains("<%=");
    let needs_escapes = text.contains(|it: char| it.is_control() || "\"'`\\".contains(it));
    match format {
        Format::Json | Format::Toml => in_double_quotes(text),
        Format::Xml => format!("{quote}{}{quote}", quick_xml::escape::escape(text)),
        Format::Properties => text.replace('\\', "\\\\").replace('\n', "\\n"),
        _ if needs_escapes && !has_tag => in_double_quotes(text),
        _ => format!("{quote}{text}{quote}"),
    }
}

/// JSON's escapes are also those of YAML and TOML.
pub fn in_double_quotes(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
