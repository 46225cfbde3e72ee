//! Makes a stack match its compose file, and leaves the containers that already match running.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use bollard::body_full;
use bollard::models::{ContainerCreateBody, VolumeCreateRequest};
use bollard::query_parameters::{CreateContainerOptions, UploadToContainerOptions};
use bytes::Bytes;
use tokio::task::spawn_blocking;

use super::specs::{self, NETWORK, PORT_RELAY};
use super::{Container, DIGEST_LABEL, Stack, failed};
use crate::base::config::compose::{Bind, COMPOSE_FILE, Compose, Service, Storage};
use crate::base::config::{Boundary, Directories, digest};
use crate::base::error::{Context, Error, Result};
use crate::base::host::files::create_private_directory;
use crate::base::text;
use crate::gate::BoxContext;
use crate::sandbox::engine::{Archive, Fault, Kind};
use crate::sandbox::images::{Builder, image_of_guest};
use crate::sandbox::lock_when_free;
use crate::workspace::View;

const MAX_COPY_MIB: u64 = 64;
/// How often, and how far apart, to ask again for a port that is taken.
const PORT_TRIES: (u32, Duration) = (4, Duration::from_millis(500));

/// Returns once every service is healthy.
pub async fn up(context: &BoxContext) -> Result<()> {
    let (Some(compose), Some(workspace)) = (&context.settings.compose, &context.workspace) else {
        return Ok(());
    };
    if context.settings.containment > Boundary::Kernel {
        let what = "the settings demand hardware containment, and services share the host's kernel";
        return Err(Error::new(what).fix(format!("remove {COMPOSE_FILE}, or lower `containment`")));
    }
    let (services, view, root) =
        (compose.services.clone(), context.view.clone(), workspace.clone());
    let copy_all = move || services.iter().map(|it| copy_binds(it, &view, &root)).collect();
    let copies: Result<Vec<_>> =
        spawn_blocking(copy_all).await.context("cannot read the project")?;
    let copies = copies?;
    let stacks = Stack::all(workspace, context.settings.backend, &context.directories.home).await?;
    let locks = context.directories.state.join("services");
    create_private_directory(&locks)?;
    let locked = lock_when_free(File::create(locks.join(&stacks[0].name)), || ()).await;
    let _lock = locked.context("cannot lock the project's services")?;
    // Services stay on the engine that has them, even if another engine has come up since.
    for stack in &stacks {
        let existing = stack.containers().await?;
        if !existing.is_empty() {
            return stack.up(compose, copies, existing, &context.directories).await;
        }
    }
    stacks[0].up(compose, copies, Vec::new(), &context.directories).await
}

impl Stack {
    async fn up(
        &self,
        compose: &Compose,
        copies: Vec<Option<Bytes>>,
        mut existing: Vec<Container>,
        directories: &Directories,
    ) -> Result<()> {
        let mut images = Vec::new();
        for service in &compose.services {
            images.push(self.engine.pull_if_missing(&service.image).await?);
        }
        let guest = Builder { engine: &self.engine, directories }.guest().await?;
        let guest = image_of_guest(&self.engine, &guest).await?;
        let network = self.network_spec(compose, &guest);

        // No container can outlive the network that it has joined.
        let (owner, network_digest) = (self.container(NETWORK), digest_of(&network, None));
        let keeps_network = existing
            .iter()
            .any(|it| it.name == owner && it.is_running && it.digest == network_digest);
        let parts = compose.services.iter().map(|service| service.name.as_str());
        let wanted: Vec<_> =
            parts.chain([NETWORK, PORT_RELAY]).map(|part| self.container(part)).collect();
        existing.sort_by_key(|container| container.name == owner);
        for old in existing.extract_if(.., |it| !keeps_network || !wanted.contains(&it.name)) {
            self.remove(&old).await?;
        }

        let network = self.ensure(NETWORK, network, None, &existing).await?;
        if compose.ports().next().is_some() {
            let spec = self.port_relay_spec(compose, &guest);
            let relay = self.ensure(PORT_RELAY, spec, None, &existing).await;
            let fix =
                format!("if a port is taken, choose another in {COMPOSE_FILE}, as in 15432:5432");
            relay.map_err(|error| error.within("cannot publish the services' ports").fix(fix))?;
        }
        for ((service, image), copy) in compose.services.iter().zip(images).zip(copies) {
            let config = image.config.unwrap_or_default();
            let (id, volumes) = (image.id.unwrap_or_default(), config.volumes.unwrap_or_default());
            let mut spec = self.service_spec(service, &id, &volumes, &network);
            if self.engine.kind == Kind::Podman {
                let owner = self.engine.client.inspect_container(&network, None).await;
                let hosts = owner.map_err(failed("inspect a container"))?.hosts_path;
                specs::adapt_to_podman(&mut spec, service, &hosts.unwrap_or_default());
            }
            let started = async {
                let id = self.ensure(&service.name, spec, copy, &existing).await?;
                self.await_health(service, config.healthcheck, &id, &network).await
            };
            started.await.map_err(|error| error.within(format!("the service {}", service.name)))?;
        }
        Ok(())
    }

    /// Returns the id of a running container that was made from exactly this `spec` and `copy`.
    async fn ensure(
        &self,
        part: &str,
        mut spec: ContainerCreateBody,
        copy: Option<Bytes>,
        existing: &[Container],
    ) -> Result<String> {
        let (client, name) = (&self.engine.client, self.container(part));
        let digest = digest_of(&spec, copy.as_ref());
        match existing.iter().find(|container| container.name == name) {
            Some(same) if same.is_running && same.digest == digest => return Ok(same.id.clone()),
            Some(other) => self.remove(other).await?,
            None => {}
        }
        if ![NETWORK, PORT_RELAY].contains(&part) {
            tracing::info!("starting the service {part}");
        }
        // Made here, because a volume that the engine makes by itself has no label.
        let binds = spec.host_config.iter().flat_map(|host| host.binds.iter().flatten());
        for bind in binds.filter(|bind| bind.starts_with(&self.name)) {
            let name = bind.split(':').next().map(str::to_owned);
            let volume =
                VolumeCreateRequest { name, labels: Some(self.labels()), ..Default::default() };
            client.create_volume(volume).await.map_err(failed("create a volume"))?;
        }
        spec.labels.insert(self.labels()).insert(DIGEST_LABEL.into(), digest);
        let options = CreateContainerOptions { name: Some(name), ..Default::default() };
        let created = client.create_container(Some(options), spec).await;
        let id = created.map_err(failed("create a container"))?.id;
        if let Some(copy) = copy {
            let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
            let upload = client.upload_to_container(&id, Some(options), body_full(copy));
            upload.await.map_err(failed("copy files in"))?;
        }
        self.start(&id).await.map(|()| id)
    }

    /// Retries while a port is in use. Podman's monitor process holds a container's ports, and can
    /// outlive the container by a moment.
    async fn start(&self, id: &str) -> Result<()> {
        let (mut tries, pause) = PORT_TRIES;
        loop {
            match self.engine.client.start_container(id, None).await {
                Err(error) if Fault::of(&error) == Some(Fault::PortInUse) && tries > 0 => {
                    tries -= 1
                }
                started => return started.map_err(failed("start a container")),
            }
            tokio::time::sleep(pause).await;
        }
    }
}

fn digest_of(spec: &ContainerCreateBody, copy: Option<&Bytes>) -> String {
    let mut spec = serde_json::json!({ "spec": spec, "copy": copy.map(|copy| digest(copy)) });
    spec.sort_all_objects();
    digest(spec.to_string().as_bytes())
}

/// Packs the files of a service's bind mounts, as far as the box can see them. `None` if it has none.
///
/// A real mount would be unsafe. An engine follows links as root when it mounts, and a box could
/// swap one in after any check. A mount would also show secrets that are saved later, and be
/// writable under every policy.
fn copy_binds(service: &Service, view: &View, workspace: &Path) -> Result<Option<Bytes>> {
    let mut archive = Archive::default();
    for (target, storage) in &service.storage {
        let Storage::Bind(Bind { source, origin }) = storage else { continue };
        let refuse = |why: &str| Error::usage(format!("{origin}: {} {why}", text::path(source)));
        let real = view.resolve(source);
        if !real.starts_with(workspace) {
            return Err(refuse("leads out of the project").fix("put a copy in the project"));
        }
        if !view.shows_real(&real, real.is_dir()) {
            return Err(refuse("is hidden from the box").fix("add it to workspace.reveal"));
        }
        if !real.is_file() && !real.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            let fix = "a service gets a copy of a path, so keep its data in a named volume";
            return Err(refuse("is missing or empty").fix(fix));
        }
        let admits = |path: &Path, is_directory| view.shows_real(path, is_directory);
        let copied = archive.copy(&real, target.as_ref(), MAX_COPY_MIB, &admits);
        copied.map_err(|error| refuse(&format!("cannot be copied: {error}")))?;
    }
    (!archive.is_empty()).then(|| archive.finish()).transpose()
}
