//! A fork's changes to files, as a patch or as pairs of texts.

use std::path::PathBuf;

use super::Work;
use super::git::{Files, Scratch};
use super::version::Version;
use crate::base::error::Result;

/// One changed file that is text on both sides.
pub struct FileDiff {
    pub path: PathBuf,
    /// `None` for a new file.
    pub old: Option<String>,
    /// Empty for a removed one.
    pub new: String,
}

impl Work {
    /// What `git apply` takes. It leaves out folders and large files, which `summary` names.
    pub fn patch(&self) -> Result<Vec<u8>> {
        let (mut old, mut new) = (Files::new(), Files::new());
        for (path, after) in &self.files {
            let (before, name) = (self.baseline.version(path)?, self.fork.layout.relative(path));
            let is_large = |it: &Version| !it.node.is_directory() && it.node.git_mode().is_none();
            if !before.iter().chain(after).any(is_large) {
                old.extend(before.map(|it| (name.to_owned(), it)));
                new.extend(after.clone().map(|it| (name.to_owned(), it)));
            }
        }
        if old.is_empty() && new.is_empty() {
            return Ok(Vec::new());
        }
        Scratch::new(&self.git, &self.fork, false)?.patch(&old, &new)
    }

    pub fn diffs(&self) -> Result<Vec<FileDiff>> {
        let text = |version: &Option<Version>| match version {
            None => Some(None),
            Some(it) if it.node.target().is_some() => None,
            Some(it) => str::from_utf8(it.bytes()?)
                .ok()
                .filter(|it| !it.contains('\0'))
                .map(|it| Some(it.to_owned())),
        };
        let mut diffs = Vec::new();
        for (path, after) in self.changed() {
            if let Some((old, new)) =
                text(&self.baseline.version(path)?).zip(text(after)).filter(|(old, new)| old != new)
            {
                diffs.push(FileDiff { path: path.clone(), old, new: new.unwrap_or_default() });
            }
        }
        Ok(diffs)
    }
}
