//! Tells whether a running box still fits the settings. Every turn asks, so the usual answer takes
//! a few `stat` calls and reads no file.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::App;
use crate::base::config::compose::COMPOSE_FILE;
use crate::base::config::{DOCKERFILE, PROJECT_FILE, Settings, Untrusted};
use crate::base::error::Result;
use crate::base::host::files::changed_at;
use crate::base::store::Revision;
use crate::gate::BoxContext;

/// A folder that changed more recently than this could change again and keep the same change time.
const SETTLED: Duration = Duration::from_millis(50);

pub struct Freshness {
    companions: Vec<PathBuf>,
    /// If one of these changes, the settings are read again and compared.
    settings_files: Vec<StampedFile>,
    /// If one of these changes, only a new box fits.
    launch_files: Vec<StampedFile>,
    /// While none of these changes, none of the files above has. Most of those are missing, so these
    /// are fewer. Empty if the files have to be checked themselves.
    witnesses: Vec<StampedFile>,
    /// The folders that the box has, each with its device and inode.
    folders: Vec<(PathBuf, Option<(u64, u64)>)>,
    login: Option<StampedFile>,
    /// The store's revision when the settings were last found to fit.
    checked: Option<Revision>,
    pub untrusted: Option<Untrusted>,
}

/// A file, with the inode, size and change time that it last had. A missing file has none.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct StampedFile {
    path: PathBuf,
    stamp: Option<(u64, u64, SystemTime)>,
}

impl StampedFile {
    pub fn new(path: PathBuf) -> Self {
        Self { stamp: stamp(&path), path }
    }

    pub(super) fn has_changed(&self) -> bool {
        stamp(&self.path) != self.stamp
    }

    /// What changes whenever this file does: the file as it is now or, if it is missing, the folder
    /// in which it or a parent would have to appear.
    fn witness(&self) -> Self {
        let missing = self.path.ancestors().take_while(|it| it.symlink_metadata().is_err()).last();
        let folder = missing.and_then(Path::parent).map(|folder| Self::new(folder.into()));
        // A file system that keeps only whole seconds would need far longer to settle.
        let has_settled = |(.., changed): (u64, u64, SystemTime)| {
            changed.duration_since(UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() != 0)
                && changed + SETTLED < SystemTime::now()
        };
        let folder = folder.filter(|folder| folder.stamp.is_some_and(has_settled));
        folder.unwrap_or_else(|| Self::new(self.path.clone()))
    }
}

impl Freshness {
    /// `read_once` has the link to the agent's installed adapter, and the files that the box has copies of.
    pub(super) fn new(
        context: &BoxContext,
        companions: Vec<PathBuf>,
        login: Option<StampedFile>,
        read_once: impl Iterator<Item = PathBuf>,
    ) -> Self {
        let projects = context
            .workspace
            .iter()
            .flat_map(|root| [PROJECT_FILE, COMPOSE_FILE, DOCKERFILE].map(|file| root.join(file)));
        let users =
            context.settings.env_files.iter().cloned().chain([context.directories.settings_file()]);
        let users = users.chain(context.settings.setup.watched.iter().cloned());
        let inputs = context.view.inputs();
        Self {
            companions,
            settings_files: users.chain(projects).map(StampedFile::new).collect(),
            launch_files: inputs.into_iter().chain(read_once).map(StampedFile::new).collect(),
            witnesses: Vec::new(),
            folders: context.view.outermost().map(|root| (root.into(), identity(root))).collect(),
            login,
            checked: None,
            untrusted: context.settings.untrusted.clone(),
        }
    }

    pub fn needs_new_box(&mut self, app: &App, context: &BoxContext) -> Result<bool> {
        let is_replaced = self.folders.iter().any(|(path, was)| identity(path) != *was);
        if self.check_files() || is_replaced || self.has_old_login() || context.view.is_outdated() {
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

    /// Returns whether a file has changed that calls for a new box.
    fn check_files(&mut self) -> bool {
        if !self.witnesses.is_empty() && !self.witnesses.iter().any(StampedFile::has_changed) {
            return false;
        }
        // The witnesses are stamped before the files, so that no change falls between the two.
        let files = self.settings_files.iter().chain(&self.launch_files);
        let witnesses: BTreeSet<_> = files.map(StampedFile::witness).collect();
        for file in &mut self.settings_files {
            if std::mem::replace(&mut file.stamp, stamp(&file.path)) != file.stamp {
                self.checked = None;
            }
        }
        let is_stale = self.launch_files.iter().any(StampedFile::has_changed);
        self.witnesses = if is_stale { Vec::new() } else { witnesses.into_iter().collect() };
        is_stale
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

#[cfg(test)]
#[test]
fn a_witness_changes_wherever_its_file_appears_or_is_edited() {
    let scratch = tempfile::tempdir().unwrap();
    let at = |name: &str| scratch.path().join(name);
    std::fs::create_dir(at("elsewhere")).unwrap();
    std::os::unix::fs::symlink("elsewhere/target", at("link")).unwrap();
    let cases = [("a", "a"), ("a", "a"), ("b/c", "b/c"), ("link", "elsewhere/target")];
    for (watched, written) in cases {
        std::thread::sleep(2 * SETTLED);
        let witness = StampedFile::new(at(watched)).witness();
        assert!(!witness.has_changed(), "{watched}");
        std::fs::create_dir_all(at(written).parent().unwrap()).unwrap();
        std::fs::write(at(written), "new").unwrap();
        assert!(witness.has_changed(), "{watched}");
    }
}
