//! Reads and writes files for the agent inside the box, where a path reaches only what the box can.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio::io::AsyncWriteExt;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::link::{self, MAX_FRAME, Stream};
use crate::messages::FileOutcome;

pub async fn read(path: PathBuf, mut stream: Stream) -> io::Result<()> {
    let contents = for_the_box(move || {
        let mut contents = Vec::new();
        let file = open_regular(fs::File::options().read(true), &path)?;
        match file.take(MAX_FRAME as u64 + 1).read_to_end(&mut contents)? {
            ..=MAX_FRAME => Ok(contents),
            _ => Err(io::ErrorKind::FileTooLarge.into()),
        }
    });
    let contents = contents.await?;
    link::send(&mut stream, &outcome(&contents)).await?;
    if let Ok(contents) = contents {
        link::send_frame(&mut stream, &[&contents]).await?;
    }
    stream.shutdown().await
}

pub async fn write(path: PathBuf, mut stream: Stream) -> io::Result<()> {
    let contents = link::receive_frame(&mut stream, MAX_FRAME).await?;
    let written = for_the_box(move || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        open_regular(fs::File::options().write(true).create(true).truncate(true), &path)?
            .write_all(&contents)
    });
    link::send(&mut stream, &outcome(&written.await?)).await?;
    stream.shutdown().await
}

/// A real file or directory at `path` is the agent's own, and is left alone.
pub fn replace_link(path: &Path, target: &OsStr) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match fs::read_link(path) {
        Ok(present) if present == target => return Ok(()),
        Ok(_) => fs::remove_file(path)?,
        Err(_) => {}
    }
    match symlink(target, path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

fn for_the_box<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> JoinHandle<io::Result<T>> {
    spawn_blocking(|| crate::guard::confined(work))
}

/// Opens without blocking, because opening a FIFO would otherwise wait for ever.
fn open_regular(options: &mut fs::OpenOptions, path: &Path) -> io::Result<fs::File> {
    let file = options.custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

fn outcome<T>(result: &io::Result<T>) -> FileOutcome {
    match result {
        Ok(_) => FileOutcome::Done,
        Err(error) if error.kind() == io::ErrorKind::NotFound => FileOutcome::Missing,
        Err(error) => FileOutcome::Failed(error.to_string()),
    }
}
