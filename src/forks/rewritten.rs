//! A borrowed file that the host has written in place. The version that the fork started with is lost,
//! and the box must not take the new one for it.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::AtFlags;
use rustix::io::Errno;

use super::Fork;
use super::borrowed::{in_folder, is_out_of_reach, replace};
use super::layout::packages_of;
use super::version::Version;
use super::writer::{copy_file, create};
use crate::base::host::files::open_regular_without_links;
use crate::base::quote::code_span;
use crate::base::text;
use crate::workspace::projection::Projection;

impl Fork {
    /// Removes build output, which the next build makes again. A package's file becomes empty and
    /// unreadable, since a program might go on without a missing one. `path` is the project's.
    pub(super) fn withdraw(
        &self,
        path: &Path,
        (folder, name): (&OwnedFd, &OsStr),
    ) -> io::Result<()> {
        let Some(packages) = packages_of(path) else {
            return match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => Ok(()),
                Err(errno) => Err(errno.into()),
            };
        };
        self.leave_notice(&format!(
            "The host has rewritten files in {}, so the fork cannot read them. `boxgate fork update {}` or `/box-update` gives it the new versions.",
            code_span(&text::path(self.layout.relative(packages))),
            self.name
        ));
        replace((folder, name), |draft| create(folder, draft, &Version::file([], 0)).map(drop))
    }

    /// Gives the fork the project's version of each such file of a package. Returns whether there was one.
    pub(super) fn take_rewritten(&self, project: &Projection) -> io::Result<bool> {
        let mut has_taken = false;
        self.walk_filled(
            self.layout.derived.iter().map(|it| self.on_disk(it)).collect(),
            |file| {
                let Some((file, found)) =
                    file.ok().and_then(|it| Some((it, it.symlink_metadata().ok()?)))
                else {
                    return Ok(());
                };
                let is_withdrawn = found.len() == 0 && found.mode() & 0o777 == 0;
                if !(is_withdrawn || self.is_borrowed(&found) && self.is_rewritten(file)) {
                    return Ok(());
                }
                // The box can make such a file too, and must get only what any box may read.
                let path = self.in_project(file);
                if packages_of(&path).is_none()
                    || path.ancestors().any(|it| project.replaced.contains_key(it))
                {
                    return Ok(());
                }
                let source = match open_regular_without_links(&path) {
                    Err(error) if is_out_of_reach(&error) => return Ok(()),
                    source => source?,
                };
                if source
                    .metadata()
                    .is_ok_and(|it| !project.secrets.contains(&(it.dev(), it.ino())))
                {
                    let (folder, name) = in_folder(file)?;
                    replace((&folder, name), |draft| copy_file(&source, &folder, draft))?;
                    has_taken = true;
                }
                Ok(())
            },
        )?;
        Ok(has_taken)
    }
}
