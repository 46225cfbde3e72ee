//! A reverse proxy that adds a credential to the box's requests, so that the box never holds it.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, Uri};
use percent_encoding::percent_decode_str;
use url::Url;

use super::dialer::{Duplex, Endpoint};
use super::http::{self, Body, ClientEof, Refusal};
use super::redact::Redactor;
use super::route::PlainPath;
use super::upstream::Upstream;
use super::{AwsSigner, Dialer, Route};
use crate::base::denial::Denial;
use crate::base::error::{Context, Error, Result};

/// With these the box could act as another account, or move a request off its route.
const STRIPPED_HEADERS: [&str; 7] = [
    "authorization",
    "api-key",
    "cookie",
    "forwarded",
    "x-api-key",
    "x-goog-api-key",
    "x-method-override",
];
const STRIPPED_HEADER_FAMILIES: [&str; 5] =
    ["proxy-", "x-forwarded-", "x-http-method", "x-original-", "x-rewrite-"];
/// Names are compared by their letters only, so that `$key`, `api_key` and `apiKey` all match.
const STRIPPED_PARAMETERS: [&str; 6] =
    ["key", "apikey", "accesstoken", "bearertoken", "oauthtoken", "httpmethod"];
/// A request is held in memory to be signed. Bedrock takes less than this.
const MAX_SIGNED_BODY: usize = 32 << 20;

pub struct Broker {
    /// This URL's path is put before each request's. Routes match the request's path alone.
    pub upstream: Url,
    /// This prefix is dropped from a request's path, because the upstream's path replaces it.
    pub replaced_prefix: String,
    pub routes: Vec<Route>,
    pub credential: Rc<dyn Credential>,
    pub dialer: Rc<Dialer>,
}

pub trait Credential {
    /// The headers to set on one request that passed the routes. May refresh a token.
    ///
    /// The future is dropped if the client hangs up, so a refresh belongs in a task of its own.
    fn headers(&self) -> LocalBoxFuture<'_, Result<Vec<(HeaderName, HeaderValue)>, Denial>>;

    /// Asked after `headers`, for a credential that signs the whole request.
    fn signer(&self) -> LocalBoxFuture<'_, Result<Option<AwsSigner>, Denial>> {
        Box::pin(async { Ok(None) })
    }
}

pub async fn serve_broker(stream: impl Duplex, broker: Rc<Broker>) {
    let upstream = Upstream::default();
    // An agent cancels by hanging up, and a model that is left running costs money.
    http::serve(stream, ClientEof::Cancels, async |request| {
        broker.answer(request, &upstream).await
    })
    .await;
}

impl Broker {
    async fn answer(
        &self,
        request: Request<Incoming>,
        upstream: &Upstream,
    ) -> Result<Response<Body>, Refusal> {
        let target = Endpoint::from_url(&self.upstream)
            .map_err(|why| Error::usage(why).within("upstream"))?;
        let (mut head, body) = request.into_parts();
        if !self.serves(&head.method, &head.uri) {
            return Err(off_route(&head.method, &head.uri, &target).into());
        }
        head.uri = self.upstream_uri(&head.uri)?;
        http::remove_hop_by_hop(&mut head.headers);
        http::remove_headers(&mut head.headers, is_stripped_header);
        // A compressed error could not be checked for the credential.
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));

        let mut credential = self.credential.headers().await?;
        let body = match self.credential.signer().await? {
            None => Either::Left(body),
            Some(signer) => {
                let unread = |why| Refusal::Malformed(format!("cannot sign the request: {why}"));
                let bytes = http::read_body(body, MAX_SIGNED_BODY).await.map_err(unread)?;
                http::remove_headers(&mut head.headers, |name| name.starts_with("x-amz-"));
                let request = (&head.method, &*target.authority(), &head.uri);
                credential.extend(signer.headers(request, &bytes, jiff::Timestamp::now())?);
                http::whole(bytes)
            }
        };
        let secrets = Redactor::of_headers(credential.iter().map(|(_, value)| value));
        for (name, mut value) in credential {
            value.set_sensitive(true);
            head.headers.insert(name, value);
        }
        let request = Request::from_parts(head, body);
        let response = upstream.resolve_and_send(&self.dialer, &target, request).await?;
        Ok(secrets.redact(response).await)
    }

    fn serves(&self, method: &Method, uri: &Uri) -> bool {
        let path = PlainPath::new(uri.path()).filter(|_| uri.authority().is_none());
        path.is_some_and(|path| self.routes.iter().any(|route| route.matches(method, &path)))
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
    // Many servers read `_` in a header's name as `-`.
    let name = name.replace('_', "-");
    STRIPPED_HEADERS.contains(&name.as_str())
        || STRIPPED_HEADER_FAMILIES.iter().any(|start| name.starts_with(start))
}

fn is_stripped_parameter(pair: &str) -> bool {
    let name = percent_decode_str(pair.split_once('=').map_or(pair, |(name, _)| name));
    let letters: Vec<u8> = name.filter(u8::is_ascii_alphabetic).collect();
    STRIPPED_PARAMETERS.iter().any(|stripped| letters.eq_ignore_ascii_case(stripped.as_bytes()))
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
