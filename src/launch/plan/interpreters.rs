//! Brings in the Python that a project's venv links to, which need not be on PATH.
//!
//! A box can write a venv and its links. So a link only picks among installations that the host has
//! established, and never decides by itself that a folder is mounted.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::catalog::TOOLS;
use super::places::Places;
use super::project::Project;
use super::system::entries;
use super::toolchains::{Toolchains, is_executable};
use crate::base::config::digest;
use crate::base::host::ResolvedPath;
use crate::base::host::files::{create_private_directory, is_plain_relative};
use crate::base::text;
use crate::guest::container_messages::CACHE_VOLUME;
use crate::sandbox::{Mount, Plan};

const MAX_OUTSIDE_VENVS: usize = 256;
/// A venv's `python` leads to its interpreter by way of `python3` and `python3.N` at most.
const MAX_LINKS_IN_VENV: usize = 4;

/// Call this once the project and the caches are in the plan.
pub fn add(toolchains: &mut Toolchains, places: &Places, project: &Project, is_untouched: bool) {
    let Some(workspace) = places.workspace else { return };
    if toolchains.plan.image.is_some() {
        // An image seldom has the host's Python, and uv would replace a venv that it cannot run.
        if workspace.join(".venv").symlink_metadata().is_ok() {
            toolchains.plan.set("UV_PROJECT_ENVIRONMENT", Path::new(CACHE_VOLUME).join("venv"));
        }
        return;
    }
    let record = places.directories.interpreters(workspace);
    let in_project: BTreeSet<_> =
        project.venvs.iter().filter_map(|it| interpreter_of(it)).collect();
    let outside = outside_projects(places, project);
    for python in in_project.union(&outside) {
        let is_usable = |it: &ResolvedPath| {
            // The links in `/proc` say what boxgate has open, and the box has its own `/proc`.
            !places.programs.box_writable.touches(it)
                && !it.links.iter().any(|(link, _)| is_virtual(link))
                && !is_virtual(&it.end)
                && is_executable(&it.end)
        };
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
            None => explain_absence(toolchains.plan, python),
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
        if let Ok(below_root) = name.strip_prefix("/") {
            let is_python = |name: &str| ["python", "pypy"].iter().any(|it| name.starts_with(it));
            let is_plain = is_plain_relative(below_root) && is_python(name.file_name()?.to_str()?);
            return is_plain.then_some(name);
        }
    }
    None
}

fn is_virtual(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/dev")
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

/// uv deletes a venv whose interpreter is missing, but stops at one that fails. So the interpreter's
/// place gets a script that fails, and says why.
fn explain_absence(plan: &mut Plan, python: &Path) {
    let is_in_the_way = |(target, mount): (&Path, &Mount)| {
        target.starts_with(python)
            || python.starts_with(target) && !matches!(mount, Mount::Directory | Mount::Temporary)
    };
    if plan.mounts().any(is_in_the_way) {
        return;
    }
    let message = format!(
        "boxgate: this venv's Python, {}, is not in the box, because a box could have made the \
         venv point to it\n  fix: on the host, put {} on PATH, and start a new box",
        text::path(python),
        text::path(python.parent().unwrap_or(python)),
    );
    if let Ok(message) = shlex::try_quote(&message) {
        let script = format!("#!/bin/sh\nprintf '%s\\n' {message} >&2\nexit 126\n");
        plan.add(python, Mount::Script(script));
    }
}
