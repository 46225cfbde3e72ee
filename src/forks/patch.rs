//! A fork's changes to files, as a patch or as pairs of texts.

use std::path::PathBuf;

use super::Work;
use super::git::{Files, OnlyInGit, Scratch};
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
    /// What `git apply` takes. It leaves out folders and large files, which `summary` names. What only git
    /// has is in comments.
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
        let patch = |old: &Files, new: &Files| match old.is_empty() && new.is_empty() {
            true => Ok(Vec::new()),
            false => Scratch::new(&self.git, &self.fork, false)?.patch(old, new),
        };
        let mut all = Vec::new();
        for OnlyInGit { place, old, new } in self.only_in_git()? {
            all.extend(format!("# In {place}, and not in the work tree:\n").bytes());
            let lines = patch(&old, &new)?;
            let lines = lines.split_inclusive(|byte| *byte == b'\n');
            all.extend(lines.flat_map(|line| b"#   ".iter().chain(line)));
        }
        all.extend(patch(&old, &new)?);
        Ok(all)
    }

    pub fn diffs(&self) -> Result<Vec<FileDiff>> {
        let mut diffs = Vec::new();
        for (path, after) in self.changed() {
            diffs.extend(FileDiff::of(
                path.clone(),
                self.baseline.version(path)?.as_ref(),
                after.as_ref(),
            ));
        }
        for OnlyInGit { place, old, new } in self.only_in_git()? {
            for (name, after) in &new {
                let mut path = self.fork.layout.workspace.join(name).into_os_string();
                path.push(format!(" (only in {})", place.replace('`', "")));
                diffs.extend(FileDiff::of(path.into(), old.get(name), Some(after)));
            }
        }
        Ok(diffs)
    }

    fn only_in_git(&self) -> Result<Vec<OnlyInGit>> {
        let each = self.repositories.iter().map(|it| it.only_in_git(self));
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

impl FileDiff {
    /// `None` unless the text has changed. The summary says what the others are.
    fn of(path: PathBuf, old: Option<&Version>, new: Option<&Version>) -> Option<Self> {
        let text = |version: Option<&Version>| match version {
            None => Some(None),
            Some(it) if it.node.target().is_some() || it.bytes()?.contains(&0) => None,
            Some(it) => Some(Some(String::from_utf8_lossy(it.bytes()?).into_owned())),
        };
        let (old, new) = (text(old)?, text(new)?);
        (old != new).then(|| Self { path, old, new: new.unwrap_or_default() })
    }
}
