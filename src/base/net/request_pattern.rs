//! Rules that say more than a host: a method and a path, or the scheme.

use std::fmt;
use std::str::FromStr;

use hyper::Method;

use super::{Destination, HostPattern, Route};

/// An entry of `network.allow` such as `GET example.com/docs/*`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestPattern {
    host: HostPattern,
    route: Route,
    text: String,
}

impl RequestPattern {
    pub fn host(&self) -> &HostPattern {
        &self.host
    }

    /// With no port in the rule, it is for those of HTTP and HTTPS.
    pub fn is_for(&self, to: &Destination) -> bool {
        self.host.matches(to) && (self.host.port().is_some() || matches!(to.port, 80 | 443))
    }

    pub fn matches(&self, to: &Destination, method: &Method, path: &str) -> bool {
        self.is_for(to) && self.route.allows(method, path)
    }
}

impl FromStr for RequestPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("{text:?} is not a request like \"GET example.com/docs/**\"");
        let [method, place] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(wrong());
        };
        let slash = place.find('/').filter(|_| !place.contains("://")).ok_or_else(wrong)?;
        let (host, path) = place.split_at(slash);
        let route = format!("{method} {path}").parse()?;
        Ok(Self { host: host.parse()?, route, text: format!("{method} {place}") })
    }
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A host to which a secret may be sent. That takes HTTPS, unless the rule starts with `http://` or
/// names this machine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SecretHost {
    host: HostPattern,
    is_plain: bool,
}

impl SecretHost {
    pub fn host(&self) -> &HostPattern {
        &self.host
    }

    pub fn is_for(&self, to: &Destination) -> bool {
        let usual = if self.is_plain { 80 } else { 443 };
        self.host.matches(to) && (self.host.port().is_some() || to.port == usual)
    }

    pub fn matches(&self, to: &Destination, is_encrypted: bool) -> bool {
        self.is_for(to) && (is_encrypted || self.is_plain || to.host.is_loopback())
    }
}

impl FromStr for SecretHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.strip_prefix("http://");
        let host = plain.or(text.strip_prefix("https://")).unwrap_or(text).trim_end_matches('/');
        Ok(Self { host: host.parse()?, is_plain: plain.is_some() })
    }
}

impl fmt::Display for SecretHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_plain { "http://" } else { "" }, self.host)
    }
}
