//! Tells, before each turn and in microseconds, whether a box still fits the settings.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Machine;
use super::stamps::{Need, Stamps};
use crate::agents::accounts::Watch;
use crate::config::compose::COMPOSE_FILE;
use crate::config::{DOCKERFILE, PROJECT_FILE, Settings, Untrusted};
use crate::error::Result;
use crate::gate::Scene;
use crate::store::Revision;

pub struct Freshness {
    companions: Vec<PathBuf>,
    files: Stamps,
    /// The folders that the box has, each with its device and inode.
    folders: Vec<(PathBuf, Option<(u64, u64)>)>,
    login: Option<Watch>,
    /// The store's revision when the settings were last found to fit.
    checked: Option<Revision>,
    pub untrusted: Option<Untrusted>,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    None,
    NeedsNewBox,
}

impl Freshness {
    pub(super) fn new(
        machine: &Machine,
        scene: &Scene,
        companions: Vec<PathBuf>,
        login: Option<Watch>,
    ) -> Self {
        let projects = scene.workspace.iter();
        let projects = projects
            .flat_map(|root| [PROJECT_FILE, COMPOSE_FILE, DOCKERFILE].map(|file| root.join(file)));
        let users =
            scene.settings.env_files.iter().cloned().chain([machine.directories.settings_file()]);
        let mut files = Stamps::default();
        files.add(users.chain(projects), Need::ReadSettings);
        files.add(scene.view.ignore_files(), Need::NewBox);
        Self {
            companions,
            files,
            folders: scene.view.outermost().map(|root| (root.to_owned(), identity(root))).collect(),
            login,
            checked: None,
            untrusted: scene.settings.untrusted.clone(),
        }
    }

    pub(super) fn watching(mut self, file: Option<PathBuf>) -> Self {
        self.files.add(file, Need::NewBox);
        self
    }

    pub fn check(&mut self, machine: &Machine, scene: &Scene) -> Result<Change> {
        let need = self.files.look();
        self.checked.take_if(|_| need.is_some());
        let is_replaced = self.folders.iter().any(|(path, was)| identity(path) != *was);
        if need == Some(Need::NewBox)
            || is_replaced
            || self.has_old_login()
            || scene.view.is_outdated()
        {
            return Ok(Change::NeedsNewBox);
        }
        let now = machine.store.revision();
        if now.is_some() && now == self.checked {
            return Ok(Change::None);
        }
        let settings = machine.settings(scene.workspace.as_deref())?;
        let companions = scene
            .workspace
            .as_ref()
            .map(|root| machine.gate.companions(root))
            .transpose()?
            .unwrap_or_default();
        self.untrusted.clone_from(&settings.untrusted);
        // What is not trusted is not in the box, so it can change without a new one.
        if (Settings { untrusted: scene.settings.untrusted.clone(), ..settings }) != *scene.settings
            || companions != self.companions
        {
            return Ok(Change::NeedsNewBox);
        }
        self.checked = now;
        Ok(Change::None)
    }

    pub fn has_old_login(&self) -> bool {
        self.login.as_ref().is_some_and(Watch::has_changed)
    }

    /// For a change that leaves no trace in a file or the store.
    pub fn doubt(&mut self) {
        self.checked = None;
    }
}

fn identity(folder: &Path) -> Option<(u64, u64)> {
    folder.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}
