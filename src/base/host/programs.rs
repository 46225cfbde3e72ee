//! Finds programs where no box could have put them.

use std::path::{Path, PathBuf};

use super::ResolvedPath;

/// Searched after PATH, because an editor started from the desktop passes on a very short one.
const SYSTEM_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// The directories that some box can write, or once could.
#[derive(Debug, Clone, Default)]
pub struct BoxWritableDirs(pub Vec<PathBuf>);

impl BoxWritableDirs {
    pub fn holds(&self, path: &Path) -> bool {
        self.0.iter().any(|root| path.starts_with(root))
    }

    pub fn touches(&self, resolved: &ResolvedPath) -> bool {
        self.holds(&resolved.end) || resolved.links.iter().any(|(link, _)| self.holds(link))
    }

    /// Finds a link escape: a link in a box's writable directory that leads out of it.
    pub fn link_escape<'a>(&self, resolved: &'a ResolvedPath) -> Option<&'a Path> {
        let leaves = |link: &&Path| {
            self.0.iter().any(|root| link.starts_with(root) && !resolved.end.starts_with(root))
        };
        resolved.links.iter().map(|(link, _)| link.as_path()).find(leaves)
    }
}

#[derive(Debug, Clone)]
pub struct Programs {
    /// The absolute entries of the user's PATH, then the system's.
    pub path: Vec<PathBuf>,
    pub box_writable: BoxWritableDirs,
}

impl Programs {
    pub fn new(box_writable: BoxWritableDirs) -> Self {
        let own = std::env::var_os("PATH").unwrap_or_default();
        let mut path = Vec::new();
        for entry in std::env::split_paths(&own).chain(SYSTEM_PATH.map(PathBuf::from)) {
            if entry.is_absolute() && !path.contains(&entry) {
                path.push(entry);
            }
        }
        Self { path, box_writable }
    }

    pub fn is_trusted(&self, path: &Path) -> bool {
        // No project's `node_modules/.bin` is trusted. direnv puts it on PATH, and that project may
        // have run in a box that our store has no record of.
        let is_package_bin =
            path.ancestors().any(|ancestor| ancestor.ends_with("node_modules/.bin"));
        !is_package_bin
            && ResolvedPath::of(path).is_some_and(|resolved| !self.box_writable.touches(&resolved))
    }

    /// A program that is safe to run on the host.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        self.all(name).find(|program| self.is_trusted(program))
    }

    /// Every program of that name, in PATH's order, trusted or not.
    pub fn all<'a>(&self, name: &'a str) -> impl Iterator<Item = PathBuf> + 'a {
        let path = std::env::join_paths(&self.path).ok();
        which::which_in_global(name, path).into_iter().flatten()
    }

    pub fn searched(&self) -> String {
        let entries: Vec<_> =
            self.path.iter().map(|entry| crate::base::text::path(entry)).collect();
        entries.join(":")
    }
}
