//! The one path by which a credential joins a request of the box: the model's key, a registry's
//! token, git's password and the project's secrets all implement `Credential`.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::sync::OnceCell;

use super::dialer::{Endpoint, NextHop};
use super::http::{self, Body, Refusal};
use super::proxy::{Proxy, Tunnel};
use super::{Authority, Redactor, overrides};
use crate::base::error::{Context, Error};
use crate::base::net::{Destination, Reach};

pub type Answer = Result<Response<Body>, Refusal>;

pub trait Credential {
    /// Whether a request to this server may need the credential. Only then does boxgate end the
    /// box's TLS.
    fn is_for(&self, to: &Destination) -> bool;

    /// Whether this request is one for `send`. The first credential that covers a request gets it.
    fn covers(&self, target: &Endpoint, request: &Parts) -> bool;

    /// Asks the gate, adds the credential, and passes the request to `server`.
    ///
    /// The future is dropped if the client hangs up, so a refresh belongs in a task of its own.
    fn send<'a>(&'a self, server: &'a Server, request: Request<Body>)
    -> LocalBoxFuture<'a, Answer>;
}

/// The credentials of one box, and the authority that vouches for boxgate in their servers' place.
#[derive(Clone)]
pub struct Credentials {
    pub authority: Arc<Authority>,
    pub all: Vec<Rc<dyn Credential>>,
}

/// Who has allowed a request to leave the box.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Approval {
    /// Nobody yet. The gate judges it as a connection to its host.
    AsConnection,
    /// The gate, under the credential's own action. That answer covers the connection too.
    Given(Reach),
    /// The user's choice of a model. No rule about routes applies.
    Always,
}

/// The real server that the box's requests on one connection are meant for.
pub struct Server<'p> {
    pub target: Endpoint,
    pub(super) proxy: &'p Proxy,
    /// As in any tunnel, the gate's permission to connect holds until the connection ends.
    admitted: OnceCell<NextHop>,
    approved: OnceCell<(Reach, NextHop)>,
}

impl<'p> Server<'p> {
    pub(super) fn new(proxy: &'p Proxy, target: Endpoint) -> Self {
        Self { target, proxy, admitted: OnceCell::new(), approved: OnceCell::new() }
    }

    /// Hands the request to the credential that covers it, or else sends it as it is.
    pub(super) async fn answer(&self, request: Request<Body>) -> Answer {
        let (head, body) = request.into_parts();
        let all = self.proxy.credentials.iter().flat_map(|it| &it.all);
        let mut candidates = all.filter(|it| it.is_for(&self.target.to));
        let credential = candidates.find(|it| it.covers(&self.target, &head));
        let request = Request::from_parts(head, body);
        match credential {
            Some(credential) => credential.send(self, request).await,
            None => self.forward(request).await,
        }
    }

    /// Sends a request to which nothing was added.
    pub async fn forward(&self, request: Request<Body>) -> Answer {
        self.send(request, Approval::AsConnection, &Redactor::default()).await
    }

    /// Sends a request, and keeps `secrets` out of the response. Call `http::clean` on its headers
    /// before you add one, or the box could have it removed by naming it in `Connection`.
    pub async fn send(
        &self,
        mut request: Request<Body>,
        approval: Approval,
        secrets: &Redactor,
    ) -> Answer {
        // A server, or the host's own proxy, would echo the request with its credentials.
        if ["TRACE", "TRACK", "CONNECT"].contains(&&*request.method().as_str().to_uppercase()) {
            return Err(Refusal::Malformed(format!("{} is not passed on", request.method())));
        }
        let hop = self.admit(&request, approval).await?;
        let opens_websocket = http::clean(request.headers_mut());
        if opens_websocket && !secrets.is_empty() {
            // Compressed messages could not be searched for the secrets.
            request.headers_mut().remove(header::SEC_WEBSOCKET_EXTENSIONS);
        }
        secrets.ask_for_plain_body(request.headers_mut());
        let client = opens_websocket.then(|| hyper::upgrade::on(&mut request));
        let may_splice =
            secrets.is_empty() && !opens_websocket && self.proxy.may_splice(&self.target, &request);

        let Proxy { upstream, dialer, .. } = self.proxy;
        let mut response = upstream.send(dialer, &self.target, &hop, request).await?;
        match (response.status(), client) {
            (StatusCode::PROXY_AUTHENTICATION_REQUIRED, _) => {
                let error = Error::new(format!("the host's proxy answered {}", response.status()));
                return Err(error
                    .fix("put the user name and password in the URL in HTTP_PROXY")
                    .into());
            }
            (StatusCode::SWITCHING_PROTOCOLS, Some(client)) => {
                let upgraded = hyper::upgrade::on(&mut response).await;
                let server = Box::new(TokioIo::new(upgraded.context("the WebSocket broke")?));
                let (to, secrets) = (self.target.to.clone(), secrets.clone());
                self.proxy.tunnel.set(Some(Tunnel::Open { client, server, to, secrets }));
            }
            _ if may_splice => return self.proxy.splice_if_long(response).await,
            _ => {}
        }
        Ok(secrets.redact(response).await)
    }

    /// Asks the gate unless it has answered, then resolves the name.
    pub(super) async fn admit(
        &self,
        request: &Request<Body>,
        approval: Approval,
    ) -> Result<NextHop, Refusal> {
        let Self { proxy, target, .. } = self;
        // Where the settings list a host's routes, those bind requests with a credential too.
        let reach = match approval {
            Approval::Always => Reach::Named,
            _ if proxy.gate.lists_routes(&target.to) => {
                if overrides::changes_route(request.headers(), request.uri().query()) {
                    let why = "network.allow lists this host's routes, so no header or parameter may override the method or the path";
                    return Err(Refusal::Malformed(why.into()));
                }
                proxy.gate.admit_request(&target.to, request.method(), request.uri().path()).await?
            }
            Approval::Given(reach) => reach,
            Approval::AsConnection => {
                let admitting = || proxy.admit_and_resolve(target);
                return self.admitted.get_or_try_init(admitting).await.cloned();
            }
        };
        let resolving = || async { proxy.resolve(target, reach).await.map(|hop| (reach, hop)) };
        match self.approved.get_or_try_init(resolving).await? {
            (earlier, hop) if *earlier == reach => Ok(hop.clone()),
            _ => proxy.resolve(target, reach).await,
        }
    }
}
