//! The types of `tools.toml`, which says what boxgate knows about each tool.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use super::project::Project;
use crate::guest::messages::WithoutOverlay;
use crate::sandbox::Plan;
use crate::secrets::formats::Format;

pub static TOOLS: LazyLock<BTreeMap<String, Tool>> =
    LazyLock::new(|| toml::from_str(include_str!("tools.toml")).expect("tools.toml is valid"));

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    /// A `bin` folder with one of these is part of an installation, and needs the folders beside it.
    pub runtimes: Vec<String>,
    /// Folders that are mounted whole, once PATH or a project's venv leads into them.
    pub installations: Vec<String>,
    /// A program that lies elsewhere and uses the installations. They are mounted if it is on PATH,
    /// and the caches only then.
    pub program: Option<String>,
    /// The variable for a folder that keeps its real path, but holds only its `bin`, settings and caches.
    /// The rest of the tool's entry applies only if that `bin` or the program is on PATH.
    pub home: Option<String>,
    /// The defaults of the variables that places name: the first that exists, or else the last.
    pub folders: BTreeMap<String, Vec<String>>,
    /// Folders of Python venvs that lie outside their projects.
    pub environments: Vec<String>,
    pub settings: Vec<SettingsFile>,
    /// The first of these that exists has the tool's logins to registries. The box gets no copy.
    pub logins: Vec<String>,
    /// Settings files that an installation may hold, by their name or their path below its top. A
    /// folder stands for those of its files that have a token.
    pub installed_settings: BTreeMap<String, Format>,
    /// Files in the home that never hold a credential.
    pub plain_files: Vec<String>,
    /// Settings that are programs, or folders of such. One that may hold a credential is left out.
    pub scripts: Vec<String>,
    /// Variables that select one of the host's toolchains. A container does not get them.
    pub selectors: Vec<String>,
    /// Variables that configure the tool.
    pub variables: Names,
    /// Variables that stay on the host however harmless their values are.
    pub host_variables: Names,
    /// Variables that every box has.
    pub set: BTreeMap<String, String>,
    /// Settings that the tool sends to a server, and so must lose rather than get a placeholder for.
    pub credentials: Names,
    /// Settings that name a file of certificate authorities.
    pub certificates: Names,
    /// The tool uses Python's requests, whose variable overrides its `certificates`.
    pub uses_requests: bool,
    /// Settings that name something which the box lacks.
    pub omit: Names,
    /// Settings that name a folder to write. The box keeps one only if it is in the project.
    pub outputs: Names,
    /// In a URL's path, a token follows this text.
    pub url_token: Option<String>,
    /// A project that uses the tool has one of these files. An overlay takes about half a
    /// millisecond of each start, so other projects do without the tool's caches.
    pub project_files: Option<Names>,
    /// By name. A workspace's own files are stored under that name, so it must not change.
    pub caches: BTreeMap<String, CacheEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SettingsFile {
    /// The first that exists, or that a setting names, is copied.
    pub at: Vec<String>,
    /// Where the box gets the copy, if not at the last of `at`.
    pub to: Option<String>,
    /// Files of the same format, whose settings `at` names. A later one wins.
    #[serde(default)]
    pub located_by: Vec<String>,
    pub format: Format,
    /// Lines that the box's file has even if the user has no such file.
    pub add: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CacheEntry {
    /// The first that is set counts. Without `variable` or `settings`, the box's home gets a link
    /// at the last.
    pub at: Vec<String>,
    /// Tells the tool the cache's path.
    pub variable: Option<String>,
    /// Lines that tell it, by their file. `{}` stands for the path.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    /// Projects record this cache's path. So if the program is installed, the box has the cache
    /// before the host or the project does.
    pub for_program: Option<String>,
    /// The folder counts only if the box has it as a toolchain, and without an overlay it stays so.
    #[serde(default)]
    pub is_toolchain: bool,
    /// The entries that the box may see, of a folder that holds private ones too.
    pub only: Option<Names>,
    #[serde(default)]
    pub without_overlay: WithoutOverlay,
}

/// Patterns in which `*` is any text, and a leading `!` makes an exception. Letter case does not
/// count, and `-`, `.` and `_` are alike, so one pattern covers a setting and its variable.
#[derive(Default, Deserialize)]
pub struct Names(pub Vec<String>);

impl Names {
    pub fn has(&self, name: &str) -> bool {
        let matching = |pattern: &str| matches(pattern.as_bytes(), name.as_bytes());
        self.0.iter().any(|pattern| matching(pattern))
            && !self.0.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(matching)
    }

    /// What follows the tool's prefix in a variable's name, as `registry` in `npm_config_registry`.
    pub fn setting_of<'a>(&self, variable: &'a str) -> &'a str {
        let prefixes = self.0.iter().filter_map(|pattern| pattern.strip_suffix("_*"));
        let mut rests = prefixes.filter_map(|prefix| {
            let (start, rest) = variable.split_at_checked(prefix.len() + 1)?;
            start.get(..prefix.len())?.eq_ignore_ascii_case(prefix).then_some(rest)
        });
        rests.next().unwrap_or(variable)
    }
}

/// Takes time in proportion to the two lengths' product, since it returns only to the last `*`.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    let plain = |byte: u8| if b"-.".contains(&byte) { b'_' } else { byte.to_ascii_lowercase() };
    let (mut in_pattern, mut in_name, mut retry) = (0, 0, None);
    while in_name < name.len() {
        match (pattern.get(in_pattern), retry) {
            (Some(b'*'), _) => {
                in_pattern += 1;
                retry = Some((in_pattern, in_name + 1));
            }
            (Some(byte), _) if plain(*byte) == plain(name[in_name]) => {
                (in_pattern, in_name) = (in_pattern + 1, in_name + 1)
            }
            (_, Some((after_star, next))) => {
                (in_pattern, in_name, retry) = (after_star, next, Some((after_star, next + 1)))
            }
            (_, None) => return false,
        }
    }
    pattern[in_pattern..].iter().all(|byte| *byte == b'*')
}

impl Tool {
    /// False for a tool whose home the box does not have.
    pub fn is_in(&self, plan: &Plan) -> bool {
        self.home.as_ref().is_none_or(|home| plan.variables.contains_key(OsStr::new(home)))
    }

    pub fn is_used_by(&self, project: &Project) -> bool {
        self.project_files.as_ref().is_none_or(|names| project.has_file(names))
    }

    /// The tool whose installations have this settings file.
    pub fn of_installed(path: &Path) -> Option<((&'static str, &'static Self), Format)> {
        TOOLS.iter().find_map(|(name, tool)| {
            let is_its = |end: &str| path.ancestors().take(2).any(|it| it.ends_with(end));
            let (_, format) = tool.installed_settings.iter().find(|(end, _)| is_its(end))?;
            Some(((name.as_str(), tool), *format))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_cover_a_setting_and_its_variable() {
        let names = Names(["*prefix", "!save-prefix", "a*b*c", "UV_*"].map(String::from).into());
        for name in ["prefix", "GLOBAL_PREFIX", "abc", "a-b-b-cc", "uv.x"] {
            assert!(names.has(name), "{name}");
        }
        for name in ["save_prefix", "prefixes", "acb", "uvx", ""] {
            assert!(!names.has(name), "{name}");
        }
        assert_eq!(names.setting_of("uv_index"), "index");
    }

    #[test]
    fn caches_have_distinct_names_and_a_way_for_their_tool_to_find_them() {
        let caches: Vec<_> = TOOLS.values().flat_map(|tool| &tool.caches).collect();
        for (name, cache) in &caches {
            assert_eq!(caches.iter().filter(|(other, _)| other == name).count(), 1, "{name}");
            // A link leads to the box's own folder, which is empty in these cases.
            let needs_variable =
                cache.only.is_some() || cache.without_overlay == WithoutOverlay::ReadOnly;
            assert!(cache.variable.is_some() || !needs_variable, "{name}");
        }
    }
}
