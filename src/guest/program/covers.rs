//! Mounts decoys and read-only binds over the host's trees.
//!
//! Another box may be changing the tree meanwhile, so every mount goes from descriptor to
//! descriptor, and no path is followed through a link.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};

use crate::messages::{Cover, Covers, DECOY_STAGING, Decoy, Identity, SetupError};

/// Tries out the calls that covers need. `mount_setattr` came with Linux 5.12.
pub fn are_possible() -> bool {
    detached_copy(Path::new(DECOY_STAGING))
        .and_then(|copy| with_access(copy, Access::ReadOnly))
        .is_ok()
}

/// Checks that the mount at a path is the very file that the host meant.
pub fn verify(expected: &Identity) -> Result<(), SetupError> {
    let path = Path::new(&expected.path);
    let found = open(path)
        .and_then(|opened| fs::File::from(opened).metadata())
        .map_err(|error| cover_error(path, error))?;
    if (found.dev(), found.ino()) == (expected.device, expected.inode) {
        return check_case_sensitivity(path);
    }
    Err(SetupError::Other(format!("{} was replaced while the box started", path.display())))
}

pub fn apply(trees: &[Covers]) -> Result<(), SetupError> {
    if trees.is_empty() {
        return Ok(());
    }
    let mut staging = DecoyStaging::open()?;
    for tree in trees {
        let root = Path::new(&tree.root);
        pin(tree, &mut staging).map_err(|error| cover_error(root, error))?;
        for (path, cover) in &tree.covers {
            let path = root.join(path);
            let attached = staging.make(&path, cover).and_then(|cover| attach(&cover, &path));
            ignore_missing(attached).map_err(|error| cover_error(&path, error))?;
            check_case_sensitivity(&path)?;
        }
    }
    // While the staging tmpfs is mounted, the box could change every decoy through it.
    Ok(mount::unmount(DECOY_STAGING, UnmountFlags::DETACH).map_err(io::Error::from)?)
}

/// Makes paths impossible to rename or remove. The kernel refuses both for a mount point anywhere
/// in the namespace, even one that another mount hides. So we mount on each path, and then put a
/// copy of the tree without those mounts on top. The tree thus stays one mount, and other renames
/// in it do not fail with EXDEV.
fn pin(tree: &Covers, staging: &mut DecoyStaging) -> io::Result<()> {
    if tree.pinned_directories.is_empty() && tree.pinned_links.is_empty() {
        return Ok(());
    }
    let root = Path::new(&tree.root);
    let unpinned = detached_copy(root)?;
    let file = staging.file(&Decoy::File { contents: Vec::new(), executable: false })?;
    let directory = staging.directory(&[])?;
    let links = tree.pinned_links.iter().map(|link| (link, &file));
    for (path, pin) in links.chain(tree.pinned_directories.iter().map(|path| (path, &directory))) {
        ignore_missing(attach(&detached_copy(pin)?, &root.join(path)))?;
    }
    attach(&unpinned, root)
}

/// A path that was removed since the survey needs no cover.
pub fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// A tmpfs that holds the decoys, from which they are bind-mounted.
#[derive(Default)]
pub struct DecoyStaging {
    made: usize,
    files: HashMap<Decoy, PathBuf>,
}

impl DecoyStaging {
    pub fn open() -> io::Result<Self> {
        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        mount::mount("tmpfs", DECOY_STAGING, "tmpfs", flags, None)?;
        Ok(Self::default())
    }

    /// Returns a detached mount for `attach` to put on `path`.
    pub fn make(&mut self, path: &Path, cover: &Cover) -> io::Result<OwnedFd> {
        let (source, access) = match cover {
            Cover::ReadOnly => (path.to_owned(), Access::ReadOnly),
            Cover::Writable => (path.to_owned(), Access::Writable),
            Cover::File(decoy) => (self.file(decoy)?, Access::ReadOnly),
            Cover::Directory(entries) => (self.directory(entries)?, Access::ReadOnly),
            Cover::Scratch(entries) => (self.directory(entries)?, Access::Writable),
        };
        with_access(detached_copy(&source)?, access)
    }

    fn file(&mut self, decoy: &Decoy) -> io::Result<PathBuf> {
        if let Some(path) = self.files.get(decoy) {
            return Ok(path.clone());
        }
        let path = self.fresh_path();
        decoy.create(&path)?;
        self.files.insert(decoy.clone(), path.clone());
        Ok(path)
    }

    fn directory(&mut self, entries: &[(OsString, Decoy)]) -> io::Result<PathBuf> {
        let directory = self.fresh_path();
        fs::create_dir(&directory)?;
        entries.iter().try_for_each(|(name, decoy)| decoy.create(&directory.join(name)))?;
        Ok(directory)
    }

    fn fresh_path(&mut self) -> PathBuf {
        self.made += 1;
        Path::new(DECOY_STAGING).join(self.made.to_string())
    }
}

/// Opens a path for use in other calls, and follows no link in any of its components.
pub fn open(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// A recursive bind mount of `path` that is not yet attached anywhere.
pub fn detached_copy(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(mount::open_tree(open(path)?, OsStr::new(""), flags)?)
}

pub fn attach(detached: &impl AsFd, path: &Path) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(detached, "", open(path)?, "", flags)?)
}

enum Access {
    ReadOnly,
    Writable,
}

fn with_access(detached: OwnedFd, access: Access) -> io::Result<OwnedFd> {
    let (attr_set, attr_clr) = match access {
        Access::ReadOnly => (libc::MOUNT_ATTR_RDONLY, 0),
        Access::Writable => (0, libc::MOUNT_ATTR_RDONLY),
    };
    let change = libc::mount_attr { attr_set, attr_clr, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let (mount, size) = (detached.as_raw_fd(), size_of_val(&change));
    // SAFETY: the descriptor is open, and both pointers outlive the call, which only reads them.
    let status = unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &change, size)
    };
    if status == 0 { Ok(detached) } else { Err(io::Error::last_os_error()) }
}

fn cover_error(path: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot cover {}: {error}", path.display()))
}

/// Fails if another letter case of the name bypasses the cover. Call it once `path` is covered. On a
/// case-insensitive disk, such as one that a virtual machine shares, `.ENV` finds the real file
/// beneath the cover of `.env`.
pub fn check_case_sensitivity(path: &Path) -> Result<(), SetupError> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let swap = |byte: &u8| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte };
    let other = OsString::from_vec(name.as_bytes().iter().map(swap).collect());
    let identity = |path: &Path| fs::symlink_metadata(path).map(|it| (it.dev(), it.ino())).ok();
    let is_listed =
        || fs::read_dir(folder).into_iter().flatten().flatten().any(|it| it.file_name() == other);
    match identity(&folder.join(&other)) {
        Some(found) if Some(found) != identity(path) && !is_listed() => {
            Err(SetupError::IgnoresCase(path.display().to_string()))
        }
        _ => Ok(()),
    }
}
