//! Brings in the Python that a project's venv links to, which need not be on PATH.
//!
//! A box can write a venv and its links. So a link only picks among installations that the host has
//! established, and never decides by itself that a folder is mounted. uv deletes a venv whose
//! interpreter is missing, but stops at one that fails. So any other interpreter is made to fail.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::catalog::TOOLS;
use super::places::Places;
use super::project::{Project, VENV_MARK};
use super::system::entries;
use super::toolchains::{Toolchains, is_executable};
use crate::base::config::digest;
use crate::base::host::ResolvedPath;
use crate::base::host::files::{create_private_directory, is_plain_relative};
use crate::base::stops::Stop;
use crate::guest::container_messages::CACHE_VOLUME;
use crate::sandbox::{Mount, Plan};
use crate::workspace::LinkCheck;

const MAX_OUTSIDE_VENVS: usize = 256;
/// A venv's `python` leads to its interpreter by way of `python3` and `python3.N` at most.
const MAX_LINKS_IN_VENV: usize = 4;

/// Call this once the project and the caches are in the plan.
pub fn add(toolchains: &mut Toolchains, places: &Places, project: &Project, is_untouched: bool) {
    let Some(workspace) = places.workspace else { return };
    if toolchains.plan.image.is_some() {
        // An image seldom has the host's Python, and uv would replace a venv that it cannot run.
        if project.venvs.iter().any(|it| it.ends_with(".venv") && it.exists())
            || workspace.join(".venv").is_symlink()
        {
            toolchains.plan.set("UV_PROJECT_ENVIRONMENT", Path::new(CACHE_VOLUME).join("venv"));
        }
        return;
    }
    let record = places.directories.interpreters(workspace);
    let in_project: BTreeSet<_> =
        project.venvs.iter().filter_map(|it| interpreter_of(it)).collect();
    let outside = outside_projects(places, project);
    for python in in_project.union(&outside) {
        let is_usable =
            |it: &ResolvedPath| !places.programs.box_writable.touches(it) && is_program(it);
        let Some(resolved) = ResolvedPath::of(python).filter(is_usable) else { continue };
        if toolchains.plan.shows(&resolved.end) {
            toolchains.plan.add_trail(&resolved);
            continue;
        }
        let prefix = prefix_of(&resolved.end)
            .filter(|it| !places.directories.is_shared_folder(it) && !it.join(".git").exists());
        let is_established = |prefix: &&Path| {
            outside.contains(python)
                || toolchains.is_in_known_installation(prefix)
                || was_there_first(&record, prefix, is_untouched)
        };
        match prefix.filter(is_established) {
            Some(prefix) => {
                toolchains.add_folder(prefix);
                toolchains.plan.add_trail(&resolved);
            }
            None => toolchains.plan.add_stop(python, &Stop::MissingPython(python.clone())),
        }
    }
}

/// The interpreters of the venvs in tools' own folders, which only the host can write.
fn outside_projects(places: &Places, project: &Project) -> BTreeSet<PathBuf> {
    let first = |all: &Vec<String>| all.iter().find_map(|place| places.on_host(place));
    let folders = TOOLS
        .values()
        .filter_map(|tool| first(&tool.environments).filter(|_| tool.is_used_by(project)));
    let folders = folders.filter(|it| it.is_absolute() && it.is_dir());
    let venvs = folders.filter(|it| places.programs.is_trusted(it)).flat_map(|it| entries(&it));
    venvs.take(MAX_OUTSIDE_VENVS).filter_map(|venv| interpreter_of(&venv.path())).collect()
}

/// The first absolute path to which a venv's `python` leads.
fn interpreter_of(venv: &Path) -> Option<PathBuf> {
    let mut name = PathBuf::from("python");
    for _ in 0..MAX_LINKS_IN_VENV {
        name = fs::read_link(venv.join("bin").join(name)).ok()?;
        if name.is_absolute() {
            return Some(name).filter(|it| names_python(it));
        }
    }
    None
}

fn names_python(target: &Path) -> bool {
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    target.strip_prefix("/").is_ok_and(is_plain_relative)
        && ["python", "pypy"].iter().any(|it| name.starts_with(it))
}

/// The links in `/proc` say what boxgate has open, and the box has its own `/proc`.
fn is_program(resolved: &ResolvedPath) -> bool {
    let mut trail = resolved.links.iter().map(|(link, _)| link).chain([&resolved.end]);
    !trail.any(|path| path.starts_with("/proc") || path.starts_with("/dev"))
        && is_executable(&resolved.end)
}

/// The installation around an interpreter, which is known by its standard library.
fn prefix_of(python: &Path) -> Option<&Path> {
    let prefix = python.parent().filter(|bin| bin.ends_with("bin"))?.parent()?;
    let mut libraries = ["lib", "lib64"].into_iter().flat_map(|lib| entries(&prefix.join(lib)));
    libraries.any(|library| library.path().join("os.py").is_file()).then_some(prefix)
}

/// Whether the workspace used this installation before any box could write there. While that still
/// holds, this records it.
fn was_there_first(record: &Path, prefix: &Path, is_untouched: bool) -> bool {
    let entry = record.join(digest(prefix.as_os_str().as_encoded_bytes()));
    if is_untouched && create_private_directory(record).is_ok() {
        _ = std::os::unix::fs::symlink(prefix, &entry);
    }
    entry.is_symlink()
}

/// For the venvs that `add` has not seen: those deep in the tree, and those that the host makes later.
#[derive(Debug)]
struct UnseenVenvs {
    /// Each path at or below which the box has something.
    mounted: Vec<PathBuf>,
    /// The interpreters in whose place the box has a script.
    replaced: Vec<PathBuf>,
}

/// Call this once the plan is complete. What an image holds is not known, so it gets no check.
pub fn link_check(plan: &Plan) -> Option<Arc<dyn LinkCheck>> {
    let paths = |is_meant: fn(&Mount) -> bool| {
        plan.mounts().filter(|(_, mount)| is_meant(mount)).map(|(at, _)| at.to_owned()).collect()
    };
    let mounted = paths(|mount| !matches!(mount, Mount::Directory | Mount::Temporary));
    let replaced = paths(|mount| matches!(mount, Mount::Script(_)));
    plan.image.is_none().then(|| Arc::new(UnseenVenvs { mounted, replaced }) as _)
}

impl LinkCheck for UnseenVenvs {
    fn stop_at(&self, link: &Path, target: &Path) -> Option<Stop> {
        let bin = link.parent().filter(|bin| bin.ends_with("bin") && names_python(target))?;
        if self.replaced.iter().any(|it| it == target) || !bin.with_file_name(VENV_MARK).exists() {
            return None;
        }
        let resolved = ResolvedPath::of(target).filter(is_program)?;
        let is_in_box = |path: &Path| self.mounted.iter().any(|it| path.starts_with(it));
        (!is_in_box(target) || !is_in_box(&resolved.end))
            .then(|| Stop::MissingPython(target.to_owned()))
    }
}
