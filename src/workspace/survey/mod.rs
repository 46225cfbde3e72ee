//! The survey: one pass over a tree that finds what the rules cannot tell from a name. The mount
//! plan and the filtered view both start from it.

mod encrypted;
pub mod links;
mod templates;
pub mod token_files;
pub mod walk;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::FileType;

use super::box_written::BoxWritten;
use super::copies;
use super::git::directories;
use super::rules::{Access, Fact, Rules};
use super::stand_in::{self, HiddenFile, Kind, StandIn};
use crate::base::error::Result;
use crate::base::host::files::read_beneath;
use crate::base::host::git::{Config, Git, Tracked, TrackedFiles, is_blob_of};
use crate::base::store::Withheld;
use crate::base::text;
use crate::guest::messages::Decoy;

const ATTRIBUTES: &str = ".gitattributes";

#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub rules: Rules,
    /// Every entry that needs other treatment than its parent.
    pub found: BTreeMap<PathBuf, Found>,
    /// Work trees, and the git directory that holds each one's config.
    pub repositories: BTreeMap<PathBuf, PathBuf>,
    /// The files in the `info` folder of each git directory.
    pub git_info: HashMap<PathBuf, BTreeMap<OsString, Vec<u8>>>,
    /// The ctime of each link outside dependencies. It tells these links from those that a box
    /// makes.
    pub link_times: HashMap<PathBuf, SystemTime>,
    /// By config file: the entries that define filters, in it and in the files that it includes.
    pub filters: HashMap<PathBuf, Config>,
    /// By directory: the files whose contents decided something, and so must not change unnoticed.
    pub read: HashMap<PathBuf, HashSet<OsString>>,
    /// The hidden files that git tracks, and the hidden directories that hold such files.
    pub tracked: HashSet<PathBuf>,
    /// Under mounts, the contents of the stand-in for each hidden file that has no harmless copy.
    pub decoys: HashMap<PathBuf, Vec<u8>>,
    /// Under mounts, the kind of each hidden file, and the reason for it.
    pub kinds: HashMap<PathBuf, (Kind, String)>,
    /// Under mounts, the blob that git has for each tracked hidden file.
    pub indexed_blobs: HashMap<PathBuf, String>,
    pub templates: templates::Templates,
    pub box_written: BoxWritten,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Found {
    /// `copy` holds what is known to be harmless, where tools need that part.
    File {
        executable: bool,
        copy: Option<Vec<u8>>,
    },
    /// `tracked` lists stand-ins for the tracked files in a hidden directory. Without them, git
    /// would record those files as deleted.
    Directory {
        tracked: Vec<(OsString, Decoy)>,
    },
    /// Hidden by its name, but with something visible inside: its entries are covered one by one.
    OpenDirectory,
    Link,
}

/// The state of a survey while it runs.
pub struct Surveyor<'a> {
    pub survey: Survey,
    pub git: &'a Git,
    /// The user's git config and attributes file, which hold in every repository.
    pub users_config: &'a Config,
    pub users_attributes: &'a Path,
    pub home: &'a Path,
    /// Trees inside this one that have a survey of their own.
    pub nested: &'a [PathBuf],
    /// The git directories outside the tree that point back at it.
    pub outside_git: Option<&'a directories::Outside>,
    pub withheld: &'a mut BTreeMap<PathBuf, Withheld>,
    pub writable: bool,
    pub follow_ups: walk::FollowUps,
    pub indexes: HashMap<PathBuf, Arc<TrackedFiles>>,
    /// False for the filtered view, which makes each stand-in when the box asks for it.
    pub needs_decoys: bool,
    /// A package that was cloned may have a password in its git config. The filtered view removes
    /// that when the box asks for the file, and so does a fork. Mounts have to find it beforehand.
    pub seeks_cloned_packages: bool,
}

impl Survey {
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    /// The box's copy of a git config. It has no includes, so it also holds the included files'
    /// filters.
    pub fn copy_of_config(&self, file: &Path, config: &Config) -> Vec<u8> {
        let all = self.filters.get(file).into_iter().flatten().chain(config).cloned().collect();
        copies::of_git_config(&all).into_bytes()
    }

    pub fn note_read(&mut self, file: &Path) {
        if let Some((directory, name)) = file.parent().zip(file.file_name()) {
            self.read.entry(directory.to_owned()).or_default().insert(name.to_owned());
        }
    }

    /// Whether a survey reads this file. If the host changes such a file, a new survey is due.
    pub fn reads(&self, directory: &Path, name: &OsStr) -> bool {
        name == ATTRIBUTES
            || name == "attributes" && directory.ends_with("info")
            || self.read.get(directory).is_some_and(|names| names.contains(name))
            || token_files::may_hold_token(&directory.join(name))
    }

    /// The entries of `found` that the rules hide.
    pub fn hidden(&self) -> impl Iterator<Item = (&PathBuf, &Found)> {
        self.found.iter().filter(|(path, found)| {
            let is_directory = matches!(found, Found::Directory { .. });
            self.rules.decide(path, is_directory).access == Access::Hidden
        })
    }

    pub fn repository_of(&self, path: &Path) -> Option<(&PathBuf, &PathBuf)> {
        path.ancestors().skip(1).find_map(|directory| self.repositories.get_key_value(directory))
    }
}

impl Surveyor<'_> {
    pub fn run(mut self) -> Result<Survey> {
        let root = self.survey.rules.root.clone();
        for (path, why) in self.withheld.iter().filter(|(path, _)| path.starts_with(&root)) {
            if let Withheld::TargetOf(link) = why {
                self.survey.rules.facts.insert(path.clone(), links::target_rule(link));
            }
        }

        // A walk can learn something about a path that it has already passed: a hook's target, a
        // hard link, a git directory by another name. It then runs again. The loop ends because
        // facts only grow, and most trees take one walk.
        loop {
            self.survey.found.clear();
            self.survey.warnings.clear();
            walk::walk(&mut self)?;
            directories::inspect(&mut self)?;
            encrypted::hide(&mut self)?;
            links::follow(&mut self)?;
            if !std::mem::take(&mut self.follow_ups.need_another_walk) {
                break;
            }
        }
        self.warn_of_stale_targets();
        if self.needs_decoys {
            self.fill_in_stand_ins();
        }
        directories::read_info(&mut self);
        Ok(self.survey)
    }

    /// Records what was learnt about a path, and makes sure that the plan will consider it.
    pub fn add_fact(&mut self, path: &Path, fact: Fact) {
        let is_new = matches!(
            (self.survey.rules.facts.get(path), &fact),
            (None | Some(Fact::TrackedSource), _) | (Some(Fact::ReadOnly(_)), Fact::Hidden(_))
        );
        if is_new {
            self.survey.rules.facts.insert(path.to_owned(), fact);
        }
        if let Ok(metadata) = fs::symlink_metadata(path) {
            self.survey.found.entry(path.to_owned()).or_insert_with(|| Found::of(&metadata));
            // A directory's entries, or a file's other hard links, now need covers too.
            self.follow_ups.need_another_walk |=
                is_new && (metadata.is_dir() || metadata.nlink() > 1);
        }
    }

    /// What git tracks at or below `path`, with paths relative to it.
    pub fn tracked_below(&mut self, path: &Path) -> Vec<(PathBuf, Tracked)> {
        let Some((work_tree, _)) = self.survey.repository_of(path) else { return Vec::new() };
        let index = self.indexes.entry(work_tree.clone()).or_insert_with(|| {
            let unreadable = |error| {
                tracing::warn!("cannot read the git index of {}: {error}", text::path(work_tree))
            };
            self.git.tracked(work_tree).map_err(unreadable).unwrap_or_default().into()
        });
        let relative = path.strip_prefix(work_tree).unwrap_or(path);
        let below = |(path, tracked): (&PathBuf, &Tracked)| {
            Some((path.strip_prefix(relative).ok()?.to_owned(), tracked.clone()))
        };
        index.range(relative.to_owned()..).map_while(below).collect()
    }

    pub fn tracked_at(&mut self, file: &Path) -> Option<Tracked> {
        let first = self.tracked_below(file).into_iter().next();
        first.filter(|(below, _)| below.as_os_str().is_empty()).map(|(_, tracked)| tracked)
    }

    /// Whether git tracks this source code or translation. A box can write the index, and so could list a
    /// file that it may not read. So once a file has been seen untracked, the index must also have
    /// the hash of its contents, which the box cannot know.
    pub fn is_tracked_source(&mut self, path: &Path) -> bool {
        let entry = self.tracked_at(path);
        let has_its_contents = |entry: &Tracked| {
            let (work_tree, _) = self.survey.repository_of(path)?;
            let contents = read_beneath(work_tree, path.strip_prefix(work_tree).ok()?).ok()??;
            Some(is_blob_of(&entry.object, contents.as_bytes()))
        };
        let is_tracked = entry.is_some_and(|entry| {
            !self.withheld.contains_key(path) || has_its_contents(&entry) == Some(true)
        });
        if is_tracked {
            self.withheld.remove(path);
        } else {
            self.withheld.insert(path.to_owned(), Withheld::Untracked);
        }
        is_tracked
    }

    /// Warns of folders that stay hidden after the link that hid them is gone. A box could make
    /// such a link only to hide a folder, and nothing else would tell the user why.
    fn warn_of_stale_targets(&mut self) {
        for (path, why) in self.withheld.iter() {
            if self.survey.found.contains_key(path)
                && path.is_dir()
                && matches!(why, Withheld::TargetOf(link) if !link.is_symlink())
                && self.survey.rules.decide(path, true).access == Access::Hidden
            {
                self.survey.warnings.push(format!("{} stays hidden, because a link with a hidden name led to it; workspace.reveal shows it", text::path(path)));
            }
        }
    }

    fn fill_in_stand_ins(&mut self) {
        let (mut found, mut room) = (std::mem::take(&mut self.survey.found), stand_in::MAX_BYTES);
        for (path, found) in &mut found {
            let lineage = self.survey.rules.lineage(path, matches!(found, Found::Directory { .. }));
            match found {
                _ if lineage.access() != Access::Hidden => {}
                Found::File { copy, .. } => {
                    let tracked =
                        (!lineage.in_git_storage).then(|| self.tracked_at(path)).flatten();
                    if tracked.is_some() {
                        self.survey.tracked.insert(path.clone());
                    }
                    match self.stand_in(path, tracked.as_ref(), &mut room) {
                        stand_in if stand_in.is_usable() => *copy = Some(stand_in.bytes()),
                        other => _ = self.survey.decoys.insert(path.clone(), other.bytes()),
                    }
                }
                Found::Directory { tracked } => {
                    *tracked = self.decoys_in(path, &mut room);
                    if !tracked.is_empty() {
                        self.survey.tracked.insert(path.clone());
                    }
                }
                Found::OpenDirectory | Found::Link => {}
            }
        }
        self.survey.found.append(&mut found);
    }

    /// Mounts hold all stand-ins in memory, so a stand-in that does not fit in `room` is empty.
    fn stand_in(&mut self, path: &Path, tracked: Option<&Tracked>, room: &mut usize) -> StandIn {
        let (survey, lineage) = (&self.survey, &self.survey.rules.lineage(path, false));
        let blob = &|| stand_in::read_blob((survey, self.git), path, tracked);
        let (mut stand_in, mut why) =
            HiddenFile { survey, path, lineage, tracked, blob }.stand_in();
        match room.checked_sub(stand_in.size()) {
            Some(left) => *room = left,
            None => (stand_in, why) = (StandIn::Unreadable, "the stand-ins exceed 8 MiB".into()),
        }
        self.survey.indexed_blobs.extend(tracked.map(|it| (path.to_owned(), it.object.clone())));
        self.survey.kinds.insert(path.to_owned(), (stand_in.kind(), why));
        if stand_in.is_usable() {
            // The gate looks for the copy in `found`, where the walk lists no file of a hidden
            // directory.
            let found = Found::File { executable: false, copy: Some(stand_in.bytes()) };
            self.survey.found.insert(path.to_owned(), found);
            self.survey.rules.with_copies.insert(path.to_owned());
        }
        stand_in
    }

    fn decoys_in(&mut self, directory: &Path, room: &mut usize) -> Vec<(OsString, Decoy)> {
        let mut decoys: Vec<(OsString, Decoy)> = Vec::new();
        for (path, tracked) in self.tracked_below(directory) {
            // A forged index could list both a link and a file below it.
            if path.as_os_str().is_empty()
                || decoys.last().is_some_and(|(last, _)| path.starts_with(last))
            {
                continue;
            }
            let decoy = match FileType::from_raw_mode(tracked.mode as _) {
                FileType::RegularFile => Some(Decoy::File {
                    contents: self.stand_in(&directory.join(&path), Some(&tracked), room).bytes(),
                    executable: tracked.mode & 0o100 != 0,
                }),
                FileType::Symlink => links::read_link_beneath(directory, &path).map(Decoy::Link),
                // A submodule, which git leaves alone as long as its directory exists.
                _ => Some(Decoy::Directory),
            };
            decoys.extend(decoy.map(|decoy| (path.into(), decoy)));
        }
        decoys
    }
}

impl Found {
    pub fn of(metadata: &fs::Metadata) -> Self {
        match metadata.file_type() {
            kind if kind.is_dir() => Self::Directory { tracked: Vec::new() },
            kind if kind.is_symlink() => Self::Link,
            _ => Self::File { executable: metadata.mode() & 0o100 != 0, copy: None },
        }
    }
}
