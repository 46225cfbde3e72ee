//! Git's index is compared by its entries, because even `git status` changes the file's bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::Scratch;

/// By path: a line `FLAG MODE OBJECT STAGE` for each stage that it has.
pub type Entries = BTreeMap<Vec<u8>, Vec<String>>;

/// `None` stands for no index file.
pub fn entries(git: &Scratch, index: Option<&[u8]>) -> io::Result<Entries> {
    let mut entries = Entries::new();
    git.set_index(index)?;
    for record in git.run(&["ls-files", "-v", "--stage", "-z"], b"")?.split(|byte| *byte == 0) {
        if let Some(tab) = memchr::memchr(b'\t', record) {
            let line = String::from_utf8_lossy(&record[..tab]).into_owned();
            entries.entry(record[tab + 1..].to_vec()).or_default().push(line);
        }
    }
    Ok(entries)
}

pub fn differing<'a>(one: &'a Entries, other: &'a Entries) -> BTreeSet<&'a Vec<u8>> {
    one.keys().chain(other.keys()).filter(|path| one.get(*path) != other.get(*path)).collect()
}

/// Gives `path` the entry that it has in `source`, or none.
pub fn copy_entry(entries: &mut Entries, source: &Entries, path: &Vec<u8>) {
    match source.get(path) {
        Some(entry) => entries.insert(path.clone(), entry.clone()),
        None => entries.remove(path),
    };
}

/// The blobs of one entry. A submodule's commit is in another repository.
pub fn blobs(entry: &[String]) -> impl Iterator<Item = &str> {
    entry.iter().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, mode, object, _] if mode != "160000" => Some(object),
        _ => None,
    })
}

/// Changes the entries of `index` from `now` to `wanted`, and returns the new file's bytes.
pub fn rewrite(
    git: &Scratch,
    index: Option<&[u8]>,
    now: &Entries,
    wanted: &Entries,
) -> io::Result<Vec<u8>> {
    let (mut removals, mut additions, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    for path in differing(now, wanted) {
        let add = |list: &mut Vec<u8>, line: &str| {
            list.extend([line.as_bytes(), b"\t", path, b"\0"].concat());
        };
        // Mode zero removes every stage.
        if let Some(object) = now.get(path).and_then(|entry| entry[0].split(' ').nth(2)) {
            add(&mut removals, &format!("0 {object}"));
        }
        for (flag, line) in wanted.get(path).into_iter().flatten().flat_map(|it| it.split_once(' '))
        {
            add(&mut additions, line);
            if flag.eq_ignore_ascii_case("s") {
                skipped.extend([path, &b"\0"[..]].concat());
            }
        }
    }
    // Git does not report a full disk, so first check that two indexes would fit.
    git.set_index(Some(&[index.unwrap_or_default(); 2].concat()))?;
    git.set_index(index)?;
    let update = ["update-index", "--no-split-index", "--force-write-index", "-z", "--index-info"];
    git.run(&update, &[removals, additions].concat())?;
    // Without this flag, a file outside a sparse checkout would show as deleted.
    git.run(&["update-index", "--skip-worktree", "-z", "--stdin"], &skipped)?;
    git.index()
}
