//! Replaces known secrets with their placeholders in a JSON text.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use percent_encoding::percent_decode_str;

use super::known::Part;
use super::prefixes::{PREFIX, Prefixes};
use super::randomness::looks_random;

/// A key is often printed line by line, with line numbers or other line ends.
const MIN_LINE: usize = 32;
/// A secret may be a user and a password, of which a text has one.
const MIN_HALF: usize = 16;
/// A longer text is no key, but a file's data.
const MAX_SPELLING: usize = 16 << 10;
/// The limit on all spellings together. The search takes about 20 bytes of memory for each byte.
const MAX_BYTES: usize = 2 << 20;

/// `T` says where a secret comes from.
pub struct Masker<T> {
    prefixes: Prefixes,
    finder: AhoCorasick,
    /// For each pattern of `finder`.
    replacements: Vec<(String, T)>,
}

impl<T: Clone> Masker<T> {
    /// `None` if no part is distinctive. Of two equal secrets, the first one's placeholder counts.
    pub fn new<'a>(parts: impl Iterator<Item = (&'a Part, T)>) -> Option<Self> {
        let (mut all, mut bytes) = (BTreeMap::new(), 0);
        for (part, source) in parts.filter(|(part, _)| part.is_distinctive) {
            for spelling in
                spellings(&part.secret).filter(|it| (PREFIX..=MAX_SPELLING).contains(&it.len()))
            {
                if bytes + spelling.len() <= MAX_BYTES && !all.contains_key(&spelling) {
                    bytes += spelling.len();
                    all.insert(spelling, (in_json(&part.placeholder), source.clone()));
                }
            }
        }
        if all.is_empty() {
            return None;
        }
        // The kind that the library would pick takes 25 times the memory.
        let kind = Some(AhoCorasickKind::ContiguousNFA);
        let finder = AhoCorasick::builder()
            .kind(kind)
            .match_kind(MatchKind::LeftmostLongest)
            .build(all.keys());
        let finder = finder.expect("the limits on known secrets are far below the library's");
        let prefixes = Prefixes::of(all.keys().map(String::as_bytes));
        Some(Self { prefixes, finder, replacements: all.into_values().collect() })
    }

    /// `None` if the text has no secret. `found` hears of each one.
    pub fn masked(&self, json: &[u8], mut found: impl FnMut(&T)) -> Option<Vec<u8>> {
        let (mut masked, mut copied) = (Vec::new(), 0);
        while let Some(skipped) = self.prefixes.first_in(&json[copied..])
            && let Some(hit) = self.finder.find(Input::new(json).range(copied + skipped..))
        {
            let (placeholder, source) = &self.replacements[hit.pattern()];
            found(source);
            // The text before may end in an escape that only happens to spell the secret's start.
            let start = (hit.start()
                + rest_of_escape(&json[copied..hit.start()], json[hit.start()]))
            .min(hit.end());
            masked.reserve(json.len() - copied + placeholder.len());
            masked.extend(&json[copied..start]);
            masked.extend(placeholder.as_bytes());
            copied = hit.end();
        }
        (copied > 0).then(|| {
            masked.extend(&json[copied..]);
            masked
        })
    }
}

/// How a secret may stand in a JSON string: as it is, inside a string of source code or JSON, and
/// with or without a URL's encoding.
fn spellings(secret: &str) -> impl Iterator<Item = String> {
    let encoded = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let decoded = percent_decode_str(secret).decode_utf8_lossy().into_owned();
    let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE);
    let halves = secret.split(':').filter(|it| it.len() >= MIN_HALF && looks_random(it.as_bytes()));
    let whole = [secret.into(), in_json(secret), encoded, decoded].into_iter();
    let plain =
        whole.filter(|it| it.len() <= MAX_SPELLING).chain(lines.chain(halves).map(str::to_owned));
    plain.map(|it| in_json(&it)).flat_map(|json| {
        // Go's and Python's JSON escape more than they must.
        [escaped(&json, |it| "&<>".contains(it)), escaped(&json, |it| !it.is_ascii()), json]
    })
}

fn escaped(json: &str, is_escaped: fn(char) -> bool) -> String {
    let mut text = String::new();
    for character in json.chars() {
        match is_escaped(character) {
            true => text.extend(
                character.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}")),
            ),
            false => text.push(character),
        }
    }
    text
}

fn in_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// How many bytes after `before` still belong to an escape that begins in it. `next` is the first.
fn rest_of_escape(before: &[u8], next: u8) -> usize {
    let is_escaping =
        |text: &[u8]| text.iter().rev().take_while(|it| **it == b'\\').count() % 2 == 1;
    if is_escaping(before) {
        return if next == b'u' { 5 } else { 1 };
    }
    let has_digits = |count: &usize| {
        let start = before.len().checked_sub(count + 1);
        start.is_some_and(|at| before[at] == b'u' && is_escaping(&before[..at]))
    };
    (0..4).find(has_digits).map_or(0, |count| 4 - count)
}
