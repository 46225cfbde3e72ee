//! What one look at a tree found: the input of the mount plan.

mod encrypted;
pub mod links;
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

use super::copies;
use super::git::directories;
use super::rules::{Access, Fact, Rules};
use super::stand_in::{self, StandIn};
use crate::base::error::Result;
use crate::base::host::files::read_beneath;
use crate::base::host::git::{Config, Git, Tracked, TrackedFiles};
use crate::base::store::Withheld;
use crate::base::text;
use crate::guest::messages::Decoy;
use crate::secrets::names;

const ATTRIBUTES: &str = ".gitattributes";

#[derive(Debug, Clone)]
pub struct Survey {
    pub rules: Rules,
    /// Every entry that needs other treatment than its parent.
    pub found: BTreeMap<PathBuf, Found>,
    /// Work trees, and the git directory that holds each one's config.
    pub repositories: BTreeMap<PathBuf, PathBuf>,
    /// The files in the `info` folder of each git directory.
    pub git_info: HashMap<PathBuf, BTreeMap<OsString, Vec<u8>>>,
    /// When each link outside dependencies last changed. These were there before the box.
    pub link_times: HashMap<PathBuf, SystemTime>,
    /// By config file: the entries that define filters, in it and in the files that it includes.
    pub filters: HashMap<PathBuf, Config>,
    /// By directory: the files whose contents decided something, and so must not change unnoticed.
    pub read: HashMap<PathBuf, HashSet<OsString>>,
    /// The hidden files that git tracks, and the hidden directories that hold such files.
    pub tracked: HashSet<PathBuf>,
    /// What mounts show of the hidden files that have no copy, if it is more than nothing.
    pub decoys: HashMap<PathBuf, Vec<u8>>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Found {
    /// `copy` holds what is known to be harmless, where tools need that part.
    File {
        executable: bool,
        copy: Option<Vec<u8>>,
    },
    /// Git would record tracked files that are missing as deleted, so a hidden directory names them.
    Directory {
        tracked: Vec<(OsString, Decoy)>,
    },
    /// Hidden by its name, but with something visible inside: its entries are covered one by one.
    OpenDirectory,
    Link,
}

/// A survey in the making.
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
    pub leads: walk::Leads,
    pub indexes: HashMap<PathBuf, Arc<TrackedFiles>>,
    /// The filtered view makes each stand-in when the box asks for it.
    pub needs_decoys: bool,
}

impl Survey {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            found: BTreeMap::new(),
            repositories: BTreeMap::new(),
            git_info: HashMap::new(),
            link_times: HashMap::new(),
            filters: HashMap::new(),
            read: HashMap::new(),
            tracked: HashSet::new(),
            decoys: HashMap::new(),
            warnings: Vec::new(),
        }
    }

    /// The copy follows no include, so it names the filters of the included files itself.
    pub fn copy_of_config(&self, file: &Path, config: &Config) -> Vec<u8> {
        let all = self.filters.get(file).into_iter().flatten().chain(config).cloned().collect();
        copies::of_git_config(&all).into_bytes()
    }

    pub fn note_read(&mut self, file: &Path) {
        if let Some((directory, name)) = file.parent().zip(file.file_name()) {
            self.read.entry(directory.to_owned()).or_default().insert(name.to_owned());
        }
    }

    /// Whether a survey reads such a file, so that the host's change to it calls for another.
    pub fn reads(&self, directory: &Path, name: &OsStr) -> bool {
        name == ATTRIBUTES
            || name == "attributes" && directory.ends_with("info")
            || self.read.get(directory).is_some_and(|names| names.contains(name))
            || token_files::may_hold_one(&directory.join(name))
    }

    pub fn repository_of(&self, path: &Path) -> Option<(&PathBuf, &PathBuf)> {
        path.ancestors().skip(1).find_map(|directory| self.repositories.get_key_value(directory))
    }
}

impl Surveyor<'_> {
    pub fn run(mut self) -> Result<Survey> {
        let root = self.survey.rules.root.clone();
        let targets = self.withheld.iter().filter_map(|(path, why)| match why {
            Withheld::TargetOf(link) if path.starts_with(&root) => {
                Some((path.clone(), links::target_rule(link)))
            }
            _ => None,
        });
        self.survey.rules.facts.extend(targets.collect::<Vec<_>>());

        // Each walk can learn of paths that an earlier part of it passed by: a hook's target, a
        // hard link, a git directory by another name. Most trees take one walk; facts only grow.
        loop {
            self.survey.found.clear();
            self.survey.warnings.clear();
            walk::walk(&mut self)?;
            directories::inspect(&mut self)?;
            encrypted::hide(&mut self)?;
            links::follow(&mut self)?;
            if !std::mem::take(&mut self.leads.need_another_walk) {
                break;
            }
        }
        self.warn_of_stale_targets();
        self.fill_in_stand_ins();
        directories::read_info(&mut self);
        Ok(self.survey)
    }

    /// Records what was learnt about a path, and makes sure that the plan will consider it.
    pub fn learn(&mut self, path: &Path, fact: Fact) {
        let is_weaker = |known: &Fact| {
            matches!(
                (known, &fact),
                (Fact::TrackedSource, _) | (Fact::ReadOnly(_), Fact::Hidden(_))
            )
        };
        let is_news = self.survey.rules.facts.get(path).is_none_or(is_weaker);
        if is_news {
            self.survey.rules.facts.insert(path.to_owned(), fact);
        }
        if let Ok(metadata) = fs::symlink_metadata(path) {
            self.survey.found.entry(path.to_owned()).or_insert_with(|| Found::of(&metadata));
            // What is inside it may lead further.
            self.leads.need_another_walk |= is_news && (metadata.is_dir() || metadata.nlink() > 1);
        }
    }

    /// What git tracks at or below `path`, by the path from there.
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

    /// A box can write the index, so it could claim that a file it may not read is tracked. Once a
    /// file was seen untracked, the index must also know its contents, which the box does not.
    pub fn is_tracked_source(&mut self, path: &Path) -> bool {
        if !names::is_source_code(path) {
            return false;
        }
        let entry = self.tracked_at(path);
        let has_its_contents = |entry: &Tracked| {
            let (work_tree, _) = self.survey.repository_of(path)?;
            let contents = read_beneath(work_tree, path.strip_prefix(work_tree).ok()?).ok()??;
            Some(self.git.object_name(work_tree, contents.as_bytes()).ok()? == entry.object)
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

    /// A box could make such a link only to hide a folder, and nothing else would tell the user why.
    fn warn_of_stale_targets(&mut self) {
        for (path, why) in self
            .withheld
            .iter()
            .filter(|(path, _)| self.survey.found.contains_key(*path) && path.is_dir())
        {
            if matches!(why, Withheld::TargetOf(link) if !link.is_symlink())
                && self.survey.rules.decide(path, true).access == Access::Hidden
            {
                self.survey.warnings.push(format!("{} stays hidden, because a link with a hidden name led to it; workspace.reveal shows it", text::path(path)));
            }
        }
    }

    fn fill_in_stand_ins(&mut self) {
        let (mut found, mut room) = (std::mem::take(&mut self.survey.found), stand_in::MAX_BYTES);
        let has_grants = self.survey.rules.settings.iter().any(|it| !it.reveal_blobs.is_empty());
        for (path, found) in &mut found {
            let lineage = self.survey.rules.lineage(path, matches!(found, Found::Directory { .. }));
            match found {
                _ if lineage.access() != Access::Hidden => {}
                Found::File { copy, .. } => {
                    // The filtered view must not wait for git to list a large index.
                    let asks_git = self.needs_decoys || self.survey.rules.reveals_blob(path);
                    let is_in_work_tree = asks_git && !lineage.in_git_storage;
                    let tracked = is_in_work_tree.then(|| self.tracked_at(path)).flatten();
                    self.survey.tracked.extend(tracked.is_some().then(|| path.clone()));
                    match self.stand_in(path, tracked.as_ref(), &mut room) {
                        StandIn::Copy(bytes) => *copy = Some(bytes),
                        other => _ = self.survey.decoys.insert(path.clone(), other.bytes()),
                    }
                }
                Found::Directory { tracked } if self.needs_decoys || has_grants => {
                    *tracked = self.decoys_in(path, &mut room);
                    self.survey.tracked.extend((!tracked.is_empty()).then(|| path.clone()));
                }
                Found::Directory { .. } | Found::OpenDirectory | Found::Link => {}
            }
        }
        self.survey.found.append(&mut found);
    }

    /// Mounts hold all stand-ins in memory, so those that find no `room` are empty.
    fn stand_in(&mut self, path: &Path, tracked: Option<&Tracked>, room: &mut usize) -> StandIn {
        let lineage = self.survey.rules.lineage(path, false);
        let stand_in = StandIn::of((&self.survey, self.git), path, &lineage, tracked);
        let Some(left) = room.checked_sub(stand_in.size()) else { return StandIn::Unreadable };
        *room = left;
        if let StandIn::Copy(blob) = &stand_in
            && self.survey.rules.reveals_blob(path)
        {
            // The walk notes no file inside a hidden directory, and the gate asks for its copy.
            let found = Found::File { executable: false, copy: Some(blob.clone()) };
            self.survey.found.insert(path.to_owned(), found);
            self.survey.rules.revealed_blobs.insert(path.to_owned());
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
                FileType::Symlink => links::text_beneath(directory, &path).map(Decoy::Link),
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
