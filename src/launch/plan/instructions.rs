//! Brings the user's own instruction files and skills along, read-only.
//!
//! The box can write its home, so nothing is mounted there: each path in it is a link.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::system::entries;
use crate::base::box_layout::BOX_HOME;
use crate::base::host::files::open_regular_without_links;
use crate::base::host::{BoxWritableDirs, Trail};
use crate::sandbox::{Mount, Plan};
use crate::secrets::names::is_secret_name;

const COPIES: &str = "/run/boxgate/instructions";
const MAX_BYTES: u64 = 1 << 20;

/// `paths` start at the home directory. Returns the folders that must become companions, whose
/// rules hide the secrets in them.
pub fn add(
    plan: &mut Plan,
    paths: &[PathBuf],
    home: &Path,
    box_writable: &BoxWritableDirs,
) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for path in paths {
        let Some(trail) = harmless_trail(&home.join(path), home, box_writable) else { continue };
        let target = if trail.end.is_dir() {
            folders.push(trail.end.clone());
            folders.extend(follow_entries(plan, &trail.end, home, box_writable));
            trail.end
        } else if let Some(copy) = copy_of(&trail.end) {
            plan.add(Path::new(COPIES).join(path), copy);
            Path::new(COPIES).join(path)
        } else {
            continue;
        };
        plan.setup.links.push((Path::new(BOX_HOME).join(path).into(), target.into()));
    }
    folders
}

/// Skills are often links to where they are kept.
fn follow_entries(
    plan: &mut Plan,
    folder: &Path,
    home: &Path,
    box_writable: &BoxWritableDirs,
) -> Vec<PathBuf> {
    let links = entries(folder).map(|entry| entry.path()).filter(|path| path.is_symlink());
    let mut folders = Vec::new();
    for trail in links.filter_map(|link| harmless_trail(&link, home, box_writable)) {
        plan.pave(&trail);
        if trail.end.is_dir() {
            folders.push(trail.end);
        } else if let Some(copy) = copy_of(&trail.end) {
            plan.add(trail.end, copy);
        }
    }
    folders
}

/// A link that a box could have made may lead to a file that is hidden from it.
fn harmless_trail(path: &Path, home: &Path, box_writable: &BoxWritableDirs) -> Option<Trail> {
    let is_secret =
        |path: &Path| path.strip_prefix(home).unwrap_or(path).iter().any(is_secret_name);
    Trail::of(path).filter(|trail| {
        !trail.links.iter().any(|(link, _)| box_writable.holds(link))
            && !is_secret(path)
            && !is_secret(&trail.end)
    })
}

/// The file may lie in a project, where a box could swap it for a link at any moment.
fn copy_of(file: &Path) -> Option<Mount> {
    let mut text = Vec::new();
    open_regular_without_links(file).ok()?.take(MAX_BYTES).read_to_end(&mut text).ok()?;
    Some(Mount::File(text))
}
