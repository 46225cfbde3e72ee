//! The two ways by which the box reaches the network: the HTTP proxy, and a connection whose
//! destination is already known.

use std::cell::Cell;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::LocalBoxFuture;
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use tokio::sync::oneshot;

use super::dialer::{Duplex, Endpoint, NextHop, Scheme, Stream};
use super::download::{self, Download};
use super::flushed::Watched;
use super::http::{self, Body, ClientEof, Refusal};
use super::turn_away::turn_away;
use super::upstream::Upstream;
use super::{Answer, Credentials, Dialer, Redactor, Server, intercept, tunnel};
use crate::base::denial::Denial;
use crate::base::net::{AddressClass, Destination, Host, Reach};

/// The gate, as the proxy sees it.
pub trait Admit {
    /// Decides whether the box may connect. May wait for minutes while the user is asked.
    fn admit(&self, to: Destination) -> LocalBoxFuture<'_, Result<Reach, Denial>>;

    /// Decides on each address that an admitted destination resolves to.
    fn admit_address(
        &self,
        to: &Destination,
        address: &Destination,
        reach: Reach,
        class: AddressClass,
    ) -> Result<(), Denial>;

    /// Whether the settings allow only some requests to this server, so that each must be read.
    fn lists_routes(&self, _to: &Destination) -> bool {
        false
    }

    /// Decides on one request to a server whose routes are listed.
    fn admit_request<'a>(
        &'a self,
        to: &'a Destination,
        _method: &'a Method,
        _path: &'a str,
    ) -> LocalBoxFuture<'a, Result<Reach, Denial>> {
        self.admit(to.clone())
    }

    /// A program has refused the certificate that boxgate showed in this server's place.
    fn note_distrust(&self, _to: &Destination) {}

    /// A connection that a program takes for established could not be made.
    fn note_failure(&self, _what: &str) {}
}

pub async fn serve_proxy(stream: impl Duplex, proxy: Proxy) {
    let answer = async |request: Request<Incoming>| match *request.method() {
        Method::CONNECT => proxy.connect(request).await,
        _ => {
            let target = Endpoint::from_uri(request.uri()).map_err(Refusal::Malformed)?;
            Server::new(&proxy, target).answer(request.map(http::streamed)).await
        }
    };
    proxy.serve(stream, answer).await;
    proxy.finish().await;
}

/// Serves a connection that the box has made to `to`, such as one to a forwarded port.
pub async fn serve_connection(stream: impl Duplex, to: Destination, proxy: Proxy) {
    proxy.carry(stream, &to).await;
    proxy.finish().await;
}

/// Serves one connection from the box.
pub struct Proxy {
    pub(super) gate: Rc<dyn Admit>,
    pub(super) dialer: Rc<Dialer>,
    pub(super) credentials: Option<Rc<Credentials>>,
    pub(super) upstream: Upstream,
    pub(super) tunnel: Cell<Option<Tunnel>>,
    client_socket: Cell<Option<OwnedFd>>,
    /// Hands a long response to `serve` for splicing.
    download_sender: Cell<Option<oneshot::Sender<Download>>>,
    /// While hyper still holds bytes of an earlier response, a download would overtake them.
    has_unflushed: Arc<AtomicBool>,
}

/// What the connection becomes once the response to its CONNECT, or its upgrade, is written.
pub(super) enum Tunnel {
    Open {
        client: OnUpgrade,
        server: Stream,
        to: Destination,
        secrets: Redactor,
    },
    /// The gate has not been asked yet, because its question depends on the requests inside.
    Read {
        client: OnUpgrade,
        to: Destination,
    },
}

impl Proxy {
    /// `socket` is a duplicate descriptor of the connection, if that is a plain socket. It allows
    /// splicing.
    pub fn new(gate: Rc<dyn Admit>, dialer: Rc<Dialer>, socket: Option<OwnedFd>) -> Self {
        let (credentials, upstream, tunnel, download_sender, has_unflushed) = Default::default();
        let client_socket = socket.into();
        Self {
            gate,
            dialer,
            credentials,
            upstream,
            tunnel,
            client_socket,
            download_sender,
            has_unflushed,
        }
    }

    pub fn with(self, credentials: Rc<Credentials>) -> Self {
        Self { credentials: Some(credentials), ..self }
    }

    /// Answers requests until the connection ends, becomes a tunnel or has carried a long download.
    async fn serve(&self, stream: impl Duplex, answer: impl AsyncFn(Request<Incoming>) -> Answer) {
        let (download_sender, download_receiver) = oneshot::channel();
        let socket = self.client_socket.take();
        self.download_sender.set(socket.is_some().then_some(download_sender));
        // This outlives a download, because the box's connections are counted by `stream`.
        let stream = Watched { stream, has_unflushed: self.has_unflushed.clone() };
        let serving = pin!(http::serve(stream, ClientEof::StillListening, answer));
        tokio::select! {
            () = serving => {
                self.download_sender.take();
                self.client_socket.set(socket);
            }
            Ok(download) = download_receiver => if let Some(socket) = socket
                && let Err(cause) = download.deliver(socket).await
            {
                tracing::debug!("a download broke: {cause}");
            }
        }
    }

    /// Carries the tunnel, if the last request opened one, and any that is opened inside it.
    pub(super) async fn finish(mut self) {
        while let Some(tunnel) = self.tunnel.take() {
            self.upstream = Upstream::default();
            match tunnel {
                Tunnel::Open { client, server, to, secrets } => {
                    let Ok(client) = client.await else { return };
                    let socket = self.client_socket.take();
                    tunnel::join(TokioIo::new(client), server, &to, socket, secrets).await;
                }
                Tunnel::Read { client, to } => {
                    let Ok(client) = client.await else { return };
                    self.carry(TokioIo::new(client), &to).await;
                }
            }
        }
    }

    /// The credentials, if boxgate must read the requests to this server.
    fn reads(&self, to: &Destination) -> Option<&Credentials> {
        let credentials = self.credentials.as_deref()?;
        let is_named = credentials.all.iter().any(|credential| credential.is_for(to));
        (is_named || self.gate.lists_routes(to)).then_some(credentials)
    }

    async fn carry(&self, client: impl Duplex, to: &Destination) {
        let mut socket = self.client_socket.take();
        let for_hosts_proxy =
            || self.credentials.as_deref().filter(|_| self.dialer.needs_requests(to));
        let client = match self.reads(to).or_else(for_hosts_proxy) {
            None => Some(Box::new(client) as Stream),
            Some(credentials) => {
                socket = None;
                intercept::serve(client, self, &credentials.authority, to).await
            }
        };
        let Some(client) = client else { return };
        match self.open_tunnel(to).await {
            Ok(server) => tunnel::join(client, server, to, socket, Redactor::default()).await,
            Err(why) => {
                if let Refusal::Failed(error) = &why {
                    self.gate.note_failure(&error.what);
                }
                turn_away(client, socket, why).await
            }
        }
    }

    async fn connect(&self, request: Request<Incoming>) -> Answer {
        let to = request.uri().to_string().parse().map_err(Refusal::Malformed)?;
        let client = hyper::upgrade::on(request);
        self.tunnel.set(Some(match self.reads(&to) {
            Some(_) => Tunnel::Read { client, to },
            None => {
                let server = self.open_tunnel(&to).await?;
                Tunnel::Open { client, server, to, secrets: Redactor::default() }
            }
        }));
        Ok(Response::new(http::whole("")))
    }

    async fn open_tunnel(&self, to: &Destination) -> Result<Stream, Refusal> {
        let target = Endpoint { scheme: Scheme::Https, to: to.clone() };
        let hop = self.admit_and_resolve(&target).await?;
        Ok(self.dialer.tunnel(to, &hop).await?)
    }

    /// An upload may continue while the response arrives, which only hyper can handle.
    pub(super) fn may_splice(&self, target: &Endpoint, request: &Request<Body>) -> bool {
        target.scheme == Scheme::Http && request.body().is_end_stream()
    }

    pub(super) async fn splice_if_long(&self, response: Response<Incoming>) -> Answer {
        if let Some(length) = download::length_if_long(&response)
            && !self.has_unflushed.load(Ordering::Relaxed)
            && let Some(download_sender) = self.download_sender.take()
        {
            let rest = self.upstream.reclaim().await;
            _ = download_sender.send(Download { response, length, rest });
            return std::future::pending().await;
        }
        Ok(response.map(http::streamed))
    }

    /// Asks the gate, then resolves the name. The order matters: a DNS query alone can leak data.
    pub(super) async fn admit_and_resolve(&self, target: &Endpoint) -> Result<NextHop, Refusal> {
        self.resolve(target, self.gate.admit(target.to.clone()).await?).await
    }

    /// Call this only for a target that the gate has allowed.
    pub(super) async fn resolve(
        &self,
        target: &Endpoint,
        reach: Reach,
    ) -> Result<NextHop, Refusal> {
        let to = &target.to;
        let mut hop = self.dialer.next_hop(target).await?;
        match (&mut hop, &to.host) {
            (NextHop::Direct(addresses), _) => *addresses = self.admitted(to, reach, addresses)?,
            (NextHop::Proxy(_), Host::Address(address)) => {
                self.gate.admit_address(to, to, reach, AddressClass::of(*address))?;
            }
            (NextHop::Proxy(_), _) => {}
        }
        Ok(hop)
    }

    /// The addresses that the gate passes, or its first denial if it passes none.
    fn admitted(
        &self,
        to: &Destination,
        reach: Reach,
        addresses: &[SocketAddr],
    ) -> Result<Vec<SocketAddr>, Denial> {
        let mut passed = Vec::new();
        let mut first_denial = None;
        for &address in addresses {
            let class = AddressClass::of(address.ip());
            match self.gate.admit_address(to, &address.into(), reach, class) {
                Ok(()) => passed.push(address),
                Err(denial) => first_denial = first_denial.or(Some(denial)),
            }
        }
        match first_denial {
            Some(denial) if passed.is_empty() => Err(denial),
            _ => Ok(passed),
        }
    }
}
