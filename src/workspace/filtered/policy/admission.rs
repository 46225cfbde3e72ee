//! What the box may make, change and remove.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::{Entry, Policy, Scope};
use crate::base::text;
use crate::workspace::filtered::disk::Identity;
use crate::workspace::filtered::outcome::Outcome;
use crate::workspace::git::unfinished::is_rebase_state;
use crate::workspace::rules::{Fact, Lineage};
use crate::workspace::{Access, link_escapes};

/// A valid pointer of git's is one short line.
const MAX_POINTER_BYTES: usize = 8192;

/// What the box wants to create.
#[derive(Clone, Copy, PartialEq)]
pub enum New<'a> {
    File,
    Directory,
    Link(&'a Path),
    /// A socket or a FIFO.
    Special,
}

impl<'a> New<'a> {
    /// `target` counts only for a link.
    pub fn of(kind: FileType, target: &'a Path) -> Self {
        match kind {
            FileType::RegularFile => Self::File,
            FileType::Directory => Self::Directory,
            FileType::Symlink => Self::Link(target),
            _ => Self::Special,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Admitted {
    Plainly,
    /// Under a hidden or protected name, so the view must remember that the box made it.
    AsOwn,
    /// The host does not get it until the user agrees.
    Held,
}

impl Policy {
    /// Whether the box may create this name. `is_tracked` says whether git tracks anything in
    /// `scope`.
    pub fn admit(
        &self,
        scope: &Scope,
        name: &OsStr,
        new: New,
        is_tracked: impl FnOnce() -> Outcome<bool>,
    ) -> Outcome<Admitted> {
        let path = scope.path.join(name);
        let (tree, mut lineage) = self.lineage_in(scope, &path, new == New::Directory);
        let was_removed = self.held.contains(&path);
        // A checkout may add files to a hidden directory that git tracks.
        let is_closed = scope.is_closed && !was_removed && !is_tracked()?;
        let (is_held, is_in_held) =
            (self.holds_path(tree, &path, &lineage), self.held.has_version(&scope.path));
        if !self.trees[tree].writable || is_closed || is_in_held && !is_held {
            return Err(Errno::ROFS.into());
        }
        match (new, lineage.access()) {
            _ if !is_held => {}
            (New::Directory, _) if was_removed || is_in_held => return Ok(Admitted::Held),
            (New::Directory, Access::Visible | Access::ReadOnly) => return Ok(Admitted::Plainly),
            (New::File, _) | (New::Link(_), Access::ReadOnly) => return Ok(Admitted::Held),
            (New::Link(_), Access::Visible) => {}
            // A link with a hidden name would hide its target.
            _ => return Err(Errno::ROFS.into()),
        }
        if let New::Link(target) = new {
            // A link can stand for a directory too, and would redirect the user's saves below it.
            let as_directory = self.lineage_in(scope, &path, true).1;
            lineage = std::cmp::max_by_key(lineage, as_directory, Lineage::access);
            let is_above = |(known, fact): (&PathBuf, &Fact)| {
                matches!(fact, Fact::ReadOnly(_) | Fact::Secret(_)) && known.starts_with(&path)
            };
            if lineage.access() != Access::Visible
                || self.trees[tree].survey.rules.facts.iter().any(is_above)
            {
                return Err(Errno::ROFS.into());
            }
            if link_escapes::is_link_escape((&self.trees, tree), &scope.lineage, &path, target) {
                let why = "what is saved through it would escape the rules for its path";
                _ = self.notices.send(format!("the link {} was refused: {why}", text::path(&path)));
                return Err(Errno::ROFS.into());
            }
        }
        match lineage.access() {
            Access::Visible if is_held => Ok(Admitted::Held),
            Access::Visible => Ok(Admitted::Plainly),
            Access::Hidden if !lineage.is_protected() => Ok(Admitted::AsOwn),
            Access::ReadOnly if self.is_git_scaffolding(scope, name, new) => Ok(Admitted::AsOwn),
            Access::Hidden | Access::ReadOnly => Err(Errno::ROFS.into()),
        }
    }

    /// Whether `git init`, `submodule` or `worktree` makes this protected name.
    /// `admit_pointer` guards the pointers.
    fn is_git_scaffolding(&self, scope: &Scope, name: &OsStr, new: New) -> bool {
        let is_in_git_directory =
            scope.lineage.is_git_directory && scope.lineage.access() == Access::Visible;
        let is_own_hooks = || {
            scope.path.ends_with("hooks")
                && self.stat_path(&scope.path).is_some_and(|hooks| self.own.contains(&hooks))
        };
        match (new, name.as_bytes()) {
            (New::Directory, b"hooks" | b"branches") => is_in_git_directory,
            (New::File, b".git") => scope.lineage.access() == Access::Visible,
            (New::File, b"commondir" | b"gitdir") => {
                is_in_git_directory && is_worktree_git_directory(&scope.path)
            }
            (New::File, name) => name.ends_with(b".sample") && is_own_hooks(),
            _ => false,
        }
    }

    /// Applies a write to the copy in memory of a file of the box's own, and leaves the copy with
    /// `length` bytes. `pointer` is the file's path, if the file is one of git's pointers.
    pub fn edit_own(
        &mut self,
        file: Identity,
        pointer: Option<&Path>,
        length: usize,
        offset: usize,
        data: &[u8],
    ) -> Outcome<()> {
        if let Some((path, contents)) = pointer.zip(self.own.contents(file)) {
            let mut edited = contents.to_vec();
            edited.resize(length.min(MAX_POINTER_BYTES), 0);
            let written = edited.get_mut(offset..offset.saturating_add(data.len()));
            written.ok_or(Errno::FBIG)?.copy_from_slice(data);
            self.admit_pointer(path, &edited)?;
        }
        Ok(self.own.edit(file, length, offset, data)?)
    }

    /// A file that tells git where its config is may only name a place that this view guards.
    fn admit_pointer(&self, path: &Path, contents: &[u8]) -> Outcome<()> {
        let text = contents.strip_suffix(b"\n").unwrap_or(contents);
        let is_harmless = match path.file_name().map(OsStr::as_bytes) {
            _ if text.is_empty() => true,
            Some(b"commondir") => text == b"../..",
            Some(b".git") => text.strip_prefix(b"gitdir: ").is_some_and(|target| {
                let work_tree = path.parent().unwrap_or(path);
                self.is_guarded_target(work_tree, OsStr::from_bytes(target).as_ref())
            }),
            _ => true,
        };
        if is_harmless { Ok(()) } else { Err(Errno::ROFS.into()) }
    }

    /// Whether `target` is in the storage of a repository above the work tree, where the box can
    /// make no link and swap no parent.
    fn is_guarded_target(&self, work_tree: &Path, target: &Path) -> bool {
        let Some(target) = descend(work_tree, target) else { return false };
        let storage = work_tree.ancestors().skip(1).map(|above| above.join(".git"));
        let outside = self.trees.iter().filter(|tree| tree.survey.rules.is_git_storage);
        let is_inside = storage.chain(outside.map(|tree| tree.root().to_owned())).any(|storage| {
            ["modules", "worktrees"].iter().any(|part| target.starts_with(storage.join(part)))
        });
        // Git writes the pointer before it makes the target.
        let opened = self.open_path(&target, OFlags::PATH | OFlags::DIRECTORY);
        is_inside && matches!(opened, Ok(_) | Err(Errno::NOENT))
    }

    /// Whether the box may change the entry's metadata or name. `may_write` decides on its
    /// contents.
    pub fn may_change(&self, entry: &Entry) -> Outcome<()> {
        match entry.access() {
            _ if !self.trees[entry.tree].writable => Err(Errno::ROFS.into()),
            _ if entry.is_own || entry.is_held => Ok(()),
            _ if self.held.is_new_directory(&entry.path) => Ok(()),
            Access::Visible => Ok(()),
            Access::Hidden if self.is_open_directory(&entry.path) => Ok(()),
            _ => Err(Errno::ROFS.into()),
        }
    }

    pub fn may_write(&self, entry: &Entry) -> Outcome<()> {
        // Even a git config that the box made changes only by a draft, which is checked as a whole.
        if entry.is_own && self.own.contents(entry.stat.identity).is_none() {
            return Err(Errno::ROFS.into());
        }
        self.may_change(entry)
    }

    pub fn may_remove(&self, scope: &Scope, entry: &Entry) -> Outcome<()> {
        let is_writable = self.trees[entry.tree].writable && !scope.is_closed;
        // The link's target stays hidden, because the store remembers it.
        let is_hidden_link =
            entry.stat.is_link() && entry.is_hidden() && !entry.lineage.is_protected();
        // The kernel removes only an empty folder.
        let is_folder = entry.stat.is_directory()
            && (self.holds(entry)
                || entry.lineage.is_only_named() && !entry.lineage.is_protected());
        if entry.tree != scope.tree {
            Err(Errno::BUSY.into())
        } else if is_writable && is_hidden_link || self.trees[entry.tree].writable && is_folder {
            Ok(())
        } else {
            self.may_change(entry)
        }
    }

    /// Whether a change to a file at this path is held for the user's review.
    pub fn holds_path(&self, tree: usize, path: &Path, lineage: &Lineage) -> bool {
        let is_in_held = || path.parent().is_some_and(|parent| self.held.has_version(parent));
        self.trees[tree].writable
            && self.fork(tree).is_none()
            && !lineage.is_secret()
            && (self.held.contains(path)
                || is_rebase_state(path)
                || (lineage.is_protected() || is_in_held())
                    && self.trees[tree].is_reviewable(path, lineage))
    }

    /// Whether a change to this file would be held. The box must be free to read all of the file.
    pub fn holds(&self, entry: &Entry) -> bool {
        !entry.is_hidden()
            && !entry.is_own
            && !self.is_git_config(entry)
            && self.holds_path(entry.tree, &entry.path, &entry.lineage)
    }
}

pub fn is_repository(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

pub fn is_worktree_git_directory(directory: &Path) -> bool {
    directory.parent().is_some_and(|parent| parent.ends_with("worktrees"))
}

/// Where `path` leads from `base`, if it has `..` only at its start, before any link could come.
pub fn descend(base: &Path, path: &Path) -> Option<PathBuf> {
    let (mut end, mut has_descended) = (base.to_owned(), false);
    if path.as_os_str().as_bytes().iter().any(u8::is_ascii_control) {
        return None;
    }
    for component in path.components() {
        match component {
            Component::ParentDir if has_descended => return None,
            Component::ParentDir => _ = end.pop(),
            other => {
                end.push(other);
                has_descended = true;
            }
        }
    }
    Some(end)
}
