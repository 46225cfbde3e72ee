//! Git's file formats. Git's files are recorded like any other, but one file can hold changes by
//! both the box and the user, and undo must separate them.

pub mod index;
pub mod reflog;
pub mod refs;
mod scratch;

use std::path::Path;

pub use scratch::Scratch;

use super::record::Record;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum GitFile<'a> {
    /// Git never changes such a file, and anything may refer to it, so undo never removes one.
    Object,
    /// `HEAD`, or a loose ref.
    Ref(&'a Path),
    PackedRefs,
    /// Holds the name of the reflog's ref.
    Reflog(&'a Path),
    Index,
    Other(&'a Path),
}

impl Record {
    /// The innermost git directory that holds `path`, and the file's role in it.
    pub fn git_file<'a>(&self, path: &'a Path) -> Option<(&'a Path, GitFile<'a>)> {
        let directory = path.ancestors().skip(1).find(|it| self.git_directories.contains(*it))?;
        let inner = path.strip_prefix(directory).ok()?;
        let parts: Vec<_> = inner.iter().map(|part| part.to_str().unwrap_or_default()).collect();
        let file = match parts[..] {
            [.., name] if name.ends_with(".lock") => GitFile::Other(inner),
            ["objects", "pack", name] if name.starts_with("pack-") => GitFile::Object,
            ["objects", folder, name] if folder.len() == 2 && is_hex(folder) && is_hex(name) => {
                GitFile::Object
            }
            ["lfs", "objects", _, _, _] => GitFile::Object,
            [name] if name.starts_with("sharedindex.") => GitFile::Object,
            ["HEAD"] | ["refs", _, ..] => GitFile::Ref(inner),
            ["packed-refs"] => GitFile::PackedRefs,
            ["logs", _, ..] => GitFile::Reflog(inner.strip_prefix("logs").ok()?),
            ["index"] => GitFile::Index,
            _ => GitFile::Other(inner),
        };
        Some((directory, file))
    }

    pub fn is_git_object(&self, path: &Path) -> bool {
        matches!(self.git_file(path), Some((_, GitFile::Object)))
    }

    /// Whether undo may have to merge this file, which needs a copy of the box's version as well.
    pub fn is_mergeable(&self, path: &Path) -> bool {
        matches!(self.git_file(path), Some((_, GitFile::Index | GitFile::Reflog(_))))
    }
}

/// Whether `text` is an object id. All zeros means "no object", and does not count.
pub fn is_object_name(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && is_hex(text) && text.bytes().any(|byte| byte != b'0')
}

fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
