//! An engine's description of itself. Podman queries the package manager for it, which takes about
//! as long as starting a container, so its answer is cached for as long as its socket lasts.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bollard::models::SystemInfo;
use serde::{Deserialize, Serialize};

use super::{Engine, Kind};
use crate::base::config::digest;
use crate::base::error::{Context, Result};
use crate::base::host::files::create_private_directory;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct EngineInfo {
    pub is_rootless: bool,
    pub is_desktop: bool,
    pub kernel: String,
    pub runtimes: Vec<String>,
    pub usual_runtime: String,
    /// The engine's total memory, or `None` if it cannot limit a container's.
    pub memory_mib: Option<u64>,
    pub bounds_processes: bool,
}

#[derive(Deserialize)]
struct InfoResponse {
    #[serde(flatten)]
    system: SystemInfo,
    /// Podman 4 says it only here, where bollard does not look.
    #[serde(default, rename = "Rootless")]
    rootless: bool,
}

impl Engine {
    pub async fn info(&self, cache: &Path) -> Result<EngineInfo> {
        let socket = fs::metadata(&self.socket).ok().filter(|_| self.kind == Kind::Podman);
        let socket = socket.map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
        let file = self.info_file(cache);
        if let Some(socket) = socket
            && let Ok(text) = fs::read(&file)
            && let Ok((cached_for, info)) = serde_json::from_slice::<((u64, i64, i64), _)>(&text)
            && cached_for == socket
        {
            return Ok(info);
        }
        let response: InfoResponse =
            self.get_json("/info").await.context("the engine cannot describe itself")?;
        let info = EngineInfo::from(response);
        if let Some(socket) = socket {
            _ = file.parent().map(create_private_directory);
            // The write need not be atomic: a reader that cannot parse the file asks the engine.
            _ = fs::write(file, serde_json::json!([socket, info]).to_string());
        }
        Ok(info)
    }

    /// The cache file. Removing it makes boxgate ask the engine again.
    pub fn info_file(&self, cache: &Path) -> PathBuf {
        cache.join("engines").join(&digest(self.address().as_bytes())[..16])
    }
}

impl From<InfoResponse> for EngineInfo {
    fn from(InfoResponse { system, rootless }: InfoResponse) -> Self {
        let mut options = system.security_options.iter().flatten();
        Self {
            is_rootless: rootless || options.any(|option| option.contains("name=rootless")),
            is_desktop: system.operating_system.as_deref() == Some("Docker Desktop"),
            kernel: system.kernel_version.unwrap_or_default(),
            runtimes: system.runtimes.unwrap_or_default().into_keys().collect(),
            usual_runtime: system.default_runtime.unwrap_or_default(),
            memory_mib: (system.mem_total.filter(|_| system.memory_limit == Some(true)))
                .map(|bytes| bytes.unsigned_abs() >> 20),
            bounds_processes: system.pids_limit == Some(true),
        }
    }
}
