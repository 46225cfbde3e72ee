//! Opens connections from the host, directly or through the host's own proxy.

use std::any::Any;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::Uri;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use url::Url;

use super::host_proxy::{HostProxy, ProxySettings};
use super::tls::Tls;
use crate::base::error::{Context, Error, Result};
use crate::base::net::{Destination, Host, LOOPBACK};

/// The time limit for each step: resolving, connecting and the TLS handshake.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one address is tried before the next is tried in parallel, as in RFC 8305.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// The names of the versions of HTTP in a TLS handshake.
pub(super) const HTTP_1: &[u8] = b"http/1.1";
pub(super) const HTTP_2: &[u8] = b"h2";

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Any {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send + Any> Duplex for S {}
pub(super) type Stream = Box<dyn Duplex>;

/// The stream's TCP socket, unless TLS or a buffer wraps it.
pub(super) fn tcp_socket(stream: &Stream) -> Option<&TcpStream> {
    (&**stream as &dyn Any).downcast_ref()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    fn parse(name: &str) -> Result<Self, String> {
        match name {
            "http" => Ok(Self::Http),
            "https" => Ok(Self::Https),
            _ => Err("the URL must start with http:// or https://".to_owned()),
        }
    }

    fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub scheme: Scheme,
    pub to: Destination,
}

impl Endpoint {
    pub fn from_url(url: &Url) -> Result<Self, String> {
        Ok(Self { scheme: Scheme::parse(url.scheme())?, to: Destination::from_url(url)? })
    }

    pub fn from_uri(uri: &Uri) -> Result<Self, String> {
        let scheme = Scheme::parse(uri.scheme_str().unwrap_or_default())?;
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let host_and_port = authority.rsplit_once('@').map_or(authority, |(_user, rest)| rest);
        Ok(Self { scheme, to: Destination::parse(host_and_port, scheme.default_port())? })
    }

    /// The value for a Host header, which leaves out a default port.
    pub fn authority(&self) -> String {
        if self.to.port == self.scheme.default_port() {
            self.to.host.to_string()
        } else {
            self.to.to_string()
        }
    }
}

pub struct Dialer {
    proxies: ProxySettings,
    tls: Tls,
}

/// Where to connect for an endpoint. The name is resolved only once, so the addresses that the gate
/// judged are the ones that are dialled.
#[derive(Clone)]
pub(super) enum NextHop {
    Direct(Vec<SocketAddr>),
    Proxy(HostProxy),
}

impl Dialer {
    pub fn from_env(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        Ok(Self { proxies: ProxySettings::from_env(&lookup)?, tls: Tls::from_env(&lookup) })
    }

    /// Whether this is the web's port, and the host has a proxy for plain HTTP. Most such proxies
    /// refuse a tunnel there.
    pub(super) fn needs_requests(&self, to: &Destination) -> bool {
        let (scheme, to) = (Scheme::Http, to.clone());
        to.port == scheme.default_port()
            && self.proxies.proxy_for(&Endpoint { scheme, to }).is_some()
    }

    /// Call this once, before the first connection.
    pub fn also_trust(&self, bundles: Vec<std::path::PathBuf>) {
        _ = self.tls.of_tools.set(bundles);
    }

    pub(super) async fn next_hop(&self, target: &Endpoint) -> Result<NextHop> {
        match self.proxies.proxy_for(target) {
            Some(proxy) => Ok(NextHop::Proxy(proxy.clone())),
            None => resolve(&target.to).await.map(NextHop::Direct),
        }
    }

    /// Opens a connection that carries raw bytes to `to`.
    pub(super) async fn tunnel(&self, to: &Destination, hop: &NextHop) -> Result<Stream> {
        match hop {
            NextHop::Direct(addresses) => connect(to, addresses).await,
            NextHop::Proxy(proxy) => {
                timed(to, proxy.tunnel(self.connect_to_proxy(proxy).await?, to)).await
            }
        }
    }

    /// Opens a connection that takes HTTP requests for `target`. TLS offers the `protocols`.
    pub(super) async fn open(
        &self,
        target: &Endpoint,
        hop: &NextHop,
        protocols: &[&[u8]],
    ) -> Result<Stream> {
        match hop.forwarding_proxy(target) {
            Some(proxy) => self.connect_to_proxy(proxy).await,
            None => self.add_tls(target, self.tunnel(&target.to, hop).await?, protocols).await,
        }
    }

    async fn connect_to_proxy(&self, proxy: &HostProxy) -> Result<Stream> {
        let at = &proxy.endpoint;
        let stream =
            async { self.add_tls(at, connect(&at.to, &resolve(&at.to).await?).await?, &[]).await };
        stream.await.map_err(|error| error.within("the host's proxy"))
    }

    async fn add_tls(
        &self,
        target: &Endpoint,
        stream: Stream,
        protocols: &[&[u8]],
    ) -> Result<Stream> {
        match target.scheme {
            Scheme::Http => Ok(stream),
            Scheme::Https => {
                timed(&target.to, self.tls.secure(stream, &target.to.host, protocols)).await
            }
        }
    }
}

impl NextHop {
    /// The proxy to send plain HTTP requests to directly, since most refuse a tunnel to port 80.
    pub fn forwarding_proxy(&self, target: &Endpoint) -> Option<&HostProxy> {
        match self {
            Self::Proxy(proxy) if target.scheme == Scheme::Http => Some(proxy),
            _ => None,
        }
    }
}

async fn resolve(to: &Destination) -> Result<Vec<SocketAddr>> {
    match &to.host {
        Host::Address(address) => Ok(vec![SocketAddr::new(*address, to.port)]),
        Host::Name(name) if !to.host.is_loopback() => {
            let lookup = async {
                let found = tokio::net::lookup_host((name.as_str(), to.port)).await;
                found.with_context(|| format!("cannot resolve {}", to.host))
            };
            Ok(timed(to, lookup).await?.collect())
        }
        _ => Ok(LOOPBACK.map(|address| SocketAddr::new(address, to.port)).into()),
    }
}

/// The first address to answer wins, so a dead IPv6 route costs a moment and not a timeout.
async fn connect(to: &Destination, addresses: &[SocketAddr]) -> Result<Stream> {
    let race = async {
        let mut waiting = addresses.iter();
        let mut attempts = FuturesUnordered::new();
        let mut first_failure = None;
        loop {
            attempts.extend(waiting.next().map(TcpStream::connect));
            tokio::select! {
                attempt = attempts.next() => match attempt {
                    Some(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
                    Some(Err(failure)) => first_failure = first_failure.or(Some(failure)),
                    None => return Err(first_failure.unwrap_or(std::io::ErrorKind::AddrNotAvailable.into())),
                },
                () = sleep(ATTEMPT_DELAY) => {}
            }
        }
    };
    let socket = async { race.await.with_context(|| format!("cannot connect to {to}")) };
    Ok(Box::new(timed(to, socket).await?))
}

async fn timed<T>(to: &Destination, step: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        |_| Error::new(format!("cannot reach {to}: no answer in {} s", STEP_TIMEOUT.as_secs()));
    timeout(STEP_TIMEOUT, step).await.map_err(late)?
}
