//! Lists and reads one side: the project as a box sees it, or a fork. Paths are always the project's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::layout::{DRAFTS, Layout, sign_of};
use super::version::{Version, path_from};
use super::{Fork, at, changed_meanwhile, git_at_work};
use crate::base::error::{Cause, Context, Error, Result};
use crate::base::host::files::open_regular_without_links;
use crate::base::host::git::Git;
use crate::base::host::walk::{self, Entry};
use crate::base::text;
use crate::workspace::projection::{Clearance, Projection, Replacement};

const MAX_ENTRIES: usize = 1_000_000;
/// Fewer folders are listed sooner than a thread starts.
const MIN_FOR_THREADS: usize = 16;
/// A larger file is neither shown nor merged.
const MAX_SMALL_BYTES: u64 = 4 << 20;
/// Git's index has to be merged, however large it is.
pub const MAX_GIT_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy)]
pub enum Side<'a> {
    Project(&'a Projection),
    Fork(&'a Fork),
}

#[derive(Default)]
pub struct Listing {
    /// An entry that only a box would have, such as git's notes on stand-ins, has no metadata.
    pub entries: BTreeMap<PathBuf, Option<Metadata>>,
    /// The dependency and build folders, which are not entered.
    pub derived: Vec<PathBuf>,
    /// Git's stores of objects, which are not entered either.
    pub stores: Vec<PathBuf>,
    /// The files that are left out for now, since an editor may be saving a secret in them.
    pub drafts: BTreeSet<PathBuf>,
}

/// A part of a listing, in no order.
#[derive(Default)]
struct Found {
    entries: Vec<(PathBuf, Option<Metadata>)>,
    derived: Vec<PathBuf>,
    stores: Vec<PathBuf>,
    drafts: Vec<PathBuf>,
    /// The folders to enter, and whether each is known not to be derived.
    waiting: Vec<(PathBuf, bool)>,
}

impl Found {
    fn extend(&mut self, other: Self) -> Result<()> {
        self.entries.extend(other.entries);
        self.derived.extend(other.derived);
        self.stores.extend(other.stores);
        self.drafts.extend(other.drafts);
        self.waiting.extend(other.waiting);
        self.check_size()
    }

    fn check_size(&self) -> Result<()> {
        if self.entries.len() > MAX_ENTRIES {
            return Err(Error::new(
                "a fork can have 1,000,000 files besides its dependency and build folders",
            )
            .fix("hide the large folders in .boxgateignore"));
        }
        Ok(())
    }
}

impl Side<'_> {
    pub fn on_disk(self, path: &Path) -> PathBuf {
        match self {
            Self::Project(_) => path.to_owned(),
            Self::Fork(fork) => fork.on_disk(path),
        }
    }

    pub fn replacement(&self, path: &Path) -> Option<&Replacement> {
        if let Self::Project(project) = self { project.replaced.get(path) } else { None }
    }

    /// A folder for which `is_plain` holds is entered, whatever it looks like.
    pub fn list(
        self,
        layout: &Layout,
        git: &Git,
        is_plain: &(dyn Fn(&Path) -> bool + Sync),
    ) -> Result<Listing> {
        let (mut all, mut unsure) = (Found::default(), BTreeMap::new());
        for root in &layout.roots {
            all.entries.push((root.clone(), self.on_disk(root).symlink_metadata().ok()));
            all.waiting.push((root.clone(), true));
        }
        let list = |folders: &mut dyn Iterator<Item = &(PathBuf, bool)>| {
            let (mut found, mut unsure) = (Found::default(), Vec::new());
            for (folder, is_settled) in folders {
                let Some(entries) = self.entries_of(folder)? else { continue };
                match sign_of(folder, &entries) {
                    Some(sign) if !is_settled && !layout.is_in_git(folder) && !is_plain(folder) => {
                        unsure.push((folder.clone(), sign));
                    }
                    _ => self.add(&mut found, layout, folder, entries)?,
                }
            }
            Ok::<_, Error>((found, unsure))
        };
        while !all.waiting.is_empty() {
            let level = std::mem::take(&mut all.waiting);
            let threads = if level.len() < MIN_FOR_THREADS { 1 } else { walk::threads() };
            for part in walk::in_parallel(&level, threads, list) {
                let (found, more) = part?;
                all.extend(found)?;
                unsure.extend(more);
            }
            // Git is asked about as many folders at once as can be.
            if all.waiting.is_empty() {
                let derived = layout.derived_among(git, &unsure);
                let plain =
                    std::mem::take(&mut unsure).into_keys().filter(|it| !derived.contains(it));
                all.waiting.extend(plain.map(|it| (it, true)));
                all.derived.extend(derived);
            }
        }
        let Found { entries, mut derived, mut stores, drafts, .. } = all;
        let tracked = layout.tracked(git, &drafts);
        let drafts: BTreeSet<_> = drafts.into_iter().filter(|it| !tracked.contains(it)).collect();
        let mut entries = BTreeMap::from_iter(entries);
        derived.iter().chain(&drafts).for_each(|it| _ = entries.remove(it));
        derived.sort();
        stores.sort();
        let mut listing = Listing { entries, derived, stores, drafts };
        if let Self::Project(project) = self {
            listing.add_replacements(project, layout)?;
        }
        Ok(listing)
    }

    /// `None` if the folder is gone.
    fn entries_of(self, folder: &Path) -> Result<Option<Vec<Entry>>> {
        let listed = walk::open(&self.on_disk(folder)).and_then(|it| walk::list(&it, || Ok(())));
        self.unless_out_of_reach(listed, folder)
    }

    fn add(
        self,
        listing: &mut Found,
        layout: &Layout,
        folder: &Path,
        entries: Vec<Entry>,
    ) -> Result<()> {
        let (is_in_git, on_disk) = (layout.is_in_git(folder), self.on_disk(folder));
        let has = |name: &str| entries.iter().any(|entry| entry.name == name);
        let is_git_directory = is_in_git && has("HEAD") && has("refs");
        let clearance =
            if let Self::Project(it) = self { Some(it.clearance_in(folder)) } else { None };
        for Entry { name, .. } in &entries {
            let path = folder.join(name);
            let is_lock = is_in_git && name.as_encoded_bytes().ends_with(b".lock");
            let found = self.unless_out_of_reach(on_disk.join(name).symlink_metadata(), &path)?;
            let Some(metadata) = found.filter(|_| !is_lock && self.replacement(&path).is_none())
            else {
                continue;
            };
            let clearance = clearance.as_ref().map(|it| it(&path, &metadata));
            if clearance == Some(Clearance::LeftOut) {
                continue;
            } else if clearance == Some(Clearance::Draft) {
                listing.drafts.push(path.clone());
            } else if metadata.is_dir() {
                if is_git_directory && (name == "objects" || name == "lfs") {
                    listing.stores.push(path);
                    continue;
                } else if layout.derived.contains(&path) {
                    listing.derived.push(path);
                    continue;
                } else if path.ends_with(DRAFTS) || layout.roots.contains(&path) {
                    continue;
                }
                listing.waiting.push((path.clone(), false));
            } else if !metadata.is_file() && !metadata.is_symlink() {
                continue;
            }
            listing.entries.push((path, Some(metadata)));
        }
        listing.check_size()
    }

    /// What the user cannot read in the project, no box can. In a fork it may be work, and must not
    /// pass for deleted.
    fn unless_out_of_reach<T>(self, result: io::Result<T>, path: &Path) -> Result<Option<T>> {
        match (result.as_ref().map_err(io::Error::kind), self) {
            (Err(ErrorKind::NotFound), _)
            | (Err(ErrorKind::PermissionDenied), Self::Project(_)) => Ok(None),
            (Err(ErrorKind::PermissionDenied), Self::Fork(fork)) => {
                let fix = format!("run `chmod u+rX` on it in `boxgate shell --fork {}`", fork.name);
                result.with_context(at("read the fork's", path)).map(Some).map_err(|it| it.fix(fix))
            }
            _ => result.with_context(at("read", path)).map(Some),
        }
    }

    /// `listed` is the entry's value in a `Listing`. Returns the metadata of what was read.
    pub fn read(
        self,
        layout: &Layout,
        path: &Path,
        listed: &Option<Metadata>,
    ) -> Result<Option<(Version, Option<Metadata>)>> {
        let mode = |default| listed.as_ref().map_or(default, MetadataExt::mode);
        let version = match (self.replacement(path), listed) {
            (Some(Replacement::File { contents, .. }), _) => {
                Version::file(&contents[..], mode(0o644))
            }
            (Some(Replacement::Link(target)), _) => Version::link(target),
            (None, Some(link)) if link.is_symlink() => {
                let read = || {
                    let folder =
                        walk::open(self.on_disk(path).parent().ok_or(ErrorKind::NotFound)?)?;
                    Ok(rustix::fs::readlinkat(folder, path.file_name().unwrap_or_default(), [])?)
                };
                let Some(target) = self.unless_out_of_reach(read(), path)? else { return Ok(None) };
                Version::link(&path_from(target.as_bytes()))
            }
            (None, Some(file)) if file.is_file() => return self.read_file(layout, path, file),
            _ => Version::directory(mode(0o755)),
        };
        let modified = listed.as_ref().and_then(|it| it.modified().ok());
        Ok(Some((Version { modified, ..version }, listed.clone())))
    }

    fn read_file(
        self,
        layout: &Layout,
        path: &Path,
        listed: &Metadata,
    ) -> Result<Option<(Version, Option<Metadata>)>> {
        let is_gits = listed.len() > MAX_SMALL_BYTES && layout.is_in_git(path);
        let (on_disk, limit) =
            (self.on_disk(path), if is_gits { MAX_GIT_BYTES } else { MAX_SMALL_BYTES });
        let read = open_regular_without_links(&on_disk)
            .and_then(|file| Ok((Version::read(&on_disk, &file, limit)?, file.metadata()?)));
        let Some(((version, before), after)) = self.unless_out_of_reach(read, path)? else {
            return Ok(None);
        };
        let clearance = match (self, path.parent()) {
            (Self::Project(project), Some(folder))
                if project.is_newer(&after) || after.ino() != listed.ino() =>
            {
                project.clearance_in(folder)(path, &after)
            }
            _ => Clearance::Real,
        };
        match clearance {
            Clearance::Real => Ok(Some((version, Some(before)))),
            Clearance::LeftOut => Ok(None),
            Clearance::Draft | Clearance::NeedsSurvey => Err(changed_meanwhile(path)),
        }
    }
}

impl Listing {
    fn add_replacements(&mut self, project: &Projection, layout: &Layout) -> Result<()> {
        for path in project.replaced.keys() {
            let mut unlisted = self.derived.iter().chain(&self.stores).chain(&layout.derived);
            if unlisted.any(|folder| path.starts_with(folder)) {
                continue;
            }
            let is_inside = |it: &&Path| layout.roots.iter().any(|root| it.starts_with(root));
            for above in path.ancestors().take_while(is_inside) {
                let entry = self.entries.entry(above.to_owned());
                let found = entry.or_insert_with(|| above.symlink_metadata().ok());
                // A copy of a link leads to the host's folder, where the stand-in would then land.
                if above != path && found.as_ref().is_some_and(|it| !it.is_dir()) {
                    let what = format!("{} is no folder", text::path(above));
                    return Err(Error::new(what).fix("put a folder in its place"));
                }
            }
        }
        Ok(())
    }

    pub fn is_directory(&self, path: &Path) -> Option<bool> {
        Some(self.entries.get(path)?.as_ref().is_some_and(Metadata::is_dir))
    }
}

/// Fails if git has changed one of the project's work trees since the survey began, or is at it.
/// What was read since may then be a mix of two commits.
pub fn require_git_idle(project: &Projection, layout: &Layout) -> Result<()> {
    for repository in &layout.repositories {
        let lock = repository.own.join("index.lock");
        // A checkout fills the lock last. A commit fills it first, and then waits for hooks and the editor.
        if lock.metadata().is_ok_and(|it| it.len() == 0 || project.is_newer(&it)) {
            return Err(git_at_work(&lock).caused_by(Cause::ChangedMeanwhile));
        }
        for file in ["index", "HEAD"].map(|name| repository.own.join(name)) {
            if file.symlink_metadata().is_ok_and(|it| project.is_newer(&it)) {
                return Err(changed_meanwhile(&file));
            }
        }
    }
    Ok(())
}

/// The entries of a sorted map that lie below `folder`.
pub fn below<'a, T>(
    map: &'a BTreeMap<PathBuf, T>,
    folder: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a T)> {
    let after = (std::ops::Bound::Excluded(folder), std::ops::Bound::Unbounded);
    map.range::<Path, _>(after).take_while(move |(path, _)| path.starts_with(folder))
}
