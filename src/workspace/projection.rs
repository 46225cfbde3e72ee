//! The project as a box sees it, in a form that can be copied: which files are real, and what
//! stands in for the others. A fork is such a copy, and its changes come back under the same rules.

use std::collections::{BTreeMap, HashSet};
use std::fs::Metadata;
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::box_written::Digest;
use super::git::directories::git_directory_of;
use super::link_escapes::is_link_escape;
use super::mount_plan::{self, GIT_NOTES, GitNote, add_git_notes};
use super::rules::{Access, Fact};
use super::stand_in::{self, HiddenFile, Kind, MergedEdit, StandIn};
use super::survey::{Found, token_files};
use super::view::{Role, Tree, View};
use crate::base::host::files::{has_changed_since, read_beneath};
use crate::base::host::git::{Git, blob_name};
use crate::guest::messages::{Cover, Decoy};
use crate::secrets::names::{TEMPORARY_LIFE, is_temporary};

pub struct Projection {
    view: Arc<View>,
    git: Git,
    /// What the box gets in place of the disk's entries.
    pub replaced: BTreeMap<PathBuf, Replacement>,
    /// The device and inode of each hidden file, which stays hidden under any later name.
    pub secrets: HashSet<(u64, u64)>,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub enum Replacement {
    /// `kind` is `None` for one of git's own files.
    File {
        contents: Vec<u8>,
        kind: Option<Kind>,
    },
    /// A hidden directory. It holds only other replacements.
    Directory,
    Link(PathBuf),
}

/// Whether an entry that has no replacement may be copied.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Clearance {
    Real,
    /// It is hidden, or may be a secret that has appeared since the survey.
    LeftOut,
    /// It may be a secret that an editor is saving, unless git tracks it.
    Draft,
    /// What the box may see of it depends on its contents, which have changed since the survey.
    NeedsSurvey,
}

/// What becomes of a change that a box has made at a path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Admission {
    Plain,
    /// The user reviews it first.
    Protected,
    /// The host has a hidden file there.
    StandIn,
    /// Worded to follow "because".
    Refused(&'static str),
}

/// A work tree, with its own git directory and the one that has its objects and branches.
#[derive(Debug, Clone, PartialEq)]
pub struct Repository {
    pub work_tree: PathBuf,
    pub own: PathBuf,
    pub common: PathBuf,
}

impl Projection {
    /// `view` has been surveyed for mounts.
    pub fn new(view: Arc<View>, git: Git) -> Self {
        let mut this = Self { view, git, replaced: BTreeMap::new(), secrets: HashSet::new() };
        let (view, mut notes) = (this.view.clone(), BTreeMap::<_, Vec<_>>::new());
        for tree in view.trees.iter().filter(|tree| tree.is_forked()) {
            for (path, cover) in mount_plan::covers(tree) {
                match cover {
                    Cover::File(decoy) => this.replace(tree, path, decoy, &mut notes),
                    Cover::Directory(entries) => {
                        this.replace(tree, path.clone(), Decoy::Directory, &mut notes);
                        for (name, decoy) in entries {
                            this.replace(tree, path.join(name), decoy, &mut notes);
                        }
                    }
                    Cover::ReadOnly | Cover::Writable | Cover::Scratch(_) => {}
                }
            }
        }
        for (info, notes) in notes {
            for name in GIT_NOTES {
                let own = read_beneath(&info, name.as_ref()).ok().flatten().unwrap_or_default();
                let mut contents = own.into_bytes();
                add_git_notes(name, &mut contents, &notes);
                this.replaced.insert(info.join(name), Replacement::File { contents, kind: None });
            }
        }
        this
    }

    fn replace(
        &mut self,
        Tree { survey, .. }: &Tree,
        path: PathBuf,
        decoy: Decoy,
        notes: &mut BTreeMap<PathBuf, Vec<GitNote>>,
    ) {
        let Ok(metadata) = path.symlink_metadata() else {
            // Git would take a tracked file for deleted in the fork, as it does in the project.
            return;
        };
        let is_gits = survey.rules.lineage(&path, false).in_git_storage;
        let kind = survey.kinds.get(&path).map(|(kind, _)| *kind).filter(|_| !is_gits);
        let replacement = match decoy {
            Decoy::File { .. } if !metadata.is_file() => return,
            Decoy::File { contents, .. } => Replacement::File { contents, kind },
            Decoy::Directory => Replacement::Directory,
            Decoy::Link(target) => Replacement::Link(target.into()),
        };
        if kind != Some(Kind::Ordinary) {
            self.secrets.insert((metadata.dev(), metadata.ino()));
        }
        if let Some((work_tree, common)) = survey.repository_of(&path).filter(|_| !is_gits)
            && let Ok(relative) = path.strip_prefix(work_tree)
        {
            let is_tracked = path.ancestors().any(|it| survey.tracked.contains(it));
            let note = match &replacement {
                Replacement::File { kind: Some(Kind::Ordinary), .. } | Replacement::Link(_) => None,
                Replacement::Directory => {
                    (!is_tracked).then(|| GitNote::new(relative, true, false))
                }
                // A fork's stand-in is writable, so git's filter has to know it by its hash.
                Replacement::File { contents, .. } => {
                    let like = survey.indexed_blobs.get(&path);
                    let hash = like.map(|like| blob_name(like, contents));
                    Some(GitNote::new(relative, false, is_tracked).holding(None, hash))
                }
            };
            if let Some(note) = note {
                notes.entry(common.join("info")).or_default().push(note);
            }
        }
        self.replaced.insert(path, replacement);
    }

    pub fn workspace(&self) -> &Path {
        self.view.workspace().unwrap_or(Path::new("/"))
    }

    /// A moment before the survey began.
    pub fn surveyed_at(&self) -> SystemTime {
        self.view.trees.first().map_or(SystemTime::UNIX_EPOCH, |tree| tree.read_at)
    }

    /// Whether the file may have changed since the survey began.
    pub fn is_newer(&self, file: &Metadata) -> bool {
        has_changed_since(file, self.surveyed_at())
    }

    /// Whether the box gets something else than the host has at this path.
    pub fn stands_in(&self, path: &Path) -> bool {
        let is_real = |it: &_| matches!(it, Replacement::File { kind: Some(Kind::Ordinary), .. });
        self.replaced.get(path).is_some_and(|it| !is_real(it))
    }

    /// Changes with the user's own rules on what is hidden.
    pub fn hash_of_rules(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let forked = self.view.trees.iter().filter(|tree| tree.is_forked());
        forked.for_each(|tree| tree.survey.rules.hash_hiding(&mut hasher));
        hasher.finish()
    }

    /// Whether those rules hide a file at this path, which the project need not have.
    pub fn hides(&self, file: &Path) -> bool {
        file.parent().is_some_and(|directory| self.hides_in(directory)(file))
    }

    /// The same test, for many files of one directory.
    pub fn hides_in(&self, directory: &Path) -> impl Fn(&Path) -> bool + use<'_> {
        let rules = self.view.tree_of(directory).map(|tree| &tree.survey.rules);
        let entered = rules.map(|rules| (rules, rules.entered(directory)));
        move |file| {
            let lineage = entered.as_ref().map(|(rules, parent)| rules.step(parent, file, false));
            lineage.is_some_and(|it| it.access() == Access::Hidden && it.is_hidden_whole())
        }
    }

    /// Whether a box could make this folder a work tree.
    pub fn admits_repository(&self, work_tree: &Path) -> bool {
        work_tree == self.workspace() || self.admit(work_tree, true, None) == Admission::Plain
    }

    /// The workspace, and the repository of a linked worktree or a submodule.
    pub fn roots(&self) -> Vec<PathBuf> {
        let forked = self.view.trees.iter().filter(|tree| tree.is_forked());
        forked.map(|tree| tree.root().to_owned()).collect()
    }

    /// Parents first. Of several work trees that share a repository, only the first is listed.
    pub fn repositories(&self) -> Vec<Repository> {
        let workspace = self.view.trees.iter().find(|tree| tree.role == Role::Workspace);
        let (all, mut seen) =
            (workspace.iter().flat_map(|it| &it.survey.repositories), HashSet::new());
        all.filter(|(_, common)| seen.insert(*common))
            .filter_map(|(work_tree, common)| {
                let own = git_directory_of(work_tree)?.end;
                Some(Repository { work_tree: work_tree.clone(), own, common: common.clone() })
            })
            .collect()
    }

    /// A test for the entries of `directory`. Repeat it on a file's metadata after reading the file.
    pub fn clearance_in(
        &self,
        directory: &Path,
    ) -> impl Fn(&Path, &Metadata) -> Clearance + use<'_> {
        let tree = self.view.tree_of(directory);
        let entered = tree.map(|tree| (tree, tree.survey.rules.entered(directory)));
        move |path, metadata| {
            let Some((tree, parent)) = &entered else { return Clearance::LeftOut };
            let (rules, is_new) = (&tree.survey.rules, has_changed_since(metadata, tree.read_at));
            let is_draft = || {
                !parent.in_git_storage
                    && has_changed_since(metadata, tree.read_at - TEMPORARY_LIFE)
                    && path.file_name().is_some_and(is_temporary)
            };
            if self.secrets.contains(&(metadata.dev(), metadata.ino())) {
                return Clearance::LeftOut;
            }
            let is_draft = metadata.is_file() && is_draft();
            if metadata.is_file() && !is_draft && rules.is_ordinary(parent, path) {
                return Clearance::Real;
            }
            let is_open = || tree.survey.found.get(path) == Some(&Found::OpenDirectory);
            match rules.step(parent, path, metadata.is_dir()).access() {
                Access::Hidden if metadata.is_symlink() || is_open() => Clearance::Real,
                Access::Hidden => Clearance::LeftOut,
                _ if is_draft => Clearance::Draft,
                _ if !is_new || !metadata.is_file() => Clearance::Real,
                Access::Visible if !token_files::may_hold_token(path) => Clearance::Real,
                Access::Visible | Access::ReadOnly => Clearance::NeedsSurvey,
            }
        }
    }

    /// `link` is the target, if the box has put a link there.
    pub fn admit(&self, path: &Path, is_directory: bool, link: Option<&Path>) -> Admission {
        let trees = &self.view.trees;
        let index = trees.iter().rposition(|tree| path.starts_with(tree.root()));
        let Some((index, folder)) = index.zip(path.parent()) else {
            return Admission::Refused("it is outside the project");
        };
        let (tree, rules) = (&trees[index], &trees[index].survey.rules);
        let lineage = rules.lineage(path, is_directory);
        let is_closed = |above: &Path| self.replaced.get(above) == Some(&Replacement::Directory);
        if path == tree.root() {
            return Admission::Plain;
        } else if path.ends_with(".git") || !tree.is_reviewable(path, &lineage) {
            return Admission::Refused("git on the host would obey it");
        }
        if let Some(target) = link {
            let as_folder = rules.lineage(path, true).access();
            let is_above = |(known, fact): (&PathBuf, &Fact)| {
                matches!(fact, Fact::ReadOnly(_) | Fact::Secret(_))
                    && known.starts_with(path)
                    && known != path
            };
            if lineage.access().max(as_folder) == Access::Hidden
                || as_folder > lineage.access()
                || rules.facts.iter().any(is_above)
                || is_link_escape((trees, index), &rules.entered(folder), path, target)
            {
                return Admission::Refused(
                    "what is saved through this link would escape the rules",
                );
            }
        }
        match self.replaced.get(path) {
            _ if lineage.is_secret() => Admission::Refused("it is hidden"),
            Some(Replacement::File { kind: Some(Kind::StandIn), .. }) => Admission::StandIn,
            Some(Replacement::File { kind: Some(Kind::Ordinary), .. })
                if !lineage.is_protected() =>
            {
                Admission::Plain
            }
            Some(Replacement::File { kind: Some(Kind::Ordinary), .. }) => Admission::Protected,
            Some(_) => Admission::Refused("it is hidden"),
            None if path.ancestors().any(is_closed) => Admission::Refused("its folder is hidden"),
            None if lineage.is_protected() => Admission::Protected,
            None => Admission::Plain,
        }
    }

    /// Carries an edit of a stand-in over to the real file, whose contents it also returns. An error
    /// is worded to follow "because".
    pub fn merge_edit(&self, path: &Path, edited: &[u8]) -> Result<(Vec<u8>, MergedEdit), String> {
        let hidden = || "it is hidden".to_owned();
        let survey = &self.view.tree_of(path).ok_or_else(hidden)?.survey;
        let tracked = survey.repository_of(path).and_then(|(work_tree, _)| {
            self.git.tracked(work_tree).ok()?.remove(path.strip_prefix(work_tree).ok()?)
        });
        let (tracked, lineage) = (tracked.as_ref(), &survey.rules.lineage(path, false));
        let blob = &|| stand_in::read_blob((survey, &self.git), path, tracked);
        let StandIn::Masked(masked) =
            HiddenFile { survey, path, lineage, tracked, blob }.stand_in().0
        else {
            return Err(hidden());
        };
        let (_, real) = stand_in::read(path).ok_or_else(hidden)?;
        masked.merge(&real, edited).map(|edit| (real, edit))
    }

    /// A box's version of this file has reached the host. If its name hides it, later boxes may still
    /// see what a box wrote.
    pub fn note_written(&self, path: &Path, edit: Option<&MergedEdit>) {
        let Some(Tree { survey, .. }) = self.view.tree_of(path) else { return };
        let whole = || {
            let read =
                survey.rules.lineage(path, false).is_only_named().then(|| stand_in::read(path));
            Vec::from_iter(
                read.flatten().map(|(inode, contents)| Digest::of_file(inode, &contents)),
            )
        };
        survey.box_written.remember(edit.map_or_else(whole, |edit| edit.written.clone()));
    }
}
