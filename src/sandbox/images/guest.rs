//! Provides the guest as a Linux executable. On a Mac, the engine builds it from source, once.

use std::io::{Read, Write};
use std::path::Path;

use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{CreateImageOptions, DownloadFromContainerOptions};
use bytes::Bytes;
use futures_util::TryStreamExt;

use super::Builder;
use super::recipe::Recipe;
use crate::base::config::digest;
use crate::base::error::{Context, Error, Result};
use crate::guest::{EXECUTABLE, SOURCES};
use crate::sandbox::engine::{Archive, Engine, failed};

/// This variable makes Linux build the guest as a Mac does, so that tests can cover that path.
const FROM_SOURCE: &str = "BOXGATE_GUEST_FROM_SOURCE";
const CANNOT_PACK: &str = "cannot pack the guest";
pub const GUEST_IN_ITS_IMAGE: &str = "/guest";

impl Builder<'_> {
    pub async fn guest(&self) -> Result<Bytes> {
        if cfg!(target_os = "linux") && std::env::var_os(FROM_SOURCE).is_none() {
            return Ok(Bytes::from_static(EXECUTABLE));
        }
        let recipe = recipe()?;
        // The file is per engine, because two engines may differ in processor architecture.
        let file = self.file_for(&recipe.tag, "guest")?;
        let _lock = self.lock(&recipe.tag).await?;
        if let Ok(built) = std::fs::read(&file) {
            return Ok(built.into());
        }
        self.build(&recipe, "", super::Caching::Use).await?;
        let guest = self.extract(&recipe.tag).await?;
        let save = || {
            let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
            draft.write_all(&guest)?;
            draft.persist(&file).map_err(std::io::Error::from)
        };
        save().with_context(|| format!("cannot write {}", file.display()))?;
        Ok(guest.into())
    }

    async fn extract(&self, image: &str) -> Result<Vec<u8>> {
        let client = &self.engine.client;
        let (image, cmd) = (Some(image.into()), Some(vec!["/guest".into()]));
        let body = ContainerCreateBody { image, cmd, ..Default::default() };
        let id =
            client.create_container(None, body).await.map_err(failed("create a container"))?.id;
        let options = DownloadFromContainerOptions { path: "/guest".into() };
        let archive =
            client.download_from_container(&id, Some(options)).map_ok(Vec::from).try_concat().await;
        self.engine.remove(&id).await?;

        let (archive, mut guest) = (archive.map_err(failed("hand over the guest"))?, Vec::new());
        let mut archive = tar::Archive::new(archive.as_slice());
        let entry = archive.entries().ok().and_then(|mut entries| entries.next()?.ok());
        let mut entry = entry.ok_or_else(|| Error::new("the engine has built no guest"))?;
        entry.read_to_end(&mut guest).context("cannot read the guest")?;
        Ok(guest)
    }
}

/// An image that holds the guest and nothing else. Returns its name.
pub async fn image_of_guest(engine: &Engine, guest: &[u8]) -> Result<String> {
    let image = format!("localhost/boxgate-guest:{}", &digest(guest)[..16]);
    if engine.client.inspect_image(&image).await.is_err() {
        let mut archive = Archive::default();
        archive.add_file(GUEST_IN_ITS_IMAGE.as_ref(), guest, true).context(CANNOT_PACK)?;
        let (from_src, repo) = (Some("-".into()), Some(image.clone()));
        let options = CreateImageOptions { from_src, repo, ..Default::default() };
        let body = bollard::body_full(archive.finish()?);
        let import = engine.client.create_image(Some(options), Some(body), None);
        import.try_for_each(async |_| Ok(())).await.map_err(failed("import an image"))?;
    }
    Ok(image)
}

fn recipe() -> Result<Recipe> {
    let mut context = Archive::default();
    for (path, text) in SOURCES {
        context.add_file(Path::new(path), text.as_bytes(), false).context(CANNOT_PACK)?;
    }
    let mut recipe = Recipe::new(String::new(), include_str!("guest.Dockerfile"), context)?;
    recipe.tag = format!("localhost/boxgate-guest-build:{}", &digest(&recipe.context)[..16]);
    Ok(recipe)
}
