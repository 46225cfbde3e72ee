//! The secret values in a hidden file, each beside the placeholder that the box has for it.

use std::path::Path;

use super::detect::{is_listed, known_tokens};
use super::formats::{Document, Entry, placeholder_for, placeholders_in};
use super::randomness::looks_random;
use super::roles::is_public_pem;
use super::tokens::tokens;

/// A shorter value would turn up by chance.
const MIN_DISTINCTIVE: usize = 8;
/// Words without a digit or a sign are taken for a name or a phrase, unless they are this long.
const MIN_WORDS_ONLY: usize = 24;
/// These are common with or without digits and signs after them.
const COMMON: &str =
    "password passw pass secret admin administrator root test testing dev development
    postgres postgresql mysql redis rabbitmq minio minioadmin guest user example changeme default
    qwerty letmein welcome abc abcd abcdef token key local localhost elastic grafana keycloak
    mongodb influxdb clickhouse";

/// One value of a hidden file. It has no `Debug`, so that it cannot be logged by accident.
#[derive(Clone)]
pub struct Known {
    pub name: String,
    pub value: String,
    /// The whole value as the box has it.
    pub stand_in: String,
    pub parts: Vec<Part>,
}

/// A placeholder keeps what is no secret, such as a token's prefix or a URL's host. This is one of
/// the pieces that it replaces.
#[derive(Clone)]
pub struct Part {
    pub secret: String,
    pub placeholder: String,
    /// Whether this text, wherever it turns up, must be the secret. A short or common one need not.
    pub is_distinctive: bool,
}

impl Known {
    pub fn new(name: &str, value: &str, stand_in: &str, looks_secret: bool) -> Self {
        let (value, stand_in) = (value.trim(), stand_in.trim());
        let pairs = aligned(value, stand_in).unwrap_or(vec![(value, stand_in)]);
        let is_url = stand_in.contains("://");
        let part = |(secret, placeholder): (&str, &str)| {
            // A URL's user and database are hidden too, but their names are all over a project.
            let is_credential = !is_url
                || stand_in.contains(&format!(":{placeholder}@"))
                || looks_random(secret.as_bytes());
            let is_distinctive = looks_secret && is_credential && is_distinctive(secret);
            Part { secret: secret.into(), placeholder: placeholder.into(), is_distinctive }
        };
        let parts = pairs.into_iter().map(part).collect();
        Self { name: name.into(), value: value.into(), stand_in: stand_in.into(), parts }
    }
}

/// The values of `document` that differ in its `stand_in`.
pub fn in_document(document: &Document, stand_in: &str) -> Vec<Known> {
    let shown = Document::parse(document.format(), stand_in).ok();
    let pairs = document.entries().iter().zip(shown.iter().flat_map(Document::entries));
    let known = |(real, shown): (&Entry, &Entry)| {
        (real.value != shown.value)
            .then(|| Known::new(&real.name, &real.value, &shown.value, real.looks_secret()))
    };
    pairs.filter_map(known).collect()
}

/// The secrets in a file of no known format: tokens, values with a secret's name, the body of a
/// key, or the file's only word.
pub fn in_text(file: &Path, text: &str) -> Vec<Known> {
    if is_public_pem(text) {
        return Vec::new();
    }
    let named = tokens(text).unwrap_or_default();
    let shaped = known_tokens(text.as_bytes()).map(|(span, _)| span);
    let mut found: Vec<_> = named.into_iter().chain(shaped).filter_map(|it| text.get(it)).collect();
    for block in text.split("-----BEGIN ").skip(1) {
        let mut pieces = block.split("-----");
        found.extend(pieces.next().filter(|it| it.contains("PRIVATE")).and(pieces.next()));
    }
    let word = text.trim_start_matches('\u{feff}').trim();
    found.extend(Some(word).filter(|word| !word.contains(char::is_whitespace)));
    let known = |(index, secret): (usize, &str)| {
        Known::new("", secret, &placeholder_for(file, &index.to_string()), true)
    };
    found.into_iter().enumerate().map(known).collect()
}

/// Pairs each placeholder in `stand_in` with the piece of `value` that it replaces.
fn aligned<'a>(value: &'a str, stand_in: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
    let spans: Vec<_> = placeholders_in(stand_in).collect();
    let (first, last) = spans.first().zip(spans.last())?;
    let mut rest = value.strip_prefix(&stand_in[..first.start])?;
    rest = rest.strip_suffix(&stand_in[last.end..])?;
    let mut pairs = Vec::new();
    for [span, next] in spans.array_windows() {
        let secret;
        (secret, rest) = rest.split_once(&stand_in[span.end..next.start])?;
        pairs.push((secret, &stand_in[span.clone()]));
    }
    pairs.push((rest, &stand_in[last.clone()]));
    Some(pairs)
}

fn is_distinctive(secret: &str) -> bool {
    let is_in_words = |it: char| it.is_alphabetic() || " _-./".contains(it);
    let is_words = secret.chars().all(is_in_words) && !looks_random(secret.as_bytes());
    // A number may stand in JSON without quotes, where no placeholder can replace it.
    secret.parse::<f64>().is_err()
        && secret.len() >= if is_words { MIN_WORDS_ONLY } else { MIN_DISTINCTIVE }
        && !is_listed(COMMON, secret.trim_end_matches(|it: char| !it.is_alphabetic()))
}

/// Whether the secret is a word that software has for its default password.
pub fn is_common(secret: &str) -> bool {
    is_listed(COMMON, secret)
}
