//! The key broker: a port of the box that stands for the model's API, and adds the key to requests.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Uri};
use url::Url;

use super::dialer::{Duplex, Endpoint};
use super::http::{self, Body, ClientEof, Refusal};
use super::{Answer, Approval, AwsSigner, HeldBodies, Proxy, Redactor, Server, overrides};
use crate::base::denial::Denial;
use crate::base::error::{Context, Error, Result};
use crate::base::net::Route;

/// With these, as with those of `overrides`, the box could act as someone else.
const STRIPPED_HEADER_STARTS: [&str; 4] = ["cookie", "forwarded", "proxy-", "x-forwarded-"];

pub struct Broker {
    /// This URL's path is put before each request's. Routes match the request's path alone.
    pub upstream: Url,
    /// This prefix is dropped from a request's path, because the upstream's path replaces it.
    pub replaced_prefix: String,
    pub routes: Vec<Route>,
    pub source: Rc<dyn KeySource>,
    pub held: HeldBodies,
}

pub trait KeySource {
    /// The headers to set on one request that passed the routes. May refresh a token.
    ///
    /// The future is dropped if the client hangs up, so a refresh belongs in a task of its own.
    fn headers(&self) -> LocalBoxFuture<'_, Result<Vec<(HeaderName, HeaderValue)>, Denial>>;

    /// Asked after `headers`, for a credential that signs the whole request.
    fn signer(&self) -> LocalBoxFuture<'_, Result<Option<AwsSigner>, Denial>> {
        Box::pin(async { Ok(None) })
    }

    /// Whether there are secrets to keep from the model. If not, a request's body streams.
    fn has_secrets(&self) -> LocalBoxFuture<'_, bool> {
        Box::pin(async { false })
    }

    /// The body with a placeholder for each of those secrets.
    fn without_secrets(&self, body: Bytes) -> Bytes {
        body
    }
}

pub async fn serve_broker(stream: impl Duplex, broker: Rc<Broker>, proxy: Proxy) {
    let server = broker.target().map(|target| Server::new(&proxy, target));
    // An agent cancels by hanging up, and a model that is left running costs money.
    http::serve(stream, ClientEof::Cancels, async |request: Request<Incoming>| {
        // With a host in the URL, the client has taken the broker for a proxy.
        if request.uri().authority().is_some() {
            return Err(off_route(request.method(), request.uri(), &broker.target()?).into());
        }
        broker.send(server.as_ref().map_err(Error::clone)?, request.map(http::streamed)).await
    })
    .await;
}

impl Broker {
    pub async fn send(&self, server: &Server<'_>, request: Request<Body>) -> Answer {
        let (mut head, body) = request.into_parts();
        if !self.serves(&head.method, &head.uri) {
            return Err(off_route(&head.method, &head.uri, &server.target).into());
        }
        head.uri = self.upstream_uri(&head.uri)?;
        http::remove_hop_by_hop(&mut head.headers);
        http::remove_headers(&mut head.headers, is_stripped_header);
        // A compressed error could not be checked for the credential.
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));

        let mut credential = self.source.headers().await?;
        let signer = self.source.signer().await?;
        let has_secrets = self.source.has_secrets().await;
        let body = match has_secrets || signer.is_some() {
            false => body,
            true => {
                let bytes = self.held_body(&mut head, body, has_secrets).await?;
                if let Some(signer) = signer {
                    http::remove_headers(&mut head.headers, |name| name.starts_with("x-amz-"));
                    let request = (&head.method, &*server.target.authority(), &head.uri);
                    credential.extend(signer.headers(request, &bytes, jiff::Timestamp::now())?);
                }
                http::whole(bytes)
            }
        };
        let secrets = Redactor::of_headers(credential.iter().map(|(_, value)| value));
        for (name, mut value) in credential {
            value.set_sensitive(true);
            head.headers.insert(name, value);
        }
        let request = Request::from_parts(head, body);
        server.send(request, Approval::Always, &secrets).await
    }

    fn target(&self) -> Result<Endpoint> {
        Endpoint::from_url(&self.upstream).map_err(|why| Error::usage(why).within("upstream"))
    }

    async fn held_body(&self, head: &mut Parts, body: Body, masks: bool) -> Result<Bytes, Refusal> {
        let is_plain = head.headers.get_all(CONTENT_ENCODING).iter().all(|it| it == "identity");
        if masks && !is_plain {
            let why = "a compressed request cannot be searched for the project's secrets";
            return Err(Refusal::Malformed(why.into()));
        }
        let mask = |bytes| if masks { self.source.without_secrets(bytes) } else { bytes };
        let bytes = self.held.read(body, mask).await?;
        if !bytes.is_empty() {
            head.headers.insert(CONTENT_LENGTH, bytes.len().into());
        }
        Ok(bytes)
    }

    fn serves(&self, method: &Method, uri: &Uri) -> bool {
        self.routes.iter().any(|route| route.allows(method, uri.path()))
    }

    fn upstream_uri(&self, asked: &Uri) -> Result<Uri> {
        let rest = asked.path().strip_prefix(&self.replaced_prefix);
        let mut uri = match rest.filter(|rest| rest.starts_with('/')).unwrap_or(asked.path()) {
            // An MCP server's URL is its whole endpoint, and takes no added slash.
            "/" => self.upstream.path().to_owned(),
            path => format!("{}{path}", self.upstream.path().trim_end_matches('/')),
        };
        let from_box = asked.query().into_iter().flat_map(|query| query.split('&'));
        let from_box = from_box.filter(|pair| !pair.split(';').any(is_stripped_parameter));
        let query: Vec<&str> = self.upstream.query().into_iter().chain(from_box).collect();
        if !query.is_empty() {
            uri = format!("{uri}?{}", query.join("&"));
        }
        uri.parse().context("cannot address the request")
    }
}

fn is_stripped_header(name: &str) -> bool {
    overrides::is_key_header(name)
        || overrides::is_route_header(name)
        || STRIPPED_HEADER_STARTS.iter().any(|start| name.replace('_', "-").starts_with(start))
}

fn is_stripped_parameter(pair: &str) -> bool {
    overrides::is_key_parameter(pair) || overrides::is_route_parameter(pair)
}

fn off_route(method: &Method, uri: &Uri, target: &Endpoint) -> Denial {
    Denial {
        action: "net.connect".to_owned(),
        subject: format!("{method} {}", uri.path()),
        rule: "broker routes".to_owned(),
        reason: format!(
            "this request is not one for which boxgate adds the key of {}",
            target.to.host
        ),
        hint: "the key stays on the host, and is added only on the routes set up for it".to_owned(),
    }
}
