//! Moves aside the files that a box has made for the host's programs to obey.

use std::io;
use std::path::{Path, PathBuf};

use crate::base::host::files::open_without_links;
use crate::base::text;

const SET_ASIDE: &str = ".planted-";

/// Moves aside the two files that would make the host's git read another config, and that no mount
/// can stop a box from creating: a `commondir` in a main git directory, and a `HEAD` that turns the
/// work tree itself into a git directory. Returns what to tell the user.
pub fn remove_planted(work_tree: &Path) -> Option<String> {
    let is_there = |name: &str| work_tree.join(name).symlink_metadata().is_ok();
    let looks_like_git = is_there("HEAD") && (is_there("refs") || is_there("commondir"));
    let planted = [".git/commondir"]
        .into_iter()
        .chain((looks_like_git && is_there(".git")).then_some("HEAD"));
    let moved: Vec<_> = planted
        .filter_map(|name| move_aside(&work_tree.join(name)).ok())
        .map(|aside| text::path(aside.strip_prefix(work_tree).unwrap_or(&aside)))
        .collect();
    let what = "A file appeared that would make git obey another config";
    (!moved.is_empty())
        .then(|| format!("{what}. It is now {}. Check what the agent did.", moved.join(" and ")))
}

/// Renames a file in place, to a name that no program looks for. Returns the new path.
pub fn move_aside(path: &Path) -> io::Result<PathBuf> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
    let (directory, mut aside) = (open_without_links(parent)?, name.to_owned());
    aside.push(format!("{SET_ASIDE}{}", jiff::Timestamp::now().as_microsecond()));
    rustix::fs::renameat(&directory, name, &directory, &aside)?;
    Ok(parent.join(aside))
}

pub fn is_set_aside(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.rsplit_once(SET_ASIDE).is_some_and(|(_, time)| time.parse::<u64>().is_ok())
}
