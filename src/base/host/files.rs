//! Opens files without following a link that a box planted, and without blocking on a FIFO.

use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io::ErrorKind::{InvalidInput, NotADirectory, NotFound};
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Component, Path};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{CWD, Mode, OFlags};

use super::kernel::{HANDLE, anonymous_file, open_beneath, open_no_links};
use crate::base::error::{Context, Error, Result};
use crate::base::text;

const MAX_TEXT_BYTES: u64 = 1 << 20;
/// How far a file's time can lag behind the clock.
pub const CLOCK_LAG: Duration = Duration::from_millis(10);
/// Without `NONBLOCK`, opening a FIFO waits for a writer.
const READ: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// Reads a file that only the user could have written. `None` if it is missing.
pub fn read_own(path: &Path) -> Result<Option<String>> {
    text_of(rustix::fs::open(path, READ, Mode::empty()), path)
}

/// Reads a file in a tree that a box can write. It follows only links that stay inside `root`.
pub fn read_beneath(root: &Path, path: &Path) -> Result<Option<String>> {
    let opened = open_beneath(root, path, READ);
    if matches!(opened, Err(rustix::io::Errno::XDEV)) {
        let what = format!("{} is a link that leaves the project", text::path(&root.join(path)));
        return Err(Error::usage(what).fix("put a copy of the file there"));
    }
    text_of(opened, &root.join(path))
}

/// Reads a file whose lines may be shown. A link is refused, as it could lead to a hidden file.
pub fn read_unless_link(path: &Path) -> Result<Option<String>> {
    let opened = open_no_links(CWD, path, READ, Mode::empty());
    if matches!(opened, Err(rustix::io::Errno::LOOP)) {
        let what = format!("{} is a link", text::path(path));
        return Err(Error::usage(what).fix("put a copy of the file there"));
    }
    text_of(opened, path)
}

/// A handle on the file that has this path now. It stays valid if the file is renamed.
pub fn open_without_links(path: &Path) -> rustix::io::Result<OwnedFd> {
    open_no_links(CWD, path, HANDLE | OFlags::CLOEXEC, Mode::empty())
}

/// The ctime. Unlike the modification time, no program can set it.
pub fn changed_at(metadata: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32)
}

/// `None` if the path does not exist.
pub fn has_changed(path: &Path, since: SystemTime) -> Option<bool> {
    Some(has_changed_since(&path.symlink_metadata().ok()?, since))
}

pub fn has_changed_since(metadata: &Metadata, since: SystemTime) -> bool {
    changed_at(metadata) + CLOCK_LAG >= since
}

pub fn create_private_directory(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// Whether `path`, joined to any folder, names something below that folder.
pub fn is_plain_relative(path: &Path) -> bool {
    path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// Creates a file and its folders where a box can write. Follows no link and replaces no file.
pub fn create_beneath(root: &Path, path: &Path, contents: &[u8]) -> io::Result<()> {
    let (mut folder, mut names) = (open_without_links(root)?, path.iter());
    let name = names.next_back().ok_or(InvalidInput)?;
    if !is_plain_relative(path) {
        return Err(InvalidInput.into());
    }
    for name in names {
        _ = rustix::fs::mkdirat(&folder, name, Mode::RWXU);
        folder = open_no_links(folder, name.as_ref(), HANDLE | OFlags::CLOEXEC, Mode::empty())?;
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(open_no_links(folder, name.as_ref(), flags, Mode::RUSR | Mode::WUSR)?)
        .write_all(contents)
}

/// Removes a file, or a folder with all in it. Tools such as Go make their folders read-only, so
/// each is made writable if that is needed.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return std::fs::remove_file(path);
    }
    std::fs::remove_dir_all(path).or_else(|_| {
        visit_tree(path, &mut |path, metadata| {
            if metadata.is_dir() {
                _ = std::fs::set_permissions(path, Permissions::from_mode(0o700));
            }
        });
        std::fs::remove_dir_all(path)
    })
}

/// Sees a directory before its entries, follows no link below `top`, and skips what is unreadable.
pub fn visit_tree(top: &Path, see: &mut dyn FnMut(&Path, &Metadata)) {
    let mut enter = |path: &Path| {
        path.symlink_metadata().inspect(|it| see(path, it)).is_ok_and(|it| it.is_dir())
    };
    if let (true, Ok(top)) = (enter(top), top.canonicalize()) {
        _ = super::walk::each_entry(&top, |_| true, |path, _, _| Ok(enter(path)));
    }
}

/// A file in memory, to hand to a child process.
pub fn memory_file(contents: &[u8]) -> io::Result<File> {
    let mut file = anonymous_file()?;
    file.write_all(contents)?;
    file.rewind()?;
    Ok(file)
}

fn text_of(opened: rustix::io::Result<OwnedFd>, path: &Path) -> Result<Option<String>> {
    let read = || -> io::Result<String> {
        let (file, mut text) = (regular(opened?)?, String::new());
        if file.metadata()?.len() > MAX_TEXT_BYTES {
            return Err(io::Error::other("it is larger than 1 MiB"));
        }
        file.take(MAX_TEXT_BYTES).read_to_string(&mut text)?;
        Ok(text)
    };
    match read() {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) => Err(Error::usage(format!("cannot read {}: {error}", text::path(path)))),
    }
}

pub fn open_regular_without_links(path: &Path) -> io::Result<File> {
    regular(open_no_links(CWD, path, READ, Mode::empty())?)
}

fn regular(opened: OwnedFd) -> io::Result<File> {
    let file = File::from(opened);
    let is_file = file.metadata()?.is_file();
    is_file.then_some(file).ok_or_else(|| io::Error::other("it is not a regular file"))
}
