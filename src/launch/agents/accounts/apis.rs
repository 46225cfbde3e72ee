//! Says which requests may get which token of a brokered login.

use hyper::Method;
use url::Url;

use crate::base::config::{Login, Preset};
use crate::base::error::{Error, Result};
use crate::base::net::{Destination, HostPattern, Route};
use crate::network::Endpoint;

/// In `login.apis`, this stands for every entry that is not listed itself.
const ANY_ENTRY: &str = "*";

#[derive(Debug, Clone)]
pub struct Apis {
    listed: Vec<Api>,
    /// The agent's hosts, its login's and its issuers. They get the entries that are not listed.
    others: Vec<HostPattern>,
    /// Whether one of `others` is meant for such entries.
    expects_others: bool,
}

#[derive(Debug, Clone)]
struct Api {
    entry: String,
    url: Url,
    to: Destination,
    route: Route,
}

impl Apis {
    pub fn of(preset: &Preset, login: &Login) -> Result<Self> {
        let lines =
            login.apis.iter().flat_map(|(entry, all)| all.iter().map(move |it| (entry, it)));
        let listed = lines.map(|(entry, line)| Api::parse(entry, line));
        let listed = listed.collect::<Result<Vec<_>, _>>().map_err(|why| {
            Error::usage(format!("login.apis: {why}"))
                .fix("write it like \"POST https://api.example.com/v1/**\"")
        })?;
        let issuers =
            login.issuers()?.into_iter().map(|url| Ok(Destination::from_url(&url)?.to_string()));
        let named = login.hosts.iter().flatten().cloned().map(Ok).chain(issuers);
        let parse = |host: Result<String, String>| host?.parse();
        let wrong = |why| Error::usage(format!("login.hosts: {why}"));
        let mut others: Vec<HostPattern> =
            named.map(parse).collect::<Result<_, _>>().map_err(wrong)?;
        let expects_others = listed.is_empty()
            || others.iter().any(|host| !listed.iter().any(|api| host.matches(&api.to)));
        others.extend(preset.hosts.iter().flatten().filter_map(|host| host.parse().ok()));
        Ok(Self { listed, others, expects_others })
    }

    /// The hosts to open for a login with these entries.
    pub fn hosts(&self, entries: &[String]) -> Vec<HostPattern> {
        let own = entries.iter().flat_map(|entry| self.own(entry));
        own.filter_map(|api| api.to.to_string().parse().ok()).chain(self.others.clone()).collect()
    }

    pub fn knows(&self, entry: &str) -> bool {
        self.expects_others || !self.own(entry).is_empty()
    }

    pub fn reaches(&self, entry: &str, to: &Destination) -> bool {
        match &self.own(entry)[..] {
            // One provider's token must not go to another.
            [] => {
                self.others.iter().any(|host| host.matches(to))
                    && !self.listed.iter().any(|api| api.to.is_same(to))
            }
            own => own.iter().any(|api| api.to.is_same(to)),
        }
    }

    pub fn allows(&self, entry: &str, target: &Endpoint, method: &Method, path: &str) -> bool {
        let is_encrypted = target.scheme == crate::network::Scheme::Https;
        match &self.own(entry)[..] {
            [] => self.reaches(entry, &target.to) && (is_encrypted || target.to.is_local()),
            own => own.iter().any(|api| {
                api.to.is_same(&target.to)
                    && (api.url.scheme() == "https") == is_encrypted
                    && api.route.allows(method, path)
            }),
        }
    }

    fn own(&self, entry: &str) -> Vec<&Api> {
        let named = |name| self.listed.iter().filter(|api| api.entry == name).collect::<Vec<_>>();
        Some(named(entry)).filter(|own| !own.is_empty()).unwrap_or_else(|| named(ANY_ENTRY))
    }
}

impl Api {
    fn parse(entry: &str, line: &str) -> Result<Self, String> {
        let (method, url) = line.trim().split_once(' ').unwrap_or(("*", line));
        let url = Url::parse(url.trim()).map_err(|why| format!("{line:?}: {why}"))?;
        let route = format!("{method} {}", url.path()).parse()?;
        Ok(Self { entry: entry.into(), to: Endpoint::from_url(&url)?.to, url, route })
    }
}
