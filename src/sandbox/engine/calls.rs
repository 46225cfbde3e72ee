//! The calls that boxes, images and services share.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use bollard::errors::Error as EngineError;
use bollard::models::{HealthConfig, ImageInspect};
use bollard::query_parameters::{CreateImageOptions, RemoveContainerOptions};
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Engine;
use crate::base::error::{Context, Error, Result};
use crate::base::text;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);
/// How often, and how far apart, to ask while the engine is removing a container by itself.
const REMOVAL_POLLS: (u32, Duration) = (100, Duration::from_millis(100));

/// A container in a listing. bollard's own type fails to parse the whole list if one container has
/// a state that only Podman knows.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listed {
    pub id: String,
    pub names: Option<Vec<String>>,
    pub labels: Option<HashMap<String, String>>,
    pub state: String,
}

impl Engine {
    /// Lists containers, running or not. `label` is a name, or `name=value`.
    pub async fn containers_with(&self, label: &str) -> Result<Vec<Listed>> {
        let filters = serde_json::json!({ "label": [label] }).to_string();
        let filters = utf8_percent_encode(&filters, NON_ALPHANUMERIC);
        let listed = self.get_json(&format!("/containers/json?all=true&filters={filters}")).await;
        listed.context("the engine cannot list containers")
    }

    pub(super) async fn get_json<T: DeserializeOwned>(&self, path: &str) -> io::Result<T> {
        let get_json = async {
            let answer = super::get(&self.socket, path).await?;
            let status = answer.status();
            let body = answer.into_body().collect().await.map_err(io::Error::other)?.to_bytes();
            match status.is_success() {
                true => Ok(serde_json::from_slice(&body)?),
                false => Err(io::Error::other(text::one_line(&String::from_utf8_lossy(&body)))),
            }
        };
        tokio::time::timeout(RESPONSE_TIMEOUT, get_json).await?
    }

    /// Identifies the engine, whichever path to its socket was used.
    pub fn address(&self) -> String {
        let real = std::fs::canonicalize(&self.socket);
        real.as_ref().unwrap_or(&self.socket).to_string_lossy().into()
    }

    pub async fn image(&self, name: &str) -> Result<Option<ImageInspect>> {
        match self.client.inspect_image(name).await {
            Err(error) if status(&error) == Some(404) => Ok(None),
            found => found.map(Some).map_err(failed(&format!("find the image {name}"))),
        }
    }

    pub async fn pull_if_missing(&self, name: &str) -> Result<ImageInspect> {
        match self.image(name).await? {
            Some(present) => Ok(present),
            None => self.pull(name).await,
        }
    }

    pub async fn pull(&self, name: &str) -> Result<ImageInspect> {
        tracing::info!("pulling {}", text::one_line(name));
        // With no tag, the engine would pull all of them.
        let has_tag = name.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
        let tag = (!has_tag).then(|| "latest".into());
        let options =
            CreateImageOptions { from_image: Some(name.into()), tag, ..Default::default() };
        let pulled =
            self.client.create_image(Some(options), None, None).try_for_each(async |_| Ok(()));
        let found = async { pulled.await.and(self.client.inspect_image(name).await) };
        let remedy = format!("run `{} pull {name}`, which has your logins", self.kind.name());
        found
            .await
            .map_err(|error| failed(&format!("pull {name}"))(error).fix(text::one_line(&remedy)))
    }

    /// Kills the container first, because Podman would wait for it to stop. A container that is
    /// already gone counts as removed.
    pub async fn remove(&self, container: &str) -> Result<()> {
        _ = self.client.kill_container(container, None).await;
        let (mut polls, pause) = REMOVAL_POLLS;
        loop {
            let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
            match self.client.remove_container(container, Some(options)).await {
                Err(error) if status(&error) == Some(404) => return Ok(()),
                Err(error) if status(&error) == Some(409) && polls > 0 => polls -= 1,
                removed => return removed.map_err(failed("remove a container")),
            }
            tokio::time::sleep(pause).await;
        }
    }
}

/// Turns off the health check that an image declares.
pub fn no_health_check() -> HealthConfig {
    HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }
}

/// The engine failures that callers treat specially. The API gives them no code of their own.
#[derive(PartialEq)]
pub enum Fault {
    PortInUse,
    /// The source of a bind does not exist where the engine runs.
    MissingHostPath,
}

impl Fault {
    pub fn of(error: &EngineError) -> Option<Self> {
        let message = message(error);
        let signs = [
            ("bind source path does not exist", Self::MissingHostPath),
            ("ounts denied", Self::MissingHostPath),
            ("statfs ", Self::MissingHostPath),
            ("address already in use", Self::PortInUse),
        ];
        signs.into_iter().find(|(sign, _)| message.contains(sign)).map(|(_, fault)| fault)
    }
}

pub fn failed(doing: &str) -> impl Fn(EngineError) -> Error {
    move |error| {
        Error::new(text::one_line(&format!("the engine cannot {doing}: {}", message(&error))))
    }
}

fn message(error: &EngineError) -> String {
    match error {
        EngineError::DockerResponseServerError { message, .. }
        | EngineError::DockerStreamError { error: message } => message.trim().into(),
        other => other.to_string().trim().into(),
    }
}

fn status(error: &EngineError) -> Option<u16> {
    match error {
        EngineError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}
