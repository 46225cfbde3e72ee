//! Works out, for the agent that the user named, what goes into its box and what stays on the host.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::accounts::{Account, LoginAccess, LoginHome, Subscription, Vault};
use super::secret::{Header, Secret, header};
use super::setup::{Carried, Provider, custom_headers};
use crate::base::box_layout::BROKER_PORT;
use crate::base::config::{Directories, Key, Login, ModeAllows, Package, Preset, Settings};
use crate::base::error::{Error, Result};
use crate::base::net::{Destination, HostPattern, Route};
use crate::guest::messages::GUARDED_FOLDER;
use crate::launch::freshness::StampedFile;

pub(super) const PLACEHOLDER: &str = "boxgate-placeholder";
/// A shorter value, such as the `ollama` that a local model takes for a key, turns up by chance.
const MIN_KEY_BYTES: usize = 12;

#[derive(Debug, Clone, PartialEq)]
pub enum AgentChoice {
    /// No agent runs, as in `boxgate run` and `boxgate shell`.
    NoAgent,
    Shell,
    Named(Account),
    /// The agent's login command runs in place of the agent.
    SigningIn(Account),
    Command(Vec<OsString>),
}

#[derive(Debug, Clone, Default)]
pub struct AgentSpec {
    /// Absent where no agent runs in the box.
    pub argv: Option<Vec<OsString>>,
    /// The fix to suggest if the program is missing.
    pub remedy: Option<String>,
    pub package: Option<Package>,
    pub instructions: Vec<PathBuf>,
    pub variables: BTreeMap<String, String>,
    pub files: BTreeMap<PathBuf, String>,
    pub hosts: Vec<HostPattern>,
    /// The model's API, for an agent that holds its own login.
    pub gateway: Option<Destination>,
    pub brokered: Option<Brokered>,
    pub login_access: LoginAccess,
    pub login_home: LoginHome,
    pub login_watch: Option<StampedFile>,
    pub missing_files_read_as_empty: bool,
    pub modes: BTreeMap<String, ModeAllows>,
    pub node_preload: Option<PathBuf>,
    /// The mode that the user's own settings for the agent start each session in.
    pub first_mode: Option<String>,
    pub carried: Carried,
    /// The values of every agent's keys and plugin's secrets, to keep out of the audit log.
    pub secrets: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Brokered {
    pub upstream: url::Url,
    /// The prefix of a request's path, such as `/v1`, that the upstream's own path replaces.
    pub replaced_prefix: String,
    pub routes: Vec<Route>,
    pub secret: Secret,
    /// Sent with every request. They stay on the host, since any may be a credential.
    pub headers: Vec<Header>,
}

impl AgentChoice {
    /// Parses `AGENT[@ACCOUNT]`.
    pub fn named(name: &str) -> Result<Self> {
        let account: Account = name.parse()?;
        match account.agent.as_str() {
            "shell" if account.is_default() => Ok(Self::Shell),
            "shell" => Err(Error::usage("the shell agent has no accounts").fix("write `shell`")),
            _ => Ok(Self::Named(account)),
        }
    }

    /// Names the agent's home, its sessions and its principal. It is safe as a file name.
    pub fn name(&self) -> String {
        let name = match self {
            Self::NoAgent => "run".into(),
            Self::Shell => "shell".into(),
            Self::Named(account) | Self::SigningIn(account) => account.agent.clone(),
            Self::Command(argv) => {
                let words =
                    argv.iter().filter(|word| !word.as_encoded_bytes().starts_with(b"-")).take(2);
                let names = words
                    .map(|word| Path::new(word).file_name().unwrap_or_default().to_string_lossy());
                names.fold("command".to_owned(), |name, word| format!("{name}-{word}"))
            }
        };
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        name.chars().map(plain).take(80).collect()
    }

    pub fn agent_spec(&self, settings: &Settings, directories: &Directories) -> Result<AgentSpec> {
        let key_names = [Preset::key_names(settings), settings.plugin_secrets.clone()].concat();
        let mut agent_spec =
            AgentSpec { variables: settings.variables.clone(), ..AgentSpec::default() };
        agent_spec.variables.retain(|name, _| !key_names.contains(name));
        agent_spec.secrets = key_names.iter().filter_map(|name| settings.variable(name)).collect();
        match self {
            Self::NoAgent | Self::Shell => {}
            Self::Command(argv) => agent_spec.argv = Some(argv.clone()),
            Self::Named(account) | Self::SigningIn(account) => {
                let preset = Preset::named(&account.agent, settings)?;
                if !account.is_default() {
                    account.login(&preset)?;
                }
                let vault = Vault::of(directories, account);
                let applied = agent_spec.apply_preset(&preset).and_then(|()| match self {
                    Self::SigningIn(_) => {
                        agent_spec.sign_in(&preset, account.login(&preset)?, &vault)
                    }
                    _ => {
                        agent_spec.use_account(&preset, &vault, settings, &directories.home)?;
                        agent_spec.add_setup(settings, &directories.home)
                    }
                });
                applied
                    .map_err(|error| error.within(format_args!("[agents.{}]", account.agent)))?;
            }
        }
        Ok(agent_spec)
    }
}

impl AgentSpec {
    fn apply_preset(&mut self, preset: &Preset) -> Result<()> {
        let command = preset.command.as_ref().filter(|command| !command.is_empty());
        let command = command.ok_or_else(|| Error::usage("it has no command"))?;
        self.argv = Some(command.iter().map(OsString::from).collect());
        self.package = preset.package.as_deref().map(str::parse).transpose()?;
        self.instructions = preset.instructions()?;
        self.missing_files_read_as_empty = preset.missing_files_read_as_empty.unwrap_or_default();
        self.modes = preset.modes.clone();
        self.node_preload = preset.node_preload.clone();
        self.variables.extend(preset.env.clone());
        self.files = preset.files.clone();
        if let Some(path) = self.files.keys().find(|path| {
            !(path.starts_with("/etc") || path.starts_with("~"))
                || path.iter().any(|part| part == "..")
        }) {
            return Err(Error::usage(format!("files: {} is not below /etc or ~", path.display())));
        }
        Ok(())
    }

    fn sign_in(&mut self, preset: &Preset, login: &Login, vault: &Vault) -> Result<()> {
        vault.carry_over(login)?;
        let agent_argv = preset.command.as_deref().unwrap_or_default();
        let argv = login.argv(agent_argv)?;
        // The package provides the agent's program, and no other.
        self.package.take_if(|_| argv.first() != agent_argv.first());
        self.argv = Some(argv.into_iter().map(OsString::from).collect());
        let folder = login.folder_env.as_ref().map(|_| vault.new_folder());
        self.login_access = LoginAccess::SigningIn { folder };
        self.variables.extend(login.folder_env.clone().map(|name| (name, GUARDED_FOLDER.into())));
        self.hosts = parsed(&preset.hosts, "hosts")?;
        self.hosts.extend(parsed(&login.hosts, "login.hosts")?);
        self.variables.extend(login.env.clone());
        Ok(())
    }

    /// A key is preferred to a login, as it is by the agents themselves.
    fn use_account(
        &mut self,
        preset: &Preset,
        vault: &Vault,
        settings: &Settings,
        home: &Path,
    ) -> Result<()> {
        // Start watching before the login is read, so that a login in between is not missed.
        self.login_watch = preset.login.as_ref().map(|_| vault.watch());
        let key = vault.account.key(preset, settings);
        // What boxgate's own settings say about the provider outranks the agent's.
        let mut entries = settings.agents.iter().filter(|(name, _)| *name == vault.account.agent);
        let is_chosen = entries.any(|(_, it)| it.upstream.is_some() || it.keys.is_some());
        let provider = match vault.account.is_default() && !is_chosen {
            true => Provider::find(preset, settings, home, &mut self.carried.left_out)?,
            false => None,
        };
        if let Some(login) = &preset.login {
            vault.carry_over(login)?;
            self.login_home = LoginHome::of(vault, login)?;
        }
        if let Some(provider) = provider {
            return self.broker_to(provider, preset, settings);
        }
        if let Some((key, secret)) = key {
            if let Some(login) = preset.login.as_ref().filter(|it| it.keeps_key(&key.env)) {
                return self.guard(preset, login, settings, vault.unused_folder(), Some(key));
            }
            return self.broker(
                preset,
                settings,
                key,
                Secret::Key(key_header(key, secret.trim())?),
            );
        }

        let stored = preset.login.as_ref().and_then(|login| Some((login, vault.tokens(login)?.0)));
        if stored.is_none()
            && vault.account.is_default()
            && let Some(key) =
                preset.keys.iter().flatten().find(|it| is_keyless(preset, it, settings))
        {
            return self.broker(preset, settings, key, Secret::None);
        }
        if let Some((login, tokens)) = stored.filter(|(_, tokens)| !tokens.have_expired()) {
            if login.folder_env.is_some() {
                return self.guard(preset, login, settings, vault.own_folder(), None);
            }
            self.variables.extend(login.env.clone());
            self.variables.extend(vault.record().variables);
            let Some(name) = &login.brokered_as else {
                return self.broker_login(preset, login, vault);
            };
            self.secrets.extend(tokens.access.into_iter().chain(tokens.refresh));
            let key = preset.keys.iter().flatten().find(|key| key.env == *name);
            let key = key.ok_or_else(|| Error::usage("login.brokered_as is none of its keys"))?;
            let secret = Secret::Login(Subscription::new(vault, login)?.into(), key.clone());
            return self.broker(preset, settings, key, secret);
        }
        self.hosts = parsed(&preset.hosts, "hosts")?;
        if let Some(login) = preset.login.as_ref().filter(|login| !login.is_brokered_as_key()) {
            self.hosts.extend(parsed(&login.hosts, "login.hosts")?);
        }
        Ok(())
    }

    /// The agent holds its login itself, or `key` in its place.
    fn guard(
        &mut self,
        preset: &Preset,
        login: &Login,
        settings: &Settings,
        folder: PathBuf,
        key: Option<&Key>,
    ) -> Result<()> {
        self.hosts =
            [parsed(&preset.hosts, "hosts")?, parsed(&login.hosts, "login.hosts")?].concat();
        self.variables.extend(login.env.clone());
        let mut keys = preset.keys.iter().flatten();
        let is_unused = |name: &String| {
            keys.clone().any(|it| it.env == *name) && key.is_none_or(|key| key.env != *name)
        };
        let names = login.agent_variables.iter().flatten().filter(|name| !is_unused(name));
        let with_value =
            |name: &String| Some((name.clone(), settings.variable(name)?.trim().into()));
        let variables = names.filter_map(with_value).collect();
        let first = keys.next().filter(|_| preset.upstream.is_some());
        let upstream = first.map(|key| upstream_of(preset, key, settings)).transpose()?;
        self.guard_login(login, folder, upstream.map(|(url, _)| url), variables)
    }

    fn broker(
        &mut self,
        preset: &Preset,
        settings: &Settings,
        key: &Key,
        secret: Secret,
    ) -> Result<()> {
        let (upstream, replaced_prefix) = upstream_of(preset, key, settings)?;
        let mut variables = BTreeMap::from([(key.env.clone(), PLACEHOLDER.into())]);
        variables.extend(preset.brokered_env.clone().into_iter().chain(key.brokered_env.clone()));
        let upstream = upstream.into();
        let provider =
            Provider { upstream, replaced_prefix, secret, variables, ..Provider::default() };
        self.broker_to(provider, preset, settings)
    }

    fn broker_to(
        &mut self,
        provider: Provider,
        preset: &Preset,
        settings: &Settings,
    ) -> Result<()> {
        let Provider { upstream, replaced_prefix, routes, secret, headers, variables } = provider;
        let upstream = checked_upstream(Some(upstream))?;
        let routes = Some(routes).filter(|routes| !routes.is_empty()).or(preset.routes.clone());
        let routes = parsed(&routes, "routes")?;
        let headers = [headers, custom_headers(settings)].concat();
        let headers = headers.iter().map(|(name, value)| header((name, "{key}"), value));
        let headers = headers.collect::<Result<Vec<_>>>()?;

        // A provider's key may be in a variable of any name, even under `[env]`.
        let key = if let Secret::Key(key) = &secret { Some(key) } else { None };
        let sent = headers.iter().chain(key).filter_map(|(name, value)| {
            let token = value.to_str().ok()?.trim_start_matches("Bearer ");
            let is_key = key.is_some_and(|key| key.0 == name);
            let is_secret = is_key || super::setup::is_secret_setting(name.as_str(), token);
            (is_secret && token.len() >= MIN_KEY_BYTES).then(|| token.to_owned())
        });
        let sent: Vec<_> = sent.collect();
        self.variables.retain(|_, value| !sent.iter().any(|key| value.contains(key)));
        self.secrets.extend(sent);

        self.brokered = Some(Brokered { upstream, replaced_prefix, routes, secret, headers });
        let broker = format!("http://127.0.0.1:{BROKER_PORT}");
        let variables = variables.into_iter();
        self.variables.extend(variables.map(|(name, it)| (name, it.replace("{broker}", &broker))));
        Ok(())
    }
}

/// Whether this key's gateway does without it: a local model, or one that takes a header of its own.
fn is_keyless(preset: &Preset, key: &Key, settings: &Settings) -> bool {
    let Ok((upstream, _)) = upstream_of(preset, key, settings) else { return false };
    let mut names = preset.upstream_env.iter().chain(&key.gateway_env);
    names.any(|name| settings.variable(name).is_some())
        && (Destination::from_url(&upstream).is_ok_and(|it| it.is_local())
            || !custom_headers(settings).is_empty())
}

fn parsed<T: std::str::FromStr<Err = String>>(
    items: &Option<Vec<String>>,
    key: &str,
) -> Result<Vec<T>> {
    let parse = |item: &String| item.parse().map_err(|why| Error::usage(format!("{key}: {why}")));
    items.iter().flatten().map(parse).collect()
}

/// Returns the URL that the key is sent to, and the prefix of the routes that its path replaces. A
/// key that is set together with a gateway's variable belongs to that gateway, so a wrong gateway
/// URL is an error and never falls back to the vendor.
fn upstream_of(preset: &Preset, key: &Key, settings: &Settings) -> Result<(url::Url, String)> {
    let of_agent = preset.upstream_env.iter().map(|name| (name, None));
    let of_key = key.gateway_env.iter().map(|name| (name, key.gateway_prefix.clone()));
    let named = of_agent
        .chain(of_key)
        .find_map(|(name, prefix)| Some((name, settings.variable(name)?, prefix)));
    let Some((name, gateway, prefix)) = named else {
        let upstream = checked_upstream(preset.upstream.clone().or(key.upstream.clone()))?;
        return Ok((upstream, String::new()));
    };
    let gateway = checked_upstream(Some(gateway)).map_err(|error| error.within(name))?;
    // Tools differ on whether such a URL includes `/v1`. One with no path at all does not.
    let prefix = prefix.filter(|_| gateway.path() != "/").unwrap_or_default();
    Ok((gateway, prefix))
}

fn checked_upstream(upstream: Option<String>) -> Result<url::Url> {
    let url = upstream
        .and_then(|text| url::Url::parse(text.trim()).ok())
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        Error::usage("upstream is not an http or https URL")
            .fix("write it like \"https://api.example.com\"")
    })
}

pub fn key_header(key: &Key, secret: &str) -> Result<Header> {
    let template = (key.header.as_str(), key.value.as_deref().unwrap_or("{key}"));
    header(template, secret).map_err(|error| error.within(&key.env))
}
