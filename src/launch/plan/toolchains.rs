//! Brings what is on the user's PATH into the box: each toolchain's own folder, read-only and
//! without its credential files.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};

use super::system::{entries, pass_variables};
use crate::base::box_layout::BOX_HOME;
use crate::base::config::Directories;
use crate::base::host::files::read_own;
use crate::base::host::walk::{self, Directory, Entry, Visitor};
use crate::base::host::{Programs, ResolvedPath};
use crate::guest::messages::{Cover, Covers, Decoy};
use crate::sandbox::{Mount, Plan};
use crate::secrets::copies;
use crate::secrets::names::is_secret_name;

/// Version managers whose shims need their whole folder. Each has the variable that names the
/// folder, and its default below the home. The box's home differs, so the variable is always set.
const MANAGERS: [(&str, &str); 12] = [
    ("PYENV_ROOT", ".pyenv"),
    ("RBENV_ROOT", ".rbenv"),
    ("NODENV_ROOT", ".nodenv"),
    ("GOENV_ROOT", ".goenv"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("VOLTA_HOME", ".volta"),
    ("MISE_DATA_DIR", ".local/share/mise"),
    ("PNPM_HOME", ".local/share/pnpm"),
    ("SDKMAN_CANDIDATES_DIR", ".sdkman/candidates"),
    ("OPAMROOT", ".opam"),
    ("ELAN_HOME", ".elan"),
    ("HOMEBREW_PREFIX", "/home/linuxbrew/.linuxbrew"),
];
/// A `bin` folder with one of these is part of an installation, and needs the folders beside it.
const RUNTIMES: [&str; 15] = [
    "node", "python3", "python", "conda", "ruby", "go", "java", "mvn", "gradle", "rustc", "gcc",
    "clang", "cmake", "php", "perl",
];
/// Variables that select a toolchain's version or location. The box gets them unchanged.
const SELECTORS: [&str; 9] = [
    "RUSTUP_TOOLCHAIN",
    "PYENV_VERSION",
    "RBENV_VERSION",
    "NODENV_VERSION",
    "JAVA_HOME",
    "GOROOT",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "LOCALE_ARCHIVE",
];
const CREDENTIAL_FILES: [&str; 6] =
    ["npmrc", "pip.conf", ".condarc", "condarc", "settings.xml", "gemrc"];
/// Folders whose subfolders are separate installations, each with its own credential files.
const VERSION_FOLDERS: [&str; 4] = ["versions", "installs", "envs", "image"];

pub struct Toolchains<'a> {
    pub plan: &'a mut Plan,
    pub directories: &'a Directories,
    pub programs: &'a Programs,
    pub folders: BTreeSet<PathBuf>,
}

impl Toolchains<'_> {
    pub fn add_path(&mut self) {
        for entry in &self.programs.path {
            let is_usable =
                |resolved: &ResolvedPath| resolved.end.is_dir() && self.programs.is_trusted(entry);
            let Some(resolved) = ResolvedPath::of(entry).filter(is_usable) else { continue };
            self.add_bin(&resolved.end);
            if self.plan.shows(&resolved.end) {
                self.plan.add_trail(&resolved);
            }
        }
        // A distribution may keep rustup's proxies in `/usr/bin`, so that Cargo's is not on PATH.
        let cargo_home = tool_home("CARGO_HOME", ".cargo", self.directories);
        let cargo_bin = cargo_home.join("bin");
        if !self.plan.variables.contains_key(std::ffi::OsStr::new("CARGO_HOME"))
            && cargo_home.is_dir()
            && !self.directories.is_shared_folder(&cargo_home)
            && self.programs.is_trusted(&cargo_bin)
            && self.programs.find("cargo").is_some()
        {
            self.add_rust(&cargo_bin);
        }
        // A project's virtual environment links to uv's Pythons, which no PATH entry names.
        let pythons =
            tool_home("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", self.directories);
        if pythons.is_dir()
            && self.programs.is_trusted(&pythons)
            && !self.directories.is_shared_folder(&pythons)
        {
            self.add_folder(&pythons);
        }
        pass_variables(self.plan, SELECTORS);
    }

    fn add_bin(&mut self, bin: &Path) {
        if self.add_installation_of(bin)
            || bin.starts_with("/usr") && !bin.starts_with("/usr/local")
            || bin.starts_with("/nix/store")
        {
            return;
        }
        // What remains is mounted as a folder of programs, unless it is likely to hold other
        // things.
        if self.directories.is_shared_folder(bin)
            || bin.join(".git").exists()
            || bin.starts_with("/etc")
        {
            return;
        }
        self.add_folder(bin);
        let links = entries(bin).filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()));
        for resolved in links.filter_map(|entry| ResolvedPath::of(&entry.path())) {
            if !self.plan.shows(&resolved.end)
                && is_executable(&resolved.end)
                && !self.programs.box_writable.touches(&resolved)
            {
                self.add_program(&resolved);
            }
        }
        if bin == self.directories.home.join(".local/bin") {
            self.add_users_python_packages();
        }
    }

    /// Mounts a program, and the installation that it is part of, if any.
    pub fn add_program(&mut self, resolved: &ResolvedPath) {
        self.plan.add_trail(resolved);
        // Each link's folder counts too, since a virtual environment's interpreter links out of it.
        if self.plan.image.is_none() {
            let paths = resolved.links.iter().map(|(link, _)| link).chain([&resolved.end]);
            for folder in paths.filter_map(|path| path.parent()) {
                self.add_installation_of(folder);
            }
        }
        if let Some(packages) =
            resolved.end.ancestors().filter(|it| it.ends_with("node_modules")).last()
        {
            self.add_folder(packages);
        }
        self.plan.show(&resolved.end);
    }

    /// Mounts the installation that `bin` belongs to. Returns false if it belongs to none.
    fn add_installation_of(&mut self, bin: &Path) -> bool {
        if bin == tool_home("CARGO_HOME", ".cargo", self.directories).join("bin") {
            self.add_rust(bin);
            return true;
        }
        for (variable, default) in MANAGERS {
            let folder = tool_home(variable, default, self.directories);
            if bin.starts_with(&folder) && !self.directories.is_shared_folder(&folder) {
                self.add_manager(variable, &folder);
                return true;
            }
        }
        let Some(prefix) = bin.parent().filter(|_| bin.ends_with("bin") && !self.plan.shows(bin))
        else {
            return false;
        };
        let is_installation = RUNTIMES.iter().any(|runtime| bin.join(runtime).exists())
            && ["lib", "pyvenv.cfg"].iter().any(|name| prefix.join(name).exists());
        if !is_installation
            || self.directories.is_shared_folder(prefix)
            || prefix.join(".git").exists()
        {
            return false;
        }
        self.add_folder(prefix);
        if prefix.join("pyvenv.cfg").exists()
            && let Some(python) = ResolvedPath::of(&bin.join("python")).filter(|python| {
                !self.programs.box_writable.touches(python) && is_executable(&python.end)
            })
        {
            self.add_program(&python);
        }
        true
    }

    fn add_manager(&mut self, variable: &str, folder: &Path) {
        if !self.add_folder(folder) {
            return;
        }
        self.plan.set(variable, folder);
        let versions = self.directories.home.join(".tool-versions");
        if let Ok(Some(text)) = read_own(&versions) {
            self.plan.add(&versions, Mount::File(text.into_bytes()));
            let link = Path::new(BOX_HOME).join(".tool-versions");
            self.plan.setup.links.push((link.into(), versions.into()));
        }
        if variable == "MISE_DATA_DIR" {
            // Only `[tools]` is copied, because people keep keys in mise's `[env]` table.
            let config =
                read_own(&self.directories.config_home.join("mise/config.toml")).ok().flatten();
            let mut config: toml::Table =
                config.and_then(|text| text.parse().ok()).unwrap_or_default();
            config.retain(|section, _| section == "tools");
            self.plan.add("/etc/mise/config.toml", Mount::File(config.to_string().into_bytes()));
            self.plan.set("MISE_TRUSTED_CONFIG_PATHS", "/");
        }
    }

    /// Cargo's home keeps its real path, or host and box would rebuild each other's `target`.
    fn add_rust(&mut self, bin: &Path) {
        let (cargo, rustup) =
            (bin.parent().unwrap_or(bin), tool_home("RUSTUP_HOME", ".rustup", self.directories));
        self.plan.add(cargo, Mount::Temporary);
        self.plan.set("CARGO_HOME", cargo);
        self.plan.set("CARGO_INSTALL_ROOT", Path::new(BOX_HOME).join(".local"));
        if bin.is_dir() {
            self.add_folder(bin);
        }
        if rustup.is_dir()
            && !self.directories.is_shared_folder(&rustup)
            && !self.programs.box_writable.holds(&rustup)
        {
            self.add_folder(&rustup);
            self.plan.set("RUSTUP_HOME", &rustup);
        }
        let config = ["config.toml", "config"]
            .iter()
            .find_map(|name| read_own(&cargo.join(name)).ok().flatten());
        if let Some(copy) = config.and_then(|text| copies::of_cargo_config(&text)) {
            self.plan.add(cargo.join("config.toml"), Mount::File(copy.into_bytes()));
        }
    }

    /// Mounts the libraries that `pip install --user` put in `~/.local/lib`.
    fn add_users_python_packages(&mut self) {
        let local = self.directories.home.join(".local");
        for library in entries(&local.join("lib")) {
            let path = library.path();
            if library.file_name().to_string_lossy().starts_with("python") && !path.is_symlink() {
                self.add_folder(&path);
                self.plan.set("PYTHONUSERBASE", &local);
            }
        }
    }

    fn add_folder(&mut self, folder: &Path) -> bool {
        let is_new = !self.plan.shows(folder) && self.folders.insert(folder.to_owned());
        if is_new {
            self.plan.show(folder);
        }
        is_new
    }

    /// Covers the credential files in the mounted toolchains. Call this once the project and its
    /// companions are in the plan, because their own path rules deal with toolchains inside them.
    pub fn cover_credentials(self) {
        for folder in &self.folders {
            if self.plan.is_in_tree(folder) || folder.ends_with("node_modules") {
                continue;
            }
            let root = folder.canonicalize().unwrap_or_else(|_| folder.clone());
            let mut search = CredentialSearch { root: root.clone(), covers: Vec::new() };
            let Ok(()) = walk::depth_first(&mut search, &root, 0);
            let mut covers = search.covers;
            let own = self.directories.own().into_iter().filter(|own| own.is_dir());
            let own = own.filter_map(|own| own.strip_prefix(folder).ok());
            covers.extend(own.map(|own| (own.into(), Cover::Directory(Vec::new()))));
            if !covers.is_empty() {
                let tree = Covers { root: folder.into(), covers, ..Covers::default() };
                self.plan.setup.trees.push(tree);
            }
        }
    }
}

/// Looks only where tools keep settings. A full walk would cost more than the rest of the launch.
struct CredentialSearch {
    /// A toolchain's real path.
    root: PathBuf,
    covers: Vec<(std::ffi::OsString, Cover)>,
}

impl Visitor for CredentialSearch {
    /// How many more levels hold a tool's versions, and so are entered whatever their names.
    type State = u8;
    type Error = Infallible;

    fn enter(&mut self, at: Directory, _: &mut u8) -> Result<Vec<Entry>, Infallible> {
        Ok(at.list().unwrap_or_default())
    }

    fn visit(
        &mut self,
        path: &Path,
        Entry { name, kind, .. }: &Entry,
        version_levels: &mut u8,
    ) -> Result<Option<u8>, Infallible> {
        let is_named = |names: &[&str]| names.iter().any(|known| name == *known);
        let is_secret = !kind.is_symlink()
            && (is_named(&CREDENTIAL_FILES) || is_secret_name(name))
            && !is_executable(path);
        Ok(if is_secret {
            let cover = if kind.is_dir() {
                Cover::Directory(Vec::new())
            } else {
                Cover::File(Decoy::File { contents: Vec::new(), executable: false })
            };
            self.covers.push((path.strip_prefix(&self.root).unwrap_or(path).into(), cover));
            None
        } else if kind.is_dir() && is_named(&VERSION_FOLDERS) {
            Some(if name == "versions" || name == "envs" { 1 } else { 2 })
        } else if kind.is_dir() && (*version_levels > 0 || is_named(&["etc", "conf"])) {
            Some(version_levels.saturating_sub(1))
        } else {
            None
        })
    }
}

pub fn tool_home(variable: &str, default: &str, directories: &Directories) -> PathBuf {
    let folder =
        std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = folder.unwrap_or_else(|| directories.home.join(default));
    fs::canonicalize(&folder).unwrap_or(folder)
}

pub fn is_executable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    fs::metadata(path)
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}
