//! Requests that boxgate makes for itself.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper::header::{CONTENT_TYPE, USER_AGENT};
use url::{Position, Url};

use super::dialer::{Dialer, Endpoint};
use super::http::whole;
use super::upstream::Upstream;
use crate::base::error::{Context, Error, Result};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 1024 * 1024;

/// The answer's status and body. A redirect is an answer like any other.
pub async fn post(
    dialer: &Dialer,
    url: &Url,
    content_type: &str,
    body: Vec<u8>,
) -> Result<(u16, Vec<u8>)> {
    let target = Endpoint::from_url(url).map_err(Error::usage)?;
    let request = Request::post(&url[Position::BeforePath..Position::AfterQuery])
        .header(CONTENT_TYPE, content_type)
        .header(USER_AGENT, concat!("boxgate/", env!("CARGO_PKG_VERSION")))
        .body(whole(body))
        .with_context(|| format!("cannot make a request to {}", target.to))?;
    let exchange = async {
        let upstream = Upstream::default();
        let response =
            upstream.send(dialer, &target, &dialer.find(&target).await?, request).await?;
        let status = response.status().as_u16();
        match Limited::new(response.into_body(), MAX_ANSWER).collect().await {
            Ok(body) => Ok((status, body.to_bytes().into())),
            Err(cause) => {
                Err(Error::new(format!("cannot read the answer of {}: {cause}", target.to)))
            }
        }
    };
    let late = |_| Error::new(format!("no answer from {} in {} s", target.to, TIMEOUT.as_secs()));
    tokio::time::timeout(TIMEOUT, exchange).await.map_err(late)?
}
