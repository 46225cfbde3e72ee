//! Hosts and ports in canonical form, so that gate, dialog and dialer mean the same host.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use url::Url;

use crate::base::net::AddressClass;

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;
/// IDNA conversion takes more than linear time, so longer text is rejected before it.
const MAX_SPELLING: usize = 4 * MAX_NAME;

pub const LOOPBACK: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Host {
    Localhost,
    Name(DomainName),
    Address(IpAddr),
}

/// Lower-case ASCII letters, digits, `-`, `_` and inner dots. Other scripts stay in punycode,
/// so that a dialog cannot show one host as another.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct DomainName(String);

impl DomainName {
    fn new(name: &str) -> Option<Self> {
        let is_label = |label: &str| {
            (1..=MAX_LABEL).contains(&label.len())
                && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
        };
        (name.len() <= MAX_NAME && name.split('.').all(is_label)).then(|| Self(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The domains above this name, nearest first.
    pub fn parents(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('.').map(|(dot, _)| &self.0[dot + 1..])
    }
}

impl Host {
    /// Whether the host is this machine, as far as can be told without a resolver.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Localhost => true,
            Self::Name(name) => name.0.ends_with(".localhost"),
            // A connection to the unspecified address arrives on loopback.
            Self::Address(address) => address.is_loopback() || address.is_unspecified(),
        }
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_SPELLING {
            return Err(format!("a host name has at most {MAX_NAME} characters"));
        }
        let host = match url::Host::parse(text) {
            Ok(url::Host::Ipv4(address)) => Some(Self::Address(address.into())),
            Ok(url::Host::Ipv6(address)) => Some(Self::Address(address.to_canonical())),
            Ok(url::Host::Domain(name)) => match name.strip_suffix('.').unwrap_or(&name) {
                "localhost" => Some(Self::Localhost),
                name => DomainName::new(name).map(Self::Name),
            },
            Err(_) => None,
        };
        host.ok_or_else(|| {
            format!("\"{}\" is not a host name or an IP address", text.escape_default())
        })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Localhost => f.write_str("localhost"),
            Self::Name(name) => f.write_str(&name.0),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    pub fn from_url(url: &Url) -> Result<Self, String> {
        let host = url.host_str().ok_or("the URL has no host")?.parse()?;
        Ok(Self { host, port: url.port_or_known_default().ok_or("the URL has no port")? })
    }

    /// Whether the host, as written, is anything but a public name or address.
    pub fn is_local(&self) -> bool {
        match self.host {
            Host::Address(address) => AddressClass::of(address) != AddressClass::Public,
            _ => self.host.is_loopback(),
        }
    }

    pub fn parse(text: &str, default_port: u16) -> Result<Self, String> {
        let (host, port) = split_port(text)?;
        Ok(Self { host: host.parse()?, port: port.unwrap_or(default_port) })
    }
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Self {
        Self { host: Host::Address(address.ip().to_canonical()), port: address.port() }
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, 443)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub fn split_port(text: &str) -> Result<(&str, Option<u16>), String> {
    match text.rsplit_once(':') {
        Some((host, digits)) if !text.ends_with(']') => match digits.parse() {
            Ok(port @ 1..) if !digits.starts_with('+') => Ok((host, Some(port))),
            _ => Err("a port is a number from 1 to 65535".to_owned()),
        },
        _ => Ok((text, None)),
    }
}
