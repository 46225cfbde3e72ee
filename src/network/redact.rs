//! Redacts a credential from responses, in case the upstream server repeats it.

use http_body_util::Either;
use hyper::Response;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};

use super::http::{Body, read_body, remove_headers, whole};

const MAX_ERROR_BODY: usize = 1024 * 1024;
/// A shorter string would turn up by chance.
const MIN_SECRET: usize = 6;
const WITHHELD: &str =
    "boxgate withheld the body of this error: it could not be checked for the key\n";

/// The spellings in which a credential might come back.
#[derive(Clone, Default)]
pub struct Redactor(Vec<Vec<u8>>);

impl Redactor {
    pub(super) fn of_headers<'a>(values: impl IntoIterator<Item = &'a HeaderValue>) -> Self {
        Self::of_tokens(values.into_iter().map(token_in))
    }

    pub fn of_tokens(tokens: impl Iterator<Item: AsRef<[u8]>>) -> Self {
        let mut secrets = Self::default();
        for token in tokens {
            secrets.add_token(token.as_ref());
        }
        secrets
    }

    pub fn add(&mut self, value: &HeaderValue) {
        self.add_token(token_in(value));
    }

    fn add_token(&mut self, token: &[u8]) {
        let in_url: String = url::form_urlencoded::byte_serialize(token).collect();
        let in_json = String::from_utf8_lossy(token).replace('/', r"\/");
        for spelling in [token.to_vec(), in_url.into_bytes(), in_json.into_bytes()] {
            if spelling.len() >= MIN_SECRET && !self.0.contains(&spelling) {
                self.0.push(spelling);
            }
        }
    }

    pub fn longest(&self) -> usize {
        self.0.iter().map(Vec::len).max().unwrap_or(0)
    }

    pub fn redact_headers(&self, headers: &mut header::HeaderMap) {
        // A session cookie would be a credential too.
        headers.remove(header::SET_COOKIE);
        for value in headers.values_mut() {
            *value = HeaderValue::from_bytes(&self.masked(value.as_bytes()))
                .unwrap_or(HeaderValue::from_static(""));
        }
    }

    /// Redacts headers and error bodies. A successful body streams untouched: it is the user's
    /// code, or a package with a checksum.
    pub(super) async fn redact(&self, response: Response<Incoming>) -> Response<Body> {
        let (mut head, body) = response.into_parts();
        // The extensions hold the upstream's reason phrase, which could repeat the credential.
        head.extensions.clear();
        self.redact_headers(&mut head.headers);
        if head.status.is_success() {
            return Response::from_parts(head, Either::Left(body));
        }
        let is_plain =
            head.headers.get_all(header::CONTENT_ENCODING).iter().all(|name| name == "identity");
        let body = match read_body(body, MAX_ERROR_BODY).await {
            Ok(bytes) if is_plain || bytes.is_empty() => whole(self.masked(&bytes)),
            _ => {
                remove_headers(&mut head.headers, |name| name.starts_with("content-"));
                whole(WITHHELD)
            }
        };
        Response::from_parts(head, body)
    }

    /// Replaces each secret with as many asterisks, so that Content-Length stays true.
    pub fn masked(&self, text: &[u8]) -> Vec<u8> {
        let mut masked = text.to_vec();
        for secret in &self.0 {
            for start in memchr::memmem::find_iter(text, secret) {
                masked[start..start + secret.len()].fill(b'*');
            }
        }
        masked
    }

    pub fn masked_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.masked(text.as_bytes())).into_owned()
    }
}

/// The token without a scheme such as "Bearer".
fn token_in(value: &HeaderValue) -> &[u8] {
    let token = value.as_bytes().trim_ascii().splitn(2, |&byte| byte == b' ').last();
    token.unwrap_or_default().trim_ascii()
}
