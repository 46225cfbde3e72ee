//! Puts boxgate's entry into an editor's JSON settings, and leaves the rest as the user wrote it.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use serde_json::{Map, Value, json};

use super::Registration;
use crate::base::error::{Context, Error, Result};

const BOM: &str = "\u{feff}";

/// What the editors themselves accept: JSON with comments and trailing commas.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub enum Location {
    Home(&'static str),
    ConfigHome(&'static str),
}

/// An editor's Flatpak, which keeps its settings in a folder of its own.
pub struct Flatpak {
    pub id: &'static str,
    /// How to get the editor out of Flatpak's sandbox.
    pub remedy: &'static str,
}

pub struct JsonSettings {
    pub(super) linux: Location,
    pub(super) macos: Location,
    /// The top-level key that lists agents by name.
    pub(super) section: &'static str,
    pub(super) entry_type: Option<&'static str>,
    pub(super) flatpak: Option<Flatpak>,
    pub next_step: &'static str,
}

impl JsonSettings {
    pub fn file(&self, home: &Path, config_home: &Path) -> PathBuf {
        match if cfg!(target_os = "macos") { &self.macos } else { &self.linux } {
            Location::Home(path) => home.join(path),
            Location::ConfigHome(path) => config_home.join(path),
        }
    }

    /// The settings of the editor's Flatpak, if the user has ever started that.
    pub fn flatpak_file(&self, home: &Path) -> Option<PathBuf> {
        let folder = home.join(".var/app").join(self.flatpak.as_ref()?.id);
        folder.is_dir().then(|| self.file(home, &folder.join("config")))
    }

    /// Settings that hold nothing but the entry.
    pub fn example(&self, registration: &Registration) -> String {
        let settings = json!({ self.section: { registration.name(): self.entry(registration) } });
        format!("{settings:#}\n")
    }

    fn entry(&self, registration: &Registration) -> Map<String, Value> {
        let mut entry = Map::new();
        entry.extend(self.entry_type.map(|name| ("type".into(), name.into())));
        entry.insert("command".into(), json!(registration.program));
        entry.insert("args".into(), json!(["acp", registration.agent]));
        entry
    }

    /// The file's text with the entry in it. `None` if the file has the entry already.
    pub fn merge_file(&self, file: &Path, registration: &Registration) -> Result<Option<String>> {
        let old = match fs::read_to_string(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.with_context(|| format!("cannot read {}", file.display()))?,
        };
        let text = self.merge(&old, registration).map_err(|error| {
            error
                .within(format!("{} was left untouched", file.display()))
                .fix("correct the file, then run this command again")
        })?;
        Ok((text != old).then_some(text))
    }

    pub(super) fn merge(&self, text: &str, registration: &Registration) -> Result<String> {
        let (bom, text) = text.strip_prefix(BOM).map_or(("", text), |rest| (BOM, rest));
        let root = CstRootNode::parse(text, &SYNTAX).context("it is not valid JSON")?;
        let top = root.object_value_or_create().ok_or(Error::new("it is not a JSON object"))?;
        let entry = object_at(&object_at(&top, self.section)?, &registration.name())?;
        for (key, value) in self.entry(registration) {
            match property(&entry, &key) {
                None => drop(entry.append(&key, input(&value))),
                Some(old) if old.value().is_some_and(|old| already_has(&old, &value)) => {}
                Some(old) => old.set_value(input(&value)),
            }
        }
        Ok(format!("{bom}{root}"))
    }
}

/// Finds the last occurrence of a key, which is the one that editors use.
fn property(object: &CstObject, key: &str) -> Option<CstObjectProp> {
    object.properties().into_iter().rfind(|it| it.decoded_name().is_some_and(|name| name == key))
}

fn object_at(parent: &CstObject, key: &str) -> Result<CstObject> {
    let found = property(parent, key);
    let found = found.unwrap_or_else(|| parent.append(key, CstInputValue::Object(Vec::new())));
    if found.value().is_some_and(|value| value.as_null_keyword().is_some()) {
        return Ok(found.object_value_or_set());
    }
    found.object_value().ok_or_else(|| Error::new(format!("{key:?} is not a JSON object")))
}

/// Whether the setting already has our value. Arguments that the user added after ours, such as
/// `--policy plan`, do not count as a difference, so they are kept.
fn already_has(node: &CstNode, value: &Value) -> bool {
    match value {
        Value::Array(ours) => node.as_array().map(|it| it.elements()).is_some_and(|theirs| {
            theirs.len() >= ours.len() && theirs.iter().zip(ours).all(|(a, b)| already_has(a, b))
        }),
        _ => node.as_string_lit().is_some_and(|it| it.decoded_value().is_ok_and(|it| *value == it)),
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        _ => CstInputValue::String(value.as_str().unwrap_or_default().to_owned()),
    }
}

pub fn replace_file(file: &Path, text: &str) -> io::Result<()> {
    // Write to the link's target, even if that does not exist yet, so that a link into a
    // dotfiles repository stays a link. A loop of links would already have failed the read.
    let mut target = std::path::absolute(file)?;
    while let Ok(next) = target.read_link() {
        target.pop();
        target.push(next);
    }
    let directory = target.parent().unwrap_or(&target);
    fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(text.as_bytes())?;
    if let Ok(old) = target.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file().sync_all()?;
    file.persist(&target)?;
    Ok(())
}
