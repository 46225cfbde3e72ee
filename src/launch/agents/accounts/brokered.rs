//! A login whose file has placeholders in the box. The real token joins the agent's requests here.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use hyper::body::{Body as _, Bytes};
use hyper::header::{HeaderName, HeaderValue, UPGRADE};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, StatusCode};
use url::Url;

use super::Vault;
use super::apis::Apis;
use super::document::{Role, Token};
use super::refresh::{self, Refresh};
use crate::base::config::Login;
use crate::base::denial::Denial;
use crate::base::error::{Context, Error, Result};
use crate::base::net::Destination;
use crate::gate::Subject;
use crate::launch::BoxGate;
use crate::launch::agents::secret::Header;
use crate::launch::agents::spec::PLACEHOLDER;
use crate::launch::secrets::{BoxSecrets, ModelMask};
use crate::network::http::{self, Body, Refusal};
use crate::network::{
    Answer, Broker, Credential, Dialer, Endpoint, HeldBodies, KeySource, Scheme, Server,
};

#[derive(Debug, Clone)]
pub struct BrokeredLogin {
    pub vault: Vault,
    pub login: Login,
    pub apis: Apis,
    /// The top-level keys of the login's file that hold a token.
    pub entries: Vec<String>,
    /// The login's file as the box gets it.
    pub in_box: Vec<u8>,
}

pub struct LoginBroker {
    brokered: BrokeredLogin,
    box_gate: Rc<BoxGate>,
    dialer: Rc<Dialer>,
    mask: Rc<ModelMask>,
    held: HeldBodies,
}

/// What the key broker adds to one request.
struct Swapped {
    header: Header,
    mask: Rc<ModelMask>,
}

impl LoginBroker {
    pub fn new(
        brokered: BrokeredLogin,
        box_gate: Rc<BoxGate>,
        dialer: Rc<Dialer>,
        secrets: &Rc<BoxSecrets>,
    ) -> Self {
        let mask = ModelMask::start(secrets.clone()).into();
        Self { brokered, box_gate, dialer, mask, held: HeldBodies::default() }
    }

    /// The token for a placeholder, if this request may have it.
    async fn admit(
        &self,
        placeholder: &str,
        target: &Endpoint,
        head: &Parts,
    ) -> Result<Token, Refusal> {
        let BrokeredLogin { vault, login, apis, .. } = &self.brokered;
        let token = vault.document(login)?.token_for(placeholder);
        let token = token.ok_or_else(|| vault.signed_out("has no such token"))?;
        if !apis.allows(&token.entry(), target, &head.method, head.uri.path()) {
            return Err(self.refusal(target, head, "this request is not among its APIs").into());
        }
        self.box_gate.decide(Subject::Connect(target.to.clone())).await?;
        Ok(token)
    }

    async fn refresh(&self, refresh: Refresh, target: &Endpoint, head: Parts) -> Answer {
        self.admit(refresh.placeholder(), target, &head).await?;
        let mut url = origin(target)?;
        url.set_path(head.uri.path());
        let account = (self.brokered.vault.clone(), self.brokered.login.clone());
        let refreshing = refresh.run(account, (url, head.headers), self.dialer.clone());
        let refreshed = self.box_gate.app.background_tasks.spawn_local(refreshing).await;
        let (status, answer) = refreshed.context("the refresh failed")??;
        Ok(http::json_response(status, answer.to_string()))
    }

    async fn swap(&self, server: &Server<'_>, mut head: Parts, body: Body) -> Answer {
        let Some((name, text)) = header_with_placeholder(&head.headers) else {
            return server.forward(Request::from_parts(head, body)).await;
        };
        let placeholder = text.split(' ').find(|word| word.contains(PLACEHOLDER)).unwrap_or(&text);
        let token = self.admit(placeholder, &server.target, &head).await?;
        // Some logins have one token for both jobs.
        let document = self.brokered.vault.document(&self.brokered.login)?;
        let access = document.beside(&token, Role::Access);
        if token.role == Role::Refresh && access.is_none_or(|it| it.value != token.value) {
            return Err(self
                .refusal(&server.target, &head, "a refresh token only refreshes")
                .into());
        }
        // A WebSocket's messages could not be searched for secrets. This status makes Codex use HTTP.
        if head.headers.contains_key(UPGRADE) {
            let answer = r#"{"error":"boxgate adds a login to no WebSocket"}"#;
            return Ok(http::json_response(StatusCode::UPGRADE_REQUIRED, answer));
        }
        let value = HeaderValue::try_from(text.replacen(placeholder, &token.value, 1));
        let value = value.context("the login's token does not fit in a header")?;
        head.headers.remove(&name);
        let broker = Broker {
            upstream: origin(&server.target)?,
            replaced_prefix: String::new(),
            routes: vec!["* /**".parse().map_err(Error::new)?],
            source: Rc::new(Swapped { header: (name, value), mask: self.mask.clone() }),
            held: self.held.clone(),
        };
        broker.send(server, Request::from_parts(head, body)).await
    }

    fn refusal(&self, target: &Endpoint, head: &Parts, why: &str) -> Denial {
        let account = &self.brokered.vault.account;
        Denial {
            action: "net.connect".into(),
            subject: format!("{} {}{}", head.method, target.to.host, head.uri.path()),
            rule: "login.apis".into(),
            reason: format!("boxgate does not add the login of {account}: {why}"),
            hint: format!("the user can list it under [agents.{}.login.apis]", account.agent),
        }
    }
}

impl Credential for LoginBroker {
    fn is_for(&self, to: &Destination) -> bool {
        self.brokered.entries.iter().any(|entry| self.brokered.apis.reaches(entry, to))
    }

    fn covers(&self, _: &Endpoint, request: &Parts) -> bool {
        request.method == Method::POST || header_with_placeholder(&request.headers).is_some()
    }

    fn send<'a>(
        &'a self,
        server: &'a Server,
        request: Request<Body>,
    ) -> LocalBoxFuture<'a, Answer> {
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let is_short =
                body.size_hint().upper().is_some_and(|it| it <= refresh::MAX_BYTES as u64);
            if head.method != Method::POST || !is_short {
                return self.swap(server, head, body).await;
            }
            let unread = |why| Refusal::Malformed(format!("cannot read the request: {why}"));
            let body = http::read_body(body, refresh::MAX_BYTES).await.map_err(unread)?;
            match Refresh::parse(&body) {
                Some(refresh) => self.refresh(refresh, &server.target, head).await,
                None => self.swap(server, head, http::whole(body)).await,
            }
        })
    }
}

impl KeySource for Swapped {
    fn headers(&self) -> LocalBoxFuture<'_, Result<Vec<Header>, Denial>> {
        Box::pin(async { Ok(vec![self.header.clone()]) })
    }

    fn has_secrets(&self) -> LocalBoxFuture<'_, bool> {
        Box::pin(self.mask.prepare())
    }

    fn without_secrets(&self, body: Bytes) -> Bytes {
        self.mask.apply(body)
    }
}

/// Only a header for credentials counts, because a server may log or store any other.
fn header_with_placeholder(headers: &HeaderMap) -> Option<(HeaderName, String)> {
    headers.iter().find_map(|(name, value)| {
        let is_credential =
            ["authorization", "api-key", "token"].iter().any(|it| name.as_str().ends_with(it));
        let text =
            value.to_str().ok().filter(|text| is_credential && text.contains(PLACEHOLDER))?;
        Some((name.clone(), text.to_owned()))
    })
}

fn origin(target: &Endpoint) -> Result<Url> {
    let scheme = if target.scheme == Scheme::Https { "https" } else { "http" };
    Url::parse(&format!("{scheme}://{}", target.to)).context("cannot address the request")
}
