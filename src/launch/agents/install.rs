//! Where boxgate keeps the adapters that it installs.
//!
//! Each pinned package has a directory. Every install is a folder in it that never changes, and the
//! link `current` names the install that new boxes get.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::base::config::{Directories, Package, Release, digest};
use crate::base::error::{Context, Error, Result};
use crate::base::host::ResolvedPath;
use crate::base::host::files::create_private_directory;
use crate::base::text;
use crate::sandbox::lock_when_free;

const INSTALL_PREFIX: &str = "install-";

#[derive(Debug, Clone)]
pub struct PackageDir {
    folder: PathBuf,
}

pub struct Installed {
    folder: PathBuf,
    /// A shared lock on the folder, which keeps later installs from removing it.
    pub hold: File,
}

/// An install in progress. It holds the package's lock, so only one runs at a time.
pub struct PendingInstall {
    package: PackageDir,
    _lock: File,
}

impl PackageDir {
    pub fn of(package: &Package, directories: &Directories) -> Self {
        let pinned = package.at(Release::Pinned);
        let readable = pinned.rsplit('/').next().unwrap_or_default();
        let name = format!("{readable}-{}", &digest(pinned.as_bytes())[..16]);
        Self { folder: directories.adapters().join(name) }
    }

    /// The link to the current install. Each install changes its target.
    pub fn pointer(&self) -> PathBuf {
        self.folder.join("current")
    }

    pub fn current(&self) -> Option<Installed> {
        loop {
            let folder = self.pointer().canonicalize().ok()?;
            let hold = File::open(&folder).ok().filter(|hold| hold.try_lock_shared().is_ok());
            // If the link has changed, an install has just ended and may have removed this folder.
            if self.pointer().canonicalize().ok()? == folder {
                return Some(Installed { folder, hold: hold? });
            }
        }
    }

    /// `on_wait` runs if another install has to end first.
    pub async fn begin(&self, on_wait: impl FnOnce()) -> Result<PendingInstall> {
        create_private_directory(&self.folder)?;
        let locked = lock_when_free(File::create(self.folder.join("lock")), on_wait).await;
        let lock = locked.with_context(|| format!("cannot lock {}", text::path(&self.folder)))?;
        let install = PendingInstall { package: self.clone(), _lock: lock };
        remove(&install.home().join(PendingInstall::TREE))
            .context("cannot clear an unfinished install")?;
        Ok(install)
    }
}

impl Installed {
    pub fn program(&self, name: &str) -> PathBuf {
        program_in(&self.folder, name)
    }
}

impl PendingInstall {
    /// The folder, in the installing box's home, into which npm installs.
    pub const TREE: &str = "tree";

    /// The installing box's home. It stays until an install succeeds, so that no download is lost.
    pub fn home(&self) -> PathBuf {
        self.package.folder.join("workbench")
    }

    /// Checks the install and makes it the current one. Call this once the installing box has
    /// ended.
    pub fn finish(self, program: &str) -> Result<()> {
        let tree = self.home().join(Self::TREE);
        let is_inside =
            |resolved: ResolvedPath| resolved.end.starts_with(&tree) && resolved.end.is_file();
        if !ResolvedPath::of(&program_in(&tree, program)).is_some_and(is_inside) {
            return Err(Error::new(format!("it has no program named {program:?}")));
        }
        self.publish(&tree).context("cannot put it in place")?;
        self.remove_unused().context("cannot remove an earlier install")
    }

    fn publish(&self, tree: &Path) -> io::Result<()> {
        let name = format!("{INSTALL_PREFIX}{}", uuid::Uuid::now_v7());
        let next = self.package.folder.join("next");
        fs::rename(tree, self.package.folder.join(&name))?;
        remove(&next)?;
        std::os::unix::fs::symlink(name, &next)?;
        fs::rename(next, self.package.pointer())
    }

    fn remove_unused(&self) -> io::Result<()> {
        let current = fs::read_link(self.package.pointer())?;
        for entry in fs::read_dir(&self.package.folder)? {
            let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            if name.to_string_lossy().starts_with(INSTALL_PREFIX) && name != current {
                let hold = File::open(&path)?;
                if hold.try_lock().is_ok() {
                    remove(&path)?;
                }
            }
        }
        remove(&self.home())
    }
}

fn program_in(tree: &Path, name: &str) -> PathBuf {
    tree.join("node_modules/.bin").join(name)
}

/// Removes a file or a folder, if it exists, without following links.
fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
