//! Redacts a credential from responses, in case the upstream server repeats it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body_util::BodyExt;
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use memchr::memmem;

use super::http::{Body, BodyError, read_body, remove_headers, streamed, whole};
use super::placeholders::in_query;

const MAX_ERROR_BODY: usize = 1024 * 1024;
/// A shorter string would turn up by chance.
const MIN_SECRET: usize = 6;
const MIN_HALF: usize = 16;
/// A chunk that ends in this many of a secret's first bytes waits for the next. Waiting on fewer
/// would stall conversations in which a message happens to end in the same letter.
const MIN_HELD: usize = 4;
const WITHHELD: &str = "boxgate withheld this body: it could not be checked for the key\n";

/// The spellings in which a credential might come back.
#[derive(Clone, Default)]
pub struct Redactor {
    spellings: Vec<Vec<u8>>,
    /// Secrets and their placeholders. In a header, which may be a link that the box will follow,
    /// the placeholder takes the secret's place.
    placeholders: Vec<(String, String)>,
    searches_success: bool,
}

impl Redactor {
    pub fn of_headers<'a>(values: impl IntoIterator<Item = &'a HeaderValue>) -> Self {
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

    /// Adds a secret that the box may put anywhere in a request. Any part of an answer could then
    /// repeat it, so from now on successful bodies are searched too.
    pub fn add_swapped(&mut self, secret: &str, placeholder: &str) {
        self.searches_success = true;
        self.add_token(secret.as_bytes());
        self.add_token(in_query(secret).as_bytes());
        // It may be a user and a password, of which an answer repeats one.
        let halves = secret.split(':').filter(|half| half.len() >= MIN_HALF);
        halves.for_each(|half| self.add_token(half.as_bytes()));
        if secret.len() >= MIN_SECRET {
            let spellings = [secret.into(), in_query(secret)];
            self.placeholders.extend(spellings.map(|it| (it, placeholder.into())));
        }
    }

    fn add_token(&mut self, token: &[u8]) {
        let in_url: String = url::form_urlencoded::byte_serialize(token).collect();
        let in_json = serde_json::Value::from(String::from_utf8_lossy(token)).to_string();
        let in_json = &in_json[1..in_json.len() - 1];
        let with_slashes = in_json.replace('/', r"\/");
        for spelling in [token, in_url.as_bytes(), in_json.as_bytes(), with_slashes.as_bytes()] {
            if spelling.len() >= MIN_SECRET && !self.spellings.iter().any(|it| it == spelling) {
                self.spellings.push(spelling.to_vec());
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    pub fn longest(&self) -> usize {
        self.spellings.iter().map(Vec::len).max().unwrap_or(0)
    }

    pub(super) fn ask_for_plain_body(&self, request: &mut HeaderMap) {
        if self.searches_success {
            request.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            request.remove("grpc-accept-encoding");
        }
    }

    pub fn redact_headers(&self, headers: &mut HeaderMap) {
        // A session cookie would be a credential too.
        headers.remove(header::SET_COOKIE);
        for value in headers.values_mut() {
            let swapped = value.to_str().ok().map(|text| {
                let pairs = self.placeholders.iter();
                pairs.fold(text.to_owned(), |text, (secret, shown)| text.replace(secret, shown))
            });
            let masked = self.masked(swapped.as_ref().map_or(value.as_bytes(), String::as_bytes));
            *value = HeaderValue::from_bytes(&masked).unwrap_or(HeaderValue::from_static(""));
        }
    }

    /// Redacts headers and error bodies. Unless a secret was swapped, a successful body streams
    /// untouched: it is the user's code, or a package with a checksum.
    pub(super) async fn redact(&self, response: Response<Incoming>) -> Response<Body> {
        if self.is_empty() {
            return response.map(streamed);
        }
        let (mut head, body) = response.into_parts();
        // The extensions hold the upstream's reason phrase, which could repeat the credential.
        head.extensions.clear();
        self.redact_headers(&mut head.headers);
        let is_plain =
            head.headers.get_all(header::CONTENT_ENCODING).iter().all(|name| name == "identity");
        let body = match head.status.is_success() {
            true if !self.searches_success => Some(streamed(body)),
            _ if hyper::body::Body::is_end_stream(&body) => Some(streamed(body)),
            _ if !is_plain => None,
            _ if self.searches_success => {
                let stream = StreamRedactor::new(self.clone());
                Some(RedactedBody { body, stream, last: None }.boxed_unsync())
            }
            _ => read_body(body, MAX_ERROR_BODY).await.ok().map(|it| whole(self.masked(&it))),
        };
        if body.is_none() {
            remove_headers(&mut head.headers, |name| name.starts_with("content-"));
            if head.status.is_success() {
                head.status = StatusCode::BAD_GATEWAY;
            }
        }
        Response::from_parts(head, body.unwrap_or_else(|| whole(WITHHELD)))
    }

    /// Replaces each secret with as many asterisks, so that Content-Length stays true.
    pub fn masked(&self, text: &[u8]) -> Vec<u8> {
        let mut masked = text.to_vec();
        for secret in &self.spellings {
            for start in memmem::find_iter(text, secret) {
                masked[start..start + secret.len()].fill(b'*');
            }
        }
        masked
    }

    pub fn masked_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.masked(text.as_bytes())).into_owned()
    }

    /// How many of the last bytes of `text` could be the start of a secret.
    fn unfinished(&self, text: &[u8]) -> usize {
        let of_secret = |secret: &Vec<u8>| {
            let end = &text[text.len().saturating_sub(secret.len() - 1)..];
            let mut starts = memchr::memchr_iter(secret[0], end);
            starts.find(|&at| secret.starts_with(&end[at..])).map(|at| end.len() - at)
        };
        self.spellings.iter().filter_map(of_secret).max().unwrap_or(0)
    }
}

/// Masks a stream, in which a secret may lie across chunks.
pub struct StreamRedactor {
    secrets: Redactor,
    /// The last bytes seen, as far as they could be the start of a secret.
    tail: Vec<u8>,
    /// The end of `tail` that has not been passed on, as masked so far.
    held: Vec<u8>,
}

impl StreamRedactor {
    pub fn new(secrets: Redactor) -> Self {
        Self { secrets, tail: Vec::new(), held: Vec::new() }
    }

    /// Returns what can be passed on now.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let has = |secret: &Vec<u8>| memmem::find(&chunk, secret).is_some();
        if self.tail.is_empty()
            && self.secrets.unfinished(&chunk) == 0
            && !self.secrets.spellings.iter().any(has)
        {
            return chunk;
        }
        let text = [&self.tail, &chunk[..]].concat();
        let mut unsent = self.secrets.masked(&text).split_off(self.tail.len() - self.held.len());
        for (byte, _) in unsent.iter_mut().zip(&self.held).filter(|(_, held)| **held == b'*') {
            *byte = b'*';
        }
        self.tail = text[text.len() - self.secrets.unfinished(&text)..].to_vec();
        let to_hold = if self.tail.len() < MIN_HELD { 0 } else { self.tail.len() };
        self.held = unsent.split_off(unsent.len().saturating_sub(to_hold));
        unsent.into()
    }

    /// What was held back when the stream ended.
    pub fn finish(&mut self) -> Bytes {
        self.tail.clear();
        std::mem::take(&mut self.held).into()
    }
}

struct RedactedBody {
    body: Incoming,
    stream: StreamRedactor,
    /// Set once the data has ended. It holds the trailers, until they are passed on.
    last: Option<Option<Frame<Bytes>>>,
}

impl hyper::body::Body for RedactedBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        loop {
            if let Some(trailers) = &mut self.last {
                return Poll::Ready(trailers.take().map(Ok));
            }
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
            let bytes = match frame.map(Frame::into_data) {
                Some(Ok(chunk)) => self.stream.push(chunk),
                end => {
                    let mut trailers = end.and_then(Result::err);
                    if let Some(headers) = trailers.as_mut().and_then(Frame::trailers_mut) {
                        self.stream.secrets.redact_headers(headers);
                    }
                    self.last = Some(trailers);
                    self.stream.finish()
                }
            };
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
        }
    }
}

/// The token without a scheme such as "Bearer".
fn token_in(value: &HeaderValue) -> &[u8] {
    let token = value.as_bytes().trim_ascii().splitn(2, |&byte| byte == b' ').last();
    token.unwrap_or_default().trim_ascii()
}
