//! A borrowed file that the host has written in place. The version that the fork started with is lost,
//! and the box must not take the new one for it.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;
use rustix::io::Errno;

use super::Fork;
use super::borrowed::{in_folder, is_out_of_reach, replace};
use super::catalog::Row;
use super::layout::may_hold_results;
use super::loans::Loan;
use super::version::{Time, Version};
use super::writer::{copy_file, create};
use crate::base::host::files::open_regular_without_links;
use crate::base::host::walk;
use crate::workspace::fork_tree::Lender;
use crate::workspace::projection::{Clearance, Projection};

impl Fork {
    /// Removes build output, which the next build makes again. A package's file becomes empty and
    /// unreadable, since a program might go on without a missing one. `path` is the project's.
    pub(super) fn withdraw(
        &self,
        path: &Path,
        (folder, name): (&OwnedFd, &OsStr),
    ) -> io::Result<()> {
        let Some(packages) = self.layout.packages_of(path) else {
            self.tell_of_missing_output(path);
            return match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => Ok(()),
                Err(errno) => Err(errno.into()),
            };
        };
        self.leave_notice(&format!(
            "The host has rewritten files in {}, so the fork cannot read them. `boxgate fork update {}` or `/box-update` gives it the new versions.",
            self.shown(packages),
            self.name
        ));
        replace((folder, name), |draft| create(folder, draft, &Version::file([], 0)).map(drop))
    }

    /// Says nothing of caches and folders such as `target`, which only a build tool reads.
    pub(super) fn tell_of_missing_output(&self, path: &Path) {
        let holds = |it: &&PathBuf| path.starts_with(it) && may_hold_results(it);
        if let Some(folder) = self.layout.derived.iter().find(holds) {
            self.leave_notice(&format!(
                "The host has changed {}, so the fork may lack files there. Build in the fork to make them again.",
                self.shown(folder)
            ));
        }
    }

    /// Gives the fork the project's version of each rewritten file of a package. Returns whether there was one.
    pub(super) fn take_rewritten(&self, project: &Projection) -> io::Result<bool> {
        self.fill_where_rewritten()?;
        let mut has_taken = false;
        for top in &self.layout.derived {
            walk::each_entry(&self.on_disk(top), is_out_of_reach, |file, _, entry| {
                if entry.kind.is_file() && self.lacks_version(file) {
                    has_taken |= self.take_from_project(file, project)?;
                }
                Ok(entry.kind.is_dir())
            })?;
        }
        Ok(has_taken)
    }

    pub(super) fn has_host_written(&self, file: &Metadata) -> bool {
        self.is_borrowed(file) && file.modified().is_ok_and(|it| self.is_rewritten(file.ino(), it))
    }

    fn lacks_version(&self, file: &Path) -> bool {
        file.symlink_metadata().is_ok_and(|it| is_withdrawn(&it) || self.has_host_written(&it))
    }

    /// Brings such files out of the snapshot, so that one update renews all of a package.
    fn fill_where_rewritten(&self) -> io::Result<()> {
        let (snapshot, mut sources) = (self.snapshot(), Vec::new());
        if !snapshot.exists() {
            return Ok(());
        }
        self.capture_all(|_| {})?;
        self.capture_all(|Row { id, source, contents }| {
            let Some(contents) =
                contents.as_ref().filter(|_| self.layout.packages_of(source).is_some())
            else {
                return;
            };
            let mut kept = (0..contents.files.len()).map(|it| contents.kept_name(*id, it));
            let is_lost = |file: Metadata| {
                let time = file.modified().map(Time::from).unwrap_or_default();
                let differs = |&(inode, lent): &Loan| inode == file.ino() && lent != time;
                is_withdrawn(&file) || self.is_borrowed(&file) && contents.loans.iter().any(differs)
            };
            if kept.any(|name| snapshot.join(name).symlink_metadata().is_ok_and(is_lost)) {
                sources.push(source.clone());
            }
        })?;
        for source in sources {
            match self.fill_way_to(&source) {
                Err(error) if is_out_of_reach(&error) => {}
                filled => filled?,
            }
        }
        Ok(())
    }

    fn take_from_project(&self, file: &Path, project: &Projection) -> io::Result<bool> {
        // The box can make such a file too, and must get only what any box may read.
        let path = self.in_project(file);
        if self.layout.packages_of(&path).is_none()
            || path.ancestors().any(|it| project.replaced.contains_key(it))
            || self.layout.is_in_git(&path)
        {
            return Ok(false);
        }
        let source = match open_regular_without_links(&path) {
            Err(error) if is_out_of_reach(&error) => return Ok(false),
            source => source?,
        };
        let metadata = source.metadata()?;
        let folder = path.parent().unwrap_or(&path);
        if project.clearance_in(folder)(&path, &metadata) != Clearance::Real {
            return Ok(false);
        }
        let (folder, name) = in_folder(file)?;
        replace((&folder, name), |draft| copy_file(&source, &folder, draft)).map(|()| true)
    }
}

pub(super) fn is_withdrawn(file: &Metadata) -> bool {
    file.len() == 0 && file.mode() & 0o777 == 0
}
