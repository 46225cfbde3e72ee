//! Package caches. Each workspace has its own writable set, which starts from the host's contents.
//! A cache has the path that it has on the host, because tools record that path in the project.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::catalog::{CacheEntry, Names, TOOLS, Tool};
use super::places::{self, Places};
use super::project::Project;
use super::system::entries;
use crate::base::box_layout::BOX_HOME;
use crate::base::error::{Context, Result};
use crate::base::host::ResolvedPath;
use crate::base::host::files::{create_private_directory, open_regular_without_links};
use crate::base::text;
use crate::guest::messages::{Cache, WithoutOverlay};
use crate::sandbox::{Mount, Plan};

const CACHES: &str = "/run/boxgate/caches";
const SEEDS: &str = "/run/boxgate/seeds";
/// Each chosen entry of a cache with `only` is a mount. Past this many, the oldest start cold.
const MAX_CHOSEN: usize = 128;

/// A line for one of the box's settings files, and that file's place.
pub type AddedLine = (&'static str, String);

/// Call this once the project is in the plan. Returns the lines that tell tools of their caches.
pub fn add(
    plan: &mut Plan,
    places: &Places,
    project: &Project,
    warnings: &mut Vec<String>,
) -> Result<Vec<AddedLine>> {
    let (slot, lock) = free_slot(&places.directories.box_caches(places.workspace))?;
    plan.locks.push(lock);
    plan.add(CACHES, Mount::Writable(slot.clone()));

    let mut lines = Vec::new();
    for tool in TOOLS.values() {
        for (name, entry) in &tool.caches {
            let Some((path, resolved)) = locate(plan, places, project, tool, entry) else {
                continue;
            };
            let is_in_cache = plan.setup.caches.iter().any(|it| resolved.end.starts_with(&it.path));
            let link_target = if is_in_cache || plan.is_in_tree(&resolved.end) {
                path.clone()
            } else if !may_mount(plan, places, &resolved) {
                continue;
            } else if let Err(error) = mount(plan, name, entry, &resolved.end, &slot.join(name)) {
                let (path, slot) = (text::path(&path), text::path(&slot));
                warnings.push(format!(
                    "the box does not have the cache {path}: {error}. If that lasts, remove {slot}"
                ));
                continue;
            } else {
                Path::new(CACHES).join(name).join("merged")
            };
            plan.add_trail(&resolved);

            if let Some(variable) = &entry.variable {
                plan.set(variable, &path);
            } else if !entry.settings.is_empty() {
                let quoted = serde_json::Value::from(path.to_string_lossy()).to_string();
                let settings = entry.settings.iter();
                lines.extend(settings.map(|(at, line)| (at.as_str(), line.replace("{}", &quoted))));
            } else if let Some(link) = entry.at.last().and_then(|last| places::in_box(plan, last))
                && link.starts_with(BOX_HOME)
            {
                plan.setup.links.push((link.into(), link_target.into()));
            }
        }
    }
    Ok(lines)
}

/// The cache's path as its tool spells it on the host, and where that leads.
fn locate(
    plan: &Plan,
    places: &Places,
    project: &Project,
    tool: &Tool,
    entry: &CacheEntry,
) -> Option<(PathBuf, ResolvedPath)> {
    let path = entry.at.iter().find_map(|place| places.on_host(place))?;
    let is_installed = |program: &String| places.programs.all(program).next().is_some();
    let is_needed = || {
        tool.home.is_some()
            || path.is_dir() && tool.is_used_by(project) && tool.program.iter().all(is_installed)
            || entry.for_program.iter().any(is_installed)
    };
    if !tool.is_in(plan) || !path.is_absolute() || !is_needed() {
        return None;
    }
    let resolved = ResolvedPath::of(&path)?;
    // The system's folders hold other mounts, which an overlay would cover.
    if entry.is_toolchain && (!plan.shows(&resolved.end) || resolved.end.starts_with("/usr")) {
        return None;
    }
    if places.programs.box_writable.link_escape(&resolved).is_some() {
        return None;
    }
    // A link such as `/home` cannot be made in the box, whose own home lies there.
    if resolved.links.iter().any(|(link, _)| Path::new(BOX_HOME).starts_with(link)) {
        let end = resolved.end;
        return Some((end.clone(), ResolvedPath { end, ..ResolvedPath::default() }));
    }
    Some((path, resolved))
}

/// A folder that holds more than a cache stays outside, and so does one that a box could write.
fn may_mount(plan: &Plan, places: &Places, resolved: &ResolvedPath) -> bool {
    let (path, directories) = (&resolved.end, places.directories);
    let projects = places.programs.box_writable.0.iter().map(PathBuf::as_path);
    let trees = plan.mounts().filter(|(_, mount)| matches!(mount, Mount::Tree { .. }));
    let caches = plan.setup.caches.iter().map(|cache| Path::new(&cache.path));
    let mut others =
        projects.chain(directories.own()).chain(caches).chain(trees.map(|(root, _)| root));
    !places.programs.box_writable.touches(resolved)
        && !directories.is_shared_folder(path)
        && !path.starts_with(BOX_HOME)
        && !others.any(|other| other.starts_with(path))
}

/// Plans the cache as a back end without overlays has it. Where the guest may mount, it gets the
/// host's folder in place of these mounts, and puts an overlay on it.
fn mount(
    plan: &mut Plan,
    name: &str,
    entry: &CacheEntry,
    path: &Path,
    directory: &Path,
) -> io::Result<()> {
    let own = directory.join("merged");
    make_real_folder(directory)?;
    make_real_folder(&own)?;
    let is_shown = plan.shows(path);
    if is_shown {
        // The box cannot make a mount point in a toolchain, which is read-only there.
        fs::create_dir_all(path)?;
    }
    let only = entry.only.as_ref().map(|names| choose(path, names, &own)).transpose()?;
    // An empty folder would hide a toolchain that lies in the cache, such as the active venv.
    let holds_toolchain =
        entry.is_toolchain || plan.shown().iter().any(|shown| shown.starts_with(path));
    let without_overlay =
        if holds_toolchain { WithoutOverlay::ReadOnly } else { entry.without_overlay };

    let seed = Path::new(SEEDS).join(name);
    match (without_overlay, &only) {
        (WithoutOverlay::ReadOnly, Some(names)) => {
            plan.add(path, Mount::Directory);
            names.iter().for_each(|name| plan.show(&path.join(name)));
        }
        (WithoutOverlay::ReadOnly, None) => plan.show(path),
        (WithoutOverlay::Empty | WithoutOverlay::Copy, _) => {
            plan.replace(path, Mount::Writable(own))
        }
    }
    if without_overlay == WithoutOverlay::Copy {
        plan.add(
            &seed,
            if path.is_dir() { Mount::ReadOnly(path.into()) } else { Mount::Directory },
        );
    }
    let (path, directory) = (path.into(), Path::new(CACHES).join(name).into());
    plan.setup.caches.push(Cache { path, directory, only, without_overlay, seed: seed.into() });
    Ok(())
}

/// An earlier box could have left a link here, which a mount would follow. None can do so now,
/// because the slot is locked.
fn make_real_folder(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => return Ok(()),
        Ok(_) => fs::remove_file(path)?,
        Err(_) => {}
    }
    fs::create_dir(path)
}

/// Returns the folders of `cache` that have these names. Files with such a name list the folders,
/// so the box gets a new copy in `own` whenever the host has changed one.
fn choose(cache: &Path, names: &Names, own: &Path) -> io::Result<Vec<OsString>> {
    let modified = |path: &Path| path.symlink_metadata().and_then(|it| it.modified()).ok();
    let mut folders = Vec::new();
    for entry in entries(cache).filter(|entry| names.has(&entry.file_name().to_string_lossy())) {
        let (kind, copy) = (entry.file_type()?, own.join(entry.file_name()));
        if kind.is_dir() {
            folders.push(entry.file_name());
        } else if kind.is_file() && modified(&entry.path()) > modified(&copy) {
            let mut draft = tempfile::NamedTempFile::new_in(own)?;
            io::copy(&mut open_regular_without_links(&entry.path())?, &mut draft)?;
            draft.persist(copy)?;
        }
    }
    if folders.len() > MAX_CHOSEN {
        folders.sort_by_cached_key(|name| std::cmp::Reverse(modified(&cache.join(name))));
        folders.truncate(MAX_CHOSEN);
    }
    Ok(folders)
}

/// Two overlays must not share an upper directory, so boxes that live at once take different slots.
fn free_slot(slots: &Path) -> Result<(PathBuf, File)> {
    let mut number = 0;
    loop {
        let slot = slots.join(number.to_string());
        create_private_directory(&slot)?;
        let failed = || format!("cannot lock {}", slot.display());
        let lock = File::create(slot.with_extension("lock")).with_context(failed)?;
        match lock.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => number += 1,
            locked => return locked.with_context(failed).map(|()| (slot, lock)),
        }
    }
}
