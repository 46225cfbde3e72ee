//! The registries that the user's npm is set to. An install can reach these and nothing else.

use std::collections::BTreeMap;
use std::path::Path;

use futures_util::future::LocalBoxFuture;
use serde_json::Value;

use crate::base::config::Settings;
use crate::base::denial::Denial;
use crate::base::error::{Context, Error, Result};
use crate::base::host::Programs;
use crate::base::host::process::{self, Options};
use crate::base::net::{AddressClass, Destination, HostPattern, Reach};
use crate::network::Admit;
use crate::secrets::addresses::without_credentials;

pub struct Registries {
    /// By npm's key: `registry`, or `@SCOPE:registry`.
    urls: BTreeMap<String, url::Url>,
    denied: Vec<HostPattern>,
}

impl Registries {
    /// Asks the host's npm. It runs in `/`, so that no project's `.npmrc` applies.
    pub async fn of(
        npm: &Path,
        node: &Path,
        programs: &Programs,
        settings: &Settings,
    ) -> Result<Self> {
        let trusted =
            programs.path.iter().map(AsRef::as_ref).filter(|entry| programs.is_trusted(entry));
        let path =
            std::env::join_paths(node.parent().into_iter().chain(trusted)).unwrap_or_default();
        let options = Options { inherits_environment: true, ..Options::default() };
        let mut command = process::command(npm, options);
        command.args(["config", "list", "--json"]).env("PATH", path);
        let output = command.output().await.context("cannot run npm")?;
        let config: BTreeMap<String, Value> =
            serde_json::from_slice(&output.stdout).unwrap_or_default();
        let urls: BTreeMap<_, _> = config
            .into_iter()
            .filter(|(key, _)| {
                key == "registry" || key.starts_with('@') && key.ends_with(":registry")
            })
            .filter_map(|(key, url)| Some((key, without_credentials(url.as_str()?).parse().ok()?)))
            .collect();
        if !urls.contains_key("registry") {
            return Err(Error::new("npm names no registry")
                .fix("check what `npm config get registry` prints"));
        }
        let denied = settings.denied_hosts.iter().map(|host| host.rule.clone()).collect();
        Ok(Self { urls, denied })
    }

    /// The registries as options for npm's command line.
    pub fn options(&self) -> impl Iterator<Item = String> {
        self.urls.iter().map(|(key, url)| format!("--{key}={url}"))
    }

    fn check_deny_rules(&self, to: &Destination) -> Result<(), Denial> {
        match self.denied.iter().any(|host| host.matches(to)) {
            true => Err(refuse(to, "network.deny", "the settings deny this host")),
            false => Ok(()),
        }
    }
}

impl Admit for Registries {
    fn admit(&self, to: Destination) -> LocalBoxFuture<'_, Result<Reach, Denial>> {
        Box::pin(async move {
            self.check_deny_rules(&to)?;
            let mut registries = self.urls.values().flat_map(Destination::from_url);
            if registries.any(|registry| registry == to) {
                return Ok(Reach::Named);
            }
            Err(refuse(&to, "built in: installs", "an install reaches only npm's registries"))
        })
    }

    fn admit_address(
        &self,
        _: &Destination,
        address: &Destination,
        _: Reach,
        _: AddressClass,
    ) -> Result<(), Denial> {
        self.check_deny_rules(address)
    }
}

fn refuse(to: &Destination, rule: &str, reason: &str) -> Denial {
    tracing::warn!("the install may not connect to {to}: {reason}");
    Denial {
        action: "net.connect".into(),
        subject: to.to_string(),
        rule: rule.into(),
        reason: reason.into(),
        hint: "install the adapter yourself with `npm install -g`".into(),
    }
}
