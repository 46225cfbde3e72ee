//! Serves HTTP to the box, and has the helpers for messages that all the proxies share.

use std::convert::Infallible;

use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::json;
use url::{Position, Url};

use super::dialer::Duplex;
use crate::base::denial::Denial;
use crate::base::error::{Error, Result};

const MAX_HEAD: usize = 64 * 1024;
const MAX_REASON_PHRASE: usize = 400;
const HOP_BY_HOP: [&str; 7] =
    ["connection", "expect", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];

pub type Body = Either<Incoming, Full<Bytes>>;
pub type BodyError = Box<dyn std::error::Error + Send + Sync>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Either::Right(Full::new(bytes.into()))
}

/// Reads a body into memory. Fails if it has more than `limit` bytes.
pub async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, BodyError> {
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
pub async fn serve<B>(
    stream: impl Duplex,
    eof: ClientEof,
    answer: impl AsyncFn(Request<Incoming>) -> Result<Response<B>, Refusal>,
) where
    B: hyper::body::Body<Data = Bytes, Error = BodyError> + 'static,
{
    let service = hyper::service::service_fn(|request| async {
        Ok::<_, Infallible>(match answer(request).await {
            Ok(response) => response.map(Either::Left),
            Err(refusal) => refusal.into_response().map(Either::Right),
        })
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .half_close(eof == ClientEof::StillListening)
        .max_header_size(MAX_HEAD)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service);
    if let Err(error) = connection.with_upgrades().await {
        tracing::debug!("a connection from the box ended: {error}");
    }
}

pub fn remove_headers(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: Vec<HeaderName> =
        headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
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
