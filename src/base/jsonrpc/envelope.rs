//! A JSON-RPC message that has passed the strict parser, and still has its original bytes.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::RpcError;
use super::framing::Line;
use super::outline::{Chunk, CowStr, Outline};
use super::skeleton::Skeleton;

const MAX_ID_BYTES: usize = 500;
const BYTES_PER_VALUE: usize = 128;

/// The JSON text of an id: `1` is not `"1"`, and no number is rounded.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(String);

#[derive(Debug, PartialEq)]
pub enum Kind<'a> {
    Request(Id, Cow<'a, str>),
    Notification(Cow<'a, str>),
    Success(Id),
    Failure(Id),
}

#[derive(Debug)]
pub struct Message<'a> {
    pub text: &'a str,
    pub kind: Kind<'a>,
    /// `params.sessionId`.
    pub session: Option<Cow<'a, str>>,
    pub chunk: Chunk<'a>,
    /// Roughly how many bytes of memory the message takes once parsed into a tree.
    pub weight: usize,
    /// The id and the session's id as slices of `text`, so that forwarding can replace them.
    pub(super) id_text: Option<&'a str>,
    pub(super) session_text: Option<&'a str>,
}

/// A line that is not a valid message, with enough recovered from it to send an error.
#[derive(Debug, PartialEq)]
pub struct Malformed {
    pub error: RpcError,
    pub id: Option<Id>,
    pub is_response: bool,
}

impl Id {
    pub fn null() -> Self {
        Self("null".into())
    }

    /// The id that a parsed message holds, in compact JSON.
    pub fn of(value: &Value) -> Self {
        Self(value.to_string())
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn number(&self) -> Option<u64> {
        self.0.parse().ok()
    }

    /// Whether this is the id that a `$/cancel_request` names.
    pub fn is(&self, value: &Value) -> bool {
        serde_json::from_str::<Value>(&self.0).is_ok_and(|own| own == *value)
    }

    fn checked(text: &str) -> Option<Self> {
        let is_scalar = text == "null"
            || text
                .starts_with(|first: char| first == '"' || first == '-' || first.is_ascii_digit());
        (is_scalar && text.len() <= MAX_ID_BYTES).then(|| Self(text.to_owned()))
    }
}

impl From<u64> for Id {
    fn from(number: u64) -> Self {
        Self(number.to_string())
    }
}

impl<'a> Message<'a> {
    pub fn from_line(line: &'a mut Line) -> Result<Self, Malformed> {
        match line {
            Line::Complete(bytes) => {
                make_unambiguous(bytes);
                Self::parse(bytes)
            }
            Line::Oversized(skeleton) => {
                let error = RpcError::invalid_request("the message is larger than 64 MiB");
                Err(Malformed::of(skeleton, error))
            }
        }
    }

    pub fn parse(line: &'a [u8]) -> Result<Self, Malformed> {
        Self::checked(line).map_err(|error| Malformed::of(&Skeleton::of(line), error))
    }

    fn checked(line: &'a [u8]) -> Result<Self, RpcError> {
        let text = str::from_utf8(line).map_err(RpcError::unparsable)?;
        let outline = Outline::of(text).map_err(|error| {
            match serde_json::from_str::<serde::de::IgnoredAny>(text) {
                Ok(_) => RpcError::invalid_request(format!(
                    "the message is ambiguous, too deep or too intricate: {error}"
                )),
                Err(error) => RpcError::unparsable(error),
            }
        })?;
        let invalid = RpcError::invalid_request;
        if !outline.is_object || outline.version.as_deref() != Some("2.0") {
            return Err(invalid(
                "a message is one JSON object with \"jsonrpc\": \"2.0\"; ACP has no batches",
            ));
        }
        let id_text = outline.id.map(|id| id.get());
        let id = id_text
            .map(|id| Id::checked(id).ok_or_else(|| invalid("an id is a number or a short string")))
            .transpose()?;
        let kind = match (id, outline.method, outline.has_result, outline.has_error) {
            _ if outline.has_scalar_params => return Err(invalid("params is an object")),
            (Some(id), Some(method), false, false) => Kind::Request(id, method),
            (None, Some(method), false, false) => Kind::Notification(method),
            (Some(id), None, true, false) if !outline.has_method => Kind::Success(id),
            (Some(id), None, false, true) if !outline.has_method => Kind::Failure(id),
            _ => {
                return Err(invalid(
                    "a message has exactly one of a method's name, a result and an error",
                ));
            }
        };
        let session_text =
            outline.session.map(|session| session.get()).filter(|session| *session != "null");
        let session = session_text.map(decode_session).transpose()?;
        let weight = text.len() + outline.values * BYTES_PER_VALUE;
        Ok(Self { text, kind, session, chunk: outline.chunk, weight, id_text, session_text })
    }

    pub fn method(&self) -> &str {
        match &self.kind {
            Kind::Request(_, method) | Kind::Notification(method) => method,
            Kind::Success(_) | Kind::Failure(_) => "",
        }
    }

    pub fn request_id(&self) -> Option<&Id> {
        match &self.kind {
            Kind::Request(id, _) => Some(id),
            _ => None,
        }
    }

    /// The whole message as a tree. The strict parser has ruled out any other reading.
    pub fn value(&self) -> Value {
        serde_json::from_str(self.text).unwrap_or_default()
    }

    /// An empty object if `params` is missing or not an object.
    pub fn params(&self) -> Value {
        let params = self.value().get_mut("params").map(Value::take);
        params.filter(Value::is_object).unwrap_or_else(|| json!({}))
    }

    pub fn outcome(&self) -> Result<Value, RpcError> {
        let mut value = self.value();
        let result = value.get_mut("result").map(Value::take);
        result.ok_or_else(|| RpcError::received(&value["error"], "an error without a message"))
    }
}

fn decode_session(json: &str) -> Result<Cow<'_, str>, RpcError> {
    let decoded = serde_json::from_str(json).map(|CowStr(session)| session);
    decoded.map_err(|_| RpcError::invalid_params("sessionId is a string"))
}

/// Repairs two things in place, though both are valid JSON. A lone CR becomes a tab, since some
/// readers end a line there and would find a second message inside this one. Half a surrogate pair
/// becomes U+FFFD: JavaScript writes one when it cuts a string, and Rust's parsers, the editor's
/// among them, refuse it.
fn make_unambiguous(line: &mut [u8]) {
    let unit = |line: &[u8], at: usize| {
        let digits = line.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(found) = line.get(at..).and_then(|rest| memchr::memchr2(b'\\', b'\r', rest)) {
        at += found;
        at += match (line[at], unit(line, at)) {
            // Like a CR, a tab is white space between values and an error inside a string.
            (b'\r', _) => {
                line[at] = b'\t';
                1
            }
            (_, Some(0xd800..0xdc00)) if matches!(unit(line, at + 6), Some(0xdc00..0xe000)) => 12,
            (_, Some(0xd800..0xe000)) => {
                line[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ => 2,
        };
    }
}

impl Malformed {
    fn of(skeleton: &Skeleton, error: RpcError) -> Self {
        #[derive(serde::Deserialize)]
        struct OnlyId<'a> {
            #[serde(borrow)]
            id: &'a serde_json::value::RawValue,
        }
        let top = serde_json::from_slice::<Value>(skeleton.text()).ok().filter(Value::is_object);
        let id = top.as_ref().and_then(|_| {
            Id::checked(serde_json::from_slice::<OnlyId>(skeleton.text()).ok()?.id.get())
        });
        let is_response = top.is_some_and(|top| {
            top.get("method").is_none()
                && (top.get("result").is_some() || top.get("error").is_some())
        });
        Self { error, id, is_response }
    }
}
