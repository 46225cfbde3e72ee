//! How to run an agent: one `[agents.NAME]` table. The built-in ones are in `presets.toml`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Login, Package, Settings};
use crate::base::error::{Error, Result};
use crate::base::host::files::is_plain_relative;

/// An agent. For a built-in one, each key that is given replaces the built-in value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    /// The program that speaks ACP on stdio, and its arguments.
    pub command: Option<Vec<String>>,
    /// The npm package that provides the command, as `NAME@VERSION`.
    pub package: Option<String>,
    /// Where the key broker sends model requests.
    pub upstream: Option<String>,
    /// A variable that names the upstream when the settings do not.
    pub upstream_env: Option<String>,
    /// The only requests that get the key, such as `POST /v1/messages`. `*` is one segment, `**` the rest.
    pub routes: Option<Vec<String>>,
    /// The first key that is set is brokered. None of them ever enters a box.
    pub keys: Option<Vec<Key>>,
    /// The model and login hosts. They are open only while no key is brokered.
    pub hosts: Option<Vec<String>>,
    /// How `boxgate login` signs in.
    pub login: Option<Login>,
    /// Variables for the agent.
    pub env: BTreeMap<String, String>,
    /// More variables, while a key is brokered. `{broker}` is the broker's URL.
    pub brokered_env: BTreeMap<String, String>,
    /// Files to put in the box: read-only below `/etc`, or below `~` as the agent's own to start from.
    pub files: BTreeMap<PathBuf, String>,
    /// The user's instruction files and folders, below the home directory. They come along read-only.
    pub instructions: Option<Vec<PathBuf>>,
    /// Whether your settings, hooks and MCP servers for a built-in agent come along. They do by default.
    pub own_settings: Option<bool>,
    /// For an agent that cannot create a file once reading it has failed.
    pub missing_files_read_as_empty: Option<bool>,
    /// What each of the agent's own modes allows inside the box, once the user has picked it.
    pub modes: BTreeMap<String, ModeAllows>,
    /// One of `files` below `/etc`, which Node loads before the agent.
    pub node_preload: Option<PathBuf>,
}

/// What needs no dialog in one of an agent's modes.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum ModeAllows {
    /// No more than the box's policy allows.
    #[default]
    Nothing,
    /// Changes to files.
    Edits,
    /// All that stays inside the box.
    Everything,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Key {
    /// The variable that holds the key on the host, and a placeholder in the box.
    pub env: String,
    /// The request header that carries it.
    pub header: String,
    /// The header's value, if not the bare `{key}`.
    pub value: Option<String>,
    /// For an agent with several providers: where this key goes, unless the agent has an `upstream`.
    pub upstream: Option<String>,
    /// Variables that name a gateway. If one is set, this key goes there and to no `upstream`.
    #[serde(default)]
    pub gateway_env: Vec<String>,
    /// The start of the routes, such as `/v1`, that the path of such a gateway's URL stands for.
    pub gateway_prefix: Option<String>,
    /// More variables, while this key is the brokered one.
    #[serde(default)]
    pub brokered_env: BTreeMap<String, String>,
}

impl Preset {
    /// The built-in agents, with the settings' entries laid over them.
    pub fn all(entries: &[(String, Self)]) -> BTreeMap<String, Self> {
        static BUILT_IN: LazyLock<BTreeMap<String, Preset>> = LazyLock::new(Preset::built_in);
        Self::laid_over(entries.iter().cloned(), BUILT_IN.clone())
    }

    fn built_in() -> BTreeMap<String, Self> {
        let mut all: BTreeMap<String, Self> =
            toml::from_str(include_str!("presets.toml")).expect("the built-in presets are valid");
        for (name, login) in Login::built_in() {
            all.entry(name).and_modify(|preset| preset.login = Some(login));
        }
        let asking =
            include_str!("asking.toml").replace("{codex-asks.cjs}", include_str!("codex-asks.cjs"));
        let asking: BTreeMap<String, Self> =
            toml::from_str(&asking).expect("the built-in presets are valid");
        Self::laid_over(asking, all)
    }

    fn laid_over(
        entries: impl IntoIterator<Item = (String, Self)>,
        mut all: BTreeMap<String, Self>,
    ) -> BTreeMap<String, Self> {
        for (name, entry) in entries {
            let below = all.remove(&name).unwrap_or_default();
            all.insert(name, entry.over(below));
        }
        all
    }

    pub fn named(name: &str, settings: &Settings) -> Result<Self> {
        let mut all = Self::all(&settings.agents);
        all.remove(name).filter(|_| name != "run").ok_or_else(|| {
            let known: Vec<_> = all.keys().map(String::as_str).chain(["shell"]).collect();
            Error::usage(format!("there is no agent named {name:?}")).fix(format!(
                "use one of {}, or add an [agents.NAME] table to the settings",
                known.join(", ")
            ))
        })
    }

    /// Every agent's package, as `name@version`.
    pub fn pinned_packages(settings: &Settings) -> Result<Vec<String>> {
        let packages = Self::all(&settings.agents).into_values().filter_map(|it| it.package);
        packages.map(|text| text.parse::<Package>().map(|_| text)).collect()
    }

    /// The variables that hold any agent's key. Built-in ones count even if the settings replace
    /// them.
    pub fn key_names(settings: &Settings) -> Vec<String> {
        let built_in = Self::all(&[]);
        let presets = built_in.values().chain(settings.agents.iter().map(|(_, entry)| entry));
        presets.flat_map(|preset| preset.keys.iter().flatten()).map(|key| key.env.clone()).collect()
    }

    /// Each key that `self` gives replaces the one `below`.
    fn over(self, mut below: Self) -> Self {
        // An upstream in the settings beats one in the environment.
        if self.upstream.is_some() {
            below.upstream_env = None;
            for key in below.keys.iter_mut().flatten() {
                key.gateway_env.clear();
            }
        }
        Self {
            package: self.package.or(below.package.filter(|_| self.command.is_none())),
            command: self.command.or(below.command),
            upstream: self.upstream.or(below.upstream),
            upstream_env: self.upstream_env.or(below.upstream_env),
            routes: self.routes.or(below.routes),
            keys: self.keys.or(below.keys),
            hosts: self.hosts.or(below.hosts),
            login: match (self.login, below.login) {
                (Some(login), Some(below)) => Some(login.over(below)),
                (login, below) => login.or(below),
            },
            env: below.env.into_iter().chain(self.env).collect(),
            brokered_env: below.brokered_env.into_iter().chain(self.brokered_env).collect(),
            files: below.files.into_iter().chain(self.files).collect(),
            instructions: self.instructions.or(below.instructions),
            own_settings: self.own_settings.or(below.own_settings),
            missing_files_read_as_empty: self
                .missing_files_read_as_empty
                .or(below.missing_files_read_as_empty),
            modes: below.modes.into_iter().chain(self.modes).collect(),
            node_preload: self.node_preload.or(below.node_preload),
        }
    }

    pub fn instructions(&self) -> Result<Vec<PathBuf>> {
        let paths = self.instructions.clone().unwrap_or_default();
        if let Some(path) = paths.iter().find(|path| !is_plain_relative(path)) {
            let what = format!("instructions: {path:?} is not below the home directory");
            return Err(Error::usage(what).fix("write it like \".claude/skills\""));
        }
        Ok(paths)
    }

    /// One line for each key that this entry sets.
    pub fn changes(&self) -> Vec<String> {
        let Ok(Value::Object(mut fields)) = serde_json::to_value(self) else { return Vec::new() };
        fields.retain(|_, value| !value.is_null() && !value.as_object().is_some_and(Map::is_empty));
        fields.iter().map(|(key, value)| format!("{key} = {value}")).collect()
    }
}
