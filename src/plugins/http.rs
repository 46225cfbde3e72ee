//! The one HTTP client of all plugins. It adds the token, bounds each request and records it.

use std::rc::Rc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use hyper::Method;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use url::{Position, Url};

use super::{Auth, Call, Effect, Request, Response};
use crate::base::error::{Context, Error, Result};
use crate::base::net::Destination;
use crate::base::store::Trace;
use crate::base::text;
use crate::network::{self, Admit};

const TIMEOUT: Duration = Duration::from_secs(30);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REPLY_BYTES: usize = 8 << 20;
const MAX_REQUESTS: u32 = 100;
const MAX_REDIRECTS: usize = 5;
/// Headers that a plugin cannot set. They decide where a request goes and ends, or could keep a
/// token in the response from being masked.
const RESERVED: [&str; 7] = [
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "accept-encoding",
    "range",
];

/// Whether a redirect may lead away from the plugin's system.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CrossOrigin {
    Refused,
    /// Followed without the token, and only if the gate lets the box connect there.
    ThroughGate,
}

/// Records a request when dropped, so that one that is cancelled is recorded too.
struct RequestRecorder<'a> {
    call: &'a Call,
    method: String,
    url: String,
    status: Option<u16>,
}

impl Call {
    /// Sends a request to the plugin's own system, with the token. The response may take 30 s and 8
    /// MiB. A redirect to another origin is an error.
    pub async fn send(&self, request: Request) -> Result<Response> {
        // A large upload, such as a push, gets as long as a download.
        let limit = if request.body.len() > 1 << 20 { TRANSFER_TIMEOUT } else { TIMEOUT };
        with_timeout(limit, async {
            let (head, body) = self.open(request, CrossOrigin::Refused).await?;
            self.with_body(head, body).await
        })
        .await
    }

    /// Streams the body of a 2xx response to `sink`, up to the download limit. Any other response
    /// is an error.
    pub(super) async fn transfer(
        &self,
        request: Request,
        redirects: CrossOrigin,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        with_timeout(TRANSFER_TIMEOUT, async {
            let (head, body) = self.open(request, redirects).await?;
            if !(200..300).contains(&head.status) {
                return self.with_body(head, body).await?.success().map(drop);
            }
            let announced = head.header("content-length").and_then(|length| length.parse().ok());
            self.check_size(announced.unwrap_or(0))?;
            let mut size = 0;
            let bounded = |bytes: &[u8]| {
                size += bytes.len() as u64;
                self.check_size(size)?;
                sink(bytes)
            };
            self.read_masked(body, bounded).await
        })
        .await
    }

    pub(super) fn check_size(&self, size: u64) -> Result<()> {
        if size <= self.max_download {
            return Ok(());
        }
        Err(Error::new(format!("it is larger than {} MiB", self.max_download >> 20))
            .fix(format!("ask the user to raise max_download_mib in [plugins.{}]", self.plugin)))
    }

    async fn with_body(&self, mut head: Response, body: Incoming) -> Result<Response> {
        self.read_masked(body, |bytes| {
            head.body.extend(bytes);
            match head.body.len() {
                ..=MAX_REPLY_BYTES => Ok(()),
                _ => Err(Error::new("the answer is larger than 8 MiB").fix("ask for less")),
            }
        })
        .await?;
        Ok(head)
    }

    /// Masks the body. The end of each frame waits for the next, since a token may span both.
    async fn read_masked(
        &self,
        mut body: Incoming,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (secrets, mut held) = (self.secrets.borrow().clone(), Vec::new());
        while let Some(frame) = body.frame().await {
            let frame = frame.context("the answer broke off")?;
            held.extend_from_slice(&frame.into_data().unwrap_or_default());
            let mut ready = secrets.masked(&held);
            held = ready.split_off(ready.len().saturating_sub(secrets.longest()));
            sink(&ready)?;
        }
        sink(&held)
    }

    async fn open(&self, request: Request, redirects: CrossOrigin) -> Result<(Response, Incoming)> {
        let mut url = request.url(self.url()?)?;
        let mut method = self.method_of(&request)?;
        let (mut headers, mut body) = (HeaderMap::new(), request.body);
        for (name, value) in &request.headers {
            let (name, value) = header_of(name, value)?;
            headers.insert(name, value);
        }
        let mut token = self.token_header(request.auth.as_ref().unwrap_or(&self.auth))?;
        for hop in 0..=MAX_REDIRECTS {
            let is_own = self.origins.contains(&url.origin());
            if !is_own {
                if hop == 0 || redirects == CrossOrigin::Refused || method != Method::GET {
                    let origin = url.origin().ascii_serialization();
                    return Err(Error::new(format!(
                        "the request leads to {origin}, which is not the plugin's system"
                    ))
                    .fix("if the system has moved, ask the user to change the plugin's url"));
                }
                // The token stays off for later hops, since this origin could redirect to any path
                // of the plugin's system.
                (token, headers) = (None, HeaderMap::new());
            }
            let mut outgoing = hyper::Request::new(body.clone());
            (*outgoing.method_mut(), *outgoing.headers_mut()) = (method.clone(), headers.clone());
            outgoing.headers_mut().extend(token.clone());
            let (head, incoming) = self.send_once(&url, outgoing, is_own).await?;
            let target = head.header("location").and_then(|target| url.join(target).ok());
            url = match (head.status, target) {
                (301 | 307 | 308, Some(target)) => target,
                // After a 302, nobody knows whether a write has happened.
                (302, Some(target)) if method.is_safe() => target,
                (303, Some(target)) => {
                    (method, body) = (Method::GET, Bytes::new());
                    target
                }
                _ => return Ok((head, incoming)),
            };
        }
        Err(Error::new(format!("the system redirected more than {MAX_REDIRECTS} times")))
    }

    async fn send_once(
        &self,
        url: &Url,
        mut request: hyper::Request<Bytes>,
        is_own: bool,
    ) -> Result<(Response, Incoming)> {
        if self.requests.replace(self.requests.get() + 1) >= MAX_REQUESTS {
            return Err(Error::new(format!("one call may make {MAX_REQUESTS} requests at most")));
        }
        let to = Destination::from_url(url).map_err(Error::new)?;
        if is_own && let Some((rule, reason, hint)) = self.box_gate.context.denied_host(&to) {
            return Err(Error::new(format!("{to}: {reason} ({rule})")).fix(hint));
        }
        let agent = HeaderValue::from_static(concat!("boxgate/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().entry(header::USER_AGENT).or_insert(agent);
        if !request.method().is_safe() {
            let length = request.body().len().into();
            request.headers_mut().insert(header::CONTENT_LENGTH, length);
        }
        // A query can hold a secret, as a signed link does.
        let shown =
            url.origin().ascii_serialization() + &url[Position::BeforePath..Position::AfterPath];
        let mut recorder = RequestRecorder {
            call: self,
            method: request.method().to_string(),
            url: text::shortened(&self.masked(&shown), 500),
            status: None,
        };
        let gate = (!is_own).then(|| self.box_gate.clone() as Rc<dyn Admit>);
        let (head, body) = network::fetch(&self.dialer, url, request, gate).await?.into_parts();
        recorder.status = Some(head.status.as_u16());

        let mut headers = head.headers;
        if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(Error::new(
                "the answer is compressed, so it cannot be checked for the token",
            ));
        }
        self.secrets.borrow().redact_headers(&mut headers);
        let status = head.status.as_u16();
        Ok((Response { status, body: Vec::new(), headers, url: url.clone() }, body))
    }

    fn method_of(&self, request: &Request) -> Result<Method> {
        let reads = self.effect == Effect::Reads && !request.is_read_only;
        match request.method.as_str() {
            "POST" | "PUT" | "PATCH" | "DELETE" if reads => {
                Err(Error::new(format!("an action that only reads cannot send {}", request.method)))
            }
            "GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE" => {
                request.method.parse().context("bad method")
            }
            other => Err(Error::new(format!("{} is not a method", text::shortened(other, 20)))),
        }
    }

    fn token_header(&self, auth: &Auth) -> Result<Option<(HeaderName, HeaderValue)>> {
        let Some(token) = &self.credential.token else { return Ok(None) };
        let value = auth.value.replace("{token_base64}", &BASE64_STANDARD.encode(token));
        let (name, mut value) = header_of(&auth.header, &value.replace("{token}", token))?;
        value.set_sensitive(true);
        self.secrets.borrow_mut().add(&value);
        Ok(Some((name, value)))
    }
}

impl Drop for RequestRecorder<'_> {
    fn drop(&mut self) {
        let (method, url) = (std::mem::take(&mut self.method), std::mem::take(&mut self.url));
        self.call.trace(Trace::Request { method, url, status: self.status });
    }
}

/// The error never quotes the value, which may be the token.
pub(super) fn header_of(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    let parsed = name.parse().ok().filter(|name: &HeaderName| !RESERVED.contains(&name.as_str()));
    let name =
        parsed.ok_or_else(|| Error::new(format!("a plugin cannot set the header {name:?}")))?;
    match HeaderValue::from_bytes(value.as_bytes()) {
        Ok(value) => Ok((name, value)),
        Err(_) => Err(Error::new(format!("the header {name} cannot hold a control character"))),
    }
}

pub(super) async fn with_timeout<T>(
    limit: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let timed_out = |_| {
        Error::new(format!("no answer in {} s", limit.as_secs()))
            .fix("try again, but look first whether a write has happened all the same")
    };
    tokio::time::timeout(limit, work).await.map_err(timed_out)?
}
