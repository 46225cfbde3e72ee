//! What boxgate still keeps for projects whose folders no longer exist.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::App;
use crate::base::error::{Context, Result};
use crate::base::host::files::{remove_tree, visit_tree};
use crate::base::text;

pub struct GoneProject {
    pub workspace: PathBuf,
    pub bytes: u64,
    folders: Vec<PathBuf>,
}

impl GoneProject {
    pub fn all(app: &App) -> Result<Vec<Self>> {
        let is_gone = |path: &PathBuf| {
            let error = path.symlink_metadata().err().map(|error| error.kind());
            matches!(error, Some(ErrorKind::NotFound | ErrorKind::NotADirectory))
        };
        let measure = |workspace: PathBuf| {
            let all = app.directories.of_project(&workspace);
            let (folders, mut bytes): (Vec<_>, _) =
                (all.into_iter().filter(|it| it.is_dir()).collect(), 0);
            folders
                .iter()
                .for_each(|folder| visit_tree(folder, &mut |_, it| bytes += it.blocks() * 512));
            (!folders.is_empty()).then_some(GoneProject { workspace, bytes, folders })
        };
        Ok(app.store.known_directories()?.into_iter().filter(is_gone).filter_map(measure).collect())
    }

    /// Removes the project's sessions and folders. Its grants stay, and so does the record that a box
    /// has written that path.
    pub fn forget(&self, app: &App) -> Result<()> {
        app.store.forget_sessions_in(&self.workspace)?;
        self.folders.iter().try_for_each(|folder| {
            remove_tree(folder).with_context(|| format!("cannot remove {}", text::path(folder)))
        })
    }
}
