//! The description of a box that every back end starts from.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::error::{Context, Error, Result};
use crate::base::host::ResolvedPath;
use crate::base::host::files::open_without_links;
use crate::base::stops::Stop;
use crate::base::text;
use crate::guest::messages::{Covers, Identity, Setup};

#[derive(Debug, Default)]
pub struct Plan {
    /// By their path in the box, which sorts parents first.
    mounts: BTreeMap<PathBuf, Mount>,
    /// For a tree that the host has at another path than the box, as a fork's: that path.
    sources: BTreeMap<PathBuf, PathBuf>,
    pub variables: BTreeMap<OsString, OsString>,
    /// What the guest does once the mounts are there.
    pub setup: Setup,
    pub user: (u32, u32),
    /// The image that provides the system, if the host does not.
    pub image: Option<super::images::Image>,
    pub limits: crate::base::config::LimitsSection,
    /// The path rules, for a back end that can deny by name. Parents come first.
    pub by_name: Vec<crate::workspace::PathFilters>,
    /// Held for as long as the box lives.
    pub locks: Vec<std::fs::File>,
    /// What the guest needs to mount the filtered view.
    pub view_descriptors: Vec<std::os::fd::OwnedFd>,
    /// The program that mounts the filtered view on the host, if the guest may not mount it.
    pub fusermount: Option<PathBuf>,
    pub view_failure: crate::workspace::ViewFailure,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Mount {
    ReadOnly(PathBuf),
    Writable(PathBuf),
    /// One of the view's trees, at its real path.
    Tree {
        writable: bool,
    },
    /// Empty, writable, and gone with the box.
    Temporary,
    Directory,
    Link(PathBuf),
    File(Vec<u8>),
    /// Other contents for a file that another mount shows. Seatbelt cannot make it.
    Replacement(Vec<u8>),
    /// An executable file. Seatbelt cannot make it.
    Script(String),
}

impl Mount {
    fn shows_host(&self) -> bool {
        matches!(self, Self::ReadOnly(_) | Self::Writable(_) | Self::Tree { .. })
    }
}

impl Plan {
    pub fn add(&mut self, target: impl Into<PathBuf>, mount: Mount) {
        let present = self.mounts.entry(target.into()).or_insert(Mount::Directory);
        if *present == Mount::Directory || matches!(mount, Mount::Tree { .. }) {
            *present = mount;
        }
    }

    /// Like `add`, but takes the place of a mount that is already there.
    pub fn replace(&mut self, target: impl Into<PathBuf>, mount: Mount) {
        self.mounts.insert(target.into(), mount);
    }

    /// Puts a script that reports the stop in the place of a program that the box lacks.
    pub fn add_stop(&mut self, program: &Path, stop: &Stop) {
        let is_in_the_way = |(target, mount): (&Path, &Mount)| {
            target.starts_with(program)
                || program.starts_with(target)
                    && !matches!(mount, Mount::Directory | Mount::Temporary)
        };
        if !self.mounts().any(is_in_the_way) {
            self.add(program, Mount::Script(stop.as_script()));
        }
    }

    /// Shows a path of the host read-only at its real place.
    pub fn show(&mut self, path: &Path) {
        self.add(path, Mount::ReadOnly(path.to_owned()));
    }

    /// Adds the links and directories through which the trail leads, so that its path resolves in
    /// the box too. This does not mount the trail's end.
    pub fn add_trail(&mut self, resolved: &ResolvedPath) {
        for (link, target) in &resolved.links {
            self.add(link, Mount::Link(target.clone()));
        }
        for detour in &resolved.detours {
            self.add(detour, Mount::Directory);
        }
    }

    pub fn take_tree_from(&mut self, root: &Path, source: PathBuf) {
        self.sources.insert(root.to_owned(), source);
    }

    /// Where the host has the tree that the box gets at `root`.
    pub fn source_of<'a>(&'a self, root: &'a Path) -> &'a Path {
        self.sources.get(root).map_or(root, PathBuf::as_path)
    }

    /// Has the guest check that it got this very directory: another box may be swapping links in.
    pub fn verify(&mut self, path: &Path) -> Result<()> {
        let read = || std::fs::File::from(open_without_links(self.source_of(path))?).metadata();
        let metadata = read().with_context(|| format!("cannot open {}", text::path(path)))?;
        let (device, inode) = (metadata.dev(), metadata.ino());
        self.setup.identities.push(Identity { path: path.into(), device, inode });
        Ok(())
    }

    /// The guest mounts the filtered view at these roots, and the trees themselves stay outside.
    pub fn filter(&mut self, roots: impl Iterator<Item = PathBuf>) {
        let Setup { filtered, identities, .. } = &mut self.setup;
        filtered.extend(roots.map(OsString::from));
        identities
            .retain(|kept| !filtered.iter().any(|root| Path::new(&kept.path).starts_with(root)));
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.variables.insert(name.into(), value.as_ref().to_owned());
    }

    /// Whether the box has the host's own file at this path.
    pub fn shows(&self, path: &Path) -> bool {
        let mut above = path.ancestors().filter_map(|ancestor| self.mounts.get(ancestor));
        let nearest = above.find(|mount| {
            !matches!(mount, Mount::Directory | Mount::Link(_) | Mount::Replacement(_))
        });
        nearest.is_some_and(Mount::shows_host)
    }

    /// Whether the box gets a file of boxgate's making at this path.
    pub fn has_file(&self, path: &Path) -> bool {
        matches!(self.mounts.get(path), Some(Mount::File(_)))
            && path.parent().is_some_and(|parent| !self.shows(parent))
    }

    /// The mounts to make, parents first. Those that a parent's mount already shows are left out.
    pub fn mounts(&self) -> impl Iterator<Item = (&Path, &Mount)> {
        // The mounts above the present one. To look up each one's parents would take milliseconds.
        let mut above: Vec<(&Path, &Mount)> = Vec::new();
        let is_needed = move |&(target, mount): &(_, _)| {
            while above.pop_if(|(parent, _)| !Path::starts_with(target, parent)).is_some() {}
            let is_shown = above.last().is_some_and(|(_, parent)| parent.shows_host());
            if !matches!(mount, &Mount::Directory | Mount::Link(_)) {
                above.push((target, mount));
            }
            match mount {
                Mount::Tree { .. } => true,
                Mount::Replacement(_) => !self.is_in_tree(target),
                Mount::Temporary if !self.is_in_tree(target) => true,
                // A cache may lie in a toolchain, as pnpm's store does.
                Mount::Writable(_) if self.setup.caches.iter().any(|it| it.path == target) => true,
                _ => target.parent().is_some() && !is_shown,
            }
        };
        self.mounts.iter().map(|(target, mount)| (target.as_path(), mount)).filter(is_needed)
    }

    /// The host's paths that the box has read-only, besides its trees.
    pub fn shown(&self) -> Vec<PathBuf> {
        self.mounts
            .iter()
            .filter(|(target, mount)| matches!(mount, Mount::ReadOnly(source) if source == *target))
            .map(|(target, _)| target.clone())
            .collect()
    }

    pub fn is_in_tree(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|ancestor| matches!(self.mounts.get(ancestor), Some(Mount::Tree { .. })))
    }
}

/// Refuses a tree with a protected link, which only the guest can pin. `place` is for the message.
pub(super) fn refuse_pinned_links(tree: &Covers, place: &str) -> Result<()> {
    let Some(link) = tree.pinned_links.first() else { return Ok(()) };
    let link = text::path(&Path::new(&tree.root).join(link));
    let what = format!("{link} is a protected link, and {place} no mount can keep it in place");
    Err(Error::new(what).fix(
        "replace the link with a real file or folder; for git's hooks, set core.hooksPath instead",
    ))
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    #[test]
    fn a_mount_is_left_out_exactly_if_its_parent_is_shown(
        added in proptest::collection::vec(("(/(a|a-|a\\.b|b)){1,4}/?", 0..4usize), 0..16),
    ) {
        let kinds =
            [Mount::ReadOnly("/s".into()), Mount::Directory, Mount::Link("t".into()), Mount::File(Vec::new())];
        let mut plan = Plan::default();
        added.into_iter().for_each(|(path, kind)| plan.add(path, kinds[kind].clone()));
        let needed = plan.mounts.keys().filter(|path| !plan.shows(path.parent().unwrap()));
        proptest::prop_assert!(plan.mounts().map(|(path, _)| path).eq(needed));
    }
}
