//! Makes a fork, and opens one for a box.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::baseline::{Baseline, Entry};
use super::borrowed::is_out_of_reach;
use super::fork::{self, Record};
use super::git::index::{FileStat, restamp};
use super::git::refuse_unfinished;
use super::layout::Layout;
use super::listing::{Listing, Side, require_git_idle};
use super::version::{Data, Stamp, Version, stored};
use super::work::IsUndone;
use super::writer::{CHANGED, create, set_modified};
use super::{Fork, at, changed_meanwhile, update};
use crate::base::error::{Context, Error, Result};
use crate::base::fork_name::ForkName;
use crate::base::host::files::CLOCK_LAG;
use crate::base::host::git::Git;
use crate::base::host::kernel::times_at;
use crate::base::host::walk;
use crate::base::text;
use crate::workspace::ignores_case;
use crate::workspace::projection::Projection;

/// One copied entry: its place in the baseline, and how git's index would know it on each side.
type Copied = (PathBuf, Entry, Option<(FileStat, FileStat)>);

impl Fork {
    /// Makes the fork if it is missing. The file keeps it from being discarded. A box that gets the
    /// fork's folder itself, with no view in between, needs `may_borrow` to be false.
    pub fn open(
        (forks, name): (&Path, &ForkName),
        (project, git): (&Projection, &Git),
        may_borrow: bool,
        is_undone: IsUndone,
    ) -> Result<(Self, File)> {
        let folder = forks.join(name.as_str());
        let _lock = Self::claim(&folder)?;
        let mut fork = match Self::find(forks, name)? {
            Some(mut fork) => {
                fork.renew_stand_ins(project, git, is_undone)?;
                fork
            }
            None => Self::make(&folder, name, (project, git), may_borrow).map_err(|error| {
                _ = fork::clear(&folder).and_then(|()| fs::remove_dir(&folder));
                error.within(format_args!("cannot make the fork {name}"))
            })?,
        };
        if !may_borrow {
            if fork.record.borrows && fork.is_in_use() {
                let what = format!(
                    "the fork {name} is in use under the filtered view, which this box lacks"
                );
                return Err(Error::new(what).fix("end the other box first"));
            }
            fork.stop_borrowing().context("cannot copy the fork's dependency and build folders")?;
        }
        let hold = fork.hold().with_context(at("lock", &folder))?;
        Ok((fork, hold))
    }

    fn make(
        folder: &Path,
        name: &ForkName,
        (project, git): (&Projection, &Git),
        may_borrow: bool,
    ) -> Result<Self> {
        let (roots, made) = (project.roots(), project.surveyed_at());
        if let Some(root) = roots.iter().find(|root| ignores_case(root)) {
            let what = format!("the file system of {} ignores letter case", text::path(root));
            return Err(Error::new(what).fix("keep the project on a case-sensitive file system"));
        }
        fork::clear(folder).with_context(at("clear", folder))?;
        let (workspace, repositories) = (project.workspace().to_owned(), project.repositories());
        let mut layout = Layout { workspace, roots, repositories, derived: Vec::new() };
        require_git_idle(project, &layout)?;
        let listing = Side::Project(project).list(&layout, git, &|_| false)?;
        for repository in &layout.repositories {
            refuse_unfinished(repository, &listing, "the project")?;
        }
        layout.derived.clone_from(&listing.derived);
        let mut record = Record::default();
        record.made =
            made.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        // Only a time of creation tells a borrowed file from the fork's own.
        record.borrows = may_borrow && folder.metadata().and_then(|it| it.created()).is_ok();
        record.unfilled_mark = format!(".unfilled-{}", uuid::Uuid::now_v7().simple());
        record.secrets = project.secrets.iter().copied().collect();
        record.stand_ins = update::hash_of_stand_ins(project);
        record.rules = project.hash_of_rules();
        record.git = git.program().map(stored);
        let mut fork = Self::new(name, folder, layout, record);

        // The fork's own files must be stamped later than `made`, by a clock that lags.
        std::thread::sleep(
            (made + CLOCK_LAG).duration_since(SystemTime::now()).unwrap_or_default(),
        );
        let baseline = Baseline::empty(folder).with_context(at("write in", folder))?;
        let copied = fork.copy(project, &listing, &baseline)?;
        require_git_idle(project, &fork.layout)?;
        fork.tell_of_drafts(&listing);
        for store in &listing.stores {
            fork.borrow_objects(project, store)?;
        }
        let finish = || {
            fork.add_derived()?;
            fork.withhold(project, false)?;
            let entries = fork.restamp_indexes(copied)?;
            // Adding entries has changed each directory's time, by which some build tools go.
            for (path, metadata) in &listing.entries {
                if let Some(directory) = metadata.as_ref().filter(|it| it.is_dir()) {
                    set_modified(
                        rustix::fs::CWD,
                        fork.on_disk(path).as_os_str(),
                        directory.modified()?,
                    )?;
                }
            }
            baseline.begin(entries)?;
            fork.save()
        };
        finish().with_context(at("write in", folder))?;
        Ok(fork)
    }

    pub(super) fn tell_of_drafts(&self, listing: &Listing) {
        if !listing.drafts.is_empty() {
            let names: Vec<_> = listing.drafts.iter().map(|it| self.shown(it)).collect();
            self.leave_notice(&format!(
                "The fork did not get {}, in which an editor may be saving a secret. After 10 seconds, `boxgate fork update {}` or `/box-update` takes such a file.",
                text::some_of(&names, 5),
                self.name
            ));
        }
    }

    fn copy(
        &self,
        project: &Projection,
        listing: &Listing,
        baseline: &Baseline,
    ) -> Result<Vec<Copied>> {
        let side = Side::Project(project);
        let copy_one = |(path, listed): (&PathBuf, &Option<Metadata>)| {
            let Some((mut version, source)) = side.read(&self.layout, path, listed)? else {
                return Ok(None);
            };
            if let Data::Disk { may_grow, .. } = &mut version.data {
                *may_grow = true;
            }
            let on_disk = self.on_disk(path);
            let copy = match create(rustix::fs::CWD, on_disk.as_os_str(), &version) {
                Err(error) if error.kind() == CHANGED => return Err(changed_meanwhile(path)),
                copy => copy.with_context(at("copy", path))?,
            };
            // The baseline reads the copy, which holds still.
            if let Data::Disk { path, .. } = &mut version.data {
                *path = on_disk;
            }
            let mut entry = baseline.keep(&version).with_context(at("copy", path))?;
            entry.is_hidden = project.stands_in(path);
            entry.in_fork = copy.as_ref().map(Stamp::of);
            // A second write within one tick of the clock would leave the stamp as it is.
            entry.in_project = source
                .as_ref()
                .filter(|it| !project.is_newer(it) && !entry.is_hidden)
                .map(Stamp::of);
            Ok(Some((
                path.clone(),
                entry,
                source.zip(copy).map(|(source, copy)| (FileStat::of(&source), FileStat::of(&copy))),
            )))
        };
        for root in &self.layout.roots {
            let above = self.on_disk(root.parent().unwrap_or(root));
            fs::create_dir_all(&above).with_context(at("create", &above))?;
        }
        let is_directory = |(path, listed): &(&PathBuf, &Option<Metadata>)| {
            listed.as_ref().map_or_else(|| side.replacement(path).is_none(), Metadata::is_dir)
        };
        let (directories, files): (Vec<_>, Vec<_>) = listing.entries.iter().partition(is_directory);
        let mut copied = directories.into_iter().map(copy_one).collect::<Result<Vec<_>>>()?;
        // Threads that create files in one directory would wait for each other.
        let batches: Vec<_> = files.chunks(64).collect();
        let parts = walk::in_parallel(&batches, walk::threads(), |batches| {
            batches
                .flat_map(|batch| batch.iter().copied())
                .map(copy_one)
                .collect::<Result<Vec<_>>>()
        });
        for part in parts {
            copied.extend(part?);
        }
        Ok(copied.into_iter().flatten().collect())
    }

    /// Git never changes an object's file, and a link keeps it through the host's `git gc`.
    fn borrow_objects(&self, project: &Projection, store: &Path) -> Result<()> {
        let mut folders = vec![store.to_owned()];
        let is_shown = |path: &Path| !project.replaced.contains_key(path);
        let listed = walk::each_entry(store, is_out_of_reach, |path, _, entry| {
            folders.extend((entry.kind.is_dir() && is_shown(path)).then(|| path.to_owned()));
            Ok(entry.kind.is_dir()
                && is_shown(path)
                && path.parent().is_some_and(|it| {
                    it != store || path.file_name().is_some_and(|it| it.len() != 2)
                }))
        });
        listed.with_context(at("read", store))?;
        folders
            .iter()
            .try_for_each(|it| fs::create_dir(self.on_disk(it)))
            .with_context(at("copy", store))?;
        let borrow_all = |folder: &PathBuf| {
            let (from, to) = (walk::open(folder)?, walk::open(&self.on_disk(folder))?);
            for entry in walk::list(&from, || Ok(()))? {
                let is_draft = [&b"tmp"[..], b".tmp"]
                    .iter()
                    .any(|it| entry.name.as_encoded_bytes().starts_with(it));
                if !entry.kind.is_file() || is_draft {
                    continue;
                }
                let (name, times) = (&*entry.name, times_at(&from, &entry.name)?);
                if !self.record.secrets.contains(&times.identity)
                    && !self.borrow((&from, name), (&to, name), &times, true)?
                {
                    // No box could read an object that is still there, and was not taken.
                    let now = times_at(&from, name)?;
                    if now.identity != times.identity {
                        return Err(ErrorKind::NotFound.into());
                    }
                }
            }
            io::Result::Ok(())
        };
        // The packs come last, so they hold each loose object that `git gc` has taken away before.
        let (packs, loose): (Vec<_>, Vec<_>) =
            folders.into_iter().partition(|it| it.ends_with("pack"));
        let parts = walk::in_parallel(&loose, walk::threads(), |mut folders| {
            Iterator::try_for_each(&mut folders, borrow_all)
        });
        match parts
            .into_iter()
            .collect::<io::Result<()>>()
            .and_then(|()| packs.iter().try_for_each(borrow_all))
        {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(changed_meanwhile(store)),
            done => done.with_context(at("copy", store)),
        }
    }

    /// Makes each index know the fork's copies. Git would else read every file again, and stop at one
    /// that needs a filter of the host's.
    fn restamp_indexes(&self, mut copied: Vec<Copied>) -> io::Result<Vec<(PathBuf, Entry)>> {
        let copies: HashMap<_, _> = copied.iter().filter_map(|(.., stats)| *stats).collect();
        for (path, entry, _) in &mut copied {
            if !path.ends_with("index") || !self.layout.is_in_git(path) || entry.in_fork.is_none() {
                continue;
            }
            let on_disk = self.on_disk(path);
            let (mut index, before) = (fs::read(&on_disk)?, on_disk.metadata()?);
            if restamp(&mut index, &copies) {
                // Git trusts only the entries that are older than the index, so that keeps its time.
                let version =
                    Version { modified: before.modified().ok(), ..Version::file(index, 0o644) };
                fs::remove_file(&on_disk)?;
                entry.in_fork =
                    create(rustix::fs::CWD, on_disk.as_os_str(), &version)?.as_ref().map(Stamp::of);
            }
        }
        Ok(copied.into_iter().map(|(path, entry, _)| (path, entry)).collect())
    }
}
