//! Holds a fork's changes to the rules that a box in the project would have met.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use super::baseline::{Baseline, Changes};
use super::layout::Layout;
use super::listing::{Listing, below};
use super::version::{Node, Version};
use crate::base::error::Result;
use crate::secrets::formats::has_placeholder;
use crate::workspace::held::{self, HeldChange};
use crate::workspace::projection::{Admission, Projection};

/// The changes that stay in the fork, each with a reason that is worded to follow "because".
pub type Left = BTreeMap<PathBuf, String>;

pub struct Rules<'a> {
    pub project: &'a Projection,
    pub layout: &'a Layout,
    pub listing: &'a Listing,
    pub baseline: &'a Baseline,
    /// The project's own changes since the baseline.
    pub changes: &'a Changes,
}

impl Rules<'_> {
    /// Takes out of `edits` what may never reach the project.
    pub fn refuse(&self, edits: &mut Changes, left: &mut Left) {
        let repositories = self.new_repositories(edits);
        edits.retain(|path, version| {
            let why = match self.admit(path, version) {
                Admission::Refused(why) => why,
                _ if self.layout.is_in_other_history(path) => "only git's history is applied",
                _ if path.ancestors().any(|it| repositories.contains(it)) => {
                    "git on the host would take its folder for a repository"
                }
                _ if version
                    .as_ref()
                    .and_then(|it| it.node.target())
                    .is_some_and(|it| self.leaves_project(path, it)) =>
                {
                    "it is a link that leads out of the project"
                }
                _ => return true,
            };
            left.insert(path.clone(), why.into());
            false
        });
    }

    fn admit(&self, path: &Path, version: &Option<Version>) -> Admission {
        let is_directory = version
            .as_ref()
            .map_or(self.listing.is_directory(path) == Some(true), |it| it.node.is_directory());
        self.project.admit(path, is_directory, version.as_ref().and_then(|it| it.node.target()))
    }

    /// The folders to which the edits would give `HEAD`, `objects` and `refs`. For the top of a work
    /// tree, only those names are returned.
    fn new_repositories(&self, edits: &Changes) -> BTreeSet<PathBuf> {
        const MARKERS: [&str; 4] = ["HEAD", "objects", "refs", "commondir"];
        // A removal does not count, since it may yet be refused.
        let has = |path: PathBuf| {
            edits.get(&path).is_some_and(Option::is_some) || path.symlink_metadata().is_ok()
        };
        let marked = edits
            .keys()
            .filter(|path| MARKERS.iter().any(|it| path.ends_with(it)))
            .filter_map(|it| it.parent());
        let mut found = BTreeSet::new();
        for folder in marked {
            let has = |name| has(folder.join(name));
            if has("HEAD") && (has("commondir") || has("objects") && has("refs")) {
                match folder == self.layout.workspace || has(".git") {
                    true => found.extend(MARKERS.map(|name| folder.join(name))),
                    false => _ = found.insert(folder.to_owned()),
                }
            }
        }
        found
    }

    fn leaves_project(&self, link: &Path, target: &Path) -> bool {
        let (mut end, mut has_name) = (link.with_file_name(""), false);
        for part in target.components() {
            match part {
                // That name may be a link, now or later, and `..` would then start from its end.
                Component::ParentDir if has_name => return true,
                Component::ParentDir => _ = end.pop(),
                _ => {
                    has_name |= matches!(part, Component::Normal(_));
                    end.push(part);
                }
            }
        }
        // The way may lead through a link of the user's own.
        let resolved = end.ancestors().find_map(|it| it.canonicalize().ok());
        ![Some(end), resolved].iter().flatten().all(|it| it.starts_with(&self.layout.workspace))
    }

    /// Takes out of `edits` what the user has to review, and returns it. Parents come first.
    pub fn hold(
        &self,
        edits: &mut Changes,
        ignored: &BTreeSet<PathBuf>,
        left: &mut Left,
    ) -> Result<Vec<HeldChange>> {
        let (all, mut held) = (std::mem::take(edits), Vec::new());
        for (path, version) in &all {
            let before = self.baseline.with_changes(self.changes, path)?;
            let admission = self.admit(path, version);
            let is_copied_stand_in = |it: &Version| {
                let has = |it: &Version| it.bytes().is_some_and(|bytes| has_placeholder(bytes));
                has(it) && !before.as_ref().is_some_and(has) && !ignored.contains(path)
            };
            let is_folder =
                |it: &Option<Version>| it.as_ref().is_none_or(|it| it.node.is_directory());
            let change = match admission {
                Admission::StandIn => self.edit_of_stand_in(path, &before, version),
                _ if version.as_ref().is_some_and(is_copied_stand_in) => {
                    Err("it holds a placeholder in the place of a secret".into())
                }
                // A protected folder comes with its first file, and goes after its last.
                Admission::Protected if is_folder(&before) && is_folder(version) => {
                    if version.is_none() || below(&all, path).next().is_none() {
                        edits.insert(path.clone(), version.clone());
                    }
                    continue;
                }
                Admission::Protected => shown(&before)
                    .zip(shown(version))
                    .ok_or_else(|| "it is too large to show".into())
                    .map(|(before, after)| HeldChange {
                        path: path.clone(),
                        before,
                        after,
                        edit: None,
                        masks_values: false,
                        obstacle: None,
                    }),
                Admission::Plain | Admission::Refused(_) => {
                    edits.insert(path.clone(), version.clone());
                    continue;
                }
            };
            match change {
                Ok(change) => held.push(change),
                Err(why) => _ = left.insert(path.clone(), why),
            }
        }
        Ok(held)
    }

    fn edit_of_stand_in(
        &self,
        path: &Path,
        before: &Option<Version>,
        after: &Option<Version>,
    ) -> Result<HeldChange, String> {
        let (Some(mode), Some(after @ held::Version::File { .. }), Some(edited)) = (
            before.as_ref().and_then(Version::mode),
            shown(after),
            after.as_ref().and_then(Version::bytes),
        ) else {
            return Err("it is hidden".into());
        };
        let (real, edit) = self.project.merge_edit(path, edited)?;
        // A save by rename must not widen the mode of a file with secrets.
        let merged = held::Version::File { contents: edit.contents.clone(), mode };
        let before = held::Version::File { contents: real, mode };
        Ok(HeldChange {
            path: path.to_owned(),
            before,
            after,
            edit: Some((edit, merged)),
            masks_values: true,
            obstacle: None,
        })
    }
}

/// `None` for a large file.
fn shown(version: &Option<Version>) -> Option<held::Version> {
    let Some(version) = version else { return Some(held::Version::Absent) };
    Some(match (&version.node, version.node.target()) {
        (_, Some(target)) => held::Version::Link(target.to_owned()),
        (&Node::File { mode, .. }, _) => {
            held::Version::File { contents: version.bytes()?.to_vec(), mode }
        }
        _ => held::Version::Directory,
    })
}

/// What the project gets of a change that the user has accepted.
pub fn accepted(change: &HeldChange) -> Option<Version> {
    match change.applied() {
        held::Version::Absent => None,
        held::Version::Directory => Some(Version::directory(0o755)),
        held::Version::File { contents, mode } => Some(Version::file(&contents[..], *mode)),
        held::Version::Link(target) => Some(Version::link(target)),
    }
}
