//! Terminates the box's TLS to chosen servers, so that their requests can be read and changed.

use std::cell::Cell;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::body::Incoming;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::sync::OnceCell;
use tokio_rustls::TlsAcceptor;

use super::dialer::{Duplex, Endpoint, NextHop, Scheme, Stream};
use super::http::{self, Body, ClientEof, Refusal};
use super::proxy::Proxy;
use super::tls;
use crate::base::error::{Context, Result};

/// A self-signed certificate for one box. It is no CA, so it vouches for no other host.
pub struct BoxCertificate {
    pub(super) acceptor: TlsAcceptor,
    /// The servers whose connections are intercepted.
    pub(super) targets: Vec<Endpoint>,
    /// The certificate in the form that the box is given to trust.
    pub pem: String,
}

/// The real server that an intercepted request is meant for.
pub(super) struct Intercepted<'a> {
    pub proxy: &'a Proxy,
    pub target: &'a Endpoint,
    hop: OnceCell<NextHop>,
}

impl Intercepted<'_> {
    /// Asks the gate. As in any tunnel, its permission holds until the connection ends.
    pub async fn admit(&self) -> Result<&NextHop, Refusal> {
        self.hop.get_or_try_init(|| self.proxy.admit_and_resolve(self.target)).await
    }
}

impl BoxCertificate {
    /// OpenSSL finds a trusted certificate by name, so each one in a box needs its own `purpose`.
    /// It names the hosts of `targets`, and `alias`.
    pub(super) fn new(purpose: &str, targets: Vec<Endpoint>, alias: Option<&str>) -> Result<Self> {
        let doing = &format!("cannot make a certificate for {purpose}");
        let hosts = targets.iter().map(|target| target.to.host.to_string().replace(['[', ']'], ""));
        let hosts: Vec<_> = hosts.chain(alias.map(str::to_owned)).collect();
        let mut details = rcgen::CertificateParams::new(hosts).context(doing)?;
        let name = format!("boxgate, for {purpose} in one box");
        details.distinguished_name.push(rcgen::DnType::CommonName, name);
        let key = rcgen::KeyPair::generate().context(doing)?;
        let der = details.self_signed(&key).context(doing)?.der().clone();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .context(doing)?
            .with_no_client_auth()
            .with_single_cert(vec![der.clone()], key.into())
            .context(doing)?;
        // 48 bytes make the 64 characters of a line.
        let lines: String = der.chunks(48).map(|bytes| STANDARD.encode(bytes) + "\n").collect();
        let pem = format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n");
        Ok(Self { acceptor: Arc::new(config).into(), targets, pem })
    }
}

/// Serves like the ordinary proxy, but hands plain requests and those for the certificate's targets
/// to `answer`.
pub(super) async fn serve(
    stream: impl Duplex,
    proxy: Proxy,
    certificate: &BoxCertificate,
    answer: impl AsyncFn(&Intercepted, Request<Incoming>) -> Result<Response<Body>, Refusal>,
) {
    let opened = Cell::new(None);
    let route = async |request: Request<Incoming>| {
        if request.method() != Method::CONNECT {
            let target = &Endpoint::from_uri(request.uri()).map_err(Refusal::Malformed)?;
            let server = Intercepted { proxy: &proxy, target, hop: OnceCell::new() };
            return answer(&server, request).await;
        }
        let to = request.uri().to_string().parse().map_err(Refusal::Malformed)?;
        let target = certificate.targets.iter().find(|target| target.to == to);
        let Some(target) = target else { return proxy.connect(request).await };
        opened.set(Some((hyper::upgrade::on(request), target)));
        Ok(Response::new(http::whole("")))
    };
    proxy.serve(stream, route).await;

    let Some((client, target)) = opened.take() else { return proxy.finish().await };
    if let Ok(client) = client.await {
        serve_as_target(TokioIo::new(client), &proxy, certificate, target, answer).await;
    }
}

pub(super) async fn serve_as_target(
    client: impl Duplex,
    proxy: &Proxy,
    certificate: &BoxCertificate,
    target: &Endpoint,
    answer: impl AsyncFn(&Intercepted, Request<Incoming>) -> Result<Response<Body>, Refusal>,
) {
    let client: Stream = match target.scheme {
        Scheme::Http => Box::new(client),
        Scheme::Https => match certificate.acceptor.accept(client).await {
            Ok(client) => Box::new(client),
            Err(cause) => return tracing::warn!("the box's TLS to {} failed: {cause}", target.to),
        },
    };
    let server = Intercepted { proxy, target, hop: OnceCell::new() };
    let answer = async |request| answer(&server, request).await;
    http::serve(client, ClientEof::StillListening, answer).await;
}
