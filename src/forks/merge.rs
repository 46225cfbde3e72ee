//! Merges one side's changes to the work tree into the other side, three ways.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Fork;
use super::baseline::{Baseline, Changes};
use super::git::{Files, Scratch};
use super::listing::{Listing, below};
use super::version::{Node, Version, node_of, path_from};
use crate::base::error::Result;
use crate::base::host::git::Git;

pub struct Merge<'a> {
    pub fork: &'a Fork,
    pub git: &'a Git,
    pub baseline: &'a Baseline,
    /// The side that is written, and the side whose changes it gets. Each has its name in markers.
    pub target: (&'static str, &'a Changes),
    pub source: (&'static str, &'a Changes),
}

#[derive(Default)]
pub struct Merged {
    /// For the target. A text with a conflict has markers in it.
    pub edits: Changes,
    pub conflicts: BTreeSet<PathBuf>,
    /// Both sides have changed these, and git ignores them. Logs and databases cannot be merged, and
    /// are worth no conflict, so each side keeps its own.
    pub ignored: BTreeSet<PathBuf>,
    /// Both sides have changed these, so their changes may have gone to other paths.
    pub contested: BTreeSet<PathBuf>,
}

impl Merge<'_> {
    pub fn run(&self) -> Result<Merged> {
        let ((_, ours), (_, theirs), mut merged) = (self.target, self.source, Merged::default());
        let ignored = self.fork.layout.ignored(self.git, theirs.keys());
        for (path, their) in theirs {
            let base = self.baseline.entries.get(path).map(|entry| &entry.node);
            let differs = |it: &PathBuf| {
                ours.get(it).is_some_and(|our| theirs.get(it).map(node_of) != Some(node_of(our)))
            };
            let result = match ours.get(path) {
                _ if ignored.contains(path) && rest_of_database(path).any(|it| differs(&it)) => {
                    None
                }
                None => Some(their.clone()),
                Some(our) if node_of(our) == node_of(their) => continue,
                Some(our) => by_parts(base, our, their),
            };
            match result {
                Some(result)
                    if ours.get(path).is_some_and(|our| node_of(our) == node_of(&result)) => {}
                // Build output keeps its time, so that it stays older than the sources that arrive.
                Some(result) => {
                    _ = merged
                        .edits
                        .insert(path.clone(), result.map(|it| retimed(it, ignored.contains(path))))
                }
                None if ignored.contains(path) => _ = merged.ignored.insert(path.clone()),
                None => _ = merged.contested.insert(path.clone()),
            }
        }
        let is_mergeable = |path: &PathBuf| {
            let base = self.baseline.entries.get(path).map(|entry| &entry.node);
            [base, node_of(&ours[path]), node_of(&theirs[path])]
                .into_iter()
                .flatten()
                .all(is_small_file)
        };
        let texts: BTreeSet<_>;
        (texts, merged.conflicts) = merged.contested.iter().cloned().partition(is_mergeable);
        if !texts.is_empty() {
            self.merge_texts(texts, &mut merged)?;
        }
        Ok(merged)
    }

    /// Git does this part, so that it follows a file that one side has moved and the other has edited.
    fn merge_texts(&self, mut paths: BTreeSet<PathBuf>, merged: &mut Merged) -> Result<()> {
        let ((our_name, ours), (their_name, theirs)) = (self.target, self.source);
        if paths.iter().any(|path| ours[path].is_none() || theirs[path].is_none()) {
            let is_new = |path: &&PathBuf| {
                let versions = [ours, theirs].map(|side| side.get(*path).and_then(node_of));
                !self.baseline.entries.contains_key(*path)
                    && !merged.ignored.contains(*path)
                    && versions.into_iter().flatten().all(is_small_file)
            };
            let new: Vec<_> = ours.keys().chain(theirs.keys()).filter(is_new).cloned().collect();
            paths.extend(new);
        }
        let layout = &self.fork.layout;
        let files_of = |changes: &Changes| {
            let mut files = Files::new();
            for path in &paths {
                files.extend(
                    self.baseline
                        .with_changes(changes, path)?
                        .map(|it| (layout.relative(path).to_owned(), it)),
                );
            }
            Result::<_>::Ok(files)
        };
        let (base, our_files, their_files) =
            (files_of(&Changes::new())?, files_of(ours)?, files_of(theirs)?);
        let scratch = Scratch::new(self.git, self.fork, false)?;
        let (result, conflicts) =
            scratch.merge_files(&base, (our_name, &our_files), (their_name, &their_files))?;
        merged.conflicts.extend(conflicts.iter().map(|path| layout.workspace.join(path)));
        for name in our_files.keys().chain(their_files.keys()).collect::<BTreeSet<_>>() {
            let [base, our, their] =
                [&base, &our_files, &their_files].map(|it| it.get(name).and_then(Version::mode));
            // Git knows only whether a file is executable.
            let mode = if their.is_some() && their != base { their } else { our.or(their) };
            let version = result.get(name).map(|it| match mode.zip(it.mode()) {
                Some((mode, gits)) if (mode ^ gits) & 0o100 == 0 => it.clone().with_mode(mode),
                _ => it.clone(),
            });
            match our_files.get(name).map(|it| &it.node) == node_of(&version) {
                true => merged.edits.remove(&layout.workspace.join(name)),
                false => merged.edits.insert(layout.workspace.join(name), version),
            };
        }
        Ok(())
    }
}

/// The other files of an SQLite database. One side's journal would corrupt the other side's database.
fn rest_of_database(path: &Path) -> impl Iterator<Item = PathBuf> {
    const SUFFIXES: [&[u8]; 4] = [b"-wal", b"-shm", b"-journal", b""];
    let name = path.as_os_str().as_encoded_bytes();
    let database = SUFFIXES.iter().find_map(|it| name.strip_suffix(*it)).unwrap_or(name);
    SUFFIXES
        .into_iter()
        .map(move |it| path_from([database, it].concat()))
        .filter(move |it| it != path)
}

fn is_small_file(node: &Node) -> bool {
    matches!(node, Node::File { .. }) && node.git_mode().is_some()
}

/// A large file is known by its time, and so keeps it.
fn retimed(version: Version, keeps_time: bool) -> Version {
    let keeps_time = keeps_time || version.bytes().is_none();
    Version { modified: version.modified.filter(|_| keeps_time), ..version }
}

/// Merges what needs no look at the contents. `None` if that does not settle it.
fn by_parts(
    base: Option<&Node>,
    our: &Option<Version>,
    their: &Option<Version>,
) -> Option<Option<Version>> {
    let pick = |base: Option<u32>, ours: u32, theirs: u32| {
        if Some(theirs) == base { ours } else { theirs }
    };
    match (base, node_of(our), node_of(their)) {
        (_, Some(Node::Directory { .. }), Some(Node::Directory { .. })) => Some(our.clone()),
        (Some(Node::Directory { .. }), None, Some(Node::Directory { .. }))
        | (Some(Node::Directory { .. }), Some(Node::Directory { .. }), None) => Some(None),
        (
            _,
            Some(&Node::File { mode: our_mode, content: ours }),
            Some(&Node::File { mode, content: theirs }),
        ) => {
            let (base_mode, base) = if let Some(&Node::File { mode, content }) = base {
                (Some(mode), Some(content))
            } else {
                (None, None)
            };
            let version = match () {
                () if ours == theirs || Some(theirs) == base => our,
                () if Some(ours) == base => their,
                () => return None,
            };
            Some(version.clone().map(|it| it.with_mode(pick(base_mode, our_mode, mode))))
        }
        _ => None,
    }
}

/// Takes out the edits that do not fit the target's folders, and returns those that wanted a file
/// where a folder stays, or the reverse. A folder that still holds something is simply not removed.
pub fn fit_folders(edits: &mut Changes, target: &Listing) -> Vec<PathBuf> {
    let mut unfit = Vec::new();
    // Children come first, so that a folder knows whether it will be empty.
    for path in edits.keys().rev().cloned().collect::<Vec<_>>() {
        let is_directory = edits[&path].as_ref().map(|it| it.node.is_directory());
        let stays = |child: &PathBuf| edits.get(child).is_none_or(Option::is_some);
        let is_occupied = target.is_directory(&path) == Some(true)
            && is_directory != Some(true)
            && (below(&target.entries, &path).any(|(child, _)| stays(child))
                || below(edits, &path).any(|(_, version)| version.is_some())
                || target.derived.iter().any(|folder| folder.starts_with(&path)));
        if is_occupied {
            edits.remove(&path);
            unfit.extend(is_directory.map(|_| path));
        }
    }
    let mut blocked = BTreeMap::new();
    for (path, _) in edits.iter().filter(|(_, version)| version.is_some()) {
        let is_no_folder = |above: &Path| match edits.get(above) {
            _ if blocked.contains_key(above) => true,
            Some(version) => version.as_ref().is_some_and(|it| !it.node.is_directory()),
            None => target
                .entries
                .get(above)
                .is_some_and(|it| it.as_ref().is_some_and(|it| !it.is_dir())),
        };
        if path.ancestors().skip(1).any(is_no_folder)
            || target.derived.iter().any(|it| path.starts_with(it))
        {
            blocked.insert(path.clone(), ());
        }
    }
    edits.retain(|path, _| !blocked.contains_key(path));
    unfit.extend(blocked.into_keys());
    unfit
}
