//! The kinds of credential that the key broker can add to a model request, and how each is obtained.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::header::{HeaderName, HeaderValue};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::sync::Mutex;

use super::accounts::Subscription;
use crate::base::config::Key;
use crate::base::error::{Context, Error, Result};
use crate::base::host::{Programs, process};
use crate::network::AwsSigner;

/// How long what a helper has printed is used. Its tokens last 15 minutes or more.
const REUSE: Duration = Duration::from_secs(5 * 60);
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PRINTED_BYTES: u64 = 64 << 10;

pub type Header = (HeaderName, HeaderValue);
/// A header's name, and its value with `{key}` for the credential.
pub type Template = (&'static str, &'static str);

#[derive(Clone, Default)]
pub enum Secret {
    /// For a server that wants no key, such as a local model.
    #[default]
    None,
    Key(Header),
    /// The login's access token goes in the header of this key.
    Login(Box<Subscription>, Key),
    Printed(Helper, Vec<Template>),
    Aws {
        region: String,
        keys: AwsKeys,
    },
}

#[derive(Clone)]
pub enum AwsKeys {
    Fixed { id: String, secret: String, token: Option<String> },
    Printed(Helper),
}

/// A command of the user's that prints a credential. It runs on the host.
#[derive(Clone)]
pub struct Helper {
    line: String,
    variables: Vec<(String, String)>,
    remedy: String,
    last: Arc<Mutex<Option<(Instant, String)>>>,
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a secret")
    }
}

impl Secret {
    pub fn fixed(template: Template, key: Option<&str>) -> Result<Self> {
        key.map_or(Ok(Self::None), |key| header(template, key.trim()).map(Self::Key))
    }

    pub fn is_aws(&self) -> bool {
        matches!(self, Self::Aws { .. })
    }
}

pub fn header((name, template): (&str, &str), key: &str) -> Result<Header> {
    let bad_name = |_| Error::usage(format!("{name:?} is not a header's name"));
    let bad_value =
        |_| Error::usage(format!("the value for {name} holds characters that no key has"));
    let mut value: HeaderValue = template.replace("{key}", key).parse().map_err(bad_value)?;
    value.set_sensitive(true);
    Ok((name.parse().map_err(bad_name)?, value))
}

impl Helper {
    pub fn new(line: &str, variables: Vec<(String, String)>, remedy: &str) -> Self {
        Self { line: line.into(), variables, remedy: remedy.into(), last: Arc::default() }
    }

    pub async fn printed(&self, host: (&Programs, &Path)) -> Result<String> {
        // Requests that come meanwhile wait for this run, and do not start their own.
        let mut last = self.last.lock().await;
        if let Some((_, printed)) = last.as_ref().filter(|(at, _)| at.elapsed() < REUSE) {
            return Ok(printed.clone());
        }
        let late = |_| Error::new(format!("it took more than {} s", HELPER_TIMEOUT.as_secs()));
        let ran = tokio::time::timeout(HELPER_TIMEOUT, self.run(host)).await.map_err(late);
        let printed = ran.flatten().map_err(|error| self.failure(error))?;
        Ok(last.insert((Instant::now(), printed)).1.clone())
    }

    /// The box reads this error, so it has only the program's name: an argument may be a secret.
    fn failure(&self, error: Error) -> Error {
        let program = self.line.split_whitespace().find(|word| !word.contains('='));
        let fix = error.fix.clone().unwrap_or(self.remedy.clone());
        error.within(format!("{} gave no credential", program.unwrap_or_default())).fix(fix)
    }

    async fn run(&self, host: (&Programs, &Path)) -> Result<String> {
        let arguments = ["-c".to_owned(), self.line.clone()];
        // A variable that is meant for the agent may well name the project.
        let mut variables = self.variables.clone();
        variables.retain(|(_, value)| !process::names_written_path(value, host.0, host.1));
        let (mut child, _group) =
            process::spawn((&"sh".into(), &arguments), &variables, host, |_| ())?;
        drop(child.stdin.take());
        let mut printed = String::new();
        if let Some(stdout) = child.stdout.take() {
            let read = stdout.take(MAX_PRINTED_BYTES).read_to_string(&mut printed).await;
            read.context("cannot read its output")?;
        }
        match child.wait().await.context("cannot wait for it")? {
            status if status.code() == Some(127) => Err(Error::new("it is not installed")),
            status if !status.success() => Err(Error::new(format!("it ended with {status}"))),
            _ if printed.trim().is_empty() => Err(Error::new("it printed nothing")),
            _ => Ok(printed.trim().to_owned()),
        }
    }
}

impl AwsKeys {
    pub async fn signer(&self, region: &str, host: (&Programs, &Path)) -> Result<AwsSigner> {
        let (id, secret, token) = match self {
            Self::Fixed { id, secret, token } => (id.clone(), secret.clone(), token.clone()),
            Self::Printed(helper) => {
                let printed = helper.printed(host).await?;
                let all: Value = serde_json::from_str(&printed).unwrap_or_default();
                let keys = all.get("Credentials").unwrap_or(&all);
                let field = |name: &str| keys[name].as_str().map(str::to_owned);
                let Some((id, secret)) = field("AccessKeyId").zip(field("SecretAccessKey")) else {
                    return Err(helper.failure(Error::new("it printed no keys as JSON")));
                };
                (id, secret, field("SessionToken"))
            }
        };
        Ok(AwsSigner { id, secret, token, region: region.into(), service: "bedrock" })
    }
}
