//! Package caches. Each workspace has its own writable set, which starts from the host's contents.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::toolchains::tool_home;
use crate::base::box_layout::{BOX_HOME, NPM_PORT};
use crate::base::config::Directories;
use crate::base::error::{Context, Result};
use crate::base::host::BoxWritableDirs;
use crate::base::host::files::{create_private_directory, read_own};
use crate::guest::messages::Cache;
use crate::network::Registries;
use crate::sandbox::{Mount, Plan};
use crate::secrets::copies;

const CACHES: &str = "/run/boxgate/caches";
const SEEDS: &str = "/run/boxgate/seeds";

/// Each cache's name, and its path below the home, which is the same on the host and in the box.
const IN_HOME: [(&str, &str); 7] = [
    ("npm", ".npm/_cacache"),
    ("corepack", ".cache/node/corepack"),
    ("yarn", ".yarn/berry/cache"),
    ("pip", ".cache/pip"),
    ("uv", ".cache/uv"),
    ("go", "go/pkg/mod"),
    ("maven", ".m2/repository"),
];

pub fn add(
    plan: &mut Plan,
    directories: &Directories,
    workspace: Option<&Path>,
    box_writable: &BoxWritableDirs,
) -> Result<()> {
    let (slot, lock) = free_slot(&directories.box_caches(workspace))?;
    plan.locks.push(lock);
    plan.add(CACHES, Mount::Writable(slot));

    let seeded = |plan: &mut Plan, name: &str, on_host: &Path, worth_copying| {
        let (seed, directory) = (Path::new(SEEDS).join(name), Path::new(CACHES).join(name));
        let on_host = std::fs::canonicalize(on_host).ok().filter(|on_host| {
            !box_writable.holds(on_host) && !directories.is_shared_folder(on_host)
        });
        plan.add(&seed, on_host.map_or(Mount::Directory, Mount::ReadOnly));
        plan.setup.caches.push(Cache {
            seed: seed.into(),
            directory: directory.clone().into(),
            worth_copying,
        });
        directory.join("merged")
    };
    for (name, place) in IN_HOME {
        let (on_host, link) = (directories.home.join(place), Path::new(BOX_HOME).join(place));
        if on_host.is_dir() {
            let cache = seeded(plan, name, &on_host, false);
            plan.setup.links.push((link.into(), cache.into()));
        }
    }
    if plan.variables.contains_key(std::ffi::OsStr::new("CARGO_HOME")) {
        let cargo = tool_home("CARGO_HOME", ".cargo", directories);
        for name in ["registry", "git"] {
            let cache = seeded(plan, &format!("cargo-{name}"), &cargo.join(name), true);
            plan.add(cargo.join(name), Mount::Link(cache));
        }
    }
    Ok(())
}

/// Gives the box the user's npm and pip registries, without their tokens. The project's own files
/// are not read, so they cannot decide where a token is sent.
pub fn add_registry_settings(
    plan: &mut Plan,
    directories: &Directories,
) -> Result<Option<Registries>> {
    let files = [PathBuf::from("/etc/npmrc"), directories.home.join(".npmrc")];
    let mut npmrc: Vec<_> = files.iter().filter_map(|file| read_own(file).ok().flatten()).collect();
    for name in ["npm_config_registry", "NPM_CONFIG_REGISTRY"] {
        npmrc.extend(std::env::var(name).map(|url| format!("registry={url}")));
    }
    let npmrc = npmrc.join("\n");
    let registries = Registries::of(&npmrc, &|name| std::env::var(name).ok())?;
    // The prefix gives `npm install -g` a writable place that is on the box's PATH.
    let mut copy = format!("prefix={BOX_HOME}/.local\n");
    if registries.is_some() {
        plan.setup.ports.push(NPM_PORT);
        let proxy = format!("http://127.0.0.1:{NPM_PORT}");
        copy += &format!("proxy={proxy}\nhttps-proxy={proxy}\n");
    }
    copy += &copies::of_npmrc(&npmrc);
    plan.add("/etc/npmrc", Mount::File(copy.into_bytes()));
    plan.set("NPM_CONFIG_GLOBALCONFIG", "/etc/npmrc");

    let files = [
        directories.config_home.join("pip/pip.conf"),
        directories.home.join(".pip/pip.conf"),
        "/etc/pip.conf".into(),
    ];
    let in_file = |file: &PathBuf| {
        let text = read_own(file).ok()??;
        let mut pairs = text.lines().filter_map(|line| line.split_once('='));
        pairs.find(|(key, _)| key.trim() == "index-url").map(|(_, url)| url.trim().to_owned())
    };
    let index = std::env::var("PIP_INDEX_URL").ok().or_else(|| files.iter().find_map(in_file));
    if let Some(index) = index {
        plan.set("PIP_INDEX_URL", copies::without_credentials(&index));
    }
    Ok(registries)
}

/// Two overlays must not share an upper directory, so boxes that live at once take different slots.
fn free_slot(slots: &Path) -> Result<(PathBuf, File)> {
    let mut number = 0;
    loop {
        let slot = slots.join(number.to_string());
        create_private_directory(&slot)?;
        let failed = || format!("cannot lock {}", slot.display());
        let lock = File::create(slot.with_extension("lock")).with_context(failed)?;
        match lock.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => number += 1,
            locked => return locked.with_context(failed).map(|()| (slot, lock)),
        }
    }
}
