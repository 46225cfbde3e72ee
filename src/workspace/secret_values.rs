//! Reads the real values of the hidden files, in the work tree and in git's history. It all blocks.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::rules::Access;
use super::stand_in::{self, HiddenFile, StandIn};
use super::survey::Survey;
use super::view::{Role, View};
use crate::base::host::git::Git;
use crate::secrets::formats::{self, Document, Entry, Format};
use crate::secrets::known::{self, Known};
use crate::secrets::roles::role_of;

const MAX_FILES: usize = 2000;
/// A hidden folder may be a large one of data, and must not use up `MAX_FILES`.
const MAX_IN_FOLDER: usize = 100;
const MAX_VALUES_IN_FILE: usize = 1000;
pub const MAX_VALUES: usize = 10_000;
const MAX_REPOSITORIES: usize = 8;
const MAX_VERSIONS: usize = 500;

#[derive(Clone)]
pub struct SecretValue {
    /// Relative to the workspace, if it is in there.
    pub file: PathBuf,
    pub known: Known,
    /// Whether the box has its placeholder, in a file of the project.
    pub is_served: bool,
}

type Stamp = Option<(u64, u64, i64, i64)>;

/// Remembers the state of the hidden files when they were last read.
#[derive(Default)]
pub struct SecretFiles {
    hidden: Vec<PathBuf>,
    stamps: Vec<(PathBuf, Stamp)>,
}

impl SecretFiles {
    /// The values in the work tree, or `None` if no hidden file has changed since the last call.
    pub fn read_if_changed(&mut self, view: &View, git: &Git) -> Option<Vec<SecretValue>> {
        let hidden = view.hidden_paths();
        if hidden == self.hidden && self.stamps.iter().all(|(path, was)| stamp(path) == *was) {
            return None;
        }
        let paths = hidden.iter().cloned().chain(hidden.iter().flat_map(|it| below(it)));
        self.stamps = paths.take(MAX_FILES).map(|path| (path.clone(), stamp(&path))).collect();
        self.hidden = hidden;

        let (mut values, mut indexes) = (Vec::new(), HashMap::new());
        view.with_rules(|view| {
            for (path, _) in self.stamps.iter().filter(|(path, _)| path.is_file()) {
                let Some(tree) = view.tree_of(path) else { continue };
                let survey = &tree.survey;
                let tracked = survey.repository_of(path).and_then(|(work_tree, _)| {
                    let index = indexes.entry(work_tree.clone());
                    let index = index.or_insert_with(|| git.tracked(work_tree).unwrap_or_default());
                    index.get(path.strip_prefix(work_tree).ok()?).cloned()
                });
                let (tracked, lineage) = (tracked.as_ref(), &survey.rules.lineage(path, false));
                if lineage.access() != Access::Hidden {
                    continue;
                }
                let blob = &|| stand_in::read_blob((survey, git), path, tracked);
                let (known, is_served) =
                    match (HiddenFile { survey, path, lineage, tracked, blob }).stand_in().0 {
                        StandIn::Itself(_) => continue,
                        StandIn::Masked(masked) => (masked.known(), tree.role != Role::Companion),
                        _ => (
                            stand_in::read(path)
                                .map_or(Vec::new(), |it| parse(survey, path, &it.1)),
                            false,
                        ),
                    };
                values.extend(located(view, path, known, is_served));
                values.truncate(MAX_VALUES);
            }
        });
        Some(values)
    }
}

/// The values that the hidden files have had in any commit, deleted files included. Says too whether
/// all of the history was read.
pub fn in_history(view: &View, git: &Git) -> (Vec<SecretValue>, bool) {
    let Some(survey) = view.workspace_survey() else { return (Vec::new(), true) };
    let (mut values, mut seen, mut is_complete) = (Vec::new(), HashSet::new(), true);
    let mut hidden = view.hidden_paths();
    hidden.truncate(MAX_VERSIONS);
    for work_tree in survey.repositories.keys().take(MAX_REPOSITORIES) {
        let mut judged = HashMap::new();
        let mut is_wanted = |name: &Path| {
            *judged.entry(name.to_owned()).or_insert_with(|| {
                let path = work_tree.join(name);
                survey.rules.decide(&path, false).access == Access::Hidden
                    && role_of(name).is_none()
                    && !survey.rules.reveals_blob(&path)
            })
        };
        let limits = (MAX_VERSIONS, formats::MAX_BYTES);
        let versions = git.versions(work_tree, &[], limits, &mut is_wanted).or_else(|error| {
            // In a long history, there may still be time for the files that are hidden now.
            is_complete &= error.kind() != io::ErrorKind::TimedOut;
            let mut present = hidden.clone();
            present.retain(|path| path.starts_with(work_tree));
            match present.is_empty() {
                true => Ok(Vec::new()),
                false => git.versions(work_tree, &present, limits, &mut is_wanted),
            }
        });
        for (name, contents) in versions.unwrap_or_default() {
            let path = work_tree.join(name);
            let mut known = parse(&survey, &path, &contents);
            known.retain(|it| seen.insert(it.value.clone()));
            values.extend(located(view, &path, known, false));
            values.truncate(MAX_VALUES);
        }
    }
    (values, is_complete)
}

/// The values of a file of which the box has no stand-in with placeholders.
fn parse(survey: &Survey, path: &Path, contents: &[u8]) -> Vec<Known> {
    let Ok(text) = str::from_utf8(contents) else { return Vec::new() };
    let Some(document) = Format::of(path).and_then(|format| Document::parse(format, text).ok())
    else {
        return known::in_text(path, text);
    };
    let templates: Vec<_> = survey.templates_for(path).collect();
    let is_shown = |entry: &Entry| {
        !entry.looks_secret()
            || survey.rules.reveals_value(path, &entry.name)
            || templates.iter().any(|template| template.contains(&entry.value))
    };
    known::in_document(&document, &document.stand_in(path, &is_shown))
}

fn located(view: &View, path: &Path, known: Vec<Known>, is_served: bool) -> Vec<SecretValue> {
    let file = view.workspace().and_then(|root| path.strip_prefix(root).ok()).unwrap_or(path);
    let value = |known| SecretValue { file: file.to_owned(), known, is_served };
    known.into_iter().take(MAX_VALUES_IN_FILE).map(value).collect()
}

fn stamp(path: &Path) -> Stamp {
    let it = path.symlink_metadata().ok()?;
    Some((it.ino(), it.size(), it.ctime(), it.ctime_nsec()))
}

/// The first entries below a hidden folder, through no link.
fn below(folder: &Path) -> Vec<PathBuf> {
    let (mut found, mut next) = (vec![folder.to_owned()], 0);
    while let Some(path) = found.get(next).filter(|_| found.len() <= MAX_IN_FOLDER) {
        let is_folder = path.symlink_metadata().is_ok_and(|it| it.is_dir());
        let entries = is_folder.then(|| path.read_dir().ok()).flatten();
        let room = MAX_IN_FOLDER + 1 - found.len();
        found.extend(entries.into_iter().flatten().flatten().take(room).map(|it| it.path()));
        next += 1;
    }
    found.split_off(1)
}
