//! Sends HTTP requests on to a server.

use std::cell::Cell;

use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::client::conn::http2;
use hyper::{Request, Response, StatusCode, Version, header};
use hyper_util::rt::TokioIo;
use tokio::sync::{Mutex, oneshot};
use tokio::task::{JoinHandle, spawn_local};

use super::dialer::{Dialer, Endpoint, HTTP_1, HTTP_2, NextHop, Stream};
use super::http::{Body, clean, remove_hop_by_hop};
use super::tls;
use crate::base::error::{Context, Result};

/// hyper keeps its buffer while a connection is idle. An answer's head must fit into it.
const MAX_BUFFER: usize = 32 << 10;

/// The server side of one client connection. It keeps its last connection for the next request.
#[derive(Default)]
pub(super) struct Upstream {
    last: Cell<Option<Connection>>,
    /// A client that speaks HTTP/2 has one target, and all its requests share this connection.
    multiplexed: Mutex<Option<http2::SendRequest<Body>>>,
}

struct Connection {
    target: Endpoint,
    sender: SendRequest<Body>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Option<Reclaimed>>,
}

/// A connection that hyper no longer reads.
pub(super) struct Reclaimed {
    /// What hyper had read and not yet put into a body.
    pub read_ahead: Bytes,
    pub stream: Stream,
}

#[derive(Clone)]
struct SpawnLocal;

impl<F: Future + 'static> hyper::rt::Executor<F> for SpawnLocal {
    fn execute(&self, task: F) {
        spawn_local(task);
    }
}

impl Upstream {
    /// Like `send`, to any address that `target` resolves to. The caller must trust `target`.
    pub async fn resolve_and_send(
        &self,
        dialer: &Dialer,
        target: &Endpoint,
        request: Request<Body>,
    ) -> Result<Response<Incoming>> {
        self.send(dialer, target, &dialer.next_hop(target).await?, request).await
    }

    /// Sends `request` to `target`, whatever host the request itself names.
    pub async fn send(
        &self,
        dialer: &Dialer,
        target: &Endpoint,
        hop: &NextHop,
        request: Request<Body>,
    ) -> Result<Response<Incoming>> {
        let doing = format!("no answer from {}", target.to);
        let mut opened = None;
        if request.version() == Version::HTTP_2 {
            match self.multiplexed(dialer, target, hop).await? {
                Ok(mut sender) => {
                    let request = address_for_http2(request, target)?;
                    return sender.send_request(request).await.context(&doing);
                }
                Err(speaks_only_http1) => opened = Some(speaks_only_http1),
            }
        }
        let mut request = address_to(request, target, hop)?;
        if request.headers().contains_key(header::UPGRADE) {
            return upgrade(dialer.open(target, hop, &[]).await?, request).await.context(&doing);
        }
        if let Some(mut idle) =
            self.last.take().filter(|it| it.target == *target && opened.is_none())
            && idle.sender.ready().await.is_ok()
        {
            match idle.sender.try_send_request(request).await {
                Ok(response) => return Ok(self.answered(idle, response)),
                // Only a request of which nothing was written is safe to send again.
                Err(mut failure) => match failure.take_message() {
                    Some(unsent) => request = unsent,
                    None => return Err(failure.into_error()).context(&doing),
                },
            }
        }
        let stream = match opened {
            Some(stream) => stream,
            None => dialer.open(target, hop, &[]).await?,
        };
        let mut fresh = Connection::start(target, stream).await.context(&doing)?;
        let response = fresh.sender.send_request(request).await.context(&doing)?;
        Ok(self.answered(fresh, response))
    }

    /// The HTTP/2 connection, or else a new one on which the server has chosen HTTP/1.
    async fn multiplexed(
        &self,
        dialer: &Dialer,
        target: &Endpoint,
        hop: &NextHop,
    ) -> Result<Result<http2::SendRequest<Body>, Stream>> {
        let mut shared = self.multiplexed.lock().await;
        if let Some(sender) = shared.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(Ok(sender.clone()));
        }
        let stream = dialer.open(target, hop, &[HTTP_2, HTTP_1]).await?;
        if tls::protocol_of(&stream) != Some(HTTP_2) {
            return Ok(Err(stream));
        }
        let started = http2::handshake(SpawnLocal, TokioIo::new(stream)).await;
        let (sender, connection) =
            started.with_context(|| format!("no answer from {}", target.to))?;
        spawn_local(connection);
        Ok(Ok(shared.insert(sender).clone()))
    }

    /// Takes the connection back from hyper. The last response's body ends early, and its remaining
    /// bytes come from the result. `None` if the connection has closed.
    pub async fn reclaim(&self) -> Option<Reclaimed> {
        let Connection { stop, task, sender: _open, .. } = self.last.take()?;
        stop.send(()).ok()?;
        task.await.ok()?
    }

    fn answered(&self, on: Connection, mut response: Response<Incoming>) -> Response<Incoming> {
        self.last.set(Some(on));
        remove_hop_by_hop(response.headers_mut());
        *response.version_mut() = Version::HTTP_11;
        response
    }
}

fn http1() -> Builder {
    let mut client = Builder::new();
    client.preserve_header_case(true).title_case_headers(true).max_buf_size(MAX_BUFFER);
    client
}

/// Sends a request for a WebSocket, which needs a connection of its own.
async fn upgrade(stream: Stream, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) = http1().handshake(TokioIo::new(stream)).await?;
    spawn_local(connection.with_upgrades());
    let mut response = sender.send_request(request).await?;
    match response.status() {
        StatusCode::SWITCHING_PROTOCOLS => _ = clean(response.headers_mut()),
        _ => remove_hop_by_hop(response.headers_mut()),
    }
    Ok(response)
}

impl Connection {
    async fn start(target: &Endpoint, stream: Stream) -> hyper::Result<Self> {
        let (sender, mut connection) = http1().handshake(TokioIo::new(stream)).await?;
        let (stop, stopped) = oneshot::channel();
        let task = spawn_local(async move {
            tokio::select! {
                _ = &mut connection => None,
                Ok(()) = stopped => {
                    let parts = connection.into_parts();
                    Some(Reclaimed { read_ahead: parts.read_buf, stream: parts.io.into_inner() })
                }
            }
        });
        Ok(Self { target: target.clone(), sender, stop, task })
    }
}

const ADDRESSING: &str = "cannot address the request";

fn path_and_query(request: &Request<Body>) -> String {
    let (path, query) = (request.uri().path(), request.uri().query());
    query.map_or(path.to_owned(), |query| format!("{path}?{query}"))
}

fn address_to(
    mut request: Request<Body>,
    target: &Endpoint,
    hop: &NextHop,
) -> Result<Request<Body>> {
    let (authority, mut uri) = (target.authority(), path_and_query(&request));
    if let Some(proxy) = hop.forwarding_proxy(target) {
        uri = format!("http://{authority}{uri}");
        if let Some(authorization) = &proxy.authorization {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, authorization.clone());
        }
    }
    *request.uri_mut() = uri.parse().context(ADDRESSING)?;
    *request.version_mut() = Version::HTTP_11;
    request.headers_mut().insert(header::HOST, authority.parse().context(ADDRESSING)?);
    Ok(request)
}

fn address_for_http2(mut request: Request<Body>, target: &Endpoint) -> Result<Request<Body>> {
    let uri = format!("https://{}{}", target.authority(), path_and_query(&request));
    *request.uri_mut() = uri.parse().context(ADDRESSING)?;
    request.headers_mut().remove(header::HOST);
    // gRPC's servers refuse a request without this, and it was removed as a header of one hop.
    request.headers_mut().insert(header::TE, header::HeaderValue::from_static("trailers"));
    Ok(request)
}
