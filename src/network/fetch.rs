//! Single requests that start on the host: a plugin's, and boxgate's own. Redirects are not followed.

use std::rc::Rc;
use std::time::Duration;

use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, USER_AGENT};
use hyper::{Request, Response};
use serde_json::Value;
use url::Url;

use super::dialer::{Dialer, Endpoint};
use super::http::{Refusal, path_and_query, read_body, whole};
use super::proxy::{Admit, Proxy};
use super::upstream::Upstream;
use crate::base::error::{Context, Error, Result};

const POST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_POST_ANSWER: usize = 1024 * 1024;

/// Sends a plugin's request. Pass a `gate` unless the user has named the host: it then judges the
/// host and each of its addresses.
pub async fn fetch(
    dialer: &Rc<Dialer>,
    url: &Url,
    mut request: Request<Bytes>,
    gate: Option<Rc<dyn Admit>>,
) -> Result<Response<Incoming>> {
    let target = Endpoint::from_url(url).map_err(Error::new)?;
    *request.uri_mut() = path_and_query(url).parse().context("cannot address the request")?;
    let hop = match gate.map(|gate| Proxy::new(gate, dialer.clone(), None)) {
        None => dialer.next_hop(&target).await?,
        Some(proxy) => proxy.admit_and_resolve(&target).await.map_err(|refusal| match refusal {
            Refusal::Malformed(what) => Error::new(what),
            Refusal::Denied(denial) => Error::new(denial.envelope().to_string()),
            Refusal::Failed(error) => error,
        })?,
    };
    Upstream::default().send(dialer, &target, &hop, request.map(whole)).await
}

/// Posts JSON of boxgate's own, which no gate judges. Returns the answer's status and body.
pub async fn post(dialer: &Dialer, url: &Url, body: &Value) -> Result<(u16, Vec<u8>)> {
    let target = Endpoint::from_url(url).map_err(Error::usage)?;
    let to = &target.to;
    let request = Request::post(path_and_query(url))
        .header(CONTENT_TYPE, "application/json")
        .header(USER_AGENT, concat!("boxgate/", env!("CARGO_PKG_VERSION")))
        .body(whole(body.to_string()))
        .with_context(|| format!("cannot make a request to {to}"))?;
    let exchange = async {
        let upstream = Upstream::default();
        let (head, body) = upstream.resolve_and_send(dialer, &target, request).await?.into_parts();
        let unread = |cause| Error::new(format!("cannot read the answer of {to}: {cause}"));
        Ok((head.status.as_u16(), read_body(body, MAX_POST_ANSWER).await.map_err(unread)?.into()))
    };
    let late = |_| Error::new(format!("no answer from {to} in {} s", POST_TIMEOUT.as_secs()));
    tokio::time::timeout(POST_TIMEOUT, exchange).await.map_err(late)?
}
