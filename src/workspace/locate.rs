//! Finds the workspace for the directories that an editor names, and refuses unsafe ones.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::base::config::Directories;
use crate::base::error::{Error, Result};
use crate::base::fork_name::ForkName;
use crate::base::host::{BoxWritableDirs, ResolvedPath};
use crate::base::text;

const SYSTEM: [&str; 10] =
    ["/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/run/boxgate"];
/// Projects can live below these directories, but none of these is a project itself.
const SYSTEM_PARENTS: [&str; 9] = [
    "/usr",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/local",
    "/usr/local/bin",
    "/run",
    "/var/run",
    "/run/user",
];
pub const PRIVATE_FOLDERS: [&str; 6] = [".git", ".ssh", ".gnupg", ".aws", ".kube", ".docker"];

/// The directories that a box gets. Sessions with equal places can share a box.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WorkspaceRoots {
    pub root: PathBuf,
    /// The editor's other roots.
    pub extra: BTreeSet<PathBuf>,
    /// The links and `..` in the editor's spelling of these paths, which must work in the box too.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub detours: BTreeSet<PathBuf>,
    /// If set, the box has this fork in the place of `root`, and cannot write the other roots.
    pub fork: Option<ForkName>,
}

pub fn locate(
    cwd: &Path,
    extra: &[PathBuf],
    directories: &Directories,
    box_writable: &BoxWritableDirs,
) -> Result<WorkspaceRoots> {
    let resolved = mountable(cwd, directories, box_writable)?;
    let root = workspace_of(&resolved.end, directories);
    let mut place = WorkspaceRoots { root, ..WorkspaceRoots::default() };
    let mut trails = vec![resolved];
    for directory in extra {
        let resolved = mountable(directory, directories, box_writable)?;
        if !resolved.end.starts_with(&place.root) {
            place.extra.insert(resolved.end.clone());
        }
        trails.push(resolved);
    }
    for ResolvedPath { links, detours, .. } in trails {
        place.links.extend(links.into_iter().filter(|(link, _)| !link.starts_with(&place.root)));
        place.detours.extend(detours.into_iter().filter(|detour| !detour.starts_with(&place.root)));
    }
    Ok(place)
}

/// The top of the git work tree that holds `directory`, else the directory itself.
fn workspace_of(directory: &Path, directories: &Directories) -> PathBuf {
    let mut safe = directory.ancestors().take_while(|it| refusal_reason(it, directories).is_none());
    let top = safe.find(|it| it.join(".git").symlink_metadata().is_ok());
    top.unwrap_or(directory).to_owned()
}

/// Resolves a directory, and refuses it if no box may have it.
pub fn mountable(
    directory: &Path,
    directories: &Directories,
    box_writable: &BoxWritableDirs,
) -> Result<ResolvedPath> {
    let refuse = |why: &str| {
        Error::usage(format!("{} cannot be given to a box: {why}", text::path(directory)))
    };
    if !directory.is_absolute() {
        return Err(refuse("it is not an absolute path"));
    }
    let resolved = ResolvedPath::of(directory)
        .filter(|resolved| resolved.end.is_dir())
        .ok_or_else(|| refuse("there is no such directory"))?;
    if let Some(link) = box_writable.link_escape(&resolved) {
        let (link, end) = (text::path(link), text::path(&resolved.end));
        let why = format!("it leaves a project by the link {link}, which an agent could have made");
        return Err(refuse(&why).fix(format!("if you mean it, name {end} itself")));
    }
    match refusal_reason(&resolved.end, directories) {
        Some(why) => Err(refuse(why).fix("open the folder of one project")),
        None => Ok(resolved),
    }
}

fn refusal_reason(directory: &Path, directories: &Directories) -> Option<&'static str> {
    if directories.home.starts_with(directory) {
        Some("it holds your home directory")
    } else if directories.is_shared_folder(directory) {
        Some("it holds other programs' files")
    } else if SYSTEM.iter().any(|system| directory.starts_with(system))
        || SYSTEM_PARENTS.iter().any(|system| directory == Path::new(system))
    {
        Some("it belongs to the system")
    } else if directories.own().iter().any(|own| directory.starts_with(own)) {
        Some("it belongs to boxgate")
    } else if directory.iter().any(|name| PRIVATE_FOLDERS.iter().any(|folder| name == *folder)) {
        Some("it holds keys or a repository's hooks")
    } else {
        None
    }
}
