//! Builds the request that creates a container. Nothing here does I/O.

use std::path::Path;

use bollard::models::{
    ContainerCreateBody, DeviceMapping, HostConfig, HostConfigLogConfig, Mount, MountType,
};

use super::mounts::{Bind, Mounts};
use super::{Containers, Ownership};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::guest::container_messages::{CACHE_VOLUME, HIDDEN_PINS, MOUNT_FROM_SIDECAR};
use crate::sandbox::GUEST;
use crate::sandbox::engine::{Kind, no_health_check};
use crate::sandbox::images::{GUEST_IN_ITS_IMAGE, Image};
use crate::sandbox::leftovers::Record;
use crate::sandbox::limits::WantedLimits;

/// Docker's default masked paths. A request that adds one has to repeat them all.
const MASKED: &str = "
    /proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug
    /proc/scsi /proc/timer_list /proc/timer_stats /sys/devices/virtual/powercap /sys/firmware";

pub(super) struct Spec<'a> {
    pub containers: &'a Containers,
    pub image: &'a Image,
    pub record: &'a Record,
    pub mounts: &'a Mounts,
    pub limits: WantedLimits,
}

impl Spec<'_> {
    /// `mode` is the guest's argument. The environment goes over the link, unseen by the engine.
    pub fn body(&self, mode: &str) -> Result<ContainerCreateBody> {
        let (user, group) = self.image.user;
        Ok(ContainerCreateBody {
            image: Some(self.image.id.clone()),
            entrypoint: Some(vec![GUEST.into()]),
            cmd: Some(vec![mode.into()]),
            user: Some(format!("{user}:{group}")),
            hostname: Some("boxgate".into()),
            working_dir: Some("/".into()),
            labels: Some(self.record.labels()),
            healthcheck: Some(no_health_check()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            open_stdin: Some(true),
            // With this the guest reads the end of its link when boxgate dies.
            stdin_once: Some(true),
            host_config: Some(self.host_config()?),
            ..Default::default()
        })
    }

    /// A container of `image`, which holds only the guest, that may enter the box and mount there.
    pub fn mounter(&self, image: String) -> Result<ContainerCreateBody> {
        let mut body = self.body(MOUNT_FROM_SIDECAR)?;
        (body.image, body.entrypoint) = (Some(image), Some(vec![GUEST_IN_ITS_IMAGE.into()]));
        body.user = Some("0:0".into());
        let host = body.host_config.get_or_insert_default();
        host.mounts.get_or_insert_default().retain(|mount| mount.typ == Some(MountType::BIND));
        host.cap_add = Some(["SYS_ADMIN", "SYS_CHROOT", "DAC_OVERRIDE"].map(Into::into).into());
        // The usual profiles forbid mounts.
        let unconfined = ["apparmor=unconfined", "seccomp=unconfined"];
        host.security_opt.get_or_insert_default().extend(unconfined.map(Into::into));
        // The kernel lets a process enter only the process namespaces below its own.
        host.pid_mode = Some("host".into());
        host.devices = Some(vec![DeviceMapping {
            path_on_host: Some("/dev/fuse".into()),
            path_in_container: Some("/dev/fuse".into()),
            cgroup_permissions: Some("rw".into()),
        }]);
        Ok(body)
    }

    fn host_config(&self) -> Result<HostConfig> {
        let kind = self.containers.engine.kind;
        let (mut mounts, mut binds) = (vec![self.cache_volume()], Vec::new());
        for (target, bind) in &self.mounts.binds {
            match mount_syntax(kind, target, bind)? {
                MountSyntax::Mount(mount) => mounts.push(*mount),
                MountSyntax::Bind(bind) => binds.push(bind),
            }
        }
        let mut temporary = std::collections::HashMap::new();
        for path in &self.mounts.temporary {
            if kind == Kind::Podman && utf8(path)?.contains(':') {
                return Err(unsupported_name(path));
            }
            temporary.insert(utf8(path)?.into(), "rw,exec,nosuid,nodev,mode=1777".into());
        }
        // SELinux would keep the box from the project, unless the user's files were relabelled.
        let mut security = vec!["no-new-privileges".into(), "label=disable".into()];
        security.extend((kind == Kind::Podman).then(|| format!("mask={HIDDEN_PINS}")));
        let number = |limit: u64| i64::try_from(limit).unwrap_or(i64::MAX);
        let memory = self.containers.info.memory_mib.and(self.limits.memory_bytes()).map(number);
        let processes = self.limits.processes.filter(|_| self.containers.info.bounds_processes);
        Ok(HostConfig {
            network_mode: Some("none".into()),
            // The guest's resolver needs port 53. This setting is one of the container's own network.
            sysctls: Some([("net.ipv4.ip_unprivileged_port_start".into(), "0".into())].into()),
            cap_drop: Some(vec!["ALL".into()]),
            security_opt: Some(security),
            masked_paths: Some(
                MASKED.split_whitespace().chain([HIDDEN_PINS]).map(Into::into).collect(),
            ),
            readonly_rootfs: Some(true),
            // The usual driver would write the whole conversation to disk.
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            auto_remove: Some(true),
            init: Some(false),
            userns_mode: match (self.containers.ownership, kind) {
                (Ownership::KeptIds, _) => Some("keep-id".into()),
                // Under `userns-remap`, files would belong to nobody that the user knows.
                (_, Kind::Docker) => Some("host".into()),
                _ => None,
            },
            runtime: self.containers.runtime.clone(),
            memory,
            memory_swap: memory,
            pids_limit: Some(processes.map_or(-1, number)),
            mounts: Some(mounts),
            binds: Some(binds),
            tmpfs: Some(temporary),
            ..Default::default()
        })
    }

    fn cache_volume(&self) -> Mount {
        let name = format!("boxgate-cache-{}-{}", self.image.user.0, self.record.key);
        Mount {
            typ: Some(MountType::VOLUME),
            source: Some(name),
            target: Some(CACHE_VOLUME.into()),
            ..Default::default()
        }
    }
}

#[derive(Debug)]
pub(super) enum MountSyntax {
    Mount(Box<Mount>),
    Bind(String),
}

/// Chooses how to pass a bind to the engine. Podman joins a mount's fields with commas and parses
/// them again, so a file's name could inject options. Its older `Binds` syntax has the same fault
/// with colons.
pub(super) fn mount_syntax(kind: Kind, target: &Path, bind: &Bind) -> Result<MountSyntax> {
    let (from, to) = (utf8(&bind.source)?, utf8(target)?);
    let holds = |characters: &[char]| from.contains(characters) || to.contains(characters);
    if kind == Kind::Docker || !holds(&[',', '"', '\n', '\r']) {
        return Ok(MountSyntax::Mount(Box::new(Mount {
            typ: Some(MountType::BIND),
            source: Some(from.into()),
            target: Some(to.into()),
            read_only: Some(!bind.writable),
            ..Default::default()
        })));
    }
    if holds(&[':']) {
        return Err(unsupported_name(target));
    }
    Ok(MountSyntax::Bind(format!("{from}:{to}:{}", if bind.writable { "rw" } else { "ro" })))
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| unsupported_name(path))
}

fn unsupported_name(path: &Path) -> Error {
    let path = text::path(path);
    Error::new(format!("{path} needs a mount, and the engine's API cannot spell that name"))
        .fix("rename it, or hide its whole folder in .boxgateignore")
}
