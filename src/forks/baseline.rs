//! What a fork and its project last had in common, and what each has changed since.
//!
//! The file `baseline` lists the entries, and is replaced whole. Their contents are appended to the
//! file `contents`, so an earlier list stays valid.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use borsh::{BorshDeserialize, BorshSerialize};

use super::fork::{FILES, write_whole};
use super::layout::Layout;
use super::listing::{Listing, Side};
use super::version::{Content, Data, Node, Stamp, Version, path_from, stored};
use crate::base::error::{Context, Error, Result};
use crate::base::host::files::open_regular_without_links;
use crate::workspace::fork_tree::on_disk;

const LIST: &str = "baseline";
const CONTENTS: &str = "contents";
/// How many applies the fork can follow an undo of.
const MAX_APPLIES: usize = 20;
/// All of one side's changed files are in memory, apart from the large ones.
const MAX_CHANGED_BYTES: usize = 1 << 30;

/// The paths that differ from the baseline. `None` stands for a removal.
pub type Changes = BTreeMap<PathBuf, Option<Version>>;
pub type Entries = Vec<(PathBuf, Option<Entry>)>;

#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub struct Entry {
    pub node: Node,
    /// The offset and length of its contents, unless it is a directory or large.
    kept: Option<(u64, u64)>,
    /// That of a large file, by which a change shows that has kept the size and the time.
    digest: Option<[u8; 32]>,
    /// A file that has one of these stamps, on that side, is known to be unchanged.
    pub in_project: Option<Stamp>,
    pub in_fork: Option<Stamp>,
    /// It stands in for a hidden path.
    pub is_hidden: bool,
}

impl Entry {
    /// A large file of this entry's size is the same if its contents are, whatever its time.
    fn tell_apart(&self, mut version: Version) -> Version {
        let (Some(known), Node::File { content, .. }) = (self.node.content(), &version.node) else {
            return version;
        };
        let size = |it| if let Content::Large { size, .. } = it { Some(size) } else { None };
        if self.digest.is_none() || size(known) != size(*content) {
            return version;
        }
        let digest = version.digest();
        match &mut version.node {
            Node::File { content, .. } if digest == self.digest => *content = known,
            _ => return version.with_digest(digest),
        }
        version
    }
}

/// What one apply has moved the baseline by. It counts only while that apply is not undone.
#[derive(BorshSerialize, BorshDeserialize)]
struct Apply {
    /// When it began, by which undo's history knows it.
    began: u64,
    is_undone: bool,
    entries: Vec<(Vec<u8>, Option<Entry>)>,
}

#[derive(Default, BorshSerialize, BorshDeserialize)]
struct Stored {
    /// Grows with each apply and update.
    generation: u64,
    entries: BTreeMap<Vec<u8>, Entry>,
    applies: Vec<Apply>,
    marked: Vec<Vec<u8>>,
    merging: Vec<(Vec<u8>, String)>,
}

pub struct Baseline {
    folder: PathBuf,
    stored: Stored,
    pub entries: BTreeMap<PathBuf, Entry>,
    /// The files into which an update has written conflict markers.
    pub marked: BTreeSet<PathBuf>,
    /// By work tree, the project's commit that an update has left the fork to merge.
    pub merging: BTreeMap<PathBuf, String>,
    contents: File,
    end: AtomicU64,
}

impl Baseline {
    pub fn empty(folder: &Path) -> io::Result<Self> {
        Self::with(folder, Stored::default())
    }

    /// `is_undone` answers `None` for an apply that undo's history no longer has.
    pub fn load(folder: &Path, is_undone: &dyn Fn(u64) -> Option<bool>) -> Result<Self> {
        let load = || {
            let (mut stored, mut has_news): (Stored, _) =
                (borsh::from_slice(&std::fs::read(folder.join(LIST))?)?, false);
            for apply in &mut stored.applies {
                let now = is_undone(apply.began).unwrap_or(apply.is_undone);
                has_news |= std::mem::replace(&mut apply.is_undone, now) != now;
            }
            let mut this = Self::with(folder, stored)?;
            if has_news {
                this.save()?;
            }
            io::Result::Ok(this)
        };
        load().context("cannot read the fork's baseline")
    }

    fn with(folder: &Path, stored: Stored) -> io::Result<Self> {
        let contents = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(folder.join(CONTENTS))?;
        let mut entries: BTreeMap<_, _> =
            stored.entries.iter().map(|(path, it)| (path_from(path), it.clone())).collect();
        for (path, entry) in
            stored.applies.iter().filter(|it| !it.is_undone).flat_map(|it| &it.entries)
        {
            set(&mut entries, path_from(path), entry.clone());
        }
        Ok(Self {
            folder: folder.to_owned(),
            entries,
            marked: stored.marked.iter().map(path_from).collect(),
            merging: stored
                .merging
                .iter()
                .map(|(path, it)| (path_from(path), it.clone()))
                .collect(),
            stored,
            end: contents.metadata()?.len().into(),
            contents,
        })
    }

    pub fn generation(&self) -> u64 {
        self.stored.generation
    }

    /// Keeps a version's contents. Several threads may call this.
    pub fn keep(&self, version: &Version) -> io::Result<Entry> {
        let keep = |bytes: &[u8]| {
            let at = self.end.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            self.contents.write_all_at(bytes, at).map(|()| (at, bytes.len() as u64))
        };
        let kept = version.bytes().map(|bytes| keep(bytes)).transpose()?;
        Ok(Entry {
            node: version.clone().with_digest(None).node,
            kept,
            digest: version.digest(),
            in_project: None,
            in_fork: None,
            is_hidden: false,
        })
    }

    pub fn version(&self, path: &Path) -> Result<Option<Version>> {
        let Some(entry) = self.entries.get(path) else { return Ok(None) };
        let read = |(at, length): (u64, u64)| {
            let mut bytes = vec![0; length as usize];
            self.contents.read_exact_at(&mut bytes, at).map(|()| Data::Bytes(bytes.into()))
        };
        let data =
            entry.kept.map_or(Ok(Data::None), read).context("cannot read the fork's baseline")?;
        Ok(Some(Version { node: entry.node.clone(), data, modified: None }))
    }

    /// What the side with these changes has at `path`.
    pub fn with_changes(&self, changes: &Changes, path: &Path) -> Result<Option<Version>> {
        changes.get(path).cloned().map_or_else(|| self.version(path), Ok)
    }

    pub fn changes(&self, side: Side, layout: &Layout, listing: &Listing) -> Result<Changes> {
        let (mut changes, mut bytes) = (Changes::new(), 0);
        for (path, listed) in &listing.entries {
            let entry = self.entries.get(path);
            let known = entry
                .and_then(|it| if let Side::Fork(_) = side { it.in_fork } else { it.in_project });
            let stamp = listed.as_ref().filter(|it: &&Metadata| it.is_file()).map(Stamp::of);
            if known.is_some() && known == stamp && side.replacement(path).is_none() {
                continue;
            }
            let version = side.read(layout, path, listed)?.map(|(version, _)| match entry {
                Some(entry) => entry.tell_apart(version),
                None => version,
            });
            if version.as_ref().map(|it| &it.node) != entry.map(|it| &it.node) {
                bytes += version.as_ref().and_then(Version::bytes).map_or(0, |it| it.len());
                changes.insert(path.clone(), version);
            }
            if bytes > MAX_CHANGED_BYTES {
                return Err(Error::new(
                    "more than 1 GiB of small files have changed since the fork was made",
                )
                .fix("remove those that a tool has generated"));
            }
        }
        let is_there = |path| listing.entries.contains_key(path) || listing.drafts.contains(path);
        let removed = self.entries.keys().filter(|path| !is_there(*path));
        changes.extend(removed.map(|path| (path.clone(), None)));
        Ok(changes)
    }

    /// Saves a new fork's first baseline.
    pub fn begin(mut self, entries: Vec<(PathBuf, Entry)>) -> io::Result<()> {
        self.stored.entries = entries.into_iter().map(|(path, it)| (stored(&path), it)).collect();
        self.save()
    }

    /// Moves the baseline for good.
    pub fn advance(&mut self, mut entries: Entries) -> io::Result<()> {
        self.stamp_large_files(&mut entries);
        let moved: BTreeSet<_> = entries.iter().map(|(path, _)| stored(path)).collect();
        for apply in &mut self.stored.applies {
            apply.entries.retain(|(path, _)| !moved.contains(path));
        }
        for (path, entry) in entries {
            set(&mut self.stored.entries, stored(&path), entry.clone());
            set(&mut self.entries, path, entry);
        }
        self.save()
    }

    /// Moves the baseline for as long as the apply that began at this time is not undone.
    pub fn advance_by_apply(&mut self, began: u64, mut entries: Entries) -> io::Result<()> {
        self.stamp_large_files(&mut entries);
        self.settle_applies(MAX_APPLIES - 1);
        let entries = entries.into_iter().map(|(path, entry)| (stored(&path), entry)).collect();
        self.stored.applies.push(Apply { began, is_undone: false, entries });
        self.save()
    }

    /// Spares the end of each later turn the reading of those that the fork has too.
    fn stamp_large_files(&self, entries: &mut Entries) {
        for (path, entry) in entries {
            let Some(entry) = entry.as_mut().filter(|it| it.digest.is_some()) else { continue };
            let path = on_disk(&self.folder.join(FILES), path);
            let read =
                open_regular_without_links(&path).and_then(|it| Version::read(&path, &it, 0));
            let is_same =
                |(it, _): &(Version, _)| it.node == entry.node && it.digest() == entry.digest;
            entry.in_fork = read.ok().filter(is_same).map(|(_, metadata)| Stamp::of(&metadata));
        }
    }

    /// Makes all but the latest `kept` applies final. A redo can no longer bring an undone one back.
    fn settle_applies(&mut self, kept: usize) {
        let Stored { generation, entries, applies, .. } = &mut self.stored;
        applies.retain(|apply| !apply.is_undone);
        let settled = applies.drain(..applies.len().saturating_sub(kept));
        settled.flat_map(|apply| apply.entries).for_each(|(path, entry)| set(entries, path, entry));
        *generation += 1;
    }

    /// Makes final what the applies have done to these paths.
    pub fn settle(&mut self, is_settled: impl Fn(&Path) -> bool) {
        let Stored { generation, entries, applies, .. } = &mut self.stored;
        for apply in applies {
            let settled = apply.entries.extract_if(.., |(path, _)| is_settled(&path_from(path)));
            let counted = settled.filter(|_| !apply.is_undone);
            counted.for_each(|(path, entry)| set(entries, path, entry));
        }
        *generation += 1;
    }

    fn save(&mut self) -> io::Result<()> {
        self.stored.marked = self.marked.iter().map(|path| stored(path)).collect();
        self.stored.merging =
            self.merging.iter().map(|(path, it)| (stored(path), it.clone())).collect();
        write_whole(&self.folder.join(LIST), &borsh::to_vec(&self.stored)?)
    }
}

fn set<K: Ord>(entries: &mut BTreeMap<K, Entry>, path: K, entry: Option<Entry>) {
    match entry {
        Some(entry) => entries.insert(path, entry),
        None => entries.remove(&path),
    };
}
