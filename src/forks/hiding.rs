//! Keeps what the project hides out of a fork's dependency and build folders, and takes out of any
//! folder what a new rule hides.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Fork;
use super::borrowed::{in_folder, is_out_of_reach};
use super::catalog::Row;
use super::listing::Side;
use super::version::{Version, path_from, stored};
use super::writer::create;
use crate::base::host::files::remove_tree;
use crate::base::host::walk;
use crate::base::quote::code_span;
use crate::base::text;
use crate::workspace::projection::Projection;

impl Fork {
    /// Where the box's changes to newly hidden paths go.
    pub(super) fn hidden_work(&self) -> PathBuf {
        self.folder.join("hidden")
    }

    pub(super) fn withholds(&self, path: &Path) -> bool {
        let withheld = &self.record.withheld;
        !withheld.is_empty() && path.ancestors().any(|it| withheld.contains_key(&stored(it)))
    }

    /// When each withheld path was hidden, by its place on the disk. Another process may know of more
    /// than this one, so the record is read again.
    pub fn hidden_since(&self) -> BTreeMap<PathBuf, u64> {
        let now = Self::find(self.folder.parent().unwrap_or(&self.folder), &self.name);
        let withheld = now.ok().flatten().unwrap_or_else(|| self.clone()).record.withheld;
        withheld.into_iter().map(|(path, time)| (self.on_disk(&path_from(path)), time)).collect()
    }

    pub(super) fn note_hidden(&mut self, path: &Path) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.record.withheld.insert(stored(path), now.as_nanos() as u64);
    }

    /// Puts the stand-ins in the place of the hidden paths in the derived folders. What the box has
    /// written at such a path stays, unless the rules have changed.
    pub(super) fn withhold(&mut self, project: &Projection, has_new_rules: bool) -> io::Result<()> {
        let is_hidden = |path: &&PathBuf| self.layout.is_derived(path) && project.stands_in(path);
        let hidden: Vec<_> = project.replaced.keys().filter(is_hidden).collect();
        let new: BTreeSet<_> = hidden.iter().filter(|it| !self.withholds(it)).collect();
        for path in &new {
            self.take_away(path, has_new_rules)?;
        }
        for path in &hidden {
            unless_missing(self.place_stand_in(path, project, new.contains(path)))?;
        }
        Ok(())
    }

    /// Follows a change of the rules. They also hide what only the fork still has, because the host
    /// has moved or removed its own.
    pub(super) fn apply_rules(&mut self, project: &Projection) -> io::Result<()> {
        let is_revealed = |path: &Path| !project.stands_in(path) && !project.hides(path);
        for path in Vec::from_iter(self.record.withheld.keys().map(path_from)) {
            if is_revealed(&path) && !self.layout.is_derived(&path) {
                self.record.withheld.remove(&stored(&path));
            } else if is_revealed(&path) && path.exists() {
                self.leave_notice(&format!(
                    "{} is no longer hidden, but only a new fork gets the real one.",
                    self.shown(&path)
                ));
            }
        }
        let mut hidden = BTreeSet::new();
        if self.snapshot().exists() {
            self.capture_all(|_| {})?;
            self.capture_all(|Row { source, contents, .. }| {
                let (names, hides) = (contents.iter(), project.hides_in(source));
                let files = names.flat_map(|it| &it.files).map(|it| source.join(path_from(it)));
                hidden.extend(files.filter(|it| hides(it)));
            })?;
        }
        // A fork with full copies has no catalog, and the box may have moved a file.
        for top in &self.layout.derived {
            walk::each_entry(&self.on_disk(top), is_out_of_reach, |path, _, entry| {
                let path = self.in_project(path);
                if entry.kind.is_file()
                    && project.hides(&path)
                    && !self.has_own_files(&path, |_| true)
                {
                    hidden.insert(path);
                }
                Ok(entry.kind.is_dir())
            })?;
        }
        hidden.iter().try_for_each(|path| self.take_away(path, true))
    }

    fn take_away(&mut self, path: &Path, takes_work: bool) -> io::Result<()> {
        if self.withholds(path) {
            return Ok(());
        }
        self.note_hidden(path);
        unless_missing(match self.has_own_files(path, |_| true) {
            true if takes_work => self.keep_hidden_work(path),
            true => Ok(()),
            false => self.remove(path),
        })
    }

    /// Moves a path out of the box's reach, and tells the user where it is.
    pub(super) fn keep_hidden_work(&self, path: &Path) -> io::Result<()> {
        let folder = self.hidden_work().join(uuid::Uuid::now_v7().simple().to_string());
        let on_disk = self.on_disk(path);
        let (from, name) = in_folder(&on_disk)?;
        fs::create_dir_all(&folder)?;
        rustix::fs::renameat(from, name, rustix::fs::CWD, folder.join(name))?;
        self.leave_notice(&format!(
            "{} is now hidden. The fork's changed version is in {}.",
            self.shown(path),
            code_span(&text::path(&folder))
        ));
        Ok(())
    }

    /// A running box could put a link in the way of a path, but not of a descriptor.
    fn remove(&self, path: &Path) -> io::Result<()> {
        let on_disk = self.on_disk(path);
        let (folder, name) = in_folder(&on_disk)?;
        remove_tree(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
    }

    /// A stand-in that the box has changed or removed stays so.
    fn place_stand_in(&self, path: &Path, project: &Projection, is_new: bool) -> io::Result<()> {
        let (on_disk, listed) = (self.on_disk(path), path.symlink_metadata().ok());
        self.fill_way_to(path.parent().unwrap_or(path))?;
        let read = Side::Project(project).read(&self.layout, path, &listed);
        let Ok(Some((version, _))) = read else { return Ok(()) };
        let (folder, name) = in_folder(&on_disk)?;
        let (folder, made) = (File::from(folder), self.made());
        let modified = folder.metadata()?.modified()?;
        match on_disk.symlink_metadata() {
            Ok(it) if it.is_dir() || it.modified()? > made => return Ok(()),
            Ok(_) => self.remove(path)?,
            Err(_) if is_new => {}
            Err(_) => return Ok(()),
        }
        let version = Version { modified: version.modified.map(|it| it.min(made)), ..version };
        create(&folder, name, &version)?;
        folder.set_modified(modified)
    }
}

/// The box may have removed or replaced any folder on the way.
fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if is_out_of_reach(&error) && error.kind() != ErrorKind::PermissionDenied => {
            Ok(())
        }
        outcome => outcome,
    }
}
