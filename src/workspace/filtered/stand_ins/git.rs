//! What the view knows from git. Git never runs under the state lock: a request that lacks an
//! answer halts with a `GitQuery`, and runs again once the answer is in the cache.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use crate::base::host::git::{Config, Git, Tracked, TrackedFiles};
use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::filtered::outcome::{Halt, Outcome, SlowWork};
use crate::workspace::filtered::policy::{Entry, Policy};
use crate::workspace::git::directories::git_directory_of;
use crate::workspace::stand_in::{self, HiddenFile, StandIn};

/// The limit for all stand-ins in the cache.
const MAX_CACHED_BYTES: usize = 64 << 20;
/// A larger file is not parsed under the state lock.
const MAX_QUICK_BYTES: u64 = 32 << 10;

#[derive(Default)]
pub struct GitCache {
    /// By work tree, each keyed by its index file.
    indexes: HashMap<PathBuf, Cached<Option<Stat>, TrackedFiles>>,
    /// By path, each keyed by its file. `None` matches no file.
    configs: HashMap<PathBuf, Cached<Option<Stat>, Config>>,
    /// By the path of the hidden file.
    stand_ins: HashMap<PathBuf, Cached<MadeFrom, Arc<StandIn>>>,
    stand_in_bytes: usize,
    /// The hidden files that the box has seen as tracked, each as it then was on the disk.
    seen_tracked: HashMap<PathBuf, Stat>,
    /// The hidden files that an index has shown as unchanged, each as it then was, with its blob.
    known_blobs: HashMap<PathBuf, (Stat, String)>,
}

/// All that a stand-in depends on.
struct MadeFrom {
    /// `None` if the file could have changed again within one tick of the clock.
    file: Option<Stat>,
    tracked: Option<Tracked>,
    rules: u64,
}

struct Cached<K, V> {
    key: K,
    value: V,
    asked: Instant,
}

/// Runs git. It is called without the state lock.
pub type GitQuery = Box<dyn FnOnce(&Git) -> GitAnswer + Send>;
/// Stores git's answer. It is called under the state lock.
type GitAnswer = Box<dyn FnOnce(&mut GitCache, &Policy)>;

/// Halts the request until `query` has run. `query` also gets the time at which it starts.
fn ask<T>(query: impl FnOnce(&Git, Instant) -> GitAnswer + Send + 'static) -> Outcome<T> {
    Err(Halt::Needs(SlowWork::Git(Box::new(|git| query(git, Instant::now())))))
}

impl GitCache {
    fn store_index(
        &mut self,
        policy: &Policy,
        work_tree: PathBuf,
        mut index: Cached<Option<Stat>, TrackedFiles>,
    ) {
        // After `git reset`, a file that only the dropped commit had must not turn into a file that
        // git ignores, or the next commit would silently lack it.
        let before = self.indexes.remove(&work_tree).map(|it| it.value).unwrap_or_default();
        for (path, seen) in &self.seen_tracked {
            if let Ok(below) = path.strip_prefix(&work_tree)
                && !index.value.contains_key(below)
                && let Some(tracked) = before.get(below)
                && policy.stat_path(path).is_some_and(|now| now.is_unchanged_since(seen))
            {
                index.value.insert(below.to_owned(), Tracked { stat: None, ..tracked.clone() });
            }
        }
        self.indexes.insert(work_tree, index);
    }

    fn store_stand_in(&mut self, path: PathBuf, made: Cached<MadeFrom, Arc<StandIn>>) {
        if self.stand_in_bytes > MAX_CACHED_BYTES {
            (self.stand_ins, self.stand_in_bytes) = Default::default();
        }
        self.stand_in_bytes += made.value.size();
        self.stand_in_bytes -= self.stand_ins.insert(path, made).map_or(0, |it| it.value.size());
    }

    /// The index of the repository that contains `path`, and the path as that index spells it.
    fn index_of<'a>(
        &self,
        policy: &Policy,
        path: &'a Path,
    ) -> Outcome<Option<(&TrackedFiles, &'a Path)>> {
        let Some((work_tree, _)) = policy.repository_of(path) else { return Ok(None) };
        let Some(git_directory) = git_directory_of(work_tree) else { return Ok(None) };
        let file = policy.stat_path(&git_directory.end.join("index"));
        let is_unchanged = |read: &Option<Stat>| match (read, &file) {
            (Some(read), Some(file)) => file.is_unchanged_since(read),
            (read, file) => read == file,
        };
        match self.indexes.get(work_tree) {
            Some(index) if is_unchanged(&index.key) || policy.is_fresh(index.asked) => {
                Ok(path.strip_prefix(work_tree).ok().map(|below| (&index.value, below)))
            }
            _ => {
                let work_tree = work_tree.clone();
                ask(move |git, asked| {
                    let value = git.tracked(&work_tree).unwrap_or_default();
                    let index = Cached { key: file, value, asked };
                    Box::new(|cache, policy| cache.store_index(policy, work_tree, index))
                })
            }
        }
    }

    pub fn tracked(&self, policy: &Policy, path: &Path) -> Outcome<Option<Tracked>> {
        Ok(self.index_of(policy, path)?.and_then(|(index, path)| index.get(path).cloned()))
    }

    /// The paths at or below `path` that git tracks, relative to their work tree.
    pub fn tracked_below(
        &self,
        policy: &Policy,
        path: &Path,
    ) -> Outcome<impl Iterator<Item = &PathBuf>> {
        Ok(self.index_of(policy, path)?.into_iter().flat_map(|(index, top)| {
            let paths = index.range(top.to_owned()..).map(|(path, _)| path);
            paths.take_while(move |path| path.starts_with(top))
        }))
    }

    /// Whether git tracks this path, or a path below it.
    pub fn tracks_any(&self, policy: &Policy, path: &Path) -> Outcome<bool> {
        Ok(self.tracked_below(policy, path)?.next().is_some())
    }

    /// The blob that a hidden file holds, if an index has said so and the file has not changed
    /// since. Hashing the file would tell more, and let the box test its guesses at the user's
    /// edits.
    pub fn known_blob(&mut self, policy: &Policy, path: &Path) -> Outcome<Option<String>> {
        let Some(stat) = policy.stat_path(path).filter(|_| !policy.held().contains(path)) else {
            return Ok(None);
        };
        if let Some(tracked) = self.tracked(policy, path)?.filter(|it| is_as_indexed(it, &stat)) {
            self.seen_tracked.insert(path.to_owned(), stat);
            self.known_blobs.insert(path.to_owned(), (stat, tracked.object));
        }
        let known = self.known_blobs.get(path).filter(|(then, _)| stat.is_unchanged_since(then));
        Ok(known.map(|(_, blob)| blob.clone()))
    }

    pub fn forget_blob(&mut self, path: &Path) {
        self.known_blobs.remove(path);
    }

    pub fn config(&self, policy: &Policy, entry: &Entry) -> Outcome<&Config> {
        let is_unchanged = |read: Stat| entry.stat.is_unchanged_since(&read);
        if let Some(config) = self.configs.get(&entry.path)
            && (config.key.is_some_and(is_unchanged) || policy.is_fresh(config.asked))
        {
            return Ok(&config.value);
        }
        let (path, file) = (entry.path.clone(), entry.stat);
        ask(move |git, asked| {
            // Within one tick of the clock, a second change would look like none.
            let key = (file.changed < disk::now()).then_some(file);
            let config = Cached { key, value: git.config_in(&path).unwrap_or_default(), asked };
            Box::new(|cache, _| _ = cache.configs.insert(path, config))
        })
    }

    /// The stand-in of a hidden file, and the file's entry in the index.
    pub fn stand_in(
        &mut self,
        policy: &Policy,
        entry: &Entry,
    ) -> Outcome<(Arc<StandIn>, Option<Tracked>)> {
        let Entry { path, tree, lineage, stat, .. } = entry;
        let mut tracked = self.tracked(policy, path)?;
        if let Some(tracked) = &mut tracked {
            self.seen_tracked.insert(path.clone(), *stat);
            // After `git reset`, the file holds another blob than the index names.
            let known =
                self.known_blobs.get(path).filter(|(then, _)| stat.is_unchanged_since(then));
            if let Some((_, blob)) = known {
                tracked.object.clone_from(blob);
            }
        }
        if let Some(Cached { key, value, asked }) = self.stand_ins.get(path) {
            let is_current = key.file.is_some_and(|file| stat.is_unchanged_since(&file))
                && (&key.tracked, key.rules) == (&tracked, policy.version());
            if is_current || policy.is_fresh(*asked) && key.tracked == tracked {
                return Ok((value.clone(), tracked));
            }
        }
        let file = (stat.changed < disk::now()).then_some(*stat);
        let key = MadeFrom { file, tracked: tracked.clone(), rules: policy.version() };
        if stat.size <= MAX_QUICK_BYTES {
            let (asked, needs_blob) = (Instant::now(), Cell::new(false));
            let blob = &|| {
                needs_blob.set(true);
                None
            };
            let survey = &policy.trees()[*tree].survey;
            let hidden = HiddenFile { survey, path, lineage, tracked: tracked.as_ref(), blob };
            let value = Arc::new(hidden.stand_in().0);
            if !needs_blob.get() {
                self.store_stand_in(path.clone(), Cached { key, value: value.clone(), asked });
                return Ok((value, tracked));
            }
        }
        let (trees, tree) = (policy.trees().clone(), *tree);
        let (path, lineage) = (path.clone(), lineage.clone());
        ask(move |git, asked| {
            let (survey, tracked) = (&trees[tree].survey, tracked.as_ref());
            let blob = &|| stand_in::read_blob((survey, git), &path, tracked);
            let hidden = HiddenFile { survey, path: &path, lineage: &lineage, tracked, blob };
            let made = Cached { key, value: hidden.stand_in().0.into(), asked };
            Box::new(|cache, _| cache.store_stand_in(path, made))
        })
    }
}

pub fn is_as_indexed(tracked: &Tracked, stat: &Stat) -> bool {
    tracked.stat.is_some_and(|indexed| {
        (indexed.changed, indexed.modified, u64::from(indexed.size))
            == (stat.changed, stat.modified, stat.size)
    })
}
