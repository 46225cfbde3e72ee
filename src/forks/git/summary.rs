//! What a fork has done in one repository, for the user to review.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::merge::short;
use super::mirror::State;
use super::objects::selection;
use super::scratch::{self, Change, TreeEntry};
use super::{RepositoryWork, staged_commits};
use crate::base::error::Result;
use crate::base::host::git::blob_name;
use crate::base::quote::code_span;
use crate::base::text;
use crate::forks::Work;
use crate::forks::version::{Version, path_from};

pub struct CommitSummary {
    /// Its short name, its subject and its author.
    pub title: String,
    pub files: Vec<String>,
}

/// A new version of a file that a commit, a stash or the index has, and the work tree does not.
pub struct OnlyInGit {
    /// Such as "commit 1a2b3c4", "a stash" or "the index".
    pub place: String,
    /// Relative to the project.
    pub name: PathBuf,
    /// What the commit's parent has.
    pub old: Option<Version>,
    pub new: Version,
}

impl RepositoryWork {
    /// A clone's history is not the fork's work.
    fn known(&self) -> impl Iterator<Item = &str> {
        self.inherited
            .iter()
            .chain(self.published.iter().filter(|_| self.is_new))
            .map(String::as_str)
    }

    pub(super) fn list_commits(&self) -> Result<Vec<CommitSummary>> {
        if self.fork.own_tips().next().is_none() {
            return Ok(Vec::new());
        }
        let selection = selection(self.fork.own_tips(), self.known());
        // No path starts with a slash, so one starts each commit.
        let arguments = [
            "log",
            "--reverse",
            "--topo-order",
            "-z",
            "--name-only",
            "--no-renames",
            "--cc",
            "--format=%x00/%h %s (%an)",
            "--stdin",
        ];
        let listed = self.scratch.repository.text(&arguments, selection.as_bytes())?;
        let summary = |record: &str| {
            let mut fields = record
                .split('\0')
                .map(|it| text::one_line(it.trim_start_matches('\n')))
                .filter(|it| !it.is_empty());
            Some(CommitSummary {
                title: text::shortened(&fields.next()?, 200),
                files: fields.collect(),
            })
        };
        Ok(listed.split("\0/").filter_map(summary).collect())
    }

    pub(super) fn list_events(&self) -> Result<Vec<String>> {
        let (base, fork, repo, mut events) =
            (&self.base, &self.fork, &self.scratch.repository, Vec::new());
        if self.is_new {
            events.push("made a repository".into());
        }
        for name in base.refs.keys().chain(fork.refs.keys()).collect::<BTreeSet<_>>() {
            let kind = match name.split('/').nth(1) {
                Some("heads") => "branch",
                Some("tags") => "tag",
                _ => "notes",
            };
            let what = match (base.refs.get(name), fork.refs.get(name)) {
                (old, new) if old == new => continue,
                (None, _) => "added",
                (_, None) => "removed",
                (Some(old), Some(new)) if kind != "tag" && repo.is_ancestor(old, new)? => {
                    "advanced"
                }
                _ => "rewrote",
            };
            events.push(format!("{what} the {kind} {}", code_span(short(name))));
        }
        match fork.branch() {
            _ if self.is_new || fork.head == base.head => {}
            Some(name) => events.push(format!("switched to {}", code_span(short(name)))),
            None => events.push("moved to a commit on no branch".into()),
        }
        for (what, from, to) in [("added", fork, base), ("dropped", base, fork)] {
            let stashes = from.stashes.iter().filter(|it| !to.stashes.contains(it));
            events.extend(stashes.map(|(_, message)| {
                format!("{what} the stash {}", code_span(&text::shortened(message, 200)))
            }));
        }
        let staged = |state: &State| {
            let Some(index) = &state.index else { return Ok(b"(conflicts)\0".to_vec()) };
            repo.run(
                &["diff-tree", "-r", "-z", "--name-only", &repo.tree_of(state.commit())?, index],
                b"",
            )
        };
        if fork.index != base.index
            && let staged = staged(fork)?
            && (!staged.is_empty() || events.is_empty())
        {
            let names: Vec<_> = scratch::records(&staged)
                .map(|it| code_span(&text::one_line(&String::from_utf8_lossy(it))))
                .collect();
            events.push(if names.is_empty() {
                "unstaged all files".into()
            } else {
                format!("staged {}", text::some_of(&names, 20))
            });
        }
        Ok(events)
    }

    /// Without these, a commit could carry contents past a user who has read the work tree's changes.
    pub fn only_in_git(&self, work: &Work) -> Result<Vec<OnlyInGit>> {
        if self.is_removed() {
            return Ok(Vec::new());
        }
        let (base, fork, repo) = (&self.base, &self.fork, &self.scratch.repository);
        let (staged, was_staged) = (staged_commits(repo, [fork])?, staged_commits(repo, [base])?);
        let moved = fork.refs.iter().filter(|(name, it)| base.refs.get(*name) != Some(it));
        let stashed = fork.stashes.iter().filter(|it| !base.stashes.contains(it));
        let tips = (fork.commit().into_iter()).chain(
            moved
                .map(|(_, it)| it)
                .chain(stashed.map(|(it, _)| it))
                .chain(&staged)
                .map(String::as_str),
        );
        let selection = selection(tips, self.known().chain(was_staged.iter().map(String::as_str)));
        let arguments =
            ["rev-list", "--objects", "--no-object-names", "--filter=blob:limit=4m", "--stdin"];
        let listed = repo.text(&arguments, selection.as_bytes())?;
        let unknown = BTreeSet::from_iter(listed.lines());
        let (mut seen, mut found) = (BTreeSet::new(), Vec::new());
        for (commit, change) in repo.changes_of_commits(&selection)? {
            let path = self.repository.work_tree.join(path_from(&change.path));
            let is_new = unknown.contains(&*change.new.1) && !change.is_submodule();
            if !is_new || !seen.insert((path.clone(), change.new.clone())) {
                continue;
            }
            let current = work.baseline.with_changes(&work.files, &path)?;
            let current = current.as_ref().and_then(Version::bytes);
            if current.is_none_or(|it| blob_name(&change.new.1, it) != change.new.1) {
                let place = match () {
                    () if staged.contains(&commit) => "the index".into(),
                    () if fork.stashes.iter().any(|(it, _)| *it == commit) => "a stash".into(),
                    () => format!("commit {}", &commit[..7]),
                };
                found.push((place, work.fork.layout.relative(&path).to_owned(), change));
            }
        }
        // Several commits may change one path, so the versions go by their numbers.
        let read = |side: fn(&Change) -> &TreeEntry| {
            let entries = found.iter().map(|(.., change)| side(change).clone()).enumerate();
            let entries = entries.filter(|(_, (mode, _))| mode != "000000");
            repo.files(entries.map(|(index, entry)| (index.to_string().into(), entry)).collect())
        };
        let (mut old, mut new) = (read(|it| &it.old)?, read(|it| &it.new)?);
        let version = |(index, (place, name, _)): (usize, _)| {
            let key = PathBuf::from(index.to_string());
            Some(OnlyInGit { place, name, old: old.remove(&key), new: new.remove(&key)? })
        };
        Ok(found.into_iter().enumerate().filter_map(version).collect())
    }
}
