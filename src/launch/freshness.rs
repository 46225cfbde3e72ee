//! Tells, before each turn and in microseconds, whether a box still fits the settings.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::App;
use super::stamps::{Need, Stamps};
use crate::base::config::compose::COMPOSE_FILE;
use crate::base::config::{DOCKERFILE, PROJECT_FILE, Settings, Untrusted};
use crate::base::error::Result;
use crate::base::store::Revision;
use crate::gate::BoxContext;
use crate::launch::agents::accounts::Watch;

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
        app: &App,
        context: &BoxContext,
        companions: Vec<PathBuf>,
        login: Option<Watch>,
    ) -> Self {
        let projects = context.workspace.iter();
        let projects = projects
            .flat_map(|root| [PROJECT_FILE, COMPOSE_FILE, DOCKERFILE].map(|file| root.join(file)));
        let users =
            context.settings.env_files.iter().cloned().chain([app.directories.settings_file()]);
        let mut files = Stamps::default();
        files.add(users.chain(projects), Need::ReadSettings);
        files.add(context.view.ignore_files(), Need::NewBox);
        Self {
            companions,
            files,
            folders: context
                .view
                .outermost()
                .map(|root| (root.to_owned(), identity(root)))
                .collect(),
            login,
            checked: None,
            untrusted: context.settings.untrusted.clone(),
        }
    }

    pub(super) fn watching(mut self, file: Option<PathBuf>) -> Self {
        self.files.add(file, Need::NewBox);
        self
    }

    pub fn check(&mut self, app: &App, context: &BoxContext) -> Result<Change> {
        let need = self.files.look();
        self.checked.take_if(|_| need.is_some());
        let is_replaced = self.folders.iter().any(|(path, was)| identity(path) != *was);
        if need == Some(Need::NewBox)
            || is_replaced
            || self.has_old_login()
            || context.view.is_outdated()
        {
            return Ok(Change::NeedsNewBox);
        }
        let now = app.store.revision();
        if now.is_some() && now == self.checked {
            return Ok(Change::None);
        }
        let settings = app.settings(context.workspace.as_deref())?;
        let companions = context
            .workspace
            .as_ref()
            .map(|root| app.gate.companions(root))
            .transpose()?
            .unwrap_or_default();
        self.untrusted.clone_from(&settings.untrusted);
        // What is not trusted is not in the box, so it can change without a new one.
        if (Settings { untrusted: context.settings.untrusted.clone(), ..settings })
            != *context.settings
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
