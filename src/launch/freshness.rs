//! Tells whether a running box still fits the settings. Every turn asks, so the usual answer takes
//! a few `stat` calls and reads no file.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::App;
use crate::base::config::compose::COMPOSE_FILE;
use crate::base::config::{DOCKERFILE, PROJECT_FILE, Settings, Untrusted};
use crate::base::error::Result;
use crate::base::host::files::changed_at;
use crate::base::store::Revision;
use crate::gate::BoxContext;

pub struct Freshness {
    companions: Vec<PathBuf>,
    /// If one of these changes, the settings are read again and compared.
    settings_files: Vec<StampedFile>,
    /// If one of these changes, only a new box fits.
    launch_files: Vec<StampedFile>,
    /// The folders that the box has, each with its device and inode.
    folders: Vec<(PathBuf, Option<(u64, u64)>)>,
    login: Option<StampedFile>,
    /// The store's revision when the settings were last found to fit.
    checked: Option<Revision>,
    pub untrusted: Option<Untrusted>,
}

/// A file, with the inode, size and change time that it last had. A missing file has none.
#[derive(Debug, Clone)]
pub struct StampedFile {
    path: PathBuf,
    stamp: Option<(u64, u64, SystemTime)>,
}

impl StampedFile {
    pub fn new(path: PathBuf) -> Self {
        Self { stamp: stamp(&path), path }
    }

    fn has_changed(&self) -> bool {
        stamp(&self.path) != self.stamp
    }
}

impl Freshness {
    /// `adapter` is the link to the agent's installed adapter.
    pub(super) fn new(
        context: &BoxContext,
        companions: Vec<PathBuf>,
        login: Option<StampedFile>,
        adapter: Option<PathBuf>,
    ) -> Self {
        let projects = context
            .workspace
            .iter()
            .flat_map(|root| [PROJECT_FILE, COMPOSE_FILE, DOCKERFILE].map(|file| root.join(file)));
        let users =
            context.settings.env_files.iter().cloned().chain([context.directories.settings_file()]);
        let ignore_files = context.view.ignore_files();
        Self {
            companions,
            settings_files: users.chain(projects).map(StampedFile::new).collect(),
            launch_files: ignore_files.into_iter().chain(adapter).map(StampedFile::new).collect(),
            folders: context.view.outermost().map(|root| (root.into(), identity(root))).collect(),
            login,
            checked: None,
            untrusted: context.settings.untrusted.clone(),
        }
    }

    pub fn needs_new_box(&mut self, app: &App, context: &BoxContext) -> Result<bool> {
        for file in &mut self.settings_files {
            if std::mem::replace(&mut file.stamp, stamp(&file.path)) != file.stamp {
                self.checked = None;
            }
        }
        let is_replaced = self.folders.iter().any(|(path, was)| identity(path) != *was);
        if self.launch_files.iter().any(StampedFile::has_changed)
            || is_replaced
            || self.has_old_login()
            || context.view.is_outdated()
        {
            return Ok(true);
        }
        let now = app.store.revision();
        if now.is_some() && now == self.checked {
            return Ok(false);
        }
        let settings = app.settings(context.workspace.as_deref())?;
        let workspace = context.workspace.as_ref();
        let companions = workspace.map_or(Ok(Vec::new()), |root| app.gate.companions(root))?;
        self.untrusted.clone_from(&settings.untrusted);
        // Settings that the user has not trusted are not in force, so a change to them needs no new box.
        if (Settings { untrusted: context.settings.untrusted.clone(), ..settings })
            != *context.settings
            || companions != self.companions
        {
            return Ok(true);
        }
        self.checked = now;
        Ok(false)
    }

    pub fn has_old_login(&self) -> bool {
        self.login.as_ref().is_some_and(StampedFile::has_changed)
    }

    /// Makes the next check read the settings, after a change that shows in no file and not in the store.
    pub fn invalidate(&mut self) {
        self.checked = None;
    }
}

fn identity(folder: &Path) -> Option<(u64, u64)> {
    folder.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn stamp(file: &Path) -> Option<(u64, u64, SystemTime)> {
    file.metadata().ok().map(|metadata| (metadata.ino(), metadata.len(), changed_at(&metadata)))
}
