//! Brings what is on the user's PATH into the box: each toolchain's own folder, read-only and
//! without its credential files.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::catalog::{TOOLS, Tool};
use super::places::Places;
use super::settings::Copier;
use super::system::{entries, pass_variables};
use crate::base::config::Directories;
use crate::base::host::files::read_unless_link;
use crate::base::host::walk::{self, Directory, Entry, Visitor};
use crate::base::host::{Programs, ResolvedPath};
use crate::guest::messages::{Cover, Covers, Decoy};
use crate::sandbox::{Mount, Plan};
use crate::secrets::names::is_secret_name;
use crate::secrets::tokens;

/// Folders whose subfolders are separate installations, each with its own credential files.
const VERSION_FOLDERS: [&str; 4] = ["versions", "installs", "envs", "image"];

static INSTALLED_SETTINGS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    TOOLS.values().flat_map(|tool| tool.installed_settings.keys()).map(String::as_str).collect()
});

pub struct Toolchains<'a> {
    pub plan: &'a mut Plan,
    pub directories: &'a Directories,
    pub programs: &'a Programs,
    /// What has been mounted.
    folders: BTreeSet<PathBuf>,
    /// The catalog's folders that exist on this host.
    known: Vec<Known>,
}

#[derive(Clone)]
struct Known {
    tool: &'static Tool,
    folder: PathBuf,
    /// The variable that names the folder. The box's home differs, so it is always set.
    variable: Option<&'static str>,
    is_home: bool,
}

impl<'a> Toolchains<'a> {
    pub fn new(plan: &'a mut Plan, places: &Places<'a>) -> Self {
        let Places { directories, programs, .. } = *places;
        let mut known = Vec::new();
        for tool in TOOLS.values() {
            let home = tool.home.as_deref().into_iter();
            let home = home.map(|variable| (format!("${variable}"), Some(variable), true));
            let installations =
                tool.installations.iter().map(|it| (it.clone(), it.strip_prefix('$'), false));
            for (place, variable, is_home) in home.chain(installations) {
                let folder = places.on_host(&place).filter(|it| it.is_absolute() && it.is_dir());
                let resolved = folder.and_then(|folder| ResolvedPath::of(&folder));
                let is_usable = |it: &ResolvedPath| {
                    !programs.box_writable.touches(it) && !directories.is_shared_folder(&it.end)
                };
                if let Some(ResolvedPath { end: folder, .. }) = resolved.filter(is_usable) {
                    known.push(Known { tool, folder, variable, is_home });
                }
            }
        }
        Self { plan, directories, programs, folders: BTreeSet::new(), known }
    }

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
        // A distribution may keep a tool in `/usr/bin`, so that nothing on PATH leads into its folders.
        for known in self.known.clone() {
            if known.tool.program.as_ref().is_some_and(|it| self.programs.all(it).next().is_some())
            {
                self.add_known(&known);
            }
        }
        pass_variables(self.plan, TOOLS.values().flat_map(|tool| &tool.selectors));
    }

    /// Whether `path` lies in one of the catalog's installations, on PATH or not.
    pub fn is_in_known_installation(&self, path: &Path) -> bool {
        self.known.iter().any(|known| !known.is_home && path.starts_with(&known.folder))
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
        let holds_it = |known: &&Known| match known.is_home {
            true => bin == known.folder.join("bin"),
            false => bin.starts_with(&known.folder),
        };
        if let Some(known) = self.known.iter().find(holds_it).cloned() {
            self.add_known(&known);
            return true;
        }
        let Some(prefix) = bin.parent().filter(|_| bin.ends_with("bin") && !self.plan.shows(bin))
        else {
            return false;
        };
        let mut runtimes = TOOLS.values().flat_map(|tool| &tool.runtimes);
        let is_installation = runtimes.any(|runtime| bin.join(runtime).exists())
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

    fn add_known(&mut self, known: &Known) {
        let Known { tool, folder, variable, is_home } = known;
        if let Some(variable) = variable {
            self.plan.set(variable, folder);
        }
        if !is_home {
            self.add_folder(folder);
            return;
        }
        self.plan.add(folder, Mount::Temporary);
        let bin = folder.join("bin");
        if bin.is_dir() && self.programs.is_trusted(&bin) {
            self.add_folder(&bin);
        }
        for other in self.known.clone() {
            if std::ptr::eq(other.tool, *tool) && !other.is_home {
                self.add_known(&other);
            }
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

    pub fn add_folder(&mut self, folder: &Path) -> bool {
        let is_new = !self.plan.shows(folder) && self.folders.insert(folder.to_owned());
        if is_new {
            self.plan.show(folder);
        }
        is_new
    }

    /// Covers the credential files in the mounted toolchains. Call this once the project and its
    /// companions are in the plan, because their own path rules deal with toolchains inside them.
    pub fn cover_credentials(self, copier: &mut Copier) {
        for folder in &self.folders {
            if self.plan.is_in_tree(folder) || folder.ends_with("node_modules") {
                continue;
            }
            let root = folder.canonicalize().unwrap_or_else(|_| folder.clone());
            let mut search = CredentialSearch { root: root.clone(), found: Vec::new() };
            let Ok(()) = walk::depth_first(&mut search, &root, 0);
            let cover = |(path, is_folder): (PathBuf, bool)| {
                if is_folder {
                    return (path.into(), Cover::Directory(Vec::new()));
                }
                let contents = copier.of_installed(self.plan, &root.join(&path)).into_bytes();
                (path.into(), Cover::File(Decoy::File { contents, executable: false }))
            };
            let mut covers: Vec<_> = search.found.into_iter().map(cover).collect();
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
    /// Paths below the root, and whether each is a folder.
    found: Vec<(PathBuf, bool)>,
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
            && (INSTALLED_SETTINGS.iter().any(|it| name == *it) || is_secret_name(name))
            && !is_executable(path);
        // These lie in folders that are too large to list, such as `conda-meta`.
        let is_below = |file: &&&str| file.split_once('/').is_some_and(|(first, _)| name == first);
        let deep = INSTALLED_SETTINGS.iter().filter(is_below);
        for file in deep.flat_map(|it| files_to_cover(path.with_file_name(it))) {
            self.found.push((file.strip_prefix(&self.root).unwrap_or(&file).into(), false));
        }
        Ok(if is_secret {
            self.found.push((path.strip_prefix(&self.root).unwrap_or(path).into(), kind.is_dir()));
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

/// The file itself, or a folder's scripts that have a token. The others belong to packages, and
/// must run as they are.
fn files_to_cover(path: PathBuf) -> Vec<PathBuf> {
    let has_token = |file: &PathBuf| {
        let text = read_unless_link(file).ok().flatten().unwrap_or_default();
        tokens::mentions_secret(&text) && tokens::has_token(&text)
    };
    let scripts = entries(&path).map(|entry| entry.path()).filter(has_token);
    // No cover can be mounted through a link.
    let is_plain =
        |file: &PathBuf| file.is_file() && file.canonicalize().is_ok_and(|it| it == *file);
    scripts.chain([path.clone()]).filter(is_plain).collect()
}

pub fn is_executable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    fs::metadata(path)
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}
