//! One request of a plugin. A redirect is an answer like any other.

use std::rc::Rc;

use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response};
use url::{Position, Url};

use super::dialer::{Dialer, Endpoint};
use super::http::{Refusal, whole};
use super::proxy::{Admit, Proxy};
use super::upstream::Upstream;
use crate::base::error::{Context, Error, Result};

/// `gate` judges a host that the user has not named, and each of its addresses.
pub async fn fetch(
    dialer: &Rc<Dialer>,
    url: &Url,
    mut request: Request<Bytes>,
    gate: Option<Rc<dyn Admit>>,
) -> Result<Response<Incoming>> {
    let target = Endpoint::from_url(url).map_err(Error::new)?;
    let path = &url[Position::BeforePath..Position::AfterQuery];
    *request.uri_mut() = path.parse().context("cannot address the request")?;
    let proxy = gate.map(|gate| Proxy::new(gate, dialer.clone()));
    let way = match &proxy {
        None => dialer.find(&target).await?,
        Some(proxy) => proxy.admitted_way(&target).await.map_err(|refusal| match refusal {
            Refusal::Malformed(what) => Error::new(what),
            Refusal::Denied(denial) => Error::new(denial.envelope().to_string()),
            Refusal::Failed(error) => error,
        })?,
    };
    Upstream::default().send(dialer, &target, &way, request.map(whole)).await
}
