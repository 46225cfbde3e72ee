//! Intercepts agents' OAuth refreshes, so that no refresh token is sent to its issuer twice.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use hyper::body::Bytes;
use hyper::header::{ACCEPT_ENCODING, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use serde_json::Value;
use url::Url;

use super::http::{self, Body, Refusal};
use super::upstream::Upstream;
use super::{Answer, Approval, Credential, Endpoint, Server};
use crate::base::error::{Context, Error, Result};
use crate::base::net::Destination;

const MAX_BODY: usize = 64 << 10;
/// Every other box of the account may be waiting for this answer.
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Issuers {
    targets: Vec<Endpoint>,
    refreshes: Rc<dyn RefreshCache>,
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
    pub fn at(urls: &[Url], refreshes: Rc<dyn RefreshCache>) -> Result<Self> {
        let targets = urls.iter().map(Endpoint::from_url).collect::<Result<Vec<_>, _>>();
        let targets = targets.map_err(|why| Error::usage(why).within("login.issuers"))?;
        Ok(Self { targets, refreshes })
    }
}

impl Credential for Issuers {
    fn is_for(&self, to: &Destination) -> bool {
        self.targets.iter().any(|target| target.to.is_same(to))
    }

    fn covers(&self, _: &Endpoint, request: &Parts) -> bool {
        request.method == Method::POST
    }

    fn send<'a>(
        &'a self,
        server: &'a Server,
        request: Request<Body>,
    ) -> LocalBoxFuture<'a, Answer> {
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let body = read_message(body).await.map_err(|error| Refusal::Malformed(error.what))?;
            let token = refresh_token_in(&body);
            let mut request = Request::from_parts(head, http::whole(body));
            let Some(token) = token else { return server.forward(request).await };
            let hop = server.admit(&request, Approval::AsConnection).await?;
            http::remove_hop_by_hop(request.headers_mut());
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            let (dialer, to) = (server.proxy.dialer.clone(), server.target.clone());
            let spend = async move {
                let response = Upstream::default().send(&dialer, &to, &hop, request).await?;
                let status = response.status().as_u16();
                Ok((status, read_message(http::streamed(response.into_body())).await?.into()))
            };
            let spend =
                async { tokio::time::timeout(TIMEOUT, spend).await.context("no token came")? };
            let issuer = server.target.to.to_string();
            let (status, answer) =
                self.refreshes.spend_once(issuer, token, Box::pin(spend)).await?;
            Ok(http::json_response(StatusCode::from_u16(status).context("no token came")?, answer))
        })
    }
}

async fn read_message(body: Body) -> Result<Bytes> {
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
