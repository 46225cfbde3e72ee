//! Takes entries out of a file, or gives them other values.

use super::text::{self, BLANKS, BREAKS, Edit};
use super::tree::Kind;
use super::{Document, Entry, Format, Unparsed, placeholder};

#[derive(PartialEq)]
pub enum Change {
    Keep,
    Remove,
    Replace(String),
}

impl Document {
    /// The file with these changes, and without comments. An entry that its syntax does not let go,
    /// such as one in YAML's braces, gets an empty value.
    pub fn rewritten(self, change: &mut dyn FnMut(&Entry) -> Change) -> Result<Self, Unparsed> {
        let format = self.format;
        let plain = match self.comments.is_empty() {
            true => self,
            false => {
                let removals = text::comment_removals(&self.text, &self.comments);
                Self::parse(format, &text::apply(&self.text, &removals))?
            }
        };
        let values = plain.entries.iter().filter(|entry| entry.spelling.kind != Kind::Key);
        let mut changes: Vec<_> = values.map(|entry| (entry, change(entry))).collect();
        changes.retain(|(_, change)| *change != Change::Keep);
        if changes.is_empty() {
            return Ok(Self { mark: "", ..plain });
        }
        // YAML's aliases make several entries of one value.
        changes.sort_by_key(|(entry, it)| (entry.spelling.span.start, *it != Change::Remove));
        changes.dedup_by_key(|(entry, _)| entry.spelling.span.start);

        let edit = |(entry, change): &(&Entry, Change)| {
            let replaced = |value| Edit {
                span: entry.spelling.span.clone(),
                text: match format {
                    Format::Yaml => placeholder::in_double_quotes(value),
                    _ => placeholder::written(format, &entry.spelling, value),
                },
            };
            match change {
                Change::Replace(value) => replaced(value),
                _ => match plain.extent(entry) {
                    // YAML needs the line's indentation, to know whose member it was.
                    Some(span) if format == Format::Yaml => {
                        let first =
                            &plain.text[span.start..text::line_end(&plain.text, span.start)];
                        Edit { text: format!("{first}{GAP}\n"), span }
                    }
                    Some(span) => Edit { span, text: GAP.into() },
                    None => replaced(""),
                },
            }
        };
        let edited = text::apply(&plain.text, &changes.iter().map(edit).collect::<Vec<_>>());
        let closed = match format {
            Format::Yaml => close_yaml_gaps(&edited),
            Format::Xml => close_xml_gaps(&edited),
            Format::Toml => {
                let removed = changes.iter().filter(|(_, change)| *change == Change::Remove);
                without_toml_keys(edited, removed.map(|(entry, _)| entry.place.as_str()))
            }
            _ => edited.replace(GAP, ""),
        };
        Self::parse(format, &closed)
    }

    /// The lines or the element of an entry, if it has them to itself.
    fn extent(&self, entry: &Entry) -> Option<std::ops::Range<usize>> {
        let (text, span) = (self.text.as_str(), &entry.spelling.span);
        let (before, after) = (&text[..span.start], &text[span.end..]);
        // A value may start on the line after its key.
        let lines = || {
            let start = before.trim_end().rfind(BREAKS).map_or(0, |at| at + 1);
            start..text::next_line(text, span.end)
        };
        match self.format {
            Format::Json | Format::Toml => None,
            Format::Xml if entry.spelling.quote.is_some() => None,
            Format::Xml => {
                let is_one_tag = span.is_empty() && !after.starts_with("</");
                let start = if is_one_tag { span.start } else { before.rfind('<')? };
                Some(start..span.end + after.find('>')? + 1)
            }
            Format::Yaml => {
                if !text::is_line_end(text, text::skip_blanks(text, span.end)) {
                    return None;
                }
                let lead = text[lines().start..span.start].trim();
                let is_key = lead.ends_with(':') && !lead.starts_with("- ");
                (lead == "-" || is_key && !lead.contains(['{', '[', ','])).then(lines)
            }
            _ => Some(lines()),
        }
    }
}

/// Marks where an entry was. No file that parses has this character.
const GAP: &str = "\0";

/// A key that has lost all its members goes too, because tools refuse a null in a map's place.
fn close_yaml_gaps(text: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches(BLANKS).len();
    let is_member = |line: &str, key: &str| {
        indent(line) > indent(key)
            || indent(line) == indent(key) && line.trim_start().starts_with("- ")
    };
    // From the end, so that it is known what followed each key, and what still does.
    let (mut kept, mut followed, mut follows) = (Vec::new(), "", "");
    for line in text.split_inclusive(BREAKS).rev() {
        if line.trim().is_empty() {
            kept.push(line);
            continue;
        }
        let is_emptied = line.trim_end().ends_with(':')
            && is_member(followed, line)
            && !is_member(follows, line);
        if !is_emptied && !line.contains(GAP) {
            kept.push(line);
            follows = line;
        }
        followed = line;
    }
    kept.into_iter().rev().collect()
}

/// An element that has lost all its children goes too, unless it is the root.
fn close_xml_gaps(text: &str) -> String {
    let mut parts = text.split(GAP);
    let mut closed = parts.next().unwrap_or_default().to_owned();
    for mut part in parts {
        while let Some((_, rest)) =
            part.trim_start().strip_prefix("</").and_then(|it| it.split_once('>'))
            && let Some(start) = closed.rfind('<')
            && !closed[start..].starts_with("</")
            && !closed.trim_end().ends_with("/>")
            && closed[..start].rfind('<').is_some_and(|at| !closed[at..].starts_with("<?"))
        {
            closed.truncate(start);
            part = rest;
        }
        closed += part;
    }
    closed
}

/// A place has no list indices, so a key goes from every table of a list.
fn without_toml_keys<'a>(text: String, places: impl Iterator<Item = &'a str>) -> String {
    fn remove(value: &mut toml::Value, keys: &[&str]) {
        match (value, keys) {
            (toml::Value::Array(items), _) => items.iter_mut().for_each(|it| remove(it, keys)),
            (toml::Value::Table(table), [last]) => _ = table.remove(*last),
            (toml::Value::Table(table), [first, rest @ ..]) => {
                let Some(member) = table.get_mut(*first) else { return };
                remove(member, rest);
                if member.as_table().is_some_and(toml::Table::is_empty) {
                    table.remove(*first);
                }
            }
            _ => {}
        }
    }
    let places: std::collections::BTreeSet<_> = places.collect();
    let table = text.parse::<toml::Table>().ok().filter(|_| !places.is_empty());
    let Some(mut root) = table.map(toml::Value::Table) else { return text };
    for place in places {
        remove(&mut root, &place.split('\0').skip(1).collect::<Vec<_>>());
    }
    root.as_table().map_or(text, ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_goes_with_its_key_and_with_what_it_leaves_empty() {
        let mut change = |entry: &Entry| match entry.value.as_str() {
            "old" => Change::Replace("new & \"so\"".into()),
            _ if entry.name.contains("gone") => Change::Remove,
            _ => Change::Keep,
        };
        for (format, text, expected) in [
            (Format::Npmrc, "\u{feff}a=1\rgone = x ; y\rb=2", "a=1\rb=2"),
            (Format::Ini, "[s]\r\ngone =\r\n# c\r\n  x\r\n  y\r\nb = 2\r\n", "[s]\r\nb = 2\r\n"),
            (Format::Properties, "gone=x\\\n y\nb=2\n", "b=2\n"),
            (Format::Yaml, "a:\n  b:\n    gone: x\n\nc:\n  gone: x\n  d: 1\n", "\nc:\n  d: 1\n"),
            (Format::Yaml, "e:\ngone:\n- x\n- y\nf: 1\n", "e:\nf: 1\n"),
            (
                Format::Yaml,
                "a: { gone: x }\nb:\n- gone: x\n",
                "a: { gone: \"\" }\nb:\n- gone: \"\"\n",
            ),
            (Format::Toml, "a = { gone = ['x'], b = 1 }\n[c]\ngone = 1\n", "[a]\nb = 1\n"),
            (Format::Xml, "<r><gone><a>x</a> <b/><c></c></gone><d>1</d></r>", "<r><d>1</d></r>"),
            (
                Format::Xml,
                "<?xml version=\"1.0\"?><r><gone>x</gone></r>",
                "<?xml version=\"1.0\"?><r></r>",
            ),
        ] {
            let rewritten = Document::parse(format, text).unwrap().rewritten(&mut change).unwrap();
            assert_eq!(rewritten.text, expected, "{text}");
        }
        for (format, text) in [
            (Format::Yaml, "a: old"),
            (Format::Toml, "a = 'old'"),
            (Format::Xml, "<a>old</a>"),
            (Format::Npmrc, "a=old"),
        ] {
            let rewritten = Document::parse(format, text).unwrap().rewritten(&mut change).unwrap();
            assert_eq!(rewritten.entries[0].value, "new & \"so\"", "{text}");
        }
    }
}
