//! The name of an account, written `AGENT[@ACCOUNT]`.

use std::fmt;
use std::str::FromStr;

use crate::base::config::{Key, Login, Preset, Settings};
use crate::base::error::{Error, Result};

const DEFAULT: &str = "default";
const MAX_BYTES: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    pub agent: String,
    /// Safe as a file name.
    name: String,
}

impl Account {
    /// The first of the agent's keys that is set, and its value. Only the default account has keys.
    pub fn key<'a>(&self, preset: &'a Preset, settings: &Settings) -> Option<(&'a Key, String)> {
        let mut keys = preset.keys.iter().flatten().filter(|_| self.is_default());
        keys.find_map(|key| Some((key, settings.variable(&key.env)?)))
    }

    pub fn login<'a>(&self, preset: &'a Preset) -> Result<&'a Login> {
        let agent = &self.agent;
        preset.login.as_ref().ok_or_else(|| {
            Error::usage(format!("boxgate knows no login for {agent}"))
                .fix(format!("describe it under [agents.{agent}.login] in the settings"))
        })
    }

    pub fn default_of(agent: &str) -> Self {
        Self { agent: agent.to_owned(), name: DEFAULT.to_owned() }
    }

    pub fn new(agent: &str, name: &str) -> Result<Self> {
        if !is_plain(name) {
            return Err(Error::usage(format!("{name:?} cannot name an account")).fix(format!(
                "use up to {MAX_BYTES} letters, digits, `-`, `_` and `.`, and start with a letter or a digit"
            )));
        }
        Ok(Self { agent: agent.to_owned(), name: name.to_owned() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_default(&self) -> bool {
        self.name == DEFAULT
    }

    /// What the user types to sign in.
    pub fn login_command(&self) -> String {
        let name = self.to_string();
        format!("boxgate login {}", shlex::try_quote(&name).unwrap_or_default())
    }
}

pub(super) fn is_plain(name: &str) -> bool {
    name.len() <= MAX_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl FromStr for Account {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (agent, name) = text.split_once('@').unwrap_or((text, DEFAULT));
        Self::new(agent, name)
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.agent)?;
        if self.is_default() { Ok(()) } else { write!(f, "@{}", self.name) }
    }
}
