//! Gives the box the user's own instruction files and skills, read-only.
//!
//! Nothing is mounted in the box's home, because the box can write there. Each path is a link.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::system::entries;
use super::toolchains::Toolchains;
use crate::base::box_layout::BOX_HOME;
use crate::base::host::files::open_regular_without_links;
use crate::base::host::{BoxWritableDirs, ResolvedPath};
use crate::sandbox::{Mount, Plan};
use crate::secrets::names::is_secret_name;

const COPIES: &str = "/run/boxgate/instructions";
const MAX_BYTES: u64 = 1 << 20;

/// `paths` are relative to the home directory. Returns the folders that the caller must mount as
/// companions, so that the path rules hide any secrets in them.
pub fn add(toolchains: &mut Toolchains, paths: &[PathBuf]) -> Vec<PathBuf> {
    let (plan, home) = (&mut *toolchains.plan, &toolchains.directories.home);
    let resolve = |path: PathBuf| harmless_trail(&path, home, &toolchains.programs.box_writable);
    let mut folders = Vec::new();
    for path in paths {
        let Some(resolved) = resolve(home.join(path)) else { continue };
        let target = if resolved.end.is_dir() {
            folders.push(resolved.end.clone());
            folders.extend(follow_entries(plan, &resolved.end, resolve));
            resolved.end
        } else if let Some(copy) = copy_of(&resolved.end) {
            plan.add(Path::new(COPIES).join(path), copy);
            Path::new(COPIES).join(path)
        } else {
            continue;
        };
        plan.setup.links.push((Path::new(BOX_HOME).join(path).into(), target.into()));
    }
    folders
}

/// Follows the links in a folder, since skills are often kept elsewhere. Returns the linked
/// folders.
fn follow_entries(
    plan: &mut Plan,
    folder: &Path,
    resolve: impl Fn(PathBuf) -> Option<ResolvedPath>,
) -> Vec<PathBuf> {
    let links = entries(folder).map(|entry| entry.path()).filter(|path| path.is_symlink());
    let mut folders = Vec::new();
    for resolved in links.filter_map(resolve) {
        plan.add_trail(&resolved);
        if resolved.end.is_dir() {
            folders.push(resolved.end);
        } else if let Some(copy) = copy_of(&resolved.end) {
            plan.add(resolved.end, copy);
        }
    }
    folders
}

/// Resolves a path, unless it has a secret's name or passes a link that a box could have made. Such
/// a link may lead to a file that is hidden from the box.
pub fn harmless_trail(
    path: &Path,
    home: &Path,
    box_writable: &BoxWritableDirs,
) -> Option<ResolvedPath> {
    let is_secret =
        |path: &Path| path.strip_prefix(home).unwrap_or(path).iter().any(is_secret_name);
    ResolvedPath::of(path).filter(|resolved| {
        !resolved.links.iter().any(|(link, _)| box_writable.holds(link))
            && !is_secret(path)
            && !is_secret(&resolved.end)
    })
}

/// Follows no link, because the file may lie in a project, where a box could swap it at any moment.
fn copy_of(file: &Path) -> Option<Mount> {
    let mut text = Vec::new();
    open_regular_without_links(file).ok()?.take(MAX_BYTES).read_to_end(&mut text).ok()?;
    Some(Mount::File(text))
}
