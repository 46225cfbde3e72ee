//! A fork's work in one repository, and the files that carry it to the other side.
//!
//! Git runs only in `scratch` repositories. Each side's refs and index are copied into a `mirror`, and
//! the fork's `objects` are checked on their way in. `summary` says what the fork has done, `plan` works
//! out the joint state, and `edits` turns that into files.

mod commit;
mod edits;
pub mod index;
mod join;
mod merge;
mod mirror;
mod objects;
mod plan;
mod scratch;
mod signing;
mod summary;

use std::collections::BTreeSet;
use std::path::Path;

pub use mirror::is_state;
use mirror::{Mirror, State};
use objects::{Stores, selection};
pub use plan::{RepositoryPlan, refuse_unfinished};
use scratch::Repo;
pub use scratch::{Files, Scratch};
pub use signing::Signer;
pub use summary::{CommitSummary, OnlyInGit};

use super::baseline::Changes;
use super::version::Version;
use super::work::Work;
use crate::base::error::{Context, Result};
use crate::base::text;
use crate::workspace::projection::Repository;

pub struct RepositoryWork {
    pub repository: Repository,
    /// The box has made it.
    pub is_new: bool,
    /// Another repository may record this one's commits by name, so none of them may be replaced.
    is_nested: bool,
    /// Oldest first.
    pub commits: Vec<CommitSummary>,
    /// The other changes, in Markdown, such as "added the tag `v1`".
    pub events: Vec<String>,
    scratch: Scratch,
    stores: Stores,
    base: State,
    fork: State,
    mirror: Mirror,
    /// The tips of the history that the fork started with.
    inherited: BTreeSet<String>,
    /// The new commits that the fork has fetched or pushed. They keep their names.
    published: BTreeSet<String>,
    /// The commits at which a new repository's history ends, one on each line.
    new_shallow: String,
}

impl RepositoryWork {
    pub fn read(work: &Work, repository: Repository) -> Result<Self> {
        let name = text::path(work.fork.layout.relative(&repository.common));
        Self::try_to_read(work, repository)
            .map_err(|error| error.within(format_args!("cannot read the fork's {name}")))
    }

    fn try_to_read(work: &Work, repository: Repository) -> Result<Self> {
        let (common, baseline) = (&repository.common, &work.baseline);
        let is_new = !baseline.entries.contains_key(&repository.own.join("HEAD"));
        let config = baseline
            .version(&common.join("config"))?
            .or_else(|| work.git_files.get(&common.join("config")).cloned().flatten());
        let scratch =
            Scratch::new(&work.git, &work.fork, config.as_ref().is_some_and(names_sha256))?;
        let objects = common.join("objects");
        let stores = Stores::new(&scratch, &objects, &work.fork.on_disk(&objects))
            .context("cannot read its objects")?;
        let mirror_of =
            |changes| Mirror::new(&scratch, &repository, (baseline, changes), &stores.quarantine);
        let (no_changes, mirror) = (Changes::new(), mirror_of(&work.git_files)?);
        let (base, fork) = (mirror_of(&no_changes)?.read()?, mirror.read()?);

        // A forged line could cut off history that the project has, and `git gc` would then delete that.
        let new_shallow = if is_new {
            mirror.shallow().flat_map(|it| [it, "\n"]).collect()
        } else {
            String::new()
        };
        let shallow = match is_new {
            true => new_shallow.clone(),
            false => std::fs::read_to_string(common.join("shallow")).unwrap_or_default(),
        };
        scratch.set_shallow(&shallow)?;

        let mut this = Self {
            is_nested: repository.work_tree != work.fork.layout.workspace,
            repository,
            is_new,
            commits: Vec::new(),
            events: Vec::new(),
            scratch,
            stores,
            base,
            fork,
            mirror,
            inherited: BTreeSet::new(),
            published: BTreeSet::new(),
            new_shallow,
        };
        if this.is_removed() {
            this.events.push("removed the repository".into());
        } else {
            this.take_objects()?;
            (this.commits, this.events) = (this.list_commits()?, this.list_events()?);
        }
        Ok(this)
    }

    /// Brings into the scratch repository what the fork's own refs and its index lead to. What it has
    /// only fetched stays behind, since that can be fetched again.
    fn take_objects(&mut self) -> Result<()> {
        let Self { base, fork, scratch, stores, .. } = &*self;
        let in_store = |store: &Path| scratch.repository.with([("GIT_OBJECT_DIRECTORY", store)]);
        let (quarantine, project) = (in_store(&stores.quarantine), in_store(&stores.project));
        let staged = staged_commits(&quarantine, [base, fork])?;
        let all = [base, fork].into_iter().flat_map(|it| it.tips().chain(it.remote_tips()));
        let known = objects::present(&project, all)?;
        let wanted = base.tips().chain(fork.tips()).chain(staged.iter().map(String::as_str));
        let wanted = selection(wanted, known.iter().map(String::as_str));
        objects::transfer(&quarantine, &scratch.repository, &wanted)?;

        let inherited =
            objects::present(&scratch.repository, base.tips().chain(base.remote_tips()))?;
        if fork.remotes != base.remotes {
            let fetched = objects::present(&quarantine, fork.remote_tips())?;
            let new_besides = |more: &BTreeSet<String>| {
                let known = inherited.iter().chain(more).map(String::as_str);
                let selection = selection(fork.own_tips(), known);
                let listed = quarantine.text(&["rev-list", "--stdin"], selection.as_bytes())?;
                Result::<BTreeSet<_>>::Ok(listed.lines().map(String::from).collect())
            };
            let published = &new_besides(&BTreeSet::new())? - &new_besides(&fetched)?;
            self.published =
                objects::present(&scratch.repository, published.iter().map(String::as_str))?;
        }
        self.inherited = inherited;
        Ok(())
    }

    /// The box has removed it, or moved it away.
    pub fn is_removed(&self) -> bool {
        self.fork.head.is_none() && !self.is_new
    }

    /// Whether the fork has nothing here that would be missed.
    pub fn is_empty(&self) -> bool {
        self.commits.is_empty() && self.events.is_empty()
    }

    pub fn has_changes(&self) -> bool {
        self.base != State { remotes: self.base.remotes.clone(), ..self.fork.clone() }
    }
}

/// A commit for each state's index, by which git selects the staged objects.
fn staged_commits<'a>(
    repo: &Repo,
    states: impl IntoIterator<Item = &'a State>,
) -> Result<Vec<String>> {
    states.into_iter().filter_map(|it| Some(repo.wrap(it.index.as_ref()?, it.commit()))).collect()
}

fn names_sha256(config: &Version) -> bool {
    let text = String::from_utf8_lossy(config.bytes().map_or(&[], |it| it));
    text.lines().any(|it| it.to_lowercase().contains("objectformat") && it.contains("sha256"))
}
