//! How an agent signs in: one `[agents.NAME.login]` table. The built-in ones are in `logins.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::base::error::{Error, Result};
use crate::base::host::files::is_plain_relative;

/// How an agent signs in. A pointer is a JSON pointer into `file`, and may go on into a JWT's claims.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Login {
    /// What `boxgate login` runs. `{agent}` is the agent's whole command, `{program}` its first word.
    pub command: Option<Vec<String>>,
    /// Open during the login, and afterwards to a box that uses it.
    pub hosts: Option<Vec<String>>,
    /// The ids of the agent's own sign-in methods that cannot work in a box. Editors do not get them.
    pub replaces: Option<Vec<String>>,
    /// The file in which the agent keeps its login, relative to its home.
    pub file: Option<PathBuf>,
    /// More variables for the agent, while the login is made or in use.
    pub env: BTreeMap<String, String>,
    /// A pointer to the access token.
    pub access_token: Option<String>,
    /// A pointer to the refresh token.
    pub refresh_token: Option<String>,
    /// A pointer to the access token's end, in seconds or milliseconds since 1970.
    pub expires_at: Option<String>,
    /// A pointer to the list of scopes that a refresh asks for again.
    pub scopes: Option<String>,
    /// A pointer to the user's name.
    pub user: Option<String>,
    /// The file that `user` points into, if it is another.
    pub user_file: Option<PathBuf>,
    /// Variables for the agent, each with a pointer to its value.
    pub env_from_file: BTreeMap<String, String>,
    /// The `env` of one of the agent's `keys`. The box then has no login file, and the login is brokered as that key.
    pub brokered_as: Option<String>,
    /// Where the host refreshes a login that has `brokered_as`, with an OAuth request in JSON.
    pub token_url: Option<String>,
    /// The OAuth client that a refresh names.
    pub client_id: Option<String>,
    /// Where the agent refreshes its login, as URLs with no path, if not at one of `hosts`.
    pub issuers: Option<Vec<String>>,
    /// The variable that names a file of more certificates for the agent to trust. It is `NODE_EXTRA_CA_CERTS` if not given.
    pub certificates_env: Option<String>,
    /// The folder in which the agent keeps its threads. Each account then has a home of its own, and they share only this.
    pub threads: Option<PathBuf>,
    /// For each top-level key of `file`, or `*`, the only requests that get its tokens, such as `POST https://api.example.com/v1/**`.
    pub apis: BTreeMap<String, Vec<String>>,
    /// The variable that names the folder of the agent's login. The agent then holds the login itself, out of reach of its commands.
    pub folder_env: Option<String>,
    /// With `folder_env`: the names of programs that are the agent too, when its first process starts them.
    pub programs: Option<Vec<String>>,
    /// With `folder_env`: variables that the agent gets and its commands do not. A key among them is not brokered.
    pub agent_variables: Option<Vec<String>>,
    /// With `folder_env`: more files below `/etc`. `{upstream}` and `{proxy}` are those URLs.
    pub files: BTreeMap<PathBuf, String>,
}

impl Login {
    pub fn built_in() -> BTreeMap<String, Self> {
        toml::from_str(include_str!("logins.toml")).expect("the built-in logins are valid")
    }

    /// Each key that `self` gives replaces the one `below`.
    pub fn over(self, below: Self) -> Self {
        Self {
            command: self.command.or(below.command),
            hosts: self.hosts.or(below.hosts),
            replaces: self.replaces.or(below.replaces),
            file: self.file.or(below.file),
            env: below.env.into_iter().chain(self.env).collect(),
            access_token: self.access_token.or(below.access_token),
            refresh_token: self.refresh_token.or(below.refresh_token),
            expires_at: self.expires_at.or(below.expires_at),
            scopes: self.scopes.or(below.scopes),
            user: self.user.or(below.user),
            user_file: self.user_file.or(below.user_file),
            env_from_file: below.env_from_file.into_iter().chain(self.env_from_file).collect(),
            brokered_as: self.brokered_as.or(below.brokered_as),
            token_url: self.token_url.or(below.token_url),
            client_id: self.client_id.or(below.client_id),
            issuers: self.issuers.or(below.issuers),
            certificates_env: self.certificates_env.or(below.certificates_env),
            threads: self.threads.or(below.threads),
            apis: below.apis.into_iter().chain(self.apis).collect(),
            folder_env: self.folder_env.or(below.folder_env),
            programs: self.programs.or(below.programs),
            agent_variables: self.agent_variables.or(below.agent_variables),
            files: below.files.into_iter().chain(self.files).collect(),
        }
    }

    pub fn is_brokered_as_key(&self) -> bool {
        self.brokered_as.is_some() && self.folder_env.is_none()
    }

    /// Whether the agent itself holds the key in this variable.
    pub fn keeps_key(&self, name: &str) -> bool {
        self.folder_env.is_some() && self.agent_variables.iter().flatten().any(|it| it == name)
    }

    /// The login's command line. `agent_argv` is the agent's own, which fills the placeholders.
    pub fn argv(&self, agent_argv: &[String]) -> Result<Vec<String>> {
        let command = self.command.as_ref().filter(|command| !command.is_empty());
        let words = command.ok_or_else(|| Error::usage("login has no command"))?.iter();
        let expanded = words.flat_map(|word| match word.as_str() {
            "{agent}" => agent_argv.to_vec(),
            "{program}" => agent_argv.iter().take(1).cloned().collect(),
            _ => vec![word.clone()],
        });
        Ok(expanded.collect())
    }

    pub fn file(&self) -> Result<&Path> {
        below_home("file", self.file.as_deref().unwrap_or("".as_ref()))
    }

    pub fn threads(&self) -> Result<Option<&Path>> {
        self.threads.as_deref().map(|folder| below_home("threads", folder)).transpose()
    }

    pub fn issuers(&self) -> Result<Vec<Url>> {
        let urls = self.issuers.iter().flatten().map(|url| Url::parse(url.trim()));
        urls.collect::<Result<_, _>>().map_err(|why| Error::usage(format!("login.issuers: {why}")))
    }
}

fn below_home<'a>(key: &str, path: &'a Path) -> Result<&'a Path> {
    is_plain_relative(path).then_some(path).ok_or_else(|| {
        Error::usage(format!("login.{key} is not a path below the agent's home"))
            .fix("write it like \".agent/name\"")
    })
}
