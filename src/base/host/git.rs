//! The few questions that boxgate asks of the host's git. None of them runs a hook, a filter or a
//! transport, whatever the repository's config says.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::process::Command;

use super::Programs;
use super::files::{memory_file, open_regular_without_links, open_without_links};
use super::process::{self, Options};

/// git would otherwise wait for ever on a FIFO that a box has left in place of a file.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The flag that `git add --intent-to-add` sets on an index entry.
const INTENT_TO_ADD: u32 = 1 << 29;

#[derive(Debug, Clone)]
pub struct Git {
    program: Option<PathBuf>,
    home: PathBuf,
    /// The folder with a fork's files. Git never runs in there, since the box can write its config.
    fork: Option<PathBuf>,
}

/// Keys have section and variable in lower case. A key that stands alone has the value `true`.
pub type Config = Vec<(String, String)>;

#[derive(Debug, Clone, Default)]
pub struct GitSettings {
    /// From the system's and the user's files.
    pub users: Config,
    /// The file of each entry of `users`.
    pub files_of_users: Vec<PathBuf>,
    /// From the repository's config and what that includes, each with its file.
    pub local: Vec<(PathBuf, (String, String))>,
}

#[derive(Debug, Clone, PartialEq)]
struct IndexEntry {
    path: PathBuf,
    mode: u32,
    object: String,
}

/// A file that the index or the last commit has.
#[derive(Debug, Clone, PartialEq)]
pub struct Tracked {
    pub mode: u32,
    pub object: String,
    /// `None` if the index does not have it.
    pub stat: Option<IndexedStat>,
    /// Added with `git add --intent-to-add`, so `object` is empty whatever the file holds.
    pub is_only_intended: bool,
    /// A merge has left several versions. `object` is then ours, if there is one.
    pub is_conflicted: bool,
}

pub type TrackedFiles = BTreeMap<PathBuf, Tracked>;

/// What the index recorded of a file. Times are seconds and nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct IndexedStat {
    pub changed: (i64, u32),
    pub modified: (i64, u32),
    pub size: u32,
}

impl Git {
    pub fn new(programs: &Programs, home: &Path) -> Self {
        Self { program: programs.find("git"), home: home.to_owned(), fork: None }
    }

    pub fn program(&self) -> Option<&Path> {
        self.program.as_deref()
    }

    /// For reading a config file. `program` is what an earlier `Git` has found.
    pub fn with_program(program: Option<PathBuf>) -> Self {
        Self { program, home: "/".into(), fork: None }
    }

    /// For questions about the files in `fork`. The project's repository says which of those are
    /// ignored or tracked.
    pub fn for_fork(&self, fork: PathBuf) -> Self {
        Self { fork: Some(fork), ..self.clone() }
    }

    fn in_project(&self, path: &Path) -> PathBuf {
        let inner = self.fork.as_ref().and_then(|fork| path.strip_prefix(fork).ok());
        inner.map_or_else(|| path.to_owned(), |inner| Path::new("/").join(inner))
    }

    /// All settings that hold in `directory`, with the includes that apply there.
    pub fn settings(&self, directory: &Path) -> GitSettings {
        let list = |directory| {
            let mut command = self.command(directory)?;
            for name in
                ["XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"]
            {
                command.envs(std::env::var_os(name).map(|value| (name, value)));
            }
            output(command.args(["config", "--list", "--null", "--show-scope", "--show-origin"]))
        };
        let listed = list(directory).or_else(|_| list(Path::new("/"))).unwrap_or_default();
        let fields: Vec<_> = listed.split(|&byte| byte == 0).collect();
        let mut settings = GitSettings::default();
        for [scope, origin, entry] in fields.as_chunks().0 {
            let Some(file) = origin.strip_prefix(b"file:") else { continue };
            let file = directory.join(OsStr::from_bytes(file));
            if matches!(*scope, b"system" | b"global") {
                settings.users.push(config_entry(entry));
                settings.files_of_users.push(file);
            } else {
                settings.local.push((file, config_entry(entry)));
            }
        }
        settings
    }

    /// The file's own entries, with no include followed. `path` is free of links.
    pub fn config_in(&self, path: &Path) -> io::Result<Config> {
        self.config_from(open_regular_without_links(path)?)
    }

    pub fn config_from(&self, file: std::fs::File) -> io::Result<Config> {
        let mut command = self.command(Path::new("/"))?;
        command.args(["config", "--file", "-", "--no-includes", "--list", "--null"]);
        let listed = output(command.stdin(file))?;
        Ok(records(&listed).map(config_entry).collect())
    }

    /// Gives `key` exactly these values, in a file that no box can reach.
    pub fn set_config(&self, file: &Path, key: &str, values: &[&str]) -> io::Result<()> {
        let run = |arguments: &[&str]| {
            let mut command = self.command(Path::new("/"))?;
            output(command.args(["config", "--file"]).arg(file).args(arguments))
        };
        let Some((first, rest)) = values.split_first() else {
            return run(&["--unset-all", "--", key]).map(drop);
        };
        run(&["--replace-all", "--", key, first])?;
        rest.iter().try_for_each(|value| run(&["--add", "--", key, value]).map(drop))
    }

    pub fn tracked(&self, work_tree: &Path) -> io::Result<TrackedFiles> {
        let run = |arguments: &[&str]| output(self.in_repository(work_tree)?.args(arguments));
        // This fails before the first commit.
        let removed = run(&["diff-index", "--cached", "--diff-filter=D", "-z", "HEAD", "--"]);
        let removed = removed.unwrap_or_default();
        let removed: Vec<_> = records(&removed).collect();
        let committed = removed.chunks_exact(2).filter_map(|pair| {
            let fields: Vec<_> = str::from_utf8(pair[0]).ok()?.split([':', ' ']).collect();
            let (mode, object) = (u32::from_str_radix(fields.get(1)?, 8).ok()?, fields.get(3)?);
            let object = (*object).to_owned();
            let tracked =
                Tracked { mode, object, stat: None, is_only_intended: false, is_conflicted: false };
            Some((plain_path(pair[1])?, tracked))
        });

        let listed = run(&["ls-files", "--stage", "--debug", "-z"])?;
        let mut rest = listed.as_slice();
        // Each record is followed by five indented lines, which end with its size and flags.
        let next = || {
            let (record, after) = rest.split_at(memchr::memchr(0, rest)?);
            let details;
            (details, rest) = after.split_at(memchr::memchr_iter(b'\n', after).nth(4)? + 1);
            Some((record, str::from_utf8(details).ok()?))
        };
        let indexed = std::iter::from_fn(next).filter_map(|(record, details)| {
            let IndexEntry { path, mode, object } = index_entry(record)?;
            let (details, flags) = details.split_once("flags: ")?;
            let is_only_intended = u32::from_str_radix(flags.trim(), 16).ok()? & INTENT_TO_ADD != 0;
            let words = details.split([' ', ':', '\n', '\t']);
            let numbers: Vec<u32> = words.filter_map(|word| word.parse().ok()).collect();
            let time = |at: usize| Some((i64::from(*numbers.get(at)?), *numbers.get(at + 1)?));
            let stat =
                IndexedStat { changed: time(0)?, modified: time(2)?, size: *numbers.get(8)? };
            let stage = record[memchr::memchr(b'\t', record)? - 1];
            let (stat, is_conflicted) = (Some(stat), stage != b'0');
            Some((path, stage, Tracked { mode, object, stat, is_only_intended, is_conflicted }))
        });
        let mut files: TrackedFiles = committed.collect();
        for (path, stage, tracked) in indexed {
            // Stage 2 is our side of a conflict, and stage 3 theirs.
            if stage != b'3' || !files.get(&path).is_some_and(|it| it.is_conflicted) {
                files.insert(path, tracked);
            }
        }
        Ok(files)
    }

    /// Whether `git add` would skip this path.
    pub fn ignores(&self, work_tree: &Path, path: &Path) -> bool {
        let command = self.in_repository(work_tree);
        command.and_then(|mut it| output(it.args(["check-ignore", "-q", "--"]).arg(path))).is_ok()
    }

    /// Returns the absolute `paths` that git ignores, or an empty list if git cannot say.
    pub fn ignored(&self, work_tree: &Path, paths: &[PathBuf]) -> Vec<PathBuf> {
        let ask = || {
            let relative = paths.iter().flat_map(|path| path.strip_prefix(work_tree));
            // Without `./`, git would take a colon at the start of a name for pathspec magic.
            let list = relative.flat_map(|path| [b"./", path.as_os_str().as_bytes(), b"\0"]);
            let mut command = self.in_repository(&self.in_project(work_tree))?;
            command.stdin(memory_file(&list.collect::<Vec<_>>().concat())?);
            output(command.args(["check-ignore", "-z", "--stdin"]))
        };
        let absolute = |name: &[u8]| {
            work_tree.join(OsStr::from_bytes(name.strip_prefix(b"./").unwrap_or(name)))
        };
        records(&ask().unwrap_or_default()).map(absolute).collect()
    }

    /// Whether the index or the last commit has a file below `folder`.
    pub fn tracks_below(&self, work_tree: &Path, folder: &Path) -> io::Result<bool> {
        Ok(!self.tracked_among(work_tree, &[folder.to_owned()])?.is_empty())
    }

    /// The files that the index or the last commit has below any of `folders`.
    pub fn tracked_among(&self, work_tree: &Path, folders: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        let list = |options: &[&str]| {
            let mut command = self.in_repository(&self.in_project(work_tree))?;
            command.env("GIT_LITERAL_PATHSPECS", "1").args(["ls-files", "-z"]).args(options);
            output(command.arg("--").args(folders.iter().map(|it| self.in_project(it))))
        };
        // `--with-tree=HEAD` fails before the first commit.
        let listed = list(&["--with-tree=HEAD"]).or_else(|_| list(&[]))?;
        Ok(records(&listed).map(|name| work_tree.join(OsStr::from_bytes(name))).collect())
    }

    /// A command for a git directory that boxgate has made for itself.
    pub fn in_scratch(&self, git_directory: &Path, work_tree: &Path) -> io::Result<Command> {
        let mut command = self.command(work_tree)?;
        command.arg("--git-dir").arg(git_directory).args(["--work-tree=.", "--no-replace-objects"]);
        command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        Ok(command)
    }

    /// Runs any command in a repository that boxgate has made for itself.
    pub fn run_in_scratch(
        &self,
        work_tree: &Path,
        arguments: &[&str],
        input: &[u8],
    ) -> io::Result<Vec<u8>> {
        output(self.in_repository(work_tree)?.args(arguments).stdin(memory_file(input)?))
    }

    /// A blob of at most `limit` bytes that the repository in `git_directory` stores itself. A box
    /// can name another repository's objects as alternates, so git is shown a store without those.
    pub fn blob(
        &self,
        work_tree: &Path,
        git_directory: &Path,
        object: &str,
        limit: usize,
    ) -> io::Result<Vec<u8>> {
        let private = std::fs::Permissions::from_mode(0o700);
        let store = tempfile::Builder::new().permissions(private).tempdir()?;
        for name in ["pack", object.get(..2).ok_or(io::ErrorKind::InvalidInput)?] {
            let folder = git_directory.join("objects").join(name);
            if open_without_links(&folder).is_ok() {
                symlink(folder, store.path().join(name))?;
            }
        }
        let read = |what| {
            let mut command = self.in_repository(work_tree)?;
            command.env("GIT_OBJECT_DIRECTORY", store.path()).env("GIT_NO_REPLACE_OBJECTS", "1");
            output(command.args(["cat-file", what, object]))
        };
        match String::from_utf8_lossy(&read("-s")?).trim().parse::<usize>() {
            Ok(size) if size <= limit => read("blob"),
            _ => Err(io::ErrorKind::FileTooLarge.into()),
        }
    }

    /// Every name that a commit of any branch, tag, stash or reflog has had.
    pub fn paths_in_history(&self, work_tree: &Path) -> io::Result<BTreeSet<PathBuf>> {
        let commits =
            output(self.in_repository(work_tree)?.args(["rev-list", "--all", "--reflog"]))?;
        let mut command = self.in_repository(work_tree)?;
        command.args(["diff-tree", "--stdin", "-r", "-c", "--root", "--no-renames"]);
        command.args(["--no-commit-id", "--name-only", "-z"]);
        let listed = output(command.stdin(memory_file(&commits)?))?;
        Ok(records(&listed).map(|name| OsStr::from_bytes(name).into()).collect())
    }

    /// The names and contents of the `wanted` files in all commits, newest first. `among` narrows the
    /// search, unless it is empty. The limits are on their number and on each one's size.
    pub fn versions(
        &self,
        work_tree: &Path,
        among: &[PathBuf],
        (most, largest): (usize, usize),
        wanted: &mut dyn FnMut(&Path) -> bool,
    ) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
        let mut command = self.in_repository(work_tree)?;
        command.args(["rev-list", "--objects", "--all", "--reflog", "--full-history"]);
        command.args(["--missing=allow-any", &format!("--filter=blob:limit={largest}"), "--"]);
        let listed = output(command.env("GIT_LITERAL_PATHSPECS", "1").args(among))?;
        let is_wanted = |line: &&[u8]| {
            let name = line.splitn(2, |&byte| byte == b' ').nth(1).filter(|it| !it.is_empty());
            name.and_then(plain_path).is_some_and(|name| wanted(&name))
        };
        let lines: Vec<_> =
            listed.split(|&byte| byte == b'\n').filter(is_wanted).take(most).collect();
        if lines.is_empty() {
            return Ok(Vec::new());
        }
        let mut command = self.in_repository(work_tree)?;
        command.args(["cat-file", "--batch=%(objectsize) %(objecttype) %(rest)"]);
        let printed = output(command.stdin(memory_file(&lines.join(&b'\n'))?))?;
        let mut rest = printed.as_slice();
        let next = || {
            let (line, after) = rest.split_at(memchr::memchr(b'\n', rest)?);
            let line = String::from_utf8_lossy(line);
            let (size, object) = line.split_once(' ')?;
            let size: usize = size.parse().ok()?;
            rest = after.get(size + 2..)?;
            Some(object.strip_prefix("blob ").map(|name| (name.into(), after[1..=size].to_vec())))
        };
        Ok(std::iter::from_fn(next).flatten().collect())
    }

    fn in_repository(&self, work_tree: &Path) -> io::Result<Command> {
        let mut command = self.command(work_tree)?;
        command.args(["--git-dir=.git", "--work-tree=."]);
        command.args(["-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"]);
        command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        Ok(command)
    }

    fn command(&self, directory: &Path) -> io::Result<Command> {
        let program = self.program.as_ref().ok_or(io::ErrorKind::NotFound)?;
        if self.fork.as_ref().is_some_and(|fork| directory.starts_with(fork)) {
            return Err(io::Error::other("git never runs in a fork"));
        }
        let mut command = process::command(program, Options::default());
        command.arg("--no-pager").current_dir(directory).env("HOME", &self.home);
        // A partial clone would otherwise fetch a missing object, by a command of its choosing.
        command.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "");
        command.env("PATH", "/usr/bin:/bin").env("GIT_OPTIONAL_LOCKS", "0");
        Ok(command)
    }
}

pub fn blob_name(like: &str, contents: &[u8]) -> String {
    object_name("blob", like, contents)
}

/// The name that these contents have as an object, by the hash function that gave the name `like`.
pub fn object_name(kind: &str, like: &str, contents: &[u8]) -> String {
    use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
    let mut hash = Context::new(if like.len() == 64 { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY });
    hash.update(format!("{kind} {}\0", contents.len()).as_bytes());
    hash.update(contents);
    crate::base::text::hex(hash.finish().as_ref())
}

/// Whether a checkout of this blob can give these contents. Git may convert the line ends.
pub fn is_blob_of(object: &str, contents: &[u8]) -> bool {
    let with_lf = || Some(str::from_utf8(contents).ok()?.replace("\r\n", "\n"));
    blob_name(object, contents) == object
        || with_lf().is_some_and(|text| blob_name(object, text.as_bytes()) == object)
}

fn records(listed: &[u8]) -> impl Iterator<Item = &[u8]> {
    listed.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}

fn index_entry(record: &[u8]) -> Option<IndexEntry> {
    let tab = memchr::memchr(b'\t', record)?;
    let mut fields = str::from_utf8(&record[..tab]).ok()?.split(' ');
    let mode = u32::from_str_radix(fields.next()?, 8).ok()?;
    let path = plain_path(&record[tab + 1..])?;
    Some(IndexEntry { path, mode, object: fields.next()?.to_owned() })
}

/// The box writes the index and the commits, and may have written `..` into them.
fn plain_path(path: &[u8]) -> Option<PathBuf> {
    let path = Path::new(OsStr::from_bytes(path));
    let is_plain = path.components().all(|part| matches!(part, std::path::Component::Normal(_)));
    is_plain.then(|| path.to_owned())
}

fn config_entry(record: &[u8]) -> (String, String) {
    let record = String::from_utf8_lossy(record);
    let (key, value) = record.split_once('\n').unwrap_or((&record, "true"));
    (key.to_owned(), value.to_owned())
}

fn output(command: &mut Command) -> io::Result<Vec<u8>> {
    process::stdout_within(command, TIMEOUT)?.ok_or_else(|| io::Error::other("git refused it"))
}
