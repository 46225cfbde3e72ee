//! Runs a project's services on a container engine.
//!
//! The agent controls a service, so a service gets no more than the box has. All of them share one
//! network that has only loopback. Two containers that run nothing but the guest join it to the
//! host's loopback, through sockets in a volume, and only inward.

mod health;
mod specs;
mod up;

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bollard::query_parameters::{ListVolumesOptions, RemoveContainerOptions, RemoveVolumeOptions};
pub use up::up;

use crate::base::config::{BackendSetting, digest};
use crate::base::error::{Error, Result};
use crate::sandbox::engine::{Engine, Kind, failed};

/// The label on a stack's containers and volumes. Its value is the stack's name.
const PROJECT_LABEL: &str = "boxgate.services";
/// A digest of the container's specification and copied files, which tells when it must be remade.
const DIGEST_LABEL: &str = "boxgate.services.digest";

/// One workspace's services on one engine.
pub struct Stack {
    engine: Engine,
    name: String,
}

struct Container {
    id: String,
    name: String,
    digest: String,
    is_running: bool,
}

impl Stack {
    /// The stack on every engine that answers, or only on the one that is set as the back end.
    pub async fn all(workspace: &Path, backend: BackendSetting, home: &Path) -> Result<Vec<Self>> {
        let kinds = match backend {
            BackendSetting::Docker => &[Kind::Docker][..],
            BackendSetting::Podman => &[Kind::Podman],
            _ => &Kind::ALL,
        };
        let (mut stacks, mut failures) = (Vec::<Self>::new(), Vec::new());
        for kind in kinds {
            match Engine::find(*kind, home).await {
                Ok(engine) => stacks.push(Self { engine, name: project_name(workspace) }),
                Err(error) => failures.push(error),
            }
        }
        if stacks.is_empty() {
            let causes: Vec<_> = failures.iter().map(|error| error.what.as_str()).collect();
            let what = format!("services need Docker or Podman: {}", causes.join("; "));
            return Err(Error { what, ..failures.swap_remove(0) });
        }
        Ok(stacks)
    }

    /// Finds the containers by their labels, so it works even if the compose file has changed or
    /// gone. Returns the names of what it removed.
    pub async fn down(&self, with_volumes: bool) -> Result<Vec<String>> {
        let mut containers = self.containers().await?;
        // Podman keeps a container while another uses its network.
        containers.sort_by_key(|container| container.name == self.container(specs::NETWORK));
        for container in &containers {
            self.remove(container).await?;
        }
        let mut removed: Vec<_> = containers.into_iter().map(|container| container.name).collect();
        let filters = Some([("label".to_owned(), vec![self.label_filter()])].into());
        let volumes = self.engine.client.list_volumes(Some(ListVolumesOptions { filters })).await;
        for volume in volumes.map_err(failed("list volumes"))?.volumes.unwrap_or_default() {
            if with_volumes || volume.name == self.container(specs::PORT_RELAY) {
                let removal =
                    self.engine.client.remove_volume(&volume.name, None::<RemoveVolumeOptions>);
                removal.await.map_err(failed("remove a volume"))?;
                removed.extend(with_volumes.then_some(volume.name));
            }
        }
        Ok(removed)
    }

    fn container(&self, part: &str) -> String {
        format!("{}-{part}", self.name)
    }

    fn labels(&self) -> HashMap<String, String> {
        [(PROJECT_LABEL.to_owned(), self.name.clone())].into()
    }

    fn label_filter(&self) -> String {
        format!("{PROJECT_LABEL}={}", self.name)
    }

    async fn containers(&self) -> Result<Vec<Container>> {
        let listed = self.engine.containers_with(&self.label_filter()).await?;
        let containers = listed.into_iter().filter_map(|it| {
            Some(Container {
                id: it.id,
                name: it.names?.first()?.trim_start_matches('/').to_owned(),
                digest: it.labels?.remove(DIGEST_LABEL)?,
                is_running: it.state == "running",
            })
        });
        Ok(containers.collect())
    }

    /// Stops the container gracefully first, so that a database has time to save.
    async fn remove(&self, container: &Container) -> Result<()> {
        if container.is_running {
            _ = self.engine.client.stop_container(&container.id, None).await;
        }
        let options = RemoveContainerOptions { force: true, ..Default::default() };
        let removal = self.engine.client.remove_container(&container.id, Some(options));
        removal.await.map_err(failed("remove a container"))
    }
}

/// A digest of the whole path, so that two clones with the same folder name share nothing.
fn project_name(workspace: &Path) -> String {
    format!("boxgate-{}", &digest(workspace.as_os_str().as_bytes())[..16])
}
