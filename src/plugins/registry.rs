//! Loads the plugins that the settings name, for one box.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use futures_util::future::join_all;

use super::github::GitHub;
use super::installed::Installed;
use super::manifest::Manifest;
use super::mcp::McpPlugin;
use super::wasm::WasmPlugin;
use super::{Error, Plugin, Result};
use crate::base::config::PluginEntry;
use crate::base::host::ResolvedPath;
use crate::base::text;
use crate::gate::BoxContext;

/// Makes a compiled plugin. It is called only if the settings name some plugin.
pub type Maker = fn() -> Box<dyn Plugin>;

const BUILT_IN: [Maker; 2] = [|| Box::new(GitHub::new()), || Box::new(Manifest::gitea())];
/// The built-in plugins that are manifests, and so have no more rights than any other manifest.
const BUILT_IN_MANIFESTS: [&str; 1] = ["gitea"];
static ADDED: OnceLock<Vec<Maker>> = OnceLock::new();

/// Compiled plugins in the order of their registration, then the settings' own by name.
pub struct Registry(pub Vec<Slot>);

pub struct Slot {
    pub name: String,
    pub kind: &'static str,
    /// A plugin that fails to load does not affect the others.
    pub plugin: Result<Installed>,
}

pub fn register(makers: &[Maker]) {
    _ = ADDED.set(makers.to_vec());
}

pub fn compiled() -> impl Iterator<Item = Box<dyn Plugin>> {
    BUILT_IN.iter().chain(ADDED.get().into_iter().flatten()).map(|make| make())
}

impl Registry {
    pub async fn load(context: &BoxContext, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut entries = context.settings.plugins.clone();
        entries.retain(|name, _| is_wanted(name));
        let mut ordered = Vec::new();
        for plugin in compiled() {
            let entry = entries.remove_entry(&plugin.descriptor().name);
            ordered.extend(entry.map(|(name, entry)| (name, entry, Some(plugin))));
        }
        ordered.extend(entries.into_iter().map(|(name, entry)| (name, entry, None)));
        let slots = ordered.into_iter().map(async |(name, entry, compiled)| {
            let plugin = install(&name, &entry, compiled, context).await;
            Slot { kind: kind_of(&name, &entry), name, plugin }
        });
        Self(join_all(slots).await)
    }

    pub fn working(&self) -> impl Iterator<Item = &Installed> {
        self.0.iter().flat_map(|slot| &slot.plugin)
    }

    /// Each error names its plugin.
    pub fn broken(&self) -> impl Iterator<Item = Error> {
        self.0.iter().filter_map(|slot| slot.get().err())
    }

    pub fn get(&self, name: &str) -> Result<&Installed> {
        let missing = || {
            Error::usage(format!("the settings have no plugin {}", text::one_line(name)))
                .fix("`boxgate plugin list` shows the plugins, and how to turn one on")
        };
        self.0.iter().find(|slot| slot.name == name).ok_or_else(missing)?.get()
    }

    pub async fn shut_down(&self) {
        join_all(self.working().map(Installed::shut_down)).await;
    }
}

impl Slot {
    pub fn get(&self) -> Result<&Installed> {
        let doing = format!("the plugin {} does not work", text::one_line(&self.name));
        self.plugin.as_ref().map_err(|error| error.clone().within(doing))
    }
}

fn kind_of(name: &str, entry: &PluginEntry) -> &'static str {
    match entry {
        PluginEntry { manifest: Some(_), .. } => "manifest",
        PluginEntry { wasm: Some(_), .. } => "wasm",
        PluginEntry { mcp: Some(_), .. } => "mcp",
        _ => kind_of_built_in(name),
    }
}

pub fn kind_of_built_in(name: &str) -> &'static str {
    if BUILT_IN_MANIFESTS.contains(&name) { "manifest" } else { "compiled" }
}

async fn install(
    name: &str,
    entry: &PluginEntry,
    compiled: Option<Box<dyn Plugin>>,
    context: &BoxContext,
) -> Result<Installed> {
    // A tool is named `PLUGIN_ACTION`, so a plugin's name must have no `_`.
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if !(1..=24).contains(&name.len()) || !name.chars().all(is_plain) || name.starts_with('-') {
        return Err(Error::usage("its name is not 1 to 24 lower-case letters, digits or `-`")
            .fix("rename its table"));
    }
    let plugin: Box<dyn Plugin> = match (&entry.manifest, &entry.wasm, &entry.mcp) {
        (Some(path), None, None) => Box::new(Manifest::load(&trusted_file(path, context)?)?),
        (None, Some(path), None) => Box::new(WasmPlugin::load(trusted_file(path, context)?).await?),
        (None, None, Some(argv)) => Box::new(McpPlugin::start(name, entry, argv, context).await?),
        (None, None, None) => compiled.ok_or_else(|| {
            Error::usage("no such plugin is built in").fix("give its table a manifest, wasm or mcp")
        })?,
        _ => {
            return Err(
                Error::usage("it has more than one of manifest, wasm and mcp").fix("keep one")
            );
        }
    };
    Installed::new(name, entry, plugin, context)
}

/// Resolves a manifest, module or CA file, and refuses one that a box could have written or
/// redirected. These files decide where the plugin's token goes.
pub(super) fn trusted_file(path: &Path, context: &BoxContext) -> Result<PathBuf> {
    // No box sees boxgate's own folder, even where a workspace holds it.
    let is_written = |path: &PathBuf| {
        context.box_writable.holds(path) && !path.starts_with(&context.directories.config)
    };
    let has_written_step = |resolved: &ResolvedPath| {
        is_written(&resolved.end) || resolved.links.iter().any(|(link, _)| is_written(link))
    };
    match ResolvedPath::of(path) {
        Some(resolved) if has_written_step(&resolved) => {
            Err(Error::usage(format!("{} is in a folder that a box can write", text::path(path)))
                .fix("keep it outside your projects, as beside your config.toml"))
        }
        Some(resolved) if resolved.end.is_file() => Ok(resolved.end),
        _ => Err(Error::usage(format!("there is no file {}", text::path(path)))),
    }
}
