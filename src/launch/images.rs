//! Gives a container box its image: the one that the settings name, or else the workspace's own.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::{App, preview};
use crate::base::config::{BackendSetting, Settings};
use crate::base::error::{Context, Error, Result};
use crate::sandbox::images::{self, Builder, Caching, Image, Origin, Recipe, Recipes};
use crate::sandbox::{Backend, Containers, ProbeDepth};
use crate::workspace::{View, WorkspaceRoots};

/// What boxgate built an image from, and what it would build it from now.
pub(super) struct Built(Origin, Recipes);

/// `boxgate build`. Returns the image's name.
pub async fn build(app: &App, place: Option<&WorkspaceRoots>, caching: Caching) -> Result<String> {
    let workspace = place.map(|place| place.root.as_path());
    let settings = app.settings(workspace)?;
    let containers = find_engine(app, &settings, place).await?;
    let builder = Builder { engine: &containers.engine, directories: &app.directories };
    let name = match &settings.container.image {
        Some(name) if caching == Caching::Fresh => {
            containers.engine.pull(name).await.map(|_| name.clone())?
        }
        Some(name) => containers.engine.pull_if_missing(name).await.map(|_| name.clone())?,
        None => {
            let recipes = Recipes::of(&settings, workspace)?;
            if let Some(warning) = recipes.warning() {
                tracing::warn!("{warning}");
            }
            let tag = recipes.tag();
            builder.renew(&chain(app, recipes, place).await?, caching).await.map(|()| tag)?
        }
    };
    builder.guest().await.map(|_| name)
}

/// Pulls or builds the image if it is missing. Only a container has one.
pub(super) async fn provide(
    app: &App,
    backend: &Backend,
    settings: &Settings,
    place: Option<&WorkspaceRoots>,
) -> Result<(Option<Image>, Option<Built>)> {
    let Some(containers) = backend.containers() else { return Ok((None, None)) };
    let (engine, workspace) = (&containers.engine, place.map(|place| place.root.as_path()));
    let builder = Builder { engine, directories: &app.directories };
    let (found, recipes) = match &settings.container.image {
        Some(name) => (engine.pull_if_missing(name).await?, None),
        None => {
            let recipes = Recipes::of(settings, workspace)?;
            let mut found = engine.image(&recipes.tag()).await?;
            if found.is_none() {
                builder.complete(&chain(app, recipes.clone(), place).await?).await?;
                found = engine.image(&recipes.tag()).await?;
            }
            let gone = || Error::new("the image was removed just now").fix("try again");
            (found.ok_or_else(gone)?, Some(recipes))
        }
    };
    let (mut image, origin) = Image::new(found, containers.user(), builder.guest().await?);
    let name = settings.container.image.clone().or(recipes.as_ref().map(Recipes::tag));
    image.trust_stores = builder.trust_stores(&name.unwrap_or_default(), &image).await?;
    Ok((Some(image), recipes.map(|recipes| Built(origin, recipes))))
}

/// Surveys the project for the build alone. The box's own survey comes after the build, since it
/// would otherwise be minutes old.
async fn chain(app: &App, recipes: Recipes, place: Option<&WorkspaceRoots>) -> Result<Vec<Recipe>> {
    let view = match place.filter(|_| recipes.copies_files()) {
        Some(place) => preview(app, place)?.0.view,
        None => Arc::default(),
    };
    spawn_blocking(move || recipes.chain(&view)).await.context("cannot read the project")?
}

/// The engine to build on, even where `auto` would run boxes on bubblewrap.
async fn find_engine(
    app: &App,
    settings: &Settings,
    place: Option<&WorkspaceRoots>,
) -> Result<Containers> {
    let programs = app.programs(place)?;
    let chooser = app.chooser(settings, &programs);
    let probe = |backend| chooser.probe(backend, ProbeDepth::Presence);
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

impl Built {
    /// Says whether the image is out of date. The project is read while the container starts.
    pub(super) fn warnings(self, view: Arc<View>) -> tokio::task::JoinHandle<Vec<String>> {
        let Self(origin, recipes) = self;
        spawn_blocking(move || {
            let inputs = recipes.chain(&view).ok().map(|chain| images::inputs(&chain));
            let outdated = origin.warning(inputs.as_deref(), jiff::Timestamp::now());
            outdated.into_iter().chain(recipes.warning()).collect()
        })
    }
}
