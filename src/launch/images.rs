//! Gives a container box its image: the one that the settings name, or else the workspace's own.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::App;
use crate::base::config::{BackendSetting, Settings};
use crate::base::error::{Context, Error, Result};
use crate::base::host::Programs;
use crate::sandbox::images::{self, Builder, Caching, Image, Origin, Recipe, Recipes};
use crate::sandbox::{Containers, Scrutiny};
use crate::workspace::{Place, View};

/// An image that boxgate built, and what it would build now.
pub(super) struct Built(Origin, Recipes);

impl App {
    /// `boxgate build`. Returns the image's name.
    pub async fn build_image(&self, place: Option<&Place>, caching: Caching) -> Result<String> {
        let workspace = place.map(|place| place.root.as_path());
        let settings = self.settings(workspace)?;
        let containers = self.some_engine(&settings, place).await?;
        let builder = Builder { engine: &containers.engine, directories: &self.directories };
        let name = match &settings.container.image {
            Some(name) if caching == Caching::Fresh => {
                containers.engine.pull(name).await.map(|_| name.clone())?
            }
            Some(name) => containers.engine.pull_if_missing(name).await.map(|_| name.clone())?,
            None => {
                let recipes = Recipes::of(&settings, workspace)?;
                recipes.warning().into_iter().for_each(|warning| tracing::warn!("{warning}"));
                let tag = recipes.tag();
                builder.renew(&self.chain(recipes, place).await?, caching).await.map(|()| tag)?
            }
        };
        builder.guest().await.map(|_| name)
    }

    pub(super) async fn provide_image(
        &self,
        containers: &Containers,
        settings: &Settings,
        place: Option<&Place>,
    ) -> Result<(Image, Option<Built>)> {
        let (engine, workspace) = (&containers.engine, place.map(|place| place.root.as_path()));
        let builder = Builder { engine, directories: &self.directories };
        let (found, recipes) = match &settings.container.image {
            Some(name) => (engine.pull_if_missing(name).await?, None),
            None => {
                let recipes = Recipes::of(settings, workspace)?;
                let mut found = engine.image(&recipes.tag()).await?;
                if found.is_none() {
                    builder.complete(&self.chain(recipes.clone(), place).await?).await?;
                    found = engine.image(&recipes.tag()).await?;
                }
                let gone = || Error::new("the image was removed just now").fix("try again");
                (found.ok_or_else(gone)?, Some(recipes))
            }
        };
        let (image, origin) = Image::new(found, containers.user(), builder.guest().await?);
        Ok((image, recipes.map(|recipes| Built(origin, recipes))))
    }

    /// It takes a look of its own: the one for the box must come after a build, which takes minutes.
    async fn chain(&self, recipes: Recipes, place: Option<&Place>) -> Result<Vec<Recipe>> {
        let view = match place.filter(|_| recipes.copies_files()) {
            Some(place) => self.preview(place)?.0.view,
            None => Arc::default(),
        };
        spawn_blocking(move || recipes.chain(&view)).await.context("cannot read the project")?
    }

    /// An image is for an engine, also where boxes would run on something else.
    async fn some_engine(&self, settings: &Settings, place: Option<&Place>) -> Result<Containers> {
        let programs = Programs::new(self.box_writable(place)?);
        let chooser = self.chooser(settings, &programs);
        let probe = |backend| chooser.probe(backend, Scrutiny::Presence);
        let backend = match settings.backend {
            BackendSetting::Auto => match probe(BackendSetting::Docker).await {
                Ok(backend) => backend,
                Err(first) => probe(BackendSetting::Podman).await.map_err(|second| Error {
                    what: format!("images need Docker or Podman: {}; {}", first.what, second.what),
                    ..first
                })?,
            },
            named => probe(named).await?,
        };
        backend.containers().cloned().ok_or_else(|| {
            Error::usage(format!("{} needs no image", backend.name()))
                .fix("add --backend docker or --backend podman")
        })
    }
}

impl Built {
    /// Starts at once, so that it reads the project while the container starts.
    pub(super) fn warnings(self, view: Arc<View>) -> tokio::task::JoinHandle<Vec<String>> {
        let Self(origin, recipes) = self;
        spawn_blocking(move || {
            let inputs = recipes.chain(&view).ok().map(|chain| images::inputs(&chain));
            let outdated = origin.warning(inputs.as_deref(), jiff::Timestamp::now());
            outdated.into_iter().chain(recipes.warning()).collect()
        })
    }
}
