//! Mounts the package caches, which are writable and start from the host's.

use std::ffi::CString;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::{fs, io};

use rustix::mount::MountFlags;

use crate::covers::{attach, detached_copy, open};
use crate::messages::{Cache, WithoutOverlay};

/// Mounts a writable cache on the host's read-only one. Returns false if it has no
/// overlay. An error must stop the box, which would otherwise see more than `Cache::only` allows.
pub fn mount(cache: &Cache) -> io::Result<bool> {
    let (path, own) = (Path::new(&cache.path), Path::new(&cache.directory).join("merged"));
    // Nothing writes in a browser's folder, and a new browser goes to the box's own.
    let is_read_only = cache.only.is_some() && cache.without_overlay == WithoutOverlay::ReadOnly;
    let has_overlay = !is_read_only && overlay(cache).is_ok();
    if let Some(names) = &cache.only {
        // The box's own folder hides the host's, and the chosen entries go back on top of it. An
        // entry that has gone, or whose place an earlier box has taken, is only a loss of time.
        let entries = names.iter().map(|name| path.join(name));
        let entries: Vec<_> =
            entries.filter_map(|entry| Some((detached_copy(&entry).ok()?, entry))).collect();
        attach(&detached_copy(&own)?, path)?;
        for (copy, entry) in entries {
            _ = fs::create_dir(&entry);
            _ = attach(&copy, &entry);
        }
    } else if !has_overlay && cache.without_overlay != WithoutOverlay::ReadOnly {
        if cache.without_overlay == WithoutOverlay::Copy {
            attach(&detached_copy(path)?, Path::new(&cache.seed))?;
        }
        attach(&detached_copy(&own)?, path)?;
    }
    Ok(has_overlay)
}

/// Call this for a cache that has an overlay, once the covers are mounted, so that no second path
/// leads around them.
pub fn finish(cache: &Cache) -> io::Result<()> {
    let [own, upper] = ["merged", "upper"].map(|name| Path::new(&cache.directory).join(name));
    // By changing the upper layer directly, the box could bring back a file that it had removed
    // earlier, and that therefore has no cover.
    attach(&detached_copy(&own)?, &upper)?;
    if cache.only.is_none() {
        // A link in the box's home leads here, so that it never dangles when the host's cache goes.
        attach(&detached_copy(cache.path.as_ref())?, &own)?;
    }
    Ok(())
}

fn overlay(cache: &Cache) -> io::Result<()> {
    // Descriptors keep the host's path, which may hold a comma or a colon, out of the options. They
    // also keep this privileged mount from following a link that an earlier box has left.
    let own = |name| {
        let folder = Path::new(&cache.directory).join(name);
        _ = fs::create_dir(&folder);
        open(&folder)
    };
    let layers = [open(cache.path.as_ref())?, own("upper")?, own("work")?];
    for layer in &layers {
        if !rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(layer)?.st_mode).is_dir() {
            return Err(io::Error::other("a link stands in the cache's place"));
        }
    }
    let [lower, upper, work] =
        layers.each_ref().map(|it| format!("/proc/self/fd/{}", it.as_raw_fd()));
    let options =
        CString::new(format!("lowerdir={lower},upperdir={upper},workdir={work},userxattr"))?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    Ok(rustix::mount::mount("overlay", Path::new(&cache.path), "overlay", flags, &*options)?)
}
