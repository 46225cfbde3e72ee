//! A quick look at the top of the workspace, for the tools and the venvs that it uses. The survey
//! cannot tell, because the filtered view's box starts before it.
//!
//! A box can write all that is found here.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use super::catalog::Names;
use super::system::entries;

/// This runs before each start, so it stops at these numbers of folders.
const MAX_LISTED: usize = 24;
const MAX_UNLISTED: usize = 128;
const MAX_LEVELS: usize = 3;
/// The workspace's own folder is listed further than the others.
const MAX_ENTRIES: [usize; 2] = [4096, 256];
const NOT_LISTED: [&str; 3] = ["node_modules", "target", "vendor"];
pub const VENV_MARK: &str = "pyvenv.cfg";

#[derive(Default)]
pub struct Project {
    file_names: BTreeSet<String>,
    /// The folders whose files were listed, the top one first.
    pub folders: Vec<PathBuf>,
    /// Folders that may be venvs.
    pub venvs: Vec<PathBuf>,
}

impl Project {
    pub fn at(workspace: &Path) -> Self {
        let (mut project, mut listed) = (Self::default(), 0);
        let mut folders = VecDeque::from([(workspace.to_owned(), 0)]);
        while let Some((folder, level)) = folders.pop_front() {
            if listed == MAX_LISTED || level == MAX_LEVELS {
                project.venvs.push(folder.join(".venv"));
                continue;
            }
            listed += 1;
            project.folders.push(folder.clone());
            let mut below = Vec::new();
            for entry in entries(&folder).take(MAX_ENTRIES[level.min(1)]) {
                let name = entry.file_name().to_string_lossy().into_owned();
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    project.venvs.extend((name == VENV_MARK).then(|| folder.clone()));
                    project.file_names.insert(name);
                } else if name.starts_with('.') && name.contains("env") || name.contains("venv") {
                    project.venvs.push(entry.path());
                } else if !name.starts_with('.') && !NOT_LISTED.contains(&name.as_str()) {
                    below.push((entry.path(), level + 1));
                }
            }
            // Sorted, so that the same tree always gives the same box.
            below.sort();
            below.truncate((MAX_LISTED + MAX_UNLISTED).saturating_sub(listed + folders.len()));
            folders.extend(below);
        }
        project
    }

    pub fn has_file(&self, names: &Names) -> bool {
        self.file_names.iter().any(|name| names.has(name))
    }
}
