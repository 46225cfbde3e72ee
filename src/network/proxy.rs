//! The HTTP proxy through which the box reaches the network.

use std::cell::Cell;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use http_body_util::Either;
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::oneshot;

use super::dialer::{Duplex, Endpoint, NextHop, Scheme, Stream};
use super::download::{self, Download};
use super::http::{self, Body, ClientEof, Refusal};
use super::upstream::Upstream;
use super::{Dialer, tunnel};
use crate::base::denial::Denial;
use crate::base::error::Error;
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
}

pub async fn serve_proxy(stream: impl Duplex, proxy: Proxy) {
    let answer = async |request: Request<Incoming>| match *request.method() {
        Method::CONNECT => proxy.connect(request).await,
        _ => {
            let target = Endpoint::from_uri(request.uri()).map_err(Refusal::Malformed)?;
            proxy.forward_to(&target, request.map(Either::Left)).await
        }
    };
    proxy.serve(stream, answer).await;
    proxy.finish().await;
}

/// Serves one connection from the box.
pub struct Proxy {
    gate: Rc<dyn Admit>,
    pub(super) dialer: Rc<Dialer>,
    pub(super) upstream: Upstream,
    tunnel: Cell<Option<Tunnel>>,
    client_socket: Cell<Option<OwnedFd>>,
    /// Hands a long response to `serve` for splicing. It is set only during the first request:
    /// later, hyper may still hold earlier bytes, which the download would overtake.
    download_sender: Cell<Option<oneshot::Sender<Download>>>,
}

/// A tunnel that starts once the response to its CONNECT is written.
struct Tunnel {
    client: OnUpgrade,
    server: Stream,
    to: Destination,
}

impl Proxy {
    /// `socket` is a duplicate descriptor of the connection, if that is a plain socket. It allows
    /// splicing.
    pub fn new(gate: Rc<dyn Admit>, dialer: Rc<Dialer>, socket: Option<OwnedFd>) -> Self {
        let (upstream, tunnel, download_sender) = Default::default();
        Self { gate, dialer, upstream, tunnel, client_socket: socket.into(), download_sender }
    }

    /// Answers requests until the connection ends, becomes a tunnel or has carried a long download.
    pub(super) async fn serve(
        &self,
        stream: impl Duplex,
        answer: impl AsyncFn(Request<Incoming>) -> Result<Response<Body>, Refusal>,
    ) {
        let (download_sender, download_receiver) = oneshot::channel();
        let socket = self.client_socket.take();
        self.download_sender.set(socket.is_some().then_some(download_sender));
        // This outlives a download, because the box's connections are counted by `stream`.
        let serving = pin!(http::serve(stream, ClientEof::StillListening, async |request| {
            let answer = answer(request).await;
            self.download_sender.take();
            answer
        }));
        tokio::select! {
            () = serving => self.client_socket.set(socket),
            Ok(download) = download_receiver => if let Some(socket) = socket
                && let Err(cause) = download.deliver(socket).await
            {
                tracing::debug!("a download broke: {cause}");
            }
        }
    }

    /// Carries the tunnel, if the last request opened one.
    pub(super) async fn finish(self) {
        drop(self.upstream);
        if let Some(Tunnel { client, server, to }) = self.tunnel.take()
            && let Ok(client) = client.await
        {
            tunnel::join(TokioIo::new(client), server, &to, self.client_socket.take()).await;
        }
    }

    pub(super) async fn connect(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Refusal> {
        let to = request.uri().to_string().parse().map_err(Refusal::Malformed)?;
        let target = Endpoint { scheme: Scheme::Https, to };
        let hop = self.admit_and_resolve(&target).await?;
        let server = self.dialer.tunnel(&target.to, &hop).await?;
        let client = hyper::upgrade::on(request);
        self.tunnel.set(Some(Tunnel { client, server, to: target.to }));
        Ok(Response::new(http::whole("")))
    }

    pub(super) async fn forward_to(
        &self,
        target: &Endpoint,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        // The host's own proxy could echo the request, including that proxy's password.
        if request.method().as_str().eq_ignore_ascii_case("TRACE") {
            return Err(Refusal::Malformed("TRACE is not passed on".to_owned()));
        }
        let hop = self.admit_and_resolve(target).await?;
        http::remove_hop_by_hop(request.headers_mut());
        // An upload may continue while the response arrives, which only hyper can handle.
        let is_plain_fetch = target.scheme == Scheme::Http && request.body().is_end_stream();
        let response = self.upstream.send(&self.dialer, target, &hop, request).await?;
        if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            let error = Error::new(format!("the host's proxy answered {}", response.status()));
            let fix = "put the user name and password in the URL in HTTP_PROXY";
            return Err(error.fix(fix).into());
        }
        if let Some(length) = download::length_if_long(&response).filter(|_| is_plain_fetch)
            && let Some(download_sender) = self.download_sender.take()
        {
            let rest = self.upstream.reclaim().await;
            _ = download_sender.send(Download { response, length, rest });
            return std::future::pending().await;
        }
        Ok(response.map(Either::Left))
    }

    /// Asks the gate, then resolves the name. The order matters: a DNS query alone can leak data.
    pub(super) async fn admit_and_resolve(&self, target: &Endpoint) -> Result<NextHop, Refusal> {
        let to = &target.to;
        let reach = self.gate.admit(to.clone()).await?;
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
