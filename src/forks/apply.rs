//! Merges a fork's work into the project.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::admission::{self, Left, Rules};
use super::at;
use super::baseline::{Baseline, Changes, Entries};
use super::git::{RepositoryPlan, Signer, is_state};
use super::layout::DRAFTS;
use super::listing::{Listing, Side, below};
use super::merge::{Merge, fit_folders};
use super::work::{IsUndone, Work};
use super::writer::Writer;
use crate::base::error::{Context, Error, Result};
use crate::base::text;
use crate::workspace::Observer;
use crate::workspace::held::HeldChange;
use crate::workspace::projection::Projection;

/// What an apply would do to the project as it is now. Working it out changes nothing.
pub struct Plan {
    project: Arc<Projection>,
    listing: Listing,
    edits: Changes,
    contested: BTreeSet<PathBuf>,
    /// Each with its index in `Work::repositories`.
    repositories: Vec<(usize, RepositoryPlan)>,
    /// If there are any, the plan must not be carried out.
    pub conflicts: BTreeSet<PathBuf>,
    /// The changes that arrive only if the user accepts them.
    pub held: Vec<HeldChange>,
    pub(super) left: Left,
}

pub struct Applied {
    pub(super) files: usize,
    pub(super) commits: usize,
    pub(super) are_signed: bool,
    /// Sentences in Markdown about refs that have not arrived as they were.
    pub(super) notes: Vec<String>,
    pub(super) left: Left,
    /// The derived folders that the box has changed.
    pub(super) derived: Vec<PathBuf>,
    pub(super) has_git_settings: bool,
}

impl Plan {
    pub fn notes(&self) -> impl Iterator<Item = &String> {
        self.repositories.iter().flat_map(|(_, plan)| &plan.notes)
    }
}

impl Work {
    pub fn plan(&self, project: Arc<Projection>) -> Result<Plan> {
        self.refuse_unread()?;
        self.refuse_markers()?;
        let (layout, baseline) = (&self.fork.layout, &self.baseline);
        let (listing, changes, git_files) = self.scan_project(Side::Project(&project))?;
        let rules =
            Rules { project: &project, layout, listing: &listing, baseline, changes: &changes };
        let (mut files, mut left) = (self.files.clone(), Left::new());
        rules.refuse(&mut files, &mut left);
        let merge = Merge {
            fork: &self.fork,
            git: &self.git,
            baseline,
            target: ("project", &changes),
            source: ("fork", &files),
        };
        let mut merged = merge.run()?;
        left.extend(
            merged
                .ignored
                .into_iter()
                .map(|path| (path, "git ignores it, and you have changed it too".into())),
        );
        merged.conflicts.extend(
            fit_folders(&mut merged.edits.clone(), &listing)
                .into_iter()
                .filter(|path| below(&left, path).next().is_none()),
        );
        // A merge can take a change to another path.
        rules.refuse(&mut merged.edits, &mut left);
        let ignored = layout.ignored(&self.git, merged.edits.keys());
        let held = rules.hold(&mut merged.edits, &ignored, &mut left)?;

        let mut repositories = Vec::new();
        for (index, work) in self.repositories.iter().enumerate().filter(|(_, it)| it.has_changes())
        {
            let (common, work_tree) = (&work.repository.common, &work.repository.work_tree);
            if work.is_removed() {
                left.insert(common.clone(), "an apply removes no repository".into());
                continue;
            } else if work.is_new
                && (common.symlink_metadata().is_ok()
                    || !project.admits_repository(work_tree)
                    || left.contains_key(work_tree))
            {
                left.insert(
                    common.clone(),
                    "the project cannot take a new repository there".into(),
                );
                continue;
            }
            let plan = work.plan_apply(self, &git_files, &listing)?;
            merged.conflicts.extend(plan.conflicts.iter().map(|path| work_tree.join(path)));
            repositories.push((index, plan));
        }
        left.extend(
            self.new_submodules()
                .map(|it| (it.to_owned(), "a new submodule has to be added on the host".into())),
        );
        let (edits, conflicts, contested) = (merged.edits, merged.conflicts, merged.contested);
        Ok(Plan { project, listing, edits, contested, repositories, conflicts, held, left })
    }

    fn refuse_markers(&self) -> Result<()> {
        let has_markers = |path: &&PathBuf| {
            let bytes = self.files.get(*path).and_then(|it| it.as_ref()?.bytes());
            bytes.is_some_and(|it| {
                it.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"<<<<<<< fork"))
            })
        };
        let marked = self.baseline.marked.iter().filter(has_markers);
        let names: Vec<_> =
            marked.map(|path| text::path(self.fork.layout.relative(path))).collect();
        if names.is_empty() {
            return Ok(());
        }
        let what = format!("the fork still has conflict markers in {}", text::some_of(&names, 20));
        Err(Error::new(what).fix("resolve them in the fork, or have the agent do so"))
    }

    /// `accepted` are the held changes that the user has seen and accepted, and `refusal` says why
    /// the others were not. `began` is how `observer`'s history will know this apply.
    pub fn apply(
        &self,
        mut plan: Plan,
        (accepted, refusal): (&[HeldChange], &str),
        signer: &dyn Fn(&Path) -> Option<Signer>,
        (observer, began, is_undone): (&dyn Observer, u64, IsUndone),
    ) -> Result<Applied> {
        let mut fork = self.fork.clone();
        let _lock = fork.lock()?;
        let mut baseline = Baseline::load(&fork.folder, is_undone)?;
        if baseline.generation() != self.baseline.generation() {
            return Err(
                Error::new("the fork has been applied or updated meanwhile").fix("try again")
            );
        }
        let is_accepted = |change: &HeldChange| {
            accepted.iter().any(|it| {
                (&it.path, &it.before, it.applied())
                    == (&change.path, &change.before, change.applied())
            })
        };
        let (accepted, refused): (Vec<_>, Vec<_>) =
            plan.held.iter().partition(|it| is_accepted(it));
        plan.edits.extend(accepted.iter().map(|it| (it.path.clone(), admission::accepted(it))));
        plan.left.extend(refused.iter().map(|it| (it.path.clone(), refusal.to_owned())));
        let unfit = fit_folders(&mut plan.edits, &plan.listing);
        plan.left.extend(
            unfit.into_iter().map(|path| (path, "something that stays is in its way".into())),
        );
        let written: Vec<_> = plan.edits.keys().cloned().collect();

        let (mut unchanged, mut commits, mut are_signed) = (Vec::new(), 0, false);
        for (index, merged) in &plan.repositories {
            let work = &self.repositories[*index];
            let signer =
                work.takes_signatures().then(|| signer(&work.repository.work_tree)).flatten();
            plan.edits.extend(work.edits_for_project(self, merged, signer.as_ref())?);
            unchanged.extend(work.guards());
            (commits, are_signed) = (commits + work.commits.len(), are_signed || signer.is_some());
            if work.is_new {
                fork.layout.repositories.push(work.repository.clone());
                fork.layout.repositories.sort_by(|a, b| a.work_tree.cmp(&b.work_tree));
            }
        }
        // The contents are kept first, while a full disk can still stop the apply as a whole.
        let entries =
            self.applied_entries(&plan, &baseline).context("cannot write the fork's baseline")?;
        let (side, drafts) = (Side::Project(&plan.project), fork.layout.workspace.join(DRAFTS));
        let writer =
            Writer { side, layout: &fork.layout, listing: &plan.listing, observer: Some(observer) };
        with_parent(&drafts, || writer.write(&plan.edits, &unchanged, &drafts))?;
        for path in &written {
            let edit = accepted.iter().find(|it| it.path == *path).and_then(|it| it.edit.as_ref());
            plan.project.note_written(path, edit.map(|(edit, _)| edit));
        }
        baseline.marked.clear();
        baseline.merging.clear();
        let saved = fork.save().and_then(|()| baseline.advance_by_apply(began, entries));
        saved.context("the project has the changes, but the fork cannot note that")?;

        let is_setting = |path: &PathBuf| {
            path.ends_with("config") || path.parent().is_some_and(|it| it.ends_with("hooks"))
        };
        let is_worth_a_word =
            |folder: &&PathBuf| !folder.to_string_lossy().trim_end_matches('_').ends_with("cache");
        Ok(Applied {
            files: self.changed().filter(|(path, _)| !plan.left.contains_key(*path)).count(),
            commits,
            are_signed,
            notes: plan.notes().cloned().collect(),
            derived: self
                .listing
                .derived
                .iter()
                .filter(is_worth_a_word)
                .filter(|it| fork.has_own_files(it, |_| true))
                .cloned()
                .collect(),
            has_git_settings: self.git_files.keys().any(|path| {
                is_setting(path)
                    && !self
                        .repositories
                        .iter()
                        .any(|it| it.is_new && path.starts_with(&it.repository.common))
            }),
            left: plan.left,
        })
    }

    /// The baseline takes the fork's version of all that has arrived. The rest goes on waiting.
    fn applied_entries(&self, plan: &Plan, baseline: &Baseline) -> std::io::Result<Entries> {
        let is_moved_change_left = plan.left.keys().any(|path| !self.files.contains_key(path));
        let has_arrived = |path: &&PathBuf| {
            !(plan.left.contains_key(*path)
                || is_moved_change_left && plan.contested.contains(*path))
                && below(&plan.left, path).next().is_none()
        };
        let is_applied_state = |path: &&PathBuf| {
            plan.repositories
                .iter()
                .any(|(index, _)| is_state(&self.repositories[*index].repository, path))
        };
        let files = self.files.iter().filter(|(path, _)| has_arrived(path));
        let all = files.chain(self.git_files.iter().filter(|(path, _)| is_applied_state(path)));
        all.map(|(path, version)| {
            let mut entry = version.as_ref().map(|it| baseline.keep(it)).transpose()?;
            entry.iter_mut().for_each(|entry| entry.is_hidden = plan.project.stands_in(path));
            Ok((path.clone(), entry))
        })
        .collect()
    }
}

/// Runs `work` while the parent of `path` exists, and removes a parent that it had to make.
fn with_parent<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let parent = path.parent().unwrap_or(path);
    // An apply that was killed has left both.
    let is_ours = path.exists() || !parent.exists();
    std::fs::create_dir_all(parent).with_context(at("create", parent))?;
    let outcome = work();
    if is_ours {
        _ = std::fs::remove_dir(parent);
    }
    outcome
}
