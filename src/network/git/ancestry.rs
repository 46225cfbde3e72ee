//! Tells a plain push from a forced one. Git's protocol does not, and a box can make git lie about
//! history, so the host itself hashes each commit.

use std::collections::HashMap;

use crate::base::host::git::object_name;

/// Whether `batch`, the output of `git cat-file --batch`, proves that `commit` descends from
/// `ancestor`.
pub fn descends(commit: &str, ancestor: &str, mut batch: &[u8]) -> bool {
    let mut parents = HashMap::new();
    while let Some((content, rest)) = next_object(batch) {
        // Git counts only the lines right after the `tree` line as parents.
        let lines = content.split(|byte| *byte == b'\n').skip(1);
        let own = lines.map_while(|line| str::from_utf8(line.strip_prefix(b"parent ")?).ok());
        parents.insert(object_name("commit", commit, content), own.collect::<Vec<_>>());
        batch = rest;
    }
    let mut open = vec![commit];
    while let Some(name) = open.pop() {
        if name == ancestor {
            return true;
        }
        open.extend(parents.remove(name).unwrap_or_default());
    }
    false
}

fn next_object(batch: &[u8]) -> Option<(&[u8], &[u8])> {
    let (header, rest) = batch.split_at(memchr::memchr(b'\n', batch)?);
    let size = str::from_utf8(header).ok()?.rsplit(' ').next()?.parse().ok()?;
    let (content, rest) = rest[1..].split_at_checked(size)?;
    Some((content, rest.get(1..)?))
}
