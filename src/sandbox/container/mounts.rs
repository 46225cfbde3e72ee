//! Translates a plan into the mounts that an engine can make: binds and tmpfs. Generated files are
//! staged on the host, and bound from there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Pinning;
use super::system::belongs_to_image;
use crate::base::box_layout::BOX_HOME;
use crate::base::error::{Context, Result};
use crate::base::text;
use crate::guest::container_messages::{HIDDEN_PINS, StartRequest};
use crate::guest::messages::{Cover, Covers, Decoy};
use crate::sandbox::plan::refuse_pinned_links;
use crate::sandbox::{GUEST, Mount, Plan};

#[derive(Debug, Clone, PartialEq)]
pub struct Bind {
    pub source: PathBuf,
    pub writable: bool,
}

#[derive(Debug, Default)]
pub struct Mounts {
    /// By their path in the box.
    pub binds: BTreeMap<PathBuf, Bind>,
    pub temporary: BTreeSet<PathBuf>,
    pub request: StartRequest,
}

struct MountsBuilder<'a> {
    mounts: Mounts,
    folder: &'a Path,
    staged: usize,
    files: HashMap<Decoy, PathBuf>,
}

/// `folder` is the box's own, and must last as long as the box.
pub(super) fn of(plan: &mut Plan, guest: &[u8], pinning: Pinning, folder: &Path) -> Result<Mounts> {
    let mut builder =
        MountsBuilder { mounts: Mounts::default(), folder, staged: 0, files: HashMap::new() };
    builder.bind_new_file(GUEST.as_ref(), guest, true)?;

    let mut path_only = Vec::new();
    for (target, mount) in plan.mounts() {
        match mount {
            Mount::ReadOnly(source) => builder.bind(target, source.clone(), false),
            Mount::Writable(source) => builder.bind(target, source.clone(), true),
            Mount::Tree { .. } if !plan.setup.filtered.is_empty() => {}
            Mount::Tree { writable } => {
                builder.checked_bind(target, plan.source_of(target).to_owned(), *writable)
            }
            Mount::Temporary => _ = builder.mounts.temporary.insert(target.to_owned()),
            Mount::File(contents) | Mount::Replacement(contents) => {
                builder.bind_new_file(target, contents, false)?
            }
            Mount::Script(text) => builder.bind_new_file(target, text.as_bytes(), true)?,
            Mount::Directory | Mount::Link(_) => path_only.push((target.to_owned(), mount.clone())),
        }
    }
    // The view is later mounted on these empty folders. The real trees never enter the container.
    for root in &plan.setup.filtered {
        let empty = builder.stage(|path| fs::create_dir(path))?;
        builder.bind(root.as_ref(), empty, false);
        builder.mounts.request.mounts.push((root.clone(), true));
    }
    for (target, mount) in path_only.into_iter().filter(|(target, _)| !belongs_to_image(target)) {
        match mount {
            Mount::Link(to) => builder.mounts.link(&target, &to, &mut plan.setup.links),
            _ if builder.mounts.beneath(&target).next().is_some() => {}
            _ => _ = builder.mounts.temporary.insert(target),
        }
    }
    for (number, tree) in std::mem::take(&mut plan.setup.trees).iter().enumerate() {
        builder.cover(tree, plan)?;
        builder.pin(tree, pinning, &Path::new(HIDDEN_PINS).join(number.to_string()), plan)?;
    }
    builder.mounts.request.home = BOX_HOME.into();
    builder.mounts.request.setup = plan.setup.clone();
    Ok(builder.mounts)
}

impl Mounts {
    /// Plans a link. The guest makes it, and needs a tmpfs on its parent because the image is
    /// read-only. Where that tmpfs would hide the image's files, the link becomes a tmpfs folder of
    /// links instead.
    fn link(&mut self, link: &Path, to: &Path, links: &mut Vec<(OsString, OsString)>) {
        let Some(parent) = link.parent() else { return };
        if !["/", "/run", "/var", "/opt", "/home"].iter().any(|shared| parent == Path::new(shared))
        {
            self.temporary.insert(parent.to_owned());
            return links.push((link.into(), to.into()));
        }
        let Ok(real) = fs::canonicalize(link) else { return };
        let names: BTreeSet<_> =
            self.beneath(&real).filter_map(|rest| rest.iter().next()).map(OsString::from).collect();
        for name in names {
            self.temporary.insert(link.to_owned());
            links.push((link.join(&name).into(), real.join(&name).into()));
        }
    }

    /// The paths of the binds at or below `folder`, relative to it.
    fn beneath(&self, folder: &Path) -> impl Iterator<Item = &Path> {
        self.binds.keys().filter_map(move |target| target.strip_prefix(folder).ok())
    }

    fn is_writable(&self, path: &Path) -> bool {
        path.ancestors().find_map(|above| self.binds.get(above)).is_some_and(|bind| bind.writable)
    }
}

impl MountsBuilder<'_> {
    fn bind_new_file(&mut self, target: &Path, contents: &[u8], executable: bool) -> Result<()> {
        let file = Decoy::File { contents: contents.into(), executable };
        let source = self.stage(|path| file.create(path))?;
        self.bind(target, source, false);
        Ok(())
    }

    fn bind(&mut self, target: &Path, source: PathBuf, writable: bool) {
        self.mounts.binds.insert(target.to_owned(), Bind { source, writable });
    }

    fn checked_bind(&mut self, target: &Path, source: PathBuf, writable: bool) {
        self.bind(target, source, writable);
        self.mounts.request.mounts.push((target.into(), writable));
    }

    /// An engine follows links, so the guest checks afterwards what was bound.
    fn bind_onto_itself(&mut self, path: &Path, writable: bool, plan: &mut Plan) -> Result<()> {
        self.checked_bind(path, path.to_owned(), writable);
        plan.verify(path)
    }

    fn cover(&mut self, tree: &Covers, plan: &mut Plan) -> Result<()> {
        for (path, cover) in &tree.covers {
            let path = Path::new(&tree.root).join(path);
            // If the path is gone by now, the engine would create it in the project to mount on.
            if path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                continue;
            }
            let source = match cover {
                Cover::ReadOnly | Cover::Writable => {
                    self.bind_onto_itself(&path, *cover == Cover::Writable, plan)?;
                    continue;
                }
                Cover::File(decoy) => self.file(decoy)?,
                Cover::Directory(entries) | Cover::Scratch(entries) => self.stage(|folder| {
                    fs::create_dir(folder)?;
                    entries.iter().try_for_each(|(name, decoy)| decoy.create(&folder.join(name)))
                })?,
            };
            self.checked_bind(&path, source, matches!(cover, Cover::Scratch(_)));
        }
        Ok(())
    }

    /// The kernel refuses to rename a directory that is a mount point anywhere in the container.
    fn pin(
        &mut self,
        tree: &Covers,
        pinning: Pinning,
        second_mount: &Path,
        plan: &mut Plan,
    ) -> Result<()> {
        let root = Path::new(&tree.root);
        refuse_pinned_links(tree, "in a container")?;
        for directory in tree.pinned_directories.iter().rev() {
            let path = root.join(directory);
            let holds_cover = || {
                let next = self.mounts.binds.range(path.clone()..).next();
                next.is_some_and(|(next, _)| next.starts_with(&path) && *next != path)
            };
            if !holds_cover() || !self.mounts.is_writable(&path) {
                continue;
            }
            self.mounts.request.pins.push(path.clone().into());
            match pinning {
                Pinning::InPlace => self.bind_onto_itself(&path, true, plan)?,
                Pinning::Hidden => {
                    self.bind(second_mount, root.to_owned(), false);
                    self.bind(&second_mount.join(directory), path, false);
                }
            }
        }
        Ok(())
    }

    fn file(&mut self, decoy: &Decoy) -> Result<PathBuf> {
        if !self.files.contains_key(decoy) {
            let staged = self.stage(|path| decoy.create(path))?;
            self.files.insert(decoy.clone(), staged);
        }
        Ok(self.files[decoy].clone())
    }

    fn stage(&mut self, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<PathBuf> {
        self.staged += 1;
        let path = self.folder.join(self.staged.to_string());
        make(&path).with_context(|| format!("cannot write {}", text::path(&path)))?;
        Ok(path)
    }
}
