//! Hidden files that git's history shows the box anyway. They are test fixtures, mostly.

use std::io::Read;
use std::path::Path;

use crate::base::host::files::open_regular_without_links;
use crate::base::host::git::Git;
use crate::workspace::View;

const MAX_CHECKED: usize = 200;
const MAX_BYTES: u64 = 1 << 20;

/// A pattern for each hidden file whose contents git has. Only files that match the index count: a
/// box can write any name there, but not the hash of contents that it cannot read.
pub fn readable_in_history(view: &View, workspace: &Path, git: &Git) -> Vec<String> {
    let hidden = view.hidden_in_workspace();
    let index =
        if hidden.is_empty() { Vec::new() } else { git.index(workspace).unwrap_or_default() };
    let is_hidden = |path: &Path| {
        let is_listed =
            |above: &Path| hidden.binary_search_by(|it| it.as_path().cmp(above)).is_ok();
        workspace.join(path).ancestors().any(is_listed)
    };
    let object = |path: &Path| {
        let mut contents = Vec::new();
        let file = open_regular_without_links(&workspace.join(path)).ok()?;
        file.take(MAX_BYTES).read_to_end(&mut contents).ok()?;
        git.object_name(workspace, &contents).ok().filter(|_| !contents.is_empty())
    };
    let tracked = index.iter().filter(|entry| is_hidden(&entry.path)).take(MAX_CHECKED);
    tracked
        .filter(|entry| object(&entry.path).as_ref() == Some(&entry.object))
        .filter_map(|entry| pattern_for(&entry.path))
        .collect()
}

fn pattern_for(path: &Path) -> Option<String> {
    let path = path.to_str().filter(|path| !path.contains(char::is_control))?;
    let escape = |character| "*?[]{}\\# ".contains(character).then_some('\\');
    let escaped = path.chars().flat_map(|it| escape(it).into_iter().chain([it]));
    Some(format!("/{}", escaped.collect::<String>()))
}
