//! Sends a registry's downloads with its credential.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use hyper::http::request::Parts;
use hyper::{Request, StatusCode, Uri};
use url::Url;

use super::{Registries, Registry, downloads};
use crate::base::denial::Denial;
use crate::base::error::Context;
use crate::base::net::Destination;
use crate::network::http::{self, Body, Refusal};
use crate::network::{Answer, Approval, Credential, Endpoint, Redactor, Server};

/// Another header could turn a read into something else.
const KEPT_HEADERS: &str = "
    accept accept-encoding cache-control cargo-protocol content-encoding content-length content-type
    if-modified-since if-none-match if-range pragma range user-agent";
const MAX_CARGO_CONFIG: usize = 64 << 10;

/// The gate, as the registries see it.
pub trait AskAboutRegistry {
    /// Whether a project's file may make boxgate read the requests to this server.
    fn may_read(&self, to: &Destination) -> bool;

    /// Decides on a credential's use for a download. May wait while the user is asked.
    fn admit_download<'a>(
        &'a self,
        registry: &'a Registry,
    ) -> LocalBoxFuture<'a, Result<Approval, Denial>>;

    /// Records that the registry wants a password which boxgate cannot decrypt.
    fn refuse_encrypted(&self, registry: &Registry) -> Denial;
}

pub struct RegistryCredential {
    registries: RefCell<Registries>,
    gate: Rc<dyn AskAboutRegistry>,
    /// For each of cargo's registries, the `dl` of its settings if that is on the same server.
    crate_paths: RefCell<HashMap<Url, Option<String>>>,
}

impl Credential for RegistryCredential {
    fn is_for(&self, to: &Destination) -> bool {
        let mut registries = self.registries.borrow_mut();
        registries.refresh();
        let has_it = |all: &[Registry]| all.iter().any(|it| it.target.to.is_same(to));
        has_it(&registries.own) || has_it(&registries.asked) && self.gate.may_read(to)
    }

    fn covers(&self, target: &Endpoint, request: &Parts) -> bool {
        self.registries.borrow().find(target, request).is_some()
    }

    fn send<'a>(
        &'a self,
        server: &'a Server,
        request: Request<Body>,
    ) -> LocalBoxFuture<'a, Answer> {
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let registry = self.registries.borrow().find(&server.target, &head).cloned();
            // With `env.pass`, the box has the credential itself.
            let is_there = |(name, value): &(_, _)| head.headers.get(name) == Some(value);
            let registry = registry.filter(|it| !it.login.header.as_ref().is_some_and(is_there));
            let Some(registry) = registry else {
                return server.forward(Request::from_parts(head, body)).await;
            };
            let approval = match (&registry.login.header, &registry.named_by) {
                (None, _) => Err(None),
                (_, None) => Ok(Approval::AsConnection),
                _ => self.gate.admit_download(&registry).await.map_err(Some),
            };
            let as_sent = head.headers.clone();
            http::remove_hop_by_hop(&mut head.headers);
            let is_kept = |name: &str| KEPT_HEADERS.split_whitespace().any(|kept| kept == name);
            http::remove_headers(&mut head.headers, |name| !is_kept(name));
            let approval = match approval {
                Ok(approval) => approval,
                // What the registry serves to anyone needs no credential.
                Err(denial) => {
                    let response = server.forward(Request::from_parts(head, body)).await?;
                    if ![StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN]
                        .contains(&response.status())
                    {
                        return Ok(response);
                    }
                    return Err(denial
                        .unwrap_or_else(|| self.gate.refuse_encrypted(&registry))
                        .into());
                }
            };

            let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
            if registry.kind.is_download(registry.url.path(), &head.method, path) {
                head.uri = uri_of(&downloads::with_harmless_query(path, query))?;
            } else {
                let template = self.crate_path(server, &registry, approval).await?;
                let asked = head.uri.path_and_query().map_or("", |it| it.as_str());
                if !template.is_some_and(|template| downloads::is_crate(&template, asked)) {
                    head.headers = as_sent;
                    return server.forward(Request::from_parts(head, body)).await;
                }
            }
            send_signed_in(server, &registry, approval, Request::from_parts(head, body)).await
        })
    }
}

impl RegistryCredential {
    pub fn new(registries: Registries, gate: Rc<dyn AskAboutRegistry>) -> Self {
        Self { registries: registries.into(), gate, crate_paths: RefCell::default() }
    }

    /// boxgate asks the registry itself, because cargo may have the answer in its cache.
    async fn crate_path(
        &self,
        server: &Server<'_>,
        registry: &Registry,
        approval: Approval,
    ) -> Result<Option<String>, Refusal> {
        if let Some(known) = self.crate_paths.borrow().get(&registry.url) {
            return Ok(known.clone());
        }
        let mut request = Request::new(http::whole(""));
        *request.uri_mut() = uri_of(&format!("{}config.json", registry.url.path()))?;
        let response = send_signed_in(server, registry, approval, request).await?;
        let body =
            http::read_body(response.into_body(), MAX_CARGO_CONFIG).await.unwrap_or_default();
        let config: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        // After an error, the next download asks again.
        let Some(template) = config["dl"].as_str() else { return Ok(None) };
        let is_same = |it: Endpoint| {
            it.scheme == registry.target.scheme && it.to.is_same(&registry.target.to)
        };
        let there = Url::parse(template).ok().and_then(|url| Endpoint::from_url(&url).ok());
        // The parsed URL would have the braces of its markers escaped.
        let path = template.splitn(4, '/').nth(3).map(|path| format!("/{path}"));
        let path = path.filter(|_| there.is_some_and(is_same));
        self.crate_paths.borrow_mut().insert(registry.url.clone(), path.clone());
        Ok(path)
    }
}

async fn send_signed_in(
    server: &Server<'_>,
    Registry { login, .. }: &Registry,
    approval: Approval,
    mut request: Request<Body>,
) -> Answer {
    let mut secrets = Redactor::of_tokens(login.password.iter());
    if let Some((name, value)) = &login.header {
        secrets.add(value);
        request.headers_mut().insert(name, value.clone());
    }
    server.send(request, approval, &secrets).await
}

fn uri_of(path_and_query: &str) -> Result<Uri, Refusal> {
    Ok(path_and_query.parse().context("cannot address the request")?)
}
