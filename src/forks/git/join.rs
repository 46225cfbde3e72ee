//! Joins one branch as the project and the fork have it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::commit::Commit;
use super::objects::selection;
use super::scratch::{MergedTree, Repo, fields_and_path};
use crate::base::error::Result;
use crate::base::fork_name::ForkName;
use crate::base::host::git::blob_name;
use crate::forks::version::Bytes;

/// Each takes four runs of git. More are joined by a merge commit.
const MAX_REPLAYED: usize = 200;

pub struct Join<'a> {
    pub repo: &'a Repo,
    /// The contents that a file of the work tree has in the baseline.
    pub in_baseline: &'a dyn Fn(&Path) -> Option<Bytes>,
    /// What the fork has fetched, pushed, tagged or branched from. Those commits keep their names.
    pub published: Vec<&'a str>,
    pub may_rewrite: bool,
    pub name: &'a ForkName,
}

pub enum Joined {
    /// With both sides' commits, or as one side has left it.
    Whole(Option<String>),
    /// The fork's changes are one new commit.
    Squashed(String),
    /// The project's commit, which has all the changes of the fork's.
    Contained(String),
    Conflict(Vec<PathBuf>),
}

impl Join<'_> {
    pub fn of(
        &self,
        base: Option<&str>,
        project: Option<&str>,
        fork: Option<&str>,
    ) -> Result<Joined> {
        let (repo, whole) = (self.repo, |it: Option<&str>| Ok(Joined::Whole(it.map(Into::into))));
        let (project, fork) = match (project, fork) {
            _ if fork == base || fork == project => return whole(project),
            _ if project == base => return whole(fork),
            (Some(project), Some(fork)) => (project, fork),
            _ => return whole(project.or(fork)),
        };
        // A side that has dropped or amended commits must not get them back as the other's ancestors.
        let builds_on_base = |it| base.map_or(Ok(true), |base| repo.is_ancestor(base, it));
        let (project_has_base, fork_has_base) = (builds_on_base(project)?, builds_on_base(fork)?);
        if project_has_base && repo.is_ancestor(project, fork)? {
            return whole(Some(fork));
        } else if fork_has_base && repo.is_ancestor(fork, project)? {
            return whole(Some(project));
        }
        let projects_tree = repo.tree_of(Some(project))?;
        let merged =
            self.trees(&repo.tree_of(base)?, &projects_tree, &repo.tree_of(Some(fork))?)?;
        if !merged.stages.is_empty() {
            return Ok(Joined::Conflict(merged.conflicts()));
        } else if merged.tree == projects_tree && self.may_rewrite {
            return Ok(Joined::Contained(project.into()));
        }
        if let Some(base) = base.filter(|_| self.may_rewrite)
            && let Some(replayed) = self.replay(base, project, fork)?
            && repo.tree_of(Some(&replayed))? == merged.tree
        {
            return whole(Some(&replayed));
        }
        let mut identities = Commit::read(repo, fork)?.identities;
        identities.retain(|(name, _)| !name.ends_with("DATE"));
        let is_merge = project_has_base || !self.may_rewrite;
        let parents =
            [project].into_iter().chain(is_merge.then_some(fork)).map(Into::into).collect();
        let message =
            format!("{} the fork {}\n", if is_merge { "Merge" } else { "Apply" }, self.name);
        let commit = Commit { tree: merged.tree, parents, identities, message: message.into() }
            .write(repo, None)?;
        Ok(if is_merge { Joined::Whole(Some(commit)) } else { Joined::Squashed(commit) })
    }

    /// Both sides started with the same uncommitted work. Where one has only committed that, and the
    /// other has built on it, git would see a conflict.
    pub fn trees(&self, base: &str, ours: &str, theirs: &str) -> Result<MergedTree> {
        let mut merged = self.repo.merge_trees(base, ours, theirs)?;
        let mut sides = BTreeMap::<_, Vec<_>>::new();
        for ([mode, object, stage], path) in
            merged.stages.iter().filter_map(|it| fields_and_path(it))
        {
            sides.entry(path).or_default().extend((stage != "1").then_some((mode, object)));
        }
        let mut entries = Vec::new();
        sides.retain(|path, sides| {
            let (mode, object) = match (&sides[..], (self.in_baseline)(path)) {
                ([old, new] | [new, old], Some(shared)) if old.1 == blob_name(old.1, &shared) => {
                    new
                }
                _ => return false,
            };
            let path = path.as_os_str().as_encoded_bytes();
            entries.extend([format!("{mode} {object}\t").as_bytes(), path, b"\0"].concat());
            true
        });
        let settled: Vec<_> = sides.into_keys().collect();
        if !settled.is_empty() {
            merged.tree = self.repo.tree_with(&merged.tree, &entries)?;
            merged.stages.retain(|it| {
                fields_and_path(it).is_none_or(|(_, path)| settled.binary_search(&path).is_err())
            });
        }
        Ok(merged)
    }

    /// Puts the fork's commits on top of the project's, if they are a plain line of its own that fits.
    fn replay(&self, base: &str, project: &str, fork: &str) -> Result<Option<String>> {
        let repo = self.repo;
        let list = |more: &[&str]| {
            let selection =
                selection([fork].into_iter(), [base, project].iter().chain(more).copied());
            repo.text(&["rev-list", "--reverse", "--topo-order", "--stdin"], selection.as_bytes())
        };
        let own = list(&[])?;
        if own.lines().count() > MAX_REPLAYED
            || !repo.is_ancestor(base, fork)?
            || list(&self.published)? != own
        {
            return Ok(None);
        }
        let mut top = project.to_owned();
        for name in own.lines() {
            let commit = Commit::read(repo, name)?;
            let [parent] = &commit.parents[..] else { return Ok(None) };
            let merged =
                self.trees(&repo.tree_of(Some(parent))?, &repo.tree_of(Some(&top))?, &commit.tree)?;
            if !merged.stages.is_empty() {
                return Ok(None);
            }
            top = Commit { tree: merged.tree, parents: vec![top], ..commit }.write(repo, None)?;
        }
        Ok(Some(top))
    }
}
