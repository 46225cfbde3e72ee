//! Reads a tool's settings file as a flat list of names and values.

use std::collections::HashMap;

use quick_xml::escape::unescape;
use quick_xml::events::Event;
use serde_json::Value;

use crate::secrets::formats::{Document, Format, MAX_BYTES};

/// A longer name or value is passed over, and so is all below that name.
const MAX_NAME: usize = 512;
pub const MAX_VALUE: usize = 16 << 10;

/// A name is like `index[0].url`. The items of a list of texts all have the list's name.
pub type Entries = Vec<(String, String)>;

/// With no format, the text is pip's list of requirements. A file that does not parse has no entries.
pub fn entries(format: Option<Format>, text: &str) -> Entries {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut entries = match format {
        _ if text.len() > MAX_BYTES => Vec::new(),
        None => of_requirements(text),
        Some(Format::Npmrc) => of_npmrc(text),
        Some(Format::Toml) => of_tree(toml::from_str(text).ok()),
        Some(Format::Yaml) => of_tree(serde_saphyr::from_str(text).ok()),
        Some(Format::Xml) => of_xml(text).unwrap_or_default(),
        Some(format) => {
            let document = Document::parse(format, text);
            let all = document.iter().flat_map(Document::entries);
            all.map(|entry| (entry.name.clone(), entry.value.clone())).collect()
        }
    };
    entries.retain(|(name, value)| name.len() <= MAX_NAME && value.len() <= MAX_VALUE);
    entries
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\r', '\n']).map(str::trim).filter(|line| !line.starts_with(['#', ';']))
}

/// npm reads the lines that it can, whatever the others are.
fn of_npmrc(text: &str) -> Entries {
    let entry = |line: &str| {
        let (name, value) = line.split_once('=')?;
        Some((unquoted(name.trim()).into(), unquoted(value.trim()).into()))
    };
    lines(text).filter_map(entry).collect()
}

fn unquoted(value: &str) -> &str {
    let quoted =
        ['"', '\''].into_iter().find_map(|mark| value.strip_prefix(mark)?.split_once(mark));
    quoted.or_else(|| value.split_once(['#', ';'])).map_or(value, |(value, _)| value.trim_end())
}

fn of_requirements(text: &str) -> Entries {
    let entry = |line: &str| {
        let (option, rest) = line.strip_prefix('-')?.split_once(['=', ' ', '\t'])?;
        let name = match option {
            "i" => "index-url",
            "f" => "find-links",
            long => long,
        };
        Some((name.into(), rest.split_whitespace().next()?.trim_matches(['"', '\'']).into()))
    };
    lines(text).filter_map(entry).collect()
}

fn of_tree(root: Option<Value>) -> Entries {
    fn add(name: &str, value: Value, entries: &mut Entries) {
        match value {
            _ if name.len() > MAX_NAME => {}
            Value::String(text) => entries.push((name.into(), text)),
            Value::Array(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    let index = if item.is_string() { String::new() } else { format!("[{index}]") };
                    add(&format!("{name}{index}"), item, entries);
                }
            }
            Value::Object(members) => {
                let dot = if name.is_empty() { "" } else { "." };
                members
                    .into_iter()
                    .for_each(|(key, it)| add(&format!("{name}{dot}{key}"), it, entries));
            }
            _ => {}
        }
    }
    let mut entries = Vec::new();
    add("", root.unwrap_or_default(), &mut entries);
    entries
}

/// A POM may have any XML in its plugins' settings, which the reader for stand-ins would refuse.
/// Only the second and later elements of one name have an index.
fn of_xml(text: &str) -> Option<Entries> {
    let (mut reader, mut entries) = (quick_xml::Reader::from_str(text), Vec::new());
    let (mut name, mut value) = (String::new(), String::new());
    let (mut counts, mut parents) = (HashMap::<String, usize>::new(), Vec::new());
    loop {
        let start = reader.buffer_position() as usize;
        let event = reader.read_event().ok()?;
        let spelled = text.get(start..reader.buffer_position() as usize)?;
        match event {
            Event::Start(tag) => {
                let own = tag.name().into_inner();
                let seen = *counts.entry(own.into()).and_modify(|seen| *seen += 1).or_default();
                parents.push((name.len(), std::mem::take(&mut counts)));
                name.extend([if name.is_empty() { "" } else { "." }, own]);
                name.extend((seen > 0).then(|| format!("[{seen}]")));
                value.clear();
            }
            Event::End(_) => {
                if counts.is_empty() && name.len() <= MAX_NAME {
                    entries.push((name.clone(), value.trim().to_owned()));
                }
                let length;
                (length, counts) = parents.pop()?;
                name.truncate(length);
            }
            Event::Text(_) | Event::GeneralRef(_) => {
                value += &unescape(spelled).unwrap_or_default()
            }
            Event::CData(_) => value += spelled.get("<![CDATA[".len()..spelled.len() - 3)?,
            Event::Eof => return Some(entries),
            _ => {}
        }
    }
}

/// Each machine's name, user and password. The `default` entry is for any host, so it never counts.
pub fn of_netrc(text: &str) -> Vec<[String; 3]> {
    let (mut words, mut is_in_macro) = (Vec::new(), false);
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        is_in_macro = line.starts_with("macdef") || is_in_macro && !line.is_empty();
        if !is_in_macro && !line.starts_with('#') {
            let quoted = line.contains(" \"").then(|| shlex::split(line)).flatten();
            words.extend(
                quoted.unwrap_or_else(|| line.split_whitespace().map(Into::into).collect()),
            );
        }
    }
    let (mut machines, mut words) = (Vec::<[String; 3]>::new(), words.into_iter());
    while let Some(word) = words.next() {
        if word == "machine" || word == "default" {
            machines.push(Default::default());
        }
        let field = ["machine", "login", "password"].iter().position(|it| *it == word);
        if let Some((machine, field)) = machines.last_mut().zip(field) {
            machine[field] = words.next().unwrap_or_default();
        }
    }
    machines.retain(|[machine, _, password]| !machine.is_empty() && !password.is_empty());
    machines
}

/// Fills in `${NAME}`, `${NAME?}`, which may be unset, and `${NAME:-default}`. `None` if a name has no
/// value.
pub fn expanded(text: &str, lookup: &mut dyn FnMut(&str) -> Option<String>) -> Option<String> {
    let mut parts = text.split("${");
    let start = parts.next()?.to_owned();
    parts.try_fold(start, |text, part| {
        let (reference, rest) = part.split_once('}')?;
        let value = lookup(reference).or_else(|| {
            let optional = reference.strip_suffix('?').map(|name| (name, ""));
            let (name, default) = optional.or(reference.split_once('-'))?;
            Some(lookup(name.trim_end_matches(':')).unwrap_or(default.into()))
        })?;
        Some(text + &value + rest).filter(|text| text.len() <= MAX_VALUE)
    })
}
