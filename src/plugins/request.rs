//! A request to a plugin's own system, and its response. Values are escaped, so that none can
//! change the structure of the URL.

use hyper::body::Bytes;
use hyper::header::HeaderMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use url::Url;

use super::Auth;
use crate::base::error::{Context, Error, Result};
use crate::base::text;

/// All but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// For [`Call::send`](super::Call::send).
#[derive(Debug, Clone)]
#[must_use]
pub struct Request {
    pub(super) method: String,
    /// Replaces the plugin's URL, if set.
    base: Option<Url>,
    segments: Vec<String>,
    query: Vec<(String, String)>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: Bytes,
    pub(super) auth: Option<Auth>,
    pub(super) is_read_only: bool,
}

/// A response of any status, with the token masked.
#[derive(Debug, Clone)]
pub struct Response {
    /// The HTTP status.
    pub status: u16,
    /// The whole body.
    pub body: Vec<u8>,
    pub(super) headers: HeaderMap,
    pub(super) url: Url,
}

impl Request {
    /// A request to a path below the plugin's URL. Each segment is escaped, and stays one segment.
    pub fn new(method: &str, segments: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            method: method.to_uppercase(),
            base: None,
            segments: segments.into_iter().map(Into::into).collect(),
            query: Vec::new(),
            headers: Vec::new(),
            body: Bytes::new(),
            auth: None,
            is_read_only: false,
        }
    }

    /// Starts from another URL of the plugin's own system, such as the link to a next page.
    pub fn below(self, base: Url) -> Self {
        Self { base: Some(base), ..self }
    }

    /// Adds to the query.
    pub fn query(mut self, name: &str, value: impl Into<String>) -> Self {
        self.query.push((name.into(), value.into()));
        self
    }

    /// Sets a header.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the body.
    pub fn body(self, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into().into(), ..self.header("Content-Type", content_type) }
    }

    /// Sets a JSON body.
    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    /// Sends the token in another way than the descriptor's `auth`.
    pub fn auth(self, auth: Auth) -> Self {
        Self { auth: Some(auth), ..self }
    }

    /// Declares that the request changes nothing, whatever its method, as with a search by `POST`.
    pub fn only_reads(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    pub(super) fn url(&self, plugin_url: &Url) -> Result<Url> {
        let mut url = self.base.as_ref().unwrap_or(plugin_url).clone();
        let mut path = url.path().to_owned();
        for (nth, segment) in (1..).zip(&self.segments) {
            // Some servers decode a slash before they resolve the dots beside it.
            let climbs = segment.split(['/', '\\']).any(|part| matches!(part, "." | ".."));
            if climbs || segment.is_empty() && nth < self.segments.len() {
                let shown = text::shortened(&text::one_line(segment), 100);
                return Err(Error::new(format!("`{shown}` cannot be a part of a path")));
            }
            path =
                format!("{}/{}", path.trim_end_matches('/'), utf8_percent_encode(segment, ESCAPED));
        }
        url.set_path(&path);
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        Ok(url)
    }
}

impl Response {
    /// The header's value, if it is present and is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body, as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body, parsed.
    pub fn json(&self) -> Result<Value> {
        let body = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        serde_json::from_slice(body).context("the system's answer is not JSON")
    }

    /// Makes an error of any status but 2xx.
    pub fn success(self) -> Result<Self> {
        let what = || {
            let body = text::shortened(self.text().trim(), 1000);
            Error::new(format!("the system answered {}: {body}", self.status))
        };
        match self.status {
            200..300 => Ok(self),
            401 => Err(what().fix("ask the user to check the token with `boxgate plugin probe`")),
            _ => Err(what()),
        }
    }

    /// The `next` target of its `Link` header.
    pub fn next_page(&self) -> Option<Url> {
        let headers = self.headers.get_all("link").into_iter().flat_map(|value| value.to_str());
        // A target may hold commas, and never a `<`.
        let mut links =
            headers.flat_map(|list| list.split('<')).flat_map(|link| link.split_once('>'));
        let is_next = |parameter: &str| {
            let relations = parameter.trim().strip_prefix("rel=").unwrap_or_default();
            relations.trim_matches('"').split(' ').any(|relation| relation == "next")
        };
        let (target, _) =
            links.find(|(_, parameters)| parameters.split([';', ',']).any(is_next))?;
        self.url.join(target).ok()
    }
}
