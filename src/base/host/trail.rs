//! Resolves a path as the kernel does, and keeps what it passed on the way.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// A box names paths, and the work for one grows with the square of its depth.
const MAX_COMPONENTS: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Trail {
    /// Each symbolic link, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Directories that the path left by `..`.
    pub detours: Vec<PathBuf>,
    /// Free of links and `..`. It need not exist.
    pub end: PathBuf,
}

impl Trail {
    /// `None` for a loop of links, or a path of absurd length.
    pub fn of(absolute: &Path) -> Option<Self> {
        let mut trail = Self { end: "/".into(), ..Self::default() };
        trail.walk(absolute).map(|()| trail)
    }

    fn walk(&mut self, path: &Path) -> Option<()> {
        let is_absurd = |path: &Path| {
            path.as_os_str().len() >= libc::PATH_MAX as usize
                || path.components().count() > MAX_COMPONENTS
        };
        if is_absurd(path) || is_absurd(&self.end) {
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
                        self.walk(&target)?;
                    }
                }
            }
        }
        Some(())
    }
}
