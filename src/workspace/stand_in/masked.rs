//! A settings file with placeholders: which of its values the box sees, and how an edit of what the
//! box saw becomes an edit of the real file.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::HiddenFile;
use super::ordinary::is_no_credential;
use crate::base::text;
use crate::secrets::formats::{Document, Entry, Format};
use crate::secrets::known::{self, Known};
use crate::workspace::box_written::Digest;
use crate::workspace::held::CHANGED_OUTSIDE;

/// Tools stop working without their other settings, so in these files only credentials are secret.
const TOOL_SETTINGS: [&str; 3] = [".npmrc", ".yarnrc", ".yarnrc.yml"];

pub struct Masked {
    path: PathBuf,
    real: Vec<u8>,
    document: Document,
    /// The names and values that the box sees although they are not plainly harmless.
    known: HashSet<(String, String)>,
    text: String,
    /// How many newlines follow the text, to give it the size that git's index has.
    padding: usize,
}

/// The box's edit of a stand-in, carried over to the real file.
#[derive(Debug, Clone)]
pub struct MergedEdit {
    /// The stand-in and the box's version of it, which the user is shown.
    pub shown: [String; 2],
    pub contents: Vec<u8>,
    /// The names whose secret values the edit replaces or removes.
    pub lost: Vec<String>,
    /// The values that the box has written, and so may go on seeing.
    pub written: Vec<Digest>,
}

impl Masked {
    pub(super) fn new(
        file: &HiddenFile,
        document: Document,
        real: Vec<u8>,
        is_committed: bool,
    ) -> Self {
        let HiddenFile { survey, path, .. } = *file;
        let parse = |text: &str| Document::parse(Format::of(path)?, text).ok();
        let is_trusted = is_committed || TOOL_SETTINGS.iter().any(|name| path.ends_with(name));
        let blob = (file.tracked.is_some() && !is_trusted).then(file.blob).flatten();
        let committed = blob.and_then(|blob| parse(str::from_utf8(&blob).ok()?));
        let templates: Vec<_> = survey.templates_for(path).filter_map(parse).collect();
        let (committed, templates): (_, Vec<_>) =
            (committed.as_ref().map(values), templates.iter().map(values).collect());

        let is_known = |entry: &&Entry| {
            let is_in = |values: &HashMap<_, _>| values.get(&*entry.name) == Some(&&*entry.value);
            (is_trusted || committed.as_ref().is_some_and(is_in)) && is_no_credential(entry)
                || templates.iter().any(is_in)
                || survey.rules.reveals_value(path, &entry.name)
                || survey.box_written.contains(&Digest::of_value(path, entry))
        };
        let known = document.entries().iter().filter(is_known).map(pair).collect();
        let (path, text) = (path.to_owned(), String::new());
        let mut masked = Self { path, real, document, known, text, padding: 0 };
        masked.text = masked.document.stand_in(&masked.path, &|entry| masked.shows(entry));
        // With any other size, git would call the file modified: in the box at once, and on the host
        // once the box's git has recorded that size.
        let size = if is_committed { masked.real.len() } else { file.indexed_size() };
        if is_committed && masked.text.len() > size {
            masked.document.shorten_placeholders();
            masked.text = masked.document.stand_in(&masked.path, &|entry| masked.shows(entry));
        }
        masked.padding = size.saturating_sub(masked.text.len());
        masked
    }

    fn shows(&self, entry: &Entry) -> bool {
        self.known.contains(&pair(entry)) || entry.is_harmless()
    }

    fn secrets(&self) -> impl Iterator<Item = &Entry> {
        self.document.entries().iter().filter(|entry| !self.shows(entry))
    }

    pub fn has_secrets(&self) -> bool {
        self.secrets().next().is_some()
    }

    /// The names that have a placeholder.
    pub fn secret_names(&self) -> Vec<String> {
        self.secrets().map(|entry| entry.name.clone()).collect()
    }

    pub fn known(&self) -> Vec<Known> {
        known::in_document(&self.document, &self.text)
    }

    pub(super) fn why(&self) -> String {
        match self.secret_names().as_slice() {
            [] => "its comments, or a value that you add later, may be secret".into(),
            names => format!("these values may be secret: {}", text::some_of(names, 12)),
        }
    }

    pub fn size(&self) -> usize {
        self.text.len() + self.padding
    }

    pub fn bytes(&self) -> Vec<u8> {
        (self.text.clone() + &"\n".repeat(self.padding)).into_bytes()
    }

    /// `real` is the host's file as it is now. An error is worded to follow "because".
    pub fn merge(&self, real: &[u8], edited: &[u8]) -> Result<MergedEdit, String> {
        if real != self.real {
            return Err(CHANGED_OUTSIDE.into());
        }
        let edited = str::from_utf8(edited).map_err(|_| "the new version is not UTF-8")?;
        let edited = self.without_padding(edited);
        let merged = self.document.merge(&self.path, &|entry| self.shows(entry), &edited);
        let merged = merged.map_err(|error| error.to_string())?;
        let parsed = Format::of(&self.path).and_then(|it| Document::parse(it, &merged).ok());
        let after = parsed.ok_or("the merged file does not parse")?;
        let [had, has] = [&self.document, &after]
            .map(|document| document.entries().iter().map(pair).collect::<HashSet<_>>());
        let lost = self.secrets().filter(|entry| !has.contains(&pair(entry)));
        // A value is the box's only if its own version spells it out. The merge may have put a
        // secret into a changed value, such as the password of a URL.
        let is_written =
            |entry: &&Entry| !had.contains(&pair(entry)) && edited.contains(&entry.value);
        let written = after.entries().iter().filter(is_written);
        Ok(MergedEdit {
            lost: lost.map(|entry| entry.name.clone()).collect(),
            written: written.map(|entry| Digest::of_value(&self.path, entry)).collect(),
            contents: merged.into_bytes(),
            shown: [self.text.clone(), edited],
        })
    }

    /// A line that the box appended lies after the padding.
    fn without_padding(&self, edited: &str) -> String {
        match edited.rsplit_once(&"\n".repeat(self.padding)) {
            Some((before, after)) if !after.is_empty() && !before.ends_with('\n') => {
                format!("{before}\n{after}")
            }
            Some((before, after)) => [before, after].concat(),
            None => edited.to_owned(),
        }
    }
}

fn pair(entry: &Entry) -> (String, String) {
    (entry.name.clone(), entry.value.clone())
}

/// One value for each name. A box can write a template or a blob, and could otherwise try a whole
/// list of guesses at a password in one of them.
fn values(document: &Document) -> HashMap<&str, &str> {
    document.entries().iter().map(|entry| (&*entry.name, &*entry.value)).collect()
}
