//! Git over HTTP. As outside, a request goes without a credential until the server wants one.

use std::io;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use tokio_util::io::StreamReader;
use url::Url;

use super::approval::in_words;
use super::login::{Login, Source};
use super::settings::{Route, origin, web_name};
use super::{GitRemotes, Remote, lfs};
use crate::base::error::{Context, Error};
use crate::base::net::Destination;
use crate::gate::USER;
use crate::network::git::{Push, WebOperation};
use crate::network::http::{self, Body, BodyError, Refusal};
use crate::network::{Answer, Approval, Credential, Endpoint, Server};

const MAX_ERROR_BYTES: usize = 64 << 10;
/// Any other header could change what a request with a credential means.
const KEPT_HEADERS: &str = "
    accept accept-encoding accept-language content-encoding content-length content-type
    git-protocol range user-agent";

/// One request of the box, and the repository that it is for.
pub struct Exchange<'a> {
    pub git: &'a GitRemotes,
    pub server: &'a Server<'a>,
    pub remote: Remote,
    pub url: Url,
    pub head: Parts,
}

/// Git's credentials for one connection, which reaches all its servers by one route.
pub struct Connection {
    pub git: Rc<GitRemotes>,
    pub route: Route,
}

impl Credential for Connection {
    /// Otherwise the authority that is meant for one server could vouch for another.
    fn is_for(&self, to: &Destination) -> bool {
        let settings = self.git.settings();
        settings.route(to) == self.route && !settings.skips_verification(to)
    }

    fn covers(&self, _: &Endpoint, request: &Parts) -> bool {
        match request.headers.get(header::AUTHORIZATION) {
            Some(value) => lfs::ticket_in(value).is_some(),
            None => WebOperation::of(&request.method, &request.uri).is_some(),
        }
    }

    fn send<'a>(
        &'a self,
        server: &'a Server,
        request: Request<Body>,
    ) -> LocalBoxFuture<'a, Answer> {
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let ticket = head.headers.remove(header::AUTHORIZATION);
            if let Some(ticket) = ticket.as_ref().and_then(lfs::ticket_in) {
                return self.git.redeem(ticket, server, head, body).await.or_else(lfs::refused);
            }
            let (operation, exchange) = Exchange::new(&self.git, server, head)?;
            let answer = match operation {
                WebOperation::ListRefs { for_push } => exchange.list_refs(for_push).await,
                WebOperation::Fetch => exchange.fetch(body).await,
                WebOperation::Push => exchange.push(body).await,
                _ => return exchange.lfs(operation, body, None).await.or_else(lfs::refused),
            };
            answer.or_else(refused)
        })
    }
}

impl<'a> Exchange<'a> {
    pub fn new(
        git: &'a GitRemotes,
        server: &'a Server<'a>,
        head: Parts,
    ) -> Result<(WebOperation, Self), Refusal> {
        let not_gits = || Refusal::Malformed("this is no request of git's".into());
        let (operation, path) = WebOperation::of(&head.method, &head.uri).ok_or_else(not_gits)?;
        let url = format!("{}{path}", origin(&server.target));
        let url = Url::parse(&url).context("cannot read the repository's URL")?;
        let name = web_name(&url).ok_or_else(not_gits)?;
        let remote = Remote { name, at: server.target.to.clone() };
        Ok((operation, Self { git, server, remote, url, head }))
    }

    async fn list_refs(&self, for_push: bool) -> Answer {
        let (response, login) = self.negotiate(Bytes::new(), for_push, false).await?;
        let (mut logins, key) =
            (self.git.logins.borrow_mut(), (self.remote.name.clone(), for_push));
        match login {
            Some(login) => _ = logins.insert(key, login),
            None if response.status().is_success() => _ = logins.remove(&key),
            None => {}
        }
        Ok(response)
    }

    fn earlier_login(&self, for_push: bool) -> Option<Rc<Login>> {
        self.git.logins.borrow().get(&(self.remote.name.clone(), for_push)).cloned()
    }

    async fn fetch(&self, body: Body) -> Answer {
        let login = self.earlier_login(false);
        let is_approved = login.is_some() || self.git.stands_for_host(&self.remote, false);
        if is_approved {
            self.git.pass_read(&self.remote, false).await?;
        }
        self.send(body, login.as_deref(), is_approved).await
    }

    async fn push(mut self, body: Body) -> Answer {
        if self.head.headers.contains_key(header::CONTENT_ENCODING) {
            return Err(Refusal::Malformed("a push must not be compressed".into()));
        }
        let mut body = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
        let read = Push::read(&mut body).await;
        let (mut push, count) = read.map_err(|what| self.unreadable(what))?;
        // Before a large push, git sends an empty one to see whether it has to sign in.
        if push.updates.is_empty() {
            return Ok(report(Vec::new()));
        }
        if let Err(denial) = self.git.pass_push(&self.remote, &mut push).await {
            // Git reads no answer before it has sent the whole pack.
            _ = tokio::io::copy(&mut body, &mut tokio::io::sink()).await;
            return Ok(report(push.refusal(&in_words(denial.into()).1)));
        }

        let commands = Bytes::from(push.encode());
        let headers = &mut self.head.headers;
        let length = headers.remove(header::CONTENT_LENGTH);
        let length = length.and_then(|it| it.to_str().ok()?.parse::<usize>().ok());
        // The commands are those of version 0, whichever version the box has asked for.
        headers.remove("git-protocol");
        let body = if push.has_pack() {
            if let Some(length) = length.and_then(|it| (it + commands.len()).checked_sub(count)) {
                headers.insert(header::CONTENT_LENGTH, length.into());
            }
            let (rest, unread) = body.into_inner_with_chunk();
            let parts = stream::iter([commands].into_iter().chain(unread).map(Ok)).chain(rest);
            StreamBody::new(parts.map_ok(Frame::data).map_err(BodyError::from)).boxed_unsync()
        } else {
            http::whole(commands)
        };
        let login = match self.earlier_login(true) {
            Some(login) => Some(login),
            // Some servers list their refs to anyone, and a pack cannot be sent a second time.
            None => self.first_login().await,
        };
        self.send(body, login.as_deref(), true).await
    }

    fn unreadable(&self, what: String) -> Refusal {
        self.git.note_failure(&self.remote, &Error::new(&what).fix("make this push on the host"));
        Refusal::Malformed(what)
    }

    async fn first_login(&self) -> Option<Rc<Login>> {
        self.login(self.git.settings().sources(&self.url).first()?).await
    }

    async fn login(&self, source: &Source) -> Option<Rc<Login>> {
        let _slot = self.git.program_slots.acquire().await;
        let login = self.git.settings().login(&self.url, source).await;
        login.inspect_err(|error| self.git.note_failure(&self.remote, error)).ok()?.map(Rc::new)
    }

    /// Sends the request bare, and then with each of the user's credentials until the server takes
    /// one. Returns that one too.
    pub async fn negotiate(
        &self,
        body: Bytes,
        for_push: bool,
        mut is_approved: bool,
    ) -> Result<(Response<Body>, Option<Rc<Login>>), Refusal> {
        let Self { git, remote, url, .. } = self;
        if !is_approved && git.stands_for_host(remote, for_push) {
            git.pass_read(remote, for_push).await?;
            is_approved = true;
        }
        let response = self.send(http::whole(body.clone()), None, is_approved).await?;
        if response.status().is_success() {
            return Ok((response, None));
        }
        // A server that expects a header of its own has no way to ask for it.
        let sources = git.settings().sources(url);
        let has_headers = matches!(sources.first(), Some(Source::ExtraHeaders));
        if response.status() != StatusCode::UNAUTHORIZED && !has_headers {
            return Ok((response, None));
        }
        // With this answer, git tries a credential that the box has of its own.
        let challenge = in_memory(response).await;
        if !is_approved && !sources.is_empty() {
            match git.pass_read(remote, for_push).await {
                Err(denial) if denial.rule == USER => return Err(denial.into()),
                Err(_) => return Ok((challenge, None)),
                Ok(()) => {}
            }
        }
        let mut what = "the server wants a login, and your git has none stored for it";
        for source in &sources {
            let Some(login) = self.login(source).await else { continue };
            let response = self.send(http::whole(body.clone()), Some(&login), true).await?;
            if response.status().is_success() {
                git.settings().approve(url, &login).await;
            }
            if response.status() != StatusCode::UNAUTHORIZED {
                return Ok((response, Some(login)));
            }
            what = "the server refused the login that your git has stored for it";
        }
        let fix =
            "sign in once with git on the host, with a credential helper that stores the login";
        git.note_failure(remote, &Error::new(what).fix(fix));
        Ok((challenge, None))
    }

    /// Pass a login only if the gate has approved.
    pub async fn send(&self, body: Body, login: Option<&Login>, is_approved: bool) -> Answer {
        let approval = match is_approved {
            true => Approval::Given(self.git.reach(&self.remote)),
            false => Approval::AsConnection,
        };
        let request = Request::from_parts(self.head.clone(), body);
        let sent = match login {
            Some(login) => send_with(self.server, request, login, approval).await,
            None => self.server.send(request, approval, &Default::default()).await,
        };
        if let Err(Refusal::Failed(error)) = &sent {
            self.git.note_failure(&self.remote, error);
        }
        sent
    }
}

/// A redirect goes back to the box, so the request that follows it is judged by itself.
pub async fn send_with(
    server: &Server<'_>,
    mut request: Request<Body>,
    login: &Login,
    approval: Approval,
) -> Answer {
    let headers = request.headers_mut();
    http::remove_headers(headers, |name| !KEPT_HEADERS.split_whitespace().any(|it| it == name));
    headers.extend(login.headers.clone());
    server.send(request, approval, &login.secrets).await
}

/// The connection to the server takes no further request until a response has been read.
async fn in_memory(response: Response<Body>) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    head.headers.remove(header::CONTENT_LENGTH);
    let body = http::read_body(body, MAX_ERROR_BYTES).await.unwrap_or_default();
    Response::from_parts(head, http::whole(body))
}

fn report(lines: Vec<u8>) -> Response<Body> {
    response(StatusCode::OK, "application/x-git-receive-pack-result", lines)
}

/// Git prints the body of an error only if it is plain text.
fn refused(refusal: Refusal) -> Answer {
    let (status, words) = in_words(refusal);
    Ok(response(status, "text/plain; charset=utf-8", words + "\n"))
}

pub fn response(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(http::whole(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
