//! Throwaway repositories, in which the host's git does all the work on a fork. They have no config
//! but boxgate's, no hook and no filter, so nothing that a box wrote is obeyed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::error::{Context, Error, Result};
use crate::base::host::files::{create_private_directory, memory_file};
use crate::base::host::git::Git;
use crate::base::host::process;
use crate::base::text;
use crate::forks::Fork;
use crate::forks::version::{Version, path_from};

/// A large pack takes a while, and so does a user who is asked for a key's passphrase.
const TIMEOUT: Duration = Duration::from_secs(300);
const MAX_OUTPUT_BYTES: u64 = 1 << 30;

/// By their paths in a tree.
pub type Files = BTreeMap<PathBuf, Version>;

pub struct Scratch {
    folder: tempfile::TempDir,
    pub(super) is_sha256: bool,
    /// Its objects have all been checked, or were made here.
    pub(super) repository: Repo,
}

/// A git directory in a scratch folder, with the objects that git is to find.
#[derive(Clone)]
pub struct Repo {
    git: Git,
    scratch: PathBuf,
    pub directory: PathBuf,
    pub objects: PathBuf,
    pub variables: Vec<(OsString, OsString)>,
}

/// The result of merging two trees. Files with a conflict have markers.
pub struct MergedTree {
    pub tree: String,
    /// The versions of each file with a conflict, as the lines of `update-index --index-info`.
    pub stages: Vec<Vec<u8>>,
}

/// A mode and an object, as a tree has them. The mode of a missing entry is `000000`.
pub type TreeEntry = (String, String);

pub struct Change {
    pub path: Vec<u8>,
    pub old: TreeEntry,
    pub new: TreeEntry,
}

impl Change {
    /// From the two records of git's raw format.
    fn of(fields: &[u8], path: &[u8]) -> Option<Self> {
        let fields = String::from_utf8_lossy(fields.get(1..)?);
        let [old_mode, mode, old, new, _] = Vec::from_iter(fields.split(' ')).try_into().ok()?;
        let (old, new) = ((old_mode.into(), old.into()), (mode.into(), new.into()));
        Some(Self { path: path.to_vec(), old, new })
    }

    pub fn is_submodule(&self) -> bool {
        self.old.0 == "160000" || self.new.0 == "160000"
    }
}

impl Scratch {
    pub fn new(git: &Git, fork: &Fork, is_sha256: bool) -> Result<Self> {
        let parent = fork.folder().join("scratch");
        create_private_directory(&parent)?;
        let make = || {
            let folder = tempfile::tempdir_in(&parent)?;
            let (scratch, directory) = (folder.path().to_owned(), folder.path().join("git"));
            let objects = directory.join("objects");
            init(&directory, &config(is_sha256, false))?;
            fs::create_dir(scratch.join("empty"))?;
            let repository =
                Repo { git: git.clone(), scratch, directory, objects, variables: Vec::new() };
            io::Result::Ok(Self { folder, is_sha256, repository })
        };
        make().context("cannot make a scratch repository")
    }

    /// A new folder, which goes when the scratch does.
    pub(super) fn folder(&self) -> io::Result<PathBuf> {
        Ok(tempfile::tempdir_in(self.folder.path())?.keep())
    }

    pub fn patch(&self, old: &Files, new: &Files) -> Result<Vec<u8>> {
        self.import(&[("old", old), ("new", new)])?;
        self.repository.run(&["diff-tree", "-p", "--binary", "--find-renames", "old", "new"], b"")
    }

    /// Returns the merged files, and the paths that have a conflict. Each side has a name for markers.
    pub fn merge_files(
        &self,
        base: &Files,
        ours: (&str, &Files),
        theirs: (&str, &Files),
    ) -> Result<(Files, Vec<PathBuf>)> {
        self.import(&[("base", base), ours, theirs])?;
        // These trees have only some of a folder's files, so a folder would seem to have moved.
        let merged = self.repository.merge_commits(
            ["-c", "merge.directoryRenames=false"],
            ours.0,
            theirs.0,
        )?;
        let listed = self.repository.run(&["ls-tree", "-r", "-z", &merged.tree], b"")?;
        let entries = records(&listed).filter_map(fields_and_path);
        let entries = entries.map(|([mode, _, object], path)| (path, (mode.into(), object.into())));
        Ok((self.repository.files(entries.collect())?, merged.conflicts()))
    }

    /// `commits` are those whose parents git is not to look for, one on each line.
    pub(super) fn set_shallow(&self, commits: &str) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
        fs::write(self.repository.directory.join("shallow"), commits)
            .context("cannot make a scratch repository")
    }

    /// Makes a branch of each set of files. The first is the parent of the others.
    fn import(&self, branches: &[(&str, &Files)]) -> Result<()> {
        let mut stream = Vec::new();
        for (index, (name, files)) in branches.iter().enumerate() {
            _ = write!(stream, "commit refs/heads/{name}\ncommitter boxgate <> 0 +0000\ndata 0\n");
            if index > 0 {
                _ = write!(stream, "from refs/heads/{}\ndeleteall\n", branches[0].0);
            }
            for (path, version) in *files {
                let Some((mode, bytes)) = version.node.git_mode().zip(version.bytes()) else {
                    continue;
                };
                let quoted: String =
                    path.as_os_str().as_bytes().iter().map(|it| format!("\\{it:03o}")).collect();
                _ = write!(stream, "M {mode} inline \"{quoted}\"\ndata {}\n", bytes.len());
                stream.extend(bytes.iter().chain(b"\n"));
            }
        }
        self.repository.run(&["fast-import", "--quiet"], &stream).map(drop)
    }
}

impl Repo {
    pub fn with(
        &self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        let mut this = self.clone();
        this.variables
            .extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        this
    }

    /// Returns the output as a file, and git's exit status if that is 0 or 1.
    pub fn call(&self, arguments: &[&str], input: File) -> Result<(File, Result<()>)> {
        let step =
            arguments.iter().find(|it| !it.starts_with('-') && !it.contains('=')).unwrap_or(&"");
        let call = || {
            let mut command = self.git.in_scratch(&self.directory, &self.scratch.join("empty"))?;
            for role in ["AUTHOR", "COMMITTER"] {
                command
                    .env(format!("GIT_{role}_NAME"), "boxgate")
                    .env(format!("GIT_{role}_EMAIL"), "");
            }
            let mut output = tempfile::tempfile_in(&self.scratch)?;
            command.env("GIT_OBJECT_DIRECTORY", &self.objects).envs(self.variables.iter().cloned());
            let ended = process::stderr_within(
                command.args(arguments).stdin(input).stdout(output.try_clone()?),
                TIMEOUT,
            )?;
            output.rewind().map(|()| (output, ended))
        };
        let (output, (status, stderr)) =
            call().with_context(|| format!("cannot run git {step}"))?;
        let failure = || {
            let stderr = text::shortened(String::from_utf8_lossy(&stderr).trim(), 500);
            Error::new(format!("git {step} failed: {}", text::one_line(&stderr)))
        };
        match status.code() {
            Some(0) => Ok((output, Ok(()))),
            Some(1) => Ok((output, Err(failure()))),
            Some(129) if *step == "merge-tree" => {
                Err(Error::new("merging a fork needs git 2.38 or later").fix("upgrade git"))
            }
            _ => Err(failure()),
        }
    }

    /// Returns the output, and whether git's exit status was 0 and not 1.
    pub fn ask(&self, arguments: &[&str], input: &[u8]) -> Result<(Vec<u8>, Result<()>)> {
        let (file, outcome) =
            self.call(arguments, memory_file(input).context("cannot run git")?)?;
        let mut output = Vec::new();
        match file
            .take(MAX_OUTPUT_BYTES)
            .read_to_end(&mut output)
            .context("cannot read git's output")? as u64
        {
            MAX_OUTPUT_BYTES => Err(Error::new("git has printed more than 1 GiB about the fork")),
            _ => Ok((output, outcome)),
        }
    }

    pub fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let (output, outcome) = self.ask(arguments, input)?;
        outcome.map(|()| output)
    }

    pub fn text(&self, arguments: &[&str], input: &[u8]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments, input)?).trim_end().to_owned())
    }

    pub fn is_ancestor(&self, old: &str, new: &str) -> Result<bool> {
        Ok(self.ask(&["merge-base", "--is-ancestor", old, new], b"")?.1.is_ok())
    }

    /// `None` stands for no commit yet.
    pub fn tree_of(&self, commit: Option<&str>) -> Result<String> {
        match commit {
            Some(commit) => {
                self.text(&["rev-parse", "--verify", &format!("{commit}^{{tree}}")], b"")
            }
            None => self.text(&["mktree"], b""),
        }
    }

    /// A commit that only git's own commands ever see.
    pub fn wrap(&self, tree: &str, parent: Option<&str>) -> Result<String> {
        let parent = parent.into_iter().flat_map(|parent| ["-p", parent]);
        self.text(&["commit-tree", tree].into_iter().chain(parent).collect::<Vec<_>>(), b"")
    }

    pub fn changes(&self, old: &str, new: &str) -> Result<Vec<Change>> {
        let arguments =
            ["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new];
        let listed = self.run(&arguments, b"")?;
        let records = Vec::from_iter(records(&listed));
        Ok(records
            .as_chunks()
            .0
            .iter()
            .filter_map(|[fields, path]| Change::of(fields, path))
            .collect())
    }

    /// What each selected commit changes against its first parent, oldest first.
    pub fn changes_of_commits(&self, selection: &str) -> Result<Vec<(String, Change)>> {
        let arguments = "log --reverse --topo-order --raw -z --no-abbrev --no-renames --root \
            --diff-merges=first-parent --format=%H --stdin";
        let listed =
            self.run(&Vec::from_iter(arguments.split_whitespace()), selection.as_bytes())?;
        let (mut records, mut commit, mut changes) = (records(&listed), String::new(), Vec::new());
        while let Some(record) = records.next().map(<[u8]>::trim_ascii_start) {
            if record.starts_with(b":") {
                let change = Change::of(record, records.next().unwrap_or_default());
                changes.extend(change.map(|it| (commit.clone(), it)));
            } else {
                commit = String::from_utf8_lossy(record).into_owned();
            }
        }
        Ok(changes)
    }

    /// Reads the contents of these entries.
    pub fn files(&self, entries: Vec<(PathBuf, TreeEntry)>) -> Result<Files> {
        let asked: String = entries.iter().flat_map(|(_, (_, object))| [object, "\n"]).collect();
        let printed = self.run(&["cat-file", "--batch=%(objectsize)"], asked.as_bytes())?;
        let (mut rest, mut files) = (printed.as_slice(), Files::new());
        for (path, (mode, _)) in entries {
            let mut next = || {
                let (size, after) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
                let (blob, after) =
                    after.split_at_checked(str::from_utf8(size).ok()?.trim().parse().ok()?)?;
                rest = after.get(1..)?;
                Some(blob)
            };
            let blob = next().ok_or_else(|| Error::new("git has left out a file"))?;
            let version = match &*mode {
                "120000" => Version::link(&path_from(blob)),
                "100755" => Version::file(blob, 0o755),
                _ => Version::file(blob, 0o644),
            };
            files.insert(path, version);
        }
        Ok(files)
    }

    /// `entries` replace those of `tree`, and are in the format of `update-index -z --index-info`.
    pub fn tree_with(&self, tree: &str, entries: &[u8]) -> Result<String> {
        let repo = self.with([("GIT_INDEX_FILE", self.scratch.join("index"))]);
        repo.run(&["read-tree", tree], b"")?;
        repo.run(&["update-index", "-z", "--index-info"], entries)?;
        repo.text(&["write-tree", "--missing-ok"], b"")
    }

    pub fn merge_trees(&self, base: &str, ours: &str, theirs: &str) -> Result<MergedTree> {
        if base == ours || base == theirs || ours == theirs {
            let tree = if base == ours { theirs } else { ours };
            return Ok(MergedTree { tree: tree.into(), stages: Vec::new() });
        }
        // Git takes a base of the caller's choosing only from version 2.40 on.
        let base = self.wrap(base, None)?;
        let options = ["-c", "merge.directoryRenames=false"];
        self.merge_commits(
            options,
            &self.wrap(ours, Some(&base))?,
            &self.wrap(theirs, Some(&base))?,
        )
    }

    fn merge_commits(&self, options: [&str; 2], ours: &str, theirs: &str) -> Result<MergedTree> {
        let arguments =
            [&options[..], &["merge-tree", "--write-tree", "--no-messages", "-z", ours, theirs]];
        let (output, outcome) = self.ask(&arguments.concat(), b"")?;
        let mut records = records(&output);
        let tree = String::from_utf8_lossy(records.next().unwrap_or_default()).into_owned();
        let stages: Vec<_> = records.map(<[u8]>::to_vec).collect();
        if stages.is_empty() {
            outcome.map(|()| MergedTree { tree, stages })
        } else {
            Ok(MergedTree { tree, stages })
        }
    }
}

impl MergedTree {
    pub fn conflicts(&self) -> Vec<PathBuf> {
        self.stages.iter().filter_map(|line| Some(fields_and_path(line)?.1)).collect()
    }
}

pub fn config(is_sha256: bool, has_reftable: bool) -> String {
    let extensions =
        [(is_sha256, "\tobjectformat = sha256\n"), (has_reftable, "\trefstorage = reftable\n")];
    let extensions: String =
        extensions.iter().filter(|(has, _)| *has).map(|(_, line)| *line).collect();
    let version = u8::from(!extensions.is_empty());
    let section = if version == 0 { "" } else { "[extensions]\n" };
    format!(
        "[core]\n\trepositoryformatversion = {version}\n\tfilemode = true\n\tbare = false\n\tlogallrefupdates = true\n{section}{extensions}"
    )
}

pub fn init(directory: &Path, config: &str) -> io::Result<()> {
    ["refs", "objects/info", "objects/pack"]
        .iter()
        .try_for_each(|it| fs::create_dir_all(directory.join(it)))?;
    fs::write(directory.join("HEAD"), "ref: refs/heads/unborn\n")?;
    fs::write(directory.join("config"), config)
}

pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

/// Splits a record that has three fields, a tab and a path.
pub fn fields_and_path(record: &[u8]) -> Option<([&str; 3], PathBuf)> {
    let tab = memchr::memchr(b'\t', record)?;
    let fields: Vec<_> = str::from_utf8(&record[..tab]).ok()?.split(' ').collect();
    Some((fields.try_into().ok()?, path_from(&record[tab + 1..])))
}
