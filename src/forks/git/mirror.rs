//! One side's refs, reflogs and index, copied to a scratch repository. Git reads and changes them
//! there, in whatever format the repository has, and the files that it has changed are copied back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::scratch::{self, Change, Repo, Scratch, fields_and_path, records};
use crate::base::error::{Context, Error, Result};
use crate::base::host::walk;
use crate::base::text;
use crate::forks::baseline::{Baseline, Changes};
use crate::forks::listing::below;
use crate::forks::version::{Bytes, Node, Version, path_from, stored};
use crate::workspace::projection::Repository;

/// No other ref comes across. `refs/replace`, for one, would change what git shows of any commit.
const KINDS: [&str; 3] = ["refs/heads/", "refs/tags/", "refs/notes/"];
const REMOTES: &str = "refs/remotes/";
const STASH: &str = "refs/stash";
const MAX_REFS: usize = 100_000;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct State {
    /// `None` where there is no repository.
    pub head: Option<Head>,
    pub refs: BTreeMap<String, String>,
    /// What has been fetched. The project never takes a box's word for what a remote has.
    pub remotes: BTreeMap<String, String>,
    /// Each with its message, newest first.
    pub stashes: Vec<(String, String)>,
    /// The tree of what is staged. `None` while that has conflicts.
    pub index: Option<String>,
    /// The paths of the index that git does not expect in the work tree, as in a sparse checkout.
    pub skipped: BTreeSet<Vec<u8>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Head {
    Branch(String),
    Detached(String),
}

pub struct Mirror {
    repo: Repo,
    /// The mirror of the common directory, and the real one.
    folder: PathBuf,
    repository: Repository,
    pub files: BTreeMap<PathBuf, Bytes>,
}

/// Whether this file is a part of the repository's refs, reflogs or index.
pub fn is_state(repository: &Repository, path: &Path) -> bool {
    let Ok(inner) = path.strip_prefix(&repository.common) else { return false };
    let mut names = inner.iter().map(|name| name.to_str().unwrap_or_default());
    let first = match names.next() {
        Some("worktrees") => names.nth(1),
        first => first,
    };
    first.is_some_and(|name| {
        ["HEAD", "index", "packed-refs", "shallow", "refs", "logs", "reftable"].contains(&name)
            || name.starts_with("sharedindex.")
    })
}

impl State {
    pub fn commit(&self) -> Option<&str> {
        match self.head.as_ref()? {
            Head::Branch(name) => self.refs.get(name).map(String::as_str),
            Head::Detached(commit) => Some(commit),
        }
    }

    pub fn branch(&self) -> Option<&str> {
        if let Some(Head::Branch(name)) = &self.head { Some(name) } else { None }
    }

    /// All that the refs point at, but for those of remotes.
    pub fn tips(&self) -> impl Iterator<Item = &str> {
        let stashes = self.stashes.iter().map(|(commit, _)| commit);
        self.refs.values().chain(stashes).map(String::as_str).chain(self.commit())
    }

    /// The tips of branches and tags.
    pub fn own_tips(&self) -> impl Iterator<Item = &str> {
        let own =
            self.refs.iter().filter(|(name, _)| KINDS[..2].iter().any(|it| name.starts_with(it)));
        own.map(|(_, object)| object.as_str()).chain(self.commit())
    }

    pub fn remote_tips(&self) -> impl Iterator<Item = &str> {
        self.remotes.values().map(String::as_str)
    }
}

impl Mirror {
    /// Of the side that has these changes. Git finds the objects in `objects`.
    pub fn new(
        scratch: &Scratch,
        repository: &Repository,
        (baseline, changes): (&Baseline, &Changes),
        objects: &Path,
    ) -> Result<Self> {
        let common = &repository.common;
        let paths = below(&baseline.entries, common)
            .map(|it| it.0)
            .chain(below(changes, common).map(|it| it.0));
        let mut files = BTreeMap::new();
        for path in paths.filter(|path| is_state(repository, path)) {
            match baseline.with_changes(changes, path)? {
                Some(version @ Version { node: Node::File { .. }, .. }) => {
                    let too_large =
                        || Error::new(format!("{} is larger than 256 MiB", text::path(path)));
                    files.insert(
                        path.strip_prefix(common).unwrap_or(path).to_owned(),
                        version.bytes().ok_or_else(too_large)?.clone(),
                    );
                }
                Some(Version { node: Node::Link(_), .. }) => {
                    return Err(Error::new(format!("{} is a link", text::path(path)))
                        .fix("put a plain file there"));
                }
                _ => {}
            }
        }
        check_tables(&files)?;
        let make = || {
            let folder = scratch.folder()?;
            let has_reftable = files.contains_key(Path::new("reftable/tables.list"));
            scratch::init(&folder, &scratch::config(scratch.is_sha256, has_reftable))?;
            for (path, bytes) in &files {
                let copy = folder.join(path);
                fs::create_dir_all(copy.parent().unwrap_or(&folder))
                    .and_then(|()| fs::write(&copy, bytes))?;
            }
            let directory =
                folder.join(repository.own.strip_prefix(common).unwrap_or(Path::new("")));
            if repository.own != *common {
                fs::create_dir_all(&directory)
                    .and_then(|()| fs::write(directory.join("commondir"), "../..\n"))?;
            }
            io::Result::Ok((folder, directory))
        };
        let (folder, directory) = make().context("cannot make a scratch repository")?;
        let mut repo = scratch.repository.clone();
        (repo.directory, repo.objects) = (directory, objects.to_owned());
        Ok(Self { repo, folder, repository: repository.clone(), files })
    }

    fn own(&self, name: &str) -> PathBuf {
        let Repository { own, common, .. } = &self.repository;
        own.strip_prefix(common).unwrap_or(Path::new("")).join(name)
    }

    pub fn read(&self) -> Result<State> {
        if !self.files.contains_key(&self.own("HEAD")) {
            return Ok(State { index: Some(self.repo.tree_of(None)?), ..State::default() });
        }
        let listed =
            self.repo.run(&["for-each-ref", "--format=%(objectname) %(symref) %(refname)"], b"")?;
        let lines =
            listed.split(|byte| *byte == b'\n').filter_map(|line| str::from_utf8(line).ok());
        let mut refs: BTreeMap<_, _> = lines
            .filter_map(|line| line.split_once("  "))
            .map(|(object, name)| (name.to_owned(), object.to_owned()))
            .collect();
        if refs.len() > MAX_REFS {
            return Err(Error::new("a fork's repository can have 100,000 refs"));
        }
        let stashes = match refs.contains_key(STASH) {
            true => self.repo.text(&["log", "--walk-reflogs", "--format=%H %gs", STASH], b"")?,
            false => String::new(),
        };
        let stash = |line: &str| {
            line.split_once(' ').map(|(commit, why)| (commit.to_owned(), why.to_owned()))
        };
        let remotes = refs.extract_if(.., |name, _| name.starts_with(REMOTES)).collect();
        refs.retain(|name, _| KINDS.iter().any(|kind| name.starts_with(kind)));
        let head = match self.repo.ask(&["symbolic-ref", "--quiet", "HEAD"], b"")? {
            (name, Ok(())) => match str::from_utf8(&name).map(str::trim_end) {
                Ok(name) if name.starts_with(KINDS[0]) => Head::Branch(name.to_owned()),
                _ => return Err(Error::new("HEAD names no branch")),
            },
            (_, Err(_)) => Head::Detached(self.repo.text(&["rev-parse", "--verify", "HEAD"], b"")?),
        };
        let index = match self.repo.text(&["write-tree", "--missing-ok"], b"") {
            Err(_) if !self.repo.run(&["ls-files", "--unmerged"], b"")?.is_empty() => None,
            tree => Some(tree?),
        };
        let tagged = self.repo.run(&["ls-files", "-t", "-z"], b"")?;
        Ok(State {
            skipped: records(&tagged)
                .filter_map(|it| Some(it.strip_prefix(b"S ")?.into()))
                .collect(),
            head: Some(head),
            refs,
            remotes,
            stashes: stashes.lines().filter_map(stash).collect(),
            index,
        })
    }

    /// The commits whose parents the repository lacks.
    pub fn shallow(&self) -> impl Iterator<Item = &str> {
        let file = self.files.get(Path::new("shallow")).and_then(|it| str::from_utf8(it).ok());
        let is_name = |line: &&str| {
            [40, 64].contains(&line.len())
                && line.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
        };
        file.unwrap_or_default().lines().filter(is_name)
    }

    /// The branches that the repository's other work trees have checked out.
    pub fn checked_out_elsewhere(&self) -> Vec<String> {
        let is_head = |path: &Path| {
            path == "HEAD"
                || path.starts_with("worktrees")
                    && path.iter().count() == 3
                    && path.ends_with("HEAD")
        };
        let others =
            self.files.iter().filter(|(path, _)| is_head(path) && **path != self.own("HEAD"));
        others
            .filter_map(|(_, bytes)| {
                Some(str::from_utf8(bytes).ok()?.strip_prefix("ref: ")?.trim_end().to_owned())
            })
            .collect()
    }

    /// Takes the mirror from `old`, which it has, to `new`. `stages` are conflicts for the index.
    /// Returns the changes to the real repository's files.
    pub fn write(
        &self,
        objects: &Path,
        (old, new): (&State, &State),
        stages: &[Vec<u8>],
        why: &str,
    ) -> Result<Changes> {
        let repo = Repo::clone(&self.repo).with([("GIT_OBJECT_DIRECTORY", objects)]);
        let [before, after] =
            [old, new].map(|it| BTreeMap::from_iter(it.refs.iter().chain(&it.remotes)));
        // A branch `a/b` has to go before a branch `a` can come.
        let removed = before.keys().filter(|it| !after.contains_key(*it));
        let removals: String = removed.map(|it| format!("delete {it}\n")).collect();
        let moved = after.iter().filter(|(name, object)| before.get(*name) != Some(object));
        let updates: String =
            moved.map(|(name, object)| format!("update {name} {object}\n")).collect();
        for commands in [removals, updates].iter().filter(|it| !it.is_empty()) {
            repo.run(&["update-ref", "--no-deref", "-m", why, "--stdin"], commands.as_bytes())?;
        }
        match new.head.as_ref().filter(|_| new.head != old.head) {
            Some(Head::Branch(name)) => {
                repo.run(&["symbolic-ref", "-m", why, "HEAD", name], b"")?
            }
            Some(Head::Detached(commit)) => {
                repo.run(&["update-ref", "--no-deref", "-m", why, "HEAD", commit], b"")?
            }
            None => Vec::new(),
        };
        let added = new.stashes.strip_suffix(&old.stashes[..]);
        if added.is_none() {
            repo.run(&["update-ref", "-d", STASH], b"")?;
        }
        for (commit, message) in added.unwrap_or(&new.stashes).iter().rev() {
            repo.run(&["update-ref", "--create-reflog", "-m", message, STASH, commit], b"")?;
        }
        let has_new_index = old.index != new.index || !stages.is_empty();
        if let Some(trees) = old.index.as_ref().zip(new.index.as_ref()).filter(|_| has_new_index) {
            write_index(&repo, trees, stages, &new.skipped)?;
        }
        self.changed_files(has_new_index).context("cannot read a scratch repository")
    }

    fn changed_files(&self, has_new_index: bool) -> io::Result<Changes> {
        let real = |path: &Path| self.repository.common.join(path);
        let mut changes: Changes = self.files.keys().map(|path| (real(path), None)).collect();
        walk::each_entry(
            &self.folder,
            |_| false,
            |path, _, entry| {
                let inner = path.strip_prefix(&self.folder).unwrap_or(path);
                if entry.kind.is_file() && is_state(&self.repository, &real(inner)) {
                    let bytes = fs::read(path)?;
                    // Reading the index has rewritten it, with the same entries.
                    let is_same = self.files.get(inner).is_some_and(|old| **old == *bytes)
                        || *inner == self.own("index") && !has_new_index;
                    match is_same {
                        true => changes.remove(&real(inner)),
                        false => changes.insert(real(inner), Some(Version::file(bytes, 0o644))),
                    };
                }
                Ok(entry.kind.is_dir())
            },
        )?;
        Ok(changes)
    }
}

/// Git opens whatever path a list of reftables names.
fn check_tables(files: &BTreeMap<PathBuf, Bytes>) -> Result<()> {
    for (path, list) in files.iter().filter(|(path, _)| path.ends_with("reftable/tables.list")) {
        let is_beside = |name: &[u8]| {
            name.is_empty()
                || !name.contains(&b'/')
                    && files.contains_key(&path.with_file_name(path_from(name)))
        };
        if !list.split(|byte| *byte == b'\n').all(is_beside) {
            return Err(Error::new(format!(
                "{} names a table that is not there",
                text::path(path)
            )));
        }
    }
    Ok(())
}

/// Touches only the entries that differ, so the others keep their flags and what git knows of their files.
fn write_index(
    repo: &Repo,
    (old, new): (&String, &String),
    stages: &[Vec<u8>],
    skipped: &BTreeSet<Vec<u8>>,
) -> Result<()> {
    let (mut removals, mut additions, mut to_skip) = (Vec::new(), Vec::new(), Vec::new());
    let mut remove = |path: &[u8]| {
        removals.extend([b"0 ", "0".repeat(old.len()).as_bytes(), b"\t", path, b"\0"].concat())
    };
    let conflicts: BTreeSet<_> =
        stages.iter().filter_map(|line| Some(stored(&fields_and_path(line)?.1))).collect();
    for Change { path, new: (mode, object), .. } in repo.changes(old, new)? {
        if mode == "000000" {
            remove(&path);
        } else if !conflicts.contains(&path) {
            additions.extend([format!("{mode} {object}\t").as_bytes(), &path, b"\0"].concat());
            to_skip.extend(skipped.get(&path).into_iter().flat_map(|it| it.iter().chain(&[0])));
        }
    }
    conflicts.iter().for_each(|path| remove(path));
    additions.extend(stages.iter().flat_map(|line| line.iter().chain(&[0])));
    let update = ["-c", "core.splitIndex=false", "update-index", "-z"];
    repo.run(
        &[&update[..], &["--add", "--replace", "--index-info"]].concat(),
        &[removals, additions].concat(),
    )?;
    // Git would else take the missing files for deleted.
    if !to_skip.is_empty() {
        repo.run(&[&update[..], &["--skip-worktree", "--stdin"]].concat(), &to_skip)?;
    }
    Ok(())
}
