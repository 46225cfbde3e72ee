//! What the box gets in place of a file's contents, and what keeps its git from recording that.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use rustix::io::{Errno, Result};

use super::disk::{self, Identity, Stat};
use super::judging::{Entry, Place};
use super::state::State;
use crate::host::files::read_beneath;
use crate::host::git::IndexedStat;
use crate::workspace::git_directories::{create_directory, git_directory_of};
use crate::workspace::mount_plan::{GIT_NOTES, add_git_notes, git_pattern};
use crate::workspace::{Access, copies};

/// For all the hidden and protected files that one box makes.
const MAX_MADE_BYTES: usize = 64 << 20;

/// What the box made under a hidden or protected name. It reads such a file from here and never
/// from the disk, where the user may have put a real secret a moment ago.
#[derive(Default)]
pub struct Made {
    all: HashMap<Identity, Option<Vec<u8>>>,
    bytes: usize,
}

impl Made {
    pub fn holds(&self, stat: &Stat) -> bool {
        self.all.contains_key(&stat.identity)
    }

    pub fn contents(&self, identity: Identity) -> Option<&[u8]> {
        self.all.get(&identity)?.as_deref()
    }

    /// Without contents for a directory, and for what the box reads through a stand-in.
    pub fn add(&mut self, identity: Identity, contents: Option<Vec<u8>>) {
        self.remove(identity);
        self.bytes += contents.as_ref().map_or(0, Vec::len);
        self.all.insert(identity, contents);
    }

    pub fn remove(&mut self, identity: Identity) {
        self.bytes -= self.all.remove(&identity).flatten().map_or(0, |contents| contents.len());
    }

    pub fn room(&self) -> usize {
        MAX_MADE_BYTES.saturating_sub(self.bytes)
    }

    /// Writes `data` at `offset`, and leaves the file with `length` bytes.
    pub fn edit(
        &mut self,
        identity: Identity,
        length: usize,
        offset: usize,
        data: &[u8],
    ) -> Result<()> {
        let room = self.room();
        let Some(Some(contents)) = self.all.get_mut(&identity) else { return Ok(()) };
        if length.saturating_sub(contents.len()) > room {
            return Err(Errno::FBIG);
        }
        self.bytes = self.bytes - contents.len() + length;
        contents.resize(length, 0);
        contents.shrink_to(2 * length);
        contents.get_mut(offset..offset + data.len()).ok_or(Errno::INVAL)?.copy_from_slice(data);
        Ok(())
    }
}

type Index = BTreeMap<PathBuf, IndexedStat>;

#[derive(Default)]
pub struct StandIns {
    /// Every hidden path that git must be told of, and whether it is a directory.
    hidden: BTreeMap<PathBuf, bool>,
    /// Found since git last read its notes. It would add these as empty files, so they are refused.
    pub unannounced: HashSet<PathBuf>,
    /// By work tree, with the index file that each was read from.
    indexes: HashMap<PathBuf, (Option<Stat>, Index)>,
    configs: HashMap<PathBuf, (Stat, Vec<u8>)>,
}

impl StandIns {
    pub fn note(&mut self, path: PathBuf, is_directory: bool) {
        if self.hidden.insert(path.clone(), is_directory).is_none() {
            self.unannounced.insert(path);
        }
    }

    pub fn unnote(&mut self, path: &Path) {
        self.hidden.remove(path);
    }
}

impl State {
    pub fn is_as_the_box_made_it(&mut self, path: &Path, stat: &Stat) -> bool {
        let Some(contents) = self.made.contents(stat.identity) else {
            return self.made.holds(stat);
        };
        let on_disk = || {
            let parent = self.open_path(path.parent()?, rustix::fs::OFlags::PATH).ok()?;
            Some(disk::read(parent, path.file_name()?, contents.len()))
        };
        let is_same = stat.size == contents.len() as u64
            && match on_disk() {
                Some(Ok(on_disk)) => on_disk == contents,
                // The box may have taken its own right to read it.
                Some(Err(errno)) => errno == Errno::ACCESS,
                None => false,
            };
        if !is_same {
            self.made.remove(stat.identity);
            self.handles.revoke(stat.identity);
        }
        is_same
    }

    pub fn holds_tracked(&mut self, _: &Path) -> bool {
        false
    } //MERGE
    pub fn indexed_blob(&mut self, _: &Path) -> Option<String> {
        None
    } //MERGE
    /// `None` where the box gets the file itself.
    pub fn stand_in(&mut self, entry: &Entry) -> Option<Vec<u8>> {
        if !entry.stat.is_file() {
            None
        } else if entry.is_hidden() {
            let copy = entry.lineage.allows_copy().then(|| copies::of_tool_settings(&entry.path));
            Some(copy.flatten().unwrap_or_default())
        } else if self.is_git_config(entry) {
            Some(self.harmless_config(entry))
        } else {
            self.git_notes(&entry.path)
        }
    }

    pub fn is_git_config(&self, entry: &Entry) -> bool {
        let is_included = || {
            let found = self.trees[entry.tree].survey.found.get(&entry.path);
            matches!(found, Some(crate::workspace::survey::Found::File { copy: Some(_), .. }))
        };
        entry.access() == Access::ReadOnly
            && !entry.lineage.is_revealed()
            && (entry.is_in_git_directory && super::git_config::is_config(entry.name())
                || is_included())
    }

    fn harmless_config(&mut self, entry: &Entry) -> Vec<u8> {
        // Within one tick of the clock, a second change would look like none.
        let is_settled = entry.stat.changed < disk::now();
        match self.stand_ins.configs.get(&entry.path) {
            Some((stat, copy)) if entry.stat.is_unchanged_since(stat) => copy.clone(),
            _ => {
                let config = self.git.config_in(&entry.path).unwrap_or_default();
                let copy = copies::of_git_config(&config).into_bytes();
                if is_settled {
                    self.stand_ins.configs.insert(entry.path.clone(), (entry.stat, copy.clone()));
                }
                copy
            }
        }
    }

    pub fn is_git_notes(path: &Path) -> bool {
        GIT_NOTES.iter().any(|name| path.ends_with(name))
            && path.parent().is_some_and(|parent| parent.ends_with("info"))
    }

    /// The file of git's `info` folder at this path, if there are hidden files to add to it.
    pub fn git_notes(&self, path: &Path) -> Option<Vec<u8>> {
        let info = path.parent().filter(|_| Self::is_git_notes(path))?;
        let pattern = |(hidden, is_directory): (&PathBuf, &bool)| {
            let survey = &self.trees[self.tree_at(hidden).ok()?].survey;
            let (work_tree, common) = survey.repository_of(hidden)?;
            let below = hidden.strip_prefix(work_tree).ok()?;
            (info.parent() == Some(common)).then(|| git_pattern(below, *is_directory))
        };
        let patterns: Vec<_> = self.stand_ins.hidden.iter().filter_map(pattern).collect();
        let name = path.file_name()?.to_str().filter(|_| !patterns.is_empty())?;
        let mut file =
            read_beneath(info, name.as_ref()).ok().flatten().unwrap_or_default().into_bytes();
        add_git_notes(name, &mut file, &patterns);
        Some(file)
    }

    /// Makes the folder that holds the notes, if a git directory lacks it and needs it.
    pub fn provide_info(&self, git_directory: &Place) {
        let info = git_directory.path.join("info");
        if self.trees[git_directory.tree].writable
            && self.git_notes(&info.join("exclude")).is_some()
        {
            _ = create_directory(&info);
        }
    }

    /// The metadata that the box sees.
    pub fn shown(&mut self, entry: &Entry) -> Stat {
        let Some(stand_in) = self.stand_in(entry) else { return entry.stat };
        let (stat, size) = (entry.stat, stand_in.len() as u64);
        let indexed =
            entry.is_hidden().then(|| self.indexed(entry, |index, path| index.get(path).copied()));
        match indexed.flatten() {
            None => Stat { size, blocks: size.div_ceil(512), ..stat },
            Some(indexed)
                if (indexed.changed, indexed.modified, u64::from(indexed.size))
                    == (stat.changed, stat.modified, stat.size) =>
            {
                stat
            }
            // The user has changed it. The index's size has git ask its filter, which calls it
            // clean, and the false times keep the host's git from believing that.
            Some(indexed) => {
                Stat { size: indexed.size.into(), modified: (1, 0), changed: (1, 0), ..stat }
            }
        }
    }

    /// In a closed directory, git needs its tracked files, or it would record them as deleted.
    pub fn is_listed(&mut self, place: &Place, entry: &Entry) -> bool {
        let holds = |index: &Index, path: &Path| {
            index
                .range(path.to_owned()..)
                .next()
                .filter(|(next, _)| next.starts_with(path))
                .map(drop)
        };
        !place.is_closed || !entry.is_hidden() || self.indexed(entry, holds).is_some()
    }

    fn indexed<T>(
        &mut self,
        entry: &Entry,
        look: impl Fn(&Index, &Path) -> Option<T>,
    ) -> Option<T> {
        let work_tree = self.trees[entry.tree].survey.repository_of(&entry.path)?.0.clone();
        let file = self.stat_path(&git_directory_of(&work_tree)?.end.join("index"));
        let is_current = |(read, _): &(Option<Stat>, Index)| match (read, &file) {
            (Some(read), Some(file)) => file.is_unchanged_since(read),
            (read, file) => read == file,
        };
        if !self.stand_ins.indexes.get(&work_tree).is_some_and(is_current) {
            let index =
                self.git.indexed_stats(&work_tree).unwrap_or_default().into_iter().collect();
            self.stand_ins.indexes.insert(work_tree.clone(), (file, index));
        }
        look(&self.stand_ins.indexes.get(&work_tree)?.1, entry.path.strip_prefix(&work_tree).ok()?)
    }
}
