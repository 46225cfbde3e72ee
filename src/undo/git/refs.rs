//! The values of refs. A loose file overrides a line of `packed-refs`, and `git gc` moves refs from
//! one to the other, so a change to either file need not be a change to a ref.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::GitFile;
use crate::undo::disk;
use crate::undo::record::{Record, RefChange};

pub const PACKED_REFS: &str = "packed-refs";
pub const STASH: &str = "refs/stash";

/// Ref values by name. A value is an object id, or `ref: ` and the name of another ref.
pub type Packed = BTreeMap<PathBuf, String>;

/// Some of a repository's refs at one moment.
pub struct RefFiles {
    git_directory: PathBuf,
    loose: BTreeMap<PathBuf, Option<String>>,
    packed: Arc<Packed>,
}

impl RefFiles {
    /// `read` gives the bytes that a path had at that moment.
    pub fn new(
        git_directory: &Path,
        names: &BTreeSet<PathBuf>,
        packed: Arc<Packed>,
        read: impl Fn(&Path) -> Option<Vec<u8>>,
    ) -> Self {
        let loose = |name: &PathBuf| (name.clone(), read(&git_directory.join(name)).map(value));
        Self {
            git_directory: git_directory.to_owned(),
            loose: names.iter().map(loose).collect(),
            packed,
        }
    }

    pub fn read(
        git_directory: &Path,
        names: &BTreeSet<PathBuf>,
        read: impl Fn(&Path) -> Option<Vec<u8>>,
    ) -> Self {
        let packed = parse_packed(&read(&git_directory.join(PACKED_REFS)).unwrap_or_default());
        Self::new(git_directory, names, Arc::new(packed), read)
    }

    /// A loose ref that was not among the given `names` is read from the disk now.
    pub fn value(&self, name: &Path) -> Option<String> {
        let on_disk = || disk::read(&self.git_directory.join(name)).map(value);
        let loose = self.loose.get(name).cloned().unwrap_or_else(on_disk);
        loose.or_else(|| self.packed.get(name).cloned())
    }

    /// The ref names that cannot exist together with `name`, as `a` and `a/b` cannot.
    pub fn clashing_names(&self, name: &Path) -> Vec<PathBuf> {
        let packed = self.packed.range(name.to_owned()..).map(|(name, _)| name);
        let mut names: Vec<_> = packed.take_while(|it| it.starts_with(name)).cloned().collect();
        names.extend(name.ancestors().map(Path::to_owned));
        _ = disk::walk(&self.git_directory.join(name), |path, _| {
            names.extend(path.strip_prefix(&self.git_directory).map(Path::to_owned));
            true
        });
        names.retain(|it| it != name);
        names
    }

    pub fn changes_to(&self, later: &Self) -> Vec<RefChange> {
        let mut names: BTreeSet<_> = self.loose.keys().collect();
        if !Arc::ptr_eq(&self.packed, &later.packed) {
            let packed = self.packed.keys().chain(later.packed.keys());
            names.extend(packed.filter(|name| self.packed.get(*name) != later.packed.get(*name)));
        }
        let change = |name: &PathBuf| RefChange {
            git_directory: self.git_directory.clone(),
            name: name.clone(),
            before: self.value(name),
            after: later.value(name),
        };
        names.into_iter().map(change).filter(|change| change.before != change.after).collect()
    }
}

/// The git directories whose refs these paths affect, each with the affected loose refs.
pub fn affected_by<'a>(
    record: &Record,
    paths: impl IntoIterator<Item = &'a Path>,
) -> BTreeMap<PathBuf, BTreeSet<PathBuf>> {
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    for path in paths {
        let (directory, name) = match record.git_file(path) {
            Some((directory, GitFile::Ref(name))) => (directory, Some(name.to_owned())),
            Some((directory, GitFile::PackedRefs)) => (directory, None),
            _ => continue,
        };
        all.entry(directory.to_owned()).or_default().extend(name);
    }
    all
}

/// The ref that a symbolic one names.
pub fn target_of(value: &str) -> Option<&Path> {
    value.strip_prefix("ref:").map(|name| Path::new(name.trim()))
}

fn value(loose: Vec<u8>) -> String {
    String::from_utf8_lossy(&loose).trim().to_owned()
}

pub fn parse_packed(bytes: &[u8]) -> Packed {
    let refs = bytes.split(|byte| *byte == b'\n').filter_map(packed_line);
    refs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// Accepts only plain ref names, because the box can write them and undo uses them as paths.
fn packed_line(line: &[u8]) -> Option<(&Path, &str)> {
    let (value, name) = line.split_at(memchr::memchr(b' ', line)?);
    let (value, name) = (str::from_utf8(value).ok()?, name.trim_ascii());
    let is_plain = |part: &[u8]| !part.is_empty() && !part.starts_with(b".");
    let is_ref = name.starts_with(b"refs/") && name.split(|byte| *byte == b'/').all(is_plain);
    (is_ref && super::is_object_name(value)).then(|| (OsStr::from_bytes(name).as_ref(), value))
}

/// `packed-refs` without these refs.
pub fn remove_packed(bytes: &[u8], names: &BTreeSet<PathBuf>) -> Vec<u8> {
    let mut is_removed = false;
    let stays = |line: &&[u8]| {
        // A `^` line gives the target of the tag on the line before, and goes with that tag.
        if !line.starts_with(b"^") {
            is_removed = packed_line(line).is_some_and(|(name, _)| names.contains(name));
        }
        !is_removed
    };
    bytes.split_inclusive(|byte| *byte == b'\n').filter(stays).flatten().copied().collect()
}
