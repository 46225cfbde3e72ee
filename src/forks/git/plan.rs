//! Works out what one repository would be after an apply or an update.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::RepositoryWork;
use super::join::Join;
use super::merge::{Merged, Sides};
use super::mirror::{Mirror, State};
use crate::base::error::{Context, Error, Result};
use crate::base::text;
use crate::forks::Work;
use crate::forks::baseline::Changes;
use crate::forks::listing::Listing;
use crate::workspace::projection::Repository;

/// While one of these exists, git is in the middle of something.
const UNFINISHED: [&str; 5] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];

pub struct RepositoryPlan {
    /// Relative to the work tree.
    pub conflicts: Vec<PathBuf>,
    pub notes: Vec<String>,
    /// The project's commit, if the fork's conflict with it.
    pub unmerged: Option<String>,
    pub(super) merged: State,
    pub(super) stages: Vec<Vec<u8>>,
    pub(super) project: (Mirror, State),
    /// When the project's index was written.
    pub(super) indexed: Option<SystemTime>,
    /// Whether a box may see the project's store of Git LFS.
    pub(super) shows_large_files: bool,
}

/// Git's notes on a merge or a rebase cannot be merged.
pub fn refuse_unfinished(repository: &Repository, listing: &Listing, whose: &str) -> Result<()> {
    if UNFINISHED.iter().any(|name| listing.entries.contains_key(&repository.own.join(name))) {
        let what = format!("git is in the middle of a merge or a rebase in {whose}");
        return Err(Error::new(what).fix("finish or abort it there"));
    }
    Ok(())
}

impl RepositoryWork {
    pub fn plan_apply(
        &self,
        work: &Work,
        changes: &Changes,
        listing: &Listing,
    ) -> Result<RepositoryPlan> {
        self.plan(work, self.read_project(work, changes)?, listing)
    }

    /// `None` if the project has nothing new.
    pub fn plan_update(
        &self,
        work: &Work,
        changes: &Changes,
        listing: &Listing,
    ) -> Result<Option<RepositoryPlan>> {
        let project = self.read_project(work, changes)?;
        (project.1 != self.base).then(|| self.plan(work, project, listing)).transpose()
    }

    fn read_project(&self, work: &Work, changes: &Changes) -> Result<(Mirror, State)> {
        // The host may have made folders for loose objects since the fork's work was read.
        let objects = self.repository.common.join("objects");
        self.stores.link_project(&objects).context("cannot read the project's objects")?;
        let mirror = Mirror::new(
            &self.scratch,
            &self.repository,
            (&work.baseline, changes),
            &self.scratch.repository.objects,
        )?;
        let state = mirror.read()?;
        if state.head.is_none() && !self.is_new {
            return Err(Error::new(format!(
                "the project no longer has {}",
                text::path(&self.repository.own)
            )));
        }
        Ok((mirror, state))
    }

    fn plan(
        &self,
        work: &Work,
        project: (Mirror, State),
        listing: &Listing,
    ) -> Result<RepositoryPlan> {
        let (repo, Repository { work_tree, common, .. }) =
            (&self.scratch.repository, &self.repository);
        refuse_unfinished(&self.repository, &work.listing, "the fork")?;
        refuse_unfinished(&self.repository, listing, "the project")?;
        if let Some(commit) = work.baseline.merging.get(work_tree)
            && !self.fork.commit().map_or(Ok(false), |own| repo.is_ancestor(commit, own))?
        {
            // The baseline has that commit, so going on would take it out of the project's branch.
            return Err(Error::new("the fork has not finished its merge of the project's commits")
                .fix(format!("run `git merge {commit}` in the fork")));
        }
        let in_baseline =
            |path: &Path| work.baseline.version(&work_tree.join(path)).ok()??.bytes().cloned();
        let others =
            self.fork.refs.iter().filter(|(name, _)| Some(name.as_str()) != self.fork.branch());
        let join = Join {
            repo,
            in_baseline: &in_baseline,
            published: others
                .map(|(_, it)| it)
                .chain(&self.published)
                .map(String::as_str)
                .collect(),
            may_rewrite: !self.is_nested,
            name: &work.fork.name,
        };
        let pinned = project.0.checked_out_elsewhere();
        let sides = Sides { join, base: &self.base, project: &project.1, fork: &self.fork, pinned };
        let Merged { state, unmerged, conflicts, stages, notes } = sides.merge()?;
        Ok(RepositoryPlan {
            conflicts,
            notes,
            unmerged,
            merged: state,
            stages,
            project,
            indexed: self.indexed(listing),
            shows_large_files: listing.stores.contains(&common.join("lfs")),
        })
    }

    pub(super) fn indexed(&self, listing: &Listing) -> Option<SystemTime> {
        listing.entries.get(&self.repository.own.join("index"))?.as_ref()?.modified().ok()
    }

    /// The files that a plan depends on, even if it leaves them as they are.
    pub fn guards(&self) -> [PathBuf; 4] {
        let Repository { own, common, .. } = &self.repository;
        [
            own.join("HEAD"),
            own.join("index"),
            common.join("packed-refs"),
            common.join("reftable/tables.list"),
        ]
    }
}
