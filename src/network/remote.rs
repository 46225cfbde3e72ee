//! Fronts MCP servers that speak HTTP. The box knows each by a number alone: its URL, which may hold
//! a token too, and its headers stay on the host.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use url::Url;

use super::Dialer;
use super::dialer::{Duplex, Endpoint};
use super::echo::Secrets;
use super::http::{self, Body, ClientEof, Refusal, whole};
use super::upstream::Upstream;
use crate::base::denial::Denial;
use crate::base::error::{Context, Error, Result};
use crate::base::jsonrpc::MAX_MESSAGE_BYTES;
use crate::base::net::Destination;

const EVENT_STREAM: &str = "text/event-stream";
const MAX_OPENING_BYTES: usize = 16 << 10;
const MAX_MAILBOXES: usize = 256;

type AnyBody = UnsyncBoxBody<Bytes, http::BodyError>;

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
    /// The first event of its stream says where messages go.
    Sse,
}

/// Where an SSE server has said that each stream's messages go.
#[derive(Default)]
pub struct Mailboxes(RefCell<BTreeMap<u64, Url>>);

/// Stands between one box and one server.
pub trait Usher {
    fn remote(&self) -> Option<(&Remote, &Mailboxes)>;
    async fn admit(&self, to: &Destination) -> Result<(), Denial>;
    /// The message as the server may have it, or the answer in its place.
    async fn screen(&self, message: &[u8]) -> Result<String, String>;
    fn report(&self, failure: &Error);
}

pub async fn serve_remotes<U: Usher>(
    stream: impl Duplex,
    dialer: &Dialer,
    find: impl Fn(&str) -> Option<U>,
) {
    let upstream = Upstream::default();
    http::serve(stream, ClientEof::Cancels, async |request| {
        let path = request.uri().path().trim_start_matches('/').to_owned();
        let (number, mailbox) = path.split_once('/').unwrap_or((&path, ""));
        let usher = find(number);
        let Some((usher, (remote, mailboxes))) =
            usher.as_ref().and_then(|usher| Some((usher, usher.remote()?)))
        else {
            return Ok(bare(StatusCode::NOT_FOUND));
        };
        let visit = Visit { usher, remote, mailboxes, number, dialer, upstream: &upstream };
        let answer = visit.answer(request, mailbox).await;
        if let Err(Refusal::Failed(error)) = &answer {
            usher.report(error);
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

struct Visit<'a, U> {
    usher: &'a U,
    remote: &'a Remote,
    mailboxes: &'a Mailboxes,
    number: &'a str,
    dialer: &'a Dialer,
    upstream: &'a Upstream,
}

impl<U: Usher> Visit<'_, U> {
    async fn answer(
        &self,
        request: Request<Incoming>,
        mailbox: &str,
    ) -> Result<Response<AnyBody>, Refusal> {
        let (head, body) = request.into_parts();
        let Some(url) = self.url_for(&head.method, mailbox) else {
            return Ok(bare(StatusCode::METHOD_NOT_ALLOWED));
        };
        self.usher.admit(&self.remote.target.to).await?;
        let mut message = String::new();
        if head.method == Method::POST {
            let sent = http::read_body(body, MAX_MESSAGE_BYTES).await;
            let sent = sent.map_err(|why| Refusal::Malformed(why.to_string()))?;
            match self.usher.screen(&sent).await {
                Ok(screened) => message = screened,
                Err(answer) => return Ok(self.in_servers_place(answer)),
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
            self.usher.report(&failure.fix("check its URL in the editor"));
        }
        match (head.method == Method::GET && status.is_success(), self.remote.transport) {
            // The URL may come from a repository, and must not make a page of the host readable.
            (true, _) if !is_event_stream(&response) => Ok(bare(StatusCode::METHOD_NOT_ALLOWED)),
            (true, Transport::Sse) => Ok(self.with_own_mailbox(response).await?),
            _ => Ok(response.map(BodyExt::boxed_unsync)),
        }
    }

    fn url_for(&self, method: &Method, mailbox: &str) -> Option<Url> {
        match (self.remote.transport, method, mailbox) {
            (Transport::Streamable, &Method::GET | &Method::POST | &Method::DELETE, "")
            | (Transport::Sse, &Method::GET, "") => Some(self.remote.url.clone()),
            (Transport::Sse, &Method::POST, _) => {
                self.mailboxes.0.borrow().get(&mailbox.parse().ok()?).cloned()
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
        let mut response = Secrets::new(self.remote.headers.values()).keep_out_of(response).await;
        // A redirect or an error page could spell out the URL. The protocol's own errors come as 400.
        response.headers_mut().remove(header::LOCATION);
        if !response.status().is_success() && response.status() != StatusCode::BAD_REQUEST {
            http::remove_headers(response.headers_mut(), |name| name.starts_with("content-"));
            *response.body_mut() = whole("");
        }
        Ok(response)
    }

    /// An SSE client takes answers only from its stream, but fails a call whose POST is refused.
    fn in_servers_place(&self, answer: String) -> Response<AnyBody> {
        let status = match self.remote.transport {
            Transport::Sse => StatusCode::FORBIDDEN,
            Transport::Streamable => StatusCode::OK,
        };
        http::json_response(status, answer).map(BodyExt::boxed_unsync)
    }

    async fn with_own_mailbox(&self, response: Response<Body>) -> Result<Response<AnyBody>> {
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

        let mut mailboxes = self.mailboxes.0.borrow_mut();
        let mailbox = mailboxes.last_key_value().map_or(0, |(last, _)| last + 1);
        mailboxes.insert(mailbox, url.ok_or_else(unusable)?);
        if mailboxes.len() > MAX_MAILBOXES {
            mailboxes.pop_first();
        }
        let event = format!("event: endpoint\ndata: /{}/{mailbox}\n", self.number);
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

fn bare(status: StatusCode) -> Response<AnyBody> {
    let mut response = Response::new(whole("").boxed_unsync());
    *response.status_mut() = status;
    response
}
