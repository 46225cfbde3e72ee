//! Templates such as `.env.example`. A value that stands in one is no secret in the files beside it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Survey;
use crate::base::host::files::read_unless_link;
use crate::secrets::names::{self, Named};

/// The limits for one template, and for the templates of one tree and of one folder.
const MAX_BYTES: usize = 64 << 10;
const MAX_IN_TREE: usize = 256;
const MAX_IN_FOLDER: usize = 8;

/// The texts, by folder and name. A box keeps those that it started with, so it cannot test its
/// guesses at a password by editing one.
pub type Templates = BTreeMap<PathBuf, BTreeMap<String, String>>;

/// Reads the file if it is a template that may matter.
pub fn note(survey: &mut Survey, file: &Path) {
    let Some((folder, name)) = file.parent().zip(file.file_name().and_then(|it| it.to_str()))
    else {
        return;
    };
    if matches!(names::judge(name), Some(Named::Public(_)))
        && survey.templates.values().map(BTreeMap::len).sum::<usize>() < MAX_IN_TREE
        && survey.templates.get(folder).is_none_or(|known| known.len() < MAX_IN_FOLDER)
        && let Ok(Some(text)) = read_unless_link(file)
        && text.len() <= MAX_BYTES
    {
        survey.templates.entry(folder.to_owned()).or_default().insert(name.to_owned(), text);
    }
}

impl Survey {
    /// The texts of the visible templates in this file's folder.
    pub fn templates_for(&self, file: &Path) -> impl Iterator<Item = &str> {
        let texts = file.parent().and_then(|folder| self.templates.get(folder));
        texts.into_iter().flat_map(BTreeMap::values).map(String::as_str)
    }
}
