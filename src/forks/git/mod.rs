//! A fork's work in one repository, and the files that carry it to the other side.
//!
//! Git runs only in `scratch` repositories. Each side's refs and index are copied into a `mirror`, and
//! the fork's `objects` are checked on their way in. `merge` then works out the joint state.

mod commits;
pub mod index;
mod merge;
mod mirror;
mod objects;
mod scratch;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use commits::Signer;
use merge::{Sides, short};
pub use mirror::is_state;
use mirror::{Mirror, REMOTES, State};
use objects::{Stores, selection};
pub use scratch::{Files, Scratch};

use super::baseline::Changes;
use super::listing::Listing;
use super::version::Version;
use super::work::Work;
use crate::base::error::{Context, Error, Result};
use crate::base::quote::code_span;
use crate::base::text;
use crate::workspace::projection::Repository;

/// While one of these exists, git is in the middle of something.
const UNFINISHED: [&str; 5] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];

pub struct RepositoryWork {
    pub repository: Repository,
    /// The box has made it.
    pub is_new: bool,
    /// Oldest first.
    pub commits: Vec<CommitSummary>,
    /// The other changes, in Markdown, such as "added the tag `v1`".
    pub events: Vec<String>,
    scratch: Scratch,
    stores: Stores,
    base: State,
    fork: State,
    mirror: Mirror,
    /// The commits at which the fork's history ends and the project's does not.
    new_shallow: String,
}

pub struct CommitSummary {
    /// Its short name, its subject and its author.
    pub title: String,
    pub files: Vec<String>,
}

pub struct RepositoryPlan {
    /// Relative to the work tree.
    pub conflicts: Vec<PathBuf>,
    pub notes: Vec<String>,
    /// The project's commit, if the fork's conflict with it.
    pub unmerged: Option<String>,
    merged: State,
    stages: Vec<Vec<u8>>,
    project: (Mirror, State),
    /// When the project's index was written.
    indexed: Option<std::time::SystemTime>,
}

impl RepositoryWork {
    pub fn read(work: &Work, repository: Repository) -> Result<Self> {
        let name = text::path(&repository.common);
        Self::try_to_read(work, repository)
            .map_err(|error| error.within(format_args!("cannot read the fork's {name}")))
    }

    fn try_to_read(work: &Work, repository: Repository) -> Result<Self> {
        let (common, baseline) = (&repository.common, &work.baseline);
        let is_new = !baseline.entries.contains_key(&repository.own.join("HEAD"));
        let config = baseline
            .version(&common.join("config"))?
            .or_else(|| work.git_files.get(&common.join("config")).cloned().flatten());
        let names_sha256 = |it: &Version| {
            it.bytes().is_some_and(|it| {
                String::from_utf8_lossy(it)
                    .lines()
                    .any(|it| it.to_lowercase().contains("objectformat") && it.contains("sha256"))
            })
        };
        let scratch =
            Scratch::new(&work.git, &work.fork, config.as_ref().is_some_and(names_sha256))?;
        let objects = common.join("objects");
        let stores = Stores::new(&scratch, &objects, &work.fork.on_disk(&objects))
            .context("cannot read its objects")?;
        let mirror_of =
            |changes| Mirror::new(&scratch, &repository, (baseline, changes), &stores.quarantine);
        let (no_changes, mirror) = (Changes::new(), mirror_of(&work.git_files)?);
        let (base, fork) = (mirror_of(&no_changes)?.read()?, mirror.read()?);

        let in_store = |store: &Path| scratch.repository.with([("GIT_OBJECT_DIRECTORY", store)]);
        let (quarantine, project) = (in_store(&stores.quarantine), in_store(&stores.project));
        let shallow = mirror
            .files
            .get(Path::new("shallow"))
            .map(|it| String::from_utf8_lossy(it).into_owned())
            .unwrap_or_default();
        // A forged line could cut off history that the project has, and `git gc` would then delete that.
        let in_project = objects::present(&project, shallow.lines())?;
        let new_shallow: String = shallow
            .lines()
            .filter(|it| !in_project.contains(*it))
            .flat_map(|it| [it, "\n"])
            .collect();
        let projects_shallow = std::fs::read_to_string(common.join("shallow")).unwrap_or_default();
        if !(projects_shallow.is_empty() && new_shallow.is_empty()) {
            let file = scratch.repository.directory.join("shallow");
            std::fs::write(file, projects_shallow + &new_shallow)
                .context("cannot make a scratch repository")?;
        }
        let staged = [&base, &fork]
            .map(|it| it.index.as_ref().map(|tree| quarantine.wrap(tree, it.commit())).transpose());
        let staged: Vec<_> =
            staged.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        let known = objects::present(&project, base.tips().chain(fork.tips()))?;
        let wanted = base.tips().chain(fork.tips()).chain(staged.iter().map(String::as_str));
        objects::transfer(
            &quarantine,
            &scratch.repository,
            &selection(wanted, known.iter().map(String::as_str)),
        )?;

        let mut this = Self {
            repository,
            is_new,
            commits: Vec::new(),
            events: Vec::new(),
            scratch,
            stores,
            base,
            fork,
            mirror,
            new_shallow,
        };
        (this.commits, this.events) = (this.list_commits()?, this.list_events()?);
        Ok(this)
    }

    /// Those that the fork has only fetched are not its work.
    fn list_commits(&self) -> Result<Vec<CommitSummary>> {
        let fetched = self.fork.remote_tips().filter(|_| self.is_new);
        let selection = selection(self.fork.own_tips(), self.base.tips().chain(fetched));
        if self.fork.own_tips().next().is_none() {
            return Ok(Vec::new());
        }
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

    fn list_events(&self) -> Result<Vec<String>> {
        let (base, fork, repo, mut events) =
            (&self.base, &self.fork, &self.scratch.repository, Vec::new());
        if self.is_new {
            events.push("made a repository".into());
        }
        for name in base
            .refs
            .keys()
            .chain(fork.refs.keys())
            .filter(|it| !it.starts_with(REMOTES))
            .collect::<BTreeSet<_>>()
        {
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

    /// Whether the fork has nothing here that would be missed. A fetch can be repeated.
    pub fn is_empty(&self) -> bool {
        self.commits.is_empty() && self.events.is_empty()
    }

    pub fn has_changes(&self) -> bool {
        self.base != self.fork
    }

    pub fn plan_apply(
        &self,
        work: &Work,
        changes: &Changes,
        listing: &Listing,
    ) -> Result<RepositoryPlan> {
        let project = self.read_project(work, changes)?;
        let plan = self.plan(work, project, listing)?;
        if let Some(commit) = work.baseline.merging.get(&self.repository.work_tree)
            && !self
                .fork
                .commit()
                .map_or(Ok(false), |own| self.scratch.repository.is_ancestor(commit, own))?
        {
            // The baseline has that commit, so applying would take it out of the project's branch.
            return Err(Error::new("the fork has not finished its merge of the project's commits")
                .fix(format!("run `git merge {commit}` in the fork")));
        }
        Ok(plan)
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
        let own = &self.repository.own;
        for (listing, whose) in [(&work.listing, "the fork"), (listing, "the project")] {
            if UNFINISHED.iter().any(|name| listing.entries.contains_key(&own.join(name))) {
                let what = format!("git is in the middle of a merge or a rebase in {whose}");
                return Err(Error::new(what).fix("finish or abort it there"));
            }
        }
        let (repo, pinned) = (&self.scratch.repository, project.0.checked_out_elsewhere());
        let sides = Sides {
            repo,
            name: &work.fork.name,
            base: &self.base,
            project: &project.1,
            fork: &self.fork,
            pinned,
        };
        let merge::Merged { state, unmerged, conflicts, stages, notes } = sides.merge()?;
        Ok(RepositoryPlan {
            conflicts,
            notes,
            unmerged,
            merged: state,
            stages,
            project,
            indexed: self.indexed(listing),
        })
    }

    fn indexed(&self, listing: &Listing) -> Option<std::time::SystemTime> {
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

    pub fn edits_for_project(
        &self,
        work: &Work,
        plan: &RepositoryPlan,
        signer: Option<&Signer>,
    ) -> Result<Changes> {
        let ((mirror, project), mut merged, common) =
            (&plan.project, plan.merged.clone(), &self.repository.common);
        if let Some(signer) = signer {
            signer.sign(
                &self.scratch.repository,
                &mut merged,
                &Vec::from_iter(project.tips().chain(self.fork.remote_tips())),
            )?;
        }
        let why = format!("boxgate: apply the fork {}", work.fork.name);
        let mut edits = self.edits(mirror, (project, &merged), (&[], None), &why, plan.indexed)?;
        let large = common.join("lfs/objects");
        edits.append(&mut objects::large_files(&work.fork.on_disk(&large), &large, &large)?);
        if !self.new_shallow.is_empty() {
            let known = mirror.files.get(Path::new("shallow")).map_or(&[][..], |it| it);
            edits.insert(
                common.join("shallow"),
                Some(Version::file([known, self.new_shallow.as_bytes()].concat(), 0o644)),
            );
        }
        if self.is_new {
            let config = scratch::config(self.scratch.is_sha256, false);
            edits.insert(common.join("config"), Some(Version::file(config.as_bytes(), 0o644)));
            edits.extend(
                ["objects", "refs"].map(|it| (common.join(it), Some(Version::directory(0o755)))),
            );
        }
        Ok(edits)
    }

    pub fn edits_for_fork(&self, work: &Work, plan: &RepositoryPlan) -> Result<Changes> {
        let Repository { own, common, .. } = &self.repository;
        let conflict = (&plan.stages[..], Some(&plan.project.1));
        let mut edits = self.edits(
            &self.mirror,
            (&self.fork, &plan.merged),
            conflict,
            "boxgate: update from the project",
            self.indexed(&work.listing),
        )?;
        let large = common.join("lfs/objects");
        edits.append(&mut objects::large_files(&large, &work.fork.on_disk(&large), &large)?);
        if let Some(commit) = &plan.unmerged {
            for (name, text) in
                [("MERGE_HEAD", &**commit), ("MERGE_MSG", "Merge the project's newer commits")]
            {
                edits.insert(
                    own.join(name),
                    Some(Version::file(format!("{text}\n").as_bytes(), 0o644)),
                );
            }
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
        indexed: Option<std::time::SystemTime>,
    ) -> Result<Changes> {
        let repo = &self.scratch.repository;
        let states = [Some(new), other, other.map(|_| &self.base)];
        let staged = states
            .iter()
            .flatten()
            .filter_map(|it| Some(repo.wrap(it.index.as_ref()?, it.commit())));
        let staged = staged.collect::<Result<Vec<_>>>()?;
        let wanted = states[..2]
            .iter()
            .flatten()
            .flat_map(|it| it.tips())
            .chain(staged.iter().map(String::as_str));
        let mut edits = objects::pack_for(
            &self.scratch,
            &selection(wanted, old.tips()),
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
