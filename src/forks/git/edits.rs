//! Turns a repository's plan into the files that one side gets.

use std::collections::BTreeSet;
use std::time::SystemTime;

use super::mirror::{Mirror, State};
use super::objects::{self, selection};
use super::{RepositoryPlan, RepositoryWork, Signer, scratch, staged_commits};
use crate::base::error::Result;
use crate::forks::Work;
use crate::forks::baseline::Changes;
use crate::forks::version::Version;
use crate::workspace::projection::Repository;

impl RepositoryWork {
    pub fn takes_signatures(&self) -> bool {
        !self.is_nested && !self.commits.is_empty()
    }

    pub fn edits_for_project(
        &self,
        work: &Work,
        plan: &RepositoryPlan,
        signer: Option<&Signer>,
    ) -> Result<Changes> {
        let ((mirror, project), mut merged, common) =
            (&plan.project, plan.merged.clone(), &self.repository.common);
        if let Some(signer) = signer {
            let known = project.tips().chain(project.remote_tips());
            let known = known.chain(self.published.iter().map(String::as_str));
            signer.sign(&self.scratch.repository, &mut merged, &Vec::from_iter(known))?;
        }
        let why = format!("boxgate: apply the fork {}", work.fork.name);
        let mut edits = self.edits(mirror, (project, &merged), (&[], None), &why, plan.indexed)?;
        let large = common.join("lfs/objects");
        edits.append(&mut objects::large_files(&work.fork.on_disk(&large), &large, &large)?);
        if !self.new_shallow.is_empty() {
            edits.insert(common.join("shallow"), text_file(&self.new_shallow));
        }
        if self.is_new {
            edits.insert(
                common.join("config"),
                text_file(&scratch::config(self.scratch.is_sha256, false)),
            );
            edits.extend(
                ["objects", "refs"].map(|it| (common.join(it), Some(Version::directory(0o755)))),
            );
        }
        Ok(edits)
    }

    pub fn edits_for_fork(&self, work: &Work, plan: &RepositoryPlan) -> Result<Changes> {
        let (Repository { own, common, .. }, (mirror, project)) = (&self.repository, &plan.project);
        let mut merged = State { remotes: self.fork.remotes.clone(), ..plan.merged.clone() };
        let fetched =
            project.remotes.iter().filter(|(name, it)| self.base.remotes.get(*name) != Some(it));
        merged.remotes.retain(|name, _| {
            project.remotes.contains_key(name) || !self.base.remotes.contains_key(name)
        });
        merged.remotes.extend(fetched.map(|(name, it)| (name.clone(), it.clone())));
        let mut edits = self.edits(
            &self.mirror,
            (&self.fork, &merged),
            (&plan.stages, Some(project)),
            "boxgate: update from the project",
            self.indexed(&work.listing),
        )?;
        if plan.shows_large_files {
            let large = common.join("lfs/objects");
            edits.append(&mut objects::large_files(&large, &work.fork.on_disk(&large), &large)?);
        }
        // The project may have fetched commits without their parents.
        let shallow = common.join("shallow");
        let before = work.baseline.version(&shallow)?;
        let before =
            String::from_utf8_lossy(before.as_ref().and_then(Version::bytes).map_or(&[], |it| it));
        let added: BTreeSet<_> = mirror.shallow().filter(|it| !before.contains(it)).collect();
        if !added.is_empty() {
            let all: BTreeSet<_> = self.mirror.shallow().chain(added).collect();
            edits.insert(
                shallow,
                text_file(&all.into_iter().flat_map(|it| [it, "\n"]).collect::<String>()),
            );
        }
        if let Some(commit) = &plan.unmerged {
            edits.insert(own.join("MERGE_HEAD"), text_file(&format!("{commit}\n")));
            edits.insert(own.join("MERGE_MSG"), text_file("Merge the project's newer commits\n"));
        }
        Ok(edits)
    }

    /// Takes one side from `old` to `new`. It also gets the objects of `other`, which `stages` name.
    fn edits(
        &self,
        mirror: &Mirror,
        (old, new): (&State, &State),
        (stages, other): (&[Vec<u8>], Option<&State>),
        why: &str,
        indexed: Option<SystemTime>,
    ) -> Result<Changes> {
        let repo = &self.scratch.repository;
        let states = [Some(new), other, other.map(|_| &self.base)];
        let staged = staged_commits(repo, states.into_iter().flatten())?;
        let fetched = new.remotes.iter().filter(|(name, it)| old.remotes.get(*name) != Some(it));
        let wanted = (states[..2].iter().flatten().flat_map(|it| it.tips()))
            .chain(fetched.map(|(_, it)| it).chain(&staged).map(String::as_str));
        let known = objects::present(repo, old.tips().chain(old.remote_tips()))?;
        let mut edits = objects::pack_for(
            &self.scratch,
            &selection(wanted, known.iter().map(String::as_str)),
            &staged,
            &self.repository.common.join("objects"),
        )?;
        edits.append(&mut mirror.write(&repo.objects, (old, new), stages, why)?);
        // Git trusts what the index has recorded of a file only if the file is older than the index.
        if let Some(Some(index)) = edits.get_mut(&self.repository.own.join("index")) {
            index.modified = indexed;
        }
        Ok(edits)
    }
}

fn text_file(text: &str) -> Option<Version> {
    Some(Version::file(text.as_bytes(), 0o644))
}
