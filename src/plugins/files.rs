//! Downloads and checkouts, which a box can read, and artifacts, which only the user can.
//!
//! No box can write any of these folders, so nothing here has to fear a planted link.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ring::digest::{Context as Hasher, SHA256};
use tempfile::{NamedTempFile, TempDir};

use super::http::Elsewhere;
use super::{Call, Request};
use crate::base::config::digest;
use crate::base::error::{Context, Error, Result};
use crate::base::host::files::create_private_directory;
use crate::base::store::Trace;

const KEPT_CHECKOUTS: usize = 8;
const KEPT_ARTIFACTS: usize = 500;
const MAX_NAME_BYTES: usize = 200;

impl Call {
    /// Saves the answer in a folder that the box can read, under the base name of `name`. Returns
    /// what to tell the agent.
    pub async fn download(&self, request: Request, name: &str) -> Result<String> {
        let mut file = self.draft()?;
        let sink = async |bytes: &[u8]| file.write_all(bytes).context("cannot save the download");
        self.transfer(request, Elsewhere::ThroughGate, sink).await?.success()?;
        self.publish(file, name).await
    }

    /// Like [`Call::download`], for content that is at hand.
    pub async fn save(&self, name: &str, content: &[u8]) -> Result<String> {
        self.check_size(content.len() as u64)?;
        let mut file = self.draft()?;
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

    /// A folder that the box can read, and that `fill` makes unless one of this name exists. The
    /// least recently used others go. Returns what to tell the agent.
    pub async fn checkout(
        &self,
        name: &str,
        fill: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Result<String> {
        let checkouts = self.folder("checkouts")?;
        let folder = checkouts.join(base_name(&format!("{}-{name}", self.plugin)));
        if !folder.exists() {
            let draft = TempDir::new_in(self.drafts()?).context("cannot make a folder")?;
            fill(draft.path()).await?;
            // Another call may have been quicker.
            let moved = fs::rename(draft.path(), &folder);
            moved
                .or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })
                .context("cannot keep the checkout")?;
        }
        let used = File::open(&folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        used.context("cannot open the checkout")?;
        let mut told = format!("It is checked out, read-only, in {}.", folder.display());
        let pruning =
            tokio::task::spawn_blocking(move || prune(&checkouts, KEPT_CHECKOUTS, &folder));
        for removed in pruning.await.context("cannot prune the checkouts")? {
            told +=
                &format!("\nRemoved to make room, as least recently used: {}", removed.display());
        }
        Ok(told)
    }

    /// Out of the box's sight, and on the same file system as where it will go.
    pub(super) fn draft(&self) -> Result<NamedTempFile> {
        NamedTempFile::new_in(self.drafts()?).context("cannot make a file")
    }

    /// What a killed boxgate left there goes after a day.
    fn drafts(&self) -> Result<PathBuf> {
        let drafts = self.box_gate.context.directories.cache.join("plugin-drafts");
        create_private_directory(&drafts)?;
        let is_stale = |time: &SystemTime| time.elapsed().is_ok_and(|age| age.as_secs() > 86_400);
        by_age(&drafts)
            .iter()
            .filter(|(time, _)| is_stale(time))
            .for_each(|(_, path)| _ = remove(path));
        Ok(drafts)
    }

    fn folder(&self, kind: &str) -> Result<PathBuf> {
        let context = &self.box_gate.context;
        let folder = context.directories.plugin_files(context.workspace.as_deref()).join(kind);
        create_private_directory(&folder).map(|()| folder)
    }

    async fn publish(&self, file: NamedTempFile, name: &str) -> Result<String> {
        let (folder, name) = (self.folder("downloads")?, base_name(&self.masked(name)));
        let placing = tokio::task::spawn_blocking(move || place(file, &folder, &name));
        let path =
            placing.await.context("cannot save the file")?.context("cannot save the file")?;
        let size = path.metadata().map_err(|error| Error::new(error.to_string()))?.len();
        Ok(format!(
            "Saved {size} bytes as {}\nOpen it by that path with your own file tools. It is read-only; copy it to change it.",
            path.display()
        ))
    }
}

/// One harmless file name, whatever the system or the agent called it.
pub(super) fn base_name(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or_default();
    let tame = |c: char| if c.is_alphanumeric() || "._-+@".contains(c) { c } else { '_' };
    let name: String = last.chars().map(tame).collect();
    // The end is kept, for the sake of the extension.
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..];
    match name.trim_start_matches(['.', '-']) {
        "" => "download".into(),
        name => name.into(),
    }
}

/// Under the first name that is free or holds the same content.
pub(super) fn place(mut file: NamedTempFile, folder: &Path, name: &str) -> io::Result<PathBuf> {
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    let (size, content) = (file.as_file().metadata()?.len(), content_of(file.path())?);
    let mut path = folder.join(name);
    for counter in 2_u64.. {
        file = match file.persist_noclobber(&path) {
            Ok(_) => break,
            Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => taken.file,
            Err(failure) => return Err(failure.error),
        };
        if path.metadata()?.len() == size && content_of(&path)? == content {
            break;
        }
        path = folder.join(format!("{stem}-{counter}{extension}"));
    }
    Ok(path)
}

fn content_of(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut hasher, mut buffer) =
        (File::open(path)?, Hasher::new(&SHA256), vec![0; 64 << 10]);
    while let read @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..read]);
    }
    Ok(hasher.finish().as_ref().to_vec())
}

/// Leaves `kept` entries, `current` among them, and returns those that went.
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
