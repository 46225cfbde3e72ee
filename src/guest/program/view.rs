//! Mounts the filtered view, which the host serves, and replays the host's file events so that
//! watchers in the box see them.

use std::ffi::{CString, OsString};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::mount::{self, MountFlags, UnmountFlags};

use crate::messages::{DECOY_STAGING, FsEvent, ReplayedEvent};
use crate::{covers, descriptors, privileges};

pub async fn mount(link: &tokio::net::UnixStream, roots: &[OsString]) -> io::Result<()> {
    let [device, server] = descriptors::receive_async(link).await?;
    // The box has no `/dev/fuse`, so we reopen the device through the host's descriptor.
    let fuse = open_device(&format!("/proc/self/fd/{}", device.as_raw_fd()))?;
    mount_at(DECOY_STAGING, &fuse)?;
    let replay_thread = start_replay_thread(server.try_clone()?.into())?;
    send_device(&server.into(), fuse, replay_thread)?;
    move_trees_into_place(DECOY_STAGING, roots)
}

/// The kernel requires that the FUSE device is opened in the user namespace that mounts it.
pub fn open_device(path: &str) -> io::Result<OwnedFd> {
    Ok(fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?)
}

pub fn mount_at(place: &str, fuse: &OwnedFd) -> io::Result<()> {
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let options = CString::new(format!(
        "fd={},rootmode=40000,user_id={user},group_id={group},allow_other",
        fuse.as_raw_fd()
    ))?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOATIME;
    Ok(mount::mount("boxgate", place, "fuse.boxgate", flags, &*options)?)
}

/// Returns the thread's id. The thread ends the box when the view ends.
pub fn start_replay_thread(server: UnixStream) -> io::Result<u32> {
    let (started, has_started) = std::sync::mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let id = rustix::thread::gettid().as_raw_nonzero().get().unsigned_abs();
        // Capabilities belong to a thread, so this one has to drop its own.
        if privileges::drop_all().is_ok() && started.send(id).is_ok() {
            replay_events(&server);
        }
    })?;
    has_started.recv().map_err(io::Error::other)
}

/// Sends the FUSE device and the replay thread's id to the view's server, and closes our copy. Only
/// the host may keep the device, so that every request fails if the host dies.
pub fn send_device(server: &UnixStream, fuse: OwnedFd, replay_thread: u32) -> io::Result<()> {
    descriptors::send(server, &replay_thread.to_ne_bytes(), &[fuse])
}

/// Moves each of the view's trees from `place` to its real path.
pub fn move_trees_into_place(place: &str, roots: &[OsString]) -> io::Result<()> {
    // A fork may lie inside another tree, which has to be in place first.
    let mut roots: Vec<_> = roots.iter().enumerate().collect();
    roots.sort_by_key(|(_, root)| root.len());
    for (index, root) in roots {
        let tree = covers::detached_copy(&Path::new(place).join(index.to_string()))?;
        covers::attach(&tree, Path::new(root))?;
    }
    Ok(mount::unmount(place, UnmountFlags::DETACH)?)
}

pub fn replay_events(mut socket: &UnixStream) {
    for line in BufReader::new(socket).lines().map_while(Result::ok) {
        let Ok(ReplayedEvent { event, path }) = serde_json::from_str(&line) else { break };
        // A failure means that the path has changed again, and then another event follows.
        _ = replay(event, Path::new(&path));
        _ = socket.write_all(&[0]);
    }
    _ = writeln!(io::stderr(), "boxgate: the filtered view has ended");
    std::process::exit(1)
}

/// Each call also makes the kernel look the name up afresh.
fn replay(event: FsEvent, path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    // Follow no link: outside the view, these calls would really take effect.
    let parent = covers::open(parent)?;
    match event {
        FsEvent::MakeFile => fs::mknodat(parent, name, FileType::RegularFile, Mode::RUSR, 0)?,
        FsEvent::MakeDirectory => fs::mkdirat(parent, name, Mode::RWXU)?,
        FsEvent::MakeLink => fs::symlinkat(".", parent, name)?,
        FsEvent::RemoveFile => fs::unlinkat(parent, name, AtFlags::empty())?,
        FsEvent::RemoveDirectory => {
            // Replace the kernel's entry with a dummy directory first. rmdir would mark the real
            // inode as dead, although the directory may only have moved.
            _ = fs::mkdirat(&parent, name, Mode::RWXU);
            fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?
        }
        FsEvent::Reopen => {
            let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            fs::openat(parent, name, flags, Mode::empty())?;
        }
        FsEvent::Touch => {
            let time = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
            let times = Timestamps {
                last_access: time(fs::UTIME_OMIT),
                last_modification: time(fs::UTIME_NOW),
            };
            fs::utimensat(&parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
            let mode = fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
            // An executable could not be run while we held it open for writing.
            let access = if mode & 0o111 == 0 { OFlags::WRONLY } else { OFlags::RDONLY };
            if FileType::from_raw_mode(mode) == FileType::RegularFile {
                let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                fs::openat(parent, name, flags, Mode::empty())?;
            }
        }
    }
    Ok(())
}
