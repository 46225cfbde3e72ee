//! Lists the workspace's files that the box cannot read as they are, for messages to the user.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::View;
use super::rules::Access;
use super::stand_in::{self, HiddenFile, StandIn};
use super::survey::Found;
use crate::base::host::git::{Git, is_blob_of};

/// Each file is read, so a list has a limit.
const MAX_LISTED: usize = 2000;

pub struct Listed {
    /// Relative to the workspace.
    pub path: PathBuf,
    /// Whether git has these very contents, so that the box can read them in the history. A box can
    /// write any name into the index, but not the hash of contents that it cannot read.
    pub is_committed: bool,
    /// The names of the values that have a placeholder.
    pub placeholders: Vec<String>,
}

/// It blocks. A hidden folder is listed, and after it the files in it that git tracks.
pub fn list(view: &View, git: &Git) -> Vec<Listed> {
    let Some(survey) = view.workspace_survey() else { return Vec::new() };
    let (root, mut indexes, mut listed) = (&survey.rules.root, HashMap::new(), Vec::new());
    let mut add = |path: &Path, is_committed, placeholders| {
        let path = path.strip_prefix(root).unwrap_or(path).to_owned();
        listed.push(Listed { path, is_committed, placeholders });
    };
    let mut files = std::collections::BTreeMap::new();
    for (path, found) in survey.hidden() {
        match found {
            Found::File { .. } => _ = files.entry(path.clone()).or_insert(None),
            Found::Directory { .. } => add(path, false, Vec::new()),
            Found::OpenDirectory | Found::Link => continue,
        }
        let Some((work_tree, _)) = survey.repository_of(path) else { continue };
        let index = indexes.entry(work_tree).or_insert_with(|| git.tracked(work_tree));
        let top = path.strip_prefix(work_tree).unwrap_or(path);
        let below = index.iter().flat_map(|index| index.range(top.to_owned()..));
        for (file, tracked) in below.take_while(|(file, _)| file.starts_with(top)) {
            files.insert(work_tree.join(file), Some(tracked.clone()));
        }
    }
    for (path, tracked) in files.iter().take(MAX_LISTED) {
        let (tracked, lineage) = (tracked.as_ref(), &survey.rules.lineage(path, false));
        let blob = &|| stand_in::read_blob((&survey, git), path, tracked);
        let placeholders = match (HiddenFile { survey: &survey, path, lineage, tracked, blob })
            .stand_in()
            .0
        {
            _ if lineage.access() != Access::Hidden || survey.rules.reveals_blob(path) => continue,
            StandIn::Itself(_) => continue,
            StandIn::Masked(masked) => masked.secret_names(),
            _ => Vec::new(),
        };
        let contents = tracked.and_then(|it| Some((it, stand_in::read(path)?.1)));
        let is_committed =
            contents.is_some_and(|(it, bytes)| !bytes.is_empty() && is_blob_of(&it.object, &bytes));
        add(path, is_committed, placeholders);
    }
    listed.sort_by(|a, b| a.path.cmp(&b.path));
    listed
}

/// A pattern in gitignore syntax that matches this path of the workspace, and no other.
pub fn pattern_for(path: &Path) -> Option<String> {
    let path = path.to_str().filter(|path| !path.contains(char::is_control))?;
    let escape = |character| "*?[]{}\\# ".contains(character).then_some('\\');
    let escaped = path.chars().flat_map(|it| escape(it).into_iter().chain([it]));
    Some(format!("/{}", escaped.collect::<String>()))
}
