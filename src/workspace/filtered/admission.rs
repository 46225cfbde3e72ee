//! What the box may make, change and remove.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::disk::{self, Stat};
use super::judging::{Entry, Place};
use super::state::{Outcome, State};
use crate::base::text;
use crate::workspace::rules::{Fact, Lineage};
use crate::workspace::{Access, link_escapes};

#[derive(Clone, Copy, PartialEq)]
pub enum New<'a> {
    File,
    Directory,
    Link(&'a Path),
    /// A socket or a FIFO.
    Special,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Admitted {
    Plainly,
    /// Under a hidden or protected name, so the view must remember that the box made it.
    AsOwn,
    /// The host does not get it until the user agrees.
    Held,
}

impl State {
    pub fn admit(&mut self, place: &Place, name: &OsStr, new: New) -> Outcome<Admitted> {
        let path = place.path.join(name);
        let (tree, mut lineage) = self.lineage_in(place, &path, new == New::Directory);
        let was_removed = self.held.changes.contains_key(&path);
        // A checkout may add files to a hidden directory that git tracks.
        let is_closed = place.is_closed && !was_removed && !self.holds_tracked(&place.path);
        let (is_held, is_in_held) =
            (self.holds_path(tree, &path, &lineage), self.held.has_version(&place.path));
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
            // A link stands for a directory just as well, and would lead the user's saves astray.
            let as_directory = self.lineage_in(place, &path, true).1;
            lineage = std::cmp::max_by_key(lineage, as_directory, Lineage::access);
            let is_above = |(known, fact): (&PathBuf, &Fact)| {
                matches!(fact, Fact::ReadOnly(_) | Fact::Secret(_)) && known.starts_with(&path)
            };
            if lineage.access() != Access::Visible
                || self.trees[tree].survey.rules.facts.iter().any(is_above)
            {
                return Err(Errno::ROFS.into());
            }
            if link_escapes::leads_astray((&self.trees, tree), &place.lineage, &path, target) {
                let why = "what is saved through it would escape the rules for its path";
                self.tell(format!("the link {} was refused: {why}", text::path(&path)));
                return Err(Errno::ROFS.into());
            }
        }
        match lineage.access() {
            Access::Visible if is_held => Ok(Admitted::Held),
            Access::Visible => Ok(Admitted::Plainly),
            Access::Hidden if !lineage.is_protected() => Ok(Admitted::AsOwn),
            Access::ReadOnly if self.is_gits_furniture(place, name, new) => Ok(Admitted::AsOwn),
            Access::Hidden | Access::ReadOnly => Err(Errno::ROFS.into()),
        }
    }

    /// What `git init`, `submodule` and `worktree` make. `admit_contents` guards the pointers.
    fn is_gits_furniture(&self, place: &Place, name: &OsStr, new: New) -> bool {
        let is_in_git_directory =
            place.lineage.is_git_directory && place.lineage.access() == Access::Visible;
        let is_own_hooks = || {
            place.path.ends_with("hooks")
                && self.stat_path(&place.path).is_some_and(|hooks| self.made.holds(&hooks))
        };
        match (new, name.as_bytes()) {
            (New::Directory, b"hooks" | b"branches") => is_in_git_directory,
            (New::File, b".git") => place.lineage.access() == Access::Visible,
            (New::File, b"commondir" | b"gitdir") => {
                is_in_git_directory && is_worktrees_own(&place.path)
            }
            (New::File, name) => name.ends_with(b".sample") && is_own_hooks(),
            _ => false,
        }
    }

    /// A file that tells git where its config is may only name a place that this view guards.
    pub fn admit_contents(&self, path: &Path, contents: &[u8]) -> Outcome<()> {
        let text = contents.strip_suffix(b"\n").unwrap_or(contents);
        let is_harmless = match path.file_name().map(OsStr::as_bytes) {
            _ if text.is_empty() => true,
            Some(b"commondir") => text == b"../..",
            Some(b".git") => text.strip_prefix(b"gitdir: ").is_some_and(|target| {
                self.is_guarded_target(
                    path.parent().unwrap_or(path),
                    OsStr::from_bytes(target).as_ref(),
                )
            }),
            _ => true,
        };
        if is_harmless { Ok(()) } else { Err(Errno::ROFS.into()) }
    }

    /// In the storage of a repository above it, where the box can make no link and swap no parent.
    fn is_guarded_target(&self, work_tree: &Path, target: &Path) -> bool {
        let Some(target) = descend(work_tree, target) else { return false };
        let storage = work_tree.ancestors().skip(1).map(|above| above.join(".git"));
        let outside = self.trees.iter().filter(|tree| tree.survey.rules.is_git_storage);
        let is_inside = storage.chain(outside.map(|tree| tree.root().to_owned())).any(|storage| {
            ["modules", "worktrees"].iter().any(|part| target.starts_with(storage.join(part)))
        });
        // Git writes the pointer first.
        let opened = self.open_path(&target, OFlags::PATH | OFlags::DIRECTORY);
        is_inside && matches!(opened, Ok(_) | Err(Errno::NOENT))
    }

    /// For its metadata or its name. Contents are for `may_write`.
    pub fn may_change(&self, entry: &Entry) -> Outcome<()> {
        match entry.access() {
            _ if !self.trees[entry.tree].writable => Err(Errno::ROFS.into()),
            _ if entry.is_own || entry.is_held => Ok(()),
            _ if self.held.made_directories.contains(&entry.path) => Ok(()),
            Access::Visible => Ok(()),
            Access::Hidden if self.is_open_directory(&entry.path) => Ok(()),
            _ => Err(Errno::ROFS.into()),
        }
    }

    pub fn may_write(&self, entry: &Entry) -> Outcome<()> {
        // Even its own config changes only by a draft that is checked as a whole.
        if entry.is_own && self.made.contents(entry.stat.identity).is_none() {
            return Err(Errno::ROFS.into());
        }
        self.may_change(entry)
    }

    pub fn may_remove(&self, place: &Place, entry: &Entry) -> Outcome<()> {
        let is_writable = self.trees[entry.tree].writable && !place.is_closed;
        // The store remembers where it led.
        let is_hidden_link =
            entry.stat.is_link() && entry.is_hidden() && !entry.lineage.is_protected();
        // The kernel removes only an empty one.
        let is_protected_folder = entry.stat.is_directory() && self.holds(entry);
        match () {
            () if entry.tree != place.tree => Err(Errno::BUSY.into()),
            () if is_writable && (is_hidden_link || is_protected_folder) => Ok(()),
            () => self.may_change(entry),
        }
    }

    /// Git takes any directory with `HEAD`, `objects` and `refs` for a repository, and obeys the
    /// config in it. So the last of those names is refused, unless all there is harmless.
    pub fn admit_marker(
        &mut self,
        place: &Place,
        directory: &OwnedFd,
        name: &OsStr,
    ) -> Outcome<()> {
        let has = |marker: &str| name == marker || Stat::at(directory, marker).is_ok();
        if place.lineage.is_git_directory
            || !["HEAD", "objects", "refs", "commondir"].iter().any(|marker| name == *marker)
            || !is_repository(has)
        {
            return Ok(());
        }
        let is_work_tree = has(".git") || place.path == self.trees[place.tree].root();
        if is_work_tree
            || ["commondir", "gitdir", "config.worktree", "remotes"].into_iter().any(has)
        {
            return Err(Errno::ROFS.into());
        }
        let mut own = Vec::new();
        if let Some(config) = Stat::if_any(directory, "config")? {
            let entry = self.judge(place, "config".as_ref(), config);
            if !config.is_file() || config.links > 1 || entry.access() != Access::Visible {
                return Err(Errno::ROFS.into());
            }
            self.admit_whole_config(&entry.path)?;
            own.push(config);
        }
        for folder in ["hooks", "branches"] {
            let Some(stat) = Stat::if_any(directory, folder)? else { continue };
            let opened =
                disk::open(directory, folder, OFlags::DIRECTORY).map_err(|_| Errno::ROFS)?;
            for (name, kind) in disk::list(&opened)? {
                let is_sample = folder == "hooks" && name.as_bytes().ends_with(b".sample");
                if kind != FileType::RegularFile || !is_sample {
                    return Err(Errno::ROFS.into());
                }
                own.push(Stat::at(&opened, name)?);
            }
            own.push(stat);
        }
        for stat in own {
            self.handles.stop_writing(stat.identity);
            if self.secrets.why(stat.identity).is_none() {
                self.made.add(stat.identity, None);
            }
        }
        self.note_git_directory(place.tree, place.path.clone(), directory);
        Ok(())
    }

    pub fn note_git_directory(&mut self, tree: usize, path: PathBuf, opened: impl AsFd) {
        let survey = &mut self.trees[tree].survey;
        if let Some(work_tree) = path.parent().filter(|_| path.ends_with(".git")) {
            survey.repositories.insert(work_tree.to_owned(), path.clone());
        }
        survey.rules.git_directories.insert(path);
        self.publish_rules();
        self.add_sentinel(opened);
    }
}

pub fn is_repository(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

pub fn is_worktrees_own(directory: &Path) -> bool {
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
