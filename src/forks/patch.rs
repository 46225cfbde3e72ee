//! A fork's changes to files, as a patch or as pairs of texts.

use std::path::{Path, PathBuf};

use super::Work;
use super::git::{Files, OnlyInGit, Scratch};
use super::version::Version;
use crate::base::error::Result;
use crate::base::text;

/// One changed file that is text on both sides.
pub struct FileDiff {
    pub path: PathBuf,
    /// The path as the user knows it, on one line.
    pub name: String,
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
        let mut all = patch(&old, &new)?;
        let (mut old, mut new) = (Files::new(), Files::new());
        for (index, version) in self.only_in_git()?.into_iter().enumerate() {
            // The number keeps git's order, and two stashes apart.
            let name =
                Path::new(&format!("{:04} in {}", index + 1, version.place)).join(version.name);
            old.extend(version.old.map(|it| (name.clone(), it)));
            new.insert(name, version.new);
        }
        if !new.is_empty() {
            all.extend(b"# Versions that git has, and the work tree does not:\n");
            let lines = patch(&old, &new)?;
            let lines = lines.split_inclusive(|byte| *byte == b'\n');
            all.extend(lines.flat_map(|line| b"#   ".iter().chain(line)));
        }
        Ok(all)
    }

    pub fn diffs(&self) -> Result<Vec<FileDiff>> {
        let mut diffs = Vec::new();
        for (path, after) in self.changed() {
            let before = self.baseline.version(path)?;
            diffs.extend(self.diff(path.clone(), before.as_ref(), after.as_ref()));
        }
        for OnlyInGit { place, name, old, new } in self.only_in_git()? {
            let mut path = self.fork.layout.workspace.join(name).into_os_string();
            path.push(format!(" (only in {place})"));
            diffs.extend(self.diff(path.into(), old.as_ref(), Some(&new)));
        }
        Ok(diffs)
    }

    fn only_in_git(&self) -> Result<Vec<OnlyInGit>> {
        let each = self.repositories.iter().map(|it| it.only_in_git(self));
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// `None` unless the text has changed. The summary says what the others are.
    fn diff(
        &self,
        path: PathBuf,
        old: Option<&Version>,
        new: Option<&Version>,
    ) -> Option<FileDiff> {
        let name = text::path(self.fork.layout.relative(&path));
        let text = |version: Option<&Version>| match version {
            None => Some(None),
            Some(it) if it.node.target().is_some() || it.bytes()?.contains(&0) => None,
            Some(it) => Some(Some(String::from_utf8_lossy(it.bytes()?).into_owned())),
        };
        let (old, new) = (text(old)?, text(new)?);
        (old != new).then(|| FileDiff { path, name, old, new: new.unwrap_or_default() })
    }
}
