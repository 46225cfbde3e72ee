//! A reverse proxy for MCP servers that speak HTTP. The box knows each server only by a number. The
//! server's headers and its URL, which may hold a token too, stay on the host.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use url::Url;

use super::Dialer;
use super::dialer::{Duplex, Endpoint};
use super::http::{self, Body, ClientEof, Refusal, whole};
use super::redact::Redactor;
use super::upstream::Upstream;
use crate::base::denial::Denial;
use crate::base::error::{Context, Error, Result};
use crate::base::jsonrpc::MAX_MESSAGE_BYTES;
use crate::base::net::Destination;

const EVENT_STREAM: &str = "text/event-stream";
const MAX_OPENING_BYTES: usize = 16 << 10;
const MAX_SSE_ENDPOINTS: usize = 256;

#[derive(Debug, PartialEq)]
pub struct Remote {
    url: Url,
    target: Endpoint,
    headers: HeaderMap,
    transport: Transport,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Transport {
    Streamable,
    /// The server's first event names the URL to post messages to.
    Sse,
}

/// The URLs that an SSE server has named for messages, by the number that the box knows each by.
#[derive(Default)]
pub struct SseEndpoints(RefCell<BTreeMap<u64, Url>>);

/// The policy for one box's use of one server.
pub trait RemotePolicy {
    fn remote(&self) -> Option<(&Remote, &SseEndpoints)>;
    async fn admit(&self, to: &Destination) -> Result<(), Denial>;
    /// Returns the message to send to the server, or else the answer to give in the server's place.
    async fn screen(&self, message: &[u8]) -> Result<String, String>;
    fn report(&self, failure: &Error);
}

pub async fn serve_remotes<P: RemotePolicy>(
    stream: impl Duplex,
    dialer: &Dialer,
    find: impl Fn(&str) -> Option<P>,
) {
    let upstream = Upstream::default();
    http::serve(stream, ClientEof::Cancels, async |request| {
        let path = request.uri().path().trim_start_matches('/').to_owned();
        let (number, endpoint_id) = path.split_once('/').unwrap_or((&path, ""));
        let not_found = || Ok(empty(StatusCode::NOT_FOUND));
        let Some(policy) = &find(number) else { return not_found() };
        let Some((remote, endpoints)) = policy.remote() else { return not_found() };
        let exchange = Exchange { policy, remote, endpoints, number, dialer, upstream: &upstream };
        let answer = exchange.answer(request, endpoint_id).await;
        if let Err(Refusal::Failed(error)) = &answer {
            policy.report(error);
        }
        answer
    })
    .await;
}

impl Remote {
    pub fn new(url: &str, headers: &[(String, String)], transport: Transport) -> Result<Self> {
        let url = Url::parse(url.trim()).context("its URL cannot be read")?;
        let header = |(name, value): &(String, String)| {
            let mut value: HeaderValue = value.trim().parse().ok()?;
            value.set_sensitive(true);
            Some((name.trim().parse().ok()?, value))
        };
        let headers: Option<HeaderMap> = headers.iter().map(header).collect();
        Ok(Self {
            target: Endpoint::from_url(&url).map_err(Error::new)?,
            url,
            headers: headers.ok_or_else(|| Error::new("one of its headers is malformed"))?,
            transport,
        })
    }
}

struct Exchange<'a, P> {
    policy: &'a P,
    remote: &'a Remote,
    endpoints: &'a SseEndpoints,
    number: &'a str,
    dialer: &'a Dialer,
    upstream: &'a Upstream,
}

impl<P: RemotePolicy> Exchange<'_, P> {
    async fn answer(
        &self,
        request: Request<Incoming>,
        endpoint_id: &str,
    ) -> Result<Response<Body>, Refusal> {
        let (head, body) = request.into_parts();
        let Some(url) = self.url_for(&head.method, endpoint_id) else {
            return Ok(empty(StatusCode::METHOD_NOT_ALLOWED));
        };
        self.policy.admit(&self.remote.target.to).await?;
        let mut message = String::new();
        if head.method == Method::POST {
            let sent = http::read_body(body, MAX_MESSAGE_BYTES).await;
            let sent = sent.map_err(|why| Refusal::Malformed(why.to_string()))?;
            match self.policy.screen(&sent).await {
                Ok(screened) => message = screened,
                Err(answer) => return Ok(self.answer_for_server(answer)),
            }
        }

        let is_opening = !head.headers.contains_key("mcp-session-id")
            && (head.method == Method::GET) == (self.remote.transport == Transport::Sse);
        let response = self.send(&head.method, &url, head.headers, message).await?;
        let (status, target) = (response.status(), &self.remote.target.to);
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Err(Error::new(format!("{target} answered {status}"))
                .fix("give it a valid token as a header in the editor; a sign-in through the browser cannot work from the box")
                .into());
        }
        // Clients probe for newer versions of the protocol, and older servers answer that with 400.
        if is_opening && !status.is_success() && status != StatusCode::BAD_REQUEST {
            let failure = Error::new(format!("{target} answered {status}"));
            self.policy.report(&failure.fix("check its URL in the editor"));
        }
        match (head.method == Method::GET && status.is_success(), self.remote.transport) {
            // The URL may come from a repository, and must not make a page of the host readable.
            (true, _) if !is_event_stream(&response) => Ok(empty(StatusCode::METHOD_NOT_ALLOWED)),
            (true, Transport::Sse) => Ok(self.rewrite_endpoint(response).await?),
            _ => Ok(response),
        }
    }

    fn url_for(&self, method: &Method, endpoint_id: &str) -> Option<Url> {
        match (self.remote.transport, method, endpoint_id) {
            (Transport::Streamable, &Method::GET | &Method::POST | &Method::DELETE, "")
            | (Transport::Sse, &Method::GET, "") => Some(self.remote.url.clone()),
            (Transport::Sse, &Method::POST, _) => {
                self.endpoints.0.borrow().get(&endpoint_id.parse().ok()?).cloned()
            }
            _ => None,
        }
    }

    async fn send(
        &self,
        method: &Method,
        url: &Url,
        mut headers: HeaderMap,
        message: String,
    ) -> Result<Response<Body>> {
        http::remove_headers(&mut headers, |name| {
            !name.starts_with("mcp-") && !matches!(name, "accept" | "last-event-id" | "user-agent")
        });
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.extend(self.remote.headers.clone());
        let mut request = Request::builder()
            .method(method)
            .uri(http::path_and_query(url))
            .body(whole(message))
            .context("cannot address the request")?;
        *request.headers_mut() = headers;

        let target = &self.remote.target;
        let response = self.upstream.resolve_and_send(self.dialer, target, request).await?;
        let mut response =
            Redactor::of_headers(self.remote.headers.values()).redact(response).await;
        // A redirect or an error page could spell out the URL. The protocol's own errors come as 400.
        response.headers_mut().remove(header::LOCATION);
        if !response.status().is_success() && response.status() != StatusCode::BAD_REQUEST {
            http::remove_headers(response.headers_mut(), |name| name.starts_with("content-"));
            *response.body_mut() = whole("");
        }
        Ok(response)
    }

    /// Answers for the server. An SSE client reads answers only from its stream, but fails a call
    /// whose POST is refused, so it gets a 403.
    fn answer_for_server(&self, answer: String) -> Response<Body> {
        let status = match self.remote.transport {
            Transport::Sse => StatusCode::FORBIDDEN,
            Transport::Streamable => StatusCode::OK,
        };
        http::json_response(status, answer)
    }

    /// Replaces the URL in the stream's first event, which may hold a token, with a local path.
    async fn rewrite_endpoint(&self, response: Response<Body>) -> Result<Response<Body>> {
        let unusable = || {
            Error::new("its event stream names no address of its own for messages")
                .fix("check in the editor that it is an SSE server")
        };
        let (mut head, mut body) = response.into_parts();
        let mut opening = Vec::new();
        let (address, rest) = loop {
            if let Some(found) = first_data(&opening) {
                break found;
            }
            let frame = body.frame().await.and_then(Result::ok);
            let frame = frame.filter(|_| opening.len() < MAX_OPENING_BYTES).ok_or_else(unusable)?;
            opening.extend(frame.into_data().unwrap_or_default());
        };
        let url = self.remote.url.join(&String::from_utf8_lossy(address)).ok();
        let url = url.filter(|url| url.origin() == self.remote.url.origin());

        let mut endpoints = self.endpoints.0.borrow_mut();
        let endpoint_id = endpoints.last_key_value().map_or(0, |(last, _)| last + 1);
        endpoints.insert(endpoint_id, url.ok_or_else(unusable)?);
        if endpoints.len() > MAX_SSE_ENDPOINTS {
            endpoints.pop_first();
        }
        let event = format!("event: endpoint\ndata: /{}/{endpoint_id}\n", self.number);
        let first = Frame::data(Bytes::from([event.as_bytes(), rest].concat()));
        head.headers.remove(header::CONTENT_LENGTH);
        let frames = stream::iter([first]).map(Ok).chain(http_body_util::BodyStream::new(body));
        Ok(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
    }
}

/// The value of the first whole `data` line, and all that follows it.
fn first_data(opening: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut end = 0;
    opening.split_inclusive(|&byte| byte == b'\n').find_map(|line| {
        end += line.len();
        Some((line.strip_prefix(b"data:")?.strip_suffix(b"\n")?.trim_ascii(), &opening[end..]))
    })
}

fn is_event_stream(response: &Response<Body>) -> bool {
    let kind = response.headers().get(header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(EVENT_STREAM.as_bytes()))
}

fn empty(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(whole(""));
    *response.status_mut() = status;
    response
}
