//! Which boxes there are, and which of them a killed boxgate has left behind.
//!
//! Each box has a folder, with its record and the files that a container mounts. A container also
//! carries the record as labels. Nothing is judged by its age or its name.

mod supervisor;

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
pub use supervisor::State;
use supervisor::Supervisor;

use super::Backend;
use super::engine::{Engine, Kind};
use crate::base::config::{Directories, digest};
use crate::base::error::{Context, Error, Result};
use crate::base::host::files::{create_private_directory, read_own};

const RECORD_FILE: &str = "record.json";
/// The label that holds the record. The other labels repeat parts of it, for people and filters.
const RECORD_LABEL: &str = "boxgate.box";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub backend: String,
    pub agent: String,
    pub workspace: Option<String>,
    /// A digest of the workspace's path, which also distinguishes paths that are not UTF-8.
    pub key: String,
    supervisor: Supervisor,
    /// The socket of the engine that has its container.
    engine: Option<String>,
}

/// A box's folder. Dropping it removes the folder.
pub struct Entry {
    pub record: Record,
    pub folder: PathBuf,
}

/// A box that was found by its folder, its container or both.
pub struct Found {
    pub record: Record,
    pub state: State,
    pub container: Option<(Engine, String)>,
    folder: Option<PathBuf>,
}

#[derive(Default)]
pub struct Inventory {
    pub boxes: Vec<Found>,
    /// Engines that could not be asked.
    pub failures: Vec<Error>,
    /// The addresses of the engines that listed their containers.
    answered: Vec<String>,
    without_record: Vec<PathBuf>,
}

impl Record {
    pub fn labels(&self) -> HashMap<String, String> {
        let labels = [
            (RECORD_LABEL, serde_json::json!(self).to_string()),
            ("boxgate.workspace", self.workspace.clone().unwrap_or_default()),
            ("boxgate.supervisor.pid", self.supervisor.pid.to_string()),
            ("boxgate.supervisor.start", self.supervisor.start.clone()),
        ];
        labels.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    pub fn pid(&self) -> i32 {
        self.supervisor.pid
    }
}

pub fn workspace_key(workspace: Option<&Path>) -> String {
    digest(workspace.unwrap_or("".as_ref()).as_os_str().as_bytes())[..16].into()
}

impl Entry {
    pub fn create(
        directories: &Directories,
        backend: &Backend,
        agent: &str,
        workspace: Option<&Path>,
    ) -> Result<Self> {
        let record = Record {
            id: uuid::Uuid::now_v7().simple().to_string(),
            backend: backend.name().into(),
            agent: agent.into(),
            workspace: workspace.map(|workspace| workspace.to_string_lossy().into()),
            key: workspace_key(workspace),
            supervisor: Supervisor::this_process(),
            engine: backend.containers().map(|containers| containers.engine.address()),
        };
        let entry = Self { folder: directories.boxes().join(&record.id), record };
        create_private_directory(&directories.boxes())?;
        // Until the record is written, this keeps other launches from removing the folder.
        let _making = File::open(directories.boxes()).inspect(|all| _ = all.lock_shared());
        create_private_directory(&entry.folder)?;
        fs::write(entry.folder.join(RECORD_FILE), serde_json::json!(entry.record).to_string())
            .with_context(|| format!("cannot write in {}", entry.folder.display()))?;
        Ok(entry)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        _ = remove_folder(&self.folder);
    }
}

impl Inventory {
    /// Lists the boxes of every engine that is found. A missing engine is a failure only if a
    /// record says that it has a box.
    pub async fn of_all_engines(directories: &Directories) -> Self {
        let (mut engines, mut failures) = (Vec::<Engine>::new(), Vec::new());
        for kind in Kind::ALL {
            match Engine::find(kind, &directories.home).await {
                Ok(engine) if engines.iter().any(|known| known.address() == engine.address()) => {}
                Ok(engine) => engines.push(engine),
                Err(error) => failures.push((kind, error)),
            }
        }
        let mut inventory = Self::take(directories, &engines).await;
        for (kind, error) in failures {
            let is_unasked = |it: &Found| it.record.backend == kind.name() && !inventory.knows(it);
            if inventory.boxes.iter().any(is_unasked) {
                inventory.failures.push(error);
            }
        }
        inventory
    }

    pub async fn take(directories: &Directories, engines: &[Engine]) -> Self {
        let (mut inventory, observer) = (Self::default(), Supervisor::this_process());
        // Read the supervisors' states before the containers: a supervisor that is dead by now
        // cannot create a container that the list would miss.
        for folder in fs::read_dir(directories.boxes()).into_iter().flatten().flatten() {
            let text = read_own(&folder.path().join(RECORD_FILE)).ok().flatten();
            match text.and_then(|text| serde_json::from_str(&text).ok()) {
                Some(record) => {
                    inventory.find_or_add(record, &observer).folder = Some(folder.path())
                }
                None => inventory.without_record.push(folder.path()),
            }
        }
        for engine in engines {
            let listed =
                containers_of(engine).await.map_err(|error| inventory.failures.push(error));
            let Ok(containers) = listed else { continue };
            inventory.answered.push(engine.address());
            for (id, record) in containers {
                let found = inventory.find_or_add(record, &observer);
                let container = Some((engine.clone(), id));
                if found.container.is_none() {
                    found.container = container;
                } else {
                    // A box's helper containers carry its record too. They go first, so that pruning
                    // removes them before the folder that they mount.
                    let (record, state) = (found.record.clone(), found.state);
                    inventory.boxes.insert(0, Found { record, state, container, folder: None });
                }
            }
        }
        inventory
    }

    fn find_or_add(&mut self, record: Record, observer: &Supervisor) -> &mut Found {
        let place =
            self.boxes.iter().position(|found| found.record == record).unwrap_or_else(|| {
                let state = record.supervisor.state(observer);
                self.boxes.push(Found { record, state, container: None, folder: None });
                self.boxes.len() - 1
            });
        &mut self.boxes[place]
    }

    /// Whether we know for certain if the box has a container.
    fn knows(&self, found: &Found) -> bool {
        found.container.is_some()
            || found.record.engine.as_ref().is_none_or(|engine| self.answered.contains(engine))
    }

    /// Removes what is left over of this workspace, and of boxes that had none. Returns each outcome.
    pub async fn prune(&self, workspace: Option<&Path>) -> Vec<Result<&Found>> {
        let keys = [workspace_key(workspace), workspace_key(None)];
        let mut outcomes = Vec::new();
        for folder in &self.without_record {
            _ = remove_if_unfinished(folder);
        }
        for found in self.boxes.iter().filter(|found| keys.contains(&found.record.key)) {
            if found.state == State::LeftOver && self.knows(found) {
                outcomes.push(found.remove().await.map(|()| found));
            }
        }
        outcomes
    }
}

impl Found {
    /// Removes the container first, because it mounts files from the folder.
    async fn remove(&self) -> Result<()> {
        if let Some((engine, id)) = &self.container {
            engine.remove(id).await?;
        }
        let Some(folder) = &self.folder else { return Ok(()) };
        remove_folder(folder).with_context(|| format!("cannot remove {}", folder.display()))
    }
}

async fn containers_of(engine: &Engine) -> Result<Vec<(String, Record)>> {
    let listed = engine.containers_with(RECORD_LABEL).await?.into_iter();
    let record = |labels: HashMap<_, String>| serde_json::from_str(labels.get(RECORD_LABEL)?).ok();
    Ok(listed.filter_map(|it| Some((it.id, record(it.labels?)?))).collect())
}

/// Removes a folder whose boxgate was killed before it had written the record.
fn remove_if_unfinished(folder: &Path) -> std::io::Result<()> {
    let (all, record) = (File::open(folder.join(".."))?, folder.join(RECORD_FILE));
    all.try_lock()?;
    if fs::metadata(&record).is_ok_and(|record| record.len() == 0) {
        fs::remove_file(record)?;
    }
    let removed = fs::remove_dir(folder);
    // Closing would not unlock while a child between fork and exec still shares the descriptor.
    all.unlock().and(removed)
}

/// The record goes last, so that what cannot be removed is found again.
fn remove_folder(folder: &Path) -> std::io::Result<()> {
    let remove = || -> std::io::Result<()> {
        for entry in fs::read_dir(folder)?.flatten().filter(|it| it.file_name() != RECORD_FILE) {
            fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()))?;
        }
        fs::remove_dir_all(folder)
    };
    // Another launch may be doing the same.
    match remove() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
