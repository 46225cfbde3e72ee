//! Saves the versions that an undo cannot put back, as plain files for the user.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::contents::Contents;
use super::disk;
use super::history::create_private;
use super::plan::Plan;
use super::record::Node;

/// Returns the folder of the saved files, inside the record `undo`, if there are any. A symbolic
/// link is saved as a file that holds its target.
pub fn save(plan: &Plan, contents: &Contents, undo: u64) -> io::Result<Option<PathBuf>> {
    let folder = contents.history.folder(undo).join("earlier");
    for (path, versions) in &plan.conflicts {
        let relative =
            path.strip_prefix(&contents.history.workspace).or_else(|_| path.strip_prefix("/"));
        let relative = relative.unwrap_or(path);
        let place = || free_place(&folder, relative);
        for node in versions {
            let leaving =
                || plan.sources.get(&node.id()?).filter(|it| plan.steps.contains_key(*it)).cloned();
            if let Node::Link { target } = node {
                fs::write(place()?, target.as_os_str().as_encoded_bytes())?;
            } else if let Some(source) =
                node.version().and_then(|it| contents.copy(it)).or_else(leaving)
            {
                disk::copy_out(&source, &place()?)?;
            }
        }
    }
    Ok(folder.exists().then_some(folder))
}

/// Finds an unused name for `path` in `folder`. A path can have several versions, and be a file in
/// one and a folder in another. Versions whose name is taken go into numbered subfolders.
fn free_place(folder: &Path, path: &Path) -> io::Result<PathBuf> {
    let mut place = folder.join(path);
    for number in 1.. {
        match place.parent().map_or(Ok(()), create_private) {
            Ok(()) if !place.exists() => break,
            Err(error)
                if !matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotADirectory) =>
            {
                return Err(error);
            }
            _ => place = folder.join(format!("~{number}~")).join(path),
        }
    }
    Ok(place)
}
