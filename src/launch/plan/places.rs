//! Finds the places that `tools.toml` names. A place is a path whose first part may be:
//!
//! | Part | Meaning |
//! |---|---|
//! | `~` | The home |
//! | `%config`, `%cache`, `%data` | The XDG folders |
//! | `%os-config`, `%os-cache`, `%os-data` | The same, but below `~/Library` on macOS |
//! | `%other-disk` | The top of the workspace's file system, if the home is on another |
//! | `$NAME` | A variable, or else its default in `folders` |
//! | `{tool.name}` | One of the user's settings |
//! | `<program>` | The installation of a program on PATH |

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::catalog::TOOLS;
use crate::base::box_layout::BOX_HOME;
use crate::base::config::Directories;
use crate::base::host::Programs;
use crate::sandbox::Plan;

/// Each folder's name, its variable, its default below the home, and its counterpart on macOS.
const XDG: [[&str; 4]; 3] = [
    ["config", "XDG_CONFIG_HOME", ".config", "Library/Application Support"],
    ["cache", "XDG_CACHE_HOME", ".cache", "Library/Caches"],
    ["data", "XDG_DATA_HOME", ".local/share", "Library"],
];

/// The first parts of all places of settings and caches, such as `$GOCACHE` and `{npm.cache}`.
static STARTS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    let files = TOOLS.values().flat_map(|tool| &tool.settings).flat_map(|file| &file.at);
    let caches = TOOLS.values().flat_map(|tool| tool.caches.values()).flat_map(|cache| &cache.at);
    files.chain(caches).map(|place| split(place).0).collect()
});

pub struct Places<'a> {
    pub directories: &'a Directories,
    pub programs: &'a Programs,
    pub workspace: Option<&'a Path>,
    /// The settings that places name, as `{tool.name}`.
    settings: BTreeMap<String, PathBuf>,
}

impl<'a> Places<'a> {
    pub fn new(
        directories: &'a Directories,
        programs: &'a Programs,
        workspace: Option<&'a Path>,
    ) -> Self {
        Self { directories, programs, workspace, settings: BTreeMap::new() }
    }

    /// `None` if the place's variable or setting is not set. One that is set may be relative.
    pub fn on_host(&self, place: &str) -> Option<PathBuf> {
        let (start, rest) = split(place);
        let start = match start.split_at_checked(1) {
            None => "/".into(),
            Some(("~", _)) => self.directories.home.clone(),
            Some(("%", "other-disk")) => self.other_disk()?,
            Some(("%", name)) => {
                let (variable, default) = xdg(name)?;
                let set = variable.and_then(variable_path).filter(|path| path.is_absolute());
                set.unwrap_or_else(|| self.directories.home.join(default))
            }
            Some(("$", name)) => match variable_path(name) {
                Some(path) => expand(&self.directories.home, &path),
                None => {
                    let (last, others) = defaults_of(name)?.split_last()?;
                    let others = others.iter().filter_map(|place| self.on_host(place));
                    others.filter(|path| path.exists()).chain(self.on_host(last)).next()?
                }
            },
            Some(("<", name)) => {
                let program = self.programs.find(name.trim_end_matches('>'))?;
                program.canonicalize().ok()?.ancestors().nth(2)?.into()
            }
            Some(_) => self.settings.get(start)?.clone(),
        };
        Some(start.join(rest).components().collect())
    }

    /// Remembers one of the user's settings, if a place names it.
    pub fn note_setting(&mut self, tool: &str, name: &str, value: &str) {
        if !value.is_empty() && is_named_by_setting(tool, name) {
            let path = expand(&self.directories.home, value.as_ref());
            self.settings.insert(format!("{{{tool}.{name}}}"), path);
        }
    }

    fn other_disk(&self) -> Option<PathBuf> {
        let device = |path: &Path| path.metadata().ok().map(|it| it.dev());
        let own = device(self.workspace?);
        if own == device(&self.directories.home) {
            return None;
        }
        let on_it = self.workspace?.ancestors().take_while(|folder| device(folder) == own);
        let is_writable =
            |it: &&Path| rustix::fs::access(*it, rustix::fs::Access::WRITE_OK).is_ok();
        on_it.filter(is_writable).last().map(Into::into)
    }
}

/// Where a tool in the box looks for this place.
pub fn in_box(plan: &Plan, place: &str) -> Option<PathBuf> {
    let (start, rest) = split(place);
    let start = match start.split_at_checked(1) {
        None => "/".into(),
        Some(("~", _)) => BOX_HOME.into(),
        Some(("%", name)) => Path::new(BOX_HOME).join(xdg(name)?.1),
        Some(("$", name)) => match plan.variables.get(OsStr::new(name)) {
            Some(value) => value.into(),
            None => in_box(plan, defaults_of(name)?.last()?)?,
        },
        Some(_) => return None,
    };
    Some(start.join(rest).components().collect())
}

/// Replaces the home or a variable at the start of a path that the user wrote.
pub fn expand(home: &Path, path: &Path) -> PathBuf {
    let mut parts = path.iter();
    let first = parts.next().and_then(OsStr::to_str).unwrap_or_default();
    let variable = first.strip_prefix('$').map(|it| it.trim_matches(['{', '}']));
    let start = match variable.map(|it| it.trim_start_matches("env.")) {
        Some("HOME" | "user.home") => Some(home.into()),
        Some(name) => variable_path(name),
        None => (first == "~").then(|| home.into()),
    };
    start.map_or(path.into(), |start: PathBuf| start.join(parts.as_path()))
}

/// Whether this setting moves a cache.
pub fn is_named_by_setting(tool: &str, name: &str) -> bool {
    STARTS.contains(format!("{{{tool}.{name}}}").as_str())
}

/// Whether this variable moves a cache or a settings file.
pub fn is_named_by_variable(name: &str) -> bool {
    STARTS.contains(format!("${name}").as_str())
}

fn split(place: &str) -> (&str, &str) {
    place.split_once('/').unwrap_or((place, ""))
}

fn xdg(name: &str) -> Option<(Option<&'static str>, &'static str)> {
    let plain = name.trim_start_matches("os-");
    let [_, variable, default, on_macos] = XDG.into_iter().find(|it| it[0] == plain)?;
    let is_in_library = cfg!(target_os = "macos") && plain != name;
    Some(if is_in_library { (None, on_macos) } else { (Some(variable), default) })
}

/// A variable may list several folders, of which tools write to the first.
fn variable_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os(name)?).find(|path| !path.as_os_str().is_empty())
}

fn defaults_of(variable: &str) -> Option<&'static [String]> {
    TOOLS.values().find_map(|tool| tool.folders.get(variable)).map(Vec::as_slice)
}
