//! Intercepts agents' OAuth refreshes, so that no refresh token is sent to its issuer twice.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use http_body_util::Either;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT_ENCODING, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use serde_json::Value;
use url::Url;

use super::dialer::{Duplex, Endpoint};
use super::http::{self, Body, Refusal};
use super::intercept::{self, BoxCertificate, Intercepted};
use super::proxy::Proxy;
use super::upstream::Upstream;
use crate::base::error::{Context, Error, Result};

const MAX_BODY: usize = 64 << 10;
/// Every other box of the account may be waiting for this answer.
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Issuers {
    pub certificate: BoxCertificate,
}

/// The status and body of an issuer's response.
pub type TokenResponse = (u16, Vec<u8>);

pub trait RefreshCache {
    /// Runs `spend`, unless `token` was already spent at `issuer`. Then returns those new tokens.
    fn spend_once(
        &self,
        issuer: String,
        token: String,
        spend: LocalBoxFuture<'static, Result<TokenResponse>>,
    ) -> LocalBoxFuture<'_, Result<TokenResponse>>;
}

impl Issuers {
    /// `None` if `urls` is empty.
    pub fn at(urls: &[Url]) -> Result<Option<Self>> {
        if urls.is_empty() {
            return Ok(None);
        }
        let targets = urls.iter().map(Endpoint::from_url).collect::<Result<Vec<_>, _>>();
        let targets = targets.map_err(|why| Error::usage(why).within("login.issuers"))?;
        Ok(Some(Self { certificate: BoxCertificate::new("a login's issuer", targets, None)? }))
    }

    async fn answer(
        &self,
        server: &Intercepted<'_>,
        request: Request<Incoming>,
        refreshes: &dyn RefreshCache,
    ) -> Result<Response<Body>, Refusal> {
        let Intercepted { proxy, target, .. } = *server;
        if request.method() != Method::POST || !self.certificate.targets.contains(target) {
            return proxy.forward_to(target, request.map(Either::Left)).await;
        }
        let (mut head, body) = request.into_parts();
        let body = read_message(body).await.map_err(|error| Refusal::Malformed(error.what))?;
        let Some(token) = refresh_token_in(&body) else {
            return proxy.forward_to(target, Request::from_parts(head, http::whole(body))).await;
        };
        let hop = server.admit().await?.clone();
        http::remove_hop_by_hop(&mut head.headers);
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let (dialer, to) = (proxy.dialer.clone(), target.clone());
        let spend = async move {
            let request = Request::from_parts(head, http::whole(body));
            let response = Upstream::default().send(&dialer, &to, &hop, request).await?;
            Ok((response.status().as_u16(), read_message(response.into_body()).await?.into()))
        };
        let spend = async { tokio::time::timeout(TIMEOUT, spend).await.context("no token came")? };
        let (status, answer) =
            refreshes.spend_once(target.to.to_string(), token, Box::pin(spend)).await?;
        Ok(http::json_response(StatusCode::from_u16(status).context("no token came")?, answer))
    }
}

pub async fn serve_proxy_with_issuers(
    stream: impl Duplex,
    proxy: Proxy,
    issuers: Rc<Issuers>,
    refreshes: Rc<dyn RefreshCache>,
) {
    let answer =
        async |server: &Intercepted, request| issuers.answer(server, request, &*refreshes).await;
    intercept::serve(stream, proxy, &issuers.certificate, answer).await;
}

async fn read_message(body: Incoming) -> Result<Bytes> {
    let unread = |cause| Error::new(format!("cannot read a message about the login: {cause}"));
    http::read_body(body, MAX_BODY).await.map_err(unread)
}

/// Reads a form, which OAuth specifies, or JSON, which many clients send.
fn refresh_token_in(body: &[u8]) -> Option<String> {
    let fields = serde_json::from_slice(body)
        .unwrap_or_else(|_| url::form_urlencoded::parse(body).collect::<Value>());
    let token = fields["refresh_token"].as_str()?;
    (fields["grant_type"] == "refresh_token").then(|| token.to_owned())
}
