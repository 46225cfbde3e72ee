//! Finds what a turn removed that `git status` would not show, so that the user is told in time.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::areas;
use super::git::refs::STASH;
use super::git::{GitFile, Scratch, reflog};
use super::history::History;
use super::record::{Change, Node, Record, RefChange};
use super::report::Style;
use crate::base::host::git::Git;
use crate::base::text;
use crate::workspace::common_of_worktree;

const MAX_NAMED: usize = 5;
/// Each comparison runs git.
const MAX_COMPARED_BRANCHES: usize = 20;

#[derive(Debug, Default, PartialEq)]
pub struct Losses {
    /// Paths here and in `ignored` are relative to the workspace, if they lie in it.
    repositories: BTreeSet<PathBuf>,
    branches: Vec<String>,
    tags: Vec<String>,
    stashes: usize,
    /// The branches that have lost commits.
    rewritten: Vec<String>,
    has_lost_history: bool,
    ignored: Vec<PathBuf>,
}

pub fn of(history: &History, git: &Git, record: &Record) -> Losses {
    let (mut losses, changes) = (Losses::default(), record.net_changes());
    let relative = |path: &Path| history.relative(path).to_owned();
    let surviving: HashSet<_> = record.changes.iter().filter_map(|it| it.after.id()).collect();
    let is_removed = |it: &Change| {
        it.after == Node::Absent && it.before.id().is_some_and(|id| !surviving.contains(&id))
    };
    let read = |node: &Node| history.read_copy(node).unwrap_or_default();
    let (mut files, mut destroyed) = (Vec::new(), BTreeSet::new());
    let (mut has_removed_objects, mut has_repacked) = (false, false);
    for change in &changes {
        let lost_lines = || reflog::lacking(&read(&change.before), &read(&change.after)).len();
        match record.git_file(&change.path) {
            None if is_removed(change) => files.push(change.path.clone()),
            Some((directory, GitFile::Ref(name))) if name == "HEAD" && is_removed(change) => {
                let is_main = common_of_worktree(directory).is_none();
                destroyed.extend(is_main.then_some(directory));
            }
            Some((_, GitFile::Reflog(name))) if name == STASH => losses.stashes += lost_lines(),
            Some((_, GitFile::Reflog(name))) if name == "HEAD" => {
                losses.has_lost_history |= lost_lines() > 0;
            }
            Some((_, GitFile::Object)) => {
                has_removed_objects |= is_removed(change);
                has_repacked |= change.before == Node::Absent
                    && change.path.extension().is_some_and(|it| it == "pack");
            }
            _ => {}
        }
    }
    losses.has_lost_history |= has_removed_objects && !has_repacked;
    let is_inner = |it: &&Path| it.ancestors().skip(1).any(|above| destroyed.contains(above));
    losses.repositories =
        destroyed.iter().copied().filter(|it| !is_inner(it)).map(relative).collect();
    if losses.repositories.is_empty() {
        losses.note_refs(git, &history.folder(record.number), &record.net_refs());
    } else {
        (losses.stashes, losses.has_lost_history) = (0, false);
    }
    losses.ignored = ignored(git, files).iter().map(|path| relative(path)).collect();
    losses
}

/// Those of `files` that git ignores. If git cannot say, no file counts as ignored.
pub fn ignored(git: &Git, mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut by_work_tree = BTreeMap::<_, Vec<_>>::new();
    files.sort();
    for siblings in files.chunk_by(|one, other| one.parent() == other.parent()) {
        if let Some(work_tree) = areas::work_tree_of(&siblings[0]) {
            by_work_tree.entry(work_tree).or_default().extend_from_slice(siblings);
        }
    }
    by_work_tree.iter().flat_map(|(work_tree, files)| git.ignored(work_tree, files)).collect()
}

impl Losses {
    fn note_refs(&mut self, git: &Git, folder: &Path, changes: &[RefChange]) {
        let new: HashSet<_> =
            changes.iter().filter(|it| it.before.is_none()).map(|it| &it.after).collect();
        let mut compared = 0;
        for RefChange { git_directory, name, before, after } in changes {
            let short =
                |prefix| Some(name.strip_prefix(prefix).ok()?.to_string_lossy().into_owned());
            match (before, after, short("refs/heads")) {
                // A new ref has the same value, so this ref was only renamed.
                (_, None, _) if new.contains(before) => {}
                (_, None, Some(branch)) => self.branches.push(branch),
                (_, None, None) => self.tags.extend(short("refs/tags")),
                (Some(old), Some(new), Some(branch)) if compared < MAX_COMPARED_BRANCHES => {
                    compared += 1;
                    if Scratch::new(git, git_directory, folder)
                        .is_ok_and(|it| !it.is_ancestor(old, new))
                    {
                        self.rewritten.push(branch);
                    }
                }
                _ => {}
            }
        }
    }

    /// One sentence, if anything was removed. `command` is how the user asks for an undo.
    pub fn describe(&self, style: Style, command: &str) -> Option<String> {
        let paths =
            |paths: &mut dyn Iterator<Item = &PathBuf>| paths.map(|it| text::path(it)).collect();
        let named: [(&str, &str, Vec<String>); 5] = [
            ("the git history in", "the git history in", paths(&mut self.repositories.iter())),
            ("the branch", "the branches", self.branches.clone()),
            ("the tag", "the tags", self.tags.clone()),
            ("commits from the history of", "commits from the history of", self.rewritten.clone()),
            ("the ignored file", "the ignored files", paths(&mut self.ignored.iter())),
        ];
        let mut parts = Vec::new();
        for (one, many, names) in named.into_iter().filter(|it| !it.2.is_empty()) {
            let quoted: Vec<_> = names.iter().map(|name| style.quote(name)).collect();
            let kind = if names.len() == 1 { one } else { many };
            parts.push(format!("{kind} {}", text::some_of(&quoted, MAX_NAMED)));
        }
        match self.stashes {
            0 => {}
            1 => parts.push("a stash".into()),
            count => parts.push(format!("{count} stashes")),
        }
        if self.has_lost_history {
            parts.push("history that git kept (reflog entries or objects)".into());
        }
        (!parts.is_empty())
            .then(|| format!("The box removed {}. `{command}` takes that back.", parts.join("; ")))
    }
}
