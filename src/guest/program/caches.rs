//! Writable package caches that start from the host's.

use std::path::Path;
use std::{fs, io};

use crate::messages::Cache;

#[cfg(target_os = "linux")]
pub fn overlay(cache: &Cache) -> io::Result<()> {
    use std::ffi::CString;

    use rustix::mount::{MountFlags, mount};

    let directory = Path::new(&cache.directory);
    let [upper, work, merged] = ["upper", "work", "merged"].map(|name| directory.join(name));
    for path in [&upper, &work, &merged] {
        fs::create_dir_all(path)?;
        // An earlier box could have left a link here, and this privileged mount would follow it.
        if fs::canonicalize(path)? != *path {
            return Err(io::Error::other("a link stands in the cache's place"));
        }
    }
    let (seed, upper, work) = (cache.seed.display(), upper.display(), work.display());
    let options =
        CString::new(format!("lowerdir={seed},upperdir={upper},workdir={work},userxattr"))?;
    Ok(mount("overlay", &merged, "overlay", MountFlags::NOSUID | MountFlags::NODEV, &*options)?)
}

/// The fallback for a kernel without overlays. It copies only newer files, so a later box cheaply
/// gains what the host has fetched since.
pub fn copy(cache: &Cache) -> io::Result<()> {
    let merged = Path::new(&cache.directory).join("merged");
    fs::create_dir_all(&merged)?;
    if cache.worth_copying { copy_newer(Path::new(&cache.seed), &merged, 0) } else { Ok(()) }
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
