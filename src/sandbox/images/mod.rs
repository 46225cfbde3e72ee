//! Finds a box's image, and has the engine build it when it is missing. Progress goes to stderr.

mod dockerfile;
mod guest;
mod recipe;
#[cfg(test)]
mod tests;
mod tool_versions;
mod trust_stores;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use bollard::body_full;
use bollard::errors::Error as EngineError;
use bollard::models::ImageInspect;
use bollard::query_parameters::BuildImageOptions;
use bytes::Bytes;
use futures_util::StreamExt;
pub use guest::{GUEST_IN_ITS_IMAGE, image_of_guest};
use jiff::Timestamp;
pub use recipe::{Recipe, Recipes, inputs};

use super::engine::{Engine, failed};
use super::lock_when_free;
use crate::base::config::{Directories, digest};
use crate::base::error::{Context, Error, Result};
use crate::base::host::files::create_private_directory;
use crate::base::log::Stderr;
use crate::base::text;

const VERSION_LABEL: &str = "boxgate.version";
const INPUTS_LABEL: &str = "boxgate.inputs";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const OLD_AFTER_DAYS: i64 = 30;
const TAIL_BYTES: usize = 1500;

/// All that a container box takes in place of the host's system.
#[derive(Debug, Clone)]
pub struct Image {
    /// The image's id and not its tag, because another build may move the tag.
    pub id: String,
    pub variables: BTreeMap<String, String>,
    pub user: (u32, u32),
    pub guest: Bytes,
    pub trust_stores: trust_stores::TrustStores,
}

/// What an image was built from and when, which tells whether it is outdated.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    version: String,
    inputs: String,
    created: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Caching {
    Use,
    /// Pull again, and run every step.
    Fresh,
}

pub struct Builder<'a> {
    pub engine: &'a Engine,
    pub directories: &'a Directories,
}

impl Image {
    pub fn new(found: ImageInspect, user: (u32, u32), guest: Bytes) -> (Self, Origin) {
        let config = found.config.unwrap_or_default();
        let mut labels = config.labels.unwrap_or_default();
        let origin = Origin {
            version: labels.remove(VERSION_LABEL).unwrap_or_default(),
            inputs: labels.remove(INPUTS_LABEL).unwrap_or_default(),
            created: found.created.and_then(|created| created.parse().ok()),
        };
        let variables = config.env.iter().flatten().filter_map(|it| it.split_once('='));
        let variables = variables.map(|(name, value)| (name.into(), value.into())).collect();
        let (id, trust_stores) = (found.id.unwrap_or_default(), BTreeMap::new());
        (Self { id, variables, user, guest, trust_stores }, origin)
    }
}

impl Origin {
    /// Names the first reason why the image is outdated. `inputs` is `None` if they are unreadable.
    pub fn warning(&self, inputs: Option<&str>, now: Timestamp) -> Option<String> {
        let days = self.created.map_or(0, |created| now.duration_since(created).as_hours() / 24);
        let (what, command) = if self.version != VERSION {
            let version = text::shortened(&text::one_line(&self.version), 20);
            (format!("was built by another boxgate version ({version})"), "boxgate build")
        } else if inputs != Some(&self.inputs) {
            ("was built from inputs that have since changed".into(), "boxgate build")
        } else if days > OLD_AFTER_DAYS {
            (format!("is {days} days old"), "boxgate build --fresh")
        } else {
            return None;
        };
        Some(format!("the box's image {what}; `{command}` renews it"))
    }
}

impl Builder<'_> {
    /// Builds the images of the chain that are missing.
    pub async fn complete(&self, chain: &[Recipe]) -> Result<()> {
        let mut inputs_of_parent = None;
        for (index, recipe) in chain.iter().enumerate() {
            let _lock = self.lock(&recipe.tag).await?;
            let wanted = inputs(&chain[..=index]);
            let label = match self.engine.image(&recipe.tag).await? {
                Some(found) => found.config.and_then(|it| it.labels?.remove(INPUTS_LABEL)),
                None => {
                    // What is built on an outdated image is outdated too.
                    let is_current =
                        inputs_of_parent.is_none_or(|it| it == Some(inputs(&chain[..index])));
                    let label = if is_current { wanted } else { "outdated".into() };
                    self.build(recipe, &label, Caching::Use).await?;
                    Some(label)
                }
            };
            inputs_of_parent = Some(label);
        }
        Ok(())
    }

    pub async fn renew(&self, chain: &[Recipe], caching: Caching) -> Result<()> {
        for (index, recipe) in chain.iter().enumerate() {
            let _lock = self.lock(&recipe.tag).await?;
            self.build(recipe, &inputs(&chain[..=index]), caching).await?;
        }
        Ok(())
    }

    async fn build(&self, recipe: &Recipe, inputs: &str, caching: Caching) -> Result<()> {
        // Pull each image ourselves, because the build's `pull` option would also look for
        // boxgate's local images in a registry.
        for image in recipe.pulls.iter().filter(|_| caching == Caching::Fresh) {
            self.engine.pull(image).await?;
        }
        report(&format!("boxgate: building {}\n", recipe.tag));
        let labels = [(VERSION_LABEL, VERSION), (INPUTS_LABEL, inputs)];
        let options = BuildImageOptions {
            dockerfile: recipe::DOCKERFILE_IN_CONTEXT.into(),
            t: Some(recipe.tag.clone()),
            buildargs: Some(recipe.arguments.clone()),
            labels: Some(HashMap::from(labels.map(|(name, value)| (name.into(), value.into())))),
            nocache: caching == Caching::Fresh,
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let context = Some(body_full(recipe.context.clone()));
        let mut events = std::pin::pin!(self.engine.client.build_image(options, None, context));
        let mut progress = Progress::default();
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| progress.failure(&recipe.tag, error))?;
            // A pull reports every few kilobytes, and then once that a layer is complete.
            let status = event.status.filter(|it| it.starts_with("Pull")).map(|it| it + "\n");
            if let Some(text) = event.stream.or(status) {
                progress.add(&text);
            }
        }
        let missing =
            EngineError::DockerStreamError { error: "the build ended without an image".into() };
        let built = self.engine.image(&recipe.tag).await?;
        built.map(drop).ok_or_else(|| progress.failure(&recipe.tag, missing))
    }

    /// Takes the lock that any boxgate of this user holds while it builds that image.
    async fn lock(&self, tag: &str) -> Result<File> {
        let path = self.file_for(tag, "lock")?;
        let tell = || report(&format!("boxgate: waiting for another build of {tag}\n"));
        let locked = lock_when_free(File::create(&path), tell).await;
        locked.with_context(|| format!("cannot lock {}", path.display()))
    }

    fn file_for(&self, tag: &str, extension: &str) -> Result<PathBuf> {
        let folder = self.directories.cache.join("images");
        create_private_directory(&folder)?;
        let name = digest(format!("{} {tag}", self.engine.address()).as_bytes());
        Ok(folder.join(&name[..24]).with_extension(extension))
    }
}

/// The step that a build is at, and the end of what that has printed.
#[derive(Default)]
struct Progress {
    step: String,
    tail: String,
}

impl Progress {
    fn add(&mut self, printed: &str) {
        // Docker colours what a step prints on stderr.
        let printed = text::printable(&printed.replace("\x1b[91m", "").replace("\x1b[0m", ""));
        report(&printed);
        for line in printed.split_inclusive('\n') {
            // Podman puts the number of the stage first.
            let words =
                line.strip_prefix('[').and_then(|it| it.split_once("] ")).map_or(line, |it| it.1);
            if words.starts_with("Step ") || words.starts_with("STEP ") {
                (self.step, self.tail) = (text::shortened(line.trim(), 300), String::new());
            } else if !line.starts_with(" --->") {
                self.tail.push_str(line);
            }
        }
        let excess = self.tail.floor_char_boundary(self.tail.len().saturating_sub(TAIL_BYTES));
        self.tail.drain(..excess);
    }

    fn failure(&self, tag: &str, error: EngineError) -> Error {
        let doing = match self.step.as_str() {
            "" => format!("build {tag}"),
            step => format!("build {tag} past `{step}`"),
        };
        failed(&doing)(error).with_output(&self.tail).fix(
            "mend that step, and try it with `boxgate build`; pull a private image yourself first",
        )
    }
}

fn report(progress: &str) {
    _ = Stderr.write_all(progress.as_bytes());
}
