//! Resolves a path as the kernel does, and records the links and `..` on the way.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// A box can choose the path, and the work grows with the square of its depth.
const MAX_COMPONENTS: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResolvedPath {
    /// Each symbolic link, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Directories that the path left by `..`.
    pub detours: Vec<PathBuf>,
    /// Where the path leads, free of links and `..`. It need not exist.
    pub end: PathBuf,
}

impl ResolvedPath {
    /// `None` for a loop of links, or a path that is too long.
    pub fn of(absolute: &Path) -> Option<Self> {
        let mut resolved = Self { end: "/".into(), ..Self::default() };
        resolved.follow(absolute).map(|()| resolved)
    }

    fn follow(&mut self, path: &Path) -> Option<()> {
        let is_too_long = |path: &Path| {
            path.as_os_str().len() >= libc::PATH_MAX as usize
                || path.components().count() > MAX_COMPONENTS
        };
        if is_too_long(path) || is_too_long(&self.end) {
            return None;
        }
        for component in path.components() {
            match component {
                Component::RootDir => self.end = "/".into(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::ParentDir => {
                    self.detours.push(self.end.clone());
                    self.end.pop();
                }
                Component::Normal(name) => {
                    self.end.push(name);
                    if let Ok(target) = fs::read_link(&self.end) {
                        if self.links.len() == MAX_LINKS {
                            return None;
                        }
                        self.links.push((self.end.clone(), target.clone()));
                        self.end.pop();
                        self.follow(&target)?;
                    }
                }
            }
        }
        Some(())
    }
}
