//! The hosts that a rule or a grant names.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use url::Url;

use super::destination::{DomainName, LOOPBACK, split_port};
use crate::base::net::{Destination, Host};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    One(Host),
    Under(DomainName),
}

impl HostPattern {
    pub fn matches(&self, to: &Destination) -> bool {
        let host_matches = match (&self.hosts, &to.host) {
            (Hosts::One(named), host) => named == as_named(host),
            (Hosts::Under(domain), Host::Name(name)) => {
                name.parents().any(|parent| parent == domain.as_str())
            }
            (Hosts::Under(_), _) => false,
        };
        host_matches && self.port.is_none_or(|port| port == to.port)
    }

    pub fn names_one_host(&self) -> bool {
        matches!(self.hosts, Hosts::One(_))
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    pub fn loopback_port(&self) -> Option<u16> {
        self.port.filter(|_| self.hosts == Hosts::One(Host::Localhost))
    }

    pub fn is_whole_loopback(&self) -> bool {
        let is_loopback = match &self.hosts {
            Hosts::One(host) => host.is_loopback(),
            Hosts::Under(domain) => Host::Name(domain.clone()).is_loopback(),
        };
        is_loopback && self.port.is_none()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (hosts, port) = split_port(text)?;
        let hosts = match hosts.strip_prefix("*.") {
            None => Hosts::One(as_named(&hosts.parse()?).clone()),
            Some(domain) => match domain.parse()? {
                Host::Name(domain) => Hosts::Under(domain),
                other => return Err(format!("\"*.\" goes before a domain, not before {other}")),
            },
        };
        Ok(Self { hosts, port })
    }
}

/// To a rule, `localhost`, `127.0.0.1` and `[::1]` are one host.
fn as_named(host: &Host) -> &Host {
    match host {
        Host::Address(address) if LOOPBACK.contains(address) => &Host::Localhost,
        _ => host,
    }
}

impl Destination {
    /// Whether a rule would take both for the same server.
    pub fn is_same(&self, other: &Self) -> bool {
        self.port == other.port && as_named(&self.host) == as_named(&other.host)
    }

    /// The canonical text of every pattern that matches, narrowest first.
    pub fn covering_patterns(&self) -> Vec<String> {
        let mut hosts = vec![as_named(&self.host).to_string()];
        if let Host::Name(name) = &self.host {
            let wildcards = name.parents().map(|parent| format!("*.{parent}"));
            hosts.extend(wildcards.filter(|wildcard| HostPattern::parse(wildcard).is_ok()));
        }
        hosts.into_iter().flat_map(|host| [format!("{host}:{}", self.port), host]).collect()
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        Self::parse(text).map_err(|cause| advice(text, &cause))
    }
}

/// Says what to write instead of `text`.
fn advice(text: &str, cause: &str) -> String {
    if let Some(to) = Url::parse(text).ok().and_then(|url| Destination::from_url(&url).ok()) {
        let usual_port = matches!(to.port, 80 | 443) && !to.host.is_loopback();
        let rule = if usual_port { to.host.to_string() } else { to.to_string() };
        format!("a rule names a host, not a URL: write \"{rule}\"")
    } else if let Ok(address) = text.parse::<Ipv6Addr>() {
        format!("an IPv6 address goes in brackets: write \"[{address}]\"")
    } else if text == "*" {
        "\"*\" is not a host: for every other host, set network.unlisted to \"allow\" or \"deny\""
            .to_owned()
    } else if text.contains('/') {
        "a host has no scheme, path or address range: write it alone, like \"example.com\", or in network.allow after a method, like \"GET example.com/docs/**\""
            .to_owned()
    } else {
        format!("{cause}: write it like \"example.com\", \"*.example.org\" or \"localhost:5432\"")
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::One(host) => write!(f, "{host}")?,
            Hosts::Under(domain) => write!(f, "*.{}", domain.as_str())?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
