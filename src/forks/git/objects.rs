//! Moves git's objects between a fork and its project. They travel as a pack, as in a fetch: git
//! hashes and checks each one, so a forged file in the fork's store names nothing.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, linkat};

use super::scratch::{Repo, Scratch};
use crate::base::error::{Context, Result};
use crate::base::host::files::{memory_file, open_regular_without_links};
use crate::base::host::walk;
use crate::forks::at;
use crate::forks::baseline::Changes;
use crate::forks::borrowed::is_out_of_reach;
use crate::forks::version::Version;
use crate::forks::writer::copy_file;

/// The stores in which git looks for objects. Each also has those of the project.
pub struct Stores {
    pub project: PathBuf,
    /// What only the fork has, as the box wrote it.
    pub quarantine: PathBuf,
}

impl Stores {
    /// `project` and `fork` are the two folders named `objects`.
    pub fn new(scratch: &Scratch, project: &Path, fork: &Path) -> io::Result<Self> {
        let stores = Self { project: scratch.folder()?, quarantine: scratch.folder()? };
        stores.link_project(project)?;
        for folder in object_folders(fork)? {
            let (from, to) = (walk::open(&fork.join(&folder))?, stores.quarantine.join(&folder));
            for entry in walk::list(&from, || Ok(()))? {
                let is_object = folder != Path::new("pack")
                    || [".pack", ".idx"]
                        .iter()
                        .any(|it| entry.name.to_string_lossy().ends_with(it));
                if !is_object
                    || !entry.kind.is_file()
                    || project.join(&folder).join(&entry.name).exists()
                {
                    continue;
                }
                fs::create_dir_all(&to)?;
                let (source, copy) = (fork.join(&folder).join(&entry.name), to.join(&entry.name));
                // After `git gc` in the fork, one pack holds all history. Its index is still copied, so
                // that a running box cannot change what git has checked of that.
                let is_linked = source.extension().is_some_and(|it| it == "pack")
                    && linkat(&from, &entry.name, CWD, &copy, AtFlags::empty()).is_ok();
                if is_linked && copy.symlink_metadata()?.is_file() {
                    continue;
                }
                _ = fs::remove_file(&copy);
                match open_regular_without_links(&source) {
                    Err(error) if is_out_of_reach(&error) => {}
                    file => copy_file(&file?, &walk::open(&to)?, &entry.name)?,
                }
            }
        }
        for store in [&stores.quarantine, &scratch.repository.objects] {
            fs::create_dir_all(store.join("info"))?;
            let relative = Path::new(if *store == stores.quarantine { ".." } else { "../.." });
            fs::write(
                store.join("info/alternates"),
                relative
                    .join(stores.project.file_name().unwrap_or_default())
                    .as_os_str()
                    .as_encoded_bytes(),
            )?;
        }
        Ok(stores)
    }

    /// A box can name another repository's objects as alternates, so git is shown a store without those.
    pub fn link_project(&self, project: &Path) -> io::Result<()> {
        let missing =
            object_folders(project)?.into_iter().filter(|it| !self.project.join(it).is_symlink());
        missing.into_iter().try_for_each(|it| symlink(project.join(&it), self.project.join(it)))
    }
}

/// `pack`, and the folders of loose objects.
fn object_folders(store: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match walk::open(store) {
        Err(error) if is_out_of_reach(&error) => return Ok(Vec::new()),
        opened => walk::list(&opened?, || Ok(()))?,
    };
    let folders = entries
        .into_iter()
        .filter(|it| it.kind.is_dir() && (it.name == "pack" || it.name.len() == 2));
    Ok(folders.map(|it| it.name.into()).collect())
}

/// Those of `objects` that git finds.
pub fn present<'a>(
    repo: &Repo,
    objects: impl Iterator<Item = &'a str>,
) -> Result<BTreeSet<String>> {
    let asked: String = objects.flat_map(|object| [object, "\n"]).collect();
    let found = repo.text(&["cat-file", "--batch-check=%(objectname)"], asked.as_bytes())?;
    Ok(found.lines().filter(|line| !line.contains(' ')).map(Into::into).collect())
}

/// The input by which git selects what `wanted` lead to, and `known` do not.
pub fn selection<'a, 'b>(
    wanted: impl Iterator<Item = &'a str>,
    known: impl Iterator<Item = &'b str>,
) -> String {
    wanted.map(|it| format!("{it}\n")).chain(known.map(|it| format!("^{it}\n"))).collect()
}

/// Packs the selection in `from`, and has `to` check and store it.
pub fn transfer(from: &Repo, to: &Repo, selection: &str) -> Result<()> {
    let arguments = ["pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset"];
    let (pack, outcome) =
        from.call(&arguments, memory_file(selection.as_bytes()).context("cannot run git")?)?;
    outcome?;
    // Old commits of real projects have these flaws, which harm nothing.
    let flaws = "badTimezone badDate badName badEmail missingEmail missingNameBeforeEmail \
        missingSpaceBeforeDate missingSpaceBeforeEmail zeroPaddedDate zeroPaddedFilemode";
    let ignored: Vec<_> = flaws.split_whitespace().map(|it| format!("{it}=ignore")).collect();
    to.call(&["index-pack", "--stdin", &format!("--strict={}", ignored.join(","))], pack)?.1
}

/// The files that give the store `target` the selection, but for the commits in `left_out`.
pub fn pack_for(
    scratch: &Scratch,
    selection: &str,
    left_out: &[String],
    target: &Path,
) -> Result<Changes> {
    let folder = scratch.folder().context("cannot write a pack")?;
    let repo = &scratch.repository;
    let prefix = folder.join("pack").to_string_lossy().into_owned();
    let arguments = ["pack-objects", "--quiet", "--non-empty", "--delta-base-offset", &prefix];
    let listed = repo
        .text(&["rev-list", "--objects", "--missing=allow-any", "--stdin"], selection.as_bytes())?;
    let objects = listed.lines().filter(|line| !left_out.iter().any(|it| it == line));
    repo.run(&arguments, objects.flat_map(|line| [line, "\n"]).collect::<String>().as_bytes())?;
    let mut files = Changes::new();
    for entry in fs::read_dir(&folder).context("cannot read a pack")?.flatten() {
        files.insert(target.join("pack").join(entry.file_name()), Some(named(&entry.path())?));
    }
    Ok(files)
}

/// The files of Git LFS that the store `from` has and `to` lacks. `target` is the project's path of the latter.
pub fn large_files(from: &Path, to: &Path, target: &Path) -> Result<Changes> {
    let mut missing = Vec::new();
    let listed = walk::each_entry(from, is_out_of_reach, |path, _, entry| {
        let inner = path.strip_prefix(from).unwrap_or(path);
        let depth = inner.iter().count();
        missing.extend(
            (depth == 3 && entry.kind.is_file() && !to.join(inner).exists())
                .then(|| inner.to_owned()),
        );
        Ok(depth < 3 && entry.kind.is_dir())
    });
    listed.with_context(at("read", from))?;
    missing
        .into_iter()
        .map(|inner| Ok((target.join(&inner), Some(named(&from.join(inner))?))))
        .collect()
}

/// A file that is copied from the disk when it is written.
fn named(path: &Path) -> Result<Version> {
    let read = open_regular_without_links(path).and_then(|file| Version::read(path, &file, 0));
    Ok(Version { modified: None, ..read.with_context(at("read", path))?.0 })
}
