//! What the box gets in place of a file's contents, and what keeps its git from recording that.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::{Errno, Result};

use super::disk::{self, Identity, Stat};
use super::judging::{Entry, Place};
use super::nodes::Number;
use super::state::State;
use crate::base::host::files::read_beneath;
use crate::base::host::git::{Config, Tracked, TrackedFiles};
use crate::base::text;
use crate::workspace::git_directories::{create_directory, git_directory_of};
use crate::workspace::mount_plan::{GIT_NOTES, GitNote, add_git_notes};
use crate::workspace::stand_in::{NOTICE, StandIn};
use crate::workspace::{Access, Action};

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

/// For all the blobs that are kept so that git need not be run again.
const MAX_KEPT_BYTES: usize = 64 << 20;

/// The times of a tracked file whose real ones git must not record.
const FALSE_TIME: disk::Time = (1, 0);

#[derive(Default)]
pub struct StandIns {
    /// Every hidden path that git must be told of, and whether it is a directory.
    hidden: BTreeMap<PathBuf, bool>,
    /// Found since git last read its notes. It would add these as empty files, so they are refused.
    pub unannounced: HashSet<PathBuf>,
    /// By work tree, with the index file that each was read from.
    indexes: HashMap<PathBuf, (Option<Stat>, TrackedFiles)>,
    /// The hidden files that the box has seen as tracked, each as it then was on the disk.
    seen_tracked: HashMap<PathBuf, Stat>,
    /// By path, with the name of the blob that each holds.
    blobs: HashMap<PathBuf, (String, Arc<StandIn>)>,
    configs: HashMap<PathBuf, (Stat, Config)>,
    /// The hidden files that an index has shown as unchanged, each as it then was, with its blob.
    known_blobs: HashMap<PathBuf, (Stat, String)>,
    /// How each notice begins that the box has opened.
    served: HashSet<&'static [u8]>,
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

    pub fn forget_blob(&mut self, path: &Path) {
        self.known_blobs.remove(path);
    }

    pub fn note_served(&mut self, stand_in: &[u8]) {
        let start = &NOTICE[..stand_in.len().min(NOTICE.len())];
        if !start.is_empty() && stand_in.starts_with(start) {
            self.served.insert(start);
        }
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

    /// `None` where the box gets the file itself.
    pub fn stand_in(&mut self, entry: &Entry) -> Option<Vec<u8>> {
        if !entry.stat.is_file() {
            None
        } else if entry.is_hidden() {
            Some(self.of_hidden(entry).0.bytes())
        } else if self.is_git_config(entry) {
            Some(self.harmless_config(entry))
        } else {
            self.git_notes(&entry.path)
        }
    }

    /// Whether opening it must fail, because its stand-in could end up in a commit.
    pub fn is_unreadable(&mut self, entry: &Entry) -> bool {
        entry.is_hidden()
            && match *self.of_hidden(entry).0 {
                StandIn::Unreadable => true,
                StandIn::Notice(_) => self.stand_ins.unannounced.contains(&entry.path),
                StandIn::Copy(_) | StandIn::Blob(_) => false,
            }
    }

    /// Under another name, nothing would keep a notice out of the next commit. `data` is what the
    /// box writes at the start of a file.
    pub fn refuse_copy_of_notice(&mut self, file: Number, data: &[u8]) -> Result<()> {
        if !self.stand_ins.served.contains(&data[..data.len().min(NOTICE.len())]) {
            return Ok(());
        }
        let Some(path) = self.nodes.path(file) else { return Ok(()) };
        let survey = &self.trees[self.tree_at(&path)?].survey;
        let Some((work_tree, _)) = survey.repository_of(&path) else { return Ok(()) };
        if self.git.ignores(work_tree, &path) {
            return Ok(());
        }
        self.tell(format!(
            "{} would be a copy of a hidden file's stand-in, which git could commit, so the write was refused; copy the real file on the host, or use workspace.reveal",
            text::path(&path)
        ));
        Err(Errno::ACCESS)
    }

    fn of_hidden(&mut self, entry: &Entry) -> (Arc<StandIn>, Option<Tracked>) {
        let tracked = self.tracked(&entry.path);
        let survey = &self.trees[entry.tree].survey;
        let make = |tracked| {
            Arc::new(StandIn::of((survey, &self.git), &entry.path, &entry.lineage, tracked))
        };
        let Some(known) = &tracked else { return (make(None), None) };
        let StandIns { seen_tracked, blobs, .. } = &mut self.stand_ins;
        seen_tracked.insert(entry.path.clone(), entry.stat);
        let stand_in = match blobs.get(&entry.path) {
            Some((object, kept)) if *object == known.object => kept.clone(),
            _ => {
                let made = make(Some(known));
                if matches!(*made, StandIn::Blob(_)) || survey.rules.reveals_blob(&entry.path) {
                    if blobs.values().map(|(_, kept)| kept.size()).sum::<usize>() > MAX_KEPT_BYTES {
                        blobs.clear();
                    }
                    blobs.insert(entry.path.clone(), (known.object.clone(), made.clone()));
                }
                made
            }
        };
        (stand_in, tracked)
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
        let config = match self.stand_ins.configs.get(&entry.path) {
            Some((stat, config)) if entry.stat.is_unchanged_since(stat) => config.clone(),
            _ => {
                let config = self.git.config_in(&entry.path).unwrap_or_default();
                if is_settled {
                    self.stand_ins.configs.insert(entry.path.clone(), (entry.stat, config.clone()));
                }
                config
            }
        };
        self.trees[entry.tree].survey.copy_of_config(&entry.path, &config)
    }

    pub fn is_git_notes(path: &Path) -> bool {
        GIT_NOTES.iter().any(|name| path.ends_with(name))
            && path.parent().is_some_and(|parent| parent.ends_with("info"))
    }

    /// The file of git's `info` folder at this path, if there are hidden files to add to it.
    pub fn git_notes(&mut self, path: &Path) -> Option<Vec<u8>> {
        let info = path.parent().filter(|_| Self::is_git_notes(path))?;
        let name = path.file_name()?.to_str()?;
        let mut notes = Vec::new();
        for (hidden, is_directory) in self.stand_ins.hidden.clone() {
            let repository = self
                .tree_at(&hidden)
                .ok()
                .and_then(|tree| self.trees[tree].survey.repository_of(&hidden));
            let Some((work_tree, _)) = repository.filter(|it| info.parent() == Some(it.1)) else {
                continue;
            };
            let work_tree = work_tree.clone();
            let note = |path: &Path, is_directory, is_tracked| {
                Some(GitNote::new(path.strip_prefix(&work_tree).ok()?, is_directory, is_tracked))
            };
            let is_tracked = self.holds_tracked(&hidden);
            let files = match (is_tracked, is_directory) {
                (true, true) => self.hidden_tracked_below(&work_tree, &hidden),
                (true, false) => vec![hidden],
                (false, _) => {
                    notes.extend(note(&hidden, is_directory, false));
                    continue;
                }
            };
            for file in files {
                let blob = self.known_blob(&file);
                notes.extend(note(&file, false, true).map(|note| note.holding(blob)));
            }
        }
        if notes.is_empty() {
            return None;
        }
        let mut file =
            read_beneath(info, name.as_ref()).ok().flatten().unwrap_or_default().into_bytes();
        add_git_notes(name, &mut file, &notes);
        Some(file)
    }

    /// Git is told of these one by one. What the box adds to such a directory is then an ordinary
    /// file to git, with its real filter and contents.
    fn hidden_tracked_below(&mut self, work_tree: &Path, directory: &Path) -> Vec<PathBuf> {
        let below = |index: &TrackedFiles, directory: &Path| {
            let paths = index.range(directory.to_owned()..).map(|(path, _)| path);
            let paths = paths.take_while(|path| path.starts_with(directory));
            Some(paths.map(|path| work_tree.join(path)).collect::<Vec<_>>())
        };
        let mut files = self.indexed(directory, below).unwrap_or_default();
        files.retain(|file| {
            self.held.changes.contains_key(file)
                || self.stat_path(file).is_some_and(|stat| !self.is_as_the_box_made_it(file, &stat))
        });
        files
    }

    /// Makes the folder that holds the notes, if a git directory lacks it and needs it.
    pub fn provide_info(&mut self, git_directory: &Place) {
        let info = git_directory.path.join("info");
        if self.trees[git_directory.tree].writable
            && self.git_notes(&info.join("exclude")).is_some()
        {
            _ = self.recorded(Action::Create(&info), |_| Ok(create_directory(&info)?));
        }
    }

    /// The metadata that the box sees. Its size is that of the bytes that the box can read.
    pub fn shown(&mut self, entry: &Entry) -> Stat {
        let stat = entry.stat;
        let sized =
            |size: usize| Stat { size: size as u64, blocks: size.div_ceil(512) as u64, ..stat };
        if !(stat.is_file() && entry.is_hidden()) {
            return self.stand_in(entry).map_or(stat, |stand_in| sized(stand_in.len()));
        }
        let (stand_in, tracked) = self.of_hidden(entry);
        match tracked {
            // No program can read it, and so none can record these for other contents.
            _ if *stand_in == StandIn::Unreadable => stat,
            // The user may have changed it. Git's filter calls it clean, and the false times keep
            // the host's git from believing that.
            Some(tracked) if !is_as_indexed(&tracked, &stat) => {
                Stat { modified: FALSE_TIME, changed: FALSE_TIME, ..sized(stand_in.size()) }
            }
            _ => sized(stand_in.size()),
        }
    }

    /// In a closed directory, git needs its tracked files, or it would record them as deleted.
    pub fn is_listed(&mut self, place: &Place, entry: &Entry) -> bool {
        !place.is_closed || !entry.is_hidden() || self.holds_tracked(&entry.path)
    }

    /// Whether git tracks this path, or one below it.
    pub fn holds_tracked(&mut self, path: &Path) -> bool {
        let holds = |index: &TrackedFiles, path: &Path| {
            Some(index.range(path.to_owned()..).next()?.0.starts_with(path))
        };
        self.indexed(path, holds) == Some(true)
    }

    pub fn tracked(&mut self, path: &Path) -> Option<Tracked> {
        self.indexed(path, |index, path| index.get(path).cloned())
    }

    /// The blob that a hidden file holds, if an index has said so and the file has not changed since.
    /// Hashing the file would tell more, and let the box test its guesses at the user's edits.
    pub fn known_blob(&mut self, path: &Path) -> Option<String> {
        let stat = self.stat_path(path).filter(|_| !self.held.changes.contains_key(path))?;
        if let Some(tracked) = self.tracked(path).filter(|it| is_as_indexed(it, &stat)) {
            self.stand_ins.seen_tracked.insert(path.to_owned(), stat);
            self.stand_ins.known_blobs.insert(path.to_owned(), (stat, tracked.object));
        }
        let (then, blob) = self.stand_ins.known_blobs.get(path)?;
        stat.is_unchanged_since(then).then(|| blob.clone())
    }

    /// Before the box replaces an index. After `git reset HEAD~`, the new one no longer says what the
    /// hidden files hold, and the next commit would lack their changes.
    pub fn learn_blobs(&mut self) {
        let repositories = self.trees.iter().flat_map(|tree| tree.survey.repositories.values());
        for common in repositories.cloned().collect::<HashSet<_>>() {
            self.git_notes(&common.join("info/attributes"));
        }
    }

    fn indexed<T>(
        &mut self,
        path: &Path,
        look: impl Fn(&TrackedFiles, &Path) -> Option<T>,
    ) -> Option<T> {
        let work_tree = self.trees[self.tree_at(path).ok()?].survey.repository_of(path)?.0.clone();
        let file = self.stat_path(&git_directory_of(&work_tree)?.end.join("index"));
        let is_current = |(read, _): &(Option<Stat>, TrackedFiles)| match (read, &file) {
            (Some(read), Some(file)) => file.is_unchanged_since(read),
            (read, file) => read == file,
        };
        if !self.stand_ins.indexes.get(&work_tree).is_some_and(is_current) {
            let mut index = self.git.tracked(&work_tree).unwrap_or_default();
            // After `git reset`, a file that only the dropped commit had must not turn into one
            // that git ignores, or the next commit would lack it without a word.
            let (_, before) = self.stand_ins.indexes.remove(&work_tree).unwrap_or_default();
            for (path, seen) in &self.stand_ins.seen_tracked {
                if let Ok(below) = path.strip_prefix(&work_tree)
                    && !index.contains_key(below)
                    && let Some(tracked) = before.get(below)
                    && self.stat_path(path).is_some_and(|now| now.is_unchanged_since(seen))
                {
                    index.insert(below.to_owned(), Tracked { stat: None, ..tracked.clone() });
                }
            }
            self.stand_ins.indexes.insert(work_tree.clone(), (file, index));
        }
        look(&self.stand_ins.indexes.get(&work_tree)?.1, path.strip_prefix(&work_tree).ok()?)
    }
}

fn is_as_indexed(tracked: &Tracked, stat: &Stat) -> bool {
    tracked.stat.is_some_and(|indexed| {
        (indexed.changed, indexed.modified, u64::from(indexed.size))
            == (stat.changed, stat.modified, stat.size)
    })
}
