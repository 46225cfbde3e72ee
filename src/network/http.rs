//! Serves HTTP to the box, and has the helpers for messages that all the proxies share.

use std::convert::Infallible;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use url::{Position, Url};

use super::dialer::Duplex;
use crate::base::denial::Denial;
use crate::base::error::{Error, Result};

const MAX_HEAD: usize = 64 * 1024;
const MAX_HTTP2_STREAMS: u32 = 100;
const MAX_REASON_PHRASE: usize = 400;
const HOP_BY_HOP: [&str; 7] =
    ["connection", "expect", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];

pub type Body = UnsyncBoxBody<Bytes, BodyError>;
pub type BodyError = Box<dyn std::error::Error + Send + Sync>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn streamed(body: Incoming) -> Body {
    body.map_err(BodyError::from).boxed_unsync()
}

/// Reads a body into memory. Fails if it has more than `limit` bytes.
pub async fn read_body(
    body: impl hyper::body::Body<Error: Into<BodyError>>,
    limit: usize,
) -> Result<Bytes, BodyError> {
    Ok(Limited::new(body, limit).collect().await?.to_bytes())
}

pub fn json_response(status: StatusCode, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(whole(body));
    *response.status_mut() = status;
    let json = HeaderValue::from_static("application/json");
    response.headers_mut().insert(header::CONTENT_TYPE, json);
    response
}

pub fn path_and_query(url: &Url) -> &str {
    &url[Position::BeforePath..Position::AfterQuery]
}

/// Why boxgate answers a request itself.
pub enum Refusal {
    Malformed(String),
    Denied(Denial),
    Failed(Error),
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Refusal {
    pub(super) fn into_closing_response(self) -> Response<Body> {
        let mut response = self.into_response();
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        response
    }

    fn into_response(self) -> Response<Body> {
        let (status, body, reason) = match self {
            Self::Malformed(what) => (StatusCode::BAD_REQUEST, json!({ "error": what }), what),
            Self::Denied(denial) => (StatusCode::FORBIDDEN, denial.envelope(), denial.reason),
            Self::Failed(Error { what, fix, .. }) => {
                (StatusCode::BAD_GATEWAY, json!({ "error": what, "hint": fix }), what)
            }
        };
        let mut response = json_response(status, format!("{body}\n"));
        // When a CONNECT is refused, clients show at most the status line, so the reason goes there.
        let printable = reason.chars().map(|c| if c.is_ascii_graphic() { c } else { ' ' });
        let phrase: String = "boxgate: ".chars().chain(printable).take(MAX_REASON_PHRASE).collect();
        if let Ok(phrase) = ReasonPhrase::try_from(phrase) {
            response.extensions_mut().insert(phrase);
        }
        response
    }
}

/// What it means when a client stops writing before it has its answer.
#[derive(PartialEq, Eq)]
pub enum ClientEof {
    StillListening,
    Cancels,
}

/// Answers requests until the connection ends or becomes a tunnel.
pub async fn serve(
    stream: impl Duplex,
    eof: ClientEof,
    answer: impl AsyncFn(Request<Incoming>) -> Result<Response<Body>, Refusal>,
) {
    let service = hyper::service::service_fn(|request| async {
        Ok::<_, Infallible>(answer(request).await.unwrap_or_else(Refusal::into_response))
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .half_close(eof == ClientEof::StillListening)
        .max_header_size(MAX_HEAD)
        .max_buf_size(MAX_HEAD)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service);
    if let Err(error) = connection.with_upgrades().await {
        tracing::debug!("a connection from the box ended: {error}");
    }
}

/// Hands HTTP/2's streams to the connection's own task. They can then borrow from it, and end with it.
#[derive(Clone)]
struct Streams<'a>(UnboundedSender<LocalBoxFuture<'a, ()>>);

impl<'a, F: Future<Output = ()> + 'a> hyper::rt::Executor<F> for Streams<'a> {
    fn execute(&self, stream: F) {
        _ = self.0.send(Box::pin(stream));
    }
}

pub async fn serve_http2(
    stream: impl Duplex,
    answer: impl AsyncFn(Request<Incoming>) -> Result<Response<Body>, Refusal>,
) {
    let service = hyper::service::service_fn(|request| async {
        Ok::<_, Infallible>(answer(request).await.unwrap_or_else(Refusal::into_response))
    });
    let (sender, mut streams) = unbounded_channel();
    let connection = hyper::server::conn::http2::Builder::new(Streams(sender))
        .max_concurrent_streams(MAX_HTTP2_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service);
    let streams = futures_util::stream::poll_fn(|cx| streams.poll_recv(cx));
    tokio::select! {
        ended = connection => if let Err(error) = ended {
            tracing::debug!("a connection from the box ended: {error}");
        },
        () = streams.for_each_concurrent(None, |stream| stream) => {}
    }
}

pub fn remove_headers(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: Vec<HeaderName> =
        headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// Removes the headers that are for one hop, except those that open a WebSocket. Returns whether
/// there are such. Any other upgrade could carry requests that no rule has seen.
pub fn clean(headers: &mut HeaderMap) -> bool {
    let upgrade = headers.get(header::UPGRADE);
    let opens_websocket =
        upgrade.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    remove_hop_by_hop(headers);
    if opens_websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
    opens_websocket
}

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    // The body is framed anew for the next hop, which must not get a length that this hop ignored.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let lists: Vec<HeaderValue> = headers.get_all(header::CONNECTION).iter().cloned().collect();
    for name in lists.iter().filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(','))
    {
        headers.remove(name.trim());
    }
    remove_headers(headers, |name| HOP_BY_HOP.contains(&name) || name.starts_with("proxy-"));
}
