//! Downloads and checkouts, which a box can read, and artifacts, which only the user can.
//!
//! No box can write any of these folders, so no box can have planted a symlink in them.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ring::digest::{Context as Hasher, SHA256};
use tempfile::{NamedTempFile, TempDir};

use super::http::CrossOrigin;
use super::{Call, Request};
use crate::base::config::digest;
use crate::base::error::{Context, Error, Result};
use crate::base::host::files::create_private_directory;
use crate::base::store::Trace;

const KEPT_CHECKOUTS: usize = 8;
const KEPT_ARTIFACTS: usize = 500;
const MAX_NAME_BYTES: usize = 200;

impl Call {
    /// Saves the response's body in a folder that the box can read, under the base name of `name`.
    /// Returns what to tell the agent.
    pub async fn download(&self, request: Request, name: &str) -> Result<String> {
        let mut file = self.staged_file()?;
        let sink = |bytes: &[u8]| file.write_all(bytes).context("cannot save the download");
        self.transfer(request, CrossOrigin::ThroughGate, sink).await?;
        self.publish(file, name).await
    }

    /// Like [`Call::download`], for content that is already in memory.
    pub async fn save(&self, name: &str, content: &[u8]) -> Result<String> {
        self.check_size(content.len() as u64)?;
        let mut file = self.staged_file()?;
        file.write_all(&self.secrets.borrow().masked(content)).context("cannot save the file")?;
        self.publish(file, name).await
    }

    /// Keeps evidence, such as a screenshot, with the audit record. The model never gets it.
    pub fn artifact(&self, media_type: &str, content: &[u8]) -> Result<()> {
        self.check_size(content.len() as u64)?;
        let folder = self.box_gate.context.directories.state.join("artifacts");
        create_private_directory(&folder)?;
        let content = self.secrets.borrow().masked(content);
        let subtype = media_type.rsplit('/').next().unwrap_or_default().chars();
        let extension: String = subtype.take_while(char::is_ascii_alphanumeric).take(8).collect();
        let file = folder.join(digest(&content)).with_extension(extension);
        fs::write(&file, &content).context("cannot keep an artifact")?;
        prune(&folder, KEPT_ARTIFACTS, &file);
        self.trace(Trace::Artifact {
            media_type: crate::base::text::shortened(media_type, 100),
            file: file.to_string_lossy().into_owned(),
        });
        Ok(())
    }

    /// Provides a folder that the box can read, and removes the least recently used others. `fill`
    /// writes its content, unless this name exists already. Returns what to tell the agent.
    pub async fn checkout(
        &self,
        name: &str,
        fill: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Result<String> {
        let checkouts = self.folder("checkouts")?;
        let folder = checkouts.join(base_name(&format!("{}-{name}", self.plugin)));
        if !folder.exists() {
            let staged = TempDir::new_in(self.staging_folder()?).context("cannot make a folder")?;
            fill(staged.path()).await?;
            // A concurrent call may have made the same checkout first.
            let moved = fs::rename(staged.path(), &folder);
            if moved.is_err() && !folder.exists() {
                moved.context("cannot keep the checkout")?;
            }
        }
        let used = File::open(&folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        used.context("cannot open the checkout")?;
        let mut message = format!("It is checked out, read-only, in {}.", folder.display());
        let pruning =
            tokio::task::spawn_blocking(move || prune(&checkouts, KEPT_CHECKOUTS, &folder));
        for removed in pruning.await.context("cannot prune the checkouts")? {
            message +=
                &format!("\nRemoved to make room, as least recently used: {}", removed.display());
        }
        Ok(message)
    }

    /// A file that no box can see, on the same file system as its final place.
    pub(super) fn staged_file(&self) -> Result<NamedTempFile> {
        NamedTempFile::new_in(self.staging_folder()?).context("cannot make a file")
    }

    /// Also removes what is older than a day, which a killed boxgate must have left behind.
    fn staging_folder(&self) -> Result<PathBuf> {
        let folder = self.box_gate.context.directories.cache.join("plugin-drafts");
        create_private_directory(&folder)?;
        for (modified, path) in by_age(&folder) {
            if modified.elapsed().is_ok_and(|age| age.as_secs() > 86_400) {
                _ = remove(&path);
            }
        }
        Ok(folder)
    }

    fn folder(&self, kind: &str) -> Result<PathBuf> {
        let context = &self.box_gate.context;
        let folder = context.directories.plugin_files(context.workspace.as_deref()).join(kind);
        create_private_directory(&folder).map(|()| folder)
    }

    async fn publish(&self, file: NamedTempFile, name: &str) -> Result<String> {
        let (folder, name) = (self.folder("downloads")?, base_name(&self.masked(name)));
        let persisting = tokio::task::spawn_blocking(move || persist_unique(file, &folder, &name));
        let path =
            persisting.await.context("cannot save the file")?.context("cannot save the file")?;
        let size = path.metadata().map_err(|error| Error::new(error.to_string()))?.len();
        Ok(format!(
            "Saved {size} bytes as {}\nOpen it by that path with your own file tools. It is read-only; copy it to change it.",
            path.display()
        ))
    }
}

/// Reduces a name from the system or the agent to one harmless file name.
pub(super) fn base_name(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or_default();
    let sanitize = |c: char| if c.is_alphanumeric() || "._-+@".contains(c) { c } else { '_' };
    let name: String = last.chars().map(sanitize).collect();
    // The end is kept, for the sake of the extension.
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..];
    match name.trim_start_matches(['.', '-']) {
        "" => "download".into(),
        name => name.into(),
    }
}

/// Stores `file` under the first numbered variant of `name` that is free or has the same content.
pub(super) fn persist_unique(
    mut file: NamedTempFile,
    folder: &Path,
    name: &str,
) -> io::Result<PathBuf> {
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    let (size, content) = (file.as_file().metadata()?.len(), sha256_of(file.path())?);
    let mut path = folder.join(name);
    for counter in 2_u64.. {
        file = match file.persist_noclobber(&path) {
            Ok(_) => break,
            Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => taken.file,
            Err(failure) => return Err(failure.error),
        };
        if path.metadata()?.len() == size && sha256_of(&path)? == content {
            break;
        }
        path = folder.join(format!("{stem}-{counter}{extension}"));
    }
    Ok(path)
}

fn sha256_of(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut hasher, mut buffer) =
        (File::open(path)?, Hasher::new(&SHA256), vec![0; 64 << 10]);
    while let read @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..read]);
    }
    Ok(hasher.finish().as_ref().to_vec())
}

/// Keeps `kept` entries, `current` and the newest others. Returns the paths that it removed.
pub(super) fn prune(folder: &Path, kept: usize, current: &Path) -> Vec<PathBuf> {
    let others = by_age(folder).into_iter().map(|(_, path)| path).filter(|path| path != current);
    others.skip(kept - 1).filter(|path| remove(path).is_ok()).collect()
}

/// Newest first.
fn by_age(folder: &Path) -> Vec<(SystemTime, PathBuf)> {
    let dated = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
    let mut entries: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(dated).collect();
    entries.sort_by(|a, b| b.cmp(a));
    entries
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))
}
