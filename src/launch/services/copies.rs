//! Turns a service's bind mounts into an archive of the files that the box can see.
//!
//! A real mount would be unsafe. An engine follows links as root when it mounts, and a box could
//! swap one in after any check. A mount would also show secrets that are saved later, and be
//! writable under every policy.

use std::path::Path;

use bytes::Bytes;

use crate::base::config::compose::{Bind, Service, Storage};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::sandbox::engine::Archive;
use crate::workspace::View;

const MAX_MIB: u64 = 64;

/// `None` for a service with no bind.
pub fn archive(service: &Service, view: &View, workspace: &Path) -> Result<Option<Bytes>> {
    let mut archive = Archive::new(MAX_MIB);
    for (target, storage) in &service.storage {
        let Storage::Bind(Bind { source, origin }) = storage else { continue };
        let refuse = |why: &str| Error::usage(format!("{origin}: {} {why}", text::path(source)));
        let real = view.resolve(source);
        if !real.starts_with(workspace) {
            return Err(refuse("leads out of the project").fix("put a copy in the project"));
        }
        if !view.shows_real(&real, real.is_dir()) {
            return Err(refuse("is hidden from the box").fix("add it to workspace.reveal"));
        }
        if !real.is_file() && !real.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            let fix = "a service gets a copy of a path, so keep its data in a named volume";
            return Err(refuse("is missing or empty").fix(fix));
        }
        let copied = archive.copy(&real, target.as_ref(), &|path, is_directory| {
            view.shows_real(path, is_directory)
        });
        copied.map_err(|error| refuse(&format!("cannot be copied: {error}")))?;
    }
    (!archive.is_empty()).then(|| archive.finish()).transpose()
}
