//! Works out, for each secret, to which hosts its real value may be sent.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

use super::OutsideFiles;
use crate::base::config::{SecretEntry, Sourced};
use crate::base::net::{Destination, Route, SecretHost};
use crate::base::text;
use crate::gate::BoxContext;
use crate::launch::agents::secret::Helper;
use crate::network::Places;
use crate::secrets::known::Known;
use crate::secrets::providers::hosts_of;
use crate::workspace::secret_values::SecretValue;

/// In a committed file a placeholder is cut to its value's length. A shorter one says too little.
const MIN_PLACEHOLDER: usize = 12;
const MAIN_FILE: &str = ".env";

/// A placeholder of the box, and the rule for swapping it.
#[derive(Clone)]
pub struct Usable {
    pub name: String,
    /// Its file, unless that is the main one. An answer about the test key in `.env` must not cover
    /// the live key of the same name in `.env.production`.
    pub file: Option<PathBuf>,
    pub placeholder: String,
    pub value: Value,
    pub rule: Rule,
}

#[derive(Clone)]
pub enum Value {
    Fixed(String),
    Printed(Helper),
}

#[derive(Clone)]
pub struct Rule {
    pub hosts: Vec<SecretHost>,
    pub routes: Option<Vec<Route>>,
    pub places: Places,
    /// The setting that names these hosts, which spares the dialog.
    pub allowed_by: Option<String>,
}

impl Usable {
    /// Placeholders that were cut short can be alike for different values.
    pub fn is_same(&self, other: &Self) -> bool {
        self.placeholder == other.placeholder
            && match (&self.value, &other.value) {
                (Value::Fixed(one), Value::Fixed(other)) => one == other,
                _ => self.name == other.name,
            }
    }
}

impl Rule {
    /// For hosts that boxgate has worked out itself. The user is asked about those.
    pub fn inferred(hosts: &str) -> Self {
        let hosts = hosts.split(' ').flat_map(str::parse).collect();
        Self { hosts, routes: None, places: Places::CredentialsOnly, allowed_by: None }
    }

    pub fn set_by(name: &str, Sourced { rule, file }: &Sourced<SecretEntry>) -> Self {
        let allowed_by = Some(format!("secrets.{name} in {}", text::path(file)));
        let (hosts, routes) = (rule.hosts.clone(), rule.routes.clone());
        Self { hosts, routes, places: Places::Anywhere, allowed_by }
    }
}

pub fn all(context: &BoxContext, outside: &OutsideFiles, values: &[SecretValue]) -> Vec<Usable> {
    let served: Vec<_> = values.iter().filter(|it| it.is_served).collect();
    let main_value = |name: &str| {
        let named = || served.iter().filter(|it| it.known.name == name);
        let first = named().next()?;
        let is_alike = named().all(|it| it.known.value == first.known.value);
        let main = named().rfind(|it| it.file == Path::new(MAIN_FILE));
        main.or(is_alike.then_some(first)).map(|it| it.known.value.clone())
    };

    let mut all = outside.usable.clone();
    for variable in all.iter_mut().filter(|it| it.rule.allowed_by.is_some()) {
        if let (Value::Fixed(_), Some(in_file)) = (&variable.value, main_value(&variable.name)) {
            variable.value = Value::Fixed(in_file);
        }
    }
    for SecretValue { file, known, .. } in &served {
        let (name, entry) = (&known.name, context.settings.secrets.get(&known.name));
        let set = entry.map(|entry| Rule::set_by(name, entry));
        let Some(mut rule) = set.or_else(|| inferred_hosts(known).as_deref().map(Rule::inferred))
        else {
            continue;
        };
        let printed = outside.usable.iter().find(|it| {
            entry.is_some() && it.name == *name && matches!(it.value, Value::Printed(_))
        });
        let pairs: Vec<_> = match printed {
            Some(printed) => vec![(known.stand_in.clone(), printed.value.clone())],
            None => {
                // The setting does not say which of several different values it means.
                rule.allowed_by.take_if(|_| main_value(name).as_ref() != Some(&known.value));
                // A client decodes the user and password of a URL before it sends them.
                let is_url = known.stand_in.contains("://");
                let sent = |secret: &str| match is_url {
                    true => percent_decode_str(secret).decode_utf8_lossy().into_owned(),
                    false => secret.to_owned(),
                };
                let parts = known.parts.iter();
                parts.map(|it| (it.placeholder.clone(), Value::Fixed(sent(&it.secret)))).collect()
            }
        };
        let file = Some(file.clone()).filter(|file| file != Path::new(MAIN_FILE));
        all.extend(pairs.into_iter().map(|(placeholder, value)| Usable {
            name: name.clone(),
            file: file.clone(),
            placeholder,
            value,
            rule: rule.clone(),
        }));
    }
    all.retain(|it| it.placeholder.len() >= MIN_PLACEHOLDER && !it.rule.hosts.is_empty());
    all.sort_by_key(|it| Reverse(it.placeholder.len()));
    all
}

/// A provider's hosts, or the host of a URL that has its credential in it.
fn inferred_hosts(known: &Known) -> Option<String> {
    if let Some((hosts, _)) = hosts_of(&known.name, &known.value) {
        return Some(hosts.into());
    }
    let url =
        Url::parse(&known.stand_in).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    // A user with no password is mostly a public key, such as that in Sentry's address.
    let has_password = |text| Url::parse(text).is_ok_and(|it| it.password().is_some());
    let is_sent = has_password(&known.value) || url.password().is_some() || url.query().is_some();
    let to = Destination::from_url(&url).ok().filter(|_| is_sent)?;
    Some(format!("{}://{to}", url.scheme()))
}
