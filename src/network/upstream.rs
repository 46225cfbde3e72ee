//! Sends HTTP requests on to a server.

use std::cell::Cell;

use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::{Request, Response, Version, header};
use hyper_util::rt::TokioIo;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};

use super::dialer::{Dialer, Endpoint, NextHop, Stream};
use super::http::{Body, remove_hop_by_hop};
use crate::base::error::{Context, Result};

/// The server side of one client connection. It keeps its last connection for the next request.
#[derive(Default)]
pub(super) struct Upstream {
    last: Cell<Option<Connection>>,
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
        let mut request = address_to(request, target, hop)?;
        if let Some(mut idle) = self.last.take().filter(|idle| idle.target == *target)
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
        let stream = dialer.open(target, hop).await?;
        let mut fresh = Connection::start(target, stream).await.context(&doing)?;
        let response = fresh.sender.send_request(request).await.context(&doing)?;
        Ok(self.answered(fresh, response))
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

impl Connection {
    async fn start(target: &Endpoint, stream: Stream) -> hyper::Result<Self> {
        let mut client = Builder::new();
        client.preserve_header_case(true).title_case_headers(true);
        let (sender, mut connection) = client.handshake(TokioIo::new(stream)).await?;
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

fn address_to(request: Request<Body>, target: &Endpoint, hop: &NextHop) -> Result<Request<Body>> {
    const DOING: &str = "cannot address the request";
    let (mut head, body) = request.into_parts();
    let authority = target.authority();
    let mut uri = head.uri.path().to_owned();
    if let Some(query) = head.uri.query() {
        uri = format!("{uri}?{query}");
    }
    if let Some(proxy) = hop.forwarding_proxy(target) {
        uri = format!("http://{authority}{uri}");
        if let Some(authorization) = &proxy.authorization {
            head.headers.insert(header::PROXY_AUTHORIZATION, authorization.clone());
        }
    }
    head.uri = uri.parse().context(DOING)?;
    head.version = Version::HTTP_11;
    head.headers.insert(header::HOST, authority.parse().context(DOING)?);
    Ok(Request::from_parts(head, body))
}
