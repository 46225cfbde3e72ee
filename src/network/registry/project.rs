//! Follows the files in which a project names its registries. Nothing is read before the box's first
//! connection, and afterwards only what has changed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::table::{PROJECT_FILES, ProjectFile};
use crate::base::host::files::read_beneath;

type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
pub struct ProjectFiles {
    root: PathBuf,
    /// The folders that have not been searched yet, relative to the root.
    unsearched: Vec<PathBuf>,
    files: Vec<(PathBuf, &'static ProjectFile, Stamp)>,
}

impl ProjectFiles {
    pub fn new(root: &Path, folders: &[PathBuf]) -> Self {
        let unsearched = folders.iter().filter_map(|it| Some(it.strip_prefix(root).ok()?.into()));
        Self { root: root.into(), unsearched: unsearched.collect(), files: Vec::new() }
    }

    /// Each file's path and text, or `None` if they are as at the last call.
    pub fn read_if_changed(&mut self) -> Option<Vec<(&Path, &'static ProjectFile, String)>> {
        let Self { root, unsearched, files } = self;
        let stamp = |path: &Path| {
            let it = root.join(path).metadata().ok()?;
            Some((it.ino(), it.size(), it.ctime(), it.ctime_nsec()))
        };
        for folder in unsearched.drain(..) {
            let all = PROJECT_FILES.iter().map(|file| (folder.join(file.path), file, None));
            // A file may appear later, but only the top folder is watched for that.
            files.extend(all.filter(|(path, ..)| folder == Path::new("") || stamp(path).is_some()));
        }
        let mut has_changed = false;
        for (path, _, was) in files.iter_mut() {
            let now = stamp(path);
            has_changed |= std::mem::replace(was, now) != now;
        }
        let present = files.iter().filter(|(.., stamp)| stamp.is_some());
        let read = present.filter_map(|(path, file, _)| {
            Some((path.as_path(), *file, read_beneath(root, path).ok()??))
        });
        has_changed.then(|| read.collect())
    }
}
