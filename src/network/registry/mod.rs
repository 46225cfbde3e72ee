//! A proxy for npm alone, which adds the user's tokens to reads from private registries.
//!
//! npm still uses the registries' real URLs, so no URL of boxgate's ends up in a lock file. To
//! allow that, TLS to a registry is terminated here, with a certificate made for the one box.

mod npmrc;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use http_body_util::Either;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{Method, Request, Response};
use npmrc::Token;

use super::dialer::{Duplex, Endpoint};
use super::http::{self, Body, Refusal};
use super::intercept::{self, BoxCertificate, Intercepted};
use super::proxy::Proxy;
use super::redact::Redactor;
use crate::base::error::{Context, Result};

const KEPT_HEADERS: [&str; 7] = [
    "accept",
    "accept-encoding",
    "content-encoding",
    "content-length",
    "content-type",
    "if-none-match",
    "user-agent",
];

pub struct Registries {
    tokens: Vec<Token>,
    pub certificate: BoxCertificate,
}

impl Registries {
    /// `None` if the user's settings hold no token.
    pub fn of(npmrc: &str, lookup: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let tokens = npmrc::tokens(npmrc, lookup);
        if tokens.is_empty() {
            return Ok(None);
        }
        let targets = tokens.iter().map(|token| token.target.clone()).collect();
        // Through a proxy, npm checks a registry that has only an IP address against this name.
        let certificate = BoxCertificate::new("the npm registries", targets, Some("localhost"))?;
        Ok(Some(Self { certificate, tokens }))
    }

    pub fn has_loopback_port(&self, port: u16) -> bool {
        self.on_loopback(port).is_some()
    }

    fn on_loopback(&self, port: u16) -> Option<&Endpoint> {
        let mut targets = self.certificate.targets.iter();
        targets.find(|target| target.to.host.is_loopback() && target.to.port == port)
    }

    fn header_for(&self, target: &Endpoint, method: &Method, path: &str) -> Option<&HeaderValue> {
        let covers =
            |token: &&Token| token.target == *target && token.covers(method.as_str(), path);
        self.tokens.iter().find(covers).map(|token| &token.header)
    }

    async fn answer(
        &self,
        server: &Intercepted<'_>,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, Refusal> {
        let Intercepted { proxy, target, .. } = *server;
        let Some(header) = self.header_for(target, request.method(), request.uri().path()) else {
            return proxy.forward_to(target, request.map(Either::Left)).await;
        };
        let hop = server.admit().await?;
        // A query or another header could turn a read into something else.
        *request.uri_mut() = request.uri().path().parse().context("cannot address the request")?;
        http::remove_hop_by_hop(request.headers_mut());
        http::remove_headers(request.headers_mut(), |name| !KEPT_HEADERS.contains(&name));
        request.headers_mut().insert(AUTHORIZATION, header.clone());
        let response = proxy.upstream.send(&proxy.dialer, target, hop, request.map(Either::Left));
        Ok(Redactor::of_headers([header]).redact(response.await?).await)
    }
}

/// The gate decides as for any connection. A request that no token covers is forwarded unchanged.
pub async fn serve_npm_proxy(stream: impl Duplex, proxy: Proxy, registries: Rc<Registries>) {
    let answer = async |server: &Intercepted, request| registries.answer(server, request).await;
    intercept::serve(stream, proxy, &registries.certificate, answer).await;
}

/// npm bypasses its proxy for `localhost`, so a registry there is served at its forwarded port.
pub async fn serve_registry_port(
    stream: impl Duplex,
    port: u16,
    proxy: Proxy,
    registries: Rc<Registries>,
) {
    let Some(target) = registries.on_loopback(port) else { return };
    let answer = async |server: &Intercepted, request| registries.answer(server, request).await;
    intercept::serve_as_target(stream, &proxy, &registries.certificate, target, answer).await;
}
