//! What a box takes from its image in place of the host's system, toolchains and caches.

use std::path::{Path, PathBuf};

use crate::base::box_layout::BOX_HOME;
use crate::guest::container_messages::CACHE_VOLUME;
use crate::sandbox::images::Image;
use crate::sandbox::{Mount, Plan};

/// Holds links to the host's copy of an agent, for an image that has none.
pub const HOST_PROGRAM_LINKS: &str = "/run/boxgate/bin";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Nothing of the host is mounted or linked in these.
const IMAGE_FOLDERS: [&str; 11] = [
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/proc", "/sys", "/dev",
];

/// Each tool's variable, and its folder in the volume. Images often point these at folders of their
/// own, which are read-only in a box.
const CACHES: [(&str, &str); 9] = [
    ("XDG_CACHE_HOME", "xdg"),
    ("npm_config_cache", "npm"),
    ("COREPACK_HOME", "corepack"),
    ("YARN_GLOBAL_FOLDER", "yarn"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("CARGO_HOME", "cargo"),
    ("GOPATH", "go"),
    ("GRADLE_USER_HOME", "gradle"),
];

pub fn add(plan: &mut Plan, image: &Image) {
    for (name, value) in &image.variables {
        plan.set(name, value);
    }
    for (name, folder) in CACHES {
        plan.set(name, Path::new(CACHE_VOLUME).join(folder));
    }
    plan.set("MAVEN_ARGS", format!("-Dmaven.repo.local={CACHE_VOLUME}/maven"));
    plan.set("CARGO_INSTALL_ROOT", Path::new(BOX_HOME).join(".local"));
    if image.user.0 == 0 {
        // As root, tar would restore files' owners, which takes a capability that the box lacks.
        plan.set("TAR_OPTIONS", "--no-same-owner");
    }
    plan.add("/tmp", Mount::Temporary);
    plan.add("/var/tmp", Mount::Temporary);
    plan.image = Some(image.clone());
}

pub fn path(image: &Image) -> Vec<PathBuf> {
    let path = image.variables.get("PATH").map_or(DEFAULT_PATH, String::as_str);
    std::env::split_paths(path).chain([HOST_PROGRAM_LINKS.into()]).collect()
}

pub fn belongs_to_image(path: &Path) -> bool {
    IMAGE_FOLDERS.iter().any(|folder| path.starts_with(folder))
}
