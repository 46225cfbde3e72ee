//! Git LFS. Its servers answer with headers for the client to send next, and those hold a token or
//! the user's own password. The host keeps them, and the box gets a ticket in their place.

use std::collections::BTreeMap;
use std::rc::Rc;

use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response};
use serde_json::{Map, Value, json};
use url::Url;

use super::approval::in_words;
use super::login::Login;
use super::web::{Exchange, response, send_with};
use super::{GitRemotes, Remote};
use crate::base::error::{Error, Result};
use crate::base::net::{Destination, Reach};
use crate::network::git::WebOperation;
use crate::network::http::{self, Body, Refusal};
use crate::network::{Answer, Approval, Endpoint, Server};

/// Git LFS asks about 100 objects at a time.
const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_ANSWER_BYTES: usize = 16 << 20;
/// A new ticket displaces the oldest.
const MAX_TICKETS: usize = 10_000;
const TICKET: &str = "Boxgate-Ticket ";

#[derive(Default)]
pub struct Tickets(BTreeMap<u64, Rc<Ticket>>);

struct Ticket {
    remote: Remote,
    href: Url,
    server: Endpoint,
    login: Login,
    /// The one request to `href` that this allows. `None` for the LFS API below `href`.
    method: Option<Method>,
}

impl Tickets {
    pub fn lead_to(&self, to: &Destination) -> bool {
        self.0.values().any(|ticket| ticket.server.to.is_same(to))
    }

    /// Replaces the headers in an action of the server's by a ticket.
    pub fn issue(
        &mut self,
        remote: &Remote,
        action: &mut Value,
        method: Option<Method>,
    ) -> Result<()> {
        let unusable = || Error::new("the LFS server's answer has no usable address");
        let href =
            action["href"].as_str().and_then(|it| Url::parse(it).ok()).ok_or_else(unusable)?;
        let server = Endpoint::from_url(&href).map_err(|_| unusable())?;
        let headers = action["header"].as_object().into_iter().flatten();
        let login =
            Login::of_headers(headers.filter_map(|(name, it)| Some((&**name, it.as_str()?))));
        let mut shown = href.clone();
        _ = (shown.set_username(""), shown.set_password(None));

        let number = self.0.last_key_value().map_or(1, |(last, _)| last + 1);
        self.0.insert(
            number,
            Rc::new(Ticket { remote: remote.clone(), href, server, login, method }),
        );
        if self.0.len() > MAX_TICKETS {
            self.0.pop_first();
        }
        let mut replaced = json!({ "href": shown.as_str(), "header": { "Authorization": format!("{TICKET}{number}") } });
        for name in ["expires_in", "expires_at"] {
            if let Some(value) = action.get(name) {
                replaced[name] = value.clone();
            }
        }
        *action = replaced;
        Ok(())
    }
}

pub fn ticket_in(authorization: &HeaderValue) -> Option<u64> {
    authorization.to_str().ok()?.strip_prefix(TICKET)?.parse().ok()
}

pub fn refused(refusal: Refusal) -> Answer {
    let (status, message) = in_words(refusal);
    Ok(response(status, "application/vnd.git-lfs+json", json!({ "message": message }).to_string()))
}

/// Writes a request for a batch anew. Go's servers would also take `Operation` for `operation`, and
/// a server builds the addresses that get a credential from the objects' names. Without `transfers`,
/// it offers the basic ones.
fn plain_batch(request: &Value) -> Option<Value> {
    let plain = |object: &Value| {
        let name =
            object["oid"].as_str().filter(|it| it.bytes().all(|it| it.is_ascii_hexdigit()))?;
        Some(json!({ "oid": name, "size": object["size"].as_u64()? }))
    };
    let objects: Vec<_> =
        request["objects"].as_array()?.iter().map(plain).collect::<Option<_>>()?;
    let operation =
        request["operation"].as_str().filter(|it| ["download", "upload"].contains(it))?;
    let mut batch = json!({ "operation": operation, "objects": objects });
    if let Some(name) = request["ref"]["name"].as_str() {
        batch["ref"] = json!({ "name": name });
    }
    Some(batch)
}

impl GitRemotes {
    /// A request that the ticket is not for, such as one after a redirect, goes without a credential.
    pub(super) async fn redeem(
        &self,
        number: u64,
        server: &Server<'_>,
        head: Parts,
        body: Body,
    ) -> Answer {
        let ticket = self.tickets.borrow().0.get(&number).cloned();
        let Some(ticket) = ticket.filter(|it| it.is_for(&server.target, &head)) else {
            return server.forward(Request::from_parts(head, body)).await;
        };
        // The answer about the remote holds for the server that the remote has named.
        let remote = Remote { name: ticket.remote.name.clone(), at: server.target.to.clone() };
        let Some(method) = &ticket.method else {
            let (operation, exchange) = Exchange::new(self, server, head)?;
            return Exchange { remote, ..exchange }.lfs(operation, body, Some(&ticket.login)).await;
        };
        self.check_storage(&remote, method != Method::GET).await?;
        let reach = match remote.at.host == ticket.remote.at.host {
            true => self.reach(&remote),
            false if self.gate.context.names(&remote.at) => Reach::Named,
            false => Reach::PublicOnly,
        };
        send_with(server, Request::from_parts(head, body), &ticket.login, Approval::Given(reach))
            .await
    }
}

impl Ticket {
    fn is_for(&self, target: &Endpoint, request: &Parts) -> bool {
        let (uri, base) = (&request.uri, self.href.path().trim_end_matches('/'));
        let is_its_request = match &self.method {
            Some(method) => {
                (method, self.href.path(), self.href.query())
                    == (&request.method, uri.path(), uri.query())
            }
            None => {
                WebOperation::of(&request.method, uri).is_some_and(|(operation, repository)| {
                    use WebOperation::{ChangeLock, LfsBatch, ListLocks};
                    matches!(operation, LfsBatch | ListLocks | ChangeLock)
                        && repository == base.strip_suffix("/info/lfs").unwrap_or(base)
                })
            }
        };
        is_its_request && self.server.scheme == target.scheme && self.server.to.is_same(&target.to)
    }
}

impl Exchange<'_> {
    /// Serves a request to the LFS API. `over_ssh` is the login that the remote's ssh server gave.
    pub async fn lfs(
        mut self,
        operation: WebOperation,
        body: Body,
        over_ssh: Option<&Login>,
    ) -> Answer {
        let too_large =
            |_| Refusal::Malformed("the LFS request is cut short, or over 1 MiB".into());
        let mut body = http::read_body(body, MAX_REQUEST_BYTES).await.map_err(too_large)?;
        for name in [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::ACCEPT_ENCODING] {
            self.head.headers.remove(name);
        }
        let Self { git, remote, .. } = &self;
        let request = serde_json::from_slice::<Value>(&body).ok();
        let malformed = || Refusal::Malformed("the LFS request is malformed".into());
        let writes = match operation {
            WebOperation::LfsBatch => {
                let batch = request.as_ref().and_then(plain_batch).ok_or_else(malformed)?;
                body = batch.to_string().into();
                let is_upload = batch["operation"] == "upload";
                if is_upload {
                    git.pass_upload(remote).await?;
                }
                is_upload
            }
            WebOperation::ChangeLock => {
                let request = request.ok_or_else(malformed)?.to_string();
                let call = self.head.uri.path().rsplit("/info/lfs/").next().unwrap_or_default();
                git.pass_lock(remote, &format!("{call} {request}")).await?;
                body = request.into();
                true
            }
            _ => false,
        };

        let (response, login) = match over_ssh {
            Some(login) => {
                if !writes {
                    git.pass_read(remote, false).await?;
                }
                (self.send(http::whole(body), Some(login), true).await?, None)
            }
            None => self.negotiate(body, writes, writes).await?,
        };
        let login = over_ssh.or(login.as_deref());
        let is_approved = writes || login.is_some() || git.stands_for_host(remote, false);
        match operation == WebOperation::LfsBatch && is_approved && response.status().is_success() {
            true => self.with_tickets(response, login).await,
            false => Ok(response),
        }
    }

    async fn with_tickets(&self, response: Response<Body>, login: Option<&Login>) -> Answer {
        let (mut head, body) = response.into_parts();
        let body = http::read_body(body, MAX_ANSWER_BYTES).await.unwrap_or_default();
        let mut answer: Map<_, _> = serde_json::from_slice(&body)
            .map_err(|_| Error::new("the LFS server's answer is not JSON, or over 16 MiB"))?;
        let objects = answer.get_mut("objects").and_then(Value::as_array_mut).into_iter().flatten();
        for object in objects.filter_map(Value::as_object_mut) {
            // Older servers have the actions under this name.
            if let Some(links) = object.remove("_links") {
                object.entry("actions").or_insert(links);
            }
            let is_signed = object.get("authenticated") == Some(&Value::Bool(true));
            let actions = object.get_mut("actions").and_then(Value::as_object_mut);
            for (name, action) in actions.into_iter().flatten() {
                let method = match name.as_str() {
                    "upload" => Method::PUT,
                    "verify" => Method::POST,
                    _ => Method::GET,
                };
                if let Some(login) = login.filter(|_| !is_signed) {
                    self.add_login(action, login);
                }
                self.git.tickets.borrow_mut().issue(&self.remote, action, Some(method))?;
            }
        }
        head.headers.remove(header::CONTENT_LENGTH);
        let mut text = Value::from(answer).to_string();
        if let Some(login) = login {
            text = login.secrets.masked_text(&text);
        }
        Ok(Response::from_parts(head, http::whole(text)))
    }

    /// A server that gives no token for an address of its own expects the same login there.
    fn add_login(&self, action: &mut Value, login: &Login) {
        let href = action["href"].as_str().and_then(|href| Url::parse(href).ok());
        if !href.is_some_and(|it| it.origin() == self.url.origin() && it.query().is_none()) {
            return;
        }
        let mut headers = action["header"].as_object().cloned().unwrap_or_default();
        for (name, value) in &login.headers {
            if !headers.keys().any(|given| given.eq_ignore_ascii_case(name.as_str())) {
                headers.insert(name.to_string(), value.to_str().unwrap_or_default().into());
            }
        }
        action["header"] = headers.into();
    }
}
