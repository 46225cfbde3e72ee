//! Stand-ins: copies of a settings file with its keys, structure and harmless values, and a
//! placeholder for every other value. An edit of a stand-in can be merged into the real file.
//!
//! Each format's reader only says where the keys, values and comments are. All else is shared.
//! What a reader does not understand, it refuses, and then nothing of the file is shown.

mod erb;
mod errors;
mod format;
mod json;
mod judge;
mod keys;
mod lines;
mod merge;
mod placeholder;
mod references;
mod rewrite;
mod shapes;
#[cfg(test)]
mod tests;
mod text;
mod toml;
mod tree;
mod urls;
mod xml;
mod yaml;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use errors::Cause;
pub use errors::{Unmergeable, Unparsed};
pub use format::Format;
use keys::Key;
pub use placeholder::{has_placeholder, placeholder_for, placeholders_in};
pub use rewrite::Change;
use text::Edit;
use tree::{Kind, Spelling};

pub const MAX_BYTES: usize = 1 << 20;
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// One value of a file. A key that may itself be a secret is an entry too, with that key as its
/// value. It has no `Debug`, so that it cannot be logged by accident.
#[derive(Clone)]
pub struct Entry {
    /// Such as `API_KEY`, `production.password` or `servers[0].url`. It need not be unique.
    pub name: String,
    /// Without its quotes and escapes.
    pub value: String,
    /// The name without list indices, which stays the same when a list gains an item.
    place: String,
    key: Key,
    /// The length of `TOKEN=` in a list item such as `TOKEN=x`, which is a key and not a value.
    head: usize,
    spelling: Spelling,
}

impl Entry {
    /// Whether the value is plainly harmless. This is the test for an uncommitted file.
    pub fn is_harmless(&self) -> bool {
        match self.spelling.kind {
            Kind::Key => false,
            Kind::Flag => true,
            _ => judge::is_harmless(&self.key, self.own_value()),
        }
    }

    /// Whether the key or the value's shape suggests a secret. This is the test for a committed
    /// file, or a tool's settings.
    pub fn looks_secret(&self) -> bool {
        match self.spelling.kind {
            Kind::Key => judge::key_looks_secret(&self.value),
            Kind::Flag => false,
            _ => judge::looks_secret(&self.key, self.own_value()),
        }
    }

    fn own_value(&self) -> &str {
        &self.value[self.head..]
    }
}

pub struct Document {
    format: Format,
    /// The byte-order mark, or nothing. It is not a part of `text`.
    mark: &'static str,
    text: String,
    entries: Vec<Entry>,
    comments: Vec<Range<usize>>,
    has_short_placeholders: bool,
}

impl Document {
    pub fn parse(format: Format, text: &str) -> Result<Self, Unparsed> {
        let mark = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
        let text = &text[mark.len()..];
        let read = || {
            if text.len() > MAX_BYTES {
                return Err(Cause::TooLarge.at(MAX_BYTES));
            }
            if let Some(at) = text.find('\0') {
                return Err(Cause::Binary.at(at));
            }
            let mut tree = match format {
                Format::Json => json::read(text),
                Format::Yaml => yaml::read(text),
                Format::Toml => toml::read(text),
                Format::Xml => xml::read(text),
                _ => lines::read(format, text),
            }?;
            tree.comments.sort_by_key(|comment| comment.start);
            Ok((tree.entries()?, tree.comments))
        };
        let (entries, comments) = read().map_err(|fault| Unparsed::new(format, text, fault))?;
        Ok(Self {
            format,
            mark,
            text: text.to_owned(),
            entries,
            comments,
            has_short_placeholders: false,
        })
    }

    /// Cuts each placeholder to the length of its value. That tells the length, and `has_placeholder`
    /// no longer knows it, so this is only for values that are in git's history anyway.
    pub fn shorten_placeholders(&mut self) {
        self.has_short_placeholders = true;
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Whether a comment holds something that looks secret, such as a commented-out token.
    pub fn has_secret_comment(&self) -> bool {
        self.comments.iter().any(|at| judge::comment_looks_secret(&self.text[at.clone()]))
    }

    /// The file without its comments, and with a placeholder for each entry that is not shown.
    /// `seed` is the file's absolute path.
    ///
    /// An empty value, and a boolean or null of a typed format, always stay. A value that YAML
    /// aliases repeat is shown only if all of its entries are.
    pub fn stand_in(&self, seed: &Path, is_shown: &dyn Fn(&Entry) -> bool) -> String {
        self.mark.to_owned() + &text::apply(&self.text, &self.edits(seed, is_shown))
    }

    /// What turns the text into its stand-in, sorted and disjoint. A comment's edit has no text.
    fn edits(&self, seed: &Path, is_shown: &dyn Fn(&Entry) -> bool) -> Vec<Edit> {
        let has_content =
            |it: &&Entry| it.spelling.kind != Kind::Flag && !it.own_value().is_empty();
        let hidden = self.entries.iter().filter(has_content).filter(|entry| !is_shown(entry));
        let mut hidden: HashSet<_> = hidden.map(|entry| entry.spelling.span.start).collect();

        let mut edits = text::comment_removals(&self.text, &self.comments);
        let mut repeats = HashMap::new();
        for entry in &self.entries {
            let repeat = repeats.entry(&entry.name).and_modify(|count| *count += 1).or_insert(0);
            let span = entry.spelling.span.clone();
            if has_content(&entry) && hidden.remove(&span.start) {
                let spelled = |cut| placeholder::spelled(self.format, entry, seed, *repeat, cut);
                let mut text = spelled(0);
                if self.has_short_placeholders && text.len() > span.len() {
                    text = spelled(text.len() - span.len());
                }
                edits.push(Edit { span, text });
            }
        }
        // A comment inside a hidden value goes with that value.
        edits.sort_by_key(|edit| edit.span.start);
        edits.dedup_by(|next, kept| {
            let overlaps = next.span.start < kept.span.end;
            if overlaps {
                kept.span.end = kept.span.end.max(next.span.end);
            }
            overlaps
        });
        edits
    }
}
