//! What the box gets in place of a file's contents, and the notes that keep its git from recording
//! those stand-ins.

mod git;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

pub use git::GitQuery;
use git::{GitCache, is_as_indexed};

use super::disk::{self, Stat};
use super::outcome::{Halt, Outcome, SlowWork};
use super::policy::{Entry, Policy, Scope};
use crate::base::host::files::read_beneath;
use crate::base::host::git::blob_name;
use crate::secrets::formats::has_placeholder;
use crate::workspace::mount_plan::{GIT_NOTES, GitNote, add_git_notes};
use crate::workspace::stand_in::{Masked, NOTICE, StandIn};

/// The times of a tracked file whose real times git must not record.
const FALSE_TIME: disk::Time = (1, 0);

const MAX_READERS: usize = 64;

#[derive(Default)]
pub struct StandIns {
    /// Every hidden path that git must be told of, and whether it is a directory.
    hidden: BTreeMap<PathBuf, bool>,
    /// The hidden paths that were found since git last read its notes. Git would add their
    /// stand-ins, so opening them fails.
    unannounced: HashSet<PathBuf>,
    /// The threads that last read the notes.
    readers: VecDeque<u32>,
    /// The hash of the start of each notice that the box has opened, and of each stand-in with
    /// placeholders. Short placeholders cannot be recognised in any other way.
    served: HashSet<u64>,
    has_served_placeholder: bool,
    /// When the view last tried to create each `info` folder.
    info_attempts: HashMap<PathBuf, Instant>,
    cache: GitCache,
}

/// Whether this is one of the files in git's `info` folder to which the view adds its notes.
pub fn is_git_notes(path: &Path) -> bool {
    GIT_NOTES.iter().any(|name| path.ends_with(name))
        && path.parent().is_some_and(|parent| parent.ends_with("info"))
}

impl StandIns {
    pub fn git(&mut self) -> &mut GitCache {
        &mut self.cache
    }

    pub fn add_hidden(&mut self, path: PathBuf, is_directory: bool) {
        if self.hidden.insert(path.clone(), is_directory).is_none() {
            self.unannounced.insert(path);
        }
    }

    pub fn hidden(&self) -> impl Iterator<Item = &PathBuf> {
        self.hidden.keys()
    }

    pub fn remove_hidden(&mut self, path: &Path) {
        self.hidden.remove(path);
    }

    pub fn mark_announced(&mut self) {
        self.unannounced.clear();
    }

    /// This thread has opened git's notes.
    pub fn note_reader(&mut self, thread: u32) {
        self.readers.retain(|known| *known != thread);
        self.readers.truncate(MAX_READERS - 1);
        self.readers.push_front(thread);
        self.mark_announced();
    }

    fn note_served(&mut self, stand_in: &StandIn, bytes: &[u8]) {
        let is_false = match stand_in {
            StandIn::Masked(masked) => masked.has_secrets(),
            other => matches!(other, StandIn::Notice(1..)),
        };
        if is_false {
            self.served.insert(self.hash_of_start(bytes));
            self.has_served_placeholder = self.has_served_placeholder || has_placeholder(bytes);
        }
    }

    /// A copy's first write has at least this much of the file.
    fn hash_of_start(&self, bytes: &[u8]) -> u64 {
        let length = if bytes.starts_with(NOTICE) { NOTICE.len() } else { 4096 };
        self.served.hasher().hash_one(&bytes[..bytes.len().min(length)])
    }

    /// Whether the box must have got these bytes, which it writes at `offset`, from a stand-in.
    pub fn is_from_stand_in(&self, offset: u64, data: &[u8]) -> bool {
        offset == 0 && !self.served.is_empty() && self.served.contains(&self.hash_of_start(data))
            || self.has_served_placeholder && has_placeholder(data)
    }

    /// The contents of a hidden file, if they turn out to be no secret and the box may edit them in
    /// place. Another hard link could have a stricter rule, so the file must have none.
    pub fn ordinary(&mut self, policy: &Policy, entry: &Entry) -> Outcome<Option<Vec<u8>>> {
        let may_be = entry.is_hidden()
            && entry.stat.is_file()
            && entry.stat.links == 1
            && entry.lineage.is_only_named()
            && !entry.lineage.is_protected();
        Ok(match may_be.then(|| self.cache.stand_in(policy, entry)).transpose()? {
            Some((stand_in, _)) if matches!(*stand_in, StandIn::Itself(_)) => {
                Some(stand_in.bytes())
            }
            _ => None,
        })
    }

    /// The stand-in of a hidden file, if an edit of it can be merged into the real file.
    pub fn editable(&mut self, policy: &Policy, entry: &Entry) -> Outcome<Option<Arc<Masked>>> {
        if !(entry.is_hidden() && entry.stat.is_file() && policy.trees()[entry.tree].writable) {
            return Ok(None);
        }
        Ok(match &*self.cache.stand_in(policy, entry)?.0 {
            StandIn::Masked(masked) => Some(masked.clone()),
            _ => None,
        })
    }

    /// `None` where the box gets the file itself.
    pub fn contents(&mut self, policy: &Policy, entry: &Entry) -> Outcome<Option<Vec<u8>>> {
        if !entry.stat.is_file() {
            Ok(None)
        } else if entry.is_hidden() {
            let stand_in = self.cache.stand_in(policy, entry)?.0;
            let bytes = stand_in.bytes();
            self.note_served(&stand_in, &bytes);
            Ok(Some(bytes))
        } else if policy.is_git_config(entry) {
            let config = self.cache.config(policy, entry)?;
            Ok(Some(policy.trees()[entry.tree].survey.copy_of_config(&entry.path, config)))
        } else {
            self.git_notes(policy, &entry.path)
        }
    }

    /// Whether opening the entry must fail, because its stand-in could end up in a commit.
    pub fn is_unreadable(&mut self, policy: &Policy, entry: &Entry, thread: u32) -> Outcome<bool> {
        Ok(entry.is_hidden()
            && match *self.cache.stand_in(policy, entry)?.0 {
                StandIn::Unreadable => true,
                StandIn::Notice(_) => self.unannounced.contains(&entry.path),
                // Any other program must be able to start with a `.env` that the user has just made.
                StandIn::Masked(_) => {
                    self.unannounced.contains(&entry.path) && self.readers.contains(&thread)
                }
                _ => false,
            })
    }

    /// The metadata that the box sees. Its size is that of the bytes that the box can read.
    pub fn shown_stat(&mut self, policy: &Policy, entry: &Entry) -> Outcome<Stat> {
        let stat = entry.stat;
        let sized =
            |size: usize| Stat { size: size as u64, blocks: size.div_ceil(512) as u64, ..stat };
        if !(stat.is_file() && entry.is_hidden()) {
            return Ok(self.contents(policy, entry)?.map_or(stat, |bytes| sized(bytes.len())));
        }
        let (stand_in, tracked) = self.cache.stand_in(policy, entry)?;
        Ok(match tracked {
            // No program can read the file, so none can record its metadata for other contents.
            _ if matches!(*stand_in, StandIn::Unreadable) => stat,
            // The user may have changed the file. Git's filter calls it clean, and the false times
            // keep the host's git from believing that.
            Some(tracked) if !is_as_indexed(&tracked, &stat) => {
                Stat { modified: FALSE_TIME, changed: FALSE_TIME, ..sized(stand_in.size()) }
            }
            _ => sized(stand_in.size()),
        })
    }

    /// A closed directory lists its tracked files, or git would record them as deleted.
    pub fn is_listed(&self, policy: &Policy, scope: &Scope, entry: &Entry) -> Outcome<bool> {
        Ok(!scope.is_closed || !entry.is_hidden() || self.cache.tracks_any(policy, &entry.path)?)
    }

    /// The file of git's `info` folder at this path, if there are hidden files to add to it.
    pub fn git_notes(&mut self, policy: &Policy, path: &Path) -> Outcome<Option<Vec<u8>>> {
        let info = path.parent().filter(|_| is_git_notes(path));
        let Some((info, name)) = info.and_then(|info| Some((info, path.file_name()?.to_str()?)))
        else {
            return Ok(None);
        };
        let mut notes = Vec::new();
        for (hidden, is_directory) in &self.hidden.clone() {
            let is_directory = *is_directory;
            let repository = policy.repository_of(hidden).filter(|it| info.parent() == Some(it.1));
            let Some((work_tree, _)) = repository else { continue };
            let note = |path: &Path, is_directory, is_tracked| {
                Some(GitNote::new(path.strip_prefix(work_tree).ok()?, is_directory, is_tracked))
            };
            let files = match (self.cache.tracks_any(policy, hidden)?, is_directory) {
                // Git is told of a tracked directory's files one by one. What the box adds to the
                // directory is then an ordinary file to git, with its real filter and contents.
                (true, true) => {
                    let tracked = self.cache.tracked_below(policy, hidden)?;
                    let tracked = tracked.map(|file| work_tree.join(file));
                    tracked.filter(|file| is_hosts_or_held(policy, file)).collect()
                }
                (true, false) => vec![hidden.clone()],
                (false, false) if self.is_ordinary(policy, hidden)? => continue,
                (false, _) => {
                    notes.extend(note(hidden, is_directory, false));
                    continue;
                }
            };
            for file in files {
                if !self.is_ordinary(policy, &file)? {
                    let blob = self.cache.known_blob(policy, &file)?;
                    let served = self.served_blob(policy, &file)?;
                    notes.extend(note(&file, false, true).map(|it| it.holding(blob, served)));
                }
            }
        }
        if notes.is_empty() {
            return Ok(None);
        }
        let mut file =
            read_beneath(info, name.as_ref()).ok().flatten().unwrap_or_default().into_bytes();
        add_git_notes(name, &mut file, &notes);
        Ok(Some(file))
    }

    /// Git needs no note about a file that the box reads as it is.
    fn is_ordinary(&mut self, policy: &Policy, file: &Path) -> Outcome<bool> {
        let Some(entry) = policy.hosts_entry(file) else { return Ok(false) };
        Ok(self.ordinary(policy, &entry)?.is_some())
    }

    /// The name that a tracked file's editable stand-in would have as a blob.
    fn served_blob(&mut self, policy: &Policy, file: &Path) -> Outcome<Option<String>> {
        let masked = match (policy.held().get(file), policy.hosts_entry(file)) {
            (Some(held), _) => held.secret.as_ref().and_then(|it| it.stand_in.clone()),
            (None, Some(entry)) => self.editable(policy, &entry)?,
            (None, None) => None,
        };
        let both = masked.zip(self.cache.tracked(policy, file)?);
        Ok(both.map(|(masked, tracked)| blob_name(&tracked.object, &masked.bytes())))
    }

    /// For a git directory that has no `info` folder. Halts once to have the folder created, if
    /// there are notes to put in it.
    pub fn require_info(&mut self, policy: &Policy, git_directory: &Scope) -> Outcome<()> {
        let info = git_directory.path.join("info");
        if policy.trees()[git_directory.tree].writable
            && !self.info_attempts.get(&info).is_some_and(|tried| policy.is_fresh(*tried))
            && self.git_notes(policy, &info.join("exclude"))?.is_some()
        {
            return Err(Halt::Needs(SlowWork::CreateInfo(info)));
        }
        Ok(())
    }

    pub fn note_info_attempt(&mut self, info: PathBuf) {
        self.info_attempts.insert(info, Instant::now());
    }

    /// Comes before the box replaces an index. After `git reset HEAD~`, the new index no longer
    /// says what the hidden files hold, and the next commit would lack their changes.
    pub fn learn_blobs(&mut self, policy: &Policy) -> Outcome<()> {
        let repositories = policy.trees().iter().flat_map(|tree| tree.survey.repositories.values());
        for common in repositories.collect::<HashSet<_>>() {
            self.git_notes(policy, &common.join("info/attributes"))?;
        }
        Ok(())
    }
}

fn is_hosts_or_held(policy: &Policy, file: &Path) -> bool {
    let is_hosts =
        |stat: Stat| !policy.own().contains(&stat) || policy.has_host_changed_own(file, &stat);
    policy.held().contains(file) || policy.stat_path(file).is_some_and(is_hosts)
}
