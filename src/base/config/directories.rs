//! Where boxgate keeps its files. It uses the XDG directories on every system, macOS included.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ring::digest::SHA256;

use crate::base::error::{Error, Result};
use crate::base::host::ResolvedPath;

/// Links in the home and in boxgate's own directories are resolved, so that these paths can be
/// compared with other resolved paths.
#[derive(Debug, Clone)]
pub struct Directories {
    pub home: PathBuf,
    pub config_home: PathBuf,
    pub config: PathBuf,
    pub data: PathBuf,
    pub state: PathBuf,
    pub cache: PathBuf,
}

impl Directories {
    pub fn from_environment() -> Result<Self> {
        let resolved =
            |path: PathBuf| ResolvedPath::of(&path).map_or(path, |resolved| resolved.end);
        let home = std::env::home_dir().filter(|home| home.is_absolute()).map(resolved);
        let home =
            home.ok_or_else(|| Error::usage("cannot find your home directory").fix("set HOME"))?;
        let base = |variable, default| {
            let set =
                std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
            set.unwrap_or_else(|| home.join(default))
        };
        let own = |variable, default| resolved(base(variable, default).join("boxgate"));
        Ok(Self {
            config_home: base("XDG_CONFIG_HOME", ".config"),
            config: own("XDG_CONFIG_HOME", ".config"),
            data: own("XDG_DATA_HOME", ".local/share"),
            state: own("XDG_STATE_HOME", ".local/state"),
            cache: own("XDG_CACHE_HOME", ".cache"),
            home,
        })
    }

    pub fn settings_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    /// boxgate's own directories. No box may see them, even when they lie in its workspace.
    pub fn own(&self) -> [&Path; 4] {
        [&self.config, &self.data, &self.state, &self.cache]
    }

    /// A box's home. It holds the agent's conversation history, so it is kept as data, not as
    /// cache.
    pub fn box_home(&self, agent: &str, workspace: Option<&Path>) -> PathBuf {
        self.data.join("homes").join(folder_name(workspace)).join(agent)
    }

    /// Where boxes write, besides their workspaces.
    pub fn box_storage(&self) -> [PathBuf; 6] {
        [
            self.data.join("forks"),
            self.boxes(),
            self.data.join("homes"),
            self.data.join("accounts"),
            self.cache.join("packages"),
            self.adapters(),
        ]
    }

    /// Holds a folder for each running box.
    pub fn boxes(&self) -> PathBuf {
        self.cache.join("boxes")
    }

    /// Holds the agents' ACP adapters. Only a box that installs one can write here.
    pub fn adapters(&self) -> PathBuf {
        self.data.join("adapters")
    }

    pub fn box_caches(&self, workspace: Option<&Path>) -> PathBuf {
        self.cache.join("packages").join(folder_name(workspace))
    }

    /// What plugins have fetched for a workspace. Its boxes can read it, and none can write it.
    pub fn plugin_files(&self, workspace: Option<&Path>) -> PathBuf {
        self.cache.join("plugins").join(folder_name(workspace))
    }

    /// Holds a folder for each box whose changes to protected files are held or were set aside.
    pub fn held(&self, workspace: Option<&Path>) -> PathBuf {
        self.state.join("held").join(folder_name(workspace))
    }

    /// Holds a folder for each fork. Forks have work that exists nowhere else, so they are data.
    pub fn forks(&self, workspace: &Path) -> PathBuf {
        self.data.join("forks").join(folder_name(Some(workspace)))
    }

    pub fn checkpoints(&self, workspace: &Path) -> PathBuf {
        self.state.join("checkpoints").join(folder_name(Some(workspace)))
    }

    /// Holds a link to each Python that a workspace used before any box could write there.
    pub fn interpreters(&self, workspace: &Path) -> PathBuf {
        self.state.join("interpreters").join(folder_name(Some(workspace)))
    }

    /// Every folder that boxgate keeps for one project. The rest is in the store.
    pub fn of_project(&self, workspace: &Path) -> [PathBuf; 7] {
        let project = Some(workspace);
        [
            self.forks(workspace),
            self.data.join("homes").join(folder_name(project)),
            self.box_caches(project),
            self.plugin_files(project),
            self.held(project),
            self.checkpoints(workspace),
            self.interpreters(workspace),
        ]
    }

    /// Whether this folder is shared by many programs or projects, like the home or `~/.config`.
    /// Such a folder is never mounted whole.
    pub fn is_shared_folder(&self, path: &Path) -> bool {
        let in_home = [".local", ".local/share", ".local/state", ".local/lib", ".config", ".cache"];
        let system = ["/tmp", "/var", "/var/tmp", "/opt", "/srv", "/mnt", "/media", "/home"];
        let is_xdg_base = |own: &Path| own.parent() == Some(path) && !self.home.starts_with(own);
        self.home.starts_with(path)
            || in_home.iter().any(|name| path == self.home.join(name))
            || self.own().into_iter().any(is_xdg_base)
            || system.iter().any(|name| path == Path::new(name))
    }

    /// Expands `~`, and anchors a relative path at `base`.
    pub fn expand(&self, path: &Path, base: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| self.home.join(rest))
    }
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    ring::digest::digest(&SHA256, bytes).as_ref().try_into().expect("it has 256 bits")
}

pub fn digest(bytes: &[u8]) -> String {
    crate::base::text::hex(&sha256(bytes))
}

/// A workspace's folder name: its own name for people to read, and a hash to tell clones apart.
fn folder_name(workspace: Option<&Path>) -> String {
    let Some(workspace) = workspace else { return "no-workspace".into() };
    let name = workspace.file_name().unwrap_or_default().to_string_lossy();
    let name: String =
        name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(40).collect();
    format!("{name}-{}", &digest(workspace.as_os_str().as_bytes())[..24])
}
