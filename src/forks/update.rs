//! Brings the project's changes into a fork: all of them when the user asks, and the stand-ins at
//! each start of a box.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};

use super::baseline::{Changes, Entries, Entry};
use super::git::is_state;
use super::listing::{Side, require_git_idle};
use super::merge::{Merge, fit_folders};
use super::version::node_of;
use super::work::{IsUndone, Work};
use super::writer::Writer;
use super::{Fork, at};
use crate::base::error::{Context, Result};
use crate::base::host::git::Git;
use crate::workspace::projection::Projection;

#[derive(Default)]
pub struct Updated {
    pub(super) workspace: PathBuf,
    pub(super) has_news: bool,
    /// The files that now have conflict markers.
    pub(super) marked: BTreeSet<PathBuf>,
    /// The conflicts that markers cannot show, as in a binary or a removed file.
    pub(super) unmarked: BTreeSet<PathBuf>,
    /// Commits have conflicted, so git is in the middle of a merge.
    pub(super) is_merging: bool,
}

/// A new version of Rust may hash otherwise, which only costs one comparison.
pub fn hash_of_stand_ins(project: &Projection) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    project.replaced.hash(&mut hasher);
    hasher.finish()
}

impl Fork {
    /// Follows a change to the rules or to a hidden file, as a box in the project would. The caller
    /// has the lock. What the box has changed stays, unless a new rule hides it.
    pub(super) fn renew_stand_ins(
        &mut self,
        project: &Projection,
        git: &Git,
        is_undone: IsUndone,
    ) -> Result<()> {
        let (hash, rules) = (hash_of_stand_ins(project), project.hash_of_rules());
        let has_new_rules = rules != self.record.rules;
        if hash == self.record.stand_ins && !has_new_rules {
            return Ok(());
        }
        let mut work = self.clone().scan(git, is_undone)?;
        let (_, mut edits, mut git_files) = work.scan_project(Side::Project(project))?;
        edits.append(&mut git_files);
        let newly_hidden =
            if has_new_rules { work.give_up_hidden(project, &mut edits)? } else { BTreeSet::new() };
        let is_hidden = |path: &Path| {
            project.stands_in(path)
                || newly_hidden.contains(path)
                || work.baseline.entries.get(path).is_some_and(|it| it.is_hidden)
        };
        edits.retain(|path, _| {
            path.ancestors().any(is_hidden)
                && !work.files.contains_key(path)
                && !work.git_files.contains_key(path)
        });
        // The host's new hidden file may lie in a folder that the fork does not have.
        edits.retain(|path, _| {
            path.parent().is_some_and(|it| {
                work.listing.entries.contains_key(it)
                    || it.ancestors().any(is_hidden)
                    || it.ends_with("info")
            })
        });
        fit_folders(&mut edits, &work.listing);
        let mut entries = work.entries_of(&edits, project)?;
        // A folder or an empty file is the same as its stand-in, and so has no edit.
        for (path, entry) in &work.baseline.entries {
            let is_hidden = project.stands_in(path);
            let is_settled = entry.node.is_directory()
                || newly_hidden.contains(path) && !work.files.contains_key(path);
            if is_hidden != entry.is_hidden && is_settled && !edits.contains_key(path) {
                let mut entry = entry.clone();
                entry.is_hidden = is_hidden;
                entries.push((path.clone(), Some(entry)));
            }
        }
        work.write(&edits, &[])?;
        work.baseline.advance(entries).context("cannot write the fork's baseline")?;
        (self.record.stand_ins, self.record.rules) = (hash, rules);
        let mut follow = || {
            newly_hidden.iter().for_each(|path| self.note_hidden(path));
            self.withhold(project, has_new_rules)?;
            if has_new_rules {
                self.apply_rules(project)?;
            }
            self.save()
        };
        follow().context("cannot update the fork")
    }

    /// Merges the project's newer state into the fork. Conflicts stay there, for the box to resolve.
    pub fn update(
        mut self,
        project: &Projection,
        git: &Git,
        is_undone: IsUndone,
    ) -> Result<Updated> {
        let _lock = self.lock()?;
        self.renew_stand_ins(project, git, is_undone)?;
        let mut work = self.scan(git, is_undone)?;
        let (listing, mut files, git_files) = work.scan_project(Side::Project(project))?;
        require_git_idle(project, &work.fork.layout)?;
        work.fork.tell_of_drafts(&listing);
        work.read_repositories(&git_files);
        work.refuse_unread()?;
        let layout = &work.fork.layout;
        files.retain(|path, _| !layout.is_in_other_history(path));
        let merge = Merge {
            fork: &work.fork,
            git,
            baseline: &work.baseline,
            target: ("fork", &work.files),
            source: ("project", &files),
        };
        let mut merged = merge.run()?;
        merged.conflicts.extend(fit_folders(&mut merged.edits, &work.listing));
        let has_markers = |path: &PathBuf| {
            let bytes = merged.edits.get(path).and_then(|it| it.as_ref()?.bytes());
            bytes.is_some_and(|it| memchr::memmem::find(it, b"<<<<<<< fork").is_some())
        };
        let (marked, unmarked) = merged.conflicts.iter().cloned().partition(has_markers);
        let mut updated = Updated {
            workspace: layout.workspace.clone(),
            has_news: !merged.edits.is_empty(),
            marked,
            unmarked,
            is_merging: false,
        };
        files.retain(|path, _| !merged.ignored.contains(path));

        let (mut unchanged, mut merging, mut updated_repositories) =
            (Vec::new(), Vec::new(), Vec::new());
        for repository in work.repositories.iter().filter(|it| !it.is_new && !it.is_removed()) {
            let Some(plan) = repository.plan_update(&work, &git_files, &listing)? else { continue };
            merged.edits.extend(repository.edits_for_fork(&work, &plan)?);
            unchanged.extend(repository.guards());
            merging.extend(
                plan.unmerged.clone().map(|it| (repository.repository.work_tree.clone(), it)),
            );
            let taken = git_files.iter().filter(|(path, _)| is_state(&repository.repository, path));
            files.extend(taken.map(|(path, version)| (path.clone(), version.clone())));
            updated_repositories.push(repository.repository.clone());
            updated.has_news = true;
        }
        let entries = work.entries_of(&files, project)?;
        work.write(&merged.edits, &unchanged)?;
        updated.has_news |=
            work.fork.take_rewritten(project).context("cannot update the fork's packages")?;
        updated.is_merging = !merging.is_empty();
        work.baseline.marked.extend(updated.marked.iter().cloned());
        work.baseline.merging.extend(merging);
        // A repository's files make sense only together, so an undo must not move some of them back.
        work.baseline.settle(|path| updated_repositories.iter().any(|it| is_state(it, path)));
        work.baseline.advance(entries).context("cannot write the fork's baseline")?;
        Ok(updated)
    }
}

impl Work {
    /// Returns the files that came from the project and are now hidden. The box's changes to them are
    /// moved away, so that `edits`, the project's changes, can replace each.
    fn give_up_hidden(
        &mut self,
        project: &Projection,
        edits: &mut Changes,
    ) -> Result<BTreeSet<PathBuf>> {
        let is_newly_hidden = |(path, entry): &(&PathBuf, &Entry)| {
            !entry.is_hidden
                && !entry.node.is_directory()
                && (project.hides(path) || project.stands_in(path))
                && !self.fork.layout.is_in_git(path)
        };
        let hidden = self.baseline.entries.iter().filter(is_newly_hidden);
        let hidden: BTreeSet<_> = hidden.map(|(path, _)| path.clone()).collect();
        for path in &hidden {
            if self.files.get(path).and_then(node_of).is_some_and(|it| !it.is_directory()) {
                self.fork.keep_hidden_work(path).with_context(at("move", path))?;
                self.files.remove(path);
                self.listing.entries.remove(path);
                edits.insert(path.clone(), self.baseline.with_changes(edits, path)?);
            }
        }
        Ok(hidden)
    }

    fn entries_of(&self, changes: &Changes, project: &Projection) -> Result<Entries> {
        let entry = |(path, version): (&PathBuf, &Option<_>)| {
            let mut entry = version.as_ref().map(|it| self.baseline.keep(it)).transpose()?;
            entry.iter_mut().for_each(|entry| entry.is_hidden = project.stands_in(path));
            std::io::Result::Ok((path.clone(), entry))
        };
        changes
            .iter()
            .map(entry)
            .collect::<Result<_, _>>()
            .context("cannot write the fork's baseline")
    }

    fn write(&self, edits: &Changes, unchanged: &[PathBuf]) -> Result<()> {
        let is_news = |(path, version): &(&PathBuf, &Option<_>)| {
            node_of(version).is_some() || self.listing.entries.contains_key(*path)
        };
        let edits: Changes =
            edits.iter().filter(is_news).map(|(path, it)| (path.clone(), it.clone())).collect();
        let writer = Writer {
            side: Side::Fork(&self.fork),
            layout: &self.fork.layout,
            listing: &self.listing,
            observer: None,
        };
        writer.write(&edits, unchanged, &self.fork.folder.join("drafts"))
    }
}
