//! The specification of each container in a stack. Every value from the compose file has been
//! validated before it gets here.

use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig, PortBinding};

use super::Stack;
use crate::base::config::compose::{Compose, Service, Storage};
use crate::base::config::digest;
use crate::guest::messages::{RELAY_SOCKETS, RelayMode};
use crate::sandbox::engine::no_health_check;
pub use crate::sandbox::images::GUEST_IN_ITS_IMAGE as GUEST;

/// The names of boxgate's own containers start with a digit, which a service's or volume's cannot.
pub const NETWORK: &str = "0network";
pub const PORT_RELAY: &str = "0doors";
const MAX_PROCESSES: i64 = 4096;

impl Stack {
    /// The container that holds the shared network, in which each service's name means loopback.
    pub(super) fn network_spec(&self, compose: &Compose, image: &str) -> ContainerCreateBody {
        let names = compose.services.iter().map(|service| service.name.as_str());
        let mut spec = self.guest_spec(compose, image, RelayMode::INSIDE);
        spec.hostname = Some("services".into());
        let host = spec.host_config.get_or_insert_default();
        host.network_mode = Some("none".into());
        host.extra_hosts =
            Some(names.chain(["services"]).map(|name| format!("{name}:127.0.0.1")).collect());
        spec
    }

    /// The only container with a real network, which it needs to publish ports.
    pub(super) fn port_relay_spec(&self, compose: &Compose, image: &str) -> ContainerCreateBody {
        let ports = compose.ports().map(|(_, port)| {
            let binding = PortBinding {
                host_ip: Some("127.0.0.1".into()),
                host_port: Some(port.outside.to_string()),
            };
            (format!("{}/tcp", port.inside), Some(vec![binding]))
        });
        let mut spec = self.guest_spec(compose, image, RelayMode::OUTSIDE);
        let ports: Vec<_> = ports.collect();
        spec.exposed_ports = Some(ports.iter().map(|(port, _)| port.clone()).collect());
        spec.host_config.get_or_insert_default().port_bindings = Some(ports.into_iter().collect());
        spec
    }

    fn guest_spec(&self, compose: &Compose, image: &str, mode: &str) -> ContainerCreateBody {
        let ports = compose.ports().map(|(_, port)| port.inside.to_string());
        ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some([GUEST.into(), mode.into()].into_iter().chain(ports).collect()),
            stop_signal: Some("SIGKILL".into()),
            host_config: Some(HostConfig {
                binds: Some(vec![format!("{}:{RELAY_SOCKETS}", self.container(PORT_RELAY))]),
                cap_drop: Some(vec!["ALL".into()]),
                cap_add: Some(vec!["NET_BIND_SERVICE".into()]),
                ..confined()
            }),
            ..Default::default()
        }
    }

    /// The image's own volumes get names too, so that their data outlives the container.
    pub(super) fn service_spec(
        &self,
        service: &Service,
        image: &str,
        image_volumes: &[String],
        network: &str,
    ) -> ContainerCreateBody {
        let unnamed = image_volumes
            .iter()
            .map(|target| target.trim_end_matches('/'))
            .filter(|target| target.starts_with('/') && !target.contains(':'))
            .filter(|target| !service.storage.contains_key(*target))
            .map(|target| (target, &Storage::Anonymous));
        let (mut binds, mut tmpfs) = (Vec::new(), std::collections::HashMap::new());
        for (target, storage) in service.storage.iter().map(|(at, it)| (&**at, it)).chain(unnamed) {
            match storage {
                Storage::Volume { name, writable } => {
                    let access = if *writable { "rw" } else { "ro" };
                    binds.push(format!("{}:{target}:{access}", self.container(name)));
                }
                Storage::Anonymous => {
                    let name = format!("{}.{}", service.name, &digest(target.as_bytes())[..8]);
                    binds.push(format!("{}:{target}", self.container(&name)));
                }
                Storage::Temporary => _ = tmpfs.insert(target.to_owned(), String::new()),
                Storage::Bind(_) => {}
            }
        }
        binds.sort();
        let environment = service.environment.iter().map(|(name, value)| format!("{name}={value}"));
        ContainerCreateBody {
            image: Some(image.into()),
            cmd: service.command.clone(),
            entrypoint: service.entrypoint.clone(),
            env: Some(environment.collect()),
            // Podman's default, by this API, leaves a database no time to save.
            stop_timeout: Some(10),
            user: service.user.clone(),
            working_dir: service.working_dir.clone(),
            // boxgate runs the check itself, since Podman needs systemd for that.
            healthcheck: Some(no_health_check()),
            host_config: Some(HostConfig {
                network_mode: Some(format!("container:{network}")),
                binds: Some(binds),
                tmpfs: Some(tmpfs),
                // Images change owners and users as they start, so they keep the engine's other defaults.
                cap_drop: Some(vec!["NET_RAW".into(), "MKNOD".into()]),
                ..confined()
            }),
            ..Default::default()
        }
    }
}

/// Podman does not share `/etc/hosts` along with a loopback-only network, so the file is bound in.
/// Podman also passes on its own proxy variables, which may hold a password, so they are emptied.
pub fn adapt_to_podman(spec: &mut ContainerCreateBody, service: &Service, hosts_file: &str) {
    let binds = spec.host_config.get_or_insert_default().binds.get_or_insert_default();
    binds.push(format!("{hosts_file}:/etc/hosts:ro"));
    let proxies = ["http_proxy", "https_proxy", "ftp_proxy"];
    let proxies = proxies.into_iter().flat_map(|name| [name.to_owned(), name.to_uppercase()]);
    let unset = proxies.filter(|name| !service.environment.contains_key(name));
    spec.env.get_or_insert_default().extend(unset.map(|name| format!("{name}=")));
}

fn confined() -> HostConfig {
    let bounded = [("max-size".to_owned(), "1m".to_owned())].into();
    HostConfig {
        security_opt: Some(vec!["no-new-privileges".into()]),
        pids_limit: Some(MAX_PROCESSES),
        log_config: Some(HostConfigLogConfig {
            typ: Some("json-file".into()),
            config: Some(bounded),
        }),
        ..Default::default()
    }
}
