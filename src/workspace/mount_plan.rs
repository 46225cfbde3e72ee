//! Turns surveys into the mounts that enforce them. A pure function.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::rules::Access;
use super::survey::{Found, Survey};
use super::view::Tree;
use crate::guest::messages::{Cover, Covers, Decoy};

/// The git filter that gives git the indexed blob in place of a stand-in, so that it sees no
/// change.
pub const KEEP_INDEXED_FILTER: &str = "boxgate-hidden";

/// One entry for each tree, in the order given.
pub fn plan(trees: &[Tree]) -> Vec<Covers> {
    let mut planned: Vec<_> = trees.iter().map(cover_tree).collect();
    let mut notes = BTreeMap::<PathBuf, (&Survey, Vec<GitNote>)>::new();
    for (tree, planned) in trees.iter().zip(&planned) {
        for (path, cover) in &planned.covers {
            if matches!(cover, Cover::File(_) | Cover::Directory(_))
                && !tree.survey.rules.lineage(path, false).in_git_storage
                && let Some((work_tree, common)) = tree.survey.repository_of(path)
            {
                let relative = path.strip_prefix(work_tree).unwrap_or(path);
                let is_directory = matches!(cover, Cover::Directory(_));
                let note = GitNote::new(relative, is_directory, tree.survey.tracked.contains(path));
                notes.entry(common.join("info")).or_insert((&tree.survey, Vec::new())).1.push(note);
            }
        }
    }
    for (info, (survey, notes)) in notes {
        let holder = planned
            .iter_mut()
            .filter(|tree| info.starts_with(&tree.root))
            .max_by_key(|tree| tree.root.as_os_str().len());
        if let Some((holder, files)) = holder.zip(survey.git_info.get(&info))
            && !holder.is_in_hidden_directory(&info)
        {
            holder.covers.insert(info, git_info(files.clone(), &notes));
        }
    }
    trees.iter().zip(planned).map(|(tree, planned)| planned.finish(tree.writable)).collect()
}

/// One tree's covers by their full paths, without git's notes.
pub fn covers(tree: &Tree) -> BTreeMap<PathBuf, Cover> {
    cover_tree(tree).covers
}

struct Planned {
    root: PathBuf,
    covers: BTreeMap<PathBuf, Cover>,
    links: Vec<PathBuf>,
}

fn cover_tree(tree: &Tree) -> Planned {
    let rules = &tree.survey.rules;
    let mut planned =
        Planned { root: rules.root.clone(), covers: BTreeMap::new(), links: Vec::new() };
    for (path, found) in &tree.survey.found {
        if planned.is_in_hidden_directory(path) {
            continue;
        }
        let takes_writes = tree.writable && !matches!(planned.above(path), Some(Cover::ReadOnly));
        let is_directory = matches!(found, Found::Directory { .. } | Found::OpenDirectory);
        let cover = match (rules.decide(path, is_directory).access, found) {
            (Access::ReadOnly, Found::Link) if takes_writes => {
                planned.links.push(path.clone());
                continue;
            }
            (_, Found::Link | Found::OpenDirectory) => continue,
            (Access::Hidden, Found::Directory { tracked }) => Cover::Directory(tracked.clone()),
            (Access::Hidden, Found::File { executable, copy })
            | (Access::ReadOnly, Found::File { executable, copy: copy @ Some(_) }) => {
                let contents = copy.as_ref().or(tree.survey.decoys.get(path));
                Cover::File(Decoy::File {
                    contents: contents.cloned().unwrap_or_default(),
                    executable: *executable,
                })
            }
            (Access::ReadOnly, _) if takes_writes => Cover::ReadOnly,
            (Access::Visible, _) if tree.writable && !takes_writes => Cover::Writable,
            (Access::ReadOnly | Access::Visible, _) => continue,
        };
        planned.covers.insert(path.clone(), cover);
    }
    planned
}

impl Planned {
    fn above(&self, path: &Path) -> Option<&Cover> {
        path.ancestors().skip(1).find_map(|ancestor| self.covers.get(ancestor))
    }

    fn is_in_hidden_directory(&self, path: &Path) -> bool {
        matches!(self.above(path), Some(Cover::Directory(_)))
    }

    /// Pins every directory above a cover, so that the box cannot rename it. The cover would move
    /// along, but the next launch's rules would not match the file's new path.
    fn finish(self, writable: bool) -> Covers {
        let relative =
            |path: &Path| path.strip_prefix(&self.root).unwrap_or(path).as_os_str().to_owned();
        let above = self.covers.keys().chain(&self.links).flat_map(|path| path.ancestors().skip(1));
        let needs_pin = |directory: &&Path| {
            writable && directory.starts_with(&self.root) && *directory != self.root
        };
        let pinned: BTreeSet<_> = above.filter(needs_pin).collect();
        let covers = self.covers.iter().map(|(path, cover)| (relative(path), cover.clone()));
        Covers {
            root: self.root.clone().into(),
            pinned_directories: pinned.into_iter().rev().map(relative).collect(),
            pinned_links: self.links.iter().map(|link| relative(link)).collect(),
            covers: covers.collect(),
        }
    }
}

/// The files in git's `info` folder that keep stand-ins out of commits: `exclude` for untracked
/// files, and `attributes` for tracked ones. They outrank the repository's own `.gitattributes`.
pub const GIT_NOTES: [&str; 2] = ["exclude", "attributes"];

/// What git is told of one hidden path.
pub struct GitNote {
    pattern: Vec<u8>,
    is_tracked: bool,
    /// The object name of the real contents, which the filter gives to git.
    blob: Option<String>,
    /// The object name of the stand-in, by which the filter tells it from the box's edit of it.
    stand_in: Option<String>,
}

impl GitNote {
    pub fn new(path: &Path, is_directory: bool, is_tracked: bool) -> Self {
        Self { pattern: git_pattern(path, is_directory), is_tracked, blob: None, stand_in: None }
    }

    pub fn holding(self, blob: Option<String>, stand_in: Option<String>) -> Self {
        Self { blob, stand_in, ..self }
    }
}

/// Appends the notes to `file`, the contents of the file in `GIT_NOTES` that is called `name`.
pub fn add_git_notes(name: &str, file: &mut Vec<u8>, notes: &[GitNote]) {
    let attributes = format!(" filter={KEEP_INDEXED_FILTER} -text -ident !working-tree-encoding");
    file.push(b'\n');
    // If a tracked file were excluded, `git add .` would not bring it back after `git rm --cached`.
    for note in notes.iter().filter(|note| name == "attributes" || !note.is_tracked) {
        file.extend(&note.pattern);
        if name == "attributes" {
            file.extend(attributes.bytes());
            for (attribute, object) in [("blob", &note.blob), ("stand-in", &note.stand_in)] {
                if let Some(object) = object {
                    file.extend(format!(" boxgate-{attribute}={object}").bytes());
                }
            }
        }
        file.push(b'\n');
    }
}

fn git_info(mut files: BTreeMap<OsString, Vec<u8>>, notes: &[GitNote]) -> Cover {
    for name in GIT_NOTES {
        add_git_notes(name, files.entry(name.into()).or_default(), notes);
    }
    let decoy = |(name, contents)| (name, Decoy::File { contents, executable: false });
    Cover::Scratch(files.into_iter().map(decoy).collect())
}

fn git_pattern(path: &Path, is_directory: bool) -> Vec<u8> {
    let mut pattern = vec![b'/'];
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b'*' | b'?' | b'[' | b'\\' => pattern.extend([b'\\', byte]),
            _ if byte.is_ascii_whitespace() => pattern.extend(b"[[:space:]]"),
            _ => pattern.push(byte),
        }
    }
    if is_directory {
        pattern.extend(b"/**");
    }
    pattern
}
