//! Fills a package cache that has no overlay.

use std::path::Path;
use std::{fs, io};

use crate::messages::{Cache, WithoutOverlay};

/// This copies only newer files, so a later box cheaply
/// gains what the host has fetched since.
pub fn copy(cache: &Cache) -> io::Result<()> {
    if cache.without_overlay != WithoutOverlay::Copy {
        return Ok(());
    }
    copy_newer(Path::new(&cache.seed), &Path::new(&cache.directory).join("merged"), 0)
}

fn copy_newer(from: &Path, to: &Path, depth: usize) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, copy) = (entry.file_type()?, to.join(entry.file_name()));
        // Cargo unpacks these again from the archives and databases beside them.
        let is_unpacked =
            depth == 0 && ["src", "checkouts"].iter().any(|name| entry.file_name() == *name);
        if kind.is_dir() && !is_unpacked {
            copy_newer(&entry.path(), &copy, depth + 1)?;
        } else if kind.is_file() && changed(&entry.path()) > changed(&copy) {
            let partial = to.join(".partial");
            fs::copy(entry.path(), &partial)?;
            fs::rename(partial, copy)?;
        }
    }
    Ok(())
}

fn changed(path: &Path) -> Option<std::time::SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}
