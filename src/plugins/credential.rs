//! Gets a plugin's credential on the host, anew for each call.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::io::AsyncReadExt;
use url::Url;

use super::registry::trusted_file;
use super::{Descriptor, Need};
use crate::base::config::{PluginEntry, namespace};
use crate::base::error::{Context, Error, Result};
use crate::base::host::{Programs, process};
use crate::base::net::Destination;
use crate::gate::BoxContext;
use crate::network::Redactor;

/// Long, because a password manager may wait for the user's fingerprint.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TOKEN_BYTES: u64 = 16 << 10;

/// The address and token with which one call reaches the plugin's system.
#[derive(Clone, PartialEq)]
pub struct Credential {
    /// From the settings, or the descriptor's default.
    pub url: Option<Url>,
    /// Absent only if the descriptor makes it optional.
    pub token: Option<String>,
    /// A PEM file with an authority to trust besides the system's.
    pub ca: Option<PathBuf>,
}

pub(super) struct CredentialSource {
    /// It has no token if there is a `token_command`.
    pub known: Credential,
    token_command: Option<Vec<String>>,
}

impl Credential {
    pub(super) fn secrets(&self) -> Redactor {
        let spellings = |token: &String| {
            let in_json = serde_json::json!(token).to_string();
            [token.clone(), BASE64_STANDARD.encode(token), in_json.trim_matches('"').to_owned()]
        };
        Redactor::of_tokens(self.token.iter().flat_map(spellings))
    }
}

impl CredentialSource {
    pub fn new(
        name: &str,
        entry: &PluginEntry,
        needs: &Descriptor,
        context: &BoxContext,
    ) -> Result<Self> {
        let variable = entry.token_variable(name);
        let token = match (&entry.token_command, context.settings.variable(&variable)) {
            // For an MCP server, `token_env` also names the variable that passes it the token.
            (Some(_), _) if entry.token_env.is_some() && entry.mcp.is_none() => {
                return Err(Error::usage("it has both token_env and token_command").fix("keep one"));
            }
            (Some(_), _) => None,
            (None, None) if needs.token == Need::Required || entry.token_env.is_some() => {
                return Err(Error::usage(format!("the variable {variable} is not set"))
                    .fix("set it where boxgate starts or in env.file, or give a token_command"));
            }
            (None, token) => token.as_deref().map(checked_token).transpose()?,
        };
        let given =
            entry.url.clone().or_else(|| context.settings.variable(&(namespace(name) + "URL")));
        let url =
            given.as_ref().or(needs.default_url.as_ref()).map(|url| parse_url(url)).transpose()?;
        if url.is_none() && needs.url == Need::Required {
            return Err(Error::usage("it has no url").fix("set url in its table"));
        }
        let ca = entry.ca.as_deref().map(|ca| trusted_file(ca, context)).transpose()?;
        Ok(Self {
            known: Credential { url, token, ca },
            token_command: entry.token_command.clone(),
        })
    }

    pub async fn fetch(&self, context: &BoxContext) -> Result<Credential> {
        let Some(argv) = &self.token_command else { return Ok(self.known.clone()) };
        let timed_out = |_| Error::new("it did not end in time");
        let printed = tokio::time::timeout(COMMAND_TIMEOUT, run(argv, context)).await;
        let token = printed.map_err(timed_out).flatten().and_then(|text| checked_token(&text));
        let token = token.map_err(|error| error.within("token_command"))?;
        Ok(Credential { token: Some(token), ..self.known.clone() })
    }
}

async fn run(argv: &[String], context: &BoxContext) -> Result<String> {
    let argv = argv.split_first().ok_or_else(|| Error::usage("it is empty"))?;
    let host = (&Programs::new(context.box_writable.clone()), &*context.directories.home);
    // Its stderr may hold the token, and would reach the agent or the editor's log.
    let (mut child, _group) = process::spawn(argv, &[], host, |command| {
        command.stdin(Stdio::null()).stderr(Stdio::null());
    })?;
    let mut printed = String::new();
    if let Some(stdout) = child.stdout.take() {
        let read = stdout.take(MAX_TOKEN_BYTES).read_to_string(&mut printed).await;
        read.context("cannot read its output")?;
    }
    let status = child.wait().await.context("cannot wait for it")?;
    let failed = Error::new(format!("it ended with {status}"));
    if status.success() { Ok(printed) } else { Err(failed.fix("run it in a terminal to see why")) }
}

fn checked_token(token: &str) -> Result<String> {
    let token = token.trim_start_matches('\u{feff}').trim();
    if token.is_empty() || !token.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        return Err(Error::usage("the token is not one line of printable ASCII")
            .fix("give the token alone"));
    }
    Ok(token.to_owned())
}

/// The error never quotes `text`, which may hold a password.
fn parse_url(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && Destination::from_url(url).is_ok()
            && (url.username(), url.password(), url.query(), url.fragment())
                == ("", None, None, None)
    };
    Url::parse(text.trim()).ok().filter(is_plain).ok_or_else(|| {
        Error::usage("its url is not a plain http or https address")
            .fix("write it as https://host/path, with no password and no query")
    })
}
