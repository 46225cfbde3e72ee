//! The HTTP proxy that is the box's way out.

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

use super::dialer::{Duplex, Endpoint, Scheme, Stream, Way};
use super::download::{self, Download};
use super::http::{self, Body, ClientEof, Refusal};
use super::upstream::Upstream;
use super::{Dialer, tunnel};
use crate::base::denial::Denial;
use crate::base::error::Error;
use crate::base::net::{AddressClass, Destination, Host, Reach};

pub trait Admit {
    /// May wait for minutes while the user is asked.
    fn admit(&self, to: Destination) -> LocalBoxFuture<'_, Result<Reach, Denial>>;

    /// Has the last word on each address of an admitted destination.
    fn admit_address(
        &self,
        to: &Destination,
        address: &Destination,
        reach: Reach,
        class: AddressClass,
    ) -> Result<(), Denial>;
}

pub async fn serve_proxy(stream: impl Duplex, gate: Rc<dyn Admit>, dialer: Rc<Dialer>) {
    serve_proxy_on(stream, None, gate, dialer).await;
}

/// `socket` is another descriptor of `stream`, if that is a plain socket.
pub async fn serve_proxy_on(
    stream: impl Duplex,
    socket: Option<OwnedFd>,
    gate: Rc<dyn Admit>,
    dialer: Rc<Dialer>,
) {
    let proxy = Proxy::new(gate, dialer).with_socket(socket);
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

pub(super) struct Proxy {
    gate: Rc<dyn Admit>,
    pub dialer: Rc<Dialer>,
    pub upstream: Upstream,
    tunnel: Cell<Option<Tunnel>>,
    clients_socket: Cell<Option<OwnedFd>>,
    /// Only during the first request: later, hyper may hold bytes that a download would overtake.
    hand_over: Cell<Option<oneshot::Sender<Download>>>,
}

/// Opens once the answer to its CONNECT is written.
struct Tunnel {
    client: OnUpgrade,
    server: Stream,
    to: Destination,
}

impl Proxy {
    pub fn new(gate: Rc<dyn Admit>, dialer: Rc<Dialer>) -> Self {
        let (upstream, tunnel, clients_socket, hand_over) = Default::default();
        Self { gate, dialer, upstream, tunnel, clients_socket, hand_over }
    }

    pub fn with_socket(self, clients_socket: Option<OwnedFd>) -> Self {
        Self { clients_socket: clients_socket.into(), ..self }
    }

    /// Answers requests until the connection ends, becomes a tunnel or has carried a long download.
    pub async fn serve(
        &self,
        stream: impl Duplex,
        answer: impl AsyncFn(Request<Incoming>) -> Result<Response<Body>, Refusal>,
    ) {
        let (hand_over, handed_over) = oneshot::channel();
        let socket = self.clients_socket.take();
        self.hand_over.set(socket.is_some().then_some(hand_over));
        // It outlives a download, since `stream` is what the box's connections are counted by.
        let serving = pin!(http::serve(stream, ClientEof::StillListening, async |request| {
            let answer = answer(request).await;
            self.hand_over.take();
            answer
        }));
        tokio::select! {
            () = serving => self.clients_socket.set(socket),
            Ok(download) = handed_over => if let Some(socket) = socket
                && let Err(cause) = download.deliver(socket).await
            {
                tracing::debug!("a download broke: {cause}");
            }
        }
    }

    /// Carries the tunnel, if the last request opened one.
    pub async fn finish(self) {
        drop(self.upstream);
        if let Some(Tunnel { client, server, to }) = self.tunnel.take()
            && let Ok(client) = client.await
        {
            tunnel::join(TokioIo::new(client), server, &to, self.clients_socket.take()).await;
        }
    }

    pub async fn connect(&self, request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
        let to = request.uri().to_string().parse().map_err(Refusal::Malformed)?;
        let target = Endpoint { scheme: Scheme::Https, to };
        let way = self.admitted_way(&target).await?;
        let server = self.dialer.tunnel(&target.to, &way).await?;
        let client = hyper::upgrade::on(request);
        self.tunnel.set(Some(Tunnel { client, server, to: target.to }));
        Ok(Response::new(http::whole("")))
    }

    pub async fn forward_to(
        &self,
        target: &Endpoint,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        // The host's own proxy could answer with the request, and its password in that.
        if request.method().as_str().eq_ignore_ascii_case("TRACE") {
            return Err(Refusal::Malformed("TRACE is not passed on".to_owned()));
        }
        let way = self.admitted_way(target).await?;
        http::remove_hop_by_hop(request.headers_mut());
        // An upload may go on while its answer comes, and hyper has to carry that.
        let is_plain_fetch = target.scheme == Scheme::Http && request.body().is_end_stream();
        let response = self.upstream.send(&self.dialer, target, &way, request).await?;
        if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            let error = Error::new(format!("the host's proxy answered {}", response.status()));
            return Err(error
                .fix("put the user name and password in the URL in HTTP_PROXY")
                .into());
        }
        if let Some(length) = download::length_if_long(&response).filter(|_| is_plain_fetch)
            && let Some(hand_over) = self.hand_over.take()
        {
            _ = hand_over.send(Download { response, length, rest: self.upstream.reclaim().await });
            return std::future::pending().await;
        }
        Ok(response.map(Either::Left))
    }

    /// The gate comes before the resolver, since a look-up alone can carry data out.
    pub async fn admitted_way(&self, target: &Endpoint) -> Result<Way, Refusal> {
        let to = &target.to;
        let reach = self.gate.admit(to.clone()).await?;
        let mut way = self.dialer.find(target).await?;
        match (&mut way, &to.host) {
            (Way::Direct(addresses), _) => *addresses = passing(&*self.gate, to, reach, addresses)?,
            (Way::Chained(_), Host::Address(address)) => {
                self.gate.admit_address(to, to, reach, AddressClass::of(*address))?;
            }
            (Way::Chained(_), _) => {}
        }
        Ok(way)
    }
}

/// The addresses that the gate passes, or its first denial if it passes none.
fn passing(
    gate: &dyn Admit,
    to: &Destination,
    reach: Reach,
    addresses: &[SocketAddr],
) -> Result<Vec<SocketAddr>, Denial> {
    let mut passed = Vec::new();
    let mut first_denial = None;
    for &address in addresses {
        match gate.admit_address(to, &address.into(), reach, AddressClass::of(address.ip())) {
            Ok(()) => passed.push(address),
            Err(denial) => first_denial = first_denial.or(Some(denial)),
        }
    }
    match first_denial {
        Some(denial) if passed.is_empty() => Err(denial),
        _ => Ok(passed),
    }
}
