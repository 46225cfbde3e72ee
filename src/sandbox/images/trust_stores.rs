//! Reads the files in which an image keeps its certificate authorities, so that a box can get
//! copies with its own authority added. The engine is asked once for each image.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::{Component, Path, PathBuf};

use bollard::models::ContainerCreateBody;
use bollard::query_parameters::DownloadFromContainerOptions;
use futures_util::StreamExt;

use super::{Builder, Image};
use crate::base::box_layout::{JDK_TRUST_STORES, SYSTEM_BUNDLES, SYSTEM_JAVA_STORES};
use crate::base::error::{Context, Result};
use crate::sandbox::engine::failed;

/// By the path that a program opens: the path that this leads to, and the contents.
pub type TrustStores = BTreeMap<String, (String, Vec<u8>)>;

const MAX_BYTES: usize = 4 << 20;
const MAX_LINKS: usize = 8;
const MAX_VARIABLES: usize = 16;
/// A project can choose its image, so a link there must not move a mount to the box's own folders.
const FOLDERS: [&str; 5] = ["/etc", "/usr", "/opt", "/var/lib", "/nix/store"];

impl Builder<'_> {
    /// `name` stays when the image is built again, so that the old files are replaced.
    pub async fn trust_stores(&self, name: &str, image: &Image) -> Result<TrustStores> {
        let file = self.file_for(name, "trust")?;
        let kept = std::fs::read(&file).ok().and_then(|bytes| borsh::from_slice(&bytes).ok());
        if let Some((_, stores)) = kept.filter(|(id, _): &(String, _)| *id == image.id) {
            return Ok(stores);
        }
        let stores = self.read_stores(image).await?;
        let save = || {
            let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
            draft.write_all(&borsh::to_vec(&(&image.id, &stores))?)?;
            draft.persist(&file).map_err(std::io::Error::from)
        };
        save().with_context(|| format!("cannot write {}", file.display()))?;
        Ok(stores)
    }

    async fn read_stores(&self, image: &Image) -> Result<TrustStores> {
        let names_bundle = |name: &str| {
            ["CERT", "_CA", "SSL_ROOTS"].iter().any(|it| name.contains(it))
                && !name.ends_with("DIR")
        };
        let named = image.variables.iter().filter(|(name, _)| names_bundle(name));
        let of_jdk = image.variables.get("JAVA_HOME").into_iter();
        let paths = (SYSTEM_BUNDLES.into_iter().chain(SYSTEM_JAVA_STORES).map(PathBuf::from))
            .chain(of_jdk.flat_map(|home| JDK_TRUST_STORES.map(|it| Path::new(home).join(it))))
            .chain(named.take(MAX_VARIABLES).map(|(_, path)| path.into()));

        // The container never starts.
        let (image, cmd) = (Some(image.id.clone()), Some(vec!["/none".into()]));
        let body = ContainerCreateBody { image, cmd, ..Default::default() };
        let created = self.engine.client.create_container(None, body).await;
        let id = created.map_err(failed("create a container"))?.id;
        let mut stores = TrustStores::new();
        for path in paths {
            if let Some(found) = self.read_through_links(&id, &path).await {
                stores.insert(path.to_string_lossy().into_owned(), found);
            }
        }
        self.engine.remove(&id).await.map(|()| stores)
    }

    async fn read_through_links(&self, id: &str, path: &Path) -> Option<(String, Vec<u8>)> {
        let mut path = without_dots(path);
        for _ in 0..MAX_LINKS {
            FOLDERS.iter().find(|folder| path.starts_with(folder))?;
            let options = DownloadFromContainerOptions { path: path.to_str()?.into() };
            let download = self.engine.client.download_from_container(id, Some(options));
            let (mut download, mut archive) = (std::pin::pin!(download), Vec::new());
            while let Some(chunk) = download.next().await {
                archive.extend(chunk.ok().filter(|_| archive.len() < MAX_BYTES)?);
            }
            let mut archive = tar::Archive::new(archive.as_slice());
            let mut entry = archive.entries().ok()?.next()?.ok()?;
            if entry.header().entry_type().is_symlink() {
                path = without_dots(&path.with_file_name("").join(entry.link_name().ok()??));
                continue;
            }
            let mut contents = Vec::new();
            (&mut entry).take(MAX_BYTES as u64).read_to_end(&mut contents).ok()?;
            return Some((path.to_str()?.into(), contents)).filter(|it| !it.1.is_empty());
        }
        None
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain
}
