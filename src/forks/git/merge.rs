//! Merges the states of a repository three ways: the checked-out commit, the other refs, the stashes
//! and the index.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::join::{Join, Joined};
use super::mirror::{Head, State};
use super::scratch::fields_and_path;
use crate::base::error::{Error, Result};
use crate::base::quote::code_span;

pub struct Sides<'a> {
    pub join: Join<'a>,
    pub base: &'a State,
    pub project: &'a State,
    pub fork: &'a State,
    /// The branches that the project's other work trees have checked out, and that must not move.
    pub pinned: Vec<String>,
}

pub struct Merged {
    /// Where commits conflict, it has the fork's.
    pub state: State,
    /// The project's commit, if the fork's conflict with it.
    pub unmerged: Option<String>,
    pub conflicts: Vec<PathBuf>,
    /// For the fork's index: its own versions, or during a merge all three.
    pub stages: Vec<Vec<u8>>,
    /// Sentences in Markdown.
    pub notes: Vec<String>,
}

impl Sides<'_> {
    pub fn merge(&self) -> Result<Merged> {
        let Self { base, project, fork, .. } = *self;
        let skipped = &project.skipped | &fork.skipped;
        let state = State { stashes: self.stashes(), skipped, ..project.clone() };
        let mut merged = Merged {
            state,
            unmerged: None,
            conflicts: Vec::new(),
            stages: Vec::new(),
            notes: Vec::new(),
        };

        // The work tree gets both sides' changes, so the checked-out commit has to get both sides' commits.
        let has_switched = fork.branch() != base.branch() || base.head.is_none();
        let branch = if has_switched { fork.branch() } else { project.branch() };
        let commit = self.join_heads(has_switched, &mut merged)?;
        if !has_switched && project.branch() != base.branch() && fork.commit() != base.commit() {
            let place = branch.map_or("a commit on no branch".into(), |it| code_span(short(it)));
            merged
                .notes
                .push(format!("The project has moved to {place}, which gets the fork's commits."));
        }
        let settled = [branch, fork.branch()];
        for name in base.refs.keys().chain(fork.refs.keys()).collect::<BTreeSet<_>>() {
            if !settled.contains(&Some(name)) {
                self.merge_ref(name, &mut merged)?;
            }
        }
        merged.state.head = match branch {
            Some(name) => {
                let name = self.free_for_head(name, &mut merged);
                set(&mut merged.state, &name, commit);
                Some(Head::Branch(name))
            }
            None => commit.map(Head::Detached),
        };
        self.merge_index(&mut merged)?;
        Ok(merged)
    }

    fn join_heads(&self, has_switched: bool, merged: &mut Merged) -> Result<Option<String>> {
        let [base, project, fork] = [self.base, self.project, self.fork].map(State::commit);
        // The fork has gone to another line of history, which the project's commits are no part of.
        if let Some((base, own)) = base.zip(fork).filter(|_| has_switched && project != base)
            && self.project.branch().is_some_and(|it| Some(it) != self.fork.branch())
            && !self.join.repo.is_ancestor(base, own)?
        {
            let note =
                "Your newer commits stay on their branch. Their changes are staged on the fork's.";
            merged.notes.push(note.into());
            return Ok(Some(own.into()));
        }
        Ok(self.join(base, project, fork, merged)?.unwrap_or_else(|conflicts| {
            (merged.conflicts, merged.unmerged) = (conflicts, project.map(Into::into));
            fork.map(Into::into)
        }))
    }

    /// The commit that has both sides' work, or else the files that conflict.
    fn join(
        &self,
        base: Option<&str>,
        project: Option<&str>,
        fork: Option<&str>,
        merged: &mut Merged,
    ) -> Result<Result<Option<String>, Vec<PathBuf>>> {
        let (commit, note) = match self.join.of(base, project, fork)? {
            Joined::Whole(commit) => return Ok(Ok(commit)),
            Joined::Conflict(files) => return Ok(Err(files)),
            Joined::Squashed(commit) => (
                commit,
                "The project's history has been rewritten, so the fork's commits become one.",
            ),
            Joined::Contained(commit) => (
                commit,
                "The project's commits already have all the changes of the fork's, which are left out.",
            ),
        };
        merged.notes.push(note.into());
        Ok(Ok(Some(commit)))
    }

    /// The fork may have switched to a name under which the project has meanwhile put other commits.
    fn free_for_head(&self, name: &str, merged: &mut Merged) -> String {
        let [base, project, fork] =
            [self.base, self.project, self.fork].map(|it| it.refs.get(name));
        let is_taken = self.project.branch() != Some(name)
            && (project != base && project != fork || self.pinned.iter().any(|it| it == name));
        if is_taken { self.other_name(name, merged) } else { name.to_owned() }
    }

    fn merge_ref(&self, name: &str, merged: &mut Merged) -> Result<()> {
        let [base, project, fork] =
            [self.base, self.project, self.fork].map(|it| it.refs.get(name).map(String::as_str));
        if fork == base || fork == project || project != base && fork.is_none() {
            return Ok(());
        }
        let joined = match () {
            () if self.pinned.iter().any(|it| it == name) => None,
            () if project == base => Some(fork.map(Into::into)),
            // Two sides that have each made a ref of one name have not made the same thing.
            () if base.is_none() || name.starts_with("refs/tags/") => None,
            () => self.join(base, project, fork, merged)?.ok(),
        };
        match joined {
            Some(object) => set(&mut merged.state, name, object),
            None if fork.is_none() => {}
            None => {
                let other = self.other_name(name, merged);
                set(&mut merged.state, &other, fork.map(Into::into));
            }
        }
        Ok(())
    }

    fn other_name(&self, name: &str, merged: &mut Merged) -> String {
        let suffix = self.join.name.as_str().replace('.', "-");
        let names = (1..).map(|number| {
            if number == 1 {
                format!("{name}-{suffix}")
            } else {
                format!("{name}-{suffix}-{number}")
            }
        });
        let is_free = |other: &String| {
            self.project.refs.get(other).is_none_or(|it| Some(it) == self.fork.refs.get(name))
                && !self.fork.refs.contains_key(other)
        };
        let other = { names }.find(is_free).unwrap_or_default();
        let [name, shown] = [name, &other].map(|it| code_span(short(it)));
        merged
            .notes
            .push(format!("The fork's {name} is named {shown} in the project, which has its own."));
        other
    }

    fn stashes(&self) -> Vec<(String, String)> {
        let (base, project, fork) = (&self.base.stashes, &self.project.stashes, &self.fork.stashes);
        let new = fork.iter().filter(|it| !base.contains(it) && !project.contains(it));
        new.chain(project.iter().filter(|it| fork.contains(it) || !base.contains(it)))
            .cloned()
            .collect()
    }

    fn merge_index(&self, merged: &mut Merged) -> Result<()> {
        let staged = |state: &State, whose: &str| {
            let what = format!("git has unresolved conflicts in {whose}");
            state
                .index
                .clone()
                .ok_or_else(|| Error::new(what).fix("resolve and commit them, or abort that merge"))
        };
        let base = self
            .base
            .index
            .clone()
            .map_or_else(|| self.join.repo.tree_of(self.base.commit()), Ok)?;
        let index = self.join.trees(
            &base,
            &staged(self.fork, "the fork")?,
            &staged(self.project, "the project")?,
        )?;
        merged.conflicts.extend(index.conflicts());
        merged.stages = index.stages;
        if merged.unmerged.is_none() {
            // Only the staged versions conflict. The work tree has the markers, and no merge is under way.
            let own = |line: &Vec<u8>| {
                let ([mode, object, stage], path) = fields_and_path(line)?;
                (stage == "2").then(|| {
                    [format!("{mode} {object} 0\t").as_bytes(), path.as_os_str().as_encoded_bytes()]
                        .concat()
                })
            };
            merged.stages = merged.stages.iter().filter_map(own).collect();
        }
        merged.state.index = Some(index.tree);
        Ok(())
    }
}

fn set(state: &mut State, name: &str, object: Option<String>) {
    match object {
        Some(object) => state.refs.insert(name.to_owned(), object),
        None => state.refs.remove(name),
    };
}

/// A ref's name without `refs/heads/` or the like.
pub fn short(name: &str) -> &str {
    name.splitn(3, '/').last().unwrap_or(name)
}
