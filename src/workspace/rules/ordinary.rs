//! A fast test for the files that no rule touches, which are nearly all of a tree.

use std::path::Path;
use std::sync::LazyLock;

use super::patterns::Matched;
use super::protected::{PROTECTED, PROTECTED_PATHS};
use super::{Access, Lineage, Rules};
use crate::secrets::names::{BACKUP_ENDS, HIDDEN, PUBLIC};
use crate::workspace::survey::token_files;

const NAME_LISTS: [&str; 3] = [PUBLIC, HIDDEN, PROTECTED];

impl Rules {
    /// If true, `step` would find this file visible. It is true of nearly all visible files, and
    /// takes a fraction of the time.
    pub fn is_ordinary(&self, parent: &Lineage, file: &Path) -> bool {
        let path = file.as_os_str().as_encoded_bytes();
        let name = &path[memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)..];
        let settings =
            self.settings.iter().flat_map(|it| [&it.hide, &it.reveal, &it.protect, &it.unprotect]);
        let mut own = parent.ignore_files.iter().map(|patterns| &**patterns).chain(settings);
        // `is_ordinary_name` also rules out every backup's name.
        !parent.is_git_directory
            && parent.access() == Access::Visible
            && name != b".git"
            && is_ordinary_name(name)
            && !token_files::has_known_name(name)
            && !self.facts.contains_key(file)
            && own.all(|it| {
                !it.may_match_file(name) || matches!(it.matched(file, false), Matched::No)
            })
    }
}

/// If true, no built-in pattern matches this name. It allocates nothing, and runs no matcher.
pub(super) fn is_ordinary_name(name: &[u8]) -> bool {
    // Each pattern is split at its stars, and indexed by the last byte that a match can have.
    static PATTERNS: LazyLock<Vec<Vec<Vec<&str>>>> = LazyLock::new(|| {
        let last_names = PROTECTED_PATHS.split_whitespace().filter_map(|it| it.rsplit('/').next());
        let names = NAME_LISTS.iter().flat_map(|list| list.split_whitespace()).chain(last_names);
        let backups = BACKUP_ENDS.into_iter().chain(["#"]).map(|end| vec!["", end]);
        let all: Vec<Vec<_>> = names.map(|it| it.split('*').collect()).chain(backups).collect();
        let last_of = |parts: &[&str]| parts.last()?.bytes().last();
        let ending_in = |byte| {
            all.iter().filter(|it| last_of(it).is_none_or(|last| last == byte)).cloned().collect()
        };
        (0..128).map(ending_in).collect()
    });
    let same = |(ours, theirs): (&u8, u8)| ours.to_ascii_lowercase() == theirs;
    let may_match = |parts: &Vec<&str>| {
        let (start, end) = (parts[0], parts[parts.len() - 1]);
        let holds = |part: &&str| {
            name.windows(part.len().max(1)).any(|it| it.iter().zip(part.bytes()).all(same))
        };
        name.iter().zip(start.bytes()).all(same)
            && name.iter().rev().zip(end.bytes().rev()).all(same)
            && parts.iter().all(holds)
    };
    let candidates = name.last().and_then(|it| PATTERNS.get(usize::from(it.to_ascii_lowercase())));
    name.is_ascii() && candidates.is_some_and(|candidates| !candidates.iter().any(may_match))
}

#[cfg(test)]
#[test]
fn no_name_that_a_default_matches_is_ordinary() {
    for pattern in NAME_LISTS.iter().flat_map(|list| list.split_whitespace()) {
        for name in [pattern.replace('*', ""), pattern.replace('*', "x").to_uppercase()] {
            assert!(!is_ordinary_name(name.as_bytes()), "{name}");
        }
    }
    for name in ["main.rs", "package.json", "a.test.js"] {
        assert!(is_ordinary_name(name.as_bytes()), "{name}");
    }
}
