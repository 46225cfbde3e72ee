//! The part of the project that a box can change, and that checkpoints therefore cover.

use std::path::{Path, PathBuf};

use crate::workspace::{Access, View};

pub trait Scope: Send + Sync {
    /// The folders to walk. No root lies inside another.
    fn roots(&self) -> Vec<PathBuf>;
    fn access(&self, path: &Path, is_directory: bool) -> Access;
    /// A fast test for files in `directory`. `true` means visible, and `false` means unknown.
    fn surely_visible_in(&self, _directory: &Path) -> Box<dyn Fn(&Path) -> bool + '_> {
        Box::new(|_| false)
    }
}

impl Scope for View {
    fn roots(&self) -> Vec<PathBuf> {
        let mut roots = self.project_roots();
        roots.dedup_by(|inner, outer| inner.starts_with(outer));
        roots
    }

    fn access(&self, path: &Path, is_directory: bool) -> Access {
        self.decide(path, is_directory).map_or(Access::Hidden, |verdict| verdict.access)
    }

    fn surely_visible_in(&self, directory: &Path) -> Box<dyn Fn(&Path) -> bool + '_> {
        Box::new(self.ordinary_files_in(directory))
    }
}
