//! The host's own HTTP proxy: which destinations go through it, and how to open a tunnel there.

use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;

use super::dialer::{Endpoint, Scheme, Stream};
use crate::base::error::{Context, Error, Result};
use crate::base::net::{Destination, HostPattern};

pub(super) struct ProxySettings {
    http: Option<HostProxy>,
    https: Option<HostProxy>,
    /// Intercepts everything but the domains, addresses and ranges in `NO_PROXY`.
    not_exempt: Matcher,
    /// The entries of `NO_PROXY` that the matcher does not understand: `*.domain` and `host:port`.
    exempt: Vec<HostPattern>,
}

#[derive(Clone)]
pub(super) struct HostProxy {
    pub endpoint: Endpoint,
    pub authorization: Option<HeaderValue>,
}

impl ProxySettings {
    pub fn from_env(lookup: &impl Fn(&str) -> Option<String>) -> Result<Self> {
        let first_set = |names: &[&'static str]| {
            let mut values =
                names.iter().filter_map(|&name| Some((name, lookup(name)?.trim().to_owned())));
            values.find(|(_, value)| !value.is_empty())
        };
        let proxy = |lower, upper| {
            let Some((name, url)) = first_set(&[lower, upper, "all_proxy", "ALL_PROXY"]) else {
                return Ok(None);
            };
            // The value stays out of the message: it may hold a password.
            let what = format!("{name} is not the URL of an HTTP or HTTPS proxy");
            let fix =
                format!("set {upper} to a URL like http://proxy.example.com:3128, or unset {name}");
            HostProxy::parse(&url).map(Some).ok_or_else(|| Error::usage(what).fix(fix))
        };
        let (_, list) = first_set(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
        // The matcher's `*` does not cover IP addresses.
        let list = if list == "*" { "*,0.0.0.0/0,::/0" } else { &list };
        Ok(Self {
            http: proxy("http_proxy", "HTTP_PROXY")?,
            https: proxy("https_proxy", "HTTPS_PROXY")?,
            not_exempt: Matcher::builder().all("proxy").no(list).build(),
            exempt: list.split(',').filter_map(|entry| entry.parse().ok()).collect(),
        })
    }

    pub fn proxy_for(&self, target: &Endpoint) -> Option<&HostProxy> {
        let proxy = match target.scheme {
            Scheme::Http => self.http.as_ref(),
            Scheme::Https => self.https.as_ref(),
        };
        proxy.filter(|_| !target.to.host.is_loopback() && !self.is_exempt(&target.to))
    }

    fn is_exempt(&self, to: &Destination) -> bool {
        let uri = format!("http://{to}").parse();
        self.exempt.iter().any(|pattern| pattern.matches(to))
            || uri.is_ok_and(|uri| self.not_exempt.intercept(&uri).is_none())
    }
}

impl HostProxy {
    fn parse(url: &str) -> Option<Self> {
        let any_target = Uri::from_static("http://example.com");
        let parsed = Matcher::builder().all(url).build().intercept(&any_target)?;
        let endpoint = Endpoint::from_uri(parsed.uri()).ok()?;
        Some(Self { endpoint, authorization: parsed.basic_auth().cloned() })
    }

    /// Sends CONNECT on a connection to this proxy, and returns the tunnel to `to`.
    pub async fn tunnel(&self, stream: Stream, to: &Destination) -> Result<Stream> {
        let doing = format!("the host's proxy at {} opened no tunnel", self.endpoint.to);
        let mut request = Request::connect(to.to_string()).header(HOST, to.to_string());
        if let Some(authorization) = &self.authorization {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        let request = request.body(Empty::<Bytes>::new()).context(&doing)?;
        let mut client = hyper::client::conn::http1::Builder::new();
        let handshake = client.title_case_headers(true).handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.context(&doing)?;
        tokio::task::spawn_local(connection.with_upgrades());
        let response = sender.send_request(request).await.context(&doing)?;
        if !response.status().is_success() {
            return Err(Error::new(format!("{doing}: it answered {}", response.status())));
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.context(&doing)?)))
    }
}
