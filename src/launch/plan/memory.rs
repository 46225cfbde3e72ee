//! Starts the agent's notes in the box from those on the host. What it notes in a box stays there,
//! because the agent on the host would obey it.

use std::fs;
use std::path::Path;

use rustix::fs::AtFlags;

use super::instructions::{harmless_trail, is_document};
use super::system::entries;
use crate::base::config::setup::Layout;
use crate::base::host::BoxWritableDirs;
use crate::base::host::files::{create_beneath, open_without_links, read_unless_link};
use crate::secrets::tokens::without_tokens;

const MAX_NOTES: usize = 500;

/// Copies each note that the box lacks, or that the host has changed since the box's was written.
pub fn copy(
    layout: &Layout,
    (home, box_home): (&Path, &Path),
    workspace: &Path,
    box_writable: &BoxWritableDirs,
) {
    let Some(place) = &layout.memory else { return };
    let dashed = workspace.to_string_lossy().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    let folder = place.replace("{project}", &dashed);
    let notes = entries(&layout.on_host(home, folder.as_ref())).take(MAX_NOTES);
    for (name, path) in notes.map(|note| (note.file_name(), note.path())) {
        let resolved = harmless_trail(&path, home, box_writable).filter(|it| is_document(&it.end));
        let Some(resolved) = resolved else { continue };
        let in_box = Path::new(&folder).join(&name);
        let changed = |path: &Path| fs::symlink_metadata(path).and_then(|it| it.modified()).ok();
        if changed(&box_home.join(&in_box)) > changed(&resolved.end) {
            continue;
        }
        let text = read_unless_link(&resolved.end).ok().flatten();
        let Some(text) = text.as_deref().and_then(without_tokens) else { continue };
        replace_in_home(box_home, &in_box, &text);
    }
}

/// Follows no link, because the box can write in its home. If it has put something in the way, only
/// the box itself goes without the file. An empty text removes the file.
pub fn replace_in_home(box_home: &Path, path: &Path, text: &str) {
    if let (Some(folder), Some(name)) = (path.parent(), path.file_name())
        && let Ok(folder) = open_without_links(&box_home.join(folder))
    {
        _ = rustix::fs::unlinkat(folder, name, AtFlags::empty());
    }
    if !text.is_empty() {
        _ = create_beneath(box_home, path, text.as_bytes());
    }
}
