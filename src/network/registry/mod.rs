//! Adds the user's tokens to downloads from private registries.
//!
//! Tools still use the registries' real URLs, so no URL of boxgate's ends up in a lock file.

mod npmrc;
#[cfg(test)]
mod tests;

use futures_util::future::LocalBoxFuture;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request};
use npmrc::Token;

use super::http::{self, Body};
use super::{Answer, Approval, Credential, Endpoint, Redactor, Server};
use crate::base::error::Context;
use crate::base::net::Destination;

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
}

impl Registries {
    pub fn of(npmrc: &str, lookup: &dyn Fn(&str) -> Option<String>) -> Self {
        Self { tokens: npmrc::tokens(npmrc, lookup) }
    }

    fn header_for(&self, target: &Endpoint, method: &Method, path: &str) -> Option<&HeaderValue> {
        let covers = |token: &&Token| {
            token.target.scheme == target.scheme
                && token.target.to.is_same(&target.to)
                && token.covers(method.as_str(), path)
        };
        self.tokens.iter().find(covers).map(|token| &token.header)
    }
}

impl Credential for Registries {
    fn is_for(&self, to: &Destination) -> bool {
        self.tokens.iter().any(|token| token.target.to.is_same(to))
    }

    fn covers(&self, target: &Endpoint, request: &Parts) -> bool {
        self.header_for(target, &request.method, request.uri.path()).is_some()
    }

    fn send<'a>(
        &'a self,
        server: &'a Server,
        mut request: Request<Body>,
    ) -> LocalBoxFuture<'a, Answer> {
        Box::pin(async move {
            let header = self.header_for(&server.target, request.method(), request.uri().path());
            let Some(header) = header else { return server.forward(request).await };
            // A query or another header could turn a read into something else.
            *request.uri_mut() =
                request.uri().path().parse().context("cannot address the request")?;
            http::remove_hop_by_hop(request.headers_mut());
            http::remove_headers(request.headers_mut(), |name| !KEPT_HEADERS.contains(&name));
            request.headers_mut().insert(AUTHORIZATION, header.clone());
            server.send(request, Approval::AsConnection, &Redactor::of_headers([header])).await
        })
    }
}
