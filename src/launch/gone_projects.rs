//! What boxgate still keeps for projects whose folders no longer exist.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::App;
use crate::base::error::{Context, Result};
use crate::base::text;

pub struct GoneProject {
    pub workspace: PathBuf,
    pub bytes: u64,
    folders: Vec<PathBuf>,
}

impl App {
    pub fn gone_projects(&self) -> Result<Vec<GoneProject>> {
        let is_gone = |path: &PathBuf| {
            let error = path.symlink_metadata().err().map(|error| error.kind());
            matches!(error, Some(ErrorKind::NotFound | ErrorKind::NotADirectory))
        };
        let measure = |workspace: PathBuf| {
            let all = self.directories.of_project(&workspace);
            let (folders, mut bytes): (Vec<_>, _) =
                (all.into_iter().filter(|it| it.is_dir()).collect(), 0);
            folders
                .iter()
                .for_each(|folder| visit(folder, &mut |_, it| bytes += it.blocks() * 512));
            (!folders.is_empty()).then_some(GoneProject { workspace, bytes, folders })
        };
        Ok(self
            .store
            .known_directories()?
            .into_iter()
            .filter(is_gone)
            .filter_map(measure)
            .collect())
    }

    /// Its grants stay, and so does the note that a box has written that path.
    pub fn forget_project(&self, project: &GoneProject) -> Result<()> {
        self.store.forget_sessions_in(&project.workspace)?;
        project.folders.iter().try_for_each(|folder| {
            remove(folder).with_context(|| format!("cannot remove {}", text::path(folder)))
        })
    }
}

/// Go, for one, makes the folders of its cache read-only.
fn remove(folder: &Path) -> io::Result<()> {
    visit(folder, &mut |path, metadata| {
        if metadata.is_dir() {
            _ = fs::set_permissions(path, Permissions::from_mode(0o700));
        }
    });
    fs::remove_dir_all(folder)
}

/// Sees a directory before its entries, and follows no link.
fn visit(top: &Path, see: &mut dyn FnMut(&Path, &fs::Metadata)) {
    let mut waiting = vec![top.to_owned()];
    while let Some(path) = waiting.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        see(&path, &metadata);
        if metadata.is_dir() {
            waiting.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|it| it.path()));
        }
    }
}
